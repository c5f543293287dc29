// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Several rails on TCP, and control links that break. */
#include <stdio.h>
#include <sys/socket.h>

#include "net/network.h"
#include "rails/traffic.h"

/* The library has a fail() of its own. */
#undef fail
#include "transport/peer.h"

#define LENGTH (300 * TEST_KIB + 3)
#define TIMEOUT_S 3
/* Far below the default peer timeout, and far above what a loaded machine adds. */
#define PROMPT_MS 12000

static void lay_two_cables(void)
{
	lay_cable("eth0", "192.0.2.");
	lay_cable("eth1", "198.51.100.");
	count_warnings();
}

static void open_duet(struct duet *duet, uint32_t timeout_s)
{
	pair_open_apart(&duet->pair, CONTEXT(.peer_timeout_s = timeout_s));
	assert_ok(pair_dial(&duet->pair));
	duet_begin(duet, LENGTH);
}

static void require_traffic_on(struct duet *duet, const char *interface)
{
	uint64_t wests = sent_through(west, interface), easts = sent_through(east, interface);
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	/* More than any handshakes and acknowledgements of these rounds come to. */
	for (int rounds = 1;; rounds++) {
		uint64_t least = LENGTH + rounds * LENGTH / 8;

		assert_ok(duet_run(duet, 1));
		if (sent_through(west, interface) > wests + least &&
		    sent_through(east, interface) > easts + least)
			return;
		assert_true(test_now_ms() < deadline);
	}
}

static void require_striping(void)
{
	struct duet duet;

	open_duet(&duet, 0);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	require_traffic_on(&duet, "eth0");
	require_traffic_on(&duet, "eth1");
	assert_true(rails_on(duet.pair.a.peer, "tcp-eth0").send_mbps > 0);
	duet_end(&duet);
}

static void two_networks_are_both_used(void **state)
{
	lay_two_cables();
	require_striping();
	assert_int_equal(warnings_counted(), 0);
}

/* The routes would send everything through one of them. */
static void rails_on_one_subnet_keep_to_their_interfaces(void **state)
{
	lay_cable("eth0", "192.0.2.");
	lay_cable("eth1", "192.0.2.1");
	require_striping();
}

static void one_interface_serves_two_at_the_other_end(void **state)
{
	struct duet duet;

	hosts_link(west, east, "eth0");
	hosts_link(west, east, "eth1");
	host_ip(west, "address add 192.0.2.1/24 dev eth0; address add 192.0.2.11/24 dev eth1");
	host_ip(east, "link add br0 up type bridge; link set eth0 master br0;"
		      "link set eth1 master br0; address add 192.0.2.2/24 dev br0");
	host_await_interface(east, "br0", true);
	/* Or else either of the west's interfaces would answer for both addresses. */
	host_set(west, "ipv4/conf/all/arp_ignore", "1");
	open_duet(&duet, 0);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	require_traffic_on(&duet, "eth0");
	require_traffic_on(&duet, "eth1");
	duet_end(&duet);
}

static void set_cable(const char *name, bool is_up)
{
	host_ip(east, "link set %s %s", name, is_up ? "up" : "down");
}

/* The first carries the control link too, and the second does by then. */
static void each_rail_fails_and_returns_and_then_both_fail(void **state)
{
	static const char *const names[] = { "eth0", "eth1" };
	struct duet duet;
	uint64_t start;

	lay_two_cables();
	open_duet(&duet, TIMEOUT_S);
	for (int i = 0; i < 2; i++) {
		duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
		duet_start(&duet, 2, 3);
		set_cable(names[i], false);
		assert_ok(duet_run(&duet, 0));
		duet_run_until(&duet, SHUNT_RAIL_DOWN, 1);
		set_cable(names[i], true);
		duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
		require_traffic_on(&duet, names[i]);
	}
	set_cable("eth0", false);
	set_cable("eth1", false);
	start = test_now_ms();
	assert_result(duet_run(&duet, 1), -EHOSTUNREACH);
	assert_in_range(test_now_ms() - start, 0, PROMPT_MS);
	duet_end(&duet);
}

