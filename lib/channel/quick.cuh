/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kernels for the commonest calls. Each launch finds the caches cold, so these first try with
 * one thread and a few lines of code: try_X(). If that does not do, finish_X() takes the general
 * way from where it stopped.
 */
#ifndef CHANNEL_QUICK_CUH
#define CHANNEL_QUICK_CUH

#include "channel/kernel.cuh"

/* Each is a trip to the host, of over a microsecond. */
#define PROXY_POLLS 32

/* Where the quick way has got to. It starts as zeros, and all but `item` is the leader's. */
struct attempt {
	/* Those before it are done. */
	uint32_t item;
	struct shunt_dev_run run;
	bool is_settled;
	/* On the proxy path: each item's run, or 0 if it has yet to start. */
	uint64_t numbers[QUICK_ITEMS];
};

SHUNT_DEV_INLINE bool is_all_done(const struct batch *batch, struct attempt *attempt)
{
	attempt->item = (uint32_t)shunt_dev_group_share(SHUNT_SCOPE_BLOCK, attempt->item);
	return attempt->item == batch->count;
}

/* Short messages on the mapped path */

SHUNT_DEV_INLINE bool try_mapped_item(const struct item *item, struct attempt *attempt)
{
	const struct shunt_kernel_transfer *t = &item->transfer;
	struct shunt_dev_run *run = &attempt->run;

	attempt->is_settled = shunt_dev_begin(t, run);
	if ((t->flags & SHUNT_DEV_SEND ?
		     shunt_dev_send_eagerly(SHUNT_SCOPE_THREAD, t, run, attempt->is_settled) :
		     shunt_dev_receive_eagerly(SHUNT_SCOPE_THREAD, t, run, attempt->is_settled,
					       false)) < 0)
		return false;
	shunt_dev_note_awaited(SHUNT_SCOPE_THREAD, t, run->number);
	count_wait(item);
	attempt->item++;
	return true;
}

SHUNT_DEV_INLINE bool try_mapped(const struct batch *batch, struct attempt *attempt)
{
	if (shunt_dev_leads(SHUNT_SCOPE_BLOCK) && try_mapped_item(&batch->items[0], attempt) &&
	    batch->count > 1)
		try_mapped_item(&batch->items[1], attempt);
	return is_all_done(batch, attempt);
}

SHUNT_DEV_SLOW void finish_mapped(const struct batch *batch, struct attempt attempt)
{
	const struct item *stuck = &batch->items[attempt.item];

	shunt_dev_start_slowly(SHUNT_SCOPE_BLOCK, &stuck->transfer, attempt.run.number,
			       attempt.run.ticket, attempt.is_settled, 0);
	lead(stuck + 1, batch->count - attempt.item - 1);
	shunt_dev_finish_slowly(SHUNT_SCOPE_BLOCK, &stuck->transfer, attempt.run.number, 0);
	if (shunt_dev_leads(SHUNT_SCOPE_BLOCK))
		let_go(stuck);
}

/* Short messages through the proxy */

/* Returns the run, or 0 if the last has yet to end. */
SHUNT_DEV_INLINE uint64_t try_proxy_start(const struct shunt_kernel_transfer *t)
{
	/* Read first, so that the wait for them overlaps that for the host's count. */
	uint32_t length = shunt_dev_packs_at_start(t) ? (uint32_t)t->length : 0;
	uint64_t a = shunt_dev_gather(t->buffer, 0, length);
	uint64_t b = shunt_dev_gather(t->buffer, 8, length);
	uint64_t c = shunt_dev_gather(t->buffer, 16, length);
	struct shunt_dev_board *board = t->hub->board;
	struct shunt_dev_run run;
	uint64_t ticket;

	if (!shunt_dev_begin(t, &run))
		return 0;
	shunt_dev_scatter(t->staging, 0, length, a);
	shunt_dev_scatter(t->staging, 8, length, b);
	shunt_dev_scatter(t->staging, 16, length, c);
	shunt_dev_record_start(t, run.number);
	ticket = shunt_dev_reserve_trigger(t->hub);
	shunt_dev_fence_system();
	shunt_dev_post_trigger(board, ticket, SHUNT_DEV_TRIGGER_START, t->index, 0);
	return run.number;
}

SHUNT_DEV_INLINE void unpack_short(const struct shunt_kernel_transfer *t, uint64_t number,
				   uint32_t length)
{
	uint64_t a = shunt_dev_gather(t->staging, 0, length);
	uint64_t b = shunt_dev_gather(t->staging, 8, length);
	uint64_t c = shunt_dev_gather(t->staging, 16, length);

	shunt_dev_scatter(t->buffer, 0, length, a);
	shunt_dev_scatter(t->buffer, 8, length, b);
	shunt_dev_scatter(t->buffer, 16, length, c);
	shunt_dev_end_unpacking(t, number);
}

