// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Registers loop0, an HCA for processes on one host that do not trust each other. */
#include <linux/module.h>

#include "loop.h"

static_assert(sizeof(struct shunt_loop_cq) == 592);
static_assert(sizeof(struct shunt_loop_queue) == 560);

static struct shunt_hca *loop_hca;

static int loop_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct loop_pd *pd = obj->data;

	switch (obj->kind) {
	case SHUNT_OBJECT_CONTEXT:
		return 0;
	case SHUNT_OBJECT_PD:
		rwlock_init(&pd->lock);
		pd->regions = RB_ROOT;
		return 0;
	case SHUNT_OBJECT_CQ:
		return loop_cq_create(obj);
	case SHUNT_OBJECT_MR:
		return loop_mr_create(obj, in);
	case SHUNT_OBJECT_QP:
		return loop_qp_create(obj, in);
	default:
		return shunt_refuse(obj, -EOPNOTSUPP, "receive queues live in user space");
	}
}

static void loop_destroy(struct shunt_object *obj)
{
	if (obj->kind == SHUNT_OBJECT_MR)
		loop_mr_destroy(obj);
	else if (obj->kind == SHUNT_OBJECT_QP)
		loop_qp_destroy(obj);
}

static int loop_data_in(struct shunt_object *obj, const struct shunt_blob *in)
{
	return obj->kind == SHUNT_OBJECT_QP ? loop_qp_connect(obj, in) : -EOPNOTSUPP;
}

static int loop_data_out(struct shunt_object *obj, struct shunt_blob *out)
{
	struct loop_cq *cq = obj->data;
	struct loop_mr *mr = obj->data;

	switch (obj->kind) {
	case SHUNT_OBJECT_CQ:
		return shunt_blob_put(out, &cq->out, sizeof(cq->out), SHUNT_LOOP_REVISION);
	case SHUNT_OBJECT_MR:
		return shunt_blob_put(out, &(struct shunt_loop_mr_out){ .key = mr->key },
				      sizeof(struct shunt_loop_mr_out), SHUNT_LOOP_REVISION);
	case SHUNT_OBJECT_QP:
		return loop_qp_describe(obj, out);
	default:
		return -EOPNOTSUPP;
	}
}

static int loop_doorbell(struct shunt_object *obj, u32 value)
{
	if (obj->kind != SHUNT_OBJECT_QP)
		return -EINVAL;
	if (value == SHUNT_LOOP_WAKE_PEER)
		loop_qp_wake_peer(obj->data);
	else if (value == SHUNT_LOOP_EXECUTE)
		loop_execute(obj->data);
	else
		return -EINVAL;
	return 0;
}

static const struct shunt_hca_ops loop_ops = {
	.api = SHUNT_DRIVER_API,
	.driver = SHUNT_LOOP_DRIVER,
	.data_size = {
		[SHUNT_OBJECT_PD] = sizeof(struct loop_pd),
		[SHUNT_OBJECT_CQ] = sizeof(struct loop_cq),
		[SHUNT_OBJECT_MR] = sizeof(struct loop_mr),
		[SHUNT_OBJECT_QP] = sizeof(struct loop_qp),
	},
	.create = loop_create,
	.destroy = loop_destroy,
	.ci_data_in = loop_data_in,
	.ci_data_out = loop_data_out,
	.doorbell = loop_doorbell,
};

static int __init loop_init(void)
{
	const struct shunt_hca_desc desc = { .ops = &loop_ops, .name = "loop0" };

	loop_hca = shunt_hca_register(&desc);
	return PTR_ERR_OR_ZERO(loop_hca);
}

static void __exit loop_exit(void)
{
	shunt_hca_unregister(loop_hca);
}

module_init(loop_init);
module_exit(loop_exit);

MODULE_DESCRIPTION("Shunt's HCA for processes on one host that do not trust each other");
MODULE_ALIAS_SHUNT_DRIVER("loop");
MODULE_LICENSE("Dual MIT/GPL");
