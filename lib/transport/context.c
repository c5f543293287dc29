// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Contexts: settings, devices and allocations. */
#include "transport/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hca/common/wr_messages.h"
#include "transport/nearness.h"
#include "transport/worker.h"
#include "util/settings.h"
#include "util/sized.h"
#include "util/trace.h"
#include "verbs/loader.h"

#define DEFAULT_UNEXPECTED_BYTES (64 * MIB)

static int read_settings(struct shunt_context *context, const struct shunt_context_attr *attr)
{
	const char *secret_file = setting_text("SHUNT_SECRET_FILE");
	int gpu, strict, error = 0;

	if (attr->flags & ~(SHUNT_CONTEXT_NO_GPU | SHUNT_CONTEXT_STRICT))
		return fail(-EINVAL, "the context's flags, %#x, include unknown ones", attr->flags);
	gpu = attr->flags & SHUNT_CONTEXT_NO_GPU ? 0 : setting_switch("SHUNT_GPU", true);
	if (gpu < 0)
		return gpu;
	strict = attr->flags & SHUNT_CONTEXT_STRICT ? 1 : setting_switch("SHUNT_STRICT", false);
	if (strict < 0)
		return strict;
	if (attr->reserved)
		return fail(-EINVAL, "the reserved field of struct shunt_context_attr is not 0");
	context->secret_file = secret_file ? strdup(secret_file) : NULL;
	if (secret_file && !context->secret_file)
		return fail(-ENOMEM, "no memory for a context");
	context->no_gpu = !gpu;
	context->strict = strict;

	context->unexpected_bytes = attr->unexpected_bytes ?: DEFAULT_UNEXPECTED_BYTES;
	if (!attr->unexpected_bytes)
		error = setting_bytes("SHUNT_UNEXPECTED_BYTES", &context->unexpected_bytes);
	if (!error && (context->unexpected_bytes < MIN_UNEXPECTED_BYTES ||
		       context->unexpected_bytes > MAX_UNEXPECTED_BYTES))
		return fail(-EINVAL, "%s is %llu; it must be from 64K to 1024G",
			    attr->unexpected_bytes ? "unexpected_bytes" : "SHUNT_UNEXPECTED_BYTES",
			    (unsigned long long)context->unexpected_bytes);
	return error;
}

static bool evict_registrations(void *context)
{
	return registry_evict(context);
}

static int open_for_messages(struct shunt_context *context, struct device *device)
{
	const struct shunt_plugin *native = device->plugin;

	if (native->messages) {
		device->caps = device->info->caps;
		return native->open(device->info, &device->hca);
	}
	device->plugin = &wr_messages;
	device->caps = wr_messages_caps(device->info);
	return wr_messages_open(native, device->info,
				(struct wr_reclaimer){ evict_registrations, context },
				&device->hca);
}

static int open_device(struct shunt_context *context, struct device *device)
{
	int error;

	if (!(device->info->caps & SHUNT_CAP_CONNECTS))
		return fail(-ENOTSUP, "it carries no messages between processes");
	error = open_for_messages(context, device);
	if (error || !(device->caps & (SHUNT_CAP_KEYED_COPY | SHUNT_CAP_ASYNC_READ)))
		return error;
	error = device->plugin->pd_create(device->hca, &device->pd);
	if (error)
		device->plugin->close(device->hca);
	return error;
}

static void note_reason(char *reasons, const char *name, const char *why)
{
	size_t used = strlen(reasons);

	snprintf(reasons + used, ERROR_TEXT_BYTES - used, "; %s: %s", name, why);
}

static int open_devices(struct shunt_context *context)
{
	const struct shunt_device_info *info;
	char reasons[ERROR_TEXT_BYTES] = "";

	for (int i = 0; (info = shunt_device_list_get(context->list, i)); i++) {
		struct device device = { .info = info,
					 .plugin = device_list_plugin(context->list, i) };
		int error = context->nr_devices < MAX_PORTS ?
				    open_device(context, &device) :
				    fail(-ENOSPC, "a context takes only %d devices", MAX_PORTS);

		if (error) {
			log_info("the transport leaves out %s: %s", info->name, shunt_last_error());
			note_reason(reasons, info->name, shunt_last_error());
		} else {
			device_list_note_fallback(context->list, i, device.plugin, device.hca);
			context->devices[context->nr_devices++] = device;
		}
	}
	if (context->nr_devices)
		return 0;
	device_list_append_skipped(context->list, reasons, sizeof(reasons));
	return fail(-ENODEV, "there is no device to use (see shunt_devinfo)%s", reasons);
}

static void find_interfaces(struct shunt_context *context)
{
	bool any_leaves_host = false;
	int found;

	for (int i = 0; i < context->nr_devices; i++)
		any_leaves_host |= !(context->devices[i].caps & SHUNT_CAP_SAME_HOST);
	if (!any_leaves_host)
		return;
	found = inet_interfaces(context->settings, context->interfaces, MAX_INTERFACES);
	if (found < 0)
		log_warn("other hosts cannot connect to this one: %s", shunt_last_error());
	else
		context->nr_interfaces = found;
	context->lacks_interface = !found && context->settings->nics[0];
}

