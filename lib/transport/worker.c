// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Workers: their creation and destruction, and the events on their descriptors. */
#include "transport/worker.h"

#include <stdlib.h>

#include "transport/am.h"
#include "transport/connect.h"
#include "transport/linger.h"
#include "transport/messages.h"
#include "transport/nearness.h"
#include "transport/observe.h"
#include "transport/regions.h"
#include "transport/relink.h"
#include "transport/rendezvous.h"
#include "transport/rma/rma.h"
#include "transport/threads.h"
#include "util/sized.h"

/* Bounds the time that events can take from one call. */
#define MAX_EVENTS 256
#define HANDSHAKE_TICKS 256
/* Credit goes back in batches of this part of the limit. */
#define CREDIT_BATCHES 32

void worker_expect_events(struct shunt_worker *worker, bool expected)
{
	worker->eager_ticks = expected ? HANDSHAKE_TICKS : 0;
	worker->last_tick = 0;
}

void worker_handle_events(struct shunt_worker *worker)
{
	if (worker->am.running)
		return;
	observe_progress(worker);
	for (int i = 0; i < MAX_EVENTS && poller_run(&worker->poller, 0); i++)
		;
	if (worker->eager_ticks && !worker->listener.nr_stuck) {
		worker->eager_ticks--;
		worker->last_tick = 0;
	} else if (worker->last_tick != clock_coarse_ns()) {
		worker->last_tick = clock_coarse_ns();
		listener_expire(&worker->listener);
		exports_drop_stale(worker);
		registry_sweep(worker->context);
		rma_tick(worker);
	}
}

static void port_readable(struct poller_watch *watch)
{
	struct port *port = container_of(watch, struct port, watch);

	port->ops->service(port->hca);
}

static int open_port(struct shunt_worker *worker, struct port *port)
{
	struct shunt_hca_worker *hca;
	int error = port->ops->worker_create(port->device->hca, &hca);

	if (error)
		return error;
	error = poller_add(&worker->poller, port->ops->worker_fd(hca), &port->watch);
	if (error)
		port->ops->worker_destroy(hca);
	else
		port->hca = hca;
	return error;
}

int worker_get_port(struct shunt_worker *worker, struct port *port)
{
	int error = port->hca ? 0 : open_port(worker, port);

	if (!error && !port->nr_rails++)
		worker->polled[worker->nr_polled++] = port;
	return error;
}

void worker_put_port(struct shunt_worker *worker, struct port *port)
{
	if (--port->nr_rails)
		return;
	for (int i = 0; i < worker->nr_polled; i++)
		if (worker->polled[i] == port)
			worker->polled[i] = worker->polled[--worker->nr_polled];
}

static void init_ports(struct shunt_worker *worker)
{
	for (int i = 0; i < worker->context->nr_devices; i++) {
		const struct device *device = &worker->context->devices[i];

		worker->ports[i] = (struct port){
			.ops = device->plugin->messages,
			.device = device,
			.watch = { port_readable },
		};
	}
}

static void free_worker(struct shunt_worker *worker)
{
	listener_close(&worker->listener);
	for (int i = 0; i < MAX_PORTS; i++)
		if (worker->ports[i].hca)
			worker->ports[i].ops->worker_destroy(worker->ports[i].hca);
	alarm_clock_close(&worker->alarms);
	poller_destroy(&worker->poller);
	request_pool_destroy(&worker->requests);
	matcher_destroy(&worker->matcher);
	hash_destroy(&worker->peers_by_id);
	hash_destroy(&worker->departed_by_id);
	nearness_detach_worker(worker);
	arena_destroy(&worker->arena);
}

static int init_worker(struct shunt_worker *worker, struct shunt_context *context)
{
	struct list_head *lists[] = { &worker->busy,	     &worker->deferred,
				      &worker->landing,	     &worker->peers,
				      &worker->closed_peers, &worker->departed_peers,
				      &worker->exports,	     &worker->am.finished };
	int matcher_error = matcher_init(&worker->matcher);
	int error = poller_init(&worker->poller) ?: matcher_error;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	worker->context = context;
	worker->generation = fork_generation;
	worker->plain_generation = fork_generation;
	worker->credit_batch = context->unexpected_bytes / CREDIT_BATCHES;
	worker->last_credit = context->unexpected_bytes - ENVELOPE_CHARGE;
	init_ports(worker);
	if (!error)
		error = hash_init(&worker->peers_by_id) ?: hash_init(&worker->departed_by_id);
	if (!error)
		error = listener_open(&worker->listener, &worker->poller, context->settings,
				      connect_greeted);
	worker->listener.relink_secret = relink_secret_of;
	worker->listener.relinked = relink_greeted;
	return error ?:
		       listener_add_interfaces(&worker->listener, context->interfaces,
					       context->nr_interfaces);
}

