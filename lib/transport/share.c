// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Copying between mapped host buffers, with both ends' cores.
 *
 * The receiver takes chunks from the front. If its own buffer can be mapped too, it lets the
 * sender take chunks from the back. Chunks are claimed in a word that both map, so the receiver
 * never waits for one that the sender has not begun, and can stop the sender at any chunk.
 */
#include <stdlib.h>

#include "transport/regions.h"
#include "transport/rendezvous.h"

#define BOARD_CLAIMS 256
#define MIN_SHARED_BYTES (32 * KIB)
#define CHUNK_BYTES MIB
#define MAX_CHUNKS UINT16_MAX

struct claim {
	/* A union claim_word. */
	uint64_t word __aligned(CACHE_LINE);
	/* The chunks that the sender has finished. */
	uint64_t landed;
};

/* The chunks from `front` up to `back` are free. */
union claim_word {
	uint64_t bits;
	struct {
		uint32_t ticket;
		uint16_t front, back;
	};
};

/* The receiver's claims for one peer. A ticket's claim is at its value modulo BOARD_CLAIMS. */
struct board {
	struct claim *claims;
	struct export *export;
	uint32_t last_ticket;
	bool in_use[BOARD_CLAIMS];
};

static const struct memory_place host_place = { .kind = SHUNT_MEMORY_HOST };

static uint64_t chunk_bytes(uint64_t length)
{
	uint64_t chunk = max_u64(min_u64((length + 1) / 2, CHUNK_BYTES), length / MAX_CHUNKS + 1);

	return align_up(chunk, CACHE_LINE);
}

static uint16_t chunk_count(uint64_t length)
{
	return (length + chunk_bytes(length) - 1) / chunk_bytes(length);
}

static void copy_range(const struct shunt_request *request, uint64_t offset, uint64_t most)
{
	char *ours = request->buffer + offset, *theirs = request->transfer.mapped + offset;
	char *to = request->is_send ? theirs : ours, *from = request->is_send ? ours : theirs;
	uint64_t length = min_u64(most, request->length - offset);

	if (request->transfer.whole_words)
		copy_whole_words(to, from, length);
	else if (request->length >= COPY_UNCACHED_BYTES)
		copy_uncached(to, from, length);
	else
		copy_bulk(to, from, length);
}

