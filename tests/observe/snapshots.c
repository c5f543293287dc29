// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Taking snapshots, and finding records in them. */
#include "observe/snapshots.h"

static struct shunt_snapshot *latest;

struct shunt_remote *reach(struct pair *pair, void *memory, size_t length)
{
	struct shunt_remote_info info = { .size = sizeof(info) };
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;

	require(!shunt_window_create(pair->b.worker, memory, length, NULL, &window));
	require(!shunt_window_key(window, &key));
	require(!shunt_remote_open(pair->a.peer, &key, sizeof(key), &remote));
	require(!shunt_remote_query(remote, NULL, 0, &info));
	return remote;
}

void look_at(pid_t pid)
{
	shunt_snapshot_destroy(latest);
	require(!shunt_snapshot_create(pid, NULL, &latest));
}

void look_until(pid_t pid, bool (*holds)(void))
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	for (look_at(pid); !holds(); look_at(pid)) {
		require(test_now_ms() < deadline);
		test_sleep_us(1000);
	}
}

int try_to_look(pid_t pid)
{
	struct shunt_snapshot *snapshot = NULL;
	int error = shunt_snapshot_create(pid, NULL, &snapshot);

	shunt_snapshot_destroy(snapshot);
	return error;
}

struct shunt_stat_worker seen_worker(size_t index)
{
	struct shunt_stat_worker worker = { .size = sizeof(worker) };

	require(!shunt_snapshot_worker(latest, index, &worker));
	return worker;
}

struct shunt_stat_peer seen_peer(size_t index)
{
	struct shunt_stat_peer peer = { .size = sizeof(peer) };

	require(!shunt_snapshot_peer(latest, index, &peer));
	return peer;
}

struct shunt_stat_operation seen_operation(size_t index)
{
	struct shunt_stat_operation operation = { .size = sizeof(operation) };

	require(!shunt_snapshot_operation(latest, index, &operation));
	return operation;
}

struct shunt_stat_operation seen_operation_of(const char *kind)
{
	size_t i = 0;

	while (strcmp(seen_operation(i).kind, kind) != 0)
		i++;
	return seen_operation(i);
}

struct shunt_stat_traffic seen_traffic(const char *kind, enum shunt_protocol protocol)
{
	struct shunt_stat_traffic one = { .size = sizeof(one) }, sum = { 0 };

	for (size_t i = 0; !shunt_snapshot_traffic(latest, i, &one); i++) {
		if (one.protocol == protocol && !strcmp(one.kind, kind)) {
			sum.count += one.count;
			sum.bytes += one.bytes;
		}
	}
	return sum;
}

struct shunt_stat_fallback seen_fallback(const char *kind)
{
	struct shunt_stat_fallback one = { .size = sizeof(one) }, sum = { 0 };

	for (size_t i = 0; !shunt_snapshot_fallback(latest, i, &one); i++) {
		if (!strcmp(one.kind, kind)) {
			one.count += sum.count;
			sum = one;
		}
	}
	return sum;
}
