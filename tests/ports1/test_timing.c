// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Clocks and events. */
#include <stdio.h>
#include <unistd.h>

#include "ports1/contexts.h"

static void only_the_wall_clock_runs_during_a_sleep(void **state)
{
	double wall = ports1_WallClock(), user = ports1_UserClock();

	test_sleep_us(200000);
	assert_true(ports1_UserClock() - user < 0.1);
	assert_true(ports1_WallClock() - wall >= 0.2);
	while (ports1_UserClock() - user < 0.02)
		assert_true(ports1_WallClock() - wall < TEST_TIMEOUT_MS / 1000.0);
	assert_true(ports1_WallTick() > 0 && ports1_WallTick() <= 0.01);
	assert_true(ports1_UserTick() > 0 && ports1_UserTick() <= 0.01);
}

static bool file_has(const char *path, const char *words)
{
	FILE *file = fopen(path, "r");
	bool is_found = false;
	char line[1024];

	assert_present(file);
	while (!is_found && fgets(line, sizeof(line), file))
		is_found = strstr(line, words);
	fclose(file);
	return is_found;
}

static void events_reach_the_file_while_it_is_open(void **state)
{
	char path[] = "/tmp/shunt-events-XXXXXX";

	close(mkstemp(path));
	ports1_Event(1, 10);
	assert_ok(ports1_EvInit(path));
	assert_result(ports1_EvInit(path), -EBUSY);
	ports1_Event(2, -20);
	assert_ok(ports1_EvFlush());
	assert_true(file_has(path, "\"ident\":2,\"parameter\":-20}"));
	ports1_Event(3, 1l << 40);
	assert_ok(ports1_EvClose());
	ports1_Event(4, 40);
	assert_ok(ports1_EvFlush() ?: ports1_EvClose());
	assert_true(file_has(path, "\"ident\":3,\"parameter\":1099511627776}"));
	assert_false(file_has(path, "\"ident\":1,") || file_has(path, "\"ident\":4,"));
	unlink(path);
}

static void open_a_folder(int socket, void *arg)
{
	require(dup2(socket, STDERR_FILENO) >= 0);
	require(ports1_EvInit("/") == -EISDIR && strstr(ports1_LastError(), "the trace /"));
}

static void an_error_also_goes_to_stderr(void **state)
{
	static const char expected[] = "ports1_EvInit: cannot open the trace /";
	struct child child = child_start(open_a_folder, NULL);
	char said[sizeof(expected)] = "";

	assert_true(hear(child.socket, said, strlen(expected)));
	assert_string_equal(said, expected);
	assert_int_equal(child_finish(&child), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_wall_clock_runs_during_a_sleep),
		cmocka_unit_test(events_reach_the_file_while_it_is_open),
		cmocka_unit_test(an_error_also_goes_to_stderr),
	};

	return run_selected_tests(tests, argc, argv);
}
