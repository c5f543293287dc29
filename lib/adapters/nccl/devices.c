// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * NCCL's devices, which are Shunt's NIC groups, and which of them take GPU memory.
 *
 * A CUDA call can block until NCCL's kernel ends, and that kernel waits for us. So GPU memory is
 * offered only through a context of nothing but NICs that reach it, where no copy can be needed.
 */
#include <dlfcn.h>
#include <sched.h>
#include <shunt/topo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#define MAX_CONNECTIONS 65536
#define PROBE_BYTES 65536
/* By default there is a pair of copying threads for so many CPUs, up to a limit. */
#define CPUS_PER_LANE 4
#define MAX_DEFAULT_LANES 2

static nccl_result choose_threads(unsigned int *count)
{
	const char *text = getenv("SHUNT_NCCL_THREADS");
	cpu_set_t cpus;
	char *end;

	if (text && *text) {
		unsigned long wanted = strtoul(text, &end, 10);

		if (*end || wanted > MAX_LANES)
			return fail(-EINVAL, "SHUNT_NCCL_THREADS is '%s'; it must be from 0 to %d",
				    text, MAX_LANES);
		*count = wanted;
		return NCCL_OK;
	}
	/* It fails only if there are more than a set holds. */
	*count = sched_getaffinity(0, sizeof(cpus), &cpus) ? MAX_DEFAULT_LANES :
							     CPU_COUNT(&cpus) / CPUS_PER_LANE;
	if (*count > MAX_DEFAULT_LANES)
		*count = MAX_DEFAULT_LANES;
	return NCCL_OK;
}

static const struct shunt_device_info *find_info(const char *name)
{
	const struct shunt_device_info *info;

	for (int i = 0; (info = shunt_device_list_get(net.list, i)); i++)
		if (!strcmp(info->name, name))
			break;
	return info;
}

bool device_is_software(const char *name)
{
	const struct shunt_device_info *info = find_info(name);

	return info && info->caps & (SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_SAME_HOST);
}

static bool takes_gpu_memory(const struct shunt_device_info *info)
{
	return info && info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE;
}

/* NCCL has made its GPU current before it calls us. */
static int current_gpu(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	int (*ask)(int *gpu) = driver ? dlsym(driver, "cuCtxGetDevice") : NULL;
	int gpu = 0;

	if (ask && ask(&gpu))
		gpu = 0;
	if (driver)
		dlclose(driver);
	return gpu;
}

/* Only trying tells whether the GPU's driver and the NICs' work together. */
static int try_gpu_memory(struct shunt_context *context)
{
	struct shunt_alloc_attr attr = { sizeof(attr), SHUNT_MEMORY_DEVICE, current_gpu(), 0 };
	struct shunt_registration *registration;
	void *memory = NULL;
	int error = shunt_alloc(context, PROBE_BYTES, &attr, &memory) ?:
			    shunt_register(context, memory, PROBE_BYTES, NULL, &registration);

	if (error && memory)
		warn("GPUDirect does not work, so NCCL will use host buffers (SHUNT_GPU=off asks for that): %s",
		     shunt_last_error());
	else if (error)
		inform("GPU memory is not offered: %s", shunt_last_error());
	else
		shunt_deregister(context, registration);
	shunt_free(context, memory);
	return error;
}

static void open_context_for_gpus(void)
{
	const struct shunt_device_info *info;
	char plugins[256] = "";
	struct shunt_context_attr attr = { .size = sizeof(attr), .plugins = plugins };

	for (int i = 0; (info = shunt_device_list_get(net.list, i)); i++) {
		size_t used = strlen(plugins);

		if (takes_gpu_memory(info) && !strstr(plugins, info->plugin))
			snprintf(plugins + used, sizeof(plugins) - used, "%s%s", used ? "," : "",
				 info->plugin);
	}
	if (!plugins[0])
		return;
	if (shunt_context_create(&attr, &net.for_gpus)) {
		inform("GPU memory is not offered: %s", shunt_last_error());
	} else if (try_gpu_memory(net.for_gpus)) {
		shunt_context_destroy(net.for_gpus);
		net.for_gpus = NULL;
	}
}

