/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* <shunt/device/gpu.cuh> for a CPU, on which every group is one thread. */
#ifndef CHANNEL_CPU_H
#define CHANNEL_CPU_H

#include <sched.h>

#include "util/clock.h"

#define SHUNT_DEV_INLINE static inline
#define SHUNT_DEV_SLOW static inline

enum shunt_scope {
	SHUNT_SCOPE_THREAD,
	SHUNT_SCOPE_WARP,
	SHUNT_SCOPE_BLOCK
};

#define shunt_dev_load(word) load_acquire((const uint64_t *)(word))
#define shunt_dev_store(word, value) store_release(word, (uint64_t)(value))
#define shunt_dev_add(word, value) __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST)
#define shunt_dev_and(word, value) __atomic_fetch_and(word, value, __ATOMIC_SEQ_CST)
#define shunt_dev_or(word, value) __atomic_fetch_or(word, value, __ATOMIC_SEQ_CST)
#define shunt_dev_swap(word, value) __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST)
#define shunt_dev_add_anywhere shunt_dev_add
#define shunt_dev_fence smp_mb
#define shunt_dev_now_ns clock_ns
#ifndef shunt_dev_relax
#define shunt_dev_relax sched_yield
#endif

static inline void shunt_dev_fence_system(void)
{
	smp_mb();
}

/* Here a pair's second word is at least as new as its first, which is all that readers need. */
static inline void shunt_dev_load_pair(const uint64_t *pair, uint64_t *to)
{
	to[0] = load_acquire(pair);
	to[1] = load_acquire(pair + 1);
}

static inline void shunt_dev_store_pair(uint64_t *pair, uint64_t first, uint64_t second)
{
	store_release(pair + 1, second);
	store_release(pair, first);
}

static inline bool shunt_dev_replace(uint64_t *word, uint64_t old, uint64_t value)
{
	return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_SEQ_CST);
}

static inline void shunt_dev_raise(uint64_t *word, uint64_t value)
{
	uint64_t old;

	do
		old = load_acquire(word);
	while (old < value && !shunt_dev_replace(word, old, value));
}

static inline uint32_t shunt_dev_lowest_bit(uint64_t word)
{
	return word ? __builtin_ctzll(word) : 64;
}

static inline uint32_t shunt_dev_group_size(enum shunt_scope scope)
{
	return 1;
}

static inline uint32_t shunt_dev_group_rank(enum shunt_scope scope)
{
	return 0;
}

static inline void shunt_dev_group_sync(enum shunt_scope scope)
{
}

static inline uint64_t shunt_dev_group_share(enum shunt_scope scope, uint64_t value)
{
	return value;
}

#endif
