// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Message passing. Nothing else uses the worker's tags, so they are the program's as they are. */
#include "runtime.h"

void translate_status(const struct shunt_status *from, ports1_Status *to)
{
	if (to)
		*to = (ports1_Status){ shunt_job_rank_of(runtime->job, from->peer), from->tag,
				       from->sent_length };
}

static int check_tag(int tag)
{
	return tag < 0 ? fail(-EINVAL, "the tag, %d, is negative", tag) : 0;
}

static int check_handle(const int *handle)
{
	return handle ? check_running() : fail(-EINVAL, "a message needs a place for its handle");
}

static int find_source(int source, int tag, struct shunt_peer **peer, uint64_t *mask)
{
	int error = tag == PORTS1_ANY_TAG ? 0 : check_tag(tag);

	*mask = tag == PORTS1_ANY_TAG ? SHUNT_MASK_ANY : SHUNT_MASK_EXACT;
	*peer = SHUNT_ANY_PEER;
	return error || source == PORTS1_ANY_SOURCE ? error : peer_of(source, peer);
}

static int start_send(const void *buffer, int length, int dest, int tag,
		      struct shunt_request **request)
{
	struct shunt_peer *peer;
	int error = check_buffer(buffer, length) ?: check_tag(tag) ?: peer_of(dest, &peer);

	return error ?: from_shunt(shunt_tag_send(peer, buffer, length, tag, NULL, request));
}

static int start_receive(void *buffer, int length, int source, int tag,
			 struct shunt_request **request)
{
	struct shunt_peer *peer;
	uint64_t mask;
	int error = check_buffer(buffer, length) ?: find_source(source, tag, &peer, &mask);

	if (error)
		return error;
	return from_shunt(
		shunt_tag_recv(runtime->worker, peer, buffer, length, tag, mask, NULL, request));
}

int ports1_Send(const void *buffer, int length, int dest, int tag)
{
	struct shunt_request *request;

	return start_send(buffer, length, dest, tag, &request) ?: await_request(&request, NULL);
}

int ports1_Recv(void *buffer, int length, int source, int tag, ports1_Status *status)
{
	struct shunt_request *request;
	struct shunt_status outcome;
	int result = start_receive(buffer, length, source, tag, &request);

	if (result)
		return result;
	result = await_request(&request, &outcome);
	if (!result || result == -EMSGSIZE)
		translate_status(&outcome, status);
	return result;
}

int ports1_Isend(const void *buffer, int length, int dest, int tag, int *handle)
{
	struct operation *operation;
	int error = check_handle(handle) ?: operation_create(dest, &operation);

	if (error)
		return error;
	error = start_send(buffer, length, dest, tag, &operation->request);
	return operation_started(operation, error, handle);
}

int ports1_Irecv(void *buffer, int length, int source, int tag, ports1_Status *status, int *handle)
{
	struct operation *operation;
	int error = check_handle(handle) ?: operation_create(source, &operation);

	if (error)
		return error;
	operation->status = status;
	error = start_receive(buffer, length, source, tag, &operation->request);
	return operation_started(operation, error, handle);
}

int ports1_Iprobe(int source, int tag, ports1_Status *status)
{
	struct shunt_status found;
	struct shunt_peer *peer;
	uint64_t mask;
	int result = check_running() ?: find_source(source, tag, &peer, &mask);

	if (result)
		return result;
	result = from_shunt(shunt_tag_probe(runtime->worker, peer, tag, mask, &found));
	if (result > 0)
		translate_status(&found, status);
	return result;
}
