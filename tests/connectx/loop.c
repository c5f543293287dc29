// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* For tests of the model itself: a QP of plain libibverbs that is connected to itself. */
#include "connectx/loop.h"

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static void connect_to_itself(struct loop *loop, const struct loop_attr *wanted)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.rq_psn = wanted->psn_error,
		.dest_qp_num = loop->qp->qp_num,
		.qp_access_flags = RIGHTS,
		.ah_attr.port_num = 1,
		.port_num = 1,
		.timeout = 8,
		.retry_cnt = 2,
		.rnr_retry = wanted->rnr_retry,
	};
	struct ibv_port_attr port;

	require(!ibv_query_port(loop->context, 1, &port));
	attr.ah_attr.dlid = port.lid;
	require(!ibv_modify_qp(loop->qp, &attr,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				       IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(loop->qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(loop->qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void create_queues(struct loop *loop, const struct loop_attr *wanted)
{
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = wanted->cq_depth ?: 2 * LOOP_DEPTH,
					       .channel = loop->channel };
	struct mlx5dv_cq_init_attr size = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					    .cqe_size = wanted->cqe_bytes ?: 64 };
	struct ibv_qp_init_attr attr = { .cap = { LOOP_DEPTH, LOOP_DEPTH, 1, 1, 128 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };

	loop->cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(loop->context, &cq_attr, &size));
	require(loop->cq);
	attr.send_cq = attr.recv_cq = loop->cq;
	require((loop->qp = ibv_create_qp(loop->domain ?: loop->pd, &attr)));
}

void loop_open(struct loop *loop, struct loop_attr attr)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	memset(loop, 0, sizeof(*loop));
	require(connectx() && devices && devices[0]);
	require((loop->context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	require((loop->pd = ibv_alloc_pd(loop->context)));
	require((loop->mr = ibv_reg_mr(loop->pd, loop->bytes, LOOP_BYTES, RIGHTS)));
	require((loop->channel = ibv_create_comp_channel(loop->context)));
	if (attr.has_thread_domain) {
		struct ibv_parent_domain_init_attr domain = { .pd = loop->pd };

		domain.td = loop->td = ibv_alloc_td(loop->context, &(struct ibv_td_init_attr){});
		require(loop->td &&
			(loop->domain = ibv_alloc_parent_domain(loop->context, &domain)));
	}
	create_queues(loop, &attr);
	connect_to_itself(loop, &attr);
	connectx()->rings(loop->qp->qp_num, &loop->rings);
	pattern_fill(loop->bytes, LANDING, 1);
}

void loop_close(struct loop *loop)
{
	require(!ibv_destroy_qp(loop->qp) && !ibv_destroy_cq(loop->cq));
	require(!loop->td || (!ibv_dealloc_pd(loop->domain) && !ibv_dealloc_td(loop->td)));
	require(!ibv_destroy_comp_channel(loop->channel) && !ibv_dereg_mr(loop->mr));
	require(!ibv_dealloc_pd(loop->pd) && !ibv_close_device(loop->context));
}

void loop_recv(struct loop *loop, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)loop->bytes + LANDING, length, loop->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(!ibv_post_recv(loop->qp, &wr, &bad));
}

void loop_post(struct loop *loop, enum ibv_wr_opcode opcode, uint32_t length, unsigned int flags)
{
	struct ibv_sge sge = { (uintptr_t)loop->bytes, length, loop->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .send_flags = flags,
				  .wr.rdma = { sge.addr + LANDING, loop->mr->rkey } };
	struct ibv_send_wr *bad;

	require(!ibv_post_send(loop->qp, &wr, &bad));
}

struct ibv_wc loop_expect(struct loop *loop, enum ibv_wc_status status)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(loop->cq, 1, &wc)) && test_now_ms() < deadline)
		test_sleep_us(20);
	require(count == 1 && wc.status == status);
	return wc;
}
