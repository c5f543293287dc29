// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Building and walking the tree. */
#include "topo/tree.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void name_copy(char *to, size_t size, const char *from)
{
	size_t i;

	for (i = 0; i + 1 < size && from[i]; i++)
		to[i] = from[i] >= ' ' && from[i] <= '~' ? from[i] : '?';
	to[i] = 0;
}

static bool take_hex(const char **text, char follower, unsigned long limit, unsigned long *value)
{
	char *end;

	if (!isxdigit((unsigned char)**text))
		return false;
	*value = strtoul(*text, &end, 16);
	*text = end + 1;
	return *end == follower && *value <= limit;
}

bool bus_id_parse(const char *text, uint64_t *address)
{
	bool has_domain = strchr(text, ':') != strrchr(text, ':');
	unsigned long domain = 0, bus, slot, function;

	if ((has_domain && !take_hex(&text, ':', UINT32_MAX, &domain)) ||
	    !take_hex(&text, ':', 0xff, &bus) || !take_hex(&text, '.', 0x1f, &slot) ||
	    !take_hex(&text, 0, 7, &function))
		return false;
	*address = (uint64_t)domain << 16 | bus << 8 | slot << 3 | function;
	return true;
}

void node_set_address(struct topo_node *node, uint64_t address)
{
	unsigned int low = address & 0xffff;

	node->pci.address = address;
	node->order = address;
	snprintf(node->bus_id, sizeof(node->bus_id), "%04x:%02x:%02x.%x",
		 (unsigned int)(address >> 16), low >> 8, low >> 3 & 0x1f, low & 7);
}

bool node_answers_to(const struct topo_node *node, const char *name)
{
	uint64_t address;

	if (!*name)
		return false;
	if (bus_id_parse(name, &address))
		return node->bus_id[0] && node->pci.address == address;
	for (int i = 0; i < TOPO_OS_NAMES; i++)
		if (!strcmp(node->os_names[i], name))
			return true;
	return !strcmp(node->alias, name) || !strcmp(node->device, name);
}

struct topo_node *tree_find(const struct shunt_topo *topo, uint64_t address)
{
	for_each_node(node, topo)
		if (node->bus_id[0] && node->pci.address == address)
			return node;
	return NULL;
}

static int compare_nodes(const struct topo_node *a, const struct topo_node *b)
{
	if (node_is_cpus(a) != node_is_cpus(b))
		return node_is_cpus(a) ? -1 : 1;
	if (a->order != b->order)
		return a->order < b->order ? -1 : 1;
	return strverscmp(a->name, b->name);
}

struct topo_node *tree_add(struct shunt_topo *topo, struct topo_node *parent,
			   const struct topo_node *model)
{
	struct topo_node *node, **link = parent ? &parent->first_child : &topo->root;

	if (topo->nr_nodes == TOPO_MAX_NODES || (parent && parent->depth == TOPO_MAX_DEPTH)) {
		error_set(-E2BIG, "it has more than %d GPUs, NICs and bridges, or %d levels",
			  TOPO_MAX_NODES, TOPO_MAX_DEPTH);
		return NULL;
	}
	node = malloc(sizeof(*node));
	if (!node) {
		error_set(-ENOMEM, "no memory for the topology");
		return NULL;
	}
	*node = *model;
	node->parent = parent;
	node->depth = parent ? parent->depth + 1 : 0;
	while (*link && compare_nodes(*link, node) <= 0)
		link = &(*link)->next_sibling;
	node->next_sibling = *link;
	*link = node;
	topo->nodes[topo->nr_nodes++] = node;
	return node;
}

void tree_clear(struct shunt_topo *topo)
{
	while (topo->nr_nodes)
		free(topo->nodes[--topo->nr_nodes]);
	topo->root = NULL;
}

const struct topo_node *common_ancestor(const struct topo_node *a, const struct topo_node *b)
{
	while (a != b) {
		if (a->depth > b->depth)
			a = a->parent;
		else
			b = b->parent;
	}
	return a;
}

static struct topo_node *next_in_tree(struct topo_node *node)
{
	if (node->first_child)
		return node->first_child;
	while (node && !node->next_sibling)
		node = node->parent;
	return node ? node->next_sibling : NULL;
}

/* A level that only passes one child on tells a reader nothing. */
static bool is_worth_showing(const struct topo_node *node)
{
	if (node->kind == NODE_CPUS || node->kind == NODE_HOST_BRIDGE)
		return node->first_child && node->first_child->next_sibling;
	return node->kind != NODE_PORT;
}

static int by_address(const void *a, const void *b)
{
	return compare_nodes(*(struct topo_node *const *)a, *(struct topo_node *const *)b);
}

void tree_finish(struct shunt_topo *topo)
{
	int count = 0;

	for (struct topo_node *node = topo->root; node; node = next_in_tree(node)) {
		struct topo_node *above = node->parent;

		topo->nodes[count++] = node;
		if (node->kind == NODE_GPU)
			topo->gpus[topo->nr_gpus++] = node;
		if (node->kind == NODE_NIC)
			topo->nics[topo->nr_nics++] = node;
		while (above && !is_worth_showing(above))
			above = above->parent;
		node->shown_parent = is_worth_showing(node) ? above : NULL;
	}
	qsort(topo->gpus, topo->nr_gpus, sizeof(void *), by_address);
	qsort(topo->nics, topo->nr_nics, sizeof(void *), by_address);
}
