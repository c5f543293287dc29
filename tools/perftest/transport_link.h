/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two workers, connected: what the tests on the transport run over. */
#ifndef PERFTEST_TRANSPORT_LINK_H
#define PERFTEST_TRANSPORT_LINK_H

#include "control.h"
#include "test.h"

struct transport_link {
	struct shunt_worker *worker;
	struct shunt_peer *peer;
	int timeout_ms;
	uint64_t bytes_per_idle_peer;
	/* By slot; all NULL between loops. */
	struct shunt_request *requests[MAX_WINDOW];
};

extern const struct layer transport_layer;

/* An empty message, by which the server says that it is ready, or that it has everything. */
void transport_signal(const struct transport_link *link);
void transport_await_signal(const struct transport_link *link);
/* The same for a target, which cannot tell how long its partner's one-sided work will last. */
void transport_serve_until_signal(const struct transport_link *link);

const char *transport_objection(const struct plan *plan);

/* For a layer whose link, of `size` bytes, begins with this one. */
void *transport_open(const struct run *run, size_t size);
void transport_close(void *opaque);
void transport_progress(void *opaque);

/* Waits for the slot to be free. `action` is for the complaint. */
static inline void transport_finish(struct transport_link *link, uint32_t slot, const char *action)
{
	if (link->requests[slot])
		must(shunt_wait(&link->requests[slot], link->timeout_ms, NULL), action);
}

/* Starts each message in the next slot, and then waits for all. */
static inline __attribute__((always_inline)) void
transport_stream(const struct run *run,
		 void (*start)(const struct run *run, uint32_t slot, uint64_t message),
		 uint64_t first, uint64_t last, const char *action)
{
	uint32_t slot = 0;

	for (uint64_t message = first; message < last; message++) {
		start(run, slot, message);
		slot = next_slot(slot, run->window);
		stopwatch_tick(run->watch);
	}
	for (slot = 0; slot < run->window; slot++)
		transport_finish(run->link, slot, action);
}

#endif
