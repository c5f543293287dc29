// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Arenas, in the process that owns them. */
#include "util/arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util/fork.h"
#include "util/list.h"
#include "util/log.h"
#include "util/memfd.h"

/* Each segment takes a descriptor, so they grow quickly. Pages that are not used cost nothing. */
#define FIRST_SEGMENT_BYTES (256 * KIB)
#define LARGEST_SEGMENT_BYTES (256 * MIB)
#define GROWTH 4

/* Private, so that a child of fork() can trust it while its parent goes on. */
struct segment {
	struct arena_header *header;
	size_t size, used;
	/* -1 if the memory is private. */
	int fd;
	struct segment *older;
	struct list_head node;
};

/* Those with a descriptor. Guarded by fd_begin(), which holds off fork(). */
static struct list_head shared_segments = { &shared_segments, &shared_segments };

/* LeakSanitizer, if the program has it, would not look for pointers in a mapping. */
void __lsan_register_root_region(const void *address, size_t size) __attribute__((weak));
void __lsan_unregister_root_region(const void *address, size_t size) __attribute__((weak));

static void *map_private(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

/* Without memory the child keeps sharing a segment, which its calls only read before they fail. */
static void copy_in_child(void)
{
	struct segment *segment;

	list_for_each_entry(segment, &shared_segments, node) {
		void *copy = map_private(segment->size);

		if (copy)
			mremap(memcpy(copy, segment->header, segment->used), segment->size,
			       segment->size, MREMAP_MAYMOVE | MREMAP_FIXED, segment->header);
	}
	list_init(&shared_segments);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, copy_in_child);
}

static bool map_segment(struct arena *arena, struct segment *segment)
{
	void *memory;

	segment->fd = published_memfd_create(ARENA_NAME, segment->size, &memory);
	if (segment->fd < 0) {
		segment->header = map_private(segment->size);
		if (!segment->header)
			return false;
		log_info("shunt_stat will not see all of this process: %s", shunt_last_error());
		arena->is_partly_hidden = true;
		return true;
	}
	segment->header = memory;
	fd_begin();
	list_add_tail(&segment->node, &shared_segments);
	fd_unlock();
	return true;
}

static struct segment *add_segment(struct arena *arena, size_t needed)
{
	struct segment *older = arena->newest, *segment = calloc(1, sizeof(*segment));
	size_t size = older ? older->size * GROWTH : FIRST_SEGMENT_BYTES;
	size_t least = align_up(sizeof(struct arena_header) + needed, FIRST_SEGMENT_BYTES);

	if (!segment)
		return NULL;
	segment->used = sizeof(struct arena_header);
	segment->size = max_u64(min_u64(size, LARGEST_SEGMENT_BYTES), least);
	/* Under a limit on address space, a smaller one may still fit. */
	while (!map_segment(arena, segment)) {
		if (segment->size == least) {
			free(segment);
			return NULL;
		}
		segment->size = max_u64(align_up(segment->size / 2, FIRST_SEGMENT_BYTES), least);
	}
	if (__lsan_register_root_region)
		__lsan_register_root_region(segment->header, segment->size);
	segment->header->layout = arena->layout;
	segment->header->base = (uintptr_t)segment->header;
	store_release(&segment->header->magic, ARENA_MAGIC);
	segment->older = older;
	arena->newest = segment;
	return segment;
}

void *arena_alloc(struct arena *arena, uint64_t kind, size_t bytes)
{
	size_t needed = sizeof(struct arena_block) + align_up(bytes, CACHE_LINE);
	struct segment *segment = arena->newest;
	struct arena_block *block;

	if (!segment || needed > segment->size - segment->used)
		segment = add_segment(arena, needed);
	if (!segment)
		return NULL;
	block = (struct arena_block *)((char *)segment->header + segment->used);
	block->kind = kind;
	block->bytes = bytes;
	segment->used += needed;
	store_release(&segment->header->used, segment->used);
	return block + 1;
}

void arena_destroy(const struct arena *arena)
{
	struct segment *segment, *older;

	for (segment = arena->newest; segment; segment = older) {
		older = segment->older;
		if (segment->fd >= 0) {
			fd_begin();
			list_del(&segment->node);
			fd_unlock();
			fd_close(segment->fd);
		}
		if (__lsan_unregister_root_region)
			__lsan_unregister_root_region(segment->header, segment->size);
		munmap(segment->header, segment->size);
		free(segment);
	}
}
