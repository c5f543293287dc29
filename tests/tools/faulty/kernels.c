// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Linked into shunt_perftest, gives its kernels to the double of libcuda as functions. A step that
 * writes message SPOIL_MESSAGE then spoils it.
 */
#include "cuda_double/kernels.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "cuda_double/api.h"
#include "perftest/kernels.cuh"
#include "tools/faulty/spoil.h"

void __wrap_gpu_load_kernels(const char *const *names, void **kernels, size_t count);
void __wrap_gpu_launch(void *stream, void *kernel, unsigned int threads, void *parameter);

static const struct cuda_double_controls *controls;

static void step_kernel(void *parameter)
{
	const struct step *step = parameter;
	uint64_t message = step->log->position.message;

	run_step(step);
	if (step->flags & STEP_WRITES)
		spoil((char *)step->out, message);
}

static void loop_kernel(void *parameter)
{
	run_loop(SHUNT_SCOPE_THREAD, parameter);
}

void __wrap_gpu_load_kernels(const char *const *names, void **kernels, size_t count)
{
	controls = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuda_double_controls");
	if (!controls)
		abort();
	for (size_t i = 0; i < count; i++)
		kernels[i] = i == KERNEL_STEP ? step_kernel : loop_kernel;
}

void __wrap_gpu_launch(void *stream, void *kernel, unsigned int threads, void *parameter)
{
	if (controls->launch(stream, kernel, parameter,
			     kernel == step_kernel ? sizeof(struct step) : sizeof(struct loop)))
		abort();
}
