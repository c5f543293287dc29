// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sending from GPU memory: the offer, and the pipeline of pieces. */
#include <stdlib.h>

#include "transport/gpu.h"
#include "transport/observe.h"
#include "transport/regions.h"
#include "transport/rendezvous.h"

#define DEVICE_PIECE_BYTES (2 * MIB)
#define PINNED_PIECE_BYTES (256 * KIB)

/* MAX_PIECES slots. Each peer has its own, so that none can hold up, or read, another's. */
struct stage {
	struct stage *next;
	struct gpu_queue *queue;
	struct memory_place place;
	char *base;
};

struct piece {
	/* NULL once it has been forgotten. */
	struct shunt_request *request;
	uint64_t offset, length;
	/* In the buffer or in a stage. */
	char *address;
	/* Of its copy into the stage, or 0. */
	uint64_t ticket;
	/* Its region; NULL if it goes as DATA, of which `streamed` bytes have gone. */
	struct export *export;
	uint64_t streamed;
	/* The receiver may still be reading it. */
	bool is_lent;
};

/* Pieces are made, sent and freed in order. */
struct gpu_outflow {
	struct piece pieces[MAX_PIECES];
	uint32_t made, sent, freed;
	struct stage *stages;
};

static uint64_t slot_bytes(enum shunt_memory_kind kind)
{
	return kind == SHUNT_MEMORY_DEVICE ? DEVICE_PIECE_BYTES : PINNED_PIECE_BYTES;
}

static int create_outflow(struct shunt_peer *peer)
{
	if (!peer->gpu_outflow)
		peer->gpu_outflow = calloc(1, sizeof(*peer->gpu_outflow));
	return peer->gpu_outflow ? 0 : fail(-ENOMEM, "no memory to stage a transfer");
}

static int get_stage(struct shunt_request *request, enum shunt_memory_kind kind,
		     struct stage **found)
{
	struct transfer *transfer = &request->transfer;
	int error = create_outflow(request->peer);
	struct gpu_outflow *outflow = request->peer->gpu_outflow;
	struct stage *stage;

	if (error)
		return error;
	stage = outflow->stages;
	while (stage && (stage->queue != transfer->queue || stage->place.kind != kind))
		stage = stage->next;
	if (!stage) {
		stage = malloc(sizeof(*stage));
		if (!stage)
			return fail(-ENOMEM, "no memory to stage a transfer");
		*stage = (struct stage){ outflow->stages, transfer->queue, transfer->place, NULL };
		stage->place.kind = kind;
		error = gpu_staging_alloc(transfer->queue, kind, MAX_PIECES * slot_bytes(kind),
					  (void **)&stage->base);
		if (error) {
			free(stage);
			return error;
		}
		outflow->stages = stage;
	}
	*found = stage;
	return 0;
}

static int offer_stage(struct shunt_request *request)
{
	struct stage *stage;
	int error = get_stage(request, SHUNT_MEMORY_DEVICE, &stage);

	return error ?:
		       export_get(request->peer, &stage->place, stage->base,
				  &request->transfer.export);
}

int gpu_offer(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct wire_offer *offer = &transfer->offer;
	int error;

	offer->source = SOURCE_GPU_PRIVATE;
	if (!peer_has_cap(request->peer, SHUNT_CAP_PEERS_MAY_MAP)) {
		if (peer_has_cap(request->peer, SHUNT_CAP_ASYNC_READ))
			read_offer(request);
		return 0;
	}
	error = export_get(request->peer, &transfer->place, request->buffer, &transfer->export);
	if (!error) {
		bool is_whole = export_reach(transfer->export, request->buffer) >= request->length;

		offer->source = is_whole ? SOURCE_GPU_REGION : SOURCE_GPU_PIECES;
		offer->offset = export_offset(transfer->export, request->buffer);
	} else if (error != -EAGAIN) {
		error = offer_stage(request);
		if (!error)
			offer->source = SOURCE_GPU_STAGED;
	}
	if (!error)
		offer->key = export_id(transfer->export);
	return error == -EAGAIN ? error : 0;
}

