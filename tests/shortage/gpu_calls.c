// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Stand-ins for the calls of the CUDA driver that take memory, descriptors or handles. */
#include "gpu/driver.h"
#include "shortage/stand_in.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): these are parts of declarations and calls. */

/* `handle` is 0 for what needs no call to give it back. */
#define GPU_TAKES(name, handle, parameters, arguments)                                           \
	static int stand_in_##name parameters                                                    \
	{                                                                                        \
		int result = is_refused(#name, ENOMEM) ? CUDA_OUT_OF_MEMORY : cu.name arguments; \
                                                                                                 \
		if (!result)                                                                     \
			note_taken(RESOURCE_GPU_OBJECTS, handle);                                \
		return result;                                                                   \
	}

#define GPU_GIVES_BACK(name, parameters, arguments)            \
	static int stand_in_##name parameters                  \
	{                                                      \
		note_given_back(RESOURCE_GPU_OBJECTS, handle); \
		return cu.name arguments;                      \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

#define HOOK_V2(name) { #name "_v2", stand_in_##name },

/* clang-format off */
GPU_TAKES(cuDevicePrimaryCtxRetain, 0, (void **context, int gpu), (context, gpu))
GPU_TAKES(cuCtxEnablePeerAccess, 0, (void *peer, unsigned int flags), (peer, flags))
GPU_TAKES(cuMemHostAlloc, *at, (void **at, size_t length, unsigned int flags), (at, length, flags))
GPU_GIVES_BACK(cuMemFreeHost, (void *handle), (handle))
GPU_TAKES(cuMemCreate, *chunk,
	  (uint64_t *chunk, size_t length, const struct cuda_properties *kind, uint64_t flags),
	  (chunk, length, kind, flags))
GPU_TAKES(cuMemRetainAllocationHandle, *chunk, (uint64_t *chunk, void *at), (chunk, at))
GPU_TAKES(cuMemImportFromShareableHandle, *chunk, (uint64_t *chunk, void *fd, int type),
	  (chunk, fd, type))
GPU_GIVES_BACK(cuMemRelease, (uint64_t handle), (handle))
GPU_TAKES(cuMemAddressReserve, *at,
	  (uint64_t *at, size_t length, size_t alignment, uint64_t hint, uint64_t flags),
	  (at, length, alignment, hint, flags))
GPU_GIVES_BACK(cuMemAddressFree, (uint64_t handle, size_t length), (handle, length))
GPU_TAKES(cuMemMap, 0, (uint64_t at, size_t length, size_t offset, uint64_t chunk, uint64_t flags),
	  (at, length, offset, chunk, flags))
GPU_TAKES(cuMemSetAccess, 0,
	  (uint64_t at, size_t length, const struct cuda_access *access, size_t count),
	  (at, length, access, count))
GPU_TAKES(cuMemExportToShareableHandle, 0, (void *fd, uint64_t chunk, int type, uint64_t flags),
	  (fd, chunk, type, flags))
GPU_TAKES(cuMemGetHandleForAddressRange, 0,
	  (void *fd, uint64_t at, size_t length, int type, uint64_t flags),
	  (fd, at, length, type, flags))
GPU_TAKES(cuIpcGetMemHandle, 0, (struct cuda_ipc_handle *name, uint64_t at), (name, at))
GPU_TAKES(cuIpcOpenMemHandle, *at, (uint64_t *at, struct cuda_ipc_handle name, unsigned int flags),
	  (at, name, flags))
GPU_GIVES_BACK(cuIpcCloseMemHandle, (uint64_t handle), (handle))
GPU_TAKES(cuStreamCreateWithPriority, *stream, (void **stream, unsigned int flags, int priority),
	  (stream, flags, priority))
GPU_GIVES_BACK(cuStreamDestroy, (void *handle), (handle))
GPU_TAKES(cuEventCreate, *event, (void **event, unsigned int flags), (event, flags))
GPU_GIVES_BACK(cuEventDestroy, (void *handle), (handle))
GPU_TAKES(cuLibraryLoadData, 0,
	  (void **library, const void *code, int *jit_options, void **jit_values,
	   unsigned int jit_count, int *options, void **values, unsigned int count),
	  (library, code, jit_options, jit_values, jit_count, options, values, count))
GPU_TAKES(cuKernelGetFunction, 0, (void **function, void *kernel), (function, kernel))
GPU_TAKES(cuStreamBeginCapture, 0, (void *stream, int mode), (stream, mode))
GPU_TAKES(cuGraphAddChildGraphNode, 0,
	  (void **node, void *graph, const void *after, size_t nr_after, void *child),
	  (node, graph, after, nr_after, child))
GPU_TAKES(cuUserObjectCreate, 0,
	  (void **object, void *arg, void (*release)(void *), unsigned int count, unsigned int flags),
	  (object, arg, release, count, flags))
GPU_TAKES(cuGraphRetainUserObject, 0,
	  (void *graph, void *object, unsigned int count, unsigned int flags),
	  (graph, object, count, flags))

const struct hook gpu_hooks[] = {
	HOOK(cuDevicePrimaryCtxRetain) HOOK(cuCtxEnablePeerAccess) HOOK(cuMemHostAlloc)
	HOOK(cuMemFreeHost) HOOK(cuMemCreate) HOOK(cuMemRetainAllocationHandle)
	HOOK(cuMemImportFromShareableHandle) HOOK(cuMemRelease) HOOK(cuMemAddressReserve)
	HOOK(cuMemAddressFree) HOOK(cuMemMap) HOOK(cuMemSetAccess) HOOK(cuMemExportToShareableHandle)
	HOOK(cuMemGetHandleForAddressRange) HOOK(cuIpcGetMemHandle) HOOK_V2(cuIpcOpenMemHandle)
	HOOK(cuIpcCloseMemHandle) HOOK(cuStreamCreateWithPriority) HOOK_V2(cuStreamDestroy)
	HOOK(cuEventCreate) HOOK_V2(cuEventDestroy) HOOK(cuLibraryLoadData) HOOK(cuKernelGetFunction)
	HOOK_V2(cuStreamBeginCapture) HOOK(cuGraphAddChildGraphNode) HOOK(cuUserObjectCreate)
	HOOK(cuGraphRetainUserObject)
	{}
};
/* clang-format on */
