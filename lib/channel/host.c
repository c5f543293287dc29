// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Starting, waiting, and marking and testing partitions, from a host thread. */
#include "channel/transfer.h"

/* A request to the GPU that is under way. */
struct asking {
	struct shunt_transfer *transfer;
	struct shunt_dev_words request;
	bool is_posted, awaits_end;
};

static bool ask(struct shunt_transfer *transfer, struct shunt_dev_words request)
{
	request.a = transfer->device.index;
	if (!host_link_ask(transfer->hub, &request))
		return false;
	transfer->last_cell = transfer->hub->link.posted;
	return true;
}

static int go_on_asking(void *arg)
{
	struct asking *asking = arg;
	struct shunt_transfer *transfer = asking->transfer;

	if (!asking->is_posted) {
		asking->is_posted = ask(transfer, asking->request);
		if (asking->is_posted && asking->request.kind == SHUNT_DEV_CELL_START)
			WRITE_ONCE(transfer->starts, transfer->starts + 1);
	}
	if (asking->is_posted &&
	    (!asking->awaits_end || host_link_has_passed(transfer->hub, transfer->last_cell)))
		return 0;
	courier_call(transfer->hub);
	return member_report(transfer->hub, transfer->device.rank) ?: -EINPROGRESS;
}

static int ask_and_wait(struct asking *asking)
{
	struct shunt_hub *hub = asking->transfer->hub;
	int error =
		hub_wait(hub, go_on_asking, asking, deadline_after(clock_ns(), hub->timeout_ms));

	if (error == -EINPROGRESS)
		return fail(-ETIMEDOUT, "the GPU has run none of Shunt's kernels for %d ms",
			    hub->timeout_ms);
	return error;
}

static bool gpu_must_start(const struct shunt_transfer *transfer)
{
	return transfer_is(transfer, SHUNT_DEV_MAPPED) ||
	       (transfer_is(transfer, SHUNT_DEV_STAGED) && transfer_is(transfer, SHUNT_DEV_SEND) &&
		!transfer->device.partitions);
}

static void start_here(struct shunt_transfer *transfer)
{
	struct shunt_dev_record *record = transfer->device.record;
	struct shunt_hub *hub = transfer->hub;

	hub_lock(hub);
	/* What the GPU has started comes first. */
	triggers_read(hub);
	record->run_length = transfer->device.length;
	WRITE_ONCE(record->is_idle, 0);
	WRITE_ONCE(record->tally.started, transfer_next_to_end(transfer));
	WRITE_ONCE(transfer->starts, transfer->starts + 1);
	run_start(transfer);
	hub_unlock(hub);
}

int shunt_transfer_start(struct shunt_transfer *const *transfers, size_t count)
{
	int error = transfers_check(transfers, count);

	for (size_t i = 0; i < count && !error; i++) {
		if (transfer_start_is_queued(transfers[i]) ||
		    transfer_ended(transfers[i]) < transfer_last_run(transfers[i]))
			return fail(-EBUSY, "the last run of transfer %zu has yet to end", i);
		error = transfer_use(transfers[i], 0, true);
	}
	for (size_t i = 0; i < count && !error; i++) {
		/* Whatever follows the call, or a start made here, must find it started. */
		struct asking asking = {
			.transfer = transfers[i],
			.request.kind = SHUNT_DEV_CELL_START,
			.awaits_end = i + 1 == count || !gpu_must_start(transfers[i + 1]),
		};

		if (gpu_must_start(transfers[i]))
			error = ask_and_wait(&asking);
		else
			start_here(transfers[i]);
	}
	return error;
}

static bool host_mark(struct shunt_transfer *transfer, uint64_t run, uint32_t partition)
{
	uint64_t *word = &transfer->host_marks[partition / 64], bit = 1ull << partition % 64;
	bool was_marked;

	if (transfer->host_marks_run != run)
		memset(transfer->host_marks, 0, align_up(transfer->device.partitions, 64) / 8);
	transfer->host_marks_run = run;
	was_marked = *word & bit;
	*word |= bit;
	return was_marked;
}

/* Under the lock. If it has landed in the staging memory, has the GPU unpack it. */
static bool partition_is_whole(struct shunt_transfer *transfer, uint64_t run, uint32_t partition)
{
	const struct shunt_dev_partition *arrival = &transfer->device.arrivals[partition];
	struct shunt_dev_words request = { .kind = SHUNT_DEV_CELL_UNPACK_PARTITION,
					   .c = run,
					   .b = partition };

	if (load_acquire(&arrival->whole) >= run)
		return true;
	if (transfer_is(transfer, SHUNT_DEV_STAGED) && arrival->landed >= run &&
	    host_link_has_room(transfer->hub) && !host_mark(transfer, run, partition)) {
		WRITE_ONCE(transfer->device.record->partly_unpacked, run);
		ask(transfer, request);
	}
	return false;
}

