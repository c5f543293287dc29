/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The part of libcuda.so.1's interface that Shunt uses, so that building needs no CUDA.
 * tests/gpu/api_matches.cc compares it with the real cuda.h.
 */
#ifndef MEMORY_CUDA_API_H
#define MEMORY_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

/* X(our name, cuda.h's name, value) */
#define CUDA_CONSTANTS(X)                                                                        \
	X(CUDA_OK, CUDA_SUCCESS, 0)                                                              \
	X(CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, 1)                                       \
	X(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                       \
	X(CUDA_ECC_FAULT, CUDA_ERROR_ECC_UNCORRECTABLE, 214)                                     \
	X(CUDA_NOT_READY, CUDA_ERROR_NOT_READY, 600)                                             \
	X(CUDA_FIRST_FAULT, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                     \
	X(CUDA_PEER_ALREADY_ENABLED, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                \
	X(CUDA_LAST_FAULT, CUDA_ERROR_LAUNCH_FAILED, 719)                                        \
	X(CUDA_POINTER_CONTEXT, CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                 \
	X(CUDA_POINTER_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                \
	X(CUDA_POINTER_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                             \
	X(CUDA_POINTER_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                              \
	X(CUDA_POINTER_GPU, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                              \
	X(CUDA_POINTER_IPC, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                 \
	X(CUDA_POINTER_RANGE_BASE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                    \
	X(CUDA_POINTER_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                          \
	X(CUDA_POINTER_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, 14)              \
	X(CUDA_POINTER_POOL, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, 17)                            \
	X(CUDA_POINTER_MAPPING_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, 18)                      \
	X(CUDA_POINTER_MAPPING_BASE, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, 19)                 \
	X(CUDA_TYPE_HOST, CU_MEMORYTYPE_HOST, 1)                                                 \
	X(CUDA_TYPE_DEVICE, CU_MEMORYTYPE_DEVICE, 2)                                             \
	X(CUDA_HANDLE_DESCRIPTOR, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                   \
	X(CUDA_RANGE_DMABUF, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                             \
	X(CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                              \
	X(CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                  \
	X(CUDA_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                         \
	X(CUDA_GRANULARITY_MINIMUM, CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                         \
	X(CUDA_DEVICE_FLUSH_WAYS, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117) \
	X(CUDA_DEVICE_WRITE_ORDERING, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)  \
	X(CUDA_ORDERED_FOR_OWNER, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                 \
	X(CUDA_FLUSH_BY_HOST, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                    \
	X(CUDA_FLUSH_CURRENT_CONTEXT, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)     \
	X(CUDA_FLUSH_TO_OWNER, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                    \
	X(CUDA_HOST_PORTABLE, CU_MEMHOSTALLOC_PORTABLE, 1)                                       \
	X(CUDA_HOST_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP, 2)                                        \
	X(CUDA_IPC_ENABLE_PEER, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                           \
	X(CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                                   \
	X(CUDA_DEVICE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                  \
	X(CUDA_DEVICE_UNDER_MPS, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                           \
	X(CUDA_KERNEL_BUILT_FOR, CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                               \
	X(CUDA_LAUNCH_EARLY, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)           \
	X(CUDA_CAPTURE_ACTIVE, CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                               \
	X(CUDA_OBJECT_NO_SYNC, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                             \
	X(CUDA_OBJECT_MOVE, CU_GRAPH_USER_OBJECT_MOVE, 1)                                        \
	X(CUDA_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING, 2)                                      \
	X(CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define CUDA_ENUMERATOR(ours, theirs, value) ours = (value),
enum {
	CUDA_CONSTANTS(CUDA_ENUMERATOR)
};

/* Stream handles up to this one (NULL, legacy, per-thread) belong to the current context. */
#define CUDA_LAST_DEFAULT_STREAM 2

struct cuda_ipc_handle {
	char bytes[64];
};

struct cuda_location {
	int type;
	int gpu;
};

struct cuda_properties {
	int type;
	int handle_types;
	struct cuda_location location;
	void *windows_only;
	uint8_t compression;
	/* Without it, no NIC can register the chunk. */
	uint8_t for_rdma;
	uint8_t other_flags[6];
};

struct cuda_access {
	struct cuda_location location;
	int flags;
};

struct cuda_launch_option {
	int which;
	int padding;
	int value;
	uint8_t other_values[60];
} __attribute__((aligned(8)));

struct cuda_launch {
	unsigned int grid[3], block[3];
	unsigned int shared_bytes;
	void *stream;
	struct cuda_launch_option *options;
	unsigned int nr_options;
};

/* X(name, the suffix of its symbol, parameters). All return a CUresult. */
#define CUDA_FUNCTIONS(X)                                                                          \
	X(cuInit, , (unsigned int flags))                                                          \
	X(cuGetErrorString, , (int result, const char **text))                                     \
	X(cuDeviceGetCount, , (int *count))                                                        \
	X(cuDeviceGetAttribute, , (int *value, int which, int gpu))                                \
	X(cuDeviceGetName, , (char *name, int size, int gpu))                                      \
	X(cuDeviceGetPCIBusId, , (char *name, int size, int gpu))                                  \
	X(cuDeviceGetUuid, _v2, (void *uuid, int gpu))                                             \
	X(cuDeviceTotalMem, _v2, (size_t * bytes, int gpu))                                        \
	X(cuDeviceCanAccessPeer, , (int *can, int gpu, int peer))                                  \
	X(cuDevicePrimaryCtxRetain, , (void **context, int gpu))                                   \
	X(cuDevicePrimaryCtxRelease, _v2, (int gpu))                                               \
	X(cuDevicePrimaryCtxGetState, , (int gpu, unsigned int *flags, int *active))               \
	X(cuCtxGetCurrent, , (void **context))                                                     \
	X(cuCtxPushCurrent, _v2, (void *context))                                                  \
	X(cuCtxPopCurrent, _v2, (void **context))                                                  \
	X(cuCtxEnablePeerAccess, , (void *peer, unsigned int flags))                               \
	X(cuCtxGetStreamPriorityRange, , (int *least, int *greatest))                              \
	X(cuThreadExchangeStreamCaptureMode, , (int *mode))                                        \
	X(cuPointerGetAttributes, , (unsigned int count, int *which, void **values, uint64_t at))  \
	X(cuMemHostAlloc, , (void **address, size_t length, unsigned int flags))                   \
	X(cuMemFreeHost, , (void *address))                                                        \
	X(cuMemGetAllocationGranularity, ,                                                         \
	  (size_t * bytes, const struct cuda_properties *properties, int option))                  \
	X(cuMemCreate, ,                                                                           \
	  (uint64_t * chunk, size_t length, const struct cuda_properties *properties,              \
	   uint64_t flags))                                                                        \
	X(cuMemRelease, , (uint64_t chunk))                                                        \
	X(cuMemAddressReserve, ,                                                                   \
	  (uint64_t * at, size_t length, size_t alignment, uint64_t hint, uint64_t flags))         \
	X(cuMemAddressFree, , (uint64_t at, size_t length))                                        \
	X(cuMemMap, , (uint64_t at, size_t length, size_t offset, uint64_t chunk, uint64_t flags)) \
	X(cuMemUnmap, , (uint64_t at, size_t length))                                              \
	X(cuMemSetAccess, ,                                                                        \
	  (uint64_t at, size_t length, const struct cuda_access *access, size_t count))            \
	X(cuMemRetainAllocationHandle, , (uint64_t * chunk, void *address))                        \
	X(cuMemExportToShareableHandle, , (void *fd, uint64_t chunk, int type, uint64_t flags))    \
	X(cuMemImportFromShareableHandle, , (uint64_t * chunk, void *fd, int type))                \
	X(cuMemGetHandleForAddressRange, ,                                                         \
	  (void *fd, uint64_t at, size_t length, int type, uint64_t flags))                        \
	X(cuFlushGPUDirectRDMAWrites, , (int target, int scope))                                   \
	X(cuIpcGetMemHandle, , (struct cuda_ipc_handle * handle, uint64_t at))                     \
	X(cuIpcOpenMemHandle, _v2,                                                                 \
	  (uint64_t * at, struct cuda_ipc_handle handle, unsigned int flags))                      \
	X(cuIpcCloseMemHandle, , (uint64_t at))                                                    \
	X(cuMemcpyAsync, , (uint64_t to, uint64_t from, size_t length, void *stream))              \
	X(cuStreamCreateWithPriority, , (void **stream, unsigned int flags, int priority))         \
	X(cuStreamDestroy, _v2, (void *stream))                                                    \
	X(cuStreamGetCtx, , (void *stream, void **context))                                        \
	X(cuStreamIsCapturing, , (void *stream, int *capturing))                                   \
	X(cuStreamQuery, , (void *stream))                                                         \
	X(cuStreamSynchronize, , (void *stream))                                                   \
	X(cuStreamWaitEvent, , (void *stream, void *event, unsigned int flags))                    \
	X(cuStreamWriteValue64, _v2,                                                               \
	  (void *stream, uint64_t at, uint64_t value, unsigned int how))                           \
	X(cuLibraryLoadData, ,                                                                     \
	  (void **library, const void *code, int *jit_options, void **jit_values,                  \
	   unsigned int jit_count, int *options, void **values, unsigned int count))               \
	X(cuLibraryGetKernel, , (void **kernel, void *library, const char *name))                  \
	X(cuKernelGetFunction, , (void **function, void *kernel))                                  \
	X(cuLaunchKernel, ,                                                                        \
	  (void *kernel, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,            \
	   unsigned int block_x, unsigned int block_y, unsigned int block_z,                       \
	   unsigned int shared_bytes, void *stream, void **arguments, void **extra))               \
	X(cuLaunchKernelEx, ,                                                                      \
	  (const struct cuda_launch *launch, void *kernel, void **arguments, void **extra))        \
	X(cuFuncGetAttribute, , (int *value, int which, void *function))                           \
	X(cuCtxGetDevice, , (int *gpu))                                                            \
	X(cuCtxSynchronize, , (void))                                                              \
	X(cuMemsetD8Async, , (uint64_t at, unsigned char value, size_t length, void *stream))      \
	X(cuStreamGetId, , (void *stream, unsigned long long *id))                                 \
	X(cuStreamWaitValue64, _v2, (void *stream, uint64_t at, uint64_t value, unsigned int how)) \
	X(cuStreamBeginCapture, _v2, (void *stream, int mode))                                     \
	X(cuStreamEndCapture, , (void *stream, void **graph))                                      \
	X(cuStreamGetCaptureInfo, _v2,                                                             \
	  (void *stream, int *status, uint64_t *id, void **graph, const void **nodes,              \
	   size_t *nr_nodes))                                                                      \
	X(cuGraphAddChildGraphNode, ,                                                              \
	  (void **node, void *graph, const void *after, size_t nr_after, void *child))             \
	X(cuGraphDestroy, , (void *graph))                                                         \
	X(cuUserObjectCreate, ,                                                                    \
	  (void **object, void *arg, void (*release)(void *arg), unsigned int references,          \
	   unsigned int flags))                                                                    \
	X(cuUserObjectRelease, , (void *object, unsigned int references))                          \
	X(cuGraphRetainUserObject, ,                                                               \
	  (void *graph, void *object, unsigned int references, unsigned int flags))                \
	X(cuEventCreate, , (void **event, unsigned int flags))                                     \
	X(cuEventDestroy, _v2, (void *event))                                                      \
	X(cuEventRecord, , (void *event, void *stream))                                            \
	X(cuEventQuery, , (void *event))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define CUDA_FUNCTION_POINTER(name, suffix, parameters) int(*name) parameters;

struct cuda_driver {
	CUDA_FUNCTIONS(CUDA_FUNCTION_POINTER)
};

#endif
