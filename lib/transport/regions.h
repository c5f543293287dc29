/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The cache of mappings between two peers, for host and GPU memory alike.
 *
 * The owner of a region tells a peer of it on the link before any message names it, and decides
 * when the peer drops it: once it is freed, or has gone longest unused.
 */
#ifndef TRANSPORT_REGIONS_H
#define TRANSPORT_REGIONS_H

#include "transport/worker.h"

/* One of our regions that a peer knows. */
struct export
{
	struct memory_region *region;
	struct shunt_peer *peer;
	unsigned int users;
	struct hash_node by_id;
	struct list_head by_age, in_worker;
};

/* One of a peer's regions. */
struct import;

/*
 * Gets the export of the region that holds `address`. Fails with -ENOTSUP if there can be none,
 * and with -EAGAIN while the link is full.
 */
int export_get(struct shunt_peer *peer, const struct memory_place *place, const void *address,
	       struct export **found);
void export_put(struct export *export);
/* The same, and has the peer unmap it now if nothing else uses it. */
void export_withdraw(struct export *export);

static inline uint64_t export_id(const struct export *export)
{
	return export->region->handle.id;
}

static inline uint64_t export_offset(const struct export *export, const void *address)
{
	return (const char *)address - export->region->base;
}

/* The bytes from `address` to the region's end. */
static inline uint64_t export_reach(const struct export *export, const void *address)
{
	return export->region->handle.length - export_offset(export, address);
}

/* Checks a few exports, and has the peer unmap those whose memory has been freed. */
void exports_drop_stale(struct shunt_worker *worker);

/* The peer's MAP and UNMAP packets. The first takes `fd`. */
int import_add(struct shunt_peer *peer, const struct memory_handle *handle, int fd);
void import_remove(struct shunt_peer *peer, uint64_t id);

/* A range of one of the peer's regions. */
struct region_range {
	uint64_t id, offset, length;
};

/* Maps it: host memory if `user` is NULL, or else GPU memory for the GPU of `user`. */
int import_get(struct shunt_peer *peer, struct region_range range, const struct memory_place *user,
	       struct import **found, char **address);
void import_put(struct import *import);

/* With no export or import in use: the first drops all but the peer's GPU memory. */
void regions_end(struct shunt_peer *peer);
void regions_destroy(struct shunt_peer *peer);

#endif
