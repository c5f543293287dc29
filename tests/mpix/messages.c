// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Plain requests on MPI_COMM_WORLD: every queue, every kind of buffer, order, and statuses. */
#include <pthread.h>
#include <stdlib.h>

#include "mpix/rank.h"

enum place {
	STREAM,
	CAPTURE,
	GRAPH,
	HOST
};

static const char *const place_names[] = { "stream", "capture", "graph", "host" };

/* A place in use. Each call that is made there gets its `queue` from next_queue(). */
struct visit {
	enum place place;
	int qtype, count;
	void *graphs[2];
};

static struct visit begin(enum place place)
{
	if (place == CAPTURE)
		require(!cu.cuStreamBeginCapture(stream, CUDA_CAPTURE_GLOBAL));
	return (struct visit){ .place = place,
			       .qtype = place == GRAPH ? MPIX_QUEUE_CUDA_GRAPH :
							 MPIX_QUEUE_CUDA_STREAM };
}

static void *next_queue(struct visit *visit)
{
	return visit->place == GRAPH ? &visit->graphs[visit->count++] : &stream;
}

static void launch_once(struct visit *visit)
{
	void *executable;

	if (visit->place == CAPTURE)
		require(!cu.cuStreamEndCapture(stream, &visit->graphs[visit->count++]));
	if (!visit->count)
		return;
	executable = instantiate(visit->graphs, visit->count);
	require(!cu.cuGraphLaunch(executable, stream) && !cu.cuGraphExecDestroy(executable));
}

static void pass_on(enum place started, enum place awaited, int turn)
{
	static const int lengths[] = { 4, 0, 25, 5001, 300001, BUFFER_BYTES - 64, 24 };
	const struct buffer *out = &outs[turn % KINDS], *in = &ins[turn / 2 % KINDS];
	const int length = lengths[turn % ARRAY_SIZE(lengths)], tag = turn % 2;
	MPI_Status statuses[2], *wanted = turn % 5 ? statuses : MPI_STATUSES_IGNORE;
	MPIX_Request requests[2];
	struct visit visit;

	describe("%d bytes from kind %d to kind %d, started in a %s, %s wait, %s statuses", length,
		 out->kind, in->kind, place_names[started], place_names[awaited],
		 wanted == statuses ? "with" : "no");
	buffer_fill(out, 0, length, turn * ranks + rank);
	buffer_fill(in, length, 64, 1);
	memset(statuses, 0x55, sizeof(statuses));
	visit = begin(started);
	require(!MPIX_Isend_enqueue(out->at, length, MPI_BYTE, next, tag, MPI_COMM_WORLD,
				    &requests[0], visit.qtype, next_queue(&visit)));
	require(!MPIX_Irecv_enqueue(in->at, length + 64, MPI_BYTE, previous, tag, MPI_COMM_WORLD,
				    &requests[1], visit.qtype, next_queue(&visit)));
	launch_once(&visit);
	visit = begin(awaited);
	if (awaited == HOST)
		require(!MPIX_Waitall(2, requests, wanted));
	else
		require(!MPIX_Waitall_enqueue(2, requests, wanted, visit.qtype,
					      next_queue(&visit)));
	launch_once(&visit);
	if (awaited != HOST)
		synchronise();
	require(requests[0] == MPIX_REQUEST_NULL && requests[1] == MPIX_REQUEST_NULL);
	require(buffer_holds(in, 0, length, turn * ranks + previous) &&
		buffer_holds(in, length, 64, 1));
	require(wanted != statuses || status_is(&statuses[1], previous, tag, MPI_SUCCESS, length));
	require(wanted != statuses || statuses[0].MPI_ERROR == MPI_SUCCESS);
}

/* It begins under a global capture, which the first use of a channel must leave whole. */
static void any_start_meets_any_wait(void)
{
	static const enum place starts[] = { CAPTURE, STREAM, GRAPH };

	for (int turn = 0; turn < (int)test_count(24, 120); turn++)
		pass_on(starts[turn / 4 % 3], turn % 4, turn + turn / 12);
}

static void a_graph_replays_with_new_data_and_statuses(void)
{
	void *graphs[3], *executable;
	MPIX_Request requests[2];
	MPI_Status statuses[2];

	for (int kind = PINNED; kind < KINDS; kind++) {
		int *out = (int *)outs[kind].at, *in = (int *)ins[kind].at;

		require(!MPIX_Isend_enqueue(out, 1, MPI_INT, next, 2, MPI_COMM_WORLD, &requests[0],
					    MPIX_QUEUE_CUDA_GRAPH, &graphs[0]));
		require(!MPIX_Irecv_enqueue(in, 1, MPI_INT, previous, 2, MPI_COMM_WORLD,
					    &requests[1], MPIX_QUEUE_CUDA_GRAPH, &graphs[1]));
		require(!MPIX_Waitall_enqueue(2, requests, statuses, MPIX_QUEUE_CUDA_GRAPH,
					      &graphs[2]));
		executable = instantiate(graphs, 3);
		for (int round = 0; round < (int)test_count(12, 500); round++) {
			describe("kind %d, round %d", outs[kind].kind, round);
			*out = round * ranks + rank;
			memset(statuses, 0x55, sizeof(statuses));
			require(!cu.cuGraphLaunch(executable, stream));
			synchronise();
			require(*in == round * ranks + previous);
			require(status_is(&statuses[1], previous, 2, MPI_SUCCESS, sizeof(int)));
		}
		require(!cu.cuGraphExecDestroy(executable));
	}
}

