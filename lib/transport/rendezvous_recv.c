// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The receiver's side of a matched transfer.
 *
 * Private host memory is streamed: the sender copies fragments in while we copy them out, which
 * beats any one system call. If the sender falls silent, we read the rest ourselves, from the
 * end, until the two meet.
 */
#include "transport/gpu.h"
#include "transport/observe.h"
#include "transport/rendezvous.h"

#define STALLED_AFTER_NS (250 * NS_PER_US)
#define READ_BYTES MIB

void recv_abort(struct shunt_request *request, int error)
{
	request_set_error(request, error);
	if (request->state == RECV_COPYING || request->state == RECV_SHARING)
		share_stop(request);
	else if (request->state == RECV_READING)
		read_stop(request);
	else
		rendezvous_finish(request);
}

void recv_fetch(struct shunt_request *request, enum shunt_protocol protocol)
{
	struct shunt_peer *peer = request->peer;

	request->protocol = protocol;
	request->transfer.back = request->length;
	rendezvous_say(request, WIRE_FETCH);
	/* The sender's silence counts from when it first has something to send. */
	if (list_empty(&peer->inflow))
		peer->heard_at = 0;
	request_move(request, RECV_STREAMING, &peer->inflow);
	peer_schedule(peer);
}

void recv_without_reading(struct shunt_request *request)
{
	uint32_t source = request->transfer.offer.source;

	if (!request->length)
		rendezvous_finish(request);
	else if (memory_on_gpu(&request->transfer.place))
		gpu_inflow_start(request);
	else if (source >= SOURCE_GPU_REGION)
		recv_fetch(request, SHUNT_PROTOCOL_HOST_STAGED);
	else if (source != SOURCE_HOST_REGION || !share_start(request))
		recv_fetch(request, SHUNT_PROTOCOL_STREAM);
}

/* Both buffers are ready. */
static void choose_protocol(struct shunt_request *request)
{
	if (!request->length || !read_begin(request))
		recv_without_reading(request);
}

static int deliver_held(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;

	if (!memory_on_gpu(&transfer->place) || !request->length) {
		copy_whole_words(request->buffer, transfer->held->payload, request->length);
		return 0;
	}
	request->protocol = SHUNT_PROTOCOL_HOST_STAGED;
	return gpu_queue_upload(transfer->queue, request->buffer, transfer->held->payload,
				request->length, &transfer->ticket);
}

bool recv_resume(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	int error = request_test_fence(request);

	if (!error && transfer->held)
		error = deliver_held(request);
	if (error == -EINPROGRESS || error == -EAGAIN)
		return false;
	if (error) {
		recv_abort(request, error);
	} else if (transfer->held) {
		rendezvous_finish(request);
	} else if (transfer->offer.unready) {
		rendezvous_say(request, WIRE_ASK);
		request_move(request, RECV_ASKED, &request->peer->waiting);
	} else {
		choose_protocol(request);
	}
	return true;
}

static void start(struct shunt_request *request)
{
	request->state = RECV_DEFERRED;
	if (!recv_resume(request))
		request_move(request, RECV_DEFERRED, &request->worker->deferred);
}

void recv_start_held(struct shunt_request *request, struct unexpected *message)
{
	request->transfer.held = message;
	start(request);
}

void recv_start_announced(struct shunt_request *request, const struct wire_offer *offer)
{
	struct shunt_peer *peer = request->peer;

	if (peer->phase == PEER_GONE) {
		request_fail(request, peer_report(peer));
		return;
	}
	request->transfer.offer = *offer;
	request->transfer.recv_id = request_new_id(request);
	request->protocol = SHUNT_PROTOCOL_STREAM;
	peer->nr_transfers++;
	start(request);
}

/* In the next three, a receive that is not found has been cancelled, or has finished by itself. */

int recv_on_ready(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct shunt_request *request = request_by_id(peer, arrival->fixed.step.recv_id, false);

	if (request && request->state == RECV_ASKED)
		choose_protocol(request);
	return 0;
}

int recv_on_abort(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_step *step = &arrival->fixed.step;
	struct shunt_request *request = request_by_id(peer, step->recv_id, false);

	if (request && request->state != REQUEST_LANDING) {
		rendezvous_take_outcome(request, step->outcome ?: OUTCOME_FAILED);
		recv_abort(request, request->result);
	}
	return 0;
}

