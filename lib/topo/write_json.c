// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A topology as one line of JSON. */
#include "topo/write.h"

static void write_string(FILE *file, const char *before, const char *text)
{
	fprintf(file, "%s\"", before);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			fputc('\\', file);
		fputc(*text >= ' ' && *text <= '~' ? *text : '?', file);
	}
	fputc('"', file);
}

static void write_members(FILE *file, struct topo_node *const *nodes, int count, int group)
{
	const char *comma = "";

	for_each_in(node, nodes, count) {
		if (node->verdict.group != group)
			continue;
		write_string(file, comma, node_id(node));
		comma = ",";
	}
}

static void write_group(const struct shunt_topo *topo, int index, FILE *file)
{
	const struct shunt_topo_group *group = &topo->groups[index].info;

	fputs(index ? ",{\"nics\":[" : "{\"nics\":[", file);
	write_members(file, topo->nics, topo->nr_nics, index);
	fputs("],\"gpus\":[", file);
	write_members(file, topo->gpus, topo->nr_gpus, index);
	write_string(file, "],\"fabric\":", group->fabric);
	write_string(file, ",\"devices\":", group->devices);
	write_string(file, ",\"pci_path\":", group->pci_path);
	fprintf(file, ",\"speed_mbps\":%u}", group->speed_mbps);
}

static void write_devices(FILE *file, struct topo_node *const *nodes, int count, bool only_unused)
{
	const char *opening = "{\"busid\":";

	for_each_in(node, nodes, count) {
		if (only_unused && node->verdict.group >= 0)
			continue;
		write_string(file, opening, node_id(node));
		write_string(file, ",\"why\":", node->verdict.why);
		write_string(file, ",\"name\":", node->name);
		if (!only_unused)
			fprintf(file, ",\"group\":%d,\"numa_node\":%d", node->verdict.group,
				node->numa);
		fputc('}', file);
		opening = ",{\"busid\":";
	}
}

void write_json(const struct shunt_topo *topo, FILE *file)
{
	struct notes notes;

	fputs("{\"groups\":[", file);
	for (int i = 0; i < topo->nr_groups; i++)
		write_group(topo, i, file);
	fputs("],\"unused\":[", file);
	write_devices(file, topo->nics, topo->nr_nics, true);
	fputs("],\"gpus\":[", file);
	write_devices(file, topo->gpus, topo->nr_gpus, false);
	fputs("],\"nics\":[", file);
	write_devices(file, topo->nics, topo->nr_nics, false);
	fputs("],\"notes\":[", file);
	find_notes(topo, &notes);
	for (int i = 0; i < notes.count; i++)
		write_string(file, i ? "," : "", notes.lines[i]);
	fputs("]}\n", file);
}
