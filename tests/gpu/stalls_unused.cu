// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Kernels in a module of their own, which CUDA loads only when they are first launched. */
template <int number> static __global__ void unused(int *never)
{
	if (never)
		*never = number;
}

void launch_unused_kernel(cudaStream_t stream)
{
	static void (*const kernels[])(int *) = { unused<0>, unused<1>, unused<2> };
	static int launches;

	kernels[launches++ % 3]<<<1, 1, 0, stream>>>(NULL);
}
