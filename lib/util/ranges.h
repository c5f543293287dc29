/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Intrusive sets of address ranges, which may overlap.
 *
 * A range is hashed by the power of two that its length rounds up to, and by the aligned block of
 * that size in which it starts. One that holds an address starts in that address's block or in the
 * one before. So a search takes two looks for each size in use, however many ranges there are.
 */
#ifndef UTIL_RANGES_H
#define UTIL_RANGES_H

#include "util/hash.h"

#define RANGE_ORDERS 64

struct range_node {
	struct hash_node node;
	uint64_t start, length;
};

/* hash_init() and hash_destroy() on `table` begin and end it; the rest starts as zeros. */
struct range_set {
	struct hash_table table;
	/* Bit N is set if counts[N], of ranges with a length up to 2^N, is not 0. */
	uint64_t orders;
	size_t counts[RANGE_ORDERS];
};

/* The range ends at or below 2^63. */
void range_add(struct range_set *set, struct range_node *range, uint64_t start, uint64_t length);
void range_del(struct range_set *set, struct range_node *range);

/*
 * The first that `accepts` of the ranges that hold all of the given one, or NULL. Ranges of a
 * smaller order come first, and of two equal ones the newer.
 */
struct range_node *range_find(const struct range_set *set, uint64_t start, uint64_t length,
			      bool (*accepts)(struct range_node *range, void *arg), void *arg);

#endif
