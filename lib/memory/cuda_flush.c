// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making a GPU see what a NIC has written to its memory. Recent GPUs do so by themselves. */
#include "memory/cuda.h"

#define REMEMBERED_GPUS 64

enum need {
	NOT_ASKED,
	NEEDS_NOTHING,
	NEEDS_FLUSH,
	LACKS_FLUSH
};

/* A driver that does not know the questions has no flush either. */
static enum need ask(int gpu)
{
	int ordering, ways;

	if (cuda.cuDeviceGetAttribute(&ordering, CUDA_DEVICE_WRITE_ORDERING, gpu))
		return LACKS_FLUSH;
	if (ordering >= CUDA_ORDERED_FOR_OWNER)
		return NEEDS_NOTHING;
	if (cuda.cuDeviceGetAttribute(&ways, CUDA_DEVICE_FLUSH_WAYS, gpu))
		return LACKS_FLUSH;
	return ways & CUDA_FLUSH_BY_HOST ? NEEDS_FLUSH : LACKS_FLUSH;
}

static enum need need_of(int gpu)
{
	static uint8_t needs[REMEMBERED_GPUS];

	if (gpu >= REMEMBERED_GPUS)
		return ask(gpu);
	if (READ_ONCE(needs[gpu]) == NOT_ASKED)
		WRITE_ONCE(needs[gpu], ask(gpu));
	return READ_ONCE(needs[gpu]);
}

int cuda_check_flushable(int gpu)
{
	if (need_of(gpu) != LACKS_FLUSH)
		return 0;
	return fail(
		-EOPNOTSUPP,
		"GPU %d neither orders a NIC's writes nor lets them be flushed, so a running kernel might not see them",
		gpu);
}

int cuda_flush_writes(const struct memory_place *place)
{
	int result;

	if (need_of(place->gpu) != NEEDS_FLUSH)
		return cuda_check_flushable(place->gpu);
	result = cuda_in(place->context, cuda.cuFlushGPUDirectRDMAWrites(CUDA_FLUSH_CURRENT_CONTEXT,
									 CUDA_FLUSH_TO_OWNER));
	return cuda_check(result, "cannot flush a NIC's writes to GPU %d", place->gpu);
}
