// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The one-sided state of workers and peers: its making, its pending work and its end. */
#include "transport/rma/flow.h"

#include <stdlib.h>

#include "transport/rendezvous.h"
#include "transport/rma/window.h"

struct rma_worker *rma_worker_get(struct shunt_worker *worker)
{
	struct rma_worker *rma = worker->rma;

	if (rma)
		return rma;
	rma = calloc(1, sizeof(*rma));
	if (!rma || hash_init(&rma->remotes_by_token)) {
		free(rma);
		error_set(-ENOMEM, "no memory for one-sided transfers");
		return NULL;
	}
	list_init(&rma->ops);
	list_init(&rma->flushes);
	list_init(&rma->spare_ops);
	list_init(&rma->flows);
	list_init(&rma->remotes);
	worker->rma = rma;
	return rma;
}

struct rma_flow *flow_get(struct shunt_peer *peer)
{
	struct rma_flow *flow = peer->rma;

	if (flow)
		return flow;
	flow = rma_worker_get(peer->worker) ? calloc(1, sizeof(*flow)) : NULL;
	if (!flow) {
		error_set(-ENOMEM, "no memory for one-sided transfers with a peer");
		return NULL;
	}
	flow->peer = peer;
	list_init(&flow->queued);
	list_init(&flow->landing);
	list_init(&flow->signals);
	list_init(&flow->ops);
	list_init(&flow->flushes);
	list_init(&flow->remotes);
	list_add_tail(&flow->node, &peer->worker->rma->flows);
	peer->rma = flow;
	return flow;
}

void flow_check_pulse(struct rma_flow *flow)
{
	uint64_t now = clock_coarse_ns();

	if (flow->alive_at != now)
		worker_tick(flow->peer->worker);
	flow->alive_at = flow->peer->ending ? 0 : now;
}

void rma_peer_up(struct shunt_peer *peer)
{
	if (!peer->worker->rma || !peer->worker->rma->nr_slots)
		return;
	offers_send(peer, MAX_WINDOWS);
	recalls_send(peer);
}

bool rma_work(struct shunt_peer *peer)
{
	struct rma_flow *flow = peer->rma;
	bool worked;

	if (!flow)
		return false;
	worked = direct_work(flow);
	worked |= copy_work(flow);
	flow_gather(flow, true);
	worked |= serve_work(flow);
	worked |= ops_work(flow);
	flow_gather(flow, false);
	return worked;
}

bool rma_has_work(const struct shunt_peer *peer)
{
	const struct rma_flow *flow = peer->rma;

	return flow && (!list_empty(&flow->queued) || !list_empty(&flow->landing) ||
			!list_empty(&flow->signals) || serve_is_busy(flow) ||
			direct_is_busy(flow) || flow->nr_copyable);
}

bool rma_is_settled(const struct shunt_peer *peer)
{
	return !peer->rma || (list_empty(&peer->rma->ops) && !serve_is_busy(peer->rma));
}

bool rma_stop(struct shunt_peer *peer)
{
	return !peer->rma || offers_stop(peer->rma);
}

/* A peer that is told of our end takes it that we write its windows no more. */
void rma_leave_peer(struct shunt_peer *peer)
{
	struct rma_op *op;

	if (!peer->rma)
		return;
	list_for_each_entry(op, &peer->rma->ops, in_flow)
		if (op->ticket)
			gpu_queue_drain(op->queue);
}

void rma_end_peer(struct shunt_peer *peer)
{
	struct rma_flow *flow = peer->rma;
	struct shunt_remote *remote;

	if (!flow)
		return;
	direct_destroy(flow);
	messages_destroy(flow);
	ops_fail_all(flow, peer->ending);
	source_destroy(flow);
	serve_destroy(flow);
	offers_destroy(flow);
	list_for_each_entry(remote, &flow->remotes, in_flow)
		remote_end(remote);
	mapping_destroy(flow);
	flow->nr_recalls = 0;
}

void rma_free_peer(struct shunt_peer *peer)
{
	struct rma_flow *flow = peer->rma;

	if (!flow)
		return;
	while (!list_empty(&flow->remotes))
		remote_detach(list_first_entry(&flow->remotes, struct shunt_remote, in_flow));
	flushes_inherit(flow);
	list_del(&flow->node);
	free(flow);
	peer->rma = NULL;
}

void rma_tick(struct shunt_worker *worker)
{
	struct rma_flow *flow;

	if (!worker->rma || !worker->rma->has_unsent_offers)
		return;
	worker->rma->has_unsent_offers = false;
	list_for_each_entry(flow, &worker->rma->flows, node)
		offers_send(flow->peer, MAX_WINDOWS);
}

void rma_stop_worker(struct shunt_worker *worker)
{
	const struct timespec pause = { .tv_nsec = 100 * NS_PER_US };
	uint64_t deadline = deadline_after(clock_ns(), SHARE_GRACE_MS);
	struct rma_flow *flow;

	if (!worker->rma)
		return;
	list_for_each_entry(flow, &worker->rma->flows, node)
		while (!offers_stop(flow) && !flow->peer->ending && clock_ns() < deadline)
			nanosleep(&pause, NULL);
}

void rma_free_worker(struct shunt_worker *worker)
{
	struct rma_worker *rma = worker->rma;
	struct shunt_remote *remote, *next_remote;
	struct rma_op *op, *next_op;

	if (!rma)
		return;
	windows_destroy(worker);
	tokens_destroy(worker);
	bounce_pools_destroy(worker);
	list_for_each_entry_safe(remote, next_remote, &rma->remotes, in_worker)
		remote_put(remote);
	list_for_each_entry_safe(op, next_op, &rma->spare_ops, node)
		free(op);
	hash_destroy(&rma->remotes_by_token);
	free(rma->spare_list);
	free(rma->failure.why);
	free(rma);
	worker->rma = NULL;
}
