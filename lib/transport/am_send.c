// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Posting active messages, and putting them on the wire in order. */
#include "transport/am.h"
#include "transport/rendezvous.h"
#include "transport/tag.h"
#include "transport/threads.h"

/* Bounds one turn. */
#define MAX_FLUSHED 256
/* About what a detached send holds besides its bytes. */
#define DETACHED_CHARGE 512

struct outgoing {
	uint64_t id;
	const void *header, *payload;
	size_t header_length, length;
};

/* The header is no longer than SHUNT_AM_HEADER_MAX. */
static __force_inline bool fits_eagerly(size_t header_length, size_t length)
{
	return length <= SHUNT_AM_EAGER_MAX - header_length;
}

static __force_inline bool send_eagerly(struct shunt_peer *peer, const struct outgoing *out)
{
	size_t padded = am_padded(out->header_length);
	uint32_t total = sizeof(struct wire_am) + padded + out->length;
	struct wire_am *message = message_reserve(peer, total);

	if (unlikely(!message))
		return false;
	if (padded) {
		/* A device's buffer may still hold what went to another peer. */
		((uint64_t *)(message + 1))[padded / sizeof(uint64_t) - 1] = 0;
		copy_bytes(message + 1, out->header, out->header_length);
	}
	copy_bytes((char *)(message + 1) + padded, out->payload, out->length);
	message->id = out->id;
	message->header_length = out->header_length;
	message_commit(peer, &message->header, WIRE_AM, total);
	return true;
}

static bool announce(struct shunt_peer *peer, struct shunt_request *request)
{
	struct am_extra *extra = request->transfer.am;
	uint32_t total = sizeof(struct wire_announce) + extra->header_length;
	struct wire_announce announcement, *message;

	if (!send_describe(request, &announcement))
		return false;
	message = message_reserve(peer, total);
	if (!message)
		return false;
	*message = announcement;
	copy_bytes(message + 1, extra->bytes, extra->header_length);
	message_commit(peer, &message->header, WIRE_AM_ANNOUNCE, total);
	observe_step(peer, WIRE_AM_ANNOUNCE, true);
	extra->is_announced = true;
	peer->am.nr_announced++;
	request_move(request, SEND_ANNOUNCED, &peer->waiting);
	return true;
}

/* Returns whether the request has left the queue. */
static bool send_queued(struct shunt_peer *peer, struct shunt_request *request)
{
	const struct am_extra *extra = request->transfer.am;
	const struct outgoing out = { request->tag, extra->bytes, request->buffer,
				      extra->header_length, request->length };

	if (request->is_special || out.id == AM_FLUSH_TAG ||
	    !fits_eagerly(out.header_length, out.length))
		return announce(peer, request);
	if (!send_eagerly(peer, &out))
		return false;
	request_complete(request);
	return true;
}

bool am_work(struct shunt_peer *peer)
{
	int sent = 0;

	while (sent < MAX_FLUSHED && am_has_work(peer) && !peer->ending &&
	       send_queued(peer,
			   list_first_entry(&peer->am.queued, struct shunt_request, node.list)))
		sent++;
	return sent;
}

void am_take_refusal(struct shunt_request *request, uint64_t id)
{
	request_set_error(request,
			  fail(-ENOENT,
			       "the peer dropped an active message, as it has no handler %llu",
			       (unsigned long long)id));
}

/* One copy may be of any length, so that the limit does not bound a message. */
static int check_room_to_copy(const struct shunt_peer *peer, size_t length)
{
	uint64_t limit = peer->worker->context->unexpected_bytes;

	if (!peer->am.copied_bytes || peer->am.copied_bytes + length <= limit)
		return 0;
	return fail(
		-ENOBUFS,
		"copies of active messages that the peer has yet to take fill SHUNT_UNEXPECTED_BYTES (%llu); make progress, or pass a request",
		(unsigned long long)limit);
}

static void detach(struct shunt_request *request)
{
	struct am_extra *extra = request->transfer.am;
	char *copy = (char *)extra->bytes + am_padded(extra->header_length);

	copy_bytes(copy, request->buffer, request->length);
	request->buffer = copy;
	extra->is_detached = true;
	extra->charge = DETACHED_CHARGE + extra->header_length + request->length;
	request->peer->am.copied_bytes += extra->charge;
}

