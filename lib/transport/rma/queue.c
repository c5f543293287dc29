// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer's queue: starting operations in order, on their paths, with signals after their data. */
#include "transport/bond/bond.h"
#include "transport/gpu.h"
#include "transport/rendezvous.h"
#include "transport/rma/flow.h"

static const struct {
	int (*start)(struct rma_op *op);
	int (*start_word)(struct rma_op *op);
} paths[] = {
	[PATH_MESSAGES] = { messages_start, messages_start_word },
	[PATH_MAPPED] = { mapped_start, mapped_start_word },
	[PATH_GPU_MAPPED] = { gpu_mapped_start, gpu_mapped_start_word },
	[PATH_COPY] = { copy_start, copy_start_word },
	[PATH_DIRECT] = { direct_start, direct_start_word },
};

static int pass_gpu_fence(struct rma_op *op)
{
	int result = gpu_fence_test(op->fence);

	if (result == -EINPROGRESS) {
		op->flow->peer->worker->must_poll = true;
		return -EAGAIN;
	}
	gpu_fence_destroy(op->fence);
	op->fence = NULL;
	return result;
}

/* A kind of memory that the device never takes is no fallback. */
static void note_if_unregistered(struct shunt_remote *remote)
{
	const struct window_key *key = &remote->key;
	struct shunt_peer *peer = remote->flow->peer;

	if (!peer_has_cap(peer, SHUNT_CAP_KEYED_COPY | SHUNT_CAP_ASYNC_WRITE) ||
	    remote_device_keys(remote) ||
	    (key_is_on_gpu(key) && !(peer_device(peer)->info->memory_kinds & 1u << key->kind)))
		return;
	error_set(
		0,
		"it is the target's window, which therefore needs the target's progress; SHUNT_LOG=info there tells why");
	peer_note_unregistered(peer, key->length);
}

static int choose_path(struct rma_op *op)
{
	struct shunt_remote *remote = op->remote;
	const char *why;

	op->has_begun = true;
	if (op->flow->peer->bond && op->length > EAGER_MAX_BYTES)
		bond_follow(op->flow->peer->bond, &op->place);
	if (op->length && op->kind <= RMA_GET)
		note_if_unregistered(remote);
	op->path = remote_route(remote, op->kind, &op->place, &why);
	if (op->path == PATH_COPY && copy_can_wait(op)) {
		op->path = PATH_MESSAGES;
		op->is_copyable = true;
		op->flow->nr_copyable++;
		peer_schedule(op->flow->peer);
	}
	op->protocol = remote_protocol(remote, op->path, &op->place);
	if (op->path == PATH_DIRECT && op->length) {
		direct_lease(op);
		if (op->queue && !op->lease.mr) {
			op->protocol = SHUNT_PROTOCOL_HOST_STAGED;
			why = "the device cannot register the local buffer";
		}
	}
	if (op->protocol != SHUNT_PROTOCOL_HOST_STAGED || !op->queue || remote->error ||
	    !key_is_on_gpu(&remote->key))
		return 0;
	error_set(0, "%s", why);
	return gpu_note_staging(op->flow->peer, SHUNT_PROTOCOL_HOST_STAGED);
}

static int start_blocks(struct rma_op *op)
{
	int result = op->has_begun ? 0 : choose_path(op);

	if (result)
		return result;
	if (op->remote->error)
		return remote_report(op->remote);
	if (op->is_copyable && !copy_can_wait(op) && !op->flow->peer->refuses_reads) {
		op->path = PATH_COPY;
		op->protocol = SHUNT_PROTOCOL_DIRECT;
	}
	if (op->length && op->kind <= RMA_GET)
		result = paths[op->path].start(op);
	if (result == -EXDEV) {
		op->path = PATH_MESSAGES;
		op->protocol = remote_protocol(op->remote, op->path, &op->place);
		op->has_changed_path = true;
		result = messages_start(op);
	}
	op->has_issued_blocks = !result;
	return result;
}

