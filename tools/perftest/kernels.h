/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the channel tests share with their kernels. */
#ifndef PERFTEST_KERNELS_H
#define PERFTEST_KERNELS_H

#include <shunt/abi/channel.h>

#include "pattern.h"

#define KERNEL_THREADS 256

enum kernel {
	/* Takes in one message, prepares the next, and counts an iteration. */
	KERNEL_STEP,
	/* A whole ping-pong, by one thread or by a block. */
	KERNEL_THREAD_LOOP,
	KERNEL_BLOCK_LOOP,
	NR_KERNELS
};

#define KERNEL_NAMES                                                           \
	{                                                                      \
		"perftest_step", "perftest_thread_loop", "perftest_block_loop" \
	}

/* As many as a stopwatch keeps. */
#define KERNEL_STAMPS 2048

struct position {
	/* The iteration's message. */
	uint64_t message;
	/* As in a stopwatch. */
	uint64_t iters_left, nr_stamps;
};

/* In device memory. The host sets it before a loop, and reads it afterwards. */
struct logbook {
	struct position position;
	/* The first wrong word that was seen: its message, or else 0; its index; what it held. */
	uint64_t wrong_message, wrong_index, wrong_word;
	/* What reading the data came to, so that it is not optimised away. */
	uint64_t sum;
	/* A ring of the GPU's times, in nanoseconds. */
	uint64_t stamps[KERNEL_STAMPS];
};

#define STEP_WRITES (1u << 0)
#define STEP_READS (1u << 1)
#define STEP_VERIFIES (1u << 2)
/* It has the first word, and so takes in the reply to the iteration before. */
#define STEP_LEADS (1u << 3)

struct step {
	struct logbook *log;
	uint64_t *out;
	const uint64_t *in;
	uint64_t size;
	uint32_t iters_per_lap, flags;
};

/* KERNEL_STEP takes only the first member. */
struct loop {
	struct step step;
	uint64_t iters;
	struct shunt_kernel_transfer send, receive;
};

#endif
