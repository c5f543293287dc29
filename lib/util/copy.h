/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Copies tuned for memory that another core has just written, or is about to read. */
#ifndef UTIL_COPY_H
#define UTIL_COPY_H

#include <string.h>

#include "util/compiler.h"

#define COPY_INLINE_BYTES 32

/* A transfer this long would only flush the caches on its way to memory. */
#define COPY_UNCACHED_BYTES (24 * MIB)

void copy_bulk(void *to, const void *from, size_t length);

/* For the final destination of a transfer of COPY_UNCACHED_BYTES or more. */
void copy_uncached(void *to, const void *from, size_t length);

/* Stores in rising order, and each aligned 8-byte word of the destination in one step. */
void copy_whole_words(void *destination, const void *source, size_t length);

/*
 * Chooses how to fill memory that one other core reads. If that core shares no cache with ours,
 * taking each line back from it is three times slower than writing past the caches. Threads move,
 * so both ways are timed now and then. It starts zeroed.
 */
struct copy_tuner {
	uint32_t copies;
	/* Recent nanoseconds for a MiB. */
	uint32_t cached_cost, uncached_cost;
	bool uncached;
};

void copy_to_other_core(struct copy_tuner *tuner, void *to, const void *from, size_t length);

/* Up to COPY_INLINE_BYTES, as two moves that may overlap. */
static __force_inline void copy_short(void *destination, const void *source, size_t length)
{
	const char *from = source;
	char *to = destination;

	if (likely(length >= 8)) {
		if (unlikely(length > 16)) {
			memcpy(to, from, 16);
			memcpy(to + length - 16, from + length - 16, 16);
		} else {
			memcpy(to, from, 8);
			memcpy(to + length - 8, from + length - 8, 8);
		}
	} else if (length >= 4) {
		memcpy(to, from, 4);
		memcpy(to + length - 4, from + length - 4, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

/* Any length. With none, the pointers may be NULL. */
static __force_inline void copy_bytes(void *to, const void *from, size_t length)
{
	if (likely(length <= COPY_INLINE_BYTES))
		copy_short(to, from, length);
	else
		copy_bulk(to, from, length);
}

#endif
