/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gates: how a window is taken back from a peer that maps it. Each such peer has one for each
 * window, in memory that both map.
 *
 *	the peer, for each access	the owner, to take it back
 *	raises `uses`			clears `token`
 *	(A)				(B)
 *	reads `token`			reads `uses`
 *
 * With fences at A and B, either the peer sees that the gate is shut, or the owner sees that it is
 * in use. A fence would double the cost of a short put, so B is a membarrier(), which runs one on
 * the peer's core, and A is only for the compiler. If either end lacks that call, A is a fence.
 */
#ifndef TRANSPORT_RMA_GATE_H
#define TRANSPORT_RMA_GATE_H

#include "util/compiler.h"

/* The window may live on, but its owner is closing the connection, and has yet to say so. */
#define GATE_CLOSING UINT64_MAX

struct gate {
	/* The key's while it is open, and else 0 or GATE_CLOSING. Only the owner writes it. */
	uint64_t token;
	/* Only the peer writes it. */
	uint64_t uses;
};

static __force_inline void gate_leave(struct gate *gate)
{
	/* Pairs with the acquire in gate_is_in_use(). */
	store_release(&gate->uses, READ_ONCE(gate->uses) - 1);
}

static __force_inline bool gate_enter(struct gate *gate, uint64_t token, bool must_fence)
{
	WRITE_ONCE(gate->uses, READ_ONCE(gate->uses) + 1);
	if (unlikely(must_fence))
		smp_mb();
	barrier();
	if (likely(load_acquire(&gate->token) == token))
		return true;
	gate_leave(gate);
	return false;
}

static inline bool gate_is_in_use(const struct gate *gate)
{
	return load_acquire(&gate->uses);
}

/* Whether this process can run fence B, and be fenced by another's. */
bool gates_have_membarrier(void);
/* Fence B. */
void gates_fence(void);

#endif
