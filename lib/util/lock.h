/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A sleeping lock for a data path. Uncontended, it costs a fraction of the instructions of a
 * pthread mutex, which has about as many as posting to a NIC. It starts zeroed, and needs no
 * destroying.
 */
#ifndef UTIL_LOCK_H
#define UTIL_LOCK_H

#include "util/compiler.h"

enum {
	LOCK_FREE,
	LOCK_HELD,
	LOCK_WANTED
};

struct lock {
	uint32_t state;
};

void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

static __force_inline void lock_take(struct lock *lock)
{
	uint32_t expected = LOCK_FREE;

	if (unlikely(!__atomic_compare_exchange_n(&lock->state, &expected, LOCK_HELD, false,
						  __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)))
		lock_wait(lock);
}

static __force_inline void lock_give(struct lock *lock)
{
	if (unlikely(__atomic_exchange_n(&lock->state, LOCK_FREE, __ATOMIC_RELEASE) == LOCK_WANTED))
		lock_wake(lock);
}

#endif
