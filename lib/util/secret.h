/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Unguessable bytes. */
#ifndef UTIL_SECRET_H
#define UTIL_SECRET_H

#include "util/compiler.h"

int random_bytes(void *bytes, size_t length);

/* Takes the same time wherever they differ. */
static inline bool secrets_equal(const void *a, const void *b, size_t length)
{
	const volatile uint8_t *left = a, *right = b;
	uint8_t difference = 0;

	for (size_t i = 0; i < length; i++)
		difference |= left[i] ^ right[i];
	return !difference;
}

#endif
