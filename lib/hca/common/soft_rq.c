// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: receive queues, a QP's own and shared ones alike. */
#include <stdlib.h>

#include "hca/common/soft.h"

int soft_rq_init(struct soft_rq *rq, struct soft_pd *pd, uint32_t depth, uint32_t max_sge)
{
	size_t stride = sizeof(struct soft_recv) + max_sge * sizeof(struct shunt_sge);
	char *memory = calloc(depth, stride);

	if (!memory)
		return fail(-ENOMEM, "no memory for a receive queue of depth %u", depth);
	*rq = (struct soft_rq){
		.last = &rq->first,
		.room = depth,
		.depth = depth,
		.max_sge = max_sge,
		.pd = pd,
		.memory = memory,
	};
	list_init(&rq->waiters);
	for (uint32_t i = depth; i--;) {
		struct soft_recv *recv = (struct soft_recv *)(memory + i * stride);

		recv->next = rq->spare;
		rq->spare = recv;
	}
	return 0;
}

void soft_rq_free(struct soft_rq *rq)
{
	free(rq->memory);
}

/* Each waiter gets a receive of its own, so what its peer sends again is sure to find one. */
static void serve_waiters(struct soft_rq *rq)
{
	while (rq->first && !list_empty(&rq->waiters)) {
		struct soft_qp *qp =
			list_first_entry(&rq->waiters, struct soft_qp, responder.waiting);

		list_del_init(&qp->responder.waiting);
		qp->responder.recv = soft_rq_take(rq);
		qp->responder.notice = WIRE_RESUME;
		soft_qp_schedule(qp);
	}
}

void soft_rq_leave(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;
	struct soft_recv *recv = responder->recv;
	struct soft_rq *rq = responder->rq;

	list_del_init(&responder->waiting);
	if (!recv)
		return;
	responder->recv = NULL;
	recv->next = rq->first;
	if (!rq->first)
		rq->last = &recv->next;
	rq->first = recv;
	serve_waiters(rq);
}

/* An SRQ keeps its receives for the other QPs, but for one that is partly filled. */
void soft_rq_flush(struct soft_qp *qp)
{
	const struct shunt_wc flushed = { .status = SHUNT_WC_FLUSHED, .opcode = SHUNT_WR_RECV };
	struct soft_responder *responder = &qp->responder;

	if (responder->recv && responder->left)
		soft_rq_complete(qp, flushed);
	soft_rq_leave(qp);
	while (qp->own_rq.first) {
		responder->recv = soft_rq_take(&qp->own_rq);
		soft_rq_complete(qp, flushed);
	}
}

static __cold int fail_recv(const struct soft_rq *rq, const struct shunt_recv_wr *wr)
{
	if (wr->nr_sges > rq->max_sge)
		return fail(-EINVAL, "the receive has %u scatter entries, and its queue takes %u",
			    wr->nr_sges, rq->max_sge);
	if (wr->nr_sges && !wr->sges)
		return fail(-EINVAL, "the receive's scatter list is NULL");
	return fail(-EAGAIN, "the receive queue holds its depth of %u; poll its CQ first",
		    rq->depth);
}

static __force_inline int enqueue(struct soft_rq *rq, const struct shunt_recv_wr *wr,
				  const struct shunt_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		struct soft_recv *recv = rq->spare;
		uint8_t nr_sges;

		if (unlikely(!rq->room || wr->nr_sges > rq->max_sge ||
			     (wr->nr_sges && !wr->sges))) {
			*bad = wr;
			return fail_recv(rq, wr);
		}
		rq->room--;
		rq->spare = recv->next;
		recv->next = NULL;
		recv->id = wr->id;
		recv->length = soft_sges_copy(recv->sges, wr->sges, wr->nr_sges, &nr_sges);
		*rq->last = recv;
		rq->last = &recv->next;
	}
	return 0;
}

static __noinline void resume_peers(struct soft_rq *rq)
{
	serve_waiters(rq);
	soft_device_run_pending(rq->pd->device);
	soft_device_settle(rq->pd->device);
}

int soft_post_srq_recv(struct shunt_hca_srq *handle, const struct shunt_recv_wr *wr,
		       const struct shunt_recv_wr **bad)
{
	struct soft_rq *rq = (struct soft_rq *)handle;
	int error = enqueue(rq, wr, bad);

	if (unlikely(!list_empty(&rq->waiters)))
		resume_peers(rq);
	return error;
}

int soft_post_recv(struct shunt_hca_work_qp *handle, const struct shunt_recv_wr *wr,
		   const struct shunt_recv_wr **bad)
{
	struct soft_qp *qp = (struct soft_qp *)handle;
	int error = soft_post_srq_recv((struct shunt_hca_srq *)&qp->own_rq, wr, bad);

	if (unlikely(qp->broken)) {
		soft_rq_flush(qp);
		soft_device_settle(qp->device);
	}
	return error;
}

int soft_srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
		    struct shunt_hca_srq **created)
{
	struct soft_rq *rq = malloc(sizeof(*rq));
	int error;

	if (!rq)
		return fail(-ENOMEM, "no memory for an SRQ");
	error = soft_rq_init(rq, (struct soft_pd *)pd, depth, max_sge);
	if (error) {
		free(rq);
		return error;
	}
	*created = (struct shunt_hca_srq *)rq;
	return 0;
}

void soft_srq_destroy(struct shunt_hca_srq *handle)
{
	soft_rq_free((struct soft_rq *)handle);
	free(handle);
}
