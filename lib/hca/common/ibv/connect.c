// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Taking a reliable QP through its states. */
#include "hca/common/ibv/nic.h"

int nic_qp_prepare(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = nic->port_number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				   (nic->attr.atomic_cap ? IBV_ACCESS_REMOTE_ATOMIC : 0),
	};
	int error = nic_refresh_port(nic);

	if (error)
		return error;
	attr.pkey_index = nic->port.pkey_index;
	error = ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (error)
		return nic_fail(-EIO, "%s cannot ready a QP: %s", nic->info->name, strerror(error));
	return ib_endpoint_init(&nic->port, qp->qp_num, nic->attr.max_qp_rd_atom, own);
}

static int start_receiving(const struct nic *nic, struct ibv_qp *qp, const struct nic_endpoint *own,
			   const struct ib_route *planned)
{
	const struct shunt_ib_address *peer = &planned->peer;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = planned->mtu,
		.dest_qp_num = peer->qpn,
		.rq_psn = peer->psn,
		.max_dest_rd_atomic = own->address.max_reads,
		.min_rnr_timer = IB_RNR_TIMER,
		.ah_attr = { .dlid = peer->lid,
			     .sl = nic->port.options.sl,
			     .port_num = nic->port_number },
	};

	if (planned->is_global) {
		struct ibv_global_route *route = &attr.ah_attr.grh;

		attr.ah_attr.is_global = 1;
		memcpy(route->dgid.raw, peer->gid, sizeof(peer->gid));
		route->sgid_index = own->gid.index;
		route->hop_limit = IB_HOP_LIMIT;
		route->traffic_class = nic->port.options.tc;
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
		.timeout = nic->port.options.timeout,
		.retry_cnt = nic->port.options.retries,
		.rnr_retry = IB_RNR_FOR_EVER,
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
	uint32_t old_index = own->gid.index;
	struct ib_route route;
	int error = ib_route_plan(&nic->port, own, address, &route);

	/* The table has changed, and its event has yet to be read. */
	nic->port_is_stale |= error == -EADDRNOTAVAIL || own->gid.index != old_index;
	if (error)
		return error;
	/* On RoCE the kernel looks for the route and the neighbour in the first step. */
	error = start_receiving(nic, qp, own, &route) ?: start_sending(nic, qp, own, &route.peer);
	return error ? ib_route_fail_errno(&nic->port, own, &route, -error) : 0;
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
