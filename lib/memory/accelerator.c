// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding the GPU driver, and asking it what a buffer is. */
#include "memory/accelerator.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "memory/known_host.h"
#include "util/log.h"
#include "util/sized.h"

const struct accelerator *accelerator;
bool memory_has_accelerator;

/* Guards the rest. It is held across driver calls, so a child renews it and fork() ignores it. */
static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int attached;
static bool searched;
static char why_none[256];

static void renew_lock_in_child(void)
{
	pthread_mutex_init(&attach_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, renew_lock_in_child);
}

static void search_once(void)
{
	if (searched)
		return;
	accelerator = cuda_load(why_none, sizeof(why_none));
	if (accelerator) {
		known_host_survey();
		store_release(&memory_has_accelerator, true);
	} else {
		log_info("no GPU support: %s", why_none);
	}
	searched = true;
}

void memory_attach(void)
{
	pthread_mutex_lock(&attach_lock);
	search_once();
	attached++;
	pthread_mutex_unlock(&attach_lock);
}

void memory_detach(void)
{
	pthread_mutex_lock(&attach_lock);
	if (attached && !--attached && accelerator)
		accelerator->close_all();
	pthread_mutex_unlock(&attach_lock);
}

void memory_prepare_gpu(const struct memory_place *place)
{
	if (!load_acquire(&memory_has_accelerator))
		return;
	pthread_mutex_lock(&attach_lock);
	accelerator->prepare(place ? place->context : NULL);
	pthread_mutex_unlock(&attach_lock);
}

int memory_current_gpu(void)
{
	return load_acquire(&memory_has_accelerator) ? accelerator->current() : -1;
}

int accelerator_require(void)
{
	if (load_acquire(&memory_has_accelerator))
		return 0;
	pthread_mutex_lock(&attach_lock);
	search_once();
	pthread_mutex_unlock(&attach_lock);
	return accelerator ? 0 : fail(-ENODEV, "no GPU: %s", why_none);
}

int shunt_gpu_query(int gpu, struct shunt_gpu_info *info)
{
	struct shunt_gpu_info ours = {};
	int error = log_configure();

	if (!error)
		error = accelerator_require();
	if (!error)
		error = accelerator->query(gpu, &ours);
	return error ? error : sized_write(info, &ours, shunt_gpu_info);
}

int memory_identify(const void *address, struct memory_identity *identity)
{
	struct gpu_allocation allocation;
	int error = accelerator->inspect(address, &allocation);

	if (error)
		return error;
	if (!memory_on_gpu(&allocation.place))
		return fail(-EFAULT, "the GPU buffer at %p has been freed", address);
	*identity = (struct memory_identity){ allocation.base, allocation.length, allocation.id };
	return 0;
}

int memory_identify_range(const void *address, size_t length, struct memory_identity *identity)
{
	int count = 1, error = memory_identify(address, identity);

	while (!error && identity->base + identity->length < (const char *)address + length) {
		struct memory_identity next;

		error = memory_identify(identity->base + identity->length, &next);
		if (error)
			break;
		/* Each step can be undone, so a change to any one chunk changes the result. */
		identity->id =
			(identity->id ^ identity->id >> 32) * 0x9e3779b97f4a7c15ull + next.id;
		identity->length = next.base + next.length - identity->base;
		count++;
	}
	return error ?: count;
}

/* The bytes from `address` to the end of its allocation, or at least `wanted`. */
static size_t bytes_available(struct gpu_allocation *allocation, const char *address, size_t wanted)
{
	for (;;) {
		char *end = allocation->base + allocation->length;

		if ((size_t)(end - address) >= wanted || !allocation->chunked ||
		    accelerator->inspect(end, allocation) || !allocation->chunked)
			return end - address;
	}
}

int memory_classify(const void *address, size_t length, struct memory_place *place)
{
	struct memory_place found = { .kind = SHUNT_MEMORY_HOST };
	struct gpu_allocation allocation;
	size_t available = length;

	if (load_acquire(&memory_has_accelerator)) {
		int error = accelerator->inspect(address, &allocation);

		/* An empty buffer may point anywhere, such as just past the last chunk. */
		if (error && length)
			return error;
		if (!error && allocation.place.kind != SHUNT_MEMORY_HOST) {
			found = allocation.place;
			available = bytes_available(&allocation, address, length);
		}
	}
	if (available < length) {
		if (memory_on_gpu(&found))
			return fail(-EFAULT, "the GPU buffer at %p ends after %zu bytes, not %zu",
				    address, available, length);
		/* Pinned in part. */
		found = (struct memory_place){ .kind = SHUNT_MEMORY_HOST };
	}
	*place = found;
	return 0;
}

int memory_dmabuf(const struct memory_place *place, const void *address, size_t length,
		  uint64_t *offset)
{
	size_t page = sysconf(_SC_PAGESIZE), lead = (uintptr_t)address % page;
	int fd = accelerator->dmabuf(place->context, (uintptr_t)address - lead,
				     align_up(lead + length, page));

	if (fd >= 0)
		*offset = lead;
	return fd;
}

int memory_check_flushable(const struct memory_place *place)
{
	return place->kind == SHUNT_MEMORY_DEVICE ? accelerator->check_flushable(place->gpu) : 0;
}

int memory_flush_writes(const struct memory_place *place)
{
	return place->kind == SHUNT_MEMORY_DEVICE ? accelerator->flush_writes(place) : 0;
}
