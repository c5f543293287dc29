/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a block of the kernel does. It is plain C, so that the test double can run it too. */
#ifndef CHANNEL_KERNEL_CUH
#define CHANNEL_KERNEL_CUH

#include "channel/claims.cuh"

SHUNT_DEV_INLINE void pack_share(const struct shunt_kernel_transfer *t, uint32_t block,
				 uint32_t blocks)
{
	uint64_t bytes = (t->length / blocks + 16) & ~15ull;
	uint64_t offset = shunt_dev_min(block * bytes, t->length);

	shunt_dev_stage(SHUNT_SCOPE_BLOCK, t, offset, shunt_dev_min(bytes, t->length - offset));
}

SHUNT_DEV_INLINE uint64_t run_awaited_by(const struct item *item)
{
	return shunt_dev_awaited_run(SHUNT_SCOPE_BLOCK, &item->transfer, item->least,
				     item->flags & ITEM_COUNTS);
}

/* The waits that belong to a long transfer's wide launches. */
SHUNT_DEV_SLOW void await_wide(const struct item *item)
{
	const struct shunt_kernel_transfer *t = &item->transfer;
	struct shunt_dev_unpacking plan;

	if (item->steps & STEP_SETTLE) {
		shunt_dev_await(SHUNT_SCOPE_BLOCK, t,
				shunt_dev_awaited_run(SHUNT_SCOPE_BLOCK, t, 0, false), 0);
	} else if (t->flags & SHUNT_DEV_MAPPED) {
		shunt_dev_await(SHUNT_SCOPE_BLOCK, t, run_awaited_by(item),
				item->steps & STEP_HELP ? SHUNT_DEV_IS_WIDE : SHUNT_DEV_YIELDS);
	} else {
		shunt_dev_await_outcome(SHUNT_SCOPE_BLOCK, t, run_awaited_by(item), &plan);
		if (shunt_dev_leads(SHUNT_SCOPE_BLOCK))
			t->state->unpacking = plan;
	}
}

SHUNT_DEV_SLOW void tell_proxy(const struct shunt_kernel_transfer *t)
{
	uint64_t told = shunt_dev_load(&t->record->told_waits);

	shunt_dev_fence_system();
	shunt_dev_trigger(t->hub, SHUNT_DEV_TRIGGER_AWAITED, t->index, 0);
	while (shunt_dev_load(&t->record->told_waits) == told)
		shunt_dev_relax();
}

/* The host may give the transfer's place to another once it sees the count. */
SHUNT_DEV_INLINE void count_wait(const struct item *item)
{
	const struct shunt_kernel_transfer *t = &item->transfer;

	if (item->flags & ITEM_ON_STREAM)
		shunt_dev_store(&t->record->stream_waits,
				shunt_dev_add(&t->state->stream_waits, 1) + 1);
}

SHUNT_DEV_SLOW void tell_start(const struct item *item)
{
	shunt_dev_fence_system();
	count_wait(item);
}

SHUNT_DEV_INLINE void let_go(const struct item *item)
{
	if (item->flags & ITEM_TELLS_PROXY)
		tell_proxy(&item->transfer);
	if (item->flags & ITEM_AFTER_MEMOP)
		shunt_dev_store(&item->transfer.record->is_awaited, 0);
	count_wait(item);
}

SHUNT_DEV_INLINE uint32_t how_of(const struct item *item)
{
	return item->flags & ITEM_IS_WIDE ? SHUNT_DEV_LEAVES_BULK : 0;
}

SHUNT_DEV_INLINE void lead(const struct item *items, uint32_t count)
{
	uint32_t ended = 0, polled = 0;
	uint64_t last_run = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct item *item = &items[i];
		/* A receive may poll only if it holds up no later start. */
		bool waits = item->steps & STEP_FINISH &&
			     (i == count - 1 || item->transfer.flags & SHUNT_DEV_SEND);

		if (!(item->steps & STEP_START))
			continue;
		polled |= (uint32_t)waits << i;
		if (shunt_dev_start(SHUNT_SCOPE_BLOCK, &item->transfer,
				    how_of(item) | (waits ? SHUNT_DEV_WILL_WAIT : 0),
				    &last_run) >= 0)
			ended |= 1u << i;
		if (item->flags & ITEM_TELLS_START && shunt_dev_leads(SHUNT_SCOPE_BLOCK))
			tell_start(item);
	}
	for (uint32_t i = 0; i < count; i++) {
		const struct item *item = &items[i];
		bool is_last_start = item->steps & STEP_START && i == count - 1;

		if (item->steps & (STEP_SETTLE | STEP_AWAIT_BULK) ||
		    (item->steps & STEP_HELP && item->steps & STEP_FINISH))
			await_wide(item);
		if (!(item->steps & STEP_FINISH))
			continue;
		if (!(ended >> i & 1))
			shunt_dev_finish(SHUNT_SCOPE_BLOCK, &item->transfer,
					 is_last_start ? last_run : run_awaited_by(item),
					 how_of(item) |
						 (polled >> i & 1 ? SHUNT_DEV_WILL_WAIT : 0));
		if (shunt_dev_leads(SHUNT_SCOPE_BLOCK))
			let_go(item);
	}
}

SHUNT_DEV_SLOW void do_shares(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		const struct item *item = &batch->items[i];
		bool is_awaited = item->steps & STEP_FINISH, lingers = block < LINGERING_BLOCKS;

		if (item->steps & STEP_PACK)
			pack_share(&item->transfer, block, blocks);
		if (item->steps & STEP_UNPACK)
			shunt_dev_unpack(SHUNT_SCOPE_BLOCK, &item->transfer,
					 item->transfer.state->unpacking, block, blocks);
		if (item->steps & STEP_HELP && (block || !is_awaited))
			shunt_dev_help(SHUNT_SCOPE_BLOCK, &item->transfer,
				       SHUNT_DEV_WHILE_ACTIVE | SHUNT_DEV_IS_WIDE |
					       (is_awaited && lingers ? 0 : SHUNT_DEV_OWN_ONLY),
				       lingers ? batch->patience_ns : 0);
	}
}

SHUNT_DEV_SLOW void serve(const struct batch *batch, uint32_t block)
{
	struct shunt_dev_wait wait;

	if (!block && shunt_dev_leads(SHUNT_SCOPE_BLOCK))
		shunt_dev_look_at_board(batch->hub);
	shunt_dev_wait_init(&wait, batch->hub, NULL);
	wait.patience_ns = batch->patience_ns;
	wait.flags = SHUNT_DEV_IS_WIDE;
	shunt_dev_advance(SHUNT_SCOPE_BLOCK, &wait);
}

SHUNT_DEV_INLINE void run_block(const struct batch *batch, uint32_t block, uint32_t blocks)
{
	if (!batch->count)
		serve(batch, block);
	if (blocks > 1)
		do_shares(batch, block, blocks);
	if (block)
		return;
	if (blocks > 1)
		see_to_claims(batch, STEP_COUNT_CLAIM);
	lead(batch->items, batch->count);
	see_to_claims(batch, STEP_CLAIM);
}

#endif
