// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* RDMA devices that only have a driver's id, and no verbs. shunt_kverbs must refuse them. */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

struct mock_device {
	struct ib_device base;
};

static const struct {
	const char *name;
	enum rdma_driver_id id;
} kinds[] = {
	{ "mock_hns", RDMA_DRIVER_HNS },     { "mock_irdma", RDMA_DRIVER_IRDMA },
	{ "mock_mthca", RDMA_DRIVER_MTHCA }, { "mock_siw", RDMA_DRIVER_SIW },
	{ "mock_qedr", RDMA_DRIVER_QEDR },   { "mock_mlx5", RDMA_DRIVER_MLX5 },
};

static struct mock_device *devices[ARRAY_SIZE(kinds)];

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_DOWN;
	return 0;
}

static int query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
	memset(gid, 0, sizeof(*gid));
	return 0;
}

static int get_port_immutable(struct ib_device *device, u32 port, struct ib_port_immutable *facts)
{
	bool is_iwarp = device->ops.driver_id == RDMA_DRIVER_SIW;

	facts->core_cap_flags = is_iwarp ? RDMA_CORE_CAP_PROT_IWARP : RDMA_CORE_PORT_USNIC;
	facts->gid_tbl_len = 1;
	return 0;
}

static void remove_devices(void)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(devices) && devices[i]; i++) {
		ib_unregister_device(&devices[i]->base);
		ib_dealloc_device(&devices[i]->base);
	}
}

static int add_device(size_t i)
{
	static const struct ib_device_ops ops = {
		.owner = THIS_MODULE,
		.query_device = query_device,
		.query_port = query_port,
		.query_gid = query_gid,
		.get_port_immutable = get_port_immutable,
	};
	struct mock_device *device = ib_alloc_device(mock_device, base);
	int err = 0;

	if (!device)
		return -ENOMEM;
	device->base.node_type = RDMA_NODE_USNIC_UDP;
	device->base.phys_port_cnt = 1;
	ib_set_device_ops(&device->base, &ops);
	device->base.ops.driver_id = kinds[i].id;
	/* The RDMA core asks an iWARP port's interface for its state. */
	if (kinds[i].id == RDMA_DRIVER_SIW)
		err = ib_device_set_netdev(&device->base, init_net.loopback_dev, 1);
	if (!err)
		err = ib_register_device(&device->base, kinds[i].name, NULL);
	if (err)
		ib_dealloc_device(&device->base);
	else
		devices[i] = device;
	return err;
}

static int __init mock_init(void)
{
	size_t i;
	int err = 0;

	for (i = 0; i < ARRAY_SIZE(kinds) && !err; i++)
		err = add_device(i);
	if (err)
		remove_devices();
	return err;
}

static void __exit mock_exit(void)
{
	remove_devices();
}

module_init(mock_init);
module_exit(mock_exit);

MODULE_DESCRIPTION("Test doubles of RDMA devices");
MODULE_LICENSE("Dual MIT/GPL");
