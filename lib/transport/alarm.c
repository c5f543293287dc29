// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Calls that a worker makes at a set time. */
#include "transport/alarm.h"

#include <sys/timerfd.h>

#include "util/fork.h"
#include "util/log.h"

/* Rings are this far apart at least, so that many peers share each pass over the list. */
#define SHORTEST_GAP_NS (5 * NS_PER_MS)

static void set_timer(struct alarm_clock *clock, uint64_t at)
{
	struct itimerspec when = {};

	if (at != NEVER)
		when.it_value = (struct timespec){ at / NS_PER_S, at % NS_PER_S };
	clock->rings_at = at;
	timerfd_settime(clock->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void ring_due_alarms(struct poller_watch *watch)
{
	struct alarm_clock *clock = container_of(watch, struct alarm_clock, watch);
	uint64_t now = clock_ns(), earliest = NEVER;
	struct alarm *alarm, *next;

	list_for_each_entry_safe(alarm, next, &clock->alarms, node) {
		if (alarm->at > now)
			continue;
		list_del_init(&alarm->node);
		alarm->at = NEVER;
		alarm->ring(alarm);
	}
	list_for_each_entry(alarm, &clock->alarms, node)
		earliest = min_u64(earliest, alarm->at);
	/* Setting it anew is what makes it unreadable. */
	set_timer(clock, max_u64(earliest, now + SHORTEST_GAP_NS));
}

static int open_clock(struct alarm_clock *clock, struct poller *poller)
{
	int timer = fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)), error;

	if (timer < 0)
		return fail(timer, "cannot create a timer: %s", error_describe(timer));
	error = poller_add(poller, timer, &clock->watch);
	if (error) {
		fd_close(timer);
		return error;
	}
	*clock = (struct alarm_clock){
		.watch = { ring_due_alarms }, .rings_at = NEVER, .timer = timer, .is_open = true
	};
	list_init(&clock->alarms);
	return 0;
}

int alarm_init(struct alarm *alarm, struct alarm_clock *clock, struct poller *poller,
	       void (*ring)(struct alarm *alarm))
{
	*alarm = (struct alarm){ .at = NEVER, .ring = ring, .clock = clock };
	list_init(&alarm->node);
	return clock->is_open ? 0 : open_clock(clock, poller);
}

void alarm_set(struct alarm *alarm, uint64_t at)
{
	if (at >= alarm->at)
		return;
	if (alarm->at == NEVER)
		list_add_tail(&alarm->node, &alarm->clock->alarms);
	alarm->at = at;
	if (at < alarm->clock->rings_at)
		set_timer(alarm->clock, at);
}

void alarm_cancel(struct alarm *alarm)
{
	if (alarm->at == NEVER)
		return;
	list_del_init(&alarm->node);
	alarm->at = NEVER;
	if (list_empty(&alarm->clock->alarms))
		set_timer(alarm->clock, NEVER);
}

void alarm_clock_close(struct alarm_clock *clock)
{
	if (clock->is_open)
		fd_close(clock->timer);
}
