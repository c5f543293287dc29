// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Writing a topology: what the forms share. */
#include "topo/write.h"

#include <string.h>

struct short_text format_speed(uint32_t mbps, const struct topo_node *nic)
{
	struct short_text speed = { "unknown" };

	if (mbps)
		snprintf(speed.text, sizeof(speed.text), "%s%u %cbit/s",
			 nic->port_mbps ? "" : "PCIe ", mbps % 1000 ? mbps : mbps / 1000,
			 mbps % 1000 ? 'M' : 'G');
	return speed;
}

struct short_text format_place(const struct topo_node *node)
{
	bool is_news = node->kind == NODE_SOCKET && node->numa != node->shown_parent->numa;
	struct short_text place;

	snprintf(place.text, sizeof(place.text), is_news ? "%s, NUMA node %d" : "%s", node->name,
		 node->numa);
	return place;
}

/* Whether several devices are in use, and all hang side by side off no switch. */
static bool shows_no_locality(const struct shunt_topo *topo)
{
	const struct topo_node *parent = NULL;
	int count = 0;

	for_each_node(node, topo) {
		if (!node_is_device(node) || node->verdict.group < 0 || node->is_unplaced)
			continue;
		if (count++ && node->parent != parent)
			return false;
		parent = node->parent;
	}
	return count > 1 && parent->kind <= NODE_HOST_BRIDGE;
}

#define add_note(notes, ...) \
	snprintf((notes)->lines[(notes)->count++], sizeof((notes)->lines[0]), __VA_ARGS__)

void find_notes(const struct shunt_topo *topo, struct notes *notes)
{
	enum fabric fabric = topo->nr_groups ? topo->groups[0].leader->fabric : FABRIC_LOOPBACK;

	notes->count = 0;
	if (topo->why_flat[0])
		add_note(notes, "The machine is taken to be flat: %s.", topo->why_flat);
	else if (shows_no_locality(topo))
		add_note(
			notes,
			"The machine is flat, as a virtual one often is: it shows no locality between its devices.");
	if (!topo->nr_groups)
		add_note(notes, "There is no NIC to use.");
	else if (!topo->nr_gpus)
		add_note(notes, "There is no GPU: a process gets the NICs nearest its CPUs.");
	if (fabric == FABRIC_EFA || fabric == FABRIC_SLINGSHOT)
		add_note(notes, "%s NICs are grouped, but no plug-in does RDMA on them.",
			 fabric_name(fabric));
}

int shunt_topo_write(const struct shunt_topo *topo, enum shunt_topo_format format, FILE *file)
{
	int error = 0;

	if (!topo || !file)
		return fail(-EINVAL, "the topology, or the file to write, is NULL");
	switch (format) {
	case SHUNT_TOPO_TREE:
		write_tree(topo, file);
		break;
	case SHUNT_TOPO_TABLE:
		write_table(topo, file);
		break;
	case SHUNT_TOPO_JSON:
		write_json(topo, file);
		break;
	case SHUNT_TOPO_NCCL:
		error = write_nccl(topo, file);
		break;
	case SHUNT_TOPO_SVG:
		error = write_svg(topo, file);
		break;
	default:
		return fail(-EINVAL, "the topology format %d is unknown", format);
	}
	if (!error && (fflush(file) || ferror(file)))
		return fail_errno("cannot write the topology");
	return error;
}
