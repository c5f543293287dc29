// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Running handlers, and fetching payloads for them. */
#include <stdio.h>

#include "transport/am.h"
#include "transport/rendezvous.h"
#include "transport/tag.h"
#include "transport/threads.h"

/* A message while its handler runs. */
struct delivery {
	struct shunt_am message;
	/* NULL if the payload came with it. */
	const struct wire_offer *offer;
	bool was_fetched;
};

int shunt_am_set_handler(struct shunt_worker *worker, unsigned int id, shunt_am_fn handler,
			 void *arg)
{
	guard_worker(worker);
	int error = worker_check(worker);

	if (error)
		return error;
	if (id >= SHUNT_AM_HANDLERS)
		return fail(-EINVAL, "the handler's id is %u, but the last one is %d", id,
			    SHUNT_AM_HANDLERS - 1);
	worker->am_handlers[id] = (struct am_handler){ handler, arg };
	return 0;
}

static __force_inline void run(struct shunt_worker *worker, struct am_handler handler,
			       struct delivery *delivery)
{
	worker->am.running = delivery;
	observe_handler_begin(worker, &delivery->message);
	handler.function(handler.arg, &delivery->message);
	observe_handler_end();
	worker->am.running = NULL;
	worker->has_news = true;
}

static __noinline void refuse(struct shunt_peer *peer, uint32_t id)
{
	char name[LINK_NAME_BYTES], why[80];

	snprintf(why, sizeof(why), "a message was dropped, as handler %u is not registered", id);
	observe_fallback(peer, FALLBACK_NO_HANDLER, why);
	if (!peer->am.has_refused)
		peer->am.refused_id = id;
	peer->am.has_refused = true;
	if (!peer->am.was_warned)
		log_warn("dropped an active message from %s, as handler %u is not registered",
			 link_name_peer(&peer->link, name), id);
	peer->am.was_warned = true;
}

/* Returns whether it has a handler. */
static __force_inline bool deliver(struct shunt_peer *peer, struct delivery *delivery)
{
	struct am_handler handler = peer->worker->am_handlers[delivery->message.id];

	count_traffic(peer, OP_AM_RECEIVE, SHUNT_PROTOCOL_EAGER,
		      delivery->offer ? 0 : delivery->message.length);
	if (likely(handler.function))
		run(peer->worker, handler, delivery);
	else
		refuse(peer, delivery->message.id);
	return handler.function;
}

/* `length` is that of all that follows the fixed part. */
static __force_inline int check_eager(struct shunt_peer *peer, const struct wire_am *fixed,
				      uint32_t length)
{
	if (likely(fixed->id < SHUNT_AM_HANDLERS && fixed->header_length <= SHUNT_AM_HEADER_MAX &&
		   am_padded(fixed->header_length) <= length &&
		   length < SHUNT_AM_EAGER_MAX + sizeof(uint64_t)))
		return 0;
	return peer_violation(peer, "a bad active message");
}

static __force_inline void deliver_eager(struct shunt_peer *peer, const struct wire_am *fixed,
					 const void *header, const char *body, uint32_t length)
{
	size_t padded = am_padded(fixed->header_length);
	struct delivery delivery = { .message = {
					     .peer = peer,
					     .header = header,
					     .payload = body + padded,
					     .length = length - padded,
					     .header_length = fixed->header_length,
					     .id = fixed->id,
				     } };

	deliver(peer, &delivery);
}

/* Releasing it first lets a reply go back in the cache line that it came in. */
int am_take_short(struct shunt_peer *peer, const struct wire_am *message, uint32_t length)
{
	struct wire_am fixed = { .id = READ_ONCE(message->id),
				 .header_length = READ_ONCE(message->header_length) };
	uint64_t body[AM_SHORT_BYTES / sizeof(uint64_t)];
	struct rail *rail = &peer->rail;

	length -= sizeof(fixed);
	if (unlikely(peer->ending == -EPROTO) || check_eager(peer, &fixed, length))
		return -EPROTO;
	copy_bytes(body, message + 1, length);
	peer->rx_sequence++;
	rail->ops->release(rail->qp);
	deliver_eager(peer, &fixed, body, (const char *)body, length);
	return 0;
}

int am_on_eager(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_am *fixed = &arrival->fixed.am;
	uint64_t header[SHUNT_AM_HEADER_MAX / sizeof(uint64_t)];
	int error = check_eager(peer, fixed, arrival->length);

	if (error)
		return error;
	copy_bytes(header, arrival->payload, fixed->header_length);
	deliver_eager(peer, fixed, header, arrival->payload, arrival->length);
	return 0;
}

/* Ends an announced send of which nothing has been fetched. */
static void answer(struct shunt_peer *peer, uint64_t send_id, bool refused, uint32_t id)
{
	union wire_message finish = { .step = {
					      .header.type = WIRE_FINISH,
					      .send_id = send_id,
					      .recv_id = id,
					      .outcome =
						      refused ? OUTCOME_NO_HANDLER : OUTCOME_DONE,
				      } };

	message_send(peer, &finish);
}

