/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Test kernels that nvcc compiles for a GPU, and a C compiler for the double. */
#ifndef TESTS_GPU_KERNELS_H
#define TESTS_GPU_KERNELS_H

#include "gpu/team.h"

#ifdef __CUDACC__

#define KERNEL(name) static __global__ void __launch_bounds__(1024) name(struct arguments given)
#define IN_KERNEL static __device__
#define launch(stream, name, blocks, threads, arguments)         \
	do {                                                     \
		name<<<blocks, threads, 0, stream>>>(arguments); \
		require(cudaGetLastError() == cudaSuccess);      \
	} while (0)
/* Among the grid's threads. */
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

#else

#include "cuda_double/kernels.h"

#define KERNEL(name)                                    \
	static void name##_body(struct arguments);      \
	static void name(void *copy)                    \
	{                                               \
		name##_body(*(struct arguments *)copy); \
	}                                               \
	static void name##_body(struct arguments given)
#define IN_KERNEL static
#define launch(stream, name, blocks, threads, arguments) \
	require(!controls->launch(stream, name, &(arguments), sizeof(arguments)))
#define THREAD 0
#define THREADS 1

#endif

#include <shunt/device.cuh>

/* Runs the body for some of `count` items in each of the grid's groups. */
#define for_each_item(i, scope, count)                                         \
	for (uint32_t i = THREAD / shunt_dev_group_size(scope); (i) < (count); \
	     (i) += THREADS / shunt_dev_group_size(scope))

#endif
