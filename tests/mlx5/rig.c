// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The plug-in finds some of rdma-core's calls here first: so a test learns of its rings, or
 * meddles. */
#include "mlx5/rig.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "support/support.h"
#include "util/compiler.h"

#define EXPORTED __attribute__((visibility("default")))

struct meddling meddling;
/* Of the latest queue of each kind. */
static struct rings latest;

EXPORTED int mlx5dv_init_obj(struct mlx5dv_obj *object, uint64_t type)
{
	typeof(mlx5dv_init_obj) *real = dlvsym(RTLD_NEXT, "mlx5dv_init_obj", "MLX5_1.2");
	int error = real(object, type);

	if (error)
		return error;
	if (type == MLX5DV_OBJ_QP) {
		latest.ibv_qp = object->qp.in;
		latest.qp = *object->qp.out;
	} else if (type == MLX5DV_OBJ_CQ) {
		latest.cq = *object->cq.out;
	} else {
		latest.srq = *object->srq.out;
	}
	if (meddling.alter)
		meddling.alter(object, type);
	return 0;
}

static uint32_t cq_depth(const struct shape *shape)
{
	return 2 * shape->depth;
}

static void choose_cqe_size(const struct shape *shape)
{
	require(!setenv("MLX5_CQE_SIZE", shape->cqe_bytes == 128 ? "128" : "64", 1));
}

static struct ibv_td *refuse_thread_domain(struct ibv_context *context,
					   struct ibv_td_init_attr *attr)
{
	errno = ENOMEM;
	return NULL;
}

/* ibv_alloc_td() is inline, and calls through the context. */
EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	typeof(ibv_open_device) *real = dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
	struct ibv_context *context = real(device);

	if (context && meddling.refuses_thread_domains)
		verbs_get_ctx(context)->alloc_td = refuse_thread_domain;
	return context;
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, unsigned int access)
{
	typeof(ibv_reg_mr_iova2) *real = dlvsym(RTLD_NEXT, "ibv_reg_mr_iova2", "IBVERBS_1.8");

	if (meddling.other_memory)
		addr = (char *)meddling.other_memory + (uintptr_t)addr % getpagesize();
	return real(pd, addr, length, iova, access & ~meddling.dropped_access);
}

struct shunt_qp *ours_add_qp(struct ours *ours, const struct shape *shape, struct rings *rings)
{
	const struct shunt_qp_attr attr = {
		.size = sizeof(attr),
		.flags = shape->signals_all ? SHUNT_QP_SIGNAL_ALL : 0,
		.send_cq = ours->cq,
		.srq = ours->srq,
		.user = rings,
		.send_depth = shape->depth,
		.recv_depth = shape->depth,
		.max_send_sge = shape->max_sge,
		.max_recv_sge = shape->max_sge,
		.max_inline = shape->max_inline,
	};
	struct shunt_qp_address address;
	struct shunt_qp *qp;

	require(!shunt_qp_create(ours->pd, &attr, &qp));
	*rings = latest;
	require(!shunt_qp_get_address(qp, &address) && !shunt_qp_connect(qp, &address));
	return qp;
}

void ours_open(struct ours *ours, const struct shape *shape)
{
	const struct shunt_device_list_attr choice = { .size = sizeof(choice),
						       .plugins = "mlx5",
						       .nics = CONNECTX_DEVICE,
						       .rdma = "fallback=0" };
	const struct shunt_device_attr attr = { sizeof(attr),
						shape->is_unlocked ? SHUNT_DEVICE_NO_LOCK : 0 };
	const struct shunt_cq_attr cq = { sizeof(cq), cq_depth(shape) };
	const struct shunt_srq_attr srq = { sizeof(srq), shape->depth, shape->max_sge, 0 };
	struct shunt_device_list *list;

	*ours = (struct ours){};
	choose_cqe_size(shape);
	WRITE_ONCE(connectx()->passive, false);
	require(!shunt_device_list_create(&choice, &list));
	require(!shunt_device_open(list, NULL, &attr, &ours->device));
	shunt_device_list_destroy(list);
	WRITE_ONCE(connectx()->passive, true);
	require(!shunt_pd_create(ours->device, &ours->pd));
	require(!shunt_cq_create(ours->device, &cq, &ours->cq));
	require(!shape->has_srq || !shunt_srq_create(ours->pd, &srq, &ours->srq));
	ours->qp = ours_add_qp(ours, shape, &ours->rings);
}

