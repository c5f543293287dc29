// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The double's GPUs and contexts, and the checks that open each call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_double/double.h"

#define STACK_DEPTH 8
#define UUID_BYTES 16
#define PROCESSORS 4

static const bool linked[GPU_COUNT][GPU_COUNT] = { { 1, 1, 0 }, { 1, 1, 0 }, { 0, 0, 1 } };

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
int driver_fault;

static bool initialised, inherited, is_mps_set, is_under_mps;
static struct context contexts[GPU_COUNT];
static int visible_count;
static unsigned int flush_count;
bool lacks_rdma;

static __thread struct context *stack[STACK_DEPTH];
static __thread int depth, capture_mode;

int driver_enter(enum needs needs)
{
	pthread_mutex_lock(&driver_lock);
	if (!initialised)
		return CUDA_NOT_INITIALISED;
	if (needs == NEEDS_INIT)
		return 0;
	if (!current_context() || !current_context()->references)
		return CUDA_INVALID_CONTEXT;
	if (needs == NEEDS_NO_CAPTURE && captures_break(capture_mode))
		return CUDA_CAPTURE_BAN;
	return driver_fault;
}

void driver_leave(const int *unused)
{
	pthread_mutex_unlock(&driver_lock);
}

struct context *current_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

struct context *context_of_ordinal(int ordinal)
{
	return ordinal >= 0 && ordinal < visible_count ? &contexts[ordinal] : NULL;
}

struct context *context_of_physical(int physical)
{
	for (int i = 0; i < visible_count; i++)
		if (contexts[i].physical == physical)
			return &contexts[i];
	return NULL;
}

bool gpus_linked(int physical, int other)
{
	return linked[physical][other];
}

/* A driver that has started is of no use to a child. */
static void stop_in_child(void)
{
	pthread_mutex_init(&driver_lock, NULL);
	initialised = false;
	inherited = true;
}

static void find_visible_gpus(void)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");

	for (list = list ? list : "0,1,2"; *list >= '0' && *list < '0' + GPU_COUNT; list += 2) {
		if (context_of_physical(*list - '0'))
			break;
		contexts[visible_count].ordinal = visible_count;
		contexts[visible_count++].physical = *list - '0';
		if (list[1] != ',')
			break;
	}
}

int cuInit(unsigned int flags)
{
	int result = inherited ? CUDA_NOT_INITIALISED : 0;

	pthread_mutex_lock(&driver_lock);
	if (!result && !initialised) {
		find_visible_gpus();
		initialised = visible_count;
		if (initialised)
			pthread_atfork(NULL, NULL, stop_in_child);
		else
			result = CUDA_NO_DEVICE;
	}
	pthread_mutex_unlock(&driver_lock);
	return result;
}

int cuGetErrorString(int result, const char **text)
{
	*text = result == CUDA_FIRST_FAULT ? "illegal access" : "refused by the test double";
	return 0;
}

#define ENTER_GPU(gpu)                \
	ENTER(NEEDS_INIT);            \
	if (!context_of_ordinal(gpu)) \
	return CUDA_INVALID_DEVICE

int cuDeviceGetCount(int *count)
{
	ENTER(NEEDS_INIT);
	*count = visible_count;
	return 0;
}

int cuDeviceGetName(char *name, int size, int gpu)
{
	ENTER_GPU(gpu);
	snprintf(name, size, "Test double %d", contexts[gpu].physical);
	return 0;
}

int cuDeviceGetPCIBusId(char *name, int size, int gpu)
{
	ENTER_GPU(gpu);
	snprintf(name, size, "0000:%02X:00.0", 0x10 + contexts[gpu].physical);
	return 0;
}

int cuDeviceGetUuid_v2(void *uuid, int gpu)
{
	ENTER_GPU(gpu);
	memset(uuid, 0xd0 + contexts[gpu].physical, UUID_BYTES);
	return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int gpu)
{
	ENTER_GPU(gpu);
	*bytes = GPU_BYTES;
	return 0;
}

static void set_mps(bool under_mps)
{
	pthread_mutex_lock(&driver_lock);
	is_mps_set = true;
	is_under_mps = under_mps;
	pthread_mutex_unlock(&driver_lock);
}

static bool under_mps(void)
{
	const char *setting = getenv("CUDA_DOUBLE_MPS");

	return is_mps_set ? is_under_mps : setting && !strcmp(setting, "1");
}

