// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: the device, its PDs and MRs, and the progress of all its QPs. */
#include <stdlib.h>

#include "hca/common/soft.h"
#include "util/clock.h"

#define READY_BATCH 32

struct soft_mr {
	struct shunt_hca_mr base;
	struct soft_device *device;
	/* The plug-in's, if the peer's keyed copies may reach the memory. */
	struct shunt_hca_mr *keyed;
};

void soft_device_service(struct soft_device *device)
{
	device->serviced_at = clock_coarse_ns();
	device->ops.service(device->worker);
}

void soft_device_run_pending(struct soft_device *device)
{
	struct list_head batch;

	device->unfinished = false;
	list_init(&batch);
	list_splice_tail_init(&device->pending, &batch);
	while (!list_empty(&batch)) {
		struct soft_qp *qp = list_first_entry(&batch, struct soft_qp, pending);

		list_del_init(&qp->pending);
		soft_qp_transmit(qp);
	}
}

void soft_device_progress(struct soft_device *device)
{
	struct shunt_hca_qp *ready[READY_BATCH];
	uint64_t now = clock_coarse_ns();
	int count;

	if (unlikely(now != device->serviced_at ||
		     (device->nr_connecting && now < device->eager_until)))
		soft_device_service(device);
	if (unlikely(!list_empty(&device->pending) || device->unfinished))
		soft_device_run_pending(device);
	/* A QP's progress closes no link but its own, so the rest of `ready` stays valid. */
	count = device->ops.poll(device->worker, ready, READY_BATCH);
	for (int i = 0; i < count; i++)
		soft_qp_progress(ready[i]->user);
}

static void break_overrun_qps(struct soft_device *device)
{
	struct soft_qp *qp;

	device->overrun = false;
	list_for_each_entry(qp, &device->qps, all) {
		if (qp->broken || !(qp->send_cq->overrun || qp->recv_cq->overrun))
			continue;
		soft_qp_break(qp, -EOVERFLOW, SHUNT_WC_FLUSHED, "its CQ has overrun");
		soft_qp_close_link(qp);
	}
}

void soft_device_settle_slowly(struct soft_device *device)
{
	while (device->overrun)
		break_overrun_qps(device);
	/*
	 * All CQs share the worker, and this caller may have taken the wake-up that another
	 * thread's sleep relies on. Either arm the worker again, or wake the sleepers to do so.
	 */
	if (list_empty(&device->armed) || (!device->unfinished && !device->ops.arm(device->worker)))
		return;
	while (!list_empty(&device->armed))
		soft_cq_signal(list_first_entry(&device->armed, struct soft_cq, armed));
}

int soft_verbs_open(const struct shunt_plugin *plugin, const struct shunt_device_info *info,
		    struct shunt_hca **hca)
{
	struct soft_device *device = calloc(1, sizeof(*device));
	int error;

	if (!device)
		return fail(-ENOMEM, "no memory for a device");
	device->plugin = plugin;
	device->ops = *plugin->messages;
	device->keyed = info->caps & SHUNT_CAP_KEYED_COPY;
	list_init(&device->pending);
	list_init(&device->armed);
	list_init(&device->qps);

	error = plugin->open(info, &device->hca);
	if (error)
		goto free_device;
	error = device->ops.worker_create(device->hca, &device->worker);
	if (error)
		goto close_hca;
	*hca = (struct shunt_hca *)device;
	return 0;

close_hca:
	plugin->close(device->hca);
free_device:
	free(device);
	return error;
}

static void soft_close(struct shunt_hca *hca)
{
	struct soft_device *device = (struct soft_device *)hca;

	device->ops.worker_destroy(device->worker);
	device->plugin->close(device->hca);
	soft_keys_free(&device->keys);
	free(device);
}

static int soft_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created)
{
	struct soft_device *device = (struct soft_device *)hca;
	struct soft_pd *pd = calloc(1, sizeof(*pd));
	int error;

	if (!pd)
		return fail(-ENOMEM, "no memory for a PD");
	pd->device = device;
	error = device->keyed ? device->plugin->pd_create(device->hca, &pd->keyed) : 0;
	if (error) {
		free(pd);
		return error;
	}
	*created = (struct shunt_hca_pd *)pd;
	return 0;
}

static void soft_pd_destroy(struct shunt_hca_pd *handle)
{
	struct soft_pd *pd = (struct soft_pd *)handle;

	if (pd->device->keyed)
		pd->device->plugin->pd_destroy(pd->keyed);
	free(pd);
}

static void soft_mr_deregister(struct shunt_hca_mr *base)
{
	struct soft_mr *mr = container_of(base, struct soft_mr, base);

	if (mr->keyed)
		mr->device->plugin->mr_deregister(mr->keyed);
	soft_key_remove(&mr->device->keys, base->lkey);
	free(mr);
}

static int soft_mr_register(struct shunt_hca_pd *handle, const struct shunt_hca_mr_attr *attr,
			    struct shunt_hca_mr **created)
{
	struct soft_pd *pd = (struct soft_pd *)handle;
	struct soft_mr *mr = calloc(1, sizeof(*mr));
	struct soft_device *device = pd->device;
	int error;

	if (!mr)
		return fail(-ENOMEM, "no memory for a registration");
	mr->device = device;
	error = soft_key_add(&device->keys, pd, (uintptr_t)attr->address, attr->length,
			     attr->access, &mr->base.lkey);
	if (error) {
		free(mr);
		return error;
	}
	if (!device->keyed) {
		mr->base.rkey = mr->base.lkey;
	} else if (attr->length && (attr->access & ~SHUNT_ACCESS_LOCAL_WRITE)) {
		/* Memory that no peer may touch need not be pinned, and gets no remote key. */
		error = device->plugin->mr_register(pd->keyed, attr, &mr->keyed);
		if (error) {
			soft_mr_deregister(&mr->base);
			return error;
		}
		mr->base.rkey = mr->keyed->rkey;
	}
	*created = &mr->base;
	return 0;
}

static const struct shunt_work_ops soft_work = {
	.size = sizeof(soft_work),
	.cq_create = soft_cq_create,
	.cq_destroy = soft_cq_destroy,
	.cq_poll = soft_cq_poll,
	.cq_fd = soft_cq_fd,
	.cq_arm = soft_cq_arm,
	.qp_create = soft_qp_create,
	.qp_destroy = soft_qp_destroy,
	.post_send = soft_post_send,
	.post_recv = soft_post_recv,
	.qp_address = soft_qp_address,
	.qp_connect = soft_qp_connect,
	.qp_status = soft_qp_status,
	.qp_abort = soft_qp_abort,
	.srq_create = soft_srq_create,
	.srq_destroy = soft_srq_destroy,
	.post_srq_recv = soft_post_srq_recv,
};

const struct shunt_plugin soft_verbs = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(soft_verbs),
	.close = soft_close,
	.pd_create = soft_pd_create,
	.pd_destroy = soft_pd_destroy,
	.mr_register = soft_mr_register,
	.mr_deregister = soft_mr_deregister,
	.work = &soft_work,
};