void ours_close(struct ours *ours)
{
	require(!shunt_qp_destroy(ours->qp) && !shunt_srq_destroy(ours->srq));
	require(!shunt_cq_destroy(ours->cq) && !shunt_pd_destroy(ours->pd));
	require(!shunt_device_close(ours->device));
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .ah_attr = {
					    .port_num = 1, .is_global = 1, .grh.hop_limit = 1 } };
	struct ibv_port_attr port;

	require(!ibv_query_port(qp->context, 1, &port));
	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	attr.ah_attr.dlid = port.lid;
	require(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void make_their_queues(struct theirs *theirs, const struct shape *shape)
{
	struct ibv_cq_init_attr_ex cq = {
		.cqe = cq_depth(shape),
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = shape->is_unlocked ? IBV_CREATE_CQ_ATTR_SINGLE_THREADED : 0,
	};
	struct ibv_srq_init_attr srq = { .attr = { shape->depth, shape->max_sge } };
	struct ibv_qp_init_attr qp = {
		.cap = { shape->depth, shape->has_srq ? 0 : shape->depth, shape->max_sge,
			 shape->has_srq ? 0 : shape->max_sge, shape->max_inline },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = shape->signals_all,
	};

	theirs->cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(theirs->context, &cq));
	theirs->srq = shape->has_srq ? ibv_create_srq(theirs->pd, &srq) : NULL;
	require(theirs->cq && (theirs->srq || !shape->has_srq));
	qp.send_cq = qp.recv_cq = theirs->cq;
	qp.srq = theirs->srq;
	theirs->qp = ibv_create_qp(theirs->domain ?: theirs->pd, &qp);
	require(theirs->qp);
	connect_to_itself(theirs->qp);
}

static void find_their_rings(struct theirs *theirs)
{
	struct rings *rings = &theirs->rings;
	struct mlx5dv_obj object = { .qp = { theirs->qp, &rings->qp },
				     .cq = { theirs->cq, &rings->cq },
				     .srq = { theirs->srq, &rings->srq } };
	struct mlx5dv_context device = {};

	rings->ibv_qp = theirs->qp;
	rings->srq.comp_mask = MLX5DV_SRQ_MASK_SRQN;
	require(!mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) &&
		!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ));
	require(!theirs->srq || !mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ));
	require(!mlx5dv_query_device(theirs->context, &device));
	/* A context's first QP has the user index 0. */
	rings->user_index = device.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1 ? 0 : rings->srq.srqn;
}

void theirs_open(struct theirs *theirs, const struct shape *shape)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	*theirs = (struct theirs){};
	WRITE_ONCE(connectx()->passive, true);
	choose_cqe_size(shape);
	require(devices && *devices && !strcmp(ibv_get_device_name(*devices), CONNECTX_DEVICE));
	theirs->context = ibv_open_device(*devices);
	ibv_free_device_list(devices);
	require(theirs->context);
	theirs->pd = ibv_alloc_pd(theirs->context);
	require(theirs->pd);
	if (shape->is_unlocked) {
		theirs->td = ibv_alloc_td(theirs->context, &(struct ibv_td_init_attr){});
		theirs->domain = ibv_alloc_parent_domain(
			theirs->context, &(struct ibv_parent_domain_init_attr){ .pd = theirs->pd,
										.td = theirs->td });
		require(theirs->td && theirs->domain);
	}
	make_their_queues(theirs, shape);
	find_their_rings(theirs);
}

void theirs_close(struct theirs *theirs)
{
	require(!ibv_destroy_qp(theirs->qp) && (!theirs->srq || !ibv_destroy_srq(theirs->srq)));
	require(!ibv_destroy_cq(theirs->cq));
	require(!theirs->domain ||
		(!ibv_dealloc_pd(theirs->domain) && !ibv_dealloc_td(theirs->td)));
	require(!ibv_dealloc_pd(theirs->pd) && !ibv_close_device(theirs->context));
}

void write_cqe_about(struct rings *rings, const struct rings *about,
		     const struct cqe_fields *fields)
{
	const struct mlx5dv_cq *cq = &rings->cq;
	uint32_t index = rings->cqes_written++;
	char *entry = (char *)cq->buf + (size_t)(index % cq->cqe_cnt) * cq->cqe_size;
	struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)(entry + cq->cqe_size) - 1;

	require(((index - be32toh(cq->dbrec[0])) & 0xffffff) < cq->cqe_cnt);
	memset(entry, 0, cq->cqe_size);
	cqe->srqn_uidx = htobe32(about->user_index);
	cqe->imm_inval_pkey = htobe32(fields->imm);
	cqe->byte_cnt = htobe32(fields->length);
	((struct mlx5_err_cqe *)cqe)->syndrome = fields->syndrome;
	cqe->sop_drop_qpn = htobe32((uint32_t)fields->wqe_opcode << 24 | about->ibv_qp->qp_num);
	cqe->wqe_counter = htobe16(fields->counter);
	cqe->op_own = fields->opcode << 4 | fields->flags | (index / cq->cqe_cnt & 1);
}
