// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* CUDA's accelerator table: telling kinds of memory apart, allocating, sharing and mapping. */
#include <stdio.h>
#include <string.h>

#include "memory/cuda.h"
#include "util/fork.h"

#define UUID_BYTES 16

_Static_assert(sizeof(struct cuda_ipc_handle) <= sizeof(((struct memory_handle *)0)->opaque),
	       "an IPC handle must fit");

/* The driver writes some of these as one byte and some as four, so all start as zero. */
struct pointer_facts {
	void *context, *pool;
	uint64_t id, range_base, range_size, mapping_base, mapping_size, handle_types;
	int type, managed, gpu, ipc;
};

static int get_facts(const void *address, struct pointer_facts *facts)
{
	static int which[] = {
		CUDA_POINTER_CONTEXT,	   CUDA_POINTER_POOL,	      CUDA_POINTER_BUFFER_ID,
		CUDA_POINTER_RANGE_BASE,   CUDA_POINTER_RANGE_SIZE,   CUDA_POINTER_MAPPING_BASE,
		CUDA_POINTER_MAPPING_SIZE, CUDA_POINTER_HANDLE_TYPES, CUDA_POINTER_TYPE,
		CUDA_POINTER_MANAGED,	   CUDA_POINTER_GPU,	      CUDA_POINTER_IPC,
	};
	void *values[ARRAY_SIZE(which)] = {
		&facts->context,      &facts->pool,	    &facts->id,
		&facts->range_base,   &facts->range_size,   &facts->mapping_base,
		&facts->mapping_size, &facts->handle_types, &facts->type,
		&facts->managed,      &facts->gpu,	    &facts->ipc,
	};

	memset(facts, 0, sizeof(*facts));
	return cuda.cuPointerGetAttributes(ARRAY_SIZE(which), which, values, (uintptr_t)address);
}

static void choose_method(const struct pointer_facts *facts, struct gpu_allocation *allocation)
{
	if (facts->managed)
		allocation->why_private = "CUDA cannot share managed memory between processes";
	else if (facts->pool)
		allocation->why_private = "memory from a pool (cudaMallocAsync) cannot be exported";
	else if (facts->ipc)
		allocation->method = SHARE_GPU_HANDLE;
	else if (!allocation->chunked)
		allocation->why_private = "CUDA IPC cannot export it, as when it was imported";
	else if (facts->handle_types & CUDA_HANDLE_DESCRIPTOR)
		allocation->method = SHARE_GPU_DESCRIPTOR;
	else
		allocation->why_private = "this VMM memory was not created with "
					  "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR";
}

static bool is_gpu_fault(int result)
{
	return result == CUDA_ECC_FAULT ||
	       (result >= CUDA_FIRST_FAULT && result <= CUDA_LAST_FAULT);
}

int cuda_inspect(const void *address, struct gpu_allocation *allocation)
{
	struct pointer_facts facts;
	int result = get_facts(address, &facts);

	memset(allocation, 0, sizeof(*allocation));
	/* Any other failure means that the driver is not running, and so has no memory. */
	if (result)
		return is_gpu_fault(result) ? cuda_check(result, "the GPU has failed") : 0;
	if (!facts.type && facts.range_size)
		return fail(-EFAULT, "%p is a reserved GPU address with no memory mapped", address);
	if (!facts.type || (facts.type == CUDA_TYPE_HOST && !facts.context))
		return 0;

	allocation->place.context = facts.context;
	allocation->place.gpu = facts.gpu;
	allocation->id = facts.id;
	/* For VMM the range is the reservation. For the rest the mapping is a shared block. */
	allocation->chunked = !facts.context && !facts.pool && facts.mapping_size &&
			      facts.mapping_size <= facts.range_size;
	allocation->base = (char *)(allocation->chunked ? facts.mapping_base : facts.range_base);
	allocation->length = allocation->chunked ? facts.mapping_size : facts.range_size;
	if (facts.type == CUDA_TYPE_HOST && !facts.managed) {
		allocation->place.kind = SHUNT_MEMORY_PINNED;
		return 0;
	}
	allocation->place.kind = facts.managed ? SHUNT_MEMORY_MANAGED : SHUNT_MEMORY_DEVICE;
	choose_method(&facts, allocation);
	/* VMM and pool memory belong to a GPU, not to a context. */
	return facts.context ? 0 : cuda_primary_context(facts.gpu, &allocation->place.context);
}

static void unmap_chunk(uint64_t at, size_t length)
{
	cuda.cuMemUnmap(at, length);
	cuda.cuMemAddressFree(at, length);
}

