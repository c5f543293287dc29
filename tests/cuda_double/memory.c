// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The double's address space. Device addresses lie in an arena that faults on any access by the
 * CPU, until it has kernels to run. The lowest free one is always taken, so allocations touch and
 * addresses are soon reused.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda_double/double.h"

#define ARENA_BYTES (32 * GIB)
#define HEADER_BYTES (64 * KIB)
#define HEADER_MAGIC 0x656c62756f64ull

struct header {
	uint64_t magic;
	uint64_t physical;
};

struct list_head ranges = { &ranges, &ranges };
struct list_head reservations = { &reservations, &reservations };

/* Allocations take its first half, and reservations the second. */
static uint64_t arena;
static uint64_t last_id;
static bool is_exposed;

struct backing *backing_open(int fd)
{
	struct backing *backing = calloc(1, sizeof(*backing));
	struct header header;
	struct stat file;

	if (backing && !fstat(fd, &file) &&
	    pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
	    header.magic == HEADER_MAGIC) {
		*backing =
			(struct backing){ .fd = fd, .physical = header.physical, .references = 1 };
		backing->length = file.st_size - HEADER_BYTES;
		backing->bytes = mmap(NULL, backing->length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				      HEADER_BYTES);
		if (backing->bytes != MAP_FAILED)
			return backing;
	}
	free(backing);
	if (fd >= 0)
		close(fd);
	return NULL;
}

struct backing *backing_create(int physical, size_t length)
{
	struct header header = { HEADER_MAGIC, physical };
	int fd = length <= GPU_BYTES ? memfd_create("cuda-double", MFD_CLOEXEC) : -1;

	if (fd < 0)
		return NULL;
	if (!ftruncate(fd, HEADER_BYTES + length) &&
	    pwrite(fd, &header, sizeof(header), 0) == sizeof(header))
		return backing_open(fd);
	close(fd);
	return NULL;
}

void backing_put(struct backing *backing)
{
	if (!backing || --backing->references)
		return;
	munmap(backing->bytes, backing->length);
	close(backing->fd);
	free(backing);
}

struct range *range_at(struct list_head *list, uint64_t at)
{
	struct range *range;

	list_for_each_entry(range, list, link)
		if (at - range->at < range->length)
			return range;
	return NULL;
}

