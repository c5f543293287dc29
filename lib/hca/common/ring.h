/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A ring of messages in memory shared by one producer and one consumer.
 *
 * A record starts on a cache line with an 8-byte header, so the consumer polls the very line that
 * brings a short message. The header holds the record's position, which tells it from the
 * headers of earlier laps. Positions count bytes and never wrap.
 *
 * Short messages go round the first RING_HOT_BYTES only, and so stay in cache and leave the rest
 * of a large ring unallocated; long ones use all of it. While a ring is narrow, they too keep to
 * its start: it widens once they have come steadily for RING_WIDEN_BYTES.
 *
 * Either end may be hostile. Each keeps its positions in private memory, reads the other's words
 * once, and can be led to wrong messages but never outside the ring.
 */
#ifndef HCA_COMMON_RING_H
#define HCA_COMMON_RING_H

#include <errno.h>

#include "util/clock.h"

#define RING_CONTROL_BYTES 4096
#define RING_HEADER_BYTES 8
/* The longest message that fits one line. */
#define RING_LINE_MESSAGE (CACHE_LINE - RING_HEADER_BYTES)
#define RING_HOT_BYTES (32 * KIB)
/* Records longer than this open up the whole ring. */
#define RING_LONG_RECORD (9 * KIB)
/* The consumer returns room in steps of this much. */
#define RING_CREDIT_BYTES (RING_HOT_BYTES / 4)

/* Holds the short records, and the line after the last. */
#define RING_NARROW_BYTES (44 * KIB)
/* Below this, faulting in the rest of the ring would cost more time than it saves. */
#define RING_WIDEN_BYTES (2 * MIB)
/* This long without a long record ends a stream of them. */
#define RING_PAUSE_NS (250 * NS_PER_MS)

#define RING_WRITE_AHEAD (16 * CACHE_LINE)

#define RING_LENGTH_BITS 20
/* In place of a length: the next record is at the start of the ring. */
#define RING_WRAP ((1u << RING_LENGTH_BITS) - 1)

/* Neighbouring lines are prefetched in pairs, so words with different writers sit 128 apart. */
struct ring_control {
	/* enum ring_watch; see ring_qp.c. */
	uint32_t watch __aligned(128);
	/* The consumer has finished with all before this position. */
	uint64_t tail __aligned(128);
	/* The producer sleeps until `tail` moves. */
	uint32_t starved __aligned(128);
	/* The producer has destroyed its end. */
	uint32_t closed;
	/* See shuttle.h. */
	uint64_t shuttle[CACHE_LINE / sizeof(uint64_t)] __aligned(128);
};

struct ring_producer {
	char *data;
	uint64_t mask;
	uint64_t head;
	/* A one-line record that starts before this position needs no further check. */
	uint64_t limit;
	/* Before this position, lines may begin with payload rather than with an old header. */
	uint64_t payload_until;
	struct ring_control *control;
	/* Our copy of control->tail. */
	uint64_t tail;
	/* A short record that would start here or later goes to the next lap. */
	uint64_t wrap_at;
	/* The coarse clock at the last long record, and the bytes of them since the last pause. */
	uint64_t long_at, long_bytes;
	bool is_narrow;
};

/* Offsets into a ring's data; `end` is exclusive. If it is the lower, the span wraps. */
struct ring_span {
	uint64_t start, end;
};

struct ring_consumer {
	const char *data;
	uint64_t mask;
	uint64_t tail;
	/* The position after the record that ring_peek() returned. */
	uint64_t next;
	uint64_t published;
	struct ring_control *control;
};

/* `area` is RING_CONTROL_BYTES and then `bytes`, a power of two of at least 64 KiB, all zero. */
void ring_producer_init(struct ring_producer *ring, void *area, size_t bytes);
void ring_consumer_init(struct ring_consumer *ring, void *area, size_t bytes);

bool ring_make_room(struct ring_producer *ring, uint64_t record);
/*
 * Makes the ring narrow if its long records have paused and been read. The caller may then zero
 * all of the data that lies outside `live`.
 */
