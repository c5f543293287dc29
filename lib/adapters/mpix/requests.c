// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Requests: checking what the program asks for, making and freeing them, and their statuses. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "acx.h"

/* No address is this large, so it also tells a request from a pointer to one. */
#define REQUEST_MAGIC 0xacc0ffee5ca1ab1eull

static int check_envelope(const struct message *message, int nr_peers)
{
	bool any_source = !message->is_send && message->peer == MPI_ANY_SOURCE;
	bool any_tag = !message->is_send && message->tag == MPI_ANY_TAG;
	int class = any_source ? MPI_ERR_RANK : MPI_ERR_TAG;

	if (!any_tag && (message->tag < 0 || message->tag > runtime.max_tag))
		return fail(MPI_ERR_TAG, "tag %d is outside 0 to %d", message->tag,
			    runtime.max_tag);
	if (message->peer == MPI_PROC_NULL)
		return MPI_SUCCESS;
	if (!any_source && (message->peer < 0 || message->peer >= nr_peers))
		return fail(MPI_ERR_RANK, "there is no rank %d: the communicator has %d",
			    message->peer, nr_peers);
	if ((any_source || any_tag) && message->partitions)
		return fail(class, "MPI allows no wildcards in a partitioned receive");
	if ((any_source || any_tag) && runtime.carrier == CARRIER_SHUNT)
		return fail(class, "%s needs MPI to carry the messages: set " USE_MPI_SETTING "=1",
			    any_source ? "MPI_ANY_SOURCE" : "MPI_ANY_TAG");
	return MPI_SUCCESS;
}

/* MPI is given the packed bytes as elements, so that type signatures match. */
static int count_elements(struct request *request, const struct layout *layout)
{
	int size = 1;

	MPI_Type_size(layout->element, &size);
	if (request->bytes / size > INT_MAX)
		return fail(MPI_ERR_COUNT,
			    "with " USE_MPI_SETTING ", a message has at most %d basic elements",
			    INT_MAX);
	request->element = layout->element;
	request->elements = request->bytes / size;
	return MPI_SUCCESS;
}

static void destroy(void *arg)
{
	struct request *request = arg;

	if (request->prequest)
		prequest_give_back(request->prequest);
	communicator_put(request->communicator);
	free(request);
}

static int attach_transfer(struct request *request)
{
	static char nothing;
	const struct message *message = &request->message;
	struct shunt_transfer_attr attr = { .size = sizeof(attr),
					    .partitions = message->partitions,
					    .on_free = destroy,
					    .user = request };
	struct layout layout;
	MPI_Count count;
	void *buffer;
	int error;

	if (__builtin_mul_overflow(message->count, message->partitions ?: 1, &count))
		return fail(MPI_ERR_COUNT, "the message would have over 2^63 elements");
	error = layout_of(message->datatype, count, &layout);
	if (error)
		return error;
	request->bytes = layout_bytes(&layout);
	if (runtime.carrier != CARRIER_SHUNT && !message->partitions)
		error = count_elements(request, &layout);
	if (error)
		return error;
	/* With MPI_BOTTOM, the offset is the address. */
	buffer = request->bytes ? (void *)((uintptr_t)message->buffer + layout.offset) : &nothing;
	if (!buffer)
		return fail(MPI_ERR_BUFFER, "the buffer is NULL");
	memcpy(attr.strides, layout.strides, sizeof(attr.strides));
	return route_transfer(request, buffer, layout.block, &attr);
}

