// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Segments: memory that the ranks bind together, and map where they can. */
#include <stdlib.h>

#include "channel/hub.h"
#include "transport/connect.h"

struct shunt_segment {
	struct shunt_hub *hub;
	uint32_t index;
	struct block *parts;
	bool traits[NR_SEGMENT_TRAITS];
	/* One for each link. */
	struct swapped_memory swapped[];
};

static int check_memory(const struct shunt_hub *hub, const void *address, size_t length,
			struct memory_place *place)
{
	int error;

	if (!length)
		return 0;
	if (!address || (uintptr_t)address % sizeof(uint64_t))
		return fail(-EINVAL, "a segment at %p is not aligned for its signals' 8 bytes",
			    address);
	error = memory_classify(address, length, place);
	if (error)
		return error;
	if (place->kind == SHUNT_MEMORY_HOST)
		return fail(-EINVAL, "a segment needs device or pinned memory, and %p is pageable",
			    address);
	if (place->kind == SHUNT_MEMORY_DEVICE && place->gpu != hub->gpu.gpu)
		return fail(-EINVAL, "the memory is on GPU %d, and the hub on GPU %d", place->gpu,
			    hub->gpu.gpu);
	return 0;
}

static int new_segment(struct shunt_hub *hub, struct shunt_segment **made)
{
	struct shunt_segment *segment;
	uint32_t index = 0;

	while (index < SHUNT_DEV_SEGMENTS && hub->segments[index])
		index++;
	if (index == SHUNT_DEV_SEGMENTS)
		return fail(-ENOSPC, "a hub can have at most %d segments", SHUNT_DEV_SEGMENTS);
	segment = calloc(1, sizeof(*segment) + hub->nr_links * sizeof(segment->swapped[0]));
	if (!segment)
		return fail(-ENOMEM, "no memory for a segment");
	segment->hub = hub;
	segment->index = index;
	hub->segments[index] = *made = segment;
	return pool_get(&hub->on_gpu, hub->size * sizeof(struct shunt_dev_part), 0,
			&segment->parts);
}

static void add_trait(struct shunt_segment *segment, enum segment_trait trait)
{
	uint32_t *count = &segment->hub->nr_segments[trait];

	WRITE_ONCE(*count, *count + !segment->traits[trait]);
	segment->traits[trait] = true;
}

void segment_free(struct shunt_segment *segment)
{
	struct shunt_hub *hub = segment->hub;

	for (uint32_t link = 1; link < hub->nr_links; link++)
		exchange_unmap(&segment->swapped[link]);
	for (int i = 0; i < NR_SEGMENT_TRAITS; i++)
		WRITE_ONCE(hub->nr_segments[i], hub->nr_segments[i] - segment->traits[i]);
	WRITE_ONCE(hub->direct_parts[segment->index].end, 0);
	pool_put(&hub->on_gpu, segment->parts);
	hub->segments[segment->index] = NULL;
	free(segment);
}

bool segments_hold(const struct shunt_hub *hub, const void *address, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(hub->direct_parts); i++)
		if (READ_ONCE(hub->direct_parts[i].start) <= (uintptr_t)address &&
		    (uintptr_t)address + length <= READ_ONCE(hub->direct_parts[i].end))
			return true;
	return false;
}

static int map_parts(struct shunt_segment *segment, const struct memory_place *place,
		     struct shunt_dev_part *parts, uint64_t deadline)
{
	struct shunt_hub *hub = segment->hub;
	const struct shunt_dev_part *own = &parts[hub->rank];

	for (uint32_t link = 1; link < hub->nr_links; link++) {
		struct swapped_memory *swapped = &segment->swapped[link];
		int rank = hub->mapped[link].rank, error;

		if (rank == hub->rank)
			continue;
		error = exchange_map(hub, rank, memory_on_gpu(place) ? own->base : NULL,
				     own->length, "it is host memory", deadline, swapped);
		if (error)
			return error;
		if (swapped->their_length == parts[rank].length)
			parts[rank].base = swapped->theirs;
		if (!own->length || swapped->is_ours_mapped)
			continue;
		add_trait(segment, SEGMENT_TAKES_CELLS);
		if (memory_on_gpu(place))
			log_warn("rank %d cannot map this segment, so it takes two copies: %s",
				 rank, swapped->why ?: "");
	}
	return 0;
}

static int tell_gpu(struct shunt_segment *segment, struct shunt_dev_part *parts)
{
	struct shunt_hub *hub = segment->hub;
	struct shunt_dev_hub *copy = &hub->device_copy;

	copy->segments[segment->index] = parts;
	copy->nr_segments = max_u64(copy->nr_segments, segment->index + 1);
	return hub_write_gpu(hub, &hub->device->segments[segment->index], &parts, sizeof(void *)) ?:
		       hub_write_gpu(hub, &hub->device->nr_segments, &copy->nr_segments,
				     sizeof(copy->nr_segments));
}

