// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Four ranks take random steps, on whichever plug-in SHUNT_PLUGINS leaves: see world.h. */
#include <stdio.h>

#include "model/conductor.h"
#include "support/unit.h"

static uint64_t longest_length(void)
{
	if (test_device_is_slow())
		return test_is_long() ? 1100 * TEST_KIB : 300 * TEST_KIB;
	return test_is_long() ? MAX_LENGTH : 5 * TEST_MIB;
}

static uint64_t usual_steps(void)
{
	if (test_device_is_slow())
		return test_is_long() ? 10000 : 400;
	return test_is_long() ? 400000 : 8000;
}

static int create_world(void **state)
{
	const struct plan plan = { setting("SHUNT_MODEL_SEED", 1), .nr_ranks = 4,
				   .longest = longest_length() };

	world_create(&plan);
	return 0;
}

/* So that the shortest run has a kill too. */
static void make_moves_and_kill(void)
{
	make_random_moves();
	end_process(world->ranks[0], true);
	start_rank(0);
}

static void random_steps_agree_with_the_reference(void **state)
{
	uint64_t steps = setting("SHUNT_MODEL_STEPS", usual_steps());

	printf("SHUNT_MODEL_SEED=%llu SHUNT_MODEL_STEPS=%llu\n",
	       (unsigned long long)world->plan.seed, (unsigned long long)steps);
	start_all();
	play_round(make_moves_and_kill);
	while (world->earlier_steps < steps || !tally_of(STEP_RECV) || !tally_of(STEP_PUT))
		play_round(make_random_moves);
	end_all();
	print_tallies();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(random_steps_agree_with_the_reference, create_world,
						world_teardown),
	};

	return run_selected_tests(tests, argc, argv);
}
