// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Windows and remotes for the tests. */
#include "rma/fixture.h"

#include <poll.h>

static bool is_shared;

struct target target_open(struct end *end, size_t length, bool shared, uint32_t flags)
{
	struct shunt_window_attr attr = { .size = sizeof(attr), .flags = flags };
	char *memory = buffer_new(end, length + 2 * MARGIN_BYTES, shared);
	struct target target = { .bytes = memory + MARGIN_BYTES,
				 .length = length,
				 .shared = shared };

	memset(memory, UNTOUCHED, length + 2 * MARGIN_BYTES);
	require(!shunt_window_create(end->worker, target.bytes, length, &attr, &target.window));
	require(!shunt_window_key(target.window, &target.key));
	return target;
}

void target_free(struct end *end, struct target *target)
{
	require(bytes_all_equal(target->bytes - MARGIN_BYTES, MARGIN_BYTES, UNTOUCHED));
	require(bytes_all_equal(target->bytes + target->length, MARGIN_BYTES, UNTOUCHED));
	buffer_free(end, target->bytes - MARGIN_BYTES, target->shared);
}

struct shunt_remote *remote_of(struct end *end, const struct shunt_key *key)
{
	struct shunt_remote *remote;

	require(!shunt_remote_open(end->peer, key, sizeof(*key), &remote));
	return remote;
}

struct shunt_remote_info remote_info(struct shunt_remote *remote)
{
	struct shunt_remote_info info = { .size = sizeof(info) };

	require(!shunt_remote_query(remote, NULL, 0, &info));
	return info;
}

struct link_up link_up(struct pair *pair, size_t length, bool shared, uint32_t flags)
{
	struct link_up link = { pair, target_open(&pair->b, length, shared, flags), NULL };

	link.remote = remote_of(&pair->a, &link.target.key);
	return link;
}

void link_revoke(struct link_up *link)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	int result;

	while ((result = shunt_window_destroy(link->target.window, 0)) == -EBUSY) {
		shunt_progress(link->pair->a.worker);
		require(test_now_ms() < deadline);
	}
	require(!result);
	link->target.window = NULL;
}

void link_down(struct link_up *link)
{
	link_revoke(link);
	shunt_remote_close(link->remote);
	target_free(&link->pair->b, &link->target);
}

int pair_put(struct link_up *link, uint64_t offset, const void *buffer, size_t length)
{
	struct shunt_request *request;

	return shunt_put(link->remote, offset, buffer, length, NULL, &request) ?:
		       pair_wait(link->pair, &request, NULL);
}

int pair_get(struct link_up *link, uint64_t offset, void *buffer, size_t length)
{
	struct shunt_request *request;

	return shunt_get(link->remote, offset, buffer, length, NULL, &request) ?:
		       pair_wait(link->pair, &request, NULL);
}

int pair_atomic(struct link_up *link, uint64_t offset, enum shunt_atomic_op op, uint64_t operand,
		uint64_t compare, uint64_t *old)
{
	struct shunt_request *request;

	return shunt_atomic(link->remote, offset, op, operand, compare, old, &request) ?:
		       pair_wait(link->pair, &request, NULL);
}

int pair_flush(struct pair *pair, struct shunt_peer *peer)
{
	struct shunt_request *request;

	return shunt_rma_flush(pair->a.worker, peer, &request) ?: pair_wait(pair, &request, NULL);
}

int flush_peer(struct end *end)
{
	struct shunt_request *request;

	return shunt_rma_flush(end->worker, end->peer, &request) ?: finish(request);
}

void meet_busily(struct end *end, int socket)
{
	struct pollfd either[] = { { socket, POLLIN, 0 },
				   { shunt_worker_fd(end->worker), POLLIN, 0 } };
	char token = 0;

	require(tell(socket, &token, 1));
	while (!either[0].revents)
		require(poll(either, 2, shunt_worker_arm(end->worker) ? 0 : -1) >= 0 ||
			errno == EINTR);
	require(hear(socket, &token, 1));
}

void tell_key(int socket, const struct target *target)
{
	require(tell(socket, &target->key, sizeof(target->key)));
}

struct shunt_remote *hear_remote(struct end *end, int socket)
{
	struct shunt_key key;

	require(hear(socket, &key, sizeof(key)));
	return remote_of(end, &key);
}

/* A verbs device that needs no help from its target. */
bool device_has_rdma(void)
{
	return !device_has_cap(SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_KEYED_COPY);
}

int private_setup(void **state)
{
	is_shared = false;
	return pair_setup(state);
}

int shared_setup(void **state)
{
	is_shared = true;
	return pair_setup(state);
}

bool test_is_shared(void)
{
	return is_shared;
}
