// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One end of a connected pair of test processes. */
#include "gpu/pair.h"

#include <poll.h>

#define A_WHILE_MS 30

struct end end_join(int rank, int socket, uint32_t flags)
{
	struct shunt_context_attr attr = { .size = sizeof(attr), .flags = flags };
	struct end end = { .rank = rank, .socket = socket };
	struct shunt_path path = { .size = sizeof(path) };
	struct shunt_address ours, theirs;

	require(!shunt_context_create(&attr, &end.context));
	require(!shunt_worker_create(end.context, NULL, &end.worker));
	require(!shunt_worker_address(end.worker, &ours));
	require(tell(socket, &ours, sizeof(ours)) && hear(socket, &theirs, sizeof(theirs)));
	require(!shunt_connect(end.worker, &theirs, sizeof(theirs), &end.peer));
	while (shunt_peer_status(end.peer) == -EINPROGRESS)
		shunt_worker_wait(end.worker, 1);
	require(!shunt_path_query(end.peer, "", 1, &path));
	require(!gpu_test_network[0] || !strcmp(path.plugin, gpu_test_network));
	end_meet(&end);
	return end;
}

void end_leave(struct end *end)
{
	end_meet(end);
	shunt_context_destroy(end->context);
}

void end_meet(struct end *end)
{
	struct pollfd other = { .fd = end->socket, .events = POLLIN };
	char token = 0;

	require(tell(end->socket, &token, 1));
	while (!poll(&other, 1, 0))
		if (shunt_progress(end->worker) <= 0)
			test_sleep_us(50);
	require(hear(end->socket, &token, 1));
}

struct shunt_request *end_post(struct end *end, void *buffer, size_t length, uint64_t tag,
			       const struct shunt_op_attr *attr)
{
	struct shunt_request *request = NULL;

	if (end->rank)
		require(!shunt_tag_recv(end->worker, end->peer, buffer, length, tag,
					SHUNT_MASK_EXACT, attr, &request));
	else
		require(!shunt_tag_send(end->peer, buffer, length, tag, attr, &request));
	return request;
}

int request_finish(struct shunt_request *request, struct shunt_status *status)
{
	return shunt_wait(&request, TEST_TIMEOUT_MS / 2, status);
}

void request_stays_pending(struct shunt_request *request)
{
	require(shunt_wait(&request, A_WHILE_MS, NULL) == -ETIMEDOUT);
}
