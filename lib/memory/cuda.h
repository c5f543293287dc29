/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the files behind CUDA's accelerator table share. */
#ifndef MEMORY_CUDA_H
#define MEMORY_CUDA_H

#include "memory/accelerator.h"
#include "memory/cuda_api.h"
#include "util/log.h"

extern struct cuda_driver cuda __attribute__((visibility("hidden")));

/* Makes a context current, and exempts the thread from every stream capture's bans. */
int cuda_enter(void *context, int *capture_mode);
void cuda_leave(int capture_mode);

/* Evaluates `call`, which gives a CUresult, in `context`. */
#define cuda_in(context, call)                               \
	({                                                   \
		int __mode;                                  \
		int __result = cuda_enter(context, &__mode); \
		if (!__result) {                             \
			__result = (call);                   \
			cuda_leave(__mode);                  \
		}                                            \
		__result;                                    \
	})

const char *cuda_describe(int result);

static inline int cuda_errno(int result)
{
	if (result == CUDA_OUT_OF_MEMORY)
		return -ENOMEM;
	return result == CUDA_INVALID_VALUE ? -EINVAL : -EIO;
}

/* 0 for CUDA_OK. Otherwise fails, with the text "<what>: <the result's meaning>". */
#define cuda_check(result, what, ...)                                           \
	({                                                                      \
		int __cause = (result);                                         \
		__cause ? fail(cuda_errno(__cause), what ": %s", ##__VA_ARGS__, \
			       cuda_describe(__cause)) :                        \
			  0;                                                    \
	})

/* The GPU's primary context, which is held until close_all(). */
int cuda_primary_context(int gpu, void **context);

/* Forgets which contexts have the kernels. */
void cuda_unprepare(void);

/* The operations of the same names in struct accelerator. */
void cuda_prepare(void *context);
int cuda_inspect(const void *address, struct gpu_allocation *allocation);
int cuda_alloc(const struct memory_place *place, size_t *length, void **address);
void cuda_free(const struct memory_place *place, void *address, size_t length);
int cuda_share(const struct gpu_allocation *allocation, struct memory_handle *handle, int *fd);
int cuda_dmabuf(void *context, uintptr_t start, size_t length);
int cuda_check_flushable(int gpu);
int cuda_flush_writes(const struct memory_place *place);
int cuda_map(const struct memory_handle *handle, int fd, const struct memory_place *user,
	     void **address);
void cuda_unmap(void *context, enum share_method method, void *address, size_t length);
int cuda_reach(const struct memory_place *user, const struct memory_place *owner);

int cuda_stream_create(void *context, void **stream);
void cuda_stream_destroy(void *context, void *stream);
int cuda_stream_copy(void *context, void *stream, void *to, const void *from, size_t length);
int cuda_stream_store(void *context, void *stream, uint64_t *word, uint64_t value);
bool cuda_stream_copy_and_store(void *context, void *stream, const struct short_copy *copy);
bool cuda_has_kernels(const void *context);
int cuda_stream_copy_table(void *context, void *stream, const struct gpu_copy *table,
			   uint32_t count, uint64_t bytes);
int cuda_stream_atomic(void *context, void *stream, const struct gpu_atomic *atomic);
int cuda_stream_test(void *context, void *stream);
int cuda_stream_wait(void *context, void *stream);
int cuda_event_create(void *context, void **event);
void cuda_event_destroy(void *context, void *event);
int cuda_event_record(void *context, void *event, void *stream);
int cuda_event_test(void *context, void *event);
int cuda_snapshot(void **context, void *stream_or_event, bool is_event, void **event);

bool cuda_current_place(struct memory_place *place);
int cuda_traits(int gpu, struct gpu_traits *traits);
int cuda_kernel_load(void *context, const void *image, const char *name, void **kernel);
int cuda_drain(void *context);
bool cuda_kernel_starts_early(void *context, void *kernel);
int cuda_stream_launch(void *context, void *stream, const struct gpu_launch *launch);
int cuda_stream_zero(void *context, void *stream, void *address, size_t length);
int cuda_stream_await(void *context, void *stream, uint64_t *word, uint64_t value);
int cuda_stream_identify(void *context, void *stream, void **graph, uint64_t *id);
int cuda_capture_begin(void *context, void *stream);
int cuda_capture_end(void *context, void *stream, void *graph, const void *after, size_t nr_after,
		     void **node);
int cuda_graph_hold(void *context, void *graph, void (*release)(void *arg), void *arg);

#endif
