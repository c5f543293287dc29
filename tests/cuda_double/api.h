/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What tests call in libcuda.so.1 beyond Shunt's own list, and the controls of its test double.
 *
 * The double has three GPUs, which CUDA_VISIBLE_DEVICES selects and orders. The first two have
 * peer access to each other, and the third to none.
 */
#ifndef TESTS_CUDA_DOUBLE_API_H
#define TESTS_CUDA_DOUBLE_API_H

#include <stdbool.h>

#include "memory/cuda_api.h"

#define CUDA_TEST_CONSTANTS(X)                                             \
	X(CUDA_NOT_INITIALISED, CUDA_ERROR_NOT_INITIALIZED, 3)             \
	X(CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                       \
	X(CUDA_INVALID_DEVICE, CUDA_ERROR_INVALID_DEVICE, 101)             \
	X(CUDA_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201)           \
	X(CUDA_ALREADY_MAPPED, CUDA_ERROR_ALREADY_MAPPED, 208)             \
	X(CUDA_NO_PEER_ACCESS, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)    \
	X(CUDA_INVALID_HANDLE, CUDA_ERROR_INVALID_HANDLE, 400)             \
	X(CUDA_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED, 801)               \
	X(CUDA_CAPTURE_BAN, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)    \
	X(CUDA_CAPTURE_BROKEN, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
	X(CUDA_CAPTURE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL, 0)           \
	X(CUDA_CAPTURE_INVALID, CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)   \
	X(CUDA_ILLEGAL_STATE, CUDA_ERROR_ILLEGAL_STATE, 401)               \
	X(CUDA_WAIT_AT_LEAST, CU_STREAM_WAIT_VALUE_GEQ, 0)                 \
	X(CUDA_WAIT_EQUAL, CU_STREAM_WAIT_VALUE_EQ, 1)                     \
	X(CUDA_MANAGED_GLOBAL, CU_MEM_ATTACH_GLOBAL, 1)

enum {
	CUDA_TEST_CONSTANTS(CUDA_ENUMERATOR)
};

#define CUDA_TEST_FUNCTIONS(X)                                                     \
	X(cuCtxSetCurrent, , (void *context))                                      \
	X(cuMemGetInfo, _v2, (size_t * unused, size_t * total))                    \
	X(cuMemAlloc, _v2, (uint64_t * at, size_t length))                         \
	X(cuMemAllocManaged, , (uint64_t * at, size_t length, unsigned int flags)) \
	X(cuMemAllocAsync, , (uint64_t * at, size_t length, void *stream))         \
	X(cuMemFree, _v2, (uint64_t at))                                           \
	X(cuMemcpy, , (uint64_t to, uint64_t from, size_t length))                 \
	X(cuGraphCreate, , (void **graph, unsigned int flags))                     \
	X(cuGraphClone, , (void **clone, void *graph))                             \
	X(cuGraphInstantiateWithFlags, ,                                           \
	  (void **executable, void *graph, unsigned long long flags))              \
	X(cuGraphLaunch, , (void *executable, void *stream))                       \
	X(cuGraphExecDestroy, , (void *executable))

struct cuda_double_controls {
	/* While paused, no stream moves. */
	void (*pause)(bool paused);
	/* Ends this process's GPU work, as a kernel's illegal access does. */
	void (*fault)(void);
	/* Makes streams unable to store to memory, as on some virtual GPUs. */
	void (*refuse_stores)(void);
	/* From now on no GPU flushes a NIC's writes, or makes a chunk for RDMA. */
	void (*refuse_rdma)(void);
	/* Counts: all copies given to streams, those by a kernel, and imports of memory. */
	unsigned int (*copies)(void);
	unsigned int (*launches)(void);
	unsigned int (*imports)(void);
	/* Of a NIC's writes. Only the third GPU orders them itself. */
	unsigned int (*flushes)(void);
	/*
	 * Enqueues or captures `function` as a kernel, with a copy of `arg`. From then on the CPU
	 * can reach device memory, as it can once the channels' kernel is loaded.
	 */
	int (*launch)(void *stream, void (*function)(void *arg), const void *arg, size_t bytes);
	/* Says whether the GPUs are under MPS. Until then they are if CUDA_DOUBLE_MPS is 1. */
	void (*set_mps)(bool under_mps);
	/* Its copies then stand for a NIC's: they happen at once, even if paused, and are not
	 * counted. */
	void (*give_to_nic)(void *stream);
};

/* The stand-in for a dma-buf is a file of the range's length, which starts with a list of these. */
struct cuda_double_pages {
	/* In a shared mapping. */
	char *start;
	size_t length;
};

#endif
