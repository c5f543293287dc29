// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Bad arguments and settings, and requests that fail. */
#include <stdlib.h>

#include "mpix/rank.h"

static void refuse_receive(void *buffer, int count, MPI_Datatype type, int source, int tag,
			   MPI_Comm comm, int class, const char *words)
{
	MPIX_Request request = &request;

	describe("%s", words);
	require_refusal(
		MPIX_Irecv_enqueue(buffer, count, type, source, tag, comm, &request, ON_STREAM),
		class, words);
	require(request == MPIX_REQUEST_NULL);
}

static void bad_messages_are_refused(void)
{
	MPI_Comm world = MPI_COMM_WORLD;
	MPIX_Request request;

	refuse_receive(NULL, 1, MPI_INT, 0, 0, world, MPI_ERR_BUFFER, "buffer is NULL");
	refuse_receive(in_ints, -1, MPI_INT, 0, 0, world, MPI_ERR_COUNT, "count is -1");
	refuse_receive(in_ints, 1, MPI_DATATYPE_NULL, 0, 0, world, MPI_ERR_TYPE,
		       "MPI_DATATYPE_NULL");
	refuse_receive(in_ints, 1, MPI_INT, ranks, 0, world, MPI_ERR_RANK, "there is no rank");
	refuse_receive(in_ints, 1, MPI_INT, 0, -7, world, MPI_ERR_TAG, "tag -7");
	refuse_receive(in_ints, 1, MPI_INT, 0, 0, MPI_COMM_NULL, MPI_ERR_COMM, "MPI_COMM_NULL");
	refuse_receive(in_ints, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, MPI_ERR_RANK,
		       "SHUNT_MPIX_USE_MPI=1");
	refuse_receive(in_ints, 1, MPI_INT, 0, MPI_ANY_TAG, world, MPI_ERR_TAG,
		       "SHUNT_MPIX_USE_MPI=1");
	require_refusal(MPIX_Isend_enqueue(out_ints, 1, MPI_INT, 0, 0, world, &request, 2, &stream),
			MPI_ERR_ARG, "2 is not a type of queue");
	require_refusal(MPIX_Isend_enqueue(out_ints, 1, MPI_INT, 0, 0, world, &request, 0, NULL),
			MPI_ERR_ARG, "address of a cudaStream_t");
	require_refusal(MPIX_Isend_enqueue(out_ints, 1, MPI_INT, 0, 0, world, NULL, ON_STREAM),
			MPI_ERR_REQUEST, "nowhere");
	require_refusal(MPIX_Init(), MPI_ERR_OTHER, "twice");
}

static void bad_requests_are_refused(void)
{
	uint64_t garbage = 0;
	MPIX_Request request = &garbage;
	MPIX_Prequest prequest;
	int flag = 0;

	require_refusal(MPIX_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "never made");
	require_refusal(MPIX_Waitall(-1, &request, MPI_STATUSES_IGNORE), MPI_ERR_COUNT, "-1");
	require(!MPIX_Isend_enqueue(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request,
				    ON_STREAM));
	require_refusal(MPIX_Start(&request), MPI_ERR_REQUEST, "not partitioned");
	require_refusal(MPIX_Prequest_create(request, &prequest), MPI_ERR_REQUEST,
			"not partitioned");
	require(!MPIX_Request_free(&request));
	require_refusal(MPIX_Request_free(&request), MPI_ERR_REQUEST, "MPIX_REQUEST_NULL");

	require_refusal(MPIX_Psend_init(out_ints, 0, 1, MPI_INT, 0, 0, MPI_COMM_WORLD,
					MPI_INFO_NULL, &request),
			MPI_ERR_ARG, "0 partitions");
	require_refusal(MPIX_Psend_init(out_ints, 2, INT64_MAX / 3, MPI_INT, 0, 0, MPI_COMM_WORLD,
					MPI_INFO_NULL, &request),
			MPI_ERR_COUNT, "2^63");
	require_refusal(MPIX_Precv_init(in_ints, 1, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD,
					MPI_INFO_NULL, &request),
			MPI_ERR_TAG, "no wildcards");
	require(!MPIX_Psend_init(NULL, 2, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
				 MPI_INFO_NULL, &request));
	require_refusal(MPIX_Pready(0, &request), MPI_ERR_REQUEST, "not been started");
	require(!MPIX_Start(&request));
	require_refusal(MPIX_Start(&request), MPI_ERR_REQUEST, "not been waited for");
	require_refusal(MPIX_Pready(2, &request), MPI_ERR_ARG, "no partition 2");
	require_refusal(MPIX_Parrived(&request, 0, &flag), MPI_ERR_REQUEST, "is a send");
	require(flag && !MPIX_Request_free(&request));
}

