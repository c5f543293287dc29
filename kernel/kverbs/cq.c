// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Carrying the device's completions into the mapped CQ.
 *
 * The CQ comes from ib_create_cq(): one from ib_alloc_cq() would call through its work ids.
 */
#include <linux/log2.h>

#include "kverbs.h"

#define CQS_PER_TURN 2

static void tell_sleeper(struct kverbs_cq *cq)
{
	/* Pairs with the owner's, between its arming and its last look. */
	smp_mb();
	if (READ_ONCE(cq->shared->armed) && xchg(&cq->shared->armed, 0))
		shunt_cq_event(cq->obj);
}

void kverbs_cq_alert(struct kverbs_cq *cq)
{
	/* Pairs with the owner's clearing of it, which comes before it reads the faults. */
	smp_store_release(&cq->shared->alerted, 1);
	tell_sleeper(cq);
}

static void overrun(struct kverbs_cq *cq)
{
	WRITE_ONCE(cq->overrun, true);
	WRITE_ONCE(cq->shared->overrun, 1);
	kverbs_cq_alert(cq);
}

static void on_event(struct ib_event *event, void *cq)
{
	if (event->event == IB_EVENT_CQ_ERR)
		overrun(cq);
}

static void heat(struct kverbs_cq *cq)
{
	struct kverbs_context *context = cq->context;
	unsigned long flags;

	spin_lock_irqsave(&context->hot_lock, flags);
	if (!cq->dying && list_empty(&cq->hot_node))
		list_add_tail(&cq->hot_node, &context->hot_cqs);
	spin_unlock_irqrestore(&context->hot_lock, flags);
}

/* Soft-RoCE may hold the CQ's own lock here, so this neither polls nor arms. */
static void on_completion(struct ib_cq *device_cq, void *arg)
{
	struct kverbs_cq *cq = arg;

	heat(cq);
	kverbs_poller_wake(cq->context);
}

static void cool(struct kverbs_cq *cq)
{
	spin_lock_irq(&cq->context->hot_lock);
	list_del_init(&cq->hot_node);
	spin_unlock_irq(&cq->context->hot_lock);
	if (!READ_ONCE(cq->overrun) &&
	    ib_req_notify_cq(cq->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0)
		heat(cq);
}

static enum ib_wc_status note_failure(struct kverbs_queue *queue, const struct ib_wc *wc)
{
	enum ib_wc_status status = wc->status;

	/* Devices differ in what they call a key that was never made valid. */
	if ((wc->wr_id & ID_POISONED) && status == IB_WC_LOC_QP_OP_ERR)
		status = IB_WC_LOC_PROT_ERR;
	if (status != IB_WC_WR_FLUSH_ERR && !queue->has_error) {
		WRITE_ONCE(queue->has_error, true);
		WRITE_ONCE(queue->shared->error_was_recv, !!(wc->wr_id & ID_RECV));
		WRITE_ONCE(queue->shared->first_error, status);
	}
	kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_DEVICE);
	return status;
}

/*
 * A reset can fail, and on Soft-RoCE it can overtake a packet that another CPU is handling. So a
 * completion may come after its QP was stopped, and even point to one that has been freed.
 */
static bool is_late(const struct kverbs_context *context, const struct ib_wc *wc)
{
	return wc->qp == context->dying_qp || ((struct kverbs_queue *)wc->qp->qp_context)->stopped;
}

static struct shunt_kverbs_wc translate(const struct ib_wc *wc)
{
	struct kverbs_queue *queue = wc->qp->qp_context;
	struct shunt_kverbs_wc entry = { .cookie = queue->cookie, .number = (u32)wc->wr_id };
	bool is_recv = wc->wr_id & ID_RECV;

	(is_recv ? &queue->recvs : &queue->sends)->completed = entry.number + 1;
	if (is_recv)
		entry.flags = SHUNT_KVERBS_WC_RECV;
	/* The device leaves most fields as they were, so only those that are valid go out. */
	if (wc->status != IB_WC_SUCCESS) {
		entry.status = note_failure(queue, wc);
	} else if (is_recv) {
		entry.length = wc->byte_len;
		if (wc->opcode == IB_WC_RECV_RDMA_WITH_IMM)
			entry.flags |= SHUNT_KVERBS_WC_WRITE;
		if (wc->wc_flags & IB_WC_WITH_IMM) {
			entry.flags |= SHUNT_KVERBS_WC_IMM;
			entry.imm = be32_to_cpu(wc->ex.imm_data);
		}
	}
	return entry;
}

