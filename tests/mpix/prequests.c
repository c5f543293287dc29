// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What <mpi-acx.h> gives to kernels, run by the test double. On a GPU, kernels.cu covers it. */
#include "cuda_double/kernels.h"

#include <shunt/device.cuh>

#define __CUDA_ARCH__ 1

#include "mpix/rank.h"

#define PARTS 10
#define ROUNDS 3

struct work {
	MPIX_Prequest send, receive;
	int *out, *in;
	int round;
};

static int value_of(int sender, int round, int part)
{
	return (sender * ROUNDS + round) * PARTS + part;
}

static void produce(void *arg)
{
	const struct work *work = arg;

	for (int part = PARTS; part--;) {
		work->out[part] = value_of(rank, work->round, part);
		require(!MPIX_Pready(part, work->send));
	}
}

static void consume(void *arg)
{
	const struct work *work = arg;
	int has_arrived;

	for (int part = 0; part < PARTS; part++) {
		while (require(!MPIX_Parrived(work->receive, part, &has_arrived)), !has_arrived)
			test_sleep_us(50);
		require(work->in[part] == value_of(previous, work->round, part));
	}
	has_arrived = 0;
	require(MPIX_Parrived(work->receive, PARTS, &has_arrived) == MPI_ERR_OTHER && has_arrived);
}

static void kernels_mark_and_test_partitions(void)
{
	for (int kind = 0; kind < KINDS; kind++) {
		struct work work = { .out = (int *)outs[kind].at, .in = (int *)ins[kind].at };
		MPIX_Request requests[2];

		require(!MPIX_Psend_init(work.out, PARTS, 1, MPI_INT, next, 0, MPI_COMM_WORLD,
					 MPI_INFO_NULL, &requests[0]));
		require(!MPIX_Precv_init(work.in, PARTS, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
					 MPI_INFO_NULL, &requests[1]));
		require(!MPIX_Prequest_create(requests[0], &work.send));
		/* MPI-ACX's manual passes the address. */
		require(!MPIX_Prequest_create(&requests[1], &work.receive));
		for (; work.round < ROUNDS; work.round++) {
			describe("memory of kind %d, round %d", outs[kind].kind, work.round);
			require(!MPIX_Startall(2, requests));
			require(!controls->launch(stream, produce, &work, sizeof(work)));
			require(!controls->launch(stream, consume, &work, sizeof(work)));
			synchronise();
			require(!MPIX_Waitall(2, requests, MPI_STATUSES_IGNORE));
		}
		require(!MPIX_Prequest_free(&work.send) && !MPIX_Prequest_free(&work.receive));
		require(!MPIX_Request_free(&requests[0]) && !MPIX_Request_free(&requests[1]));
	}
}

const struct test_case prequest_cases[] = { CASE(kernels_mark_and_test_partitions), {} };
