/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Copies into, and atomics on, host memory that others watch. */
#ifndef TRANSPORT_RMA_WORD_H
#define TRANSPORT_RMA_WORD_H

#include <shunt/rma.h>

#include "util/copy.h"

/* After the values of enum shunt_atomic_op. */
#define WORD_STORE (SHUNT_ATOMIC_XOR + 1)

/* Returns the old value, except for WORD_STORE. Earlier stores are seen first. */
static __force_inline uint64_t word_apply(uint64_t *word, uint32_t action, uint64_t operand,
					  uint64_t compare)
{
	switch (action) {
	case SHUNT_ATOMIC_ADD:
		return __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST);
	case SHUNT_ATOMIC_SWAP:
		return __atomic_exchange_n(word, operand, __ATOMIC_SEQ_CST);
	case SHUNT_ATOMIC_COMPARE_SWAP:
		__atomic_compare_exchange_n(word, &compare, operand, false, __ATOMIC_SEQ_CST,
					    __ATOMIC_SEQ_CST);
		return compare;
	case SHUNT_ATOMIC_AND:
		return __atomic_fetch_and(word, operand, __ATOMIC_SEQ_CST);
	case SHUNT_ATOMIC_OR:
		return __atomic_fetch_or(word, operand, __ATOMIC_SEQ_CST);
	case SHUNT_ATOMIC_XOR:
		return __atomic_fetch_xor(word, operand, __ATOMIC_SEQ_CST);
	default:
		/* Pairs with the acquire in shunt_signal_wait(). */
		store_release(word, operand);
		return 0;
	}
}

/* A word moves in one load and one store, so that it is neither torn nor written twice. */
static __force_inline void window_copy(void *to, const void *from, size_t length)
{
	if (likely(length == sizeof(uint64_t)))
		memcpy(to, from, sizeof(uint64_t));
	else
		copy_bytes(to, from, length);
}

#endif
