// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* For make bench: nanoseconds to read the clock, and for an event with no trace open and with one.
 */
#include <shunt/trace.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* They fit the default buffer, so none is dropped, which would be quicker. */
#define CALLS 500000

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static double time_clock(void)
{
	double began = now_ns();
	struct timespec now;

	for (int i = 0; i < CALLS; i++)
		clock_gettime(CLOCK_MONOTONIC, &now);
	return (now_ns() - began) / CALLS;
}

static double time_events(void)
{
	double began = now_ns();

	for (int i = 0; i < CALLS; i++)
		shunt_trace_event(1, i);
	return (now_ns() - began) / CALLS;
}

int main(int argc, char **argv)
{
	double clock_ns = time_clock(), off_ns = time_events(), on_ns = 0;
	int error = shunt_trace_open(argc == 2 ? argv[1] : NULL, NULL);

	if (!error) {
		on_ns = time_events();
		error = shunt_trace_close();
	}
	if (error) {
		fprintf(stderr, "event_cost TRACE: %s\n", shunt_last_error());
		return EXIT_FAILURE;
	}
	printf("{\"clock_ns\":%f,\"off_ns\":%f,\"on_ns\":%f}\n", clock_ns, off_ns, on_ns);
	return EXIT_SUCCESS;
}
