// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Eight ranks take random steps over shm and tcp for SOAK_SECONDS, at up to SOAK_PACE steps a
 * second. Half of them are killed and restarted at random. What the others hold must stay flat.
 */
#include <stdio.h>

#include "limits/usage.h"
#include "model/conductor.h"
#include "support/unit.h"

#define NR_LASTING 4
#define NR_SAMPLES 20
/* Pools and caches fill during the first quarter, so the second is compared with the last. */
#define QUARTER (NR_SAMPLES / 4)
/* In a shorter run they are still filling in the second quarter, so it gets more slack. */
#define WARM_STEPS 200000
/* On a slow machine too, each sample must follow some work. */
#define LEAST_STEPS_FOR_SAMPLE 400

/* `slack` is for pools that reach a new height, and for what a peer makes on first use. */
static const struct {
	const char *name;
	uint64_t unit, slack;
} gauges[NR_GAUGES] = {
	[GAUGE_HEAP] = { "heap, KiB", TEST_KIB, 512 * TEST_KIB },
	[GAUGE_RESIDENT] = { "resident, KiB", TEST_KIB, 4 * TEST_MIB },
	[GAUGE_MAPPINGS] = { "mappings", 1, 16 },
	[GAUGE_DESCRIPTORS] = { "descriptors", 1, 4 },
};

static uint64_t samples[NR_LASTING][NR_GAUGES][NR_SAMPLES];

static int create_world(void **state)
{
	struct plan plan = { setting("SHUNT_MODEL_SEED", 1), MAX_RANKS, NR_LASTING,
			     .longest = 5 * TEST_MIB };

	for (int i = 0; i < MAX_RANKS; i++)
		plan.plugins[i] = i % 4 == 3 ? "tcp" : "shm,tcp";
	world_create(&plan);
	return 0;
}

/* So that each sample finds the same connections: those that last the whole run. */
static void keep_only_lasting_links(void)
{
	for (int i = 0; i < NR_LASTING; i++)
		for (int j = 0; j < NR_LASTING; j++)
			if (i != j)
				dial(world->ranks[i], world->ranks[j]);
	for_each_end(end)
		if (is_lasting(end->process) && !is_lasting(end->other->process))
			close_end(end, 0);
}

static void take_sample(int number)
{
	play_round(keep_only_lasting_links);
	for (int rank = 0; rank < NR_LASTING; rank++) {
		take((struct step){ STEP_MEASURE, .process = world->ranks[rank] });
		for (int gauge = 0; gauge < NR_GAUGES; gauge++)
			samples[rank][gauge][number] = world->gauges[gauge];
	}
}

/* A leak raises the floor, which a passing peak does not. */
static uint64_t floor_of(const uint64_t *quarter)
{
	uint64_t least = UINT64_MAX;

	for (int i = 0; i < QUARTER; i++)
		least = lesser(least, quarter[i]);
	return least;
}

static bool is_flat(int rank, enum gauge gauge)
{
	const uint64_t *series = samples[rank][gauge];
	uint64_t slack = gauges[gauge].slack * (world->earlier_steps < WARM_STEPS ? 4 : 1);
	bool has_grown = floor_of(series + 3 * QUARTER) > floor_of(series + QUARTER) + slack;

	printf("%4d  %-14s", rank, gauges[gauge].name);
	for (int i = 0; i < NR_SAMPLES; i += QUARTER)
		printf(" %7llu", (unsigned long long)(floor_of(series + i) / gauges[gauge].unit));
	printf(has_grown ? "  has grown\n" : "\n");
	return !has_grown;
}

/* A sanitizer holds on to freed memory, and looks for leaks itself. */
static bool is_measurable(enum gauge gauge)
{
	return !IS_SANITIZED || gauge == GAUGE_DESCRIPTORS;
}

static void ranks_that_outlive_their_peers_hold_no_more_than_before(void **state)
{
	uint64_t seconds = setting("SOAK_SECONDS", 2), pace = setting("SOAK_PACE", 0);
	uint64_t start = test_now_ms();
	bool are_flat = true;

	printf("SHUNT_MODEL_SEED=%llu SOAK_SECONDS=%llu SOAK_PACE=%llu\n",
	       (unsigned long long)world->plan.seed, (unsigned long long)seconds,
	       (unsigned long long)pace);
	start_all();
	for (int i = 0; i < NR_SAMPLES; i++) {
		uint64_t least_steps = world->earlier_steps + LEAST_STEPS_FOR_SAMPLE;
		uint64_t until = start + seconds * 1000 * (i + 1) / NR_SAMPLES;

		while (test_now_ms() < until || world->earlier_steps < least_steps) {
			uint64_t due, now;

			play_round(make_random_moves);
			due = pace ? start + world->earlier_steps * 1000 / pace : 0;
			now = test_now_ms();
			if (now < lesser(due, until))
				test_sleep_us((lesser(due, until) - now) * 1000);
		}
		take_sample(i);
	}
	end_all();
	print_tallies();
	printf("rank  the least in each quarter of the run\n");
	for (int rank = 0; rank < NR_LASTING; rank++)
		for (int gauge = 0; gauge < NR_GAUGES; gauge++)
			are_flat &= !is_measurable(gauge) || is_flat(rank, gauge);
	assert_true(are_flat);
	assert_true(tally_of(STEP_KILL) && tally_of(STEP_RECV));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			ranks_that_outlive_their_peers_hold_no_more_than_before, create_world,
			world_teardown),
	};

	return run_selected_tests(tests, argc, argv);
}
