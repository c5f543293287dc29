// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a PCI device is, by its class and vendor; and its link. */
#include <limits.h>
#include <stdlib.h>

#include "topo/tree.h"

#define VENDOR_AMD 0x1002
#define VENDOR_NVIDIA 0x10de
#define VENDOR_MELLANOX 0x15b3
#define VENDOR_HPE 0x1590
#define VENDOR_CRAY 0x17db
#define VENDOR_AMAZON 0x1d0f
#define VENDOR_INTEL 0x8086

#define BASE_CLASS_NETWORK 0x02
#define BASE_CLASS_DISPLAY 0x03
#define BASE_CLASS_ACCELERATOR 0x12
#define CLASS_INFINIBAND 0x0207
#define CLASS_FABRIC 0x0208
#define CLASS_OLD_INFINIBAND 0x0c06

#define MODEL_CASSINI_2 0x0371
/* With the generation in the last digit. */
#define MODEL_EFA 0xefa0

#define SLOT(slot, function) ((slot) << 3 | (function))

#define GEN1_LANE_MBPS 2000
#define MAX_LINK_MBPS (GEN1_LANE_MBPS << 10)

const char *fabric_name(enum fabric fabric)
{
	static const char *const names[NR_FABRICS] = {
		[FABRIC_LOOPBACK] = "loopback",
		[FABRIC_VIRTUAL] = "virtual",
		[FABRIC_ETHERNET] = "Ethernet",
		[FABRIC_ROCE] = "RoCE",
		[FABRIC_OMNI_PATH] = "Omni-Path",
		[FABRIC_SLINGSHOT] = "Slingshot",
		[FABRIC_EFA] = "EFA",
		[FABRIC_INFINIBAND] = "InfiniBand",
	};

	return names[fabric];
}

const char *pci_vendor_name(const struct pci_identity *pci)
{
	switch (pci->vendor) {
	case VENDOR_AMD:
		return "AMD";
	case VENDOR_NVIDIA:
		return "NVIDIA";
	case VENDOR_INTEL:
		return "Intel";
	default:
		return "model";
	}
}

static bool is_amd_gpu(const struct pci_identity *pci, const struct pci_identity *bridge)
{
	/* Rage XL, Radeon 7000 and ES1000: the consoles of servers. */
	if (pci->model == 0x4752 || pci->model == 0x5159 || pci->model == 0x515e)
		return false;
	if (pci->class >> 8 == BASE_CLASS_ACCELERATOR)
		return true;
	/* A processor's own graphics: behind its internal bridge, or in older ones at slot 1. */
	return bridge ? bridge->address != SLOT(8, 1) : pci->address != SLOT(1, 0);
}

/* Integrated graphics are always at slot 2, and a processor's NPU is on the same bus. */
static bool is_intel_gpu(const struct pci_identity *pci)
{
	if (pci->class >> 8 == BASE_CLASS_ACCELERATOR)
		return pci->address >> 8;
	return pci->address >> 3 != SLOT(2, 0) >> 3;
}

bool pci_is_gpu(const struct pci_identity *pci, const struct pci_identity *bridge)
{
	if (pci->class >> 8 != BASE_CLASS_DISPLAY && pci->class >> 8 != BASE_CLASS_ACCELERATOR)
		return false;
	return pci->vendor == VENDOR_NVIDIA ||
	       (pci->vendor == VENDOR_AMD && is_amd_gpu(pci, bridge)) ||
	       (pci->vendor == VENDOR_INTEL && is_intel_gpu(pci));
}

bool pci_is_nic(const struct pci_identity *pci)
{
	return pci->class >> 8 == BASE_CLASS_NETWORK || pci->class == CLASS_OLD_INFINIBAND;
}

enum fabric pci_fabric(const struct pci_identity *pci, const struct nic_hints *hints)
{
	if (pci->vendor == VENDOR_AMAZON && (pci->model & ~0xf) == MODEL_EFA)
		return FABRIC_EFA;
	if (pci->vendor == VENDOR_CRAY ||
	    (pci->vendor == VENDOR_HPE && pci->model == MODEL_CASSINI_2))
		return FABRIC_SLINGSHOT;
	if (pci->class == CLASS_FABRIC)
		return FABRIC_OMNI_PATH;
	/* A port that can be either keeps its class, so the address has the last word. */
	if (hints->has_infiniband_address)
		return FABRIC_INFINIBAND;
	if (!hints->has_ethernet_address &&
	    (pci->class == CLASS_INFINIBAND || pci->class == CLASS_OLD_INFINIBAND))
		return FABRIC_INFINIBAND;
	/* An export may leave out the operating system's devices. */
	if (hints->has_rdma || (pci->vendor == VENDOR_MELLANOX && !hints->has_interface))
		return FABRIC_ROCE;
	return FABRIC_ETHERNET;
}

bool nics_share_link(const struct topo_node *a, const struct topo_node *b)
{
	return a->bus_id[0] && b->bus_id[0] && a->pci.address >> 3 == b->pci.address >> 3;
}

/* A port leads to one card, whose virtual functions come last and have a model of their own. */
bool nic_is_virtual_function_of(const struct topo_node *nic, const struct topo_node *other)
{
	bool is_same_card = nics_share_link(nic, other) ||
			    (nic->parent == other->parent && nic->parent->kind == NODE_PORT &&
			     nic->pci.address >> 8 == other->pci.address >> 8);

	return is_same_card && other->pci.address < nic->pci.address &&
	       nic->pci.vendor == other->pci.vendor && nic->pci.model != other->pci.model &&
	       nic->fabric <= other->fabric;
}

uint32_t link_from_gbytes(double gbytes_per_s)
{
	uint32_t mbps = GEN1_LANE_MBPS;

	if (!(gbytes_per_s > 0))
		return 0;
	while (mbps < MAX_LINK_MBPS && gbytes_per_s * 8000 > mbps * 1.4)
		mbps *= 2;
	return mbps;
}

/* The whole number that the file begins with, or 0. */
static unsigned long read_number(const char *bus_id, const char *folder, const char *name)
{
	char path[PATH_MAX], text[32];
	unsigned long number = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/%s/%s", bus_id, folder, name);
	file = fopen(path, "re");
	if (!file)
		return 0;
	if (fgets(text, sizeof(text), file))
		number = strtoul(text, NULL, 10);
	fclose(file);
	return number;
}

/* The lesser of what the device and its port can do. */
static unsigned long read_limit(const char *bus_id, const char *name)
{
	unsigned long own = read_number(bus_id, ".", name);

	return min_u64(own, read_number(bus_id, "..", name) ?: own);
}

uint32_t link_from_sysfs(const char *bus_id)
{
	unsigned long gigatransfers = read_limit(bus_id, "max_link_speed");
	unsigned long width = read_limit(bus_id, "max_link_width");

	/* An emulated device has all ones there. */
	return width > 32 ? 0 : link_from_gbytes((double)gigatransfers * width / 8);
}
