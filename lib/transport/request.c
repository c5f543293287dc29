// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Requests: their pool, their completion, and what they say of themselves. */
#include "transport/request.h"

#include <shunt/cuda.h>
#include <stdlib.h>
#include <string.h>

#include "transport/am.h"
#include "transport/observe.h"
#include "transport/regions.h"
#include "transport/rendezvous.h"
#include "transport/rma/rma.h"
#include "transport/tag.h"
#include "transport/threads.h"
#include "util/sized.h"

#define MAX_CHUNKS (UINT32_MAX / CHUNK_REQUESTS)
#define AFTER_FLAGS (SHUNT_OP_AFTER_STREAM | SHUNT_OP_AFTER_EVENT)

int request_pool_grow(struct request_pool *pool, struct shunt_worker *worker)
{
	uint32_t count = pool->nr_chunks;
	struct shunt_request *chunk, **chunks = pool->chunks;

	/* The table doubles whenever its count is a power of two. */
	if (!(count & (count - 1)))
		chunks =
			reallocarray(chunks, count ? 2 * count : 1, sizeof(struct shunt_request *));
	if (chunks)
		pool->chunks = chunks;
	chunk = chunks && count < MAX_CHUNKS ? arena_alloc(&worker->arena, BLOCK_REQUESTS,
							   CHUNK_REQUESTS * sizeof(*chunk)) :
					       NULL;
	if (!chunk)
		return fail(-ENOMEM, "no memory for more than %llu pending requests",
			    (unsigned long long)count * CHUNK_REQUESTS);
	pool->chunks[pool->nr_chunks++] = chunk;
	for (int i = CHUNK_REQUESTS - 1; i >= 0; i--) {
		chunk[i].worker = worker;
		chunk[i].index = count * CHUNK_REQUESTS + i;
		request_push(pool, &chunk[i]);
	}
	return 0;
}

void request_pool_destroy(struct request_pool *pool)
{
	for (uint32_t i = 0; i < pool->nr_chunks; i++)
		for (int j = 0; j < CHUNK_REQUESTS; j++)
			free(pool->chunks[i][j].why);
	free(pool->chunks);
}

static void set_after(struct shunt_op_attr *attr, uint32_t flag, void *after)
{
	attr->size = attr->size ?: sizeof(*attr);
	attr->flags = (attr->flags & ~AFTER_FLAGS) | flag;
	attr->after = after;
}

void shunt_cuda_after_stream(struct shunt_op_attr *attr, struct CUstream_st *stream)
{
	set_after(attr, SHUNT_OP_AFTER_STREAM, stream);
}

void shunt_cuda_after_event(struct shunt_op_attr *attr, struct CUevent_st *event)
{
	set_after(attr, SHUNT_OP_AFTER_EVENT, event);
}

int operation_check_with(struct shunt_worker *worker, const void *buffer, size_t length,
			 const struct shunt_op_attr *given, uint32_t own_flags,
			 struct operation *operation)
{
	struct shunt_op_attr attr;
	int error;

	*operation = (struct operation){};
	if (!buffer && length)
		return fail(-EINVAL, "the buffer is NULL, but its length is %zu", length);
	if (length > PTRDIFF_MAX)
		return fail(-EINVAL, "the length is %zu; was it negative?", length);
	if (given) {
		error = sized_read(&attr, given, shunt_op_attr);
		if (error)
			return error;
		if (attr.flags & ~(SHUNT_OP_HOST_MEMORY | AFTER_FLAGS | own_flags) ||
		    (attr.flags & AFTER_FLAGS) == AFTER_FLAGS)
			return fail(-EINVAL, "the operation's flags, %#x, are unknown or at odds",
				    attr.flags);
		operation->flags = attr.flags;
		operation->after = attr.after;
	}
	if (operation->flags & SHUNT_OP_WHOLE_WORDS && (uintptr_t)buffer % sizeof(uint64_t))
		return fail(-EINVAL, "SHUNT_OP_WHOLE_WORDS needs an 8-byte aligned buffer, not %p",
			    buffer);
	if ((operation->flags & ~own_flags) == SHUNT_OP_HOST_MEMORY)
		return 0;
	return context_classify(worker->context, buffer, length, &operation->place);
}

