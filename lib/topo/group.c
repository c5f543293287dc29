// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Grouping. A GPU claims the lowest node above it that leads to a NIC, and a NIC rises to the
 * lowest node that is claimed. The NICs that meet GPUs at a node are dealt out among them.
 */
#include <string.h>

#include "topo/tree.h"

#define explain(node, ...) snprintf((node)->verdict.why, TOPO_WHY_BYTES, __VA_ARGS__)

static const char *plural(int count)
{
	return count == 1 ? "" : "s";
}

static void find_meeting_points(struct shunt_topo *topo)
{
	struct topo_node *node;

	for_each_kept_nic(nic, topo)
		for (node = nic->parent; node; node = node->parent)
			node->verdict.leads_to_nic = true;
	for_each_gpu(gpu, topo) {
		for (node = gpu->parent; node && !node->verdict.leads_to_nic;)
			node = node->parent;
		if (!node || gpu->verdict.is_out)
			continue;
		gpu->verdict.meets = node;
		node->verdict.nr_gpus++;
	}
	for_each_kept_nic(nic, topo) {
		for (node = nic->parent; node && !node->verdict.nr_gpus;)
			node = node->parent;
		nic->verdict.meets = node;
	}
}

/* The part of the machine, just below the root, that holds it: as a rule, its socket. */
static const struct topo_node *side_of(const struct topo_node *node)
{
	while (node->parent && (node->depth > 1 || !node_is_cpus(node)))
		node = node->parent;
	return node;
}

/* Neither rule takes the last NIC from a node that is claimed, so the claims stand. */
static void drop_needless(struct shunt_topo *topo)
{
	for_each_kept_nic(nic, topo) {
		for_each_kept_nic(other, topo) {
			/* A file is a snapshot: a GPU's only NIC may well be up again. */
			if (nic->was_down && !other->was_down &&
			    (!nic->verdict.meets || nic->verdict.meets == other->verdict.meets))
				leave_out(nic, "its port is down");
			else if (!nic->verdict.meets && other->verdict.meets &&
				 side_of(nic) == side_of(other))
				leave_out(nic, "no GPU claims it: each has nearer NICs");
			if (nic->verdict.is_out)
				break;
		}
	}
}

static int start_group(struct shunt_topo *topo, const struct topo_node *leader,
		       const struct topo_node *home)
{
	topo->groups[topo->nr_groups] = (struct topo_group){ .leader = leader, .home = home };
	return topo->nr_groups++;
}

/* The first groups take one more NIC each, if the NICs do not divide evenly. */
static bool begins_group(int position, int nr_nics, int nr_groups)
{
	int size = nr_nics / nr_groups, in_larger = nr_nics % nr_groups * (size + 1);

	return position < in_larger ? position % (size + 1) == 0 :
				      (position - in_larger) % size == 0;
}

static void deal(struct shunt_topo *topo, struct topo_node *nic)
{
	struct topo_node *home = nic->verdict.meets;
	struct node_verdict *here = &home->verdict;
	int nr_groups = min_u64(here->nr_gpus, here->nr_nics);

	if (begins_group(here->nr_dealt++, here->nr_nics, nr_groups))
		here->last_group = start_group(topo, nic, home);
	nic->verdict.group = here->last_group;
	explain(nic, "%s has %d NIC%s for %d GPU%s%s", home->name, here->nr_nics,
		plural(here->nr_nics), here->nr_gpus, plural(here->nr_gpus),
		nic->was_down ? "; its port was down, but no other is as near" : "");
}

static void form_groups(struct shunt_topo *topo)
{
	for_each_kept_nic(nic, topo)
		if (nic->verdict.meets)
			nic->verdict.meets->verdict.nr_nics++;
	for_each_kept_nic(nic, topo) {
		/* If one is unplaced, all are. */
		if (nic->is_unplaced) {
			nic->verdict.group =
				topo->nr_groups ? 0 : start_group(topo, nic, topo->root);
			explain(nic, "nothing tells where it is, so all such NICs form one group");
		} else if (nic->verdict.meets) {
			deal(topo, nic);
		} else {
			nic->verdict.group = start_group(topo, nic, nic->parent);
			explain(nic, "no GPU claims it; it serves the CPUs near it");
		}
		topo->groups[nic->verdict.group].info.nr_nics++;
	}
}

/* Whether `a` has fewer GPUs; or as many, and was formed for the GPUs at `home`. */
static bool is_freer(const struct topo_group *a, const struct topo_group *b,
		     const struct topo_node *home)
{
	if (a->info.nr_gpus != b->info.nr_gpus)
		return a->info.nr_gpus < b->info.nr_gpus;
	return a->home == home && b->home != home;
}

/* Every group below the node that it claimed is equally near. */
static void serve(struct shunt_topo *topo, struct topo_node *gpu)
{
	const struct topo_node *home = gpu->verdict.meets;
	struct topo_group *best = NULL;
	int nr_ties = 0;
	char ties[64] = "";

	for (struct topo_group *group = topo->groups; group < topo->groups + topo->nr_groups;
	     group++) {
		if (common_ancestor(group->leader, home) != home)
			continue;
		nr_ties++;
		if (!best || is_freer(group, best, home))
			best = group;
	}
	if (!best)
		return;
	best->info.nr_gpus++;
	gpu->verdict.group = best - topo->groups;
	if (nr_ties > 1)
		snprintf(ties, sizeof(ties), "; the least used of %d equally near groups", nr_ties);
	if (best->leader->is_unplaced)
		explain(gpu, "it is the only group, and nothing tells where its NICs are");
	else if (home == topo->root)
		explain(gpu, "they share only the machine, and no NIC is nearer%s", ties);
	else
		explain(gpu, "%s %s%s",
			best->home == home ? "they share" :
					     "borrowed from a nearer GPU; they share",
			home->name, ties);
}

void group_nics(struct shunt_topo *topo)
{
	find_meeting_points(topo);
	drop_needless(topo);
	form_groups(topo);
	/* GPUs with fewer groups to choose from go first. */
	for (int depth = TOPO_MAX_DEPTH; depth >= 0; depth--)
		for_each_gpu(gpu, topo)
			if (gpu->verdict.meets && gpu->verdict.meets->depth == depth)
				serve(topo, gpu);
	for_each_gpu(gpu, topo)
		if (!gpu->verdict.is_out && gpu->verdict.group < 0)
			explain(gpu, "there is no NIC to use");
}

bool nic_link_is_counted(const struct shunt_topo *topo, const struct topo_node *nic)
{
	for_each_nic(earlier, topo) {
		if (earlier == nic)
			break;
		if (earlier->verdict.group == nic->verdict.group && nics_share_link(earlier, nic))
			return true;
	}
	return false;
}