int gpu_note_staging(struct shunt_peer *peer, enum shunt_protocol protocol)
{
	const char *through = protocol == SHUNT_PROTOCOL_GPU_STAGED ? "a GPU buffer" : "the host";
	bool is_first = protocol == SHUNT_PROTOCOL_HOST_STAGED && !peer->was_warned_of_staging;
	enum shunt_log_level level =
		peer_has_cap(peer, SHUNT_CAP_SAME_HOST) ? SHUNT_LOG_WARN : SHUNT_LOG_INFO;

	if (peer->worker->context->strict)
		return fail(-ENOTSUP, "SHUNT_STRICT forbids staging this transfer through %s: %s",
			    through, shunt_last_error());
	/* On one host that is a hundred times slower, and worth a warning; a network hides it. */
	peer->was_warned_of_staging |= is_first;
	observe_fallback(peer, FALLBACK_STAGED, shunt_last_error());
	log_message(is_first ? level : SHUNT_LOG_DEBUG,
		    "a transfer between GPUs is staged through %s: %s", through,
		    shunt_last_error());
	return 0;
}

int gpu_allow_staging(struct shunt_request *request, enum shunt_protocol protocol)
{
	int error = gpu_note_staging(request->peer, protocol);

	if (!error)
		request->protocol = protocol;
	return error;
}

static int accept_fetch(struct shunt_request *request, const struct wire_step *fetch)
{
	struct shunt_peer *peer = request->peer;
	bool has_offered = request->transfer.offer.source < SOURCE_GPU_READABLE;

	request->transfer.between_gpus = fetch->to_gpu;
	if (has_offered && fetch->to_gpu)
		peer->cannot_map_our_gpu = fetch->protocol == SHUNT_PROTOCOL_HOST_STAGED;
	if (has_offered && fetch->protocol != SHUNT_PROTOCOL_HOST_STAGED) {
		request->protocol = SHUNT_PROTOCOL_MAPPED;
		return 0;
	}
	request->protocol = SHUNT_PROTOCOL_HOST_STAGED;
	if (!fetch->to_gpu)
		return 0;
	error_set(0, has_offered ? "the receiver cannot map this GPU's memory" :
				   "the two GPUs can neither map nor read each other's memory");
	return gpu_allow_staging(request, SHUNT_PROTOCOL_HOST_STAGED);
}

void gpu_outflow_start(struct shunt_request *request, const struct wire_step *fetch)
{
	int error = create_outflow(request->peer) ?: accept_fetch(request, fetch);

	if (error)
		send_abort(request, error);
	else
		request_move(request, SEND_STAGING, &request->peer->staging);
}

static int copy_to_stage(struct piece *piece, uint32_t slot, enum shunt_memory_kind kind)
{
	struct shunt_request *request = piece->request;
	struct transfer *transfer = &request->transfer;
	const char *from = piece->address;
	__auto_type copy = kind == SHUNT_MEMORY_DEVICE ? gpu_queue_copy : gpu_queue_download;
	struct stage *stage;
	int error = get_stage(request, kind, &stage);

	if (error)
		return error;
	piece->address = stage->base + slot * slot_bytes(kind);
	piece->length = min_u64(piece->length, slot_bytes(kind));
	if (kind == SHUNT_MEMORY_DEVICE)
		error = export_get(request->peer, &stage->place, piece->address, &piece->export);
	/* To the receiver, -ENOTSUP would mean that strict mode has refused. */
	if (error)
		return error == -ENOTSUP ? fail(-EIO, "cannot stage: %s", shunt_last_error()) :
					   error;
	error = copy(transfer->queue, piece->address, from, piece->length, &piece->ticket);
	if (!error)
		transfer->ticket = piece->ticket;
	else if (piece->export)
		export_put(piece->export);
	return error;
}

static int make_piece(struct shunt_request *request, struct piece *piece, uint32_t slot)
{
	struct transfer *transfer = &request->transfer;
	int error;

	*piece = (struct piece){
		.request = request,
		.offset = transfer->front,
		.length = request->length - transfer->front,
		.address = request->buffer + transfer->front,
	};
	if (request->protocol == SHUNT_PROTOCOL_HOST_STAGED)
		return copy_to_stage(piece, slot, SHUNT_MEMORY_PINNED);
	/* Once staged, staged to the end: asking again for each piece would cost as much. */
	if (request->protocol == SHUNT_PROTOCOL_MAPPED) {
		error = export_get(request->peer, &transfer->place, piece->address, &piece->export);
		if (!error)
			piece->length =
				min_u64(piece->length, export_reach(piece->export, piece->address));
		if (!error || error == -EAGAIN)
			return error;
		error = gpu_allow_staging(request, SHUNT_PROTOCOL_GPU_STAGED);
		if (error)
			return error;
	}
	return copy_to_stage(piece, slot, SHUNT_MEMORY_DEVICE);
}

