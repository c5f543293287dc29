/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Timing a loop: its whole length by the system's clock, and each lap by the cycle counter. */
#ifndef PERFTEST_STOPWATCH_H
#define PERFTEST_STOPWATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_MS 1000000ull

/* Percentiles are of the last laps, as many as ucx_perftest keeps. They fit the first cache. */
#define KEPT_LAPS 2048

struct stopwatch {
	uint32_t iters_left;
	uint32_t iters_per_lap;
	uint64_t nr_stamps;
	uint64_t start_ns;
	uint64_t elapsed_ns;
	/* The part of it that went on posting, if the test tells. */
	uint64_t posting_ns;
	/* The two clocks, read together long ago: they give the length of a tick. */
	uint64_t origin_ns;
	uint64_t origin_ticks;
	/* A GPU took the stamps, in nanoseconds. */
	bool is_adopted;
	/* A ring. Anything more than a store, even a histogram, doubles the cost of a tick. */
	uint64_t stamps[KEPT_LAPS];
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

void stopwatch_start(struct stopwatch *watch);
void stopwatch_stop(struct stopwatch *watch);

/* In place of ticks: a ring of KEPT_LAPS times from another clock, in nanoseconds. */
void stopwatch_adopt(struct stopwatch *watch, const uint64_t *stamps, uint64_t nr_stamps);

/* Call at the end of each iteration. */
static inline void stopwatch_tick(struct stopwatch *watch)
{
	if (--watch->iters_left)
		return;
	watch->iters_left = watch->iters_per_lap;
	watch->stamps[watch->nr_stamps++ % KEPT_LAPS] = now_ticks();
}

/* Nanoseconds an iteration; negative if no lap was completed. */
double stopwatch_percentile(const struct stopwatch *watch, unsigned int percent);

#endif
