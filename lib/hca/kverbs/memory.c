// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Protection domains, and registering host memory. */
#include <string.h>

#include "hca/kverbs/kverbs.h"

_Static_assert(SHUNT_ACCESS_LOCAL_WRITE == SHUNT_KVERBS_LOCAL_WRITE &&
		       SHUNT_ACCESS_REMOTE_WRITE == SHUNT_KVERBS_REMOTE_WRITE &&
		       SHUNT_ACCESS_REMOTE_READ == SHUNT_KVERBS_REMOTE_READ &&
		       SHUNT_ACCESS_REMOTE_ATOMIC == SHUNT_KVERBS_REMOTE_ATOMIC,
	       "rights go to the kernel as they are");

struct kverbs_mr {
	struct shunt_hca_mr keys;
	struct shunt_broker *broker;
	/* 0 if it is empty. */
	uint32_t handle;
};

int pd_create(struct shunt_hca *hca, struct shunt_hca_pd **result)
{
	const struct shunt_broker_object object = { .kind = SHUNT_OBJECT_PD };
	uint32_t handle;
	int error = services->broker->create(hca->broker, &object, NULL, NULL, &handle);
	struct shunt_hca_pd *pd;

	if (error)
		return error;
	pd = malloc(sizeof(*pd));
	if (!pd) {
		services->broker->destroy(hca->broker, handle);
		return nic_fail(-ENOMEM, "no memory for a PD");
	}
	*pd = (struct shunt_hca_pd){ hca, handle };
	*result = pd;
	return 0;
}

void pd_destroy(struct shunt_hca_pd *pd)
{
	services->broker->destroy(pd->hca->broker, pd->handle);
	free(pd);
}

static int pin(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr, struct kverbs_mr *mr)
{
	const struct shunt_broker_object object = { .kind = SHUNT_OBJECT_MR, .pd = pd->handle };
	struct shunt_kverbs_mr_in in = { (uintptr_t)attr->address, attr->length, attr->access, 0 };
	struct shunt_kverbs_mr_out out = { 0 };
	int error = services->broker->create(mr->broker, &object, BLOB(in), BLOB(out), &mr->handle);

	mr->keys = (struct shunt_hca_mr){ out.lkey, out.rkey };
	/* The broker counts all of the user's processes, so only it knows how much is in use. */
	if (error == -ENOMEM && strstr(services->last_error(), "RLIMIT_MEMLOCK"))
		return error;
	/* These come from the RDMA core, which gives no reason. */
	if (error == -EFAULT || error == -ENOMEM || error == -EPERM)
		return nic_fail_host_registration(error, attr);
	return error;
}

int mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		struct shunt_hca_mr **result)
{
	struct kverbs_mr *mr = calloc(1, sizeof(*mr));
	int error;

	if (!mr)
		return nic_fail(-ENOMEM, "no memory for an MR");
	mr->broker = pd->hca->broker;
	error = attr->length ? pin(pd, attr, mr) : 0;
	if (error)
		free(mr);
	else
		*result = &mr->keys;
	return error;
}

void mr_deregister(struct shunt_hca_mr *keys)
{
	struct kverbs_mr *mr = container_of(keys, struct kverbs_mr, keys);

	if (mr->handle)
		services->broker->destroy(mr->broker, mr->handle);
	free(mr);
}
