// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Reading CQEs, and arming.
 *
 * While all is well, a CQE becomes the user's completion in one step. Otherwise it is put as
 * ibv_poll_cq() would put it, for cq_poll(), which knows about failures and the backlog.
 */
#include "hca/mlx5/mlx5.h"

#define INDEX_MASK 0xffffffu
#define OPCODE_MASK 0xf0u
#define ARM_SEQUENCE_SHIFT 28
#define ARM_SEQUENCE_MASK 3u
/* Our QPs ask for none, so such a CQE is a fault: its buffer has not been written. */
#define DATA_IN_CQE (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64)

enum {
	RECORD_CONSUMED,
	RECORD_ARMED
};

/* By its running count. */
static __force_inline const struct mlx5_cqe64 *cqe_at(const struct direct_cq *cq, uint32_t index)
{
	return (const void *)(cq->ring + ((size_t)(index & cq->mask) << cq->entry_shift));
}

/* The NIC flips the owner bit with each lap. Before the first, the opcode is invalid. */
static __force_inline bool is_written(const struct direct_cq *cq, const struct mlx5_cqe64 *cqe,
				      uint32_t index)
{
	uint32_t op_own = READ_ONCE(cqe->op_own);

	if ((op_own ^ index >> cq->lap_shift) & MLX5_CQE_OWNER_MASK || op_own >= MLX5_CQE_INVALID
											 << 4)
		return false;
	owner_before_cqe();
	return true;
}

static __force_inline void free_cqes(struct direct_cq *cq, uint32_t end)
{
	cq->consumed = end;
	cqes_before_record();
	WRITE_ONCE(cq->record[RECORD_CONSUMED], htobe32(end & INDEX_MASK));
}

static __force_inline uint32_t qpn_of(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->sop_drop_qpn) & QPN_MASK;
}

/* Leaves it in `last_qp`, if there is one. */
static __force_inline bool find_qp(struct direct_cq *cq, const struct mlx5_cqe64 *cqe)
{
	if (unlikely(qpn_of(cqe) != cq->last_number)) {
		struct shunt_hca_work_qp *qp = cq_find_qp(&cq->base, qpn_of(cqe));

		if (unlikely(!qp))
			return false;
		cq->last_qp = direct_qp_of(qp);
		cq->last_number = qpn_of(cqe);
	}
	return true;
}

/* A send's CQE names the first block of its WQE. */
static __force_inline uint32_t request_of(const struct direct_qp *qp, const struct mlx5_cqe64 *cqe)
{
	return qp->request_at[be16toh(cqe->wqe_counter) & qp->block_mask];
}

static __force_inline bool is_outstanding(const struct queue *queue, uint32_t request)
{
	return request - queue->completed < queue->posted - queue->completed;
}

/* Puts the WQE that a CQE names at the end of the list. Returns its slot, if it has one. */
static __force_inline struct slot *srq_recycle(struct direct_srq *srq, uint32_t counter)
{
	struct mlx5_wqe_srq_next_seg *last = receive_wqe(&srq->receives, srq->last_free);
	uint32_t index = counter & srq->receives.mask;
	struct slot *slot = srq->slot_at[index];

	if (likely(slot)) {
		srq->slot_at[index] = NULL;
		last->next_wqe_index = htobe16(index);
		srq->last_free = index;
	}
	return slot;
}

/* It retires the unsignalled requests before it too. */
static __force_inline bool complete_send(struct direct_qp *qp, const struct mlx5_cqe64 *cqe,
					 struct shunt_wc *wc)
{
	struct queue *queue = &qp->base.sends;
	uint32_t request = request_of(qp, cqe);
	const struct slot *slot = &queue->slots[request & queue->mask];

	if (unlikely(!is_outstanding(queue, request) || slot->verdict))
		return false;
	queue->completed = queue->polled = request + 1;
	*wc = (struct shunt_wc){ .id = slot->id,
				 .length = slot->length,
				 .qp_user = qp->base.user,
				 .opcode = slot->opcode };
	return true;
}

static __force_inline bool complete_receive(struct direct_qp *qp, const struct mlx5_cqe64 *cqe,
					    struct shunt_wc *wc)
{
	struct queue *queue = &qp->base.recvs;
	uint32_t opcode = cqe->op_own >> 4;
	bool has_imm = opcode != MLX5_CQE_RESP_SEND;
	uint64_t id;

	if (unlikely(opcode > MLX5_CQE_RESP_SEND_IMM || cqe->op_own & DATA_IN_CQE))
		return false;
	if (qp->base.srq) {
		struct slot *slot =
			srq_recycle(direct_srq_of(qp->base.srq), be16toh(cqe->wqe_counter));

		if (unlikely(!slot))
			return false;
		id = slot->id;
		srq_free_slot(slot);
	} else {
		if (unlikely(queue->completed == queue->posted))
			return false;
		id = queue->slots[qp->receives_taken++ & queue->mask].id;
		queue->completed = queue->polled = qp->receives_taken;
	}
	*wc = (struct shunt_wc){
		.id = id,
		.length = be32toh(cqe->byte_cnt),
		.qp_user = qp->base.user,
		.opcode = opcode == MLX5_CQE_RESP_WR_IMM ? SHUNT_WR_RECV_WRITE : SHUNT_WR_RECV,
		.flags = has_imm ? SHUNT_WC_IMM : 0,
		.imm = has_imm ? be32toh(cqe->imm_inval_pkey) : 0,
	};
	return true;
}

