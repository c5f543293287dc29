// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading WQEs from the rings, and refusing those that are malformed. */
#include <stdio.h>

#include "connectx/model/model.h"

#define KNOWN_FLAGS                                                                \
	(MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED | MLX5_WQE_CTRL_FENCE | \
	 MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE)
/* What a length of zero means in a data segment. */
#define LONGEST_SEGMENT (2 * GIB)

void wqe_copy(const struct qp *qp, uint16_t block, void *to, size_t bytes)
{
	for (size_t done = 0; done < bytes; done += BLOCK_BYTES, block++)
		memcpy((uint8_t *)to + done, qp->sends + block % qp->send_blocks * BLOCK_BYTES,
		       min_u64(bytes - done, BLOCK_BYTES));
}

static void add_entry(struct scatter *list, const struct mlx5_wqe_data_seg *segment)
{
	struct ibv_sge *entry = &list->entries[list->count++];

	entry->addr = be64toh(segment->addr);
	entry->length = be32toh(segment->byte_count) ?: LONGEST_SEGMENT;
	entry->lkey = be32toh(segment->lkey);
	list->length += entry->length;
}

/* Like the two below, returns what is wrong, or NULL. */
static const char *decode_data(struct wqe *wqe, const uint8_t *at, const uint8_t *end)
{
	for (; at < end; at += SEGMENT_BYTES) {
		const struct mlx5_wqe_data_seg *segment = (const void *)at;
		uint32_t count = be32toh(segment->byte_count), length = count & ~MLX5_INLINE_SEG;

		if (!count)
			return "a data segment has length 0, which means 2 GiB";
		if (count == length) {
			add_entry(&wqe->data, segment);
			continue;
		}
		if (fetches(wqe->opcode) || wqe->data.count)
			return "inline data is in a read or an atomic, or follows a pointer";
		if (align_up(sizeof(count) + length, SEGMENT_BYTES) != (size_t)(end - at))
			return "its size does not fit the length of its inline data";
		wqe->inlined = at + sizeof(count);
		wqe->data.length = length;
		break;
	}
	if (is_atomic(wqe->opcode) &&
	    (wqe->data.count != 1 || wqe->data.length != sizeof(uint64_t)))
		return "an atomic needs one data segment of 8 bytes";
	return NULL;
}

static const char *decode_body(struct wqe *wqe, const uint8_t *end)
{
	const uint8_t *at = wqe->bytes + SEGMENT_BYTES;
	const struct mlx5_wqe_raddr_seg *remote = (const void *)at;
	const struct mlx5_wqe_atomic_seg *atomic = (const void *)(remote + 1);

	if (wqe->opcode == MLX5_OPCODE_NOP)
		return NULL;
	if (is_send(wqe->opcode))
		return decode_data(wqe, at, end);
	if (!fetches(wqe->opcode) && wqe->opcode != MLX5_OPCODE_RDMA_WRITE &&
	    wqe->opcode != MLX5_OPCODE_RDMA_WRITE_IMM)
		return "its opcode is unknown";
	at += (1 + is_atomic(wqe->opcode)) * SEGMENT_BYTES;
	if (at > end)
		return "it is too short for its opcode";
	if (remote->reserved)
		return "the reserved word of its address segment is set";
	wqe->remote = be64toh(remote->raddr);
	wqe->rkey = be32toh(remote->rkey);
	if (is_atomic(wqe->opcode)) {
		wqe->operand = be64toh(atomic->swap_add);
		wqe->compare = be64toh(atomic->compare);
	}
	return decode_data(wqe, at, end);
}

static const char *decode(const struct qp *qp, uint16_t block, struct wqe *wqe)
{
	const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe->bytes;
	uint32_t first = be32toh(control->opmod_idx_opcode), second = be32toh(control->qpn_ds);
	uint32_t segments = second & 0xff;

	wqe->opcode = first;
	wqe->flags = control->fm_ce_se;
	wqe->imm = control->imm;
	wqe->blocks = align_up(segments * SEGMENT_BYTES, BLOCK_BYTES) / BLOCK_BYTES;
	if (first >> 8 != block)
		return "its index is not its place in the ring, or it has an opcode modifier";
	if (second >> 8 != qp->number)
		return "it has another QP's number";
	if (!segments || segments >= MAX_SEGMENTS || wqe->blocks > (uint16_t)(qp->rung - block))
		return "its size is 0, or reaches beyond what was rung";
	if ((control->signature && !qp->is_signed) || wqe->bytes[9] || wqe->bytes[10] ||
	    wqe->flags & ~KNOWN_FLAGS)
		return "reserved bits of its control segment are set";
	wqe_copy(qp, block + 1, wqe->bytes + BLOCK_BYTES, (wqe->blocks - 1) * BLOCK_BYTES);
	return decode_body(wqe, wqe->bytes + segments * SEGMENT_BYTES);
}

void wqe_decode(const struct qp *qp, uint16_t block, struct wqe *wqe)
{
	char dump[3 * BLOCK_BYTES + 1];
	const char *why;

	memset(wqe, 0, offsetof(struct wqe, data.entries));
	wqe->inlined = NULL;
	wqe_copy(qp, block, wqe->bytes, BLOCK_BYTES);
	why = decode(qp, block, wqe);
	if (!why)
		return;
	for (int i = 0; i < BLOCK_BYTES; i++)
		snprintf(dump + 3 * i, 4, "%c%02x", i % SEGMENT_BYTES ? ' ' : '\n', wqe->bytes[i]);
	fault("QP %#x: the WQE at block %u is malformed: %s%s", qp->number, block, why, dump);
}

bool recv_take(struct qp *qp)
{
	struct recv_ring *recvs = qp->srq ? &qp->srq->recvs : &qp->recvs;
	uint16_t posted = read_record(recvs->record) - recvs->taken;
	const uint8_t *wqe;

	if (!posted)
		return false;
	if (posted > recvs->count)
		fault("QP %#x: its record shows %u new receives in a ring of %u", qp->number,
		      posted, recvs->count);
	qp->recv_counter = qp->srq ? qp->srq->head : recvs->taken;
	recvs->taken++;
	wqe = recvs->ring + qp->recv_counter % recvs->count * recvs->stride;
	if (qp->srq) {
		/* Software links a shared queue's WQEs in the order in which they came back. */
		qp->srq->head =
			be16toh(((const struct mlx5_wqe_srq_next_seg *)wqe)->next_wqe_index);
		if (qp->srq->head >= recvs->count)
			fault("QP %#x: WQE %u of its SRQ links to %u, beyond the ring", qp->number,
			      qp->recv_counter, qp->srq->head);
	}
	qp->recv.count = qp->recv.length = 0;
	for (uint32_t at = recvs->skip; at < recvs->stride; at += SEGMENT_BYTES) {
		const struct mlx5_wqe_data_seg *segment = (const void *)(wqe + at);

		if (be32toh(segment->lkey) == MLX5_INVALID_LKEY && !segment->byte_count)
			break;
		/* libmlx5 lets an empty entry into an SRQ, but never into a QP's own ring. */
		if (!segment->byte_count && !qp->srq)
			fault("QP %#x: receive %u has a segment of length 0, which means 2 GiB",
			      qp->number, qp->recv_counter);
		add_entry(&qp->recv, segment);
	}
	qp->holds_recv = true;
	return true;
}
