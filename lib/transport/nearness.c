// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How near each device is to a worker, or to a buffer's GPU. */
#include "transport/nearness.h"

#include <string.h>

#include "transport/worker.h"

/* A virtual interface is farther than any NIC on the PCI bus. */
unsigned int device_distance(const struct shunt_worker *worker, const struct device *device,
			     int gpu)
{
	const struct shunt_context *context = worker->context;
	bool has_pci = false;

	if (device->caps & SHUNT_CAP_SAME_HOST || !strcmp(device->info->interface, "lo"))
		return 0;
	for (int i = 0; i < context->nr_devices; i++)
		has_pci |= context->devices[i].info->bus_id[0];
	return has_pci && !device->info->bus_id[0];
}
