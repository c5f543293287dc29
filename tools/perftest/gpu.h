/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What an application would do with a GPU, through a CUDA driver found at run time. */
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

void *gpu_stream_create(void);
void gpu_stream_destroy(void *stream);
void gpu_stream_wait(void *stream);

/* Loads kernels of kernels.cu, now rather than in their first launch. */
void gpu_load_kernels(const char *const *names, void **kernels, size_t count);
/* One block, with one parameter. */
void gpu_launch(void *stream, void *kernel, unsigned int threads, void *parameter);

void gpu_capture_begin(void *stream);
/* Returns a graph that can be launched. */
void *gpu_capture_end(void *stream);
void gpu_graph_launch(void *graph, void *stream);
void gpu_graph_destroy(void *graph);

#endif
