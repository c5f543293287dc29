// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The file for NCCL_TOPO_FILE: the GPUs, each group's first NIC, and the switches above them.
 * NCCL's parser takes no declaration, tab or entity, and the file holds only numbers of ours.
 */
#include "topo/write.h"

/* NCCL refuses 256 elements, and adds its own: one below a GPU, and two below a NIC. */
#define MAX_ELEMENTS 255
#define GEN5_X16_MBPS 512000
#define USUAL_WIDTH 16

static bool is_listed(const struct shunt_topo *topo, const struct topo_node *node)
{
	if (node->kind == NODE_GPU)
		return !node->verdict.is_out;
	return node->kind == NODE_NIC && node->verdict.group >= 0 && !node->is_unplaced &&
	       topo->groups[node->verdict.group].leader == node;
}

/* NCCL ignores what is under no <cpu>, so a device of no known node goes under the first. */
static int numa_for_nccl(const struct shunt_topo *topo, const struct topo_node *device)
{
	if (device->numa >= 0)
		return device->numa;
	for_each_node(node, topo)
		if (node->numa >= 0)
			return node->numa;
	return 0;
}

/* Its NICs' links together, but no more than its GPUs can use; 0 if one is unknown. */
static uint32_t group_link(const struct shunt_topo *topo, const struct topo_node *leader)
{
	uint64_t sum = 0, gpu_link = 0;

	for_each_nic(nic, topo) {
		if (nic->verdict.group != leader->verdict.group || nic_link_is_counted(topo, nic))
			continue;
		if (!nic->link_mbps)
			return 0;
		sum += nic->link_mbps;
	}
	for_each_gpu(gpu, topo)
		if (gpu->verdict.group == leader->verdict.group)
			gpu_link = max_u64(gpu_link, gpu->link_mbps);
	/* A GPU's link that is slower than one NIC's is unknown, or was idle when it was read. */
	return min_u64(sum, gpu_link >= leader->link_mbps ? gpu_link : 4 * GEN5_X16_MBPS);
}

/* NCCL uses only the product of speed and width, and takes an unknown speed for Gen3. */
static void write_link(uint32_t mbps, FILE *file)
{
	static const char *const speeds[] = { "2.5", "5.0", "8.0", "16.0", "32.0", "64.0" };
	uint32_t lane_mbps = 2000;
	size_t generation = 0;

	if (!mbps)
		return;
	for (; mbps > USUAL_WIDTH * lane_mbps && generation + 1 < ARRAY_SIZE(speeds); generation++)
		lane_mbps *= 2;
	fprintf(file, " link_speed=\"%s GT/s PCIe\" link_width=\"%u\"", speeds[generation],
		mbps / lane_mbps);
}

struct nesting {
	/* NULL while elements are only being counted. */
	FILE *file;
	int nr_elements, depth;
	const struct topo_node *switches[TOPO_MAX_DEPTH];
};

static int indent(const struct nesting *nesting)
{
	return 4 + 2 * nesting->depth;
}

/* Closes the switches that are not above the node, which may be NULL. */
static void leave_switches(struct nesting *nesting, const struct topo_node *node)
{
	while (nesting->depth) {
		const struct topo_node *inner = nesting->switches[nesting->depth - 1];

		if (node && common_ancestor(inner, node) == inner)
			break;
		nesting->depth--;
		if (nesting->file)
			fprintf(nesting->file, "%*s</pci>\n", indent(nesting), "");
	}
}

/* The highest switch above the device that is not open yet, or NULL. */
static const struct topo_node *next_switch(const struct nesting *nesting,
					   const struct topo_node *node)
{
	const struct topo_node *open =
		nesting->depth ? nesting->switches[nesting->depth - 1] : NULL;
	const struct topo_node *highest = NULL;

	for (; node && node != open; node = node->parent)
		if (node->kind == NODE_SWITCH)
			highest = node;
	return highest;
}

static void write_device(const struct shunt_topo *topo, struct nesting *nesting,
			 const struct topo_node *device)
{
	const struct topo_node *above;

	leave_switches(nesting, device);
	while ((above = next_switch(nesting, device))) {
		/* NCCL needs the class of a switch that sysfs lacks. */
		if (nesting->file)
			fprintf(nesting->file, "%*s<pci busid=\"%s\" class=\"0x060400\">\n",
				indent(nesting), "", above->bus_id);
		nesting->switches[nesting->depth++] = above;
		nesting->nr_elements++;
	}
	nesting->nr_elements += device->kind == NODE_GPU ? 2 : 3;
	if (!nesting->file)
		return;
	fprintf(nesting->file, "%*s<pci busid=\"%s\"", indent(nesting), "", device->bus_id);
	if (device->kind == NODE_NIC)
		write_link(group_link(topo, device), nesting->file);
	fputs("/>\n", nesting->file);
}

/* The lowest NUMA node above `after` that has a listed device, or -1. */
static int next_numa(const struct shunt_topo *topo, int after)
{
	int next = -1;

	for_each_node(node, topo) {
		int numa = is_listed(topo, node) ? numa_for_nccl(topo, node) : -1;

		if (numa > after && (next < 0 || numa < next))
			next = numa;
	}
	return next;
}

static void write_cpus(const struct shunt_topo *topo, struct nesting *nesting)
{
	for (int numa = -1; (numa = next_numa(topo, numa)) >= 0;) {
		nesting->nr_elements++;
		if (nesting->file)
			fprintf(nesting->file, "  <cpu numaid=\"%d\">\n", numa);
		for_each_node(node, topo)
			if (is_listed(topo, node) && numa_for_nccl(topo, node) == numa)
				write_device(topo, nesting, node);
		leave_switches(nesting, NULL);
		if (nesting->file)
			fputs("  </cpu>\n", nesting->file);
	}
}

int write_nccl(const struct shunt_topo *topo, FILE *file)
{
	struct nesting nesting = { .nr_elements = 1 };

	write_cpus(topo, &nesting);
	if (nesting.nr_elements > MAX_ELEMENTS)
		return fail(
			-E2BIG,
			"NCCL would need %d elements for this machine, and takes %d; leave some GPUs or NICs out",
			nesting.nr_elements, MAX_ELEMENTS);
	nesting.file = file;
	fputs("<system version=\"1\">\n", file);
	write_cpus(topo, &nesting);
	fputs("</system>\n", file);
	return 0;
}
