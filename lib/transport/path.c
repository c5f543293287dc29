// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Telling which way a transfer would take, and why. */
#include <stdarg.h>
#include <stdio.h>

#include "transport/bond/bond.h"
#include "transport/threads.h"
#include "util/sized.h"

const char *shunt_protocol_name(enum shunt_protocol protocol)
{
	static const char *const names[] = {
		[SHUNT_PROTOCOL_EAGER] = "eager",
		[SHUNT_PROTOCOL_STREAM] = "stream",
		[SHUNT_PROTOCOL_MAPPED] = "mapped",
		[SHUNT_PROTOCOL_GPU_STAGED] = "gpu-staged",
		[SHUNT_PROTOCOL_HOST_STAGED] = "host-staged",
		[SHUNT_PROTOCOL_READ] = "read",
		[SHUNT_PROTOCOL_DIRECT] = "direct",
	};

	return (size_t)protocol < ARRAY_SIZE(names) ? names[protocol] : "unknown";
}

static __printf(3, 4) void choose(struct shunt_path *path, enum shunt_protocol protocol,
				  const char *format, ...)
{
	va_list args;

	path->protocol = protocol;
	va_start(args, format);
	vsnprintf(path->why, sizeof(path->why), format, args);
	va_end(args);
}

/* The number of regions that hold the buffer, or why one cannot be exported. */
static int count_regions(const struct memory_place *place, const char *buffer, size_t length)
{
	const char *end = buffer + length;
	struct memory_region *region;
	int count = 0;

	for (; buffer < end; count++) {
		int error = memory_export(place, buffer, &region);

		if (error)
			return error;
		buffer = region->base + region->handle.length;
		memory_region_put(region);
	}
	return count;
}

/* Only trying tells whether a buffer can be registered. */
static void choose_for_reader(struct shunt_peer *peer, const struct memory_place *place,
			      const void *address, size_t length, struct shunt_path *path)
{
	bool on_gpu = memory_on_gpu(place);
	enum shunt_protocol otherwise = on_gpu ? SHUNT_PROTOCOL_HOST_STAGED : SHUNT_PROTOCOL_STREAM;
	struct buffer buffer = { (char *)address, length, on_gpu ? place->kind : SHUNT_MEMORY_HOST,
				 SHUNT_ACCESS_REMOTE_READ };
	struct shunt_context *context = peer->worker->context;
	struct lease lease;

	if (lease_get(context, peer_device(peer), &buffer, &lease))
		choose(path, otherwise, "%s", shunt_last_error());
	else if (on_gpu ? peer->cannot_register_gpu : peer->cannot_register_host)
		choose(path, otherwise, "the peer could not register its last such buffer");
	else
		choose(path, SHUNT_PROTOCOL_READ,
		       "it is registered %s, and the peer reads it into a buffer that it registers",
		       (peer->bond ? bond_keeps(lease.mr) : !!lease.kept) ? "once" :
									    "for each transfer");
	lease_put(context, peer_device(peer), &lease);
}

static bool prefers_reads(const struct shunt_peer *peer)
{
	return peer_has_cap(peer, SHUNT_CAP_ASYNC_READ) &&
	       !peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP);
}

static void choose_for_gpu(struct shunt_peer *peer, const struct memory_place *place,
			   const void *buffer, size_t length, struct shunt_path *path)
{
	if (prefers_reads(peer))
		choose_for_reader(peer, place, buffer, length, path);
	else if (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP))
		choose(path, SHUNT_PROTOCOL_HOST_STAGED,
		       "peers on %s do not map each other's memory", path->device);
	else if (peer->cannot_map_our_gpu)
		choose(path, SHUNT_PROTOCOL_HOST_STAGED,
		       "the peer could not map this GPU's memory: it cannot see the GPU, or has no peer access to it");
	else if (count_regions(place, buffer, length) < 0)
		choose(path, SHUNT_PROTOCOL_GPU_STAGED, "it is staged on the GPU: %s",
		       shunt_last_error());
	else
		choose(path, SHUNT_PROTOCOL_MAPPED,
		       "the peer maps the buffer, and copies it from GPU to GPU");
}

static void choose_for_host(struct shunt_peer *peer, const struct memory_place *place,
			    const void *buffer, size_t length, struct shunt_path *path)
{
	if (length <= EAGER_MAX_BYTES)
		choose(path, SHUNT_PROTOCOL_EAGER, "it is no longer than %llu bytes",
		       EAGER_MAX_BYTES);
	else if (prefers_reads(peer))
		choose_for_reader(peer, place, buffer, length, path);
	else if (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP))
		choose(path, SHUNT_PROTOCOL_STREAM, "peers on %s do not map each other's memory",
		       path->device);
	else if (count_regions(place, buffer, length) == 1)
		choose(path, SHUNT_PROTOCOL_MAPPED,
		       "it is from shunt_alloc(), so the peer maps it");
	else
		choose(path, SHUNT_PROTOCOL_STREAM,
		       "it is private memory; memory from shunt_alloc() would move in one copy");
}

static void list_rails(struct shunt_peer *peer, size_t length, struct shunt_path *path)
{
	if (!peer->bond) {
		memcpy(path->rails[0].device, path->device, sizeof(path->device));
		path->rails[0].state = SHUNT_RAIL_ACTIVE;
		path->nr_stripes = path->nr_rails = 1;
		return;
	}
	bond_publish(peer->bond);
	path->nr_rails = peer->facts.nr_rails;
	memcpy(path->rails, peer->facts.rails, path->nr_rails * sizeof(path->rails[0]));
	for (uint64_t i = 0; i < path->nr_rails; i++)
		path->nr_stripes += path->rails[i].state == SHUNT_RAIL_ACTIVE;
	if (length <= EAGER_MAX_BYTES)
		path->nr_stripes = !!path->nr_stripes;
}

int shunt_path_query(struct shunt_peer *peer, const void *buffer, size_t length,
		     struct shunt_path *theirs)
{
	guard_peer(peer);
	struct shunt_path path = {};
	struct memory_place place;
	int error = shunt_peer_status(peer);

	if (error == -EINPROGRESS)
		return fail(error, "the peer has no path until it is connected");
	error = error ?: context_classify(peer->worker->context, buffer, length, &place);
	if (error)
		return error;
	path.memory = place.kind;
	memcpy(path.plugin, peer_device(peer)->info->plugin, sizeof(path.plugin));
	memcpy(path.device, peer_device(peer)->info->name, sizeof(path.device));
	list_rails(peer, length, &path);
	if (memory_on_gpu(&place))
		choose_for_gpu(peer, &place, buffer, length, &path);
	else
		choose_for_host(peer, &place, buffer, length, &path);
	return sized_write(theirs, &path, shunt_path);
}
