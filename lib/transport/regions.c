// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The cache of mappings between two peers. */
#include "transport/regions.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/connect.h"
#include "transport/observe.h"

/* Bounds on the unused exports that are kept for one peer. */
#define MIN_EXPORTS_KEPT 16
#define MAX_EXPORTS_KEPT 4096
/* What a peer can make us hold. */
#define MAX_IMPORTS 16384
#define STALE_CHECKS_PER_TICK 4

struct regions {
	struct hash_table exports, imports;
	/* The least recently used first. */
	struct list_head exports_by_age;
};

/* An import as one GPU context, or the host, sees it. */
struct view {
	struct view *next;
	void *context;
	/* NULL if mapping failed, for this reason. */
	struct memory_mapping *mapping;
	int error;
	char why[];
};

struct import {
	struct memory_handle handle;
	int fd;
	/* The table holds one until the peer unmaps it. */
	unsigned int references;
	struct hash_node by_id;
	struct view *views;
};

static int create_regions(struct shunt_peer *peer)
{
	struct regions *regions;

	if (peer->regions)
		return 0;
	regions = calloc(1, sizeof(*regions));
	if (!regions)
		return fail(-ENOMEM, "no memory for a table of regions");
	if (hash_init(&regions->exports) || hash_init(&regions->imports)) {
		hash_destroy(&regions->exports);
		free(regions);
		return -ENOMEM;
	}
	list_init(&regions->exports_by_age);
	peer->regions = regions;
	return 0;
}

static int tell_peer(struct shunt_peer *peer, enum packet_type type, struct memory_region *region)
{
	struct packet_region packet = { .type = type, .handle = region->handle };

	return link_send(&peer->link, &packet, sizeof(packet),
			 type == PACKET_MAP ? region->fd : -1);
}

static void free_export(struct export *export)
{
	hash_del(&export->peer->regions->exports, &export->by_id);
	list_del(&export->by_age);
	list_del(&export->in_worker);
	memory_region_put(export->region);
	free(export);
}

/* If the link is full, a later call will do it. */
static bool drop_export(struct export *export)
{
	if (export->users || tell_peer(export->peer, PACKET_UNMAP, export->region))
		return false;
	free_export(export);
	return true;
}

/* An export may hold a descriptor at each end, so together they get a quarter of the limit. */
static uint64_t exports_to_keep(const struct shunt_worker *worker)
{
	struct rlimit descriptors = {};
	uint64_t share;

	getrlimit(RLIMIT_NOFILE, &descriptors);
	share = descriptors.rlim_cur / 4 / max_u64(worker->peers_by_id.count, 1);
	return max_u64(min_u64(share, MAX_EXPORTS_KEPT), MIN_EXPORTS_KEPT);
}

static void drop_oldest_exports(struct shunt_peer *peer)
{
	uint64_t kept = exports_to_keep(peer->worker);
	struct regions *regions = peer->regions;
	struct export *export, *next;

	list_for_each_entry_safe(export, next, &regions->exports_by_age, by_age)
		if (regions->exports.count < kept || (!drop_export(export) && !export->users))
			break;
}

static void drop_stale_among(struct shunt_worker *worker, int count)
{
	struct list_head checked;

	list_init(&checked);
	for (int i = 0; i < count && !list_empty(&worker->exports); i++) {
		struct export *export =
			list_first_entry(&worker->exports, struct export, in_worker);

		list_move_tail(&export->in_worker, &checked);
		/* Frees tend to come together, so a hit earns another look. */
		if (!export->users && memory_region_stale(export->region) && drop_export(export))
			i--;
	}
	list_splice_tail_init(&checked, &worker->exports);
}

void exports_drop_stale(struct shunt_worker *worker)
{
	drop_stale_among(worker, STALE_CHECKS_PER_TICK);
}

/* On success it takes the caller's reference to `region`. */
static int add_export(struct shunt_peer *peer, struct memory_region *region, struct export **added)
{
	struct regions *regions = peer->regions;
	struct export *export;
	int error;

	exports_drop_stale(peer->worker);
	drop_oldest_exports(peer);
	if (regions->exports.count >= MAX_IMPORTS)
		return fail(-ENOSPC, "%d regions are in use with this peer", MAX_IMPORTS);
	export = calloc(1, sizeof(*export));
	if (!export)
		return fail(-ENOMEM, "no memory to export a region");
	error = tell_peer(peer, PACKET_MAP, region);
	if (error) {
		free(export);
		return error;
	}
	export->region = region;
	export->peer = peer;
	hash_add(&regions->exports, &export->by_id, region->handle.id);
	list_add_tail(&export->by_age, &regions->exports_by_age);
	list_add_tail(&export->in_worker, &peer->worker->exports);
	*added = export;
	return 0;
}

int export_get(struct shunt_peer *peer, const struct memory_place *place, const void *address,
	       struct export **found)
{
	struct memory_region *region;
	struct export *export = NULL;
	struct hash_node *node;
	int error = memory_export(place, address, &region);

