/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Timing a loop: its whole length by the system's clock, and each lap by the cycle counter. */
#ifndef PERFTEST_STOPWATCH_H
#define PERFTEST_STOPWATCH_H

#include <stdint.h>
#include <time.h>

#define NS_PER_MS 1000000ull

/*
 * Laps are counted in a histogram, so that a run of any length stays in a few cache lines. A lap
 * keeps this many leading bits, which is exact for short ones and within 0.2% for the rest.
 */
#define LAP_BITS 10
#define LAP_BUCKETS ((64 - LAP_BITS + 2) << (LAP_BITS - 1))

struct stopwatch {
	uint64_t last_ticks;
	uint32_t iters_left;
	uint32_t iters_per_lap;
	uint64_t start_ns;
	uint64_t elapsed_ns;
	/* The two clocks, read together long ago: they give the length of a tick. */
	uint64_t origin_ns;
	uint64_t origin_ticks;
	uint64_t laps[LAP_BUCKETS];
};

static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static inline uint64_t now_ticks(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	uint64_t ticks;

	asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#else
	return now_ns();
#endif
}

/* The caller frees it with free(). */
struct stopwatch *stopwatch_create(uint32_t iters_per_lap);

/* Forgets the laps, which takes some microseconds: call it before the ends get ready. */
void stopwatch_clear(struct stopwatch *watch);
void stopwatch_start(struct stopwatch *watch);
void stopwatch_stop(struct stopwatch *watch);

/* Call at the end of each iteration. */
static inline void stopwatch_tick(struct stopwatch *watch)
{
	uint64_t now, lap;
	unsigned int dropped_bits;

	if (--watch->iters_left)
		return;
	now = now_ticks();
	lap = now - watch->last_ticks;
	dropped_bits = 64 - LAP_BITS - __builtin_clzll(lap | 1u << (LAP_BITS - 1));
	watch->laps[(dropped_bits << (LAP_BITS - 1)) + (lap >> dropped_bits)]++;
	watch->last_ticks = now;
	watch->iters_left = watch->iters_per_lap;
}

/* Nanoseconds an iteration; negative if no lap was completed. */
double stopwatch_percentile(const struct stopwatch *watch, unsigned int percent);

#endif
