/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Device buffers, as an application would get them, through a CUDA driver found at run time. */
#ifndef PERFTEST_GPU_H
#define PERFTEST_GPU_H

#include <stddef.h>

/* Makes the GPU's primary context current, for the calls below. All exit on failure. */
void gpu_open(int ordinal);
void gpu_close(void);

void *gpu_alloc(size_t length);
void gpu_free(void *buffer);

/* To or from the host; complete on return. */
void gpu_copy(void *to, const void *from, size_t length);

#endif