static bool make_pieces(struct shunt_peer *peer, struct gpu_outflow *outflow)
{
	bool worked = false;

	while (outflow->made - outflow->freed < MAX_PIECES && !list_empty(&peer->staging)) {
		struct shunt_request *request =
			list_first_entry(&peer->staging, struct shunt_request, node.list);
		uint32_t slot = outflow->made % MAX_PIECES;
		int error = make_piece(request, &outflow->pieces[slot], slot);

		if (error == -EAGAIN) {
			peer->worker->must_poll = true;
			break;
		}
		worked = true;
		if (error) {
			send_abort(request, error);
			continue;
		}
		outflow->made++;
		request->transfer.front += outflow->pieces[slot].length;
		if (request->transfer.front == request->length)
			request_move(request, SEND_FINISHING, &peer->waiting);
	}
	return worked;
}

static void lend_piece(struct piece *piece)
{
	union wire_message message = {
		.piece = {
			.header.type = WIRE_PIECE,
			.recv_id = piece->request->transfer.recv_id,
			.length = piece->length,
			.region = export_id(piece->export),
			.region_offset = export_offset(piece->export, piece->address),
			.staged = piece->ticket != 0,
		},
	};

	message_send(piece->request->peer, &message);
	piece->is_lent = true;
}

/* Returns whether it has gone, or never will. */
static bool send_piece(struct piece *piece)
{
	struct shunt_request *request = piece->request;
	int error;

	if (!request)
		return true;
	error = piece->ticket ? gpu_queue_test(request->transfer.queue, piece->ticket) : 0;
	if (error == -EINPROGRESS) {
		request->worker->must_poll = true;
		return false;
	}
	if (error) {
		send_abort(request, error);
	} else if (piece->export) {
		lend_piece(piece);
	} else {
		piece->streamed +=
			send_data(request, piece->address + piece->streamed,
				  piece->offset + piece->streamed, piece->length - piece->streamed);
		return piece->streamed == piece->length;
	}
	return true;
}

static void free_oldest_piece(struct gpu_outflow *outflow)
{
	struct piece *piece = &outflow->pieces[outflow->freed++ % MAX_PIECES];

	if (piece->export)
		export_put(piece->export);
}

static void free_returned_pieces(struct gpu_outflow *outflow)
{
	while (outflow->freed != outflow->sent &&
	       !outflow->pieces[outflow->freed % MAX_PIECES].is_lent)
		free_oldest_piece(outflow);
}

bool gpu_outflow_work(struct shunt_peer *peer)
{
	struct gpu_outflow *outflow = peer->gpu_outflow;
	uint32_t sequence = peer->tx_sequence;
	bool worked;

	if (!outflow)
		return false;
	worked = make_pieces(peer, outflow);
	while (outflow->sent != outflow->made &&
	       send_piece(&outflow->pieces[outflow->sent % MAX_PIECES])) {
		outflow->sent++;
		worked = true;
	}
	free_returned_pieces(outflow);
	return worked || sequence != peer->tx_sequence;
}

bool gpu_outflow_is_busy(const struct shunt_peer *peer)
{
	const struct gpu_outflow *outflow = peer->gpu_outflow;

	return !list_empty(&peer->staging) || (outflow && outflow->sent != outflow->made);
}

int gpu_on_piece_done(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct gpu_outflow *outflow = peer->gpu_outflow;

	for (uint64_t i = 0; i < arrival->fixed.count.count; i++) {
		/* The oldest piece is always one that is lent. */
		if (!outflow || outflow->freed == outflow->sent)
			return peer_violation(peer, "the return of a piece that it did not have");
		free_oldest_piece(outflow);
		free_returned_pieces(outflow);
	}
	return 0;
}

void gpu_outflow_forget(struct shunt_request *request)
{
	struct gpu_outflow *outflow = request->peer->gpu_outflow;

	for (int i = 0; outflow && i < MAX_PIECES; i++)
		if (outflow->pieces[i].request == request)
			outflow->pieces[i].request = NULL;
}

void gpu_outflow_end(struct shunt_peer *peer)
{
	struct gpu_outflow *outflow = peer->gpu_outflow;

	while (outflow && outflow->freed != outflow->made)
		free_oldest_piece(outflow);
}

void gpu_outflow_destroy(struct shunt_peer *peer)
{
	struct gpu_outflow *outflow = peer->gpu_outflow;

	if (!outflow)
		return;
	for (struct stage *stage = outflow->stages, *next; stage; stage = next) {
		next = stage->next;
		gpu_queue_drain(stage->queue);
		gpu_staging_free(stage->queue, stage->place.kind, stage->base);
		free(stage);
	}
	free(outflow);
	peer->gpu_outflow = NULL;
}
