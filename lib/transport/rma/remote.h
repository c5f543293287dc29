/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Remotes: a peer's window, the paths to it, and its mappings here. */
#ifndef TRANSPORT_RMA_REMOTE_H
#define TRANSPORT_RMA_REMOTE_H

#include "transport/regions.h"
#include "transport/rma/gate.h"
#include "transport/rma/key.h"

enum rma_kind {
	RMA_PUT,
	RMA_GET,
	/* Only for words: a signal that sets, and all that must be atomic. */
	RMA_STORE,
	RMA_ATOMIC,
	/* No operation, but a mark in the queue. */
	RMA_FENCE,
};

enum rma_path {
	/* The target's worker does it. */
	PATH_MESSAGES,
	/* Our CPU, through a mapping of host memory. */
	PATH_MAPPED,
	/* Our GPU, through a mapping of GPU memory. */
	PATH_GPU_MAPPED,
	/* The plug-in's `copy`, in a system call. */
	PATH_COPY,
	/* The device's RDMA. */
	PATH_DIRECT,
};

/* A window as the host, or one GPU context, sees it. Each region is mapped on its own. */
struct remote_view {
	struct remote_view *next;
	void *context;
	uint32_t nr_extents;
	struct remote_extent {
		/* The window's bytes from `start` up to `end` are at `base`. */
		uint64_t start, end;
		char *base;
		struct import *import;
	} extents[];
};

struct shunt_remote {
	struct shunt_worker *worker;
	/* Host memory that is mapped here, or NULL. */
	char *mapped;
	/* NULL until the peer's offer has come. */
	struct gate *gate;
	/* NULL once the peer has gone. */
	struct rma_flow *flow;
	/* Whether entering the gate takes a fence. */
	bool must_fence;
	/* -ESTALE, or the peer's end, and from malloc() the reason for that. */
	int32_t error;
	char *why;
	struct window_key key;

	/* The user's, and one for each operation. */
	uint64_t references;
	struct import *gate_import;
	struct remote_view *views;
	/* When a read last found its token in place; see expose.c. */
	uint64_t proved_at;
	bool is_proving;
	/* The rails have failed the last such read, and so the operation that awaits it. */
	int32_t proof_error;
	/* What stands for all its devices' keys on a bond; made on first use. */
	struct bond_keys *bond_keys;
	/* On flow->remotes until the peer is closed, and on the worker's list to the end. */
	struct list_head in_flow, in_worker;
	struct hash_node by_token;
};

static inline void remote_get(struct shunt_remote *remote)
{
	remote->references++;
}

void remote_put(struct shunt_remote *remote);

/* Fails with the remote's error. */
int remote_report(const struct shunt_remote *remote);
/* The window has been found gone. Fails with -ESTALE, or with the peer's end if that is why. */
int remote_mark_stale(struct shunt_remote *remote);
/* For a peer that has gone, and then for one that is closed. */
void remote_end(struct shunt_remote *remote);
void remote_detach(struct shunt_remote *remote);

/*
 * The path between local memory at `place` and the window of a connected peer, which is mapped on
 * the way if it can be. With `why`, it tells the reason: a constant, or the thread's error text.
 */
enum rma_path remote_route(struct shunt_remote *remote, enum rma_kind kind,
			   const struct memory_place *place, const char **why);
enum shunt_protocol remote_protocol(const struct shunt_remote *remote, enum rma_path path,
				    const struct memory_place *place);
/* Its keys for the device at the other end of the rail, or NULL. */
const struct key_device *remote_device_keys(struct shunt_remote *remote);

/* mapping.c */

/* Finds the gate, and maps host memory, if the peer's offer has come. */
void remote_attach(struct shunt_remote *remote);
/* Maps a GPU window for the context of `user`; NULL, with the error text, if it cannot. */
const struct remote_view *remote_map_gpu(struct shunt_remote *remote,
					 const struct memory_place *user);
void remote_unmap(struct shunt_remote *remote, bool host_only);
/* The extent that holds a byte of the window. */
const struct remote_extent *view_find(const struct remote_view *view, uint64_t offset);

#endif
