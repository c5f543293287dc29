/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A process's arenas, seen from outside. It goes on changing them, and may be hostile. */
#ifndef UTIL_ARENA_VIEW_H
#define UTIL_ARENA_VIEW_H

#include "util/arena.h"

struct arena_view {
	struct viewed_segment *segments;
	size_t nr_segments;
};

/* Fails if one has another layout. A process with no arena gives a view with no segment. */
int arena_view_open(struct arena_view *view, int pid, uint64_t layout);
void arena_view_close(struct arena_view *view);

/* Zero at first. */
struct arena_cursor {
	size_t segment, offset;
	/* Of the last block found: its content here, and that content's address in its process. */
	const void *content;
	uint64_t address;
};

/* Finds the next block of this kind and size. */
bool arena_view_next(const struct arena_view *view, struct arena_cursor *cursor, uint64_t kind,
		     size_t bytes);

#endif
