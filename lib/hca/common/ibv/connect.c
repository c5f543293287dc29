// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Taking a reliable QP through its states. */
#include "hca/common/ib_address.h"
#include "hca/common/ibv/nic.h"

#define HOP_LIMIT 64
#define SUBNET_PREFIX_BYTES 8
/* A send that finds no receive is tried again every 0.64 ms, without end. */
#define RNR_TIMER 12
#define RNR_FOR_EVER 7

static uint8_t limit_reads(int limit)
{
	return min_u64(limit, UINT8_MAX);
}

int nic_qp_prepare(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = nic->port_number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				   (nic->attr.atomic_cap ? IBV_ACCESS_REMOTE_ATOMIC : 0),
	};
	uint32_t psn;
	int error = nic_refresh_port(nic) ?: services->random(&psn, sizeof(psn));

	if (error)
		return error;
	attr.pkey_index = nic->port.pkey_index;
	error = ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (error)
		return nic_fail(-EIO, "%s cannot ready a QP: %s", nic->info->name, strerror(error));
	own->gid = nic->port.gid;
	own->address = (struct shunt_ib_address){
		.qpn = qp->qp_num,
		.psn = psn & IB_MAX_24_BITS,
		.lid = nic->port.attr.lid,
		.mtu = nic->port.mtu,
		.link = nic_is_roce(nic) ? SHUNT_IB_LINK_ETHERNET : SHUNT_IB_LINK_INFINIBAND,
		.max_reads = limit_reads(nic->attr.max_qp_rd_atom),
	};
	memcpy(own->address.gid, own->gid.gid.raw, sizeof(own->address.gid));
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

static bool needs_global_route(const struct nic *nic, const struct shunt_ib_address *own,
			       const struct shunt_ib_address *peer)
{
	return has_gid(peer) && (nic_is_roce(nic) || nic->options.gid != NIC_UNSET ||
				 nic->port.attr.flags & IBV_QPF_GRH_REQUIRED ||
				 memcmp(own->gid, peer->gid, SUBNET_PREFIX_BYTES) != 0);
}

static int start_receiving(const struct nic *nic, struct ibv_qp *qp, const struct nic_endpoint *own,
			   const struct shunt_ib_address *peer)
{
	uint32_t mtu = min_u64(own->address.mtu, peer->mtu ?: IB_MAX_MTU);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_256 + __builtin_ctz(mtu / IB_MIN_MTU),
		.dest_qp_num = peer->qpn,
		.rq_psn = peer->psn,
		.max_dest_rd_atomic = own->address.max_reads,
		.min_rnr_timer = RNR_TIMER,
		.ah_attr = { .dlid = peer->lid,
			     .sl = nic->options.sl,
			     .port_num = nic->port_number },
	};

	if (needs_global_route(nic, &own->address, peer)) {
		struct ibv_global_route *route = &attr.ah_attr.grh;

		attr.ah_attr.is_global = 1;
		memcpy(route->dgid.raw, peer->gid, sizeof(peer->gid));
		route->sgid_index = own->gid.gid_index;
		route->hop_limit = HOP_LIMIT;
		route->traffic_class = nic->options.tc;
	}
	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER);
}

static int start_sending(const struct nic *nic, struct ibv_qp *qp, const struct nic_endpoint *own,
			 const struct shunt_ib_address *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.timeout = nic->options.timeout,
		.retry_cnt = nic->options.retries,
		.rnr_retry = RNR_FOR_EVER,
		.sq_psn = own->address.psn,
		.max_rd_atomic = min_u64(nic->attr.max_qp_init_rd_atom, peer->max_reads ?: 1),
	};

	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

int nic_qp_connect(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own,
		   const struct shunt_qp_address *address)
{
	char here[SHUNT_IP_TEXT_BYTES], there[SHUNT_IP_TEXT_BYTES];
	struct shunt_ib_address peer;
	const char *why = ib_address_decode(address, &peer);
	int error;

	if (why)
		return nic_fail(-EINVAL, "%s cannot use the address: %s", nic->info->name, why);
	why = find_obstacle(&own->address, &peer);
	if (!why) {
		error = nic_find_gid_again(nic, &own->gid);
		if (error)
			return error;
		/* On RoCE the kernel looks for the route and the neighbour in the first step. */
		error = start_receiving(nic, qp, own, &peer) ?: start_sending(nic, qp, own, &peer);
		if (!error)
			return 0;
		why = strerror(error);
	}
	return nic_fail(-EHOSTUNREACH, "%s cannot connect from %s to %s, LID %u: %s",
			nic->info->name, nic_format_gid(own->address.gid, here),
			nic_format_gid(peer.gid, there), peer.lid, why);
}

int nic_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	return -ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

bool nic_qp_has_failed(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr made_with;
	struct ibv_qp_attr attr;

	return ibv_query_qp(qp, &attr, IBV_QP_STATE, &made_with) || attr.qp_state == IBV_QPS_ERR;
}
