// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Remotes: their life, the choice of a path to them, and telling of it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/connect.h"
#include "transport/bond/bond.h"
#include "transport/rma/flow.h"
#include "transport/threads.h"
#include "util/sized.h"

int shunt_remote_open(struct shunt_peer *peer, const void *bytes, size_t length,
		      struct shunt_remote **opened)
{
	guard_peer(peer);
	struct shunt_remote *remote;
	struct window_key key;
	struct rma_flow *flow;
	int error = peer_check(peer) ?: key_unpack(bytes, length, &key);

	if (error)
		return error;
	if (!opened)
		return fail(-EINVAL, "the place for the new remote is NULL");
	if (key.worker_id != peer->address.id)
		return fail(-EINVAL, "the key is of another worker than this peer");
	if (peer->ending)
		return peer_report(peer);
	flow = flow_get(peer);
	remote = flow ? malloc(sizeof(*remote)) : NULL;
	if (!remote)
		return fail(-ENOMEM, "no memory for a remote");
	*remote = (struct shunt_remote){
		.worker = peer->worker, .flow = flow, .key = key, .references = 1
	};
	list_add_tail(&remote->in_flow, &flow->remotes);
	list_add_tail(&remote->in_worker, &peer->worker->rma->remotes);
	hash_add(&peer->worker->rma->remotes_by_token, &remote->by_token, key.token);
	if (peer->phase == PEER_UP)
		remote_attach(remote);
	*opened = remote;
	return 0;
}

void remote_put(struct shunt_remote *remote)
{
	if (--remote->references)
		return;
	remote_detach(remote);
	list_del(&remote->in_worker);
	hash_del(&remote->worker->rma->remotes_by_token, &remote->by_token);
	free(remote->why);
	free(remote->bond_keys);
	free(remote);
}

void shunt_remote_close(struct shunt_remote *remote)
{
	guard_worker(remote ? remote->worker : NULL);

	if (remote && remote->worker->generation == fork_generation)
		remote_put(remote);
}

int remote_report(const struct shunt_remote *remote)
{
	/* A peer that closes takes its windows back. */
	if (remote->flow && remote->flow->peer->ending)
		return peer_report(remote->flow->peer);
	if (remote->error == -ESTALE)
		return fail(-ESTALE, "the window has been destroyed, or the key never was its own");
	if (remote->error == -ENOTCONN && !remote->why)
		return fail(-ENOTCONN, "the peer is closing the connection");
	return fail(remote->error, "%s", remote->why ?: error_describe(remote->error));
}

int remote_mark_stale(struct shunt_remote *remote)
{
	bool is_closing = remote->gate && READ_ONCE(remote->gate->token) == GATE_CLOSING;
	struct shunt_peer *peer = remote->flow->peer;

	remote->error = is_closing ? -ENOTCONN : -ESTALE;
	remote_unmap(remote, true);
	connect_read_link(peer);
	return remote_report(remote);
}

static void drop_gate(struct shunt_remote *remote)
{
	if (remote->gate_import)
		import_put(remote->gate_import);
	remote->gate_import = NULL;
	remote->gate = NULL;
}

void remote_end(struct shunt_remote *remote)
{
	remote->error = peer_report(remote->flow->peer);
	remote->why = error_copy();
	remote->flow = NULL;
	remote_unmap(remote, true);
	drop_gate(remote);
}

void remote_detach(struct shunt_remote *remote)
{
	remote_unmap(remote, false);
	drop_gate(remote);
	list_del_init(&remote->in_flow);
}

struct bond_keys {
	struct key_device as_device;
	struct rail_keys window, token;
};

/* NULL if memory has run out. */
static struct bond_keys *make_bond_keys(const struct window_key *key)
{
	struct bond_keys *keys = calloc(1, sizeof(*keys));

	if (!keys)
		return NULL;
	keys->as_device = (struct key_device){ (uintptr_t)&keys->window, (uintptr_t)&keys->token };
	keys->window.count = keys->token.count = key->nr_devices;
	for (int i = 0; i < key->nr_devices; i++) {
		keys->window.devices[i] = keys->token.devices[i] = key->device_numbers[i];
		keys->window.keys[i] = key->devices[i].rkey;
		keys->token.keys[i] = key->devices[i].token_rkey;
	}
	return keys;
}

const struct key_device *remote_device_keys(struct shunt_remote *remote)
{
	if (remote->flow->peer->bond) {
		remote->bond_keys = remote->bond_keys ?: make_bond_keys(&remote->key);
		return remote->bond_keys && remote->key.nr_devices ? &remote->bond_keys->as_device :
								     NULL;
	}
	for (int i = 0; i < remote->key.nr_devices; i++)
		if (remote->key.device_numbers[i] == remote->flow->peer->rail.remote_device)
			return &remote->key.devices[i];
	return NULL;
}

struct route {
	enum rma_path path;
	const char *why;
};

static struct route by_messages(const char *why)
{
	return (struct route){ PATH_MESSAGES, why };
}

static struct route route_to_gpu(struct shunt_remote *remote, enum rma_kind kind,
				 const struct memory_place *place)
{
	if (kind == RMA_ATOMIC || !memory_on_gpu(place))
		return by_messages("only a GPU buffer is copied to or from a mapped GPU");
	if (!(remote->key.flags & KEY_MAPPABLE))
		return by_messages(
			"the window is GPU memory that cannot be exported; that of cudaMalloc() and shunt_alloc() can");
	if (!remote_map_gpu(remote, place))
		return by_messages(shunt_last_error());
	return (struct route){ PATH_GPU_MAPPED,
			       "the window is mapped, and copied from GPU to GPU" };
}