int recv_on_data(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct shunt_request *request = request_by_id(peer, arrival->fixed.data.recv_id, false);
	struct transfer *transfer;
	uint64_t length;
	char *to;
	int error = 0;

	if (!request || request->state != RECV_STREAMING)
		return 0;
	transfer = &request->transfer;
	if (arrival->fixed.data.offset != transfer->front || !arrival->length ||
	    arrival->length > GPU_UPLOAD_MAX_BYTES)
		return peer_violation(peer, "a fragment that is out of place");
	to = request->buffer + transfer->front;
	length = min_u64(arrival->length, transfer->back - transfer->front);
	if (transfer->queue)
		error = gpu_queue_upload(transfer->queue, to, arrival->payload, length,
					 &transfer->ticket);
	else if (transfer->whole_words)
		copy_whole_words(to, arrival->payload, length);
	else if (request->length >= COPY_UNCACHED_BYTES)
		copy_uncached(to, arrival->payload, length);
	else
		copy_bulk(to, arrival->payload, length);
	if (error == -EAGAIN)
		return error;
	transfer->front += length;
	if (error)
		recv_abort(request, error);
	else if (transfer->front == transfer->back)
		rendezvous_finish(request);
	return 0;
}

static bool has_stalled(struct shunt_peer *peer)
{
	uint64_t now = clock_ns();

	if (!peer->heard_at || peer->heard_sequence != peer->rx_sequence) {
		peer->heard_sequence = peer->rx_sequence;
		peer->heard_at = now;
	}
	return now - peer->heard_at >= STALLED_AFTER_NS;
}

void peer_note_refusal(struct shunt_peer *peer)
{
	static bool was_said;

	peer->refuses_reads = true;
	peer->worker->stats.copy_refusals++;
	observe_fallback(peer, FALLBACK_READ_REFUSED, shunt_last_error());
	log_message(__atomic_exchange_n(&was_said, true, __ATOMIC_RELAXED) ? SHUNT_LOG_INFO :
									     SHUNT_LOG_WARN,
		    "long messages and gets from private memory will need the peer's progress: %s",
		    shunt_last_error());
}

/* The kernel's copies promise nothing about words. */
static bool can_read(const struct shunt_request *request)
{
	return request->transfer.offer.source == SOURCE_READABLE && !request->transfer.queue &&
	       !request->transfer.whole_words;
}

static void read_last_part(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct rail *rail = &request->peer->rail;
	uint64_t length = min_u64(transfer->back - transfer->front, READ_BYTES);
	struct shunt_copy_piece piece = { request->buffer + transfer->back - length, length };
	struct shunt_copy copy = {
		.opcode = SHUNT_COPY_READ,
		.nr_pieces = 1,
		.pieces = &piece,
		.remote = transfer->offer.offset + transfer->back - length,
		.rkey = transfer->offer.key,
	};
	int error = rail->ops->copy(rail->qp, &copy);

	/* The stream still brings all of it, or else the peer's end fails the receive. */
	if (error == -EPERM)
		peer_note_refusal(request->peer);
	if (error) {
		transfer->offer.source = SOURCE_PRIVATE;
		return;
	}
	request->worker->stats.copied_bytes += length;
	if (transfer->back == request->length)
		observe_fallback(request->peer, FALLBACK_STALLED_SENDER,
				 "the sender made no progress, so its buffer was read from here");
	transfer->back -= length;
	if (transfer->front == transfer->back)
		rendezvous_finish(request);
}

bool recv_read_from_stalled(struct shunt_peer *peer)
{
	struct shunt_request *request =
		list_first_entry(&peer->inflow, struct shunt_request, node.list);

	if (list_empty(&peer->inflow) || peer->refuses_reads || !can_read(request) ||
	    !peer_has_cap(peer, SHUNT_CAP_PLAIN_READ | SHUNT_CAP_KEYED_COPY))
		return false;
	peer->worker->must_poll = true;
	if (!has_stalled(peer))
		return false;
	read_last_part(request);
	return true;
}

void recv_cancel(struct shunt_request *request)
{
	if (request->state == RECV_POSTED || request->state == RECV_INDEXED) {
		posted_withdraw(&request->worker->matcher, request);
		request_fail(request, fail(-ECANCELED, "the receive was cancelled"));
	} else if (!request->transfer.held) {
		/* A held message stays: its sender has completed, and could not be told. */
		recv_abort(request, fail(-ECANCELED, "the receive was cancelled in mid-transfer"));
	}
}