/* Under the lock, for a run that has ended. Has the GPU unpack it, if it has not. */
static bool is_unpacked(struct shunt_transfer *transfer, uint64_t run, int64_t outcome)
{
	struct shunt_dev_record *record = transfer->device.record;
	bool is_whole = true, is_cut = outcome == -EMSGSIZE && !transfer->device.partitions;

	if (!transfer_is(transfer, SHUNT_DEV_STAGED) || transfer_is(transfer, SHUNT_DEV_SEND) ||
	    (outcome <= 0 && !is_cut) || load_acquire(&record->tally.unpacked) >= run)
		return true;
	if (READ_ONCE(record->partly_unpacked) != run) {
		if (host_link_has_passed(transfer->hub, transfer->last_cell))
			ask(transfer,
			    (struct shunt_dev_words){ .kind = SHUNT_DEV_CELL_UNPACK, .c = run });
		return false;
	}
	for (uint32_t i = 0; i < transfer->device.partitions; i++)
		is_whole &= partition_is_whole(transfer, run, i);
	return is_whole;
}

struct waiting {
	struct shunt_transfer *transfer;
	uint64_t run;
	struct shunt_transfer_status *status;
	bool knows_run;
};

static int check_ended(const struct waiting *waiting)
{
	struct shunt_transfer *transfer = waiting->transfer;
	struct shunt_dev_tally *tally = transfer_tally(transfer);
	int64_t failure = transfer->hub->failures[transfer->device.rank], outcome;
	uint64_t ended = transfer_ended(transfer);

	if (transfer->hub->has_lost_gpu ||
	    (ended < waiting->run && failure && transfer_last_run(transfer) < waiting->run))
		return transfer_report(transfer, failure, waiting->status);
	if (ended < waiting->run) {
		if (transfer_is(transfer, SHUNT_DEV_MAPPED) && READ_ONCE(tally->started) > ended)
			courier_call(transfer->hub);
		return -EINPROGRESS;
	}
	outcome = READ_ONCE(tally->outcome);
	if (ended == waiting->run && !is_unpacked(transfer, ended, outcome)) {
		courier_call(transfer->hub);
		return -EINPROGRESS;
	}
	WRITE_ONCE(tally->awaited, waiting->run);
	return transfer_report(transfer, outcome, waiting->status);
}

static int go_on_waiting(void *arg)
{
	struct waiting *waiting = arg;
	const struct shunt_transfer *transfer = waiting->transfer;

	if (!waiting->knows_run) {
		if (transfer_start_is_queued(transfer) && !transfer->hub->has_lost_gpu)
			return -EINPROGRESS;
		waiting->run = max_u64(waiting->run, transfer_last_run(transfer));
		waiting->knows_run = true;
	}
	return check_ended(waiting);
}

int shunt_transfer_wait(struct shunt_transfer *transfer, int timeout_ms,
			struct shunt_transfer_status *status)
{
	struct waiting waiting = { .transfer = transfer, .status = status };
	int error = transfers_check(&transfer, 1) ?: transfer_use(transfer, 0, false);

	if (error)
		return error;
	if (transfer_counts_waits(transfer))
		waiting.run = 1 + max_u64(READ_ONCE(transfer_tally(transfer)->awaited),
					  transfer->device.base);
	error = hub_wait(transfer->hub, go_on_waiting, &waiting,
			 deadline_after(clock_ns(), timeout_ms));
	if (error == -EINPROGRESS)
		return fail(-ETIMEDOUT, "after %d ms the transfer %s", timeout_ms,
			    !waiting.knows_run || READ_ONCE(transfer_tally(transfer)->started) <
							  waiting.run ?
				    "has not been started by its stream, graph or kernel" :
				    "still waits for the other end, or for its partitions");
	transfer->was_asked_for_result = true;
	return error;
}

int shunt_transfer_result(struct shunt_transfer *transfer, struct shunt_transfer_status *status)
{
	int error = transfer_check(transfer);
	int64_t outcome;
	uint64_t ended;
	bool is_queued;

	if (error)
		return error;
	hub_lock(transfer->hub);
	is_queued = transfer_start_is_queued(transfer);
	ended = transfer_ended(transfer);
	outcome = READ_ONCE(transfer_tally(transfer)->outcome);
	if (is_queued || ended == transfer->device.base || ended < transfer_last_run(transfer))
		outcome = (int64_t)transfer->hub->failures[transfer->device.rank] ?: -EINPROGRESS;
	if (outcome == -EINPROGRESS) {
		error = fail(-EINPROGRESS, "the transfer has not ended");
	} else {
		transfer->was_asked_for_result = true;
		error = transfer_report(transfer, outcome, status);
	}
	hub_unlock(transfer->hub);
	return error;
}

