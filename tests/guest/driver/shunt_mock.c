// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A driver for the tests, which uses the parts of the broker that loop and edu leave alone. */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <net/net_namespace.h>
#include <shunt/driver.h>

#include "mock_abi.h"

static_assert(MOCK_READ_ONLY == SHUNT_MAP_READ_ONLY);
static_assert(MOCK_KEEP_CONTENTS == SHUNT_MAP_KEEP_CONTENTS);

struct mock_object {
	struct mock_blob blob;
	bool alive;
};

static struct shunt_hca *usable, *unusable;

static int mock_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct mock_object *mock = obj->data;
	struct mock_blob *blob = &mock->blob;
	void *pages;
	int err = in->length ? shunt_blob_get(obj, in, blob, sizeof(*blob), MOCK_BLOB_MIN) : 0;

	if (!err && (blob->flags & MOCK_MAP)) {
		err = shunt_map_alloc(obj, 2 * PAGE_SIZE, blob->flags & ~MOCK_MAP, &pages,
				      &blob->offset);
		if (!err)
			memset(pages, MOCK_PAGE_BYTE, 2 * PAGE_SIZE);
	}
	if (!err && blob->fail)
		err = shunt_refuse(obj, -(blob->fail & 0xff), "told to fail");
	mock->alive = !err;
	return err;
}

static bool has_died(struct shunt_object *parent)
{
	return parent && !((struct mock_object *)parent->data)->alive;
}

/* A warning fails the guest's run. */
static void mock_destroy(struct shunt_object *obj)
{
	struct mock_object *mock = obj->data;

	WARN_ON(has_died(obj) || has_died(obj->context) || has_died(obj->pd) ||
		has_died(obj->send_cq) || has_died(obj->recv_cq) || has_died(obj->srq));
	mock->alive = false;
}

static int mock_data_in(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct mock_object *mock = obj->data;

	return shunt_blob_get(obj, in, &mock->blob, sizeof(mock->blob), MOCK_BLOB_MIN);
}

static int mock_data_out(struct shunt_object *obj, struct shunt_blob *out)
{
	struct mock_object *mock = obj->data;

	return shunt_blob_put(out, &mock->blob, sizeof(mock->blob), MOCK_REVISION);
}

static int mock_doorbell(struct shunt_object *obj, u32 value)
{
	if (value == MOCK_CQ_EVENT)
		shunt_cq_event(obj);
	else if (value == MOCK_OBJECT_EVENT)
		shunt_object_event(obj, SHUNT_ABI_EVENT_OBJECT_ERROR, MOCK_EVENT_DETAIL);
	else
		shunt_hca_event(usable, SHUNT_ABI_EVENT_PORT_DOWN, MOCK_EVENT_DETAIL);
	return 0;
}

static bool mock_visible(void *hca_data)
{
	return net_eq(current->nsproxy->net_ns, &init_net);
}

static const struct shunt_hca_ops mock_ops = {
	.api = SHUNT_DRIVER_API,
	.driver = MOCK_DRIVER,
	.data_size = { [0 ... SHUNT_OBJECT_KINDS - 1] = sizeof(struct mock_object) },
	.create = mock_create,
	.destroy = mock_destroy,
	.ci_data_in = mock_data_in,
	.ci_data_out = mock_data_out,
	.doorbell = mock_doorbell,
	.visible = mock_visible,
};

static int __init mock_init(void)
{
	struct shunt_hca_desc desc = { .ops = &mock_ops, .name = "mock0" };

	usable = shunt_hca_register(&desc);
	if (IS_ERR(usable))
		return PTR_ERR(usable);
	desc.name = "mock1";
	desc.unusable = MOCK_UNUSABLE;
	unusable = shunt_hca_register(&desc);
	if (IS_ERR(unusable))
		shunt_hca_unregister(usable);
	return PTR_ERR_OR_ZERO(unusable);
}

static void __exit mock_exit(void)
{
	shunt_hca_unregister(unusable);
	shunt_hca_unregister(usable);
}

module_init(mock_init);
module_exit(mock_exit);

MODULE_DESCRIPTION("A test double of an HCA driver for Shunt");
MODULE_LICENSE("Dual MIT/GPL");
