/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Starting and waiting, on either path, by a group: for Shunt's kernel and for the program's. */
#ifndef SHUNT_DEVICE_TRANSFERS_CUH
#define SHUNT_DEVICE_TRANSFERS_CUH

#include <shunt/device/progress.cuh>

/* A receive that is waited for at once polls this often before it becomes active. */
#define SHUNT_DEV_SHORT_POLLS 128

/* A wider kernel packs, moves or unpacks its bytes. */
#define SHUNT_DEV_LEAVES_BULK (1u << 0)
/* The caller is about to wait for it. */
#define SHUNT_DEV_WILL_WAIT (1u << 1)

SHUNT_DEV_SLOW void shunt_dev_start_slowly(enum shunt_scope scope,
					   const struct shunt_device_transfer *t,
					   const struct shunt_dev_run *run, uint32_t how)
{
	if (shunt_dev_packs_at_start(t) && !(how & SHUNT_DEV_LEAVES_BULK))
		shunt_dev_stage(scope, t, 0, t->length);
	if (shunt_dev_leads(scope))
		shunt_dev_launch(t, run->number, run->ticket);
	if (t->flags & SHUNT_DEV_MAPPED &&
	    !(t->flags & SHUNT_DEV_SEND && how & SHUNT_DEV_LEAVES_BULK))
		shunt_dev_help(scope, t, SHUNT_DEV_OWN_ONLY | SHUNT_DEV_WHILE_ACTIVE, 0);
	else
		shunt_dev_group_sync(scope);
}

SHUNT_DEV_INLINE void shunt_dev_note_awaited(const struct shunt_device_transfer *t, uint64_t number)
{
	shunt_dev_store(&t->state->tally.awaited, number);
	shunt_dev_store(&t->record->tally.awaited, number);
}

/* Returns the message's length if the run has already ended, and else -EINPROGRESS. */
SHUNT_DEV_INLINE int64_t shunt_dev_start(enum shunt_scope scope,
					 const struct shunt_device_transfer *t, uint32_t how)
{
	struct shunt_dev_run run = { 0, 0, 0 };
	int64_t outcome = -EINPROGRESS;

	shunt_dev_group_sync(scope);
	if (shunt_dev_leads(scope)) {
		if (!shunt_dev_begin(t, &run))
			outcome = -EBUSY;
		else if (shunt_dev_is_short(t) && t->flags & SHUNT_DEV_SEND)
			outcome = shunt_dev_send_short(t, &run);
		else if (shunt_dev_is_short(t) && how & SHUNT_DEV_WILL_WAIT)
			outcome = shunt_dev_receive_short(t, &run, SHUNT_DEV_SHORT_POLLS);
		if (outcome >= 0 && how & SHUNT_DEV_WILL_WAIT)
			shunt_dev_note_awaited(t, run.number);
	}
	outcome = (int64_t)shunt_dev_group_share(scope, outcome);
	if (outcome >= 0)
		return outcome;
	if (outcome == -EBUSY)
		shunt_dev_await(scope, t, run.number - 1, 0);
	shunt_dev_start_slowly(scope, t, &run, how);
	return -EINPROGRESS;
}

/* The run that a wait is for: the last to start, `least`, or with `counts` the next in turn. */
SHUNT_DEV_INLINE uint64_t shunt_dev_awaited_run(const struct shunt_device_transfer *t,
						uint64_t least, bool counts)
{
	const struct shunt_dev_tally *tally = shunt_dev_tally_of(t);
	uint64_t started = shunt_dev_load(&tally->started);

	if (counts)
		least = shunt_dev_max(least, shunt_dev_count(t, &tally->awaited) + 1);
	return shunt_dev_max(least, started);
}

/* Waits for the run whose number the leader gives. Returns its outcome, or the wait's failure. */
SHUNT_DEV_INLINE int64_t shunt_dev_await_outcome(enum shunt_scope scope,
						 const struct shunt_device_transfer *t,
						 uint64_t number)
{
	const struct shunt_dev_tally *ends = shunt_dev_ends_of(t);
	int64_t outcome = 0;

	if (shunt_dev_group_share(scope,
				  shunt_dev_leads(scope) && shunt_dev_load(&ends->ended) < number))
		outcome = shunt_dev_await(scope, t, number, 0);
	if (shunt_dev_leads(scope) && !outcome) {
		shunt_dev_acquire_end(t);
		outcome = (int64_t)shunt_dev_load(&ends->outcome);
	}
	return (int64_t)shunt_dev_group_share(scope, outcome);
}

/* For the leader, once the run has been waited for and unpacked. */
SHUNT_DEV_INLINE void shunt_dev_retire(const struct shunt_device_transfer *t, uint64_t number)
{
	if (shunt_dev_unpacks(t)) {
		/* A host that sees this may go on to use the buffer. */
		if (t->flags & SHUNT_DEV_HOST_READS)
			shunt_dev_fence_system();
		else
			shunt_dev_fence();
		shunt_dev_store(&t->record->tally.unpacked, number);
	}
	shunt_dev_note_awaited(t, number);
}

SHUNT_DEV_INLINE int64_t shunt_dev_finish(enum shunt_scope scope,
					  const struct shunt_device_transfer *t, uint64_t least,
					  bool counts, uint32_t how)
{
	uint64_t number = shunt_dev_leads(scope) ? shunt_dev_awaited_run(t, least, counts) : 0;
	int64_t outcome = shunt_dev_await_outcome(scope, t, number);

	if (outcome < 0 && outcome != -EMSGSIZE)
		return outcome;
	if (shunt_dev_unpacks(t) && !(how & SHUNT_DEV_LEAVES_BULK))
		shunt_dev_unpack(scope, t, 0, 1);
	if (shunt_dev_leads(scope))
		shunt_dev_retire(t, number);
	return outcome;
}

#endif
