/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Ordering the CPU's accesses against the NIC's. Rings and doorbell records are ordinary memory,
 * which the NIC reaches by DMA. Doorbell registers are mapped write-combining: stores to them are
 * ordered with nothing, even on x86-64, and may linger in the core.
 */
#ifndef HCA_MLX5_BARRIERS_H
#define HCA_MLX5_BARRIERS_H

#include "util/compiler.h"

/*
 * x86-64 lets nothing overtake a load of ordinary memory, so the lfence that libmlx5 has after a
 * CQE's owner byte is not needed. The NIC is in arm64's outer shareable domain, which the fences
 * of C11 do not reach.
 */
#if defined(__x86_64__)
#define ORDER_STORES ""
#define ORDER_AFTER_LOADS ""
#define DRAIN_STORES "sfence"
#elif defined(__aarch64__)
#define ORDER_STORES "dmb oshst"
#define ORDER_AFTER_LOADS "dmb oshld"
#define DRAIN_STORES "dsb st"
#else
#error "the mlx5 plug-in has barriers for x86-64 and arm64 only"
#endif

/* Partner: the NIC reads a doorbell record, at any time, and then the WQEs that it counts. */
static __force_inline void wqes_before_record(void)
{
	__asm__ volatile(ORDER_STORES ::: "memory");
}

/* Partner: the NIC takes a store to its register, and then reads the record and the WQEs. */
static __force_inline void record_before_register(void)
{
	__asm__ volatile(DRAIN_STORES ::: "memory");
}

/*
 * Sends the stores to a register on their way. Partner: the next store to that register, perhaps
 * by another core, which must neither overtake these nor merge with them.
 */
static __force_inline void flush_register(void)
{
	__asm__ volatile(DRAIN_STORES ::: "memory");
}

/* Partner: the NIC writes a message, then its CQE, and the CQE's owner byte no earlier. */
static __force_inline void owner_before_cqe(void)
{
	__asm__ volatile(ORDER_AFTER_LOADS ::: "memory");
}

/* Partner: the NIC reads the CQ's record, and then overwrites the CQEs that it frees. */
static __force_inline void cqes_before_record(void)
{
	__asm__ volatile(ORDER_AFTER_LOADS ::: "memory");
}

#endif
