// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The group for a GPU or for a set of CPUs, and how far the other NICs are. */
#include "topo/tree.h"

/* Distances: other groups come by their place in the tree, then unused NICs, then the unplaced. */
#define OTHER_GROUP 1
#define UNUSED (OTHER_GROUP + TOPO_MAX_DEPTH + 1)
#define UNPLACED (UNUSED + TOPO_MAX_DEPTH + 1)

static int fail_no_group(void)
{
	return fail(-ENODEV, "there is no NIC group (see shunt_topo)");
}

int topo_spot_of_group(const struct shunt_topo *topo, int group, struct topo_spot *spot)
{
	if (group < 0 || group >= topo->nr_groups)
		return fail(-ENOENT, "there is no NIC group %d, but only %d (see shunt_topo)",
			    group, topo->nr_groups);
	*spot = (struct topo_spot){ .node = topo->groups[group].home, .group = group };
	return 0;
}

int topo_spot_of_gpu(const struct shunt_topo *topo, const char *bus_id, int ordinal,
		     struct topo_spot *spot)
{
	const struct topo_node *found = NULL;
	char alias[SHUNT_NAME_MAX];

	snprintf(alias, sizeof(alias), "gpu%d", ordinal);
	for_each_gpu(gpu, topo)
		if (node_answers_to(gpu, alias) || (!found && node_answers_to(gpu, bus_id)))
			found = gpu;
	if (!found || found->verdict.is_out)
		return fail(-ENOENT, "the topology has no GPU at %.32s", bus_id);
	if (found->verdict.group < 0)
		return fail_no_group();
	*spot = (struct topo_spot){ .node = found, .group = found->verdict.group };
	return 0;
}

/* The lowest node that holds all those of `cpus` that the machine has. */
static const struct topo_node *find_cpus(const struct shunt_topo *topo, const cpu_set_t *cpus)
{
	const struct topo_node *lowest = topo->root;
	cpu_set_t known, held;

	CPU_AND(&known, cpus, &topo->root->cpus);
	for_each_node(node, topo) {
		CPU_AND(&held, &known, &node->cpus);
		if (CPU_COUNT(&known) && CPU_EQUAL(&held, &known) && node->depth > lowest->depth)
			lowest = node;
	}
	return lowest;
}

/* Launchers bind ranks to equal runs of CPUs. This numbers the runs, so that ranks take turns. */
static int turn_of(const cpu_set_t *cpus)
{
	int first = 0, length = 1;

	while (first < CPU_SETSIZE && !CPU_ISSET(first, cpus))
		first++;
	while (first + length < CPU_SETSIZE && CPU_ISSET(first + length, cpus))
		length++;
	return first / length;
}

static int levels_between(const struct topo_node *from, const struct topo_node *nic)
{
	return from->depth - common_ancestor(from, nic)->depth;
}

int topo_spot_of_cpus(const struct shunt_topo *topo, const cpu_set_t *cpus, struct topo_spot *spot)
{
	const struct topo_node *node = find_cpus(topo, cpus);
	int least = TOPO_MAX_DEPTH + 1, nr_ties = 0, group = 0;

	for (int i = 0; i < topo->nr_groups; i++) {
		int levels = levels_between(node, topo->groups[i].leader);

		nr_ties = levels < least ? 1 : nr_ties + (levels == least);
		least = min_u64(least, levels);
	}
	if (!nr_ties)
		return fail_no_group();
	for (int turn = turn_of(cpus) % nr_ties;; group++)
		if (levels_between(node, topo->groups[group].leader) == least && !turn--)
			break;
	*spot = (struct topo_spot){ node, group, !topo->groups[group].info.nr_gpus };
	return 0;
}

uint8_t topo_distance(const struct shunt_topo *topo, const struct topo_spot *spot, int device)
{
	const struct topo_node *nic = topo->nic_of_device[device];
	int levels;

	if (!nic || nic->fabric == FABRIC_LOOPBACK || nic->verdict.group == spot->group)
		return 0;
	if (nic->is_unplaced)
		return UNPLACED;
	levels = levels_between(spot->node, nic);
	if (nic->verdict.group < 0)
		return UNUSED + levels;
	if (spot->takes_spare_groups && !topo->groups[nic->verdict.group].info.nr_gpus &&
	    levels == levels_between(spot->node, topo->groups[spot->group].leader))
		return 0;
	return OTHER_GROUP + levels;
}

void topo_own_cpus(cpu_set_t *cpus)
{
	if (sched_getaffinity(0, sizeof(*cpus), cpus))
		CPU_ZERO(cpus);
}

int shunt_topo_nearest(const struct shunt_topo *topo, const char *gpu_bus_id)
{
	struct topo_spot spot;
	cpu_set_t cpus;
	int error;

	if (!topo)
		return fail(-EINVAL, "the topology is NULL");
	topo_own_cpus(&cpus);
	error = gpu_bus_id ? topo_spot_of_gpu(topo, gpu_bus_id, -1, &spot) :
			     topo_spot_of_cpus(topo, &cpus, &spot);
	return error ?: spot.group;
}
