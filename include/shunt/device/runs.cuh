/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A run of a transfer: beginning it, entering it, and ending it. One thread makes these calls.
 *
 * A run on the mapped path that cannot end at once becomes active. Any thread of the GPU may then
 * enter it and take it a step further, so whatever waits keeps all transfers moving.
 */
#ifndef SHUNT_DEVICE_RUNS_CUH
#define SHUNT_DEVICE_RUNS_CUH

#include <errno.h>
#include <shunt/device/copy.cuh>
#include <shunt/device/notes.cuh>

struct shunt_dev_run {
	uint64_t number, ticket;
};

SHUNT_DEV_INLINE struct shunt_dev_tally *shunt_dev_tally_of(const struct shunt_kernel_transfer *t)
{
	return t->flags & SHUNT_DEV_MAPPED ? &t->state->tally : &t->record->tally;
}

/* The tally whose `ended` and `outcome` the program may go by. */
SHUNT_DEV_INLINE struct shunt_dev_tally *shunt_dev_ends_of(const struct shunt_kernel_transfer *t)
{
	return t->flags & SHUNT_DEV_PROXY_ENDS ? &t->record->tally : &t->state->tally;
}

/* The place's last holder may have counted in the other tally. */
SHUNT_DEV_INLINE uint64_t shunt_dev_count(const struct shunt_kernel_transfer *t,
					  const uint64_t *word)
{
	return shunt_dev_max(shunt_dev_load(word), t->base);
}

/* Acquires what was done before the run's end was written. */
SHUNT_DEV_INLINE void shunt_dev_acquire_end(const struct shunt_kernel_transfer *t)
{
	if (t->flags & SHUNT_DEV_PROXY_ENDS)
		shunt_dev_fence_system();
	else
		shunt_dev_fence();
}

SHUNT_DEV_INLINE uint32_t shunt_dev_lap(uint64_t ticket)
{
	return (uint32_t)(ticket / SHUNT_DEV_SLOTS);
}

SHUNT_DEV_INLINE struct shunt_dev_slot *shunt_dev_slot_of(struct shunt_dev_channel *channel,
							  uint64_t ticket)
{
	return &channel->slots[ticket % SHUNT_DEV_SLOTS];
}

SHUNT_DEV_INLINE char *shunt_dev_payload_of(const struct shunt_kernel_transfer *t, uint64_t ticket)
{
	return t->slots + ticket % SHUNT_DEV_SLOTS * t->slot_bytes;
}

/* Takes the run's place in its channel's order. Returns whether the run before has ended. */
SHUNT_DEV_INLINE bool shunt_dev_begin(const struct shunt_kernel_transfer *t,
				      struct shunt_dev_run *run)
{
	uint64_t started, known;

	run->ticket = 0;
	if (t->flags & SHUNT_DEV_MAPPED)
		run->ticket = shunt_dev_add(
			t->flags & SHUNT_DEV_SEND ? &t->ours->sends : &t->ours->receives, 1);
	started = shunt_dev_load(&shunt_dev_tally_of(t)->started);
	/* What the GPU has waited for has ended, which saves asking the host. */
	known = shunt_dev_count(t, t->flags & SHUNT_DEV_PROXY_ENDS ? &t->state->tally.awaited :
								     &t->state->tally.ended);
	run->number = shunt_dev_max(started, t->base) + 1;
	return known >= started || shunt_dev_load(&shunt_dev_ends_of(t)->ended) >= started;
}

/* The lowest segment that holds all of the buffer, counted from 1, or 0. */
SHUNT_DEV_INLINE uint64_t shunt_dev_find_segment(const struct shunt_kernel_transfer *t,
						 uint64_t *offset)
{
	const struct shunt_dev_hub *hub = t->hub;

	if (t->length <= t->slot_bytes || t->flags & SHUNT_DEV_STRIDED)
		return 0;
	for (uint32_t i = 0; i < hub->nr_segments; i++) {
		const struct shunt_dev_part *parts = hub->segments[i];

		if (!parts)
			continue;
		*offset = (uintptr_t)t->buffer - (uintptr_t)parts[hub->rank].base;
		if (shunt_dev_fits(*offset, t->length, parts[hub->rank].length))
			return i + 1;
	}
	return 0;
}

