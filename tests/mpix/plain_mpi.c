// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Wildcards, and peers that answer with plain MPI calls. */
#include <stdlib.h>

#include "mpix/rank.h"

#define SETTING "SHUNT_MPIX_USE_MPI"
/* Receives that a rank answers one by one, for longer than it takes to find a stuck one. */
#define ANSWERED 100

static void wildcards_tell_who_sent_what(void)
{
	MPIX_Request requests[2];
	MPI_Status statuses[2];

	buffer_fill(&outs[0], 0, 12, rank);
	for (int on_host = 0; on_host < 2; on_host++) {
		require(!MPIX_Isend_enqueue(outs[0].at, 3, MPI_INT, next, 40 + rank, MPI_COMM_WORLD,
					    &requests[0], ON_STREAM));
		require(!MPIX_Irecv_enqueue(ins[0].at, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
					    MPI_COMM_WORLD, &requests[1], ON_STREAM));
		require(on_host ? !MPIX_Waitall(2, requests, statuses) :
				  !MPIX_Waitall_enqueue(2, requests, statuses, ON_STREAM));
		synchronise();
		require(status_is(&statuses[1], previous, 40 + previous, MPI_SUCCESS, 12));
		require(buffer_holds(&ins[0], 0, 12, previous));
	}
}

/* Rank 0 sends every other double from its GPU, and rank 1 sends them back. */
static void a_peer_answers_with_plain_calls(void)
{
	const int count = BUFFER_BYTES / 2 / sizeof(double);
	MPIX_Request requests[2];
	MPI_Datatype spaced;
	MPI_Status status;
	int received;

	if (rank == 1) {
		MPI_Recv(in_ints, 2 * count, MPI_DOUBLE, 0, 6, MPI_COMM_WORLD, &status);
		MPI_Get_count(&status, MPI_DOUBLE, &received);
		require(received == count);
		MPI_Send(in_ints, count, MPI_DOUBLE, 0, 6, MPI_COMM_WORLD);
	} else if (rank == 0) {
		MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &spaced);
		MPI_Type_commit(&spaced);
		buffer_fill(&outs[0], 0, BUFFER_BYTES, 3);
		pattern_fill(out_ints, BUFFER_BYTES, 3);
		require(!MPIX_Isend_enqueue(outs[0].at, 1, spaced, 1, 6, MPI_COMM_WORLD,
					    &requests[0], ON_STREAM));
		MPI_Type_free(&spaced);
		require(!MPIX_Irecv_enqueue(in_ints, count, MPI_DOUBLE, 1, 6, MPI_COMM_WORLD,
					    &requests[1], ON_STREAM));
		require(!MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE, ON_STREAM));
		synchronise();
		for (size_t i = 0; i < (size_t)count; i++)
			require(!memcmp(&in_ints[2 * i], &out_ints[4 * i], sizeof(double)));
	}
}

static void a_communicator_that_is_freed_too_soon_is_not_used(void)
{
	MPIX_Request request;
	void *graph, *executable;
	MPI_Comm comm;

	MPI_Comm_dup(MPI_COMM_SELF, &comm);
	require(!MPIX_Isend_enqueue(out_ints, 1, MPI_INT, 0, 0, comm, &request,
				    MPIX_QUEUE_CUDA_GRAPH, &graph));
	MPI_Comm_free(&comm);
	executable = instantiate(&graph, 1);
	require(!cu.cuGraphLaunch(executable, stream));
	require_refusal(MPIX_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER, "was freed");
	require(!cu.cuGraphExecDestroy(executable));
}

const struct test_case plain_mpi_cases[] = {
	CASE(wildcards_tell_who_sent_what),
	CASE(a_peer_answers_with_plain_calls),
	CASE(a_communicator_that_is_freed_too_soon_is_not_used),
	{}
};

/* It leaves MPIX_Finalize() to MPI_Finalize(), so it is the last step of a run. */
void a_peer_needs_no_mpix_at_all(void)
{
	MPIX_Request request;

	setenv(SETTING, "local", 1);
	if (rank == 0) {
		require(!MPIX_Init());
		require_refusal(MPIX_Psend_init(out_ints, 1, 1, MPI_INT, 1, 0, MPI_COMM_WORLD,
						MPI_INFO_NULL, &request),
				MPI_ERR_OTHER, "not local");
	}
	a_peer_answers_with_plain_calls();
}

static void enqueue_against_plain_calls(void)
{
	MPIX_Request requests[2];
	MPI_Status statuses[2];
	void *graph;

	hush();
	require(!MPIX_Isend_enqueue(out_ints, 1, MPI_INT, 1, 7, MPI_COMM_WORLD, &requests[0],
				    ON_STREAM));
	/* This comes first, but has no receive pending, so it is no fault. */
	require(!MPIX_Irecv_enqueue(in_ints, 1, MPI_INT, 1, 9, MPI_COMM_WORLD, &requests[1],
				    MPIX_QUEUE_CUDA_GRAPH, &graph));
	require(!MPIX_Request_free(&requests[1]) && !cu.cuGraphDestroy(graph));
	/* Nor is this, though one of them is always pending. */
	for (int i = 0; i < ANSWERED; i++)
		require(!MPIX_Irecv_enqueue(NULL, 0, MPI_INT, 1, 10, MPI_COMM_WORLD, &requests[1],
					    ON_STREAM) &&
			!MPIX_Request_free(&requests[1]));
	require(!MPIX_Irecv_enqueue(in_ints, 1, MPI_INT, 1, 8, MPI_COMM_WORLD, &requests[1],
				    ON_STREAM));
	require(!MPIX_Waitall_enqueue(2, requests, statuses, ON_STREAM));
	synchronise();
	require(has_said("rank 1 sent tag 8 with a plain MPI call"));
	require(status_is(&statuses[1], 1, 8, MPI_ERR_OTHER, 0));
	for (int tag = 8; tag <= 10; tag++)
		MPI_Recv(in_ints, 1, MPI_INT, 1, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void answer_with_plain_calls(void)
{
	MPIX_Request request;
	int error = 0;

	hush();
	for (int tag = 10; tag >= 8; tag--)
		MPI_Send(out_ints, 1, MPI_INT, 0, tag, MPI_COMM_WORLD);
	while (!hushed_text_has("rank 0 enqueued a ")) {
		test_sleep_us(100000);
		if (!error)
			error = MPIX_Isend_enqueue(NULL, 0, MPI_INT, 0, 10, MPI_COMM_WORLD, &request, ON_STREAM) ?:
					MPIX_Request_free(&request);
	}
	require(has_said("Plain MPI calls meet it only if you set " SETTING "=1"));
}

/* A rank that is waiting in MPI_Recv() looks no different to the library. */
void a_plain_peer_is_told_of_the_setting(void)
{
	unsetenv(SETTING);
	require(!MPIX_Init());
	if (rank == 0)
		enqueue_against_plain_calls();
	else if (rank == 1)
		answer_with_plain_calls();
	rest_at_barrier();
	if (rank == 0)
		require_refusal(MPIX_Finalize(), MPI_ERR_OTHER, SETTING "=1");
	else
		MPIX_Finalize();
}
