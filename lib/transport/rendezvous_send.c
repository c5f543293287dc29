// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The sender's side of an announced transfer. */
#include "transport/am.h"
#include "transport/gpu.h"
#include "transport/regions.h"
#include "transport/rendezvous.h"

#define FRAGMENT_BYTES (32 * KIB)
/* Bounds one turn. */
#define MAX_STREAMED_BYTES MIB

static bool offer_host_region(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct export *export;

	if (!peer_has_cap(request->peer, SHUNT_CAP_PEERS_MAY_MAP) ||
	    export_get(request->peer, &transfer->place, request->buffer, &export))
		return false;
	if (export_reach(export, request->buffer) < request->length) {
		export_put(export);
		return false;
	}
	transfer->export = export;
	transfer->offer.source = SOURCE_HOST_REGION;
	transfer->offer.key = export_id(export);
	transfer->offer.offset = export_offset(export, request->buffer);
	return true;
}

/* Even a receiver that streams can then finish by itself, should we stop making progress. */
static void offer_readable(struct shunt_request *request)
{
	const struct device *device = peer_device(request->peer);
	struct transfer *transfer = &request->transfer;

	if (device->pd) {
		read_offer(request);
	} else if (device->caps & SHUNT_CAP_PLAIN_READ) {
		transfer->offer.source = SOURCE_READABLE;
		transfer->offer.offset = (uintptr_t)request->buffer;
	}
}

static int prepare_offer(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	int error = 0;

	if (memory_on_gpu(&transfer->place))
		error = gpu_offer(request);
	else if (request->length && !offer_host_region(request))
		offer_readable(request);
	if (error)
		return error;
	transfer->offer.send_id = request_new_id(request);
	request->peer->nr_transfers++;
	return 0;
}

bool send_describe(struct shunt_request *request, struct wire_announce *announce)
{
	struct transfer *transfer = &request->transfer;

	if (!transfer->offer.send_id && prepare_offer(request)) {
		request->worker->must_poll = true;
		return false;
	}
	/* A fence that has failed does so again once the receiver asks. */
	transfer->offer.unready = request_test_fence(request) != 0;
	*announce = (struct wire_announce){
		.header.type = WIRE_ANNOUNCE,
		.tag = request->tag,
		.length = request->length,
		.offer = transfer->offer,
	};
	return true;
}

bool send_announce(struct shunt_request *request)
{
	struct shunt_peer *peer = request->peer;
	union wire_message message;

	if (!send_describe(request, &message.announce) || !message_try_send(peer, &message))
		return false;
	peer->tx_credit -= ENVELOPE_CHARGE;
	request_move(request, SEND_ANNOUNCED, &peer->waiting);
	return true;
}

void send_abort(struct shunt_request *request, int error)
{
	request_set_error(request, error);
	gpu_outflow_forget(request);
	rendezvous_say(request, WIRE_ABORT);
	request_move(request, SEND_FINISHING, &request->peer->waiting);
}

bool send_resume(struct shunt_request *request)
{
	int error = request_test_fence(request);

	if (error == -EINPROGRESS)
		return false;
	if (error) {
		send_abort(request, error);
	} else {
		request->transfer.offer.unready = false;
		rendezvous_say(request, WIRE_READY);
		request_move(request, SEND_ANNOUNCED, &request->peer->waiting);
	}
	return true;
}

int send_on_ask(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct shunt_request *request = request_by_id(peer, arrival->fixed.step.send_id, true);

	if (!request || request->state != SEND_ANNOUNCED || !request->transfer.offer.unready)
		return peer_violation(peer, "a question about no waiting send");
	request->transfer.recv_id = arrival->fixed.step.recv_id;
	request_move(request, SEND_FENCED, &peer->worker->deferred);
	return 0;
}

