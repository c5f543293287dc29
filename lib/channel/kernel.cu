// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "channel/kernel.cuh"

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)
	shunt_channel_kernel(const __grid_constant__ struct batch batch)
{
	run_block(&batch, blockIdx.x, gridDim.x);
}
