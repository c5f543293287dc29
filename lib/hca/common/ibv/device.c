// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding, describing and opening the ports of libibverbs' devices, and reading their events. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "hca/common/ibv/nic.h"

#define MAX_INLINE 256
#define MIN_INLINE 16

const struct shunt_services *services;
static char sysfs[PATH_MAX];

int nic_load(const struct shunt_services *table)
{
	services = table;
	/* As libibverbs does. */
	if (!*sysfs)
		snprintf(sysfs, sizeof(sysfs), "%s", secure_getenv("SYSFS_PATH") ?: "/sys");
	return 0;
}

bool nic_sysfs_has(const char *path)
{
	char whole[2 * PATH_MAX];

	snprintf(whole, sizeof(whole), "%s/%s", sysfs, path);
	return !access(whole, F_OK);
}

/* Asks sysfs, because opening a device is slow. */
static bool has_port(const struct ibv_device *device, int number)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/ports/%d", device->ibdev_path, number);
	return number == 1 || !access(path, F_OK);
}

static void name_port(const struct ibv_device *device, int number, char name[SHUNT_NAME_MAX])
{
	if (number == 1)
		snprintf(name, SHUNT_NAME_MAX, "%.*s", SHUNT_NAME_MAX - 1, device->name);
	else
		snprintf(name, SHUNT_NAME_MAX, "%.*s:%hhu", SHUNT_NAME_MAX - 5, device->name,
			 (uint8_t)number);
}

/* Finds the port called `name`, or if that is empty, fills it in for the port at `index`. */
static struct ibv_device *find_port(struct ibv_device **devices, int index,
				    char name[SHUNT_NAME_MAX], uint8_t *port_number)
{
	char found[SHUNT_NAME_MAX];

	for (; *devices; devices++) {
		for (int number = 1; number < UINT8_MAX && has_port(*devices, number); number++) {
			name_port(*devices, number, found);
			if (*name ? strcmp(name, found) != 0 : index--)
				continue;
			memcpy(name, found, sizeof(found));
			*port_number = number;
			return *devices;
		}
	}
	return NULL;
}

static int open_device(struct ibv_device *device, struct nic *nic)
{
	const char *name = nic->info->name;
	int error;

	if (device->transport_type != IBV_TRANSPORT_IB)
		return nic_fail(-ENXIO, "%s is neither InfiniBand nor RoCE", name);
	error = ib_port_init(&nic->port, &nic_port_ops, nic->info);
	if (error)
		return error;
	nic->context = nic_context_open(device);
	if (!nic->context) {
		error = nic_errno();
		return nic_fail(-ENXIO, "cannot open /dev/infiniband/%s for %s: %s",
				device->dev_name, name, strerror(-error));
	}
	nic->port_is_stale = true;
	error = ibv_query_device(nic->context, &nic->attr);
	error = error ? nic_fail(-EIO, "cannot query %s: %s", name, strerror(error)) :
			nic_refresh_port(nic);
	if (error)
		nic_close(nic);
	return error;
}

static int open_port(int index, char name[SHUNT_NAME_MAX], struct nic *nic)
{
	struct ibv_device **devices, *device;
	int error;

	/* Starting libibverbs can print a warning about RLIMIT_MEMLOCK, even with no device. */
	if (!nic_sysfs_has("class/infiniband_verbs"))
		return nic_fail(-ENODEV,
				"this host has no RDMA device, or ib_uverbs is not loaded");
	/* It would warn of a low limit too, even in a job that uses only shared memory. */
	error = nic_check_memlock();
	if (error)
		return error;
	devices = ibv_get_device_list(NULL);
	if (!devices) {
		error = nic_errno();
		return nic_fail(-ENODEV, "libibverbs cannot list devices: %s", strerror(-error));
	}
	device = find_port(devices, index, name, &nic->port_number);
	error = device ?
			open_device(device, nic) :
			nic_fail(-ENODEV, "libibverbs finds no RDMA device; one needs its provider "
					  "(ibverbs-providers) and its node in /dev/infiniband");
	ibv_free_device_list(devices);
	return error;
}

