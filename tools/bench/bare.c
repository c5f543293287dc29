// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What two pinned threads achieve with no library: no matching, no checks and no clock in the loop.
 * Usage: bare line|slots|copies|halves BYTES ITERATIONS CPU CPU. It prints a line of JSON.
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LINE_BYTES 64
#define PAGE_BYTES 4096
#define SLOTS 512
#define FRAGMENTS 16
#define FRAGMENT_BYTES ((size_t)32768)

/* Neighbouring lines are prefetched in pairs. */
struct counter {
	_Alignas(2 * LINE_BYTES) uint64_t value;
};

static struct counter arrived[2], written, taken;
static _Alignas(PAGE_BYTES) uint64_t slots[SLOTS][LINE_BYTES / sizeof(uint64_t)];
static _Alignas(PAGE_BYTES) char fragments[FRAGMENTS][FRAGMENT_BYTES];
static char *source, *target;
static size_t bytes;

/* These two pair with each other. */
static void publish(uint64_t *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static uint64_t await(const uint64_t *word, uint64_t least)
{
	uint64_t value;

	do
		value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
	while (value < least);
	return value;
}

/* Each loop makes the iterations from `first` up to `last`, as end 0 or 1. */

/* One cache line goes there and back. */
static void line(int end, uint64_t first, uint64_t last)
{
	for (uint64_t i = first; i < last; i++) {
		await(&written.value, 2 * i + end);
		publish(&written.value, 2 * i + end + 1);
	}
}

/* A ring with a line for each message. */
static void ring_of_slots(int end, uint64_t first, uint64_t last)
{
	uint64_t room = 0;

	for (uint64_t i = first; !end && i < last; i++) {
		if (i >= room + SLOTS)
			room = await(&taken.value, i - SLOTS + 1);
		publish(slots[i % SLOTS], i + 1);
	}
	for (uint64_t i = first; end && i < last; i++) {
		await(slots[i % SLOTS], i + 1);
		if ((i + 1) % (SLOTS / 4) == 0)
			publish(&taken.value, i + 1);
	}
}

/* Private buffers: one end copies into a ring while the other copies out. */
static void copies(int end, uint64_t first, uint64_t last)
{
	uint64_t each = (bytes + FRAGMENT_BYTES - 1) / FRAGMENT_BYTES;

	for (uint64_t i = first * each; i < last * each; i++) {
		size_t at = i % each * FRAGMENT_BYTES;
		size_t length = bytes - at < FRAGMENT_BYTES ? bytes - at : FRAGMENT_BYTES;

		if (end) {
			await(&written.value, i + 1);
			memcpy(target + at, fragments[i % FRAGMENTS], length);
			publish(&taken.value, i + 1);
		} else {
			await(&taken.value, i < FRAGMENTS ? 0 : i - FRAGMENTS + 1);
			memcpy(fragments[i % FRAGMENTS], source + at, length);
			publish(&written.value, i + 1);
		}
	}
}

/* Buffers that both ends map: each copies half, and waits for the other. */
static void halves(int end, uint64_t first, uint64_t last)
{
	size_t at = end ? bytes / 2 : 0, length = end ? bytes - at : bytes / 2;

	for (uint64_t i = first; i < last; i++) {
		memcpy(target + at, source + at, length);
		publish(end ? &taken.value : &written.value, i + 1);
		await(end ? &written.value : &taken.value, i + 1);
	}
}

static const struct way {
	const char *name;
	void (*loop)(int end, uint64_t first, uint64_t last);
	int messages_per_iteration;
} ways[] = {
	{ "line", line, 2 },
	{ "slots", ring_of_slots, 1 },
	{ "copies", copies, 1 },
	{ "halves", halves, 1 },
}, *way;

static uint64_t iterations;
static long cpus[2];

static void fatal(const char *what, int error)
{
	fprintf(stderr, "bare: cannot %s: %s\n", what, strerror(error));
	exit(1);
}

/* Returns the time at which both ends had got here. */
static double meet(int end, uint64_t round)
{
	struct timespec now;

	publish(&arrived[end].value, round);
	await(&arrived[!end].value, round);
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Returns the seconds that the iterations took, after a warm-up. */
static double run(int end)
{
	uint64_t warm = iterations / 10 + 1;
	double start;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpus[end], &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		fatal("move to its CPU", errno);
	way->loop(end, 0, warm);
	start = meet(end, 1);
	way->loop(end, warm, warm + iterations);
	return meet(end, 2) - start;
}

static void *run_second(void *unused)
{
	run(1);
	return NULL;
}

static char *filled(int value)
{
	char *buffer = aligned_alloc(PAGE_BYTES, (bytes / PAGE_BYTES + 1) * PAGE_BYTES);

	if (!buffer)
		fatal("allocate a buffer", ENOMEM);
	return memset(buffer, value, bytes);
}

int main(int argc, char **argv)
{
	pthread_t second;
	double rate;
	int error;

	for (size_t i = 0; argc == 6 && i < sizeof(ways) / sizeof(ways[0]); i++)
		if (!strcmp(argv[1], ways[i].name))
			way = &ways[i];
	if (!way) {
		fprintf(stderr, "Usage: bare line|slots|copies|halves BYTES ITERATIONS CPU CPU\n");
		return 2;
	}
	bytes = strtoull(argv[2], NULL, 10);
	iterations = strtoull(argv[3], NULL, 10);
	for (int end = 0; end < 2; end++)
		cpus[end] = strtol(argv[4 + end], NULL, 10);
	source = filled(1);
	target = filled(2);
	error = pthread_create(&second, NULL, run_second, NULL);
	if (error)
		fatal("start a thread", error);
	rate = (double)iterations * way->messages_per_iteration / run(0);
	pthread_join(second, NULL);
	printf("{\"lat_us_avg\":%g,\"msgs_per_s\":%g,\"bytes_per_s\":%g}\n", 1e6 / rate, rate,
	       rate * (double)bytes);
	return 0;
}
