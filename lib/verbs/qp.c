// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Queue pairs and shared receive queues: creating, connecting and posting. */
#include <stdlib.h>
#include <string.h>

#include "util/sized.h"
#include "verbs/objects.h"

#define DEFAULT_DEPTH 256
#define DEFAULT_SGE 4
#define DEFAULT_INLINE 64

static int fit_queue(const struct shunt_device *device, const char *depth_name, uint32_t *depth,
		     const char *sge_name, uint32_t *max_sge)
{
	int error =
		device_fit(device, depth_name, depth, DEFAULT_DEPTH, device->info->max_qp_depth);

	return error ? error :
		       device_fit(device, sge_name, max_sge, DEFAULT_SGE, device->info->max_sge);
}

int shunt_srq_create(struct shunt_pd *pd, const struct shunt_srq_attr *user_attr,
		     struct shunt_srq **result)
{
	struct shunt_device *device;
	struct shunt_srq_attr attr;
	struct shunt_srq *srq;
	int error;

	if (!pd || !result)
		return fail_null("the PD, or the place for the SRQ,");
	device = pd->device;
	if (!device->work.srq_create)
		return fail_unsupported(device, "shared receive queues");
	error = sized_read(&attr, user_attr, shunt_srq_attr);
	if (!error)
		error = fit_queue(device, "the SRQ's depth", &attr.depth, "max_sge", &attr.max_sge);
	if (!error)
		error = device_enter(device);
	if (error)
		return error;
	srq = calloc(1, sizeof(*srq));
	error = srq ? device->work.srq_create(pd->hca, attr.depth, attr.max_sge, &srq->hca) :
		      fail(-ENOMEM, "no memory for an SRQ");
	if (error) {
		free(srq);
		return device_leave(device, error);
	}
	srq->device = device;
	srq->pd = pd;
	pd->users++;
	*result = srq;
	return device_leave(device, 0);
}

int shunt_srq_destroy(struct shunt_srq *srq)
{
	struct shunt_device *device;
	int error;

	if (!srq)
		return 0;
	device = srq->device;
	error = device_enter(device);
	if (error)
		return error;
	if (srq->users)
		return device_leave(device, fail(-EBUSY, "%u QPs still use the SRQ", srq->users));
	device->work.srq_destroy(srq->hca);
	srq->pd->users--;
	free(srq);
	return device_leave(device, 0);
}

static int read_qp_attr(const struct shunt_device *device, const struct shunt_qp_attr *user_attr,
			struct shunt_qp_attr *attr)
{
	int error = sized_read(attr, user_attr, shunt_qp_attr);

	if (error)
		return error;
	if (attr->flags & ~SHUNT_QP_SIGNAL_ALL)
		return fail(-EINVAL, "the QP flags %#x are unknown",
			    attr->flags & ~SHUNT_QP_SIGNAL_ALL);
	if (!attr->send_cq)
		return fail(-EINVAL, "a QP needs a send_cq");
	if (!attr->recv_cq)
		attr->recv_cq = attr->send_cq;
	if (attr->send_cq->device != device || attr->recv_cq->device != device ||
	    (attr->srq && attr->srq->device != device))
		return fail(-EINVAL, "a QP's PD, CQs and SRQ must come from the same open device");

	error = fit_queue(device, "send_depth", &attr->send_depth, "max_send_sge",
			  &attr->max_send_sge);
	if (!error)
		error = fit_queue(device, "recv_depth", &attr->recv_depth, "max_recv_sge",
				  &attr->max_recv_sge);
	if (!error)
		error = device_fit(device, "max_inline", &attr->max_inline, DEFAULT_INLINE,
				   device->info->max_inline);
	return error ? error :
		       device_fit(device, "the port", &attr->port, 0, device->info->ports - 1);
}

static int create_hca_qp(struct shunt_pd *pd, const struct shunt_qp_attr *attr,
			 struct shunt_hca_work_qp **qp)
{
	const struct shunt_hca_qp_attr hca_attr = {
		.send_cq = attr->send_cq->hca,
		.recv_cq = attr->recv_cq->hca,
		.srq = attr->srq ? attr->srq->hca : NULL,
		.user = attr->user,
		.flags = attr->flags,
		.send_depth = attr->send_depth,
		.recv_depth = attr->recv_depth,
		.max_send_sge = attr->max_send_sge,
		.max_recv_sge = attr->max_recv_sge,
		.max_inline = attr->max_inline,
		.port = attr->port,
	};

	return pd->device->work.qp_create(pd->hca, &hca_attr, qp);
}

static void count_uses(struct shunt_qp *qp, int change)
{
	qp->pd->users += change;
	qp->send_cq->users += change;
	qp->recv_cq->users += change;
	if (qp->srq)
		qp->srq->users += change;
}

