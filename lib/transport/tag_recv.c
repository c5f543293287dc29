// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Posting receives and probing, and the arrival of tagged messages. */
#include "transport/rendezvous.h"
#include "transport/tag.h"
#include "transport/threads.h"

void tag_send_credit(struct shunt_peer *peer)
{
	union wire_message credit = { .count = { { .type = WIRE_CREDIT }, peer->rx_credit } };

	peer->rx_credit = 0;
	message_send(peer, &credit);
}

static void take_posted(struct shunt_peer *peer, struct shunt_request *request, uint64_t tag,
			uint64_t length, uint64_t charge)
{
	posted_del(&peer->worker->matcher, request);
	list_init(&request->node.list);
	recv_set_message(request, peer, tag, length);
	tag_return_credit(peer->worker, peer, charge);
}

static struct unexpected *hold(struct shunt_peer *peer, uint64_t length, bool announced)
{
	struct unexpected *message = unexpected_alloc(&peer->worker->matcher, length, announced);

	if (!message)
		peer_end(
			peer,
			fail(-ENOMEM,
			     "no memory to hold its message, with %llu bytes of unmatched ones; receive them sooner, or lower SHUNT_UNEXPECTED_BYTES",
			     (unsigned long long)peer->worker->matcher.unexpected_bytes));
	return message;
}

static int queue_unexpected(struct shunt_peer *peer, struct unexpected *message, uint64_t tag)
{
	struct shunt_worker *worker = peer->worker;
	uint64_t limit = worker->context->unexpected_bytes;

	if (peer->unexpected_bytes + unexpected_charge(message) > limit) {
		unexpected_free(&worker->matcher, message);
		return peer_violation(peer, "more messages than it had credit for");
	}
	unexpected_add(&worker->matcher, message, peer, tag);
	if (tracing())
		trace_unexpected(peer, message->length, tag);
	worker->has_news = true;
	if (!peer_is_at_limit(peer))
		return 0;
	if (peer->rx_credit) {
		tag_send_credit(peer);
	} else if (!peer->was_warned_of_limit) {
		char name[LINK_NAME_BYTES];

		peer->was_warned_of_limit = true;
		log_warn(
			"unmatched messages from %s fill SHUNT_UNEXPECTED_BYTES (%llu); it must wait until some are received",
			link_name_peer(&peer->link, name), (unsigned long long)limit);
	}
	return 0;
}

int tag_on_eager(struct shunt_peer *peer, const struct arrival *arrival)
{
	uint64_t tag = arrival->fixed.eager.tag, length = arrival->length;
	struct shunt_request *request = posted_find(&peer->worker->matcher, peer, tag);
	struct unexpected *message;

	if (length > EAGER_MAX_BYTES)
		return peer_violation(peer, "an eager message that is too long");
	if (request && !request->is_special) {
		take_posted(peer, request, tag, length, eager_charge(length));
		copy_bytes(request->buffer, arrival->payload, request->length);
		request_complete(request);
		return 0;
	}
	message = hold(peer, length, false);
	if (!message)
		return -ENOMEM;
	copy_bytes(message->payload, arrival->payload, length);
	if (!request)
		return queue_unexpected(peer, message, tag);
	take_posted(peer, request, tag, length, eager_charge(length));
	recv_start_held(request, message);
	return 0;
}

int tag_on_announce(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_announce *announce = &arrival->fixed.announce;
	struct shunt_request *request = posted_find(&peer->worker->matcher, peer, announce->tag);
	struct unexpected *message;

	if (!offer_is_sound(&announce->offer))
		return peer_violation(peer, "a bad announcement");
	if (request) {
		take_posted(peer, request, announce->tag, announce->length, ENVELOPE_CHARGE);
		recv_start_announced(request, &announce->offer);
		return 0;
	}
	message = hold(peer, announce->length, true);
	if (!message)
		return -ENOMEM;
	message->offer = announce->offer;
	return queue_unexpected(peer, message, announce->tag);
}

static void take_unexpected(struct shunt_worker *worker, struct unexpected *message)
{
	unexpected_del(&worker->matcher, message);
	tag_return_credit(worker, message->peer, unexpected_charge(message));
}

