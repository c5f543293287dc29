// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Clocks and events. */
#include <shunt/trace.h>
#include <time.h>

#include "runtime.h"

static double seconds(int (*query)(clockid_t clock, struct timespec *value), clockid_t clock)
{
	struct timespec value;

	query(clock, &value);
	return value.tv_sec + value.tv_nsec * 1e-9;
}

double ports1_WallClock(void)
{
	return seconds(clock_gettime, CLOCK_MONOTONIC);
}

double ports1_UserClock(void)
{
	return seconds(clock_gettime, CLOCK_PROCESS_CPUTIME_ID);
}

double ports1_WallTick(void)
{
	return seconds(clock_getres, CLOCK_MONOTONIC);
}

double ports1_UserTick(void)
{
	return seconds(clock_getres, CLOCK_PROCESS_CPUTIME_ID);
}

int ports1_EvInit(const char *filename)
{
	return complain(__func__, from_shunt(shunt_trace_open(filename, NULL)));
}

void ports1_Event(long int eventident, long int parameter)
{
	shunt_trace_event(eventident, parameter);
}

int ports1_EvFlush(void)
{
	return complain(__func__, from_shunt(shunt_trace_flush()));
}

int ports1_EvClose(void)
{
	return complain(__func__, from_shunt(shunt_trace_close()));
}
