// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the device says of itself: a ConnectX-5 with one port. */
#include <net/if.h>

#include "connectx/model/model.h"

#include <rdma/mlx5-abi.h>

#define GUID 0x0200000000c0ffeeull
#define GID_TABLE_LENGTH 8

int get_context(const struct command *command)
{
	struct mlx5_ib_alloc_ucontext_resp *driver = command->driver_out;
	struct ib_uverbs_get_context_resp *out = command->out;
	struct context *context = command->context;

	if (context->events)
		return -EINVAL;
	context->events = channel_open(context);
	if (!context->events)
		return -errno;
	out->async_fd = context->events->read_fd;
	out->num_comp_vectors = 1;
	/* With no `tot_bfregs`, libmlx5 asks for UAR pages one by one, as on today's kernels. */
	*driver = (struct mlx5_ib_alloc_ucontext_resp){
		.qp_tab_size = 1 << 18,
		.bf_reg_size = 2 * HALF_BYTES,
		.cache_line_size = 64,
		.max_sq_desc_sz = MAX_SEGMENTS * SEGMENT_BYTES,
		.max_rq_desc_sz = 512,
		.max_send_wqebb = MAX_DEPTH,
		.max_recv_wr = MAX_DEPTH,
		.max_srq_recv_wr = MAX_DEPTH,
		.num_ports = 1,
		.response_length = sizeof(*driver),
		.cqe_version = 1,
		.log_uar_size = __builtin_ctz(UAR_BYTES),
		.num_uars_per_page = 1,
	};
	return 0;
}

int query_device(const struct command *command)
{
	*(struct ib_uverbs_query_device_resp *)command->out = (struct ib_uverbs_query_device_resp){
		.node_guid = htobe64(GUID),
		.sys_image_guid = htobe64(GUID),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = -(uint64_t)UAR_BYTES,
		.vendor_id = 0x02c9,
		.vendor_part_id = 0x1017,
		.max_qp = MAX_QPS,
		.max_qp_wr = MAX_DEPTH,
		.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN,
		.max_sge = 30,
		.max_sge_rd = 30,
		.max_cq = MAX_OBJECTS,
		.max_cqe = MAX_CQES - 1,
		.max_mr = MAX_OBJECTS,
		.max_pd = MAX_OBJECTS,
		.max_qp_rd_atom = MAX_READS,
		.max_res_rd_atom = MAX_READS * MAX_QPS,
		.max_qp_init_rd_atom = MAX_READS,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_srq = MAX_OBJECTS,
		.max_srq_wr = MAX_DEPTH - 1,
		.max_srq_sge = 31,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	return 0;
}

int query_port(const struct command *command)
{
	const struct ib_uverbs_query_port *in = command->in;
	bool ethernet = settings.is_ethernet;

	if (in->port_num != 1)
		return -EINVAL;
	*(struct ib_uverbs_query_port_resp *)command->out = (struct ib_uverbs_query_port_resp){
		.max_msg_sz = MAX_MESSAGE,
		.gid_tbl_len = GID_TABLE_LENGTH,
		.pkey_tbl_len = 1,
		.lid = ethernet ? 0 : PORT_LID,
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = ethernet ? IBV_MTU_1024 : IBV_MTU_4096,
		/* Four lanes of 25 Gb/s, and the link is up. */
		.active_width = 2,
		.active_speed = 32,
		.phys_state = 5,
		.link_layer = ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = ethernet ? IBV_QPF_GRH_REQUIRED : 0,
	};
	return 0;
}

/* RoCE has each address twice, as v1 and as v2: first the link-local one, then 127.0.0.1. */
static uint32_t gid_count(void)
{
	return settings.is_ethernet ? 4 : 1;
}

static void make_gid(uint32_t index, __u64 gid[2])
{
	gid[0] = index < 2 ? htobe64(0xfe80ull << 48) : 0;
	gid[1] = htobe64(index < 2 ? GUID : 0xffff7f000001ull);
}

int query_gid(uint32_t port, uint32_t index, struct ib_uverbs_gid_entry *entry)
{
	if (port != 1 || index >= GID_TABLE_LENGTH)
		return -EINVAL;
	if (index >= gid_count())
		return -ENODATA;
	*entry = (struct ib_uverbs_gid_entry){ .gid_index = index, .port_num = port };
	make_gid(index, entry->gid);
	if (settings.is_ethernet) {
		entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
		entry->netdev_ifindex = if_nametoindex("lo");
	}
	return 0;
}

bool port_has_gid(const uint8_t gid[16])
{
	__u64 own[2];

	for (uint32_t index = 0; index < gid_count(); index++) {
		make_gid(index, own);
		if (!memcmp(gid, own, sizeof(own)))
			return true;
	}
	return false;
}
