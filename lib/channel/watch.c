// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the proxy learns by looking at transfers' records, and tells the trace and shunt_stat. */
#include <stdio.h>

#include "channel/transfer.h"
#include "transport/observe.h"

#define PLACES_PER_TICK 2048

static enum op_kind kind_of(const struct shunt_transfer *transfer)
{
	return transfer_is(transfer, SHUNT_DEV_SEND) ? OP_TRIGGERED_SEND : OP_TRIGGERED_RECEIVE;
}

static enum shunt_protocol protocol_of(const struct shunt_transfer *transfer)
{
	if (transfer_is(transfer, SHUNT_DEV_MAPPED))
		return SHUNT_PROTOCOL_MAPPED;
	return transfer->staging ? SHUNT_PROTOCOL_HOST_STAGED : SHUNT_PROTOCOL_STREAM;
}

void watch_started(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;

	transfer->note =
		note_open(hub->worker, hub->members[transfer->device.rank].peer, kind_of(transfer),
			  transfer->device.length, transfer->tag & SHUNT_CHANNEL_TAG_MAX);
	note_waits_for(transfer->note, WAITS_FOR_CHANNEL);
}

void watch_ended(struct shunt_transfer *transfer, int64_t outcome)
{
	if (transfer->note && outcome >= 0)
		transfer->note->bytes = outcome;
	note_close(transfer->note, protocol_of(transfer), outcome < 0 ? outcome : 0, NULL);
	transfer->note = NULL;
}

/* Runs that came and went between two looks are taken to have been like the last. */
bool watch_mapped(struct shunt_transfer *transfer)
{
	struct shunt_peer *peer = transfer->hub->members[transfer->device.rank].peer;
	const struct shunt_dev_tally *tally = transfer_tally(transfer);
	uint64_t ended = transfer_ended(transfer), unseen = ended - transfer->counted_runs;
	int64_t outcome = READ_ONCE(tally->outcome);
	bool is_pending = READ_ONCE(tally->started) > ended;

	transfer->counted_runs = ended;
	if (unseen && transfer->note) {
		watch_ended(transfer, outcome);
		unseen--;
	}
	if (unseen && peer && outcome >= 0) {
		struct traffic *traffic =
			&peer->facts.traffic[SHUNT_PROTOCOL_MAPPED][kind_of(transfer)];

		WRITE_ONCE(traffic->count, traffic->count + unseen);
		WRITE_ONCE(traffic->bytes, traffic->bytes + unseen * outcome);
	}
	if (is_pending && !transfer->note)
		watch_started(transfer);
	return is_pending;
}

void watch_timed_out(struct shunt_hub *hub, int rank, const struct shunt_transfer *transfer)
{
	char what[96] = "a signal from, or room at,";

	if (transfer && transfer->driver)
		snprintf(what, sizeof(what), "a driver's transfer, which counts as");
	else if (transfer)
		snprintf(what, sizeof(what), "tag %llu to be %s",
			 (unsigned long long)(transfer->tag & SHUNT_CHANNEL_TAG_MAX),
			 transfer_is(transfer, SHUNT_DEV_SEND) ? "received by" : "sent by");
	member_fail(
		hub, rank,
		fail(-ETIME,
		     "the GPU waited %d ms (SHUNT_CHANNEL_TIMEOUT) for %s rank %d. If the other end "
		     "was never enqueued, look for a CUDA call that waits for the GPU, such as a "
		     "kernel's first launch (CUDA_MODULE_LOADING=EAGER cures that) or cudaFree()",
		     hub->timeout_ms, what, rank));
}

/* A stream that waits by a memory operation has no clock, and sees no failure. */
static void watch_memop(struct shunt_transfer *transfer, uint64_t now)
{
	struct shunt_dev_record *record = transfer->device.record;
	uint64_t ended = transfer_ended(transfer);
	struct shunt_hub *hub = transfer->hub;

	if (!READ_ONCE(record->is_awaited) || READ_ONCE(record->is_idle)) {
		transfer->awaited_since = 0;
		return;
	}
	if (!transfer->awaited_since || transfer->awaited_run != ended) {
		transfer->awaited_since = now;
		transfer->awaited_run = ended;
	}
	if (now >= deadline_after(transfer->awaited_since, hub->timeout_ms))
		watch_timed_out(hub, transfer->device.rank, transfer);
	if (hub->failures[transfer->device.rank])
		WRITE_ONCE(record->is_idle, 1);
}

void watch_transfers(struct shunt_hub *hub, uint64_t now)
{
	uint32_t used = READ_ONCE(hub->places_used);

	for (uint32_t i = 0; i < min_u64(used, PLACES_PER_TICK); i++) {
		struct shunt_transfer *transfer = place_holder(hub, hub->next_scanned++ % used);
		bool was_pending;

		if (!transfer)
			continue;
		if (hub->avoids_spinning)
			watch_memop(transfer, now);
		if (!transfer_is(transfer, SHUNT_DEV_MAPPED))
			continue;
		/* It is stuck, or nothing waits for it: the peer may, though. */
		was_pending = transfer->note && transfer->counted_runs == transfer_ended(transfer);
		if (watch_mapped(transfer) && was_pending)
			courier_call(hub);
	}
}
