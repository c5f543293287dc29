// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Posting sends, and putting them on the wire in order. */
#include "transport/rendezvous.h"
#include "transport/tag.h"
#include "transport/threads.h"

/* Bounds one turn. */
#define MAX_FLUSHED 256

static bool may_send_eagerly(const struct shunt_peer *peer, uint64_t length)
{
	if (length <= COPY_INLINE_BYTES)
		return peer->tx_credit >= ENVELOPE_CHARGE;
	return length <= EAGER_MAX_BYTES &&
	       peer->tx_credit >= eager_charge(length) + peer->tx_limit / 4 * 3;
}

static __force_inline bool send_eagerly(struct shunt_peer *peer, const void *buffer, size_t length,
					uint64_t tag)
{
	struct wire_eager *message = message_reserve(peer, sizeof(*message) + length);

	if (unlikely(!message))
		return false;
	peer->tx_credit -= eager_charge(length);
	copy_bytes(message + 1, buffer, length);
	message->tag = tag;
	message_commit(peer, &message->header, WIRE_EAGER, sizeof(*message) + length);
	return true;
}

static void note_stall(struct shunt_peer *peer)
{
	peer->is_stalled = true;
	peer->worker->stats.backpressure_stalls++;
	observe_fallback(
		peer, FALLBACK_BACKPRESSURE,
		"sends waited, since unmatched messages filled the peer's SHUNT_UNEXPECTED_BYTES");
}

/* Returns whether the request has left the queue. */
static bool send_queued(struct shunt_peer *peer, struct shunt_request *request)
{
	if (peer->tx_credit < ENVELOPE_CHARGE) {
		if (!peer->is_stalled)
			note_stall(peer);
		return false;
	}
	if (request->is_special || request->transfer.offer.send_id ||
	    !may_send_eagerly(peer, request->length))
		return send_announce(request);
	if (!send_eagerly(peer, request->buffer, request->length, request->tag))
		return false;
	request_complete(request);
	return true;
}

static bool flush_queued(struct shunt_peer *peer)
{
	int sent = 0;

	while (sent < MAX_FLUSHED && !list_empty(&peer->queued) && !peer->ending &&
	       send_queued(peer, list_first_entry(&peer->queued, struct shunt_request, node.list)))
		sent++;
	return sent;
}

bool tag_work(struct shunt_peer *peer)
{
	const struct rail *rail = &peer->rail;
	bool sent;

	if (list_empty(&peer->queued) || !rail->ops->gather)
		return flush_queued(peer);
	rail->ops->gather(rail->qp, true);
	sent = flush_queued(peer);
	rail->ops->gather(rail->qp, false);
	burst_note_sent(&peer->burst);
	return sent;
}

int tag_on_credit(struct shunt_peer *peer, const struct arrival *arrival)
{
	uint64_t bytes = arrival->fixed.count.count;

	if (bytes > peer->tx_limit - peer->tx_credit)
		return peer_violation(peer, "more credit than it was owed");
	peer->tx_credit += bytes;
	peer->is_stalled = false;
	if (!list_empty(&peer->queued))
		peer_schedule(peer);
	return 0;
}

static int queue_send(struct shunt_peer *peer, const void *buffer, size_t length, uint64_t tag,
		      const struct operation *operation, struct shunt_request **handle)
{
	struct shunt_request *request;
	int error = request_create(peer->worker, operation, &request);

	if (error)
		return error;
	send_init(request, peer, buffer, length, tag);
	observe_posted(request, OP_SEND);
	request_move(request, SEND_QUEUED, &peer->queued);
	peer->open_at = 0;
	if (!peer->status) {
		if (!peer->burst.nr_held)
			tag_work(peer);
		if (tag_has_work(peer))
			peer_schedule(peer);
	}
	*handle = request;
	return 0;
}

static __noinline int send_slowly(struct shunt_peer *peer, const void *buffer, size_t length,
				  uint64_t tag, const struct shunt_op_attr *attr,
				  struct shunt_request **handle)
{
	guard_peer(peer);
	struct operation operation;
	bool is_eager, gathers;
	uint64_t now;
	int error = peer_check(peer) ?:
				       operation_check_with(peer->worker, buffer, length, attr,
							    SHUNT_OP_NEVER_EAGER, &operation);

	if (error)
		return error;
	if (!handle)
		return fail(-EINVAL, "the place for the new request is NULL");
	/* Only an empty message lacks one. */
	buffer = buffer ?: "";
	/* A program that only sends must still hear of its peer's death, and of its credit. */
	now = clock_coarse_ns();
	worker_tick(peer->worker);
	if (length <= EAGER_MAX_BYTES && list_empty(&peer->queued) && !peer->status &&
	    !may_send_eagerly(peer, length))
		worker_poll(peer->worker);
	if (peer->ending)
		return peer_report(peer);
	is_eager = !operation_is_special(&operation) && may_send_eagerly(peer, length);
	gathers = !peer->status && peer->rail.ops->gather;
	if (gathers)
		burst_add(&peer->burst, is_eager);
	if (peer->status || !list_empty(&peer->queued) || !is_eager || peer->burst.nr_held ||
	    !send_eagerly(peer, buffer, length, tag))
		return queue_send(peer, buffer, length, tag, &operation, handle);
	/* Such a device's sends all come this way, to be counted. */
	if (gathers)
		burst_note_sent(&peer->burst);
	else
		peer->open_at = now;
	*handle = NULL;
	observe_done(peer, OP_SEND, SHUNT_PROTOCOL_EAGER, length, tag);
	return 0;
}

int shunt_tag_send(struct shunt_peer *peer, const void *buffer, size_t length, uint64_t tag,
		   const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	if (unlikely(!peer || !handle || !worker_is_usable(peer->worker) ||
		     peer->open_at != clock_coarse_ns() || !may_send_eagerly(peer, length) ||
		     !operation_is_plain(buffer, attr)))
		return send_slowly(peer, buffer, length, tag, attr, handle);
	if (unlikely(!send_eagerly(peer, buffer, length, tag)))
		return send_slowly(peer, buffer, length, tag, NULL, handle);
	*handle = NULL;
	observe_done(peer, OP_SEND, SHUNT_PROTOCOL_EAGER, length, tag);
	return 0;
}
