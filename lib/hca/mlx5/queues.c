// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Taking fresh queues over from libmlx5, having checked that they are laid out as we expect. */
#include <stdlib.h>

#include "hca/mlx5/mlx5.h"

/* The control, remote address and atomic segments. */
#define MAX_HEADER_BYTES (3 * SEGMENT_BYTES)

static bool is_ring_size(uint32_t count)
{
	return count && !(count & (count - 1));
}

static int fail_layout(const char *queue)
{
	return nic_fail(-EPROTO,
			"libmlx5 has laid out %s in a way that the mlx5 plug-in does not know",
			queue);
}

static int take_cq_over(struct direct_cq *cq)
{
	struct mlx5dv_cq layout = {};
	struct mlx5dv_obj object = { .cq = { cq->base.cq, &layout } };

	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) || !is_ring_size(layout.cqe_cnt) ||
	    (layout.cqe_size != 64 && layout.cqe_size != 128))
		return fail_layout("a CQ");
	cq->ring = (char *)layout.buf + layout.cqe_size - sizeof(struct mlx5_cqe64);
	cq->mask = layout.cqe_cnt - 1;
	cq->entry_shift = __builtin_ctz(layout.cqe_size);
	cq->lap_shift = __builtin_ctz(layout.cqe_cnt);
	cq->last_number = UINT32_MAX;
	cq->record = layout.dbrec;
	cq->arm_register = (char *)layout.cq_uar + MLX5_CQ_DOORBELL;
	cq->number = layout.cqn;
	cq->base.take = direct_cq_take;
	cq->base.notify = direct_cq_notify;
	return 0;
}

int direct_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result)
{
	struct shunt_hca_cq *cq;
	int error = cq_create(hca, depth, &cq);

	if (error)
		return error;
	error = direct_hca_of(hca)->is_direct ? take_cq_over(direct_cq_of(cq)) : 0;
	if (error)
		cq_destroy(cq);
	else
		*result = cq;
	return error;
}

void direct_cq_destroy(struct shunt_hca_cq *base)
{
	if (direct_cq_of(base)->thread_domain)
		ibv_dealloc_td(direct_cq_of(base)->thread_domain);
	cq_destroy(base);
}

/* NULL if the QP must make do with one of the registers that libmlx5 shares out. */
static struct ibv_pd *make_parent_domain(struct ibv_pd *pd, struct direct_cq *cq)
{
	struct ibv_parent_domain_init_attr attr = { .pd = pd };
	struct ibv_pd *domain = NULL;

	if (direct_hca_of(cq->base.hca)->shuns_blueflame)
		return NULL;
	if (!cq->thread_domain)
		cq->thread_domain = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){});
	attr.td = cq->thread_domain;
	if (attr.td)
		domain = ibv_alloc_parent_domain(pd->context, &attr);
	if (!domain)
		services->log(
			SHUNT_LOG_INFO,
			"a QP on %s shares a locked doorbell, without BlueFlame, for want of a thread domain: %s",
			cq->base.hca->nic.info->name, strerror(errno));
	return domain;
}

/* With room for the longest request in every slot, counting requests keeps the ring from overflow.
 */
static bool send_ring_fits(const struct mlx5dv_qp *layout, const struct shunt_hca_work_qp *qp)
{
	uint64_t data_bytes = max_u64((uint64_t)qp->sends.max_sge * SEGMENT_BYTES,
				      sizeof(struct mlx5_wqe_inl_data_seg) + qp->max_inline);
	uint64_t blocks = align_up(MAX_HEADER_BYTES + data_bytes, BLOCK_BYTES) / BLOCK_BYTES;

	return layout->sq.stride == BLOCK_BYTES && is_ring_size(layout->sq.wqe_cnt) &&
	       layout->sq.wqe_cnt <= COUNTER_MASK + 1 &&
	       blocks * qp->sends.depth <= layout->sq.wqe_cnt;
}

static bool receive_ring_fits(const struct mlx5dv_qp *layout, const struct shunt_hca_work_qp *qp)
{
	return qp->srq ||
	       (is_ring_size(layout->rq.wqe_cnt) && layout->rq.wqe_cnt >= qp->recvs.depth &&
		layout->rq.stride >= qp->recvs.max_sge * SEGMENT_BYTES);
}

