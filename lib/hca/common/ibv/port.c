// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading a port and its tables through libibverbs. */
#include <arpa/inet.h>

#include "hca/common/ibv/nic.h"

static int read_link(struct ib_port *port, struct ib_link *link)
{
	const struct nic *nic = container_of(port, struct nic, port);
	struct ibv_port_attr attr;
	int error = ibv_query_port(nic->context, nic->port_number, &attr);

	if (error)
		return nic_fail(-EIO, "cannot query the port of %s: %s", nic->info->name,
				strerror(error));
	*link = (struct ib_link){
		.state = attr.state,
		.active_mtu = attr.active_mtu,
		.active_width = attr.active_width,
		.active_speed = attr.active_speed,
		.max_message = attr.max_msg_sz,
		.nr_gids = attr.gid_tbl_len,
		.nr_pkeys = attr.pkey_tbl_len,
		.lid = attr.lid,
		.is_roce = attr.link_layer == IBV_LINK_LAYER_ETHERNET,
		.needs_global_route = attr.flags & IBV_QPF_GRH_REQUIRED,
	};
	return 0;
}

static bool read_gid(struct ib_port *port, uint32_t index, struct ib_gid *gid)
{
	const struct nic *nic = container_of(port, struct nic, port);
	struct ibv_gid_entry entry;

	if (ibv_query_gid_ex(nic->context, nic->port_number, index, &entry, 0))
		return false;
	*gid = (struct ib_gid){ .index = index,
				.ifindex = entry.ndev_ifindex,
				.is_roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2 };
	memcpy(gid->raw, entry.gid.raw, sizeof(gid->raw));
	return true;
}

static uint16_t read_pkey(struct ib_port *port, uint32_t index)
{
	const struct nic *nic = container_of(port, struct nic, port);
	__be16 raw;

	return ibv_query_pkey(nic->context, nic->port_number, index, &raw) ? 0 : ntohs(raw);
}

const struct ib_port_ops nic_port_ops = { read_link, read_gid, read_pkey };

int nic_refresh_port(struct nic *nic)
{
	int error = nic->port_is_stale ? ib_port_refresh(&nic->port) : 0;

	nic->port_is_stale = error != 0;
	return error;
}

int nic_port_query(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info)
{
	return ib_port_query(&nic_of(hca)->port, info);
}