static void a_graph_that_never_runs_takes_no_message(void)
{
	MPIX_Request request;
	void *graph;

	require(!MPIX_Irecv_enqueue(in_ints, 1, MPI_INT, previous, 1, MPI_COMM_WORLD, &request,
				    MPIX_QUEUE_CUDA_GRAPH, &graph));
	require(!MPIX_Request_free(&request) && !request && !cu.cuGraphDestroy(graph));
	pass_on(STREAM, STREAM, 7);
}

/* All sends come before any receive, and the receives take the tags in the other order. */
static void pass_many(int count, int tags, int first_tag)
{
	int *out = out_ints, *in = in_ints;
	MPIX_Request *requests = calloc(2ul * count, sizeof(*requests));

	require(requests && count % tags == 0);
	for (int i = 0; i < count; i++) {
		out[i] = i * ranks + rank;
		in[i] = -1;
		require(!MPIX_Isend_enqueue(&out[i], 1, MPI_INT, next, first_tag + i % tags,
					    MPI_COMM_WORLD, &requests[i], ON_STREAM));
	}
	for (int tag = tags; tag--;)
		for (int i = tag; i < count; i += tags)
			require(!MPIX_Irecv_enqueue(&in[i], 1, MPI_INT, previous, first_tag + tag,
						    MPI_COMM_WORLD, &requests[count + i],
						    ON_STREAM));
	require(!MPIX_Waitall_enqueue(2 * count, requests, MPI_STATUSES_IGNORE, ON_STREAM));
	synchronise();
	for (int i = 0; i < count; i++)
		require(in[i] == i * ranks + previous);
	free(requests);
}

static void messages_keep_their_order_within_a_tag(void)
{
	pass_many(test_count(100, 2000), 2, 0);
}

static void a_rank_sends_to_itself_on_the_default_stream(void)
{
	void *default_stream = NULL;
	MPIX_Request requests[2];
	MPI_Status status;
	int out = 77, in = 0;

	require(!MPIX_Irecv_enqueue(&in, 1, MPI_INT, rank, 3, MPI_COMM_WORLD, &requests[0],
				    MPIX_QUEUE_CUDA_STREAM, &default_stream));
	require(!MPIX_Isend_enqueue(&out, 1, MPI_INT, rank, 3, MPI_COMM_WORLD, &requests[1],
				    MPIX_QUEUE_CUDA_STREAM, &default_stream));
	require(!MPIX_Wait_enqueue(&requests[0], &status, MPIX_QUEUE_CUDA_STREAM, &default_stream));
	require(!MPIX_Wait(&requests[1], MPI_STATUS_IGNORE) && !cu.cuStreamSynchronize(NULL));
	require(in == out && status_is(&status, rank, 3, MPI_SUCCESS, sizeof(int)));
}

static void nothing_is_sent_and_received(void)
{
	MPIX_Request requests[4] = {};
	MPI_Status statuses[4];

	for (enum place place = STREAM; place < HOST; place++) {
		struct visit visit = begin(place);

		describe("in a %s", place_names[place]);
		memset(statuses, 0x55, sizeof(statuses));
		require(!MPIX_Irecv_enqueue(NULL, 5, MPI_INT, MPI_PROC_NULL, 1, MPI_COMM_WORLD,
					    &requests[0], visit.qtype, next_queue(&visit)));
		require(!MPIX_Isend_enqueue(NULL, 0, MPI_INT, next, 1, MPI_COMM_WORLD, &requests[2],
					    visit.qtype, next_queue(&visit)));
		launch_once(&visit);
		visit = begin(place);
		require(!MPIX_Irecv_enqueue(NULL, 0, MPI_INT, previous, 1, MPI_COMM_WORLD,
					    &requests[3], visit.qtype, next_queue(&visit)));
		require(!MPIX_Waitall_enqueue(4, requests, statuses, visit.qtype,
					      next_queue(&visit)));
		launch_once(&visit);
		synchronise();
		require(status_is(&statuses[0], MPI_PROC_NULL, MPI_ANY_TAG, MPI_SUCCESS, 0));
		require(status_is(&statuses[1], MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, 0));
		require(status_is(&statuses[3], previous, 1, MPI_SUCCESS, 0));
	}
	require(!MPIX_Isend_enqueue(out_ints, 1, MPI_INT, MPI_PROC_NULL, 1, MPI_COMM_WORLD,
				    &requests[0], ON_STREAM));
	require(!MPIX_Waitall(2, requests, statuses) && !requests[0]);
	require(!MPIX_Waitall(0, NULL, MPI_STATUSES_IGNORE));
}

