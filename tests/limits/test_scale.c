// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Thousands of peers, and a hundred thousand receives, registrations and windows, all work. */
#include "limits/loads.h"
#include "limits/usage.h"
#include "support/unit.h"
#include "transport/pins.h"

static void begin(void)
{
}

static void end(const char *step, size_t times)
{
}

/* The figures in docs/limits.md, with a little for what the first peers share. */
static void check_holding(const char *what, double amount)
{
	if (!strcmp(what, "descriptors"))
		require(amount < 2.1);
	else if (!IS_SANITIZED)
		require(amount < (strcmp(what, "mappings") ? 128 : 3.1));
}

static const struct meter meter = { begin, end, check_holding };

static size_t share_of(size_t full)
{
	return test_count(full / 10, full);
}

static void run_peers(const char *plugin)
{
	size_t count = share_of(FULL_PEERS), needed = 4 * count;
	struct rlimit descriptors;

	assert_ok(getrlimit(RLIMIT_NOFILE, &descriptors));
	if (descriptors.rlim_max < needed) {
		print_message("it needs `ulimit -Hn` to be %zu\n", needed);
		skip();
	}
	load_peers(plugin, count, &meter);
}

static void many_peers_on_shm(void **state)
{
	run_peers("shm");
}

static void many_peers_on_tcp(void **state)
{
	run_peers("tcp");
}

static void many_receives_and_unexpected_messages(void **state)
{
	load_receives("shm", share_of(FULL_OBJECTS), &meter);
}

static void many_registrations(void **state)
{
	load_registrations("fakenic", share_of(FULL_OBJECTS), &meter);
}

static void many_windows_that_are_mapped(void **state)
{
	load_windows("shm", share_of(FULL_OBJECTS), &meter);
}

static void many_windows_on_a_nic(void **state)
{
	load_windows("fakenic", share_of(FULL_OBJECTS), &meter);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_peers_on_shm),
		cmocka_unit_test(many_peers_on_tcp),
		cmocka_unit_test(many_receives_and_unexpected_messages),
		cmocka_unit_test(many_registrations),
		cmocka_unit_test(many_windows_that_are_mapped),
		cmocka_unit_test(many_windows_on_a_nic),
	};

	fakenic_choose();
	return run_selected_tests(tests, argc, argv);
}