/* Takes over `chunk`: from here on only the mapping keeps it alive. */
static int map_chunk(uint64_t chunk, size_t length, int gpu, void **address)
{
	struct cuda_access access = { { CUDA_LOCATION_DEVICE, gpu }, CUDA_ACCESS_READ_WRITE };
	uint64_t at;
	int result = cuda.cuMemAddressReserve(&at, length, 0, 0, 0);

	if (!result) {
		result = cuda.cuMemMap(at, length, 0, chunk, 0);
		if (!result)
			result = cuda.cuMemSetAccess(at, length, &access, 1);
		if (result)
			unmap_chunk(at, length);
		else
			*address = (void *)at;
	}
	cuda.cuMemRelease(chunk);
	return result;
}

static int create_chunk(int gpu, size_t *length, void **address)
{
	struct cuda_properties properties = {
		.type = CUDA_ALLOCATION_PINNED,
		.handle_types = CUDA_HANDLE_DESCRIPTOR,
		.location = { CUDA_LOCATION_DEVICE, gpu },
	};
	size_t unit, rounded;
	uint64_t chunk;
	int result =
		cuda.cuMemGetAllocationGranularity(&unit, &properties, CUDA_GRANULARITY_MINIMUM);

	if (result)
		return result;
	rounded = align_up(*length, unit);
	if (rounded < *length)
		return CUDA_OUT_OF_MEMORY;
	/* A GPU without GPUDirect RDMA refuses to be asked for it. */
	for (int for_rdma = 1; for_rdma >= 0; for_rdma--) {
		properties.for_rdma = for_rdma;
		result = cuda.cuMemCreate(&chunk, rounded, &properties, 0);
		if (!result || result == CUDA_OUT_OF_MEMORY)
			break;
	}
	if (!result)
		result = map_chunk(chunk, rounded, gpu, address);
	if (!result)
		*length = rounded;
	return result;
}

int cuda_alloc(const struct memory_place *place, size_t *length, void **address)
{
	const unsigned int flags = CUDA_HOST_PORTABLE | CUDA_HOST_MAPPED;
	int result;

	if (place->kind == SHUNT_MEMORY_PINNED) {
		result = cuda_in(place->context, cuda.cuMemHostAlloc(address, *length, flags));
		return cuda_check(result, "cannot pin %zu bytes of host memory", *length);
	}
	result = cuda_in(place->context, create_chunk(place->gpu, length, address));
	return cuda_check(result, "cannot allocate %zu bytes on GPU %d", *length, place->gpu);
}

void cuda_free(const struct memory_place *place, void *address, size_t length)
{
	if (place->kind == SHUNT_MEMORY_PINNED)
		cuda_in(place->context, cuda.cuMemFreeHost(address));
	else
		cuda_unmap(place->context, SHARE_GPU_DESCRIPTOR, address, length);
}

static int export_memory(const struct gpu_allocation *allocation, struct memory_handle *handle,
			 int *fd)
{
	int result = cuda.cuDeviceGetUuid(handle->gpu_uuid, allocation->place.gpu);
	uint64_t chunk;

	if (result)
		return result;
	if (allocation->method == SHARE_GPU_HANDLE)
		return cuda.cuIpcGetMemHandle((struct cuda_ipc_handle *)handle->opaque,
					      (uintptr_t)allocation->base);
	result = cuda.cuMemRetainAllocationHandle(&chunk, allocation->base);
	if (result)
		return result;
	result = cuda.cuMemExportToShareableHandle(fd, chunk, CUDA_HANDLE_DESCRIPTOR, 0);
	cuda.cuMemRelease(chunk);
	return result;
}

int cuda_dmabuf(void *context, uintptr_t start, size_t length)
{
	int fd = -1;
	int result = cuda_in(context, cuda.cuMemGetHandleForAddressRange(&fd, start, length,
									 CUDA_RANGE_DMABUF, 0));

	if (result)
		return fail(-ENOTSUP, "CUDA gives no dma-buf for this memory: %s",
			    cuda_describe(result));
	fd_begin();
	fd = fd_end(fd);
	return fd < 0 ? fail(-ENOTSUP, "out of memory for a dma-buf's descriptor") : fd;
}