int request_create(const struct message *message, MPIX_Request *handle)
{
	struct request *request;
	int error;

	if (message->comm == MPI_COMM_NULL)
		return fail(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL");
	if (message->datatype == MPI_DATATYPE_NULL)
		return fail(MPI_ERR_TYPE, "the datatype is MPI_DATATYPE_NULL");
	if (message->count < 0)
		return fail(MPI_ERR_COUNT, "the count is %lld", (long long)message->count);
	request = malloc(sizeof(*request));
	if (request)
		*request = (struct request){ .magic = REQUEST_MAGIC,
					     .message = *message,
					     .communicator = communicator_get(message->comm),
					     .hub_rank = MPI_UNDEFINED,
					     .source = message->peer,
					     .tag = message->tag,
					     .status = MPI_STATUS_IGNORE };
	if (!request || !request->communicator) {
		free(request);
		return fail(MPI_ERR_NO_MEM, "out of memory");
	}
	error = check_envelope(message, request->communicator->nr_peers);
	if (!error && message->peer != MPI_PROC_NULL)
		error = attach_transfer(request);
	if (error)
		destroy(request);
	else
		*handle = request;
	return error;
}

int request_begin(const char *call, MPIX_Request *handle)
{
	int error = enter(call);

	/* Programs that ignore a failure go on to wait for it. */
	if (handle)
		*handle = MPIX_REQUEST_NULL;
	else if (!error)
		error = fail(MPI_ERR_REQUEST, "there is nowhere to put the request");
	return error;
}

void request_free(MPIX_Request *handle)
{
	struct request *request = *handle;

	*handle = MPIX_REQUEST_NULL;
	request->magic = 0;
	if (request->prequest)
		request->prequest->is_void = 1;
	if (request->transfer)
		shunt.transfer_destroy(request->transfer);
	else
		destroy(request);
}

int MPIX_Request_free(MPIX_Request *request)
{
	int error = requests_check(__func__, 1, request, false);

	if (error)
		return error;
	if (!*request)
		return fail(MPI_ERR_REQUEST, "the request is MPIX_REQUEST_NULL");
	request_free(request);
	return MPI_SUCCESS;
}

int requests_check(const char *call, int count, const MPIX_Request *handles,
		   bool must_be_partitioned)
{
	int error = enter(call);

	if (error)
		return error;
	if (count < 0)
		return fail(MPI_ERR_COUNT, "the count is %d", count);
	if (count && !handles)
		return fail(MPI_ERR_REQUEST, "the pointer to the requests is NULL");
	for (int i = 0; i < count; i++) {
		const struct request *request = handles[i];

		if (request && request->magic != REQUEST_MAGIC)
			return fail(MPI_ERR_REQUEST, "request %d was never made, or has been freed",
				    i);
		if (must_be_partitioned && (!request || !request->message.partitions))
			return fail(MPI_ERR_REQUEST, "request %d is not partitioned", i);
	}
	return MPI_SUCCESS;
}

MPIX_Request handle_behind(void *either)
{
	return !either || *(uint64_t *)either == REQUEST_MAGIC ? either : *(MPIX_Request *)either;
}

int transfers_of(int count, const MPIX_Request *handles, struct shunt_transfer ***list,
		 size_t *length)
{
	*list = malloc((count + 1ul) * sizeof(struct shunt_transfer *));
	*length = 0;
	if (!*list)
		return fail(MPI_ERR_NO_MEM, "out of memory");
	for (int i = 0; i < count; i++) {
		const struct request *request = handles[i];

		if (request && request->transfer)
			(*list)[(*length)++] = request->transfer;
	}
	return MPI_SUCCESS;
}

MPI_Status *status_at(MPI_Status *statuses, int index)
{
	const MPI_Status *const ignored[] = { NULL, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE };

	for (size_t i = 0; i < sizeof(ignored) / sizeof(ignored[0]); i++)
		if (statuses == ignored[i])
			return MPI_STATUS_IGNORE;
	return &statuses[index];
}

void status_fill(MPI_Status *status, const struct request *request,
		 const struct shunt_transfer_status *end)
{
	bool has_message = request && request->transfer;

	if (status == MPI_STATUS_IGNORE)
		return;
	status->MPI_SOURCE = request ? request->source : MPI_ANY_SOURCE;
	status->MPI_TAG = has_message ? request->tag : MPI_ANY_TAG;
	status->MPI_ERROR = has_message ? class_of_errno(end->result) : MPI_SUCCESS;
	MPI_Status_set_cancelled(status, 0);
	MPI_Status_set_elements_x(status, MPI_BYTE, has_message ? end->length : 0);
}

int request_check_end(const struct request *request, int result)
{
	const struct message *message = &request->message;

	if (!result)
		return MPI_SUCCESS;
	return fail(class_of_errno(result), "a %s rank %d with tag %d failed: %s",
		    message->is_send ? "send to" : "receive from", request->source, request->tag,
		    describe_result(result));
}
