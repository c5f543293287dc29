// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The fuzzer's memory: the arena, a read-only page, a hole, and a window for each area of each
 * record. A fault in a window ends the process, and so tests that revoked mappings never fault.
 */
#include <sys/mman.h>

#include "kfuzz/fuzz.h"

#define ARENA ((uint8_t *)0x200000000000)
#define READ_ONLY_PAGE (ARENA + ARENA_BYTES)
#define HOLE (READ_ONLY_PAGE + PAGE)
#define WINDOWS (HOLE + PAGE)
#define WINDOW_BYTES (18 * PAGE)
#define NR_WINDOWS ((size_t)FILES * SHUNT_OBJECT_KINDS * SLOTS * AREAS)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PLAIN (MAP_PRIVATE | MAP_ANONYMOUS)
/* The counters and the first entries of every queue lie in these. */
#define HOT_BYTES 640

void memory_lay_out(void)
{
	size_t length = WINDOWS - ARENA + NR_WINDOWS * WINDOW_BYTES;

	require(mmap(ARENA, length, READ_WRITE, PLAIN | MAP_FIXED_NOREPLACE, -1, 0) == ARENA);
	require(!mprotect(READ_ONLY_PAGE, PAGE, PROT_READ) && !mprotect(HOLE, PAGE, PROT_NONE));
}

static uint8_t *window_of(const struct record *record, unsigned int area)
{
	size_t index = (record->file * SHUNT_OBJECT_KINDS + record->kind) * SLOTS + record->slot;

	return WINDOWS + (index * AREAS + area) * WINDOW_BYTES;
}

void *window_at(const struct record *record, unsigned int area, uint64_t offset)
{
	return window_of(record, area) + offset % (WINDOW_BYTES - PAGE) / 8 * 8;
}

/* Now and then a queue itself, so that its pages are pinned and transfers land on it. */
uint64_t some_address(uint64_t *length)
{
	size_t start = below(ARENA_BYTES / 4);

	if (one_in(12)) {
		*length = PAGE;
		return (uintptr_t)window_of(some_record(below(FILES), SHUNT_OBJECT_QP), 0);
	}
	*length = 64 + below(one_in(4) ? ARENA_BYTES - start : 3 * PAGE);
	return (uintptr_t)ARENA + start;
}

uint64_t some_bad_address(void)
{
	const uintptr_t choices[] = {
		0,     (uintptr_t)HOLE, (uintptr_t)HOLE - 3, (uintptr_t)READ_ONLY_PAGE - 3,
		-PAGE, 1ull << 47
	};

	return choices[below(ARRAY_SIZE(choices))];
}

uint64_t some_part(const struct record *region, uint64_t most, uint64_t *length)
{
	uint64_t whole = READ_ONCE(region->length);

	*length = below((most < whole ? most : whole) + 1);
	return region->address + below(whole - *length + 1);
}

static struct area area_of(const struct record *record, unsigned int area)
{
	struct area areas[AREAS] = { 0 };

	target->areas(record, areas);
	return areas[area];
}

void windows_map(const struct record *record)
{
	for (unsigned int i = 0; i < AREAS; i++) {
		struct area area = area_of(record, i);
		void *mapped;

		if (!area.length || area.length > WINDOW_BYTES || area.read_only)
			continue;
		/* A MAP_FIXED that failed could leave a hole. */
		mapped = mmap(NULL, area.length, READ_WRITE, MAP_SHARED, fd_of(record),
			      (off_t)area.offset);
		if (tally(TALLY_MMAP, mapped != MAP_FAILED))
			require(mremap(mapped, area.length, area.length,
				       MREMAP_MAYMOVE | MREMAP_FIXED,
				       window_of(record, i)) != MAP_FAILED);
	}
}

void windows_clear(const struct record *record)
{
	require(mmap(window_of(record, 0), AREAS * WINDOW_BYTES, READ_WRITE, PLAIN | MAP_FIXED, -1,
		     0) != MAP_FAILED);
}

void scribble_on(const struct record *record)
{
	unsigned int area = one_in(4) ? below(AREAS) : 0;
	uint64_t reach = one_in(4) ? area_of(record, area).length : one_in(2) ? HOT_BYTES : 80;

	damage(window_at(record, area, below(reach)), 8);
}

/* It only reads: this may be a device's registers. */
static void touch(const uint8_t *bytes, size_t length)
{
	READ_ONCE(*(const uint32_t *)(bytes + below(length / PAGE) * PAGE));
}

/* The last one stays for a while, so that it is touched after its object has gone too. */
void map_badly(const struct record *record)
{
	static const int flags[] = { MAP_SHARED, MAP_SHARED | MAP_POPULATE, MAP_SHARED_VALIDATE,
				     MAP_SHARED | MAP_LOCKED, MAP_PRIVATE };
	static __thread size_t kept_length;
	static __thread uint8_t *kept;
	struct area area = area_of(record, one_in(2) ? below(AREAS) : 0);
	int sharing = flags[below(ARRAY_SIZE(flags))];
	uint8_t *mapped;

	if (one_in(4))
		damage(&area.offset, sizeof(area.offset));
	if (one_in(4))
		area.offset += (below(5) - 2) << (one_in(2) ? 32 : 12);
	/* Linux logs a private length that it cannot commit. */
	if (one_in(4) && sharing != MAP_PRIVATE)
		damage(&area.length, sizeof(area.length));
	mapped = mmap(NULL, area.length, PROT_READ | (one_in(2) ? PROT_WRITE : 0), sharing,
		      fd_of(record), (off_t)area.offset);
	if (kept)
		touch(kept, kept_length);
	if (kept && (mapped != MAP_FAILED || one_in(3))) {
		require(!munmap(kept, kept_length));
		kept = NULL;
	}
	if (!tally(TALLY_MMAP, mapped != MAP_FAILED))
		return;
	touch(mapped, area.length);
	require(mremap(mapped, area.length, area.length + 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
	kept = mapped;
	kept_length = area.length;
}

/* Splits a mapping, or drops or fills its page table entries. */
void reshape(const struct record *record)
{
	static const int advice[] = { MADV_DONTNEED,	   MADV_DONTNEED, MADV_WILLNEED,
				      MADV_RANDOM,	   MADV_NORMAL,	  MADV_DOFORK,
				      MADV_POPULATE_WRITE, MADV_PAGEOUT,  MADV_REMOVE,
				      MADV_FREE,	   MADV_DODUMP };
	uint8_t *page = window_of(record, below(AREAS)) + (one_in(2) ? below(8) * PAGE : 0);
	size_t length = (1 + below(3)) * PAGE;

	if (one_in(10))
		windows_clear(record);
	else
		tally(TALLY_RESHAPE, !madvise(page, length, advice[below(ARRAY_SIZE(advice))]));
}
