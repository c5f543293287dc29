// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tag matching: the index of receives, and the queue of unexpected messages. */
#include "transport/match.h"

#include <stdlib.h>

#define MAX_SPARES 1024

/* With malloc()'s header, and two buckets in each of two tables. */
_Static_assert(sizeof(struct unexpected) + 16 + 4 * sizeof(struct list_head) <= ENVELOPE_CHARGE,
	       "the charge covers what a message holds");

int matcher_init(struct matcher *matcher)
{
	list_init(&matcher->fresh);
	list_init(&matcher->masked);
	list_init(&matcher->unexpected);
	list_init(&matcher->spares);
	return hash_init(&matcher->directed)	       ?:
		       hash_init(&matcher->any_source) ?:
		       hash_init(&matcher->by_source)  ?:
							 hash_init(&matcher->by_tag);
}

/* The peers have been closed, so no message is queued. */
void matcher_destroy(struct matcher *matcher)
{
	struct unexpected *message, *next;

	list_for_each_entry_safe(message, next, &matcher->spares, in_worker)
		free(message);
	hash_destroy(&matcher->directed);
	hash_destroy(&matcher->any_source);
	hash_destroy(&matcher->by_source);
	hash_destroy(&matcher->by_tag);
}

static bool tags_match(uint64_t a, uint64_t b, uint64_t mask)
{
	return !((a ^ b) & mask);
}

static struct hash_table *posted_table(struct matcher *matcher, const struct shunt_peer *peer)
{
	return peer ? &matcher->directed : &matcher->any_source;
}

static uint64_t source_key(const struct shunt_peer *peer, uint64_t tag)
{
	return peer ? tag ^ peer->salt : tag;
}

static void index_oldest(struct matcher *matcher)
{
	struct shunt_request *request =
		list_first_entry(&matcher->fresh, struct shunt_request, node.list);
	struct shunt_peer *peer = request->peer;

	list_del(&request->node.list);
	request->state = RECV_INDEXED;
	request->order = matcher->next_order++;
	if (request->mask == SHUNT_TAG_EXACT)
		hash_add(posted_table(matcher, peer), &request->node,
			 source_key(peer, request->tag));
	else
		list_add_tail(&request->node.list, &matcher->masked);
	matcher->nr_indexed++;
	if (peer)
		peer->nr_indexed++;
}

void posted_unindex(struct matcher *matcher, struct shunt_request *request)
{
	if (request->mask == SHUNT_TAG_EXACT)
		hash_del(posted_table(matcher, request->peer), &request->node);
	else
		list_del(&request->node.list);
	matcher->nr_indexed--;
	if (request->peer)
		request->peer->nr_indexed--;
}

static struct shunt_request *find_exact(struct matcher *matcher, const struct shunt_peer *peer,
					uint64_t tag)
{
	struct hash_table *table = posted_table(matcher, peer);
	struct shunt_request *request;
	struct list_head *bucket;

	if (!table->count)
		return NULL;
	bucket = hash_bucket(table, source_key(peer, tag));
	list_for_each_entry(request, bucket, node.list)
		if (request->tag == tag && request->peer == peer)
			return request;
	return NULL;
}

static struct shunt_request *find_indexed(struct matcher *matcher, const struct shunt_peer *peer,
					  uint64_t tag)
{
	struct shunt_request *oldest = find_exact(matcher, peer, tag);
	struct shunt_request *request = find_exact(matcher, NULL, tag);

	if (request && (!oldest || request->order < oldest->order))
		oldest = request;
	list_for_each_entry(request, &matcher->masked, node.list) {
		if (oldest && oldest->order < request->order)
			break;
		if (recv_fits(request, peer, tag))
			return request;
	}
	return oldest;
}

struct shunt_request *posted_search(struct matcher *matcher, const struct shunt_peer *peer,
				    uint64_t tag)
{
	struct shunt_request *request = find_indexed(matcher, peer, tag);

	if (request)
		return request;
	for (; !list_empty(&matcher->fresh); index_oldest(matcher)) {
		request = list_first_entry(&matcher->fresh, struct shunt_request, node.list);
		if (recv_fits(request, peer, tag))
			return request;
	}
	return NULL;
}

void posted_withdraw(struct matcher *matcher, struct shunt_request *request)
{
	posted_del(matcher, request);
	list_init(&request->node.list);
	request->peer_serial = request->peer ? request->peer->serial : 0;
	request->sent_length = 0;
}

static void take_from(struct matcher *matcher, struct list_head *queue, struct shunt_peer *peer,
		      struct list_head *taken)
{
	struct shunt_request *request, *next;

