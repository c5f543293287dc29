// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the fuzzer knows of the loop driver. */
#include <shunt/abi/loop.h>

#include "kfuzz/fuzz.h"

#define ALL_RIGHTS (SHUNT_LOOP_REMOTE_WRITE | SHUNT_LOOP_REMOTE_READ | SHUNT_LOOP_REMOTE_ATOMIC)

static size_t creation(const struct record *record, void *blob)
{
	struct shunt_loop_mr_in *mr = blob;
	struct shunt_loop_qp_in *qp = blob;

	if (record->kind == SHUNT_OBJECT_MR) {
		mr->address = record->address;
		mr->length = record->length;
		mr->rights = one_in(6) ? below(ALL_RIGHTS) : ALL_RIGHTS;
		return sizeof(*mr);
	}
	qp->slot = below(SHUNT_LOOP_CQ_SLOTS);
	return record->kind == SHUNT_OBJECT_QP ? sizeof(*qp) : 0;
}

static size_t command(const struct record *record, void *blob)
{
	const struct shunt_loop_qp_out *peer = (const void *)record->peer->out;

	memcpy(blob, &peer->address, sizeof(peer->address));
	return sizeof(peer->address);
}

static struct area area_from(struct shunt_loop_area area)
{
	return (struct area){ .offset = area.offset, .length = area.length };
}

static void areas(const struct record *record, struct area found[AREAS])
{
	const struct shunt_loop_cq_out *cq = (const void *)record->out;
	const struct shunt_loop_qp_out *qp = (const void *)record->out;

	if (record->kind == SHUNT_OBJECT_CQ)
		found[0] = area_from(cq->queue);
	if (record->kind != SHUNT_OBJECT_QP)
		return;
	found[0] = area_from(qp->queue);
	found[1] = area_from(qp->send_ring);
	found[2] = area_from(qp->receive_ring);
}

static struct shunt_loop_request fill_queue(const struct record *qp, struct shunt_loop_queue *queue)
{
	const struct record *remote = qp->peer->region;
	struct shunt_loop_request request = {
		.sequence = 1 + below(UINT32_MAX),
		.opcode = below(SHUNT_LOOP_COMPARE_SWAP + 1),
		.nr_pieces = 1 + below(one_in(8) ? SHUNT_LOOP_MAX_PIECES : 2),
		.key = ((const struct shunt_loop_mr_out *)remote->out)->key,
		.operand = below(UINT64_MAX),
	};
	uint64_t left, length;

	request.remote = some_part(remote, ARENA_BYTES, &left);
	if (request.opcode >= SHUNT_LOOP_FETCH_ADD)
		request.remote &= ~7ull;
	for (unsigned int i = 0; i < request.nr_pieces; i++) {
		queue->pieces[i].address = some_part(qp->region, left, &length);
		queue->pieces[i].length = length;
		left -= length;
	}
	queue->request = request;
	if (one_in(16))
		queue->pieces[request.nr_pieces - 1].address = some_bad_address();
	if (one_in(4))
		damage(&queue->request, sizeof(request) + 2 * sizeof(queue->pieces[0]));
	return request;
}

static bool traffic(struct record *qp)
{
	static const enum tally kinds[] = { TALLY_READ, TALLY_WRITE, TALLY_ATOMIC, TALLY_ATOMIC };
	struct shunt_loop_cq *cq = window_at(qp->cq, 0, 0), *peers = window_at(qp->peer->cq, 0, 0);
	struct shunt_loop_queue *queue = window_at(qp, 0, 0);
	struct shunt_loop_request request = fill_queue(qp, queue);
	bool is_done;

	call_doorbell(qp, SHUNT_LOOP_EXECUTE, false);
	is_done = READ_ONCE(cq->completed) == request.sequence && !READ_ONCE(cq->status);
	tally(kinds[request.opcode], is_done);
	if (one_in(4)) {
		WRITE_ONCE(peers->armed, 1);
		call_doorbell(qp, SHUNT_LOOP_WAKE_PEER, false);
		tally(TALLY_SEND, !READ_ONCE(peers->armed));
	}
	return READ_ONCE(queue->state) == (SHUNT_LOOP_QP_ALIVE | SHUNT_LOOP_QP_LINKED) &&
	       (is_done || !one_in(8));
}

/* The kernel's only part in a send is to wake the peer. */
const struct target loop_target = {
	.driver = SHUNT_LOOP_DRIVER,
	.lacks = ONE(SHUNT_OBJECT_SRQ) | ONE(TALLY_NEXT_EVENT) | ONE(TALLY_RECEIVE),
	.silent = ONE(SHUNT_OBJECT_CONTEXT) | ONE(SHUNT_OBJECT_PD),
	.creation = creation,
	.command = command,
	.areas = areas,
	.traffic = traffic,
};
