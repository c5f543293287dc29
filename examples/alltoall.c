// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Every rank sends a block to every rank, checks those that it gets, and prints how they came.
 *
 *	mpiexec -n 4 alltoall [BYTES]
 *	torchrun --standalone --nproc-per-node 4 --no-python alltoall [BYTES]
 */
#include <err.h>
#include <shunt/job.h>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT_MS 60000
#define TAG 1
#define TRY(call) ((call) < 0 ? errx(1, "%s", shunt_last_error()) : (void)0)

static uint8_t byte_of(int from, int to, size_t at)
{
	uint64_t mixed = ((uint64_t)from << 48 ^ (uint64_t)to << 32 ^ at) * 0x9e3779b97f4a7c15ull;

	return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15ull >> 56;
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "cannot allocate %zu times %zu bytes", count, size);
	return memory;
}

/* Takes one block, from whichever rank is first. */
static void receive(struct shunt_worker *worker, struct shunt_job *job, uint8_t *block,
		    size_t bytes, char *heard)
{
	struct shunt_path path = { .size = sizeof(path) };
	struct shunt_request *request;
	struct shunt_status status;
	int from, rank = shunt_job_rank(job);

	TRY(shunt_tag_recv(worker, SHUNT_ANY_PEER, block, bytes, TAG, SHUNT_MASK_EXACT, NULL,
			   &request));
	TRY(shunt_wait(&request, TIMEOUT_MS, &status));
	from = shunt_job_rank_of(job, status.peer);
	TRY(from);
	if (heard[from]++ || status.length != bytes)
		errx(1, "rank %d got a second block, or a short one, from rank %d", rank, from);
	for (size_t at = 0; at < bytes; at++)
		if (block[at] != byte_of(from, rank, at))
			errx(1, "byte %zu from rank %d to rank %d is wrong", at, from, rank);
	TRY(shunt_path_query(status.peer, block, bytes, &path));
	printf("%d -> %d: %zu bytes verified over %s\n", from, rank, bytes, path.plugin);
}

static void exchange(struct shunt_worker *worker, struct shunt_job *job, size_t bytes)
{
	int rank = shunt_job_rank(job), size = shunt_job_size(job);
	struct shunt_request **sends = allocate(size, sizeof(struct shunt_request *));
	uint8_t *out = allocate(size, bytes), *in = allocate(1, bytes);
	char *heard = allocate(size, 1);

	for (int i = 0; i < size; i++) {
		int to = (rank + i) % size;
		struct shunt_peer *peer;

		for (size_t at = 0; at < bytes; at++)
			out[to * bytes + at] = byte_of(rank, to, at);
		TRY(shunt_job_peer(job, to, &peer));
		TRY(shunt_tag_send(peer, out + to * bytes, bytes, TAG, NULL, &sends[to]));
	}
	for (int i = 0; i < size; i++)
		receive(worker, job, in, bytes, heard);
	for (int to = 0; to < size; to++)
		TRY(shunt_wait(&sends[to], TIMEOUT_MS, NULL));
	free(heard);
	free(in);
	free(out);
	free(sends);
}

int main(int argc, char **argv)
{
	char *end = "";
	long long bytes = argc > 1 ? strtoll(argv[1], &end, 10) : 65536;
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_job *job;

	if (argc > 2 || *end || bytes < 1)
		errx(2, "the one argument is the bytes in a block, from 1; by default 65536");
	/* The ranks share an output, so lines must leave whole. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	TRY(shunt_context_create(NULL, &context));
	TRY(shunt_worker_create(context, NULL, &worker));
	TRY(shunt_job_join(worker, NULL, TIMEOUT_MS, &job));
	exchange(worker, job, bytes);
	TRY(shunt_job_leave(job, TIMEOUT_MS));
	shunt_context_destroy(context);
	return 0;
}
