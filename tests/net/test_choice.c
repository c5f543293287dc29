// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Choosing among networks by what really reaches the peer. */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "net/network.h"

/* Waiting for a dead network to give up would take half a minute. */
#define PROMPT_MS 2000
#define FIRST_PORT 7000
/* More silent connections than a listener keeps. */
#define CROWD 260
#define EAST_MAC "02:00:00:00:00:02"

static void require_path(struct pair *pair, const char *device)
{
	uint64_t start = test_now_ms();

	assert_ok(pair_dial(pair));
	assert_in_range(test_now_ms() - start, 0, PROMPT_MS);
	assert_string_equal(path_of(&pair->a).device, device);
	assert_string_equal(path_of(&pair->b).device, device);
	pair_exchange(pair);
	pair_close(pair);
}

static void connect_over(const char *device, const struct shunt_context_attr *attr)
{
	struct pair pair;

	pair_open_apart(&pair, attr);
	require_path(&pair, device);
}

static void the_same_docker0_on_both_hosts_is_passed_over(void **state)
{
	add_dead_end(west, "docker0", "172.17.0.1/16");
	add_dead_end(east, "docker0", "172.17.0.1/16");
	lay_cable("eth0", "192.0.2.");
	connect_over("tcp-eth0", NULL);
}

static void networks_that_swallow_packets_are_passed_over(void **state)
{
	add_dead_end(west, "eth0", "198.51.100.1/24");
	add_dead_end(east, "eth0", "198.51.100.2/24");
	host_ip(west, "neighbour add 198.51.100.2 lladdr 02:00:00:00:00:01 dev eth0");
	lay_cable("eth1", "203.0.113.");
	host_ip(east, "link set eth1 down");
	lay_cable("eth2", "192.0.2.");
	connect_over("tcp-eth2", NULL);
}

static void ipv6_alone_is_enough(void **state)
{
	lay_cable("eth0", "2001:db8::");
	connect_over("tcp-eth0", NULL);
}

static void names_match_exactly(void **state)
{
	lay_cable("eth10", "198.51.100.");
	lay_cable("eth1", "192.0.2.");
	connect_over("tcp-eth1", CONTEXT(.nics = "eth1"));
	connect_over("tcp-eth10", CONTEXT(.nics = "eth10"));
	connect_over("tcp-eth1", CONTEXT(.nics = "192.0.2.1,192.0.2.2"));
}

static void a_choice_at_one_end_binds_both(void **state)
{
	struct pair pair;

	lay_cable("eth0", "198.51.100.");
	lay_cable("eth1", "192.0.2.");
	for (int chooser = 0; chooser < 2; chooser++) {
		end_open_on(&pair.a, west, CONTEXT(.nics = chooser ? NULL : "eth1"));
		end_open_on(&pair.b, east, CONTEXT(.nics = chooser ? "eth1" : NULL));
		require_path(&pair, "tcp-eth1");
	}
}

static void choices_that_do_not_meet_name_the_setting(void **state)
{
	struct pair pair;

	lay_cable("eth0", "198.51.100.");
	lay_cable("eth1", "192.0.2.");
	end_open_on(&pair.a, west, CONTEXT(.nics = "eth0"));
	end_open_on(&pair.b, east, CONTEXT(.nics = "eth1"));
	assert_result(pair_dial(&pair), -ENETUNREACH);
	assert_error_names("SHUNT_NICS");
	pair_close(&pair);

	pair_open_apart(&pair, CONTEXT(.plugins = "shm"));
	assert_true(pair_dial(&pair) < 0);
	assert_error_names("SHUNT_PLUGINS");
	pair_close(&pair);
}

