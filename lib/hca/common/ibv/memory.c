// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Protection domains, and registering host and GPU memory. */
#include <stdlib.h>

#include "hca/common/ibv/nic.h"

struct nic_mr {
	struct shunt_hca_mr keys;
	/* NULL if it is empty. */
	struct ibv_mr *mr;
};

static bool has_peer_memory(void)
{
	return nic_sysfs_has("module/nvidia_peermem") ||
	       nic_sysfs_has("kernel/mm/memory_peers/nv_mem");
}

uint32_t nic_memory_kinds(struct ibv_pd *pd)
{
	/* Only a driver that takes dma-bufs gets as far as looking at the descriptor. */
	bool takes_dmabuf = !ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0) && errno == EBADF;

	return 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_PINNED |
	       (takes_dmabuf || has_peer_memory() ? 1u << SHUNT_MEMORY_DEVICE : 0);
}

int nic_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **result)
{
	struct shunt_hca_pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return nic_fail(-ENOMEM, "no memory for a PD");
	pd->nic = nic_of(hca);
	pd->pd = ibv_alloc_pd(pd->nic->context);
	if (!pd->pd) {
		int error = nic_errno();

		free(pd);
		return nic_fail(error, "cannot create a PD: %s", strerror(-error));
	}
	*result = pd;
	return 0;
}

void nic_pd_destroy(struct shunt_hca_pd *pd)
{
	ibv_dealloc_pd(pd->pd);
	free(pd);
}

static int access_flags(const struct nic *nic, uint32_t access)
{
	bool atomic = access & SHUNT_ACCESS_REMOTE_ATOMIC && nic->attr.atomic_cap;

	return (access & SHUNT_ACCESS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (access & SHUNT_ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (access & SHUNT_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (atomic ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static int pin(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr, struct ibv_mr **mr)
{
	*mr = ibv_reg_mr_iova2(pd->pd, attr->address, attr->length, (uintptr_t)attr->address,
			       access_flags(pd->nic, attr->access));
	return *mr ? 0 : nic_errno();
}

static int register_host(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			 struct ibv_mr **mr)
{
	int error = pin(pd, attr, mr);

	return error ? nic_fail_host_registration(error, attr) : 0;
}

static int register_gpu(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			struct ibv_mr **mr)
{
	const char *dmabuf = "the GPU's driver gave none", *peer = "nvidia_peermem is not loaded";
	bool is_full = false;

	if (attr->fd >= 0) {
		*mr = ibv_reg_dmabuf_mr(pd->pd, attr->offset, attr->length,
					(uintptr_t)attr->address, attr->fd,
					access_flags(pd->nic, attr->access));
		if (*mr)
			return 0;
		is_full = errno == ENOMEM;
		dmabuf = strerror(errno);
	}
	if (has_peer_memory()) {
		int error = pin(pd, attr, mr);

		if (!error)
			return 0;
		is_full |= error == -ENOMEM;
		peer = strerror(-error);
	}
	/* -ENOMEM tells the transport to give up other registrations, and to try again. */
	return nic_fail(
		is_full ? -ENOMEM : -EOPNOTSUPP,
		"%s cannot register the GPU memory at %p as a dma-buf (%s) or as peer memory (%s)",
		pd->nic->info->name, attr->address, dmabuf, peer);
}

int nic_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		    struct shunt_hca_mr **result)
{
	struct nic_mr *mr = calloc(1, sizeof(*mr));

	if (!mr)
		return nic_fail(-ENOMEM, "no memory for an MR");
	if (attr->length) {
		int error = attr->kind == SHUNT_MEMORY_DEVICE ? register_gpu(pd, attr, &mr->mr) :
								register_host(pd, attr, &mr->mr);

		if (error) {
			free(mr);
			return error;
		}
		mr->keys = (struct shunt_hca_mr){ mr->mr->lkey, mr->mr->rkey };
		if (attr->kind == SHUNT_MEMORY_DEVICE)
			mr->keys.lkey |= NIC_GPU_KEY_MARK << 32;
	}
	*result = &mr->keys;
	return 0;
}

void nic_mr_deregister(struct shunt_hca_mr *keys)
{
	struct nic_mr *mr = container_of(keys, struct nic_mr, keys);
	int error = mr->mr ? ibv_dereg_mr(mr->mr) : 0;

	if (error)
		services->log(SHUNT_LOG_WARN, "cannot deregister memory: %s", strerror(error));
	free(mr);
}