static int queue_send(struct shunt_peer *peer, const struct outgoing *out,
		      const struct operation *operation, struct shunt_request **handle)
{
	struct shunt_request *request;
	int error = handle ? 0 : check_room_to_copy(peer, out->header_length + out->length);

	if (!error)
		error = am_request_create(peer->worker, operation, out->header, out->header_length,
					  handle ? 0 : out->length, &request);
	if (error)
		return error;
	send_init(request, peer, out->payload, out->length, out->id);
	observe_posted(request, out->id == AM_FLUSH_TAG ? OP_AM_FLUSH : OP_AM_SEND);
	if (handle)
		*handle = request;
	else
		detach(request);
	request_move(request, SEND_QUEUED, &peer->am.queued);
	if (!peer->status) {
		am_work(peer);
		if (am_has_work(peer))
			peer_schedule(peer);
	}
	return 0;
}

static int check_message(const struct outgoing *out)
{
	if (out->id >= SHUNT_AM_HANDLERS)
		return fail(-EINVAL, "the handler's id is %llu, but the last one is %d",
			    (unsigned long long)out->id, SHUNT_AM_HANDLERS - 1);
	if (out->header_length > SHUNT_AM_HEADER_MAX)
		return fail(-EMSGSIZE, "the header has %zu bytes, but may have only %d",
			    out->header_length, SHUNT_AM_HEADER_MAX);
	if (!out->header && out->header_length)
		return fail(-EINVAL, "the header is NULL, but its length is %zu",
			    out->header_length);
	return 0;
}

/* A program that only sends must still hear of its peer's death. */
static __noinline int check_pulse(struct shunt_peer *peer)
{
	uint64_t now = clock_coarse_ns();

	worker_tick(peer->worker);
	if (peer->ending)
		return peer_report(peer);
	if (!peer->status)
		peer->am.alive_at = now;
	return 0;
}

static __noinline int send_slowly(struct shunt_peer *peer, unsigned int id, const void *header,
				  size_t header_length, const void *payload, size_t length,
				  const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	guard_peer(peer);
	const struct outgoing out = { id, header, payload, header_length, length };
	struct operation operation;
	int error = peer_check(peer) ?: check_message(&out);

	if (!error)
		error = operation_check(peer->worker, payload, length, attr, &operation);
	if (error)
		return error;
	if (!handle && operation_is_special(&operation))
		return fail(-EINVAL,
			    "a payload that is on a GPU, or waits for one, needs a request");
	if (!peer->status)
		am_work(peer);
	error = check_pulse(peer);
	if (error)
		return error;
	if (peer->status || !list_empty(&peer->am.queued) || operation_is_special(&operation) ||
	    !fits_eagerly(header_length, length) || !send_eagerly(peer, &out))
		return queue_send(peer, &out, &operation, handle);
	observe_done(peer, OP_AM_SEND, SHUNT_PROTOCOL_EAGER, length, id);
	if (handle)
		*handle = NULL;
	return 0;
}

int shunt_am_send(struct shunt_peer *peer, unsigned int id, const void *header,
		  size_t header_length, const void *payload, size_t length,
		  const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	const struct outgoing out = { id, header, payload, header_length, length };

	if (unlikely(!peer || !worker_is_usable(peer->worker) || !peer->am.alive_at ||
		     !list_empty(&peer->am.queued) || id >= SHUNT_AM_HANDLERS ||
		     header_length > SHUNT_AM_HEADER_MAX || (!header && header_length) ||
		     !fits_eagerly(header_length, length) ||
		     ((length || attr) && !operation_is_plain(payload, attr)) ||
		     !send_eagerly(peer, &out)))
		return send_slowly(peer, id, header, header_length, payload, length, attr, handle);
	observe_done(peer, OP_AM_SEND, SHUNT_PROTOCOL_EAGER, length, id);
	if (handle)
		*handle = NULL;
	/* The clock is read while the message is already on its way. */
	return likely(peer->am.alive_at == clock_coarse_ns()) ? 0 : check_pulse(peer);
}

int shunt_am_flush(struct shunt_peer *peer, struct shunt_request **handle)
{
	guard_peer(peer);
	int error = peer_check(peer);

	if (error)
		return error;
	if (!handle)
		return fail(-EINVAL, "the place for the new request is NULL");
	if (peer->ending)
		return peer_report(peer);
	return queue_send(peer, &(struct outgoing){ .id = AM_FLUSH_TAG }, &(struct operation){},
			  handle);
}