static struct route route_on_host(struct shunt_remote *remote, enum rma_kind kind,
				  const struct memory_place *place)
{
	struct shunt_peer *peer = remote->flow->peer;

	remote_attach(remote);
	if (remote->mapped)
		return (struct route){ PATH_MAPPED,
				       "the window is from shunt_alloc(), and is mapped" };
	if (!remote->gate)
		return by_messages("the target has not offered the window for mapping, or not yet");
	if (key_is_on_gpu(&remote->key))
		return route_to_gpu(remote, kind, place);
	if (kind == RMA_GET && peer_has_cap(peer, SHUNT_CAP_PLAIN_READ) && !peer->refuses_reads)
		return (struct route){ PATH_COPY, "the system reads the target's private memory" };
	return by_messages(
		remote->key.flags & KEY_MAPPABLE ?
			"the window could not be mapped; SHUNT_LOG=info tells why" :
			"the window is private memory; memory from shunt_alloc() would be mapped");
}

static struct route route_by_device(struct shunt_remote *remote, enum rma_kind kind)
{
	const struct rma_flow *flow = remote->flow;

	if (!flow_has_cap(flow, SHUNT_CAP_KEYED_COPY | SHUNT_CAP_ASYNC_WRITE))
		return by_messages("the device reaches no memory without the target's help");
	if (!remote_device_keys(remote) ||
	    (flow->peer->bond && !bond_can_use(flow->peer->bond, &remote->bond_keys->window)))
		return by_messages(
			"the target could not register the window with the device; SHUNT_LOG=info there tells why");
	if (flow_has_cap(flow, SHUNT_CAP_KEYED_COPY) &&
	    (kind <= RMA_GET || flow_has_cap(flow, SHUNT_CAP_ATOMICS)))
		return (struct route){ PATH_COPY,
				       "the window is registered, and the kernel copies" };
	if (kind == RMA_ATOMIC || !flow_has_cap(flow, SHUNT_CAP_ASYNC_WRITE))
		return by_messages("a device's atomics need not be atomic to the target's CPU");
	if (kind == RMA_STORE && flow->peer->bond)
		return by_messages(
			"a write whose rail fails may land twice, which a signal must not");
	if (!direct_is_ready(remote->flow))
		return by_messages(shunt_last_error());
	return (struct route){ PATH_DIRECT, "the window is registered for the device's RDMA" };
}

enum rma_path remote_route(struct shunt_remote *remote, enum rma_kind kind,
			   const struct memory_place *place, const char **why)
{
	struct route route = flow_has_cap(remote->flow, SHUNT_CAP_PEERS_MAY_MAP) ?
				     route_on_host(remote, kind, place) :
				     route_by_device(remote, kind);

	if (why)
		*why = route.why;
	return route.path;
}

enum shunt_protocol remote_protocol(const struct shunt_remote *remote, enum rma_path path,
				    const struct memory_place *place)
{
	if (path == PATH_GPU_MAPPED)
		return SHUNT_PROTOCOL_MAPPED;
	if (path == PATH_DIRECT &&
	    (!memory_on_gpu(place) ||
	     peer_device(remote->flow->peer)->info->memory_kinds & 1u << place->kind))
		return SHUNT_PROTOCOL_DIRECT;
	if (memory_on_gpu(place) || key_is_on_gpu(&remote->key))
		return SHUNT_PROTOCOL_HOST_STAGED;
	if (path == PATH_MAPPED)
		return SHUNT_PROTOCOL_MAPPED;
	return path == PATH_COPY ? SHUNT_PROTOCOL_DIRECT : SHUNT_PROTOCOL_STREAM;
}

static uint32_t needs_of(struct shunt_remote *remote, const struct memory_place *place)
{
	uint32_t needs = 0;

	if (remote_route(remote, RMA_GET, place, NULL) == PATH_COPY)
		copy_probe(remote);
	if (remote_route(remote, RMA_GET, place, NULL) == PATH_MESSAGES)
		needs |= SHUNT_REMOTE_GETS_NEED_PROGRESS;
	if (remote->key.flags & KEY_READ_ONLY)
		return needs | SHUNT_REMOTE_READ_ONLY;
	if (remote_route(remote, RMA_PUT, place, NULL) == PATH_MESSAGES ||
	    remote_route(remote, RMA_STORE, place, NULL) == PATH_MESSAGES)
		needs |= SHUNT_REMOTE_PUTS_NEED_PROGRESS;
	if (remote_route(remote, RMA_ATOMIC, place, NULL) == PATH_MESSAGES)
		needs |= SHUNT_REMOTE_ATOMICS_NEED_PROGRESS;
	return needs;
}

int shunt_remote_query(struct shunt_remote *remote, const void *buffer, size_t length,
		       struct shunt_remote_info *theirs)
{
	guard_worker(remote ? remote->worker : NULL);
	struct shunt_remote_info info = {};
	int error = rma_check_remote(remote);
	struct memory_place place;
	enum rma_path path;
	const char *why;

	error = error ?:
			context_classify(remote->worker->context, buffer, buffer ? length : 0,
					 &place);
	if (error)
		return error;
	if (remote->flow->peer->phase != PEER_UP)
		return fail(-EINPROGRESS, "the window has no path until its peer is connected");
	info.flags = needs_of(remote, &place);
	if (remote->gate && READ_ONCE(remote->gate->token) != remote->key.token)
		return remote_mark_stale(remote);
	path = remote_route(remote, info.flags & SHUNT_REMOTE_READ_ONLY ? RMA_GET : RMA_PUT, &place,
			    &why);
	snprintf(info.why, sizeof(info.why), "%s", why);
	info.protocol = remote_protocol(remote, path, &place);
	info.address = remote->key.address;
	info.length = remote->key.length;
	info.memory = remote->key.kind;
	return sized_write(theirs, &info, shunt_remote_info);
}