static int take_qp_over(struct direct_qp *qp)
{
	struct mlx5dv_qp layout = {};
	struct mlx5dv_obj object = { .qp = { qp->base.qp, &layout } };

	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) || !send_ring_fits(&layout, &qp->base) ||
	    !receive_ring_fits(&layout, &qp->base) || (uintptr_t)layout.bf.reg & layout.bf.size ||
	    (layout.bf.size && (layout.bf.size < BLOCK_BYTES || !is_ring_size(layout.bf.size))))
		return fail_layout("a QP");
	qp->request_at = calloc(layout.sq.wqe_cnt, sizeof(*qp->request_at));
	if (!qp->request_at)
		return nic_fail(-ENOMEM, "no memory for a QP");
	qp->ring = layout.sq.buf;
	qp->block_mask = layout.sq.wqe_cnt - 1;
	qp->record = &layout.dbrec[MLX5_SND_DBR];
	qp->header = qp->base.qp->qp_num << 8;
	qp->forced_flags = qp->base.signals_all ? SHUNT_SEND_SIGNALED : 0;
	qp->doorbell = qp->parent_domain ? &direct_cq_of(qp->base.sends.cq)->doorbell : &qp->shared;
	if (!qp->doorbell->half)
		*qp->doorbell = (struct doorbell){ (uintptr_t)layout.bf.reg,
						   qp->parent_domain ? layout.bf.size : 0 };
	qp->receives = (struct receive_ring){ layout.rq.buf, &layout.dbrec[MLX5_RCV_DBR],
					      layout.rq.wqe_cnt - 1, layout.rq.stride };
	return 0;
}

int direct_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
		     struct shunt_hca_work_qp **result)
{
	struct direct_cq *cq = direct_cq_of(attr->send_cq);
	struct shunt_hca_work_qp *qp;
	struct ibv_pd *domain;
	int error;

	if (!cq->ring)
		return qp_create(pd, attr, result);
	domain = make_parent_domain(pd->pd, cq);
	error = qp_create_in(domain ?: pd->pd, attr, &qp);
	if (error) {
		if (domain)
			ibv_dealloc_pd(domain);
		return error;
	}
	direct_qp_of(qp)->parent_domain = domain;
	error = take_qp_over(direct_qp_of(qp));
	if (error)
		direct_qp_destroy(qp);
	else
		*result = qp;
	return error;
}

/* libmlx5 does not purge a CQ that we read. qp_destroy() does, by way of the backlog. */
void direct_qp_destroy(struct shunt_hca_work_qp *base)
{
	struct direct_cq *send_cq = direct_cq_of(base->sends.cq);
	struct direct_cq *recv_cq = direct_cq_of(base->recvs.cq);
	struct ibv_pd *domain = direct_qp_of(base)->parent_domain;
	uint32_t *request_at = direct_qp_of(base)->request_at;

	qp_destroy(base);
	send_cq->last_number = recv_cq->last_number = UINT32_MAX;
	free(request_at);
	if (domain)
		ibv_dealloc_pd(domain);
}

static int take_srq_over(struct direct_srq *srq)
{
	const struct queue *queue = &srq->base.queue;
	struct mlx5dv_srq layout = {};
	struct mlx5dv_obj object = { .srq = { srq->base.srq, &layout } };

	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ) || layout.head ||
	    !is_ring_size(layout.tail + 1) || layout.tail < queue->depth ||
	    layout.tail > COUNTER_MASK || layout.stride < (1 + queue->max_sge) * SEGMENT_BYTES)
		return fail_layout("an SRQ");
	srq->slot_at = calloc(layout.tail + 1, sizeof(struct slot *));
	if (!srq->slot_at)
		return nic_fail(-ENOMEM, "no memory for an SRQ");
	srq->receives =
		(struct receive_ring){ layout.buf, layout.dbrec, layout.tail, layout.stride };
	srq->last_free = layout.tail;
	return 0;
}

int direct_srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
		      struct shunt_hca_srq **result)
{
	struct shunt_hca_srq *srq;
	int error = srq_create(pd, depth, max_sge, &srq);

	if (error)
		return error;
	error = direct_hca_of(srq->hca)->is_direct ? take_srq_over(direct_srq_of(srq)) : 0;
	if (error)
		srq_destroy(srq);
	else
		*result = srq;
	return error;
}

void direct_srq_destroy(struct shunt_hca_srq *base)
{
	free(direct_srq_of(base)->slot_at);
	srq_destroy(base);
}
