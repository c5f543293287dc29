// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * From mapped entries to the device's work requests.
 *
 * The owner may be rewriting an entry at any moment, so each byte of it is read once. An entry
 * that no plug-in would write halts its queue. One with a bad key, which a program can cause, is
 * posted with the PD's poison in its place: the device then fails it in its turn, at both ends.
 */
#include <linux/nospec.h>

#include "kverbs.h"

#define KNOWN_FLAGS (SHUNT_KVERBS_SIGNALED | SHUNT_KVERBS_INLINE | SHUNT_KVERBS_FENCE)
#define ATOMIC_BYTES 8

/* Above all, none that registers or invalidates memory. */
static const enum ib_wr_opcode opcodes[] = {
	[SHUNT_KVERBS_SEND] = IB_WR_SEND,
	[SHUNT_KVERBS_SEND_IMM] = IB_WR_SEND_WITH_IMM,
	[SHUNT_KVERBS_WRITE] = IB_WR_RDMA_WRITE,
	[SHUNT_KVERBS_WRITE_IMM] = IB_WR_RDMA_WRITE_WITH_IMM,
	[SHUNT_KVERBS_READ] = IB_WR_RDMA_READ,
	[SHUNT_KVERBS_FETCH_ADD] = IB_WR_ATOMIC_FETCH_AND_ADD,
	[SHUNT_KVERBS_COMPARE_SWAP] = IB_WR_ATOMIC_CMP_AND_SWP,
};

/* A scatter list that has been checked. */
struct list {
	int count;
	u64 length;
	u64 id_flags;
};

static void copy_once(void *to, const void *shared, size_t size)
{
	memcpy(to, shared, size);
	/* Or the compiler could read the original in place of the copy. */
	barrier_data(to);
}

static const void *next_entry(const struct kverbs_ring *ring)
{
	return ring->entries + (ring->taken & ring->mask) * ring->stride;
}

static bool take_list(struct kverbs_queue *queue, const struct kverbs_ring *ring,
		      const struct shunt_kverbs_sge *shared, u32 count, bool writing,
		      struct ib_sge *sges, struct list *list)
{
	u32 i;

	if (count > ring->max_sge)
		return false;
	count = array_index_nospec(count, SHUNT_KVERBS_MAX_SGE + 1);
	for (i = 0; i < count; i++) {
		struct ib_sge *sge = &sges[list->count];

		sge->addr = READ_ONCE(shared[i].address);
		sge->length = READ_ONCE(shared[i].length);
		sge->lkey = READ_ONCE(shared[i].lkey);
		/* Some devices take an empty entry for 2 GiB. */
		if (!sge->length)
			continue;
		if (!kverbs_pd_allows(queue->pd, sge, writing))
			list->id_flags = ID_POISONED;
		list->length += sge->length;
		list->count++;
	}
	if (list->id_flags) {
		sges[0] =
			(struct ib_sge){ .length = list->length, .lkey = queue->pd->poison->lkey };
		list->count = 1;
	}
	return list->length <= queue->context->limits.message_bytes;
}

/* The driver reads inline data through the entry's address, so that is never the user's. */
static bool take_inline(struct kverbs_queue *queue, const void *shared, u32 length,
			struct kverbs_request *request, struct list *list)
{
	if (length > queue->max_inline)
		return false;
	length = array_index_nospec(length, SHUNT_KVERBS_MAX_INLINE + 1);
	copy_once(request->inline_data, shared, length);
	request->sges[0] = (struct ib_sge){ .addr = (uintptr_t)request->inline_data,
					    .length = length,
					    .lkey = queue->pd->poison->lkey };
	list->count = length ? 1 : 0;
	return true;
}

static bool set_target(struct kverbs_queue *queue, const struct shunt_kverbs_send *entry,
		       const struct list *list, struct kverbs_request *request)
{
	bool adds = entry->opcode == SHUNT_KVERBS_FETCH_ADD;

	if (entry->opcode <= SHUNT_KVERBS_READ) {
		request->rdma.remote_addr = entry->remote;
		request->rdma.rkey = entry->rkey;
		return true;
	}
	request->atomic.remote_addr = entry->remote;
	request->atomic.rkey = entry->rkey;
	request->atomic.compare_add = adds ? entry->operand : entry->compare;
	request->atomic.swap = entry->operand;
	return queue->context->limits.has_atomics && list->count == 1 &&
	       list->length == ATOMIC_BYTES && IS_ALIGNED(entry->remote, ATOMIC_BYTES);
}

static int send_flags_of(u16 flags, const struct list *list)
{
	return (flags & SHUNT_KVERBS_SIGNALED ? IB_SEND_SIGNALED : 0) |
	       (flags & SHUNT_KVERBS_FENCE ? IB_SEND_FENCE : 0) |
	       (flags & SHUNT_KVERBS_INLINE && list->count ? IB_SEND_INLINE : 0);
}

