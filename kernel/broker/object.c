// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Objects: their handles, their dependencies, and the blobs that pass to and from the driver. */
#include <linux/export.h>
#include <linux/nospec.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "broker.h"

static const char *const kind_names[SHUNT_OBJECT_KINDS] = {
	[SHUNT_OBJECT_CONTEXT] = "context", [SHUNT_OBJECT_PD] = "PD",	[SHUNT_OBJECT_CQ] = "CQ",
	[SHUNT_OBJECT_MR] = "MR",	    [SHUNT_OBJECT_SRQ] = "SRQ", [SHUNT_OBJECT_QP] = "QP",
};

int shunt_blob_get(struct shunt_object *obj, const struct shunt_blob *in, void *to, size_t size,
		   size_t min_size)
{
	if (in->length < min_size)
		return shunt_refuse(obj, -EINVAL, "the %s blob has %u bytes, but needs %zu",
				    kind_names[obj->kind], in->length, min_size);
	if (in->length > size && memchr_inv(in->data + size, 0, in->length - size))
		return shunt_refuse(
			obj, -E2BIG,
			"the %s blob of revision %u sets fields past byte %zu: update the driver",
			kind_names[obj->kind], in->revision, size);
	memset(to, 0, size);
	memcpy(to, in->data, min_t(size_t, size, in->length));
	return 0;
}
EXPORT_SYMBOL_GPL(shunt_blob_get);

int shunt_blob_put(struct shunt_blob *out, const void *from, size_t size, u32 revision)
{
	if (size > SHUNT_BLOB_MAX)
		return -E2BIG;
	memcpy(out->data, from, size);
	out->length = size;
	out->revision = revision;
	return 0;
}
EXPORT_SYMBOL_GPL(shunt_blob_put);

static int no_such_handle(struct broker_file *file, u32 handle)
{
	return broker_refuse(file, -ENOENT, "this context has no handle %u", handle);
}

static int depend_on(struct broker_file *file, u32 handle, enum shunt_object_kind kind,
		     struct shunt_object **link)
{
	struct broker_object *parent = xa_load(&file->objects, handle);

	if (!parent || parent->public.kind != kind)
		return broker_refuse(file, -ENOENT, "handle %u is not a %s of this context", handle,
				     kind_names[kind]);
	atomic_inc(&parent->users);
	*link = &parent->public;
	return 0;
}

static void let_go(struct shunt_object *parent)
{
	if (parent)
		atomic_dec(&to_broker_object(parent)->users);
}

static int link_parents(struct broker_object *obj, const struct shunt_abi_call *call)
{
	struct shunt_object *pub = &obj->public;
	struct broker_file *file = obj->file;
	int err;

	if (pub->kind == SHUNT_OBJECT_CONTEXT) {
		pub->context = pub;
		return 0;
	}
	err = depend_on(file, SHUNT_CONTEXT_HANDLE, SHUNT_OBJECT_CONTEXT, &pub->context);
	if (err || pub->kind == SHUNT_OBJECT_PD)
		return err;
	if (pub->kind == SHUNT_OBJECT_CQ)
		return broker_cq_attach(obj, call->event_fd);
	err = depend_on(file, call->pd, SHUNT_OBJECT_PD, &pub->pd);
	if (err || pub->kind != SHUNT_OBJECT_QP)
		return err;
	err = depend_on(file, call->send_cq, SHUNT_OBJECT_CQ, &pub->send_cq);
	if (!err)
		err = depend_on(file, call->recv_cq, SHUNT_OBJECT_CQ, &pub->recv_cq);
	if (!err && call->srq)
		err = depend_on(file, call->srq, SHUNT_OBJECT_SRQ, &pub->srq);
	return err;
}

static struct broker_object *object_alloc(struct broker_file *file, enum shunt_object_kind kind)
{
	struct broker_object *obj;
	int err = broker_charge(file, kind, 1);

	if (err)
		return ERR_PTR(err);
	obj = kvzalloc(struct_size(obj, data, file->hca->ops->data_size[kind]), GFP_KERNEL_ACCOUNT);
	if (!obj) {
		broker_uncharge(file->user, kind, 1);
		return ERR_PTR(-ENOMEM);
	}
	obj->public.kind = kind;
	obj->public.data = obj->data;
	obj->public.hca_data = file->hca->data;
	obj->public.user = file->user->uid;
	obj->file = file;
	INIT_LIST_HEAD(&obj->maps);
	INIT_LIST_HEAD(&obj->pins);
	return obj;
}

static void object_free(struct broker_object *obj)
{
	struct shunt_object *pub = &obj->public;

	broker_maps_free(obj);
	broker_pins_free(obj);
	shunt_charge(pub, SHUNT_CHARGE_QUEUE_BYTES, 0);
	shunt_charge(pub, SHUNT_CHARGE_PINNED_BYTES, 0);
	broker_cq_detach(obj);
	let_go(pub->srq);
	let_go(pub->recv_cq);
	let_go(pub->send_cq);
	let_go(pub->pd);
	let_go(pub->context);
	broker_uncharge(obj->file->user, pub->kind, 1);
	kvfree(obj);
}

