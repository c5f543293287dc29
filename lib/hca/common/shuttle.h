/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The shuttle: one cache line that carries short messages both ways, in turn.
 *
 * A message on a ring crosses between the cores twice, once as the producer takes the line from
 * the consumer that polls it, and once back. A reply in the line that has just arrived saves much
 * of the first crossing. So the end that last received by shuttle sends its next short message
 * that way, and all others on the ring.
 *
 * The header is that of a record at the producer's head, so the consumer takes the message just
 * before that record. It must load the ring's header first: if it sees that record, it then sees
 * the shuttle too.
 */
#ifndef HCA_COMMON_SHUTTLE_H
#define HCA_COMMON_SHUTTLE_H

#include "hca/common/ring.h"

/* In the length field, to tell the ends' headers apart. No header has SHUTTLE_NO_MARK. */
#define SHUTTLE_FIRST_MARK 0x100
#define SHUTTLE_SECOND_MARK 0x200
#define SHUTTLE_NO_MARK 0x400

#define SHUTTLE_IDLE_MULTIPLIES 48

struct shuttle {
	uint64_t *line;
	/* The peer's mark while it has the shuttle; SHUTTLE_NO_MARK otherwise. */
	uint16_t awaited_mark;
	uint16_t our_mark, their_mark;
	bool is_ours;
	/* The message that was last peeked is the shuttle's. */
	bool is_peeked;
};

/* One that never carries anything. */
static inline void shuttle_init_unused(struct shuttle *shuttle)
{
	static uint64_t empty;

	*shuttle = (struct shuttle){ .line = &empty, .awaited_mark = SHUTTLE_NO_MARK };
}

/* Both ends name the same control page. The first has the first turn. */
static inline void shuttle_init(struct shuttle *shuttle, struct ring_control *control,
				bool is_first)
{
	*shuttle = (struct shuttle){
		.line = control->shuttle,
		.awaited_mark = is_first ? SHUTTLE_NO_MARK : SHUTTLE_FIRST_MARK,
		.our_mark = is_first ? SHUTTLE_FIRST_MARK : SHUTTLE_SECOND_MARK,
		.their_mark = is_first ? SHUTTLE_SECOND_MARK : SHUTTLE_FIRST_MARK,
		.is_ours = is_first,
	};
}

static __force_inline bool shuttle_takes(const struct shuttle *shuttle, uint32_t length)
{
	return shuttle->is_ours && length <= RING_LINE_MESSAGE;
}

static __force_inline void *shuttle_payload(const struct shuttle *shuttle)
{
	return shuttle->line + 1;
}

static __force_inline void shuttle_commit(struct shuttle *shuttle, uint64_t head, uint32_t length)
{
	shuttle->is_ours = false;
	shuttle->awaited_mark = shuttle->their_mark;
	/* Publishes the payload, and ends our reads; pairs with the acquire in shuttle_length(). */
	store_release(shuttle->line, ring_stamp(head) | shuttle->our_mark | length);
}

/*
 * Polling the line at once would take it back from the peer between its read and its reply, which
 * costs two more crossings. So the sender first idles for about as long as the peer needs, 150
 * cycles. PAUSE will not do: its length varies tenfold among cores.
 */
static __force_inline void shuttle_give_time(void)
{
#ifdef __x86_64__
	uint64_t chain = 1;

	for (int i = 0; i < SHUTTLE_IDLE_MULTIPLIES; i++)
		__asm__ volatile("imul %0, %0" : "+r"(chain));
	/* No later load may run ahead. */
	__builtin_ia32_lfence();
#endif
}

/* The length of the message that is due at `tail`; above RING_LINE_MESSAGE if there is none. */
static __force_inline uint64_t shuttle_length(const struct shuttle *shuttle, uint64_t tail)
{
	return load_acquire(shuttle->line) ^ ring_stamp(tail) ^ shuttle->awaited_mark;
}

static __force_inline void shuttle_release(struct shuttle *shuttle)
{
	shuttle->is_peeked = false;
	shuttle->is_ours = true;
	shuttle->awaited_mark = SHUTTLE_NO_MARK;
}

#endif
