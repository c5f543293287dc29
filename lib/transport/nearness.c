// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How near each device is to a worker, or to a buffer's GPU. */
#include "transport/nearness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "topo/topo.h"
#include "transport/worker.h"
#include "util/settings.h"

#define MAX_GPUS 256

struct distances {
	/* Its release publishes the rest. */
	bool is_filled;
	/* The topology lacks the GPU, so the worker's own distances apply. */
	bool is_unknown;
	uint8_t to_device[MAX_PORTS];
};

struct context_nearness {
	/* Whether distances need the topology: there is a file, or more than one PCI NIC. */
	bool has_choice;
	bool has_pci_nic;
	/* SHUNT_NIC_GROUP, which workers may not read for themselves; longer is wrong anyway. */
	char nic_group[80];
	/* Held to write the rest. */
	pthread_mutex_t lock;
	struct shunt_topo *topo;
	struct distances from_gpu[MAX_GPUS];
};

enum preference {
	PREFERS_CPUS,
	PREFERS_GPU,
	/* These two hold for buffers on any GPU as well. */
	PREFERS_GROUP,
	PREFERS_ALL,
};

struct worker_nearness {
	enum preference preference;
	/* Of the GPU or group. */
	int number;
	/* Of the thread that created the worker. */
	cpu_set_t cpus;
	struct distances own;
};

static int read_topo(const struct shunt_context *context, const char *file, const char *map)
{
	const struct shunt_device_info *devices[MAX_PORTS];
	const struct topo_source source = {
		.flags = SHUNT_TOPO_DRIVEN_ONLY,
		.file = file,
		.map = map,
		.nics = context->settings->nics,
		.devices = devices,
		.nr_devices = context->nr_devices,
	};

	for (int i = 0; i < context->nr_devices; i++)
		devices[i] = context->devices[i].info;
	return topo_create(&source, &context->nearness->topo);
}

int nearness_attach_context(struct shunt_context *context, const struct shunt_context_attr *attr)
{
	const char *file = setting_or_field("SHUNT_TOPO_FILE", attr->topo_file);
	const char *map = setting_or_field("SHUNT_TOPO_MAP", attr->topo_map), *first = NULL;
	struct context_nearness *nearness = calloc(1, sizeof(*nearness));

	if (!nearness)
		return fail(-ENOMEM, "no memory for a context");
	pthread_mutex_init(&nearness->lock, NULL);
	snprintf(nearness->nic_group, sizeof(nearness->nic_group), "%s",
		 setting_or_field("SHUNT_NIC_GROUP", NULL));
	context->nearness = nearness;
	for (int i = 0; i < context->nr_devices; i++) {
		const struct shunt_device_info *info = context->devices[i].info;

		if (!topo_is_network(info) || !info->bus_id[0])
			continue;
		first = first ?: info->bus_id;
		nearness->has_pci_nic = true;
		nearness->has_choice |= strcmp(first, info->bus_id) != 0;
	}
	if (!*file && !*map)
		return 0;
	if (read_topo(context, file, map))
		log_warn("NICs are chosen by this machine's own topology, because: %s",
			 shunt_last_error());
	else
		nearness->has_choice = true;
	return 0;
}

void nearness_detach_context(struct shunt_context *context)
{
	if (!context->nearness)
		return;
	shunt_topo_destroy(context->nearness->topo);
	pthread_mutex_destroy(&context->nearness->lock);
	free(context->nearness);
}

/* Under the lock. */
static int require_topo(const struct shunt_context *context)
{
	return context->nearness->topo ? 0 : read_topo(context, "", "");
}

int shunt_context_topo(struct shunt_context *context, const struct shunt_topo **topo)
{
	int error = context_check(context);

	if (error)
		return error;
	if (!topo)
		return fail(-EINVAL, "the place for the topology is NULL");
	pthread_mutex_lock(&context->nearness->lock);
	error = require_topo(context);
	if (!error)
		*topo = context->nearness->topo;
	pthread_mutex_unlock(&context->nearness->lock);
	return error;
}

static bool parse_number(const char *text, int *number)
{
	size_t digits = strspn(text, "0123456789");

	*number = strtol(text, NULL, 10);
	return digits && digits < 10 && !text[digits];
}

static bool is_automatic(const char *text)
{
	return !*text || !strcasecmp(text, "auto");
}

static int parse_preference(const struct shunt_context *context, const char *text,
			    struct worker_nearness *nearness)
{
	if (is_automatic(text)) {
		nearness->number = context->no_gpu ? -1 : memory_current_gpu();
		return nearness->number < 0 ? PREFERS_CPUS : PREFERS_GPU;
	}
	if (!strcasecmp(text, "cpu"))
		return PREFERS_CPUS;
	if (!strcasecmp(text, "all"))
		return PREFERS_ALL;
	if (parse_number(text, &nearness->number))
		return PREFERS_GROUP;
	if (!strncasecmp(text, "gpu:", 4) && parse_number(text + 4, &nearness->number))
		return PREFERS_GPU;
	return fail(
		-EINVAL,
		"SHUNT_NIC_GROUP, or nic_group, is '%.64s'; use auto, cpu, gpu:N, a group's number, or all",
		text);
}

