// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Timing a loop: its whole length by the system's clock, and each lap by the cycle counter. */
#include "stopwatch.h"

#include <stdlib.h>
#include <string.h>

#include "control.h"

struct stopwatch *stopwatch_create(uint32_t iters_per_lap)
{
	struct stopwatch *watch = calloc(1, sizeof(*watch));

	if (!watch)
		fatal("out of memory");
	watch->iters_per_lap = iters_per_lap;
	watch->origin_ns = now_ns();
	watch->origin_ticks = now_ticks();
	return watch;
}

void stopwatch_start(struct stopwatch *watch)
{
	watch->start_ns = now_ns();
	watch->posting_ns = 0;
	watch->nr_stamps = 0;
	watch->iters_left = 1;
	stopwatch_tick(watch);
}

void stopwatch_stop(struct stopwatch *watch)
{
	watch->elapsed_ns = now_ns() - watch->start_ns;
}

void stopwatch_adopt(struct stopwatch *watch, const uint64_t *stamps, uint64_t nr_stamps)
{
	memcpy(watch->stamps, stamps, sizeof(watch->stamps));
	watch->nr_stamps = nr_stamps;
	watch->is_adopted = true;
}

static int compare_laps(const void *a, const void *b)
{
	uint64_t one = *(const uint64_t *)a, other = *(const uint64_t *)b;

	return (one > other) - (one < other);
}

double stopwatch_percentile(const struct stopwatch *watch, unsigned int percent)
{
	double tick_ns =
		(double)(now_ns() - watch->origin_ns) / (now_ticks() - watch->origin_ticks);
	uint64_t first = watch->nr_stamps > KEPT_LAPS ? watch->nr_stamps - KEPT_LAPS : 0;
	uint64_t laps[KEPT_LAPS];
	size_t count = 0, rank;

	for (uint64_t i = first; i + 1 < watch->nr_stamps; i++)
		laps[count++] = watch->stamps[(i + 1) % KEPT_LAPS] - watch->stamps[i % KEPT_LAPS];
	if (!count)
		return -1;
	qsort(laps, count, sizeof(*laps), compare_laps);
	rank = (count * percent + 99) / 100;
	return laps[rank - 1] * (watch->is_adopted ? 1 : tick_ns) / watch->iters_per_lap;
}
