// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The sending side of a QP. It cuts WQEs into packets, each of which is answered, in order. When
 * one is turned away, it waits, and starts again from that one.
 */
#include "connectx/model/model.h"

#define WINDOW_BYTES (8 * PACKET_BYTES)
#define RNR_FOR_EVER 7
/* Waits that would only make tests slow, or keep a core busy, are bent to these. */
#define GONE_RETRY_NS (2 * NS_PER_MS)
#define LONGEST_RNR_WAIT_NS (8 * NS_PER_MS)

static uint64_t cost_of(uint32_t piece)
{
	return sizeof(struct packet) + piece;
}

static uint32_t piece_at(const struct wqe *wqe, const struct cursor *cursor)
{
	return min_u64(wqe->data.length - cursor->offset, PACKET_BYTES);
}

/* Returns whether that was the WQE's last piece. */
static bool advance(struct cursor *cursor, const struct wqe *wqe)
{
	cursor->psn += wqe->opcode != MLX5_OPCODE_NOP;
	cursor->offset += piece_at(wqe, cursor);
	if (cursor->offset < wqe->data.length)
		return false;
	cursor->block += wqe->blocks;
	cursor->offset = 0;
	return true;
}

static void report(struct qp *qp, uint16_t block, const struct wqe *wqe, uint8_t syndrome,
		   const void *scattered)
{
	struct connectx_cqe cqe = {
		.opcode = syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ,
		.wqe_opcode = wqe->opcode,
		.syndrome = syndrome,
		.counter = block,
		/* Nothing says that the device gives a length for the others. */
		.length = fetches(wqe->opcode) ? wqe->data.length : 0,
		.scattered = scattered,
	};

	connectx_controls.wqes++;
	if (!syndrome && !(wqe->flags & MLX5_WQE_CTRL_CQ_UPDATE))
		return;
	qp->reported = block + wqe->blocks;
	cq_add(qp, &cqe);
}

static void drop_oldest(struct qp *qp, uint8_t syndrome)
{
	struct wqe wqe;

	wqe_decode(qp, qp->answered.block, &wqe);
	report(qp, qp->answered.block, &wqe, syndrome, NULL);
	qp->answered.block += wqe.blocks;
}

static void fail_oldest(struct qp *qp, uint8_t syndrome)
{
	drop_oldest(qp, syndrome);
	qp_fail(qp);
}