static void deliver_announced(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_announce *announce = &arrival->fixed.announce;
	uint64_t header[SHUNT_AM_HEADER_MAX / sizeof(uint64_t)];
	struct delivery delivery = { .offer = &announce->offer };
	bool has_handler;

	copy_bytes(header, arrival->payload, arrival->length);
	delivery.message = (struct shunt_am){
		.peer = peer,
		.header = header,
		.payload = announce->length ? NULL : header,
		.length = announce->length,
		.header_length = arrival->length,
		.id = announce->tag,
	};
	has_handler = deliver(peer, &delivery);
	if (!delivery.was_fetched)
		answer(peer, announce->offer.send_id, !has_handler, announce->tag);
}

int am_on_announce(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_announce *announce = &arrival->fixed.announce;

	if (!offer_is_sound(&announce->offer) || arrival->length > SHUNT_AM_HEADER_MAX ||
	    announce->length > PTRDIFF_MAX ||
	    (announce->tag >= SHUNT_AM_HANDLERS && announce->tag != AM_FLUSH_TAG))
		return peer_violation(peer, "a bad announcement of an active message");
	if (announce->tag == AM_FLUSH_TAG) {
		answer(peer, announce->offer.send_id, peer->am.has_refused, peer->am.refused_id);
		peer->am.has_refused = false;
	} else {
		deliver_announced(peer, arrival);
	}
	return 0;
}

static int start_fetch(const struct delivery *delivery, struct shunt_request *request)
{
	const struct shunt_am *message = &delivery->message;
	struct unexpected *held;

	if (delivery->offer) {
		recv_start_announced(request, delivery->offer);
	} else if (!request->is_special) {
		copy_bytes(request->buffer, message->payload, message->length);
		request_complete(request);
	} else {
		held = unexpected_alloc(&request->worker->matcher, message->length, false);
		if (!held)
			return fail(-ENOMEM, "no memory to hold the payload for the GPU");
		copy_bytes(held->payload, message->payload, message->length);
		recv_start_held(request, held);
	}
	return 0;
}

static int check_fetch(const struct shunt_am *message, size_t length)
{
	const struct delivery *delivery = message->peer->worker->am.running;

	if (!delivery || &delivery->message != message)
		return fail(-EINVAL, "only a handler may fetch, and only the message that it got");
	if (delivery->was_fetched)
		return fail(-EALREADY, "this payload has been fetched already");
	if (length < message->length)
		return fail(-EMSGSIZE, "the payload has %llu bytes, but the buffer only %zu",
			    (unsigned long long)message->length, length);
	return 0;
}

/* Ends with `then` if it has a function, or else with `*handle`. */
static int fetch(const struct shunt_am *message, void *buffer, size_t length,
		 const struct shunt_op_attr *attr, struct am_handler then,
		 struct shunt_request **handle)
{
	guard_peer(message->peer);
	struct shunt_peer *peer = message->peer;
	struct shunt_request *request;
	struct operation operation;
	struct am_extra *extra;
	int error = peer_check(peer) ?: check_fetch(message, length);

	if (!error)
		error = operation_check(peer->worker, buffer, message->length, attr, &operation);
	if (!error)
		error = am_request_create(peer->worker, &operation, message->header,
					  message->header_length, 0, &request);
	if (error)
		return error;
	extra = request->transfer.am;
	extra->is_detached = then.function;
	extra->then = then.function;
	extra->arg = then.arg;
	request->is_send = false;
	request->buffer = buffer;
	request->length = message->length;
	request->protocol = SHUNT_PROTOCOL_EAGER;
	recv_set_message(request, peer, message->id, message->length);
	observe_posted(request, OP_AM_FETCH);
	peer->worker->am.running->was_fetched = true;
	error = start_fetch(peer->worker->am.running, request);
	if (error)
		request_fail(request, error);
	if (handle)
		*handle = request;
	return 0;
}

int shunt_am_fetch(const struct shunt_am *message, void *buffer, size_t length,
		   const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	if (!message || !handle)
		return fail(-EINVAL, "the message, or the place for the new request, is NULL");
	return fetch(message, buffer, length, attr, (struct am_handler){}, handle);
}

int shunt_am_fetch_then(const struct shunt_am *message, void *buffer, size_t length,
			const struct shunt_op_attr *attr, shunt_am_fn then, void *arg)
{
	if (!message || !then)
		return fail(-EINVAL, "the message, or the function to run after it, is NULL");
	return fetch(message, buffer, length, attr, (struct am_handler){ then, arg }, NULL);
}

void am_report_fetch(const struct am_extra *extra)
{
	struct shunt_request *request = extra->request;
	struct delivery delivery = { .was_fetched = true };

	delivery.message = (struct shunt_am){
		.peer = request->peer->serial == request->peer_serial ? request->peer : NULL,
		.header = extra->bytes,
		.payload = request->buffer,
		.length = request->sent_length,
		.header_length = extra->header_length,
		.id = request->tag,
		.result = request->result,
	};
	if (request->result)
		request_report(request);
	run(request->worker, (struct am_handler){ extra->then, extra->arg }, &delivery);
}
