/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Clocks and deadlines, in nanoseconds. */
#ifndef UTIL_CLOCK_H
#define UTIL_CLOCK_H

#include <limits.h>
#include <time.h>

#include "util/compiler.h"

#define NS_PER_US 1000ull
#define NS_PER_MS 1000000ull
#define NS_PER_S 1000000000ull
#define NEVER UINT64_MAX

static inline uint64_t clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* Moves once a scheduler tick, costs a few cycles, and is never a system call. */
static inline uint64_t clock_coarse_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* For traces only: it may jump. */
static inline uint64_t time_of_day_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline uint64_t deadline_after(uint64_t now, int timeout_ms)
{
	return timeout_ms < 0 ? NEVER : now + timeout_ms * NS_PER_MS;
}

/* The timeout for poll() that ends no earlier than `deadline`. */
static inline int deadline_timeout_ms(uint64_t now, uint64_t deadline)
{
	if (deadline == NEVER)
		return -1;
	if (deadline <= now)
		return 0;
	return min_u64((deadline - now + NS_PER_MS - 1) / NS_PER_MS, INT_MAX);
}

#endif
