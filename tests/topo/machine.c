// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Made-up machines, and their hwloc XML. */
#include "topo/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#define SETS \
	"cpuset=\"0x%08x\" complete_cpuset=\"0x%08x\" nodeset=\"0x%08x\" complete_nodeset=\"0x%08x\""
#define INFINIBAND_ADDRESS "00:00:10:29:fe:80:00:00:00:00:00:00:02:00:00:00:00:00:00:01"

static struct machine machine;

static struct part *add_part(enum part_kind kind, struct part *parent, const char *type)
{
	struct part *part = &machine.parts[machine.nr_parts++];

	require(machine.nr_parts <= MAX_PARTS);
	*part = (struct part){ .kind = kind, .parent = parent, .type = type };
	if (type) {
		machine.nr_buses++;
		sprintf(part->bus_id, "%04x:%02x:00.0", machine.nr_buses >> 8 & 0xffff,
			machine.nr_buses & 0xff);
	}
	return part;
}

struct machine *machine_begin(int nr_sockets)
{
	memset(&machine, 0, sizeof(machine));
	machine.nr_sockets = nr_sockets;
	add_part(PART_MACHINE, NULL, NULL);
	for (int i = 0; i < nr_sockets; i++)
		add_part(PART_SOCKET, machine.parts, NULL);
	return &machine;
}

struct part *add_host_bridge(int socket)
{
	return add_part(PART_HOST_BRIDGE, &machine.parts[socket + 1], NULL);
}

static struct part *add_bridge(struct part *parent)
{
	return add_part(PART_BRIDGE, parent, "0604 [10b5:8796]");
}

struct part *add_switch(struct part *parent)
{
	return add_bridge(add_bridge(parent));
}

struct part *add_gpu(struct part *parent)
{
	struct part *gpu = add_part(PART_GPU, add_bridge(parent), "0302 [10de:2330]");

	gpu->link_gbytes = 63.015385;
	return gpu;
}

static void name_nic(struct part *nic)
{
	sprintf(nic->interface, nic->is_infiniband ? "ib%d" : "eth%d", machine.nr_nics);
	if (nic->is_infiniband)
		sprintf(nic->rdma_device, "mlx5_%d", machine.nr_nics);
	machine.nr_nics++;
}

struct part *add_nic(struct part *parent)
{
	struct part *nic = add_part(PART_NIC, add_bridge(parent), "0207 [15b3:1021]");

	nic->link_gbytes = 15.753846;
	nic->is_infiniband = true;
	name_nic(nic);
	return nic;
}

struct part *add_ethernet(struct part *parent)
{
	struct part *nic = add_part(PART_NIC, add_bridge(parent), "0200 [8086:1572]");

	nic->link_gbytes = 7.876923;
	name_nic(nic);
	return nic;
}

struct part *add_function(struct part *first, int function)
{
	struct part *part = add_part(first->kind, first->parent, NULL);

	*part = *first;
	sprintf(strrchr(part->bus_id, ':'), ":%02x.%d", function >> 3 & 0x1f, function & 7);
	name_nic(part);
	return part;
}

struct part *flatten(struct part *device, int slot)
{
	device->parent = device->parent->parent;
	sprintf(device->bus_id, "0000:00:%02x.0", slot & 0x1f);
	return device;
}

struct machine *machine_regular(int nr_sockets, int nr_switches, int nr_gpus, int nr_nics)
{
	machine_begin(nr_sockets);
	for (int i = 0; i < nr_sockets * nr_switches; i++) {
		struct part *above = add_switch(add_host_bridge(i / nr_switches));

		for (int nic = 0; nic < nr_nics; nic++)
			add_nic(above);
		for (int gpu = 0; gpu < nr_gpus; gpu++)
			add_gpu(above);
	}
	return &machine;
}

struct part *part_of(enum part_kind kind, int nth)
{
	struct part *part = machine.parts;

	for (; part->kind != kind || nth--; part++)
		require(part + 1 < machine.parts + machine.nr_parts);
	return part;
}

static void open_socket(FILE *xml, const struct part *part)
{
	int number = part - machine.parts - 1, first = number * CPUS_PER_SOCKET;
	unsigned int cpus, node;

	require(number >= 0 && first >= 0);
	cpus = ((1u << CPUS_PER_SOCKET) - 1) << first;
	node = 1u << number;
	fprintf(xml, "<object type=\"Package\" os_index=\"%d\" " SETS ">\n", number, cpus, cpus,
		node, node);
	fprintf(xml, "<object type=\"NUMANode\" os_index=\"%d\" " SETS "%s/>\n", number, cpus, cpus,
		node, node, part->has_no_memory ? "" : " local_memory=\"1073741824\"");
	for (int cpu = first; cpu < first + CPUS_PER_SOCKET; cpu++)
		fprintf(xml, "<object type=\"PU\" os_index=\"%d\" " SETS "/>\n", cpu, 1u << cpu,
			1u << cpu, node, node);
}