static int bind_parts(struct shunt_segment *segment, struct shunt_dev_part own,
		      const struct memory_place *place, struct shunt_dev_part *parts,
		      uint64_t deadline)
{
	struct shunt_hub *hub = segment->hub;
	int error = exchange_gather(hub, &(struct shunt_dev_part){ .length = own.length }, parts,
				    sizeof(own), deadline);

	if (error)
		return error;
	for (int rank = 0; rank < hub->size; rank++) {
		parts[rank].base = rank == hub->rank ? own.base : NULL;
		parts[rank].link = hub->members[rank].link;
		if (rank != hub->rank && !parts[rank].link)
			add_trait(segment, SEGMENT_USES_PROXY);
	}
	error = map_parts(segment, place, parts, deadline);
	if (error)
		return error;
	if (!segment->traits[SEGMENT_TAKES_CELLS]) {
		WRITE_ONCE(hub->direct_parts[segment->index].start, (uintptr_t)own.base);
		WRITE_ONCE(hub->direct_parts[segment->index].end, (uintptr_t)own.base + own.length);
	}
	/* Nobody may name it before every GPU knows it. */
	error = hub_write_gpu(hub, segment->parts->bytes, parts, hub->size * sizeof(*parts));
	add_trait(segment, SEGMENT_EXISTS);
	return exchange_agree(hub, error ?: tell_gpu(segment, (void *)segment->parts->bytes),
			      "bind its memory", deadline);
}

int shunt_segment_create(struct shunt_hub *hub, void *address, size_t length, int timeout_ms,
			 struct shunt_segment **created)
{
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);
	struct shunt_segment *segment = NULL;
	struct memory_place place = {};
	struct shunt_dev_part *parts;
	int error = hub_check(hub);

	if (error)
		return error;
	pthread_mutex_lock(&hub->collective_lock);
	parts = calloc(hub->size, sizeof(*parts));
	if (!created || !parts)
		error = created ? fail(-ENOMEM, "no memory for a segment") :
				  fail(-EINVAL, "the place for the new segment is NULL");
	else
		error = check_memory(hub, address, length, &place) ?: new_segment(hub, &segment);
	error = exchange_agree(hub, error, "make its segment", deadline) ?: error;
	if (!error)
		error = bind_parts(segment,
				   (struct shunt_dev_part){ .base = address, .length = length },
				   &place, parts, deadline);
	if (!error) {
		*created = segment;
	} else if (segment) {
		if (segment->traits[SEGMENT_EXISTS])
			tell_gpu(segment, NULL);
		segment_free(segment);
	}
	free(parts);
	pthread_mutex_unlock(&hub->collective_lock);
	return error;
}

static int segment_check(const struct shunt_segment *segment)
{
	return segment ? hub_check(segment->hub) : fail(-EINVAL, "the segment is NULL");
}

/* Has the peers' word to unmap their memory read now, rather than in the next collective call. */
static void read_links(struct shunt_hub *hub)
{
	for (uint32_t link = 1; link < hub->nr_links; link++) {
		struct shunt_peer *peer = hub->mapped[link].swapped.peer;

		if (peer && peer->phase == PEER_UP)
			connect_read_link(peer);
	}
}

int shunt_segment_destroy(struct shunt_segment *segment, int timeout_ms)
{
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);
	int error = segment ? segment_check(segment) : 0;
	struct shunt_hub *hub;

	if (!segment || error)
		return error;
	hub = segment->hub;
	pthread_mutex_lock(&hub->collective_lock);
	error = exchange_agree(hub, 0, "destroy its segment", deadline);
	error = tell_gpu(segment, NULL) ?: error;
	segment_free(segment);
	if (!error)
		error = exchange_agree(hub, 0, "destroy its segment", deadline);
	if (!error)
		read_links(hub);
	pthread_mutex_unlock(&hub->collective_lock);
	return error;
}

int shunt_segment_for_kernel(struct shunt_segment *segment, struct shunt_kernel_segment *handle)
{
	int error = segment_check(segment);

	if (error)
		return error;
	if (!handle)
		return fail(-EINVAL, "the handle to fill is NULL");
	*handle = (struct shunt_kernel_segment){
		.revision = SHUNT_DEV_REVISION,
		.index = segment->index,
		.hub = segment->hub->device,
		.parts = (const struct shunt_dev_part *)segment->parts->bytes,
		.rank = segment->hub->rank,
		.ranks = segment->hub->size,
	};
	return 0;
}