static int prepare_gpu(struct shunt_worker *worker, const struct operation *operation,
		       struct transfer *transfer)
{
	int error = 0;

	if (memory_on_gpu(&operation->place))
		error = gpu_queue_get(&worker->gpu_queues, &operation->place, &transfer->queue);
	if (!error && operation->flags & AFTER_FLAGS)
		error = gpu_fence_create(&operation->place, operation->after,
					 operation->flags & SHUNT_OP_AFTER_EVENT, &transfer->fence);
	if (error)
		transfer->queue = NULL;
	else
		transfer->place = operation->place;
	return error;
}

int request_create(struct shunt_worker *worker, const struct operation *operation,
		   struct shunt_request **created)
{
	int error = worker->requests.free ? 0 : request_pool_grow(&worker->requests, worker);
	struct shunt_request *request;

	if (error)
		return error;
	request = request_pop(&worker->requests);
	request->is_special = operation_is_special(operation);
	if (request->is_special)
		error = prepare_gpu(worker, operation, &request->transfer);
	if (error) {
		request_push(&worker->requests, request);
		return error;
	}
	request->transfer.whole_words = operation->flags & SHUNT_OP_WHOLE_WORDS;
	list_init(&request->node.list);
	*created = request;
	return 0;
}

static uint64_t request_id(const struct shunt_request *request)
{
	return (uint64_t)request->uses << 32 | request->index;
}

uint64_t request_new_id(struct shunt_request *request)
{
	request->uses = request->uses + 1 ?: 1;
	return request_id(request);
}

struct shunt_request *request_by_id(struct shunt_peer *peer, uint64_t id, bool is_send)
{
	struct request_pool *pool = &peer->worker->requests;
	struct shunt_request *request;
	uint32_t index = id;

	if (!id || index / CHUNK_REQUESTS >= pool->nr_chunks)
		return NULL;
	request = &pool->chunks[index / CHUNK_REQUESTS][index % CHUNK_REQUESTS];
	if (request->peer != peer || request->is_send != is_send ||
	    id != (is_send ? request->transfer.offer.send_id : request->transfer.recv_id))
		return NULL;
	return request;
}

void request_set_error(struct shunt_request *request, int error)
{
	if (request->result)
		return;
	request->result = error;
	request->why = error_copy();
}

void request_clear_error(struct shunt_request *request)
{
	request->result = 0;
	free(request->why);
	request->why = NULL;
}

static void release_transfer(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct shunt_peer *peer = request->peer;

	if (transfer->fence)
		gpu_fence_destroy(transfer->fence);
	if (transfer->held)
		unexpected_free(&request->worker->matcher, transfer->held);
	if (transfer->am)
		am_release(request);
	if (transfer->lease.mr)
		lease_put(request->worker->context, peer_device(peer), &transfer->lease);
	if (transfer->claim)
		share_release(request);
	if (transfer->export)
		export_put(transfer->export);
	if (transfer->import)
		import_put(transfer->import);
	if (transfer->offer.send_id)
		peer->nr_transfers--;
	*transfer = (struct transfer){};
}

void request_complete(struct shunt_request *request)
{
	list_del(&request->node.list);
	release_transfer(request);
	if (request->result)
		request->length = 0;
	else if (!request->is_send && request->length < request->sent_length)
		request->result = -EMSGSIZE;
	request->state = REQUEST_DONE;
	request->worker->has_news = true;
	observe_completed(request);
}

void request_fail(struct shunt_request *request, int error)
{
	request_set_error(request, error);
	request_complete(request);
}

int request_test_fence(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	int result = transfer->fence ? gpu_fence_test(transfer->fence) : 0;

	if (!result && transfer->fence) {
		gpu_fence_destroy(transfer->fence);
		transfer->fence = NULL;
	}
	return result;
}

