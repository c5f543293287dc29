/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Pinned slots through which GPU memory reaches the CPU. They are taken and freed in order. */
#ifndef TRANSPORT_RMA_STAGE_H
#define TRANSPORT_RMA_STAGE_H

#include "memory/gpu_queue.h"
#include "transport/wire.h"
#include "util/log.h"

#define STAGE_SLOTS 8
#define STAGE_SLOT_BYTES MAX_GET_BYTES

struct rma_stage {
	struct gpu_queue *queue;
	char *base;
	uint32_t taken, freed;
};

static inline void stage_destroy(struct rma_stage *stage)
{
	if (stage->queue) {
		gpu_queue_drain(stage->queue);
		gpu_staging_free(stage->queue, SHUNT_MEMORY_PINNED, stage->base);
	}
	*stage = (struct rma_stage){};
}

/* The next slot, for copies on `queue`; the caller counts it as taken. -EAGAIN if none is free. */
static inline int stage_next(struct rma_stage *stage, struct gpu_queue *queue, char **slot)
{
	uint32_t in_use = stage->taken - stage->freed;

	if (in_use == STAGE_SLOTS || (in_use && stage->queue != queue))
		return -EAGAIN;
	if (stage->queue != queue) {
		void *base;
		int error = gpu_staging_alloc(queue, SHUNT_MEMORY_PINNED,
					      STAGE_SLOTS * STAGE_SLOT_BYTES, &base);

		if (error)
			return error;
		stage_destroy(stage);
		*stage = (struct rma_stage){ .queue = queue, .base = base };
	}
	*slot = stage->base + stage->taken % STAGE_SLOTS * STAGE_SLOT_BYTES;
	return 0;
}

#endif
