/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Include this before <shunt/device.cuh>, for device code that the double runs on the CPU. */
#ifndef TESTS_CUDA_DOUBLE_KERNELS_H
#define TESTS_CUDA_DOUBLE_KERNELS_H

#include <sched.h>
#include <unistd.h>

/* A GPU has cores to spare for waiting, and a CI machine does not. */
static inline void rest_briefly(void)
{
	static __thread unsigned int rests;

	if (++rests % 32)
		sched_yield();
	else
		usleep(20);
}

#define shunt_dev_relax rest_briefly

#include "channel/cpu.h"

#endif
