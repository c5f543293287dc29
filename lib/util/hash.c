// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* An intrusive, growing hash table. */
#include "util/hash.h"

#include <stdlib.h>

#include "util/log.h"

#define FIRST_BUCKETS 16

static bool allocate_buckets(struct hash_table *table, size_t nr_buckets)
{
	struct list_head *buckets = calloc(nr_buckets, sizeof(*buckets));

	if (!buckets)
		return false;
	for (size_t i = 0; i < nr_buckets; i++)
		list_init(&buckets[i]);
	*table = (struct hash_table){ buckets, 0, nr_buckets, 64 - __builtin_ctzll(nr_buckets) };
	return true;
}

int hash_init(struct hash_table *table)
{
	return allocate_buckets(table, FIRST_BUCKETS) ? 0 : fail(-ENOMEM, "no memory for a table");
}

void hash_destroy(struct hash_table *table)
{
	free(table->buckets);
	*table = (struct hash_table){};
}

void hash_grow(struct hash_table *table)
{
	struct hash_table old = *table;
	struct hash_node *node, *next;

	if (!allocate_buckets(table, max_u64(2 * old.nr_buckets, FIRST_BUCKETS)))
		return;
	for (size_t i = 0; i < old.nr_buckets; i++)
		list_for_each_entry_safe(node, next, &old.buckets[i], list)
			hash_insert(table, node, node->key);
	free(old.buckets);
}
