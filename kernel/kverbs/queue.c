// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making and destroying QPs and SRQs, with their mapped rings. */
#include <linux/log2.h>

#include "kverbs.h"

#define ENTRY_ALIGNMENT 32

void kverbs_queue_fault(struct kverbs_queue *queue, enum shunt_kverbs_fault fault)
{
	if (atomic_xchg(&queue->halted, 1))
		return;
	WRITE_ONCE(queue->shared->fault, fault);
	if (!queue->send_cq)
		return;
	kverbs_cq_alert(queue->send_cq);
	kverbs_cq_alert(queue->recv_cq);
}

static void on_event(struct ib_event *event, void *arg)
{
	struct kverbs_queue *queue = arg;

	switch (event->event) {
	case IB_EVENT_QP_LAST_WQE_REACHED:
		complete(&queue->left_srq);
		fallthrough;
	case IB_EVENT_QP_FATAL:
	case IB_EVENT_QP_REQ_ERR:
	case IB_EVENT_QP_ACCESS_ERR:
	case IB_EVENT_SRQ_ERR:
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_DEVICE);
		break;
	default:
		break;
	}
}

static int check_range(struct shunt_object *obj, const char *name, u32 value, u32 least, u32 most)
{
	if (value >= least && value <= most)
		return 0;
	return shunt_refuse(obj, -EINVAL, "%s is %u, and must be from %u to %u", name, value, least,
			    most);
}

static int check_srq(struct shunt_object *obj, const struct shunt_kverbs_queue_in *attr)
{
	const struct shunt_kverbs_limits *limits = &context_of(obj)->limits;

	if (!limits->srq_depth)
		return shunt_refuse(obj, -EOPNOTSUPP, "the device has no shared receive queues");
	if (attr->send_depth || attr->send_sge || attr->inline_bytes || attr->pkey_index)
		return shunt_refuse(obj, -EINVAL, "an SRQ has only a depth and a width");
	return check_range(obj, "the SRQ's depth", attr->recv_depth, 1, limits->srq_depth) ?:
		       check_range(obj, "max_sge", attr->recv_sge, 1, limits->srq_sge);
}

static int check_qp(struct shunt_object *obj, const struct shunt_kverbs_queue_in *attr)
{
	const struct shunt_kverbs_limits *limits = &context_of(obj)->limits;
	u32 own = !obj->srq;
	int err;

	/* Soft-RoCE looks a shared receive's key up in the QP's PD, and we in the SRQ's. */
	if (obj->srq && obj->srq->pd != obj->pd)
		return shunt_refuse(obj, -EINVAL, "a QP and its SRQ must be in the same PD");
	err = check_range(obj, "send_depth", attr->send_depth, 1, limits->qp_depth);
	if (!err)
		err = check_range(obj, "max_send_sge", attr->send_sge, 1, limits->sge);
	if (!err)
		err = check_range(obj, "max_inline", attr->inline_bytes, 0, limits->inline_bytes);
	if (!err)
		err = check_range(obj, "recv_depth", attr->recv_depth, own, own * limits->qp_depth);
	if (!err)
		err = check_range(obj, "max_recv_sge", attr->recv_sge, own, own * limits->sge);
	return err;
}

/* Returns where the next ring can start. */
static u32 lay_out(struct shunt_kverbs_ring *ring, u32 start, u32 depth, u32 entry_bytes)
{
	if (!depth)
		return start;
	ring->start = start;
	ring->mask = roundup_pow_of_two(depth) - 1;
	ring->stride = ALIGN(entry_bytes, ENTRY_ALIGNMENT);
	return start + (ring->mask + 1) * ring->stride;
}

static struct kverbs_ring ring_at(const void *area, const struct shunt_kverbs_ring *layout,
				  const u32 *head, u32 depth, u32 max_sge)
{
	return (struct kverbs_ring){
		.head = head,
		.entries = area + layout->start,
		.mask = layout->mask,
		.stride = layout->stride,
		.depth = depth,
		.max_sge = max_sge,
	};
}

static int map_rings(struct shunt_object *obj, const struct shunt_kverbs_queue_in *attr)
{
	const u32 sge = sizeof(struct shunt_kverbs_sge);
	u32 payload = max(attr->send_sge * sge, attr->inline_bytes), end;
	struct kverbs_queue *queue = obj->data;
	struct shunt_kverbs_queue_out *out = &queue->out;
	void *area;
	int err;

	end = lay_out(&out->sends, RINGS_START, attr->send_depth,
		      sizeof(struct shunt_kverbs_send) + payload);
	end = lay_out(&out->recvs, end, attr->recv_depth,
		      sizeof(struct shunt_kverbs_recv) + attr->recv_sge * sge);
	out->area.length = PAGE_ALIGN(end);
	err = shunt_map_alloc(obj, out->area.length, 0, &area, &out->area.offset);
	if (err)
		return err;
	queue->shared = area;
	queue->sends = ring_at(area, &out->sends, &queue->shared->send_head, attr->send_depth,
			       attr->send_sge);
	queue->recvs = ring_at(area, &out->recvs, &queue->shared->recv_head, attr->recv_depth,
			       attr->recv_sge);
	return 0;
}