static void a_short_receive_is_told_so(void)
{
	MPIX_Request requests[4];
	MPI_Status statuses[4];
	MPI_Comm comm;

	MPI_Comm_dup(MPI_COMM_WORLD, &comm);
	/* Where MPI carries them, these would be fatal. MPICH asks MPI_COMM_WORLD. */
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	in_ints[1] = in_ints[3] = -1;
	for (int i = 0; i < 4; i += 2) {
		require(!MPIX_Isend_enqueue(out_ints, 2, MPI_INT, next, 4, comm, &requests[i],
					    ON_STREAM));
		require(!MPIX_Irecv_enqueue(&in_ints[i], 1, MPI_INT, previous, 4, comm,
					    &requests[i + 1], ON_STREAM));
	}
	require_refusal(MPIX_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS,
			"longer than its receive");
	require_refusal(MPIX_Waitall_enqueue(2, requests + 2, statuses + 2, ON_STREAM) ?:
				cu.cuStreamSynchronize(stream),
			0, "longer than its receive");
	for (int i = 0; i < 4; i += 2) {
		require(statuses[i].MPI_ERROR == MPI_SUCCESS && in_ints[i + 1] == -1);
		require(status_is(&statuses[i + 1], previous, 4, MPI_ERR_TRUNCATE, 0));
	}
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Comm_free(&comm);
}

/* MPI cannot finish the synchronous send while its receiver makes no MPI call. */
static void a_host_wait_keeps_plain_mpi_going(void)
{
	MPIX_Request request;
	MPI_Request plain;

	if (rank == 0) {
		MPI_Irecv(ins[PINNED].at, BUFFER_BYTES, MPI_BYTE, 1, 9, MPI_COMM_WORLD, &plain);
		require(!MPIX_Irecv_enqueue(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request,
					    ON_STREAM));
		require(!MPIX_Wait(&request, MPI_STATUS_IGNORE) &&
			!MPI_Wait(&plain, MPI_STATUS_IGNORE));
	} else if (rank == 1) {
		MPI_Ssend(outs[PINNED].at, BUFFER_BYTES, MPI_BYTE, 0, 9, MPI_COMM_WORLD);
		require(!MPIX_Isend_enqueue(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request,
					    ON_STREAM));
		require(!MPIX_Wait(&request, MPI_STATUS_IGNORE));
	}
}

const struct test_case message_cases[] = { CASE(any_start_meets_any_wait),
					   CASE(a_graph_replays_with_new_data_and_statuses),
					   CASE(a_graph_that_never_runs_takes_no_message),
					   CASE(messages_keep_their_order_within_a_tag),
					   CASE(a_rank_sends_to_itself_on_the_default_stream),
					   CASE(nothing_is_sent_and_received),
					   CASE(a_short_receive_is_told_so),
					   CASE(a_host_wait_keeps_plain_mpi_going),
					   {} };

#define THREADS 2
#define THREAD_MESSAGES 20

/* With no CUDA context of its own. Its waits are the host's, since streams may share a queue. */
static void *pass_in_thread(void *queue)
{
	static int count;
	int slot = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) % THREADS;
	MPIX_Request requests[2];

	for (int i = 0; i < THREAD_MESSAGES; i++) {
		out_ints[slot] = i * ranks + rank;
		require(!MPIX_Isend_enqueue(&out_ints[slot], 1, MPI_INT, next, 10 + slot,
					    MPI_COMM_WORLD, &requests[0], MPIX_QUEUE_CUDA_STREAM,
					    queue));
		require(!MPIX_Irecv_enqueue(&in_ints[slot], 1, MPI_INT, previous, 10 + slot,
					    MPI_COMM_WORLD, &requests[1], MPIX_QUEUE_CUDA_STREAM,
					    queue));
		require(!MPIX_Waitall(2, requests, MPI_STATUSES_IGNORE));
		require(in_ints[slot] == i * ranks + previous);
	}
	return NULL;
}

static void threads_enqueue_at_once(void)
{
	pthread_t threads[THREADS];
	void *streams[THREADS];

	for (int i = 0; i < THREADS; i++)
		require(!cu.cuStreamCreateWithPriority(&streams[i], CUDA_STREAM_NON_BLOCKING, 0));
	for (int i = 0; i < THREADS; i++)
		require(!pthread_create(&threads[i], NULL, pass_in_thread, &streams[i]));
	for (int i = 0; i < THREADS; i++)
		require(!pthread_join(threads[i], NULL) && !cu.cuStreamDestroy(streams[i]));
}

/* More than can be mapped, and enough to push one another out of the cache. */
static void many_tags_stay_apart(void)
{
	const int tags = test_count(300, 1500);

	pass_many(tags, tags, 100);
}

/* More than there can be at once, in a long run. */
static void requests_are_reclaimed(void)
{
	for (size_t round = 0; round < test_count(2, 350); round++) {
		describe("round %zu", round);
		pass_many(50, 1, 0);
	}
}

const struct test_case last_cases[] = {
	CASE(threads_enqueue_at_once), CASE(requests_are_reclaimed), CASE(many_tags_stay_apart), {}
};
