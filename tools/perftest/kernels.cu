// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "kernels.cuh"

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS)
	perftest_step(const __grid_constant__ struct step step)
{
	run_step(&step);
}

extern "C" __global__ void __launch_bounds__(1)
	perftest_thread_loop(const __grid_constant__ struct loop loop)
{
	run_loop(SHUNT_SCOPE_THREAD, &loop);
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS)
	perftest_block_loop(const __grid_constant__ struct loop loop)
{
	run_loop(SHUNT_SCOPE_BLOCK, &loop);
}
