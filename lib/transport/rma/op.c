// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* An operation's life: posting, completing, cancelling, and what it says of itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/observe.h"
#include "transport/rma/flow.h"

#define MAX_SPARE_OPS 2048

static void release_pooled(struct rma_op *op)
{
	struct rma_worker *rma = op->flow->peer->worker->rma;

	if (rma->nr_spare_ops == MAX_SPARE_OPS) {
		free(op);
		return;
	}
	rma->nr_spare_ops++;
	/* At the front, where it is taken next while it is still in the cache. */
	list_add_tail(&op->node, rma->spare_ops.next);
}

static const struct rma_class rma_pooled = { .release = release_pooled };

struct rma_op *rma_op_new(struct shunt_worker *worker)
{
	struct rma_worker *rma = worker->rma;
	struct rma_op *op;

	if (rma->nr_spare_ops) {
		op = list_first_entry(&rma->spare_ops, struct rma_op, node);
		list_del(&op->node);
		rma->nr_spare_ops--;
	} else {
		op = malloc(sizeof(*op));
	}
	if (op)
		*op = (struct rma_op){ .class = &rma_pooled };
	else
		error_set(-ENOMEM, "no memory for another pending operation");
	return op;
}

void rma_set_error(struct rma_op *op, int error)
{
	if (op->result)
		return;
	op->result = error;
	op->why = error_copy();
}

bool rma_has_block(struct rma_op *op)
{
	while (!op->block.length && !op->has_taken_all)
		op->has_taken_all =
			!op->class->next_block || !op->class->next_block(op, &op->block);
	return op->block.length;
}

static void release(struct rma_op *op)
{
	struct shunt_remote *remotes[] = { op->remote, op->word_remote };

	free(op->why);
	op->class->release(op);
	for (size_t i = 0; i < ARRAY_SIZE(remotes); i++)
		if (remotes[i])
			remote_put(remotes[i]);
}

static void complete_request(struct rma_op *op)
{
	struct shunt_request *request = op->request;

	request->protocol = op->protocol;
	request->result = op->result;
	request->why = op->why;
	op->why = NULL;
	request_complete(request);
}

static void complete(struct rma_op *op)
{
	struct rma_flow *flow = op->flow;
	struct shunt_worker *worker = flow->peer->worker;

	list_del(&op->node);
	list_del(&op->in_flow);
	list_del(&op->in_worker);
	flow->nr_unordered -= op->is_unordered;
	flow->nr_copyable -= op->is_copyable;
	if (op->fence)
		gpu_fence_destroy(op->fence);
	if (op->lease.mr)
		lease_put(worker->context, peer_device(flow->peer), &op->lease);
	if (op->queue && !op->result && op->protocol == SHUNT_PROTOCOL_HOST_STAGED)
		worker->stats.staged_transfers += key_is_on_gpu(&op->remote->key);
	if (op->is_posting) {
		op->state = RMA_ENDED;
		return;
	}
	note_close(op->note, op->protocol, op->result, op->why);
	if (op->request)
		complete_request(op);
	else if (op->result && op->kind != RMA_FENCE)
		flushes_note_failure(op);
	release(op);
	flushes_complete(flow);
}

static enum wait_reason reason_of(const struct rma_op *op)
{
	if (op->state == RMA_QUEUED && op->flow->queued.next != &op->node)
		return WAITS_FOR_EARLIER;
	if (op->kind == RMA_FENCE)
		return WAITS_FOR_FENCE;
	if (op->fence)
		return WAITS_FOR_GPU_WORK;
	if (op->state == RMA_LANDING)
		return WAITS_FOR_GPU_COPY;
	if (op->path == PATH_DIRECT && !op->has_sent_messages)
		return WAITS_FOR_DEVICE;
	return WAITS_FOR_TARGET;
}

void op_update_note(const struct rma_op *op)
{
	note_waits_for(op->note, reason_of(op));
}

static void move(struct rma_op *op, enum rma_state state, struct list_head *list)
{
	if (op->state == state)
		return;
	op->state = state;
	list_move_tail(&op->node, list);
	op_update_note(op);
	peer_schedule(op->flow->peer);
}

static bool has_landed(struct rma_op *op)
{
	int result = op->ticket ? gpu_queue_test(op->queue, op->ticket) : 0;

	if (result == -EINPROGRESS)
		return false;
	if (result)
		rma_set_error(op, result);
	op->ticket = 0;
	for (size_t i = 0; i < ARRAY_SIZE(op->gates); i++) {
		if (op->gates[i])
			gate_leave(op->gates[i]);
		op->gates[i] = NULL;
	}
	return true;
}

void op_settle(struct rma_op *op)
{
	if (op->nr_parts)
		op_update_note(op);
	else if (!has_landed(op))
		move(op, RMA_LANDING, &op->flow->landing);
	else if (op->word.remote && !op->result)
		move(op, RMA_SIGNALLING, &op->flow->signals);
	else
		complete(op);
}

void rma_part_done(struct rma_op *op)
{
	op->nr_parts--;
	if (op->state == RMA_STARTED)
		op_settle(op);
}

void ops_fail_all(struct rma_flow *flow, int error)
{
	while (!list_empty(&flow->ops)) {
		struct rma_op *op = list_first_entry(&flow->ops, struct rma_op, in_flow);

		peer_report(flow->peer);
		rma_set_error(op, error);
		if (op->ticket)
			gpu_queue_drain(op->queue);
		has_landed(op);
		complete(op);
	}
}