static bool replace_word(struct claim *claim, union claim_word *old, union claim_word new)
{
	return __atomic_compare_exchange_n(&claim->word, &old->bits, new.bits, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Returns the chunk that this end has claimed, or -1 if none is left. */
static int claim_chunk(struct shunt_request *request)
{
	struct claim *claim = request->transfer.claim;
	union claim_word old = { __atomic_load_n(&claim->word, __ATOMIC_SEQ_CST) }, new;

	do {
		/* The other end may have written anything. */
		if (old.ticket != request->transfer.claim_ticket || old.front >= old.back ||
		    old.back > chunk_count(request->length))
			return -1;
		new = old;
		if (request->is_send)
			new.back--;
		else
			new.front++;
	} while (!replace_word(claim, &old, new));
	return request->is_send ? new.back : old.front;
}

static bool copy_next_chunk(struct shunt_request *request)
{
	uint64_t bytes = chunk_bytes(request->length);
	int chunk = claim_chunk(request);

	if (chunk >= 0)
		copy_range(request, chunk * bytes, bytes);
	return chunk >= 0;
}

static bool chunks_are_left(const struct claim *claim)
{
	union claim_word word = { __atomic_load_n(&claim->word, __ATOMIC_SEQ_CST) };

	return word.front < word.back;
}

static bool sender_is_writing(const struct shunt_request *request)
{
	const struct claim *claim = request->transfer.claim;
	union claim_word word;

	if (!claim)
		return false;
	word.bits = READ_ONCE(claim->word);
	/* Makes its chunks visible; pairs with the addition in help(). */
	return __atomic_load_n(&claim->landed, __ATOMIC_SEQ_CST) + word.back <
	       chunk_count(request->length);
}

void share_destroy_board(struct shunt_peer *peer)
{
	if (!peer->board)
		return;
	if (peer->board->export)
		export_put(peer->board->export);
	memory_free(peer, peer->board->claims);
	free(peer->board);
	peer->board = NULL;
}

static struct board *get_board(struct shunt_peer *peer)
{
	struct board *board = peer->board;

	if (!board) {
		board = calloc(1, sizeof(*board));
		if (!board ||
		    memory_alloc(peer, SHUNT_MEMORY_HOST, 0, BOARD_CLAIMS * sizeof(struct claim),
				 (void **)&board->claims)) {
			free(board);
			return NULL;
		}
		peer->board = board;
	}
	if (!board->export && export_get(peer, &host_place, board->claims, &board->export))
		return NULL;
	return board;
}

/* Whatever goes wrong, the receiver simply copies it all. */
static void invite_sender(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct shunt_peer *peer = request->peer;
	union claim_word word = { .back = chunk_count(request->length) };
	union wire_message message;
	struct board *board;

	if (export_get(peer, &host_place, request->buffer, &transfer->export) ||
	    export_reach(transfer->export, request->buffer) < request->length)
		return;
	board = get_board(peer);
	if (!board)
		return;
	word.ticket = ++board->last_ticket;
	if (board->in_use[word.ticket % BOARD_CLAIMS])
		return;
	board->in_use[word.ticket % BOARD_CLAIMS] = true;
	transfer->claim = &board->claims[word.ticket % BOARD_CLAIMS];
	transfer->claim_ticket = word.ticket;
	/* The message's commit publishes these. */
	WRITE_ONCE(transfer->claim->landed, 0);
	WRITE_ONCE(transfer->claim->word, word.bits);
	message.share = (struct wire_share){
		.header.type = WIRE_SHARE,
		.send_id = transfer->offer.send_id,
		.length = request->length,
		.region = export_id(transfer->export),
		.region_offset = export_offset(transfer->export, request->buffer),
		.board = export_id(board->export),
		.ticket = word.ticket,
	};
	message_send(peer, &message);
}

bool share_start(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct region_range source = { transfer->offer.key, transfer->offer.offset,
				       request->length };
	struct shunt_peer *peer = request->peer;

	if (import_get(peer, source, NULL, &transfer->import, &transfer->mapped))
		return false;
	request->protocol = SHUNT_PROTOCOL_MAPPED;
	transfer->read_senders_memory = true;
	if (request->length >= MIN_SHARED_BYTES && !transfer->whole_words)
		invite_sender(request);
	request_move(request, RECV_COPYING, &peer->copying);
	peer_schedule(peer);
	return true;
}

void share_release(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;

	if (request->is_send)
		import_put(transfer->board);
	else
		request->peer->board->in_use[transfer->claim_ticket % BOARD_CLAIMS] = false;
}

int share_on_offer(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_share *share = &arrival->fixed.share;
	struct shunt_request *request = request_by_id(peer, share->send_id, true);
	struct region_range target = { share->region, share->region_offset, share->length };
	struct region_range slot = { share->board,
				     share->ticket % BOARD_CLAIMS * sizeof(struct claim),
				     sizeof(struct claim) };
	struct transfer *transfer;
	char *claim;

	if (!request || request->state != SEND_ANNOUNCED || request->transfer.offer.unready ||
	    request->transfer.offer.source != SOURCE_HOST_REGION || !share->length ||
	    share->length > request->length)
		return peer_violation(peer, "an offer to share no transfer");
	transfer = &request->transfer;
	request_move(request, SEND_FINISHING, &peer->waiting);
	if (import_get(peer, target, NULL, &transfer->import, &transfer->mapped) ||
	    import_get(peer, slot, NULL, &transfer->board, &claim))
		return 0;
	transfer->claim = (struct claim *)claim;
	transfer->claim_ticket = share->ticket;
	request->length = share->length;
	request_move(request, SEND_HELPING, &peer->helping);
	peer_schedule(peer);
	return 0;
}

static void help(struct shunt_request *request)
{
	const union wire_message helped = { .count.header.type = WIRE_HELPED };
	struct claim *claim = request->transfer.claim;

	if (copy_next_chunk(request)) {
		/* Publishes the chunk; pairs with the load in sender_is_writing(). */
		__atomic_fetch_add(&claim->landed, 1, __ATOMIC_SEQ_CST);
		if (chunks_are_left(claim))
			return;
		/* It may be asleep waiting for this chunk; but not if the rail is full. */
		message_try_send(request->peer, &helped);
	}
	request_move(request, SEND_FINISHING, &request->peer->waiting);
}

static void copy_own_part(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	bool has_more;

	if (transfer->claim) {
		has_more = copy_next_chunk(request) && chunks_are_left(transfer->claim);
	} else {
		copy_range(request, transfer->front, CHUNK_BYTES);
		transfer->front += CHUNK_BYTES;
		has_more = transfer->front < request->length;
	}
	if (!has_more)
		request_move(request, RECV_SHARING, &request->peer->sharing);
}

bool share_work(struct shunt_peer *peer)
{
	bool worked = !list_empty(&peer->helping) || !list_empty(&peer->copying);
	struct shunt_request *request, *next;

	/* Our own receives first: when both ends send, each then has enough to do without help. */
	if (!list_empty(&peer->copying))
		copy_own_part(list_first_entry(&peer->copying, struct shunt_request, node.list));
	else if (!list_empty(&peer->helping))
		help(list_first_entry(&peer->helping, struct shunt_request, node.list));
	list_for_each_entry_safe(request, next, &peer->sharing, node.list) {
		if (!sender_is_writing(request)) {
			rendezvous_finish(request);
			worked = true;
		}
	}
	return worked;
}

void share_stop(struct shunt_request *request)
{
	struct claim *claim = request->transfer.claim;
	union claim_word old = { claim ? READ_ONCE(claim->word) : 0 }, new;

	while (claim && old.front < old.back) {
		new = old;
		new.front = old.back;
		if (replace_word(claim, &old, new))
			break;
	}
	request_move(request, RECV_SHARING, &request->peer->sharing);
}

bool share_stop_all(struct shunt_peer *peer)
{
	struct shunt_request *request, *next;

	list_for_each_entry_safe(request, next, &peer->copying, node.list)
		recv_abort(request, fail(-ECANCELED, "the peer was closed in mid-transfer"));
	list_for_each_entry(request, &peer->sharing, node.list)
		if (sender_is_writing(request))
			return false;
	return true;
}
