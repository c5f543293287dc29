// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The contract of shunt_perftest --pair: flags, figures and verification. */
#include <sched.h>
#include <stdio.h>

#include "tools/json.h"
#include "tools/program.h"

#define PAIR "SHUNT_PLUGINS=shm " PERFTEST " --pair"
#define NR_TESTS (sizeof(test_names) / sizeof(test_names[0]))
#define NR_TRANSPORT_TESTS 8

/* Those on the transport come first. */
static const char *const test_names[] = {
	"tag_lat", "tag_bw",   "put_lat", "put_bw",    "get_lat",  "get_bw",   "am_lat",
	"am_bw",   "send_lat", "send_bw", "write_lat", "write_bw", "read_lat", "read_bw",
};

static struct program program;

static void assert_near(double value, double expected)
{
	assert_true(value >= expected * 0.98 - 1 && value <= expected * 1.02 + 1);
}

/* Returns the next line. */
static const char *check_line(const char *line, const char *test, size_t bytes, int iters)
{
	const char *next = json_line(line);
	double rate = json_number(line, "msgs_per_s");
	char name[SHUNT_NAME_MAX];

	snprintf(name, sizeof(name), "\"%s\"", test);
	assert_json(line, "test", name);
	assert_json(line, "path", "\"shm\"");
	assert_int_equal(json_number(line, "bytes"), bytes);
	assert_int_equal(json_number(line, "iters"), iters);
	assert_true(json_number(line, "lat_us_p50") > 0);
	assert_true(json_number(line, "lat_us_p50") <= json_number(line, "lat_us_p99"));
	assert_near(json_number(line, "lat_us_avg") * rate, 1e6);
	assert_near(json_number(line, "bytes_per_s"), bytes * rate);
	return next;
}

static void verify_every_test(const char *memory)
{
	static const size_t sizes[] = { 0, 1, 8, 4099, 64 * TEST_KIB, TEST_MIB };
	char quoted[SHUNT_NAME_MAX];

	snprintf(quoted, sizeof(quoted), "\"%s\"", memory);
	for (size_t test = 0; test < NR_TESTS; test++) {
		const char *line = program.out.text;

		program_run(&program, 0,
			    PAIR
			    " -t %s -s 0,1,8B,4099,64k,1MiB -n 11 -w 2 -O 4 -m %s --verify --json",
			    test_names[test], memory);
		for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
			assert_json(line, "verified", "true");
			assert_json(line, "memory", quoted);
			line = check_line(line, test_names[test], sizes[i], 11);
		}
		assert_string_equal(line, "");
		assert_string_equal(program.err.text, "");
	}
}

static void every_test_verifies_malloc_memory(void **state)
{
	verify_every_test("malloc");
}

static void every_test_verifies_shunt_memory(void **state)
{
	verify_every_test("shunt");
}

static void transport_tests_verify_cuda_memory(void **state)
{
	for (size_t i = 0; i < NR_TRANSPORT_TESTS; i++) {
		const char *line = program.out.text, *test = test_names[i];

		program_run(&program, 0,
			    WITH_GPUS PAIR
			    " -t %s -s 8,1M -n 11 -w 2 -m cuda -g 0,%zu --verify --json",
			    build_folder(), test, i % 2);
		assert_json(line, "memory", "\"cuda\"");
		assert_json(line, "verified", "true");
		check_line(check_line(line, test, 8, 11), test, TEST_MIB, 11);
	}
	program_run(&program, 1, WITH_GPUS PAIR " -t tag_lat -m cuda -g 0,7", build_folder());
	assert_says(program.err, "the server failed: there is no GPU 7");
	program_run(&program, 1, WITH_GPUS PAIR " -t send_lat -m cuda", build_folder());
	assert_says(program.err, "shm0 cannot register GPU memory");
}

static void every_test_verifies_on_tcp(void **state)
{
	for (size_t test = 0; test < NR_TESTS; test++) {
		program_run(&program, 0,
			    "SHUNT_PLUGINS=tcp SHUNT_NICS=lo " PERFTEST
			    " --pair -t %s -s 1M,8 -n 11 -w 2 -O 4 --verify --json",
			    test_names[test]);
		assert_json(program.out.text, "path", "\"tcp\"");
		assert_json(json_line(program.out.text), "verified", "true");
	}
}

