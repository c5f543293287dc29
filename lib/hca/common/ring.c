// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ring's set-up and slow path. */
#include "hca/common/ring.h"

_Static_assert(sizeof(struct ring_control) <= RING_CONTROL_BYTES, "the control words fit");

void ring_producer_init(struct ring_producer *ring, void *area, size_t bytes)
{
	*ring = (struct ring_producer){
		.data = (char *)area + RING_CONTROL_BYTES,
		.mask = bytes - 1,
		.control = area,
		.wrap_at = RING_HOT_BYTES,
	};
}

void ring_consumer_init(struct ring_consumer *ring, void *area, size_t bytes)
{
	*ring = (struct ring_consumer){
		.data = (char *)area + RING_CONTROL_BYTES,
		.mask = bytes - 1,
		.control = area,
	};
}

/* The line at `end` must be free too, as ring_commit() may clear it. */
static bool is_free_through(struct ring_producer *ring, uint64_t end)
{
	if (end <= ring->tail + ring->mask)
		return true;
	/* Pairs with the release in ring_return_room(). */
	ring->tail = load_acquire(&ring->control->tail);
	return end <= ring->tail + ring->mask;
}

bool ring_make_room(struct ring_producer *ring, uint64_t record)
{
	uint64_t bytes = ring->mask + 1, start = ring->head, next_lap = (start | ring->mask) + 1;
	bool is_long = record > RING_LONG_RECORD;

	if (!(start & ring->mask))
		ring->wrap_at = start + RING_HOT_BYTES;
	if (start + record > next_lap || (!is_long && start >= ring->wrap_at))
		start = next_lap;
	if (!is_free_through(ring, start + record))
		return false;

	if (start != ring->head) {
		/* Pairs with the acquire in ring_next_length(). */
		store_release(ring_line(ring->data, ring->mask, ring->head),
			      ring_stamp(ring->head) | RING_WRAP);
		ring->head = start;
		ring->wrap_at = start + RING_HOT_BYTES;
		next_lap += bytes;
	}
	if (is_long)
		ring->wrap_at = min_u64(start + record + RING_HOT_BYTES, next_lap);
	if (record > CACHE_LINE)
		ring->payload_until = max_u64(ring->payload_until, start + record + bytes);
	ring->limit = min_u64(ring->wrap_at, ring->tail + bytes - CACHE_LINE);
	return true;
}
