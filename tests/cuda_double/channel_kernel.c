// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernel, compiled for the CPU. Nothing launches it yet. */
#include <stdlib.h>

#include "cuda_double/double.h"

const size_t channel_kernel_parameter_bytes;

void channel_kernel_run(const void *parameter, unsigned int block, unsigned int blocks)
{
	abort();
}
