// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_stat, on processes that are stuck in each way and on one that is busy. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "observe/snapshots.h"
#include "tools/json.h"
#include "tools/program.h"

enum stuck {
	BLOCKED,
	SPINNING,
	WAITING
};

static struct program program;
static char buffer[LONG_BYTES];

/* Its peer never answers: a send, and later a receive from anyone, stay pending. */
static void get_stuck(int socket, void *arg)
{
	enum stuck how = *(enum stuck *)arg;
	struct shunt_request *receiving;
	struct end end;

	end_join(&end, socket, NULL);
	require(!start_send(&end, buffer, 100, 1));
	start_send(&end, buffer, LONG_BYTES, 0x2a);
	test_sleep_us(50000);
	require(!shunt_tag_recv(end.worker, SHUNT_ANY_PEER, buffer, 8, 0x50, 0xf0, NULL,
				&receiving));
	require(meet(socket));
	if (how == BLOCKED)
		meet(socket);
	for (uint64_t began = test_now_ms(); how == SPINNING;)
		require(test_now_ms() < began + 5 * TEST_TIMEOUT_MS);
	finish(receiving);
}

static bool is_waiting(void)
{
	return seen_worker(0).flags & SHUNT_STAT_WAITING;
}

static struct child start_stuck(struct end *end, enum stuck how)
{
	struct child child = child_start(get_stuck, &how);

	end_join(end, child.socket, NULL);
	assert_true(meet(child.socket));
	if (how == WAITING)
		look_until(child.pid, is_waiting);
	return child;
}

static const char *first_of(const char *list)
{
	return json_value(program.out.text, list) + 1;
}

static void check_report(pid_t pid, enum stuck how)
{
	const char *send, *receive;

	program_run(&program, 0, STAT " --json -i 0.01 %d", pid);
	assert_string_equal(json_line(program.out.text), "");
	assert_int_equal(json_number(program.out.text, "pid"), pid);
	assert_json(first_of("workers"), "waiting", how == WAITING ? "true" : "false");
	assert_json(first_of("workers"), "pending", "2");
	assert_json(first_of("peers"), "state", "\"up\"");
	assert_int_equal(json_number(first_of("peers"), "pid"), getpid());
	assert_json(first_of("traffic"), "protocol", "\"eager\"");
	assert_json(first_of("traffic"), "bytes", "100");
	assert_json(first_of("traffic"), "per_s", "0.000");

	send = first_of("operations");
	assert_json(send, "kind", "\"send\"");
	assert_json(send, "tag", "\"0x2a\"");
	assert_int_equal(json_number(send, "bytes"), LONG_BYTES);
	assert_json(send, "waits_for", "\"the peer to post a matching receive\"");
	assert_json(send, "awaited", "false");
	receive = strstr(send, "},{") + 2;
	assert_json(receive, "peer", "null");
	assert_json(receive, "mask", "\"0xf0\"");
	assert_json(receive, "waits_for", "\"a matching message\"");
	assert_json(receive, "awaited", how == WAITING ? "true" : "false");
	assert_true(json_number(send, "age_s") > json_number(receive, "age_s"));
}

static void sees_a_stuck_process_even_when_it_is_stopped(void **state)
{
	for (enum stuck how = BLOCKED; how <= WAITING; how++) {
		struct end end;
		struct child child = start_stuck(&end, how);

		check_report(child.pid, how);
		assert_ok(kill(child.pid, SIGSTOP));
		assert_result(waitpid(child.pid, NULL, WUNTRACED), child.pid);
		check_report(child.pid, how);
		assert_json(program.out.text, "state", "\"stopped\"");
		child_kill(&child);
		end_close(&end);
	}
}

static void prints_tables_for_people(void **state)
{
	struct end end;
	struct child child = start_stuck(&end, WAITING);
	char where[32];

	program_run(&program, 0, STAT " -i 0 %d", child.pid);
	snprintf(where, sizeof(where), "process %d ", getpid());
	assert_says(program.out, "has been in a wait for");
	assert_says(program.out, where);
	assert_says(program.out, "tag 0x2a       the peer to post a matching receive\n*");
	assert_says(program.out, "tag 0x50/0xf0");
	assert_null(strstr(program.out.text, "COUNT/S"));
	program_run(&program, 0, STAT " -i 0.01 -n 1 %d", child.pid);
	assert_says(program.out, "COUNT/S");
	assert_says(program.out, "and 1 more");
	child_kill(&child);
	end_close(&end);
}

static void keep_sending(int socket, void *arg)
{
	uint64_t deadline = test_now_ms() + 5 * TEST_TIMEOUT_MS;
	struct pair pair;

	pair_open(&pair, NULL);
	for (bool has_told = false; test_now_ms() < deadline; has_told = true) {
		struct shunt_request *receiving = start_recv(&pair.b, buffer, 64, 1);

		require(!finish(start_send(&pair.a, buffer + 64, 64, 1)));
		require(!pair_wait(&pair, &receiving, NULL));
		require(has_told || meet(socket));
	}
}

static void measures_rates_until_the_process_ends(void **state)
{
	struct child child = child_start(keep_sending, NULL);
	const char *line, *next;
	double count;

	assert_true(meet(child.socket));
	do {
		program_run(&program, 0, STAT " --json -i 0.1 -c 2 %d", child.pid);
		count = json_number(first_of("traffic"), "count");
		next = json_line(program.out.text);
		line = json_value(next, "traffic") + 1;
		count = json_number(line, "count") - count;
	} while (count < 100);
	assert_in_range(1000 * json_number(line, "per_s") * json_number(next, "interval_s") / count,
			990, 1010);
	assert_in_range(json_number(line, "bytes_per_s") / json_number(line, "per_s") + 0.5, 63,
			65);

	program_start(&program, STAT " --json -i 0.1 -c 0 %d", child.pid);
	program_await_line(&program, &program.out);
	child_kill(&child);
	program_finish(&program, 0);
}

static void tells_why_it_cannot_look(void **state)
{
	program_run(&program, 1, STAT " %d", getpid());
	assert_says(program.err, "has no Shunt worker");
	program_run(&program, 1, STAT " --json 2147483647");
	assert_says(program.err, "there is no process 2147483647");
	assert_string_equal(program.out.text, "");
}

static void explains_its_flags(void **state)
{
	static const char *const mistakes[] = { "",	  "0",		 "12x",
						"7 8",	  "-i nan 7",	 "-i -1 7",
						"-n x 7", "-i 0 -c 2 7", "--jason 7" };

	program_run(&program, 0, STAT " --help");
	assert_says(program.out, "Examples:");
	program_run(&program, 0, STAT " --version");
	assert_says(program.out, shunt_version());
	for (size_t i = 0; i < sizeof(mistakes) / sizeof(mistakes[0]); i++) {
		program_run(&program, 2, STAT " %s", mistakes[i]);
		assert_says(program.err, "--help");
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sees_a_stuck_process_even_when_it_is_stopped),
		cmocka_unit_test(prints_tables_for_people),
		cmocka_unit_test(measures_rates_until_the_process_ends),
		cmocka_unit_test(tells_why_it_cannot_look),
		cmocka_unit_test(explains_its_flags),
	};

	return run_selected_tests(tests, argc, argv);
}
