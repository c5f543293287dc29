// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Checking a batch's pairs of blocks, and listing them with neighbours joined. */
#include <stdlib.h>

#include "transport/rma/batch.h"
#include "transport/rma/flow.h"
#include "transport/rma/layout.h"

/* A new list's page faults would cost more than filling it, so one up to this long is kept. */
#define MAX_SPARE_BLOCKS (256 * KIB)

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

void batch_give_back_list(struct batch_op *batch)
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
	*block = layout_block(layout, index);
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

/* Whether all blocks are alike and in bounds, as a paged cache's are: only indices can be wrong. */
static bool is_regular(const struct side *local, const struct side *remote, uint32_t count)
{
	const struct shunt_layout *ours = local->selection.layout;
	const struct shunt_layout *theirs = remote->selection.layout;

	return count && ours && theirs && ours->block_length &&
	       ours->block_length == theirs->block_length && ours->end <= local->length &&
	       theirs->end <= remote->length && count <= PTRDIFF_MAX / ours->block_length;
}

static __force_inline uint32_t index_of(const struct side *side, uint32_t pair)
{
	return side->selection.indices ? side->selection.indices[pair] : pair;
}

static __force_inline uint64_t offset_of(const struct side *side, uint32_t index)
{
	return likely(side->is_row) ? index * side->stride :
				      layout_block(side->selection.layout, index).offset;
}

/* list_blocks() for such a batch, in half the time. Returns false if an index is wrong. */
static __noinline bool list_regular_blocks(struct batch_op *batch, uint32_t count, char *buffer,
					   uint64_t offset, struct side local, struct side remote)
{
	struct rma_block *first = batch->list->blocks, *next = first;
	uint64_t length = local.block_length, low = UINT64_MAX, high = 0;
	uint64_t local_end = UINT64_MAX, remote_end = 0;

	for (uint32_t pair = 0; pair < count; pair++) {
		uint32_t ours = index_of(&local, pair), theirs = index_of(&remote, pair);
		uint64_t here, there;

		if (unlikely(ours >= local.count || theirs >= remote.count))
			return false;
		here = offset_of(&local, ours);
		there = offset_of(&remote, theirs);
		if (here == local_end && there == remote_end)
			next[-1].length += length;
		else
			*next++ = (struct rma_block){ buffer + here, offset + there, length };
		local_end = here + length;
		remote_end = there + length;
		low = min_u64(low, here);
		high = max_u64(high, local_end);
	}
	batch->nr_blocks = next - first;
	batch->op.length = count * length;
	batch->op.span = buffer + low;
	batch->op.span_length = high - low;
	return true;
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

int batch_list_blocks(struct batch_op *batch, const struct shunt_batch *asked, char *buffer,
		      size_t length, uint64_t offset)
{
	struct shunt_remote *remote = batch->op.remote;
	struct side ours = side_of("local", asked->local, length);
	struct side theirs = side_of("remote", asked->remote, remote->key.length - offset);
	int error = check_batch(asked, &ours, &theirs);

	if (error)
		return error;
	if ((!buffer && length) || length > PTRDIFF_MAX)
		return fail(-EINVAL, "there is no buffer of %zu bytes at %p", length, buffer);
	batch->list = take_list(remote->worker->rma, asked->count);
	if (!batch->list)
		return fail(-ENOMEM, "no memory for a batch of %llu pairs",
			    (unsigned long long)asked->count);
	if (is_regular(&ours, &theirs, asked->count) &&
	    list_regular_blocks(batch, asked->count, buffer, offset, ours, theirs))
		return 0;
	return list_blocks(batch, asked->count, buffer, offset, ours, theirs);
}
