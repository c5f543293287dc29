// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ring's set-up and slow path. */
#include "hca/common/ring.h"

_Static_assert(sizeof(struct ring_control) <= RING_CONTROL_BYTES, "the control words fit");
_Static_assert(RING_HOT_BYTES + RING_LONG_RECORD < RING_NARROW_BYTES, "short records are narrow");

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

static uint64_t next_lap_of(const struct ring_producer *ring, uint64_t position)
{
	return (position | ring->mask) + 1;
}

static void update_limit(struct ring_producer *ring)
{
	ring->limit = min_u64(ring->wrap_at, ring->tail + ring->mask + 1 - CACHE_LINE);
}

static void wrap(struct ring_producer *ring)
{
	/* Pairs with the acquire in ring_next_length(). */
	store_release(ring_line(ring->data, ring->mask, ring->head),
		      ring_stamp(ring->head) | RING_WRAP);
	ring->head = next_lap_of(ring, ring->head);
	ring->wrap_at = ring->head + RING_HOT_BYTES;
}

static void fit_narrow_or_widen(struct ring_producer *ring, uint64_t record)
{
	if (record >= RING_NARROW_BYTES || ring->long_bytes >= RING_WIDEN_BYTES) {
		ring->is_narrow = false;
	} else if ((ring->head & ring->mask) + record >= RING_NARROW_BYTES) {
		/* Before there is room: the record may need lines that only the wrap frees. */
		wrap(ring);
		update_limit(ring);
		/* The lines that this lap skips keep their old payload. */
		ring->payload_until = next_lap_of(ring, ring->head);
	}
}

static void expect_long_record(struct ring_producer *ring, uint64_t record)
{
	uint64_t now = clock_coarse_ns();

	if (now - ring->long_at >= RING_PAUSE_NS)
		ring->long_bytes = 0;
	ring->long_at = now;
	if (ring->is_narrow)
		fit_narrow_or_widen(ring, record);
}

bool ring_make_room(struct ring_producer *ring, uint64_t record)
{
	bool is_long = record > RING_LONG_RECORD;
	uint64_t start;

	if (is_long)
		expect_long_record(ring, record);
	start = ring->head;
	if (!(start & ring->mask))
		ring->wrap_at = start + RING_HOT_BYTES;
	if (start + record > next_lap_of(ring, start) || (!is_long && start >= ring->wrap_at))
		start = next_lap_of(ring, start);
	if (!is_free_through(ring, start + record))
		return false;

	if (start != ring->head)
		wrap(ring);
	if (is_long)
		ring->long_bytes += record;
	if (is_long && !ring->is_narrow)
		ring->wrap_at = min_u64(start + record + RING_HOT_BYTES, next_lap_of(ring, start));
	if (record > CACHE_LINE)
		ring->payload_until = max_u64(ring->payload_until, start + record + ring->mask + 1);
	update_limit(ring);
	return true;
}

bool ring_narrow(struct ring_producer *ring, struct ring_span *live)
{
	/* Pairs with the release in ring_return_room(). */
	uint64_t tail = load_acquire(&ring->control->tail), lap = ring->head & ~ring->mask;

	if (clock_coarse_ns() - ring->long_at < RING_PAUSE_NS ||
	    ring->head - tail >= RING_NARROW_BYTES)
		return false;
	*live = (struct ring_span){ tail & ring->mask, ring->head - lap + CACHE_LINE };
	ring->is_narrow = true;
	ring->wrap_at = lap + RING_HOT_BYTES;
	update_limit(ring);
	return true;
}
