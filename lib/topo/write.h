/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The forms in which a topology is written. */
#ifndef TOPO_WRITE_H
#define TOPO_WRITE_H

#include "topo/tree.h"

void write_tree(const struct shunt_topo *topo, FILE *file);
void write_table(const struct shunt_topo *topo, FILE *file);
void write_json(const struct shunt_topo *topo, FILE *file);
/* These write nothing if they fail. */
int write_nccl(const struct shunt_topo *topo, FILE *file);
int write_svg(const struct shunt_topo *topo, FILE *file);

/* What a reader should know about the machine as a whole. */
struct notes {
	int count;
	char lines[3][ERROR_TEXT_BYTES + 128];
};

void find_notes(const struct shunt_topo *topo, struct notes *notes);

struct short_text {
	char text[2 * TOPO_NAME_BYTES];
};

/* "400 Gbit/s", "PCIe 512 Gbit/s" if the NIC's port does not tell, or "unknown". */
struct short_text format_speed(uint32_t mbps, const struct topo_node *nic);
/* For a node that is no device: its name, with its NUMA node if that is news. */
struct short_text format_place(const struct topo_node *node);

#endif
