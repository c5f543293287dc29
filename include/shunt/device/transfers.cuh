/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Starting and waiting, on either path, by a group: for Shunt's kernel and for the program's. */
#ifndef SHUNT_DEVICE_TRANSFERS_CUH
#define SHUNT_DEVICE_TRANSFERS_CUH

#include <shunt/device/eager.cuh>
#include <shunt/device/progress.cuh>

/* A wider kernel packs, moves or unpacks its bytes. */
#define SHUNT_DEV_LEAVES_BULK (1u << 0)
/* The caller is about to wait for it. */
#define SHUNT_DEV_WILL_WAIT (1u << 1)

SHUNT_DEV_SLOW void shunt_dev_start_slowly(enum shunt_scope scope,
					   const struct shunt_kernel_transfer *t, uint64_t number,
					   uint64_t ticket, bool is_settled, uint32_t how)
{
	bool sends = t->flags & SHUNT_DEV_SEND, is_mapped = t->flags & SHUNT_DEV_MAPPED;
	bool can_push = false;

	if (!shunt_dev_group_share(scope, is_settled))
		shunt_dev_await(scope, t, number - 1, 0);
	if (shunt_dev_packs_at_start(t) && !(how & SHUNT_DEV_LEAVES_BULK))
		shunt_dev_stage(scope, t, 0, t->length);
	if (shunt_dev_leads(scope)) {
		shunt_dev_launch(t, number, ticket);
		/* A short receive's offer is for a message that is too long, and can wait. */
		if (is_mapped && !sends && shunt_dev_needs_offer(t) && shunt_dev_enter(t->state)) {
			shunt_dev_make_offer(t->state);
			shunt_dev_leave(t->state);
		}
		can_push = is_mapped && sends && !(how & SHUNT_DEV_LEAVES_BULK) &&
			   shunt_dev_is_cued(t->state);
	}
	if (shunt_dev_group_share(scope, can_push))
		shunt_dev_help(scope, t, SHUNT_DEV_OWN_ONLY | SHUNT_DEV_WHILE_ACTIVE, 0);
}

SHUNT_DEV_INLINE void shunt_dev_note_awaited(enum shunt_scope scope,
					     const struct shunt_kernel_transfer *t, uint64_t number)
{
	if (!shunt_dev_leads(scope))
		return;
	shunt_dev_store(&t->state->tally.awaited, number);
	shunt_dev_store(&t->record->tally.awaited, number);
}

/*
 * Returns the message's length if the run has already ended, and else -EINPROGRESS. The leader gets
 * the run's number.
 */
SHUNT_DEV_INLINE int shunt_dev_start(enum shunt_scope scope, const struct shunt_kernel_transfer *t,
				     uint32_t how, uint64_t *number)
{
	struct shunt_dev_run run = { 0, 0 };
	int length = -EINPROGRESS;
	bool is_settled;

	shunt_dev_group_sync(scope);
	is_settled = shunt_dev_leads(scope) && shunt_dev_begin(t, &run);
	if (shunt_dev_is_eager(t) && t->flags & SHUNT_DEV_SEND)
		length = shunt_dev_send_eagerly(scope, t, &run, is_settled);
	else if (shunt_dev_is_eager(t) && how & SHUNT_DEV_WILL_WAIT)
		length = shunt_dev_receive_eagerly(scope, t, &run, is_settled, false);
	if (length < 0)
		shunt_dev_start_slowly(scope, t, run.number, run.ticket, is_settled, how);
	else if (how & SHUNT_DEV_WILL_WAIT)
		shunt_dev_note_awaited(scope, t, run.number);
	*number = run.number;
	return length;
}

/* The run that a wait is for: the last to start, `least`, or with `counts` the next in turn. */
SHUNT_DEV_INLINE uint64_t shunt_dev_awaited_run(enum shunt_scope scope,
						const struct shunt_kernel_transfer *t,
						uint64_t least, bool counts)
{
	const struct shunt_dev_tally *tally = shunt_dev_tally_of(t);
	uint64_t started;

	if (!shunt_dev_leads(scope))
		return 0;
	started = shunt_dev_load(&tally->started);
	if (counts)
		least = shunt_dev_max(least, shunt_dev_count(t, &tally->awaited) + 1);
	return shunt_dev_max(least, started);
}

/*
 * Waits for the run whose number the leader gives. Returns its outcome, or the wait's failure, and
 * gives the leader what there is to unpack.
 */
SHUNT_DEV_INLINE int64_t shunt_dev_await_outcome(enum shunt_scope scope,
						 const struct shunt_kernel_transfer *t,
						 uint64_t number, struct shunt_dev_unpacking *plan)
{
	const struct shunt_dev_tally *ends = shunt_dev_ends_of(t);
	bool leads = shunt_dev_leads(scope), unpacks = leads && shunt_dev_will_unpack(t, number);
	/* On the proxy path there is at first nothing to do but look. */
	uint32_t polls = t->flags & SHUNT_DEV_MAPPED ? 1 : SHUNT_DEV_OWN_POLLS;
	uint64_t end[2] = { 0, 0 };

	plan->length = 0;
	plan->partly = 0;
	while (leads && polls-- && end[0] < number)
		shunt_dev_load_pair(&ends->ended, end);
	if (shunt_dev_group_share(scope, leads && end[0] < number)) {
		int error = shunt_dev_await(scope, t, number, 0);

		if (error)
			return error;
		if (leads)
			shunt_dev_load_pair(&ends->ended, end);
	}
	if (leads) {
		shunt_dev_acquire_end(t);
		shunt_dev_plan_unpacking(t, number, (int64_t)end[1], unpacks, plan);
	}
	return (int64_t)shunt_dev_group_share(scope, end[1]);
}

SHUNT_DEV_SLOW int64_t shunt_dev_finish_slowly(enum shunt_scope scope,
					       const struct shunt_kernel_transfer *t,
					       uint64_t number, uint32_t how)
{
	struct shunt_dev_unpacking plan;
	int64_t outcome = shunt_dev_await_outcome(scope, t, number, &plan);

	if (outcome < 0 && outcome != -EMSGSIZE)
		return outcome;
	if (shunt_dev_unpacks(t) && !(how & SHUNT_DEV_LEAVES_BULK))
		shunt_dev_unpack(scope, t, plan, 0, 1);
	if (shunt_dev_unpacks(t) && shunt_dev_leads(scope))
		shunt_dev_end_unpacking(t, number);
	shunt_dev_note_awaited(scope, t, number);
	return outcome;
}

/* Sees the run whose number the leader gives to its end, and returns its outcome. */
SHUNT_DEV_INLINE int64_t shunt_dev_finish(enum shunt_scope scope,
					  const struct shunt_kernel_transfer *t, uint64_t number,
					  uint32_t how)
{
	int length = -EINPROGRESS;

	if (shunt_dev_is_eager(t) && !(t->flags & SHUNT_DEV_SEND) && !(how & SHUNT_DEV_WILL_WAIT))
		length = shunt_dev_finish_eagerly(scope, t, number);
	if (length < 0)
		return shunt_dev_finish_slowly(scope, t, number, how);
	shunt_dev_note_awaited(scope, t, number);
	return length;
}

#endif
