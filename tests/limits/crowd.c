// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Many workers in child processes. */
#include "limits/crowd.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "limits/loads.h"

/* Their descriptors fit the usual limit of 1,024. */
#define WORKERS_PER_CHILD 64

struct share {
	const char *plugin;
	size_t count;
};

struct echoer {
	struct shunt_worker *worker;
	struct shunt_request *receiving;
	uint64_t word;
};

static void post(struct echoer *echoer)
{
	require(!shunt_tag_recv(echoer->worker, SHUNT_ANY_PEER, &echoer->word, sizeof(uint64_t), 0,
				SHUNT_MASK_ANY, NULL, &echoer->receiving));
}

static void serve(struct echoer *echoer)
{
	struct shunt_request *sending;
	struct shunt_status status;

	do {
		if (shunt_test(&echoer->receiving, &status) == -EINPROGRESS)
			continue;
		require(!shunt_tag_send(status.peer, &echoer->word, sizeof(uint64_t), status.tag,
					NULL, &sending));
		require(!complete(&sending, NULL));
		post(echoer);
	} while (shunt_worker_arm(echoer->worker));
}

static void run_echoers(int socket, void *arg)
{
	const struct share *share = arg;
	struct shunt_context_attr attr = { sizeof(attr), .plugins = share->plugin };
	static struct echoer echoers[WORKERS_PER_CHILD];
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct shunt_context *context;
	struct epoll_event event;

	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	require(!shunt_context_create(&attr, &context));
	for (struct echoer *echoer = echoers; echoer < echoers + share->count; echoer++) {
		struct shunt_address address;

		event = (struct epoll_event){ EPOLLIN, { .ptr = echoer } };
		require(!shunt_worker_create(context, NULL, &echoer->worker));
		require(!epoll_ctl(epoll, EPOLL_CTL_ADD, shunt_worker_fd(echoer->worker), &event));
		post(echoer);
		serve(echoer);
		require(!shunt_worker_address(echoer->worker, &address));
		require(tell(socket, &address, sizeof(address)));
	}
	for (;;)
		if (epoll_wait(epoll, &event, 1, -1) == 1)
			serve(event.data.ptr);
}

void crowd_start(struct crowd *crowd, const char *plugin, size_t count)
{
	crowd->nr_children = (count + WORKERS_PER_CHILD - 1) / WORKERS_PER_CHILD;
	crowd->children = new_array(crowd->nr_children, sizeof(struct child));
	crowd->addresses = new_array(count, sizeof(struct shunt_address));
	for (size_t i = 0; i < crowd->nr_children; i++) {
		size_t first = i * WORKERS_PER_CHILD, left = count - first;
		struct share share = { plugin,
				       left < WORKERS_PER_CHILD ? left : WORKERS_PER_CHILD };

		crowd->children[i] = child_start(run_echoers, &share);
		require(hear(crowd->children[i].socket, crowd->addresses + first,
			     share.count * sizeof(struct shunt_address)));
	}
}

void crowd_end(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->nr_children; i++)
		child_kill(&crowd->children[i]);
	free(crowd->children);
	free(crowd->addresses);
}

void doze(struct shunt_worker *worker)
{
	struct pollfd news = { shunt_worker_fd(worker), POLLIN, 0 };

	if (!shunt_worker_arm(worker))
		require(poll(&news, 1, TEST_TIMEOUT_MS) == 1);
}

int await_status(struct shunt_worker *worker, struct shunt_peer *peer)
{
	while (shunt_peer_status(peer) == -EINPROGRESS)
		doze(worker);
	return shunt_peer_status(peer);
}

void call_the_roll(struct shunt_worker *worker, struct shunt_peer **peers, size_t count)
{
	struct shunt_request **receives = new_array(count, sizeof(struct shunt_request *));
	uint64_t *words = new_array(count, sizeof(*words));
	struct shunt_request *sending;
	int result;

	for (uint64_t i = 0; i < count; i++) {
		if (!peers[i])
			continue;
		words[i] = ~i;
		require(!shunt_tag_recv(worker, peers[i], &words[i], sizeof(i), 0, SHUNT_MASK_EXACT,
					NULL, &receives[i]));
		require(!shunt_tag_send(peers[i], &i, sizeof(i), 0, NULL, &sending));
		require(!complete(&sending, NULL));
	}
	for (size_t i = 0; i < count; i++) {
		while ((result = shunt_test(&receives[i], NULL)) == -EINPROGRESS)
			doze(worker);
		require(!result && (!peers[i] || words[i] == i));
	}
	free(receives);
	free(words);
}
