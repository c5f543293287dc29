// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tcp plug-in's descriptor, and its devices: one for each network interface. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hca/tcp/tcp.h"

#define TCP_PRIORITY 300
#define TCP_LOOPBACK_PRIORITY 200
#define MAX_DEVICES 64

_Static_assert(sizeof(struct tcp_address) <= SHUNT_QP_ADDRESS_BYTES, "the address fits");

const struct shunt_services *services;

static int tcp_load(const struct shunt_services *given)
{
	if (given->size < offsetof(struct shunt_services, inet) + sizeof(void *))
		return given->fail(-ENOSYS, "this libshunt is too old to offer TCP sockets");
	/* Other threads may be using it already. */
	if (services != given)
		services = given;
	return 0;
}

static void describe(const struct shunt_interface *interface, struct shunt_device_info *info)
{
	const struct shunt_net_settings *settings = info->settings;
	char text[SHUNT_IP_TEXT_BYTES], ports[16] = "any";
	int used = 0;

	for (uint32_t i = 0; i < interface->nr_ips; i++)
		used += sprintf(info->details + used, "%s%s", i ? "," : "addresses=",
				services->inet->format(&interface->ips[i], text));
	if (settings->first_port)
		snprintf(ports, sizeof(ports), "%u-%u", settings->first_port, settings->last_port);
	snprintf(info->details + used, sizeof(info->details) - used, " ports=%s peer_timeout=%u",
		 ports, settings->peer_timeout_s);
}

static int tcp_query(int index, struct shunt_device_info *info)
{
	struct shunt_interface interfaces[MAX_DEVICES], *interface;
	int count = services->inet->interfaces(info->settings, interfaces, MAX_DEVICES);

	if (count < 0)
		return count;
	if (!count && info->settings->nics[0])
		return services->fail(
			-ENODEV,
			"SHUNT_NICS is '%.200s', and names no interface that is up with an IP address",
			info->settings->nics);
	if (!count)
		return services->fail(-ENODEV, "no network interface is up with an IP address");
	if (index >= count)
		return -ENODEV;
	interface = &interfaces[index];
	snprintf(info->name, sizeof(info->name), "tcp-%.16s", interface->name);
	memcpy(info->interface, interface->name, sizeof(info->interface));
	memcpy(info->bus_id, interface->bus_id, sizeof(info->bus_id));
	info->priority = interface->is_loopback ? TCP_LOOPBACK_PRIORITY : TCP_PRIORITY;
	info->caps = SHUNT_CAP_CONNECTS | SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_ORDERED |
		     SHUNT_CAP_ASYNC_READ;
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_PINNED;
	info->ports = 1;
	info->speed_mbps = interface->speed_mbps;
	describe(interface, info);
	return 0;
}

static int tcp_open(const struct shunt_device_info *info, struct shunt_hca **opened)
{
	struct shunt_interface interfaces[MAX_DEVICES];
	int count = services->inet->interfaces(info->settings, interfaces, MAX_DEVICES);

	if (count < 0)
		return count;
	for (int i = 0; i < count; i++) {
		struct shunt_hca *hca;

		if (strcmp(interfaces[i].name, info->interface) != 0)
			continue;
		hca = malloc(sizeof(*hca));
		if (!hca)
			return services->fail(-ENOMEM, "no memory for a tcp device");
		*hca = (struct shunt_hca){ interfaces[i], info->settings };
		*opened = hca;
		return 0;
	}
	return services->fail(-ENODEV, "the interface %s has gone down, or lost its addresses",
			      info->interface);
}

static void tcp_close(struct shunt_hca *hca)
{
	free(hca);
}

static const struct shunt_message_ops tcp_messages = {
	.size = sizeof(struct shunt_message_ops),
	.worker_create = tcp_worker_create,
	.worker_destroy = tcp_worker_destroy,
	.worker_fd = tcp_worker_fd,
	.service = tcp_service,
	.poll = tcp_poll,
	.arm = tcp_arm,
	.qp_create = tcp_qp_create,
	.qp_destroy = tcp_qp_destroy,
	.qp_address = tcp_qp_address,
	.qp_connect = tcp_qp_connect,
	.qp_abandoned = tcp_qp_abandoned,
	.reserve = tcp_reserve,
	.commit = tcp_commit,
	.peek = tcp_peek,
	.release = tcp_release,
	.read_start = tcp_read_start,
	.read_cancel = tcp_read_cancel,
	.qp_has_unsent = tcp_qp_has_unsent,
	.gather = tcp_gather,
	.commit_with_tail = tcp_commit_with_tail,
	.take_tail = tcp_take_tail,
	.rail_create = tcp_rail_create,
	.qp_silence = tcp_qp_silence,
	.qp_abort = tcp_qp_abort,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(struct shunt_plugin),
	.name = "tcp",
	.load = tcp_load,
	.query = tcp_query,
	.open = tcp_open,
	.close = tcp_close,
	.pd_create = tcp_pd_create,
	.pd_destroy = tcp_pd_destroy,
	.mr_register = tcp_mr_register,
	.mr_deregister = tcp_mr_deregister,
	.messages = &tcp_messages,
};
