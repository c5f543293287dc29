// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A topology as a picture: boxes within boxes, with GPUs and NICs coloured by group. */
#include <stdlib.h>
#include <string.h>

#include "topo/write.h"

#define GAP 8
#define TITLE_HEIGHT 24
#define LINE_HEIGHT 20
#define CHIP_WIDTH 148
#define CHIP_HEIGHT 52
#define CHIP_CHARACTERS 21
/* Five chips, and the borders of some boxes around them. */
#define BOX_WIDTH (5 * (CHIP_WIDTH + GAP) + 6 * GAP)
/* Of the monospaced font at size 11, rounded up. */
#define CHARACTER_WIDTH 7
#define PAGE_WIDTH 1760
#define KEY_WIDTH 408

/* `x` and `y` are within the parent's box until the picture is drawn. */
struct box {
	int x, y, width, height;
};

struct colours {
	const char *strong, *pale;
};

static struct colours colours_of(int group)
{
	static const struct colours palette[] = {
		{ "#1f66b0", "#cfe3f8" }, { "#c25400", "#fddcc0" }, { "#25803a", "#cdeed3" },
		{ "#b8232f", "#f9d0d3" }, { "#7041b0", "#e2d4f6" }, { "#087f87", "#c5eef0" },
		{ "#b02a86", "#f8d0ec" }, { "#7d7000", "#f2ecb0" }, { "#35409e", "#d3d7f7" },
		{ "#7a4a2b", "#e9d6c8" }, { "#4f7a00", "#e0f2b8" }, { "#37525f", "#d2dfe5" },
	};

	return group < 0 ? (struct colours){ "#767676", "#ffffff" } :
			   palette[group % ARRAY_SIZE(palette)];
}

/* Children come in this order: CPUs, bridges, GPUs, NICs in use, and unused NICs. */
enum round {
	ROUND_CPUS,
	ROUND_BRIDGES,
	ROUND_GPUS,
	ROUND_NICS,
	ROUND_UNUSED,
	NR_ROUNDS
};

static enum round round_of(const struct topo_node *node)
{
	if (node->kind == NODE_NIC)
		return node->verdict.group < 0 ? ROUND_UNUSED : ROUND_NICS;
	if (node->kind == NODE_GPU)
		return ROUND_GPUS;
	return node_is_cpus(node) ? ROUND_CPUS : ROUND_BRIDGES;
}

/* Fills rows from the left. */
struct flow {
	int limit, x, y, row_height, width;
};

static void flow_break(struct flow *flow)
{
	flow->y += flow->row_height;
	flow->x = GAP;
	flow->row_height = 0;
}

static void flow_add(struct flow *flow, struct box *box)
{
	if (flow->x + box->width > flow->limit)
		flow_break(flow);
	box->x = flow->x;
	box->y = flow->y;
	flow->x += box->width + GAP;
	flow->row_height = max_u64(flow->row_height, box->height + GAP);
	flow->width = max_u64(flow->width, flow->x);
}

static void flow_round(struct flow *flow, const struct shunt_topo *topo, struct box *boxes,
		       int parent, enum round round)
{
	const struct topo_node *node = topo->nodes[parent];

	for (int i = parent + 1; i < topo->nr_nodes && topo->nodes[i]->depth > node->depth; i++)
		if (topo->nodes[i]->shown_parent == node && round_of(topo->nodes[i]) == round)
			flow_add(flow, &boxes[i]);
}

/* Its children have their sizes. */
static void lay_out(const struct shunt_topo *topo, struct box *boxes, int index)
{
	const struct topo_node *node = topo->nodes[index];
	struct flow flow = { .limit = index ? BOX_WIDTH : PAGE_WIDTH, .x = GAP, .y = TITLE_HEIGHT };

	if (node_is_device(node)) {
		boxes[index] = (struct box){ .width = CHIP_WIDTH, .height = CHIP_HEIGHT };
		return;
	}
	flow.width = 2 * GAP + CHARACTER_WIDTH * (int)strlen(format_place(node).text);
	for (enum round round = 0; round < NR_ROUNDS; round++) {
		struct flow trial = flow;

		/* A round starts a new row unless all of it fits this one. */
		flow_round(&trial, topo, boxes, index, round);
		if (trial.y != flow.y || round == ROUND_BRIDGES)
			flow_break(&flow);
		flow_round(&flow, topo, boxes, index, round);
	}
	boxes[index] = (struct box){ .width = flow.width, .height = flow.y + flow.row_height };
}

