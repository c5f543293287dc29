// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Choosing a GID, an MTU and a partition, and the options of SHUNT_RDMA. */
#include <stdio.h>

#include "rdma/nic.h"

#define V1 IBV_GID_TYPE_ROCE_V1
#define V2 IBV_GID_TYPE_ROCE_V2

static void expect_shown(const char *words)
{
	if (!strstr(nic.info->details, words))
		fail_msg("\"%s\" does not say \"%s\"", nic.info->details, words);
}

static void expect_sent_from(int index, const char *peer)
{
	assert_ok(nic_connect(nic.qp, peer, NULL));
	assert_true(mock.rtr.ah_attr.is_global);
	assert_int_equal(mock.rtr.ah_attr.grh.sgid_index, index);
}

/* As Linux fills it: a link-local address first, and each address in both versions. */
static void fill_table(int index, const char *address)
{
	memset(mock.gids, 0, sizeof(mock.gids));
	mock_set_gid(0, V1, "fe80::1");
	mock_set_gid(1, V2, "fe80::1");
	mock_set_gid(index - 1, V1, address);
	mock_set_gid(index, V2, address);
}

static void raise_on_port(enum ibv_event_type type)
{
	mock_raise((struct ibv_async_event){ .element.port_num = 1, .event_type = type });
}

static void the_routable_v2_gid_is_found_among_holes(void **state)
{
	static const int indexes[] = { 3, 5, 7, 13 }, holes[] = { EINVAL, ENODATA, 0 };
	char words[64];

	for (size_t i = 0; i < ARRAY_SIZE(indexes) * ARRAY_SIZE(holes); i++) {
		int index = indexes[i / ARRAY_SIZE(holes)];

		mock.hole_error = holes[i % ARRAY_SIZE(holes)];
		fill_table(index, IPV4_GID);
		nic_open("", MOCK_DEVICE);
		snprintf(words, sizeof(words), "link=RoCEv2 address=192.0.2.1 gid=%d ", index);
		expect_shown(words);
		expect_sent_from(index, IPV4_PEER);
	}
}

static void link_local_gids_are_the_last_resort(void **state)
{
	fill_table(7, "fd00::1");
	mock_set_gid(3, V2, "::ffff:169.254.0.1");
	nic_open("", MOCK_DEVICE);
	expect_shown("address=fd00::1 gid=7 ");
	assert_result(nic_connect(nic.qp, IPV4_PEER, NULL), -EHOSTUNREACH);
	assert_error_names("one GID is IPv4 and the other IPv6");
	expect_sent_from(7, "fd00::2");

	fill_table(1, "fe80::1");
	nic_open("", MOCK_DEVICE);
	expect_sent_from(1, "fe80::2");
}

static void a_gid_whose_low_half_is_zero_is_no_hole(void **state)
{
	fill_table(3, "fd00:1:2:3::");
	nic_open("", MOCK_DEVICE);
	expect_sent_from(3, "fd00::2");
}

static void a_setting_overrides_the_choice_of_gid(void **state)
{
	fill_table(3, IPV4_GID);
	mock_set_gid(9, V2, "::ffff:198.51.100.1");
	nic_open("", MOCK_DEVICE ",198.51.100.1");
	expect_sent_from(9, IPV4_PEER);
	nic_open("gid=2", MOCK_DEVICE);
	expect_shown("link=RoCEv1");
	expect_sent_from(2, IPV4_PEER);
	nic_expect_refusal("gid=4", "no GID at index 4");
	nic_expect_refusal("gid=200", "no GID at index 200");
}

static void a_gid_is_looked_up_again_when_the_table_changes(void **state)
{
	fill_table(3, IPV4_GID);
	nic_open("", MOCK_DEVICE);
	/* The peer already has this QP's address, and no event has been read. */
	fill_table(13, IPV4_GID);
	mock_set_gid(3, V2, "fd00::1");
	expect_sent_from(13, IPV4_PEER);
	assert_ok(nic_renew_qp());

	fill_table(5, "fd00::1");
	assert_result(nic_connect(nic.qp, IPV4_PEER, NULL), -EADDRNOTAVAIL);
	assert_error_names("192.0.2.1");
	assert_ok(nic_renew_qp());
	expect_sent_from(5, "fd00::2");

	mock_set_gid(7, V2, IPV4_GID);
	raise_on_port(IBV_EVENT_GID_CHANGE);
	assert_ok(nic_renew_qp());
	expect_sent_from(7, IPV4_PEER);
}

static void a_port_that_flaps_is_used_again(void **state)
{
	fill_table(3, IPV4_GID);
	nic_open("", MOCK_DEVICE);
	mock.port.state = IBV_PORT_DOWN;
	raise_on_port(IBV_EVENT_PORT_ERR);
	assert_result(nic_renew_qp(), -ENETDOWN);
	assert_error_names("check its link");

	mock.port.state = IBV_PORT_ACTIVE;
	mock.port.active_mtu = IBV_MTU_1024;
	fill_table(5, IPV4_GID);
	raise_on_port(IBV_EVENT_PORT_ACTIVE);
	assert_ok(nic_renew_qp());
	expect_sent_from(5, IPV4_PEER);
	assert_int_equal(mock.rtr.path_mtu, IBV_MTU_1024);
}

