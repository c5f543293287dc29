// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making reliable QPs and shared receive queues, and a QP's states. */
#include "connectx/model/model.h"

#include <rdma/mlx5-abi.h>

#define KNOWN_FLAGS                                                                           \
	(MLX5_QP_FLAG_SIGNATURE | MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE | \
	 MLX5_QP_FLAG_UAR_PAGE_INDEX)
#define MAX_24_BITS 0xffffffu

/* The attributes that a step must have, and those that it may. */
static const struct {
	enum ibv_qp_state from, to;
	uint32_t needs, allows;
} steps[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER },
};

static uint32_t round_up_to_power(uint32_t value)
{
	return value > 1 ? 2u << (31 - __builtin_clz(value - 1)) : 1;
}

int create_srq(const struct command *command)
{
	const struct mlx5_ib_create_srq *driver = command->driver_in;
	const struct ib_uverbs_create_srq *in = command->in;
	struct object *pd = object_find(command->context, KIND_PD, in->pd_handle);
	struct ib_uverbs_create_srq_resp *out = command->out;
	struct srq *srq;

	if (!pd || in->max_wr >= MAX_DEPTH || in->max_sge >= MAX_SEGMENTS)
		return -EINVAL;
	srq = object_create(command->context, KIND_SRQ, sizeof(*srq));
	srq->object.cookie = in->user_handle;
	srq->pd = pd;
	pd->users++;
	srq->recvs = (struct recv_ring){
		.ring = (uint8_t *)driver->buf_addr,
		.record = (uint32_t *)driver->db_addr,
		.count = round_up_to_power(in->max_wr + 1),
		.stride = round_up_to_power((max_u64(in->max_sge, 1) + 1) * SEGMENT_BYTES),
		.skip = sizeof(struct mlx5_wqe_srq_next_seg),
	};
	out->srq_handle = srq->object.handle;
	out->max_wr = in->max_wr;
	out->max_sge = in->max_sge;
	((struct mlx5_ib_create_srq_resp *)command->driver_out)->srqn = srq->object.handle;
	return pin(&srq->object, driver->buf_addr, srq->recvs.count * srq->recvs.stride);
}

struct qp *qp_find(uint32_t number)
{
	struct qp *qp = model->qps[number % MAX_QPS];

	return qp && qp->number == number ? qp : NULL;
}

static bool find_free_number(void)
{
	for (uint32_t tries = 0; tries < MAX_QPS; tries++) {
		model->last_qp = (model->last_qp + 1) % MAX_QPS;
		if (!model->qps[model->last_qp])
			return true;
	}
	return false;
}

static void count_as_user(const struct qp *qp, int change)
{
	qp->pd->users += change;
	qp->send_cq->object.users += change;
	qp->recv_cq->object.users += change;
	if (qp->srq)
		qp->srq->object.users += change;
}

static void lay_out(struct qp *qp, const struct mlx5_ib_create_qp *driver)
{
	qp->user_index = driver->uidx;
	qp->is_signed = driver->flags & MLX5_QP_FLAG_SIGNATURE;
	qp->scatters_recvs = driver->flags & MLX5_QP_FLAG_SCATTER_CQE;
	qp->scatters_reads = qp->scatters_recvs &&
			     (qp->signals_all || driver->flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE);
	qp->record = (uint32_t *)driver->db_addr;
	qp->recvs = (struct recv_ring){
		.ring = (uint8_t *)driver->buf_addr,
		.record = &qp->record[MLX5_RCV_DBR],
		.count = driver->rq_wqe_count,
		.stride = 1u << driver->rq_wqe_shift,
		.skip = qp->is_signed ? SEGMENT_BYTES : 0,
	};
	qp->sends = qp->recvs.ring + qp->recvs.count * qp->recvs.stride;
	qp->send_blocks = driver->sq_wqe_count;
}