const struct test_case refusal_cases[] = { CASE(bad_messages_are_refused),
					   CASE(bad_requests_are_refused),
					   {} };

static void refuse_on_rank_1(const char *name, const char *value, const char *own_words,
			     const char *other_words)
{
	describe("%s=%s", name, value);
	if (rank == 1)
		setenv(name, value, 1);
	require_refusal(MPIX_Init() != MPI_SUCCESS, true, rank == 1 ? own_words : other_words);
	unsetenv(name);
}

void bad_starts_fail_on_every_rank(void)
{
	MPIX_Request request = NULL;

	unsetenv("SHUNT_MPIX_USE_MPI");
	require_refusal(MPIX_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER, "before MPIX_Init");
	refuse_on_rank_1("MPIACX_NFLAGS", "0", "MPIACX_NFLAGS is \"0\"", "failed on rank 1");
	refuse_on_rank_1("MPIACX_NFLAGS", "8k", "MPIACX_NFLAGS is \"8k\"", "failed on rank 1");
	refuse_on_rank_1("SHUNT_MPIX_USE_MPI", "yes", "0, 1 or local", "failed on rank 1");
	refuse_on_rank_1("SHUNT_MPIX_USE_MPI", "1", "ranks differ", "ranks differ");
	refuse_on_rank_1("SHUNT_PLUGINS", "unheard", "unheard", "failed on rank 1");
}

void failures_that_nothing_asked_for_are_told_at_the_end(void)
{
	MPIX_Request requests[2];

	require(!MPIX_Init());
	require(!MPIX_Isend_enqueue(out_ints, 2, MPI_INT, next, 0, MPI_COMM_WORLD, &requests[0],
				    ON_STREAM));
	require(!MPIX_Irecv_enqueue(in_ints, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &requests[1],
				    ON_STREAM));
	require(!MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE, ON_STREAM));
	synchronise();
	require_refusal(MPIX_Finalize(), MPI_ERR_TRUNCATE, "longer than its receive");
}

/* Partitioned requests match in the order of their making, so no other case may use this tag. */
static int init_send(MPIX_Request *request)
{
	return MPIX_Psend_init(out_ints, 1, 1, MPI_INT, next, 32000, MPI_COMM_WORLD, MPI_INFO_NULL,
			       request);
}

void one_request_too_many_is_refused(void)
{
	static MPIX_Request requests[32770], extra;

	setenv("MPIACX_NFLAGS", "32770", 1);
	require(!MPIX_Init());
	unsetenv("MPIACX_NFLAGS");
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		require(!init_send(&requests[i]));
	require_refusal(init_send(&extra), MPI_ERR_OTHER, "raise MPIACX_NFLAGS");
	require(!MPIX_Request_free(&requests[0]) && !init_send(&requests[0]));
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		require(!MPIX_Request_free(&requests[i]));
	require(!MPIX_Finalize());
}

void mpi_carries_no_more_elements_than_an_int_counts(void)
{
	MPIX_Request request;
	MPI_Datatype pairs;

	setenv("SHUNT_MPIX_USE_MPI", "1", 1);
	require(!MPIX_Init());
	unsetenv("SHUNT_MPIX_USE_MPI");
	require(!MPI_Type_contiguous(2, MPI_CHAR, &pairs) && !MPI_Type_commit(&pairs));
	require_refusal(MPIX_Isend_enqueue(out_ints, 1 << 30, pairs, next, 0, MPI_COMM_WORLD,
					   &request, ON_STREAM),
			MPI_ERR_COUNT, "2147483647 basic elements");
	require(!MPI_Type_free(&pairs) && !MPIX_Finalize());
}

static void time_out(bool on_host)
{
	MPIX_Request request;
	MPI_Status status;

	setenv("SHUNT_CHANNEL_TIMEOUT", "1", 1);
	require(!MPIX_Init());
	unsetenv("SHUNT_CHANNEL_TIMEOUT");
	if (rank) {
		/* Whether it has heard that rank 0 gave up is a race. */
		rest_at_barrier();
		MPIX_Finalize();
		return;
	}
	require(!MPIX_Irecv_enqueue(in_ints, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &request,
				    ON_STREAM));
	if (on_host)
		require_refusal(MPIX_Wait(&request, &status), MPI_ERR_OTHER, "the host waited 1 s");
	else
		require_refusal(MPIX_Wait_enqueue(&request, &status, ON_STREAM) ?:
					cu.cuStreamSynchronize(stream),
				0, "a receive from rank");
	require(status_is(&status, previous, 0, MPI_ERR_OTHER, 0));
	rest_at_barrier();
	require_refusal(MPIX_Finalize(), MPI_ERR_OTHER, "SHUNT_MPIX_USE_MPI=1");
}

void a_wait_that_times_out_names_the_setting(void)
{
	time_out(false);
	time_out(true);
}