/* The control link has moved to the other network by then, and must come back. */
static void the_first_rail_to_fail_may_be_the_only_one_to_return(void **state)
{
	struct duet duet;

	lay_two_cables();
	open_duet(&duet, 0);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	set_cable("eth0", false);
	duet_run_until(&duet, SHUNT_RAIL_DOWN, 1);
	set_cable("eth1", false);
	duet_start(&duet, 1, 100);
	set_cable("eth0", true);
	assert_ok(duet_run(&duet, 1));
	assert_string_equal(path_of(&duet.pair.a).device, "tcp-eth0");
	duet_end(&duet);
}

/* As when its driver is loaded again. */
static void a_rail_returns_on_an_interface_that_is_made_anew(void **state)
{
	struct duet duet;

	lay_two_cables();
	open_duet(&duet, 0);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	host_ip(west, "link delete eth1");
	duet_run_until(&duet, SHUNT_RAIL_DOWN, 1);
	lay_cable("eth1", "198.51.100.");
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	require_traffic_on(&duet, "eth1");
	duet_end(&duet);
}

/* Its bytes wait in the sender's socket, and come once the cable is back. */
static void nothing_lands_after_a_receive_is_cancelled_across_a_cut(void **state)
{
	static char out[16 * TEST_MIB], in[sizeof(out)];
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS, before;
	struct shunt_request *send, *recv;
	struct pair pair;

	lay_two_cables();
	pair_open_apart(&pair, NULL);
	pair_connect(&pair);
	pair_exchange(&pair);
	memset(out, 1, sizeof(out));
	send = start_send(&pair.a, out, sizeof(out), 1);
	pair_settle(&pair);
	recv = start_recv(&pair.b, in, sizeof(in), 1);
	set_cable("eth1", false);
	pair_turn(&pair, deadline);
	assert_ok(shunt_cancel(recv));
	assert_result(pair_wait(&pair, &recv, NULL), -ECANCELED);
	pattern_fill(in, sizeof(in), 2);
	set_cable("eth1", true);
	assert_result(pair_wait(&pair, &send, NULL), -ECANCELED);
	/* What that rail reads from now on is behind them. */
	before = rails_on(pair.b.peer, "tcp-eth1").bytes;
	while (rails_on(pair.b.peer, "tcp-eth1").bytes < before + LONG_BYTES) {
		assert_true(test_now_ms() < deadline);
		pair_exchange(&pair);
	}
	assert_true(pattern_matches(in, sizeof(in), 2));
	pair_close(&pair);
}

/* Both interfaces stay up, and no error comes back: the packets just go astray. */
static void lead_eth0_astray(void)
{
	host_ip(west, "neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:01 dev eth0");
	host_ip(east, "neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:02 dev eth0");
}

static void a_silent_cut_costs_far_less_than_the_peer_timeout(void **state)
{
	struct duet duet;
	uint64_t start;

	lay_two_cables();
	open_duet(&duet, 0);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	duet_start(&duet, 2, 3);
	lead_eth0_astray();
	start = test_now_ms();
	duet_run_until(&duet, SHUNT_RAIL_DOWN, 1);
	assert_ok(duet_run(&duet, 2));
	assert_in_range(test_now_ms() - start, 0, PROMPT_MS);
	assert_string_equal(path_of(&duet.pair.a).device, "tcp-eth1");
	duet_end(&duet);
}

static void an_idle_link_that_times_out_moves_to_another_network(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct duet duet;

	lay_two_cables();
	open_duet(&duet, 2);
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	assert_int_equal(duet.pair.a.peer->link.peer_ip.bytes[12], 192);
	lead_eth0_astray();
	while (duet.pair.a.peer->link.peer_ip.bytes[12] == 192) {
		pair_turn(&duet.pair, deadline);
		test_sleep_us(2000);
	}
	assert_ok(duet_run(&duet, 2));
	duet_end(&duet);
}

