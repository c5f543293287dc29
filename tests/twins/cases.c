// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The cases that twins leave out. */
#include "support/unit.h"
#include "twins/twin.h"

static const char *const left_out[] = {
	/* How many waits they make depends on timing, so twins fall out of step. */
	"send_that_was_delivered_is_not_cancelled",
	"running_out_of_descriptors_is_an_error_at_every_step",
	/* They need a call's effect to have reached the peer, or not, when the next is made. */
	"wait_times_out_and_says_what_it_waits_for",
	"death_fails_each_operation_and_spares_other_peers",
	"cancel_in_mid_transfer_fails_both_ends",
	"connecting_to_a_worker_that_has_gone_fails_at_once",
	/* It waits until its own child has stopped, but its peer is the twin's. */
	"nothing_lands_after_cancel_when_a_stopped_peer_resumes",
	/* They wait thousands of times, or for a core, which is slow here and shows nothing new. */
	"reverse_order_finishes_in_near_linear_time",
	"transfers_go_both_ways_past_a_full_limit",
	"last_of_the_credit_keeps_coming_back",
	"returning_room_and_credit_wake_a_blocked_sender",
	"ranks_that_share_cores_give_them_up",
	"idle_peers_are_heard_when_they_speak",
	NULL,
};

/* These run only with SHUNT_TEST_SLOW_CASES=1. */
static const char *const slow[] = {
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