static int prepare(struct rma_op *op, const struct operation *operation, bool needs_request)
{
	struct shunt_worker *worker = op->flow->peer->worker;
	int error = 0;

	op->place = operation->place;
	if (needs_request && !worker->requests.free)
		error = request_pool_grow(&worker->requests, worker);
	if (!error && memory_on_gpu(&op->place))
		error = gpu_queue_get(&worker->gpu_queues, &op->place, &op->queue);
	if (!error && operation->flags & (SHUNT_OP_AFTER_STREAM | SHUNT_OP_AFTER_EVENT))
		error = gpu_fence_create(&op->place, operation->after,
					 operation->flags & SHUNT_OP_AFTER_EVENT, &op->fence);
	return error;
}

static void enqueue(struct rma_op *op)
{
	struct rma_flow *flow = op->flow;
	struct rma_worker *rma = flow->peer->worker->rma;

	op->number = ++rma->last_number;
	list_add_tail(&op->node, &flow->queued);
	list_add_tail(&op->in_flow, &flow->ops);
	list_add_tail(&op->in_worker, &rma->ops);
}

static struct shunt_request *add_request(struct rma_op *op)
{
	struct shunt_peer *peer = op->flow->peer;
	struct shunt_request *request = request_pop(&peer->worker->requests);

	list_init(&request->node.list);
	request->state = REQUEST_ONE_SIDED;
	request->is_send = true;
	request->peer = peer;
	request->peer_serial = peer->serial;
	request->tag = 0;
	request->length = op->length;
	request->sent_length = op->length;
	request->observed_as = OP_NONE;
	request->transfer.op = op;
	op->request = request;
	if (op->note)
		op->note->request = request;
	return request;
}

static enum op_kind observed_kind(const struct rma_op *op)
{
	if (op->kind == RMA_FENCE)
		return OP_FENCE;
	if (op->class->next_block)
		return op->kind == RMA_GET ? OP_GET_BATCH : OP_PUT_BATCH;
	if (op->kind == RMA_PUT)
		return op->word_remote ? OP_PUT_SIGNAL : OP_PUT;
	return op->kind == RMA_GET ? OP_GET : OP_ATOMIC;
}

int rma_post(struct rma_op *op, const struct operation *operation, struct shunt_request **handle)
{
	struct rma_flow *flow = op->flow ?: op->remote->flow;
	struct shunt_peer *peer = flow->peer;
	bool is_first = list_empty(&flow->queued);
	uint64_t offset = op->kind == RMA_ATOMIC ? op->word.offset : op->block.offset;
	int error;

	op->flow = flow;
	op->word_remote = op->word.remote;
	if (op->remote)
		remote_get(op->remote);
	if (op->word_remote)
		remote_get(op->word_remote);
	error = prepare(op, operation, handle);
	if (error) {
		release(op);
		return error;
	}
	enqueue(op);
	op->is_posting = true;
	if (is_first && peer->phase == PEER_UP) {
		flow_gather(flow, true);
		ops_start(flow);
		flow_gather(flow, false);
	}
	op->is_posting = false;
	if (op->state == RMA_ENDED) {
		error = op->result;
		if (error)
			error_set(error, "%s", op->why ?: error_describe(error));
		else if (handle)
			*handle = NULL;
		if (!error && op->kind != RMA_FENCE)
			observe_done(peer, observed_kind(op), op->protocol, op->length, offset);
		release(op);
		return error;
	}
	op->note = note_open(peer->worker, peer, observed_kind(op), op->length, offset);
	op_update_note(op);
	if (handle)
		*handle = add_request(op);
	if (op->state == RMA_QUEUED && peer->phase == PEER_UP) {
		peer_schedule(peer);
		/* A program that only posts must still take the answers that make room. */
		if (!is_first)
			worker_poll(peer->worker);
	}
	return 0;
}

static const char *name_of(const struct rma_op *op)
{
	static const char *const names[] = {
		[RMA_PUT] = "put",	 [RMA_GET] = "get",	[RMA_STORE] = "signal",
		[RMA_ATOMIC] = "atomic", [RMA_FENCE] = "fence",
	};

	return names[op->kind];
}

void rma_cancel(struct shunt_request *request)
{
	struct rma_op *op = request->transfer.op;

	if (request->state == REQUEST_FLUSH) {
		request_fail(request, fail(-ECANCELED, "the flush was cancelled"));
		return;
	}
	/* What has been sent will land, so anything but a get waits for its answer. */
	if (op->state != RMA_QUEUED && !op->word.remote &&
	    (op->kind != RMA_GET || !op->nr_parts || op->word_remote))
		return;
	rma_set_error(op, fail(-ECANCELED, "the %s was cancelled%s", name_of(op),
			       op->has_begun ? " in mid-transfer" : ""));
	if (op->kind == RMA_GET)
		messages_forget(op);
	if (op->state == RMA_QUEUED)
		op_dequeue(op);
	op_settle(op);
}

static const char *waits_for(const struct rma_op *op)
{
	const struct rma_flow *flow = op->flow;

	if (flow->peer->status == -EINPROGRESS)
		return wait_reason_texts[WAITS_FOR_CONNECTION];
	if (op->state == RMA_QUEUED)
		op = list_first_entry(&flow->queued, struct rma_op, node);
	return wait_reason_texts[reason_of(op)];
}

int rma_timed_out(const struct shunt_request *request, int timeout_ms)
{
	const struct rma_op *op = request->transfer.op;
	const char *whose = "";

	if (request->state == REQUEST_FLUSH) {
		op = request->peer ?
			     list_first_entry(&request->peer->rma->ops, struct rma_op, in_flow) :
			     list_first_entry(&request->worker->rma->ops, struct rma_op, in_worker);
		whose = "flush's oldest ";
	}
	return fail(-ETIMEDOUT, "after %d ms, the %s%s of %llu bytes waits for %s", timeout_ms,
		    whose, name_of(op), (unsigned long long)op->length, waits_for(op));
}
