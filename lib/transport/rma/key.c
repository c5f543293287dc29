// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sealing and checking keys. */
#include "transport/rma/key.h"

#include <string.h>

#include "util/log.h"
#include "util/siphash.h"

#define KEY_MAGIC 0x776e6873 /* "shnw" */
#define KEY_VERSION 1

static uint64_t token_of(const struct window_key *key)
{
	static const uint8_t no_secret[SIPHASH_KEY_BYTES];

	return siphash(no_secret, key, offsetof(struct window_key, token)) ?: 1;
}

void key_seal(struct window_key *key)
{
	key->magic = KEY_MAGIC;
	key->version = KEY_VERSION;
	key->token = token_of(key);
}

int key_unpack(const void *bytes, size_t length, struct window_key *key)
{
	if (!bytes)
		return fail(-EINVAL, "the key is NULL");
	if (length != sizeof(*key))
		return fail(-EINVAL, "the key has %zu bytes, not %zu", length, sizeof(*key));
	memcpy(key, bytes, sizeof(*key));
	if (key->magic != KEY_MAGIC)
		return fail(-EINVAL, "these bytes are not a key from shunt_window_key()");
	if (key->version != KEY_VERSION)
		return fail(-EINVAL, "the key is of version %u, and this Shunt's are of %u",
			    key->version, KEY_VERSION);
	if (key->token != token_of(key) || key->slot >= MAX_WINDOWS ||
	    key->kind > SHUNT_MEMORY_MANAGED || key->nr_devices > KEY_DEVICES ||
	    !range_within(key->address, key->length, PTRDIFF_MAX))
		return fail(-EINVAL, "the key is damaged");
	return 0;
}
