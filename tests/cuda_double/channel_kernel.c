// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The channels' kernels, compiled for the CPU. */
#include <string.h>

#include "cuda_double/double.h"
#include "cuda_double/kernels.h"

#include "channel/quick.cuh"

#define HELPER_PATIENCE_NS (500 * NS_PER_US)

/* Here blocks run one after another, so the times for which they linger add up. */
static void run_hasty_block(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	struct batch hasty = *batch;

	hasty.patience_ns = min_u64(batch->patience_ns, HELPER_PATIENCE_NS);
	run_block(&hasty, block, blocks);
}

#define QUICK_BLOCK(name)                                                                          \
	static void run_##name##_block(const struct batch *batch, uint32_t block, uint32_t blocks) \
	{                                                                                          \
		struct attempt attempt = {};                                                       \
                                                                                                   \
		if (!try_##name(batch, &attempt))                                                  \
			finish_##name(batch, attempt);                                             \
	}

QUICK_BLOCK(mapped)
QUICK_BLOCK(proxy)
QUICK_BLOCK(claim)

static void run_count_block(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	struct batch whole;

	memcpy(&whole, batch, BATCH_BYTES(QUICK_ITEMS));
	if (!try_count(&whole, block))
		run_hasty_block(&whole, block, blocks);
}

static const struct channel_kernel kernels[] = {
	{ KERNEL_NAME(general), run_hasty_block, sizeof(struct batch) },
	{ KERNEL_NAME(copy), copy_claims, sizeof(struct batch) },
	{ KERNEL_NAME(mapped), run_mapped_block, BATCH_BYTES(QUICK_ITEMS) },
	{ KERNEL_NAME(proxy), run_proxy_block, BATCH_BYTES(QUICK_ITEMS) },
	{ KERNEL_NAME(claim), run_claim_block, BATCH_BYTES(QUICK_ITEMS) },
	{ KERNEL_NAME(count), run_count_block, BATCH_BYTES(QUICK_ITEMS) },
};

const struct channel_kernel *channel_kernel_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
		if (!strcmp(name, kernels[i].name))
			return &kernels[i];
	return NULL;
}
