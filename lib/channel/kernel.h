/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The parameters of the kernels that do channels' work in streams and graphs. */
#ifndef CHANNEL_KERNEL_H
#define CHANNEL_KERNEL_H

#include <shunt/abi/channel.h>
#include <stddef.h>

enum channel_kernel_kind {
	KERNEL_GENERAL,
	/* Copies what its items have claimed, each block COPY_BLOCK_BYTES. */
	KERNEL_COPY,
	/* The rest take a batch that is cut short after QUICK_ITEMS. These two run short items. */
	KERNEL_MAPPED,
	KERNEL_PROXY,
	/* Before and after the copy of a send that is alone in its call. */
	KERNEL_CLAIM,
	KERNEL_COUNT,
	NR_CHANNEL_KERNELS
};

#define KERNEL_NAME(kind) "shunt_channel_" #kind "_kernel"
#define QUICK_ITEMS 2
#define COPY_BLOCK_BYTES 8192
#define KERNEL_THREADS 256
#define BATCH_ITEMS 8
/* Blocks that may stay to help with a long transfer. More could crowd out what it waits for. */
#define LINGERING_BLOCKS 32

/* Each block does its share of these. */
#define STEP_PACK (1u << 0)
#define STEP_UNPACK (1u << 1)
#define STEP_HELP (1u << 2)
/* The first block does these, in this order. */
#define STEP_START (1u << 3)
/* Waits until the bulk of a mapped transfer can move, or until a staged one can be unpacked. */
#define STEP_AWAIT_BULK (1u << 4)
#define STEP_FINISH (1u << 5)
/* Alone: waits for the last run, whose bytes may still be on their way out of the staging. */
#define STEP_SETTLE (1u << 6)

/* After all its waits, claims a send's bytes; and before any, counts them as sent. */
#define STEP_CLAIM (1u << 7)
#define STEP_COUNT_CLAIM (1u << 8)

/* Other launches see to its bytes. */
#define ITEM_IS_WIDE (1u << 0)
/* As for shunt_dev_awaited_run(). */
#define ITEM_COUNTS (1u << 1)
#define ITEM_ON_STREAM (1u << 2)
#define ITEM_TELLS_PROXY (1u << 3)
#define ITEM_AFTER_MEMOP (1u << 4)
/* The host cannot know the number of the run, so the start counts as one of the stream's waits. */
#define ITEM_TELLS_START (1u << 5)

struct item {
	struct shunt_kernel_transfer transfer;
	uint64_t least;
	uint32_t steps, flags;
};

/* With no items, the kernel does whatever the hub has to do. */
struct batch {
	struct shunt_dev_hub *hub;
	/* How long blocks that only help stay once there is nothing to do. */
	uint64_t patience_ns;
	/* The same for all the launches of one call, and for no others. */
	uint64_t call;
	uint32_t count;
	/* For KERNEL_COPY: the blocks of each item that earlier launches have copied. */
	uint32_t blocks_done;
	struct item items[BATCH_ITEMS];
};

#define BATCH_BYTES(count) (offsetof(struct batch, items) + (count) * sizeof(struct item))

#endif
