// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Taking a QP through its states. These calls sleep, so its owner makes them and not the thread. */
#include <linux/delay.h>

#include "kverbs.h"

#define MAX_24_BITS 0xffffff
#define MAX_SERVICE_LEVEL 15
#define MAX_TIMER 31
#define MAX_RETRIES 7
#define SELF_STOP_MS 100
/* Not every device tells when a QP has left its SRQ. */
#define LEAVE_SRQ_MS 2

int kverbs_qp_prepare(struct shunt_object *obj, u32 pkey_index)
{
	struct kverbs_port *port = obj->hca_data;
	struct kverbs_queue *queue = obj->data;
	u32 nr_pkeys = ib_port_immutable_read(port->device, port->number)->pkey_tbl_len;
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = port->number,
		.pkey_index = pkey_index,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ |
				   (port->device->attrs.atomic_cap ? IB_ACCESS_REMOTE_ATOMIC : 0),
	};
	int err;

	if (pkey_index >= nr_pkeys)
		return shunt_refuse(obj, -EINVAL, "the port has no P_Key at index %u", pkey_index);
	err = ib_modify_qp(queue->qp, &attr,
			   IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS);
	return err ? shunt_refuse(obj, err, "the device cannot ready a QP") : 0;
}

/* Drivers shift these into their registers unchecked, where a wide one would set other bits. */
static bool is_in_range(const struct shunt_kverbs_qp_command *to,
			const struct shunt_kverbs_limits *limits)
{
	return (to->peer_qpn | to->own_psn | to->peer_psn) <= MAX_24_BITS &&
	       to->service_level <= MAX_SERVICE_LEVEL && to->mtu >= IB_MTU_256 &&
	       to->mtu <= IB_MTU_4096 && (to->timeout | to->rnr_timer) <= MAX_TIMER &&
	       (to->retries | to->rnr_retries) <= MAX_RETRIES &&
	       to->reads_issued <= limits->reads_issued;
}

/*
 * ib_modify_qp() finds the peer's MAC address only for callers in user space. Soft-RoCE would
 * not miss it, but a NIC does. Making an address handle is the one exported way to the same code.
 */
static int find_mac(struct kverbs_queue *queue, struct rdma_ah_attr *route)
{
	struct ib_ah *handle = rdma_create_user_ah(queue->pd->pd, route, NULL);

	if (IS_ERR(handle))
		return PTR_ERR(handle);
	rdma_destroy_ah(handle, RDMA_DESTROY_AH_SLEEPABLE);
	return 0;
}

static int plan_route(struct kverbs_queue *queue, const struct shunt_kverbs_qp_command *to,
		      struct rdma_ah_attr *route)
{
	struct kverbs_port *port = queue->context->port;
	union ib_gid gid;

	route->type = rdma_ah_find_type(port->device, port->number);
	rdma_ah_set_port_num(route, port->number);
	rdma_ah_set_dlid(route, to->peer_lid);
	rdma_ah_set_sl(route, to->service_level);
	memcpy(gid.raw, to->peer_gid, sizeof(gid.raw));
	if (to->is_global)
		rdma_ah_set_grh(route, &gid, 0, to->gid_index, to->hop_limit, to->traffic_class);
	return route->type == RDMA_AH_ATTR_TYPE_ROCE ? find_mac(queue, route) : 0;
}

static int connect(struct shunt_object *obj, const struct shunt_kverbs_qp_command *to)
{
	struct kverbs_queue *queue = obj->data;
	struct kverbs_context *context = queue->context;
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RTR,
		.path_mtu = to->mtu,
		.dest_qp_num = to->peer_qpn,
		.rq_psn = to->peer_psn,
		.sq_psn = to->own_psn,
		.max_dest_rd_atomic = context->limits.reads_served,
		.max_rd_atomic = to->reads_issued,
		.min_rnr_timer = to->rnr_timer,
		.timeout = to->timeout,
		.retry_cnt = to->retries,
		.rnr_retry = to->rnr_retries,
	};
	int err;

	if (queue->connected || queue->stopped)
		return shunt_refuse(obj, -EISCONN, "a QP connects only once; make a new one");
	if (!is_in_range(to, &context->limits))
		return shunt_refuse(obj, -EINVAL, "a field of the connection is out of range");
	err = plan_route(queue, to, &attr.ah_attr);
	if (!err)
		err = ib_modify_qp(queue->qp, &attr,
				   IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN |
					   IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC |
					   IB_QP_MIN_RNR_TIMER);
	attr.qp_state = IB_QPS_RTS;
	if (!err)
		err = ib_modify_qp(queue->qp, &attr,
				   IB_QP_STATE | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
					   IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC);
	if (err)
		return err;
	mutex_lock(&context->lock);
	queue->connected = true;
	mutex_unlock(&context->lock);
	return 0;
}