int tag_on_withdraw(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_withdraw *withdraw = &arrival->fixed.withdraw;
	struct matcher *matcher = &peer->worker->matcher;
	union wire_message finish = { .step = { .header.type = WIRE_FINISH,
						.send_id = withdraw->send_id,
						.outcome = OUTCOME_CANCELLED } };
	struct unexpected *message =
		unexpected_find_announced(matcher, peer, withdraw->tag, withdraw->send_id);

	/* Otherwise it has been matched, and goes on. */
	if (message) {
		take_unexpected(peer->worker, message);
		unexpected_free(matcher, message);
		message_send(peer, &finish);
	}
	return 0;
}

static void receive_unexpected(struct shunt_request *request, struct unexpected *message)
{
	struct shunt_worker *worker = request->worker;

	take_unexpected(worker, message);
	recv_set_message(request, message->peer, unexpected_tag(message), message->length);
	if (message->announced) {
		recv_start_announced(request, &message->offer);
		unexpected_free(&worker->matcher, message);
	} else {
		recv_start_held(request, message);
	}
}

static int check_source(struct shunt_worker *worker, const struct shunt_peer *peer)
{
	int error = worker_check(worker);

	if (error || !peer)
		return error;
	if (peer->worker != worker)
		return fail(-EINVAL, "this peer belongs to another worker");
	return peer_check(peer);
}

static __force_inline void describe_recv(struct shunt_request *request, struct shunt_peer *peer,
					 void *buffer, size_t length, uint64_t tag, uint64_t mask)
{
	request->peer = peer;
	request->tag = tag;
	request->mask = mask;
	request->buffer = buffer;
	request->length = length;
	request->protocol = SHUNT_PROTOCOL_EAGER;
	request->is_send = false;
}

static __noinline int recv_slowly(struct shunt_worker *worker, struct shunt_peer *peer,
				  void *buffer, size_t length, uint64_t tag, uint64_t mask,
				  const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	guard_worker(worker);
	struct shunt_request *request;
	struct unexpected *message;
	struct operation operation;
	int error = check_source(worker, peer) ?:
			    operation_check_with(worker, buffer, length, attr, SHUNT_OP_WHOLE_WORDS,
						 &operation);

	if (error)
		return error;
	if (!handle)
		return fail(-EINVAL, "the place for the new request is NULL");
	message = unexpected_find(&worker->matcher, peer, tag, mask);
	if (!message && peer && peer->phase == PEER_GONE)
		return peer_report(peer);
	error = request_create(worker, &operation, &request);
	if (error)
		return error;
	describe_recv(request, peer, buffer, length, tag, mask);
	observe_posted(request, OP_RECEIVE);
	if (message)
		receive_unexpected(request, message);
	else
		posted_add(&worker->matcher, request);
	*handle = request;
	return 0;
}

static __noinline int post_observed(struct shunt_worker *worker, struct shunt_request *request)
{
	observe_posted(request, OP_RECEIVE);
	posted_add(&worker->matcher, request);
	return 0;
}

int shunt_tag_recv(struct shunt_worker *worker, struct shunt_peer *peer, void *buffer,
		   size_t length, uint64_t tag, uint64_t mask, const struct shunt_op_attr *attr,
		   struct shunt_request **handle)
{
	struct shunt_request *request;

	if (unlikely(!worker_is_usable(worker) || !handle || length > PTRDIFF_MAX ||
		     (peer && (peer->worker != worker || peer->phase != PEER_UP)) ||
		     worker->matcher.by_tag.count || !worker->requests.free ||
		     !operation_is_plain(buffer, attr)))
		return recv_slowly(worker, peer, buffer, length, tag, mask, attr, handle);
	request = request_pop(&worker->requests);
	describe_recv(request, peer, buffer, length, tag, mask);
	request->is_special = false;
	*handle = request;
	/* In a stream of receives, even the coarse clock would cost a good part of each. */
	if (unlikely(list_empty(&worker->matcher.fresh) || tracing()))
		return post_observed(worker, request);
	observe_posted_untimed(request, OP_RECEIVE);
	posted_add(&worker->matcher, request);
	return 0;
}

int shunt_tag_probe(struct shunt_worker *worker, struct shunt_peer *peer, uint64_t tag,
		    uint64_t mask, struct shunt_status *status)
{
	guard_worker(worker);
	int error = check_source(worker, peer);
	struct unexpected *message;

	if (error)
		return error;
	shunt_progress(worker);
	message = unexpected_find(&worker->matcher, peer, tag, mask);
	if (!message)
		return peer && peer->phase == PEER_GONE ? peer_report(peer) : 0;
	if (status)
		*status = (struct shunt_status){
			.peer = message->peer,
			.tag = unexpected_tag(message),
			.length = message->length,
			.sent_length = message->length,
		};
	return 1;
}
