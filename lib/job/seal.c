// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Hiding and signing what goes through a store: SipHash as a stream, then as a tag over that. */
#include "job/seal.h"

#include <string.h>

#include "util/secret.h"

enum use {
	USE_SUBJECT,
	USE_STREAM,
	USE_TAG
};

static void derive(const uint8_t key[SIPHASH_KEY_BYTES], const uint64_t salt[2], enum use use,
		   uint8_t derived[SIPHASH_KEY_BYTES])
{
	for (uint64_t half = 0; half < 2; half++) {
		uint64_t input[] = { salt[0], salt[1], use, half };
		uint64_t word = siphash(key, input, sizeof(input));

		memcpy(derived + half * sizeof(word), &word, sizeof(word));
	}
}

void seal_key(const uint8_t secret[SIPHASH_KEY_BYTES], const char *subject,
	      uint8_t key[SIPHASH_KEY_BYTES])
{
	const uint64_t salt[2] = { siphash(secret, subject, strlen(subject)) };

	derive(secret, salt, USE_SUBJECT, key);
}

static void mask(const uint8_t key[SIPHASH_KEY_BYTES], const struct seal *seal, uint8_t *bytes,
		 size_t length)
{
	uint8_t stream_key[SIPHASH_KEY_BYTES];
	uint64_t word = 0;

	derive(key, seal->nonce, USE_STREAM, stream_key);
	for (uint64_t at = 0; at < length; at++, word >>= 8) {
		if (at % sizeof(word) == 0)
			word = siphash(stream_key, &at, sizeof(at));
		bytes[at] ^= word;
	}
}

static uint64_t tag_of(const uint8_t key[SIPHASH_KEY_BYTES], const struct seal *seal,
		       const void *bytes, size_t length)
{
	uint8_t tag_key[SIPHASH_KEY_BYTES];

	derive(key, seal->nonce, USE_TAG, tag_key);
	return siphash(tag_key, bytes, length);
}

int seal_close(const uint8_t key[SIPHASH_KEY_BYTES], struct seal *seal, void *bytes, size_t length)
{
	int error = random_bytes(seal->nonce, sizeof(seal->nonce));

	if (error)
		return error;
	mask(key, seal, bytes, length);
	seal->tag = tag_of(key, seal, bytes, length);
	return 0;
}

bool seal_open(const uint8_t key[SIPHASH_KEY_BYTES], const struct seal *seal, void *bytes,
	       size_t length)
{
	if (seal->tag != tag_of(key, seal, bytes, length))
		return false;
	mask(key, seal, bytes, length);
	return true;
}
