/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tag matching: receives that wait for a message, and messages that wait for a receive. With a
 * full mask a match takes constant time; with any other, the queue is searched in order.
 */
#ifndef TRANSPORT_MATCH_H
#define TRANSPORT_MATCH_H

#include "transport/peer.h"
#include "transport/request.h"
#include "util/copy.h"

/* What a message counts for against the unexpected limit, besides a long eager payload. */
#define ENVELOPE_CHARGE 256

struct unexpected {
	struct hash_node by_source, by_tag;
	struct list_head in_worker, in_peer;
	struct shunt_peer *peer;
	uint64_t length;
	bool announced;
	/* A longer eager payload runs on past the end. */
	union {
		struct wire_offer offer;
		char payload[COPY_INLINE_BYTES];
	};
};

struct matcher {
	/* Posted receives with a full mask, by source and tag, and by tag alone. */
	struct hash_table directed, any_source;
	struct list_head masked;
	uint64_t next_order;
	struct hash_table by_source, by_tag;
	struct list_head unexpected;
	uint64_t unexpected_bytes;
	/* Freed messages of the smallest size, chained by in_worker. */
	struct list_head spares;
	unsigned int nr_spares;
};

/* matcher_destroy() undoes it, even if it fails. */
int matcher_init(struct matcher *matcher);
void matcher_destroy(struct matcher *matcher);

static inline uint64_t eager_charge(uint64_t length)
{
	return ENVELOPE_CHARGE + (length > COPY_INLINE_BYTES ? length : 0);
}

static inline uint64_t unexpected_charge(const struct unexpected *message)
{
	return message->announced ? ENVELOPE_CHARGE : eager_charge(message->length);
}

static inline uint64_t unexpected_tag(const struct unexpected *message)
{
	return message->by_tag.key;
}

static __force_inline struct hash_table *posted_table(struct matcher *matcher,
						      const struct shunt_peer *peer)
{
	return peer ? &matcher->directed : &matcher->any_source;
}

static __force_inline uint64_t source_key(const struct shunt_peer *peer, uint64_t tag)
{
	return peer ? tag ^ peer->salt : tag;
}

static __force_inline void posted_add(struct matcher *matcher, struct shunt_request *request)
{
	struct shunt_peer *peer = request->peer;

	request->state = RECV_POSTED;
	request->order = matcher->next_order++;
	if (likely(request->mask == SHUNT_TAG_EXACT))
		hash_add(posted_table(matcher, peer), &request->node,
			 source_key(peer, request->tag));
	else
		list_add_tail(&request->node.list, &matcher->masked);
	if (peer)
		peer->nr_posted++;
}

static __force_inline void posted_del(struct matcher *matcher, struct shunt_request *request)
{
	if (likely(request->mask == SHUNT_TAG_EXACT))
		hash_del(posted_table(matcher, request->peer), &request->node);
	else
		list_del(&request->node.list);
	if (request->peer)
		request->peer->nr_posted--;
}

static __force_inline struct shunt_request *
posted_find_exact(struct matcher *matcher, const struct shunt_peer *peer, uint64_t tag)
{
	struct list_head *bucket = hash_bucket(posted_table(matcher, peer), source_key(peer, tag));
	struct shunt_request *request;

	list_for_each_entry(request, bucket, node.list)
		if (likely(request->tag == tag && request->peer == peer))
			return request;
	return NULL;
}

struct shunt_request *posted_find_among_all(struct matcher *matcher, const struct shunt_peer *peer,
					    uint64_t tag);

/* The oldest receive that a message fits, or NULL. */
static __force_inline struct shunt_request *posted_find(struct matcher *matcher,
							const struct shunt_peer *peer, uint64_t tag)
{
	if (likely(list_empty(&matcher->masked))) {
		if (!matcher->any_source.count)
			return posted_find_exact(matcher, peer, tag);
		if (!peer->nr_posted)
			return posted_find_exact(matcher, NULL, tag);
	}
	return posted_find_among_all(matcher, peer, tag);
}

/* Takes a receive out unmatched, and makes it ready to complete. */
void posted_withdraw(struct matcher *matcher, struct shunt_request *request);
/* The same for all that name `peer`, which go to `taken`. */
void posted_take_all(struct matcher *matcher, struct shunt_peer *peer, struct list_head *taken);

/* A message with room for this much payload, on no queue; NULL without memory. */
struct unexpected *unexpected_alloc(struct matcher *matcher, uint64_t length, bool announced);
void unexpected_free(struct matcher *matcher, struct unexpected *message);

void unexpected_add(struct matcher *matcher, struct unexpected *message, struct shunt_peer *peer,
		    uint64_t tag);
void unexpected_del(struct matcher *matcher, struct unexpected *message);

/* The oldest message that a receive would take, or NULL. */
struct unexpected *unexpected_find(struct matcher *matcher, struct shunt_peer *peer, uint64_t tag,
				   uint64_t mask);
struct unexpected *unexpected_find_announced(struct matcher *matcher, struct shunt_peer *peer,
					     uint64_t tag, uint64_t send_id);

#endif