static bool has_failed(struct kverbs_queue *queue)
{
	struct ib_qp_init_attr made_with;
	struct ib_qp_attr attr;

	return ib_query_qp(queue->qp, &attr, IB_QP_STATE, &made_with) ||
	       attr.qp_state == IB_QPS_ERR;
}

/* Not every device raises an event. */
void kverbs_qp_look_for_failure(struct kverbs_queue *queue)
{
	if (queue->connected && !atomic_read(&queue->halted) && has_failed(queue))
		kverbs_queue_fault(queue, SHUNT_KVERBS_FAULT_DEVICE);
}

static void set_state(struct kverbs_queue *queue, enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };

	/* It fails if the device is dead, and so does no more work, or if memory has run out. */
	ib_modify_qp(queue->qp, &attr, IB_QP_STATE);
}

static void drain_cqs(struct kverbs_queue *queue)
{
	lockdep_assert_held(&queue->context->lock);
	kverbs_cq_drain(queue->send_cq);
	if (queue->recv_cq != queue->send_cq)
		kverbs_cq_drain(queue->recv_cq);
}

void kverbs_qp_reset(struct kverbs_queue *queue)
{
	set_state(queue, IB_QPS_RESET);
	mutex_lock(&queue->context->lock);
	drain_cqs(queue);
	queue->stopped = true;
	mutex_unlock(&queue->context->lock);
}

/* Control calls run one at a time, so no new QP on these CQs can have its address meanwhile. */
void kverbs_qp_destroy(struct kverbs_queue *queue)
{
	struct kverbs_context *context = queue->context;

	mutex_lock(&context->lock);
	context->dying_qp = queue->qp;
	mutex_unlock(&context->lock);
	ib_destroy_qp(queue->qp);
	mutex_lock(&context->lock);
	drain_cqs(queue);
	context->dying_qp = NULL;
	mutex_unlock(&context->lock);
}

/* A device may complete a bad receive before it has told the peer, which stopping it would cut. */
static void await_self_stop(struct kverbs_queue *queue)
{
	unsigned long deadline = jiffies + msecs_to_jiffies(SELF_STOP_MS);

	while (!has_failed(queue) && time_before(jiffies, deadline))
		usleep_range(100, 200);
}

static void stop(struct kverbs_queue *queue)
{
	if (queue->stopped)
		return;
	/* The lock waits out a turn in which the thread is posting. */
	mutex_lock(&queue->context->lock);
	atomic_set(&queue->halted, 1);
	mutex_unlock(&queue->context->lock);
	if (READ_ONCE(queue->has_error))
		await_self_stop(queue);
	set_state(queue, IB_QPS_ERR);
	/* A shared receive that was being filled comes back only as the device's own completion. */
	if (queue->its_srq && queue->connected)
		wait_for_completion_timeout(&queue->left_srq, msecs_to_jiffies(LEAVE_SRQ_MS) + 1);
	/* Only a reset waits for work in flight, but some drivers drop completions at it. */
	mutex_lock(&queue->context->lock);
	drain_cqs(queue);
	mutex_unlock(&queue->context->lock);
	kverbs_qp_reset(queue);
}

int kverbs_qp_command(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct shunt_kverbs_qp_command command;
	int err = shunt_blob_get(obj, in, &command, sizeof(command), sizeof(command.command));

	if (err)
		return err;
	if (memchr_inv(command.reserved, 0, sizeof(command.reserved)))
		return shunt_refuse(obj, -EINVAL, "a reserved field is set");
	if (command.command == SHUNT_KVERBS_CONNECT)
		return connect(obj, &command);
	if (command.command != SHUNT_KVERBS_STOP)
		return shunt_refuse(obj, -EINVAL, "there is no command %u", command.command);
	stop(obj->data);
	return 0;
}