bool ring_narrow(struct ring_producer *ring, struct ring_span *live);

static inline uint32_t ring_max_message(size_t bytes)
{
	return min_u64(bytes / 4, 64 * KIB) + RING_LINE_MESSAGE;
}

static inline uint64_t ring_record_bytes(uint32_t length)
{
	return align_up((uint64_t)length + RING_HEADER_BYTES, CACHE_LINE);
}

/* The top bit keeps zeroed memory from looking like a header. */
static inline uint64_t ring_stamp(uint64_t position)
{
	return position * ((1u << RING_LENGTH_BITS) / CACHE_LINE) | 1ull << 63;
}

static inline uint64_t *ring_line(const char *data, uint64_t mask, uint64_t position)
{
	return (uint64_t *)(data + (position & mask));
}

/* Whether ring_reserve() would succeed without a call. */
static __force_inline bool ring_has_quick_room(const struct ring_producer *ring, uint32_t length)
{
	return length <= RING_LINE_MESSAGE && ring->head < ring->limit;
}

static __force_inline void *ring_reserved(const struct ring_producer *ring)
{
	return ring_line(ring->data, ring->mask, ring->head) + 1;
}

/* `length` is at most ring_max_message(). */
static __force_inline void *ring_reserve(struct ring_producer *ring, uint32_t length)
{
	if (!ring_has_quick_room(ring, length) && !ring_make_room(ring, ring_record_bytes(length)))
		return NULL;
	return ring_reserved(ring);
}

static __force_inline void ring_commit(struct ring_producer *ring, uint32_t length)
{
	uint64_t head = ring->head, next = head + ring_record_bytes(length);

	/* The consumer looks at the next line at once: old payload there must not pass for news. */
	if (unlikely(next < ring->payload_until || (next & ring->mask) >= RING_HOT_BYTES)) {
		uint64_t *line = ring_line(ring->data, ring->mask, next);

		if ((READ_ONCE(*line) ^ ring_stamp(next)) <= RING_WRAP)
			WRITE_ONCE(*line, 0);
	}
	ring->head = next;
	/* Stores take their lines from the consumer one at a time; prefetches take many at once. */
	if (likely(next + RING_WRITE_AHEAD < ring->limit))
		prefetch_for_write(ring_line(ring->data, ring->mask, next + RING_WRITE_AHEAD));
	/* Publishes the payload; pairs with the acquire in ring_next_length(). */
	store_release(ring_line(ring->data, ring->mask, head), ring_stamp(head) | length);
}

/* The length field of the record at the tail; above RING_WRAP if there is none. */
static __force_inline uint64_t ring_next_length(const struct ring_consumer *ring)
{
	return load_acquire(ring_line(ring->data, ring->mask, ring->tail)) ^ ring_stamp(ring->tail);
}

/* Takes the record at the tail, whose length has been checked. */
static __force_inline const void *ring_take(struct ring_consumer *ring, uint32_t length)
{
	ring->next = ring->tail + ring_record_bytes(length);
	return ring_line(ring->data, ring->mask, ring->tail) + 1;
}

/* Whether a record of this length at the tail would lie within the ring. */
static inline bool ring_record_is_sound(const struct ring_consumer *ring, uint32_t length)
{
	return length <= ring_max_message(ring->mask + 1) &&
	       (ring->tail & ring->mask) + ring_record_bytes(length) <= ring->mask + 1;
}

static inline void ring_follow_wrap(struct ring_consumer *ring)
{
	ring->tail = (ring->tail | ring->mask) + 1;
}

static __force_inline void ring_release(struct ring_consumer *ring)
{
	ring->tail = ring->next;
}

/* Whether it is time for ring_return_room(). */
static __force_inline bool ring_owes_room(const struct ring_consumer *ring)
{
	return ring->tail - ring->published >= RING_CREDIT_BYTES;
}

static inline void ring_return_room(struct ring_consumer *ring)
{
	ring->published = ring->tail;
	/* Our reads are done; pairs with the acquire in ring_make_room(). */
	store_release(&ring->control->tail, ring->tail);
}

#endif
