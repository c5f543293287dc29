// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tools on a guest's Soft-RoCE device, and against rdma-core's own ibv_rc_pingpong. */
#include <stdio.h>

#include "tools/pingpong.h"

#define STOCK "/usr/bin/ibv_rc_pingpong -g 1"

/* What one end prints as its own address, the other must print as its partner's. */
static void expect_same_address(const struct program *owner, const struct program *partner)
{
	const char *own = strstr(owner->out.text, "  local address:  LID ");
	char line[128];

	assert_present(own);
	own = strstr(own, "LID ");
	snprintf(line, sizeof(line), "  remote address: %.*s\n", (int)strcspn(own, "\n"), own);
	assert_says(partner->out, line);
}

static void play_both_ways(const char *flags, const char *bytes, const char *iters)
{
	for (int serves = 0; serves < 2; serves++) {
		play(serves ? PINGPONG_SERVER : STOCK, serves ? STOCK : PINGPONG, flags, 0);
		expect_same_address(&server, &client);
		expect_same_address(&client, &server);
		assert_says(server.out, bytes);
		assert_says(client.out, bytes);
		assert_says(server.out, iters);
		assert_says(client.out, iters);
		/* ibv_rc_pingpong says so, but exits with 0. */
		assert_null(strstr(server.out.text, "invalid data"));
	}
}

static void pingpong_plays_with_ibv_rc_pingpong_as_client_and_as_server(void **state)
{
	play_both_ways("-n 20 -c", "\n163840 bytes in ", "\n20 iters in ");
	play_both_ways("-n 9 -c -e -s 20000 -m 512 -r 4 -l 1 -d rxe0 -i 1", "\n360000 bytes in ",
		       "\n9 iters in ");
}

static void pingpong_refuses_an_mtu_that_the_port_lacks(void **state)
{
	program_run(&server, 1, PINGPONG_SERVER " -m 4096");
	assert_says(server.err, "give both ends -m 1024");
}

static void devinfo_shows_what_was_chosen_and_what_was_set(void **state)
{
	program_run(&client, 0, "SHUNT_RDMA=tc=106,sl=3,timeout=12,retries=5 " DEVINFO " -d rxe0");
	assert_says(client.out, "link=RoCEv2 address=192.0.2.1 gid=1 mtu=1024 tc=106 sl=3 "
				"pkey=0xffff timeout=12 retries=5");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pingpong_plays_with_ibv_rc_pingpong_as_client_and_as_server),
		cmocka_unit_test(pingpong_refuses_an_mtu_that_the_port_lacks),
		cmocka_unit_test(devinfo_shows_what_was_chosen_and_what_was_set),
	};

	return run_selected_tests(tests, argc, argv);
}