static int create_srq(struct shunt_object *obj, const struct shunt_kverbs_queue_in *attr)
{
	struct kverbs_queue *queue = obj->data;
	struct ib_srq_init_attr wanted = {
		.event_handler = on_event,
		.srq_context = queue,
		.attr = { .max_wr = attr->recv_depth, .max_sge = attr->recv_sge },
		.srq_type = IB_SRQT_BASIC,
	};
	struct ib_srq *srq = ib_create_srq(queue->pd->pd, &wanted);

	if (IS_ERR(srq))
		return shunt_refuse(obj, PTR_ERR(srq),
				    "the device cannot make an SRQ of this depth and width");
	queue->srq = srq;
	return 0;
}

static int create_qp(struct shunt_object *obj, const struct shunt_kverbs_queue_in *attr)
{
	struct kverbs_queue *queue = obj->data;
	struct ib_qp_init_attr wanted = {
		.event_handler = on_event,
		.qp_context = queue,
		.cap = { .max_send_wr = attr->send_depth,
			 .max_recv_wr = attr->recv_depth,
			 .max_send_sge = attr->send_sge,
			 .max_recv_sge = attr->recv_sge,
			 .max_inline_data = attr->inline_bytes },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_qp *qp;

	queue->send_cq = obj->send_cq->data;
	queue->recv_cq = obj->recv_cq->data;
	if (READ_ONCE(queue->send_cq->overrun) || READ_ONCE(queue->recv_cq->overrun))
		return shunt_refuse(obj, -EOVERFLOW, "the QP's CQ has overrun; make a new one");
	queue->its_srq = obj->srq ? obj->srq->data : NULL;
	queue->cookie = attr->cookie;
	queue->max_inline = attr->inline_bytes;
	wanted.send_cq = queue->send_cq->cq;
	wanted.recv_cq = queue->recv_cq->cq;
	wanted.srq = obj->srq ? queue->its_srq->srq : NULL;
	qp = ib_create_qp(queue->pd->pd, &wanted);
	if (IS_ERR(qp))
		return shunt_refuse(obj, PTR_ERR(qp),
				    "the device cannot make a QP of this depth and width");
	queue->qp = qp;
	queue->out.qpn = qp->qp_num;
	return kverbs_qp_prepare(obj, attr->pkey_index);
}

static void destroy_on_device(struct kverbs_queue *queue)
{
	if (queue->qp)
		kverbs_qp_destroy(queue);
	if (queue->srq)
		ib_destroy_srq(queue->srq);
	kverbs_uncharge(queue->context, queue->charged);
}

/* From here on the thread can find it. */
static int publish(struct kverbs_queue *queue)
{
	struct kverbs_context *context = queue->context;
	int err;

	mutex_lock(&context->lock);
	err = xa_alloc(&context->queues, &queue->index, queue, xa_limit_31b, GFP_KERNEL);
	context->index_limit = max(context->index_limit, queue->index + 1);
	mutex_unlock(&context->lock);
	queue->out.mark = queue->index % SHUNT_KVERBS_MARKS;
	return err;
}

int kverbs_queue_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	bool is_qp = obj->kind == SHUNT_OBJECT_QP;
	struct kverbs_queue *queue = obj->data;
	struct shunt_kverbs_queue_in attr;
	int err = shunt_blob_get(obj, in, &attr, sizeof(attr), sizeof(attr));

	queue->context = context_of(obj);
	queue->pd = obj->pd->data;
	init_completion(&queue->left_srq);
	if (!err)
		err = is_qp ? check_qp(obj, &attr) : check_srq(obj, &attr);
	if (!err)
		err = map_rings(obj, &attr);
	if (!err)
		err = kverbs_charge(obj, kverbs_queue_cost(&attr), &queue->charged);
	if (!err)
		err = is_qp ? create_qp(obj, &attr) : create_srq(obj, &attr);
	if (!err)
		err = publish(queue);
	if (err)
		destroy_on_device(queue);
	return err;
}

void kverbs_queue_destroy(struct kverbs_queue *queue)
{
	struct kverbs_context *context = queue->context;

	mutex_lock(&context->lock);
	atomic_set(&queue->halted, 1);
	xa_erase(&context->queues, queue->index);
	mutex_unlock(&context->lock);
	if (queue->qp && !queue->stopped)
		kverbs_qp_reset(queue);
	destroy_on_device(queue);
}