int shunt_worker_create(struct shunt_context *context, const struct shunt_worker_attr *given,
			struct shunt_worker **created)
{
	struct arena arena = { .layout = facts_layout() };
	struct shunt_worker_attr attr;
	struct shunt_worker *worker;
	int error = context_check(context) ?: sized_read(&attr, given, shunt_worker_attr);

	if (error)
		return error;
	if (!created)
		return fail(-EINVAL, "the place for the new worker is NULL");
	if (attr.flags & ~(SHUNT_WORKER_SHARED | SHUNT_WORKER_PROGRESS_THREAD))
		return fail(-EINVAL, "the worker's flags, %#x, include unknown ones", attr.flags);
	worker = arena_alloc(&arena, BLOCK_WORKER, sizeof(*worker));
	if (!worker)
		return fail(-ENOMEM, "no memory for a worker");
	worker->arena = arena;
	error = init_worker(worker, context) ?: nearness_attach_worker(worker, attr.nic_group);
	if (!error)
		observe_worker_ready(worker, attr.flags & SHUNT_WORKER_PROGRESS_THREAD);
	if (!error && attr.flags)
		error = sharing_create(worker, attr.flags & SHUNT_WORKER_PROGRESS_THREAD);
	if (error) {
		sharing_destroy(worker);
		free_worker(worker);
		return error;
	}
	if (!context->no_gpu)
		memory_prepare_gpu(NULL);
	pthread_mutex_lock(&context->workers_lock);
	list_add_tail(&worker->node, &context->workers);
	pthread_mutex_unlock(&context->workers_lock);
	*created = worker;
	return 0;
}

/*
 * Gives peers a moment to stop writing our memory, and to take the word that completes their
 * sends. No other progress is made: the user may have finished with the buffers.
 */
static void let_peers_settle(struct shunt_worker *worker)
{
	const struct timespec pause = { .tv_nsec = 100 * NS_PER_US };
	uint64_t deadline = deadline_after(clock_ns(), SHARE_GRACE_MS);
	struct shunt_peer *peer;

	list_for_each_entry(peer, &worker->busy, busy) {
		while (!peer->ending && peer->phase == PEER_UP && clock_ns() < deadline) {
			messages_flush(peer);
			if (share_stop_all(peer) && !messages_are_queued(peer))
				break;
			nanosleep(&pause, NULL);
		}
	}
}

static void abandon(struct list_head *requests)
{
	while (!list_empty(requests))
		request_fail(list_first_entry(requests, struct shunt_request, node.list),
			     fail(-ECANCELED, "the worker was destroyed"));
}

static void close_peers(struct list_head *peers)
{
	while (!list_empty(peers))
		peer_close(list_first_entry(peers, struct shunt_peer, node), true);
}

void shunt_worker_destroy(struct shunt_worker *worker)
{
	struct list_head posted;

	if (!worker || worker->generation != fork_generation)
		return;
	sharing_destroy(worker);
	pthread_mutex_lock(&worker->context->workers_lock);
	list_del(&worker->node);
	pthread_mutex_unlock(&worker->context->workers_lock);

	rma_stop_worker(worker);
	let_peers_settle(worker);
	linger_for_worker(worker);
	list_init(&posted);
	posted_take_all(&worker->matcher, SHUNT_ANY_PEER, &posted);
	abandon(&posted);
	close_peers(&worker->peers);
	close_peers(&worker->departed_peers);
	rma_free_worker(worker);
	gpu_queues_destroy(worker->gpu_queues);
	abandon(&worker->deferred);
	abandon(&worker->landing);
	am_reap(worker);
	free_worker(worker);
}

int shunt_worker_address(struct shunt_worker *worker, struct shunt_address *address)
{
	guard_worker(worker);
	int error = worker_check(worker);

	if (error)
		return error;
	if (!address)
		return fail(-EINVAL, "the address to fill is NULL");
	link_address_pack(&worker->listener.address, address->bytes);
	return 0;
}

int shunt_worker_fd(struct shunt_worker *worker)
{
	return worker_check(worker)    ?:
		       worker->sharing ? sharing_fd(worker->sharing) :
					 worker->poller.fd;
}

int shunt_worker_query(struct shunt_worker *worker, struct shunt_worker_stats *stats)
{
	guard_worker(worker);
	int error = worker_check(worker);

	if (error)
		return error;
	worker->stats.peers = worker->peers_by_id.count;
	worker->stats.unexpected_messages = worker->matcher.by_tag.count;
	worker->stats.unexpected_bytes = worker->matcher.unexpected_bytes;
	worker->stats.rejected_connections = worker->listener.rejected;
	return sized_write(stats, &worker->stats, shunt_worker_stats);
}