int create_qp(const struct command *command)
{
	const struct mlx5_ib_create_qp *driver = command->driver_in;
	const struct ib_uverbs_create_qp *in = command->in;
	struct ib_uverbs_create_qp_resp *out = command->out;
	struct context *context = command->context;
	struct object *pd = object_find(context, KIND_PD, in->pd_handle);
	struct cq *send_cq = object_find(context, KIND_CQ, in->send_cq_handle);
	struct cq *recv_cq = object_find(context, KIND_CQ, in->recv_cq_handle);
	struct srq *srq = in->is_srq ? object_find(context, KIND_SRQ, in->srq_handle) : NULL;
	struct uar *uar = object_find(context, KIND_UAR, driver->bfreg_index);
	struct qp *qp;
	int error;

	if (in->qp_type != IBV_QPT_RC || driver->flags & ~KNOWN_FLAGS)
		return -EOPNOTSUPP;
	if (!pd || !send_cq || !recv_cq || !uar || (in->is_srq && !srq) ||
	    driver->sq_wqe_count > MAX_DEPTH || driver->rq_wqe_count > MAX_DEPTH)
		return -EINVAL;
	error = find_free_number() ? wire_open() : -ENOMEM;
	if (error)
		return error;
	gpu_prepare();
	qp = object_create(context, KIND_QP, sizeof(*qp));
	qp->object.cookie = in->user_handle;
	qp->pd = pd;
	qp->send_cq = send_cq;
	qp->recv_cq = recv_cq;
	qp->srq = srq;
	qp->uar = uar;
	qp->caps = (struct ibv_qp_cap){ in->max_send_wr, in->max_recv_wr, in->max_send_sge,
					in->max_recv_sge, in->max_inline_data };
	qp->signals_all = in->sq_sig_all;
	qp->number = model->node << QP_BITS | model->last_qp;
	lay_out(qp, driver);
	count_as_user(qp, 1);
	list_add_tail(&qp->on_uar, &uar->qps);
	list_init(&qp->busy);
	model->qps[model->last_qp] = qp;
	*out = (struct ib_uverbs_create_qp_resp){
		.qp_handle = qp->object.handle,
		.qpn = qp->number,
		.max_send_wr = in->max_send_wr,
		.max_recv_wr = in->max_recv_wr,
		.max_send_sge = in->max_send_sge,
		.max_recv_sge = in->max_recv_sge,
		.max_inline_data = in->max_inline_data,
	};
	return pin(&qp->object, driver->buf_addr,
		   qp->sends - qp->recvs.ring + qp->send_blocks * BLOCK_BYTES);
}

void qp_release(struct qp *qp)
{
	doorbells_finish_qp(qp);
	count_as_user(qp, -1);
	list_del(&qp->on_uar);
	list_del(&qp->busy);
	model->qps[qp->number % MAX_QPS] = NULL;
}

void qp_make_busy(struct qp *qp)
{
	if (list_empty(&qp->busy) && qp->state != IBV_QPS_RESET)
		list_add_tail(&qp->busy, &model->busy);
}

