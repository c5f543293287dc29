/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A long send to a segment, in three launches that wait for no peer in between: one claims its
 * bytes, one copies them, and one counts them as sent. Blocks that come and go, and do nothing but
 * copy, are a sixth quicker than those that stay to take piece after piece.
 */
#ifndef CHANNEL_CLAIMS_CUH
#define CHANNEL_CLAIMS_CUH

#include <shunt/device.cuh>

#include "channel/kernel.h"

SHUNT_DEV_SLOW void claim_rest(struct shunt_dev_state *state, uint64_t call)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	struct shunt_dev_words offer;
	uint64_t offset;
	char *to;

	if (!shunt_dev_is_cued(state) || !shunt_dev_enter(state))
		return;
	if (shunt_dev_read_note(&shunt_dev_slot_of(t->ours, state->ticket)->offer,
				shunt_dev_lap(state->ticket) + 1, &offer) &&
	    offer.a >= t->length && (to = shunt_dev_offered(t, &offer)) &&
	    (offset = shunt_dev_add(&state->next, t->length)) < t->length) {
		state->claim.to = to;
		state->claim.offset = offset;
		state->claim.call = call;
	}
	shunt_dev_leave(state);
}

SHUNT_DEV_INLINE void copy_claims(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	uint32_t each = blocks / batch->count;
	const struct shunt_kernel_transfer *t = &batch->items[block / each].transfer;
	const struct shunt_dev_claim claim = t->state->claim;
	uint64_t at =
		claim.offset + (uint64_t)(batch->blocks_done + block % each) * COPY_BLOCK_BYTES;

	if (claim.call == batch->call && at < t->length)
		shunt_dev_copy_flat(shunt_dev_group_rank(SHUNT_SCOPE_BLOCK),
				    shunt_dev_group_size(SHUNT_SCOPE_BLOCK), claim.to + at,
				    t->buffer + at,
				    shunt_dev_min(COPY_BLOCK_BYTES, t->length - at));
}

SHUNT_DEV_SLOW void count_claim(struct shunt_dev_state *state, uint64_t call)
{
	struct shunt_dev_task task;

	if (state->claim.call != call)
		return;
	/* A graph makes the same call again. */
	state->claim.call = 0;
	if (!shunt_dev_enter(state))
		return;
	task.state = state;
	task.link = NULL;
	task.total = state->transfer.length;
	task.sent = task.total - state->claim.offset;
	task.copy.length = 0;
	shunt_dev_count_sent(&task);
	shunt_dev_leave(state);
}

/* Does `step` for the items that have it, each in a warp of its own. */
SHUNT_DEV_INLINE void see_to_claims(const struct batch *batch, uint32_t step)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		const struct item *item = &batch->items[i];

		if (!(item->steps & step) ||
		    shunt_dev_group_rank(SHUNT_SCOPE_BLOCK) !=
			    i * 32 % shunt_dev_group_size(SHUNT_SCOPE_BLOCK))
			continue;
		if (step == STEP_CLAIM)
			claim_rest(item->transfer.state, batch->call);
		else
			count_claim(item->transfer.state, batch->call);
	}
	shunt_dev_group_sync(SHUNT_SCOPE_BLOCK);
}

#endif