int send_on_fetch(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_step *fetch = &arrival->fixed.step;
	struct shunt_request *request = request_by_id(peer, fetch->send_id, true);

	if (!request || request->state != SEND_ANNOUNCED || request->transfer.offer.unready ||
	    !fetch->length || fetch->length > request->length)
		return peer_violation(peer, "a fetch of what was not announced");
	request->transfer.recv_id = fetch->recv_id;
	request->length = fetch->length;
	read_note_answer(request, fetch);
	if (memory_on_gpu(&request->transfer.place))
		gpu_outflow_start(request, fetch);
	else
		request_move(request, SEND_STREAMING, &peer->streaming);
	peer_schedule(peer);
	return 0;
}

int send_on_finish(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_step *finish = &arrival->fixed.step;
	struct shunt_request *request = request_by_id(peer, finish->send_id, true);

	if (!request || request->state == SEND_QUEUED || request->state == REQUEST_LANDING ||
	    finish->length > request->sent_length || finish->protocol > SHUNT_PROTOCOL_READ)
		return peer_violation(peer, "the end of no transfer");
	/* The receiver had it all before our cancellation reached it. */
	if (finish->outcome == OUTCOME_DONE)
		request_clear_error(request);
	request->length = finish->length;
	request->protocol = finish->protocol;
	if (finish->length)
		read_note_answer(request, finish);
	if (finish->outcome == OUTCOME_NO_HANDLER && request->transfer.am)
		am_take_refusal(request, finish->recv_id);
	else
		rendezvous_take_outcome(request, finish->outcome);
	gpu_outflow_forget(request);
	/* The receiver has seen every staging copy that it needed land. */
	if (!request->result)
		request->transfer.ticket = 0;
	rendezvous_finish(request);
	return 0;
}

uint64_t send_data(struct shunt_request *request, const char *from, uint64_t offset,
		   uint64_t length)
{
	struct shunt_peer *peer = request->peer;
	uint64_t most = peer->rail.qp->max_message - sizeof(struct wire_data), sent = 0;

	/* No word is split, for the sake of SHUNT_OP_WHOLE_WORDS. */
	most = min_u64(most - most % sizeof(uint64_t), FRAGMENT_BYTES);
	/* Fragments would keep the rail too full for the messages that wait. */
	while (sent < length && !messages_are_queued(peer)) {
		uint32_t part = min_u64(length - sent, most);
		struct wire_data *data = message_reserve(peer, sizeof(*data) + part);

		if (!data)
			break;
		copy_to_other_core(&peer->tuner, data + 1, from + sent, part);
		*data = (struct wire_data){ .recv_id = request->transfer.recv_id,
					    .offset = offset + sent };
		message_commit(peer, &data->header, WIRE_DATA, sizeof(*data) + part);
		sent += part;
	}
	return sent;
}

bool send_stream(struct shunt_peer *peer)
{
	uint64_t budget = MAX_STREAMED_BYTES;

	while (budget && !list_empty(&peer->streaming)) {
		struct shunt_request *request =
			list_first_entry(&peer->streaming, struct shunt_request, node.list);
		uint64_t front = request->transfer.front;
		uint64_t sent = send_data(request, request->buffer + front, front,
					  min_u64(request->length - front, budget));

		budget -= sent;
		request->transfer.front += sent;
		if (request->transfer.front < request->length)
			break;
		request_move(request, SEND_FINISHING, &peer->waiting);
	}
	return budget < MAX_STREAMED_BYTES;
}

void send_cancel(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	union wire_message withdraw = {
		.withdraw = { { .type = WIRE_WITHDRAW }, transfer->offer.send_id, request->tag },
	};

	if (request->state == SEND_QUEUED) {
		request_fail(request, fail(-ECANCELED, "the send was cancelled"));
	} else if (request->state == SEND_ANNOUNCED) {
		if (!transfer->withdrawn)
			message_send(request->peer, &withdraw);
		transfer->withdrawn = true;
	} else if (request->state != SEND_FINISHING && request->state != SEND_HELPING) {
		send_abort(request, fail(-ECANCELED, "the send was cancelled in mid-transfer"));
	}
}
