// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_perftest's tests on channels, on the double of libcuda, with their kernels built as C. */
#include <stdio.h>

#include "tools/json.h"
#include "tools/program.h"

#define ON_DOUBLE WITH_GPUS "SHUNT_NICS=lo %s tests/faulty_perftest --pair --json"
#define MAPPED "CUDA_DOUBLE_MPS=1"
#define NR_TESTS (sizeof(test_names) / sizeof(test_names[0]))

static const char *const test_names[] = { "stream_lat", "graph_lat", "stream_bw", "kernel_lat" };

static struct program program;

static void verify_every_test(const char *settings, const char *flags, const char *plugin,
			      const char *path)
{
	static const size_t sizes[] = { 0, 8, 1003, 100 * TEST_KIB };

	for (size_t test = 0; test < NR_TESTS; test++) {
		const char *line = program.out.text;

		program_run(&program, 0, ON_DOUBLE " -t %s -s 0,8,1003,100K -n 5 -w 1 --verify %s",
			    build_folder(), settings, test_names[test], flags);
		for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
			assert_int_equal(json_number(line, "bytes"), sizes[i]);
			assert_int_equal(json_number(line, "iters"), 5);
			assert_json(line, "memory", "\"cuda\"");
			assert_json(line, "verified", "true");
			assert_json(line, "path", plugin);
			assert_json(line, "channel_path", path);
			assert_json(line, "bound", flags[0] ? "false" : "true");
			line = json_line(line);
		}
		assert_string_equal(line, "");
		assert_string_equal(program.err.text, "");
	}
}

static void every_test_verifies_on_the_mapped_path(void **state)
{
	verify_every_test(MAPPED, "", "\"shm\"", "\"mapped\"");
}

static void every_test_verifies_through_the_proxy(void **state)
{
	verify_every_test("SHUNT_PLUGINS=tcp", "--unbound", "\"tcp\"", "\"proxy\"");
}

/* The one lap is half of the iterations, and 103 of those take both sizes of graph. */
static void laps_come_from_the_kernels(void **state)
{
	for (size_t test = 0; test < NR_TESTS; test++) {
		const char *line = program.out.text;

		program_run(&program, 0, ON_DOUBLE " -t %s -n 103 -w 0 --sample 52", build_folder(),
			    MAPPED, test_names[test]);
		assert_json(line, "verified", "false");
		assert_true(json_number(line, "lat_us_p50") > 0);
		assert_true(json_number(line, "lat_us_p50") == json_number(line, "lat_us_p99"));
		assert_true(json_number(line, "lat_us_p50") != json_number(line, "lat_us_avg"));
		assert_true(json_number(line, "lat_us_p50") < 2 * json_number(line, "lat_us_avg"));
	}
}

/* kernel_lat has the same check, but no step that the tests can come between. */
static void verify_finds_one_wrong_bit(void **state)
{
	static const int faults[][2] = { { 1, 0 }, { 3, 1002 }, { 4, 500 } };
	char settings[80], words[64];

	for (size_t i = 0; i < NR_TESTS - 1; i++) {
		snprintf(settings, sizeof(settings), MAPPED " SPOIL_MESSAGE=%d SPOIL_BYTE=%d",
			 faults[i][0], faults[i][1]);
		program_run(&program, 1, ON_DOUBLE " -t %s -s 1003 -n 5 -w 0 --verify",
			    build_folder(), settings, test_names[i]);
		snprintf(words, sizeof(words), "wrong data: byte %d of 1003 in message %d ",
			 faults[i][1], faults[i][0]);
		assert_says(program.err, words);
		assert_string_equal(program.out.text, "");
	}
}

static void mistakes_are_named(void **state)
{
	program_run(&program, 2, PERFTEST " --pair -t stream_lat -m malloc");
	assert_says(program.err, "stream_lat runs on a GPU, and takes only -m cuda");
	program_run(&program, 2, PERFTEST " --pair -t graph_lat --idle-peers 1");
	assert_says(program.err, "takes no --idle-peers");
	program_run(&program, 2, PERFTEST " --pair -t tag_bw --unbound");
	assert_says(program.err, "--unbound is for tests on channels");
	program_run(&program, 1, "CUDA_VISIBLE_DEVICES= " PERFTEST " --pair -t kernel_lat");
	assert_says(program.err, "-m cuda");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_test_verifies_on_the_mapped_path),
		cmocka_unit_test(every_test_verifies_through_the_proxy),
		cmocka_unit_test(laps_come_from_the_kernels),
		cmocka_unit_test(verify_finds_one_wrong_bit),
		cmocka_unit_test(mistakes_are_named),
	};

	return run_selected_tests(tests, argc, argv);
}
