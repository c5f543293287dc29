/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How near each device is to a worker, or to a buffer's GPU. */
#ifndef TRANSPORT_NEARNESS_H
#define TRANSPORT_NEARNESS_H

#include <shunt/shunt.h>
#include <stdbool.h>

struct device;

/* Once its devices are open. A topology file is read here; one that is bad costs a warning. */
int nearness_attach_context(struct shunt_context *context, const struct shunt_context_attr *attr);
void nearness_detach_context(struct shunt_context *context);

/* Whether SHUNT_NIC_GROUP leaves the choice to each worker. */
bool nearness_is_automatic(const struct shunt_context *context);

/* Notes the calling thread's GPU and CPUs. The second is due even if the first fails. */
int nearness_attach_worker(struct shunt_worker *worker, const char *nic_group);
void nearness_detach_worker(struct shunt_worker *worker);

/*
 * 0 for the devices of the NIC group of `gpu`, which is a buffer's ordinal or -1 for the worker's
 * own choice. Farther devices give more, and only equally near ones give the same. Loopback and
 * same-host devices give 0, as all do if nothing is known. No device of a plug-in need give 0.
 *
 * Where there are NICs to choose from, the first call for one reads the machine's topology, which
 * is slow. Later calls are a look-up, and their results never change.
 */
unsigned int device_distance(const struct shunt_worker *worker, const struct device *device,
			     int gpu);

#endif
