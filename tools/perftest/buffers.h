/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The memory that messages leave from and land in, and what --touch and --verify do with it. */
#ifndef PERFTEST_BUFFERS_H
#define PERFTEST_BUFFERS_H

#include <shunt/shunt.h>

#include "options.h"

/* A slot for each message in flight. If the data is ignored, all slots are the same memory. */
struct buffer {
	char *start;
	size_t stride;
	/* Of one message, and of all slots together. */
	size_t size;
	size_t length;
	enum data_use data;
	enum memory_source source;
	struct shunt_context *context;
	/* Host memory through which a GPU's slots are written and read. */
	char *bounce;
};

/* How many messages of this size may be in flight, given that each may need its own slot. */
uint32_t buffer_window(const struct plan *plan, size_t size);

/* Page-aligned and already faulted in. `context` is for MEMORY_SHUNT. */
void buffer_create(struct buffer *buffer, const struct plan *plan, struct shunt_context *context,
		   size_t size, uint32_t slots);
void buffer_destroy(struct buffer *buffer);

static inline char *buffer_slot(const struct buffer *buffer, uint32_t slot)
{
	return buffer->start + slot * buffer->stride;
}

void buffer_write(const struct buffer *buffer, uint32_t slot, uint64_t message);
void buffer_read(const struct buffer *buffer, uint32_t slot, uint64_t message);

/* Fails, naming the first wrong byte of a word that a kernel has found wrong. */
void buffer_blame_word(const struct buffer *buffer, uint64_t message, size_t index, uint64_t word);

/* Prepares a slot for sending as message number `message`. */
static inline void buffer_produce(const struct buffer *buffer, uint32_t slot, uint64_t message)
{
	if (buffer->data != DATA_IGNORED)
		buffer_write(buffer, slot, message);
}

/* Takes in a slot that should hold that message; fails if it is verified and does not. */
static inline void buffer_consume(const struct buffer *buffer, uint32_t slot, uint64_t message)
{
	if (buffer->data != DATA_IGNORED)
		buffer_read(buffer, slot, message);
}

#endif
