// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A rank's buffers, in each kind of memory, between margins. */
#include <stdlib.h>
#include <string.h>

#include "model/rank.h"

#define MARGIN_BYTES 64
#define SLAB_BYTES (2 * TEST_MIB)

static uint8_t *slab;
static uint64_t slab_used, nr_in_slab;

static uint8_t *take_from_slab(struct shunt_context *context, uint64_t length)
{
	uint64_t start = slab_used;

	if (!slab)
		require(!shunt_alloc(context, SLAB_BYTES, NULL, (void **)&slab));
	slab_used += (length + 7) / 8 * 8;
	nr_in_slab++;
	return slab + start;
}

struct buffer buffer_create(struct shunt_context *context, uint64_t length, enum memory memory,
			    unsigned int misalignment)
{
	uint64_t whole = misalignment + length + 2 * MARGIN_BYTES;
	struct buffer buffer = { .length = length, .memory = memory };

	if (memory == MEMORY_SLAB && slab_used + whole > SLAB_BYTES)
		buffer.memory = MEMORY_SHARED;
	if (buffer.memory == MEMORY_SLAB)
		buffer.base = take_from_slab(context, whole);
	else if (buffer.memory == MEMORY_SHARED)
		require(!shunt_alloc(context, whole, NULL, (void **)&buffer.base));
	else
		buffer.base = malloc(whole);
	require(buffer.base);
	memset(buffer.base, UNTOUCHED, whole);
	if (memory == MEMORY_REGISTERED)
		require(!shunt_register(context, buffer.base, whole, NULL, &buffer.registration));
	buffer.bytes = buffer.base + MARGIN_BYTES + misalignment;
	return buffer;
}

void buffer_retire(const struct buffer *buffer)
{
	if (buffer->base)
		memset(buffer->bytes, UNTOUCHED, buffer->length);
}

bool buffer_destroy(struct shunt_context *context, struct buffer *buffer)
{
	bool is_whole;

	if (!buffer->base)
		return true;
	is_whole = bytes_all_equal(buffer->base,
				   buffer->bytes - buffer->base + buffer->length + MARGIN_BYTES,
				   UNTOUCHED);
	if (buffer->registration)
		require(!shunt_deregister(context, buffer->registration));
	if (buffer->memory == MEMORY_SHARED)
		require(!shunt_free(context, buffer->base));
	else if (buffer->memory != MEMORY_SLAB)
		free(buffer->base);
	else if (!--nr_in_slab)
		slab_used = 0;
	*buffer = (struct buffer){};
	return is_whole;
}
