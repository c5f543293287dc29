/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hiding and signing what goes through a store that anyone may read and write. */
#ifndef JOB_SEAL_H
#define JOB_SEAL_H

#include "util/siphash.h"

/* Goes with the bytes that it seals. */
struct seal {
	uint64_t nonce[2];
	uint64_t tag;
};

/* Both change the bytes in place. */
int seal_close(const uint8_t key[SIPHASH_KEY_BYTES], struct seal *seal, void *bytes, size_t length);
/* False if they were sealed with another key, or have changed since. */
bool seal_open(const uint8_t key[SIPHASH_KEY_BYTES], const struct seal *seal, void *bytes,
	       size_t length);

/* Makes a key that serves only `subject`. */
void seal_key(const uint8_t secret[SIPHASH_KEY_BYTES], const char *subject,
	      uint8_t key[SIPHASH_KEY_BYTES]);

#endif