static void a_link_that_is_reset_is_dialled_again(void **state)
{
	struct duet duet;

	lay_cable("eth0", "192.0.2.");
	open_duet(&duet, 0);
	for (int i = 0; i < 4; i++) {
		struct shunt_peer *peer = i % 2 ? duet.pair.a.peer : duet.pair.b.peer;

		shutdown(peer->link.fd, SHUT_RDWR);
		for (int turn = 0; turn < 10; turn++) {
			assert_ok(duet_run(&duet, 1));
			test_sleep_us(4000);
		}
	}
	end_close(&duet.pair.b);
	/* The goodbye has come by the new link. */
	assert_result(pair_await_change(&duet.pair, duet.pair.a.peer, 0), -ENOTCONN);
	duet_end(&duet);
}

/* Knowing both workers' addresses, as every rank of a job does, is not enough. */
static void a_new_link_needs_the_secret_of_its_connection(void **state)
{
	struct pair pair;

	lay_cable("eth0", "192.0.2.");
	pair_open_apart(&pair, NULL);
	assert_ok(pair_dial(&pair));
	memcpy(pair.a.peer->relink_secret, pair.a.peer->address.secret, LINK_SECRET_BYTES);
	shutdown(pair.a.peer->link.fd, SHUT_RDWR);
	assert_true(pair_await_change(&pair, pair.a.peer, 0) < 0);
	assert_true(pair_await_change(&pair, pair.b.peer, 0) < 0);
	pair_close(&pair);
}

static void a_peer_that_computes_loses_no_rail(void **state)
{
	static char buffer[32 * TEST_MIB];
	struct shunt_request *put;
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;
	struct pair pair;

	lay_two_cables();
	pair_open_apart(&pair, NULL);
	pair_connect(&pair);
	assert_ok(shunt_window_create(pair.b.worker, buffer, sizeof(buffer), NULL, &window));
	assert_ok(shunt_window_key(window, &key));
	assert_ok(shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	host_enter(west);
	assert_ok(shunt_put(remote, 0, buffer, sizeof(buffer), NULL, &put));
	assert_result(shunt_wait(&put, 3000, NULL), -ETIMEDOUT);
	assert_ok(pair_wait(&pair, &put, NULL));
	assert_int_equal(warnings_counted(), 0);
	assert_int_equal(count_rails(pair.a.peer, SHUNT_RAIL_ACTIVE), 2);
	pair_close(&pair);
}

static void wait_to_be_killed(int socket, void *arg)
{
	struct end end;

	host_enter(east);
	end_join(&end, socket, NULL);
	finish(start_recv(&end, NULL, 0, 1));
}

static void a_death_is_noticed_even_if_the_link_is_cut(void **state)
{
	lay_two_cables();
	for (int is_cut = 0; is_cut < 2; is_cut++) {
		struct child child = child_start(wait_to_be_killed, NULL);
		struct shunt_request *recv;
		struct end end;

		host_enter(west);
		end_join(&end, child.socket, NULL);
		while (count_rails(end.peer, SHUNT_RAIL_ACTIVE) < 2)
			shunt_worker_wait(end.worker, 10);
		if (is_cut)
			set_cable("eth0", false);
		host_enter(west);
		recv = start_recv(&end, NULL, 0, 1);
		child_kill(&child);
		assert_result(shunt_wait(&recv, PROMPT_MS, NULL), -ECONNRESET);
		assert_error_names("died");
		end_close(&end);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(two_networks_are_both_used),
		network_test(rails_on_one_subnet_keep_to_their_interfaces),
		network_test(one_interface_serves_two_at_the_other_end),
		network_test(each_rail_fails_and_returns_and_then_both_fail),
		network_test(the_first_rail_to_fail_may_be_the_only_one_to_return),
		network_test(a_rail_returns_on_an_interface_that_is_made_anew),
		network_test(nothing_lands_after_a_receive_is_cancelled_across_a_cut),
		network_test(a_silent_cut_costs_far_less_than_the_peer_timeout),
		network_test(an_idle_link_that_times_out_moves_to_another_network),
		network_test(a_link_that_is_reset_is_dialled_again),
		network_test(a_new_link_needs_the_secret_of_its_connection),
		network_test(a_peer_that_computes_loses_no_rail),
		network_test(a_death_is_noticed_even_if_the_link_is_cut),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