/* Text of more than `limit` characters is cut short. */
static void write_escaped(FILE *file, const char *text, size_t limit)
{
	bool is_cut = strlen(text) > limit;

	for (size_t i = 0; text[i] && i < limit - is_cut; i++) {
		if (strchr("<>&\"'", text[i]))
			fprintf(file, "&#%d;", text[i]);
		else
			fputc(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?', file);
	}
	if (is_cut)
		fputs("&#8230;", file);
}

static void write_label(FILE *file, int x, int y, const char *style, const char *text, size_t limit)
{
	fprintf(file, "<text x=\"%d\" y=\"%d\"%s>", x, y, style);
	write_escaped(file, text, limit);
	fputs("</text>\n", file);
}

static void write_rectangle(FILE *file, const struct box *box, const char *fill, const char *stroke,
			    bool is_dashed)
{
	fprintf(file,
		"<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"5\" fill=\"%s\" stroke=\"%s\"%s/>\n",
		box->x, box->y, box->width, box->height, fill, stroke,
		is_dashed ? " stroke-dasharray=\"4 3\"" : "");
}

static void draw_device(FILE *file, const struct topo_node *node, const struct box *box)
{
	struct colours colours = colours_of(node->verdict.group);
	bool is_gpu = node->kind == NODE_GPU, is_idle = node->verdict.group < 0;
	char lines[2][2 * TOPO_NAME_BYTES];
	int length;

	snprintf(lines[0], sizeof(lines[0]), "%s %s", is_gpu ? "GPU" : "NIC", node->bus_id);
	if (is_idle)
		length = sprintf(lines[1], is_gpu ? "no group" : "unused");
	else
		length = sprintf(lines[1], "group %d", node->verdict.group);
	if (!is_gpu)
		sprintf(lines[1] + length, ", %s", fabric_name(node->fabric));
	fprintf(file, "<g fill=\"%s\"><title>",
		is_gpu	? "#ffffff" :
		is_idle ? colours.strong :
			  "#1a1a1a");
	write_escaped(file, node->name, SIZE_MAX);
	fputs(": ", file);
	write_escaped(file, node->verdict.why, SIZE_MAX);
	fputs("</title>\n", file);
	write_rectangle(file, box, is_gpu ? colours.strong : colours.pale, colours.strong,
			is_idle && !is_gpu);
	write_label(file, box->x + 5, box->y + 15, " font-weight=\"bold\"", lines[0],
		    CHIP_CHARACTERS);
	write_label(file, box->x + 5, box->y + 30, "", node->name, CHIP_CHARACTERS);
	write_label(file, box->x + 5, box->y + 45, "", lines[1], CHIP_CHARACTERS);
	fputs("</g>\n", file);
}

static void draw_place(FILE *file, const struct topo_node *node, const struct box *box)
{
	static const char *const fills[] = {
		[NODE_MACHINE] = "#ffffff",	[NODE_SOCKET] = "#e4e7eb",
		[NODE_NUMA] = "#eef0f3",	[NODE_CPUS] = "#eef0f3",
		[NODE_HOST_BRIDGE] = "#f7f8fa", [NODE_SWITCH] = "#fffdf2",
	};

	write_rectangle(file, box, fills[node->kind], "#9aa1ab", false);
	write_label(file, box->x + GAP, box->y + 16,
		    node_is_cpus(node) ? " font-weight=\"bold\"" : "", format_place(node).text,
		    SIZE_MAX);
}

static void draw_tree(const struct shunt_topo *topo, struct box *boxes, FILE *file)
{
	const struct box *box_at_depth[TOPO_MAX_DEPTH + 1] = { boxes };

	draw_place(file, topo->root, boxes);
	for (int i = 1; i < topo->nr_nodes; i++) {
		const struct topo_node *node = topo->nodes[i];

		if (!node->shown_parent)
			continue;
		boxes[i].x += box_at_depth[node->shown_parent->depth]->x;
		boxes[i].y += box_at_depth[node->shown_parent->depth]->y;
		box_at_depth[node->depth] = &boxes[i];
		if (node_is_device(node))
			draw_device(file, node, &boxes[i]);
		else
			draw_place(file, node, &boxes[i]);
	}
}

static void draw_key(const struct shunt_topo *topo, int index, int x, int y, FILE *file)
{
	const struct shunt_topo_group *group = &topo->groups[index].info;
	struct colours colours = colours_of(index);
	char text[TOPO_WHY_BYTES];

	snprintf(text, sizeof(text), "group %d: %u %s NIC%s%s%s, %u GPU%s", index, group->nr_nics,
		 group->fabric, group->nr_nics == 1 ? "" : "s", group->speed_mbps ? ", " : "",
		 group->speed_mbps ?
			 format_speed(group->speed_mbps, topo->groups[index].leader).text :
			 "",
		 group->nr_gpus, group->nr_gpus == 1 ? "" : "s");
	write_rectangle(file, &(struct box){ x, y + 2, 14, 14 }, colours.strong, colours.strong,
			false);
	write_label(file, x + 20, y + 13, "", text, SIZE_MAX);
}

int write_svg(const struct shunt_topo *topo, FILE *file)
{
	struct box *boxes = calloc(topo->nr_nodes, sizeof(*boxes));
	int width, nr_columns, keys_y, notes_y;
	struct notes notes;

	if (!boxes)
		return fail(-ENOMEM, "no memory for the picture");
	for (int i = topo->nr_nodes - 1; i >= 0; i--)
		if (!i || topo->nodes[i]->shown_parent)
			lay_out(topo, boxes, i);
	boxes->x = boxes->y = GAP;
	find_notes(topo, &notes);
	width = max_u64(boxes->width, KEY_WIDTH);
	for (int i = 0; i < notes.count; i++)
		width = max_u64(width, CHARACTER_WIDTH * strlen(notes.lines[i]));
	nr_columns = width / KEY_WIDTH;
	keys_y = boxes->height + 2 * GAP;
	notes_y = keys_y + (topo->nr_groups + nr_columns - 1) / nr_columns * LINE_HEIGHT;

	fprintf(file,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%1$d\" height=\"%2$d\" viewBox=\"0 0 %1$d %2$d\" font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"11\" fill=\"#1a1a1a\">\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#ffffff\"/>\n",
		width + 2 * GAP, notes_y + notes.count * LINE_HEIGHT + GAP);
	draw_tree(topo, boxes, file);
	for (int i = 0; i < topo->nr_groups; i++)
		draw_key(topo, i, GAP + i % nr_columns * KEY_WIDTH,
			 keys_y + i / nr_columns * LINE_HEIGHT, file);
	for (int i = 0; i < notes.count; i++)
		write_label(file, GAP, notes_y + i * LINE_HEIGHT + 13, "", notes.lines[i],
			    SIZE_MAX);
	fputs("</svg>\n", file);
	free(boxes);
	return 0;
}
