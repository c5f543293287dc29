/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a test is: a loop for each end, over one of Shunt's layers. test.c lists them. */
#ifndef PERFTEST_TEST_H
#define PERFTEST_TEST_H

#include "buffers.h"
#include "options.h"
#include "stopwatch.h"

/* One end's state. A test's loops are called several times for each size: first to warm up. */
struct run {
	const struct plan *plan;
	const struct test *test;
	enum end end;
	/* NULL unless the layer or the memory needs one. */
	struct shunt_context *context;
	/* What the layer's `open` returned. */
	void *link;
	/* The client's loop starts and stops it. Both ends tick, so both pay for the clock. */
	struct stopwatch *watch;

	size_t size;
	uint32_t window;
	struct buffer out;
	struct buffer in;

	/* This call's messages are numbered from `first` up to `last`, exclusive. */
	uint64_t first;
	uint64_t last;
};

struct route {
	char plugin[SHUNT_NAME_MAX];
	char device[SHUNT_NAME_MAX];
	const char *protocol;
	uint64_t bytes_per_idle_peer;
};

/* A layer's calls are made at both ends at once, and exit on failure. */
struct layer {
	bool needs_context;
	bool is_on_channels;
	/* If set, the widest window. */
	uint32_t most_in_flight;
	void *(*open)(const struct run *run);
	void (*close)(void *link);
	/* Optional: after each size's buffers are made, and before they are freed. */
	void (*attach)(const struct run *run);
	void (*detach)(const struct run *run);
	/* Optional: called while this end waits for the other between loops. */
	void (*progress)(void *link);
	/* Called at the client only. */
	void (*describe)(const struct run *run, struct route *route);
};

enum pattern {
	/* An iteration is a message each way. */
	PING_PONG,
	/* An iteration is one operation, waited for before the next. */
	ONE_BY_ONE,
	/* An iteration is one of a window of operations. */
	STREAM,
};

struct test {
	const char *name;
	const char *summary;
	const struct layer *layer;
	enum pattern pattern;
	/* Optional: why the test cannot follow a plan, or NULL. */
	const char *(*objection)(const struct plan *plan);
	/* By enum end. */
	void (*loop[2])(const struct run *run);
};

/* Ends with NULL. */
extern const struct test *const tests[];

extern const struct test tag_lat, tag_bw, batch_bw, put_lat, put_bw, get_lat, get_bw, am_lat, am_bw;
extern const struct test send_lat, send_bw, write_lat, write_bw, read_lat, read_bw;
extern const struct test stream_lat, graph_lat, kernel_lat, stream_bw;

const struct test *test_find(const char *name);

static inline uint32_t next_slot(uint32_t slot, uint32_t window)
{
	return slot + 1 == window ? 0 : slot + 1;
}

/*
 * The target does not see one-sided work. If it is to write or read every message, the ends take
 * turns with the slots, a batch at a time; otherwise the whole loop is one batch.
 */
static inline uint64_t batch_end(const struct run *run, uint64_t first)
{
	if (run->plan->data == DATA_IGNORED || run->last - first < run->window)
		return run->last;
	return first + run->window;
}

static inline void produce_batch(const struct run *run, uint64_t first)
{
	for (uint32_t slot = 0; slot < run->window && first + slot < run->last; slot++)
		buffer_produce(&run->out, slot, first + slot);
}

static inline void consume_batch(const struct run *run, uint64_t first)
{
	for (uint32_t slot = 0; slot < run->window && first + slot < run->last; slot++)
		buffer_consume(&run->in, slot, first + slot);
}

#endif