/* Whether a word that takes `path` now takes effect after the blocks, and only if they do. */
static bool word_cannot_overtake(const struct rma_op *op, enum rma_path path)
{
	if (!op->nr_parts && !op->ticket)
		return true;
	if (path != op->path || op->has_changed_path)
		return false;
	if (path == PATH_GPU_MAPPED)
		return true;
	return op->kind != RMA_GET && !key_is_on_gpu(&op->remote->key) &&
	       (path == PATH_MESSAGES ||
		(path == PATH_DIRECT && flow_has_cap(op->flow, SHUNT_CAP_ORDERED)));
}

/* Leaves the word in place if it must wait for the blocks. */
static int start_word(struct rma_op *op)
{
	struct shunt_remote *remote = op->word.remote;
	enum rma_kind kind = op->word.action == WORD_STORE ? RMA_STORE : RMA_ATOMIC;
	enum rma_path path = remote_route(remote, kind, &op->place, NULL);
	int result;

	if (remote->error)
		return remote_report(remote);
	if (!word_cannot_overtake(op, path))
		return 0;
	result = paths[path].start_word(op);
	if (!result)
		op->word.remote = NULL;
	return result;
}

/* Returns false if it must be called again. */
static bool start(struct rma_op *op)
{
	int result = op->result;

	if (!result && op->fence)
		result = pass_gpu_fence(op);
	if (!result && !op->has_issued_blocks)
		result = start_blocks(op);
	if (!result && op->word.remote)
		result = start_word(op);
	if (result && result != -EAGAIN)
		rma_set_error(op, result);
	return result != -EAGAIN;
}

/* The target carries out puts and words on host memory as they come. */
static bool is_in_order(const struct rma_op *op)
{
	return op->kind != RMA_GET && !op->word.remote && op->remote &&
	       !key_is_on_gpu(&op->remote->key) &&
	       !(op->word_remote && key_is_on_gpu(&op->word_remote->key));
}

void op_dequeue(struct rma_op *op)
{
	struct rma_flow *flow = op->flow;

	if (op->queue && flow->queued.next == &op->node)
		source_reset(flow);
	list_del_init(&op->node);
	op->state = RMA_STARTED;
	op->is_unordered = !is_in_order(op);
	flow->nr_unordered += op->is_unordered;
}

/* Where messages are the only path, their order saves a fence its round trip. */
static bool may_pass_fence(const struct rma_op *fence)
{
	const struct rma_flow *flow = fence->flow;

	if (flow->ops.next != &fence->in_flow &&
	    (flow->nr_unordered ||
	     flow_has_cap(flow,
			  SHUNT_CAP_PEERS_MAY_MAP | SHUNT_CAP_KEYED_COPY | SHUNT_CAP_ASYNC_WRITE)))
		return false;
	smp_mb();
	return true;
}

bool ops_start(struct rma_flow *flow)
{
	bool worked = false;

	while (!list_empty(&flow->queued) && !flow->peer->ending) {
		struct rma_op *op = list_first_entry(&flow->queued, struct rma_op, node);

		if (op->kind == RMA_FENCE ? !may_pass_fence(op) : !start(op)) {
			op_update_note(op);
			break;
		}
		op_dequeue(op);
		op_settle(op);
		worked = true;
	}
	return worked;
}

static bool send_signals(struct rma_flow *flow)
{
	bool worked = false;

	while (!list_empty(&flow->signals) && !flow->peer->ending) {
		struct rma_op *op = list_first_entry(&flow->signals, struct rma_op, node);

		if (!start(op))
			break;
		list_del_init(&op->node);
		op->state = RMA_STARTED;
		op_settle(op);
		worked = true;
	}
	return worked;
}

static bool poll_landing(struct rma_flow *flow)
{
	struct gpu_queue *pending = NULL;
	struct rma_op *op, *next;
	bool worked = false;

	list_for_each_entry_safe(op, next, &flow->landing, node) {
		/* One that is behind another of its queue is looked at once that has gone. */
		if (op->queue == pending)
			continue;
		if (gpu_queue_test(op->queue, op->ticket) == -EINPROGRESS) {
			pending = op->queue;
		} else {
			op_settle(op);
			worked = true;
		}
	}
	return worked;
}

bool ops_work(struct rma_flow *flow)
{
	bool worked = poll_landing(flow);

	worked |= send_signals(flow);
	worked |= ops_start(flow);
	worked |= flow->has_moved;
	flow->has_moved = false;
	flow->peer->worker->must_poll |= !list_empty(&flow->landing);
	return worked;
}
