/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Made-up machines, and their hwloc XML. */
#ifndef TESTS_TOPO_MACHINE_H
#define TESTS_TOPO_MACHINE_H

#include <shunt/topo.h>

#include "support/unit.h"

#define MAX_PARTS 400
#define CPUS_PER_SOCKET 4

enum part_kind {
	PART_MACHINE,
	PART_SOCKET,
	PART_HOST_BRIDGE,
	PART_BRIDGE,
	PART_GPU,
	PART_NIC,
};

/* A test may change any field before the XML is written. */
struct part {
	enum part_kind kind;
	struct part *parent;
	char bus_id[16];
	/* As in "0207 [15b3:1021]". */
	const char *type;
	double link_gbytes;
	/* These go into the XML as they are; each may be empty. */
	char model[128], interface[128], rdma_device[128];
	bool is_infiniband, is_down, has_no_memory;
};

struct machine {
	struct part parts[MAX_PARTS];
	int nr_parts, nr_sockets, nr_buses, nr_nics;
	/* If not 0, the seed by which siblings are shuffled in the XML. */
	uint64_t shuffle;
};

/* There is one at a time. Socket N has NUMA node N, and CPUS_PER_SOCKET CPUs. */
struct machine *machine_begin(int nr_sockets);

/* With -1 it hangs off the machine itself. */
struct part *add_host_bridge(int socket);
/* Each of these comes behind a new port of a host bridge or a switch, on the next bus. */
struct part *add_switch(struct part *parent);
/* Gen5 x16. */
struct part *add_gpu(struct part *parent);
/* InfiniBand at Gen4 x8, called mlx5_N and ibN. */
struct part *add_nic(struct part *parent);
struct part *add_ethernet(struct part *parent);
/* Another function of the same card. */
struct part *add_function(struct part *first, int function);
/* Moves a device onto the host bridge's own bus, 0, as a virtual machine has them. */
struct part *flatten(struct part *device, int slot);

/* On each socket, `nr_switches` switches that each have that many NICs and then GPUs. */
struct machine *machine_regular(int nr_sockets, int nr_switches, int nr_gpus, int nr_nics);
/* The nth part of that kind. */
struct part *part_of(enum part_kind kind, int nth);

/* It lasts until the next call. */
char *machine_xml(void);
/* A path to a file with these bytes, good for child processes too, until the next call. */
const char *file_of(const void *bytes, size_t length);
const char *machine_file(void);

/* Offline. The last topology that these gave is destroyed. */
int topo_open(const char *path, struct shunt_topo **topo);
struct shunt_topo *machine_topo(void);
/* It lasts until the next call. */
const char *topo_text(const struct shunt_topo *topo, enum shunt_topo_format format);

const struct shunt_topo_nic *nic_of(const struct shunt_topo *topo, const struct part *part);
const struct shunt_topo_gpu *gpu_of(const struct shunt_topo *topo, const struct part *part);

#define assert_holds(text, words) check_holds((text), (words), __FILE__, __LINE__)
void check_holds(const char *text, const char *words, const char *file, int line);

#endif