/* Every TCP socket of the host must have one end in the range. Returns how many there are. */
static int count_sockets_within(int host, unsigned int first, unsigned int last)
{
	static const char *const tables[] = { "/proc/thread-self/net/tcp",
					      "/proc/thread-self/net/tcp6" };
	int count = 0;

	host_enter(host);
	for (int i = 0; i < 2; i++) {
		FILE *table = fopen(tables[i], "re");
		char line[256];

		assert_present(table && fgets(line, sizeof(line), table));
		for (; fgets(line, sizeof(line), table); count++) {
			char *rest = strchr(strchr(line, ':') + 1, ':');
			unsigned long own = strtoul(rest + 1, &rest, 16);
			unsigned long remote = strtoul(strchr(rest, ':') + 1, NULL, 16);

			assert_true((own >= first && own <= last) ||
				    (remote >= first && remote <= last));
		}
		fclose(table);
	}
	return count;
}

static void a_firewall_needs_only_the_chosen_ports(void **state)
{
	struct shunt_worker *one_too_many;
	struct pair pair;

	lay_cable("eth0", "192.0.2.");
	pair_open_apart(&pair, CONTEXT(.ports = "7000-7001"));
	assert_ok(pair_dial(&pair));
	pair_exchange(&pair);
	assert_true(count_sockets_within(west, FIRST_PORT, FIRST_PORT + 1) >= 2);
	assert_true(count_sockets_within(east, FIRST_PORT, FIRST_PORT + 1) >= 2);
	assert_result(shunt_worker_create(pair.b.context, NULL, &one_too_many), -EADDRINUSE);
	assert_error_names("SHUNT_PORTS");
	pair_close(&pair);
}

static void a_successor_on_the_port_is_not_taken_for_the_peer(void **state)
{
	struct shunt_address predecessor;
	struct pair pair;

	lay_cable("eth0", "192.0.2.");
	pair_open_apart(&pair, CONTEXT(.ports = "7000-7001"));
	predecessor = pair.b.address;
	end_close(&pair.b);
	end_open_on(&pair.b, east, CONTEXT(.ports = "7000-7001"));
	pair.b.address = predecessor;
	assert_result(pair_dial(&pair), -ENXIO);
	assert_error_names("something else listens there");
	assert_int_equal(end_stats(&pair.b).peers, 0);
	assert_true(end_stats(&pair.b).rejected_connections > 0);
	pair_close(&pair);
}

static struct sockaddr_in first_port_of(const char *ip)
{
	return (struct sockaddr_in){ AF_INET, htons(FIRST_PORT), { inet_addr(ip) }, {} };
}

static void a_port_that_is_taken_on_one_chosen_network_is_passed_over(void **state)
{
	struct sockaddr_in taken = first_port_of("192.0.2.2");
	struct pair pair;
	int fd;

	lay_cable("eth0", "198.51.100.");
	lay_cable("eth1", "192.0.2.");
	host_enter(east);
	fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_ok(bind(fd, (struct sockaddr *)&taken, sizeof(taken)));
	end_open_on(&pair.a, west, CONTEXT(.nics = "eth1"));
	end_open_on(&pair.b, east, CONTEXT(.nics = "eth0,eth1", .ports = "7000-7002"));
	require_path(&pair, "tcp-eth1");
	close(fd);
}

static void a_chosen_address_that_cannot_be_bound_is_left_out(void **state)
{
	struct pair pair;

	lay_cable("eth0", "192.0.2.");
	/* A duplicate is listed, but stays tentative for good. */
	host_ip(west, "address add 2001:db8::1/64 dev eth0 nodad");
	host_ip(east, "address add 2001:db8::1/64 dev eth0");
	pair_open_apart(&pair, CONTEXT(.nics = "eth0"));
	require_path(&pair, "tcp-eth0");
}

