// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer that is cut off without a reset, and one that is merely busy. */
#include "net/network.h"

#define TIMEOUT_S 2
#define TIMEOUT_MS (TIMEOUT_S * 1000)
/* Far below the default, and far above what a loaded machine adds. */
#define SLACK_MS 5000

static char buffer[64 * TEST_MIB];

static void open_pair(struct pair *pair)
{
	lay_cable("eth0", "192.0.2.");
	pair_open_apart(pair, CONTEXT(.peer_timeout_s = TIMEOUT_S));
}

/* Both interfaces stay up, and no error comes back: the packets just go astray. */
static void cut(void)
{
	host_ip(west, "neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:01 dev eth0");
	host_ip(east, "neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:02 dev eth0");
}

static void require_death(struct shunt_request *request)
{
	assert_result(shunt_wait(&request, TIMEOUT_MS + SLACK_MS, NULL), -EHOSTUNREACH);
	assert_error_names("192.0.2.");
}

static void a_sleeping_receiver_hears_of_the_cut(void **state)
{
	struct pair pair;

	open_pair(&pair);
	assert_ok(pair_dial(&pair));
	cut();
	require_death(start_recv(&pair.a, buffer, 8, 1));
	assert_error_names("SHUNT_PEER_TIMEOUT");
	assert_result(pair_await_change(&pair, pair.b.peer, 0), -EHOSTUNREACH);
	assert_int_equal(end_stats(&pair.a).peer_failures, 1);
	pair_close(&pair);
}

static void a_transfer_under_way_fails_at_both_ends(void **state)
{
	const size_t half = sizeof(buffer) / 2;
	struct shunt_request *send, *recv;
	struct pair pair;

	open_pair(&pair);
	assert_ok(pair_dial(&pair));
	buffer[0] = 1;
	send = start_send(&pair.a, buffer, half, 1);
	recv = start_recv(&pair.b, buffer + half, half, 1);
	while (!buffer[half]) {
		shunt_progress(pair.a.worker);
		shunt_progress(pair.b.worker);
	}
	cut();
	require_death(send);
	require_death(recv);
	pair_close(&pair);
}

static void a_dial_into_silence_gives_up(void **state)
{
	struct pair pair;

	open_pair(&pair);
	cut();
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	require_death(start_send(&pair.a, buffer, 8, 1));
	pair_close(&pair);
}

static void a_peer_that_computes_is_not_taken_for_dead(void **state)
{
	struct shunt_request *sends[4096];
	const int count = sizeof(sends) / sizeof(sends[0]);
	struct shunt_request *idle;
	struct pair pair;

	open_pair(&pair);
	assert_ok(pair_dial(&pair));
	/* More than the sockets hold, so that they stall. */
	for (int i = 0; i < count; i++)
		sends[i] = start_send(&pair.a, buffer, EAGER_BYTES, 9);
	idle = start_recv(&pair.a, buffer, 8, 9);
	assert_result(shunt_wait(&idle, 3 * TIMEOUT_MS, NULL), -ETIMEDOUT);
	for (int i = 0; i < count; i++) {
		struct shunt_request *recv = start_recv(&pair.b, buffer, EAGER_BYTES, 9);

		assert_ok(pair_wait(&pair, &recv, NULL));
		assert_ok(pair_wait(&pair, &sends[i], NULL));
	}
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(a_sleeping_receiver_hears_of_the_cut),
		network_test(a_transfer_under_way_fails_at_both_ends),
		network_test(a_dial_into_silence_gives_up),
		network_test(a_peer_that_computes_is_not_taken_for_dead),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
