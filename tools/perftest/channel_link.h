/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A hub of two ranks, and a size's transfers: what the tests on channels run over. */
#ifndef PERFTEST_CHANNEL_LINK_H
#define PERFTEST_CHANNEL_LINK_H

#include <shunt/cuda.h>

#include "control.h"
#include "kernels.h"
#include "test.h"

/* Through the proxy, each receive has staging memory as long as its buffer. */
#define CHANNEL_WINDOW 4

enum {
	SEND,
	/* The first of one for each slot. */
	RECEIVE
};

struct channel_link {
	struct shunt_hub *hub;
	struct shunt_channel *channel;
	void *stream;
	struct shunt_queue queue;
	void *kernels[NR_KERNELS];
	struct logbook *log;
	int timeout_ms;

	/* The rest lasts for one size. */
	struct shunt_segment *segment;
	struct shunt_transfer *transfers[RECEIVE + CHANNEL_WINDOW];
	/* graph_lat makes these, of many round trips and of one. */
	void *long_graph, *short_graph;
};

extern const struct layer channel_layer;

const char *channel_objection(const struct plan *plan);

/* Meets the other end, and starts the clock. */
void channel_begin_loop(const struct run *run);
/* Waits for the stream, stops the clock, and takes the laps and any failure from the GPU. */
void channel_end_loop(const struct run *run);

#endif
