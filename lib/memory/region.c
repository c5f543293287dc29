// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The memory that this process has allocated or exported.
 *
 * An export of GPU memory lasts only while someone holds it, since its descriptor would keep the
 * memory alive after the user has freed it. It is found by the driver's id for the allocation,
 * never by address, so it cannot be taken for a later allocation at the same place.
 */
#include "memory/region.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "memory/accelerator.h"
#include "memory/host_memory.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/secret.h"

/* GPU exports may use one in this many of the process's descriptors. */
#define DESCRIPTOR_SHARE 2

/* Guards the rest, and every region's `references`. No driver is called under it. */
static pthread_mutex_t region_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list_head regions = { &regions, &regions };
/* Search trees: memory_alloc()'s by address, and GPU exports by allocation id. */
static void *allocations, *gpu_exports;
static unsigned int gpu_descriptors;
static uint64_t last_id;
/* For handles. Chosen at the first export, which a process with a GPU makes after any fork(). */
static uint64_t origin;

static void lock_regions(void)
{
	pthread_mutex_lock(&region_lock);
}

static void unlock_regions(void)
{
	pthread_mutex_unlock(&region_lock);
}

static void keep_region(void *region)
{
}

/* The child keeps the mappings, but their descriptors are closed and it exports none of them. */
static void forget_regions_in_child(void)
{
	tdestroy(allocations, keep_region);
	tdestroy(gpu_exports, keep_region);
	allocations = NULL;
	gpu_exports = NULL;
	gpu_descriptors = 0;
	while (!list_empty(&regions))
		list_del_init(regions.next);
	unlock_regions();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock_regions, unlock_regions, forget_regions_in_child);
}

/* Regions that overlap are equal. */
static int compare_addresses(const void *a, const void *b)
{
	const struct memory_region *left = a, *right = b;

	if ((uintptr_t)left->base + left->handle.length <= (uintptr_t)right->base)
		return -1;
	return (uintptr_t)right->base + right->handle.length <= (uintptr_t)left->base;
}

static int compare_allocation_ids(const void *a, const void *b)
{
	const struct region *left = a, *right = b;

	return (left->allocation_id > right->allocation_id) -
	       (left->allocation_id < right->allocation_id);
}

static struct region *allocation_at(const void *address)
{
	struct memory_region key = { .base = (char *)address, .handle.length = 1 };
	struct region **node = tfind(&key, &allocations, compare_addresses);

	return node ? *node : NULL;
}

static bool holds_gpu_descriptor(const struct region *region)
{
	return region->public.handle.method == SHARE_GPU_DESCRIPTOR;
}

/*
 * Enters a new region in a tree, and returns it. If an equal one is there, gets and returns that.
 * NULL if memory has run out.
 */
static struct region *publish(struct region *region, void **tree,
			      int (*compare)(const void *, const void *))
{
	struct region **node, *entered = NULL;

	lock_regions();
	node = tsearch(region, tree, compare);
	if (node) {
		entered = *node;
		entered->references++;
	}
	if (entered == region) {
		region->public.handle.id = ++last_id;
		list_add_tail(&region->link, &regions);
		gpu_descriptors += holds_gpu_descriptor(region);
	}
	unlock_regions();
	return entered;
}

static void destroy_region(struct region *region)
{
	fd_close(region->public.fd);
	free(region);
}

void memory_region_put(struct memory_region *region)
{
	struct region *whole = container_of(region, struct region, public);
	bool last;

	lock_regions();
	/* One that is on no list was inherited, and its descriptor's number is no longer its own.
	 */
	last = !--whole->references && !list_empty(&whole->link);
	if (last) {
		list_del(&whole->link);
		gpu_descriptors -= holds_gpu_descriptor(whole);
		if (!whole->allocated)
			tdelete(whole, &gpu_exports, compare_allocation_ids);
	}
	unlock_regions();
	if (last)
		destroy_region(whole);
}

struct region *region_find(uint64_t id)
{
	struct region *region, *found = NULL;

	lock_regions();
	list_for_each_entry(region, &regions, link) {
		if (region->public.handle.id == id) {
			found = region;
			found->references++;
			break;
		}
	}
	unlock_regions();
	return found;
}

bool memory_region_stale(struct memory_region *region)
{
	struct region *whole = container_of(region, struct region, public);
	struct gpu_allocation now;

	if (whole->allocated)
		return READ_ONCE(whole->freed);
	return accelerator->inspect(region->base, &now) || now.id != whole->allocation_id;
}

static int create_memory(struct region *region, enum shunt_memory_kind kind, int gpu, size_t length)
{
	void *base = NULL;
	int error;

	region->public.fd = -1;
	if (kind == SHUNT_MEMORY_HOST) {
		region->public.fd = host_memory_create(&length, &base);
		region->public.handle.method = SHARE_MEMFD;
		error = region->public.fd < 0 ? region->public.fd : 0;
	} else {
		/* It is exported like the user's own, and so has no descriptor until then. */
		error = accelerator_require();
		if (!error)
			error = accelerator->open(gpu, &region->place);
		if (!error)
			error = accelerator->alloc(&region->place, &length, &base);
	}
	region->public.base = base;
	region->public.handle.length = length;
	region->public.handle.kind = kind;
	return error;
}

static void discard_memory(struct region *region)
{
	struct memory_region *memory = &region->public;

	if (memory->handle.kind == SHUNT_MEMORY_HOST)
		host_memory_discard(memory->fd, memory->base, memory->handle.length);
	else
		accelerator->free(&region->place, memory->base, memory->handle.length);
}

