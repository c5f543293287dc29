/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A hub's pinned or GPU memory, in blocks. Freeing pinned memory waits for the GPU, which may be
 * waiting for us, so blocks are reused, and nothing goes back to the driver before the hub ends.
 */
#ifndef CHANNEL_POOL_H
#define CHANNEL_POOL_H

#include <pthread.h>

#include "memory/memory.h"
#include "util/list.h"

/* Four sizes for each power of two. */
#define POOL_SIZES 256

struct block {
	char *bytes;
	uint32_t size_index, holders;
	/* The stream whose next transfer may have it, though it is still held. */
	uint64_t heir;
	/* On a free list, or on `bequeathed`. */
	struct list_head node;
	struct block *next_made;
};

struct pool {
	struct memory_place place;
	/* Guards the rest. No driver is called under it. */
	pthread_mutex_t lock;
	struct list_head free[POOL_SIZES], bequeathed;
	struct block *made;
	struct slab *slabs;
	char *rest;
	size_t rest_bytes;
};

void pool_init(struct pool *pool, const struct memory_place *place);
/* The GPU is done with all of it. */
void pool_destroy(struct pool *pool);

/* Memory that lasts as long as the pool. It is not zeroed, and no block is. */
int pool_carve(struct pool *pool, size_t length, void **bytes);
/* Gets memory from the driver now, so that small blocks need no call later. */
int pool_fill(struct pool *pool);

/* `stream` is 0, or the id of the stream in whose order the block will first be used. */
int pool_get(struct pool *pool, size_t length, uint64_t stream, struct block **found);
/* Ignores NULL. */
void pool_put(struct pool *pool, struct block *block);
/* All that its holder will do with it is enqueued on that stream. */
void pool_bequeath(struct pool *pool, struct block *block, uint64_t stream);

#endif
