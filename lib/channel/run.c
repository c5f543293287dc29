// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The proxy's part in a run: all of it on the proxy path, and pageable memory on the mapped. */
#include "channel/transfer.h"

static const struct shunt_op_attr on_host = { .size = sizeof(on_host),
					      .flags = SHUNT_OP_HOST_MEMORY };

char *run_bytes(const struct shunt_transfer *transfer)
{
	return transfer->device.staging ?: transfer->buffer;
}

int run_post(struct shunt_transfer *transfer, void *bytes, size_t length,
	     struct shunt_request **request)
{
	struct shunt_hub *hub = transfer->hub;
	struct shunt_peer *peer = member_peer(hub, transfer->device.rank);

	if (!peer)
		return hub->failures[transfer->device.rank];
	if (transfer_is(transfer, SHUNT_DEV_SEND))
		return shunt_tag_send(peer, bytes, length, transfer->tag, &on_host, request);
	return shunt_tag_recv(hub->worker, peer, bytes, length, transfer->tag, SHUNT_MASK_EXACT,
			      &on_host, request);
}

int run_test(struct shunt_request **request, uint64_t *length)
{
	struct shunt_status status;
	int result;

	/* shunt_test() would make progress for each. */
	if (*request && (*request)->state != REQUEST_DONE)
		return -EINPROGRESS;
	result = shunt_test(request, &status);
	*length = status.length;
	return result;
}

/* A message that is lost would put every later one out of step, so the whole rank fails. */
int run_explain(struct shunt_transfer *transfer, int error)
{
	struct shunt_hub *hub = transfer->hub;
	int rank = transfer->device.rank;

	if (error == -EMSGSIZE || transfer->driver)
		return error;
	member_fail(hub, rank,
		    fail(error, "channels with rank %d have ended: %s", rank, shunt_last_error()));
	return hub->failures[rank];
}

void run_end(struct shunt_transfer *transfer, int64_t outcome)
{
	struct shunt_dev_record *record = transfer->device.record;

	outcome = final_outcome(outcome);
	list_del_init(&transfer->run.node);
	if (!transfer_is(transfer, SHUNT_DEV_MAPPED))
		watch_ended(transfer, outcome);
	WRITE_ONCE(record->tally.outcome, outcome);
	/* First, since the next start may follow the end at once, and clears it. */
	WRITE_ONCE(record->is_idle, 1);
	/* Pairs with shunt_dev_acquire_end(). */
	store_release(&record->tally.ended, transfer->run.number);
}

static bool work_on_message(struct shunt_transfer *transfer)
{
	int64_t failure = transfer->hub->failures[transfer->device.rank];
	struct run *run = &transfer->run;
	uint64_t length = run->length;
	size_t got = length;
	int result;

	if (!transfer->driver) {
		result = run_test(&run->request, &length);
	} else if (failure) {
		transfer->driver->cancel(transfer->user);
		result = failure;
	} else {
		result = transfer->driver->test(transfer->user, &got);
		length = min_u64(got, length);
	}
	if (result == -EINPROGRESS)
		return false;
	if (transfer_is(transfer, SHUNT_DEV_SEND))
		length = run->length;
	else if (!result || result == -EMSGSIZE)
		transfer_copy(transfer, 0, length);
	run_end(transfer, result < 0 ? run_explain(transfer, result) : (int64_t)length);
	return true;
}

static void start_message(struct shunt_transfer *transfer)
{
	struct run *run = &transfer->run;
	int error = transfer->hub->failures[transfer->device.rank];

	if (!error && transfer_is(transfer, SHUNT_DEV_SEND))
		transfer_copy(transfer, 0, run->length);
	if (!error && transfer->driver)
		error = transfer->driver->start(transfer->user, run_bytes(transfer), run->length);
	else if (!error)
		error = run_post(transfer, run_bytes(transfer), run->length, &run->request);
	if (error)
		run_end(transfer, run_explain(transfer, error));
	else
		work_on_message(transfer);
}