static int check_partitions(const struct shunt_transfer *transfer, uint32_t direction,
			    uint32_t first, uint32_t count)
{
	int error = transfer_check(transfer);

	if (error)
		return error;
	if ((transfer->device.flags & SHUNT_DEV_SEND) != direction)
		return fail(-EINVAL, "a send's partitions are marked, and a receive's are tested");
	if (!range_within(first, count, transfer->device.partitions))
		return fail(-EINVAL, "partition %llu is past the transfer's %u",
			    (unsigned long long)first + count - !!count,
			    transfer->device.partitions);
	if (transfer_last_run(transfer) == transfer->device.base)
		return fail(-EINVAL, "the transfer has not been started");
	return 0;
}

struct marking {
	struct shunt_transfer *transfer;
	uint32_t first, count;
};

static int try_marking(void *arg)
{
	const struct marking *marking = arg;
	struct shunt_transfer *transfer = marking->transfer;
	bool is_queued = transfer_start_is_queued(transfer);
	uint64_t run = transfer_last_run(transfer);
	struct shunt_dev_words request = { SHUNT_DEV_CELL_READY, 0, marking->first,
					   marking->count };
	bool is_for_gpu = transfer_is(transfer, SHUNT_DEV_MAPPED | SHUNT_DEV_STAGED) &&
			  !transfer_is(transfer, SHUNT_DEV_PAGEABLE);
	bool proxy_has_part = transfer_is(transfer, SHUNT_DEV_PROXY_ENDS | SHUNT_DEV_PAGEABLE);
	int error = member_report(transfer->hub, transfer->device.rank);

	if (error)
		return error;
	/* A stream has yet to get to the start, or the GPU to the last request. */
	if (is_queued ||
	    (proxy_has_part ? transfer->run.number : READ_ONCE(transfer_tally(transfer)->started)) <
		    run ||
	    (is_for_gpu && !host_link_has_room(transfer->hub)))
		return -EINPROGRESS;
	for (uint32_t i = 0; i < marking->count; i++) {
		if (!host_mark(transfer, run, marking->first + i))
			continue;
		for (uint32_t j = marking->first; j < marking->first + i; j++)
			transfer->host_marks[j / 64] &= ~(1ull << j % 64);
		return fail(-EALREADY, "partition %u has been marked ready in this run",
			    marking->first + i);
	}
	if (is_for_gpu)
		ask(transfer, request);
	else
		run_mark_ready(transfer, marking->first, marking->count);
	return 0;
}

int shunt_partition_ready(struct shunt_transfer *transfer, uint32_t first, uint32_t count)
{
	struct marking marking = { transfer, first, count };
	int error = check_partitions(transfer, SHUNT_DEV_SEND, first, count);

	if (error || !count)
		return error;
	proxy_rouse(transfer->hub);
	error = hub_wait(transfer->hub, try_marking, &marking,
			 deadline_after(clock_ns(), transfer->hub->timeout_ms));
	if (error == -EINPROGRESS)
		return fail(-ETIMEDOUT, "the GPU has not got to the transfer's start in %d ms",
			    transfer->hub->timeout_ms);
	return error;
}

static int check_arrived(void *arg)
{
	const struct marking *asked = arg;
	struct shunt_transfer *transfer = asked->transfer;
	struct shunt_dev_tally *tally = transfer_tally(transfer);
	uint64_t run;

	if (transfer_start_is_queued(transfer))
		return 0;
	run = transfer_last_run(transfer);
	if (transfer_ended(transfer) >= run) {
		int64_t outcome = READ_ONCE(tally->outcome);

		if (outcome <= 0 || load_acquire(&tally->unpacked) >= run)
			return transfer_report(transfer, outcome, NULL) ?: 1;
	}
	if (partition_is_whole(transfer, run, asked->first))
		return 1;
	if (transfer_is(transfer, SHUNT_DEV_MAPPED))
		courier_call(transfer->hub);
	return 0;
}

int shunt_partition_arrived(struct shunt_transfer *transfer, uint32_t partition)
{
	struct marking asked = { transfer, partition, 1 };

	return check_partitions(transfer, 0, partition, 1) ?:
		       hub_wait(transfer->hub, check_arrived, &asked, 0);
}
