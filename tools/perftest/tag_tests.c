// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loops of tag_lat and tag_bw. */
#include <inttypes.h>

#include "transport_link.h"

#define DATA_TAG 0x5eed

/* Waits for the slot to be free, then sends from it. */
static inline void start_send(const struct run *run, uint32_t slot, uint64_t message)
{
	struct transport_link *link = run->link;

	transport_finish(link, slot, "send");
	buffer_produce(&run->out, slot, message);
	must(shunt_tag_send(link->peer, buffer_slot(&run->out, slot), run->size, DATA_TAG, NULL,
			    &link->requests[slot]),
	     "send");
}

static inline void start_receive(const struct run *run, uint32_t slot,
				 struct shunt_request **request)
{
	const struct transport_link *link = run->link;

	must(shunt_tag_recv(link->worker, link->peer, buffer_slot(&run->in, slot), run->size,
			    DATA_TAG, SHUNT_MASK_EXACT, NULL, request),
	     "receive");
}

static inline void finish_receive(const struct run *run, uint32_t slot, uint64_t message,
				  struct shunt_request **request)
{
	const struct transport_link *link = run->link;
	struct shunt_status status;

	if (run->in.data == DATA_IGNORED) {
		must(shunt_wait(request, link->timeout_ms, NULL), "receive");
		return;
	}
	must(shunt_wait(request, link->timeout_ms, &status), "receive");
	if (status.length != run->size)
		fatal("message %" PRIu64 " has %" PRIu64 " bytes, not %zu", message, status.length,
		      run->size);
	buffer_read(&run->in, slot, message);
}

static inline void receive(const struct run *run, uint64_t message)
{
	struct shunt_request *request;

	start_receive(run, 0, &request);
	finish_receive(run, 0, message, &request);
}

static void ping(const struct run *run)
{
	transport_await_signal(run->link);
	stopwatch_start(run->watch);
	for (uint64_t message = run->first; message < run->last; message++) {
		start_send(run, 0, message);
		receive(run, message);
		stopwatch_tick(run->watch);
	}
	transport_finish(run->link, 0, "send");
	stopwatch_stop(run->watch);
}

static void pong(const struct run *run)
{
	transport_signal(run->link);
	for (uint64_t message = run->first; message < run->last; message++) {
		receive(run, message);
		start_send(run, 0, message);
		stopwatch_tick(run->watch);
	}
	transport_finish(run->link, 0, "send");
}

static void send_stream(const struct run *run)
{
	transport_await_signal(run->link);
	stopwatch_start(run->watch);
	transport_stream(run, start_send, run->first, run->last, "send");
	transport_await_signal(run->link);
	stopwatch_stop(run->watch);
}

static void receive_stream(const struct run *run)
{
	struct transport_link *link = run->link;
	uint32_t slot;

	/* Posting the first window is part of the work, so it comes after the signal. */
	transport_signal(link);
	for (slot = 0; slot < run->window && run->first + slot < run->last; slot++)
		start_receive(run, slot, &link->requests[slot]);
	slot = 0;
	for (uint64_t message = run->first; message < run->last; message++) {
		finish_receive(run, slot, message, &link->requests[slot]);
		if (message + run->window < run->last)
			start_receive(run, slot, &link->requests[slot]);
		slot = next_slot(slot, run->window);
		stopwatch_tick(run->watch);
	}
	transport_signal(link);
}

const struct test tag_lat = {
	.name = "tag_lat",
	.summary = "tagged messages, ping-pong; latency is one way",
	.layer = &transport_layer,
	.pattern = PING_PONG,
	.objection = transport_objection,
	.loop = { ping, pong },
};

const struct test tag_bw = {
	.name = "tag_bw",
	.summary = "tagged messages, a window at a time",
	.layer = &transport_layer,
	.pattern = STREAM,
	.objection = transport_objection,
	.loop = { send_stream, receive_stream },
};
