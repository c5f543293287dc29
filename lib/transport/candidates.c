// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer's candidate devices, by their interfaces, their capabilities and what has failed. */
#include "transport/candidates.h"

#include <string.h>

#include "link/inet.h"

/* A device that does not reach can take seconds to say so, and a host can have dozens. */
#define TRIES_PER_PLUGIN 3

_Static_assert(MAX_PORTS <= 64, "failed_devices has a bit for each");

static const struct shunt_interface *find_interface(const struct shunt_context *context,
						    const struct device *device)
{
	for (int i = 0; i < context->nr_interfaces; i++)
		if (!strcmp(context->interfaces[i].name, device->info->interface))
			return &context->interfaces[i];
	return NULL;
}

enum promise promise_of(const struct shunt_peer *peer, const struct device *device)
{
	const struct shunt_interface *interface = find_interface(peer->worker->context, device);
	bool is_loopback = interface && interface->is_loopback;

	if (!peer->link.is_tcp)
		return is_loopback ? REACHES_AS_THE_LINK_DOES : MAY_REACH;
	if (is_loopback || device->caps & SHUNT_CAP_SAME_HOST)
		return CANNOT_REACH;
	return interface && interface_has_ip(interface, &peer->link.local_ip) ?
		       REACHES_AS_THE_LINK_DOES :
		       MAY_REACH;
}

int pick_device(const struct shunt_peer *peer, const char *plugin)
{
	const struct shunt_context *context = peer->worker->context;
	enum promise best_promise = CANNOT_REACH;
	int best = -1, failures = 0;

	for (int i = 0; i < context->nr_devices; i++) {
		enum promise promise = promise_of(peer, &context->devices[i]);

		if (strcmp(context->devices[i].info->wire, plugin) != 0)
			continue;
		if (peer->failed_devices >> i & 1) {
			failures++;
		} else if (promise > best_promise) {
			best_promise = promise;
			best = i;
		}
	}
	return failures < TRIES_PER_PLUGIN ? best : -1;
}

int find_plugin(const struct packet_hello *hello, const char *plugin)
{
	for (uint32_t i = 0; i < hello->nr_plugins; i++)
		if (!strcmp(hello->plugins[i], plugin))
			return i;
	return -1;
}

struct packet_hello make_hello(const struct shunt_peer *peer)
{
	const struct shunt_context *context = peer->worker->context;
	struct packet_hello hello = { .type = PACKET_HELLO, .epoch = peer->rail.epoch };

	for (int i = 0; i < context->nr_devices && hello.nr_plugins < MAX_PLUGINS; i++) {
		const char *plugin = context->devices[i].info->wire;

		if (find_plugin(&hello, plugin) < 0 && pick_device(peer, plugin) >= 0)
			memcpy(hello.plugins[hello.nr_plugins++], plugin, SHUNT_NAME_MAX);
	}
	return hello;
}

/* A second way to the same host, or through loopback's sockets, would gain nothing. */
bool may_be_bonded(const struct shunt_peer *peer, const struct device *device)
{
	const struct shunt_interface *interface = find_interface(peer->worker->context, device);

	return !peer->bonds_have_failed && promise_of(peer, device) != CANNOT_REACH &&
	       device->caps & SHUNT_CAP_ASYNC_READ && !(device->caps & SHUNT_CAP_SAME_HOST) &&
	       (device->caps & SHUNT_CAP_ASYNC_WRITE || !interface || !interface->is_loopback);
}

uint32_t list_bondable(const struct shunt_peer *peer, const struct packet_hello *hello,
		       struct wire_device list[MAX_PORTS])
{
	const struct shunt_context *context = peer->worker->context;
	uint32_t count = 0;

	for (int i = 0; i < context->nr_devices; i++) {
		const struct device *device = &context->devices[i];
		const struct shunt_interface *interface = find_interface(context, device);
		int plugin = find_plugin(hello, device->info->wire);
		struct wire_device told = { .number = i, .plugin = plugin };

		if (plugin < 0 || peer->failed_devices >> i & 1 || !may_be_bonded(peer, device))
			continue;
		if (device->caps & SHUNT_CAP_ASYNC_WRITE)
			told.flags |= DEVICE_NEEDS_NO_IP;
		if (interface) {
			told.flags |= DEVICE_HAS_IP;
			told.ip = interface->ips[0];
			told.prefix_bits = interface->prefix_bits[0];
		}
		if (promise_of(peer, device) == REACHES_AS_THE_LINK_DOES)
			told.flags |= DEVICE_CARRIES_LINK;
		list[count++] = told;
	}
	return count;
}

struct bond_devices keep_plugin(struct wire_device *list, uint32_t count, uint32_t plugin)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++)
		if (list[i].plugin == plugin && list[i].number < MAX_PORTS)
			list[kept++] = list[i];
	return (struct bond_devices){ list, kept };
}
