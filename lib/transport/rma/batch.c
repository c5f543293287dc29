// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Batches. Posting one checks its pairs and lists them, with neighbours joined. The paths then take
 * the list block by block, or a GPU takes it whole.
 */
#include <stdlib.h>

#include "transport/rma/flow.h"
#include "transport/rma/layout.h"
#include "transport/threads.h"
#include "util/settings.h"

/* A new list's page faults would cost more than filling it, so one up to this long is kept. */
#define MAX_SPARE_BLOCKS (256 * KIB)

struct block_list {
	size_t room;
	/* None is empty. */
	struct rma_block blocks[];
};

struct batch_op {
	struct rma_op op;
	size_t taken, nr_blocks;
	/* NULL once a GPU has taken all. */
	struct block_list *list;
};

/* The whole of one end of a batch: a buffer, or the window from some offset on. */
struct side {
	const char *name;
	struct shunt_selection selection;
	uint64_t length;
	/* Copies from the layout, which stay in registers. A row is a grid of one dimension. */
	uint32_t count;
	bool is_row;
	uint64_t stride, block_length;
};

static struct block_list *take_list(struct rma_worker *rma, size_t room)
{
	struct block_list *list = rma->spare_list;

	if (list && list->room >= room) {
		rma->spare_list = NULL;
		return list;
	}
	list = malloc(sizeof(*list) + room * sizeof(list->blocks[0]));
	if (list)
		list->room = room;
	return list;
}

static void give_back_list(struct batch_op *batch)
{
	struct rma_worker *rma = batch->op.remote->worker->rma;
	struct block_list *list = batch->list, *spare = rma->spare_list;

	batch->list = NULL;
	if (list && list->room <= MAX_SPARE_BLOCKS && (!spare || spare->room < list->room)) {
		rma->spare_list = list;
		list = spare;
	}
	free(list);
}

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
		give_back_list(batch);
	return error;
}

static void release(struct rma_op *op)
{
	struct batch_op *batch = container_of(op, struct batch_op, op);

	give_back_list(batch);
	free(batch);
}

static const struct rma_class batch_class = { next_block, copy_on_gpu, release };

static int check_selection(const struct side *side, uint64_t count)
{
	const struct shunt_selection *selection = &side->selection;

	if (selection->indices && !selection->layout)
		return fail(-EINVAL, "the batch has %s indices, but no %s layout", side->name,
			    side->name);
	if (selection->layout && !selection->indices && count > selection->layout->count)
		return fail(-EINVAL, "the batch has %llu pairs, but its %s layout only %u blocks",
			    (unsigned long long)count, side->name, selection->layout->count);
	return 0;
}

static int check_batch(const struct shunt_batch *batch, const struct side *local,
		       const struct side *remote)
{
	if (batch->reserved)
		return fail(-EINVAL, "the reserved field of struct shunt_batch is not 0");
	if (batch->count > UINT32_MAX)
		return fail(-EINVAL, "the batch has %llu pairs, but may have only %u",
			    (unsigned long long)batch->count, UINT32_MAX);
	if (!batch->local.layout && !batch->remote.layout)
		return fail(-EINVAL, "the batch has no layout at either end");
	return check_selection(local, batch->count) ?: check_selection(remote, batch->count);
}

/* Leaves `*block` as it is at an end that has no layout. */
static __force_inline int select_block(const struct side *side, uint32_t pair,
				       struct shunt_block *block)
{
	const struct shunt_layout *layout = side->selection.layout;
	uint32_t index = side->selection.indices ? side->selection.indices[pair] : pair;

	if (!layout)
		return 0;
	if (unlikely(index >= side->count))
		return fail(-EINVAL, "pair %u has the %s index %u, but that layout has %u blocks",
			    pair, side->name, index, layout->count);
	*block = side->is_row ? (struct shunt_block){ index * side->stride, side->block_length } :
				layout_block(layout, index);
	return 0;
}