/* The handle stays empty, so unreachable by doorbells, until the object is whole. */
static int reserve_handle(struct broker_object *obj)
{
	struct broker_file *file = obj->file;

	if (obj->public.kind == SHUNT_OBJECT_CONTEXT)
		return xa_reserve(&file->objects, SHUNT_CONTEXT_HANDLE, GFP_KERNEL);
	return min(0, xa_alloc_cyclic(&file->objects, &obj->handle, NULL, XA_LIMIT(1, U32_MAX),
				      &file->next_handle, GFP_KERNEL));
}

static int object_create(struct broker_file *file, enum shunt_object_kind kind,
			 struct shunt_abi_call *call, struct shunt_blob *in)
{
	struct broker_object *obj = object_alloc(file, kind);
	int err;

	if (IS_ERR(obj))
		return PTR_ERR(obj);
	err = link_parents(obj, call);
	if (!err)
		err = reserve_handle(obj);
	if (err)
		goto free;
	err = file->hca->ops->create(&obj->public, in);
	if (err)
		goto release_handle;
	xa_store(&file->objects, obj->handle, obj, GFP_KERNEL);
	call->handle = obj->handle;
	return 0;

release_handle:
	xa_erase(&file->objects, obj->handle);
	broker_maps_revoke(obj);
free:
	object_free(obj);
	return err;
}

int broker_object_create(struct broker_file *file, struct shunt_abi_call *call,
			 struct shunt_blob *in)
{
	u32 kind = call->kind;
	int err;

	if (kind >= SHUNT_OBJECT_KINDS)
		return broker_refuse(file, -EINVAL, "there is no object kind %u", kind);
	kind = array_index_nospec(kind, SHUNT_OBJECT_KINDS);
	if (kind != SHUNT_OBJECT_CONTEXT) {
		if (!file->hca)
			return broker_refuse(file, -ENOENT, "create the context first");
		return object_create(file, kind, call, in);
	}

	err = broker_hca_attach(file, call->hca);
	if (err)
		return err;
	err = object_create(file, kind, call, in);
	if (err)
		broker_hca_detach(file);
	return err;
}

static void object_destroy(struct broker_object *obj)
{
	broker_maps_revoke(obj);
	obj->file->hca->ops->destroy(&obj->public);
	object_free(obj);
}

int broker_object_destroy(struct broker_file *file, u32 handle)
{
	struct broker_object *obj;
	int users = 0;

	xa_lock(&file->objects);
	obj = xa_load(&file->objects, handle);
	if (obj) {
		/* Pairs with the release that ends a doorbell. */
		users = atomic_read_acquire(&obj->users);
		if (!users)
			__xa_erase(&file->objects, handle);
	}
	xa_unlock(&file->objects);

	if (!obj)
		return no_such_handle(file, handle);
	if (users)
		return broker_refuse(file, -EBUSY, "%s %u still has %d users: destroy them first",
				     kind_names[obj->public.kind], handle, users);
	object_destroy(obj);
	if (handle == SHUNT_CONTEXT_HANDLE)
		broker_hca_detach(file);
	return 0;
}

void broker_objects_revoke(struct broker_file *file)
{
	struct broker_object *obj;
	unsigned long handle;

	xa_for_each(&file->objects, handle, obj) {
		broker_maps_revoke(obj);
		cond_resched();
	}
}

void broker_objects_destroy(struct broker_file *file)
{
	struct broker_object *obj;
	unsigned long handle;
	int kind;

	for (kind = SHUNT_OBJECT_KINDS - 1; kind >= 0; kind--) {
		xa_for_each(&file->objects, handle, obj) {
			if (obj->public.kind == kind) {
				xa_erase(&file->objects, handle);
				object_destroy(obj);
			}
			cond_resched();
		}
	}
}

int broker_object_data_in(struct broker_file *file, u32 handle, const struct shunt_blob *in)
{
	struct broker_object *obj = xa_load(&file->objects, handle);

	if (!obj)
		return no_such_handle(file, handle);
	if (!file->hca->ops->ci_data_in)
		return -EOPNOTSUPP;
	return file->hca->ops->ci_data_in(&obj->public, in);
}

int broker_object_data_out(struct broker_file *file, u32 handle, struct shunt_blob *out)
{
	struct broker_object *obj = xa_load(&file->objects, handle);
	int err;

	if (!obj)
		return no_such_handle(file, handle);
	if (!file->hca->ops->ci_data_out)
		return -EOPNOTSUPP;
	memset(out, 0, sizeof(*out));
	err = file->hca->ops->ci_data_out(&obj->public, out);
	return WARN_ON_ONCE(out->length > SHUNT_BLOB_MAX) ? -E2BIG : err;
}

int broker_object_doorbell(struct broker_file *file, u32 handle, u32 value)
{
	struct broker_object *obj;
	int err = -EOPNOTSUPP;

	xa_lock(&file->objects);
	obj = xa_load(&file->objects, handle);
	if (obj)
		atomic_inc(&obj->users);
	xa_unlock(&file->objects);
	if (!obj)
		return -ENOENT;

	if (file->hca->ops->doorbell)
		err = file->hca->ops->doorbell(&obj->public, value);
	atomic_dec_return_release(&obj->users);
	return err;
}
