// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The receiving side of a QP. It executes a packet, and answers it before it writes any CQE. */
#include "connectx/model/model.h"

struct outcome {
	enum verdict verdict;
	/* For the requester's CQE, and for that of our receive. */
	uint8_t syndrome, recv_syndrome;
	/* How software hears of a refusal that ends no receive. */
	enum ibv_event_type event;
	bool ends_recv, is_in_cqe;
};

static struct outcome refuse(uint8_t syndrome, enum ibv_event_type event)
{
	return (struct outcome){ .verdict = REFUSED, .syndrome = syndrome, .event = event };
}

static struct outcome refuse_recv(uint8_t syndrome, uint8_t recv_syndrome)
{
	return (struct outcome){ REFUSED, syndrome, recv_syndrome, .ends_recv = true };
}

static bool is_last(const struct packet *request)
{
	return request->offset + request->piece == request->length;
}

static struct outcome receive(struct qp *qp, const struct packet *request)
{
	const struct object *pd = qp->srq ? qp->srq->pd : qp->pd;
	struct outcome outcome = { .verdict = DONE, .ends_recv = is_last(request) };

	if (!qp->holds_recv && !recv_take(qp))
		return (struct outcome){ .verdict = NO_RECEIVE };
	if (request->length > qp->recv.length)
		return refuse_recv(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
				   MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
	/* Then the buffer is neither checked nor written: software copies. */
	outcome.is_in_cqe = qp->scatters_recvs && request->length &&
			    request->length <= cq_scatter_bytes(qp->recv_cq);
	if (outcome.is_in_cqe ||
	    (scatter_check(pd, &qp->recv, request->length, IBV_ACCESS_LOCAL_WRITE) &&
	     scatter_write(pd, &qp->recv, request->offset, request + 1, request->piece)))
		return outcome;
	return refuse_recv(MLX5_CQE_SYNDROME_REMOTE_OP_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

/* On the host it is atomic even against the CPU, since every process has an engine of its own. */
static uint64_t run_atomic(const struct mr *mr, const struct packet *request)
{
	uint64_t *word = (uint64_t *)(mr->at + (request->remote - mr->iova));
	bool adds = request->opcode == MLX5_OPCODE_ATOMIC_FA;
	uint64_t old = request->compare, new;

	if (mr->gpu) {
		mr_read(mr, request->remote, &old, sizeof(old));
		new = adds ? old + request->operand : request->operand;
		if (adds || old == request->compare)
			mr_write(mr, request->remote, &new, sizeof(new));
	} else if (adds) {
		old = __atomic_fetch_add(word, request->operand, __ATOMIC_SEQ_CST);
	} else {
		__atomic_compare_exchange_n(word, &old, request->operand, false, __ATOMIC_SEQ_CST,
					    __ATOMIC_SEQ_CST);
	}
	return old;
}

static uint32_t right_for(uint8_t opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return fetches(opcode) ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

static struct outcome access_memory(struct qp *qp, const struct packet *request, void *fetched)
{
	struct ibv_sge range = { request->remote, request->length, request->rkey };
	bool ends_recv = request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM && is_last(request);
	uint32_t right = right_for(request->opcode);
	const struct mr *mr = mr_check(qp->pd, &range, right);
	uint64_t at = request->remote + request->offset;

	if (is_atomic(request->opcode) && at % sizeof(uint64_t))
		return refuse(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
	/* An empty request needs no key. */
	if (!(qp->attr.qp_access_flags & right) || (!mr && request->length))
		return refuse(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
	if (ends_recv && !recv_take(qp))
		return (struct outcome){ .verdict = NO_RECEIVE };
	if (request->length && is_atomic(request->opcode))
		*(uint64_t *)fetched = run_atomic(mr, request);
	else if (request->length && fetches(request->opcode))
		mr_read(mr, at, fetched, request->piece);
	else if (request->length)
		mr_write(mr, at, request + 1, request->piece);
	return (struct outcome){ .verdict = DONE, .ends_recv = ends_recv };
}

static struct outcome execute(struct qp *qp, const struct packet *request, void *fetched)
{
	bool listens = qp && (qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS);

	if (!qp || qp->state == IBV_QPS_ERR || (!listens && qp->was_connected))
		return (struct outcome){ .verdict = GONE };
	if (!listens || request->from != qp->attr.dest_qp_num || request->psn != qp->expected_psn)
		return (struct outcome){ .verdict = NOT_READY };
	return is_send(request->opcode) ? receive(qp, request) :
					  access_memory(qp, request, fetched);
}

static void fail_recv(struct qp *qp, uint8_t syndrome)
{
	qp->holds_recv = false;
	cq_add(qp, &(struct connectx_cqe){ .opcode = MLX5_CQE_RESP_ERR,
					   .syndrome = syndrome,
					   .counter = qp->recv_counter });
}

static void complete_recv(struct qp *qp, const struct packet *request, bool is_in_cqe)
{
	struct connectx_cqe cqe = {
		.opcode = is_send(request->opcode) ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_WR_IMM,
		.counter = qp->recv_counter,
		.solicited = request->solicited,
		.imm = request->imm,
		.length = request->length,
		.scattered = is_in_cqe ? request + 1 : NULL,
	};

	if (request->opcode == MLX5_OPCODE_SEND) {
		cqe.opcode = MLX5_CQE_RESP_SEND;
		cqe.imm = 0;
	}
	qp->holds_recv = false;
	cq_add(qp, &cqe);
}

void responder_hear(struct link *link, const struct packet *request)
{
	uint32_t fetched = fetches(request->opcode) ? request->piece : 0;
	struct packet *answer = link_reserve(link, fetched);
	struct qp *qp = qp_find(request->to);
	struct outcome outcome = execute(qp, request, answer + 1);

	*answer = *request;
	answer->to = request->from;
	answer->from = request->to;
	answer->verdict = outcome.verdict;
	answer->syndrome = outcome.syndrome;
	answer->payload = outcome.verdict == DONE ? fetched : 0;
	link_commit(link, answer);
	if (outcome.verdict == DONE) {
		qp->expected_psn++;
		if (outcome.ends_recv)
			complete_recv(qp, request, outcome.is_in_cqe);
	} else if (outcome.verdict == REFUSED) {
		if (outcome.ends_recv)
			fail_recv(qp, outcome.recv_syndrome);
		else
			raise_event(&qp->object, outcome.event);
		qp_fail(qp);
	}
}

void responder_flush(struct qp *qp)
{
	while (qp->holds_recv || (!qp->srq && recv_take(qp)))
		fail_recv(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}
