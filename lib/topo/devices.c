// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Matching the tree's NICs with the devices that this process can open. */
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo/tree.h"
#include "util/words.h"

static int apply_map_entry(struct shunt_topo *topo, const struct word *entry)
{
	char text[2 * SHUNT_NAME_MAX], bus_id[SHUNT_NAME_MAX], name[SHUNT_NAME_MAX];
	struct topo_node *node;
	uint64_t address;
	int end = 0;

	snprintf(text, sizeof(text), "%.*s", entry->length, entry->start);
	if (sscanf(text, "%31[^= ] = %31s%n", bus_id, name, &end) != 2 || end != entry->length ||
	    !bus_id_parse(bus_id, &address))
		return fail(
			-EINVAL,
			"SHUNT_TOPO_MAP has '%s'; use entries such as 0000:3b:00.0=eth1 or 0000:3c:00.0=gpu0",
			text);
	node = tree_find(topo, address);
	if (!node || !node_is_device(node))
		return fail(-ENOENT,
			    "SHUNT_TOPO_MAP names %s, which is no NIC or GPU in the topology",
			    bus_id);
	for_each_node(other, topo)
		if (other->alias[0] && (other == node || !strcmp(other->alias, name)))
			return fail(-EINVAL, "SHUNT_TOPO_MAP names %s twice",
				    other == node ? bus_id : name);
	name_copy(node->alias, sizeof(node->alias), name);
	return 0;
}

/* How surely the device is on the NIC: the map decides, then the bus id, then a name. */
static int likelihood(const struct topo_node *nic, const struct shunt_device_info *device)
{
	if (nic->kind != NODE_NIC)
		return 0;
	if (nic->alias[0])
		return 3 * (!strcmp(nic->alias, device->name) ||
			    !strcmp(nic->alias, device->interface));
	if (node_answers_to(nic, device->bus_id))
		return 2;
	return node_answers_to(nic, device->name) || node_answers_to(nic, device->interface);
}

static struct topo_node *add_stranger(struct shunt_topo *topo,
				      const struct shunt_device_info *device)
{
	struct topo_node nic = { .kind = NODE_NIC, .numa = -1, .order = UINT64_MAX };
	uint64_t address;

	name_copy(nic.name, sizeof(nic.name),
		  device->interface[0] ? device->interface : device->name);
	name_copy(nic.os_names[0], SHUNT_NAME_MAX, nic.name);
	if (bus_id_parse(device->bus_id, &address) && !tree_find(topo, address))
		node_set_address(&nic, address);
	nic.is_unplaced = topo->is_from_file || !nic.bus_id[0];
	if (nic.bus_id[0])
		nic.fabric = FABRIC_ETHERNET;
	else
		nic.fabric = strcmp(device->interface, "lo") ? FABRIC_VIRTUAL : FABRIC_LOOPBACK;
	return tree_add(topo, topo->root, &nic);
}

static struct topo_node *find_nic(struct shunt_topo *topo, const struct shunt_device_info *device)
{
	struct topo_node *best = NULL;

	for_each_node(node, topo)
		if (likelihood(node, device) > (best ? likelihood(best, device) : 0))
			best = node;
	return best ?: add_stranger(topo, device);
}

static void attach(struct topo_node *nic, const struct shunt_device_info *device)
{
	bool is_rdma = !(device->caps & SHUNT_CAP_NEEDS_TARGET_PROGRESS);

	if (!nic->device[0]) {
		name_copy(nic->device, sizeof(nic->device), device->name);
		memcpy(nic->plugin, device->plugin, sizeof(nic->plugin));
		memcpy(nic->device_bus_id, device->bus_id, sizeof(nic->device_bus_id));
	}
	/* A function's RDMA devices are its ports, but its interfaces may be VLANs on one. */
	if (!strcmp(nic->plugin, device->plugin))
		nic->port_mbps = is_rdma ? nic->port_mbps + device->speed_mbps :
					   max_u64(nic->port_mbps, device->speed_mbps);
	/* Such as Soft-RoCE, or any RDMA device on a machine that could not be read. */
	if (is_rdma && nic->fabric < FABRIC_ROCE)
		nic->fabric = device->interface[0] ? FABRIC_ROCE : FABRIC_INFINIBAND;
	nic->was_down = false;
}

/* Whether the process may open the node in /dev of one of the NIC's devices of that class. */
static bool can_open(const struct topo_node *nic, const char *class, const char *folder)
{
	char path[PATH_MAX];
	struct dirent *entry;
	bool can = false;
	DIR *entries;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/%s", nic->bus_id, class);
	entries = opendir(path);
	if (!entries)
		return false;
	while (!can && (entry = readdir(entries))) {
		snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name);
		can = entry->d_name[0] != '.' && !access(path, R_OK | W_OK);
	}
	closedir(entries);
	return can;
}

static const char *why_closed(const struct shunt_topo *topo, const struct topo_node *nic,
			      const char *nics)
{
	bool is_wanted = is_chosen(nics, nic->alias);

	for (int i = 0; i < TOPO_OS_NAMES; i++)
		is_wanted |= is_chosen(nics, nic->os_names[i]);
	if (!is_wanted)
		return "SHUNT_NICS leaves it out";
	if (topo->is_from_file)
		return nic->alias[0] ?
			       "the device that SHUNT_TOPO_MAP names for it is missing or down" :
			       "no device here has its bus id or name; see SHUNT_TOPO_MAP";
	if (nic->was_down)
		return "its port is down";
	if (nic->fabric != FABRIC_EFA && nic->fabric != FABRIC_SLINGSHOT)
		return "this process cannot open it: it is down, has no address, or is another container's (see shunt_devinfo)";
	if (topo->flags & SHUNT_TOPO_DRIVEN_ONLY)
		return "no plug-in drives it";
	if (can_open(nic, "infiniband_verbs", "/dev/infiniband") ||
	    can_open(nic, "cxi_user", "/dev"))
		return NULL;
	return "this process cannot open its node in /dev";
}

int devices_match(struct shunt_topo *topo, const struct topo_source *source)
{
	const char *rest = source->map;
	struct word entry;
	int error = 0;

	while (!error && next_word(&rest, ',', &entry))
		error = apply_map_entry(topo, &entry);
	if (error)
		return error;
	topo->nic_of_device = calloc(source->nr_devices + 1, sizeof(void *));
	if (!topo->nic_of_device)
		return fail(-ENOMEM, "no memory for the topology");
	for (int i = 0; i < source->nr_devices; i++) {
		if (!topo_is_network(source->devices[i]))
			continue;
		topo->nic_of_device[i] = find_nic(topo, source->devices[i]);
		if (!topo->nic_of_device[i])
			return -E2BIG;
		attach(topo->nic_of_device[i], source->devices[i]);
	}
	for_each_node(node, topo)
		if (node->kind == NODE_NIC && !node->device[0])
			node->why_closed = why_closed(topo, node, source->nics);
	return 0;
}
