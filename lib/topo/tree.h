/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A machine as a tree: its sockets, and the bridges that lead to its GPUs and NICs.
 *
 * It is read (hwloc.c), its NICs are matched with devices (devices.c), unlike NICs are left out
 * (select.c), and the rest are grouped (group.c).
 */
#ifndef TOPO_TREE_H
#define TOPO_TREE_H

#include "topo/topo.h"
#include "util/log.h"

#define TOPO_MAX_NODES 4096
#define TOPO_MAX_DEPTH 40
#define TOPO_NAME_BYTES 64
#define TOPO_WHY_BYTES 256
#define TOPO_OS_NAMES 4

enum node_kind {
	NODE_MACHINE,
	NODE_SOCKET,
	NODE_NUMA,
	/* Any other set of CPUs, such as a cache. */
	NODE_CPUS,
	NODE_HOST_BRIDGE,
	/* A root port, or a switch's downstream port. */
	NODE_PORT,
	/* A switch's upstream port. */
	NODE_SWITCH,
	NODE_GPU,
	NODE_NIC,
};

/* Of fabrics that are otherwise equal, the last is taken. */
enum fabric {
	FABRIC_LOOPBACK,
	FABRIC_VIRTUAL,
	FABRIC_ETHERNET,
	FABRIC_ROCE,
	FABRIC_OMNI_PATH,
	FABRIC_SLINGSHOT,
	FABRIC_EFA,
	FABRIC_INFINIBAND,
	NR_FABRICS
};

struct pci_identity {
	/* Domain, bus, slot and function, packed as in bus_id_parse(). */
	uint64_t address;
	uint16_t class, vendor, model;
};

struct topo_node {
	enum node_kind kind;
	struct topo_node *parent, *first_child, *next_sibling;
	int depth, numa;
	/* Siblings come by this, and then by name. */
	uint64_t order;
	cpu_set_t cpus;
	struct pci_identity pci;
	/* Both are printable ASCII, but may hold any markup. */
	char bus_id[SHUNT_NAME_MAX], name[TOPO_NAME_BYTES];
	/* Lanes times their rate, which is 2000 for Gen1 and doubles from there; 0 if unknown. */
	uint32_t link_mbps;

	/* Its nearest ancestor that is drawn. NULL for the root, and for a node that is not. */
	struct topo_node *shown_parent;

	/* What SHUNT_TOPO_MAP calls it, or empty. */
	char alias[SHUNT_NAME_MAX];
	/* For a NIC: */
	enum fabric fabric;
	char os_names[TOPO_OS_NAMES][SHUNT_NAME_MAX];
	/* Of the best device on it. Where a file stands in, the bus id may not be the NIC's. */
	char device[SHUNT_NAME_MAX], plugin[SHUNT_NAME_MAX], device_bus_id[SHUNT_NAME_MAX];
	uint32_t port_mbps;
	/* When the machine was read. */
	bool was_down;
	/* The tree does not tell where it is, so it hangs off the root. */
	bool is_unplaced;
	/* Why this process cannot open it, or NULL. */
	const char *why_closed;

	/* What a grouping finds, and the next starts afresh. */
	struct node_verdict {
		bool is_out;
		int group;
		char why[TOPO_WHY_BYTES];
		/* For a GPU or NIC: the node at which it meets the other kind, or NULL. */
		struct topo_node *meets;
		/* For other nodes: whether a NIC is below; and how many of each meet here. */
		bool leads_to_nic;
		int nr_gpus, nr_nics;
		int nr_dealt, last_group;
	} verdict;
};

struct topo_group {
	struct shunt_topo_group info;
	/* Its first NIC, and the node at which its NICs were dealt out. */
	const struct topo_node *leader, *home;
	/* What `info` points to; from malloc(), or NULL. */
	char *pci_path, *devices;
};

struct shunt_topo {
	uint32_t flags;
	bool is_from_file;
	/* Why this machine could not be read, and is taken to be flat; or empty. */
	char why_flat[ERROR_TEXT_BYTES];
	struct topo_node *root;
	/* After tree_finish(): parents before their children, and GPUs and NICs by bus id. */
	struct topo_node *nodes[TOPO_MAX_NODES], *gpus[TOPO_MAX_NODES], *nics[TOPO_MAX_NODES];
	int nr_nodes, nr_gpus, nr_nics, nr_groups;
	/* For each of the source's devices, its NIC or NULL. */
	struct topo_node **nic_of_device;
	struct topo_group *groups;
	struct shunt_topo_nic *nic_infos;
	struct shunt_topo_gpu *gpu_infos;
};

