// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A hub's pinned or GPU memory, in blocks. */
#include "channel/pool.h"

#include <stdlib.h>

#include "memory/accelerator.h"
#include "util/log.h"

#define SLAB_BYTES (4 * MIB)
#define LEAST_BLOCK_BYTES 256
/* Bounds the search for a block that a stream has left. */
#define MAX_BEQUESTS_SEARCHED 64

struct slab {
	struct slab *next;
	void *bytes;
	size_t length;
};

void pool_init(struct pool *pool, const struct memory_place *place)
{
	*pool = (struct pool){ .place = *place };
	pthread_mutex_init(&pool->lock, NULL);
	list_init(&pool->bequeathed);
	for (int i = 0; i < POOL_SIZES; i++)
		list_init(&pool->free[i]);
}

void pool_destroy(struct pool *pool)
{
	for (struct block *block = pool->made, *next; block; block = next) {
		next = block->next_made;
		free(block);
	}
	for (struct slab *slab = pool->slabs, *next; slab; slab = next) {
		next = slab->next;
		accelerator->free(&pool->place, slab->bytes, slab->length);
		free(slab);
	}
	pthread_mutex_destroy(&pool->lock);
}

/* Its first `taken` bytes are the caller's, and the rest is the pool's if it has less. */
static int add_slab(struct pool *pool, size_t length, size_t taken, void **bytes)
{
	struct slab *slab = malloc(sizeof(*slab));
	int error;

	if (!slab)
		return fail(-ENOMEM, "out of memory for a hub's records");
	slab->length = length;
	error = accelerator->alloc(&pool->place, &slab->length, &slab->bytes);
	if (error) {
		free(slab);
		return error;
	}
	*bytes = slab->bytes;
	pthread_mutex_lock(&pool->lock);
	slab->next = pool->slabs;
	pool->slabs = slab;
	if (slab->length - taken > pool->rest_bytes) {
		pool->rest = (char *)slab->bytes + taken;
		pool->rest_bytes = slab->length - taken;
	}
	pthread_mutex_unlock(&pool->lock);
	return 0;
}

int pool_fill(struct pool *pool)
{
	void *bytes;

	return add_slab(pool, SLAB_BYTES, 0, &bytes);
}

int pool_carve(struct pool *pool, size_t length, void **bytes)
{
	bool fits;

	length = align_up(length, CACHE_LINE);
	pthread_mutex_lock(&pool->lock);
	fits = length <= pool->rest_bytes;
	if (fits) {
		*bytes = pool->rest;
		pool->rest += length;
		pool->rest_bytes -= length;
	}
	pthread_mutex_unlock(&pool->lock);
	return fits ? 0 : add_slab(pool, max_u64(length, SLAB_BYTES), length, bytes);
}

/* Rounds `*length` up to its size. */
static uint32_t size_index_of(size_t *length)
{
	size_t last = max_u64(*length, LEAST_BLOCK_BYTES) - 1;
	unsigned int shift = 61 - __builtin_clzll(last);

	*length = ((last >> shift) + 1) << shift;
	return 4 * shift + (last >> shift) % 4;
}

static struct block *find_bequest(struct pool *pool, uint32_t size_index, uint64_t stream)
{
	struct list_head *node = pool->bequeathed.prev;

	for (int i = 0; stream && i < MAX_BEQUESTS_SEARCHED && node != &pool->bequeathed; i++) {
		struct block *block = container_of(node, struct block, node);

		if (block->heir == stream && block->size_index == size_index)
			return block;
		node = node->prev;
	}
	return NULL;
}

static int make_block(struct pool *pool, size_t length, uint32_t size_index, struct block **made)
{
	struct block *block = malloc(sizeof(*block));
	void *bytes;
	int error = block ? pool_carve(pool, length, &bytes) :
			    fail(-ENOMEM, "out of memory for a hub's records");

	if (error) {
		free(block);
		return error;
	}
	*block = (struct block){ .bytes = bytes, .size_index = size_index, .holders = 1 };
	list_init(&block->node);
	pthread_mutex_lock(&pool->lock);
	block->next_made = pool->made;
	pool->made = block;
	pthread_mutex_unlock(&pool->lock);
	*made = block;
	return 0;
}

int pool_get(struct pool *pool, size_t length, uint64_t stream, struct block **found)
{
	uint32_t size_index = size_index_of(&length);
	struct block *block;

	pthread_mutex_lock(&pool->lock);
	block = find_bequest(pool, size_index, stream);
	if (!block && !list_empty(&pool->free[size_index]))
		block = container_of(pool->free[size_index].prev, struct block, node);
	if (block) {
		list_del_init(&block->node);
		block->holders++;
		*found = block;
	}
	pthread_mutex_unlock(&pool->lock);
	return block ? 0 : make_block(pool, length, size_index, found);
}

void pool_put(struct pool *pool, struct block *block)
{
	if (!block)
		return;
	pthread_mutex_lock(&pool->lock);
	if (!--block->holders)
		list_move_tail(&block->node, &pool->free[block->size_index]);
	pthread_mutex_unlock(&pool->lock);
}

void pool_bequeath(struct pool *pool, struct block *block, uint64_t stream)
{
	pthread_mutex_lock(&pool->lock);
	block->heir = stream;
	list_move_tail(&block->node, &pool->bequeathed);
	pthread_mutex_unlock(&pool->lock);
}