int nic_open(const struct shunt_device_info *info, struct nic *nic)
{
	char name[SHUNT_NAME_MAX];
	int error;

	memcpy(name, info->name, sizeof(name));
	nic->info = info;
	error = open_port(0, name, nic);
	if (!error && ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		services->log(SHUNT_LOG_INFO,
			      "this kernel may not keep pinned pages with the parent of a fork(); "
			      "a program that forks should set RDMAV_FORK_SAFE=1");
	return error;
}

void nic_close(struct nic *nic)
{
	nic_context_close(nic->context);
}

static void find_bus_id(const struct ibv_device *device, char bus_id[SHUNT_NAME_MAX])
{
	char path[PATH_MAX], target[PATH_MAX];

	snprintf(path, sizeof(path), "%s/device", device->ibdev_path);
	if (!realpath(path, target))
		return;
	/* A sub-function lies below its PCI function. */
	for (char *last; (last = strrchr(target, '/')); *last = 0) {
		int end = 0;

		if (sscanf(last, "/%*[0-9a-f]:%*2[0-9a-f]:%*2[0-9a-f].%*1[0-7]%n", &end) == EOF)
			continue;
		if (end && !last[end]) {
			snprintf(bus_id, SHUNT_NAME_MAX, "%.*s", SHUNT_NAME_MAX - 1, last + 1);
			return;
		}
	}
}

/* No call tells how much inline data a QP takes, or whether the device has reliable QPs at all. */
static int probe_inline(struct ibv_pd *pd, struct shunt_device_info *info)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
	int error;

	if (!cq)
		return nic_fail_pinning(nic_errno(), "create a CQ", 0);
	for (uint32_t bytes = MAX_INLINE;; bytes = bytes > MIN_INLINE ? bytes / 2 : 0) {
		struct ibv_qp_init_attr attr = { .send_cq = cq,
						 .recv_cq = cq,
						 .cap = { 1, 1, 1, 1, bytes },
						 .qp_type = IBV_QPT_RC };
		struct ibv_qp *qp = ibv_create_qp(pd, &attr);

		error = qp ? -ibv_destroy_qp(qp) : nic_errno();
		info->max_inline = bytes;
		if (qp || !bytes)
			break;
	}
	ibv_destroy_cq(cq);
	return error ? nic_fail_pinning(error, "create a reliable QP", 0) : 0;
}

static int describe(struct nic *nic, struct shunt_device_info *info)
{
	const struct ibv_device_attr *attr = &nic->attr;
	struct ibv_pd *pd = ibv_alloc_pd(nic->context);
	int error;

	if (!pd)
		return nic_fail_pinning(nic_errno(), "create a PD", 0);
	info->caps = SHUNT_CAP_CONNECTS | SHUNT_CAP_ORDERED | SHUNT_CAP_PINS |
		     SHUNT_CAP_SILENT_DEATH | (attr->atomic_cap ? SHUNT_CAP_ATOMICS : 0);
	strcpy(info->wire, "ibverbs");
	info->max_qp_depth = attr->max_qp_wr;
	info->max_cq_depth = attr->max_cqe;
	info->max_sge = min_u64(min_u64(attr->max_sge, attr->max_sge_rd ?: 1), NIC_MAX_SGE);
	info->memory_kinds = nic_memory_kinds(pd);
	if (info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE)
		info->caps |= SHUNT_CAP_GPU_FLUSH;
	find_bus_id(nic->context->device, info->bus_id);
	ib_port_describe(&nic->port, info);
	error = probe_inline(pd, info);
	ibv_dealloc_pd(pd);
	return error ? nic_fail(error, "%s: %s", info->name, services->last_error()) : 0;
}

int nic_query(int index, struct shunt_device_info *info, int (*check)(const struct nic *nic))
{
	struct nic nic = { .info = info };
	int error = open_port(index, info->name, &nic);

	if (!error) {
		error = (check ? check(&nic) : 0) ?: describe(&nic, info);
		nic_close(&nic);
	}
	/* However many ports are unusable, the search goes on. */
	return error && info->name[0] ? -ENXIO : error;
}

static bool is_port_event(enum ibv_event_type type)
{
	return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR ||
	       type == IBV_EVENT_LID_CHANGE || type == IBV_EVENT_PKEY_CHANGE ||
	       type == IBV_EVENT_GID_CHANGE || type == IBV_EVENT_SM_CHANGE ||
	       type == IBV_EVENT_CLIENT_REREGISTER;
}

void nic_read_events(struct nic *nic, void (*handle)(struct nic *, const struct ibv_async_event *))
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(nic->context, &event)) {
		if (!is_port_event(event.event_type)) {
			handle(nic, &event);
		} else if (event.element.port_num == nic->port_number) {
			services->log(event.event_type == IBV_EVENT_PORT_ERR ? SHUNT_LOG_WARN :
									       SHUNT_LOG_INFO,
				      "%s reports: %s", nic->info->name,
				      ibv_event_type_str(event.event_type));
			nic->port_is_stale = true;
		}
		ibv_ack_async_event(&event);
	}
}
