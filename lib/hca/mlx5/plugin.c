// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The mlx5 plug-in's descriptor, and the choice between its own data path and libibverbs'. */
#include <stdlib.h>

#include "hca/mlx5/mlx5.h"

/* Above ibverbs, so that this one drives a port when both are named. */
#define PRIORITY 710

static int check_is_connectx(const struct nic *nic)
{
	if (mlx5dv_is_supported(nic->context->device))
		return 0;
	return nic_fail(-ENXIO, "libmlx5 does not drive %s; the ibverbs plug-in takes it",
			nic->info->name);
}

static int query(int index, struct shunt_device_info *info)
{
	int error = nic_query(index, info, check_is_connectx);

	info->priority = PRIORITY;
	info->caps |= SHUNT_CAP_SELF_TEST;
	return error;
}

/* With these, libmlx5 makes queues whose WQEs need a checksum. */
static int check_environment(void)
{
	static const char *const names[] = { "MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (getenv(names[i]))
			return nic_fail(-ENOTSUP, "%s is set, and the plug-in signs no request",
					names[i]);
	return 0;
}

static int choose_path(struct direct_hca *hca)
{
	const struct nic *nic = &hca->base.nic;
	bool bans_data_in_cqes = hca->base.bans_data_in_cqes;
	int error;

	hca->shuns_blueflame = strcmp(getenv("MLX5_SHUT_UP_BF") ?: "0", "0") != 0;
	hca->is_direct = hca->base.bans_data_in_cqes = true;
	error = check_environment() ?: self_test(&hca->base);
	if (!error) {
		services->log(SHUNT_LOG_INFO, "%s passed the mlx5 plug-in's self-test",
			      nic->info->name);
		return 0;
	}
	if (!nic->port.options.fallback)
		return nic_fail(
			error,
			"the mlx5 plug-in's self-test failed, and SHUNT_RDMA has fallback=0: %s",
			services->last_error());
	services->log(SHUNT_LOG_WARN,
		      "%s falls back to ibverbs, as the mlx5 plug-in's self-test failed: %s",
		      nic->info->name, services->last_error());
	hca->is_direct = false;
	hca->base.bans_data_in_cqes = bans_data_in_cqes;
	return 0;
}

static const char *fallback(struct shunt_hca *hca)
{
	return direct_hca_of(hca)->is_direct ? NULL : "ibverbs";
}

static void close_hca(struct shunt_hca *hca)
{
	pthread_spin_destroy(&direct_hca_of(hca)->shared_register_lock);
	hca_close(hca);
}

static int open_hca(const struct shunt_device_info *info, struct shunt_hca **result)
{
	static const struct object_sizes sizes = {
		.hca = sizeof(struct direct_hca),
		.cq = sizeof(struct direct_cq),
		.srq = sizeof(struct direct_srq),
		.qp = sizeof(struct direct_qp),
	};
	struct shunt_hca *hca;
	int error = hca_open(info, &sizes, &hca);

	if (error)
		return error;
	pthread_spin_init(&direct_hca_of(hca)->shared_register_lock, PTHREAD_PROCESS_PRIVATE);
	error = choose_path(direct_hca_of(hca));
	if (error)
		close_hca(hca);
	else
		*result = hca;
	return error;
}

static const struct shunt_work_ops work_ops = {
	.size = sizeof(work_ops),
	.cq_create = direct_cq_create,
	.cq_destroy = direct_cq_destroy,
	.cq_poll = direct_cq_poll,
	.cq_fd = cq_fd,
	.cq_arm = cq_arm,
	.qp_create = direct_qp_create,
	.qp_destroy = direct_qp_destroy,
	.post_send = direct_post_send,
	.post_recv = direct_post_recv,
	.qp_address = qp_address,
	.qp_connect = qp_connect,
	.qp_status = qp_status,
	.qp_abort = qp_abort,
	.srq_create = direct_srq_create,
	.srq_destroy = direct_srq_destroy,
	.post_srq_recv = direct_post_srq_recv,
	.port_query = nic_port_query,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(shunt_plugin),
	.name = "mlx5",
	.load = nic_load,
	.query = query,
	.open = open_hca,
	.close = close_hca,
	.pd_create = nic_pd_create,
	.pd_destroy = nic_pd_destroy,
	.mr_register = nic_mr_register,
	.mr_deregister = nic_mr_deregister,
	.work = &work_ops,
	/* Until it has run on hardware. */
	.flags = SHUNT_PLUGIN_ON_REQUEST,
	.fallback = fallback,
};
