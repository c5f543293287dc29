// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The cases that twins leave out. */
#include "support/unit.h"
#include "twins/twin.h"

static const char *const left_out[] = {
	/* It is about a pair that shares memory. */
	"shared_memory_pins_nothing_and_prints_nothing",
	NULL,
};

/* These run only with SHUNT_TEST_SLOW_CASES=1. */
static const char *const slow[] = {
	"death_fails_each_operation_and_spares_other_peers",
	"huge_messages_arrive_exactly",
	"many_transfers_cross_at_once",
	NULL,
};

WRAP(_cmocka_run_group_tests);

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcmp(name, *names) != 0)
		names++;
	return *names;
}

static bool is_left_out(const char *name)
{
	bool takes_slow = !strcmp(getenv("SHUNT_TEST_SLOW_CASES") ?: "", "1");

	return is_among(name, left_out) || (!takes_slow && is_among(name, slow));
}

int twin__cmocka_run_group_tests(const char *group, const struct CMUnitTest *const tests,
				 const size_t count, CMFixtureFunction setup,
				 CMFixtureFunction teardown)
{
	struct CMUnitTest kept[count];
	size_t nr_kept = 0;

	for (size_t i = 0; i < count; i++)
		if (!is_left_out(tests[i].name))
			kept[nr_kept++] = tests[i];
	return real__cmocka_run_group_tests(group, kept, nr_kept, setup, teardown);
}
