// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a rank's process holds. */
#include <malloc.h>
#include <sys/mman.h>

#include "limits/usage.h"
#include "model/rank.h"

static uint64_t heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
	struct mallinfo2 heap = mallinfo2();
#else
	struct mallinfo heap = mallinfo();
#endif

	return heap.uordblks + heap.hblkhd;
}

void measure_process(void)
{
	/* Neither the test's own pages nor free ones count. Shared pages keep their contents. */
	require(!madvise(world, sizeof(*world), MADV_DONTNEED));
	malloc_trim(0);
	world->gauges[GAUGE_RESIDENT] = status_bytes("VmRSS");
	world->gauges[GAUGE_HEAP] = heap_bytes();
	world->gauges[GAUGE_MAPPINGS] = count_mappings();
	world->gauges[GAUGE_DESCRIPTORS] = count_descriptors();
}