static __force_inline bool complete(struct direct_cq *cq, const struct mlx5_cqe64 *cqe,
				    struct shunt_wc *wc)
{
	if (unlikely(!find_qp(cq, cqe)))
		return false;
	return cqe->op_own & (OPCODE_MASK | DATA_IN_CQE) ? complete_receive(cq->last_qp, cqe, wc) :
							   complete_send(cq->last_qp, cqe, wc);
}

/* Goes on after the first completion. Apart, so that a poll for one saves no registers. */
static __noinline int complete_more(struct direct_cq *cq, struct shunt_wc *wc, int max)
{
	uint32_t index = cq->consumed + 1;
	int count = 1;

	for (; count < max; count++, index++) {
		const struct mlx5_cqe64 *cqe = cqe_at(cq, index);

		if (!is_written(cq, cqe, index) || unlikely(!complete(cq, cqe, &wc[count])))
			break;
	}
	free_cqes(cq, index);
	return count;
}

int direct_cq_poll(struct shunt_hca_cq *base, struct shunt_wc *wc, int max)
{
	struct direct_cq *cq = direct_cq_of(base);
	const struct mlx5_cqe64 *cqe;

	if (unlikely(!cq->ring || READ_ONCE(base->alerted) || base->count || base->closed))
		return cq_poll(base, wc, max);
	cqe = cqe_at(cq, cq->consumed);
	if (!is_written(cq, cqe, cq->consumed)) {
		cq_found_nothing(base);
		return 0;
	}
	if (unlikely(!complete(cq, cqe, wc)))
		return cq_poll(base, wc, max);
	if (max > 1)
		return complete_more(cq, wc, max);
	free_cqes(cq, cq->consumed + 1);
	return 1;
}

static enum ibv_wc_status status_of(const struct mlx5_cqe64 *cqe)
{
	static const uint8_t statuses[UINT8_MAX + 1] = {
		[MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
		[MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
		[MLX5_CQE_SYNDROME_MW_BIND_ERR] = IBV_WC_MW_BIND_ERR,
		[MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
		[MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
	};
	uint32_t opcode = cqe->op_own >> 4;

	if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR)
		return statuses[((const struct mlx5_err_cqe *)cqe)->syndrome] ?: IBV_WC_GENERAL_ERR;
	/* We give out no key that a peer could invalidate. */
	return opcode == MLX5_CQE_RESP_SEND_INV || cqe->op_own & DATA_IN_CQE ? IBV_WC_GENERAL_ERR :
									       IBV_WC_SUCCESS;
}

/* NULL if the CQE is of no request of ours. */
static struct slot *slot_of(struct direct_qp *qp, const struct mlx5_cqe64 *cqe)
{
	const struct queue *sends = &qp->base.sends, *recvs = &qp->base.recvs;
	uint32_t opcode = cqe->op_own >> 4, counter = be16toh(cqe->wqe_counter);

	if (opcode == MLX5_CQE_REQ || opcode == MLX5_CQE_REQ_ERR)
		return &sends->slots[request_of(qp, cqe) & sends->mask];
	if (opcode > MLX5_CQE_RESP_SEND_INV && opcode != MLX5_CQE_RESP_ERR)
		return NULL;
	if (qp->base.srq)
		return srq_recycle(direct_srq_of(qp->base.srq), counter);
	return &recvs->slots[qp->receives_taken++ & recvs->mask];
}

int direct_cq_take(struct shunt_hca_cq *base, int max, struct ibv_wc *found)
{
	struct direct_cq *cq = direct_cq_of(base);
	uint32_t index = cq->consumed;
	int count = 0;

	for (; count < max && is_written(cq, cqe_at(cq, index), index); index++) {
		const struct mlx5_cqe64 *cqe = cqe_at(cq, index);
		struct slot *slot = find_qp(cq, cqe) ? slot_of(cq->last_qp, cqe) : NULL;
		uint32_t opcode = cqe->op_own >> 4;

		if (!slot)
			continue;
		found[count++] = (struct ibv_wc){
			.wr_id = (uintptr_t)slot,
			.status = status_of(cqe),
			.opcode = opcode == MLX5_CQE_RESP_WR_IMM ? IBV_WC_RECV_RDMA_WITH_IMM :
								   IBV_WC_RECV,
			.byte_len = be32toh(cqe->byte_cnt),
			.imm_data = cqe->imm_inval_pkey,
			.qp_num = qpn_of(cqe),
			.wc_flags = opcode == MLX5_CQE_RESP_SEND ? 0 : IBV_WC_WITH_IMM,
		};
	}
	free_cqes(cq, index);
	return count;
}

/* ibv_req_notify_cq() would give the NIC libmlx5's own index, which never moves. */
int direct_cq_notify(struct shunt_hca_cq *base)
{
	struct direct_cq *cq = direct_cq_of(base);
	uint32_t request = (base->notifications & ARM_SEQUENCE_MASK) << ARM_SEQUENCE_SHIFT |
			   MLX5_CQ_DB_REQ_NOT | (cq->consumed & INDEX_MASK);

	WRITE_ONCE(cq->record[RECORD_ARMED], htobe32(request));
	record_before_register();
	*(volatile uint64_t *)cq->arm_register = htobe64((uint64_t)request << 32 | cq->number);
	flush_register();
	return 0;
}