	list_for_each_entry_safe(request, next, queue, node.list) {
		if (request->peer == peer) {
			posted_withdraw(matcher, request);
			list_add_tail(&request->node.list, taken);
		}
	}
}

void posted_take_all(struct matcher *matcher, struct shunt_peer *peer, struct list_head *taken)
{
	struct hash_table *table = posted_table(matcher, peer);

	while (!list_empty(&matcher->fresh))
		index_oldest(matcher);
	if (!peer || peer->nr_indexed)
		take_from(matcher, &matcher->masked, peer, taken);
	for (size_t i = 0; i < table->nr_buckets && (!peer || peer->nr_indexed); i++)
		take_from(matcher, &table->buckets[i], peer, taken);
}

static bool is_smallest(uint64_t length, bool announced)
{
	return announced || length <= COPY_INLINE_BYTES;
}

struct unexpected *unexpected_alloc(struct matcher *matcher, uint64_t length, bool announced)
{
	struct unexpected *message;

	if (!is_smallest(length, announced)) {
		message = malloc(sizeof(*message) + length);
	} else if (matcher->nr_spares) {
		message = list_first_entry(&matcher->spares, struct unexpected, in_worker);
		list_del(&message->in_worker);
		matcher->nr_spares--;
	} else {
		message = malloc(sizeof(*message));
	}
	if (message) {
		message->length = length;
		message->announced = announced;
	}
	return message;
}

void unexpected_free(struct matcher *matcher, struct unexpected *message)
{
	if (!is_smallest(message->length, message->announced) || matcher->nr_spares == MAX_SPARES) {
		free(message);
		return;
	}
	/* At the front, where it is still in cache when it is taken again. */
	list_add_tail(&message->in_worker, matcher->spares.next);
	matcher->nr_spares++;
}

void unexpected_add(struct matcher *matcher, struct unexpected *message, struct shunt_peer *peer,
		    uint64_t tag)
{
	message->peer = peer;
	hash_add(&matcher->by_source, &message->by_source, source_key(peer, tag));
	hash_add(&matcher->by_tag, &message->by_tag, tag);
	list_add_tail(&message->in_worker, &matcher->unexpected);
	list_add_tail(&message->in_peer, &peer->unexpected);
	matcher->unexpected_bytes += unexpected_charge(message);
	peer->unexpected_bytes += unexpected_charge(message);
	if (!peer->facts.nr_unexpected++)
		peer->facts.oldest_unexpected_tag = tag;
}

void unexpected_del(struct matcher *matcher, struct unexpected *message)
{
	struct shunt_peer *peer = message->peer;

	hash_del(&matcher->by_source, &message->by_source);
	hash_del(&matcher->by_tag, &message->by_tag);
	list_del(&message->in_worker);
	list_del(&message->in_peer);
	matcher->unexpected_bytes -= unexpected_charge(message);
	peer->unexpected_bytes -= unexpected_charge(message);
	if (--peer->facts.nr_unexpected)
		peer->facts.oldest_unexpected_tag = unexpected_tag(
			list_first_entry(&peer->unexpected, struct unexpected, in_peer));
}

struct unexpected *unexpected_find(struct matcher *matcher, struct shunt_peer *peer, uint64_t tag,
				   uint64_t mask)
{
	struct unexpected *message;

	if (mask == SHUNT_TAG_EXACT && peer) {
		struct list_head *bucket = hash_bucket(&matcher->by_source, source_key(peer, tag));

		list_for_each_entry(message, bucket, by_source.list)
			if (message->peer == peer && unexpected_tag(message) == tag)
				return message;
	} else if (mask == SHUNT_TAG_EXACT) {
		struct hash_node *node = hash_find(&matcher->by_tag, tag);

		if (node)
			return container_of(node, struct unexpected, by_tag);
	} else if (peer) {
		list_for_each_entry(message, &peer->unexpected, in_peer)
			if (tags_match(unexpected_tag(message), tag, mask))
				return message;
	} else {
		list_for_each_entry(message, &matcher->unexpected, in_worker)
			if (tags_match(unexpected_tag(message), tag, mask))
				return message;
	}
	return NULL;
}

struct unexpected *unexpected_find_announced(struct matcher *matcher, struct shunt_peer *peer,
					     uint64_t tag, uint64_t send_id)
{
	struct list_head *bucket = hash_bucket(&matcher->by_source, source_key(peer, tag));
	struct unexpected *message;

	list_for_each_entry(message, bucket, by_source.list)
		if (message->peer == peer && message->announced &&
		    message->offer.send_id == send_id)
			return message;
	return NULL;
}
