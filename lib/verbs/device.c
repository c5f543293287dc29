// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Opening devices, and their ports and protection domains. */
#include <stdlib.h>
#include <string.h>

#include "hca/common/soft_verbs.h"
#include "memory/memory.h"
#include "util/sized.h"
#include "verbs/loader.h"
#include "verbs/objects.h"

static int find_device(const struct shunt_device_list *list, const char *name)
{
	const struct shunt_device_info *info;
	char others[ERROR_TEXT_BYTES];

	for (int i = 0; (info = shunt_device_list_get(list, i)); i++)
		if (name ? !strcmp(info->name, name) : !!(info->caps & SHUNT_CAP_CONNECTS))
			return i;
	device_list_explain(list, others, sizeof(others));
	if (name)
		return fail(-ENODEV, "no device is called '%.64s'; %s", name, others);
	return fail(-ENODEV, "no device can connect; %s", others);
}

static int open_listed(struct shunt_device_list *list, const char *name, uint32_t flags,
		       struct shunt_device **result)
{
	int index = find_device(list, name), error;
	const struct shunt_plugin *plugin;
	struct shunt_device *device;

	if (index < 0)
		return index;
	device = calloc(1, sizeof(*device));
	if (!device)
		return fail(-ENOMEM, "no memory for a device");
	device->info = shunt_device_list_get(list, index);
	plugin = device_list_plugin(list, index);
	error = plugin->work ? plugin->open(device->info, &device->hca) :
			       soft_verbs_open(plugin, device->info, &device->hca);
	if (error) {
		error_set(error, "cannot open %s: %s", device->info->name, shunt_last_error());
		free(device);
		return error;
	}
	device->plugin = plugin->work ? plugin : &soft_verbs;
	device->shown = *device->info;
	device_info_note_fallback(&device->shown, device->plugin, device->hca);
	device->work = *device->plugin->work;
	device->generation = fork_generation;
	device->has_lock = !(flags & SHUNT_DEVICE_NO_LOCK);
	device->list = list;
	device_list_hold(list);
	memory_attach();
	log_info("opened device %s, with %s", device->info->name,
		 plugin->work ? "its plug-in's own verbs" : "software verbs over its messages");
	*result = device;
	return 0;
}

int shunt_device_open(struct shunt_device_list *list, const char *name,
		      const struct shunt_device_attr *user_attr, struct shunt_device **device)
{
	struct shunt_device_list *own_list = NULL;
	struct shunt_device_attr attr;
	int error;

	if (!device)
		return fail_null("the place for the device");
	error = sized_read(&attr, user_attr, shunt_device_attr);
	if (error)
		return error;
	if (attr.flags & ~SHUNT_DEVICE_NO_LOCK)
		return fail(-EINVAL, "the device flags %#x are unknown",
			    attr.flags & ~SHUNT_DEVICE_NO_LOCK);
	if (!list)
		error = shunt_device_list_create(NULL, &own_list);
	if (!error)
		error = open_listed(list ? list : own_list, name, attr.flags, device);
	shunt_device_list_destroy(own_list);
	return error;
}

int shunt_device_close(struct shunt_device *device)
{
	int error;

	if (!device)
		return 0;
	error = device_enter(device);
	if (error)
		return error;
	if (device->users)
		return device_leave(
			device, fail(-EBUSY, "the device still has %u PDs and CQs", device->users));
	device->plugin->close(device->hca);
	device_leave(device, 0);
	memory_detach();
	shunt_device_list_destroy(device->list);
	free(device);
	return 0;
}

const struct shunt_device_info *shunt_device_query(const struct shunt_device *device)
{
	return device ? &device->shown : NULL;
}

int device_fit(const struct shunt_device *device, const char *field, uint32_t *value,
	       uint32_t fallback, uint32_t limit)
{
	if (!*value)
		*value = min_u64(fallback, limit);
	if (*value <= limit)
		return 0;
	return fail(-EINVAL, "%s is %u, and the limit of device %s is %u", field, *value,
		    device->info->name, limit);
}

int shunt_port_query(struct shunt_device *device, uint32_t port, struct shunt_port_info *result)
{
	struct shunt_port_info info = { .size = sizeof(info), .state = SHUNT_PORT_ACTIVE };
	int error = device ? device_enter(device) : fail_null("device");

	if (error)
		return error;
	info.speed_mbps = device->info->speed_mbps;
	error = device_fit(device, "the port", &port, 0, device->info->ports - 1);
	if (!error && device->work.port_query)
		error = device->work.port_query(device->hca, port, &info);
	if (!error)
		error = sized_write(result, &info, shunt_port_info);
	return device_leave(device, error);
}

int shunt_pd_create(struct shunt_device *device, struct shunt_pd **result)
{
	struct shunt_pd *pd;
	int error;

	if (!device || !result)
		return fail_null("the device, or the place for the PD,");
	error = device_enter(device);
	if (error)
		return error;
	pd = calloc(1, sizeof(*pd));
	error = pd ? device->plugin->pd_create(device->hca, &pd->hca) :
		     fail(-ENOMEM, "no memory for a PD");
	if (error) {
		free(pd);
		return device_leave(device, error);
	}
	pd->device = device;
	device->users++;
	*result = pd;
	return device_leave(device, 0);
}

int shunt_pd_destroy(struct shunt_pd *pd)
{
	struct shunt_device *device;
	int error;

	if (!pd)
		return 0;
	device = pd->device;
	error = device_enter(device);
	if (error)
		return error;
	if (pd->users)
		return device_leave(
			device, fail(-EBUSY, "the PD still has %u MRs, QPs and SRQs", pd->users));
	device->plugin->pd_destroy(pd->hca);
	device->users--;
	free(pd);
	return device_leave(device, 0);
}
