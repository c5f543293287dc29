// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Protection domains and memory regions.
 *
 * A kernel PD comes with a key for every DMA address, which the device honours like any other. So
 * a scatter entry passes only if its key is in its PD's own table. A key may be deregistered and
 * dealt again while a request waits, but that one it cannot become: it is as old as the PD.
 */
#include <linux/uaccess.h>

#include "kverbs.h"

#define WRITING_RIGHTS (SHUNT_KVERBS_REMOTE_WRITE | SHUNT_KVERBS_REMOTE_ATOMIC)
#define ALL_RIGHTS (WRITING_RIGHTS | SHUNT_KVERBS_LOCAL_WRITE | SHUNT_KVERBS_REMOTE_READ)

int kverbs_pd_create(struct shunt_object *obj)
{
	struct kverbs_port *port = obj->hca_data;
	struct kverbs_pd *pd = obj->data;

	/* Never with IB_PD_UNSAFE_GLOBAL_RKEY. */
	pd->pd = ib_alloc_pd(port->device, 0);
	if (IS_ERR(pd->pd))
		return shunt_refuse(obj, PTR_ERR(pd->pd), "the device has no PD to spare");
	pd->poison = ib_alloc_mr(pd->pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(pd->poison)) {
		ib_dealloc_pd(pd->pd);
		return shunt_refuse(obj, PTR_ERR(pd->poison), "the device has no key to spare");
	}
	xa_init_flags(&pd->keys, XA_FLAGS_ACCOUNT);
	return 0;
}

void kverbs_pd_destroy(struct kverbs_pd *pd)
{
	xa_destroy(&pd->keys);
	ib_dereg_mr(pd->poison);
	ib_dealloc_pd(pd->pd);
}

static int access_of(const struct ib_device *device, u32 rights)
{
	bool atomic = (rights & SHUNT_KVERBS_REMOTE_ATOMIC) && device->attrs.atomic_cap;

	return (rights & SHUNT_KVERBS_LOCAL_WRITE ? IB_ACCESS_LOCAL_WRITE : 0) |
	       (rights & SHUNT_KVERBS_REMOTE_WRITE ? IB_ACCESS_REMOTE_WRITE : 0) |
	       (rights & SHUNT_KVERBS_REMOTE_READ ? IB_ACCESS_REMOTE_READ : 0) |
	       (atomic ? IB_ACCESS_REMOTE_ATOMIC : 0);
}

static int check_region(struct shunt_object *obj, const struct shunt_kverbs_mr_in *attr)
{
	if ((attr->rights & ~ALL_RIGHTS) || attr->reserved)
		return shunt_refuse(obj, -EINVAL, "unknown rights %#x, or a reserved field is set",
				    attr->rights);
	if ((attr->rights & WRITING_RIGHTS) && !(attr->rights & SHUNT_KVERBS_LOCAL_WRITE))
		return shunt_refuse(obj, -EINVAL, "remote writes and atomics need local writing");
	if (!attr->length)
		return shunt_refuse(obj, -EINVAL, "a region cannot be empty");
	if (attr->length > TASK_SIZE_MAX ||
	    !access_ok(u64_to_user_ptr(attr->address), attr->length))
		return shunt_refuse(obj, -EFAULT, "%llu bytes at %#llx are not user memory",
				    attr->length, attr->address);
	return 0;
}

int kverbs_mr_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct kverbs_context *context = context_of(obj);
	struct kverbs_pd *pd = obj->pd->data;
	struct kverbs_mr *mr = obj->data;
	struct shunt_kverbs_mr_in attr;
	int err = shunt_blob_get(obj, in, &attr, sizeof(attr), sizeof(attr));

	if (!err)
		err = check_region(obj, &attr);
	/* The RDMA core pins, but counts only for each process, which forking would multiply. */
	if (!err)
		err = shunt_charge(obj, SHUNT_CHARGE_PINNED_BYTES,
				   PAGE_ALIGN(offset_in_page(attr.address) + attr.length));
	if (err)
		return err;
	mr->mr = ib_reg_user_mr(pd->pd, attr.address, attr.length, attr.address,
				access_of(pd->pd->device, attr.rights));
	if (IS_ERR(mr->mr))
		return PTR_ERR(mr->mr);
	mr->address = attr.address;
	mr->length = attr.length;
	mr->writable = attr.rights & SHUNT_KVERBS_LOCAL_WRITE;

	mutex_lock(&context->lock);
	err = xa_insert(&pd->keys, mr->mr->lkey, mr, GFP_KERNEL);
	mutex_unlock(&context->lock);
	if (err)
		ib_dereg_mr(mr->mr);
	return err;
}

void kverbs_mr_destroy(struct shunt_object *obj)
{
	struct kverbs_context *context = context_of(obj);
	struct kverbs_pd *pd = obj->pd->data;
	struct kverbs_mr *mr = obj->data;

	mutex_lock(&context->lock);
	xa_erase(&pd->keys, mr->mr->lkey);
	mutex_unlock(&context->lock);
	ib_dereg_mr(mr->mr);
}

bool kverbs_pd_allows(struct kverbs_pd *pd, const struct ib_sge *sge, bool writing)
{
	const struct kverbs_mr *mr = xa_load(&pd->keys, sge->lkey);

	return mr && (mr->writable || !writing) && sge->addr >= mr->address &&
	       sge->length <= mr->length && sge->addr - mr->address <= mr->length - sge->length;
}
