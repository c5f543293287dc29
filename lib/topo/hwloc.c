// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading a machine through hwloc, which is loaded only for that. */
#include <dlfcn.h>
#include <hwloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "topo/tree.h"

/* Every hwloc 2. */
#define HWLOC_FILE "libhwloc.so.15"

#define INFINIBAND_ADDRESS_LENGTH 59
#define ETHERNET_ADDRESS_LENGTH 17
#define PORT_STATE_ACTIVE "4"

#define HWLOC_FUNCTIONS(X)          \
	X(topology_init)            \
	X(topology_destroy)         \
	X(topology_set_components)  \
	X(topology_set_flags)       \
	X(topology_set_type_filter) \
	X(topology_set_xmlbuffer)   \
	X(topology_load)            \
	X(get_type_depth)           \
	X(get_obj_by_depth)         \
	X(obj_type_string)          \
	X(bitmap_next)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): this is a declaration. */
#define FUNCTION_POINTER(name) __typeof__(hwloc_##name) *name;

struct reader {
	HWLOC_FUNCTIONS(FUNCTION_POINTER)
	hwloc_topology_t machine;
	struct shunt_topo *topo;
};

/* hwloc has a lock of its own, which a child may inherit while another thread holds it. */
static unsigned int nr_readers;
static bool was_forked_midway;

static void note_fork(void)
{
	was_forked_midway |= nr_readers;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, note_fork);
}

#define SYMBOL(name) { "hwloc_" #name, (void **)&reader->name },

