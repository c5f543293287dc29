// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Partitioned requests, from the host. kernels.cu marks and tests partitions from the GPU. */
#include "mpix/rank.h"

#define PARTS 6
#define PART_INTS 1000
#define PART_BYTES (PART_INTS * sizeof(int))

static void await_partition(MPIX_Request *request, int partition)
{
	int has_arrived;

	while (require(!MPIX_Parrived(request, partition, &has_arrived)), !has_arrived)
		test_sleep_us(50);
}

static void make_ring(MPIX_Request *requests, const struct buffer *out, const struct buffer *in,
		      int receive_parts)
{
	require(!MPIX_Psend_init(out->at, PARTS, PART_INTS, MPI_INT, next, 0, MPI_COMM_WORLD,
				 MPI_INFO_NULL, &requests[0]));
	require(!MPIX_Precv_init(in->at, receive_parts, PARTS * PART_INTS / receive_parts, MPI_INT,
				 previous, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]));
}

static void free_all(MPIX_Request *requests, int count)
{
	for (int i = 0; i < count; i++)
		require(!MPIX_Request_free(&requests[i]) && !requests[i]);
}

static void a_partition_arrives_before_the_rest_are_ready(void)
{
	for (int kind = 0; kind < KINDS; kind++) {
		const struct buffer *out = &outs[kind], *in = &ins[kind];
		MPIX_Request requests[2];
		MPI_Status statuses[2];
		int has_arrived;

		make_ring(requests, out, in, PARTS);
		for (int round = 0; round < 2; round++) {
			describe("memory of kind %d, round %d", out->kind, round);
			for (int part = 0; part < PARTS; part++)
				buffer_fill(out, part * PART_BYTES, PART_BYTES,
					    rank + 9 * part + round);
			require(!MPIX_Startall(2, requests) && !MPIX_Pready(4, &requests[0]));
			await_partition(&requests[1], 4);
			require(buffer_holds(in, 4 * PART_BYTES, PART_BYTES,
					     previous + 36 + round));
			require(!MPIX_Parrived(&requests[1], 0, &has_arrived) && !has_arrived);
			rest_at_barrier();
			/* MPI-ACX's manual passes the request itself. */
			for (int part = PARTS; part--;)
				require(part == 4 || !MPIX_Pready(part, requests[0]));
			require(!MPIX_Waitall(2, requests, statuses) && requests[0] && requests[1]);
			require(status_is(&statuses[1], previous, 0, MPI_SUCCESS,
					  PARTS * PART_BYTES));
			for (int part = 0; part < PARTS; part++)
				require(buffer_holds(in, part * PART_BYTES, PART_BYTES,
						     previous + 9 * part + round));
		}
		free_all(requests, 2);
	}
}

static void requests_match_in_the_order_of_their_making(void)
{
	MPIX_Request requests[4];

	for (int i = 0; i < 2; i++) {
		out_ints[i] = 2 * rank + i;
		require(!MPIX_Psend_init(&out_ints[i], 1, 1, MPI_INT, next, 0, MPI_COMM_WORLD,
					 MPI_INFO_NULL, &requests[i]));
	}
	for (int i = 0; i < 2; i++)
		require(!MPIX_Precv_init(&in_ints[i], 1, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
					 MPI_INFO_NULL, &requests[2 + i]));
	for (int i = 0; i < 2; i++) {
		require(!MPIX_Start(&requests[1 - i]) && !MPIX_Pready(0, &requests[1 - i]));
		require(!MPIX_Start(&requests[2 + i]));
	}
	require(!MPIX_Waitall(4, requests, MPI_STATUSES_IGNORE));
	require(in_ints[0] == 2 * previous && in_ints[1] == 2 * previous + 1);
	free_all(requests, 4);
}

static void starts_and_waits_are_enqueued_with_unlike_partitions(void)
{
	void *graphs[2], *executable;
	MPIX_Request requests[2];
	MPI_Status status;

	make_ring(requests, &outs[0], &ins[0], PARTS / 3);
	require(!MPIX_Start_enqueue(&requests[1], MPIX_QUEUE_CUDA_GRAPH, &graphs[0]));
	require(!MPIX_Wait_enqueue(&requests[1], &status, MPIX_QUEUE_CUDA_GRAPH, &graphs[1]));
	executable = instantiate(graphs, 2);
	for (int round = 0; round < 3; round++) {
		describe("round %d", round);
		buffer_fill(&outs[0], 0, PARTS * PART_BYTES, rank + round);
		memset(&status, 0x55, sizeof(status));
		require(!MPIX_Startall_enqueue(1, requests, ON_STREAM));
		synchronise();
		for (int part = 0; part < PARTS; part++)
			require(!MPIX_Pready(part, &requests[0]));
		require(!cu.cuGraphLaunch(executable, stream));
		require(!MPIX_Wait_enqueue(&requests[0], MPI_STATUS_IGNORE, ON_STREAM) &&
			requests[0]);
		synchronise();
		require(buffer_holds(&ins[0], 0, PARTS * PART_BYTES, previous + round));
		require(status_is(&status, previous, 0, MPI_SUCCESS, PARTS * PART_BYTES));
	}
	require(!cu.cuGraphExecDestroy(executable));
	free_all(requests, 2);
}

