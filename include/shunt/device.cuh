/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Communication from inside a running kernel. It needs no library, and no relocatable code.
 *
 * Each call is made by a scope: SHUNT_SCOPE_THREAD, SHUNT_SCOPE_WARP (all 32 threads) or
 * SHUNT_SCOPE_BLOCK (all, as for __syncthreads()). All of them pass the same arguments, share the
 * copying, and get the same result, which is negative for an errno. A call covers what they wrote
 * before it, and all of them see what it has received. One scope at a time starts or waits for a
 * transfer.
 */
#ifndef SHUNT_DEVICE_CUH
#define SHUNT_DEVICE_CUH

#include <shunt/cuda.h>
#include <shunt/rma.h>
#ifdef __CUDACC__
#include <shunt/device/gpu.cuh>
#elif !defined(SHUNT_DEV_INLINE)
#error "<shunt/device.cuh> is for nvcc; host code includes <shunt/cuda.h>"
#endif
#include <shunt/device/puts.cuh>
#include <shunt/device/transfers.cuh>

/*
 * Names the buffer of a transfer's next run. The transfer was made with none, and the buffer is
 * device or pinned memory.
 */
SHUNT_DEV_INLINE int shunt_kernel_set_buffer(struct shunt_kernel_transfer *copy, const void *buffer,
					     size_t length)
{
	if (!(copy->flags & SHUNT_DEV_OPEN) || (!buffer && length))
		return -EINVAL;
	if (length > copy->length)
		return -EMSGSIZE;
	copy->buffer = (char *)buffer;
	copy->length = length;
	return 0;
}

SHUNT_DEV_INLINE bool shunt_dev_is_usable(const struct shunt_kernel_transfer *transfer)
{
	return transfer->revision == SHUNT_DEV_REVISION && (transfer->buffer || !transfer->length);
}

/* Starts a transfer. It waits for no peer, unless the transfer's previous run has yet to end. */
SHUNT_DEV_INLINE int shunt_kernel_start(enum shunt_scope scope,
					const struct shunt_kernel_transfer *transfer)
{
	uint64_t number;

	if (!shunt_dev_is_usable(transfer))
		return -EINVAL;
	shunt_dev_start(scope, transfer, 0, &number);
	return 0;
}

/* Waits for the last run that has started, or else the first. Returns the message's length. */
SHUNT_DEV_INLINE int64_t shunt_kernel_wait(enum shunt_scope scope,
					   const struct shunt_kernel_transfer *transfer)
{
	if (!shunt_dev_is_usable(transfer))
		return -EINVAL;
	return shunt_dev_finish(scope, transfer,
				shunt_dev_awaited_run(scope, transfer, transfer->base + 1, false),
				0);
}

/* Starts a transfer and waits for it, in one step, which is quicker. */
SHUNT_DEV_INLINE int64_t shunt_kernel_run(enum shunt_scope scope,
					  const struct shunt_kernel_transfer *transfer)
{
	uint64_t number;
	int length;

	if (!shunt_dev_is_usable(transfer))
		return -EINVAL;
	length = shunt_dev_start(scope, transfer, SHUNT_DEV_WILL_WAIT, &number);
	return length >= 0 ? length :
			     shunt_dev_finish(scope, transfer, number, SHUNT_DEV_WILL_WAIT);
}

SHUNT_DEV_INLINE int64_t shunt_dev_run_on(enum shunt_scope scope,
					  const struct shunt_kernel_transfer *transfer,
					  const void *buffer, size_t length, uint32_t direction)
{
	struct shunt_kernel_transfer copy = *transfer;
	int error = shunt_kernel_set_buffer(&copy, buffer, length);

	if ((copy.flags & SHUNT_DEV_SEND) != direction)
		return -EINVAL;
	return error ? error : shunt_kernel_run(scope, &copy);
}

/*
 * Sends a message inside a kernel. The transfer was made with no buffer. Returns the
 * message's length once the buffer is the caller's again; for more than a slot holds,
 * that may be only when the peer receives.
 */