static int load_library(struct reader *reader)
{
	const struct {
		const char *name;
		void **pointer;
	} symbols[] = { HWLOC_FUNCTIONS(SYMBOL) };
	void *library = dlopen(HWLOC_FILE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	int error = 0;

	if (!library)
		return fail(-ENOTSUP, "hwloc 2 is not installed (%s)", dlerror());
	for (size_t i = 0; i < ARRAY_SIZE(symbols) && !error; i++) {
		*symbols[i].pointer = dlsym(library, symbols[i].name);
		if (!*symbols[i].pointer)
			error = fail(-ENOTSUP, "%s lacks %s; install hwloc 2.1 or later",
				     HWLOC_FILE, symbols[i].name);
	}
	dlclose(library);
	return error;
}

static int load_machine(struct reader *reader, const char *xml)
{
	/* These would start GPU drivers, dial X servers or move the thread. sysfs tells enough. */
	static const char *const unwanted[] = { "cuda",	     "nvml", "opencl", "rsmi",
						"levelzero", "gl",   "pci",    "x86" };
	hwloc_topology_t machine = reader->machine;

	for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
		reader->topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
						unwanted[i]);
	/* The groups must not depend on the cpuset of the process that asks. */
	reader->topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
	reader->topology_set_type_filter(machine, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
	reader->topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
	reader->topology_set_type_filter(machine, HWLOC_OBJ_OS_DEVICE,
					 HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	if (!xml)
		return reader->topology_load(machine) ?
			       fail_errno("hwloc cannot read this machine") :
			       0;
	if (reader->topology_set_xmlbuffer(machine, xml, strlen(xml) + 1) ||
	    reader->topology_load(machine))
		return fail(-EINVAL, "hwloc refuses its objects; HWLOC_XML_VERBOSE=1 shows which");
	return 0;
}

static const char *info_of(hwloc_obj_t object, const char *name)
{
	for (unsigned int i = 0; i < object->infos_count; i++)
		if (!strcmp(object->infos[i].name, name))
			return object->infos[i].value;
	return "";
}

/* A bridge's attributes begin with these. */
static struct pci_identity identity_of(hwloc_obj_t object)
{
	const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;

	return (struct pci_identity){
		.address = (uint64_t)pci->domain << 16 | pci->bus << 8 | pci->dev << 3 | pci->func,
		.class = pci->class_id,
		.vendor = pci->vendor_id,
		.model = pci->device_id,
	};
}

static bool is_pci_bridge(hwloc_obj_t object)
{
	return object->type == HWLOC_OBJ_BRIDGE &&
	       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

static void describe_bridge(hwloc_obj_t object, const struct topo_node *parent,
			    struct topo_node *node)
{
	unsigned int domain = object->attr->bridge.downstream.pci.domain;
	unsigned int bus = object->attr->bridge.downstream.pci.secondary_bus;

	if (!is_pci_bridge(object)) {
		node->kind = NODE_HOST_BRIDGE;
		node->order = (uint64_t)domain << 16 | bus << 8;
		snprintf(node->name, sizeof(node->name), "host bridge %04x:%02x", domain, bus);
		return;
	}
	node->kind = parent->kind == NODE_PORT ? NODE_SWITCH : NODE_PORT;
	node->pci = identity_of(object);
	node_set_address(node, node->pci.address);
	snprintf(node->name, sizeof(node->name), "%s %s",
		 node->kind == NODE_PORT ? "bridge" : "switch", node->bus_id);
}

/* Its own first node, or else the only one that it spans; -1 if it has neither. */
static int numa_of(const struct reader *reader, hwloc_obj_t object)
{
	hwloc_obj_t memory = object->memory_first_child;
	hwloc_const_bitmap_t nodes = memory ? memory->nodeset : object->nodeset;
	int first = nodes ? reader->bitmap_next(nodes, -1) : -1;

	return memory || first < 0 || reader->bitmap_next(nodes, first) < 0 ? first : -1;
}

static void describe_cpus(const struct reader *reader, hwloc_obj_t object, struct topo_node *node)
{
	int first = reader->bitmap_next(object->cpuset, -1), own_numa = numa_of(reader, object);

	for (int cpu = first; cpu >= 0 && cpu < CPU_SETSIZE;
	     cpu = reader->bitmap_next(object->cpuset, cpu))
		CPU_SET(cpu, &node->cpus);
	node->order = (unsigned int)first;
	if (own_numa >= 0)
		node->numa = own_numa;
	if (!object->parent) {
		node->kind = NODE_MACHINE;
		strcpy(node->name, "machine");
	} else if (object->type == HWLOC_OBJ_PACKAGE) {
		node->kind = NODE_SOCKET;
		snprintf(node->name, sizeof(node->name), "socket %u", object->logical_index);
	} else if (object->memory_first_child) {
		node->kind = NODE_NUMA;
		snprintf(node->name, sizeof(node->name), "NUMA node %d", node->numa);
	} else {
		node->kind = NODE_CPUS;
		snprintf(node->name, sizeof(node->name), "%s %u",
			 reader->obj_type_string(object->type), object->logical_index);
	}
}

/* hwloc hangs the buses of a one-socket machine off the machine itself. */
static struct topo_node *only_socket_or(struct topo_node *node)
{
	struct topo_node *child = node->first_child;

	return child && child->kind == NODE_SOCKET && CPU_EQUAL(&child->cpus, &node->cpus) ? child :
											     node;
}

/* Adds the object, and those above it, unless they have their node in `userdata` already. */
static struct topo_node *add_branch(const struct reader *reader, hwloc_obj_t lowest)
{
	while (!lowest->userdata) {
		hwloc_obj_t object = lowest;
		struct topo_node node = {}, *parent;

		while (object->parent && !object->parent->userdata)
			object = object->parent;
		parent = object->parent ? object->parent->userdata : NULL;
		if (parent && object->type == HWLOC_OBJ_BRIDGE)
			parent = only_socket_or(parent);
		node.numa = parent ? parent->numa : -1;
		if (object->cpuset)
			describe_cpus(reader, object, &node);
		else if (parent && object->type == HWLOC_OBJ_BRIDGE)
			describe_bridge(object, parent, &node);
		else
			object->userdata = parent;
		if (!object->userdata)
			object->userdata = tree_add(reader->topo, parent, &node);
		if (!object->userdata)
			return NULL;
	}
	return lowest->userdata;
}

static bool are_all_ports_down(hwloc_obj_t device)
{
	const char *first = info_of(device, "Port1State"), *second = info_of(device, "Port2State");

	return *first && strcmp(first, PORT_STATE_ACTIVE) != 0 &&
	       strcmp(second, PORT_STATE_ACTIVE) != 0;
}

static void describe_nic(hwloc_obj_t object, struct topo_node *nic)
{
	struct nic_hints hints = {};
	int nr_names = 0;

	for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling) {
		size_t address_length = strlen(info_of(child, "Address"));
		bool is_rdma;

		if (child->type != HWLOC_OBJ_OS_DEVICE || !child->name)
			continue;
		is_rdma = child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
		if (!is_rdma && child->attr->osdev.type != HWLOC_OBJ_OSDEV_NETWORK)
			continue;
		if (nr_names < TOPO_OS_NAMES)
			name_copy(nic->os_names[nr_names++], SHUNT_NAME_MAX, child->name);
		if (!hints.has_rdma && (is_rdma || !hints.has_interface))
			name_copy(nic->name, sizeof(nic->name), child->name);
		nic->was_down |= is_rdma && are_all_ports_down(child);
		hints.has_rdma |= is_rdma;
		hints.has_interface |= !is_rdma;
		hints.has_infiniband_address |= address_length == INFINIBAND_ADDRESS_LENGTH;
		hints.has_ethernet_address |= address_length == ETHERNET_ADDRESS_LENGTH;
	}
	nic->fabric = pci_fabric(&nic->pci, &hints);
}

static int add_device(const struct reader *reader, hwloc_obj_t object)
{
	struct topo_node node = { .pci = identity_of(object) }, *parent;
	struct pci_identity bridge =
		identity_of(is_pci_bridge(object->parent) ? object->parent : object);

	if (pci_is_gpu(&node.pci, is_pci_bridge(object->parent) ? &bridge : NULL))
		node.kind = NODE_GPU;
	else if (pci_is_nic(&node.pci))
		node.kind = NODE_NIC;
	else
		return 0;
	node_set_address(&node, node.pci.address);
	if (tree_find(reader->topo, node.pci.address))
		return fail(-EINVAL, "it has two devices at %s", node.bus_id);
	name_copy(node.name, sizeof(node.name), info_of(object, "PCIDevice"));
	if (node.kind == NODE_NIC)
		describe_nic(object, &node);
	if (!node.name[0])
		snprintf(node.name, sizeof(node.name), "%s %04x", pci_vendor_name(&node.pci),
			 node.pci.model);
	node.link_mbps = (reader->topo->is_from_file ? 0 : link_from_sysfs(node.bus_id)) ?:
				 link_from_gbytes(object->attr->pcidev.linkspeed);
	parent = add_branch(reader, object->parent);
	if (!parent)
		return -E2BIG;
	node.numa = parent->numa;
	return tree_add(reader->topo, parent, &node) ? 0 : -E2BIG;
}

static hwloc_obj_t first_of_type(const struct reader *reader, hwloc_obj_type_t type)
{
	return reader->get_obj_by_depth(reader->machine,
					reader->get_type_depth(reader->machine, type), 0);
}

static int copy_tree(const struct reader *reader)
{
	hwloc_obj_t object = reader->get_obj_by_depth(reader->machine, 0, 0);
	int error = add_branch(reader, object) ? 0 : -E2BIG;

	for (object = first_of_type(reader, HWLOC_OBJ_PACKAGE); object && !error;
	     object = object->next_cousin)
		error = add_branch(reader, object) ? 0 : -E2BIG;
	for (object = first_of_type(reader, HWLOC_OBJ_PCI_DEVICE); object && !error;
	     object = object->next_cousin)
		error = add_device(reader, object);
	return error;
}

static int read_with(struct reader *reader, const char *xml)
{
	int error = load_library(reader);

	if (error)
		return error;
	if (reader->topology_init(&reader->machine))
		return fail_errno("hwloc does not start");
	error = load_machine(reader, xml) ?: copy_tree(reader);
	reader->topology_destroy(reader->machine);
	return error;
}

int tree_read(struct shunt_topo *topo, const char *xml)
{
	struct reader reader = { .topo = topo };
	int error;

	if (was_forked_midway)
		return fail(-ECHILD, "this process was forked while hwloc was at work");
	__atomic_add_fetch(&nr_readers, 1, __ATOMIC_SEQ_CST);
	error = read_with(&reader, xml);
	__atomic_sub_fetch(&nr_readers, 1, __ATOMIC_SEQ_CST);
	return error;
}
