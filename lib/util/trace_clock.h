/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The trace's time: cheap ticks when an event is recorded, and the time of day when it is written.
 */
#ifndef UTIL_TRACE_CLOCK_H
#define UTIL_TRACE_CLOCK_H

#include "util/clock.h"

extern bool trace_counts_cycles __attribute__((visibility("hidden")));

static __force_inline uint64_t trace_ticks(void)
{
#ifdef __x86_64__
	if (likely(READ_ONCE(trace_counts_cycles)))
		return __builtin_ia32_rdtsc();
#endif
	return clock_ns();
}

/* One moment on two clocks. */
struct trace_moment {
	uint64_t ticks, ns;
};

struct trace_clock {
	/* Ticks are scaled by the line from `base` to `now`; `next_base` is between them. */
	struct trace_moment base, next_base, now;
	double ns_per_tick;
	/* CLOCK_REALTIME less CLOCK_MONOTONIC at the start, so that later steps do no harm. */
	uint64_t offset_ns;
};

void trace_clock_start(struct trace_clock *clock);
void trace_clock_advance(struct trace_clock *clock);

/* Nanoseconds since 1970, for ticks that are no later than the last advance. */
static inline uint64_t trace_clock_ns(const struct trace_clock *clock, uint64_t ticks)
{
	return clock->offset_ns + clock->now.ns -
	       (int64_t)((double)(int64_t)(clock->now.ticks - ticks) * clock->ns_per_tick);
}

#endif