	if (error)
		return error;
	error = create_regions(peer);
	node = error ? NULL : hash_find(&peer->regions->exports, region->handle.id);
	if (!error && !node)
		error = add_export(peer, region, &export);
	if (error || node)
		memory_region_put(region);
	if (error)
		return error;
	if (node)
		export = container_of(node, struct export, by_id);
	list_move_tail(&export->by_age, &peer->regions->exports_by_age);
	export->users++;
	*found = export;
	return 0;
}

void export_put(struct export *export)
{
	export->users--;
}

void export_withdraw(struct export *export)
{
	export_put(export);
	drop_export(export);
}

static struct import *find_import(struct shunt_peer *peer, uint64_t id)
{
	struct hash_node *node = peer->regions ? hash_find(&peer->regions->imports, id) : NULL;

	return node ? container_of(node, struct import, by_id) : NULL;
}

/* A failure is remembered, because trying again would cost each transfer as much. */
static struct view *add_view(struct shunt_peer *peer, struct import *import,
			     const struct memory_place *user)
{
	static const struct memory_place host = { .kind = SHUNT_MEMORY_HOST };
	struct memory_mapping *mapping = NULL;
	int error = memory_map(&import->handle, import->fd, peer->link.peer_pid == getpid(),
			       user ?: &host, &mapping);
	const char *why = error ? shunt_last_error() : "";
	struct view *view = malloc(sizeof(*view) + strlen(why) + 1);

	if (!view) {
		if (!error)
			memory_unmap(mapping);
		return NULL;
	}
	if (error) {
		log_info("cannot map a region of process %d: %s", peer->link.peer_pid, why);
		observe_fallback(peer, FALLBACK_UNMAPPED, why);
	}
	*view = (struct view){ import->views, user ? user->context : NULL, mapping, error };
	memcpy(view->why, why, strlen(why) + 1);
	import->views = view;
	return view;
}

int import_add(struct shunt_peer *peer, const struct memory_handle *handle, int fd)
{
	int error = create_regions(peer);
	struct import *import = NULL;

	if (!error &&
	    (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP) || find_import(peer, handle->id) ||
	     peer->regions->imports.count >= MAX_IMPORTS))
		error = peer_violation(peer, "a region that it may not share");
	if (!error)
		import = malloc(sizeof(*import));
	if (!import) {
		fd_close(fd);
		return error ?: fail(-ENOMEM, "no memory to import its region");
	}
	*import = (struct import){ .handle = *handle, .fd = fd, .references = 1 };
	hash_add(&peer->regions->imports, &import->by_id, handle->id);
	/* Host memory has one view, so its descriptor need not be kept. */
	if (handle->kind == SHUNT_MEMORY_HOST && add_view(peer, import, NULL)) {
		fd_close(fd);
		import->fd = -1;
	}
	return 0;
}

void import_put(struct import *import)
{
	if (--import->references)
		return;
	for (struct view *view = import->views, *next; view; view = next) {
		next = view->next;
		if (view->mapping)
			memory_unmap(view->mapping);
		free(view);
	}
	fd_close(import->fd);
	free(import);
}

void import_remove(struct shunt_peer *peer, uint64_t id)
{
	struct import *import = find_import(peer, id);

	if (!import)
		return;
	hash_del(&peer->regions->imports, &import->by_id);
	import_put(import);
}

int import_get(struct shunt_peer *peer, struct region_range range, const struct memory_place *user,
	       struct import **found, char **address)
{
	struct import *import = find_import(peer, range.id);
	struct view *view;

	if (!import) {
		connect_read_link(peer);
		import = find_import(peer, range.id);
	}
	if (!import || !range_within(range.offset, range.length, import->handle.length) ||
	    import->handle.kind != (user ? SHUNT_MEMORY_DEVICE : SHUNT_MEMORY_HOST))
		return fail(-EFAULT, "the peer named memory that it has not shared");
	view = import->views;
	while (view && view->context != (user ? user->context : NULL))
		view = view->next;
	view = view ?: add_view(peer, import, user);
	if (!view)
		return fail(-ENOMEM, "no memory to map the peer's region");
	if (!view->mapping)
		return fail(view->error, "%s", view->why);
	import->references++;
	*found = import;
	*address = view->mapping->base + range.offset;
	return 0;
}

static void remove_imports(struct shunt_peer *peer, bool host_only)
{
	struct hash_table *imports = &peer->regions->imports;
	struct import *import, *next;

	for (size_t i = 0; i < imports->nr_buckets; i++)
		list_for_each_entry_safe(import, next, &imports->buckets[i], by_id.list)
			if (!host_only || import->handle.kind == SHUNT_MEMORY_HOST)
				import_remove(peer, import->handle.id);
}

void regions_end(struct shunt_peer *peer)
{
	struct export *export, *next;

	if (!peer->regions)
		return;
	list_for_each_entry_safe(export, next, &peer->regions->exports_by_age, by_age)
		free_export(export);
	remove_imports(peer, true);
}

void regions_destroy(struct shunt_peer *peer)
{
	struct regions *regions = peer->regions;

	if (!regions)
		return;
	remove_imports(peer, false);
	hash_destroy(&regions->exports);
	hash_destroy(&regions->imports);
	free(regions);
	peer->regions = NULL;
}
