// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What both ends of an announced transfer share: its steps, its outcome, its waits for a GPU. */
#include "transport/rendezvous.h"

/* Testing a fence takes a driver call, so a turn tests only so many, in rotation. */
#define MAX_FENCE_TESTS 16

static enum wire_outcome outcome_of(int result)
{
	switch (result) {
	case 0:
		return OUTCOME_DONE;
	case -ECANCELED:
		return OUTCOME_CANCELLED;
	case -ENOTSUP:
		return OUTCOME_REFUSED;
	default:
		return OUTCOME_FAILED;
	}
}

void rendezvous_say(struct shunt_request *request, enum wire_type type)
{
	union wire_message message = {
		.step = {
			.header.type = type,
			.send_id = request->transfer.offer.send_id,
			.recv_id = request->transfer.recv_id,
			.length = request->length,
			.protocol = request->protocol,
			.outcome = outcome_of(request->result),
			.to_gpu = memory_on_gpu(&request->transfer.place),
		},
	};

	message_send(request->peer, &message);
}

void rendezvous_take_outcome(struct shunt_request *request, uint32_t outcome)
{
	const char *other = request->is_send ? "receiver" : "sender";
	int error;

	if (outcome == OUTCOME_DONE)
		return;
	if (outcome == OUTCOME_CANCELLED)
		error = fail(-ECANCELED, "the %s cancelled the transfer",
			     request->transfer.withdrawn ? "sender" : other);
	else if (outcome == OUTCOME_REFUSED)
		error = fail(
			-ENOTSUP,
			"the transfer would have to be staged, which SHUNT_STRICT forbids at the %s",
			other);
	else
		error = fail(-EREMOTEIO, "the transfer failed at the %s, whose error says why",
			     other);
	request_set_error(request, error);
}

static bool was_staged_between_gpus(const struct shunt_request *request)
{
	const struct transfer *transfer = &request->transfer;

	return transfer->between_gpus && request->protocol != SHUNT_PROTOCOL_MAPPED;
}

static void conclude(struct shunt_request *request)
{
	struct shunt_peer *peer = request->peer;
	struct rail *rail = &peer->rail;

	if (!request->is_send && request->transfer.offer.send_id) {
		/* A sender that has closed may have changed its buffer under our copy. */
		if (request->transfer.read_senders_memory && rail->ops->qp_abandoned(rail->qp))
			request_set_error(request,
					  fail(-ECONNRESET, "the peer went away in mid-transfer"));
		rendezvous_say(request, WIRE_FINISH);
	}
	if (!request->result && was_staged_between_gpus(request))
		request->worker->stats.staged_transfers++;
	request_complete(request);
}

void rendezvous_finish(struct shunt_request *request)
{
	if (request->transfer.ticket)
		request_move(request, REQUEST_LANDING, &request->worker->landing);
	else
		conclude(request);
}

static bool poll_landing(struct shunt_worker *worker)
{
	struct shunt_request *request, *next;
	struct gpu_queue *pending = NULL;
	uint64_t pending_ticket = 0;
	bool worked = false;

	list_for_each_entry_safe(request, next, &worker->landing, node.list) {
		struct transfer *transfer = &request->transfer;
		int result;

		/* A queue's copies finish in order. */
		if (transfer->queue == pending && transfer->ticket >= pending_ticket)
			continue;
		result = gpu_queue_test(transfer->queue, transfer->ticket);
		if (result == -EINPROGRESS) {
			pending = transfer->queue;
			pending_ticket = transfer->ticket;
			continue;
		}
		if (result)
			request_set_error(request, result);
		conclude(request);
		worked = true;
	}
	return worked;
}

static bool poll_deferred(struct shunt_worker *worker)
{
	struct list_head tested;
	bool worked = false;

	list_init(&tested);
	for (int i = 0; i < MAX_FENCE_TESTS && !list_empty(&worker->deferred); i++) {
		struct shunt_request *request =
			list_first_entry(&worker->deferred, struct shunt_request, node.list);

		list_move_tail(&request->node.list, &tested);
		worked |= request->is_send ? send_resume(request) : recv_resume(request);
	}
	list_splice_tail_init(&tested, &worker->deferred);
	return worked;
}

bool rendezvous_poll_gpus(struct shunt_worker *worker)
{
	bool worked;

	if (list_empty(&worker->deferred) && list_empty(&worker->landing))
		return false;
	worker->must_poll = true;
	worked = poll_deferred(worker);
	return poll_landing(worker) || worked;
}
