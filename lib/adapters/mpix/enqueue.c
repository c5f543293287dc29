// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The calls that put starts and waits on a stream, or into a new graph. */
#include <stdlib.h>

#include "acx.h"

static int check_queue(int qtype, const void *queue)
{
	if (qtype != MPIX_QUEUE_CUDA_STREAM && qtype != MPIX_QUEUE_CUDA_GRAPH)
		return fail(MPI_ERR_ARG, "%d is not a type of queue", qtype);
	if (!queue)
		return fail(MPI_ERR_ARG,
			    "the queue is NULL; pass the address of a cudaStream_t or cudaGraph_t");
	return MPI_SUCCESS;
}

/* `step` is shunt_enqueue_start() or shunt_enqueue_wait(). With nothing to do, a graph is empty. */
static int enqueue(__typeof__(shunt_enqueue_start) *step, int count, const MPIX_Request *handles,
		   int qtype, void *queue)
{
	struct CUgraph_st *graph = NULL;
	struct shunt_transfer **transfers;
	struct shunt_queue place;
	size_t length;
	int error = transfers_of(count, handles, &transfers, &length);

	if (!error && qtype == MPIX_QUEUE_CUDA_GRAPH)
		error = graph_create(&graph);
	if (!error && length) {
		if (graph)
			shunt.cuda_in_graph(&place, graph, NULL, 0);
		else
			shunt.cuda_on_stream(&place, *(struct CUstream_st **)queue);
		error = check_shunt(step(&place, transfers, length));
	}
	if (graph && error)
		graph_destroy(graph);
	else if (graph)
		*(struct CUgraph_st **)queue = graph;
	free(transfers);
	return error;
}

static int enqueue_message(const char *call, struct message message, MPIX_Request *handle,
			   int qtype, void *queue)
{
	int error = request_begin(call, handle);

	if (!error)
		error = check_queue(qtype, queue);
	if (!error)
		error = request_create(&message, handle);
	if (error)
		return error;
	error = enqueue(shunt.enqueue_start, 1, handle, qtype, queue);
	if (error)
		request_free(handle);
	return error;
}

int MPIX_Isend_enqueue(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
		       MPI_Comm comm, MPIX_Request *request, int qtype, void *queue)
{
	struct message message = { (void *)buf, count, datatype, dest, tag, comm, true, 0 };

	return enqueue_message("MPIX_Isend_enqueue", message, request, qtype, queue);
}

int MPIX_Irecv_enqueue(void *buf, int count, MPI_Datatype datatype, int source, int tag,
		       MPI_Comm comm, MPIX_Request *request, int qtype, void *queue)
{
	struct message message = { buf, count, datatype, source, tag, comm, false, 0 };

	return enqueue_message("MPIX_Irecv_enqueue", message, request, qtype, queue);
}

static int enqueue_starts(const char *call, int count, MPIX_Request *handles, int qtype,
			  void *queue)
{
	int error = requests_check(call, count, handles, true);

	if (!error)
		error = check_queue(qtype, queue);
	if (!error)
		error = enqueue(shunt.enqueue_start, count, handles, qtype, queue);
	for (int i = 0; !error && i < count; i++)
		((struct request *)handles[i])->is_enqueued = true;
	return error;
}

int MPIX_Start_enqueue(MPIX_Request *request, int qtype, void *queue)
{
	return enqueue_starts(__func__, 1, request, qtype, queue);
}

int MPIX_Startall_enqueue(int count, MPIX_Request *requests, int qtype, void *queue)
{
	return enqueue_starts(__func__, count, requests, qtype, queue);
}

/* On the proxy's thread, before the queue goes on. */
static void report_to_status(void *user, const struct shunt_transfer_status *end)
{
	struct request *request = user;

	request_check_end(request, end->result);
	status_fill(__atomic_load_n(&request->status, __ATOMIC_RELAXED), request, end);
}

/* Only a wait with a status pays for a trip to the CPU. */
static int aim_status(struct request *request, MPI_Status *status)
{
	/* A partitioned request's next wait may take over the pointer before this one runs. */
	if (!request || !request->transfer || request->message.partitions)
		status_fill(
			status, request,
			&(struct shunt_transfer_status){ .length = request ? request->bytes : 0 });
	if (!request || !request->transfer)
		return MPI_SUCCESS;
	__atomic_store_n(&request->status, status, __ATOMIC_RELAXED);
	if (status == MPI_STATUS_IGNORE)
		return MPI_SUCCESS;
	return check_shunt(shunt.transfer_on_awaited(request->transfer, report_to_status));
}

static int enqueue_waits(const char *call, int count, MPIX_Request *handles, MPI_Status *statuses,
			 int qtype, void *queue)
{
	int error = requests_check(call, count, handles, false);

	if (!error)
		error = check_queue(qtype, queue);
	for (int i = 0; !error && i < count; i++)
		error = aim_status(handles[i], status_at(statuses, i));
	if (!error)
		error = enqueue(shunt.enqueue_wait, count, handles, qtype, queue);
	for (int i = 0; !error && i < count; i++) {
		struct request *request = handles[i];

		if (request && request->message.partitions)
			request->is_enqueued = true;
		else if (request)
			request_free(&handles[i]);
	}
	return error;
}

int MPIX_Wait_enqueue(MPIX_Request *request, MPI_Status *status, int qtype, void *queue)
{
	return enqueue_waits("MPIX_Wait_enqueue", 1, request, status, qtype, queue);
}

int MPIX_Waitall_enqueue(int count, MPIX_Request *requests, MPI_Status *statuses, int qtype,
			 void *queue)
{
	return enqueue_waits("MPIX_Waitall_enqueue", count, requests, statuses, qtype, queue);
}