void request_report(struct shunt_request *request)
{
	if (request->result == -EMSGSIZE && !request->why)
		error_set(-EMSGSIZE,
			  "the message with tag %#llx has %llu bytes, but the buffer only %llu",
			  (unsigned long long)request->tag,
			  (unsigned long long)request->sent_length,
			  (unsigned long long)request->length);
	else
		error_set(request->result, "%s", request->why ?: error_describe(request->result));
	request_clear_error(request);
}

static const char *posted_waits_for(const struct shunt_request *request)
{
	const struct shunt_peer *peer = request->peer;

	if (peer && peer->status == -EINPROGRESS)
		return "the peer to answer the connection";
	if (peer && peer_is_at_limit(peer))
		return "a matching message, but the peer may send no more until some of its others are received; raise SHUNT_UNEXPECTED_BYTES here";
	return "a matching message";
}

const char *request_waits_for(const struct shunt_request *request)
{
	switch (request->state) {
	case SEND_QUEUED:
		if (request->peer->status == -EINPROGRESS)
			return "the peer to answer the connection";
		if (request->peer->tx_credit < ENVELOPE_CHARGE && !request->transfer.am)
			return "the peer to receive earlier messages, which fill its SHUNT_UNEXPECTED_BYTES";
		return "the peer to make progress";
	case SEND_ANNOUNCED:
		if (request->transfer.am)
			return "the peer to make progress, and run its handlers";
		return request->transfer.withdrawn ? "the peer to answer the cancellation" :
						     "the peer to post a matching receive";
	case SEND_FENCED:
	case RECV_DEFERRED:
		return "the GPU work that it was ordered behind";
	case REQUEST_LANDING:
		return "a copy on the GPU";
	case RECV_POSTED:
	case RECV_INDEXED:
		return posted_waits_for(request);
	case RECV_ASKED:
		return "the GPU work that the send was ordered behind";
	case REQUEST_FLUSH:
		return wait_reason_texts[WAITS_FOR_EARLIER];
	case RECV_SHARING:
		return "the peer to finish writing the buffer";
	case RECV_UNREAD:
	case RECV_READING:
		return "the device to read the sender's buffer";
	default:
		return "the transfer to finish, which needs the peer to make progress";
	}
}

static bool is_one_sided(const struct shunt_request *request)
{
	return request->state == REQUEST_ONE_SIDED || request->state == REQUEST_FLUSH;
}

int request_timed_out(const struct shunt_request *request, int timeout_ms)
{
	if (request->transfer.am && request->tag == AM_FLUSH_TAG)
		return fail(-ETIMEDOUT, "after %d ms, the flush of active messages waits for %s",
			    timeout_ms, request_waits_for(request));
	if (request->transfer.am)
		return fail(-ETIMEDOUT,
			    "after %d ms, the %s of %llu bytes for handler %llu waits for %s",
			    timeout_ms, request->is_send ? "send" : "fetch",
			    (unsigned long long)request->length, (unsigned long long)request->tag,
			    request_waits_for(request));
	if (is_one_sided(request))
		return rma_timed_out(request, timeout_ms);
	return fail(-ETIMEDOUT, "after %d ms, the %s of %llu bytes with tag %#llx waits for %s",
		    timeout_ms, request->is_send ? "send" : "receive",
		    (unsigned long long)request->length, (unsigned long long)request->tag,
		    request_waits_for(request));
}

int shunt_cancel(struct shunt_request *request)
{
	guard_worker(request ? request->worker : NULL);
	int error = request ? worker_check(request->worker) : 0;

	if (error || !request)
		return error;
	if (request->state == REQUEST_FREE)
		return fail(-EINVAL, "this request has completed, and has been freed");
	if (request->state == REQUEST_DONE || request->state == REQUEST_LANDING)
		return 0;
	if (is_one_sided(request))
		rma_cancel(request);
	else if (request->is_send)
		send_cancel(request);
	else
		recv_cancel(request);
	return 0;
}
