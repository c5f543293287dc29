// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Shared and local allocation.
 *
 * Shared memory comes from segments, each a window with blocks of one size. They last until the
 * end, so what other contexts have learnt of them never goes stale. Their books are kept outside
 * them, where a stray store cannot reach.
 */
#include <stdlib.h>

#include "runtime.h"

#define SMALLEST_BLOCK 16
#define FIRST_SEGMENT_BYTES ((size_t)256 << 10)
/* Segments double up to this. A longer block has one of its own, and is a multiple of this. */
#define FULL_SEGMENT_BYTES ((size_t)64 << 20)
#define LONGEST_BLOCK ((size_t)1 << 46)

#define NO_BLOCK UINT32_MAX
#define IN_USE (UINT32_MAX - 1)

struct segment {
	struct segment *next;
	struct segment_card card;
	char *memory;
	size_t block_bytes;
	/* Blocks from `nr_touched` on have never been used. The other free ones are on a list. */
	uint32_t nr_blocks, nr_touched, first_free;
	/* For each block, IN_USE or the next on that list. */
	uint32_t links[];
};

static size_t block_bytes_for(size_t length)
{
	size_t bytes = SMALLEST_BLOCK;

	if (length > FULL_SEGMENT_BYTES)
		return (length + FULL_SEGMENT_BYTES - 1) / FULL_SEGMENT_BYTES * FULL_SEGMENT_BYTES;
	while (bytes < length)
		bytes *= 2;
	return bytes;
}

static void *take_block(struct segment *segment)
{
	uint32_t block = segment->first_free;

	if (block != NO_BLOCK)
		segment->first_free = segment->links[block];
	else if (segment->nr_touched < segment->nr_blocks)
		block = segment->nr_touched++;
	else
		return NULL;
	segment->links[block] = IN_USE;
	return segment->memory + block * segment->block_bytes;
}

static int open_window(struct segment *segment)
{
	struct shunt_window *window;
	int error = shunt_window_create(runtime->worker, segment->memory, segment->card.length,
					NULL, &window);

	/* The window is the worker's, and goes with it. */
	return from_shunt(error ?: shunt_window_key(window, &segment->card.key));
}

static struct segment *segment_create(size_t block_bytes, size_t bytes)
{
	size_t nr_blocks = bytes / block_bytes ?: 1;
	struct segment *segment = calloc(1, sizeof(*segment) + nr_blocks * sizeof(uint32_t));
	void *memory = NULL;

	if (!segment)
		return fail(NULL, "no memory for the books of %zu blocks", nr_blocks);
	segment->block_bytes = block_bytes;
	segment->nr_blocks = nr_blocks;
	segment->first_free = NO_BLOCK;
	segment->card.length = nr_blocks * block_bytes;
	if (!from_shunt(shunt_alloc(runtime->context, segment->card.length, NULL, &memory))) {
		segment->memory = memory;
		segment->card.address = (uintptr_t)memory;
		if (!open_window(segment))
			return segment;
		shunt_free(runtime->context, memory);
	}
	free(segment);
	return NULL;
}

void *ports1_SharedMalloc(size_t length)
{
	size_t block_bytes, held = 0;
	struct segment *segment;
	void *block = NULL;

	if (check_running())
		return NULL;
	if (length > LONGEST_BLOCK)
		return fail(NULL, "%zu bytes are more than an address space holds", length);
	block_bytes = block_bytes_for(length);
	pthread_mutex_lock(&runtime->lock);
	for (segment = runtime->segments; segment && !block; segment = segment->next)
		if (segment->block_bytes == block_bytes) {
			held += segment->card.length;
			block = take_block(segment);
		}
	pthread_mutex_unlock(&runtime->lock);
	if (block)
		return block;

	held = held ?: FIRST_SEGMENT_BYTES;
	segment =
		segment_create(block_bytes, held < FULL_SEGMENT_BYTES ? held : FULL_SEGMENT_BYTES);
	if (!segment)
		return NULL;
	block = take_block(segment);
	pthread_mutex_lock(&runtime->lock);
	segment->next = runtime->segments;
	runtime->segments = segment;
	pthread_mutex_unlock(&runtime->lock);
	return block;
}

static struct segment *segment_at(uint64_t address)
{
	struct segment *segment = runtime->segments;

	while (segment && address - segment->card.address >= segment->card.length)
		segment = segment->next;
	return segment;
}

const struct segment_card *segment_card_at(uint64_t address)
{
	const struct segment *segment = segment_at(address);

	return segment ? &segment->card : NULL;
}

static int give_back(void *address)
{
	struct segment *segment = segment_at((uintptr_t)address);
	size_t offset = segment ? (char *)address - segment->memory : 0;
	uint32_t block;

	if (!segment || offset % segment->block_bytes)
		return fail(-EINVAL, "%p did not come from ports1_SharedMalloc()", address);
	block = offset / segment->block_bytes;
	if (segment->links[block] != IN_USE)
		return fail(-EINVAL, "%p is free already", address);
	segment->links[block] = segment->first_free;
	segment->first_free = block;
	return 0;
}

int ports1_SharedFree(void *address)
{
	int error = address ? check_running() : 0;

	if (error || !address)
		return error;
	pthread_mutex_lock(&runtime->lock);
	error = give_back(address);
	pthread_mutex_unlock(&runtime->lock);
	return error;
}

void segments_destroy(void)
{
	for (struct segment *segment = runtime->segments, *next; segment; segment = next) {
		next = segment->next;
		free(segment);
	}
}

void *ports1_LocalMalloc(size_t length)
{
	return malloc(length ?: 1) ?: fail(NULL, "no memory for %zu bytes", length);
}

void ports1_LocalFree(void *address)
{
	free(address);
}
