// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The CUDA double, whose threads are not the world's. Each nap waits for them. */
#include "fuzz/rig/contexts.h"
#include "fuzz/rig/target.h"
#include "fuzz/rig/world.h"
#include "gpu/driver.h"

static void *gpu_context;

static void await_gpu(void)
{
	void *context;

	cu.cuCtxPushCurrent(gpu_context);
	cu.cuCtxSynchronize();
	cu.cuCtxPopCurrent(&context);
}

void use_gpu(void)
{
	expect(driver_load(), "the CUDA double is missing");
	gpu_context = gpu_select(0);
	world_await_outsiders = await_gpu;
}

char *pinned_alloc(size_t length)
{
	return buffer_create(NULL, BUFFER_PINNED, length).at;
}
