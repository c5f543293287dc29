// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A topology for people: the tree, and the tables. */
#include <string.h>

#include "topo/write.h"

/* With more groups than this, a column for each would not fit a line. */
#define MAX_COLUMNS 16

static bool has_later_sibling(const struct shunt_topo *topo, int index)
{
	const struct topo_node *parent = topo->nodes[index]->shown_parent;

	while (++index < topo->nr_nodes && topo->nodes[index]->depth > parent->depth)
		if (topo->nodes[index]->shown_parent == parent)
			return true;
	return false;
}

static void write_device(const struct topo_node *node, FILE *file)
{
	fprintf(file, "%s %s%s%s", node->kind == NODE_GPU ? "GPU" : "NIC", node->bus_id,
		node->bus_id[0] ? " " : "", node->name);
	if (node->alias[0])
		fprintf(file, " = %s", node->alias);
	if (node->kind == NODE_NIC)
		fprintf(file, " (%s%s%s)", fabric_name(node->fabric), nic_speed(node) ? ", " : "",
			nic_speed(node) ? format_speed(nic_speed(node), node).text : "");
	if (node->verdict.group >= 0)
		fprintf(file, ": group %d\n", node->verdict.group);
	else
		fputs(node->kind == NODE_GPU ? ": no group\n" : ": unused\n", file);
}

void write_tree(const struct shunt_topo *topo, FILE *file)
{
	bool goes_on[TOPO_MAX_DEPTH + 1] = {};

	fprintf(file, "%s\n", topo->root->name);
	for (int i = 1; i < topo->nr_nodes; i++) {
		const struct topo_node *node = topo->nodes[i];
		int level = 0;

		if (!node->shown_parent)
			continue;
		for (const struct topo_node *above = node->shown_parent; above->shown_parent;
		     above = above->shown_parent)
			fputs(goes_on[level++] ? "|  " : "   ", file);
		goes_on[level] = has_later_sibling(topo, i);
		fputs(goes_on[level] ? "+- " : "`- ", file);
		if (node_is_device(node))
			write_device(node, file);
		else
			fprintf(file, "%s\n", format_place(node).text);
	}
}

static void write_groups(const struct shunt_topo *topo, FILE *file)
{
	fprintf(file, "%-5s  %-10s  %-16s  %4s  %s\n", "Group", "Fabric", "Speed", "GPUs", "NICs");
	for (int i = 0; i < topo->nr_groups; i++) {
		const struct shunt_topo_group *group = &topo->groups[i].info;

		fprintf(file, "%5d  %-10s  %-16s  %4u ", i, group->fabric,
			format_speed(group->speed_mbps, topo->groups[i].leader).text,
			group->nr_gpus);
		for_each_nic(nic, topo)
			if (nic->verdict.group == i)
				fprintf(file, " %s", node_id(nic));
		fputs(group->nr_gpus || !topo->nr_gpus ? "\n" : " (for the CPUs near it)\n", file);
	}
}

/* What lies between the two. */
static const char *route(const struct topo_node *gpu, const struct topo_node *nic)
{
	const struct topo_node *common = common_ancestor(gpu, nic);

	if (nic->is_unplaced)
		return "?";
	if (common->kind > NODE_HOST_BRIDGE)
		return "sw";
	if (common->kind == NODE_HOST_BRIDGE)
		return "hb";
	if (common->numa >= 0)
		return "nu";
	while (common && common->kind != NODE_SOCKET)
		common = common->parent;
	return common ? "so" : "--";
}

static void write_gpus(const struct shunt_topo *topo, FILE *file)
{
	int nr_columns = topo->nr_groups <= MAX_COLUMNS ? topo->nr_groups : 0;

	fprintf(file, "%-12s ", "GPU");
	for (int i = 0; i < nr_columns; i++)
		fprintf(file, " %2d ", i);
	fputs(" Choice\n", file);
	for_each_gpu(gpu, topo) {
		fprintf(file, "%-12s ", gpu->bus_id);
		for (int i = 0; i < nr_columns; i++)
			fprintf(file, i == gpu->verdict.group ? "[%2s]" : " %2s ",
				route(gpu, topo->groups[i].leader));
		if (gpu->verdict.group >= 0)
			fprintf(file, " group %d:", gpu->verdict.group);
		fprintf(file, " %s\n", gpu->verdict.why);
	}
	if (nr_columns)
		fputs("A GPU and a group share: sw a switch, hb a host bridge, nu a NUMA node, so a socket, -- the machine.\n",
		      file);
}

static void write_unused(const struct shunt_topo *topo, FILE *file)
{
	const char *heading = "\nUnused NIC    Why\n";

	for_each_nic(nic, topo) {
		if (nic->verdict.group >= 0)
			continue;
		fprintf(file, "%s%-12s  %s\n", heading, node_id(nic), nic->verdict.why);
		heading = "";
	}
}

void write_table(const struct shunt_topo *topo, FILE *file)
{
	struct notes notes;

	write_groups(topo, file);
	if (topo->nr_gpus) {
		fputc('\n', file);
		write_gpus(topo, file);
	}
	write_unused(topo, file);
	find_notes(topo, &notes);
	for (int i = 0; i < notes.count; i++)
		fprintf(file, "%s%s\n", i ? "" : "\n", notes.lines[i]);
}
