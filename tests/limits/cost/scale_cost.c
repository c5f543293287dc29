// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* For make bench: runs a load, and prints a line of JSON for each step, with its thread CPU time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "limits/loads.h"

static const struct load {
	const char *name;
	void (*run)(const char *plugin, size_t count, const struct meter *meter);
} loads[] = {
	{ "peers", load_peers },
	{ "receives", load_receives },
	{ "registrations", load_registrations },
	{ "windows", load_windows },
};

static double began_ns;

static double thread_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1e9 + used.tv_nsec;
}

/* callgrind is told to count from one of these two to the other. */
static void step_begins(void)
{
	began_ns = thread_ns();
}

static void step_ends(const char *step, size_t times)
{
	double ns = thread_ns() - began_ns;

	printf("{\"step\":\"%s\",\"times\":%zu,\"ns\":%f}\n", step, times, ns / times);
}

static void print_holding(const char *what, double amount)
{
	printf("{\"holds\":\"%s\",\"amount\":%f}\n", what, amount);
}

int main(int argc, char **argv)
{
	static const struct meter meter = { step_begins, step_ends, print_holding };
	long count = argc == 4 ? strtol(argv[3], NULL, 10) : 0;

	for (size_t i = 0; count > 1 && i < sizeof(loads) / sizeof(loads[0]); i++) {
		if (!strcmp(argv[1], loads[i].name)) {
			loads[i].run(argv[2], count, &meter);
			return EXIT_SUCCESS;
		}
	}
	fprintf(stderr, "usage: scale_cost peers|receives|registrations|windows PLUGIN COUNT\n");
	return EXIT_FAILURE;
}