static void an_idle_peer_holds_at_most_128_kib(void **state)
{
	program_run(&program, 0, PAIR " -t tag_lat -n 10 -w 0 --idle-peers %zu --json",
		    test_count(32, 256));
	/* The control and first pages of two rings, or the figure has missed shared memory. */
	assert_true(json_number(program.out.text, "bytes_per_idle_peer") >= 16 * TEST_KIB);
#ifndef __SANITIZE_ADDRESS__
	assert_true(json_number(program.out.text, "bytes_per_idle_peer") <= 128 * TEST_KIB);
#endif
	program_run(&program, 2, PAIR " -t send_lat --idle-peers 1");
	assert_says(program.err, "--idle-peers is for tests on the transport");
}

static void only_verify_claims_verification(void **state)
{
	for (size_t test = 0; test < NR_TESTS; test++) {
		for (int touch = 0; touch < 2; touch++) {
			program_run(&program, 0, PAIR " -t %s -n 100 -w 0 --json %s",
				    test_names[test], touch ? "--touch" : "");
			assert_string_equal(check_line(program.out.text, test_names[test], 8, 100),
					    "");
			assert_json(program.out.text, "memory", "\"malloc\"");
			assert_json(program.out.text, "verified", "false");
			assert_json(program.out.text, "touched", touch ? "true" : "false");
		}
	}
}

static void verify_finds_one_wrong_bit(void **state)
{
	/* The first, a middle and the last message; the first, a middle and the last byte. */
	static const int faults[][2] = { { 1, 0 }, { 6, 500 }, { 10, 1002 } };
	char words[64];

	for (size_t test = 0; test < NR_TESTS; test++) {
		for (int i = 0; i < 3; i++) {
			program_run(&program, 1,
				    "SPOIL_MESSAGE=%d SPOIL_BYTE=%d tests/faulty_perftest --pair "
				    "-t %s -s 1003 -n 10 -w 0 -O 4 --verify --json",
				    faults[i][0], faults[i][1], test_names[test]);
			snprintf(words, sizeof(words), "wrong data: byte %d of 1003 in message %d ",
				 faults[i][1], faults[i][0]);
			assert_says(program.err, words);
			assert_string_equal(program.out.text, "");
		}
	}
}

static void both_ends_can_share_a_cpu(void **state)
{
	for (size_t test = 0; test < NR_TESTS; test++) {
		program_run(&program, 0, PAIR " -t %s -s 8,256K -n 100 -w 0 -c %d --verify --json",
			    test_names[test], sched_getcpu());
		check_line(check_line(program.out.text, test_names[test], 8, 100), test_names[test],
			   256 * TEST_KIB, 100);
	}
}

/* With one lap, the cycle counter and the system's clock have timed nearly the same thing. */
static void percentiles_are_in_microseconds(void **state)
{
	double closest = 0;

	for (int attempt = 0; attempt < 20 && closest < 0.9; attempt++) {
		program_run(&program, 0, PAIR " -t tag_lat -s 4K -n 200 -w 0 --sample 200 --json");
		closest = json_number(program.out.text, "lat_us_p50") /
			  json_number(program.out.text, "lat_us_avg");
		if (closest > 1.1)
			closest = 0;
	}
	assert_true(closest >= 0.9);
}

static void prints_a_table_and_chooses_the_iterations(void **state)
{
	program_run(&program, 0, PAIR " -t tag_bw -s 64K");
	assert_says(program.out, "tag_bw on shm0 (plug-in shm), malloc memory");
	assert_says(program.out, "GB/s");
	assert_says(program.out, " 64 KiB ");
}

static void help_names_every_test(void **state)
{
	program_run(&program, 0, PERFTEST " --help");
	for (size_t test = 0; test < NR_TESTS; test++)
		assert_says(program.out, test_names[test]);
	assert_says(program.out, "Examples:");
}

