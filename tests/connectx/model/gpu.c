// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Reaching GPU memory. The CPU cannot map it, so the model copies through a pinned buffer of its
 * own. Like a NIC, it must not wait for the program's streams or kernels. So it has its own stream,
 * runs no kernel, and allocates as soon as a GPU is in use, before anything can be spinning there.
 */
#include <inttypes.h>
#include <sched.h>
#include <sys/stat.h>

#include "connectx/model/model.h"
#include "cuda_double/api.h"

#define MAX_GPUS 16
/* A dma-buf is registered soon after it is made. */
#define EXPORTS_KEPT 256
#define COPY_TIMEOUT_S 20

struct gpu {
	void *context, *stream, *bounce;
};

struct dmabuf {
	int fd;
	ino_t inode;
	uint64_t at, length;
};

static struct cuda_driver driver;
/* NULL with the real driver. */
static const struct cuda_double_controls *double_controls;
static bool has_driver;
static struct gpu gpus[MAX_GPUS];

/* Guards the two below. */
static pthread_mutex_t exports_lock = PTHREAD_MUTEX_INITIALIZER;
static struct dmabuf exports[EXPORTS_KEPT];
static unsigned int export_count;

#define MUST(call) must(driver.call, #call)

static void must(int result, const char *call)
{
	const char *text = NULL;

	if (!result)
		return;
	driver.cuGetErrorString(result, &text);
	fault("the model's own %s failed with %d: %s", call, result, text ?: "?");
}

static ino_t inode_of(int fd)
{
	struct stat file;

	return fstat(fd, &file) ? 0 : file.st_ino;
}

static int export_and_note(void *fd, uint64_t at, size_t length, int type, uint64_t flags)
{
	int result = driver.cuMemGetHandleForAddressRange(fd, at, length, type, flags);

	if (result)
		return result;
	pthread_mutex_lock(&exports_lock);
	exports[export_count++ % EXPORTS_KEPT] =
		(struct dmabuf){ *(int *)fd, inode_of(*(int *)fd), at, length };
	pthread_mutex_unlock(&exports_lock);
	return 0;
}

bool gpu_find_export(int fd, struct connectx_gpu_region *region)
{
	ino_t inode = inode_of(fd);
	bool found = false;

	pthread_mutex_lock(&exports_lock);
	for (unsigned int age = 1; !found && age <= min_u64(export_count, EXPORTS_KEPT); age++) {
		const struct dmabuf *dmabuf = &exports[(export_count - age) % EXPORTS_KEPT];

		found = dmabuf->fd == fd && dmabuf->inode == inode;
		region->exported_at = dmabuf->at;
		region->exported_length = dmabuf->length;
	}
	pthread_mutex_unlock(&exports_lock);
	return found;
}

#define FIND(name, suffix, parameters) driver.name = find(library, #name #suffix);

void *gpu_watch_symbol(void *library, const char *name, void *(*find)(void *, const char *))
{
	void *found = find(library, name);

	if (!found || strcmp(name, "cuMemGetHandleForAddressRange") != 0)
		return found;
	if (!load_acquire(&has_driver)) {
		CUDA_FUNCTIONS(FIND)
		double_controls = find(library, "cuda_double_controls");
		store_release(&has_driver, true);
	}
	return export_and_note;
}

/* Another thread's capture of a graph would otherwise forbid our calls, and be broken by them. */
static int enter(const struct gpu *gpu)
{
	int mode = CUDA_CAPTURE_RELAXED;

	MUST(cuThreadExchangeStreamCaptureMode(&mode));
	MUST(cuCtxPushCurrent(gpu->context));
	return mode;
}

static void leave(int mode)
{
	void *context;

	MUST(cuCtxPopCurrent(&context));
	MUST(cuThreadExchangeStreamCaptureMode(&mode));
}

static struct gpu *open_gpu(int ordinal)
{
	struct gpu *gpu = &gpus[ordinal];
	int mode, least, greatest;

	if (gpu->context)
		return gpu;
	MUST(cuDevicePrimaryCtxRetain(&gpu->context, ordinal));
	mode = enter(gpu);
	MUST(cuCtxGetStreamPriorityRange(&least, &greatest));
	MUST(cuStreamCreateWithPriority(&gpu->stream, CUDA_STREAM_NON_BLOCKING, greatest));
	if (double_controls)
		double_controls->give_to_nic(gpu->stream);
	MUST(cuMemHostAlloc(&gpu->bounce, PACKET_BYTES, 0));
	leave(mode);
	return gpu;
}

void gpu_prepare(void)
{
	unsigned int flags;
	int count, active;

	if (!load_acquire(&has_driver) || connectx_controls.passive ||
	    driver.cuDeviceGetCount(&count))
		return;
	for (int ordinal = 0; ordinal < count && ordinal < MAX_GPUS; ordinal++)
		if (!driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) && active)
			open_gpu(ordinal);
}

/* 0 if the driver does not know the address. */
static uint64_t attribute(uint64_t at, int which)
{
	uint64_t value = 0;
	void *place = &value;

	if (!load_acquire(&has_driver) || driver.cuPointerGetAttributes(1, &which, &place, at))
		return 0;
	return value;
}

enum gpu_memory gpu_classify(uint64_t at)
{
	uint64_t type = attribute(at, CUDA_POINTER_TYPE);

	if (!type || attribute(at, CUDA_POINTER_MANAGED))
		return NOT_CUDA;
	return type == CUDA_TYPE_DEVICE ? CUDA_ON_GPU : CUDA_ON_HOST;
}

void gpu_attach(struct mr *mr)
{
	uint64_t ordinal = attribute(mr->at, CUDA_POINTER_GPU);

	if (ordinal >= MAX_GPUS)
		fault("the memory at %#" PRIx64 " is on GPU %" PRId64, mr->at, ordinal);
	mr->gpu = open_gpu(ordinal);
}

static void copy(const struct mr *mr, uint64_t at, size_t length, bool to_gpu)
{
	uint64_t deadline = clock_ns() + COPY_TIMEOUT_S * NS_PER_S;
	const struct gpu *gpu = mr->gpu;
	uint64_t bounce = (uintptr_t)gpu->bounce;
	int result, mode = enter(gpu);

	if (gpu_classify(at) != CUDA_ON_GPU)
		fault("the GPU memory at %#" PRIx64
		      " was freed, but its registration is still in use",
		      at);
	MUST(cuMemcpyAsync(to_gpu ? at : bounce, to_gpu ? bounce : at, length, gpu->stream));
	while ((result = driver.cuStreamQuery(gpu->stream)) == CUDA_NOT_READY) {
		if (clock_ns() > deadline)
			fault("the model's copy of %zu bytes %s the GPU has waited %d s behind other work",
			      length, to_gpu ? "to" : "from", COPY_TIMEOUT_S);
		sched_yield();
	}
	must(result, "copy");
	leave(mode);
}

void gpu_read(const struct mr *mr, uint64_t at, void *to, size_t length)
{
	copy(mr, at, length, false);
	memcpy(to, mr->gpu->bounce, length);
	connectx_controls.gpu_bytes_read += length;
}

void gpu_write(const struct mr *mr, uint64_t at, const void *from, size_t length)
{
	memcpy(mr->gpu->bounce, from, length);
	copy(mr, at, length, true);
	connectx_controls.gpu_bytes_written += length;
}

void gpu_forget(void)
{
	memset(gpus, 0, sizeof(gpus));
	pthread_mutex_init(&exports_lock, NULL);
}
