// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Choosing the NICs to group: those of one fabric, and of about one speed. */
#include <stdarg.h>

#include "topo/tree.h"

/* A NIC is left out if the usual one is more than this many times as fast. */
#define MAX_SPEED_RATIO 3

void leave_out(struct topo_node *node, const char *format, ...)
{
	va_list args;

	node->verdict.is_out = true;
	va_start(args, format);
	vsnprintf(node->verdict.why, sizeof(node->verdict.why), format, args);
	va_end(args);
}

static void drop_virtual_functions(struct shunt_topo *topo)
{
	for_each_kept_nic(nic, topo) {
		for_each_kept_nic(other, topo) {
			if (!nic->verdict.is_out && nic_is_virtual_function_of(nic, other))
				leave_out(nic,
					  "it is a virtual function of %s, and adds no bandwidth",
					  other->bus_id);
		}
	}
}

/* RDMA beats Ethernet, which beats what is virtual; and a known place beats an unknown one. */
static int rank_of(const struct shunt_topo *topo, const struct topo_node *nic)
{
	if (nic->is_unplaced && topo->is_from_file)
		return nic->fabric != FABRIC_LOOPBACK;
	return 2 * min_u64(nic->fabric, FABRIC_ROCE) + !nic->is_unplaced;
}

static void keep_best_rank(struct shunt_topo *topo)
{
	const struct topo_node *best = NULL;

	for_each_kept_nic(nic, topo)
		if (!best || rank_of(topo, nic) > rank_of(topo, best))
			best = nic;
	for_each_kept_nic(nic, topo) {
		if (!best || rank_of(topo, nic) == rank_of(topo, best))
			continue;
		if (nic->fabric == FABRIC_LOOPBACK)
			leave_out(nic, "it is loopback, and other NICs leave the host");
		else if (nic->is_unplaced)
			leave_out(nic, topo->is_from_file ?
					       "it is not in the topology file" :
					       "it is virtual, and there are better NICs");
		else
			leave_out(nic, "it is Ethernet without RDMA, and there are %s NICs",
				  fabric_name(best->fabric));
	}
}

/* With any speed unknown, each NIC counts alike. */
static bool are_speeds_known(const struct shunt_topo *topo)
{
	for_each_kept_nic(nic, topo)
		if (!nic_speed(nic))
			return false;
	return true;
}

static void keep_best_fabric(struct shunt_topo *topo)
{
	uint64_t bandwidth[NR_FABRICS] = {};
	bool has_speeds = are_speeds_known(topo);
	enum fabric best = 0;

	for_each_kept_nic(nic, topo)
		bandwidth[nic->fabric] += has_speeds ? nic_speed(nic) : 1;
	for (enum fabric fabric = 0; fabric < NR_FABRICS; fabric++)
		if (bandwidth[fabric] >= bandwidth[best])
			best = fabric;
	for_each_kept_nic(nic, topo)
		if (nic->fabric != best)
			leave_out(nic, "it is %s, and the %s NICs are %s; a group has one fabric",
				  fabric_name(nic->fabric), fabric_name(best),
				  bandwidth[best] > bandwidth[nic->fabric] ? "more or faster" :
									     "as good");
}

/* The NIC of the highest speed at or above which half of all the bandwidth lies. */
static const struct topo_node *find_usual(const struct shunt_topo *topo)
{
	const struct topo_node *usual = NULL;

	for_each_kept_nic(nic, topo) {
		uint64_t as_fast = 0, all = 0;

		for_each_kept_nic(other, topo) {
			all += nic_speed(other);
			as_fast += nic_speed(other) >= nic_speed(nic) ? nic_speed(other) : 0;
		}
		if (2 * as_fast >= all && (!usual || nic_speed(nic) > nic_speed(usual)))
			usual = nic;
	}
	return usual;
}

static void drop_slow(struct shunt_topo *topo)
{
	const struct topo_node *usual = find_usual(topo);

	for_each_kept_nic(nic, topo) {
		if (!usual || !nic_speed(nic) ||
		    (uint64_t)nic_speed(nic) * MAX_SPEED_RATIO >= nic_speed(usual))
			continue;
		/* A link may train down while it is idle. */
		if (!nic->port_mbps && nic->pci.vendor == usual->pci.vendor &&
		    nic->pci.model == usual->pci.model)
			continue;
		leave_out(nic, "it is slow: %u Mbit/s, where %s has %u", nic_speed(nic),
			  node_id(usual), nic_speed(usual));
	}
}

void select_nics(struct shunt_topo *topo)
{
	for_each_kept_nic(nic, topo)
		if (nic->why_closed)
			leave_out(nic, "%s", nic->why_closed);
	drop_virtual_functions(topo);
	keep_best_rank(topo);
	keep_best_fabric(topo);
	drop_slow(topo);
}