/* The number in net.for_gpus of the group that has these devices, if they all take GPU memory. */
static int find_direct_group(const char *devices)
{
	const struct shunt_topo_group *group;
	const struct shunt_topo_nic *nic;
	const struct shunt_topo *topo;
	int index = 0;

	if (!net.for_gpus || shunt_context_topo(net.for_gpus, &topo))
		return -1;
	while ((group = shunt_topo_group_get(topo, index)) && strcmp(group->devices, devices) != 0)
		index++;
	for (int i = 0; (nic = shunt_topo_nic_get(topo, i)); i++)
		if (nic->group == index && !takes_gpu_memory(find_info(nic->device)))
			return -1;
	return group ? index : -1;
}

static void describe_group(struct device *device, const struct shunt_topo_group *group, int index)
{
	int direct = find_direct_group(group->devices);

	device->name = strdup(group->devices);
	device->pci_path = group->pci_path[0] ? group->pci_path : NULL;
	device->speed_mbps = group->speed_mbps;
	if (direct >= 0) {
		device->is_direct = true;
		device->context = net.for_gpus;
		device->nr_lanes = 1;
		index = direct;
	}
	snprintf(device->nic_group, sizeof(device->nic_group), "%d", index);
}

/* With no group, one device stands for the plug-ins that stay on the host. */
static nccl_result list_devices(const struct shunt_topo *topo, unsigned int nr_threads)
{
	int count = 1;

	while (shunt_topo_group_get(topo, count))
		count++;
	net.devices = calloc(count, sizeof(*net.devices));
	if (!net.devices)
		return fail(-ENOMEM, "no memory for %d devices", count);
	for (int i = 0; i < count; i++) {
		const struct shunt_topo_group *group = shunt_topo_group_get(topo, i);
		struct device *device = &net.devices[net.nr_devices++];

		device->context = net.for_host;
		device->nr_lanes = nr_threads ?: 1;
		if (group)
			describe_group(device, group, i);
		else
			device->name = strdup(shunt_device_list_get(net.list, 0)->name);
		if (!device->name)
			return fail(-ENOMEM, "no memory for a device's name");
		inform("device %d is %s: %d Mb/s, %s", i, device->name, device->speed_mbps,
		       device->is_direct ? "host and GPU memory" : "host memory");
	}
	return NCCL_OK;
}

nccl_result devices_open(void)
{
	struct shunt_context_attr attr = { .size = sizeof(attr), .flags = SHUNT_CONTEXT_NO_GPU };
	const struct shunt_topo *topo;
	unsigned int nr_threads = 0;
	nccl_result result = choose_threads(&nr_threads);
	int error;

	if (result)
		return result;
	error = shunt_context_create(&attr, &net.for_host);
	error = error ?: shunt_device_list_create(NULL, &net.list);
	error = error ?: shunt_context_topo(net.for_host, &topo);
	if (error) {
		result = fail(error, "cannot start: %s", shunt_last_error());
	} else {
		inform("Shunt %s, with %u copying threads each way", shunt_version(), nr_threads);
		net.threads_copy = nr_threads;
		open_context_for_gpus();
		result = list_devices(topo, nr_threads);
	}
	if (result)
		devices_close();
	return result;
}

void devices_close(void)
{
	while (net.nr_devices)
		free(net.devices[--net.nr_devices].name);
	free(net.devices);
	shunt_context_destroy(net.for_gpus);
	shunt_context_destroy(net.for_host);
	shunt_device_list_destroy(net.list);
	net.devices = NULL;
	net.for_gpus = net.for_host = NULL;
	net.list = NULL;
}

nccl_result devices_count(int *count)
{
	*count = net.nr_devices;
	return NCCL_OK;
}

nccl_result device_find(int index, struct device **device)
{
	if (index < 0 || index >= net.nr_devices) {
		warn("there is no device %d among the %d", index, net.nr_devices);
		return NCCL_INVALID_ARGUMENT;
	}
	*device = &net.devices[index];
	return NCCL_OK;
}

nccl_result device_describe(int index, struct nccl_properties_v10 *properties)
{
	struct device *device;
	nccl_result result = device_find(index, &device);

	if (result)
		return result;
	*properties = (struct nccl_properties_v10){
		.name = device->name,
		.pci_path = device->pci_path,
		.chip = index,
		.memory_kinds = NCCL_MEMORY_HOST | (device->is_direct ? NCCL_MEMORY_GPU : 0),
		.speed_mbps = device->speed_mbps,
		.max_connections = MAX_CONNECTIONS,
		.max_buffers = 1,
		.nr_parts = 1,
		.parts = { index },
		.max_send_bytes = MAX_MESSAGE_BYTES,
		.max_collective_bytes = MAX_MESSAGE_BYTES,
	};
	return NCCL_OK;
}