static void an_unusable_port_is_left_out_with_the_remedy(void **state)
{
	nic_expect_refusal("", "give its network interface an IP address");
	mock.port.state = IBV_PORT_INIT;
	nic_expect_refusal("", "subnet manager");
}

static void a_connection_takes_the_smaller_mtu(void **state)
{
	static const struct {
		const char *rdma;
		uint16_t peer;
		enum ibv_mtu expected;
	} cases[] = {
		{ "", 0, IBV_MTU_2048 },	 { "", 4096, IBV_MTU_2048 },
		{ "", 256, IBV_MTU_256 },	 { "mtu=512", 1024, IBV_MTU_512 },
		{ "mtu=4096", 0, IBV_MTU_2048 },
	};

	fill_table(3, IPV4_GID);
	mock.port.active_mtu = IBV_MTU_2048;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct shunt_ib_address peer = { .mtu = cases[i].peer };

		nic_open(cases[i].rdma, MOCK_DEVICE);
		assert_ok(nic_connect(nic.qp, IPV4_PEER, &peer));
		assert_int_equal(mock.rtr.path_mtu, cases[i].expected);
	}
}

static void options_reach_the_qp_and_are_shown(void **state)
{
	fill_table(3, IPV4_GID);
	mock.pkeys[1] = 0x0012;
	mock.pkeys[3] = 0x8012;
	nic_open("", MOCK_DEVICE);
	expect_shown("mtu=4096 tc=0 sl=0 pkey=0xffff timeout=18 retries=6");
	nic_open("tc=106,sl=3,pkey=0x12,timeout=20,retries=5", MOCK_DEVICE);
	expect_shown("tc=106 sl=3 pkey=0x8012 timeout=20 retries=5");
	expect_sent_from(3, IPV4_PEER);
	assert_int_equal(mock.rtr.ah_attr.grh.traffic_class, 106);
	assert_int_equal(mock.rtr.ah_attr.sl, 3);
	assert_int_equal(mock.init.pkey_index, 3);
	assert_int_equal(mock.rts.timeout, 20);
	assert_int_equal(mock.rts.retry_cnt, 5);
}

static void bad_options_are_refused_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "tc=256", "tc is a number from 0 to 255" },
		{ "sl=-1", "sl is a number" },
		{ "sl=", "sl is a number" },
		{ "timeout=0", "timeout is a number from 1" },
		{ "retries=3x", "retries is a number" },
		{ "mtu=1500", "mtu is 256, 512" },
		{ "gid", "NAME=NUMBER" },
		{ "tc=1,tos=4", "'tos=4'" },
		{ "pkey=0x34", "not in partition 0x0034" },
	};

	fill_table(3, IPV4_GID);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		nic_expect_refusal(cases[i][0], cases[i][1]);
}

static void infiniband_routes_by_lid_within_a_subnet(void **state)
{
	const struct shunt_ib_address peer = { .lid = 9 };
	const struct shunt_ib_address roce = { .lid = 9, .link = SHUNT_IB_LINK_ETHERNET };

	mock.port.link_layer = IBV_LINK_LAYER_INFINIBAND;
	mock.port.lid = 4;
	mock_set_gid(0, IBV_GID_TYPE_IB, "fe80::1");
	nic_open("", MOCK_DEVICE);
	expect_shown("link=InfiniBand lid=4 ");
	assert_result(nic_connect(nic.qp, "fe80::2", NULL), -EHOSTUNREACH);
	assert_error_names("no LID");
	assert_result(nic_connect(nic.qp, "fe80::2", &roce), -EHOSTUNREACH);
	assert_error_names("Ethernet");
	assert_ok(nic_connect(nic.qp, "fe80::2", &peer));
	assert_true(mock.rtr.ah_attr.dlid == 9 && !mock.rtr.ah_attr.is_global);

	assert_ok(nic_renew_qp());
	assert_ok(nic_connect(nic.qp, "fec0::2", &peer));
	assert_true(mock.rtr.ah_attr.is_global);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		mock_test(the_routable_v2_gid_is_found_among_holes),
		mock_test(link_local_gids_are_the_last_resort),
		mock_test(a_gid_whose_low_half_is_zero_is_no_hole),
		mock_test(a_setting_overrides_the_choice_of_gid),
		mock_test(a_gid_is_looked_up_again_when_the_table_changes),
		mock_test(a_port_that_flaps_is_used_again),
		mock_test(an_unusable_port_is_left_out_with_the_remedy),
		mock_test(a_connection_takes_the_smaller_mtu),
		mock_test(options_reach_the_qp_and_are_shown),
		mock_test(bad_options_are_refused_by_name),
		mock_test(infiniband_routes_by_lid_within_a_subnet),
	};

	return run_selected_tests(tests, argc, argv);
}
