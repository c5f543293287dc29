// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What an application would do with a GPU, through a CUDA driver found at run time. */
#include "gpu.h"

#include <dlfcn.h>
#include <stdint.h>

#include "control.h"

#define DRIVER "libcuda.so.1"
#define STREAM_NON_BLOCKING 1
#define CAPTURE_THREAD_LOCAL 1

/* See lib/channel/image.S. It is empty if the build had no nvcc. */
extern const char channel_kernel_image[];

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
	int (*cuStreamCreateWithPriority)(void **stream, unsigned int flags, int priority);
	int (*cuStreamDestroy_v2)(void *stream);
	int (*cuLibraryLoadData)(void **library, const void *code, int *jit_options,
				 void **jit_values, unsigned int jit_count, int *options,
				 void **values, unsigned int count);
	int (*cuLibraryGetKernel)(void **kernel, void *library, const char *name);
	int (*cuKernelGetFunction)(void **function, void *kernel);
	int (*cuLaunchKernel)(void *function, unsigned int grid_x, unsigned int grid_y,
			      unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			      unsigned int block_z, unsigned int shared_bytes, void *stream,
			      void **parameters, void **extra);
	int (*cuStreamBeginCapture_v2)(void *stream, int mode);
	int (*cuStreamEndCapture)(void *stream, void **graph);
	int (*cuGraphInstantiateWithFlags)(void **executable, void *graph,
					   unsigned long long flags);
	int (*cuGraphDestroy)(void *graph);
	int (*cuGraphLaunch)(void *executable, void *stream);
	int (*cuGraphExecDestroy)(void *executable);
	void *library;
	int device;
} cuda;

/* Each is looked up at its first use, so a test needs no newer driver than its own calls do. */
#define FIND(name) ((typeof(cuda.name))find_symbol((void **)&cuda.name, #name))
#define CALL(name, ...) check(FIND(name)(__VA_ARGS__), #name)

static void *find_symbol(void **symbol, const char *name)
{
	if (!*symbol)
		*symbol = dlsym(cuda.library, name);
	if (!*symbol)
		fatal(DRIVER " has no %s; -m cuda needs a newer NVIDIA driver", name);
	return *symbol;
}

static void check(int result, const char *call)
{
	const char *text = NULL;

	if (!result)
		return;
	FIND(cuGetErrorString)(result, &text);
	fatal("-m cuda: %s failed with error %d: %s", call, result, text ? text : "unknown");
}

void gpu_open(int ordinal)
{
	void *context;
	int count;

	/* It stays loaded: the driver has threads of its own. */
	cuda.library = dlopen(DRIVER, RTLD_NOW);
	if (!cuda.library)
		fatal("-m cuda needs an NVIDIA GPU and its driver: %s", dlerror());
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

void *gpu_stream_create(void)
{
	void *stream;

	CALL(cuStreamCreateWithPriority, &stream, STREAM_NON_BLOCKING, 0);
	return stream;
}

void gpu_stream_destroy(void *stream)
{
	CALL(cuStreamDestroy_v2, stream);
}

void gpu_stream_wait(void *stream)
{
	CALL(cuStreamSynchronize, stream);
}

void gpu_load_kernels(const char *const *names, void **kernels, size_t count)
{
	void *library, *kernel;

	if (!channel_kernel_image[0])
		fatal("this shunt_perftest has no kernels: build it with nvcc on the PATH");
	CALL(cuLibraryLoadData, &library, channel_kernel_image, NULL, NULL, 0, NULL, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		CALL(cuLibraryGetKernel, &kernel, library, names[i]);
		CALL(cuKernelGetFunction, &kernels[i], kernel);
	}
}

void gpu_launch(void *stream, void *kernel, unsigned int threads, void *parameter)
{
	CALL(cuLaunchKernel, kernel, 1, 1, 1, threads, 1, 1, 0, stream, &parameter, NULL);
}

void gpu_capture_begin(void *stream)
{
	CALL(cuStreamBeginCapture_v2, stream, CAPTURE_THREAD_LOCAL);
}

void *gpu_capture_end(void *stream)
{
	void *graph, *executable;

	CALL(cuStreamEndCapture, stream, &graph);
	CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
	CALL(cuGraphDestroy, graph);
	return executable;
}

void gpu_graph_launch(void *graph, void *stream)
{
	CALL(cuGraphLaunch, graph, stream);
}

void gpu_graph_destroy(void *graph)
{
	CALL(cuGraphExecDestroy, graph);
}
