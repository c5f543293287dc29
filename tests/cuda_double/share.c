// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The double's two ways to share memory between processes: IPC handles, and VMM. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda_double/double.h"

unsigned int import_count;

static uint64_t inode_of(int fd)
{
	struct stat file;

	return fstat(fd, &file) ? 0 : file.st_ino;
}

int cuIpcGetMemHandle(struct cuda_ipc_handle *handle, uint64_t at)
{
	struct ipc_name name;
	struct range *range;

	ENTER(NEEDS_CONTEXT);
	range = range_at(&ranges, at);
	if (!range || range->kind != RANGE_PLAIN)
		return CUDA_INVALID_VALUE;
	name = (struct ipc_name){ getpid(), range->backing->fd, inode_of(range->backing->fd),
				  range->at, range->length };
	memset(handle, 0, sizeof(*handle));
	memcpy(handle, &name, sizeof(name));
	return 0;
}

static int check_import(const struct backing *backing)
{
	if (!context_of_physical(backing->physical))
		return CUDA_INVALID_DEVICE;
	WRITE_ONCE(import_count, import_count + 1);
	return 0;
}

static int open_ipc(const struct ipc_name *name, struct range **range)
{
	struct backing *backing;
	char path[64];
	int result;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", name->pid, name->fd);
	backing = backing_open(open(path, O_RDWR | O_CLOEXEC));
	if (!backing)
		return CUDA_INVALID_HANDLE;
	result = inode_of(backing->fd) == name->inode ? check_import(backing) : CUDA_INVALID_HANDLE;
	if (!result && !gpus_linked(current_context()->physical, backing->physical))
		result = CUDA_NO_PEER_ACCESS;
	if (result) {
		backing_put(backing);
		return result;
	}
	*range = range_add(RANGE_IPC, 0, backing->length, backing);
	if (!*range)
		return CUDA_OUT_OF_MEMORY;
	(*range)->name = *name;
	return 0;
}

/* The driver maps the block that small allocations share, and will not let two in it overlap. */
static bool clash_in_block(const struct ipc_name *a, const struct ipc_name *b)
{
	return a->pid == b->pid && a->length < CHUNK_UNIT && b->length < CHUNK_UNIT &&
	       a->at < b->at + b->length && b->at < a->at + a->length &&
	       (a->at != b->at || a->length != b->length);
}

int cuIpcOpenMemHandle_v2(uint64_t *at, struct cuda_ipc_handle handle, unsigned int flags)
{
	struct range *range, *found = NULL;
	struct ipc_name name;
	int result;

	ENTER(NEEDS_CONTEXT);
	memcpy(&name, &handle, sizeof(name));
	if (name.pid == getpid())
		return CUDA_INVALID_CONTEXT;
	list_for_each_entry(range, &ranges, link) {
		if (!range->opens || range->context != current_context())
			continue;
		if (range->name.inode == name.inode)
			found = range;
		else if (clash_in_block(&range->name, &name))
			return CUDA_ALREADY_MAPPED;
	}
	result = found ? 0 : open_ipc(&name, &found);
	if (result)
		return result;
	found->opens++;
	*at = found->at;
	return 0;
}

int cuIpcCloseMemHandle(uint64_t at)
{
	struct range *range;

	ENTER(NEEDS_CONTEXT);
	streams_wait_all();
	range = range_at(&ranges, at);
	if (!range || !range->opens || range->at != at)
		return CUDA_INVALID_VALUE;
	if (!--range->opens)
		range_remove(range);
	return 0;
}

int cuMemGetAllocationGranularity(size_t *bytes, const struct cuda_properties *properties,
				  int option)
{
	*bytes = CHUNK_UNIT;
	return 0;
}

int cuMemCreate(uint64_t *chunk, size_t length, const struct cuda_properties *properties,
		uint64_t flags)
{
	struct backing *backing;
	struct context *owner;

	ENTER(NEEDS_INIT);
	owner = context_of_ordinal(properties->location.gpu);
	if (!owner || !length || length % CHUNK_UNIT)
		return CUDA_INVALID_VALUE;
	if (properties->for_rdma && READ_ONCE(lacks_rdma))
		return CUDA_INVALID_DEVICE;
	backing = backing_create(owner->physical, length);
	if (!backing)
		return CUDA_OUT_OF_MEMORY;
	backing->exportable = properties->handle_types & CUDA_HANDLE_DESCRIPTOR;
	backing->refuses_rdma = !properties->for_rdma;
	*chunk = (uintptr_t)backing;
	return 0;
}

int cuMemRelease(uint64_t chunk)
{
	ENTER(NEEDS_INIT);
	backing_put((struct backing *)chunk);
	return 0;
}

int cuMemAddressReserve(uint64_t *at, size_t length, size_t alignment, uint64_t hint,
			uint64_t flags)
{
	struct range *range;

	ENTER(NEEDS_INIT);
	if (!length || length % CHUNK_UNIT)
		return CUDA_INVALID_VALUE;
	range = range_add(RANGE_RESERVED, 0, length, NULL);
	if (!range)
		return CUDA_OUT_OF_MEMORY;
	*at = range->at;
	return 0;
}

