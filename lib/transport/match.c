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
	list_init(&matcher->shapeless);
	list_init(&matcher->any_source);
	list_init(&matcher->unexpected);
	list_init(&matcher->spares);
	return hash_init(&matcher->shaped)	      ?:
		       hash_init(&matcher->by_source) ?:
							hash_init(&matcher->by_tag);
}

/* The peers have been closed, so no message is queued. */
void matcher_destroy(struct matcher *matcher)
{
	struct unexpected *message, *next;

	list_for_each_entry_safe(message, next, &matcher->spares, in_worker)
		free(message);
	hash_destroy(&matcher->shaped);
	hash_destroy(&matcher->by_source);
	hash_destroy(&matcher->by_tag);
}

static bool tags_match(uint64_t a, uint64_t b, uint64_t mask)
{
	return !((a ^ b) & mask);
}

static uint64_t source_key(const struct shunt_peer *peer, uint64_t tag)
{
	return peer ? tag ^ peer->salt : tag;
}

static struct list_head *indexed_of(struct matcher *matcher, struct shunt_peer *peer)
{
	return peer ? &peer->indexed : &matcher->any_source;
}

static uint64_t shaped_key(const struct matcher *matcher, unsigned int shape,
			   const struct shunt_peer *peer, uint64_t tag)
{
	return source_key(shape % 2 ? peer : NULL, tag & matcher->shapes[shape].mask) +
	       shape * (UINT64_MAX / RECV_SHAPES);
}

static unsigned int choose_shape(const struct matcher *matcher, const struct shunt_request *request)
{
	unsigned int names_source = !!request->peer, unused = RECV_SHAPES;

	if (request->mask == SHUNT_MASK_EXACT)
		return names_source;
	for (unsigned int shape = 2 + names_source; shape < RECV_SHAPES; shape += 2) {
		if (matcher->shapes[shape].mask == request->mask)
			return shape;
		if (!matcher->shapes[shape].count && unused == RECV_SHAPES)
			unused = shape;
	}
	return unused;
}

static void index_oldest(struct matcher *matcher)
{
	struct shunt_request *request =
		list_first_entry(&matcher->fresh, struct shunt_request, node.list);
	unsigned int shape = choose_shape(matcher, request);

	list_del(&request->node.list);
	request->state = RECV_INDEXED;
	request->order = matcher->next_order++;
	request->shape = shape;
	list_add_tail(&request->in_source, indexed_of(matcher, request->peer));
	matcher->nr_indexed++;
	if (shape == RECV_SHAPES) {
		list_add_tail(&request->node.list, &matcher->shapeless);
		return;
	}
	matcher->shapes[shape].mask = request->mask;
	matcher->shapes[shape].count++;
	matcher->shapes_in_use |= 1u << shape;
	hash_add(&matcher->shaped, &request->node,
		 shaped_key(matcher, shape, request->peer, request->tag));
}

void posted_unindex(struct matcher *matcher, struct shunt_request *request)
{
	list_del(&request->in_source);
	matcher->nr_indexed--;
	if (request->shape == RECV_SHAPES) {
		list_del(&request->node.list);
		return;
	}
	hash_del(&matcher->shaped, &request->node);
	if (!--matcher->shapes[request->shape].count)
		matcher->shapes_in_use &= ~(1u << request->shape);
}

static struct shunt_request *find_shaped(struct matcher *matcher, unsigned int shape,
					 const struct shunt_peer *peer, uint64_t tag)
{
	struct list_head *bucket =
		hash_bucket(&matcher->shaped, shaped_key(matcher, shape, peer, tag));
	struct shunt_request *request;

	list_for_each_entry(request, bucket, node.list)
		if (recv_fits(request, peer, tag) && request->shape == shape)
			return request;
	return NULL;
}

static struct shunt_request *find_indexed(struct matcher *matcher, const struct shunt_peer *peer,
					  uint64_t tag)
{
	struct shunt_request *oldest = NULL, *request;

	for (unsigned int left = matcher->shapes_in_use; left; left &= left - 1) {
		request = find_shaped(matcher, __builtin_ctz(left), peer, tag);
		if (request && (!oldest || request->order < oldest->order))
			oldest = request;
	}
	list_for_each_entry(request, &matcher->shapeless, node.list) {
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

void posted_take_all(struct matcher *matcher, struct shunt_peer *peer, struct list_head *taken)
{
	struct shunt_request *request, *next;

	while (!list_empty(&matcher->fresh))
		index_oldest(matcher);
	list_for_each_entry_safe(request, next, indexed_of(matcher, peer), in_source) {
		posted_withdraw(matcher, request);
		list_add_tail(&request->node.list, taken);
	}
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
	if (unlikely(matcher->indexes.count))
		indexes_add(matcher, message);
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
	if (unlikely(matcher->indexes.count))
		indexes_del(matcher, message);
}

static struct unexpected *find_exact(struct matcher *matcher, struct shunt_peer *peer, uint64_t tag)
{
	struct unexpected *message;
	struct list_head *bucket;

	if (!peer) {
		struct hash_node *node = hash_find(&matcher->by_tag, tag);

		return node ? container_of(node, struct unexpected, by_tag) : NULL;
	}
	bucket = hash_bucket(&matcher->by_source, source_key(peer, tag));
	list_for_each_entry(message, bucket, by_source.list)
		if (message->peer == peer && unexpected_tag(message) == tag)
			return message;
	return NULL;
}

static struct unexpected *search_in_order(struct matcher *matcher, struct shunt_peer *peer,
					  uint64_t tag, uint64_t mask, uint64_t *passed)
{
	struct unexpected *message;

	if (peer) {
		list_for_each_entry(message, &peer->unexpected, in_peer) {
			if (tags_match(unexpected_tag(message), tag, mask))
				return message;
			++*passed;
		}
		return NULL;
	}
	list_for_each_entry(message, &matcher->unexpected, in_worker) {
		if (tags_match(unexpected_tag(message), tag, mask))
			return message;
		++*passed;
	}
	return NULL;
}

static __noinline struct unexpected *find_masked(struct matcher *matcher, struct shunt_peer *peer,
						 uint64_t tag, uint64_t mask)
{
	const struct search search = { { mask, .by_source = peer }, peer, tag };
	struct unexpected *message;
	uint64_t passed = 0;

	if (matcher->indexes.count && indexes_find(matcher, &search, &message))
		return message;
	message = search_in_order(matcher, peer, tag, mask, &passed);
	if (passed)
		indexes_note_search(matcher, &search, passed);
	return message;
}

struct unexpected *unexpected_find(struct matcher *matcher, struct shunt_peer *peer, uint64_t tag,
				   uint64_t mask)
{
	return mask == SHUNT_MASK_EXACT ? find_exact(matcher, peer, tag) :
					  find_masked(matcher, peer, tag, mask);
}

struct unexpected *unexpected_find_announced(struct matcher *matcher, struct shunt_peer *peer,
					     uint64_t tag, uint64_t send_id)
{
	const struct search search = { { UINT64_MAX, .by_source = true, .by_send_id = true },
				       peer,
				       send_id };
	struct list_head *bucket = hash_bucket(&matcher->by_source, source_key(peer, tag));
	struct unexpected *message, *found = NULL;
	uint64_t passed = 0;

	if (indexes_find(matcher, &search, &found))
		return found;
	list_for_each_entry(message, bucket, by_source.list) {
		if (message->peer == peer && message->announced &&
		    message->offer.send_id == send_id) {
			found = message;
			break;
		}
		passed++;
	}
	indexes_note_search(matcher, &search, passed);
	return found;
}
