/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Registering buffers with a context's devices, from any thread.
 *
 * Nothing tells a library that host pages have been replaced, so a registration outlives its
 * transfer only where that cannot happen unseen: in memory that the user has registered, in memory
 * from shunt_alloc(), and in GPU memory, whose allocations the driver numbers.
 */
#ifndef TRANSPORT_REGISTRATION_H
#define TRANSPORT_REGISTRATION_H

#include <pthread.h>
#include <shunt/shunt.h>

#include "transport/wire.h"
#include "util/ranges.h"

/* Pinning a shorter buffer for one transfer costs more than copying it. */
#define MIN_PINNED_BYTES (256 * KIB)

struct device;

struct registry {
	/* Guards the rest, and the registrations. */
	pthread_mutex_t lock;
	struct range_set by_range;
	/* By their own addresses, so that a handle can be checked before it is read. */
	struct hash_table by_handle;
	/* By origin. Those made for GPU allocations are in the order in which they are checked. */
	struct list_head of_users, of_allocations, of_gpus;
	bool has_gpus;
	/* How many of those span several VMM chunks. */
	unsigned int nr_spans;
};

/* One transfer's hold on a registration. All zero if it has none. */
struct lease {
	struct shunt_hca_mr *mr;
	/* NULL if `mr` is the transfer's own. */
	struct shunt_registration *kept;
};

struct buffer {
	char *address;
	uint64_t length;
	/* enum shunt_memory_kind */
	uint32_t kind;
	/* SHUNT_ACCESS_REMOTE_READ or SHUNT_ACCESS_LOCAL_WRITE. */
	uint32_t access;
};

/* registry_destroy() undoes it, even if it fails. */
int registry_init(struct registry *registry);
/* Once no lease is left, and before the devices close. */
void registry_destroy(struct shunt_context *context);

/* Tell it of host memory from shunt_alloc(): after it is made, and before it is freed. */
void registry_add_allocation(struct shunt_context *context, void *address, size_t length);
void registry_remove_allocation(struct shunt_context *context, void *address);

/* Unpins what neither the user nor a transfer holds, and returns whether there was any. */
bool registry_evict(struct shunt_context *context);
/* Drops a registration that keeps freed GPU memory alive, if the next in turn is one. */
void registry_sweep(struct shunt_context *context);

/* A registration of exactly these bytes, for the device's mr_deregister(). */
int registry_pin_apart(struct shunt_context *context, const struct device *device,
		       const struct buffer *buffer, struct shunt_hca_mr **mr);

/* Only in memory whose registration is kept. Returns false elsewhere. */
bool lease_get_kept(struct shunt_context *context, const struct device *device,
		    const struct buffer *buffer, struct lease *lease);
/*
 * Fails, and says why: with -ENOTSUP if the device takes no such memory or it is not worth it, and
 * with another error if the device has refused it.
 */
int lease_get(struct shunt_context *context, const struct device *device,
	      const struct buffer *buffer, struct lease *lease);
/* Adds, while there is room, the keys of those `devices` that have the memory pinned anyway. */
void lease_add_spare_keys(struct shunt_context *context, const struct lease *lease,
			  uint64_t devices, struct rail_keys *keys);
void lease_put(struct shunt_context *context, const struct device *device, struct lease *lease);

#endif
