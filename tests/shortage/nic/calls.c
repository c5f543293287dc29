// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Stand-ins for the calls of libibverbs that make objects. */
#include <infiniband/verbs.h>

#include "shortage/stand_in.h"

#define MAKES(name, ...) TAKES(RESOURCE_NIC_OBJECTS, name, ENOMEM, __VA_ARGS__)
#define DESTROYS(name, type) \
	GIVES_BACK(RESOURCE_NIC_OBJECTS, int, name, (struct type * handle), (handle))

/* clang-format off */
MAKES(ibv_get_device_list, (int *count), (count))
GIVES_BACK(RESOURCE_NIC_OBJECTS, void, ibv_free_device_list, (struct ibv_device **handle), (handle))
TAKES(RESOURCE_NIC_OBJECTS, ibv_open_device, EMFILE, (struct ibv_device *device), (device))
DESTROYS(ibv_close_device, ibv_context)
MAKES(ibv_alloc_pd, (struct ibv_context *context), (context))
DESTROYS(ibv_dealloc_pd, ibv_pd)
TAKES(RESOURCE_NIC_OBJECTS, ibv_create_comp_channel, EMFILE, (struct ibv_context *context), (context))
DESTROYS(ibv_destroy_comp_channel, ibv_comp_channel)
MAKES(ibv_create_cq,
      (struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel, int vector),
      (context, depth, user, channel, vector))
DESTROYS(ibv_destroy_cq, ibv_cq)
MAKES(ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr))
DESTROYS(ibv_destroy_srq, ibv_srq)
MAKES(ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), (pd, attr))
DESTROYS(ibv_destroy_qp, ibv_qp)
MAKES(ibv_reg_mr_iova2,
      (struct ibv_pd *pd, void *at, size_t length, uint64_t iova, unsigned int access),
      (pd, at, length, iova, access))
MAKES(ibv_reg_dmabuf_mr,
      (struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access),
      (pd, offset, length, iova, fd, access))
DESTROYS(ibv_dereg_mr, ibv_mr)

const struct hook nic_hooks[] = {
	HOOK(ibv_get_device_list) HOOK(ibv_free_device_list) HOOK(ibv_open_device)
	HOOK(ibv_close_device) HOOK(ibv_alloc_pd) HOOK(ibv_dealloc_pd) HOOK(ibv_create_comp_channel)
	HOOK(ibv_destroy_comp_channel) HOOK(ibv_create_cq) HOOK(ibv_destroy_cq) HOOK(ibv_create_srq)
	HOOK(ibv_destroy_srq) HOOK(ibv_create_qp) HOOK(ibv_destroy_qp) HOOK(ibv_reg_mr_iova2)
	HOOK(ibv_reg_dmabuf_mr) HOOK(ibv_dereg_mr)
	{}
};
/* clang-format on */