SHUNT_DEV_INLINE int64_t shunt_kernel_send(enum shunt_scope scope,
					   const struct shunt_kernel_transfer *send,
					   const void *buffer, size_t length)
{
	return shunt_dev_run_on(scope, send, buffer, length, SHUNT_DEV_SEND);
}

/* Receives a message inside a kernel, as shunt_kernel_send() sends one. */
SHUNT_DEV_INLINE int64_t shunt_kernel_recv(enum shunt_scope scope,
					   const struct shunt_kernel_transfer *receive,
					   void *buffer, size_t length)
{
	return shunt_dev_run_on(scope, receive, buffer, length, 0);
}

/* Lets a partition of a started send go. Each is marked once in a run. It waits for no peer. */
SHUNT_DEV_INLINE int shunt_kernel_partition_ready(enum shunt_scope scope,
						  const struct shunt_kernel_transfer *send,
						  uint32_t partition)
{
	uint64_t bytes;

	if (!shunt_dev_is_usable(send) || !(send->flags & SHUNT_DEV_SEND) ||
	    partition >= send->partitions)
		return -EINVAL;
	bytes = shunt_dev_partition_bytes(send);
	shunt_dev_group_sync(scope);
	if (send->flags & SHUNT_DEV_STAGED)
		shunt_dev_stage(scope, send, partition * bytes, bytes);
	if ((send->flags & (SHUNT_DEV_MAPPED | SHUNT_DEV_PAGEABLE)) != SHUNT_DEV_MAPPED) {
		if (shunt_dev_leads(scope)) {
			shunt_dev_fence_system();
			shunt_dev_trigger(send->hub, SHUNT_DEV_TRIGGER_READY, send->index,
					  partition);
		}
		return 0;
	}
	if (shunt_dev_leads(scope))
		shunt_dev_mark_ready(send, partition, 1);
	/* What is too long for so few threads is left to a wait, or to helpers. */
	if (bytes <= 4 * SHUNT_DEV_THREAD_BYTES * shunt_dev_group_size(scope))
		shunt_dev_help(scope, send, SHUNT_DEV_OWN_ONLY | SHUNT_DEV_WHILE_ACTIVE, 0);
	else if (shunt_dev_leads(scope))
		shunt_dev_trigger(send->hub, SHUNT_DEV_TRIGGER_HELP, 0, 0);
	return 0;
}

/* For the leader: 1, an error, or 0 if the run's end does not settle it. */
SHUNT_DEV_INLINE int shunt_dev_arrived_with_all(const struct shunt_kernel_transfer *t,
						uint64_t number)
{
	const struct shunt_dev_tally *ends = shunt_dev_ends_of(t);
	int64_t outcome;

	if (number == t->base || shunt_dev_load(&ends->ended) < number)
		return 0;
	shunt_dev_acquire_end(t);
	outcome = (int64_t)shunt_dev_load(&ends->outcome);
	if (outcome < 0)
		return (int)outcome;
	return !(t->flags & SHUNT_DEV_STAGED) || !outcome || shunt_dev_is_unpacked(t, number);
}

/*
 * Tests a partition of a started receive. Returns 1 if it is whole in its buffer, and 0 if not yet.
 */
SHUNT_DEV_INLINE int shunt_kernel_partition_arrived(enum shunt_scope scope,
						    const struct shunt_kernel_transfer *receive,
						    uint32_t partition)
{
	bool is_counted_here = !(receive->flags & SHUNT_DEV_PROXY_ENDS);
	uint64_t number = 0;
	int result = 0;

	if (!shunt_dev_is_usable(receive) || receive->flags & SHUNT_DEV_SEND ||
	    partition >= receive->partitions)
		return -EINVAL;
	if (shunt_dev_leads(scope)) {
		number = shunt_dev_count(receive, &shunt_dev_tally_of(receive)->started);
		if (is_counted_here && receive->length && number > receive->base)
			result = shunt_dev_load(&receive->marks[partition]) ==
				 shunt_dev_partition_bytes(receive);
		/* Pairs with the fence in shunt_dev_end_cell(). */
		if (result)
			shunt_dev_fence();
		else
			result = shunt_dev_arrived_with_all(receive, number);
	}
	result = (int)shunt_dev_group_share(scope, result);
	if (!result && !is_counted_here)
		result = shunt_dev_take_partition(scope, receive, partition,
						  shunt_dev_max(number, receive->base + 1));
	if (!result)
		shunt_dev_help(scope, receive, 0, 0);
	return result;
}

