/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The quick way for a message that fits a slot: its own caller sees it through, with no active run.
 * Each call returns the message's length, or -EINPROGRESS if it has done nothing.
 */
#ifndef SHUNT_DEVICE_EAGER_CUH
#define SHUNT_DEVICE_EAGER_CUH

#include <shunt/device/runs.cuh>

/* A receive polls this often, some tens of microseconds, before it turns to the slow way. */
#define SHUNT_DEV_EAGER_POLLS 128

SHUNT_DEV_INLINE bool shunt_dev_is_eager(const struct shunt_kernel_transfer *t)
{
	const uint32_t slower = SHUNT_DEV_PAGEABLE | SHUNT_DEV_TRACED;

	return (t->flags & (SHUNT_DEV_MAPPED | slower)) == SHUNT_DEV_MAPPED &&
	       !shunt_dev_needs_offer(t);
}

/* Ends a run that nobody else can enter. */
SHUNT_DEV_INLINE void shunt_dev_end_at_once(const struct shunt_kernel_transfer *t,
					    const struct shunt_dev_run *run, uint64_t length)
{
	/* As in shunt_dev_end(). A host that sees the end reaches GPU memory only by the GPU. */
	if (!(t->flags & SHUNT_DEV_SEND) && t->flags & SHUNT_DEV_HOST_READS)
		shunt_dev_fence_system();
	else if (!(t->flags & SHUNT_DEV_SEND))
		shunt_dev_fence();
	shunt_dev_store(&t->state->tally.started, run->number);
	shunt_dev_store_pair(&t->state->tally.ended, run->number, length);
	shunt_dev_store_pair(&t->record->tally.ended, run->number, length);
}

SHUNT_DEV_SLOW void shunt_dev_copy_slot(enum shunt_scope scope,
					const struct shunt_kernel_transfer *t, uint64_t ticket,
					uint64_t length)
{
	struct shunt_dev_copy copy;

	ticket = shunt_dev_group_share(scope, ticket);
	shunt_dev_copy_of(t, shunt_dev_payload_of(t, ticket), 0, length, &copy);
	shunt_dev_copy_bytes(scope, &copy);
}

/* `may_go` and `run` are the leader's. */
SHUNT_DEV_INLINE int shunt_dev_send_eagerly(enum shunt_scope scope,
					    const struct shunt_kernel_transfer *t,
					    const struct shunt_dev_run *run, bool may_go)
{
	uint32_t lap = shunt_dev_lap(run->ticket), length = (uint32_t)t->length;
	bool is_short = length <= SHUNT_DEV_SHORT_BYTES && !(t->flags & SHUNT_DEV_STRIDED);
	struct shunt_dev_words envelope = { SHUNT_DEV_IN_SLOT, length, 0, 0 };

	if (may_go) {
		uint64_t next = shunt_dev_load(&t->ours->send_laps[run->ticket % SHUNT_DEV_SLOTS]);

		if (is_short) {
			envelope.kind = length;
			envelope.a = shunt_dev_gather(t->buffer, 0, length);
			envelope.b = shunt_dev_gather(t->buffer, 8, length);
			envelope.c = shunt_dev_gather(t->buffer, 16, length);
		}
		may_go = next >> 32 == lap;
	}
	if (!shunt_dev_group_share(scope, may_go))
		return -EINPROGRESS;
	if (!is_short)
		shunt_dev_copy_slot(scope, t, run->ticket, length);
	if (shunt_dev_leads(scope)) {
		if (!is_short)
			shunt_dev_fence_system();
		shunt_dev_write_note(&shunt_dev_slot_of(t->theirs, run->ticket)->envelope, lap + 1,
				     &envelope);
		shunt_dev_end_at_once(t, run, length);
	}
	return (int)length;
}

/* For the leader: the length of a message that has come and fits, or -EINPROGRESS. */
SHUNT_DEV_INLINE int shunt_dev_poll_envelope(const struct shunt_kernel_transfer *t, uint64_t ticket,
					     struct shunt_dev_words *envelope)
{
	const struct shunt_dev_note *note = &shunt_dev_slot_of(t->ours, ticket)->envelope;
	uint32_t polls = SHUNT_DEV_EAGER_POLLS;

	while (!shunt_dev_read_note(note, shunt_dev_lap(ticket) + 1, envelope))
		if (!--polls)
			return -EINPROGRESS;
	if (envelope->kind <= SHUNT_DEV_SHORT_BYTES)
		return envelope->kind > t->length || t->flags & SHUNT_DEV_STRIDED ?
			       -EINPROGRESS :
			       (int)envelope->kind;
	shunt_dev_fence_system();
	return envelope->kind == SHUNT_DEV_IN_SLOT && envelope->a <= t->length ? (int)envelope->a :
										 -EINPROGRESS;
}

/* Likewise. If the run has been active, the leader has taken it back. */
SHUNT_DEV_INLINE int shunt_dev_receive_eagerly(enum shunt_scope scope,
					       const struct shunt_kernel_transfer *t,
					       const struct shunt_dev_run *run, bool may_go,
					       bool was_active)
{
	struct shunt_dev_words envelope = { 0, 0, 0, 0 };
	int length = may_go ? shunt_dev_poll_envelope(t, run->ticket, &envelope) : -EINPROGRESS;
	uint64_t shared = shunt_dev_group_share(scope, shunt_dev_stamped(envelope.kind, length));

	length = (int)shared;
	if (length < 0)
		return length;
	if (shared >> 32 == SHUNT_DEV_IN_SLOT)
		shunt_dev_copy_slot(scope, t, run->ticket, length);
	if (shunt_dev_leads(scope)) {
		if (envelope.kind != SHUNT_DEV_IN_SLOT) {
			shunt_dev_scatter(t->buffer, 0, length, envelope.a);
			shunt_dev_scatter(t->buffer, 8, length, envelope.b);
			shunt_dev_scatter(t->buffer, 16, length, envelope.c);
		}
		if (was_active)
			shunt_dev_and(&t->hub->active[0][t->index / 64], ~(1ull << t->index % 64));
		shunt_dev_end_at_once(t, run, length);
		shunt_dev_release_slot(t, run->ticket);
	}
	shunt_dev_group_sync(scope);
	return length;
}

/* The same for run `number` of a receive, if that is active and nobody has entered it. */
SHUNT_DEV_INLINE int shunt_dev_finish_eagerly(enum shunt_scope scope,
					      const struct shunt_kernel_transfer *t,
					      uint64_t number)
{
	struct shunt_dev_state *state = t->state;
	bool is_ours =
		shunt_dev_leads(scope) && shunt_dev_replace(&state->users, SHUNT_DEV_ACTIVE, 0);
	struct shunt_dev_run run = { 0, 0 };
	int length;

	if (is_ours) {
		/* As in shunt_dev_enter(). */
		shunt_dev_fence();
		run.number = shunt_dev_load(&state->tally.started);
		run.ticket = shunt_dev_load(&state->ticket);
	}
	length = shunt_dev_receive_eagerly(scope, t, &run, is_ours && run.number == number, true);
	if (length < 0 && is_ours)
		shunt_dev_or(&state->users, SHUNT_DEV_ACTIVE);
	return length;
}

#endif
