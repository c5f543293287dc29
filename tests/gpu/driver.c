// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The CUDA driver, or its double, for tests. */
#include "gpu/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From the folder of the test programs. */
#define DOUBLE_FILE "/../cuda-double/libcuda.so.1"

struct test_driver cu;
bool driver_is_real;
const struct cuda_double_controls *controls;

static __thread int selected_gpu;

static void *open_double(void)
{
	char path[PATH_MAX + sizeof(DOUBLE_FILE)] = "";

	require(readlink("/proc/self/exe", path, PATH_MAX - 1) > 0);
	memcpy(strrchr(path, '/'), DOUBLE_FILE, sizeof(DOUBLE_FILE));
	return dlopen(path, RTLD_NOW);
}

#define FIND(name, suffix, parameters) require((cu.name = dlsym(library, #name #suffix)));

bool driver_load(void)
{
	void *library = driver_is_real ? dlopen("libcuda.so.1", RTLD_NOW) : open_double();

	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return false;
	}
	CUDA_FUNCTIONS(FIND)
	CUDA_TEST_FUNCTIONS(FIND)
	controls = dlsym(library, "cuda_double_controls");
	return true;
}

void *gpu_select(int gpu)
{
	void *context;

	require(!cu.cuInit(0) && !cu.cuDevicePrimaryCtxRetain(&context, gpu));
	require(!cu.cuCtxSetCurrent(context));
	selected_gpu = gpu;
	return context;
}

size_t gpu_unused_bytes(void)
{
	size_t unused, total;

	require(!cu.cuMemGetInfo(&unused, &total));
	return unused;
}

