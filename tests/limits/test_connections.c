// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Limits on peers, on what they leave behind, and on connections that are not peers yet. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "limits/cap.h"
#include "limits/crowd.h"
#include "limits/loads.h"
#include "transport/pins.h"

#define MOST_SILENT 256
#define MOST_PEERS_WITHOUT_SRQ 448
/* Less up to 32, for the buffers that are lent. */
#define MOST_PEERS_WITH_SRQ 1792
#define LEFT_BEHIND_LIMITS 16

static const struct shunt_context_attr only_shm = { sizeof(only_shm), .plugins = "shm" };

/* This process's newest listening Unix socket. */
static int dial_own_listener(void)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	for (int listener = 64; listener > 2; listener--) {
		socklen_t length = sizeof(address), size = sizeof(int);
		int listens = 0;

		getsockopt(listener, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
		if (listens && !getsockname(listener, (struct sockaddr *)&address, &length) &&
		    !connect(fd, (struct sockaddr *)&address, length))
			return fd;
	}
	require(!"there is a listener");
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) > 0;
}

static void crowd_with_silence(struct pair *pair, uint64_t counted)
{
	enum {
		EXTRA = 40
	};
	int silent[MOST_SILENT + EXTRA];

	for (int i = 0; i < MOST_SILENT + EXTRA; i++) {
		silent[i] = dial_own_listener();
		shunt_worker_arm(pair->b.worker);
	}
	for (int i = 0; i < MOST_SILENT + EXTRA; i++)
		require(is_readable(silent[i]) == (i < EXTRA));
	require(end_stats(&pair->b).rejected_connections == counted * EXTRA);
	end_open(&pair->a, &only_shm);
	pair_connect(pair);
	require_traffic(pair);
	pair_close(pair);
}

static void silent_connections_to_a_worker_make_way(void)
{
	struct pair pair;

	end_open(&pair.b, &only_shm);
	crowd_with_silence(&pair, true);
}

static void silent_connections_to_shm_make_way(void)
{
	struct pair pair;

	end_open(&pair.b, &only_shm);
	/* Its first QP makes the plug-in listen. */
	require(!await_status(pair.b.worker, end_dial(&pair.b, &pair.b.address)));
	crowd_with_silence(&pair, false);
}

/* Returns the peer's status once it has connected or failed. */
static int visit(struct pair *pair)
{
	pair->a.peer = end_dial(&pair->a, &pair->b.address);
	return pair_await_change(pair, pair->a.peer, -EINPROGRESS);
}

static void messages_that_peers_leave_behind(void)
{
	const struct shunt_context_attr attr = { sizeof(attr), .unexpected_bytes = 64 * TEST_KIB };
	const uint64_t each = attr.unexpected_bytes / 256;
	struct shunt_request *request;
	uint64_t sent = 0, word;
	struct pair pair;

	end_open(&pair.a, NULL);
	end_open(&pair.b, &attr);
	for (int i = 0; i < LEFT_BEHIND_LIMITS; i++) {
		require(!visit(&pair));
		for (uint64_t j = 0; j < each; j++, sent++) {
			request = start_send(&pair.a, &sent, sizeof(sent), 1);
			require(!pair_wait(&pair, &request, NULL));
		}
		require(!shunt_peer_close(pair.a.peer, TEST_TIMEOUT_MS));
		while (end_stats(&pair.b).peers || end_stats(&pair.b).unexpected_messages < sent)
			doze(pair.b.worker);
	}
	require_refusal(visit(&pair), -ECONNABORTED, "16 times SHUNT_UNEXPECTED_BYTES (65536)",
			"receive them");
	require(!shunt_peer_close(pair.a.peer, 0));

	for (uint64_t i = 0; i < sent; i++) {
		require(!shunt_tag_recv(pair.b.worker, SHUNT_ANY_PEER, &word, sizeof(word), 1,
					SHUNT_MASK_EXACT, NULL, &request));
		require(!finish(request) && word == i);
	}
	require(!visit(&pair));
	pair_close(&pair);
}

/*
 * Dials the whole crowd at once. Those that fail must say `words`, and are NULL afterwards.
 * Returns how many have connected.
 */
