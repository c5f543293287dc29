// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Checking work requests, and handing them to libibverbs in batches. */
#include <arpa/inet.h>
#include <inttypes.h>

#include "hca/ibverbs/ibverbs.h"

/* A longer chain rings once for each this many. */
#define BATCH 32
#define KNOWN_FLAGS (SHUNT_SEND_SIGNALED | SHUNT_SEND_INLINE | SHUNT_SEND_FENCE | SHUNT_SEND_MORE)
#define ATOMIC_BYTES 8

static const uint8_t device_opcodes[] = {
	[SHUNT_WR_SEND] = IBV_WR_SEND,
	[SHUNT_WR_SEND_IMM] = IBV_WR_SEND_WITH_IMM,
	[SHUNT_WR_WRITE] = IBV_WR_RDMA_WRITE,
	[SHUNT_WR_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
	[SHUNT_WR_READ] = IBV_WR_RDMA_READ,
	[SHUNT_WR_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	[SHUNT_WR_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
};

static __force_inline int check_list(const struct queue *queue, const struct shunt_sge *sges,
				     uint32_t count)
{
	if (unlikely(count > queue->max_sge))
		return nic_fail(-EINVAL, "the request has %u scatter entries; the queue takes %u",
				count, queue->max_sge);
	if (unlikely(count && !sges))
		return nic_fail(-EINVAL, "the request's scatter list is NULL");
	return 0;
}

/*
 * Leaves out empty entries, which some devices take for 2 GiB, and all past `limit` bytes.
 * A key that is too wide becomes 0, so that it cannot pass for another.
 */
static __force_inline int copy_list(const struct shunt_sge *from, uint32_t count, uint32_t limit,
				    struct ibv_sge *to, uint32_t *total)
{
	int used = 0;

	*total = 0;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t length = min_u64(from[i].length, limit - *total);

		if (!length)
			continue;
		to[used++] = (struct ibv_sge){ (uintptr_t)from[i].address, length,
					       from[i].lkey > UINT32_MAX ? 0 : from[i].lkey };
		*total += length;
	}
	return used;
}

static __force_inline int check_send(const struct shunt_hca_work_qp *qp,
				     const struct shunt_send_wr *wr, uint32_t length)
{
	const struct shunt_device_info *info = qp->hca->nic.info;

	if (unlikely(wr->opcode >= ARRAY_SIZE(device_opcodes) || wr->flags & ~KNOWN_FLAGS))
		return nic_fail(-EINVAL, "the request's opcode %u or flags %#x are unknown",
				wr->opcode, wr->flags);
	if (unlikely(length > info->max_message))
		return nic_fail(-EMSGSIZE, "a request on %s has at most %" PRIu64 " bytes",
				info->name, info->max_message);
	if (wr->flags & SHUNT_SEND_INLINE) {
		if (unlikely(wr->opcode >= SHUNT_WR_READ))
			return nic_fail(-EINVAL, "only sends and writes can be inline");
		if (unlikely(length > qp->max_inline))
			return nic_fail(-EMSGSIZE,
					"%u inline bytes exceed the QP's max_inline of %u", length,
					qp->max_inline);
	}
	if (wr->opcode > SHUNT_WR_READ) {
		if (unlikely(!(info->caps & SHUNT_CAP_ATOMICS)))
			return nic_fail(-EOPNOTSUPP, "%s has no atomics", info->name);
		if (unlikely(wr->nr_sges != 1 || length != ATOMIC_BYTES))
			return nic_fail(-EINVAL, "an atomic needs one scatter entry of 8 bytes");
	}
	if (unlikely(!qp->connected && !qp->broken))
		return nic_fail(-ENOTCONN, "connect the QP before posting sends");
	return 0;
}

/* Faults that the device cannot be shown, or that providers treat each in its own way. */
static __force_inline uint8_t judge_target(const struct shunt_send_wr *wr, uint32_t length)
{
	if (wr->opcode < SHUNT_WR_WRITE || !length)
		return SHUNT_WC_SUCCESS;
	if (unlikely(wr->opcode > SHUNT_WR_READ && wr->remote % ATOMIC_BYTES))
		return SHUNT_WC_REMOTE_INVALID_REQUEST;
	if (unlikely(wr->rkey > UINT32_MAX || !range_within(wr->remote, length, UINT64_MAX)))
		return SHUNT_WC_REMOTE_ACCESS;
	return SHUNT_WC_SUCCESS;
}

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

/* NULL if the queue is full. */
static __force_inline struct slot *take_slot(struct queue *queue)
{
	struct slot *slot = queue->free;

	if (!queue->qp) {
		if (slot)
			queue->free = slot->next_free;
		return slot;
	}
	if (queue->posted - queue->polled == queue->depth)
		return NULL;
	return &queue->slots[queue->posted++ & queue->mask];
}

static __cold int fail_full(const struct queue *queue)
{
	return nic_fail(-EAGAIN, "the queue is full, at %u requests; poll its CQ", queue->depth);
}

static __force_inline int prepare_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
				       struct ibv_send_wr *to, struct ibv_sge *sges)
{
	int error = check_list(&qp->sends, wr->sges, wr->nr_sges), nr_sges;
	struct slot *slot;
	uint32_t length;
	bool signals;

	if (error)
		return error;
	nr_sges = copy_list(wr->sges, wr->nr_sges, UINT32_MAX, sges, &length);
	error = check_send(qp, wr, length);
	if (error)
		return error;
	slot = take_slot(&qp->sends);
	if (unlikely(!slot))
		return fail_full(&qp->sends);
	*slot = (struct slot){ .id = wr->id,
			       .queue = &qp->sends,
			       .length = length,
			       .opcode = wr->opcode,
			       .verdict = judge_target(wr, length) };
	signals = wr->flags & SHUNT_SEND_SIGNALED || qp->signals_all || slot->verdict;
	*to = (struct ibv_send_wr){
		.wr_id = (uintptr_t)slot,
		.next = to + 1,
		.sg_list = sges,
		.num_sge = nr_sges,
		.opcode = device_opcodes[wr->opcode],
		.send_flags = (signals ? IBV_SEND_SIGNALED : 0) |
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
		int error = check_list(queue, wr->sges, wr->nr_sges);
		struct slot *slot;
		uint32_t length;

		if (error)
			return error;
		slot = take_slot(queue);
		if (unlikely(!slot))
			return fail_full(queue);
		*slot = (struct slot){ .id = wr->id, .queue = queue, .opcode = SHUNT_WR_RECV };
		*to = (struct ibv_recv_wr){ .wr_id = (uintptr_t)slot, .sg_list = spare };
		to->num_sge = copy_list(wr->sges, wr->nr_sges, hca->nic.info->max_message, spare,
					&length);
		spare += to->num_sge;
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
