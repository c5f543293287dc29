// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ibverbs plug-in's descriptor. */
#include "hca/common/ibv/queues.h"

#define PRIORITY 700

static int query(int index, struct shunt_device_info *info)
{
	info->priority = PRIORITY;
	return nic_query(index, info, NULL);
}

static int open_hca(const struct shunt_device_info *info, struct shunt_hca **result)
{
	static const struct object_sizes sizes = {
		.hca = sizeof(struct shunt_hca),
		.cq = sizeof(struct shunt_hca_cq),
		.srq = sizeof(struct shunt_hca_srq),
		.qp = sizeof(struct shunt_hca_work_qp),
	};

	return hca_open(info, &sizes, result);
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
	.close = hca_close,
	.pd_create = nic_pd_create,
	.pd_destroy = nic_pd_destroy,
	.mr_register = nic_mr_register,
	.mr_deregister = nic_mr_deregister,
	.work = &work_ops,
};