int memory_alloc(void *owner, enum shunt_memory_kind kind, int gpu, size_t length, void **address)
{
	struct region *region;
	int error;

	if (kind != SHUNT_MEMORY_HOST && kind != SHUNT_MEMORY_DEVICE)
		return fail(-EINVAL,
			    "cannot allocate memory of kind %d; use SHUNT_MEMORY_HOST or _DEVICE",
			    kind);
	if (!length)
		return fail(-EINVAL, "cannot allocate 0 bytes");
	region = calloc(1, sizeof(*region));
	if (!region)
		return fail(-ENOMEM, "out of memory for an allocation's record");
	region->owner = owner;
	region->allocated = true;
	error = create_memory(region, kind, gpu, length);
	if (!error && publish(region, &allocations, compare_addresses) != region) {
		discard_memory(region);
		error = fail(-ENOMEM, "no memory to record an allocation of %zu bytes", length);
	}
	if (error)
		destroy_region(region);
	else
		*address = region->public.base;
	return error;
}

/* Under the lock, so that of two threads that free it only one goes on to finish_free(). */
static void begin_free(struct region *region)
{
	tdelete(region, &allocations, compare_addresses);
	WRITE_ONCE(region->freed, true);
}

static void finish_free(struct region *region)
{
	discard_memory(region);
	memory_region_put(&region->public);
}

int memory_free(void *owner, void *address)
{
	struct region *region;

	lock_regions();
	region = allocation_at(address);
	if (region && region->public.base == address && region->owner == owner)
		begin_free(region);
	else
		region = NULL;
	unlock_regions();
	if (!region)
		return fail(-EINVAL,
			    "%p is not from shunt_alloc() on this context, or is already freed",
			    address);
	finish_free(region);
	return 0;
}

static struct region *begin_free_any(void *owner)
{
	struct region *region, *found = NULL;

	lock_regions();
	list_for_each_entry(region, &regions, link) {
		if (region->allocated && !region->freed && region->owner == owner) {
			found = region;
			begin_free(found);
			break;
		}
	}
	unlock_regions();
	return found;
}

void memory_free_all(void *owner)
{
	struct region *region;

	while ((region = begin_free_any(owner)))
		finish_free(region);
}

static int check_descriptor_budget(void)
{
	struct rlimit limit;
	unsigned int used;

	lock_regions();
	used = gpu_descriptors;
	unlock_regions();
	if (getrlimit(RLIMIT_NOFILE, &limit) || used < limit.rlim_cur / DESCRIPTOR_SHARE)
		return 0;
	return fail(-ENOTSUP,
		    "%u chunks of GPU memory are exported, the most that a limit of %llu "
		    "descriptors allows; raise `ulimit -n`",
		    used, (unsigned long long)limit.rlim_cur);
}

static int choose_origin(void)
{
	uint64_t unset = 0, chosen;
	int error;

	if (READ_ONCE(origin))
		return 0;
	error = random_bytes(&chosen, sizeof(chosen));
	if (!error)
		__atomic_compare_exchange_n(&origin, &unset, chosen | 1, false, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED);
	return error;
}

static int create_gpu_export(const struct gpu_allocation *allocation, struct region **made)
{
	int error = allocation->method == SHARE_GPU_DESCRIPTOR ? check_descriptor_budget() :
								 choose_origin();
	struct region *region;

	if (error)
		return error;
	region = calloc(1, sizeof(*region));
	if (!region)
		return fail(-ENOMEM, "out of memory for an export's record");
	region->place = allocation->place;
	region->allocation_id = allocation->id;
	region->public.base = allocation->base;
	region->public.fd = -1;
	region->public.handle.length = allocation->length;
	region->public.handle.kind = SHUNT_MEMORY_DEVICE;
	region->public.handle.method = allocation->method;
	if (allocation->method == SHARE_GPU_HANDLE) {
		region->public.handle.origin = READ_ONCE(origin);
		region->public.handle.address = (uintptr_t)allocation->base;
	}
	error = accelerator->share(allocation, &region->public.handle, &region->public.fd);
	*made = error ? NULL : publish(region, &gpu_exports, compare_allocation_ids);
	/* Another thread may have exported it meanwhile. */
	if (*made != region)
		destroy_region(region);
	if (!error && !*made)
		return fail(-ENOMEM, "out of memory for an export's record");
	return error;
}

static int export_gpu_memory(const void *address, struct region **region)
{
	struct gpu_allocation allocation;
	struct region key, **node;
	int error = accelerator->inspect(address, &allocation);

	if (error)
		return error;
	if (!memory_on_gpu(&allocation.place))
		return fail(-EFAULT, "the GPU buffer at %p has been freed", address);
	if (allocation.method == SHARE_NONE)
		return fail(-ENOTSUP, "%s", allocation.why_private);
	key.allocation_id = allocation.id;
	lock_regions();
	node = tfind(&key, &gpu_exports, compare_allocation_ids);
	if (node) {
		*region = *node;
		(*region)->references++;
	}
	unlock_regions();
	return node ? 0 : create_gpu_export(&allocation, region);
}

/* Every long send from malloc()'s memory fails here, so this writes no error text. */
static int export_host_memory(const void *address, struct region **region)
{
	lock_regions();
	*region = allocation_at(address);
	if (*region && (*region)->public.handle.kind == SHUNT_MEMORY_HOST)
		(*region)->references++;
	else
		*region = NULL;
	unlock_regions();
	return *region ? 0 : -ENOTSUP;
}

int memory_export(const struct memory_place *place, const void *address,
		  struct memory_region **region)
{
	struct region *found = NULL;
	int error = memory_on_gpu(place) ? export_gpu_memory(address, &found) :
					   export_host_memory(address, &found);

	if (!error)
		*region = &found->public;
	return error;
}
