/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The accelerator table: all that the rest of Shunt knows about a GPU driver.
 *
 * Every operation works from any thread, leaves its current context as it was, and is safe while
 * a stream is being captured. None may be called with a lock held that fork() takes.
 */
#ifndef MEMORY_ACCELERATOR_H
#define MEMORY_ACCELERATOR_H

#include <shunt/shunt.h>

#include "memory/memory.h"

/* memory_handle.method */
enum share_method {
	SHARE_NONE,
	SHARE_MEMFD,
	/* The handle's opaque bytes name the memory. */
	SHARE_GPU_HANDLE,
	/* A descriptor names the memory, and keeps it alive. */
	SHARE_GPU_DESCRIPTOR,
};

/* The allocation, or the physical chunk of one, that holds an address. */
struct gpu_allocation {
	struct memory_place place;
	char *base;
	uint64_t length;
	/* Differs whenever the memory behind `base` does. */
	uint64_t id;
	enum share_method method;
	/* Why `method` is SHARE_NONE. */
	const char *why_private;
	/* A buffer may go on into a following chunk. */
	bool chunked;
};

struct short_copy {
	void *to;
	const void *from;
	size_t length;
	uint64_t *word;
	uint64_t value;
};

struct gpu_traits {
	int processors;
	/* Kernels of several processes run at once, rather than in turns. */
	bool overlaps_processes;
};

struct gpu_launch {
	void *kernel, *parameter;
	uint32_t blocks, threads;
	/* It may begin before the stream's previous kernel has ended, and itself waits for that. */
	bool is_early;
};

struct accelerator {
	/* Initialises nothing. Memory that the driver does not know is SHUNT_MEMORY_HOST. */
	int (*inspect)(const void *address, struct gpu_allocation *allocation);

	/* As memory_current_gpu(). */
	int (*current)(void);

	/* These two initialise the driver, and `open` the GPU's default context too. */
	int (*query)(int gpu, struct shunt_gpu_info *info);
	int (*open)(int gpu, struct memory_place *place);
	/* As memory_prepare_gpu(). One thread at a time calls this and the next. */
	void (*prepare)(void *context);
	/* Lets go of the default contexts, once nothing uses them. */
	void (*close_all)(void);

	/* Device memory is shared by descriptor. `*length` is rounded up. */
	int (*alloc)(const struct memory_place *place, size_t *length, void **address);
	/* Pinned memory is freed only after the kernels that are running. */
	void (*free)(const struct memory_place *place, void *address, size_t length);

	/* Fills in the handle's UUID and opaque bytes. `*fd` is the caller's, or -1. */
	int (*share)(const struct gpu_allocation *allocation, struct memory_handle *handle,
		     int *fd);
	/* For whole pages. Returns a descriptor that is the caller's. */
	int (*dmabuf)(void *context, uintptr_t start, size_t length);
	/* As their namesakes in memory.h, for device memory. */
	int (*check_flushable)(int gpu);
	int (*flush_writes)(const struct memory_place *place);
	int (*map)(const struct memory_handle *handle, int fd, const struct memory_place *user,
		   void **address);
	/* With SHARE_GPU_HANDLE it waits for the context's work. */
	void (*unmap)(void *context, enum share_method method, void *address, size_t length);
	/* Lets `user` copy straight from this process's SHARE_GPU_HANDLE memory at `owner`. */
	int (*reach)(const struct memory_place *user, const struct memory_place *owner);

	/* A stream that never waits for the user's. Tests return 0, -EINPROGRESS or an error. */
	int (*stream_create)(void *context, void **stream);
	void (*stream_destroy)(void *context, void *stream);
	int (*stream_copy)(void *context, void *stream, void *to, const void *from, size_t length);
	/* Stores to pinned memory once the stream's earlier writes are visible to all. */
	int (*stream_store)(void *context, void *stream, uint64_t *word, uint64_t value);
	/*
	 * Both of those in one quicker step, for a short copy between GPU buffers. Returns false,
	 * and does nothing, if the context is not prepared or the copy is too long.
	 */
	bool (*stream_copy_and_store)(void *context, void *stream, const struct short_copy *copy);
	/* Whether the context is prepared. Only then may the next be called. */
	bool (*has_kernels)(const void *context);
	/* Makes all the copies of a table in device memory, `bytes` in all, in any order. */
	int (*stream_copy_table)(void *context, void *stream, const struct gpu_copy *table,
				 uint32_t count, uint64_t bytes);
	/* Fails if the context is not prepared. */
	int (*stream_atomic)(void *context, void *stream, const struct gpu_atomic *atomic);
	int (*stream_test)(void *context, void *stream);
	int (*stream_wait)(void *context, void *stream);

	int (*event_create)(void *context, void **event);
	void (*event_destroy)(void *context, void *event);
	int (*event_record)(void *context, void *event, void *stream);
	int (*event_test)(void *context, void *event);

	/*
	 * Makes an event that stands for what the user's stream or event holds now; NULL if that
	 * is known to be done. `*context` comes in as a hint or NULL, and goes out as the event's.
	 */
	int (*snapshot)(void **context, void *stream_or_event, bool is_event, void **event);

	/* The rest is for channels, which put work into the user's streams and graphs. */

	/* False if the thread has no context. */
	bool (*current_place)(struct memory_place *place);
	int (*traits)(int gpu, struct gpu_traits *traits);
	/* Both wait for the context's work. A kernel lasts as long as its context. */
	int (*kernel_load)(void *context, const void *image, const char *name, void **kernel);
	int (*drain)(void *context);
	/* Whether the kernel's code has the instructions that an early launch relies on. */
	bool (*kernel_starts_early)(void *context, void *kernel);
	int (*stream_launch)(void *context, void *stream, const struct gpu_launch *launch);
	int (*stream_zero)(void *context, void *stream, void *address, size_t length);
	/* Holds up the stream, with no kernel, until a pinned word is at least `value`. */
	int (*stream_await)(void *context, void *stream, uint64_t *word, uint64_t value);
	/* Gives the graph that captures the stream, or NULL and, if asked, its unique id. */
	int (*stream_identify)(void *context, void *stream, void **graph, uint64_t *id);
	int (*capture_begin)(void *context, void *stream);
	/* Makes what was captured one node of `graph`, after those given; with NULL, drops it. */
	int (*capture_end)(void *context, void *stream, void *graph, const void *after,
			   size_t nr_after, void **node);
	/*
	 * `release` runs once, on any thread, when the graph and all that were made of it are gone
	 * and have run; or soon, if this fails. It may not call the driver.
	 */
	int (*graph_hold)(void *context, void *graph, void (*release)(void *arg), void *arg);
};

/* Set before memory_has_accelerator, and never cleared: a driver cannot safely be unloaded. */
extern const struct accelerator *accelerator __attribute__((visibility("hidden")));

/* Loads a driver if none is, or fails with -ENODEV and says why. */
int accelerator_require(void);

/* NULL, with the reason in `why`, if there is no usable driver. */
const struct accelerator *cuda_load(char *why, size_t size);

#endif
