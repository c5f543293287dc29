// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Receiving into GPU memory: choosing the way, and copying out of the sender's regions. */
#include <stdlib.h>

#include "transport/gpu.h"
#include "transport/regions.h"
#include "transport/rendezvous.h"

/* A piece that the sender has lent us. All zero if nothing was copied from it. */
struct loan {
	struct gpu_queue *queue;
	uint64_t ticket;
	struct import *import;
};

/* Loans go back in order. */
struct gpu_inflow {
	struct loan loans[MAX_PIECES];
	uint32_t taken, returned;
};

static int map_source(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	const struct wire_offer *offer = &transfer->offer;
	struct region_range range = { offer->key, offer->offset,
				      offer->source == SOURCE_GPU_REGION ? request->length : 0 };

	/* The text tells why our own buffer could not be registered. */
	if (offer->source == SOURCE_GPU_READABLE)
		return -ENOTSUP;
	if (offer->source == SOURCE_GPU_PRIVATE)
		return fail(-ENOTSUP, "the sender cannot share GPU memory over %s",
			    peer_device(request->peer)->info->name);
	return import_get(request->peer, range, &transfer->place, &transfer->import,
			  &transfer->mapped);
}

static int start_between_gpus(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	int error;

	transfer->between_gpus = true;
	if (map_source(request)) {
		error = gpu_allow_staging(request, SHUNT_PROTOCOL_HOST_STAGED);
		if (!error)
			recv_fetch(request, SHUNT_PROTOCOL_HOST_STAGED);
		return error;
	}
	request->protocol = SHUNT_PROTOCOL_MAPPED;
	transfer->read_senders_memory = true;
	if (transfer->offer.source != SOURCE_GPU_REGION) {
		rendezvous_say(request, WIRE_FETCH);
		request_move(request, RECV_PIECES, &request->peer->waiting);
		return 0;
	}
	error = gpu_queue_copy(transfer->queue, request->buffer, transfer->mapped, request->length,
			       &transfer->ticket);
	if (!error)
		rendezvous_finish(request);
	return error;
}

void gpu_inflow_start(struct shunt_request *request)
{
	int error;

	if (request->transfer.offer.source < SOURCE_GPU_REGION) {
		recv_fetch(request, SHUNT_PROTOCOL_HOST_STAGED);
		return;
	}
	error = start_between_gpus(request);
	if (error)
		recv_abort(request, error);
}

static int copy_piece(struct shunt_request *request, const struct wire_piece *piece,
		      struct loan *loan)
{
	struct region_range range = { piece->region, piece->region_offset, piece->length };
	struct transfer *transfer = &request->transfer;
	char *from;
	int error;

	if (piece->staged && request->protocol == SHUNT_PROTOCOL_MAPPED) {
		error_set(0, "the sender's memory cannot be exported");
		error = gpu_allow_staging(request, SHUNT_PROTOCOL_GPU_STAGED);
		if (error)
			return error;
	}
	error = import_get(request->peer, range, &transfer->place, &loan->import, &from) ?:
			gpu_queue_copy(transfer->queue, request->buffer + transfer->front, from,
				       piece->length, &loan->ticket);
	if (error)
		return error;
	loan->queue = transfer->queue;
	transfer->ticket = loan->ticket;
	transfer->front += piece->length;
	return 0;
}

int gpu_on_piece(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_piece *piece = &arrival->fixed.piece;
	struct shunt_request *request = request_by_id(peer, piece->recv_id, false);
	struct gpu_inflow *inflow;
	struct loan *loan;
	int error;

	inflow = peer->gpu_inflow = peer->gpu_inflow ?: calloc(1, sizeof(*inflow));
	if (!inflow)
		return peer_end(peer, fail(-ENOMEM, "no memory to take its pieces"));
	if (inflow->taken - inflow->returned == MAX_PIECES)
		return peer_violation(peer, "too many pieces at once");
	loan = &inflow->loans[inflow->taken++ % MAX_PIECES];
	*loan = (struct loan){};
	peer_schedule(peer);
	/* It has been cancelled, or has failed; the piece still goes back. */
	if (!request || request->state != RECV_PIECES)
		return 0;
	if (!piece->length || piece->length > request->length - request->transfer.front)
		return peer_violation(peer, "a piece that is out of place");
	error = copy_piece(request, piece, loan);
	if (error)
		recv_abort(request, error);
	else if (request->transfer.front == request->length)
		rendezvous_finish(request);
	return 0;
}

static struct loan *oldest_loan(struct gpu_inflow *inflow)
{
	return inflow->returned == inflow->taken ? NULL :
						   &inflow->loans[inflow->returned % MAX_PIECES];
}

static void end_loan(struct gpu_inflow *inflow, struct loan *loan)
{
	if (loan->import)
		import_put(loan->import);
	inflow->returned++;
}

bool gpu_inflow_work(struct shunt_peer *peer)
{
	union wire_message done = { .count.header.type = WIRE_PIECE_DONE };
	struct loan *loan;

	while (peer->gpu_inflow && (loan = oldest_loan(peer->gpu_inflow))) {
		/* A copy that has failed fails its request's last ticket too. */
		if (loan->queue && gpu_queue_test(loan->queue, loan->ticket) == -EINPROGRESS) {
			peer->worker->must_poll = true;
			break;
		}
		end_loan(peer->gpu_inflow, loan);
		done.count.count++;
	}
	if (done.count.count)
		message_send(peer, &done);
	return done.count.count;
}

bool gpu_inflow_is_busy(const struct shunt_peer *peer)
{
	return peer->gpu_inflow && oldest_loan(peer->gpu_inflow);
}

void gpu_inflow_destroy(struct shunt_peer *peer)
{
	struct loan *loan;

	while (peer->gpu_inflow && (loan = oldest_loan(peer->gpu_inflow))) {
		if (loan->queue)
			gpu_queue_drain(loan->queue);
		end_loan(peer->gpu_inflow, loan);
	}
	free(peer->gpu_inflow);
	peer->gpu_inflow = NULL;
}