static void open_device(FILE *xml, const struct part *part)
{
	fprintf(xml,
		"<object type=\"%s\" pci_busid=\"%s\" pci_type=\"%s [0000:0000] 00\" pci_link_speed=\"%f\">\n",
		part->kind == PART_BRIDGE ?
			"Bridge\" bridge_type=\"1-1\" bridge_pci=\"0000:[00-ff]" :
			"PCIDev",
		part->bus_id, part->type, part->link_gbytes);
	if (part->model[0])
		fprintf(xml, "<info name=\"PCIDevice\" value=\"%s\"/>\n", part->model);
	if (part->interface[0])
		fprintf(xml,
			"<object type=\"OSDev\" name=\"%s\" osdev_type=\"2\">\n<info name=\"Address\" value=\"%s\"/>\n</object>\n",
			part->interface,
			part->is_infiniband ? INFINIBAND_ADDRESS : "02:00:00:00:00:01");
	if (part->rdma_device[0])
		fprintf(xml,
			"<object type=\"OSDev\" name=\"%s\" osdev_type=\"3\">\n<info name=\"Port1State\" value=\"%d\"/>\n</object>\n",
			part->rdma_device, part->is_down ? 1 : 4);
}

/* NOLINTNEXTLINE(misc-no-recursion): the tree is shallow. */
static void write_part(FILE *xml, const struct part *part)
{
	unsigned int cpus = (1ull << machine.nr_sockets * CPUS_PER_SOCKET) - 1;
	unsigned int nodes = (1u << machine.nr_sockets) - 1, bus = (part - machine.parts) & 0xff;
	const struct part *children[MAX_PARTS];
	int count = 0, nr_fixed = part->kind == PART_MACHINE ? machine.nr_sockets : 0;

	if (part->kind == PART_MACHINE)
		fprintf(xml, "<object type=\"Machine\" os_index=\"0\" " SETS ">\n", cpus, cpus,
			nodes, nodes);
	else if (part->kind == PART_SOCKET)
		open_socket(xml, part);
	else if (part->kind == PART_HOST_BRIDGE)
		fprintf(xml,
			"<object type=\"Bridge\" bridge_type=\"0-1\" bridge_pci=\"0000:[%02x-ff]\">\n",
			bus);
	else
		open_device(xml, part);
	/* hwloc wants sockets in the order of their CPUs. */
	for (int i = 0; i < machine.nr_parts; i++) {
		int place = count;

		if (machine.parts[i].parent != part)
			continue;
		if (machine.shuffle && count > nr_fixed)
			place = nr_fixed + test_random(&machine.shuffle) % (count - nr_fixed + 1);
		if (place < count)
			children[count] = children[place];
		children[place] = &machine.parts[i];
		count++;
	}
	for (int i = 0; i < count; i++)
		write_part(xml, children[i]);
	fputs("</object>\n", xml);
}

static FILE *renew_text(char **text)
{
	static size_t length;
	FILE *file;

	free(*text);
	file = open_memstream(text, &length);
	require(file);
	return file;
}

char *machine_xml(void)
{
	static char *text;
	FILE *xml = renew_text(&text);

	fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n",
	      xml);
	write_part(xml, machine.parts);
	fputs("</topology>\n", xml);
	require(!fclose(xml));
	return text;
}

const char *file_of(const void *bytes, size_t length)
{
	static char path[32];
	static int fd = -1;

	if (fd >= 0)
		close(fd);
	fd = memfd_create("machine", 0);
	require(fd >= 0 && write(fd, bytes, length) == (ssize_t)length);
	sprintf(path, "/proc/self/fd/%d", fd);
	return path;
}

const char *machine_file(void)
{
	const char *xml = machine_xml();

	return file_of(xml, strlen(xml));
}

int topo_open(const char *path, struct shunt_topo **topo)
{
	static struct shunt_topo *last;
	struct shunt_topo_attr attr = { sizeof(attr), SHUNT_TOPO_OFFLINE, .file = path };
	int error;

	shunt_topo_destroy(last);
	last = NULL;
	error = shunt_topo_create(&attr, &last);
	*topo = last;
	return error;
}

struct shunt_topo *machine_topo(void)
{
	struct shunt_topo *topo;

	assert_ok(topo_open(machine_file(), &topo));
	return topo;
}

const char *topo_text(const struct shunt_topo *topo, enum shunt_topo_format format)
{
	static char *text;
	FILE *file = renew_text(&text);

	assert_ok(shunt_topo_write(topo, format, file));
	require(!fclose(file));
	return text;
}

const struct shunt_topo_nic *nic_of(const struct shunt_topo *topo, const struct part *part)
{
	const struct shunt_topo_nic *nic;

	for (int i = 0;
	     (nic = shunt_topo_nic_get(topo, i)) && strcmp(nic->bus_id, part->bus_id) != 0;)
		i++;
	assert_present(nic);
	return nic;
}

const struct shunt_topo_gpu *gpu_of(const struct shunt_topo *topo, const struct part *part)
{
	const struct shunt_topo_gpu *gpu;

	for (int i = 0;
	     (gpu = shunt_topo_gpu_get(topo, i)) && strcmp(gpu->bus_id, part->bus_id) != 0;)
		i++;
	assert_present(gpu);
	return gpu;
}

void check_holds(const char *text, const char *words, const char *file, int line)
{
	if (strstr(text, words))
		return;
	print_error("\"%s\" is not in:\n%s\n", words, text);
	_fail(file, line);
}
