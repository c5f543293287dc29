// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Telling which way a transfer would take, and why. */
#include <stdarg.h>
#include <stdio.h>

#include "transport/worker.h"
#include "util/settings.h"

const char *shunt_protocol_name(enum shunt_protocol protocol)
{
	static const char *const names[] = {
		[SHUNT_PROTOCOL_EAGER] = "eager",
		[SHUNT_PROTOCOL_STREAM] = "stream",
		[SHUNT_PROTOCOL_MAPPED] = "mapped",
		[SHUNT_PROTOCOL_GPU_STAGED] = "gpu-staged",
		[SHUNT_PROTOCOL_HOST_STAGED] = "host-staged",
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

static void choose_for_gpu(struct shunt_peer *peer, const struct memory_place *place,
			   const void *buffer, size_t length, struct shunt_path *path)
{
	if (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP))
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

int shunt_path_query(struct shunt_peer *peer, const void *buffer, size_t length,
		     struct shunt_path *theirs)
{
	struct shunt_path path = { .rails = 1 };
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
	if (memory_on_gpu(&place))
		choose_for_gpu(peer, &place, buffer, length, &path);
	else
		choose_for_host(peer, &place, buffer, length, &path);
	return sized_write(theirs, &path, sizeof(path), "shunt_path");
}