SHUNT_DEV_INLINE void shunt_dev_set_cue(struct shunt_dev_state *state, const uint64_t *word,
					uint32_t stamp)
{
	shunt_dev_store(&state->cue, (uintptr_t)word);
	shunt_dev_store(&state->cue_stamp, stamp);
}

SHUNT_DEV_INLINE bool shunt_dev_needs_offer(const struct shunt_kernel_transfer *t)
{
	return t->partitions || t->length > t->slot_bytes;
}

SHUNT_DEV_INLINE uint64_t shunt_dev_partition_bytes(const struct shunt_kernel_transfer *t)
{
	return t->length / t->partitions;
}

SHUNT_DEV_INLINE uint32_t shunt_dev_mark_words(const struct shunt_kernel_transfer *t)
{
	return t->flags & SHUNT_DEV_SEND ? (t->partitions + 63) / 64 : t->partitions;
}

SHUNT_DEV_SLOW void shunt_dev_activate(const struct shunt_kernel_transfer *t, uint64_t number,
				       uint64_t ticket)
{
	struct shunt_dev_slot *slot = shunt_dev_slot_of(t->ours, ticket);
	struct shunt_dev_state *state = t->state;
	uint32_t sends = t->flags & SHUNT_DEV_SEND, lap = shunt_dev_lap(ticket);

	state->transfer = *t;
	state->ticket = ticket;
	state->lock = 0;
	state->is_offered = 0;
	state->next = 0;
	state->end = 0;
	state->moved = 0;
	state->nr_ready = 0;
	state->scanned = 0;
	for (uint32_t i = 0; i < shunt_dev_mark_words(t); i++)
		t->marks[i] = 0;
	if (sends && shunt_dev_needs_offer(t))
		shunt_dev_set_cue(state, slot->offer.words, lap + 1);
	else
		shunt_dev_set_cue(state,
				  (sends ? t->ours->send_laps : t->ours->receive_laps) +
					  ticket % SHUNT_DEV_SLOTS,
				  lap);
	/* Before the run can end, which clears the bit. */
	shunt_dev_or(&t->hub->active[sends][t->index / 64], 1ull << t->index % 64);
	shunt_dev_raise(&t->hub->nr_active_words[sends], t->index / 64 + 1);
	/* Whoever sees the start, the host too, may mark or test partitions at once. */
	if (t->partitions)
		shunt_dev_fence();
	shunt_dev_store(&state->tally.started, number);
	shunt_dev_store(&t->record->tally.started, number);
	/* Pairs with the fence in shunt_dev_enter(). */
	shunt_dev_fence();
	shunt_dev_or(&state->users, SHUNT_DEV_ACTIVE);
}

/* On the proxy path: what the proxy reads once it is triggered. */
SHUNT_DEV_INLINE void shunt_dev_record_start(const struct shunt_kernel_transfer *t, uint64_t number)
{
	shunt_dev_store(&t->record->tally.started, number);
	shunt_dev_store(&t->record->run_length, t->length);
	shunt_dev_store(&t->record->is_idle, 0);
}

/* Hands a run that has begun, and is packed if it is a staged send, to the GPU or the proxy. */
SHUNT_DEV_SLOW void shunt_dev_launch(const struct shunt_kernel_transfer *t, uint64_t number,
				     uint64_t ticket)
{
	const uint32_t pageable_send = SHUNT_DEV_PAGEABLE | SHUNT_DEV_SEND;

	if (t->flags & SHUNT_DEV_MAPPED) {
		shunt_dev_activate(t, number, ticket);
		if ((t->flags & pageable_send) != pageable_send && !(t->flags & SHUNT_DEV_TRACED))
			return;
	} else {
		shunt_dev_record_start(t, number);
	}
	shunt_dev_fence_system();
	shunt_dev_trigger(t->hub, SHUNT_DEV_TRIGGER_START, t->index, 0);
}

