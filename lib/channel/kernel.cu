// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernels. */
#include "channel/kernel.cuh"

/* Through a pointer, each read of a parameter would take as long as one of host memory. */
static __device__ __forceinline__ void share_parameter(void *to, const void *from, uint32_t bytes)
{
	for (uint32_t i = threadIdx.x; i < bytes / sizeof(uint64_t); i += KERNEL_THREADS)
		((uint64_t *)to)[i] = ((const uint64_t *)from)[i];
	__syncthreads();
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)
	shunt_channel_kernel(const __grid_constant__ struct batch given)
{
	__shared__ struct batch batch;

	share_parameter(&batch, &given,
			offsetof(struct batch, items) + given.count * sizeof(struct item));
	run_block(&batch, blockIdx.x, gridDim.x);
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)
	shunt_channel_quick_kernel(const __grid_constant__ struct item given)
{
	__shared__ struct item item;
	struct attempt attempt;

	if (try_quickly(&given, &attempt))
		return;
	share_parameter(&item, &given, sizeof(item));
	see_through(&item, attempt);
}
