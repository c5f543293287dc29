// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A QP's own address, and the way from it to a peer's. */
#include "hca/common/ib/port.h"
#include "hca/common/ib_address.h"

#define SUBNET_PREFIX_BYTES 8

int ib_endpoint_init(const struct ib_port *port, uint32_t qpn, uint32_t max_reads,
		     struct nic_endpoint *own)
{
	uint32_t psn;
	int error = services->random(&psn, sizeof(psn));

	if (error)
		return error;
	own->gid = port->gid;
	own->address = (struct shunt_ib_address){
		.qpn = qpn,
		.psn = psn & IB_MAX_24_BITS,
		.lid = port->link.lid,
		.mtu = port->mtu,
		.link = port->link.is_roce ? SHUNT_IB_LINK_ETHERNET : SHUNT_IB_LINK_INFINIBAND,
		.max_reads = min_u64(max_reads, UINT8_MAX),
	};
	memcpy(own->address.gid, own->gid.raw, sizeof(own->address.gid));
	return 0;
}

static bool has_gid(const struct shunt_ib_address *address)
{
	static const uint8_t none[sizeof(address->gid)];

	return memcmp(address->gid, none, sizeof(none)) != 0;
}

/* Why no packet of ours can get there, or NULL. */
static const char *find_obstacle(const struct shunt_ib_address *own,
				 const struct shunt_ib_address *peer)
{
	if (peer->link && peer->link != own->link)
		return "one end is on InfiniBand, and the other on Ethernet";
	if (own->link == SHUNT_IB_LINK_INFINIBAND)
		return peer->lid ? NULL : "the peer has no LID, which InfiniBand needs";
	if (!has_gid(peer))
		return "the peer has no GID, which RoCE needs";
	if (gid_is_ipv4(own->gid) != gid_is_ipv4(peer->gid))
		return "one GID is IPv4 and the other IPv6; choose them with gid= in SHUNT_RDMA";
	return NULL;
}

static bool needs_global_route(const struct ib_port *port, const struct shunt_ib_address *own,
			       const struct shunt_ib_address *peer)
{
	return has_gid(peer) && (port->link.is_roce || port->options.gid != NIC_UNSET ||
				 port->link.needs_global_route ||
				 memcmp(own->gid, peer->gid, SUBNET_PREFIX_BYTES) != 0);
}

static int fail_unreachable(const struct ib_port *port, const struct nic_endpoint *own,
			    const struct ib_route *route, const char *why)
{
	char here[SHUNT_IP_TEXT_BYTES], there[SHUNT_IP_TEXT_BYTES];

	return nic_fail(-EHOSTUNREACH, "%s cannot connect from %s to %s, LID %u: %s",
			port->info->name, nic_format_gid(own->address.gid, here),
			nic_format_gid(route->peer.gid, there), route->peer.lid, why);
}

int ib_route_plan(struct ib_port *port, struct nic_endpoint *own,
		  const struct shunt_qp_address *address, struct ib_route *route)
{
	const char *why = ib_address_decode(address, &route->peer);
	uint32_t mtu;

	if (why)
		return nic_fail(-EINVAL, "%s cannot use the address: %s", port->info->name, why);
	why = find_obstacle(&own->address, &route->peer);
	if (why)
		return fail_unreachable(port, own, route, why);
	mtu = min_u64(own->address.mtu, route->peer.mtu ?: IB_MAX_MTU);
	route->mtu = 1 + __builtin_ctz(mtu / IB_MIN_MTU);
	route->is_global = needs_global_route(port, &own->address, &route->peer);
	return ib_port_find_gid_again(port, &own->gid);
}

int ib_route_fail_errno(const struct ib_port *port, const struct nic_endpoint *own,
			const struct ib_route *route, int error)
{
	int unreachable = fail_unreachable(port, own, route, strerror(-error));

	return error == -ENOMEM ? error : unreachable;
}
