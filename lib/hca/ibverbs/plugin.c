// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ibverbs plug-in's descriptor. */
#include <stdlib.h>

#include "hca/ibverbs/ibverbs.h"

#define PRIORITY 700

static int query(int index, struct shunt_device_info *info)
{
	info->priority = PRIORITY;
	return nic_query(index, info);
}

static int open_hca(const struct shunt_device_info *info, struct shunt_hca **result)
{
	struct shunt_hca *hca = calloc(1, sizeof(*hca));
	int error;

	if (!hca)
		return nic_fail(-ENOMEM, "no memory for a device");
	error = nic_open(info, &hca->nic);
	if (error) {
		free(hca);
		return error;
	}
	hca->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	list_init(&hca->qps);
	list_init(&hca->failing);
	*result = hca;
	return 0;
}

static void close_hca(struct shunt_hca *hca)
{
	nic_close(&hca->nic);
	pthread_mutex_destroy(&hca->lock);
	free(hca);
}

static const struct shunt_work_ops work_ops = {
	.size = sizeof(work_ops),
	.cq_create = cq_create,
	.cq_destroy = cq_destroy,
	.cq_poll = cq_poll,
	.cq_fd = cq_fd,
	.cq_arm = cq_arm,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.post_send = post_send,
	.post_recv = post_recv,
	.qp_address = qp_address,
	.qp_connect = qp_connect,
	.qp_status = qp_status,
	.qp_abort = qp_abort,
	.srq_create = srq_create,
	.srq_destroy = srq_destroy,
	.post_srq_recv = post_srq_recv,
	.port_query = nic_port_query,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(shunt_plugin),
	.name = "ibverbs",
	.load = nic_load,
	.query = query,
	.open = open_hca,
	.close = close_hca,
	.pd_create = nic_pd_create,
	.pd_destroy = nic_pd_destroy,
	.mr_register = nic_mr_register,
	.mr_deregister = nic_mr_deregister,
	.work = &work_ops,
};