static size_t dial_all(struct end *hub, const struct crowd *crowd, struct shunt_peer **peers,
		       size_t count, const char *words)
{
	size_t connected = 0;

	for (size_t i = 0; i < count; i++)
		if (!peers[i] && shunt_connect(hub->worker, &crowd->addresses[i],
					       SHUNT_ADDRESS_BYTES, &peers[i]))
			require(strstr(shunt_last_error(), words));
	for (size_t i = 0; i < count; i++) {
		if (peers[i] && await_status(hub->worker, peers[i])) {
			require(strstr(shunt_last_error(), words));
			require(!shunt_peer_close(peers[i], 0));
			peers[i] = NULL;
		}
		connected += !!peers[i];
	}
	call_the_roll(hub->worker, peers, count);
	return connected;
}

static void storm_with_few_descriptors(const char *plugin)
{
	enum {
		COUNT = 64
	};
	struct shunt_peer *peers[COUNT] = {};
	struct crowd crowd;
	struct end hub;
	size_t before;

	crowd_start(&crowd, plugin, COUNT);
	end_open(&hub, &(struct shunt_context_attr){ .plugins = plugin });
	before = count_descriptors();
	for (size_t room = COUNT / 2; room < 2 * COUNT; room += COUNT / 2) {
		set_limit(RLIMIT_NOFILE, before + room);
		require(dial_all(&hub, &crowd, peers, COUNT, "raise `ulimit -n`") < COUNT);
	}
	lift_limit(RLIMIT_NOFILE);
	require(dial_all(&hub, &crowd, peers, COUNT, "nothing") == COUNT);
	end_close(&hub);
	crowd_end(&crowd);
}

static void more_peers_than_descriptors_on_shm(void)
{
	cap_memory(2 * CAP_BYTES);
	storm_with_few_descriptors("shm");
}

static void more_peers_than_descriptors_on_tcp(void)
{
	storm_with_few_descriptors("tcp");
}

/* As when another thread takes the descriptor that it gives up to turn a peer away. */
static void listener_with_no_descriptor_at_all_sleeps(void)
{
	struct pair pair;
	int wakes = 0;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	set_limit(RLIMIT_NOFILE, 1);
	for (uint64_t end = test_now_ms() + 50; test_now_ms() < end; wakes++)
		doze(pair.b.worker);
	require(wakes < 5 && warnings_counted() == 1);
	lift_limit(RLIMIT_NOFILE);
	/* Its timer has woken it for another try. */
	shunt_worker_arm(pair.b.worker);
	require(end_stats(&pair.b).peers == 1);
	require(!pair_await_change(&pair, pair.a.peer, -EINPROGRESS));
	pair_connect(&pair);
	require_traffic(&pair);
	pair_close(&pair);
}

/* Returns how many of so many connect. */
static size_t crowd_a_nic(size_t count, bool has_srq, const char *words)
{
	struct shunt_peer **peers = new_array(count, sizeof(struct shunt_peer *));
	struct fakenic_controls *nic = fakenic_choose();
	struct crowd crowd;
	struct end hub;

	/* The model's own queues are large. */
	cap_memory(count * 8 * TEST_MIB);
	lift_limit(RLIMIT_NOFILE);
	crowd_start(&crowd, "fakenic", count);
	nic->lacks_srq = !has_srq;
	end_open(&hub, NULL);
	count = dial_all(&hub, &crowd, peers, count, words);
	end_close(&hub);
	crowd_end(&crowd);
	free(peers);
	return count;
}

static void peers_of_a_nic(void)
{
	if (test_is_long())
		require(MOST_PEERS_WITH_SRQ -
				crowd_a_nic(MOST_PEERS_WITH_SRQ + 3, true,
					    "kept for other peers; use more workers") <=
			32);
	require(crowd_a_nic(MOST_PEERS_WITHOUT_SRQ + 3, false, "448 peers; use more workers") ==
		MOST_PEERS_WITHOUT_SRQ);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		capped_test(silent_connections_to_a_worker_make_way),
		capped_test(silent_connections_to_shm_make_way),
		capped_test(messages_that_peers_leave_behind),
		capped_test(more_peers_than_descriptors_on_shm),
		capped_test(more_peers_than_descriptors_on_tcp),
		capped_test(listener_with_no_descriptor_at_all_sleeps),
		capped_test(peers_of_a_nic),
	};

	return run_selected_tests(tests, argc, argv);
}
