/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One end of a connected pair of test processes. Rank 0 sends, unless a test says otherwise. */
#ifndef TESTS_GPU_PAIR_H
#define TESTS_GPU_PAIR_H

#include "gpu/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

struct end {
	int rank;
	int socket;
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_peer *peer;
};

/* Creates a context with `flags` and a worker, and connects to the other rank's. */
struct end end_join(int rank, int socket, uint32_t flags);
/* Waits for the other rank, then destroys the context. */
void end_leave(struct end *end);

/* Makes progress until the other rank has called it too. */
void end_meet(struct end *end);

/* Posts a send on rank 0, and its receive on rank 1. */
struct shunt_request *end_post(struct end *end, void *buffer, size_t length, uint64_t tag,
			       const struct shunt_op_attr *attr);
int request_finish(struct shunt_request *request, struct shunt_status *status);
/* Requires that it stays pending for a while. */
void request_stays_pending(struct shunt_request *request);

#ifdef __cplusplus
}
#endif

#endif