SHUNT_DEV_INLINE bool shunt_dev_is_active(const struct shunt_dev_state *state)
{
	return shunt_dev_load(&state->users) & SHUNT_DEV_ACTIVE;
}

/* A hint that costs no atomic. A cue that is stale still points into a mailbox. */
SHUNT_DEV_INLINE bool shunt_dev_is_cued(const struct shunt_dev_state *state)
{
	uint64_t users = shunt_dev_load(&state->users), cue = shunt_dev_load(&state->cue);
	uint32_t stamp = (uint32_t)shunt_dev_load(&state->cue_stamp);

	return users & SHUNT_DEV_ACTIVE && cue && shunt_dev_has_stamp((const uint64_t *)cue, stamp);
}

/* The run cannot end until the caller leaves. Whoever has entered waits for no peer. */
SHUNT_DEV_INLINE bool shunt_dev_enter(struct shunt_dev_state *state)
{
	if (!(shunt_dev_add(&state->users, 1) & SHUNT_DEV_ACTIVE)) {
		shunt_dev_add(&state->users, ~0ull);
		return false;
	}
	shunt_dev_fence();
	return true;
}

/* The caller has fenced what it wrote, which pairs with the fence in shunt_dev_end(). */
SHUNT_DEV_INLINE void shunt_dev_leave(struct shunt_dev_state *state)
{
	shunt_dev_add(&state->users, ~0ull);
}

/* For one who has entered. True for the one who is to end the run, once the others have left. */
SHUNT_DEV_INLINE bool shunt_dev_seal(struct shunt_dev_state *state)
{
	uint64_t users = shunt_dev_and(&state->users, ~SHUNT_DEV_ACTIVE);

	if (!(users & SHUNT_DEV_ACTIVE))
		return false;
	while (users << 1 != 2) {
		shunt_dev_relax();
		users = shunt_dev_load(&state->users);
	}
	return true;
}

/* Lets the sender use the slot's next lap. What was read from the slot has been fenced or used. */
SHUNT_DEV_INLINE void shunt_dev_release_slot(const struct shunt_kernel_transfer *t, uint64_t ticket)
{
	uint64_t next = shunt_dev_stamped(shunt_dev_lap(ticket) + 1, 0);

	shunt_dev_store(&t->ours->receive_laps[ticket % SHUNT_DEV_SLOTS], next);
	shunt_dev_store(&t->theirs->send_laps[ticket % SHUNT_DEV_SLOTS], next);
}

/* Ends an active run, unless another user does. Either way the caller has still to leave. */
SHUNT_DEV_SLOW void shunt_dev_end(struct shunt_dev_state *state, int64_t outcome)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	struct shunt_dev_tally *mirror = &t->record->tally;
	uint32_t flags = t->flags, index = t->index;
	struct shunt_dev_hub *hub = t->hub;
	uint64_t number = shunt_dev_load(&state->tally.started);

	if (!shunt_dev_seal(state))
		return;
	shunt_dev_and(&hub->active[flags & SHUNT_DEV_SEND][index / 64], ~(1ull << index % 64));
	if (flags & SHUNT_DEV_PROXY_ENDS)
		shunt_dev_store(&mirror->outcome, outcome);
	/* Pairs with shunt_dev_acquire_end(), the host's acquire, and the sender's fence. */
	shunt_dev_fence_system();
	if (!(flags & SHUNT_DEV_SEND) && (outcome >= 0 || outcome == -EMSGSIZE))
		shunt_dev_release_slot(t, state->ticket);
	if (!(flags & SHUNT_DEV_PROXY_ENDS)) {
		shunt_dev_store_pair(&mirror->ended, number, outcome);
		/* The next run must not write the mirror before we have. */
		shunt_dev_fence();
	}
	shunt_dev_store_pair(&state->tally.ended, number, outcome);
	if (flags & SHUNT_DEV_PROXY_ENDS)
		shunt_dev_trigger(hub, SHUNT_DEV_TRIGGER_END, index, 0);
}

#endif
