/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tag matching: receives that wait for a message, and messages that wait for a receive. A match
 * takes constant time, unless many different masks are in use at once.
 *
 * Most messages match the oldest receive, so receives start in a plain queue. One is indexed only
 * when a message has to look past it.
 */
#ifndef TRANSPORT_MATCH_H
#define TRANSPORT_MATCH_H

#include "transport/match_index.h"
#include "transport/peer.h"
#include "transport/request.h"
#include "util/copy.h"

/* What a message counts for against the unexpected limit, besides a long eager payload. */
#define ENVELOPE_CHARGE 256

/* Masks by which receives are hashed: the odd ones with a source. The first two are full. */
#define RECV_SHAPES 16

struct unexpected {
	struct hash_node by_source, by_tag;
	struct list_head in_worker, in_peer;
	struct shunt_peer *peer;
	uint64_t length;
	/* Means nothing while the matcher has no index. */
	struct index_entries *entries;
	bool announced;
	/* A longer eager payload runs on past the end. */
	union {
		struct wire_offer offer;
		char payload[COPY_INLINE_BYTES];
	};
};

struct matcher {
	/* Posted receives that are younger than all the indexed ones. */
	struct list_head fresh;
	uint64_t nr_indexed;
	uint64_t next_order;
	struct hash_table by_source, by_tag;
	struct list_head unexpected;
	uint64_t unexpected_bytes;
	/* Freed messages of the smallest size, chained by in_worker. */
	struct list_head spares;
	unsigned int nr_spares;
	struct message_indexes indexes;
	/* Indexed receives: those that have a shape, and in order those that found none free. */
	struct hash_table shaped;
	struct list_head shapeless;
	/* Those of either sort that name no source, as shunt_peer.indexed has the others. */
	struct list_head any_source;
	/* Bit N is set if shapes[N].count is not 0. */
	unsigned int shapes_in_use;
	struct recv_shape {
		uint64_t mask, count;
	} shapes[RECV_SHAPES];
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

static __force_inline void posted_add(struct matcher *matcher, struct shunt_request *request)
{
	request->state = RECV_POSTED;
	list_add_tail(&request->node.list, &matcher->fresh);
}

void posted_unindex(struct matcher *matcher, struct shunt_request *request);

static __force_inline void posted_del(struct matcher *matcher, struct shunt_request *request)
{
	if (likely(request->state == RECV_POSTED))
		list_del(&request->node.list);
	else
		posted_unindex(matcher, request);
}

static __force_inline bool recv_fits(const struct shunt_request *request,
				     const struct shunt_peer *peer, uint64_t tag)
{
	return !((request->tag ^ tag) & request->mask) && (request->peer == peer || !request->peer);
}

struct shunt_request *posted_search(struct matcher *matcher, const struct shunt_peer *peer,
				    uint64_t tag);

/* The oldest receive that a message fits, or NULL. */
static __force_inline struct shunt_request *posted_find(struct matcher *matcher,
							const struct shunt_peer *peer, uint64_t tag)
{
	struct shunt_request *oldest =
		list_first_entry(&matcher->fresh, struct shunt_request, node.list);

	if (likely(!matcher->nr_indexed)) {
		if (unlikely(list_empty(&matcher->fresh)))
			return NULL;
		if (likely(recv_fits(oldest, peer, tag)))
			return oldest;
	}
	return posted_search(matcher, peer, tag);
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
