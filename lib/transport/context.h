/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Contexts: the open devices and the settings that workers share. */
#ifndef TRANSPORT_CONTEXT_H
#define TRANSPORT_CONTEXT_H

#include <pthread.h>
#include <shunt/shunt.h>

#include "link/inet.h"
#include "transport/registration.h"
#include "transport/wire.h"
#include "util/list.h"

#define MIN_UNEXPECTED_BYTES (64 * KIB)
#define MAX_UNEXPECTED_BYTES (1024 * GIB)

struct device {
	const struct shunt_device_info *info;
	/* Always a message plug-in: for a verbs-native device, what stands in for one. */
	const struct shunt_plugin *plugin;
	struct shunt_hca *hca;
	/* Only with SHUNT_CAP_KEYED_COPY or SHUNT_CAP_ASYNC_READ. */
	struct shunt_hca_pd *pd;
	/* As `plugin` offers them, which for a verbs-native device is not as `info` has them. */
	uint64_t caps;
	/* Set if it is none of the context's, but stands for the devices of one peer's rails. */
	struct bond *bond;
};

/* Constant once created, but for `workers`, `holds` and `registry`. */
struct shunt_context {
	unsigned int generation;
	bool no_gpu, strict;
	uint64_t unexpected_bytes;
	struct shunt_device_list *list;
	struct device devices[MAX_PORTS];
	int nr_devices;
	const struct shunt_net_settings *settings;
	/* None if no device reaches beyond this host. */
	struct shunt_interface interfaces[MAX_INTERFACES];
	int nr_interfaces;
	/* A device does, but SHUNT_NICS leaves no interface for control links. */
	bool lacks_interface;
	/* SHUNT_SECRET_FILE, from malloc(), or NULL. */
	char *secret_file;
	struct context_nearness *nearness;
	pthread_mutex_t workers_lock;
	struct list_head workers;
	struct hash_table holds;
	struct registry registry;
};

/* Fails if the context is NULL or inherited. */
int context_check(const struct shunt_context *context);

/* While it is held, shunt_free() refuses the allocation at `base`. */
struct allocation_hold {
	const void *base;
	struct hash_node node;
};

void context_hold(struct shunt_context *context, struct allocation_hold *hold);
void context_release(struct shunt_context *context, struct allocation_hold *hold);

/* Classifies a buffer that is about to be sent or received, and refuses what cannot be. */
int context_classify(const struct shunt_context *context, const void *buffer, size_t length,
		     struct memory_place *place);

#endif
