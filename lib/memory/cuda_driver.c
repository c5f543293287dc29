// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* CUDA's accelerator table: loading the driver, its GPUs and their contexts. */
#include <dlfcn.h>
#include <stdio.h>

#include "memory/cuda.h"

#define DRIVER_FILE "libcuda.so.1"
#define MAX_GPUS 256

struct cuda_driver cuda;

/* Each holds one reference on a primary context. */
static void *primary_contexts[MAX_GPUS];

const char *cuda_describe(int result)
{
	static __thread char text[160];
	const char *meaning = NULL;

	cuda.cuGetErrorString(result, &meaning);
	snprintf(text, sizeof(text), "%s (CUDA error %d)", meaning ? meaning : "unknown", result);
	return text;
}

int cuda_enter(void *context, int *capture_mode)
{
	int result = cuda.cuCtxPushCurrent(context);

	*capture_mode = CUDA_CAPTURE_RELAXED;
	if (!result)
		cuda.cuThreadExchangeStreamCaptureMode(capture_mode);
	return result;
}

void cuda_leave(int capture_mode)
{
	void *context;

	cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
	cuda.cuCtxPopCurrent(&context);
}

int cuda_primary_context(int gpu, void **context)
{
	void *held, *retained;
	int error;

	if (gpu < 0 || gpu >= MAX_GPUS)
		return fail(-ENODEV, "GPU %d is past the %d that Shunt can use", gpu, MAX_GPUS);
	held = load_acquire(&primary_contexts[gpu]);
	if (held) {
		*context = held;
		return 0;
	}
	error = cuda_check(cuda.cuDevicePrimaryCtxRetain(&retained, gpu), "cannot open GPU %d",
			   gpu);
	if (error)
		return error;
	/* Threads that race here get the same context. */
	if (__atomic_exchange_n(&primary_contexts[gpu], retained, __ATOMIC_ACQ_REL))
		cuda.cuDevicePrimaryCtxRelease(gpu);
	*context = retained;
	return 0;
}

static void cuda_close_all(void)
{
	cuda_unprepare();
	for (int gpu = 0; gpu < MAX_GPUS; gpu++)
		if (__atomic_exchange_n(&primary_contexts[gpu], NULL, __ATOMIC_ACQ_REL))
			cuda.cuDevicePrimaryCtxRelease(gpu);
}

static int find_gpu(int gpu)
{
	int count = 0, result = cuda.cuInit(0);

	if (!result)
		result = cuda.cuDeviceGetCount(&count);
	if (result)
		return fail(-ENODEV, "no GPU: the CUDA driver does not start: %s",
			    cuda_describe(result));
	if (gpu < 0 || gpu >= count)
		return fail(-ENODEV, "there is no GPU %d: this process sees %d", gpu, count);
	return 0;
}

static int cuda_query(int gpu, struct shunt_gpu_info *info)
{
	int result, error = find_gpu(gpu);
	size_t bytes = 0;

	if (error)
		return error;
	result = cuda.cuDeviceGetName(info->name, sizeof(info->name), gpu);
	if (!result)
		result = cuda.cuDeviceGetPCIBusId(info->bus_id, sizeof(info->bus_id), gpu);
	if (!result)
		result = cuda.cuDeviceGetUuid(info->uuid, gpu);
	if (!result)
		result = cuda.cuDeviceTotalMem(&bytes, gpu);
	info->memory_bytes = bytes;
	return cuda_check(result, "cannot describe GPU %d", gpu);
}

static int cuda_current(void)
{
	void *context = NULL;
	int gpu;

	return cuda.cuCtxGetCurrent(&context) || !context || cuda.cuCtxGetDevice(&gpu) ? -1 : gpu;
}

static int cuda_open(int gpu, struct memory_place *place)
{
	int error = find_gpu(gpu);

	*place = (struct memory_place){ .gpu = gpu, .kind = SHUNT_MEMORY_DEVICE };
	return error ? error : cuda_primary_context(gpu, &place->context);
}

static const struct accelerator cuda_accelerator = {
	.inspect = cuda_inspect,
	.current = cuda_current,
	.query = cuda_query,
	.open = cuda_open,
	.prepare = cuda_prepare,
	.close_all = cuda_close_all,
	.alloc = cuda_alloc,
	.free = cuda_free,
	.share = cuda_share,
	.dmabuf = cuda_dmabuf,
	.check_flushable = cuda_check_flushable,
	.flush_writes = cuda_flush_writes,
	.map = cuda_map,
	.unmap = cuda_unmap,
	.reach = cuda_reach,
	.stream_create = cuda_stream_create,
	.stream_destroy = cuda_stream_destroy,
	.stream_copy = cuda_stream_copy,
	.stream_store = cuda_stream_store,
	.stream_copy_and_store = cuda_stream_copy_and_store,
	.has_kernels = cuda_has_kernels,
	.stream_copy_table = cuda_stream_copy_table,
	.stream_atomic = cuda_stream_atomic,
	.stream_test = cuda_stream_test,
	.stream_wait = cuda_stream_wait,
	.event_create = cuda_event_create,
	.event_destroy = cuda_event_destroy,
	.event_record = cuda_event_record,
	.event_test = cuda_event_test,
	.snapshot = cuda_snapshot,
	.current_place = cuda_current_place,
	.traits = cuda_traits,
	.kernel_load = cuda_kernel_load,
	.drain = cuda_drain,
	.kernel_starts_early = cuda_kernel_starts_early,
	.stream_launch = cuda_stream_launch,
	.stream_zero = cuda_stream_zero,
	.stream_await = cuda_stream_await,
	.stream_identify = cuda_stream_identify,
	.capture_begin = cuda_capture_begin,
	.capture_end = cuda_capture_end,
	.graph_hold = cuda_graph_hold,
};

#define SYMBOL(name, suffix, parameters) { #name #suffix, (void **)&cuda.name },

const struct accelerator *cuda_load(char *why, size_t size)
{
	static const struct {
		const char *name;
		void **pointer;
	} symbols[] = { CUDA_FUNCTIONS(SYMBOL) };
	void *library = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);

	if (!library) {
		snprintf(why, size, "no CUDA driver is installed (%s)", dlerror());
		return NULL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		void *function = dlsym(library, symbols[i].name);

		if (!function) {
			snprintf(why, size, "%s lacks %s; install a driver for CUDA 12 or later",
				 DRIVER_FILE, symbols[i].name);
			log_warn("GPU buffers cannot be used: %s", why);
			dlclose(library);
			return NULL;
		}
		*symbols[i].pointer = function;
	}
	return &cuda_accelerator;
}
