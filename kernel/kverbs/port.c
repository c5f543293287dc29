// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Describing a port: its limits, its state, and its GID and P_Key tables. */
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/sizes.h>
#include <rdma/ib_cache.h>

#include "kverbs.h"

#define MAX_QUEUE_DEPTH 16384
#define MAX_CQ_DEPTH 65535

static int look_up(struct shunt_object *obj, struct ib_port_attr *attr)
{
	struct kverbs_port *port = obj->hca_data;
	int err = ib_query_port(port->device, port->number, attr);

	if (err)
		return shunt_refuse(obj, -EIO, "cannot query the port: error %d", err);
	return 0;
}

int kverbs_port_limits(struct shunt_object *obj, struct shunt_kverbs_limits *limits)
{
	struct kverbs_port *port = obj->hca_data;
	const struct ib_device_attr *device = &port->device->attrs;
	int sge = min3(device->max_send_sge, device->max_recv_sge, device->max_sge_rd ?: 1);
	struct ib_port_attr attr;
	int err = look_up(obj, &attr);

	if (err)
		return err;
	*limits = (struct shunt_kverbs_limits){
		.qp_depth = min(device->max_qp_wr, MAX_QUEUE_DEPTH),
		.cq_depth = min(device->max_cqe, MAX_CQ_DEPTH),
		.srq_depth = device->max_srq ? min(device->max_srq_wr, MAX_QUEUE_DEPTH) : 0,
		.sge = min(sge, SHUNT_KVERBS_MAX_SGE),
		.srq_sge = min(device->max_srq_sge, SHUNT_KVERBS_MAX_SGE),
		.inline_bytes = port->driver->has_inline ? SHUNT_KVERBS_MAX_INLINE : 0,
		/* Drivers keep lengths in an int. */
		.message_bytes = min_t(u32, attr.max_msg_sz, SZ_1G),
		.reads_served = min_t(int, device->max_qp_rd_atom, U8_MAX),
		.reads_issued = min_t(int, device->max_qp_init_rd_atom, U8_MAX),
		.has_atomics = port->driver->has_atomics && device->atomic_cap != IB_ATOMIC_NONE,
	};
	return 0;
}

/* In another namespace, the same number may be another interface's. */
static u32 ifindex_of(const struct ib_gid_attr *gid)
{
	struct net_device *netdev;
	u32 ifindex = 0;

	rcu_read_lock();
	netdev = rdma_read_gid_attr_ndev_rcu(gid);
	if (!IS_ERR(netdev) && net_eq(dev_net(netdev), current->nsproxy->net_ns))
		ifindex = netdev->ifindex;
	rcu_read_unlock();
	return ifindex;
}

static void list_gids(struct kverbs_port *port, struct shunt_kverbs_port *out)
{
	int i;

	for (i = 0; i < out->gid_table_length && out->nr_gids < SHUNT_KVERBS_MAX_GIDS; i++) {
		const struct ib_gid_attr *gid = rdma_get_gid_attr(port->device, port->number, i);
		struct shunt_kverbs_gid *entry = &out->gids[out->nr_gids];

		if (IS_ERR(gid))
			continue;
		memcpy(entry->raw, gid->gid.raw, sizeof(entry->raw));
		entry->ifindex = ifindex_of(gid);
		entry->index = i;
		entry->is_roce_v2 = gid->gid_type == IB_GID_TYPE_ROCE_UDP_ENCAP;
		rdma_put_gid_attr(gid);
		out->nr_gids++;
	}
}

int kverbs_port_describe(struct shunt_object *obj, struct shunt_kverbs_port *out)
{
	struct kverbs_port *port = obj->hca_data;
	struct ib_port_attr attr;
	int i, err = look_up(obj, &attr);

	if (err)
		return err;
	out->state = attr.state;
	out->active_mtu = attr.active_mtu;
	out->active_width = attr.active_width;
	out->active_speed = attr.active_speed;
	out->lid = attr.lid;
	out->is_roce = rdma_protocol_roce(port->device, port->number);
	out->needs_global_route = rdma_is_grh_required(port->device, port->number);
	/* A QP can name only the first 256. */
	out->gid_table_length = min(attr.gid_tbl_len, U8_MAX + 1);
	list_gids(port, out);
	out->nr_pkeys = min_t(u16, attr.pkey_tbl_len, SHUNT_KVERBS_MAX_PKEYS);
	/* One that cannot be read stays 0. */
	for (i = 0; i < out->nr_pkeys; i++)
		ib_get_cached_pkey(port->device, port->number, i, &out->pkeys[i]);
	return 0;
}
