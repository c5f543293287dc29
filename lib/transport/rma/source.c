// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * An operation's local blocks as host memory. Those on a GPU are staged: for the put at the head
 * of the queue, a few slots ahead of the path that takes them.
 */
#include <stdlib.h>

#include "transport/rma/flow.h"
#include "transport/rma/stage.h"

struct rma_source {
	struct rma_stage stage;
	struct staged {
		struct rma_block block;
		uint64_t ticket;
	} slots[STAGE_SLOTS];
	/* Unlike a slot, no copy that was given up can still be writing it. */
	char *scratch;
};

static struct rma_source *get_source(struct rma_flow *flow)
{
	flow->source = flow->source ?: calloc(1, sizeof(*flow->source));
	return flow->source;
}

static int fail_to_stage(void)
{
	return fail(-ENOMEM, "no memory to stage a transfer");
}

static int stage_ahead(struct rma_op *op, struct rma_source *source)
{
	while (rma_has_block(op)) {
		struct rma_block block = { NULL, op->block.offset,
					   min_u64(op->block.length, STAGE_SLOT_BYTES) };
		int error = stage_next(&source->stage, op->queue, &block.local);

		error = error ?:
				gpu_queue_download(op->queue, block.local, op->block.local,
						   block.length, &op->ticket);
		if (error)
			return error == -EAGAIN ? 0 : error;
		source->slots[source->stage.taken++ % STAGE_SLOTS] =
			(struct staged){ block, op->ticket };
		block_advance(&op->block, block.length);
	}
	return 0;
}

static struct staged *oldest(struct rma_source *source)
{
	return &source->slots[source->stage.freed % STAGE_SLOTS];
}

static int peek_staged(struct rma_op *op, struct rma_block *block)
{
	struct rma_source *source = get_source(op->flow);
	int result = source ? stage_ahead(op, source) : fail_to_stage();

	if (result || source->stage.taken == source->stage.freed)
		return result;
	result = gpu_queue_test(op->queue, oldest(source)->ticket);
	if (result == -EINPROGRESS) {
		op->flow->peer->worker->must_poll = true;
		return -EAGAIN;
	}
	*block = oldest(source)->block;
	return result ?: 1;
}

int source_peek(struct rma_op *op, struct rma_block *block)
{
	if (op->queue)
		return peek_staged(op, block);
	if (!rma_has_block(op))
		return 0;
	*block = op->block;
	return 1;
}

void source_consume(struct rma_op *op, uint64_t length)
{
	struct rma_source *source = op->flow->source;

	if (!op->queue) {
		block_advance(&op->block, length);
		return;
	}
	block_advance(&oldest(source)->block, length);
	source->stage.freed += !oldest(source)->block.length;
	op->flow->has_moved = true;
}

/* A copy that still runs is over before the next on its stream begins. */
void source_reset(struct rma_flow *flow)
{
	if (flow->source)
		flow->source->stage.freed = flow->source->stage.taken;
}

void source_destroy(struct rma_flow *flow)
{
	if (!flow->source)
		return;
	stage_destroy(&flow->source->stage);
	free(flow->source->scratch);
	free(flow->source);
	flow->source = NULL;
}

int sink_scratch(struct rma_op *op, char **scratch)
{
	struct rma_source *source = get_source(op->flow);

	if (source && !source->scratch)
		source->scratch = malloc(sink_limit(op));
	if (!source || !source->scratch)
		return fail_to_stage();
	*scratch = source->scratch;
	return 0;
}

int sink_write(struct rma_op *op, char *to, const void *from, uint64_t length)
{
	int error;

	if (!op->queue) {
		op_copy(op, to, from, length);
		return 0;
	}
	error = gpu_queue_upload(op->queue, to, from, length, &op->ticket);
	if (error == -EAGAIN)
		op->flow->peer->worker->must_poll = true;
	else
		op->flow->has_moved = true;
	return error;
}
