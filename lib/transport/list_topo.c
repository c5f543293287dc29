// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The topology of a device list, for a program that has no context. nearness.c has a context's. */
#include <stdlib.h>

#include "topo/topo.h"
#include "util/log.h"
#include "util/settings.h"
#include "util/sized.h"
#include "verbs/loader.h"

static int create_for_list(struct topo_source *source, const struct shunt_device_list *list,
			   struct shunt_topo **topo)
{
	const struct shunt_device_info **devices;
	int error;

	while (shunt_device_list_get(list, source->nr_devices))
		source->nr_devices++;
	devices = calloc(source->nr_devices + 1, sizeof(void *));
	if (!devices)
		return fail(-ENOMEM, "no memory for the topology");
	for (int i = 0; i < source->nr_devices; i++)
		devices[i] = shunt_device_list_get(list, i);
	source->devices = devices;
	source->nics = device_list_settings(list)->nics;
	error = topo_create(source, topo);
	source->devices = NULL;
	free(devices);
	return error;
}

int shunt_topo_create(const struct shunt_topo_attr *given, struct shunt_topo **topo)
{
	struct shunt_device_list *own_list = NULL;
	struct shunt_topo_attr attr;
	struct topo_source source;
	int error = log_configure() ?: sized_read(&attr, given, shunt_topo_attr);

	if (error)
		return error;
	if (!topo)
		return fail(-EINVAL, "the place for the new topology is NULL");
	if (attr.flags & ~(SHUNT_TOPO_OFFLINE | SHUNT_TOPO_DRIVEN_ONLY))
		return fail(-EINVAL, "the topology's flags, %#x, include unknown ones", attr.flags);
	source = (struct topo_source){
		.flags = attr.flags,
		.file = setting_or_field("SHUNT_TOPO_FILE", attr.file),
		.map = setting_or_field("SHUNT_TOPO_MAP", attr.map),
	};
	if (attr.flags & SHUNT_TOPO_OFFLINE)
		return source.file[0] ? topo_create(&source, topo) :
					fail(-EINVAL, "an offline topology needs a file");
	if (!attr.devices)
		error = shunt_device_list_create(NULL, &own_list);
	if (!error)
		error = create_for_list(&source, attr.devices ?: own_list, topo);
	shunt_device_list_destroy(own_list);
	return error;
}