static bool take_send(struct kverbs_queue *queue, struct kverbs_request *request)
{
	const struct shunt_kverbs_send *shared = next_entry(&queue->sends);
	struct shunt_kverbs_send entry;
	struct list list = {};
	bool is_inline, fetches, ok;

	copy_once(&entry, shared, sizeof(entry));
	if (entry.opcode >= ARRAY_SIZE(opcodes) || (entry.flags & ~KNOWN_FLAGS))
		return false;
	is_inline = entry.flags & SHUNT_KVERBS_INLINE;
	fetches = entry.opcode >= SHUNT_KVERBS_READ;
	if (is_inline)
		ok = !fetches && take_inline(queue, shared + 1, entry.count, request, &list);
	else
		ok = take_list(queue, &queue->sends, (const void *)(shared + 1), entry.count,
			       fetches, request->sges, &list);
	/* The largest member, so that nothing is left of the last request. */
	request->atomic = (struct ib_atomic_wr){};
	request->send = (struct ib_send_wr){
		.wr_id = queue->sends.taken++ | list.id_flags,
		.sg_list = request->sges,
		.num_sge = list.count,
		.opcode = opcodes[array_index_nospec(entry.opcode, ARRAY_SIZE(opcodes))],
		.send_flags = send_flags_of(entry.flags, &list),
		.ex.imm_data = cpu_to_be32(entry.imm),
	};
	return ok && set_target(queue, &entry, &list, request);
}

static bool take_recv(struct kverbs_queue *queue, struct kverbs_request *request)
{
	const struct shunt_kverbs_recv *shared = next_entry(&queue->recvs);
	u32 number = queue->recvs.taken++;
	struct list list = {};

	if (queue->srq) {
		number = READ_ONCE(shared->tag);
		if (number >= queue->recvs.depth)
			return false;
	}
	if (!take_list(queue, &queue->recvs, (const void *)(shared + 1), READ_ONCE(shared->count),
		       true, request->sges, &list))
		return false;
	request->recv = (struct ib_recv_wr){ .wr_id = number | ID_RECV | list.id_flags,
					     .sg_list = request->sges,
					     .num_sge = list.count };
	return true;
}

/* How many to take now. The device's own queue may be no deeper, and must never be found full. */
static u32 count_waiting(struct kverbs_queue *queue, const struct kverbs_ring *ring)
{
	/* Pairs with the owner's release of the entries. */
	u32 waiting = smp_load_acquire(ring->head) - ring->taken;
	/* An SRQ's receives complete in any order; there the driver refuses the one too many. */
	u32 in_flight = queue->srq ? 0 : ring->taken - ring->completed;

	if (!waiting || atomic_read(&queue->halted))
		return 0;
	if ((u64)waiting + in_flight <= ring->depth)
		return min_t(u32, waiting, BATCH);
	kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_MALFORMED);
	return 0;
}

/* These two return whether the batch was full. */
static bool post_sends(struct kverbs_queue *queue, struct kverbs_request *batch)
{
	u32 i, count = count_waiting(queue, &queue->sends);

	for (i = 0; i < count && queue->connected && take_send(queue, &batch[i]); i++)
		if (i)
			batch[i - 1].send.next = &batch[i].send;
	if (i && ib_post_send(queue->qp, &batch->send, NULL))
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_REFUSED);
	if (i < count)
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_MALFORMED);
	return i == BATCH;
}

static bool post_recvs(struct kverbs_queue *queue, struct kverbs_request *batch)
{
	u32 i, count;

	if (!queue->recvs.depth)
		return false;
	count = count_waiting(queue, &queue->recvs);
	for (i = 0; i < count && take_recv(queue, &batch[i]); i++)
		if (i)
			batch[i - 1].recv.next = &batch[i].recv;
	if (i && (queue->srq ? ib_post_srq_recv(queue->srq, &batch->recv, NULL) :
			       ib_post_recv(queue->qp, &batch->recv, NULL)))
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_REFUSED);
	if (i < count)
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_MALFORMED);
	return i == BATCH;
}

bool kverbs_queue_post(struct kverbs_queue *queue, struct kverbs_request *batch)
{
	bool has_more;

	if (queue->srq)
		return post_recvs(queue, batch);
	if (READ_ONCE(queue->send_cq->overrun) || READ_ONCE(queue->recv_cq->overrun))
		return false;
	/* Receives first, since a send may be what tells the peer of them. */
	has_more = post_recvs(queue->its_srq ?: queue, batch);
	return post_sends(queue, batch) || has_more;
}
