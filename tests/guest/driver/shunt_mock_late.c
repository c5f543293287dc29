// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * While this is loaded, Soft-RoCE is a device that completes work late: its RC QPs cannot be
 * stopped, and what they flush as they are destroyed can be polled only once they are gone.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define FLUSH_MS 200

static struct {
	int (*modify_qp)(struct ib_qp *qp, struct ib_qp_attr *attr, int mask,
			 struct ib_udata *udata);
	int (*poll_cq)(struct ib_cq *cq, int count, struct ib_wc *wc);
	int (*destroy_qp)(struct ib_qp *qp, struct ib_udata *udata);
} real;

static bool is_destroying;

static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	if (qp->qp_type == IB_QPT_RC && (mask & IB_QP_STATE) &&
	    (attr->qp_state == IB_QPS_ERR || attr->qp_state == IB_QPS_RESET))
		return -ENOMEM;
	return real.modify_qp(qp, attr, mask, udata);
}

static int poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return READ_ONCE(is_destroying) ? 0 : real.poll_cq(cq, count, wc);
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	int err;

	WRITE_ONCE(is_destroying, true);
	real.modify_qp(qp, &attr, IB_QP_STATE, udata);
	msleep(FLUSH_MS);
	err = real.destroy_qp(qp, udata);
	WRITE_ONCE(is_destroying, false);
	return err;
}

static int add_device(struct ib_device *device)
{
	if (device->ops.driver_id != RDMA_DRIVER_RXE)
		return -EOPNOTSUPP;
	real.modify_qp = device->ops.modify_qp;
	real.poll_cq = device->ops.poll_cq;
	real.destroy_qp = device->ops.destroy_qp;
	device->ops.modify_qp = modify_qp;
	device->ops.poll_cq = poll_cq;
	device->ops.destroy_qp = destroy_qp;
	return 0;
}

/* Nothing may be using the device. */
static void remove_device(struct ib_device *device, void *data)
{
	device->ops.modify_qp = real.modify_qp;
	device->ops.poll_cq = real.poll_cq;
	device->ops.destroy_qp = real.destroy_qp;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init mock_init(void)
{
	return ib_register_client(&client);
}

static void __exit mock_exit(void)
{
	ib_unregister_client(&client);
}

module_init(mock_init);
module_exit(mock_exit);

MODULE_DESCRIPTION("Makes Soft-RoCE a test double of a device that completes work late");
MODULE_LICENSE("Dual MIT/GPL");
