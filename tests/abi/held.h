/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The assertions in record/. Sizes and offsets are those of any 64-bit Linux. */
#ifndef TESTS_ABI_HELD_H
#define TESTS_ABI_HELD_H

#include <stddef.h>
#include <stdint.h>

#define FIELD_BYTES(type, field) sizeof(((type *)0)->field)

#define VALUE(name, value) _Static_assert((long)(name) == (value), #name " was " #value)
#define RISING(name, value) _Static_assert((name) >= (value), #name " was " #value)
#define TEXT(name, text) _Static_assert(!__builtin_strcmp(name, text), #name " was " #text)

#define FIXED(type, bytes, alignment)                                            \
	_Static_assert(sizeof(type) == (bytes) && _Alignof(type) == (alignment), \
		       #type " had " #bytes " bytes, aligned to " #alignment)
#define GROWING(type, bytes, alignment)                                          \
	_Static_assert(sizeof(type) >= (bytes) && _Alignof(type) >= (alignment), \
		       #type " had " #bytes " bytes, aligned to " #alignment)
#define FIELD(type, field, offset, bytes)                                                        \
	_Static_assert(offsetof(type, field) == (offset) && FIELD_BYTES(type, field) == (bytes), \
		       #type " had " #field " in " #bytes " bytes at " #offset)

#endif
