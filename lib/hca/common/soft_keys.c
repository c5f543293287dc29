// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making and withdrawing the memory keys that software checks. */
#include "hca/common/soft_keys.h"

#include <stdlib.h>

#include "util/log.h"
#include "util/secret.h"

#define FIRST_CAPACITY 64

static int grow(struct soft_keys *keys)
{
	uint32_t capacity = keys->capacity ? 2 * keys->capacity : FIRST_CAPACITY;
	struct soft_key *entries;

	if (keys->capacity == SOFT_MAX_KEYS)
		return fail(-ENOSPC, "the device holds its limit of %u registrations",
			    SOFT_MAX_KEYS);
	entries = reallocarray(keys->entries, capacity, sizeof(*entries));
	if (!entries)
		return fail(-ENOMEM, "no memory for %u keys", capacity);
	keys->entries = entries;
	keys->capacity = capacity;
	return 0;
}

static int take_index(struct soft_keys *keys)
{
	int index = keys->first_free, error;

	if (keys->nr_free) {
		keys->nr_free--;
		keys->first_free = keys->entries[index].next_free;
		return index;
	}
	error = keys->used == keys->capacity ? grow(keys) : 0;
	return error ? error : (int)keys->used++;
}

int soft_key_add(struct soft_keys *keys, const void *domain, uint64_t start, uint64_t length,
		 uint32_t access, uint64_t *key)
{
	uint64_t secret = 0;
	int index;

	/* Never 0, so that a key that was left unset is never valid. */
	while (!(secret << SOFT_KEY_INDEX_BITS)) {
		int error = random_bytes(&secret, sizeof(secret));

		if (error)
			return error;
	}
	index = take_index(keys);
	if (index < 0)
		return index;
	*key = secret << SOFT_KEY_INDEX_BITS | index;
	keys->entries[index] = (struct soft_key){
		.key = *key, .domain = domain, .start = start, .length = length, .access = access
	};
	return 0;
}

void soft_key_remove(struct soft_keys *keys, uint64_t key)
{
	uint32_t index = key % SOFT_MAX_KEYS;

	keys->entries[index] = (struct soft_key){ .next_free = keys->first_free };
	keys->first_free = index;
	keys->nr_free++;
}

void soft_keys_free(struct soft_keys *keys)
{
	free(keys->entries);
}