int cuMemAddressFree(uint64_t at, size_t length)
{
	struct range *range;

	ENTER(NEEDS_INIT);
	range = range_at(&reservations, at);
	if (!range || range->at != at || range->length != length || range_at(&ranges, at))
		return CUDA_INVALID_VALUE;
	range_remove(range);
	return 0;
}

int cuMemMap(uint64_t at, size_t length, size_t offset, uint64_t chunk, uint64_t flags)
{
	struct backing *backing = (struct backing *)chunk;
	struct range *outer;

	ENTER(NEEDS_INIT);
	if (offset || length != backing->length)
		return CUDA_NOT_SUPPORTED;
	outer = range_at(&reservations, at);
	if (!outer || !range_within(at - outer->at, length, outer->length) || range_at(&ranges, at))
		return CUDA_INVALID_VALUE;
	backing->references++;
	return range_add(RANGE_CHUNK, at, length, backing) ? 0 : CUDA_OUT_OF_MEMORY;
}

static struct range *chunk_at(uint64_t at)
{
	struct range *range = range_at(&ranges, at);

	return range && range->kind == RANGE_CHUNK ? range : NULL;
}

/* Like the driver's, it waits for no stream: a copy that is still queued will fault. */
int cuMemUnmap(uint64_t at, size_t length)
{
	struct range *range;

	ENTER(NEEDS_INIT);
	range = chunk_at(at);
	if (!range || range->at != at || range->length != length)
		return CUDA_INVALID_VALUE;
	range_remove(range);
	return 0;
}

int cuMemSetAccess(uint64_t at, size_t length, const struct cuda_access *access, size_t count)
{
	struct context *user;
	struct range *range;

	ENTER(NEEDS_INIT);
	user = context_of_ordinal(access->location.gpu);
	range = chunk_at(at);
	if (!user || !range || range->length != length || count != 1)
		return CUDA_INVALID_VALUE;
	if (!gpus_linked(user->physical, range->backing->physical))
		return CUDA_INVALID_DEVICE;
	range->access |= 1u << user->physical;
	range_expose(range);
	return 0;
}

int cuMemRetainAllocationHandle(uint64_t *chunk, void *address)
{
	struct range *range;

	ENTER(NEEDS_INIT);
	range = chunk_at((uintptr_t)address);
	if (!range)
		return CUDA_INVALID_VALUE;
	range->backing->references++;
	*chunk = (uintptr_t)range->backing;
	return 0;
}

int cuMemExportToShareableHandle(void *fd, uint64_t chunk, int type, uint64_t flags)
{
	struct backing *backing = (struct backing *)chunk;

	ENTER(NEEDS_INIT);
	if (!backing->exportable || type != CUDA_HANDLE_DESCRIPTOR)
		return CUDA_INVALID_VALUE;
	*(int *)fd = fcntl(backing->fd, F_DUPFD_CLOEXEC, 0);
	return *(int *)fd < 0 ? CUDA_OUT_OF_MEMORY : 0;
}

static int list_pages(int fd, uint64_t at, size_t length)
{
	for (uint64_t end = at + length; at < end;) {
		struct range *range = range_at(&ranges, at);
		struct cuda_double_pages pages;

		if (!range)
			return CUDA_INVALID_VALUE;
		if ((range->kind != RANGE_PLAIN && range->kind != RANGE_CHUNK) ||
		    range->backing->refuses_rdma)
			return CUDA_NOT_SUPPORTED;
		pages.start = range->backing->bytes + (at - range->at);
		pages.length =
			min_u64(end, align_up(range->at + range->length, getpagesize())) - at;
		if (write(fd, &pages, sizeof(pages)) != sizeof(pages))
			return CUDA_OUT_OF_MEMORY;
		at += pages.length;
	}
	return 0;
}

/* Pools give no dma-buf, nor do chunks that were not made for RDMA. */
int cuMemGetHandleForAddressRange(void *fd, uint64_t at, size_t length, int type, uint64_t flags)
{
	int made, result;

	ENTER(NEEDS_CONTEXT);
	if (!length || type != CUDA_RANGE_DMABUF || (at | length) % getpagesize())
		return CUDA_INVALID_VALUE;
	made = memfd_create("dmabuf", MFD_CLOEXEC);
	if (made < 0)
		return CUDA_OUT_OF_MEMORY;
	result = ftruncate(made, length) ? CUDA_OUT_OF_MEMORY : list_pages(made, at, length);
	if (result)
		close(made);
	else
		*(int *)fd = made;
	return result;
}

int cuMemImportFromShareableHandle(uint64_t *chunk, void *fd, int type)
{
	struct backing *backing;
	int result;

	ENTER(NEEDS_INIT);
	backing = backing_open(fcntl((intptr_t)fd, F_DUPFD_CLOEXEC, 0));
	result = backing ? check_import(backing) : CUDA_INVALID_HANDLE;
	if (result)
		backing_put(backing);
	else
		*chunk = (uintptr_t)backing;
	return result;
}
