// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Verified transfers between the buffers of a pair. */
#include "gpu/transfer.h"

#include "util/compiler.h"

#define GUARD_BYTES 64

struct end end_join_on_gpu(int rank, int socket, uint32_t flags)
{
	gpu_select(0);
	return end_join(rank, socket, flags);
}

void transfer_prepare(struct end *end, const struct buffer *buffer, size_t offset, size_t length,
		      uint64_t seed)
{
	buffer_fill(buffer, offset, length, end->rank ? UNTOUCHED_SEED : seed);
}

enum shunt_protocol transfer(struct end *end, const struct buffer *buffer, size_t offset,
			     size_t length)
{
	/* The ranks count alike. */
	static uint64_t seed = 1000000;
	size_t before = min_u64(offset, GUARD_BYTES);
	size_t after = min_u64(buffer->length - offset - length, GUARD_BYTES);
	struct shunt_status status = {};

	buffer_fill(buffer, offset - before, before, end->rank);
	buffer_fill(buffer, offset + length, after, end->rank);
	transfer_prepare(end, buffer, offset, length, ++seed);
	require(!request_finish(end_post(end, buffer->at + offset, length, seed, NULL), &status));
	if (end->rank) {
		require(status.length == length && status.tag == seed && status.peer == end->peer);
		require(buffer_holds(buffer, offset, length, seed));
		require(buffer_holds(buffer, offset - before, before, end->rank));
		require(buffer_holds(buffer, offset + length, after, end->rank));
	}
	return status.protocol;
}

struct shunt_path path_of(struct end *end, const struct buffer *buffer)
{
	struct shunt_path path = { .size = sizeof(path) };

	require(!shunt_path_query(end->peer, buffer->at, buffer->length, &path));
	return path;
}

struct shunt_worker_stats stats_of(struct end *end)
{
	struct shunt_worker_stats stats = { .size = sizeof(stats) };

	require(!shunt_worker_query(end->worker, &stats));
	return stats;
}

/* One of each way that a message travels: the kinds at rank 0 and at rank 1. */
static const enum buffer_kind routes[][2] = {
	{ BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC }, { BUFFER_VMM, BUFFER_VMM },
	{ BUFFER_POOL, BUFFER_CUDA_MALLOC },	    { BUFFER_CUDA_MALLOC, BUFFER_MALLOC },
	{ BUFFER_MALLOC, BUFFER_CUDA_MALLOC },
};

void on_every_route(int rank, int socket, size_t length,
		    void (*body)(struct end *end, struct buffer *buffer))
{
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		struct end end = end_join_on_gpu(rank, socket, 0);
		struct buffer buffer = buffer_create(NULL, routes[i][rank], length);

		body(&end, &buffer);
		end_leave(&end);
		buffer_destroy(&buffer);
	}
}