void run_start(struct shunt_transfer *transfer)
{
	const struct shunt_kernel_transfer *device = &transfer->device;
	bool sends = transfer_is(transfer, SHUNT_DEV_SEND);
	struct run *run = &transfer->run;

	if (transfer_is(transfer, SHUNT_DEV_MAPPED)) {
		watch_mapped(transfer);
		if (!sends || !transfer_is(transfer, SHUNT_DEV_PAGEABLE))
			return;
	}
	run->number = READ_ONCE(device->record->tally.started);
	run->nr_ready = 0;
	if (device->partitions)
		memset(run->marks, 0,
		       sends ? align_up(device->partitions, 64) / 8 :
			       device->partitions * sizeof(uint64_t));
	list_move_tail(&run->node, &transfer->hub->running);
	if (transfer_is(transfer, SHUNT_DEV_MAPPED)) {
		run->nr_ready = !device->partitions;
		return;
	}
	run->length = min_u64(READ_ONCE(device->record->run_length), device->length);
	watch_started(transfer);
	if (device->partitions)
		pieces_start(transfer);
	else
		start_message(transfer);
}

void run_mark_ready(struct shunt_transfer *transfer, uint32_t first, uint32_t count)
{
	struct run *run = &transfer->run;

	/* It may have ended early, by a failure. */
	for (uint32_t i = first; !list_empty(&run->node) && i < first + count; i++) {
		run->nr_ready += !(run->marks[i / 64] >> i % 64 & 1);
		run->marks[i / 64] |= 1ull << i % 64;
	}
}

bool run_take_ready(struct shunt_transfer *transfer, uint32_t *first, uint32_t *count)
{
	uint64_t *marks = transfer->run.marks, bytes = transfer_partition_bytes(transfer);
	uint32_t at = 0;

	if (!transfer->run.nr_ready)
		return false;
	while (!marks[at / 64])
		at += 64;
	at += __builtin_ctzll(marks[at / 64]);
	for (*first = at; at < transfer->device.partitions && marks[at / 64] >> at % 64 & 1; at++)
		marks[at / 64] &= ~(1ull << at % 64);
	*count = at - *first;
	transfer->run.nr_ready -= *count;
	transfer_copy(transfer, *first * bytes, *count * bytes);
	return true;
}

void run_land(struct shunt_transfer *transfer, uint32_t partition)
{
	struct shunt_dev_partition *arrival = &transfer->device.arrivals[partition];
	uint64_t number = transfer_next_to_end(transfer);
	uint64_t bytes = transfer_partition_bytes(transfer);

	transfer_copy(transfer, partition * bytes, bytes);
	/* Both pair with the fence in shunt_dev_claim_partition(). */
	store_release(transfer_is(transfer, SHUNT_DEV_STAGED) ? &arrival->landed : &arrival->whole,
		      number);
}

void run_end_pageable(struct shunt_transfer *transfer)
{
	const struct shunt_dev_tally *tally = transfer_tally(transfer);
	int64_t outcome = READ_ONCE(tally->outcome);
	uint64_t length = transfer->device.length;

	/* Each partition has had a trigger of its own. */
	if (!transfer->device.partitions && (outcome >= 0 || outcome == -EMSGSIZE))
		transfer_copy(transfer, 0, outcome < 0 ? length : min_u64(outcome, length));
	transfer->run.number = transfer_next_to_end(transfer);
	run_end(transfer, outcome);
}

/* Copies what is ready to where the GPU can read it, and tells the GPU. */
static bool work_on_pageable_send(struct shunt_transfer *transfer)
{
	struct shunt_dev_words request = { SHUNT_DEV_CELL_READY, transfer->device.index, 0, 1 };
	struct shunt_hub *hub = transfer->hub;
	struct run *run = &transfer->run;
	uint32_t first = 0, count = 1;

	if (transfer_ended(transfer) >= run->number) {
		list_del_init(&run->node);
		return false;
	}
	if (!run->nr_ready || !host_link_has_room(hub))
		return false;
	if (transfer->device.partitions) {
		run_take_ready(transfer, &first, &count);
	} else {
		transfer_copy(transfer, 0, transfer->device.length);
		list_del_init(&run->node);
	}
	request.b = first;
	request.c = count;
	host_link_ask(hub, &request);
	transfer->last_cell = hub->link.posted;
	return true;
}

bool run_work(struct shunt_transfer *transfer)
{
	if (transfer_is(transfer, SHUNT_DEV_MAPPED))
		return work_on_pageable_send(transfer);
	return transfer->device.partitions ? pieces_work(transfer) : work_on_message(transfer);
}
