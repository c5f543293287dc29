// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Creating, connecting and destroying QPs and SRQs. */
#include "hca/common/ib_address.h"
#include "hca/kverbs/kverbs.h"

static int mapped_create(struct mapped_queue *mapped, const struct shunt_broker_object *object,
			 struct shunt_kverbs_queue_in *in)
{
	int error = services->broker->create(mapped->hca->broker, object, BLOB(*in),
					     BLOB(mapped->layout), &mapped->handle);

	return error ?: hca_map(mapped->hca, &mapped->layout.area, &mapped->shared);
}

static void mapped_destroy(struct mapped_queue *mapped)
{
	services->broker->unmap(mapped->hca->broker, mapped->shared, mapped->layout.area.length);
	if (mapped->handle)
		services->broker->destroy(mapped->hca->broker, mapped->handle);
}

/* The kernel rounds a ring up as queue_init() does the slots, so one mask serves for both. */
static int ring_init(struct ring *ring, const struct mapped_queue *mapped, bool sends,
		     uint32_t depth, uint32_t max_sge)
{
	const struct shunt_kverbs_ring *layout =
		sends ? &mapped->layout.sends : &mapped->layout.recvs;

	ring->entries = (char *)mapped->shared + layout->start;
	ring->stride = layout->stride;
	ring->head = sends ? &mapped->shared->send_head : &mapped->shared->recv_head;
	list_init(&ring->flushing);
	return queue_init(&ring->queue, depth, max_sge);
}

static int set_up_qp(struct shunt_hca_work_qp *qp, struct shunt_hca_pd *pd,
		     const struct shunt_hca_qp_attr *attr)
{
	struct shunt_hca *hca = pd->hca;
	const struct shunt_broker_object object = {
		.kind = SHUNT_OBJECT_QP,
		.pd = pd->handle,
		.send_cq = attr->send_cq->handle,
		.recv_cq = attr->recv_cq->handle,
		.srq = attr->srq ? attr->srq->mapped.handle : 0,
	};
	struct shunt_kverbs_queue_in in = {
		.cookie = (uintptr_t)qp,
		.send_depth = attr->send_depth,
		.recv_depth = attr->srq ? 0 : attr->recv_depth,
		.send_sge = attr->max_send_sge,
		.recv_sge = attr->srq ? 0 : attr->max_recv_sge,
		.inline_bytes = attr->max_inline,
	};
	int error = ib_port_refresh(&hca->port);

	in.pkey_index = hca->port.pkey_index;
	if (!error)
		error = mapped_create(&qp->mapped, &object, &in);
	if (!error)
		error = ring_init(&qp->sends, &qp->mapped, true, in.send_depth, in.send_sge);
	if (!error)
		error = ring_init(&qp->recvs, &qp->mapped, false, in.recv_depth, in.recv_sge);
	return error ?:
		       ib_endpoint_init(&hca->port, qp->mapped.layout.qpn,
					hca->described.limits.reads_served, &qp->own);
}

static void qp_free(struct shunt_hca_work_qp *qp)
{
	mapped_destroy(&qp->mapped);
	free(qp->sends.queue.slots);
	free(qp->recvs.queue.slots);
	free(qp);
}

int qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
	      struct shunt_hca_work_qp **result)
{
	struct shunt_hca_work_qp *qp = malloc(sizeof(*qp));
	int error;

	if (!qp)
		return nic_fail(-ENOMEM, "no memory for a QP");
	*qp = (struct shunt_hca_work_qp){
		.mapped.hca = pd->hca,
		.sends.queue = { .qp = qp, .cq = attr->send_cq },
		.recvs.queue = { .qp = qp, .cq = attr->recv_cq },
		.srq = attr->srq,
		.user = attr->user,
		.max_inline = attr->max_inline,
		.signals_all = attr->flags & SHUNT_QP_SIGNAL_ALL,
	};
	error = set_up_qp(qp, pd, attr);
	if (error) {
		qp_free(qp);
		return error;
	}
	list_add_tail(&qp->sends.queue.by_number, &attr->send_cq->queues);
	list_add_tail(&qp->recvs.queue.by_number, &attr->recv_cq->queues);
	*result = qp;
	return 0;
}

static void leave_cq(struct ring *ring)
{
	cq_forget(ring->queue.cq, ring->queue.qp);
	list_del(&ring->flushing);
	list_del(&ring->queue.by_number);
}

void qp_destroy(struct shunt_hca_work_qp *qp)
{
	/* No completion may outlive the QP that it points to. */
	qp_abort(qp);
	leave_cq(&qp->sends);
	leave_cq(&qp->recvs);
	qp_free(qp);
}

void qp_address(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address)
{
	ib_address_encode(&qp->own.address, address);
}

static int take_route(struct shunt_hca_work_qp *qp, const struct ib_route *route)
{
	const struct shunt_hca *hca = qp->mapped.hca;
	const struct nic_options *options = &hca->port.options;
	struct shunt_kverbs_qp_command command = {
		.command = SHUNT_KVERBS_CONNECT,
		.peer_qpn = route->peer.qpn,
		.own_psn = qp->own.address.psn,
		.peer_psn = route->peer.psn,
		.peer_lid = route->peer.lid,
		.is_global = route->is_global,
		.gid_index = qp->own.gid.index,
		.hop_limit = IB_HOP_LIMIT,
		.traffic_class = options->tc,
		.service_level = options->sl,
		.mtu = route->mtu,
		.timeout = options->timeout,
		.retries = options->retries,
		.rnr_timer = IB_RNR_TIMER,
		.rnr_retries = IB_RNR_FOR_EVER,
		.reads_issued =
			min_u64(hca->described.limits.reads_issued, route->peer.max_reads ?: 1),
	};
	int error;

	memcpy(command.peer_gid, route->peer.gid, sizeof(command.peer_gid));
	error = services->broker->ci_data_in(hca->broker, qp->mapped.handle, BLOB(command));
	return error ? ib_route_fail_errno(&hca->port, &qp->own, route, error) : 0;
}

int qp_connect(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address)
{
	struct shunt_hca *hca = qp->mapped.hca;
	struct ib_route route;
	int error = qp->error ? qp_status(qp) : hca_describe_again(hca);

	if (!error)
		error = ib_route_plan(&hca->port, &qp->own, address, &route);
	if (!error)
		error = take_route(qp, &route);
	qp->connected = !error;
	return error;
}

int srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
	       struct shunt_hca_srq **result)
{
	const struct shunt_broker_object object = { .kind = SHUNT_OBJECT_SRQ, .pd = pd->handle };
	struct shunt_kverbs_queue_in in = { .recv_depth = depth, .recv_sge = max_sge };
	struct shunt_hca_srq *srq = malloc(sizeof(*srq));
	int error;

	if (!srq)
		return nic_fail(-ENOMEM, "no memory for an SRQ");
	*srq = (struct shunt_hca_srq){ .mapped.hca = pd->hca };
	error = mapped_create(&srq->mapped, &object, &in);
	if (!error)
		error = ring_init(&srq->recvs, &srq->mapped, false, depth, max_sge);
	if (error) {
		srq_destroy(srq);
		return error;
	}
	for (uint32_t i = 1; i < depth; i++)
		srq->recvs.queue.slots[i - 1].next_free = &srq->recvs.queue.slots[i];
	srq->recvs.queue.free = srq->recvs.queue.slots;
	*result = srq;
	return 0;
}

void srq_destroy(struct shunt_hca_srq *srq)
{
	mapped_destroy(&srq->mapped);
	free(srq->recvs.queue.slots);
	free(srq);
}