bool nearness_is_automatic(const struct shunt_context *context)
{
	return is_automatic(context->nearness->nic_group);
}

int nearness_attach_worker(struct shunt_worker *worker, const char *nic_group)
{
	struct worker_nearness *nearness = calloc(1, sizeof(*nearness));
	int preference;

	if (!nearness)
		return fail(-ENOMEM, "no memory for a worker");
	worker->nearness = nearness;
	preference = parse_preference(
		worker->context,
		nic_group && nic_group[0] ? nic_group : worker->context->nearness->nic_group,
		nearness);
	if (preference < 0)
		return preference;
	nearness->preference = preference;
	topo_own_cpus(&nearness->cpus);
	return 0;
}

void nearness_detach_worker(struct shunt_worker *worker)
{
	free(worker->nearness);
}

static void measure(const struct shunt_context *context, const struct topo_spot *spot,
		    const char *whose, struct distances *distances)
{
	const struct shunt_topo *topo = context->nearness->topo;

	for (int i = 0; i < context->nr_devices; i++)
		distances->to_device[i] = topo_distance(topo, spot, i);
	log_info("NIC group %d (%s) serves %s", spot->group,
		 shunt_topo_group_get(topo, spot->group)->devices, whose);
}

static int measure_from_gpu(const struct shunt_context *context, int gpu,
			    struct distances *distances)
{
	struct shunt_gpu_info info = { .size = sizeof(info) };
	struct topo_spot spot;
	char whose[64];
	int error = require_topo(context)		?:
			    shunt_gpu_query(gpu, &info) ?:
			    topo_spot_of_gpu(context->nearness->topo, info.bus_id, gpu, &spot);

	if (error)
		return error;
	snprintf(whose, sizeof(whose), "GPU %d, at %s", gpu, info.bus_id);
	measure(context, &spot, whose, distances);
	return 0;
}

/* NULL if the topology does not tell. */
static const struct distances *distances_from_gpu(const struct shunt_context *context, int gpu)
{
	struct context_nearness *nearness = context->nearness;
	struct distances *distances = &nearness->from_gpu[min_u64(gpu, MAX_GPUS - 1)];

	if (unlikely(!load_acquire(&distances->is_filled))) {
		pthread_mutex_lock(&nearness->lock);
		if (!distances->is_filled && measure_from_gpu(context, gpu, distances)) {
			log_warn("the NICs for GPU %d are chosen by CPU instead: %s", gpu,
				 shunt_last_error());
			distances->is_unknown = true;
		}
		store_release(&distances->is_filled, true);
		pthread_mutex_unlock(&nearness->lock);
	}
	return distances->is_unknown ? NULL : distances;
}

/* Under the lock. If it fails, the distances stay 0. */
static void measure_from_worker(const struct shunt_context *context, struct worker_nearness *own)
{
	struct topo_spot spot;

	if (require_topo(context))
		return;
	if (own->preference == PREFERS_GROUP) {
		if (!topo_spot_of_group(context->nearness->topo, own->number, &spot)) {
			measure(context, &spot, "a worker that asks for it", &own->own);
			return;
		}
		log_warn("a worker's NICs are chosen by CPU instead: %s", shunt_last_error());
	}
	if (!topo_spot_of_cpus(context->nearness->topo, &own->cpus, &spot))
		measure(context, &spot, "a worker, as the nearest to its CPUs", &own->own);
}

static const struct distances *distances_from_worker(const struct shunt_worker *worker)
{
	const struct shunt_context *context = worker->context;
	struct worker_nearness *own = worker->nearness;
	const struct distances *of_gpu =
		own->preference == PREFERS_GPU ? distances_from_gpu(context, own->number) : NULL;

	if (!of_gpu && unlikely(!own->own.is_filled)) {
		pthread_mutex_lock(&context->nearness->lock);
		measure_from_worker(context, own);
		pthread_mutex_unlock(&context->nearness->lock);
		own->own.is_filled = true;
	}
	return of_gpu ?: &own->own;
}

unsigned int device_distance(const struct shunt_worker *worker, const struct device *device,
			     int gpu)
{
	const struct shunt_context *context = worker->context;
	enum preference preference = worker->nearness->preference;
	const struct distances *distances = NULL;

	if (preference == PREFERS_ALL || !topo_is_network(device->info) ||
	    !strcmp(device->info->interface, "lo"))
		return 0;
	/* It takes no topology to see that a virtual interface is farther than the one real NIC. */
	if (!context->nearness->has_choice)
		return context->nearness->has_pci_nic && !device->info->bus_id[0];
	if (gpu >= 0 && preference != PREFERS_GROUP)
		distances = distances_from_gpu(context, gpu);
	return (distances ?: distances_from_worker(worker))->to_device[device - context->devices];
}
