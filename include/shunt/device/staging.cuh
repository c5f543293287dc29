/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Unpacking what the proxy has received. Waits, tests for arrival and the host may all ask for
 * that, and each byte must be written once: the program may have changed it since.
 */
#ifndef SHUNT_DEVICE_STAGING_CUH
#define SHUNT_DEVICE_STAGING_CUH

#include <shunt/device/runs.cuh>

SHUNT_DEV_INLINE bool shunt_dev_packs_at_start(const struct shunt_kernel_transfer *t)
{
	const uint32_t staged_send = SHUNT_DEV_STAGED | SHUNT_DEV_SEND;

	return (t->flags & staged_send) == staged_send && !t->partitions;
}

SHUNT_DEV_INLINE bool shunt_dev_unpacks(const struct shunt_kernel_transfer *t)
{
	return (t->flags & (SHUNT_DEV_STAGED | SHUNT_DEV_SEND)) == SHUNT_DEV_STAGED;
}

SHUNT_DEV_INLINE bool shunt_dev_is_unpacked(const struct shunt_kernel_transfer *t, uint64_t number)
{
	return shunt_dev_count(t, &t->state->tally.unpacked) >= number;
}

/* After a fence. */
SHUNT_DEV_INLINE void shunt_dev_note_unpacked(const struct shunt_kernel_transfer *t,
					      uint64_t number)
{
	shunt_dev_store(&t->state->tally.unpacked, number);
	shunt_dev_store(&t->record->tally.unpacked, number);
}

/* For the leader of a wait, once its group has written the buffer. */
SHUNT_DEV_INLINE void shunt_dev_end_unpacking(const struct shunt_kernel_transfer *t,
					      uint64_t number)
{
	/* A host that sees this may go on to use the buffer. */
	if (t->flags & SHUNT_DEV_HOST_READS)
		shunt_dev_fence_system();
	else
		shunt_dev_fence();
	shunt_dev_note_unpacked(t, number);
}

/* The bytes that a run has left in the staging memory. */
SHUNT_DEV_INLINE uint64_t shunt_dev_received(const struct shunt_kernel_transfer *t, int64_t outcome)
{
	if (outcome == -EMSGSIZE && !t->partitions)
		return t->length;
	return outcome < 0 ? 0 : shunt_dev_min(outcome, t->length);
}

/* Whether the caller's side, which is the host's or the waits', is the one to unpack the run. */
SHUNT_DEV_INLINE bool shunt_dev_claim_unpacking(const struct shunt_kernel_transfer *t,
						uint64_t number, bool for_host)
{
	uint64_t *word = &t->state->unpacker, claim = 2 * number + for_host, old;

	do {
		old = shunt_dev_load(word);
		if (old >= 2 * number)
			return old == claim;
	} while (!shunt_dev_replace(word, old, claim));
	return true;
}

enum shunt_dev_arrival {
	SHUNT_DEV_NOT_YET,
	SHUNT_DEV_WHOLE,
	SHUNT_DEV_OURS_TO_UNPACK
};

/* For a partition that passes through the proxy. */
SHUNT_DEV_INLINE enum shunt_dev_arrival
shunt_dev_claim_partition(const struct shunt_kernel_transfer *t, uint32_t partition,
			  uint64_t number)
{
	uint64_t stamp = shunt_dev_stamped(t->serial, (uint32_t)number), runs[2];

	shunt_dev_load_pair(&t->arrivals[partition].landed, runs);
	if (runs[1] < number && (runs[0] < number || !(t->flags & SHUNT_DEV_STAGED) ||
				 shunt_dev_swap(&t->marks[partition], stamp) == stamp))
		return SHUNT_DEV_NOT_YET;
	if (runs[1] < number)
		shunt_dev_store(&t->record->partly_unpacked, number);
	shunt_dev_fence_system();
	return runs[1] < number ? SHUNT_DEV_OURS_TO_UNPACK : SHUNT_DEV_WHOLE;
}

/* Unpacks it if it has landed and nobody else does. Returns whether it is whole. */
SHUNT_DEV_SLOW bool shunt_dev_take_partition(enum shunt_scope scope,
					     const struct shunt_kernel_transfer *t,
					     uint32_t partition, uint64_t number)
{
	uint64_t bytes = shunt_dev_partition_bytes(t);
	uint64_t arrival = shunt_dev_group_share(
		scope, shunt_dev_leads(scope) ? shunt_dev_claim_partition(t, partition, number) :
						SHUNT_DEV_NOT_YET);

	if (arrival != SHUNT_DEV_OURS_TO_UNPACK)
		return arrival == SHUNT_DEV_WHOLE;
	shunt_dev_stage(scope, t, partition * bytes, bytes);
	if (shunt_dev_leads(scope)) {
		/* Pairs with the fence in shunt_dev_claim_partition(), and the host's acquire. */
		shunt_dev_fence_system();
		shunt_dev_store(&t->arrivals[partition].whole, number);
	}
	return true;
}

/* For the leader of a wait, before the run ends: whether unpacking it falls to the wait. */
SHUNT_DEV_INLINE bool shunt_dev_will_unpack(const struct shunt_kernel_transfer *t, uint64_t number)
{
	return shunt_dev_unpacks(t) && !shunt_dev_is_unpacked(t, number) &&
	       shunt_dev_claim_unpacking(t, number, false);
}

/* For the same, once it has ended. */
SHUNT_DEV_INLINE void shunt_dev_plan_unpacking(const struct shunt_kernel_transfer *t,
					       uint64_t number, int64_t outcome, bool is_ours,
					       struct shunt_dev_unpacking *plan)
{
	if (is_ours) {
		plan->length = shunt_dev_received(t, outcome);
		if (t->partitions && shunt_dev_load(&t->record->partly_unpacked) == number)
			plan->partly = number;
	} else if (shunt_dev_unpacks(t)) {
		/* Another group may be at it now, for the host; that waits for nothing. */
		while (!shunt_dev_is_unpacked(t, number))
			shunt_dev_relax();
		shunt_dev_fence();
	}
}

/* One of `shares` groups' part in carrying out the leader's plan. */
SHUNT_DEV_SLOW void shunt_dev_unpack(enum shunt_scope scope, const struct shunt_kernel_transfer *t,
				     struct shunt_dev_unpacking plan, uint32_t share,
				     uint32_t shares)
{
	uint64_t length = shunt_dev_group_share(scope, plan.length), bytes, offset;

	if (t->partitions && length && shunt_dev_group_share(scope, plan.partly)) {
		for (uint32_t i = share; i < t->partitions; i += shares)
			while (!shunt_dev_take_partition(scope, t, i, plan.partly))
				shunt_dev_relax();
		return;
	}
	bytes = (length / shares + 16) & ~15ull;
	offset = shunt_dev_min(share * bytes, length);
	shunt_dev_stage(scope, t, offset, shunt_dev_min(bytes, length - offset));
}

#endif
