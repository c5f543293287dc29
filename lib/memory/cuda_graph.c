// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* CUDA's accelerator table: putting work into the user's streams and graphs. */
#include <pthread.h>

#include "memory/cuda.h"

/* The compute capability, times ten, that brought `griddepcontrol`. */
#define FIRST_EARLY_ARCH 90

static bool is_current(const void *context)
{
	void *current;

	return !cuda.cuCtxGetCurrent(&current) && current == context;
}

/* cuda_in() for a call that no capture bans. The user's thread mostly has the context already. */
#define cuda_quickly_in(context, call) (is_current(context) ? (call) : cuda_in(context, call))

bool cuda_current_place(struct memory_place *place)
{
	*place = (struct memory_place){ .kind = SHUNT_MEMORY_DEVICE };
	return !cuda.cuCtxGetCurrent(&place->context) && place->context &&
	       !cuda.cuCtxGetDevice(&place->gpu);
}

int cuda_traits(int gpu, struct gpu_traits *traits)
{
	int under_mps = 0;

	/* A driver from before CUDA 12.3 cannot tell. Taking turns is the safe guess. */
	cuda.cuDeviceGetAttribute(&under_mps, CUDA_DEVICE_UNDER_MPS, gpu);
	traits->overlaps_processes = under_mps;
	return cuda_check(
		cuda.cuDeviceGetAttribute(&traits->processors, CUDA_DEVICE_PROCESSORS, gpu),
		"cannot describe GPU %d", gpu);
}

static int load_function(const void *image, const char *name, void **function)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	/* It belongs to no context, and is kept: there is only one such image. */
	static void *library;
	int result = 0;
	void *kernel;

	pthread_mutex_lock(&lock);
	if (!library)
		result = cuda.cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0);
	pthread_mutex_unlock(&lock);
	return result						       ?:
		       cuda.cuLibraryGetKernel(&kernel, library, name) ?:
		       cuda.cuKernelGetFunction(function, kernel);
}

int cuda_kernel_load(void *context, const void *image, const char *name, void **kernel)
{
	return cuda_check(cuda_in(context, load_function(image, name, kernel)), "cannot load %s",
			  name);
}

int cuda_drain(void *context)
{
	return cuda_check(cuda_in(context, cuda.cuCtxSynchronize()), "the GPU has failed");
}

bool cuda_kernel_starts_early(void *context, void *kernel)
{
	int built_for = 0;

	return !cuda_in(context,
			cuda.cuFuncGetAttribute(&built_for, CUDA_KERNEL_BUILT_FOR, kernel)) &&
	       built_for >= FIRST_EARLY_ARCH;
}

static int launch_on(void *stream, const struct gpu_launch *launch)
{
	struct cuda_launch_option early = { .which = CUDA_LAUNCH_EARLY, .value = 1 };
	const struct cuda_launch described = { .grid = { launch->blocks, 1, 1 },
					       .block = { launch->threads, 1, 1 },
					       .stream = stream,
					       .options = &early,
					       .nr_options = launch->is_early };
	void *arguments[] = { launch->parameter };

	return cuda.cuLaunchKernelEx(&described, launch->kernel, arguments, NULL);
}

int cuda_stream_launch(void *context, void *stream, const struct gpu_launch *launch)
{
	return cuda_check(cuda_quickly_in(context, launch_on(stream, launch)),
			  "cannot launch on stream %p, which must be of the hub's GPU", stream);
}

int cuda_stream_zero(void *context, void *stream, void *address, size_t length)
{
	int result = cuda_in(context, cuda.cuMemsetD8Async((uintptr_t)address, 0, length, stream));

	return cuda_check(result, "cannot zero %zu bytes of GPU memory", length);
}

int cuda_stream_await(void *context, void *stream, uint64_t *word, uint64_t value)
{
	int result = cuda_in(context, cuda.cuStreamWaitValue64(stream, (uintptr_t)word, value, 0));

	return cuda_check(result, "cannot make a CUDA stream wait for host memory");
}

static int identify(void *stream, void **graph, uint64_t *id)
{
	unsigned long long number = 0;
	int status = 0;
	int result = cuda.cuStreamGetCaptureInfo(stream, &status, NULL, graph, NULL, NULL);

	if (result || status == CUDA_CAPTURE_ACTIVE)
		return result;
	*graph = NULL;
	/* In a capture that is broken already, the launch will say so. */
	if (status || !id)
		return 0;
	result = cuda.cuStreamGetId(stream, &number);
	*id = number;
	return result;
}

int cuda_stream_identify(void *context, void *stream, void **graph, uint64_t *id)
{
	return cuda_check(cuda_quickly_in(context, identify(stream, graph, id)),
			  "cannot use CUDA stream %p", stream);
}

int cuda_capture_begin(void *context, void *stream)
{
	return cuda_check(cuda_in(context, cuda.cuStreamBeginCapture(stream, CUDA_CAPTURE_RELAXED)),
			  "cannot build a CUDA graph");
}

static int add_captured(void *stream, void *graph, const void *after, size_t nr_after, void **node)
{
	void *child;
	int result = cuda.cuStreamEndCapture(stream, &child);

	if (result)
		return result;
	if (graph)
		result = cuda.cuGraphAddChildGraphNode(node, graph, after, nr_after, child);
	cuda.cuGraphDestroy(child);
	return result;
}

int cuda_capture_end(void *context, void *stream, void *graph, const void *after, size_t nr_after,
		     void **node)
{
	int result = cuda_in(context, add_captured(stream, graph, after, nr_after, node));

	return graph ? cuda_check(result, "cannot add a node to CUDA graph %p", graph) : 0;
}

int cuda_graph_hold(void *context, void *graph, void (*release)(void *arg), void *arg)
{
	void *object;
	int result = cuda_in(
		context, cuda.cuUserObjectCreate(&object, arg, release, 1, CUDA_OBJECT_NO_SYNC));

	if (result) {
		release(arg);
	} else {
		result = cuda_in(context,
				 cuda.cuGraphRetainUserObject(graph, object, 1, CUDA_OBJECT_MOVE));
		if (result)
			cuda_in(context, cuda.cuUserObjectRelease(object, 1));
	}
	return cuda_check(result, "cannot tie a transfer to CUDA graph %p", graph);
}
