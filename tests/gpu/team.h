/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ranks that share a hub, on each way that channels can take. */
#ifndef TESTS_GPU_TEAM_H
#define TESTS_GPU_TEAM_H

#include <shunt/cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "gpu/driver.h"

#ifdef __cplusplus
}
#endif

#include "gpu/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Under MPS: the mapped path, and the proxy over shm and over tcp, with kernels that spin. */
#define WAY_MAPPED (1u << 0)
#define WAY_PROXY (1u << 1)
#define WAY_TCP (1u << 2)
/* Without it: the default, which is the proxy and memory operations; and the mapped path. */
#define WAY_SLICED (1u << 3)
#define WAY_SLICED_MAPPED (1u << 4)
#define WAYS_USUAL (WAY_MAPPED | WAY_PROXY | WAY_SLICED)
#define WAYS_WITH_TCP (WAYS_USUAL | WAY_TCP)

/* The last rank ends by SIGKILL. Each way then gets processes of its own. */
#define TEAM_LOSES_RANK (1u << 8)

struct team {
	int rank, size, next, previous;
	unsigned int way;
	struct shunt_context *context;
	struct shunt_hub *hub;
	struct CUstream_st *stream;
	struct shunt_queue queue;
	/* What shunt_hub_destroy() is to return, unless this is 1. */
	int farewell;
};

/*
 * Forks the ranks, which run `body` once for each of the ways that this GPU allows. `tune` may
 * change the hub's attributes, and runs before CUDA starts the first time.
 */
void teams_run(int ranks, unsigned int ways, void (*body)(struct team *team),
	       void (*tune)(struct shunt_hub_attr *attr));

void team_meet(const struct team *team);
bool team_is_mapped(const struct team *team);
/* `usual` on the double, `sliced` where a message takes a turn of a real GPU, or else `full`. */
size_t team_count(const struct team *team, size_t usual, size_t sliced, size_t full);
void team_sync(const struct team *team);

/* These fail with Shunt's reason. The channel lasts as long as the hub. */
#define must(call) must_succeed(call, #call, __FILE__, __LINE__)
void must_succeed(int result, const char *call, const char *file, int line);
struct shunt_channel *team_channel(const struct team *team, int rank, uint64_t tag, uint32_t flags);

/* A send to the next rank, and a receive from the previous. `attr` may be NULL. */
struct ring {
	struct shunt_transfer *transfers[2];
};

#define RING_SEND 0
#define RING_RECEIVE 1

struct ring ring_create(const struct team *team, uint64_t tag, const void *out, void *in,
			size_t length, const struct shunt_transfer_attr *attr);
void ring_free(struct ring *ring);

/* Ends the capture of the team's stream. Only the executable is left. */
void *team_end_capture(const struct team *team);
void *graph_finish(void *graph);

#ifdef __cplusplus
}
#endif

#endif