static __force_inline int check_bounds(const struct side *side, uint32_t pair,
				       struct shunt_block block)
{
	if (likely(range_within(block.offset, block.length, side->length)))
		return 0;
	return fail(-ERANGE,
		    "the %s block of pair %u, %llu bytes at %llu, lies beyond the %llu there",
		    side->name, pair, (unsigned long long)block.length,
		    (unsigned long long)block.offset, (unsigned long long)side->length);
}

/* `packed` is the length of the pairs before it. */
static __force_inline int select_pair(const struct side *local, const struct side *remote,
				      uint32_t pair, uint64_t packed, struct shunt_block *here,
				      struct shunt_block *there)
{
	int error = select_block(local, pair, here) ?: select_block(remote, pair, there);

	if (error)
		return error;
	if (!local->selection.layout)
		*here = (struct shunt_block){ packed, there->length };
	else if (!remote->selection.layout)
		*there = (struct shunt_block){ packed, here->length };
	else if (unlikely(here->length != there->length))
		return fail(-EINVAL,
			    "pair %u has a local block of %llu bytes, and a remote one of %llu",
			    pair, (unsigned long long)here->length,
			    (unsigned long long)there->length);
	if (unlikely(here->length > PTRDIFF_MAX - packed))
		return fail(-EINVAL, "the batch's lengths add up to more than %td", PTRDIFF_MAX);
	return check_bounds(local, pair, *here) ?: check_bounds(remote, pair, *there);
}

/* The sides come by value, so that the compiler knows that no store changes them. */
static int list_blocks(struct batch_op *batch, uint32_t count, char *buffer, uint64_t offset,
		       struct side local, struct side remote)
{
	uint64_t total = 0, low = UINT64_MAX, high = 0, local_end = UINT64_MAX, remote_end = 0;
	struct rma_block *blocks = batch->list->blocks;
	size_t listed = 0;

	for (uint32_t pair = 0; pair < count; pair++) {
		struct shunt_block here = {}, there = {};
		int error = select_pair(&local, &remote, pair, total, &here, &there);

		if (error)
			return error;
		if (!here.length)
			continue;
		if (listed && here.offset == local_end && there.offset == remote_end)
			blocks[listed - 1].length += here.length;
		else
			blocks[listed++] = (struct rma_block){ buffer + here.offset,
							       offset + there.offset, here.length };
		local_end = here.offset + here.length;
		remote_end = there.offset + there.length;
		low = min_u64(low, here.offset);
		high = max_u64(high, local_end);
		total += here.length;
	}
	batch->nr_blocks = listed;
	batch->op.length = total;
	batch->op.span = listed ? buffer + low : buffer;
	batch->op.span_length = listed ? high - low : 0;
	return 0;
}

static struct side side_of(const char *name, struct shunt_selection selection, uint64_t length)
{
	const struct shunt_layout *layout = selection.layout;
	struct side side = { .name = name, .selection = selection, .length = length };

	if (layout) {
		side.count = layout->count;
		side.is_row = layout->nr_dimensions == 1;
		side.stride = layout->dimensions[0].stride;
		side.block_length = layout->block_length;
	}
	return side;
}

static int create_batch(struct shunt_remote *remote, uint64_t offset, char *buffer, size_t length,
			const struct shunt_batch *asked, struct batch_op **created)
{
	struct side ours = side_of("local", asked->local, length);
	struct side theirs = side_of("remote", asked->remote, remote->key.length - offset);
	struct batch_op *batch;
	int error = check_batch(asked, &ours, &theirs);

	if (error)
		return error;
	if ((!buffer && length) || length > PTRDIFF_MAX)
		return fail(-EINVAL, "there is no buffer of %zu bytes at %p", length, buffer);
	batch = malloc(sizeof(*batch));
	if (!batch)
		return fail(-ENOMEM, "no memory for a batch");
	*batch = (struct batch_op){ .op = { .class = &batch_class, .remote = remote },
				    .list = take_list(remote->worker->rma, asked->count) };
	error = batch->list ? list_blocks(batch, asked->count, buffer, offset, ours, theirs) :
			      fail(-ENOMEM, "no memory for a batch of %llu pairs",
				   (unsigned long long)asked->count);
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

	error = error ?: sized_read(&asked, sizeof(asked), given, "shunt_batch");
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
