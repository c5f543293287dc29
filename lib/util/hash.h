/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An intrusive, growing hash table. Entries with one key stay in the order of their adding. */
#ifndef UTIL_HASH_H
#define UTIL_HASH_H

#include "util/list.h"

#define HASH_MULTIPLIER 0x9e3779b97f4a7c15ull

struct hash_node {
	struct list_head list;
	uint64_t key;
};

struct hash_table {
	struct list_head *buckets;
	size_t count, nr_buckets;
	unsigned int shift;
};

int hash_init(struct hash_table *table);
void hash_destroy(struct hash_table *table);
/* Without memory the table only gets slower, until there is some again. */
void hash_grow(struct hash_table *table);

static __force_inline struct list_head *hash_bucket(const struct hash_table *table, uint64_t key)
{
	/* One multiplication alone would put keys that are 2^16 apart in chains of a dozen. */
	key *= HASH_MULTIPLIER;
	return &table->buckets[(key ^ key >> 32) * HASH_MULTIPLIER >> table->shift];
}

static __force_inline void hash_insert(struct hash_table *table, struct hash_node *node,
				       uint64_t key)
{
	node->key = key;
	list_add_tail(&node->list, hash_bucket(table, key));
	table->count++;
}

static __force_inline void hash_add(struct hash_table *table, struct hash_node *node, uint64_t key)
{
	if (unlikely(table->count >= table->nr_buckets))
		hash_grow(table);
	hash_insert(table, node, key);
}

static __force_inline void hash_del(struct hash_table *table, struct hash_node *node)
{
	list_del(&node->list);
	table->count--;
}

/* The oldest entry with this key, or NULL. */
static inline struct hash_node *hash_find(const struct hash_table *table, uint64_t key)
{
	struct list_head *bucket = hash_bucket(table, key);
	struct hash_node *node;

	list_for_each_entry(node, bucket, list)
		if (node->key == key)
			return node;
	return NULL;
}

#endif
