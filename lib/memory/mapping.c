// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Mapping the regions of peers. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "memory/accelerator.h"
#include "memory/region.h"
#include "util/log.h"
#include "util/memfd.h"

struct mapping {
	struct memory_mapping public;
	size_t length;
	void *context;
	/* SHARE_NONE if `base` is the owner's own address, and there is nothing to undo. */
	enum share_method method;
	/* For SHARE_GPU_HANDLE: on `ipc_mappings`, and where its owner has it. */
	struct list_head link;
	uint64_t origin, address;
};

/* Guards the list and its entries. It is held across driver calls, so fork() ignores it. */
static pthread_mutex_t ipc_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list_head ipc_mappings = { &ipc_mappings, &ipc_mappings };

static void forget_mappings_in_child(void)
{
	pthread_mutex_init(&ipc_lock, NULL);
	while (!list_empty(&ipc_mappings))
		list_del_init(ipc_mappings.next);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_mappings_in_child);
}

static void close_ipc(struct mapping *mapping)
{
	if (list_empty(&mapping->link))
		return;
	list_del_init(&mapping->link);
	accelerator->unmap(mapping->context, SHARE_GPU_HANDLE, mapping->public.base,
			   mapping->length);
}

/* Whether the handle's memory has taken the place of the mapping's, which must have been freed. */
static bool displaces(const struct memory_handle *handle, const struct mapping *mapping)
{
	if (handle->origin != mapping->origin ||
	    (handle->address == mapping->address && handle->length == mapping->length))
		return false;
	return handle->address - mapping->address < mapping->length ||
	       mapping->address - handle->address < handle->length;
}

/*
 * Small allocations share a block, and the driver will not open one that overlaps another that
 * is still open. Word that the old one is freed may come later, or to another worker.
 */
static int open_ipc(const struct memory_handle *handle, const struct memory_place *user,
		    struct mapping *mapping)
{
	struct mapping *other, *next;
	int error;

	mapping->origin = handle->origin;
	mapping->address = handle->address;
	pthread_mutex_lock(&ipc_lock);
	list_for_each_entry_safe(other, next, &ipc_mappings, link)
		if (displaces(handle, other))
			close_ipc(other);
	error = accelerator->map(handle, -1, user, (void **)&mapping->public.base);
	if (!error)
		list_add_tail(&mapping->link, &ipc_mappings);
	pthread_mutex_unlock(&ipc_lock);
	return error;
}

static int check_handle(const struct memory_handle *handle, int fd)
{
	bool on_host = handle->kind == SHUNT_MEMORY_HOST && handle->method == SHARE_MEMFD;
	bool on_gpu =
		handle->kind == SHUNT_MEMORY_DEVICE &&
		(handle->method == SHARE_GPU_HANDLE || handle->method == SHARE_GPU_DESCRIPTOR);

	if ((!on_host && !on_gpu) || !handle->length)
		return fail(-EPROTO, "the peer offers %llu bytes of kind %u by method %u",
			    (unsigned long long)handle->length, handle->kind, handle->method);
	if (fd < 0 && handle->method != SHARE_GPU_HANDLE)
		return fail(-EPROTO, "the peer's memory came without its descriptor");
	return 0;
}

static int check_user(const struct memory_place *user)
{
	if (user && user->context)
		return 0;
	return fail(-ENOTSUP, "a peer's GPU memory can be mapped only for a GPU buffer");
}

static int open_handle(const struct memory_handle *handle, int fd, const struct memory_place *user,
		       struct mapping *mapping)
{
	void **base = (void **)&mapping->public.base;
	int error = check_handle(handle, fd);

	if (error)
		return error;
	mapping->length = handle->length;
	mapping->method = handle->method;
	if (handle->method == SHARE_MEMFD)
		return sealed_memfd_map(fd, handle->length, base);
	error = check_user(user);
	if (error)
		return error;
	mapping->context = user->context;
	if (handle->method == SHARE_GPU_HANDLE)
		return open_ipc(handle, user, mapping);
	return accelerator->map(handle, fd, user, base);
}

/*
 * Memory with a descriptor is mapped a second time, so that the mapping outlives its owner's as
 * it would in another process. A process cannot open its own IPC handles.
 */
static int open_own(const struct memory_handle *handle, const struct memory_place *user,
		    struct mapping *mapping)
{
	struct region *region = region_find(handle->id);
	const struct memory_handle *own;
	int error;

	if (!region)
		return fail(-ESTALE, "the peer's memory has been freed");
	own = &region->public.handle;
	if (own->length != handle->length || own->kind != handle->kind) {
		error = fail(-EPROTO, "the peer's handle does not describe its memory");
	} else if (own->method == SHARE_GPU_HANDLE) {
		mapping->public.base = region->public.base;
		error = check_user(user);
		if (!error)
			error = accelerator->reach(user, &region->place);
	} else {
		error = open_handle(own, region->public.fd, user, mapping);
	}
	memory_region_put(&region->public);
	return error;
}

int memory_map(const struct memory_handle *handle, int fd, bool same_process,
	       const struct memory_place *user, struct memory_mapping **mapping)
{
	struct mapping *made = calloc(1, sizeof(*made));
	int error;

	if (!made)
		return fail(-ENOMEM, "out of memory for a mapping's record");
	error = same_process ? open_own(handle, user, made) : open_handle(handle, fd, user, made);
	if (error)
		free(made);
	else
		*mapping = &made->public;
	return error;
}

void memory_unmap(struct memory_mapping *mapping)
{
	struct mapping *whole = container_of(mapping, struct mapping, public);

	if (whole->method == SHARE_MEMFD) {
		munmap(mapping->base, whole->length);
	} else if (whole->method == SHARE_GPU_DESCRIPTOR) {
		accelerator->unmap(whole->context, whole->method, mapping->base, whole->length);
	} else if (whole->method == SHARE_GPU_HANDLE) {
		pthread_mutex_lock(&ipc_lock);
		close_ipc(whole);
		pthread_mutex_unlock(&ipc_lock);
	}
	free(whole);
}
