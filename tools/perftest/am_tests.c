// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loops of am_lat and am_bw. Each payload ends up in the receiver's own buffer. */
#include <inttypes.h>
#include <shunt/am.h>
#include <string.h>

#include "transport_link.h"

#define DATA_HANDLER 0

/* A process has one run, and its handler is set anew for each loop. */
static struct {
	/* The number of the next message to come, and its slot. */
	uint64_t next;
	uint32_t slot;
	struct fetch {
		struct shunt_request *request;
		uint64_t message;
	} fetches[MAX_WINDOW];
} inbox;

static inline void finish_fetch(const struct run *run, uint32_t slot)
{
	const struct transport_link *link = run->link;
	struct fetch *fetch = &inbox.fetches[slot];

	if (!fetch->request)
		return;
	must(shunt_wait(&fetch->request, link->timeout_ms, NULL), "fetch");
	buffer_consume(&run->in, slot, fetch->message);
}

static void take_message(void *arg, const struct shunt_am *message)
{
	const struct run *run = arg;
	uint32_t slot = inbox.slot;
	char *to = buffer_slot(&run->in, slot);

	if (message->length != run->size)
		fatal("message %" PRIu64 " has %" PRIu64 " bytes, not %zu", inbox.next,
		      message->length, run->size);
	/* This does not wait: the sender has seen that fetch end, or it would not have sent again.
	 */
	finish_fetch(run, slot);
	if (message->payload && run->in.source != MEMORY_CUDA) {
		memcpy(to, message->payload, run->size);
		buffer_consume(&run->in, slot, inbox.next);
	} else {
		inbox.fetches[slot].message = inbox.next;
		must(shunt_am_fetch(message, to, run->size, NULL, &inbox.fetches[slot].request),
		     "fetch");
	}
	inbox.next++;
	inbox.slot = next_slot(slot, run->window);
}

static void open_inbox(const struct run *run)
{
	const struct transport_link *link = run->link;

	inbox.next = run->first;
	inbox.slot = 0;
	must(shunt_am_set_handler(link->worker, DATA_HANDLER, take_message, (void *)run),
	     "register a handler");
}

/* No request is pending here that the partner's death would fail. */
static inline void await_message(const struct run *run, uint64_t message)
{
	const struct transport_link *link = run->link;

	while (inbox.next <= message) {
		must(shunt_worker_wait(link->worker, link->timeout_ms), "receive");
		if (inbox.next <= message)
			must(shunt_peer_status(link->peer), "receive");
	}
}

static inline void start_send(const struct run *run, uint32_t slot, uint64_t message)
{
	struct transport_link *link = run->link;

	transport_finish(link, slot, "send");
	buffer_produce(&run->out, slot, message);
	must(shunt_am_send(link->peer, DATA_HANDLER, NULL, 0, buffer_slot(&run->out, slot),
			   run->size, NULL, &link->requests[slot]),
	     "send");
}

static void ping(const struct run *run)
{
	open_inbox(run);
	transport_await_signal(run->link);
	stopwatch_start(run->watch);
	for (uint64_t message = run->first; message < run->last; message++) {
		start_send(run, 0, message);
		await_message(run, message);
		finish_fetch(run, 0);
		stopwatch_tick(run->watch);
	}
	transport_finish(run->link, 0, "send");
	stopwatch_stop(run->watch);
}

static void pong(const struct run *run)
{
	open_inbox(run);
	transport_signal(run->link);
	for (uint64_t message = run->first; message < run->last; message++) {
		await_message(run, message);
		finish_fetch(run, 0);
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
	open_inbox(run);
	transport_signal(run->link);
	for (uint64_t message = run->first; message < run->last; message++) {
		await_message(run, message);
		stopwatch_tick(run->watch);
	}
	for (uint32_t slot = 0; slot < run->window; slot++)
		finish_fetch(run, slot);
	transport_signal(run->link);
}

const struct test am_lat = {
	.name = "am_lat",
	.summary = "active messages, ping-pong; latency is one way",
	.layer = &transport_layer,
	.pattern = PING_PONG,
	.objection = transport_objection,
	.loop = { ping, pong },
};

const struct test am_bw = {
	.name = "am_bw",
	.summary = "active messages, a window at a time",
	.layer = &transport_layer,
	.pattern = STREAM,
	.objection = transport_objection,
	.loop = { send_stream, receive_stream },
};
