/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two connected workers with windows on their buffers: what the put and get tests run over. */
#ifndef PERFTEST_RMA_LINK_H
#define PERFTEST_RMA_LINK_H

#include <shunt/rma.h>

#include "transport_link.h"

/* A window on our memory, and the partner's window on the same memory of its own. */
struct exposure {
	struct shunt_window *ours;
	struct shunt_remote *theirs;
};

/* A `run->link` of this layer is also a struct transport_link. */
struct rma_link {
	struct transport_link transport;
	struct exposure in, out, signal;
	/* Host memory from shunt_alloc(), whatever the buffers are. */
	uint64_t *signal_word;
};

extern const struct layer rma_layer;

/* Its calls, for a layer that adds to it. */
void *rma_open(const struct run *run);
void rma_attach(const struct run *run);
void rma_detach(const struct run *run);
void rma_describe(const struct run *run, struct route *route);

#endif
