// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernels. */
#include "channel/quick.cuh"

/*
 * A launch may be early: see struct gpu_launch. It begins once all blocks of the previous kernel
 * have admitted it or ended, and sees what that wrote only after await_previous().
 */
static __device__ __forceinline__ void admit_next(void)
{
#if __CUDA_ARCH__ >= 900
	asm volatile("griddepcontrol.launch_dependents;");
#endif
}

static __device__ __forceinline__ void await_previous(void)
{
#if __CUDA_ARCH__ >= 900
	asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Through a pointer, each read of a parameter would take as long as one of host memory. */
static __device__ __forceinline__ void share_parameter(void *to, const void *from, uint32_t bytes)
{
	for (uint32_t i = threadIdx.x; i < bytes / sizeof(uint64_t); i += KERNEL_THREADS)
		((uint64_t *)to)[i] = ((const uint64_t *)from)[i];
	__syncthreads();
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)
	shunt_channel_general_kernel(const __grid_constant__ struct batch given)
{
	__shared__ struct batch batch;

	share_parameter(&batch, &given, BATCH_BYTES(given.count));
	await_previous();
	run_block(&batch, blockIdx.x, gridDim.x);
}

struct quick_batch {
	uint64_t words[BATCH_BYTES(QUICK_ITEMS) / sizeof(uint64_t)];
};

#define QUICK_KERNEL(name)                                                                      \
	extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)                         \
		shunt_channel_##name##_kernel(const __grid_constant__ struct quick_batch given) \
	{                                                                                       \
		__shared__ struct quick_batch batch;                                            \
		struct attempt attempt = {};                                                    \
                                                                                                \
		await_previous();                                                               \
		if (try_##name((const struct batch *)&given, &attempt))                         \
			return;                                                                 \
		share_parameter(&batch, &given, sizeof(batch));                                 \
		finish_##name((const struct batch *)&batch, attempt);                           \
	}

QUICK_KERNEL(mapped)
QUICK_KERNEL(proxy)
QUICK_KERNEL(claim)

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 4)
	shunt_channel_count_kernel(const __grid_constant__ struct quick_batch given)
{
	__shared__ struct quick_batch batch;

	/* Otherwise this may wait for the peer, which the next kernel's blocks could crowd out. */
	if (shunt_dev_load(
		    &((const struct batch *)&given)->items[0].transfer.state->claim.whole_run))
		admit_next();
	await_previous();
	if (try_count((const struct batch *)&given, blockIdx.x))
		return;
	share_parameter(&batch, &given, sizeof(batch));
	run_block((const struct batch *)&batch, blockIdx.x, gridDim.x);
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS)
	shunt_channel_copy_kernel(const __grid_constant__ struct batch batch)
{
	await_previous();
	admit_next();
	copy_claims(&batch, blockIdx.x, gridDim.x);
}
