/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Calls that a worker makes at a set time, even if it sleeps. They share one timer. */
#ifndef TRANSPORT_ALARM_H
#define TRANSPORT_ALARM_H

#include "link/poller.h"
#include "util/clock.h"
#include "util/list.h"

/* All zero until its first alarm is made. */
struct alarm_clock {
	struct poller_watch watch;
	struct list_head alarms;
	uint64_t rings_at;
	int timer;
	bool is_open;
};

struct alarm {
	/* NEVER unless it is set. */
	uint64_t at;
	/* May set any alarm, and cancel only this one. */
	void (*ring)(struct alarm *alarm);
	struct alarm_clock *clock;
	struct list_head node;
};

int alarm_init(struct alarm *alarm, struct alarm_clock *clock, struct poller *poller,
	       void (*ring)(struct alarm *alarm));
/* It rings no later than `at`. */
void alarm_set(struct alarm *alarm, uint64_t at);
void alarm_cancel(struct alarm *alarm);
void alarm_clock_close(struct alarm_clock *clock);

#endif
