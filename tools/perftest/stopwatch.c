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

void stopwatch_clear(struct stopwatch *watch)
{
	memset(watch->laps, 0, sizeof(watch->laps));
}

void stopwatch_start(struct stopwatch *watch)
{
	watch->iters_left = watch->iters_per_lap;
	watch->start_ns = now_ns();
	watch->last_ticks = now_ticks();
}

void stopwatch_stop(struct stopwatch *watch)
{
	watch->elapsed_ns = now_ns() - watch->start_ns;
}

/* The middle of the laps that stopwatch_tick() counts in `bucket`. */
static double bucket_ticks(unsigned int bucket)
{
	unsigned int octave = bucket >> (LAP_BITS - 1), dropped_bits = octave ? octave - 1 : 0;
	uint64_t kept = bucket - (dropped_bits << (LAP_BITS - 1));

	return (kept << dropped_bits) + ((1ull << dropped_bits) - 1) / 2.0;
}

double stopwatch_percentile(const struct stopwatch *watch, unsigned int percent)
{
	double tick_ns =
		(double)(now_ns() - watch->origin_ns) / (now_ticks() - watch->origin_ticks);
	uint64_t total = 0, seen = 0;

	for (unsigned int i = 0; i < LAP_BUCKETS; i++)
		total += watch->laps[i];
	for (unsigned int i = 0; total && i < LAP_BUCKETS; i++) {
		seen += watch->laps[i];
		if (seen * 100 >= total * percent)
			return bucket_ticks(i) * tick_ns / watch->iters_per_lap;
	}
	return -1;
}
