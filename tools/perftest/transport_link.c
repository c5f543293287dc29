// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two workers, connected: what the tests on the transport run over. */
#include "transport_link.h"

#include <stdlib.h>
#include <string.h>

#include "idle_peers.h"

#define SIGNAL_TAG 0

void transport_signal(const struct transport_link *link)
{
	struct shunt_request *request;

	must(shunt_tag_send(link->peer, NULL, 0, SIGNAL_TAG, NULL, &request), "send");
	must(shunt_wait(&request, link->timeout_ms, NULL), "send");
}

static void await_signal(const struct transport_link *link, int timeout_ms)
{
	struct shunt_request *request;

	must(shunt_tag_recv(link->worker, link->peer, NULL, 0, SIGNAL_TAG, SHUNT_MASK_EXACT, NULL,
			    &request),
	     "receive");
	must(shunt_wait(&request, timeout_ms, NULL), "receive");
}

void transport_await_signal(const struct transport_link *link)
{
	await_signal(link, link->timeout_ms);
}

void transport_serve_until_signal(const struct transport_link *link)
{
	await_signal(link, SHUNT_FOREVER);
}

const char *transport_objection(const struct plan *plan)
{
	return plan->device[0] ? "takes no -d: the transport chooses, among SHUNT_PLUGINS" : NULL;
}

void *transport_open(const struct run *run, size_t size)
{
	struct transport_link *link = calloc(1, size);
	struct shunt_address ours, theirs;

	if (!link)
		fatal("out of memory");
	link->timeout_ms = run->plan->timeout_ms;
	must(shunt_worker_create(run->context, NULL, &link->worker), "create a worker");
	must(shunt_worker_address(link->worker, &ours), "get the worker's address");
	control_exchange(&ours, &theirs, sizeof(ours));
	must(shunt_connect(link->worker, &theirs, sizeof(theirs), &link->peer), "connect");
	transport_signal(link);
	transport_await_signal(link);
	link->bytes_per_idle_peer = idle_peers_add(run, link->worker);
	return link;
}

static void *link_open(const struct run *run)
{
	return transport_open(run, sizeof(struct transport_link));
}

void transport_close(void *opaque)
{
	struct transport_link *link = opaque;

	shunt_worker_destroy(link->worker);
	free(link);
}

void transport_progress(void *opaque)
{
	struct transport_link *link = opaque;

	shunt_progress(link->worker);
}

static void link_describe(const struct run *run, struct route *route)
{
	const struct transport_link *link = run->link;
	struct shunt_path path = { .size = sizeof(path) };

	must(shunt_path_query(link->peer, run->out.start, run->size, &path), "query the path");
	memcpy(route->plugin, path.plugin, sizeof(route->plugin));
	memcpy(route->device, path.device, sizeof(route->device));
	route->protocol = shunt_protocol_name(path.protocol);
	route->bytes_per_idle_peer = link->bytes_per_idle_peer;
}

const struct layer transport_layer = {
	.needs_context = true,
	.open = link_open,
	.close = transport_close,
	.progress = transport_progress,
	.describe = link_describe,
};