static int find_devices(struct shunt_context *context, const struct shunt_context_attr *attr)
{
	struct shunt_device_list_attr list_attr = {
		.size = sizeof(list_attr),
		.plugins = attr->plugins,
		.plugin_path = attr->plugin_path,
		.socket_dir = attr->socket_dir,
		.nics = attr->nics,
		.ports = attr->ports,
		.rdma = attr->rdma,
		.peer_timeout_s = attr->peer_timeout_s,
	};
	int error = shunt_device_list_create(&list_attr, &context->list);

	if (error)
		return error;
	context->settings = device_list_settings(context->list);
	error = open_devices(context);
	if (error)
		shunt_device_list_destroy(context->list);
	else
		find_interfaces(context);
	return error;
}

int shunt_context_create(const struct shunt_context_attr *given, struct shunt_context **created)
{
	struct shunt_context_attr attr;
	struct shunt_context *context;
	int error;

	if (!created)
		return fail(-EINVAL, "the place for the new context is NULL");
	error = sized_read(&attr, given, shunt_context_attr);
	if (error)
		return error;
	context = calloc(1, sizeof(*context));
	if (!context)
		return fail(-ENOMEM, "no memory for a context");
	error = read_settings(context, &attr) ?: trace_attach();
	if (!error) {
		error = find_devices(context, &attr);
		if (error)
			trace_detach();
	}
	if (error) {
		free(context->secret_file);
		free(context);
		return error;
	}
	context->generation = fork_generation;
	pthread_mutex_init(&context->workers_lock, NULL);
	list_init(&context->workers);
	memory_attach();
	error = registry_init(&context->registry) ?: hash_init(&context->holds);
	error = error ?: nearness_attach_context(context, &attr);
	if (error)
		shunt_context_destroy(context);
	else
		*created = context;
	return error;
}

void shunt_context_destroy(struct shunt_context *context)
{
	struct shunt_worker *worker, *next;

	if (!context || context->generation != fork_generation)
		return;
	list_for_each_entry_safe(worker, next, &context->workers, node)
		shunt_worker_destroy(worker);
	registry_destroy(context);
	hash_destroy(&context->holds);
	memory_free_all(context);
	nearness_detach_context(context);
	for (int i = 0; i < context->nr_devices; i++) {
		struct device *device = &context->devices[i];

		if (device->pd)
			device->plugin->pd_destroy(device->pd);
		device->plugin->close(device->hca);
	}
	shunt_device_list_destroy(context->list);
	memory_detach();
	trace_detach();
	pthread_mutex_destroy(&context->workers_lock);
	free(context->secret_file);
	free(context);
}

int context_check(const struct shunt_context *context)
{
	if (!context)
		return fail(-EINVAL, "the context is NULL");
	return context->generation == fork_generation ? 0 : fail_inherited();
}

static int refuse_gpu(void)
{
	return fail(
		-ENOTSUP,
		"this is GPU memory, but SHUNT_GPU=off or SHUNT_CONTEXT_NO_GPU has switched GPU support off");
}

int context_classify(const struct shunt_context *context, const void *buffer, size_t length,
		     struct memory_place *place)
{
	int error;

	*place = (struct memory_place){ .kind = SHUNT_MEMORY_HOST };
	if (!length || !memory_may_be_gpu(buffer))
		return 0;
	error = memory_classify(buffer, length, place);
	if (!error && context->no_gpu && memory_on_gpu(place))
		return refuse_gpu();
	return error;
}

int shunt_alloc(struct shunt_context *context, size_t length, const struct shunt_alloc_attr *given,
		void **buffer)
{
	struct shunt_alloc_attr attr;
	int error = context_check(context) ?: sized_read(&attr, given, shunt_alloc_attr);

	if (error)
		return error;
	if (!buffer)
		return fail(-EINVAL, "the place for the new buffer is NULL");
	if (attr.reserved)
		return fail(-EINVAL, "the reserved field of struct shunt_alloc_attr is not 0");
	if (attr.memory != SHUNT_MEMORY_HOST && attr.memory != SHUNT_MEMORY_DEVICE)
		return fail(
			-EINVAL,
			"cannot allocate memory of kind %u; ask for SHUNT_MEMORY_HOST or SHUNT_MEMORY_DEVICE",
			attr.memory);
	if (attr.memory == SHUNT_MEMORY_DEVICE && context->no_gpu)
		return refuse_gpu();
	error = memory_alloc(context, attr.memory, attr.gpu, length ?: 1, buffer);
	if (!error && attr.memory == SHUNT_MEMORY_HOST)
		registry_add_allocation(context, *buffer, length);
	return error;
}

void context_hold(struct shunt_context *context, struct allocation_hold *hold)
{
	pthread_mutex_lock(&context->workers_lock);
	hash_add(&context->holds, &hold->node, (uintptr_t)hold->base);
	pthread_mutex_unlock(&context->workers_lock);
}

void context_release(struct shunt_context *context, struct allocation_hold *hold)
{
	pthread_mutex_lock(&context->workers_lock);
	hash_del(&context->holds, &hold->node);
	pthread_mutex_unlock(&context->workers_lock);
}

static bool is_held(struct shunt_context *context, const void *base)
{
	bool found;

	pthread_mutex_lock(&context->workers_lock);
	found = hash_find(&context->holds, (uintptr_t)base);
	pthread_mutex_unlock(&context->workers_lock);
	return found;
}

int shunt_free(struct shunt_context *context, void *buffer)
{
	int error = context_check(context);

	if (error || !buffer)
		return error;
	if (is_held(context, buffer))
		return fail(-EBUSY, "a window is open on the memory at %p; destroy it first",
			    buffer);
	registry_remove_allocation(context, buffer);
	return memory_free(context, buffer);
}
