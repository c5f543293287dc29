// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The kernel's own port and GID events, on a Soft-RoCE device that only these tests use. */
#include <arpa/inet.h>

#include "verbs/fixture.h"

#define BYTES 10000

static void shell(const char *command)
{
	assert_ok(system(command));
}

/* The kernel updates the port and its GID table a moment after the interface has changed. */
static struct shunt_ib_address await_address(struct end *end, const char *wanted)
{
	const struct shunt_qp_attr attr = { .size = sizeof(attr), .send_cq = end->send_cq };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_ib_address ib = { .size = sizeof(ib) };
	char found[INET6_ADDRSTRLEN] = "";

	for (;; test_sleep_us(20000)) {
		struct shunt_qp_address address;
		struct shunt_qp *qp;

		assert_true(test_now_ms() < deadline);
		if (shunt_qp_create(end->pd, &attr, &qp))
			continue;
		assert_ok(shunt_qp_get_address(qp, &address) ?:
							       shunt_ib_address_read(&address, &ib));
		assert_ok(shunt_qp_destroy(qp));
		if (!strcmp(inet_ntop(AF_INET6, ib.gid, found, sizeof(found)), wanted))
			return ib;
	}
}

static void expect_traffic_at(struct pair *pair, const char *address)
{
	struct end *a = &pair->a, *b = &pair->b;

	await_address(a, address);
	await_address(b, address);
	pair_renew(pair, NULL);
	pattern_fill(a->buffer.bytes, BYTES, strlen(address));
	post_recv(b, 1, 0, BYTES);
	post_send(a, 1, 0, BYTES);
	expect_received(b, 1);
	expect_sent(a, 1);
	assert_true(pattern_matches(b->buffer.bytes, BYTES, strlen(address)));
}

static void new_qps_follow_the_addresses_of_the_interface(void **state)
{
	expect_traffic_at(*state, "::ffff:198.51.100.1");
	shell("ip address add 2001:db8::1/64 dev d1 nodad; ip address del 198.51.100.1/24 dev d1");
	expect_traffic_at(*state, "2001:db8::1");
	shell("ip address add 198.51.100.1/24 dev d1");
	expect_traffic_at(*state, "::ffff:198.51.100.1");
}

static void a_port_that_went_down_says_so_and_comes_back_with_its_new_mtu(void **state)
{
	struct shunt_port_info port = { .size = sizeof(port) };
	struct end *a = &((struct pair *)*state)->a;
	const struct shunt_qp_attr attr = { .size = sizeof(attr), .send_cq = a->send_cq };
	struct shunt_qp *qp;

	assert_int_equal(await_address(a, "::ffff:198.51.100.1").mtu, 1024);
	shell("ip link set d1 down");
	assert_result(shunt_qp_create(a->pd, &attr, &qp), -ENETDOWN);
	assert_error_names("check its link");
	assert_ok(shunt_port_query(a->device, 0, &port));
	assert_int_equal(port.state, SHUNT_PORT_DOWN);

	shell("ip link set d1 mtu 9000; ip link set d1 up");
	expect_traffic_at(*state, "::ffff:198.51.100.1");
	assert_int_equal(await_address(a, "::ffff:198.51.100.1").mtu, 4096);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(new_qps_follow_the_addresses_of_the_interface),
		pair_test(a_port_that_went_down_says_so_and_comes_back_with_its_new_mtu),
	};
	int failed;

	require(test_in_guest() && !setenv("SHUNT_NICS", "rxe1", 1));
	require(!system("ip link add d1 up type dummy && ip address add 198.51.100.1/24 dev d1 && "
			"rdma link add rxe1 type rxe netdev d1"));
	failed = run_on_each_device(tests, argc, argv);
	return system("rdma link delete rxe1 && ip link delete d1") || failed;
}
