// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The world's random bytes, and its count of mappings. */
#include <string.h>
#include <sys/mman.h>
#include <sys/types.h>

#include "fuzz/rig/world.h"
#include "support/support.h"
#include "util/compiler.h"

#define MAX_SHARED 32

static uint64_t randomness;
static size_t mapped_bytes;
static unsigned int nr_shared;
static struct {
	char *start;
	size_t length;
} shared[MAX_SHARED];

void world_seed(uint64_t seed)
{
	randomness = seed;
}

ssize_t world_getrandom(void *bytes, size_t length, unsigned int flags)
{
	for (size_t done = 0; done < length; done += sizeof(uint64_t))
		memcpy((char *)bytes + done, &(uint64_t){ test_random(&randomness) },
		       min_u64(length - done, sizeof(uint64_t)));
	return length;
}

size_t world_mapped_bytes(void)
{
	return mapped_bytes;
}

void *world_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	void *start = mmap(address, length, protection, flags, fd, offset);

	mapped_bytes += start == MAP_FAILED ? 0 : length;
	return start;
}

int world_munmap(void *start, size_t length)
{
	for (unsigned int i = 0; i < nr_shared; i++)
		if (shared[i].start == start)
			shared[i] = shared[--nr_shared];
	mapped_bytes -= length;
	return munmap(start, length);
}

/* sealed_memfd_map() is the way to all memory that peers share, and alone gives this advice. */
int world_madvise(void *start, size_t length, int advice)
{
	if (advice == MADV_DONTFORK && nr_shared < MAX_SHARED) {
		shared[nr_shared].start = start;
		shared[nr_shared++].length = length;
	}
	return madvise(start, length, advice);
}

char *world_shared_mapping(unsigned int number, size_t *length)
{
	if (!nr_shared)
		return NULL;
	*length = shared[number % nr_shared].length;
	return shared[number % nr_shared].start;
}
