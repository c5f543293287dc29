// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sets of address ranges. */
#include "util/ranges.h"

static unsigned int order_of(uint64_t length)
{
	return length > 1 ? 64 - __builtin_clzll(length - 1) : 0;
}

static uint64_t key_of(unsigned int order, uint64_t block)
{
	return block + order * (UINT64_MAX / RANGE_ORDERS);
}

void range_add(struct range_set *set, struct range_node *range, uint64_t start, uint64_t length)
{
	unsigned int order = order_of(length);

	range->start = start;
	range->length = length;
	hash_add(&set->table, &range->node, key_of(order, start >> order));
	set->counts[order]++;
	set->orders |= 1ull << order;
}

void range_del(struct range_set *set, struct range_node *range)
{
	unsigned int order = order_of(range->length);

	hash_del(&set->table, &range->node);
	if (!--set->counts[order])
		set->orders &= ~(1ull << order);
}

struct range_node *range_find(const struct range_set *set, uint64_t start, uint64_t length,
			      bool (*accepts)(struct range_node *range, void *arg), void *arg)
{
	for (uint64_t orders = set->orders; orders; orders &= orders - 1) {
		unsigned int order = __builtin_ctzll(orders);

		for (uint64_t back = 0; back < 2 && length <= 1ull << order; back++) {
			uint64_t key = key_of(order, (start >> order) - back);
			struct list_head *bucket = hash_bucket(&set->table, key);

			for (struct list_head *at = bucket->prev; at != bucket; at = at->prev) {
				struct range_node *range =
					container_of(at, struct range_node, node.list);

				/* Keys of two orders can coincide. */
				if (range->node.key == key && order_of(range->length) == order &&
				    range_within(start - range->start, length, range->length) &&
				    accepts(range, arg))
					return range;
			}
		}
	}
	return NULL;
}
