/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tagged messages, and the credit that bounds those that no receive has matched.
 *
 * A sender charges each message against the receiver's limit, and gets the charge back once the
 * message is matched. Long eager payloads may take only a quarter of the limit; after that they
 * are announced instead, so that many more messages can wait than would fit.
 */
#ifndef TRANSPORT_TAG_H
#define TRANSPORT_TAG_H

#include "transport/messages.h"
#include "transport/observe.h"

message_handler tag_on_eager, tag_on_announce, tag_on_credit, tag_on_withdraw;

/* Sends what is queued, and returns whether it sent any. */
bool tag_work(struct shunt_peer *peer);
void tag_send_credit(struct shunt_peer *peer);

/* Sends that wait for credit are left until it comes. */
static inline bool tag_has_work(const struct shunt_peer *peer)
{
	return !list_empty(&peer->queued) && peer->tx_credit >= ENVELOPE_CHARGE;
}

/* Whether its unexpected messages leave it no credit for another. */
static inline bool peer_is_at_limit(const struct shunt_peer *peer)
{
	return peer->unexpected_bytes + peer->rx_credit > peer->worker->last_credit;
}

static __force_inline void tag_return_credit(struct shunt_worker *worker, struct shunt_peer *peer,
					     uint64_t charge)
{
	peer->rx_credit += charge;
	/* What waits for a full batch may be all that would let the next message come. */
	if (unlikely(peer->rx_credit >= worker->credit_batch ||
		     peer->rx_credit + peer->unexpected_bytes > worker->last_credit))
		tag_send_credit(peer);
}

static inline void send_init(struct shunt_request *request, struct shunt_peer *peer,
			     const void *buffer, size_t length, uint64_t tag)
{
	request->is_send = true;
	request->peer = peer;
	request->peer_serial = peer->serial;
	request->buffer = (char *)buffer;
	request->length = length;
	request->sent_length = length;
	request->tag = tag;
	request->protocol = SHUNT_PROTOCOL_EAGER;
}

/* Ties a receive that is on no queue to the message that it has matched. */
static __force_inline void recv_set_message(struct shunt_request *request, struct shunt_peer *peer,
					    uint64_t tag, uint64_t length)
{
	request->peer = peer;
	request->peer_serial = peer->serial;
	request->tag = tag;
	request->sent_length = length;
	request->length = min_u64(request->length, length);
}

enum quick_match {
	MATCH_COMPLETED,
	MATCH_NONE,
	MATCH_NOT_QUICK,
};

/* tag_on_eager() for a message that a receive on host memory is waiting for. */
static __force_inline enum quick_match tag_match_quickly(struct shunt_worker *worker,
							 struct shunt_peer *peer,
							 const struct wire_eager *message,
							 uint32_t length)
{
	uint64_t tag = READ_ONCE(message->tag);
	struct shunt_request *request = posted_find(&worker->matcher, peer, tag);

	if (unlikely(!request))
		return MATCH_NONE;
	if (unlikely(request->is_special || request->length < length))
		return MATCH_NOT_QUICK;
	posted_del(&worker->matcher, request);
	copy_bytes(request->buffer, message + 1, length);
	recv_set_message(request, peer, tag, length);
	request->state = REQUEST_DONE;
	worker->has_news = true;
	observe_succeeded(request, OP_RECEIVE, SHUNT_PROTOCOL_EAGER);
	tag_return_credit(worker, peer, eager_charge(length));
	return MATCH_COMPLETED;
}

#endif