int cuDeviceGetAttribute(int *value, int which, int gpu)
{
	ENTER_GPU(gpu);
	if (which == CUDA_DEVICE_WRITE_ORDERING)
		*value = contexts[gpu].physical == GPU_COUNT - 1 ? CUDA_ORDERED_FOR_OWNER : 0;
	else if (which == CUDA_DEVICE_FLUSH_WAYS)
		*value = READ_ONCE(lacks_rdma) ? 0 : CUDA_FLUSH_BY_HOST;
	else if (which == CUDA_DEVICE_UNDER_MPS)
		*value = under_mps();
	else if (which == CUDA_DEVICE_PROCESSORS)
		*value = PROCESSORS;
	else
		return CUDA_INVALID_VALUE;
	return 0;
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
	ENTER(NEEDS_CONTEXT);
	WRITE_ONCE(flush_count, flush_count + 1);
	return target == CUDA_FLUSH_CURRENT_CONTEXT && scope == CUDA_FLUSH_TO_OWNER ?
		       0 :
		       CUDA_INVALID_VALUE;
}

int cuDeviceCanAccessPeer(int *can, int gpu, int peer)
{
	ENTER_GPU(gpu);
	if (!context_of_ordinal(peer))
		return CUDA_INVALID_DEVICE;
	*can = gpu != peer && gpus_linked(contexts[gpu].physical, contexts[peer].physical);
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int gpu)
{
	ENTER_GPU(gpu);
	contexts[gpu].references++;
	*context = &contexts[gpu];
	return 0;
}

int cuDevicePrimaryCtxRelease_v2(int gpu)
{
	ENTER_GPU(gpu);
	if (!contexts[gpu].references)
		return CUDA_INVALID_CONTEXT;
	contexts[gpu].references--;
	return 0;
}

int cuDevicePrimaryCtxGetState(int gpu, unsigned int *flags, int *active)
{
	ENTER_GPU(gpu);
	*flags = 0;
	*active = contexts[gpu].references > 0;
	return 0;
}

int cuCtxGetDevice(int *gpu)
{
	ENTER(NEEDS_INIT);
	if (!current_context())
		return CUDA_INVALID_CONTEXT;
	*gpu = current_context()->ordinal;
	return 0;
}

int cuCtxGetCurrent(void **context)
{
	ENTER(NEEDS_INIT);
	*context = current_context();
	return 0;
}

int cuCtxSetCurrent(void *context)
{
	ENTER(NEEDS_INIT);
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
	ENTER(NEEDS_INIT);
	if (!context || depth == STACK_DEPTH)
		return CUDA_INVALID_VALUE;
	stack[depth++] = context;
	return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
	ENTER(NEEDS_INIT);
	if (!depth)
		return CUDA_INVALID_CONTEXT;
	*context = stack[--depth];
	return 0;
}

int cuCtxEnablePeerAccess(void *peer, unsigned int flags)
{
	struct context *context = current_context(), *other = peer;

	ENTER(NEEDS_CONTEXT);
	if (other == context || !gpus_linked(context->physical, other->physical))
		return CUDA_NO_PEER_ACCESS;
	if (context->peers & 1u << other->physical)
		return CUDA_PEER_ALREADY_ENABLED;
	context->peers |= 1u << other->physical;
	return 0;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	ENTER(NEEDS_CONTEXT);
	*least = 0;
	*greatest = -1;
	return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	int before = capture_mode;

	capture_mode = *mode;
	*mode = before;
	return 0;
}

static unsigned int count_imports(void)
{
	return READ_ONCE(import_count);
}

static unsigned int count_flushes(void)
{
	return READ_ONCE(flush_count);
}

static void refuse_rdma(void)
{
	WRITE_ONCE(lacks_rdma, true);
}

EXPORTED const struct cuda_double_controls cuda_double_controls = {
	.pause = streams_pause,
	.fault = streams_fault,
	.refuse_stores = work_refuse_stores,
	.refuse_rdma = refuse_rdma,
	.copies = work_copies,
	.launches = work_launches,
	.imports = count_imports,
	.flushes = count_flushes,
	.launch = work_launch,
	.set_mps = set_mps,
	.give_to_nic = stream_give_to_nic,
};
