/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The program's active messages. A short one is WIRE_AM. Any other is announced as a tagged
 * message is, and its handler plays the part of the receive.
 *
 * The target keeps none for later, so they need no credit, and have a queue of their own: tagged
 * messages that wait for a receive do not hold them up.
 */
#ifndef TRANSPORT_AM_H
#define TRANSPORT_AM_H

#include "transport/messages.h"

/* The tag of an announcement that has no payload or handler: its FINISH ends a flush. */
#define AM_FLUSH_TAG UINT64_MAX
/* A message up to this long is taken off the rail before its handler runs. */
#define AM_SHORT_BYTES 256

/* What an active message adds to its request. */
struct am_extra {
	/* On worker->am.finished, from the end of a request that the program does not hold. */
	struct list_head node;
	struct shunt_request *request;
	bool is_detached;
	/* It counts in peer->am.nr_announced. */
	bool is_announced;
	/* Its part of peer->am.copied_bytes. */
	uint64_t charge;
	shunt_am_fn then;
	void *arg;
	uint32_t header_length;
	/* The header; then, for a detached send, the payload. */
	uint64_t bytes[];
};

/* On the wire, the header is padded so that the payload is aligned. */
static inline size_t am_padded(size_t header_length)
{
	return align_up(header_length, sizeof(uint64_t));
}

/* am.c: what both ends share. */

/* A request with a copy of the header, and `room` more bytes. */
int am_request_create(struct shunt_worker *worker, const struct operation *operation,
		      const void *header, size_t header_length, size_t room,
		      struct shunt_request **created);
/* For a request that is completing. */
void am_release(struct shunt_request *request);
/* Frees the detached requests that have ended, and returns whether there were any. */
bool am_reap(struct shunt_worker *worker);

/* am_send.c */

/* Sends what is queued, and returns whether it sent any. */
bool am_work(struct shunt_peer *peer);
/* Makes the peer's lack of handler `id` the result of a send or a flush. */
void am_take_refusal(struct shunt_request *request, uint64_t id);

/* The peer queues only so many answers for an end that does not read them. */
static inline bool am_has_work(const struct shunt_peer *peer)
{
	return !list_empty(&peer->am.queued) &&
	       peer->am.nr_announced < peer->tx_limit / ENVELOPE_CHARGE;
}

/* am_recv.c */

message_handler am_on_eager, am_on_announce;

/* am_on_eager() for the rail's next message, of AM_SHORT_BYTES or less, which it releases. */
int am_take_short(struct shunt_peer *peer, const struct wire_am *message, uint32_t length);
/* Runs the `then` of a fetch that has ended. */
void am_report_fetch(const struct am_extra *extra);

#endif
