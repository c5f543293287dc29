/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Indexes of unexpected messages, for searches by other than a whole tag.
 *
 * A message cannot know which masks will ask for it. So such searches go through the queue in
 * order, until they have cost as much as an index for one of them would. The indexes last while
 * the queue is long, and memory that runs out only ends them.
 */
#ifndef TRANSPORT_MATCH_INDEX_H
#define TRANSPORT_MATCH_INDEX_H

#include "util/hash.h"

#define MESSAGE_INDEXES 4

struct matcher;
struct shunt_peer;
struct unexpected;

/* What a search compares. */
struct search_kind {
	/* Of the tag; or, with `by_send_id`, of an announced message's id instead. */
	uint64_t mask;
	bool by_source, by_send_id;
};

struct search {
	struct search_kind kind;
	const struct shunt_peer *peer;
	uint64_t value;
};

struct message_indexes {
	unsigned int count, next_replaced;
	/* The messages that long searches have passed over since an index was last made. */
	uint64_t passed;
	struct message_index {
		struct search_kind kind;
		struct hash_table table;
	} each[MESSAGE_INDEXES];
};

/* Returns false if no index serves the search; otherwise `*found` is the oldest fit, or NULL. */
bool indexes_find(struct matcher *matcher, const struct search *search, struct unexpected **found);
/* A search in order has passed over so many messages. */
void indexes_note_search(struct matcher *matcher, const struct search *search, uint64_t passed);

/* While there are any: for a message that has just joined the queue, or has just left it. */
void indexes_add(struct matcher *matcher, struct unexpected *message);
void indexes_del(struct matcher *matcher, struct unexpected *message);

#endif
