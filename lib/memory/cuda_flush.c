// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making a GPU see what a NIC has written to its memory. Recent GPUs do so by themselves. */
#include "memory/cuda.h"

#define REMEMBERED_GPUS 64

enum need {
	NOT_ASKED,
	NEEDS_NOTHING,
	NEEDS_FLUSH
};

static int ask(int gpu, uint8_t *need)
{
	int ordering = 0, ways = 0;
	int result = cuda.cuDeviceGetAttribute(&ordering, CUDA_DEVICE_WRITE_ORDERING, gpu) ?:
			     cuda.cuDeviceGetAttribute(&ways, CUDA_DEVICE_FLUSH_WAYS, gpu);

	if (result)
		return result;
	*need = ordering < CUDA_ORDERED_FOR_OWNER && ways & CUDA_FLUSH_BY_HOST ? NEEDS_FLUSH :
										 NEEDS_NOTHING;
	if (ordering < CUDA_ORDERED_FOR_OWNER && *need == NEEDS_NOTHING)
		log_warn(
			"GPU %d neither orders a NIC's writes nor lets them be flushed, so a kernel that is already running may not see received data",
			gpu);
	return 0;
}

int cuda_flush_writes(const struct memory_place *place)
{
	static uint8_t needs[REMEMBERED_GPUS];
	bool remembers = place->gpu < REMEMBERED_GPUS;
	uint8_t need = remembers ? READ_ONCE(needs[place->gpu]) : NOT_ASKED;
	int result = 0;

	if (need == NOT_ASKED) {
		result = ask(place->gpu, &need);
		if (remembers)
			WRITE_ONCE(needs[place->gpu], need);
	}
	if (need == NEEDS_FLUSH)
		result = cuda_in(place->context,
				 cuda.cuFlushGPUDirectRDMAWrites(CUDA_FLUSH_CURRENT_CONTEXT,
								 CUDA_FLUSH_TO_OWNER));
	return cuda_check(result, "cannot flush a NIC's writes to GPU %d", place->gpu);
}
