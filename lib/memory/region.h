/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The process's regions, as the rest of lib/memory sees them. */
#ifndef MEMORY_REGION_H
#define MEMORY_REGION_H

#include "memory/memory.h"
#include "util/list.h"

struct region {
	struct memory_region public;
	struct memory_place place;
	/* On the list of all regions. */
	struct list_head link;
	unsigned int references;
	/* For an export of GPU memory: the driver's id of the allocation. */
	uint64_t allocation_id;
	/* For memory_alloc()'s, which hold one reference until `freed` is set. */
	void *owner;
	bool allocated;
	bool freed;
};

/* Gets the region with this handle id, or returns NULL. */
struct region *region_find(uint64_t id);

#endif
