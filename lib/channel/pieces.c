// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Partitions on the proxy path. Neighbours that are ready make a piece, which is two messages: one
 * that announces it, and its bytes. A channel's runs announce their pieces one run after another.
 */
#include <stdlib.h>

#include "channel/transfer.h"

struct piece {
	struct {
		uint64_t total, offset, length;
	} header;
	struct shunt_request *announcing, *moving;
	struct list_head node;
};

void pieces_start(struct shunt_transfer *transfer)
{
	struct run *run = &transfer->run;

	run->announced = 0;
	run->has_turn = false;
	run->has_announced_all = false;
	run->is_mismatched = false;
	run->error = 0;
}

void pieces_free(struct shunt_transfer *transfer)
{
	struct piece *piece, *next;

	list_for_each_entry_safe(piece, next, &transfer->run.pieces, node)
		free(piece);
	free(transfer->run.next_piece);
}

static bool takes_turn(struct shunt_transfer *transfer)
{
	const struct shunt_transfer *other;

	list_for_each_entry(other, &transfer->hub->running, run.node) {
		if (other == transfer || transfer->run.has_turn)
			break;
		if (other->tag == transfer->tag && other->device.rank == transfer->device.rank &&
		    !((other->device.flags ^ transfer->device.flags) & SHUNT_DEV_SEND) &&
		    !other->run.has_announced_all)
			return false;
	}
	transfer->run.has_turn = true;
	return true;
}

static void note_result(struct shunt_transfer *transfer, int result)
{
	if (result == -EMSGSIZE)
		result = fail(-EPROTO, "a piece is longer than was announced");
	if (result && !transfer->run.error)
		transfer->run.error = run_explain(transfer, result);
}

static struct piece *new_piece(struct shunt_transfer *transfer)
{
	struct piece *piece = calloc(1, sizeof(*piece));

	if (!piece)
		note_result(transfer, fail(-ENOMEM, "no memory for a piece of a transfer"));
	return piece;
}

static void count_announced(struct run *run, struct piece *piece)
{
	list_add_tail(&piece->node, &run->pieces);
	run->announced += piece->header.length;
	run->has_announced_all = run->announced >= piece->header.total;
}

static bool announce(struct shunt_transfer *transfer)
{
	uint64_t bytes = transfer_partition_bytes(transfer);
	uint32_t first = 0, count = 0;
	struct piece *piece;

	if (bytes && !run_take_ready(transfer, &first, &count))
		return false;
	piece = new_piece(transfer);
	if (!piece)
		return true;
	piece->header.total = transfer->device.length;
	piece->header.offset = first * bytes;
	piece->header.length = count * bytes;
	count_announced(&transfer->run, piece);
	note_result(transfer,
		    run_post(transfer, &piece->header, sizeof(piece->header), &piece->announcing) ?:
			    run_post(transfer, bytes ? run_bytes(transfer) + first * bytes : NULL,
				     count * bytes, &piece->moving));
	return true;
}

/* The pieces of a message of another length are received into nothing. */
static void accept_piece(struct shunt_transfer *transfer, struct piece *piece)
{
	uint64_t length = piece->header.length;
	struct run *run = &transfer->run;

	count_announced(run, piece);
	run->is_mismatched |= piece->header.total != transfer->device.length ||
			      !range_within(piece->header.offset, length, piece->header.total);
	if (run->is_mismatched || !length)
		note_result(transfer, run_post(transfer, NULL, 0, &piece->moving));
	else
		note_result(transfer, run_post(transfer, run_bytes(transfer) + piece->header.offset,
					       length, &piece->moving));
}

static bool listen_for_piece(struct shunt_transfer *transfer)
{
	struct run *run = &transfer->run;
	struct piece *piece = run->next_piece;
	uint64_t length;
	int result = 0;

	if (!piece) {
		piece = run->next_piece = new_piece(transfer);
		if (!piece)
			return true;
		result = run_post(transfer, &piece->header, sizeof(piece->header),
				  &piece->announcing);
	}
	if (!result)
		result = run_test(&piece->announcing, &length);
	if (result == -EINPROGRESS)
		return false;
	/* Empty pieces would never add up to the whole. */
	if (!result &&
	    (length != sizeof(piece->header) || (!piece->header.length && piece->header.total)))
		result = fail(-EPROTO, "a piece is badly announced");
	run->next_piece = NULL;
	note_result(transfer, result);
	if (result)
		free(piece);
	else
		accept_piece(transfer, piece);
	return true;
}

static void count_arrivals(struct shunt_transfer *transfer, uint64_t offset, uint64_t end)
{
	uint64_t bytes = transfer_partition_bytes(transfer);

	while (offset < end) {
		uint32_t partition = offset / bytes;
		uint64_t share = min_u64(end, (partition + 1) * bytes) - offset;

		offset += share;
		transfer->run.marks[partition] += share;
		if (transfer->run.marks[partition] == bytes)
			run_land(transfer, partition);
	}
}

static bool finish_piece(struct shunt_transfer *transfer, struct piece *piece)
{
	struct run *run = &transfer->run;
	uint64_t length;
	int result = run_test(&piece->announcing, &length);

	if (result == -EINPROGRESS)
		return false;
	note_result(transfer, result);
	result = run_test(&piece->moving, &length);
	if (result == -EINPROGRESS)
		return false;
	if (!result && !transfer_is(transfer, SHUNT_DEV_SEND) && !run->is_mismatched &&
	    length != piece->header.length)
		result = fail(-EPROTO, "a piece is shorter than was announced");
	if (result != -EMSGSIZE || !run->is_mismatched)
		note_result(transfer, result);
	if (!transfer_is(transfer, SHUNT_DEV_SEND) && !run->error && !run->is_mismatched)
		count_arrivals(transfer, piece->header.offset, piece->header.offset + length);
	list_del(&piece->node);
	free(piece);
	return true;
}

bool pieces_work(struct shunt_transfer *transfer)
{
	bool sends = transfer_is(transfer, SHUNT_DEV_SEND), worked = false;
	struct run *run = &transfer->run;
	struct piece *piece, *next;

	/* Its requests then end by themselves. */
	if (!run->error && !run->has_announced_all)
		run->error = transfer->hub->failures[transfer->device.rank];
	while ((run->next_piece ||
		(!run->error && !run->has_announced_all && takes_turn(transfer))) &&
	       (sends ? announce(transfer) : listen_for_piece(transfer)))
		worked = true;
	list_for_each_entry_safe(piece, next, &run->pieces, node)
		worked |= finish_piece(transfer, piece);
	if (run->next_piece || !list_empty(&run->pieces) ||
	    (!run->error && !run->has_announced_all))
		return worked;
	run_end(transfer, run->error ?: run->is_mismatched ? -EMSGSIZE : (int64_t)run->length);
	return true;
}
