// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Device buffers, as an application would get them, through a CUDA driver found at run time. */
#include "gpu.h"

#include <dlfcn.h>
#include <stdint.h>

#include "control.h"

#define DRIVER "libcuda.so.1"

/* The driver's own prototypes, with CUresult and CUdevice as int, and CUdeviceptr as uint64_t. */
static struct {
	int (*cuGetErrorString)(int result, const char **text);
	int (*cuInit)(unsigned int flags);
	int (*cuDeviceGetCount)(int *count);
	int (*cuDevicePrimaryCtxRetain)(void **context, int device);
	int (*cuDevicePrimaryCtxRelease_v2)(int device);
	int (*cuCtxSetCurrent)(void *context);
	int (*cuStreamSynchronize)(void *stream);
	int (*cuMemAlloc_v2)(uint64_t *address, size_t length);
	int (*cuMemFree_v2)(uint64_t address);
	int (*cuMemcpy)(uint64_t to, uint64_t from, size_t length);
	int device;
} cuda;

#define LOAD(library, name) (cuda.name = find_symbol(library, #name))
#define CALL(name, ...) check(cuda.name(__VA_ARGS__), #name)

static void *find_symbol(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		fatal(DRIVER " has no %s; -m cuda needs a newer NVIDIA driver", name);
	return symbol;
}

static void check(int result, const char *call)
{
	const char *text = NULL;

	if (!result)
		return;
	cuda.cuGetErrorString(result, &text);
	fatal("-m cuda: %s failed with error %d: %s", call, result, text ? text : "unknown");
}

void gpu_open(int ordinal)
{
	/* It stays loaded: the driver has threads of its own. */
	void *library = dlopen(DRIVER, RTLD_NOW), *context;
	int count;

	if (!library)
		fatal("-m cuda needs an NVIDIA GPU and its driver: %s", dlerror());
	LOAD(library, cuGetErrorString);
	LOAD(library, cuInit);
	LOAD(library, cuDeviceGetCount);
	LOAD(library, cuDevicePrimaryCtxRetain);
	LOAD(library, cuDevicePrimaryCtxRelease_v2);
	LOAD(library, cuCtxSetCurrent);
	LOAD(library, cuStreamSynchronize);
	LOAD(library, cuMemAlloc_v2);
	LOAD(library, cuMemFree_v2);
	LOAD(library, cuMemcpy);
	CALL(cuInit, 0);
	CALL(cuDeviceGetCount, &count);
	if (ordinal >= count)
		fatal("there is no GPU %d; give -g one that shunt_devinfo lists", ordinal);
	cuda.device = ordinal;
	CALL(cuDevicePrimaryCtxRetain, &context, cuda.device);
	CALL(cuCtxSetCurrent, context);
}

void gpu_close(void)
{
	CALL(cuCtxSetCurrent, NULL);
	CALL(cuDevicePrimaryCtxRelease_v2, cuda.device);
}

void *gpu_alloc(size_t length)
{
	uint64_t address;

	CALL(cuMemAlloc_v2, &address, length);
	return (void *)(uintptr_t)address;
}

void gpu_free(void *buffer)
{
	CALL(cuMemFree_v2, (uintptr_t)buffer);
}

void gpu_copy(void *to, const void *from, size_t length)
{
	CALL(cuMemcpy, (uintptr_t)to, (uintptr_t)from, length);
	/* A copy from pageable memory returns once it is staged, before it has landed. */
	CALL(cuStreamSynchronize, NULL);
}