#define for_each_in(node, array, count)                             \
	for (struct topo_node *const *at_##node = (array), *(node); \
	     at_##node < (array) + (count) && ((node) = *at_##node, true); at_##node++)
#define for_each_node(node, topo) for_each_in(node, (topo)->nodes, (topo)->nr_nodes)
#define for_each_gpu(gpu, topo) for_each_in(gpu, (topo)->gpus, (topo)->nr_gpus)
#define for_each_nic(nic, topo) for_each_in(nic, (topo)->nics, (topo)->nr_nics)
#define for_each_kept_nic(nic, topo) \
	for_each_nic(nic, topo)      \
		if (!(nic)->verdict.is_out)

/* tree.c */

/* Adds a copy of `model` below `parent`, which is NULL for the root. Returns NULL on failure. */
struct topo_node *tree_add(struct shunt_topo *topo, struct topo_node *parent,
			   const struct topo_node *model);
void tree_clear(struct shunt_topo *topo);
void tree_finish(struct shunt_topo *topo);
const struct topo_node *common_ancestor(const struct topo_node *a, const struct topo_node *b);
/* The PCI device or bridge, or NULL. */
struct topo_node *tree_find(const struct shunt_topo *topo, uint64_t address);

static inline bool node_is_device(const struct topo_node *node)
{
	return node->kind >= NODE_GPU;
}

static inline bool node_is_cpus(const struct topo_node *node)
{
	return node->kind <= NODE_CPUS;
}

/* Its bus id if it has one, and otherwise its name. */
static inline const char *node_id(const struct topo_node *node)
{
	return node->bus_id[0] ? node->bus_id : node->name;
}

/* Whether it is the node's bus id, or one of its names. */
bool node_answers_to(const struct topo_node *node, const char *name);
void node_set_address(struct topo_node *node, uint64_t address);
/* Takes either case, and a domain of any width or none. */
bool bus_id_parse(const char *text, uint64_t *address);
/* What is not printable ASCII becomes '?'. */
void name_copy(char *to, size_t size, const char *from);

/* pci.c */

const char *fabric_name(enum fabric fabric);
/* `bridge` is the one above it, or NULL. */
bool pci_is_gpu(const struct pci_identity *pci, const struct pci_identity *bridge);
bool pci_is_nic(const struct pci_identity *pci);

/* What the operating system's devices on a NIC tell of it. */
struct nic_hints {
	bool has_interface, has_rdma, has_infiniband_address, has_ethernet_address;
};

enum fabric pci_fabric(const struct pci_identity *pci, const struct nic_hints *hints);
const char *pci_vendor_name(const struct pci_identity *pci);
bool nic_is_virtual_function_of(const struct topo_node *nic, const struct topo_node *other);
bool nics_share_link(const struct topo_node *a, const struct topo_node *b);
/* For `link_mbps`: the nearest rate that a link can have. */
uint32_t link_from_gbytes(double gbytes_per_s);
/* What the link can do rather than what it does while idle; 0 if sysfs does not tell. */
uint32_t link_from_sysfs(const char *bus_id);

static inline uint32_t nic_speed(const struct topo_node *nic)
{
	return nic->port_mbps ?: nic->link_mbps;
}

/* hwloc.c: reads `xml`, from xml_read(), or with NULL this machine. */
int tree_read(struct shunt_topo *topo, const char *xml);

/* file.c: the whole file, from malloc(). */
int file_read_text(const char *path, char **result);

/* xml.c: reads hwloc XML, and gives it in a form that hwloc is known to take. From malloc(). */
int xml_read(const char *path, char **xml);

/* devices.c */
int devices_match(struct shunt_topo *topo, const struct topo_source *source);

/* select.c */
void select_nics(struct shunt_topo *topo);
void leave_out(struct topo_node *node, const char *format, ...) __printf(2, 3);

/* group.c */
void group_nics(struct shunt_topo *topo);
/* Whether an earlier NIC of its group is on the same PCIe link. */
bool nic_link_is_counted(const struct shunt_topo *topo, const struct topo_node *nic);

#endif
