/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Copies on a GPU, and waits for the user's GPU work. A queue belongs to one thread at a time.
 * Nothing here blocks, or waits for the user's streams, except where it says so.
 */
#ifndef MEMORY_GPU_QUEUE_H
#define MEMORY_GPU_QUEUE_H

#include "memory/memory.h"

/* The most that one gpu_queue_upload() takes. */
#define GPU_UPLOAD_MAX_BYTES (256 * KIB)

struct gpu_queue;
struct gpu_fence;

/* Finds the queue for the context of `place` in `*queues`, which starts as NULL, or adds one. */
int gpu_queue_get(struct gpu_queue **queues, const struct memory_place *place,
		  struct gpu_queue **queue);
/* Waits for their copies and for running kernels, and frees their staging memory. */
void gpu_queues_destroy(struct gpu_queue *queues);

/*
 * Starts a copy between device, managed or mapped memory. All kinds of copy finish in order, and
 * their tickets rise from 1.
 */
int gpu_queue_copy(struct gpu_queue *queue, void *to, const void *from, size_t length,
		   uint64_t *ticket);

/* The same, to pinned memory. */
int gpu_queue_download(struct gpu_queue *queue, void *to, const void *from, size_t length,
		       uint64_t *ticket);

/*
 * Starts a copy from any host memory, which may be reused on return. Neighbouring uploads are
 * joined, and start by the next gpu_queue_test() at the latest. -EAGAIN until there is room,
 * which a later call makes by itself.
 */
int gpu_queue_upload(struct gpu_queue *queue, void *to, const void *from, size_t length,
		     uint64_t *ticket);

/* A longer copy should take several lines of a table, so that all of the GPU works on it. */
#define GPU_TABLE_LINE_BYTES (32 * KIB)
#define GPU_TABLE_MAX_LINES (256 * KIB)

/*
 * Room for a table of `count` copies, until the queue's next call. -EAGAIN until there is room, and
 * -ENOTSUP if memory_prepare_gpu() has not prepared the context.
 */
int gpu_queue_reserve_table(struct gpu_queue *queue, uint32_t count, struct gpu_copy **table);
/* Starts one kernel for its first `count` lines, at least one, which have `bytes` in all. */
int gpu_queue_copy_table(struct gpu_queue *queue, uint32_t count, uint64_t bytes, uint64_t *ticket);

/* Starts an atomic, in order with the copies. It takes memory_prepare_gpu(). */
int gpu_queue_atomic(struct gpu_queue *queue, const struct gpu_atomic *atomic, uint64_t *ticket);

/* 0 once any later kernel would see the ticket's data, -EINPROGRESS before, or an error. */
int gpu_queue_test(struct gpu_queue *queue, uint64_t ticket);

/* Blocks until every copy has finished or failed. */
void gpu_queue_drain(struct gpu_queue *queue);

/* Staging memory: SHUNT_MEMORY_PINNED, or SHUNT_MEMORY_DEVICE that memory_export() accepts. */
int gpu_staging_alloc(struct gpu_queue *queue, enum shunt_memory_kind kind, size_t length,
		      void **address);
void gpu_staging_free(struct gpu_queue *queue, enum shunt_memory_kind kind, void *address);

/*
 * Marks the work that a stream, or an event, holds now. For the default streams, the context is
 * that of `place`, or else the current one.
 */
int gpu_fence_create(const struct memory_place *place, void *stream_or_event, bool is_event,
		     struct gpu_fence **fence);
/* 0 once that work is done, -EINPROGRESS before, or an error. */
int gpu_fence_test(struct gpu_fence *fence);
void gpu_fence_destroy(struct gpu_fence *fence);

#endif
