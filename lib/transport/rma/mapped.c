// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The paths through a mapping: the CPU's for host memory, and the GPU's for its own. */
#include "transport/rma/flow.h"

/* The most that the window's owner has to wait for. */
#define CHUNK_BYTES MIB

int remote_enter(struct shunt_remote *remote)
{
	if (remote->error)
		return remote_report(remote);
	return gate_enter(remote->gate, remote->key.token, remote->must_fence) ?
		       0 :
		       remote_mark_stale(remote);
}

static int put_blocks(struct rma_op *op)
{
	struct shunt_remote *remote = op->remote;
	struct rma_block block;
	int result;

	while ((result = source_peek(op, &block)) > 0) {
		uint64_t length = min_u64(block.length, CHUNK_BYTES);

		result = remote_enter(remote);
		if (result)
			break;
		op_copy(op, remote->mapped + block.offset, block.local, length);
		gate_leave(remote->gate);
		source_consume(op, length);
	}
	return result;
}

static int get_blocks(struct rma_op *op)
{
	struct shunt_remote *remote = op->remote;
	struct rma_block *block = &op->block;
	int error = 0;

	while (!error && rma_has_block(op)) {
		uint64_t length = min_u64(block->length, min_u64(CHUNK_BYTES, sink_limit(op)));

		error = remote_enter(remote);
		if (error)
			break;
		error = sink_write(op, block->local, remote->mapped + block->offset, length);
		gate_leave(remote->gate);
		if (!error)
			block_advance(block, length);
	}
	return error;
}

int mapped_start(struct rma_op *op)
{
	return op->kind == RMA_PUT ? put_blocks(op) : get_blocks(op);
}

int mapped_start_word(struct rma_op *op)
{
	const struct rma_word *word = &op->word;
	int error = remote_enter(word->remote);
	uint64_t old;

	if (error)
		return error;
	old = word_apply((uint64_t *)(word->remote->mapped + word->offset), word->action,
			 word->operand, word->compare);
	gate_leave(word->remote->gate);
	if (word->old)
		*word->old = old;
	return 0;
}

static int hold_gate(struct shunt_remote *remote, struct gate **held)
{
	int error = *held ? 0 : remote_enter(remote);

	if (!error)
		*held = remote->gate;
	return error;
}

static int copy_blocks_on_gpu(struct rma_op *op, const struct remote_view *view)
{
	struct rma_block *block = &op->block;
	bool is_put = op->kind == RMA_PUT;
	int error = 0;

	while (!error && rma_has_block(op)) {
		const struct remote_extent *extent = view_find(view, block->offset);
		uint64_t length = min_u64(block->length, extent->end - block->offset);
		char *theirs = extent->base + (block->offset - extent->start);

		error = gpu_queue_copy(op->queue, is_put ? theirs : block->local,
				       is_put ? block->local : theirs, length, &op->ticket);
		block_advance(block, length);
	}
	return error;
}

int gpu_mapped_start(struct rma_op *op)
{
	const struct remote_view *view = remote_map_gpu(op->remote, &op->place);
	int result = hold_gate(op->remote, &op->gates[0]);

	if (result)
		return result;
	result = op->class->copy_on_gpu ? op->class->copy_on_gpu(op, view) : -ENOTSUP;
	if (result == -EAGAIN)
		op->flow->peer->worker->must_poll = true;
	return result == -ENOTSUP ? copy_blocks_on_gpu(op, view) : result;
}

/* It follows the blocks in the queue's stream. */
int gpu_mapped_start_word(struct rma_op *op)
{
	const struct rma_word *word = &op->word;
	const struct remote_extent *extent =
		view_find(remote_map_gpu(word->remote, &op->place), word->offset);

	return hold_gate(word->remote, &op->gates[1]) ?:
		       sink_write(op, extent->base + (word->offset - extent->start), &word->operand,
				  sizeof(word->operand));
}
