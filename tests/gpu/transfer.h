/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Verified transfers between the buffers of a pair. */
#ifndef TESTS_GPU_TRANSFER_H
#define TESTS_GPU_TRANSFER_H

#include "gpu/driver.h"
#include "gpu/pair.h"

/* What a receive buffer holds beforehand. */
#define UNTOUCHED_SEED 0xbad

/* Selects GPU 0, and joins. */
struct end end_join_on_gpu(int rank, int socket, uint32_t flags);

/* Fills the buffer with `seed`'s pattern on rank 0 and with UNTOUCHED_SEED's on rank 1. */
void transfer_prepare(struct end *end, const struct buffer *buffer, size_t offset, size_t length,
		      uint64_t seed);

/*
 * Moves `length` bytes at each rank's `offset`, and checks them and the bytes on both sides.
 * Returns the protocol.
 */
enum shunt_protocol transfer(struct end *end, const struct buffer *buffer, size_t offset,
			     size_t length);

/* Runs `body` for each way that a message travels, with a new pair and a buffer of its kind. */
void on_every_route(int rank, int socket, size_t length,
		    void (*body)(struct end *end, struct buffer *buffer));

struct shunt_path path_of(struct end *end, const struct buffer *buffer);
struct shunt_worker_stats stats_of(struct end *end);

#endif
