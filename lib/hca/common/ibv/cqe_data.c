// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A ConnectX leaves a message of up to 64 bytes in its CQE, and libmlx5 copies it to the buffer.
 * On GPU memory that would crash. Only libmlx5's own call can switch it off for one QP.
 */
#include <dlfcn.h>
#ifndef WITHOUT_MLX5
#include <infiniband/mlx5dv.h>
#endif

#include "hca/common/ibv/queues.h"

#ifdef WITHOUT_MLX5

struct ibv_qp *create_qp_without_data_in_cqes(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return ibv_create_qp(pd, attr);
}

#else

/* libibverbs has loaded it if it drives the device, and never unloads it. */
static void *find_in_libmlx5(const char *name)
{
	void *library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD), *symbol;

	if (!library)
		return NULL;
	symbol = dlsym(library, name);
	dlclose(library);
	return symbol;
}

struct ibv_qp *create_qp_without_data_in_cqes(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	typeof(mlx5dv_is_supported) *drives = find_in_libmlx5("mlx5dv_is_supported");
	typeof(mlx5dv_create_qp) *create = find_in_libmlx5("mlx5dv_create_qp");
	struct ibv_qp_init_attr_ex wanted = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct mlx5dv_qp_init_attr extra = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
	};

	if (!drives || !create || !drives(pd->context->device))
		return ibv_create_qp(pd, attr);
	return create(pd->context, &wanted, &extra);
}

#endif