void qp_fail(struct qp *qp)
{
	bool is_news = qp->state != IBV_QPS_ERR;

	qp->state = IBV_QPS_ERR;
	if (connectx_controls.passive)
		return;
	/* It stays busy, since no doorbell tells of new receives to flush. */
	qp_make_busy(qp);
	requester_flush(qp);
	responder_flush(qp);
	if (is_news && qp->srq)
		raise_event(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct qp *qp)
{
	doorbells_finish_qp(qp);
	list_del_init(&qp->busy);
	qp->reported = qp->rung = qp->recvs.taken = 0;
	qp->answered = qp->sent = (struct cursor){};
	qp->bytes_in_flight = qp->resume_ns = qp->retries = qp->rnr_retries = 0;
	qp->holds_recv = false;
}

static bool may_step(enum ibv_qp_state from, enum ibv_qp_state to, uint32_t mask)
{
	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return !mask && (from != IBV_QPS_RESET || to == IBV_QPS_RESET);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		if (steps[i].from == from && steps[i].to == to)
			return (mask & ~steps[i].allows) == steps[i].needs;
	return false;
}

static int check_values(const struct ib_uverbs_modify_qp *in)
{
	const struct ib_uverbs_qp_dest *path = &in->dest;
	struct ib_uverbs_gid_entry source;
	uint32_t mask = in->attr_mask;

	if ((mask & IBV_QP_PORT && in->port_num != 1) ||
	    (mask & IBV_QP_PKEY_INDEX && in->pkey_index) ||
	    (mask & IBV_QP_PATH_MTU &&
	     (in->path_mtu < IBV_MTU_256 || in->path_mtu > IBV_MTU_4096)) ||
	    (mask & IBV_QP_MAX_QP_RD_ATOMIC && in->max_rd_atomic > MAX_READS) ||
	    (mask & IBV_QP_MAX_DEST_RD_ATOMIC && in->max_dest_rd_atomic > MAX_READS))
		return -EINVAL;
	if (!(mask & IBV_QP_AV))
		return 0;
	if (path->port_num != 1 ||
	    (path->is_global ? query_gid(1, path->sgid_index, &source) : settings.is_ethernet))
		return -EINVAL;
	/* On RoCE the kernel looks for the neighbour now. */
	return settings.is_ethernet && !port_has_gid(path->dgid) ? -ETIMEDOUT : 0;
}

#define KEEP(bit, field) (qp->attr.field = in->attr_mask & (bit) ? in->field : qp->attr.field)

static void keep_values(struct qp *qp, const struct ib_uverbs_modify_qp *in)
{
	KEEP(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	KEEP(IBV_QP_AV, dest);
	KEEP(IBV_QP_PATH_MTU, path_mtu);
	KEEP(IBV_QP_DEST_QPN, dest_qp_num);
	KEEP(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	KEEP(IBV_QP_TIMEOUT, timeout);
	KEEP(IBV_QP_RETRY_CNT, retry_cnt);
	KEEP(IBV_QP_RNR_RETRY, rnr_retry);
	if (in->attr_mask & IBV_QP_RQ_PSN)
		qp->expected_psn = in->rq_psn & MAX_24_BITS;
	if (in->attr_mask & IBV_QP_SQ_PSN) {
		qp->answered.psn = qp->sent.psn = in->sq_psn & MAX_24_BITS;
		qp->attempt = ++model->last_attempt;
	}
}

int modify_qp(const struct command *command)
{
	const struct ib_uverbs_modify_qp *in = command->in;
	struct qp *qp = object_find(command->context, KIND_QP, in->qp_handle);
	enum ibv_qp_state state;
	int error;

	if (!qp)
		return -EINVAL;
	state = in->attr_mask & IBV_QP_STATE ? in->qp_state : qp->state;
	error = may_step(qp->state, state, in->attr_mask) ? check_values(in) : -EINVAL;
	error = error ?: engine_start();
	if (error)
		return error;
	/* What was rung before this call is judged by the old state. */
	doorbells_take(command->context);
	keep_values(qp, in);
	if (state == IBV_QPS_RESET)
		reset(qp);
	else if (state == IBV_QPS_ERR)
		qp_fail(qp);
	else
		qp->was_connected = state != IBV_QPS_INIT;
	qp->state = state;
	cqs_publish();
	wire_wake();
	return 0;
}

int query_qp(const struct command *command)
{
	const struct ib_uverbs_query_qp *in = command->in;
	const struct qp *qp = object_find(command->context, KIND_QP, in->qp_handle);

	if (!qp)
		return -EINVAL;
	*(struct ib_uverbs_query_qp_resp *)command->out = (struct ib_uverbs_query_qp_resp){
		.dest = qp->attr.dest,
		.max_send_wr = qp->caps.max_send_wr,
		.max_recv_wr = qp->caps.max_recv_wr,
		.max_send_sge = qp->caps.max_send_sge,
		.max_recv_sge = qp->caps.max_recv_sge,
		.max_inline_data = qp->caps.max_inline_data,
		.sq_sig_all = qp->signals_all,
		.dest_qp_num = qp->attr.dest_qp_num,
		.qp_access_flags = qp->attr.qp_access_flags,
		.qp_state = qp->state,
		.cur_qp_state = qp->state,
		.path_mtu = qp->attr.path_mtu,
		.min_rnr_timer = qp->attr.min_rnr_timer,
		.port_num = 1,
		.timeout = qp->attr.timeout,
		.retry_cnt = qp->attr.retry_cnt,
		.rnr_retry = qp->attr.rnr_retry,
	};
	return 0;
}