/*
 * Copies bytes into a rank's part of a segment, and then signals. They go to `offset`, and the
 * aligned word at `signal_offset` is set: whoever sees the signal sees the bytes. `flags` is 0 or
 * SHUNT_SIGNAL_ADD. `from` may be reused on return.
 */
SHUNT_DEV_INLINE int shunt_kernel_put_signal(enum shunt_scope scope,
					     const struct shunt_kernel_segment *segment, int rank,
					     uint64_t offset, const void *from, size_t length,
					     uint64_t signal_offset, uint64_t value, uint32_t flags)
{
	bool adds = flags & SHUNT_SIGNAL_ADD;
	const struct shunt_dev_part *part;
	struct shunt_dev_words signal;
	struct shunt_dev_copy copy;

	if (segment->revision != SHUNT_DEV_REVISION || (uint32_t)rank >= segment->ranks ||
	    signal_offset % sizeof(value) || flags & ~SHUNT_SIGNAL_ADD)
		return -EINVAL;
	part = &segment->parts[rank];
	if (!shunt_dev_fits(offset, length, part->length) ||
	    !shunt_dev_fits(signal_offset, sizeof(value), part->length))
		return -ERANGE;
	shunt_dev_group_sync(scope);
	if (!part->base) {
		signal.kind = adds ? SHUNT_DEV_CELL_SIGNAL_ADD : SHUNT_DEV_CELL_SIGNAL_SET;
		signal.a = (uint64_t)rank << 32 | segment->index;
		signal.b = signal_offset;
		signal.c = value;
		return shunt_dev_put_in_cells(scope, segment->hub, part, offset, (const char *)from,
					      length, &signal);
	}
	shunt_dev_copy_nothing(&copy);
	copy.buffer = (char *)from;
	copy.flat = part->base + offset;
	copy.length = length;
	shunt_dev_copy_bytes(scope, &copy);
	if (shunt_dev_leads(scope)) {
		/* Pairs with the fence in shunt_kernel_signal_wait(). */
		shunt_dev_fence_system();
		shunt_dev_signal((uint64_t *)(part->base + signal_offset), value, adds);
	}
	return 0;
}

/*
 * Waits for a signal inside a kernel. That is until the word at `signal_offset` in our own part is
 * at least `value`. It fails if `rank` does, which is the one expected to signal, or
 * SHUNT_ANY_RANK.
 */
SHUNT_DEV_INLINE int shunt_kernel_signal_wait(enum shunt_scope scope,
					      const struct shunt_kernel_segment *segment, int rank,
					      uint64_t signal_offset, uint64_t value)
{
	const struct shunt_dev_part *part;
	struct shunt_dev_wait wait;
	int result;

	if (segment->revision != SHUNT_DEV_REVISION || signal_offset % sizeof(value) ||
	    (rank != SHUNT_ANY_RANK && (uint32_t)rank >= segment->ranks))
		return -EINVAL;
	part = &segment->parts[segment->rank];
	if (!shunt_dev_fits(signal_offset, sizeof(value), part->length))
		return -ERANGE;
	shunt_dev_wait_init(&wait, segment->hub, NULL);
	wait.word = (const uint64_t *)(part->base + signal_offset);
	wait.value = value;
	wait.rank = rank == SHUNT_ANY_RANK ? segment->ranks + 1 : (uint32_t)rank;
	wait.flags = SHUNT_DEV_ASKS_TO_WATCH;
	result = shunt_dev_advance(scope, &wait);
	if (shunt_dev_leads(scope))
		shunt_dev_fence_system();
	shunt_dev_group_sync(scope);
	return result;
}

#endif
