/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Topology, as the transport sees it: devices in, distances out. */
#ifndef TOPO_TOPO_H
#define TOPO_TOPO_H

#include <sched.h>
#include <shunt/devices.h>
#include <shunt/topo.h>

#include "util/compiler.h"

struct topo_source {
	uint32_t flags;
	/* Each is empty if it is not set. `nics` is SHUNT_NICS. */
	const char *file, *map, *nics;
	/* What this process can open, the best first. */
	const struct shunt_device_info *const *devices;
	int nr_devices;
};

int topo_create(const struct topo_source *source, struct shunt_topo **created);

/* Whether topology takes it for a NIC. */
static inline bool topo_is_network(const struct shunt_device_info *device)
{
	return device->caps & SHUNT_CAP_CONNECTS && !(device->caps & SHUNT_CAP_SAME_HOST);
}

struct topo_node;

/* Where a worker or a buffer is, and the group that serves it. */
struct topo_spot {
	const struct topo_node *node;
	int group;
	/* Groups that are as near as `group`, and serve no GPU, are as good. */
	bool takes_spare_groups;
};

/* These fail if there is no such GPU or group, or no group at all. `ordinal` may be -1. */
int topo_spot_of_gpu(const struct shunt_topo *topo, const char *bus_id, int ordinal,
		     struct topo_spot *spot);
int topo_spot_of_cpus(const struct shunt_topo *topo, const cpu_set_t *cpus, struct topo_spot *spot);
int topo_spot_of_group(const struct shunt_topo *topo, int group, struct topo_spot *spot);

/* Of the source's device number `device`: 0 in the spot's group, and more for farther ones. */
uint8_t topo_distance(const struct shunt_topo *topo, const struct topo_spot *spot, int device);

/* The calling thread's CPUs; none if the system does not tell. */
void topo_own_cpus(cpu_set_t *cpus);

#endif
