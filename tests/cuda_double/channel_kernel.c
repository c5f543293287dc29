// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernel, compiled for the CPU. */
#include "cuda_double/double.h"
#include "cuda_double/kernels.h"

#include "channel/kernel.cuh"

void quick_kernel_run(void *batch)
{
	struct attempt attempt;

	if (!try_quickly(batch, &attempt))
		see_through(batch, attempt);
}

void channel_kernel_run(const void *parameter, unsigned int block, unsigned int blocks)
{
	run_block(parameter, block, blocks);
}