/* Returns how many the device gave. */
static int reap(struct kverbs_cq *cq)
{
	struct ib_wc *found = cq->context->completions;
	u32 mask = cq->out.ring.mask, tail;
	int i, count;

	if (READ_ONCE(cq->overrun))
		return 0;
	count = ib_poll_cq(cq->cq, BATCH, found);
	if (!count)
		return 0;
	/* Pairs with the owner's release of the entries that it has read. */
	tail = smp_load_acquire(&cq->shared->tail);
	/* What the device gives after it has overrun may follow a gap. */
	for (i = 0; i < count && !READ_ONCE(cq->overrun); i++) {
		if (unlikely(is_late(cq->context, &found[i])))
			continue;
		if (cq->head - tail > mask)
			break;
		cq->entries[cq->head++ & mask] = translate(&found[i]);
	}
	/* Pairs with the owner's acquire, before it reads the entries. */
	smp_store_release(&cq->shared->head, cq->head);
	if (i == count)
		tell_sleeper(cq);
	else
		overrun(cq);
	return i;
}

void kverbs_cq_drain(struct kverbs_cq *cq)
{
	int taken, count = BATCH;

	/* Other QPs may go on adding to it, but what it held at the start is out by then. */
	for (taken = 0; taken <= cq->cq->cqe && count == BATCH; taken += count) {
		count = reap(cq);
		cond_resched();
	}
}

static struct kverbs_cq *next_hot(struct kverbs_context *context)
{
	struct kverbs_cq *cq;

	spin_lock_irq(&context->hot_lock);
	cq = list_first_entry_or_null(&context->hot_cqs, struct kverbs_cq, hot_node);
	if (cq)
		list_move_tail(&cq->hot_node, &context->hot_cqs);
	spin_unlock_irq(&context->hot_lock);
	return cq;
}

bool kverbs_cqs_poll(struct kverbs_context *context, u64 now)
{
	struct kverbs_cq *cq;
	bool worked = false;
	int i;

	for (i = 0; i < CQS_PER_TURN && (cq = next_hot(context)); i++) {
		if (reap(cq)) {
			cq->last_work_ns = now;
			worked = true;
		} else if (kverbs_has_cooled(cq->last_work_ns, now)) {
			cool(cq);
		}
	}
	return worked;
}

static int map_ring(struct shunt_object *obj, u32 depth)
{
	struct kverbs_cq *cq = obj->data;
	u32 count = roundup_pow_of_two(depth);
	void *area;
	int err;

	cq->out.ring.start = RINGS_START;
	cq->out.ring.mask = count - 1;
	cq->out.ring.stride = sizeof(*cq->entries);
	cq->out.area.length = PAGE_ALIGN(RINGS_START + count * sizeof(*cq->entries));
	err = shunt_map_alloc(obj, cq->out.area.length, SHUNT_MAP_KEEP_CONTENTS, &area,
			      &cq->out.area.offset);
	if (err)
		return err;
	cq->shared = area;
	cq->entries = area + RINGS_START;
	return 0;
}

int kverbs_cq_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct kverbs_context *context = context_of(obj);
	struct ib_cq_init_attr wanted = {};
	struct kverbs_cq *cq = obj->data;
	struct shunt_kverbs_cq_in attr;
	int err = shunt_blob_get(obj, in, &attr, sizeof(attr), sizeof(attr));

	if (err)
		return err;
	if (!attr.depth || attr.depth > context->limits.cq_depth || attr.reserved)
		return shunt_refuse(
			obj, -EINVAL,
			"the CQ's depth of %u is not from 1 to %u, or a reserved field is set",
			attr.depth, context->limits.cq_depth);
	err = map_ring(obj, attr.depth);
	if (!err)
		err = kverbs_charge(obj, kverbs_cq_cost(attr.depth), &cq->charged);
	if (err)
		return err;
	cq->obj = obj;
	cq->context = context;
	INIT_LIST_HEAD(&cq->hot_node);
	wanted.cqe = attr.depth;
	cq->cq = ib_create_cq(context->port->device, on_completion, on_event, cq, &wanted);
	if (IS_ERR(cq->cq)) {
		kverbs_uncharge(context, cq->charged);
		return shunt_refuse(obj, PTR_ERR(cq->cq), "the device cannot make a CQ of depth %u",
				    attr.depth);
	}
	cool(cq);
	return 0;
}

void kverbs_cq_destroy(struct kverbs_cq *cq)
{
	struct kverbs_context *context = cq->context;

	mutex_lock(&context->lock);
	spin_lock_irq(&context->hot_lock);
	cq->dying = true;
	list_del_init(&cq->hot_node);
	spin_unlock_irq(&context->hot_lock);
	mutex_unlock(&context->lock);
	ib_destroy_cq(cq->cq);
	kverbs_uncharge(context, cq->charged);
}
