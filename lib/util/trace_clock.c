// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The trace's time: cheap ticks when an event is recorded, and the time of day when it is written.
 */
#include "util/trace_clock.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/fork.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
/* Of these tries at reading two clocks together, the quickest was not interrupted. */
#define TRIES 8
/* Over less than this, the error of a reading would show in the slope. */
#define SHORTEST_BASE_NS (20 * NS_PER_MS)

bool trace_counts_cycles;

/* The kernel keeps time by the cycle counter only if that is steady, and the same on all cores. */
static bool kernel_counts_cycles(void)
{
	int fd = fd_open(open(CLOCK_SOURCE, O_RDONLY | O_CLOEXEC));
	char name[8] = "";
	bool is_tsc = fd >= 0 && read(fd, name, sizeof(name) - 1) > 0 && !strcmp(name, "tsc\n");

	fd_close(fd);
	return is_tsc;
}

/* Reads `other`, and the monotonic clock at that moment. */
static struct trace_moment read_together(uint64_t (*other)(void))
{
	struct trace_moment best = { 0 };
	uint64_t quickest = NEVER;

	for (int i = 0; i < TRIES; i++) {
		uint64_t before = clock_ns(), reading = other(), took = clock_ns() - before;

		if (took < quickest) {
			quickest = took;
			best = (struct trace_moment){ reading, before + took / 2 };
		}
	}
	return best;
}

static uint64_t read_ticks(void)
{
	return trace_ticks();
}

void trace_clock_start(struct trace_clock *clock)
{
	struct trace_moment day = read_together(time_of_day_ns), now;

	WRITE_ONCE(trace_counts_cycles, kernel_counts_cycles());
	now = read_together(read_ticks);
	*clock = (struct trace_clock){ now, now, now, 1, day.ticks - day.ns };
}

void trace_clock_advance(struct trace_clock *clock)
{
	if (clock->now.ns - clock->next_base.ns >= SHORTEST_BASE_NS) {
		clock->base = clock->next_base;
		clock->next_base = clock->now;
	}
	clock->now = read_together(read_ticks);
	if (clock->now.ticks > clock->base.ticks)
		clock->ns_per_tick = (double)(clock->now.ns - clock->base.ns) /
				     (double)(clock->now.ticks - clock->base.ticks);
}