int shunt_qp_create(struct shunt_pd *pd, const struct shunt_qp_attr *user_attr,
		    struct shunt_qp **result)
{
	struct shunt_qp_attr attr;
	struct shunt_qp *qp;
	int error;

	if (!pd || !result)
		return fail_null("the PD, or the place for the QP,");
	error = read_qp_attr(pd->device, user_attr, &attr);
	if (!error)
		error = device_enter(pd->device);
	if (error)
		return error;
	qp = calloc(1, sizeof(*qp));
	error = qp ? create_hca_qp(pd, &attr, &qp->hca) : fail(-ENOMEM, "no memory for a QP");
	if (error) {
		free(qp);
		return device_leave(pd->device, error);
	}
	qp->device = pd->device;
	qp->pd = pd;
	qp->send_cq = attr.send_cq;
	qp->recv_cq = attr.recv_cq;
	qp->srq = attr.srq;
	count_uses(qp, 1);
	*result = qp;
	return device_leave(pd->device, 0);
}

int shunt_qp_destroy(struct shunt_qp *qp)
{
	struct shunt_device *device;
	int error;

	if (!qp)
		return 0;
	device = qp->device;
	error = device_enter(device);
	if (error)
		return error;
	device->work.qp_destroy(qp->hca);
	count_uses(qp, -1);
	free(qp);
	return device_leave(device, 0);
}

int shunt_qp_get_address(struct shunt_qp *qp, struct shunt_qp_address *address)
{
	int error = address ? object_enter(qp) : fail_null("address");

	if (error)
		return error;
	if (!qp->device->work.qp_address)
		return device_leave(qp->device, fail_unsupported(qp->device, "connections"));
	memset(address, 0, sizeof(*address));
	qp->device->work.qp_address(qp->hca, address);
	return device_leave(qp->device, 0);
}

int shunt_qp_connect(struct shunt_qp *qp, const struct shunt_qp_address *address)
{
	int error = address ? object_enter(qp) : fail_null("address");

	if (error)
		return error;
	if (!qp->device->work.qp_connect)
		error = fail_unsupported(qp->device, "connections");
	else if (qp->connected)
		error = fail(-EISCONN, "a QP connects only once; make a new one");
	else
		error = qp->device->work.qp_connect(qp->hca, address);
	qp->connected |= !error;
	return device_leave(qp->device, error);
}

int shunt_qp_status(struct shunt_qp *qp)
{
	int error = object_enter(qp);

	if (error)
		return error;
	if (qp->device->work.qp_status)
		error = qp->device->work.qp_status(qp->hca);
	return device_leave(qp->device, error);
}

int shunt_qp_abort(struct shunt_qp *qp)
{
	int error = object_enter(qp);

	if (error)
		return error;
	error = qp->device->work.qp_abort ? qp->device->work.qp_abort(qp->hca) :
					    fail_unsupported(qp->device, "aborting a QP");
	return device_leave(qp->device, error);
}

int shunt_post_send(struct shunt_qp *qp, const struct shunt_send_wr *wr,
		    const struct shunt_send_wr **bad)
{
	const struct shunt_send_wr *unposted = wr;
	int error = object_enter(qp);

	if (likely(!error))
		error = device_leave(qp->device,
				     qp->device->work.post_send(qp->hca, wr, &unposted));
	if (unlikely(error) && bad)
		*bad = unposted;
	return error;
}

static __force_inline int post_own_recv(struct shunt_qp *qp, const struct shunt_recv_wr *wr,
					const struct shunt_recv_wr **bad)
{
	if (unlikely(qp->srq))
		return fail(-EINVAL, "the QP has an SRQ; use shunt_post_srq_recv()");
	if (unlikely(!qp->device->work.post_recv))
		return fail_unsupported(qp->device, "receives");
	return qp->device->work.post_recv(qp->hca, wr, bad);
}

int shunt_post_recv(struct shunt_qp *qp, const struct shunt_recv_wr *wr,
		    const struct shunt_recv_wr **bad)
{
	const struct shunt_recv_wr *unposted = wr;
	int error = object_enter(qp);

	if (likely(!error))
		error = device_leave(qp->device, post_own_recv(qp, wr, &unposted));
	if (unlikely(error) && bad)
		*bad = unposted;
	return error;
}

int shunt_post_srq_recv(struct shunt_srq *srq, const struct shunt_recv_wr *wr,
			const struct shunt_recv_wr **bad)
{
	const struct shunt_recv_wr *unposted = wr;
	int error = object_enter(srq);

	if (likely(!error))
		error = device_leave(srq->device,
				     srq->device->work.post_srq_recv(srq->hca, wr, &unposted));
	if (unlikely(error) && bad)
		*bad = unposted;
	return error;
}
