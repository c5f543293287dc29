/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Memory keys that software checks: a table index in the low bits, and a secret above it. */
#ifndef HCA_COMMON_SOFT_KEYS_H
#define HCA_COMMON_SOFT_KEYS_H

#include "util/compiler.h"

#define SOFT_KEY_INDEX_BITS 22
#define SOFT_MAX_KEYS (1u << SOFT_KEY_INDEX_BITS)

struct soft_key {
	uint64_t key;
	/* The protection domain; NULL while the entry is free. */
	const void *domain;
	uint64_t start;
	uint64_t length;
	uint32_t access;
	uint32_t next_free;
};

/* All zero is an empty table. */
struct soft_keys {
	struct soft_key *entries;
	/* Entries before `used` are live or on the free list, which ends at `nr_free` entries. */
	uint32_t used, capacity;
	uint32_t first_free, nr_free;
};

int soft_key_add(struct soft_keys *keys, const void *domain, uint64_t start, uint64_t length,
		 uint32_t access, uint64_t *key);
void soft_key_remove(struct soft_keys *keys, uint64_t key);
void soft_keys_free(struct soft_keys *keys);

/* Any argument but `keys` and `domain` may have come from a hostile peer. */
static __force_inline bool soft_key_allows(const struct soft_keys *keys, const void *domain,
					   uint64_t key, uint64_t start, uint64_t length,
					   uint32_t access)
{
	uint32_t index = key % SOFT_MAX_KEYS;
	const struct soft_key *entry;

	if (unlikely(index >= keys->used))
		return false;
	entry = &keys->entries[index];
	return entry->key == key && entry->domain == domain && !(access & ~entry->access) &&
	       range_within(start - entry->start, length, entry->length);
}

#endif
