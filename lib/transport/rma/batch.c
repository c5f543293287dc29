// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Batches: posting them, and handing their blocks to a path one by one, or to a GPU all at once. */
#include "transport/rma/batch.h"

#include <stdlib.h>

#include "transport/rma/flow.h"
#include "transport/threads.h"
#include "util/sized.h"

static __force_inline bool take_block(struct batch_op *batch, struct rma_block *block)
{
	if (batch->taken == batch->nr_blocks)
		return false;
	*block = batch->list->blocks[batch->taken++];
	return true;
}

static bool next_block(struct rma_op *op, struct rma_block *block)
{
	return take_block(container_of(op, struct batch_op, op), block);
}

/* Returns the number of lines, and in `*bytes` the sum of their lengths. */
static uint32_t fill_table(struct batch_op *batch, const struct remote_view *view,
			   struct gpu_copy *table, uint32_t room, uint64_t *bytes)
{
	const struct rma_block *blocks = batch->list->blocks;
	const struct rma_block *next = blocks + batch->taken, *end = blocks + batch->nr_blocks;
	struct remote_extent extent = view->extents[0];
	bool is_put = batch->op.kind == RMA_PUT;
	struct rma_block block = batch->op.block;
	uint64_t total = 0;
	uint32_t count = 0;

	while (count < room && (block.length || next < end)) {
		uint64_t length;
		char *theirs;

		if (!block.length)
			block = *next++;
		if (unlikely(block.offset < extent.start || block.offset >= extent.end))
			extent = *view_find(view, block.offset);
		length = min_u64(min_u64(block.length, GPU_TABLE_LINE_BYTES),
				 extent.end - block.offset);
		theirs = extent.base + (block.offset - extent.start);
		table[count++] = (struct gpu_copy){ is_put ? theirs : block.local,
						    is_put ? block.local : theirs, length };
		block_advance(&block, length);
		total += length;
	}
	*bytes = total;
	batch->taken = next - blocks;
	batch->op.block = block;
	return count;
}

static void warn_of_slow_path(struct shunt_worker *worker)
{
	if (!worker->was_warned_of_kernels)
		log_warn(
			"a batch takes a driver call for each block: %s; call cudaSetDevice() before shunt_worker_create()",
			shunt_last_error());
	worker->was_warned_of_kernels = true;
}

static int copy_on_gpu(struct rma_op *op, const struct remote_view *view)
{
	struct batch_op *batch = container_of(op, struct batch_op, op);
	/* Twice as many if blocks are also cut where the window's regions meet. */
	uint64_t lines = (batch->nr_blocks + op->length / GPU_TABLE_LINE_BYTES)
			 << (view->nr_extents > 1);
	uint32_t room = min_u64(lines, GPU_TABLE_MAX_LINES);
	int error = 0;

	if (batch->nr_blocks == 1)
		return -ENOTSUP;
	while (!error && (op->block.length || batch->taken < batch->nr_blocks)) {
		struct gpu_copy *table;
		uint64_t bytes;
		uint32_t count;

		error = gpu_queue_reserve_table(op->queue, room, &table);
		if (error)
			break;
		count = fill_table(batch, view, table, room, &bytes);
		error = gpu_queue_copy_table(op->queue, count, bytes, &op->ticket);
	}
	if (error == -ENOTSUP)
		warn_of_slow_path(op->remote->worker);
	/* The next batch finds it still in the cache. */
	if (!error)
		batch_give_back_list(batch);
	return error;
}

static void release(struct rma_op *op)
{
	struct batch_op *batch = container_of(op, struct batch_op, op);

	batch_give_back_list(batch);
	free(batch);
}

static const struct rma_class batch_class = { next_block, copy_on_gpu, release };

static int create_batch(struct shunt_remote *remote, uint64_t offset, char *buffer, size_t length,
			const struct shunt_batch *asked, struct batch_op **created)
{
	struct batch_op *batch = malloc(sizeof(*batch));
	int error;

	if (!batch)
		return fail(-ENOMEM, "no memory for a batch");
	*batch = (struct batch_op){ .op = { .class = &batch_class, .remote = remote } };
	error = batch_list_blocks(batch, asked, buffer, length, offset);
	if (error)
		release(&batch->op);
	else
		*created = batch;
	return error;
}

static int post(struct shunt_remote *remote, enum rma_kind kind, uint64_t offset, char *buffer,
		size_t length, const struct shunt_batch *given, const struct shunt_op_attr *attr,
		struct shunt_request **handle)
{
	guard_worker(remote ? remote->worker : NULL);
	struct operation operation;
	struct shunt_batch asked;
	struct batch_op *batch;
	int error = given ? rma_check_remote(remote) : fail(-EINVAL, "the batch is NULL");

	error = error ?: sized_read(&asked, given, shunt_batch);
	error = error ?: rma_check_range(remote, kind, offset, 0);
	error = error ?: create_batch(remote, offset, buffer, length, &asked, &batch);
	if (error)
		return error;
	batch->op.kind = kind;
	error = operation_check(remote->worker, batch->op.span, batch->op.span_length, attr,
				&operation);
	if (!error && asked.signal)
		error = rma_check_signal(remote, asked.signal, &batch->op.word);
	if (!error)
		return rma_post(&batch->op, &operation, handle);
	release(&batch->op);
	return error;
}

int shunt_put_batch(struct shunt_remote *remote, uint64_t offset, const void *buffer, size_t length,
		    const struct shunt_batch *batch, const struct shunt_op_attr *attr,
		    struct shunt_request **handle)
{
	return post(remote, RMA_PUT, offset, (char *)buffer, length, batch, attr, handle);
}

int shunt_get_batch(struct shunt_remote *remote, uint64_t offset, void *buffer, size_t length,
		    const struct shunt_batch *batch, const struct shunt_op_attr *attr,
		    struct shunt_request **handle)
{
	return post(remote, RMA_GET, offset, buffer, length, batch, attr, handle);
}
