// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding, describing and opening the broker's RDMA ports, and reading their events. */
#include <sys/mman.h>

#include "hca/kverbs/kverbs.h"

/* Below ibverbs, which needs no kernel thread. */
#define PRIORITY 650

int hca_map(struct shunt_hca *hca, const struct shunt_kverbs_area *area, void *pointer)
{
	return services->broker->map(hca->broker, area->offset, area->length,
				     PROT_READ | PROT_WRITE, pointer);
}

int hca_describe_again(struct shunt_hca *hca)
{
	return services->broker->ci_data_out(hca->broker, SHUNT_CONTEXT_HANDLE,
					     BLOB(hca->described));
}

static const struct shunt_kverbs_port *described_port(const struct ib_port *port)
{
	return &container_of(port, struct shunt_hca, port)->described.port;
}

static int read_link(struct ib_port *port, struct ib_link *link)
{
	struct shunt_hca *hca = container_of(port, struct shunt_hca, port);
	const struct shunt_kverbs_port *now = &hca->described.port;
	int error = hca_describe_again(hca);

	*link = (struct ib_link){
		.state = now->state,
		.active_mtu = now->active_mtu,
		.active_width = now->active_width,
		.active_speed = now->active_speed,
		.max_message = hca->described.limits.message_bytes,
		.nr_gids = now->gid_table_length,
		.nr_pkeys = now->nr_pkeys,
		.lid = now->lid,
		.is_roce = now->is_roce,
		.needs_global_route = now->needs_global_route,
	};
	return error;
}

static bool read_gid(struct ib_port *port, uint32_t index, struct ib_gid *gid)
{
	const struct shunt_kverbs_port *now = described_port(port);

	for (const struct shunt_kverbs_gid *at = now->gids; at < now->gids + now->nr_gids; at++) {
		if (at->index != index)
			continue;
		*gid = (struct ib_gid){ .index = index,
					.ifindex = at->ifindex,
					.is_roce_v2 = at->is_roce_v2 };
		memcpy(gid->raw, at->raw, sizeof(gid->raw));
		return true;
	}
	return false;
}

static uint16_t read_pkey(struct ib_port *port, uint32_t index)
{
	return described_port(port)->pkeys[index];
}

static const struct ib_port_ops port_ops = { read_link, read_gid, read_pkey };

int hca_port_query(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info)
{
	return ib_port_query(&hca->port, info);
}

void hca_close(struct shunt_hca *hca)
{
	if (hca->broker) {
		services->broker->unmap(hca->broker, hca->bells, hca->described.bells.length);
		services->broker->close(hca->broker);
	}
	free(hca);
}

int hca_open(const struct shunt_device_info *info, struct shunt_hca **result)
{
	struct shunt_hca *hca = calloc(1, sizeof(*hca));
	int error;

	if (!hca)
		return nic_fail(-ENOMEM, "no memory to open %s", info->name);
	error = ib_port_init(&hca->port, &port_ops, info);
	if (!error)
		error = services->broker->open(SHUNT_KVERBS_DRIVER, info->name, NULL, NULL,
					       &hca->broker);
	if (!error)
		error = ib_port_refresh(&hca->port);
	if (!error)
		error = hca_map(hca, &hca->described.bells, &hca->bells);
	if (error)
		hca_close(hca);
	else
		*result = hca;
	return error;
}

static void describe(const struct shunt_hca *hca, struct shunt_device_info *info)
{
	const struct shunt_kverbs_limits *limits = &hca->described.limits;

	info->priority = PRIORITY;
	info->caps = SHUNT_CAP_CONNECTS | SHUNT_CAP_ORDERED | SHUNT_CAP_PINS |
		     SHUNT_CAP_SILENT_DEATH | (limits->has_atomics ? SHUNT_CAP_ATOMICS : 0);
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_PINNED;
	info->max_qp_depth = limits->qp_depth;
	info->max_cq_depth = limits->cq_depth;
	info->max_sge = limits->sge;
	info->max_inline = limits->inline_bytes;
	strcpy(info->wire, "ibverbs");
	ib_port_describe(&hca->port, info);
}

int hca_query(int index, struct shunt_device_info *info)
{
	struct shunt_abi_hca found;
	struct shunt_hca *hca;
	int error =
		services->broker->find(SHUNT_KVERBS_DRIVER, index, &found) ?: nic_check_memlock();

	if (error)
		return error;
	memcpy(info->name, found.name, sizeof(info->name));
	memcpy(info->bus_id, found.bus_id, sizeof(info->bus_id));
	/* However many ports are unusable, the search goes on. */
	if (hca_open(info, &hca))
		return -ENXIO;
	describe(hca, info);
	hca_close(hca);
	return 0;
}

/* The port is looked up for each QP, so its events are only news. */
void hca_read_events(struct shunt_hca *hca)
{
	const char *name = hca->port.info->name;
	struct shunt_abi_event event;

	while (!hca_is_gone(hca) && !services->broker->next_event(hca->broker, &event)) {
		if (event.type == SHUNT_ABI_EVENT_DEVICE_FATAL ||
		    event.type == SHUNT_ABI_EVENT_DEVICE_GONE)
			WRITE_ONCE(hca->has_failed, true);
		else if (event.type == SHUNT_ABI_EVENT_PORT_DOWN)
			services->log(SHUNT_LOG_WARN, "%s reports: its port is down", name);
		else
			services->log(SHUNT_LOG_INFO, "%s reports: its port has changed", name);
	}
}