SHUNT_DEV_INLINE bool try_proxy_finish(const struct item *item, uint64_t number)
{
	const struct shunt_kernel_transfer *t = &item->transfer;
	uint64_t end[2] = { 0, 0 };

	if (shunt_dev_unpacks(t) && !shunt_dev_will_unpack(t, number))
		return false;
	for (uint32_t polls = PROXY_POLLS; polls && end[0] < number; polls--)
		shunt_dev_load_pair(&t->record->tally.ended, end);
	/* An error is a huge length. */
	if (end[0] != number || end[1] > t->length)
		return false;
	shunt_dev_acquire_end(t);
	if (shunt_dev_unpacks(t))
		unpack_short(t, number, (uint32_t)end[1]);
	shunt_dev_note_awaited(SHUNT_SCOPE_THREAD, t, number);
	count_wait(item);
	return true;
}

SHUNT_DEV_INLINE void try_proxy_items(const struct batch *batch, struct attempt *attempt)
{
	const struct item *items = batch->items;
	bool is_pair = batch->count > 1;

	attempt->numbers[0] = try_proxy_start(&items[0].transfer);
	if (attempt->numbers[0] && is_pair)
		attempt->numbers[1] = try_proxy_start(&items[1].transfer);
	if (!attempt->numbers[0] || (is_pair && !attempt->numbers[1]))
		return;
	attempt->item = try_proxy_finish(&items[0], attempt->numbers[0]);
	if (attempt->item && is_pair)
		attempt->item += try_proxy_finish(&items[1], attempt->numbers[1]);
}

SHUNT_DEV_INLINE bool try_proxy(const struct batch *batch, struct attempt *attempt)
{
	if (shunt_dev_leads(SHUNT_SCOPE_BLOCK))
		try_proxy_items(batch, attempt);
	return is_all_done(batch, attempt);
}

SHUNT_DEV_SLOW void finish_proxy(const struct batch *batch, struct attempt attempt)
{
	for (uint32_t i = 0; i < batch->count; i++)
		if (!shunt_dev_group_share(SHUNT_SCOPE_BLOCK, attempt.numbers[i]))
			shunt_dev_start(SHUNT_SCOPE_BLOCK, &batch->items[i].transfer, 0,
					&attempt.numbers[i]);
	for (uint32_t i = attempt.item; i < batch->count; i++) {
		shunt_dev_finish_slowly(SHUNT_SCOPE_BLOCK, &batch->items[i].transfer,
					attempt.numbers[i], 0);
		if (shunt_dev_leads(SHUNT_SCOPE_BLOCK))
			let_go(&batch->items[i]);
	}
}

/* One long send, whose receive in a segment has started. Its run never becomes active. */

SHUNT_DEV_INLINE char *poll_for_target(const struct shunt_kernel_transfer *t, uint64_t ticket)
{
	const struct shunt_dev_note *note = &shunt_dev_slot_of(t->ours, ticket)->offer;
	struct shunt_dev_words offer;

	for (uint32_t polls = SHUNT_DEV_EAGER_POLLS; polls; polls--)
		if (shunt_dev_read_note(note, shunt_dev_lap(ticket) + 1, &offer))
			return offer.a >= t->length ? shunt_dev_offered(t, &offer) : NULL;
	return NULL;
}

SHUNT_DEV_INLINE bool try_claim(const struct batch *batch, struct attempt *attempt)
{
	const struct shunt_kernel_transfer *t = &batch->items[0].transfer;
	struct shunt_dev_state *state = t->state;
	char *to;

	if (shunt_dev_leads(SHUNT_SCOPE_BLOCK)) {
		attempt->is_settled = shunt_dev_begin(t, &attempt->run);
		to = attempt->is_settled ? poll_for_target(t, attempt->run.ticket) : NULL;
		state->claim.whole_run = to ? attempt->run.number : 0;
		if (to) {
			state->claim.call = batch->call;
			state->claim.to = to;
			state->claim.offset = 0;
			state->ticket = attempt->run.ticket;
			attempt->item++;
		}
	}
	return is_all_done(batch, attempt);
}

SHUNT_DEV_SLOW void finish_claim(const struct batch *batch, struct attempt attempt)
{
	shunt_dev_start_slowly(SHUNT_SCOPE_BLOCK, &batch->items[0].transfer, attempt.run.number,
			       attempt.run.ticket, attempt.is_settled, SHUNT_DEV_LEAVES_BULK);
	await_wide(batch->items);
	see_to_claims(batch, STEP_CLAIM);
}

/* After the copy, in every block. Otherwise run_block() follows. */
SHUNT_DEV_INLINE bool try_count(const struct batch *batch, uint32_t block)
{
	const struct shunt_kernel_transfer *t = &batch->items[0].transfer;
	const struct shunt_dev_run run = { t->state->claim.whole_run, t->state->ticket };
	const struct shunt_dev_words envelope = { SHUNT_DEV_IN_BULK, t->length, 0, 0 };

	if (!run.number || block || !shunt_dev_leads(SHUNT_SCOPE_BLOCK))
		return run.number;
	/* As in count_claim() and shunt_dev_count_sent(). */
	t->state->claim.call = 0;
	shunt_dev_fence_system();
	shunt_dev_write_note(&shunt_dev_slot_of(t->theirs, run.ticket)->envelope,
			     shunt_dev_lap(run.ticket) + 1, &envelope);
	shunt_dev_end_at_once(t, &run, t->length);
	shunt_dev_note_awaited(SHUNT_SCOPE_THREAD, t, run.number);
	count_wait(batch->items);
	return true;
}

#endif