/* Has a crowd of silent connections push out all that `b` has yet to hear from. */
static void crowd_out(struct pair *pair)
{
	const uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	const uint64_t before = end_stats(&pair->b).rejected_connections;
	struct sockaddr_in door = first_port_of("192.0.2.2");
	int crowd[CROWD];

	host_enter(east);
	for (int i = 0; i < CROWD; i++) {
		crowd[i] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
		assert_ok(connect(crowd[i], (struct sockaddr *)&door, sizeof(door)));
		shunt_worker_arm(pair->b.worker);
	}
	for (int i = 0; i < CROWD; i++)
		close(crowd[i]);
	while (end_stats(&pair->b).rejected_connections <= before + CROWD) {
		shunt_worker_arm(pair->b.worker);
		assert_true(test_now_ms() < deadline);
	}
}

static void a_dialler_that_computes_may_be_crowded_out_many_times(void **state)
{
	struct pair pair;

	lay_cable("eth0", "192.0.2.");
	host_ip(east, "link set eth0 address " EAST_MAC);
	pair_open_apart(&pair, CONTEXT(.ports = "7000-7001"));
	for (int round = 0; round < 5; round++) {
		/* The SYN waits for ARP, so that the call is over first, as on a real network. */
		host_ip(east, "address delete 192.0.2.2/24 dev eth0");
		host_ip(west, "neighbour flush dev eth0 nud all");
		host_enter(west);
		pair.a.peer = end_dial(&pair.a, &pair.b.address);
		shunt_worker_arm(pair.a.worker);
		assert_result(shunt_peer_status(pair.a.peer), -EINPROGRESS);
		host_ip(east, "address add 192.0.2.2/24 dev eth0");
		host_ip(west, "neighbour replace 192.0.2.2 lladdr " EAST_MAC " dev eth0");
		crowd_out(&pair);
		test_sleep_us(10000);
	}
	assert_ok(pair_dial(&pair));
	pair_exchange(&pair);
	pair_close(&pair);
}

struct service {
	const char *listens_at, *found_at;
	struct shunt_secret_attr secret;
};

static void serve_once(int socket, void *arg)
{
	const struct service *service = arg;
	struct end end;

	end_open_on(&end, east, NULL);
	require(shunt_listen(end.worker, service->listens_at, &service->secret) == FIRST_PORT);
	recv_pattern(&end, LONG_BYTES, 1);
	end_close(&end);
}

static void a_server_is_found_by_host_and_port(void **state)
{
	const uint32_t size = sizeof(struct shunt_secret_attr);
	struct service services[] = {
		{ ":7000", "192.0.2.2:7000", { size, .secret = "shared" } },
		{ ":7000", "[2001:db8::2]:7000", { size, .flags = SHUNT_SECRET_NONE } },
		{ "[2001:db8::2]:7000", "[2001:db8::2]:7000", { size, .secret = "shared" } },
	};

	lay_cable("eth0", "192.0.2.");
	lay_cable("eth1", "2001:db8::");
	for (size_t i = 0; i < sizeof(services) / sizeof(services[0]); i++) {
		struct child server = child_start(serve_once, &services[i]);
		struct end end;

		end_open_on(&end, west, NULL);
		assert_ok(shunt_connect_host(end.worker, services[i].found_at, &services[i].secret,
					     TEST_TIMEOUT_MS, &end.peer));
		send_pattern(&end, LONG_BYTES, 1);
		assert_ok(child_finish(&server));
		end_close(&end);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(the_same_docker0_on_both_hosts_is_passed_over),
		network_test(networks_that_swallow_packets_are_passed_over),
		network_test(ipv6_alone_is_enough),
		network_test(names_match_exactly),
		network_test(a_choice_at_one_end_binds_both),
		network_test(choices_that_do_not_meet_name_the_setting),
		network_test(a_firewall_needs_only_the_chosen_ports),
		network_test(a_successor_on_the_port_is_not_taken_for_the_peer),
		network_test(a_port_that_is_taken_on_one_chosen_network_is_passed_over),
		network_test(a_chosen_address_that_cannot_be_bound_is_left_out),
		network_test(a_dialler_that_computes_may_be_crowded_out_many_times),
		network_test(a_server_is_found_by_host_and_port),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
