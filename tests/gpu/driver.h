/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The CUDA driver, or its double, for tests: contexts, every kind of buffer, and held streams. */
#ifndef TESTS_GPU_DRIVER_H
#define TESTS_GPU_DRIVER_H

#include <shunt/shunt.h>

#include "cuda_double/api.h"
#include "support/support.h"

/* VMM buffers are made of chunks this long. */
#define CHUNK_BYTES (2 * TEST_MIB)

struct test_driver {
	CUDA_FUNCTIONS(CUDA_FUNCTION_POINTER)
	CUDA_TEST_FUNCTIONS(CUDA_FUNCTION_POINTER)
};

extern struct test_driver cu;
extern bool driver_is_real;
/* NULL with the real driver. */
extern const struct cuda_double_controls *controls;

/* Loads the driver that Shunt will then find, and does not initialise it. */
bool driver_load(void);

/* What cudaSetDevice() does. Buffers are made on the thread's GPU. */
void *gpu_select(int gpu);
size_t gpu_unused_bytes(void);

enum buffer_kind {
	BUFFER_CUDA_MALLOC,
	BUFFER_VMM,
	BUFFER_SHUNT_DEVICE,
	/* On the GPU, but not exportable. */
	BUFFER_VMM_PRIVATE,
	BUFFER_POOL,
	BUFFER_MANAGED,
	/* On the host. */
	BUFFER_PINNED,
	BUFFER_SHUNT_HOST,
	BUFFER_MALLOC,
	BUFFER_KINDS,
};

static inline bool kind_exportable(enum buffer_kind kind)
{
	return kind < BUFFER_VMM_PRIVATE;
}

/* By a NIC that takes dma-bufs, on the double. */
static inline bool kind_registrable(enum buffer_kind kind)
{
	return kind != BUFFER_POOL && kind != BUFFER_MANAGED;
}

static inline bool kind_on_gpu(enum buffer_kind kind)
{
	return kind < BUFFER_PINNED;
}

struct buffer {
	enum buffer_kind kind;
	char *at;
	size_t length;
	void *gpu_context;
	struct shunt_context *owner;
};

/* `owner` is needed only for Shunt's own kinds. */
struct buffer buffer_create(struct shunt_context *owner, enum buffer_kind kind, size_t length);
void buffer_destroy(struct buffer *buffer);
/* Puts new memory behind one chunk of a BUFFER_VMM. */
void buffer_replace_chunk(struct buffer *buffer, size_t index);

/* Both have finished on return, and work from any thread. */
void buffer_fill(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);
bool buffer_holds(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);
/* Copies all of a pinned buffer to the start of another, even while a gate is shut. */
void buffer_write_aside(const struct buffer *buffer, const struct buffer *pinned);

/* A stream that stands still until it is opened, like one that runs a slow kernel. */
struct gate {
	void *stream;
	uint64_t *word;
};

struct gate gate_create(bool default_stream);
void gate_close(struct gate *gate);
void gate_open(struct gate *gate);

#endif
