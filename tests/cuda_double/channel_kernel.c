// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernels, compiled for the CPU. */
#include <string.h>

#include "cuda_double/double.h"
#include "cuda_double/kernels.h"

#include "channel/kernel.cuh"

#define HELPER_PATIENCE_NS (500 * NS_PER_US)

/* Here blocks run one after another, so the times for which they linger add up. */
static void run_hasty_block(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	struct batch hasty = *batch;

	hasty.patience_ns = min_u64(batch->patience_ns, HELPER_PATIENCE_NS);
	run_block(&hasty, block, blocks);
}

static void run_quick_block(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	struct attempt attempt;

	if (!try_quickly(batch, &attempt))
		see_through(batch, attempt);
}

static const struct channel_kernel kernels[] = {
	{ KERNEL_NAME, run_hasty_block, sizeof(struct batch) },
	{ QUICK_KERNEL_NAME, run_quick_block, BATCH_BYTES(QUICK_ITEMS) },
	{ COPY_KERNEL_NAME, copy_claims, sizeof(struct batch) },
};

const struct channel_kernel *channel_kernel_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
		if (!strcmp(name, kernels[i].name))
			return &kernels[i];
	return NULL;
}