static size_t chunk_count(const struct buffer *buffer)
{
	return (buffer->length + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static void map_chunk(const struct buffer *buffer, size_t index)
{
	struct cuda_location location = { CUDA_LOCATION_DEVICE, selected_gpu };
	struct cuda_properties properties = { .type = CUDA_ALLOCATION_PINNED,
					      .location = location };
	struct cuda_access access = { location, CUDA_ACCESS_READ_WRITE };
	uint64_t chunk, at = (uintptr_t)buffer->at + index * CHUNK_BYTES;

	properties.handle_types = buffer->kind == BUFFER_VMM ? CUDA_HANDLE_DESCRIPTOR : 0;
	properties.for_rdma = true;
	if (cu.cuMemCreate(&chunk, CHUNK_BYTES, &properties, 0)) {
		properties.for_rdma = false;
		require(!cu.cuMemCreate(&chunk, CHUNK_BYTES, &properties, 0));
	}
	require(!cu.cuMemMap(at, CHUNK_BYTES, 0, chunk, 0) && !cu.cuMemRelease(chunk));
	require(!cu.cuMemSetAccess(at, CHUNK_BYTES, &access, 1));
}

static void unmap_chunk(const struct buffer *buffer, size_t index)
{
	require(!cu.cuMemUnmap((uintptr_t)buffer->at + index * CHUNK_BYTES, CHUNK_BYTES));
}

void buffer_replace_chunk(struct buffer *buffer, size_t index)
{
	unmap_chunk(buffer, index);
	map_chunk(buffer, index);
}

/* Tests of lib/memory alone are linked without the transport, and ask for neither kind. */
#pragma weak shunt_alloc
#pragma weak shunt_free

struct buffer buffer_create(struct shunt_context *owner, enum buffer_kind kind, size_t length)
{
	struct shunt_alloc_attr device = { .memory = SHUNT_MEMORY_DEVICE, .gpu = selected_gpu };
	struct buffer buffer = { .kind = kind, .length = length, .owner = owner };
	uint64_t *number = (uint64_t *)&buffer.at;
	void **pointer = (void **)&buffer.at;

	cu.cuCtxGetCurrent(&buffer.gpu_context);
	switch (kind) {
	case BUFFER_CUDA_MALLOC:
		require(!cu.cuMemAlloc(number, length));
		break;
	case BUFFER_VMM:
	case BUFFER_VMM_PRIVATE:
		/* One chunk more is reserved than is mapped, as a growing allocator does. */
		require(!cu.cuMemAddressReserve(number, (chunk_count(&buffer) + 1) * CHUNK_BYTES, 0,
						0, 0));
		for (size_t i = 0; i < chunk_count(&buffer); i++)
			map_chunk(&buffer, i);
		break;
	case BUFFER_POOL:
		require(!cu.cuMemAllocAsync(number, length, NULL) && !cu.cuStreamSynchronize(NULL));
		break;
	case BUFFER_MANAGED:
		require(!cu.cuMemAllocManaged(number, length, CUDA_MANAGED_GLOBAL));
		break;
	case BUFFER_PINNED:
		require(!cu.cuMemHostAlloc(pointer, length, CUDA_HOST_MAPPED));
		break;
	case BUFFER_SHUNT_DEVICE:
	case BUFFER_SHUNT_HOST:
		require(!shunt_alloc(owner, length, kind_on_gpu(kind) ? &device : NULL, pointer));
		break;
	default:
		require((buffer.at = malloc(length)));
	}
	return buffer;
}

void buffer_destroy(struct buffer *buffer)
{
	switch (buffer->kind) {
	case BUFFER_VMM:
	case BUFFER_VMM_PRIVATE:
		for (size_t i = 0; i < chunk_count(buffer); i++)
			unmap_chunk(buffer, i);
		require(!cu.cuMemAddressFree((uintptr_t)buffer->at,
					     (chunk_count(buffer) + 1) * CHUNK_BYTES));
		break;
	case BUFFER_PINNED:
		require(!cu.cuMemFreeHost(buffer->at));
		break;
	case BUFFER_SHUNT_DEVICE:
	case BUFFER_SHUNT_HOST:
		require(!shunt_free(buffer->owner, buffer->at));
		break;
	case BUFFER_MALLOC:
		free(buffer->at);
		break;
	default:
		require(!cu.cuMemFree((uintptr_t)buffer->at));
	}
}

static void copy_now(const struct buffer *buffer, void *to, const void *from, size_t length)
{
	void *context;

	if (!length)
		return;
	if (!kind_on_gpu(buffer->kind)) {
		memcpy(to, from, length);
		return;
	}
	require(!cu.cuCtxPushCurrent(buffer->gpu_context));
	/* A copy out of pageable memory may return before it has landed. */
	require(!cu.cuMemcpy((uintptr_t)to, (uintptr_t)from, length));
	require(!cu.cuStreamSynchronize(NULL) && !cu.cuCtxPopCurrent(&context));
}

void buffer_fill(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed)
{
	char *bytes = malloc(length + 1);

	require(bytes);
	pattern_fill(bytes, length, seed);
	copy_now(buffer, buffer->at + offset, bytes, length);
	free(bytes);
}

bool buffer_holds(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed)
{
	char *bytes = malloc(length + 1);
	bool matches;

	require(bytes);
	copy_now(buffer, bytes, buffer->at + offset, length);
	matches = pattern_matches(bytes, length, seed);
	free(bytes);
	return matches;
}

void buffer_write_aside(const struct buffer *buffer, const struct buffer *pinned)
{
	void *stream;

	if (!kind_on_gpu(buffer->kind)) {
		memcpy(buffer->at, pinned->at, pinned->length);
		return;
	}
	require(!cu.cuStreamCreateWithPriority(&stream, CUDA_STREAM_NON_BLOCKING, 0));
	require(!cu.cuMemcpyAsync((uintptr_t)buffer->at, (uintptr_t)pinned->at, pinned->length,
				  stream));
	require(!cu.cuStreamSynchronize(stream) && !cu.cuStreamDestroy(stream));
}

struct gate gate_create(bool default_stream)
{
	struct gate gate = {};

	require(!cu.cuMemHostAlloc((void **)&gate.word, sizeof(*gate.word), CUDA_HOST_MAPPED));
	require(default_stream ||
		!cu.cuStreamCreateWithPriority(&gate.stream, CUDA_STREAM_NON_BLOCKING, 0));
	*gate.word = 0;
	return gate;
}

void gate_close(struct gate *gate)
{
	require(!cu.cuStreamWaitValue64(gate->stream, (uintptr_t)gate->word, *gate->word + 1, 0));
}

void gate_open(struct gate *gate)
{
	__atomic_fetch_add(gate->word, 1, __ATOMIC_RELEASE);
}
