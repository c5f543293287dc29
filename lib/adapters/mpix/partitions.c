// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Partitioned requests: making and starting them, their partitions, and their handles for kernels.
 */
#include <stdlib.h>

#include "acx.h"

static int create_partitioned(const char *call, struct message message, MPIX_Request *handle)
{
	int error = request_begin(call, handle);

	if (error)
		return error;
	if (message.partitions <= 0)
		return fail(MPI_ERR_ARG, "there are %d partitions; at least 1 is needed",
			    message.partitions);
	return request_create(&message, handle);
}

int MPIX_Psend_init(const void *buf, int partitions, MPI_Count count, MPI_Datatype datatype,
		    int dest, int tag, MPI_Comm comm, MPI_Info info, MPIX_Request *request)
{
	struct message message = {
		(void *)buf, count, datatype, dest, tag, comm, true, partitions
	};

	return create_partitioned(__func__, message, request);
}

int MPIX_Precv_init(void *buf, int partitions, MPI_Count count, MPI_Datatype datatype, int source,
		    int tag, MPI_Comm comm, MPI_Info info, MPIX_Request *request)
{
	struct message message = { buf, count, datatype, source, tag, comm, false, partitions };

	return create_partitioned(__func__, message, request);
}

static int start(const char *call, int count, MPIX_Request *handles)
{
	int error = requests_check(call, count, handles, true);
	struct shunt_transfer **transfers = NULL;
	size_t length = 0;

	for (int i = 0; !error && i < count; i++) {
		const struct request *request = handles[i];

		if (request->is_active && !request->is_enqueued)
			error = fail(MPI_ERR_REQUEST,
				     "request %d has not been waited for since its last start", i);
	}
	if (!error)
		error = transfers_of(count, handles, &transfers, &length);
	if (!error && length)
		error = check_shunt(shunt.transfer_start(transfers, length));
	for (int i = 0; !error && i < count; i++)
		((struct request *)handles[i])->is_active = true;
	free(transfers);
	return error;
}

int MPIX_Start(MPIX_Request *request)
{
	return start(__func__, 1, request);
}

int MPIX_Startall(int count, MPIX_Request *requests)
{
	return start(__func__, count, requests);
}

static int check_partition(const char *call, MPIX_Request handle, int partition, bool is_send)
{
	int error = requests_check(call, 1, &handle, true);
	const struct request *request = handle;

	if (error)
		return error;
	if (request->message.is_send != is_send)
		return fail(MPI_ERR_REQUEST, "the request is a %s", is_send ? "receive" : "send");
	if (partition < 0 || partition >= request->message.partitions)
		return fail(MPI_ERR_ARG, "there is no partition %d: the request has %d", partition,
			    request->message.partitions);
	return MPI_SUCCESS;
}

int mpiacx_pready(int partition, void *request)
{
	struct request *send = handle_behind(request);
	int error = check_partition("MPIX_Pready", send, partition, true);

	if (error)
		return error;
	if (request_is_idle(send))
		return fail(MPI_ERR_REQUEST, "the request has not been started");
	return send->transfer ? check_shunt(shunt.partition_ready(send->transfer, partition, 1)) :
				MPI_SUCCESS;
}

int mpiacx_parrived(void *request, int partition, int *flag)
{
	struct request *receive = handle_behind(request);
	int result, error = check_partition("MPIX_Parrived", receive, partition, false);

	if (!flag)
		return fail(MPI_ERR_ARG, "the flag is NULL");
	*flag = 1;
	if (error || request_is_idle(receive) || !receive->transfer)
		return error;
	result = shunt.partition_arrived(receive->transfer, partition);
	*flag = result != 0;
	return result < 0 ? request_check_end(receive, result) : MPI_SUCCESS;
}

static int make_prequest(struct request *request)
{
	struct mpiacx_prequest filled = { .is_void = !request->transfer };
	int error = MPI_SUCCESS;

	if (request->transfer)
		error = check_shunt(shunt.transfer_for_kernel(request->transfer, &filled.transfer));
	if (!error)
		error = prequest_take(&request->prequest);
	if (!error)
		*request->prequest = filled;
	return error;
}

int MPIX_Prequest_create(MPIX_Request request, MPIX_Prequest *prequest)
{
	MPIX_Request handle = handle_behind(request);
	int error = requests_check(__func__, 1, &handle, true);
	struct request *owner = handle;

	if (error)
		return error;
	if (!prequest)
		return fail(MPI_ERR_ARG, "there is nowhere to put the prequest");
	if (!owner->prequest)
		error = make_prequest(owner);
	*prequest = owner->prequest;
	return error;
}

/* Its memory goes with the request, so kernels that are still running need not be waited for. */
int MPIX_Prequest_free(MPIX_Prequest *prequest)
{
	current_call = __func__;
	if (!prequest)
		return fail(MPI_ERR_ARG, "the pointer to the prequest is NULL");
	*prequest = MPIX_PREQUEST_NULL;
	return MPI_SUCCESS;
}
