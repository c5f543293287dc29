// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernel, compiled for the CPU. */
#include "cuda_double/double.h"
#include "cuda_double/kernels.h"

#include "channel/kernel.cuh"

const size_t channel_kernel_parameter_bytes = sizeof(struct batch);

void channel_kernel_run(const void *parameter, unsigned int block, unsigned int blocks)
{
	run_block(parameter, block, blocks);
}