static void partitions_are_strided_or_empty(void)
{
	MPIX_Request requests[4];
	MPI_Datatype spaced;

	MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
	MPI_Type_commit(&spaced);
	for (int i = 0; i < 12; i++)
		out_ints[i] = 100 * rank + i;
	require(!MPIX_Psend_init(out_ints, 2, 3, spaced, next, 1, MPI_COMM_WORLD, MPI_INFO_NULL,
				 &requests[0]));
	require(!MPIX_Psend_init(NULL, 2, 0, MPI_INT, next, 1, MPI_COMM_WORLD, MPI_INFO_NULL,
				 &requests[1]));
	require(!MPIX_Precv_init(in_ints, 3, 2, MPI_INT, previous, 1, MPI_COMM_WORLD, MPI_INFO_NULL,
				 &requests[2]));
	require(!MPIX_Precv_init(NULL, 2, 0, MPI_INT, previous, 1, MPI_COMM_WORLD, MPI_INFO_NULL,
				 &requests[3]));
	MPI_Type_free(&spaced);
	require(!MPIX_Startall(4, requests));
	for (int i = 0; i < 4; i++)
		require(!MPIX_Pready(i % 2, &requests[i / 2]));
	await_partition(&requests[3], 1);
	require(!MPIX_Waitall(4, requests, MPI_STATUSES_IGNORE));
	for (int i = 0; i < 6; i++)
		require(in_ints[i] == 100 * previous + 2 * i);
	free_all(requests, 4);
}

static void idle_requests_and_those_of_no_rank_are_complete(void)
{
	MPIX_Request requests[4];
	MPIX_Prequest prequest;
	MPI_Status statuses[4];
	int has_arrived;

	require(!MPIX_Psend_init(NULL, 2, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
				 MPI_INFO_NULL, &requests[0]));
	require(!MPIX_Precv_init(NULL, 2, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
				 MPI_INFO_NULL, &requests[1]));
	make_ring(requests + 2, &outs[0], &ins[0], PARTS);
	require(!MPIX_Startall(2, requests) && !MPIX_Pready(1, &requests[0]));
	for (int i = 1; i < 4; i += 2) {
		require(!MPIX_Parrived(&requests[i], 1, &has_arrived) && has_arrived);
		require(!MPIX_Prequest_create(requests[i], &prequest));
		require(((struct mpiacx_prequest *)prequest)->is_void == (i == 1));
		require(!MPIX_Prequest_free(&prequest) && prequest == MPIX_PREQUEST_NULL);
	}
	require(!MPIX_Waitall(4, requests, statuses));
	require(status_is(&statuses[1], MPI_PROC_NULL, MPI_ANY_TAG, MPI_SUCCESS, 0));
	require(status_is(&statuses[3], MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, 0));
	free_all(requests, 4);
}

/* More than the first piece of pinned memory holds, and under a capture. */
static void prequests_have_no_fixed_number(void)
{
	static MPIX_Request requests[1100];
	MPIX_Prequest prequest, last = NULL;
	void *graph;

	require(!cu.cuStreamBeginCapture(stream, CUDA_CAPTURE_GLOBAL));
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		require(!MPIX_Psend_init(NULL, 1, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
					 MPI_INFO_NULL, &requests[i]));
		require(!MPIX_Prequest_create(requests[i], &prequest) && prequest != last);
		last = prequest;
	}
	require(!cu.cuStreamEndCapture(stream, &graph) && !cu.cuGraphDestroy(graph));
	free_all(requests, ARRAY_SIZE(requests));
}

const struct test_case partition_cases[] = {
	CASE(a_partition_arrives_before_the_rest_are_ready),
	CASE(requests_match_in_the_order_of_their_making),
	CASE(starts_and_waits_are_enqueued_with_unlike_partitions),
	CASE(partitions_are_strided_or_empty),
	CASE(idle_requests_and_those_of_no_rank_are_complete),
	CASE(prequests_have_no_fixed_number),
	{}
};