void requester_flush(struct qp *qp)
{
	while (qp->answered.block != qp->rung)
		drop_oldest(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

static void go_back(struct qp *qp, uint64_t wait_ns)
{
	qp->sent = qp->answered;
	qp->bytes_in_flight = 0;
	qp->attempt = ++model->last_attempt;
	qp->resume_ns = clock_ns() + wait_ns;
	qp_make_busy(qp);
}

static void retry(struct qp *qp, bool is_gone)
{
	uint64_t timeout_ns = 4096ull << (qp->attr.timeout & 31);

	/* With a timeout of 0 it never gives up. */
	if (!qp->attr.timeout)
		go_back(qp, LONGEST_RNR_WAIT_NS);
	else if (qp->retries++ < qp->attr.retry_cnt)
		go_back(qp, is_gone ? min_u64(timeout_ns, GONE_RETRY_NS) : timeout_ns);
	else
		fail_oldest(qp, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

static void retry_for_receive(struct qp *qp)
{
	connectx_controls.rnr_naks++;
	qp->retries = 0;
	if (qp->rnr_retries++ >= qp->attr.rnr_retry && qp->attr.rnr_retry != RNR_FOR_EVER)
		fail_oldest(qp, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
	else
		go_back(qp, min_u64(100 * NS_PER_US * qp->rnr_retries, LONGEST_RNR_WAIT_NS));
}

static bool goes_in_cqe(const struct qp *qp, const struct wqe *wqe)
{
	return qp->scatters_reads && fetches(wqe->opcode) && wqe->flags & MLX5_WQE_CTRL_CQ_UPDATE &&
	       wqe->data.length && wqe->data.length <= cq_scatter_bytes(qp->send_cq);
}

static void complete_piece(struct qp *qp, const struct wqe *wqe, const void *payload)
{
	uint16_t block = qp->answered.block;
	bool in_cqe = goes_in_cqe(qp, wqe);

	if (fetches(wqe->opcode) && !in_cqe &&
	    !scatter_write(qp->pd, &wqe->data, qp->answered.offset, payload,
			   piece_at(wqe, &qp->answered)))
		fail_oldest(qp, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
	else if (advance(&qp->answered, wqe))
		report(qp, block, wqe, 0, in_cqe ? payload : NULL);
}

void requester_hear(const struct packet *answer)
{
	struct qp *qp = qp_find(answer->to);
	struct wqe wqe;

	if (!qp || qp->state != IBV_QPS_RTS || answer->attempt != qp->attempt)
		return;
	if (answer->verdict == REFUSED) {
		fail_oldest(qp, answer->syndrome);
	} else if (answer->verdict == NO_RECEIVE) {
		retry_for_receive(qp);
	} else if (answer->verdict != DONE) {
		retry(qp, answer->verdict == GONE);
	} else {
		wqe_decode(qp, qp->answered.block, &wqe);
		if (wqe.opcode != answer->opcode || wqe.data.length != answer->length)
			fault("QP %#x: the WQE at block %u was changed before it had completed",
			      qp->number, qp->answered.block);
		qp->retries = qp->rnr_retries = 0;
		qp->bytes_in_flight -= cost_of(answer->piece);
		complete_piece(qp, &wqe, answer + 1);
	}
}

void requester_lose_node(uint32_t node)
{
	struct qp *qp;

	list_for_each_entry(qp, &model->busy, busy)
		if (qp->state == IBV_QPS_RTS && qp->bytes_in_flight &&
		    qp->attr.dest_qp_num >> QP_BITS == node)
			retry(qp, true);
}

static uint8_t check_locally(const struct qp *qp, const struct wqe *wqe)
{
	if (wqe->data.length > MAX_MESSAGE)
		return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	if (wqe->inlined || goes_in_cqe(qp, wqe) ||
	    scatter_check(qp->pd, &wqe->data, wqe->data.length,
			  fetches(wqe->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0))
		return 0;
	return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
}

static void send_piece(struct qp *qp, struct link *link, const struct wqe *wqe)
{
	uint32_t piece = piece_at(wqe, &qp->sent), payload = fetches(wqe->opcode) ? 0 : piece;
	struct packet *packet = link_reserve(link, payload);

	*packet = (struct packet){
		.to = qp->attr.dest_qp_num,
		.from = qp->number,
		.psn = qp->sent.psn,
		.attempt = qp->attempt,
		.payload = payload,
		.opcode = wqe->opcode,
		.solicited = wqe->flags & MLX5_WQE_CTRL_SOLICITED,
		.length = wqe->data.length,
		.offset = qp->sent.offset,
		.piece = piece,
		.imm = wqe->imm,
		.rkey = wqe->rkey,
		.remote = wqe->remote,
		.operand = wqe->operand,
		.compare = wqe->compare,
	};
	if (wqe->inlined)
		memcpy(packet + 1, wqe->inlined, payload);
	else
		scatter_read(qp->pd, &wqe->data, qp->sent.offset, packet + 1, payload);
	link_commit(link, packet);
	qp->bytes_in_flight += cost_of(piece);
	advance(&qp->sent, wqe);
}

static struct link *find_path(const struct qp *qp)
{
	if (settings.is_ethernet || qp->attr.dest.dlid == PORT_LID)
		return wire_link_to(qp->attr.dest_qp_num >> QP_BITS);
	errno = ECONNREFUSED;
	return NULL;
}

/* False if it must wait for answers. */
static bool step(struct qp *qp)
{
	struct link *link;
	struct wqe wqe;
	uint8_t syndrome;

	wqe_decode(qp, qp->sent.block, &wqe);
	syndrome = check_locally(qp, &wqe);
	if (qp->bytes_in_flight && (syndrome || wqe.opcode == MLX5_OPCODE_NOP ||
				    (wqe.flags & MLX5_WQE_CTRL_FENCE && !qp->sent.offset)))
		return false;
	if (syndrome) {
		fail_oldest(qp, syndrome);
	} else if (wqe.opcode == MLX5_OPCODE_NOP) {
		complete_piece(qp, &wqe, NULL);
		qp->sent = qp->answered;
	} else if ((link = find_path(qp))) {
		send_piece(qp, link, &wqe);
	} else {
		retry(qp, errno == ECONNREFUSED);
	}
	return true;
}

bool requester_run(struct qp *qp, uint64_t now)
{
	/* After a refusal, one packet finds out whether the rest are worth sending. */
	uint64_t window = qp->retries || qp->rnr_retries ? 1 : WINDOW_BYTES;
	bool moved = false;

	while (qp->state == IBV_QPS_RTS && qp->sent.block != qp->rung && qp->resume_ns <= now &&
	       qp->bytes_in_flight < window && step(qp))
		moved = true;
	return moved;
}
