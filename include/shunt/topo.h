/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Topology: the NICs of a machine in groups, and the group that each GPU should use.
 *
 * A topology owns all that its calls return. Any number of threads may read one at once.
 */
#ifndef SHUNT_TOPO_H
#define SHUNT_TOPO_H

#include <shunt/base.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_context;
struct shunt_device_list;
struct shunt_topo;

/* `file` describes another machine: group its NICs without looking for them here. */
#define SHUNT_TOPO_OFFLINE (1u << 0)
/* Leave out NICs that no plug-in drives, such as EFA, as the transport does. */
#define SHUNT_TOPO_DRIVEN_ONLY (1u << 1)

/* A field that is set takes the place of its environment variable. */
struct shunt_topo_attr {
	uint32_t size;
	uint32_t flags;
	/* hwloc XML, of at most 16 MiB, that stands in for this machine (SHUNT_TOPO_FILE). */
	const char *file;
	/* What its devices are here, as "BUS_ID=NAME,..." (SHUNT_TOPO_MAP). */
	const char *map;
	/* The devices that this process can open. By default, those of a default list. */
	const struct shunt_device_list *devices;
};

/* Reads the machine and groups its NICs. Without hwloc, this machine is taken to be flat. */
SHUNT_API int shunt_topo_create(const struct shunt_topo_attr *attr, struct shunt_topo **topo);

/* Frees a topology that shunt_topo_create() made. */
SHUNT_API void shunt_topo_destroy(struct shunt_topo *topo);

/*
 * Groups again, as if some NICs and GPUs were absent. `without` has their bus ids or names,
 * comma-separated, or is NULL for none. Returns the number of groups. What earlier calls returned
 * becomes invalid.
 */
SHUNT_API int shunt_topo_regroup(struct shunt_topo *topo, const char *without);

/*
 * Gives the topology by which a context's workers choose NICs. It is read at the first need, and
 * lasts as long as the context. If any device leaves the host or is `lo`, there is at least one
 * group.
 */
SHUNT_API int shunt_context_topo(struct shunt_context *context, const struct shunt_topo **topo);

struct shunt_topo_group {
	uint32_t size;
	uint32_t nr_nics;
	uint32_t nr_gpus;
	/* The sum of its NICs' speeds; 0 if they are unknown. */
	uint32_t speed_mbps;
	/* Such as "InfiniBand", "RoCE", "EFA", "Ethernet", "virtual" or "loopback". */
	const char *fabric;
	/* Its first NIC's folder under /sys/devices; empty if that is no PCI device of this host.
	 */
	const char *pci_path;
	/* The `device` of each of its NICs that has one, comma-separated. */
	const char *devices;
};

struct shunt_topo_nic {
	uint32_t size;
	/* -1 if it is unused. */
	int32_t group;
	/* Of its ports if a device tells it, or else of its PCIe link; 0 if unknown. */
	uint32_t speed_mbps;
	/* -1 if unknown. */
	int32_t numa_node;
	/* As in "0000:3b:00.0"; empty for a virtual interface. */
	const char *bus_id;
	const char *name;
	/* The best of this process's devices on it, as shunt_device_info names it; or empty. */
	const char *device;
	/* Why it is in its group, or unused. */
	const char *why;
};

struct shunt_topo_gpu {
	uint32_t size;
	/* -1 only if there is no group, or if shunt_topo_regroup() left the GPU out. */
	int32_t group;
	/* -1 if unknown. */
	int32_t numa_node;
	uint32_t reserved;
	const char *bus_id;
	const char *name;
	const char *why;
};

/*
 * Returns a group, NIC or GPU, or NULL past the last. Each kind comes by ascending bus id, and a
 * group's index is its number.
 */
SHUNT_API const struct shunt_topo_group *shunt_topo_group_get(const struct shunt_topo *topo,
							      int index);
SHUNT_API const struct shunt_topo_nic *shunt_topo_nic_get(const struct shunt_topo *topo, int index);
SHUNT_API const struct shunt_topo_gpu *shunt_topo_gpu_get(const struct shunt_topo *topo, int index);

/*
 * Returns the number of a GPU's group. With NULL for the bus id, that of the calling thread's CPUs.
 * Fails with -ENOENT if there is no such GPU, and -ENODEV if there is no group.
 */
SHUNT_API int shunt_topo_nearest(const struct shunt_topo *topo, const char *gpu_bus_id);

enum shunt_topo_format {
	/* For people: the PCI tree; and the groups, with the reason for each choice. */
	SHUNT_TOPO_TREE,
	SHUNT_TOPO_TABLE,
	SHUNT_TOPO_JSON,
	/* For NCCL_TOPO_FILE. */
	SHUNT_TOPO_NCCL,
	SHUNT_TOPO_SVG,
};

/* Writes a topology to a file, and flushes that. */
SHUNT_API int shunt_topo_write(const struct shunt_topo *topo, enum shunt_topo_format format,
			       FILE *file);

#ifdef __cplusplus
}
#endif

#endif
