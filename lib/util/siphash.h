/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* SipHash-2-4: a keyed hash that only a holder of the key can compute. */
#ifndef UTIL_SIPHASH_H
#define UTIL_SIPHASH_H

#include "util/compiler.h"

#define SIPHASH_KEY_BYTES 16

uint64_t siphash(const uint8_t key[SIPHASH_KEY_BYTES], const void *data, size_t length);

#endif
