/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Arenas: memory that the process's owner can read from outside, even while the process is stopped.
 *
 * An arena grows by segments. Each is a memfd that stays open, so that /proc/PID/fd leads to it,
 * and the kernel decides who may follow. That takes no ptrace right, which Yama would withhold.
 * Blocks are freed only with their arena, so a reader never meets one that has changed its kind.
 */
#ifndef UTIL_ARENA_H
#define UTIL_ARENA_H

#include "util/compiler.h"

#define ARENA_NAME "shunt-stat"
#define ARENA_MAGIC 0x31616e6572616873ull

/* Only `magic` and `layout` keep their places from one version to the next. */
struct arena_header {
	uint64_t magic;
	/* Stands for the layout of the blocks, which a reader must share. */
	uint64_t layout;
	/* The segment's address in its own process. */
	uint64_t base;
	/* A release of this publishes the blocks' headers before it. */
	uint64_t used;
} __aligned(CACHE_LINE);

/* `bytes` of content follow. */
struct arena_block {
	uint64_t kind, bytes;
} __aligned(CACHE_LINE);

/* Zero but for `layout` at first. It belongs to one thread at a time, and may move. */
struct arena {
	uint64_t layout;
	struct segment *newest;
	/* Some of it is private memory, because the system refused a memfd. */
	bool is_partly_hidden;
};

/* Zeroed, and aligned to a cache line; NULL without memory. A child of fork() gets a copy. */
void *arena_alloc(struct arena *arena, uint64_t kind, size_t bytes);
/* `arena` may lie in one of its own blocks. */
void arena_destroy(const struct arena *arena);

#endif