static void mistakes_are_named(void **state)
{
	static const char *const mistakes[][2] = {
		{ "", "name a test with -t" },
		{ "-t tag", "unknown test 'tag'; use one of: tag_lat" },
		{ "-t", "-t needs a value" },
		{ "-t tag_lat -s 8,,9", "-s has ''" },
		{ "-t tag_lat -s 8X", "-s has '8X'" },
		{ "-t tag_lat -s 1.5M", "-s has '1.5M'" },
		{ "-t tag_lat -s -8", "-s has '-8'" },
		{ "-t tag_lat -s 17179869184G", "-s has '17179869184G'" },
		{ "-t tag_lat -n 0", "-n is '0'" },
		{ "-t tag_lat -n 99999999999999999999", "-n is '99999999999999999999'" },
		{ "-t tag_lat -m stack", "use malloc, shunt or cuda" },
		{ "-t tag_lat -c 0,1,2", "-c is '1,2'" },
		{ "-t tag_lat -p 65536", "from 0 to 65535" },
		{ "-t tag_bw -O 0", "-O is '0'" },
		{ "-t tag_lat -d shm0", "takes no -d" },
		{ "-t tag_lat -b 127.0.0.1", "-b is for the server" },
		{ "-t tag_lat -x", "unknown option -x" },
		{ "-t tag_lat --fast", "unknown option --fast" },
		{ "-t tag_lat --verify=1", "--verify takes no value" },
	};

	for (size_t i = 0; i < sizeof(mistakes) / sizeof(mistakes[0]); i++) {
		program_run(&program, 2, PAIR " %s", mistakes[i][0]);
		assert_says(program.err, mistakes[i][1]);
		assert_string_equal(program.out.text, "");
	}
}

static void failures_at_either_end_are_explained(void **state)
{
	program_run(&program, 1, PAIR " -t send_lat -d nosuch0");
	assert_says(program.err, "nosuch0");
	program_run(&program, 1, PAIR " -t tag_lat -c 1023,%d", sched_getcpu());
	assert_says(program.err, "shunt_perftest: cannot run on CPU 1023");
	program_run(&program, 1, PAIR " -t tag_lat -c %d,1023", sched_getcpu());
	assert_says(program.err, "the server failed: cannot run on CPU 1023");
	program_run(&program, 1, "CUDA_VISIBLE_DEVICES= " PAIR " -t tag_lat -m cuda");
	assert_says(program.err, "-m cuda");
}

static void batches_are_verified_and_their_posting_is_timed(void **state)
{
	static const char *const memories[] = { "malloc", "shunt", "cuda" };

	for (size_t i = 0; i < sizeof(memories) / sizeof(memories[0]); i++) {
		program_run(
			&program, 0,
			WITH_GPUS PERFTEST
			" --pair --json -t batch_bw -s 100K --block 100 -n 5 -w 1 --verify -m %s",
			build_folder(), memories[i]);
		assert_json(program.out.text, "verified", "true");
		assert_true(json_number(program.out.text, "lat_us_post") > 0);
	}
	program_run(&program, 0, PERFTEST " --pair -t batch_bw -s 64K,1M -n 10 -w 1");
	assert_says(program.out, "us to post");
	program_run(&program, 2, PERFTEST " --pair -t batch_bw -s 33K");
	assert_says(program.err, "--block");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(batches_are_verified_and_their_posting_is_timed),
		cmocka_unit_test(every_test_verifies_malloc_memory),
		cmocka_unit_test(every_test_verifies_shunt_memory),
		cmocka_unit_test(transport_tests_verify_cuda_memory),
		cmocka_unit_test(every_test_verifies_on_tcp),
		cmocka_unit_test(an_idle_peer_holds_at_most_128_kib),
		cmocka_unit_test(only_verify_claims_verification),
		cmocka_unit_test(verify_finds_one_wrong_bit),
		cmocka_unit_test(both_ends_can_share_a_cpu),
		cmocka_unit_test(percentiles_are_in_microseconds),
		cmocka_unit_test(prints_a_table_and_chooses_the_iterations),
		cmocka_unit_test(help_names_every_test),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(failures_at_either_end_are_explained),
	};

	return run_selected_tests(tests, argc, argv);
}
