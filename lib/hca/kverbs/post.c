// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Writing work requests into the mapped rings, and telling the kernel's thread of them. */
#include "hca/common/ib/request.h"
#include "hca/kverbs/kverbs.h"

_Static_assert((int)SHUNT_WR_READ == SHUNT_KVERBS_READ &&
		       (int)SHUNT_WR_COMPARE_SWAP == SHUNT_KVERBS_COMPARE_SWAP &&
		       SHUNT_SEND_SIGNALED == SHUNT_KVERBS_SIGNALED &&
		       SHUNT_SEND_INLINE == SHUNT_KVERBS_INLINE &&
		       SHUNT_SEND_FENCE == SHUNT_KVERBS_FENCE &&
		       sizeof(struct nic_sge) == sizeof(struct shunt_kverbs_sge),
	       "opcodes, flags and scatter entries go to the kernel as they are");

/* Each is a full barrier; the last pairs with the kernel's, between its dozing off and its look. */
static void ring_bell(const struct mapped_queue *mapped)
{
	struct shunt_kverbs_bells *bells = mapped->hca->bells;
	uint32_t mark = mapped->layout.mark;

	__atomic_fetch_or(&bells->marks[mark / 64], 1ull << mark % 64, __ATOMIC_SEQ_CST);
	__atomic_fetch_or(&bells->summary, 1ull << mark / 64, __ATOMIC_SEQ_CST);
	if (unlikely(__atomic_load_n(&bells->asleep, __ATOMIC_SEQ_CST)) &&
	    __atomic_exchange_n(&bells->asleep, 0, __ATOMIC_RELAXED))
		services->broker->doorbell(mapped->hca->broker, SHUNT_CONTEXT_HANDLE, 0);
}

static void *entry_at(const struct ring *ring, uint32_t number)
{
	return ring->entries + (size_t)(number & ring->queue.mask) * ring->stride;
}

/* Pairs with the kernel's acquire, before it reads the entries. */
static void publish(const struct ring *ring)
{
	store_release(ring->head, ring->queue.posted);
}

static __force_inline int write_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr)
{
	struct shunt_kverbs_send *entry = entry_at(&qp->sends, qp->sends.queue.posted);
	struct nic_sge sges[SHUNT_KVERBS_MAX_SGE];
	char *payload = (char *)(entry + 1);
	struct slot *slot;
	int count = queue_accept_send(qp->mapped.hca->port.info, &qp->sends.queue, qp->max_inline,
				      qp->connected || qp->error, wr, sges, &slot);

	if (unlikely(count < 0))
		return count;
	*entry = (struct shunt_kverbs_send){
		.opcode = wr->opcode,
		.flags = (wr->flags & ~SHUNT_SEND_MORE) |
			 (qp->signals_all || slot->verdict ? SHUNT_KVERBS_SIGNALED : 0),
		.count = wr->flags & SHUNT_SEND_INLINE ? slot->length : (uint32_t)count,
		.imm = wr->imm,
		.rkey = slot->verdict ? 0 : wr->rkey,
		.remote = slot->verdict ? 0 : wr->remote,
		.operand = wr->operand,
		.compare = wr->compare,
	};
	if (!(wr->flags & SHUNT_SEND_INLINE)) {
		memcpy(payload, sges, count * sizeof(*sges));
		return 0;
	}
	for (int i = 0; i < count; i++)
		payload = mempcpy(payload, (void *)(uintptr_t)sges[i].address, sges[i].length);
	return 0;
}

int post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
	      const struct shunt_send_wr **bad)
{
	bool more_will_come = false;
	int error = 0;

	for (; wr && !(error = write_send(qp, wr)); wr = wr->next)
		more_will_come = wr->flags & SHUNT_SEND_MORE;
	*bad = wr;
	publish(&qp->sends);
	if (unlikely(qp->error))
		cq_flush_later(&qp->sends);
	else if (!more_will_come || error)
		ring_bell(&qp->mapped);
	return error;
}

static int write_recvs(const struct mapped_queue *mapped, struct ring *ring,
		       const struct shunt_recv_wr **chain)
{
	struct queue *queue = &ring->queue;
	int count = 0;

	for (; *chain; *chain = (*chain)->next) {
		struct shunt_kverbs_recv *entry = entry_at(ring, queue->posted);
		struct slot *slot;

		/* It writes the list only once it has a slot, and so an entry that is free. */
		count = queue_accept_recv(mapped->hca->port.info, queue, *chain,
					  (struct nic_sge *)(entry + 1), &slot);
		if (unlikely(count < 0))
			break;
		*entry = (struct shunt_kverbs_recv){ .tag = slot - queue->slots, .count = count };
		if (!queue->qp)
			queue->posted++;
	}
	publish(ring);
	return count < 0 ? count : 0;
}

int post_recv(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
	      const struct shunt_recv_wr **bad)
{
	int error = write_recvs(&qp->mapped, &qp->recvs, &wr);

	*bad = wr;
	if (unlikely(qp->error))
		cq_flush_later(&qp->recvs);
	else
		ring_bell(&qp->mapped);
	return error;
}

int post_srq_recv(struct shunt_hca_srq *srq, const struct shunt_recv_wr *wr,
		  const struct shunt_recv_wr **bad)
{
	const char *name = srq->mapped.hca->port.info->name;
	int error;

	*bad = wr;
	if (unlikely(hca_is_gone(srq->mapped.hca)))
		return nic_fail(-ENODEV, "%s has failed, or was removed", name);
	if (unlikely(READ_ONCE(srq->mapped.shared->fault)))
		return nic_fail(-EIO, "the SRQ has failed, and %s takes no more from it", name);
	error = write_recvs(&srq->mapped, &srq->recvs, bad);
	ring_bell(&srq->mapped);
	return error;
}
