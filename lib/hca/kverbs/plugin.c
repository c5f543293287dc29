// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The kverbs plug-in's descriptor. */
#include "hca/kverbs/kverbs.h"

const struct shunt_services *services;

static int load(const struct shunt_services *given)
{
	/* A second load may run beside threads that read the pointer. */
	if (services != given)
		services = given;
	return 0;
}

static const struct shunt_work_ops work_ops = {
	.size = sizeof(work_ops),
	.port_query = hca_port_query,
	.cq_create = cq_create,
	.cq_destroy = cq_destroy,
	.cq_poll = cq_poll,
	.cq_fd = cq_fd,
	.cq_arm = cq_arm,
	.srq_create = srq_create,
	.srq_destroy = srq_destroy,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.qp_address = qp_address,
	.qp_connect = qp_connect,
	.qp_status = qp_status,
	.qp_abort = qp_abort,
	.post_send = post_send,
	.post_recv = post_recv,
	.post_srq_recv = post_srq_recv,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(shunt_plugin),
	.name = SHUNT_KVERBS_DRIVER,
	.load = load,
	.query = hca_query,
	.open = hca_open,
	.close = hca_close,
	.pd_create = pd_create,
	.pd_destroy = pd_destroy,
	.mr_register = mr_register,
	.mr_deregister = mr_deregister,
	.work = &work_ops,
	/* It costs a kernel thread's time, and is slower than a vendor's library. */
	.flags = SHUNT_PLUGIN_ON_REQUEST,
};
