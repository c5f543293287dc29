// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages over work requests: the device, its PDs and MRs, and its workers. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "hca/common/wr.h"
#include "util/fork.h"

struct wr_pd {
	struct wr_device *device;
	struct shunt_hca_pd *pd;
};

struct wr_mr {
	struct shunt_hca_mr base;
	struct wr_device *device;
	struct shunt_hca_mr *mr;
};

int wr_messages_open(const struct shunt_plugin *plugin, const struct shunt_device_info *info,
		     struct wr_reclaimer reclaimer, struct shunt_hca **hca)
{
	struct wr_device *device;
	int error;

	/* A computing peer would hold up our sends, and a cancelled read, for as long as it likes.
	 */
	if (info->caps & SHUNT_CAP_NEEDS_TARGET_PROGRESS)
		return fail(-ENOTSUP, "its work requests need their target's progress");
	if (info->max_qp_depth < WR_SEND_DEPTH || info->max_cq_depth < 2 * WR_SEND_DEPTH ||
	    info->max_message < WR_BUFFER_BYTES)
		return fail(-ENOTSUP,
			    "messages need queues of %d, CQs of %d and requests of %llu bytes",
			    WR_SEND_DEPTH, 2 * WR_SEND_DEPTH, WR_BUFFER_BYTES);
	device = malloc(sizeof(*device));
	if (!device)
		return fail(-ENOMEM, "no memory for a device");
	*device = (struct wr_device){
		.plugin = plugin, .info = info, .work = *plugin->work, .reclaimer = reclaimer
	};
	error = plugin->open(info, &device->hca);
	if (error) {
		free(device);
		return error;
	}
	pthread_mutex_init(&device->lock, NULL);
	*hca = (struct shunt_hca *)device;
	return 0;
}

static void wr_close(struct shunt_hca *hca)
{
	struct wr_device *device = (struct wr_device *)hca;

	device->plugin->close(device->hca);
	pthread_mutex_destroy(&device->lock);
	free(device);
}

static const char *wr_fallback(struct shunt_hca *hca)
{
	struct wr_device *device = (struct wr_device *)hca;

	return device->plugin->fallback ? device->plugin->fallback(device->hca) : NULL;
}

static int wr_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created)
{
	struct wr_pd *pd = malloc(sizeof(*pd));
	int error;

	if (!pd)
		return fail(-ENOMEM, "no memory for a PD");
	pd->device = (struct wr_device *)hca;
	error = pd->device->plugin->pd_create(pd->device->hca, &pd->pd);
	if (error)
		free(pd);
	else
		*created = (struct shunt_hca_pd *)pd;
	return error;
}

static void wr_pd_destroy(struct shunt_hca_pd *handle)
{
	struct wr_pd *pd = (struct wr_pd *)handle;

	pd->device->plugin->pd_destroy(pd->pd);
	free(pd);
}

static int wr_mr_register(struct shunt_hca_pd *handle, const struct shunt_hca_mr_attr *attr,
			  struct shunt_hca_mr **created)
{
	struct wr_pd *pd = (struct wr_pd *)handle;
	struct wr_mr *mr = malloc(sizeof(*mr));
	int error = mr ? pd->device->plugin->mr_register(pd->pd, attr, &mr->mr) :
			 fail(-ENOMEM, "no memory for a registration");

	if (error) {
		free(mr);
		return error;
	}
	mr->base = *mr->mr;
	mr->device = pd->device;
	*created = &mr->base;
	return 0;
}

static void wr_mr_deregister(struct shunt_hca_mr *base)
{
	struct wr_mr *mr = container_of(base, struct wr_mr, base);

	mr->device->plugin->mr_deregister(mr->mr);
	free(mr);
}

