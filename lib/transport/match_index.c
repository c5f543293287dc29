// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Indexes of unexpected messages: making them, keeping them, and giving them up. */
#include <stdlib.h>

#include "transport/match.h"

/* A search that passes fewer messages is as quick as an index, and half as many need none. */
#define LONG_SEARCH 32
/* Indexing a message costs about as much as passing over this many. */
#define INDEXING_COST 8

struct index_entries {
	struct hash_node nodes[MESSAGE_INDEXES];
	struct unexpected *message;
};

static uint64_t key_of(const struct search_kind *kind, const struct shunt_peer *peer,
		       uint64_t value)
{
	return (value & kind->mask) ^ (kind->by_source ? peer->salt : 0);
}

static uint64_t value_of(const struct search_kind *kind, const struct unexpected *message)
{
	if (!kind->by_send_id)
		return unexpected_tag(message);
	return message->announced ? message->offer.send_id : 0;
}

static bool fits(const struct search *search, const struct unexpected *message)
{
	const struct search_kind *kind = &search->kind;

	return !((value_of(kind, message) ^ search->value) & kind->mask) &&
	       (!kind->by_source || message->peer == search->peer) &&
	       (!kind->by_send_id || message->announced);
}

static bool same_kind(const struct search_kind *a, const struct search_kind *b)
{
	return a->mask == b->mask && a->by_source == b->by_source && a->by_send_id == b->by_send_id;
}

static struct unexpected *look_up(const struct message_indexes *indexes, unsigned int which,
				  const struct search *search)
{
	struct list_head *bucket = hash_bucket(&indexes->each[which].table,
					       key_of(&search->kind, search->peer, search->value));
	struct hash_node *node;

	list_for_each_entry(node, bucket, list) {
		struct unexpected *message =
			container_of(node - which, struct index_entries, nodes[0])->message;

		if (fits(search, message))
			return message;
	}
	return NULL;
}

bool indexes_find(struct matcher *matcher, const struct search *search, struct unexpected **found)
{
	for (unsigned int i = 0; i < matcher->indexes.count; i++) {
		if (same_kind(&matcher->indexes.each[i].kind, &search->kind)) {
			*found = look_up(&matcher->indexes, i, search);
			return true;
		}
	}
	return false;
}

static void drop_indexes(struct matcher *matcher)
{
	struct unexpected *message;

	list_for_each_entry(message, &matcher->unexpected, in_worker)
		free(message->entries);
	for (unsigned int i = 0; i < matcher->indexes.count; i++)
		hash_destroy(&matcher->indexes.each[i].table);
	matcher->indexes = (struct message_indexes){};
}

static bool create_entries(struct unexpected *message)
{
	message->entries = malloc(sizeof(*message->entries));
	if (message->entries)
		message->entries->message = message;
	return message->entries;
}

static void enter(struct message_indexes *indexes, unsigned int which, struct unexpected *message)
{
	struct message_index *index = &indexes->each[which];

	hash_add(&index->table, &message->entries->nodes[which],
		 key_of(&index->kind, message->peer, value_of(&index->kind, message)));
}

/* Whether or not it succeeds, drop_indexes() undoes it. */
static bool create_index(struct matcher *matcher, const struct search_kind *kind)
{
	struct message_indexes *indexes = &matcher->indexes;
	struct unexpected *message;
	unsigned int which;

	if (!indexes->count)
		list_for_each_entry(message, &matcher->unexpected, in_worker)
			message->entries = NULL;
	which = indexes->count < MESSAGE_INDEXES ? indexes->count++ :
						   indexes->next_replaced++ % MESSAGE_INDEXES;
	indexes->each[which].kind = *kind;
	hash_destroy(&indexes->each[which].table);
	if (hash_init(&indexes->each[which].table))
		return false;
	list_for_each_entry(message, &matcher->unexpected, in_worker) {
		if (!message->entries && !create_entries(message))
			return false;
		enter(indexes, which, message);
	}
	return true;
}

void indexes_note_search(struct matcher *matcher, const struct search *search, uint64_t passed)
{
	struct message_indexes *indexes = &matcher->indexes;

	if (passed < LONG_SEARCH)
		return;
	indexes->passed += passed;
	if (indexes->passed < INDEXING_COST * matcher->by_tag.count)
		return;
	indexes->passed = 0;
	if (!create_index(matcher, &search->kind))
		drop_indexes(matcher);
}

void indexes_add(struct matcher *matcher, struct unexpected *message)
{
	if (!create_entries(message)) {
		drop_indexes(matcher);
		return;
	}
	for (unsigned int i = 0; i < matcher->indexes.count; i++)
		enter(&matcher->indexes, i, message);
}

void indexes_del(struct matcher *matcher, struct unexpected *message)
{
	for (unsigned int i = 0; i < matcher->indexes.count; i++)
		hash_del(&matcher->indexes.each[i].table, &message->entries->nodes[i]);
	free(message->entries);
	if (matcher->by_tag.count < LONG_SEARCH / 2)
		drop_indexes(matcher);
}