int cuda_share(const struct gpu_allocation *allocation, struct memory_handle *handle, int *fd)
{
	int made = -1;
	int result = cuda_in(allocation->place.context, export_memory(allocation, handle, &made));

	if (result)
		return fail(-ENOTSUP, "CUDA will not export this memory: %s",
			    cuda_describe(result));
	if (made >= 0) {
		/* Not fd_open(): the driver's locks must not nest inside the one that fork() takes.
		 */
		fd_begin();
		made = fd_end(made);
		if (made < 0)
			return fail(made, "out of memory for a GPU descriptor");
	}
	*fd = made;
	return 0;
}

static int open_handle(const struct memory_handle *handle, void **address)
{
	struct cuda_ipc_handle ipc;
	struct pointer_facts facts;
	uint64_t at;
	int result;

	memcpy(&ipc, handle->opaque, sizeof(ipc));
	result = cuda.cuIpcOpenMemHandle(&at, ipc, CUDA_IPC_ENABLE_PEER);
	if (result)
		return result;
	/* The length is the peer's claim; past the real one lies memory of our own. */
	result = get_facts((void *)at, &facts);
	if (!result && !range_within(at - facts.range_base, handle->length, facts.range_size))
		result = CUDA_INVALID_VALUE;
	if (result)
		cuda.cuIpcCloseMemHandle(at);
	else
		*address = (void *)at;
	return result;
}

static int open_memory(const struct memory_handle *handle, int fd, int gpu, void **address)
{
	uint64_t chunk;
	int result;

	if (handle->method == SHARE_GPU_HANDLE)
		return open_handle(handle, address);
	result = cuda.cuMemImportFromShareableHandle(&chunk, (void *)(intptr_t)fd,
						     CUDA_HANDLE_DESCRIPTOR);
	return result ? result : map_chunk(chunk, handle->length, gpu, address);
}

/* The ordinal that this process has for a GPU, or -1. */
static int gpu_with_uuid(const uint8_t *uuid)
{
	uint8_t found[UUID_BYTES];
	int count = 0;

	cuda.cuDeviceGetCount(&count);
	for (int gpu = 0; gpu < count; gpu++)
		if (!cuda.cuDeviceGetUuid(found, gpu) && !memcmp(found, uuid, sizeof(found)))
			return gpu;
	return -1;
}

static int check_peer_access(int gpu, int owner)
{
	int can = 0;

	if (gpu == owner || (!cuda.cuDeviceCanAccessPeer(&can, gpu, owner) && can))
		return 0;
	return fail(-ENOTSUP, "GPU %d has no peer access to GPU %d, which holds the peer's memory",
		    gpu, owner);
}

static int explain_refusal(const struct memory_handle *handle, int gpu, int result)
{
	const uint8_t *uuid = handle->gpu_uuid;
	int owner = gpu_with_uuid(uuid);

	if (owner < 0)
		return fail(-ENOTSUP,
			    "the peer's GPU-%02x%02x%02x%02x is not visible to this process; "
			    "add it to CUDA_VISIBLE_DEVICES",
			    uuid[0], uuid[1], uuid[2], uuid[3]);
	if (check_peer_access(gpu, owner))
		return -ENOTSUP;
	return fail(-ENOTSUP, "CUDA will not map the peer's %llu bytes for GPU %d: %s",
		    (unsigned long long)handle->length, gpu, cuda_describe(result));
}

/* Only opening proves a mapping: some drivers reach GPUs that the process cannot list. */
int cuda_map(const struct memory_handle *handle, int fd, const struct memory_place *user,
	     void **address)
{
	int result = cuda_in(user->context, open_memory(handle, fd, user->gpu, address));

	return result ? explain_refusal(handle, user->gpu, result) : 0;
}

void cuda_unmap(void *context, enum share_method method, void *address, size_t length)
{
	int capture_mode;

	if (cuda_enter(context, &capture_mode))
		return;
	if (method == SHARE_GPU_HANDLE)
		cuda.cuIpcCloseMemHandle((uintptr_t)address);
	else
		unmap_chunk((uintptr_t)address, length);
	cuda_leave(capture_mode);
}

/* Without peer access the driver would still copy, but silently through the host. */
int cuda_reach(const struct memory_place *user, const struct memory_place *owner)
{
	int result = check_peer_access(user->gpu, owner->gpu);

	if (result || user->gpu == owner->gpu)
		return result;
	result = cuda_in(user->context, cuda.cuCtxEnablePeerAccess(owner->context, 0));
	if (!result || result == CUDA_PEER_ALREADY_ENABLED)
		return 0;
	return fail(-ENOTSUP, "cannot give GPU %d peer access to GPU %d: %s", user->gpu, owner->gpu,
		    cuda_describe(result));
}