static int wr_worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created)
{
	struct wr_worker *worker = calloc(1, sizeof(*worker));
	int epoll;

	if (!worker)
		return fail(-ENOMEM, "no memory for a worker");
	epoll = fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (epoll < 0) {
		free(worker);
		return fail(epoll, "cannot make a worker's descriptor: %s", error_describe(epoll));
	}
	worker->epoll = epoll;
	worker->device = (struct wr_device *)hca;
	worker->max_inline = min_u64(WR_INLINE_BYTES, worker->device->info->max_inline);
	list_init(&worker->qps);
	list_init(&worker->ready);
	list_init(&worker->greeting);
	list_init(&worker->held_up);
	*created = (struct shunt_hca_worker *)worker;
	return 0;
}

static void wr_worker_destroy(struct shunt_hca_worker *handle)
{
	struct wr_worker *worker = (struct wr_worker *)handle;

	fd_close(worker->epoll);
	free(worker);
}

static int wr_worker_fd(struct shunt_hca_worker *handle)
{
	return ((struct wr_worker *)handle)->epoll;
}

static void wr_service(struct shunt_hca_worker *handle)
{
	struct wr_worker *worker = (struct wr_worker *)handle;
	struct epoll_event edges[2];

	epoll_wait(worker->epoll, edges, ARRAY_SIZE(edges), 0);
	wr_greetings_expire(worker);
}

static int wr_poll(struct shunt_hca_worker *handle, struct shunt_hca_qp **ready, int max)
{
	struct wr_worker *worker = (struct wr_worker *)handle;
	struct list_head reported;
	int count = 0;

	if (!list_empty(&worker->qps))
		wr_reap(worker);
	list_init(&reported);
	while (count < max && !list_empty(&worker->ready)) {
		struct wr_qp *qp = list_first_entry(&worker->ready, struct wr_qp, in_ready);

		list_del_init(&qp->in_ready);
		if (!list_empty(&qp->arrivals))
			list_add_tail(&qp->in_ready, &reported);
		else if (!qp->has_news)
			continue;
		qp->has_news = false;
		qp->was_polled = true;
		ready[count++] = &qp->base;
	}
	list_splice_tail_init(&reported, &worker->ready);
	return count;
}

static int wr_arm(struct shunt_hca_worker *handle)
{
	struct wr_worker *worker = (struct wr_worker *)handle;
	struct wr_qp *qp;

	if (worker->has_room) {
		worker->has_room = false;
		worker->is_blocked = false;
		return -EBUSY;
	}
	list_for_each_entry(qp, &worker->ready, in_ready)
		if (qp->has_news || !list_empty(&qp->arrivals))
			return -EBUSY;
	return !list_empty(&worker->qps) && wr_work(worker)->cq_arm(worker->pool.cq) ? -EBUSY : 0;
}

static int create_qp(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		     struct shunt_hca_qp **created)
{
	return wr_qp_create(worker, ((struct wr_pd *)pd)->pd, created);
}

/* The device gives no sign of it before a request has failed. */
static int wr_qp_abandoned(struct shunt_hca_qp *base)
{
	return wr_qp_of(base)->error == -ECONNRESET;
}

static const struct shunt_message_ops wr_message_ops = {
	.size = sizeof(struct shunt_message_ops),
	.worker_create = wr_worker_create,
	.worker_destroy = wr_worker_destroy,
	.worker_fd = wr_worker_fd,
	.service = wr_service,
	.poll = wr_poll,
	.arm = wr_arm,
	.qp_create = create_qp,
	.qp_destroy = wr_qp_destroy,
	.qp_address = wr_qp_address,
	.qp_connect = wr_qp_connect,
	.qp_abandoned = wr_qp_abandoned,
	.reserve = wr_reserve,
	.commit = wr_commit,
	.peek = wr_peek,
	.release = wr_release,
	.read_start = wr_read_start,
	.read_cancel = wr_read_cancel,
	.qp_has_unsent = wr_has_unsent,
	.qp_silence = wr_silence,
};

const struct shunt_plugin wr_messages = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(wr_messages),
	.close = wr_close,
	.pd_create = wr_pd_create,
	.pd_destroy = wr_pd_destroy,
	.mr_register = wr_mr_register,
	.mr_deregister = wr_mr_deregister,
	.messages = &wr_message_ops,
	.fallback = wr_fallback,
};
