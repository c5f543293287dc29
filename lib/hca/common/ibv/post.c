// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Handing work requests to libibverbs in batches. */
#include <arpa/inet.h>

#include "hca/common/ibv/request.h"

/* A longer chain rings once for each this many. */
#define BATCH 32

static const uint8_t device_opcodes[] = {
	[SHUNT_WR_SEND] = IBV_WR_SEND,
	[SHUNT_WR_SEND_IMM] = IBV_WR_SEND_WITH_IMM,
	[SHUNT_WR_WRITE] = IBV_WR_RDMA_WRITE,
	[SHUNT_WR_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
	[SHUNT_WR_READ] = IBV_WR_RDMA_READ,
	[SHUNT_WR_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	[SHUNT_WR_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
};

static __force_inline void set_target(struct ibv_send_wr *to, const struct shunt_send_wr *wr,
				      bool must_fail)
{
	uint64_t remote = must_fail ? 0 : wr->remote;
	uint32_t rkey = must_fail ? 0 : wr->rkey;

	if (wr->opcode <= SHUNT_WR_READ) {
		to->wr.rdma.remote_addr = remote;
		to->wr.rdma.rkey = rkey;
		return;
	}
	to->wr.atomic.remote_addr = remote;
	to->wr.atomic.rkey = rkey;
	to->wr.atomic.compare_add = wr->opcode == SHUNT_WR_FETCH_ADD ? wr->operand : wr->compare;
	to->wr.atomic.swap = wr->operand;
}

static __force_inline int prepare_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
				       struct ibv_send_wr *to, struct ibv_sge *sges)
{
	struct slot *slot;
	int nr_sges = accept_send(qp, wr, sges, &slot);

	if (unlikely(nr_sges < 0))
		return nr_sges;
	*to = (struct ibv_send_wr){
		.wr_id = (uintptr_t)slot,
		.next = to + 1,
		.sg_list = sges,
		.num_sge = nr_sges,
		.opcode = device_opcodes[wr->opcode],
		.send_flags = (must_signal(qp, wr, slot) ? IBV_SEND_SIGNALED : 0) |
			      (wr->flags & SHUNT_SEND_INLINE ? IBV_SEND_INLINE : 0) |
			      (wr->flags & SHUNT_SEND_FENCE ? IBV_SEND_FENCE : 0),
		.imm_data = htonl(wr->imm),
	};
	set_target(to, wr, slot->verdict);
	return 0;
}

/* The requests were checked and have their slots, so one that is refused means a failed QP. */
static __cold void flush_unposted(struct queue *queue)
{
	if (queue->qp->broken)
		cq_flush(queue);
	else
		qp_break(queue->qp, -EIO, NULL);
	flush_failing(queue->cq);
}

int post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
	      const struct shunt_send_wr **bad)
{
	struct ibv_send_wr batch[BATCH], *refused;
	struct ibv_sge sges[BATCH * NIC_MAX_SGE];
	int error = 0;

	while (wr && !error) {
		struct ibv_sge *spare = sges;
		int count = 0;

		for (; wr && count < BATCH; wr = wr->next) {
			error = prepare_send(qp, wr, &batch[count], spare);
			if (unlikely(error))
				break;
			spare += batch[count++].num_sge;
		}
		if (!count)
			break;
		batch[count - 1].next = NULL;
		if (unlikely(qp->broken || ibv_post_send(qp->qp, batch, &refused)))
			flush_unposted(&qp->sends);
	}
	*bad = wr;
	return error;
}

struct recv_batch {
	int count;
	struct ibv_recv_wr wrs[BATCH];
	struct ibv_sge sges[BATCH * NIC_MAX_SGE];
};

/* Takes requests from the front of `*chain`. Those in the batch are good even after an error. */
static __force_inline int prepare_recvs(const struct shunt_hca *hca, struct queue *queue,
					const struct shunt_recv_wr **chain,
					struct recv_batch *batch)
{
	struct ibv_sge *spare = batch->sges;

	for (batch->count = 0; *chain && batch->count < BATCH; *chain = (*chain)->next) {
		const struct shunt_recv_wr *wr = *chain;
		struct ibv_recv_wr *to = &batch->wrs[batch->count];
		struct slot *slot;
		int nr_sges = accept_recv(hca, queue, wr, spare, &slot);

		if (unlikely(nr_sges < 0))
			return nr_sges;
		*to = (struct ibv_recv_wr){ .wr_id = (uintptr_t)slot,
					    .sg_list = spare,
					    .num_sge = nr_sges };
		spare += nr_sges;
		if (batch->count++)
			to[-1].next = to;
	}
	return 0;
}

int post_recv(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
	      const struct shunt_recv_wr **bad)
{
	struct ibv_recv_wr *refused;
	struct recv_batch batch;
	int error = 0;

	while (wr && !error) {
		error = prepare_recvs(qp->hca, &qp->recvs, &wr, &batch);
		if (batch.count &&
		    unlikely(qp->broken || ibv_post_recv(qp->qp, batch.wrs, &refused)))
			flush_unposted(&qp->recvs);
	}
	*bad = wr;
	return error;
}

int post_srq_recv(struct shunt_hca_srq *srq, const struct shunt_recv_wr *wr,
		  const struct shunt_recv_wr **bad)
{
	struct recv_batch batch;
	int error = 0;

	while (wr && !error) {
		const struct shunt_recv_wr *first = wr;
		struct ibv_recv_wr *refused = batch.wrs;

		error = prepare_recvs(srq->hca, &srq->queue, &wr, &batch);
		if (!batch.count || likely(!ibv_post_srq_recv(srq->srq, batch.wrs, &refused)))
			continue;
		wr = first;
		for (const struct ibv_recv_wr *posted = batch.wrs; posted != refused; posted++)
			wr = wr->next;
		for (; refused; refused = refused->next)
			srq_free_slot((struct slot *)(uintptr_t)refused->wr_id);
		error = nic_fail(-EIO, "%s refuses a shared receive", srq->hca->nic.info->name);
	}
	*bad = wr;
	return error;
}
