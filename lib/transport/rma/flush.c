// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Fences and flushes. */
#include <stdlib.h>
#include <string.h>

#include "transport/observe.h"
#include "transport/rma/flow.h"
#include "transport/threads.h"

/* Returns whether there is a flush that stands for the operation. */
static bool fail_first_flush(struct list_head *flushes, const struct rma_op *op)
{
	struct shunt_request *flush;

	list_for_each_entry(flush, flushes, node.list) {
		if (flush->order < op->number)
			continue;
		error_set(op->result, "%s", op->why ?: error_describe(op->result));
		request_set_error(flush, op->result);
		return true;
	}
	return false;
}

void flushes_note_failure(const struct rma_op *op)
{
	struct rma_flow *flow = op->flow;
	struct rma_worker *rma = flow->peer->worker->rma;
	bool is_told = fail_first_flush(&flow->flushes, op);

	if (fail_first_flush(&rma->flushes, op) || is_told || flow->failure.error)
		return;
	flow->failure = (struct rma_failure){ op->result, op->why ? strdup(op->why) : NULL };
	rma->has_failures = true;
}

static void complete_before(struct list_head *flushes, const struct rma_op *oldest)
{
	struct shunt_request *flush, *next;

	list_for_each_entry_safe(flush, next, flushes, node.list) {
		if (oldest && flush->order >= oldest->number)
			break;
		request_complete(flush);
	}
}

void flushes_complete(struct rma_flow *flow)
{
	struct rma_worker *rma = flow->peer->worker->rma;

	complete_before(&flow->flushes,
			list_empty(&flow->ops) ?
				NULL :
				list_first_entry(&flow->ops, struct rma_op, in_flow));
	complete_before(&rma->flushes,
			list_empty(&rma->ops) ?
				NULL :
				list_first_entry(&rma->ops, struct rma_op, in_worker));
}

/* Clears `from`, and keeps it in `to` unless that has one. */
static void move_failure(struct rma_failure *to, struct rma_failure *from)
{
	if (to->error)
		free(from->why);
	else
		*to = *from;
	*from = (struct rma_failure){};
}

void flushes_inherit(struct rma_flow *flow)
{
	move_failure(&flow->peer->worker->rma->failure, &flow->failure);
}

static int take_failure(struct rma_worker *rma, struct rma_flow *flow)
{
	struct rma_failure taken = {};

	if (flow) {
		move_failure(&taken, &flow->failure);
	} else {
		move_failure(&taken, &rma->failure);
		list_for_each_entry(flow, &rma->flows, node)
			move_failure(&taken, &flow->failure);
		rma->has_failures = false;
	}
	if (taken.error)
		error_set(taken.error, "%s", taken.why ?: error_describe(taken.error));
	free(taken.why);
	return taken.error;
}

static int queue_flush(struct shunt_worker *worker, struct rma_flow *flow,
		       struct shunt_request **handle)
{
	struct rma_worker *rma = worker->rma;
	struct shunt_request *flush;
	int error = request_create(worker, &(struct operation){}, &flush);

	if (error)
		return error;
	flush->is_send = true;
	flush->peer = flow ? flow->peer : NULL;
	flush->peer_serial = flow ? flow->peer->serial : 0;
	flush->tag = 0;
	flush->length = 0;
	flush->sent_length = 0;
	flush->protocol = SHUNT_PROTOCOL_EAGER;
	flush->order = rma->last_number;
	observe_posted(flush, OP_FLUSH);
	request_move(flush, REQUEST_FLUSH, flow ? &flow->flushes : &rma->flushes);
	error = rma->has_failures ? take_failure(rma, flow) : 0;
	if (error)
		request_set_error(flush, error);
	*handle = flush;
	return 0;
}

int shunt_rma_flush(struct shunt_worker *worker, struct shunt_peer *peer,
		    struct shunt_request **handle)
{
	guard_worker(worker);
	int error = worker_check(worker) ?: peer ? peer_check(peer) : 0;
	struct rma_flow *flow;

	if (error)
		return error;
	if (peer && peer->worker != worker)
		return fail(-EINVAL, "the peer is another worker's");
	if (!handle)
		return fail(-EINVAL, "the place for the new request is NULL");
	/* Stores through a mapping leave this core. */
	smp_mb();
	flow = peer ? peer->rma : NULL;
	if (worker->rma && (flow || !peer)) {
		if (!list_empty(flow ? &flow->ops : &worker->rma->ops))
			return queue_flush(worker, flow, handle);
		if (worker->rma->has_failures)
			error = take_failure(worker->rma, flow);
	}
	if (!error)
		*handle = NULL;
	return error;
}

int shunt_rma_fence(struct shunt_peer *peer)
{
	guard_peer(peer);
	int error = peer_check(peer);
	struct rma_op *fence;

	if (error)
		return error;
	if (peer->ending)
		return peer_report(peer);
	if (!peer->rma || list_empty(&peer->rma->ops)) {
		smp_mb();
		return 0;
	}
	fence = rma_op_new(peer->worker);
	if (!fence)
		return -ENOMEM;
	fence->kind = RMA_FENCE;
	fence->flow = peer->rma;
	return rma_post(fence, &(struct operation){}, NULL);
}
