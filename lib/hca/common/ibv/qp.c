// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Creating, connecting and destroying QPs and SRQs. */
#include <stdlib.h>

#include "hca/common/ib_address.h"
#include "hca/common/ibv/queues.h"

static int create_on_device(struct shunt_hca_work_qp *qp, struct ibv_pd *domain,
			    const struct shunt_hca_qp_attr *attr)
{
	struct ibv_qp_init_attr wanted = {
		.qp_context = qp,
		.send_cq = attr->send_cq->cq,
		.recv_cq = attr->recv_cq->cq,
		.srq = attr->srq ? attr->srq->srq : NULL,
		.cap = { .max_send_wr = attr->send_depth,
			 .max_recv_wr = qp->recvs.depth,
			 .max_send_sge = attr->max_send_sge,
			 .max_recv_sge = attr->srq ? 0 : attr->max_recv_sge,
			 .max_inline_data = attr->max_inline },
		.qp_type = IBV_QPT_RC,
	};

	if (attr->send_cq->overrun || attr->recv_cq->overrun)
		return nic_fail(-EOVERFLOW, "the QP's CQ has overrun; make a new one");
	qp->qp = qp->hca->bans_data_in_cqes ? create_qp_without_data_in_cqes(domain, &wanted) :
					      ibv_create_qp(domain, &wanted);
	if (!qp->qp)
		return nic_fail_pinning(nic_errno(), "create a QP of this depth and width", 0);
	return nic_qp_prepare(&qp->hca->nic, qp->qp, &qp->own);
}

static void qp_free(struct shunt_hca_work_qp *qp)
{
	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	free(qp->sends.slots);
	free(qp->recvs.slots);
	free(qp);
}

static void list_by_number(struct queue *queue)
{
	list_add_tail(&queue->by_number, &queue->cq->queues[queue->qp->qp->qp_num % QP_BUCKETS]);
}

int qp_create_in(struct ibv_pd *domain, const struct shunt_hca_qp_attr *attr,
		 struct shunt_hca_work_qp **result)
{
	struct shunt_hca *hca = attr->send_cq->hca;
	struct shunt_hca_work_qp *qp = calloc(1, hca->sizes.qp);
	int error;
	lock_device(hca);

	if (!qp)
		return nic_fail(-ENOMEM, "no memory for a QP");
	*qp = (struct shunt_hca_work_qp){
		.sends = { .qp = qp, .cq = attr->send_cq },
		.recvs = { .qp = qp, .cq = attr->recv_cq },
		.user = attr->user,
		.hca = hca,
		.max_inline = attr->max_inline,
		.signals_all = attr->flags & SHUNT_QP_SIGNAL_ALL,
		.srq = attr->srq,
	};
	list_init(&qp->failing);
	/* The port may have changed. */
	check_events(attr->send_cq);
	error = queue_init(&qp->sends, attr->send_depth, attr->max_send_sge);
	if (!error)
		error = queue_init(&qp->recvs, attr->srq ? 0 : attr->recv_depth,
				   attr->max_recv_sge);
	if (!error)
		error = create_on_device(qp, domain, attr);
	if (error) {
		qp_free(qp);
		return error;
	}
	list_by_number(&qp->sends);
	list_by_number(&qp->recvs);
	list_add_tail(&qp->on_device, &hca->qps);
	*result = qp;
	return 0;
}

int qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
	      struct shunt_hca_work_qp **result)
{
	return qp_create_in(pd->pd, attr, result);
}

void qp_destroy(struct shunt_hca_work_qp *qp)
{
	lock_device(qp->hca);

	/* No completion may outlive the slots that it points to. */
	if (!qp->broken)
		qp_stop(qp);
	cq_forget(qp->sends.cq, qp);
	cq_forget(qp->recvs.cq, qp);
	list_del(&qp->sends.by_number);
	list_del(&qp->recvs.by_number);
	list_del(&qp->on_device);
	list_del(&qp->failing);
	qp_free(qp);
}

void qp_address(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address)
{
	ib_address_encode(&qp->own.address, address);
}

int qp_connect(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address)
{
	int error;
	lock_device(qp->hca);

	error = qp->doomed ? qp_status(qp) :
			     nic_qp_connect(&qp->hca->nic, qp->qp, &qp->own, address);
	qp->connected = !error;
	return error;
}

static int set_up_srq(struct shunt_hca_srq *srq, struct shunt_hca_pd *pd, uint32_t depth,
		      uint32_t max_sge)
{
	struct ibv_srq_init_attr wanted = { .srq_context = srq, .attr = { depth, max_sge } };
	const struct ibv_device_attr *limits = &pd->nic->attr;
	int error;

	if (!limits->max_srq)
		return nic_fail(-EOPNOTSUPP, "%s has no shared receive queues",
				pd->nic->info->name);
	if (depth > (uint32_t)limits->max_srq_wr || max_sge > (uint32_t)limits->max_srq_sge)
		return nic_fail(-EINVAL, "an SRQ of %s has at most depth %d and max_sge %d",
				pd->nic->info->name, limits->max_srq_wr, limits->max_srq_sge);
	error = queue_init(&srq->queue, depth, max_sge);
	if (error)
		return error;
	srq->queue.free = srq->queue.slots;
	for (uint32_t i = 1; i < depth; i++)
		srq->queue.slots[i - 1].next_free = &srq->queue.slots[i];
	srq->srq = ibv_create_srq(pd->pd, &wanted);
	return srq->srq ? 0 : nic_fail_pinning(nic_errno(), "create an SRQ", 0);
}

int srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
	       struct shunt_hca_srq **result)
{
	struct shunt_hca *hca = container_of(pd->nic, struct shunt_hca, nic);
	struct shunt_hca_srq *srq = calloc(1, hca->sizes.srq);
	int error;

	if (!srq)
		return nic_fail(-ENOMEM, "no memory for an SRQ");
	srq->hca = hca;
	error = set_up_srq(srq, pd, depth, max_sge);
	if (error)
		srq_destroy(srq);
	else
		*result = srq;
	return error;
}

void srq_destroy(struct shunt_hca_srq *srq)
{
	lock_device(srq->hca);

	if (srq->srq)
		ibv_destroy_srq(srq->srq);
	free(srq->queue.slots);
	free(srq);
}
