// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The memory that messages leave from and land in, and what --touch and --verify do with it. */
#include "buffers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "control.h"
#include "gpu.h"
#include "pattern.h"

#define CACHE_LINE 64
/* Slots are few enough to fit this, but at least two so that the ends overlap. */
#define SLOTS_BYTES (4u << 20)

uint32_t buffer_window(const struct plan *plan, size_t size)
{
	size_t fitting = size < SLOTS_BYTES / 2 ? SLOTS_BYTES / (size ? size : 1) : 2;

	return plan->data == DATA_IGNORED || plan->window < fitting ? plan->window : fitting;
}

static void *host_alloc(size_t length)
{
	void *memory;

	if (posix_memalign(&memory, sysconf(_SC_PAGESIZE), length))
		fatal("cannot allocate %s; try a smaller size", format_bytes(length).text);
	return memory;
}

void buffer_create(struct buffer *buffer, const struct plan *plan, struct shunt_context *context,
		   size_t size, uint32_t slots)
{
	size_t padded = size ? (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE : CACHE_LINE;
	void *start = NULL;

	*buffer = (struct buffer){
		.stride = plan->data == DATA_IGNORED ? 0 : padded,
		.size = size,
		.length = plan->data == DATA_IGNORED ? padded : padded * slots,
		.data = plan->data,
		.source = plan->memory,
		.context = context,
	};
	if (buffer->source == MEMORY_CUDA) {
		buffer->start = gpu_alloc(buffer->length);
		if (buffer->data != DATA_IGNORED)
			buffer->bounce = host_alloc(padded);
		return;
	}
	if (buffer->source == MEMORY_SHUNT)
		must(shunt_alloc(context, buffer->length, NULL, &start), "allocate a buffer");
	else
		start = host_alloc(buffer->length);
	/* Pages that were never written would all be one page of zeroes, and always in cache. */
	buffer->start = memset(start, 0, buffer->length);
}

void buffer_destroy(struct buffer *buffer)
{
	if (buffer->source == MEMORY_CUDA)
		gpu_free(buffer->start);
	else if (buffer->source == MEMORY_SHUNT)
		must(shunt_free(buffer->context, buffer->start), "free a buffer");
	else
		free(buffer->start);
	free(buffer->bounce);
}

static uint8_t pattern_byte(uint64_t message, size_t offset)
{
	uint64_t word = message * PER_MESSAGE + offset / sizeof(word) * PER_WORD;

	return ((const uint8_t *)&word)[offset % sizeof(word)];
}

/* A slot is padded, so its last word may be written and read whole. */
static size_t count_words(size_t size)
{
	return (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

static void pattern_write(void *data, size_t size, uint64_t message)
{
	uint64_t *words = data, word = message * PER_MESSAGE;

	for (size_t i = 0; i < count_words(size); i++, word += PER_WORD)
		words[i] = word;
}

static void check_byte(uint8_t byte, size_t at, size_t size, uint64_t message)
{
	if (byte != pattern_byte(message, at))
		fatal("wrong data: byte %zu of %zu in message %" PRIu64 " is %#x, not %#x", at,
		      size, message, byte, pattern_byte(message, at));
}

void buffer_blame_word(const struct buffer *buffer, uint64_t message, size_t index, uint64_t word)
{
	for (size_t i = 0; i < sizeof(word); i++)
		check_byte(((uint8_t *)&word)[i], index * sizeof(word) + i, buffer->size, message);
	fatal("wrong data: word %zu of message %" PRIu64, index, message);
}

static void pattern_check(const void *data, size_t size, uint64_t message)
{
	uint64_t word = message * PER_MESSAGE, wrong_bits = 0;
	size_t count = size / sizeof(word);
	const uint64_t *words = data;
	const uint8_t *bytes = data;

	for (size_t i = 0; i < count; i++, word += PER_WORD)
		wrong_bits |= words[i] ^ word;
	for (size_t at = wrong_bits ? 0 : count * sizeof(word); at < size; at++)
		check_byte(bytes[at], at, size, message);
	if (wrong_bits)
		fatal("wrong data: message %" PRIu64 " changed after it had arrived", message);
}

static void read_every_word(const void *data, size_t size)
{
	const uint64_t *words = data;
	uint64_t sum = 0;

	for (size_t i = 0; i < count_words(size); i++)
		sum += words[i];
	asm volatile("" : : "r"(sum));
}

void buffer_write(const struct buffer *buffer, uint32_t slot, uint64_t message)
{
	char *data = buffer->bounce ? buffer->bounce : buffer_slot(buffer, slot);

	if (!buffer->size)
		return;
	pattern_write(data, buffer->size, message);
	if (buffer->bounce)
		gpu_copy(buffer_slot(buffer, slot), data, buffer->size);
}

void buffer_read(const struct buffer *buffer, uint32_t slot, uint64_t message)
{
	char *data = buffer->bounce ? buffer->bounce : buffer_slot(buffer, slot);

	if (!buffer->size)
		return;
	if (buffer->bounce)
		gpu_copy(data, buffer_slot(buffer, slot), buffer->size);
	if (buffer->data == DATA_VERIFIED)
		pattern_check(data, buffer->size, message);
	else
		read_every_word(data, buffer->size);
}