static uint64_t find_room(struct list_head *list, size_t length)
{
	uint64_t unit = length < CHUNK_UNIT ? (uint64_t)getpagesize() : CHUNK_UNIT, at, end;
	struct range *range;

	if (!arena) {
		void *mapped = mmap(NULL, ARENA_BYTES + CHUNK_UNIT, PROT_NONE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (mapped == MAP_FAILED)
			return 0;
		arena = align_up((uintptr_t)mapped, CHUNK_UNIT);
	}
	at = list == &ranges ? arena : arena + ARENA_BYTES / 2;
	end = at + ARENA_BYTES / 2;
	list_for_each_entry(range, list, link)
		if (range->at < at + length && at < range->at + range->length)
			at = align_up(range->at + range->length, unit);
	return range_within(at, length, end) ? at : 0;
}

void range_expose(const struct range *range)
{
	if (!is_exposed || !range->backing || (range->kind == RANGE_CHUNK && !range->access))
		return;
	if (mmap((void *)range->at, range->length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		 range->backing->fd, HEADER_BYTES) == MAP_FAILED)
		abort();
}

void memory_expose(void)
{
	struct range *range;

	if (is_exposed)
		return;
	is_exposed = true;
	list_for_each_entry(range, &ranges, link)
		range_expose(range);
}

struct range *range_add(enum range_kind kind, uint64_t at, size_t length, struct backing *backing)
{
	struct list_head *list = kind == RANGE_RESERVED ? &reservations : &ranges, *before = list;
	struct range *range, *other;

	at = at ? at : find_room(list, length);
	range = at ? calloc(1, sizeof(*range)) : NULL;
	if (!range) {
		backing_put(backing);
		return NULL;
	}
	*range = (struct range){ .kind = kind, .at = at, .length = length, .id = ++last_id };
	range->context = current_context();
	range->backing = backing;
	list_for_each_entry(other, list, link) {
		if (other->at > at) {
			before = &other->link;
			break;
		}
	}
	list_add_tail(&range->link, before);
	range_expose(range);
	return range;
}

void range_remove(struct range *range)
{
	if (is_exposed && range->backing &&
	    mmap((void *)range->at, range->length, PROT_NONE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
		abort();
	list_del(&range->link);
	backing_put(range->backing);
	free(range);
}

static bool range_reachable(const struct context *context, const struct range *range)
{
	if (range->kind == RANGE_CHUNK)
		return range->access & 1u << context->physical;
	if (range->kind == RANGE_PINNED || range->kind == RANGE_MANAGED ||
	    range->context == context)
		return true;
	/* Without peer access the driver would detour through the host, which no test wants. */
	return range->kind == RANGE_PLAIN && context->peers & 1u << range->context->physical;
}

bool memory_reachable(const struct context *context, uint64_t at, size_t length, bool pageable)
{
	struct range *range = range_at(&ranges, at);

	if (!range)
		return pageable && (!arena || at - arena >= ARENA_BYTES);
	while (range && range_reachable(context, range)) {
		if (at + length <= range->at + range->length)
			return true;
		range = range->kind == RANGE_CHUNK ? range_at(&ranges, range->at + range->length) :
						     NULL;
	}
	return false;
}

/* Where the CPU finds `at`. Shortens `*length` to what follows it there. */
static char *resolve(uint64_t at, size_t *length)
{
	struct range *range = range_at(&ranges, at);

	if (!range || !range->backing)
		return (char *)at;
	*length = min_u64(*length, range->at + range->length - at);
	return range->backing->bytes + (at - range->at);
}

void memory_copy(uint64_t to, uint64_t from, size_t length)
{
	for (size_t done = 0; done < length;) {
		size_t step = length - done;
		char *destination = resolve(to + done, &step);
		const char *source = resolve(from + done, &step);

		memmove(destination, source, step);
		done += step;
	}
}

void memory_fill(uint64_t at, int value, size_t length)
{
	for (size_t done = 0; done < length;) {
		size_t step = length - done;
		char *bytes = resolve(at + done, &step);

		/* Most of a mailbox is never used, and faulting it in would take most of a test. */
		if (value || step < MIB || step % getpagesize() ||
		    madvise(bytes, step, MADV_REMOVE))
			memset(bytes, value, step);
		done += step;
	}
}

uint64_t *memory_word(uint64_t at)
{
	size_t length = sizeof(uint64_t);

	return (uint64_t *)resolve(at, &length);
}

static int allocate(enum range_kind kind, uint64_t *at, size_t length)
{
	struct backing *backing;
	struct range *range;

	ENTER(NEEDS_NO_CAPTURE);
	if (!length)
		return CUDA_INVALID_VALUE;
	backing = backing_create(current_context()->physical, length);
	range = backing ? range_add(kind, 0, length, backing) : NULL;
	if (!range)
		return CUDA_OUT_OF_MEMORY;
	*at = range->at;
	return 0;
}

int cuMemAlloc_v2(uint64_t *at, size_t length)
{
	return allocate(RANGE_PLAIN, at, length);
}

/* Unlike the driver's, it faults on the CPU: Shunt has no reason to touch it there. */
int cuMemAllocManaged(uint64_t *at, size_t length, unsigned int flags)
{
	return allocate(RANGE_MANAGED, at, length);
}

int cuMemAllocAsync(uint64_t *at, size_t length, void *stream)
{
	return allocate(RANGE_POOL, at, length);
}

int cuMemHostAlloc(void **address, size_t length, unsigned int flags)
{
	void *mapped;

	ENTER(NEEDS_NO_CAPTURE);
	mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (mapped == MAP_FAILED || !range_add(RANGE_PINNED, (uintptr_t)mapped, length, NULL))
		return CUDA_OUT_OF_MEMORY;
	*address = mapped;
	return 0;
}

static int release(uint64_t at, bool pinned)
{
	struct range *range;

	ENTER(NEEDS_NO_CAPTURE);
	streams_wait_all();
	range = range_at(&ranges, at);
	if (!range || range->at != at || range->kind > RANGE_PINNED ||
	    pinned != (range->kind == RANGE_PINNED))
		return CUDA_INVALID_VALUE;
	if (pinned)
		munmap((void *)at, range->length);
	range_remove(range);
	return 0;
}

int cuMemFree_v2(uint64_t at)
{
	return release(at, false);
}

int cuMemFreeHost(void *address)
{
	return release((uintptr_t)address, true);
}

/* Counts what this process keeps alive, be it its own or imported. */
int cuMemGetInfo_v2(size_t *unused, size_t *total)
{
	struct range *range;

	ENTER(NEEDS_CONTEXT);
	*total = GPU_BYTES;
	*unused = GPU_BYTES;
	list_for_each_entry(range, &ranges, link)
		if (range->backing)
			*unused -= range->length;
	return 0;
}

int cuMemcpy(uint64_t to, uint64_t from, size_t length)
{
	ENTER(NEEDS_NO_CAPTURE);
	if (!memory_reachable(current_context(), to, length, true) ||
	    !memory_reachable(current_context(), from, length, true))
		return CUDA_INVALID_VALUE;
	memory_copy(to, from, length);
	return 0;
}

static uint64_t range_attribute(const struct range *range, int which)
{
	bool chunk = range->kind == RANGE_CHUNK, pool = range->kind == RANGE_POOL;

	switch (which) {
	case CUDA_POINTER_CONTEXT:
		return chunk || pool ? 0 : (uintptr_t)range->context;
	case CUDA_POINTER_TYPE:
		return range->backing ? CUDA_TYPE_DEVICE : CUDA_TYPE_HOST;
	case CUDA_POINTER_BUFFER_ID:
		return range->id;
	case CUDA_POINTER_MANAGED:
		return range->kind == RANGE_MANAGED;
	case CUDA_POINTER_GPU:
		return (chunk ? context_of_physical(range->backing->physical) : range->context)
			->ordinal;
	case CUDA_POINTER_IPC:
		return range->kind == RANGE_PLAIN;
	case CUDA_POINTER_HANDLE_TYPES:
		return chunk && range->backing->exportable ? CUDA_HANDLE_DESCRIPTOR : 0;
	case CUDA_POINTER_POOL:
		return pool;
	/* Small allocations share a block. */
	case CUDA_POINTER_MAPPING_BASE:
		return range->at & ~(CHUNK_UNIT - 1);
	case CUDA_POINTER_MAPPING_SIZE:
		return align_up(range->at % CHUNK_UNIT + range->length, CHUNK_UNIT);
	default:
		return 0;
	}
}

static uint64_t pointer_attribute(uint64_t at, int which)
{
	struct range *range = range_at(&ranges, at), *outer = range_at(&reservations, at);

	outer = outer ? outer : range;
	if (outer && which == CUDA_POINTER_RANGE_BASE)
		return outer->at;
	if (outer && which == CUDA_POINTER_RANGE_SIZE)
		return outer->length;
	return range ? range_attribute(range, which) : 0;
}

int cuPointerGetAttributes(unsigned int count, int *which, void **values, uint64_t at)
{
	ENTER(NEEDS_INIT);
	for (unsigned int i = 0; i < count; i++) {
		uint64_t value = pointer_attribute(at, which[i]);

		if (which[i] == CUDA_POINTER_TYPE || which[i] == CUDA_POINTER_MANAGED ||
		    which[i] == CUDA_POINTER_GPU || which[i] == CUDA_POINTER_IPC)
			*(int *)values[i] = value;
		else
			*(uint64_t *)values[i] = value;
	}
	return 0;
}
