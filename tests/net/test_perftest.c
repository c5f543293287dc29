// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_perftest with its server on one host and its client on another. */
#include "net/network.h"
#include "tools/json.h"
#include "tools/program.h"

#define PORT "18520"

static struct program server, client;

static void run_between_hosts(const char *test, const char *east_address)
{
	const char *line = client.out.text;

	host_enter(east);
	program_start(&server, PERFTEST " -p " PORT " -b %s", east_address);
	program_await_line(&server, &server.err);
	host_enter(west);
	program_run(&client, 0,
		    PERFTEST " -t %s -s 8,1M -n 11 -w 2 -O 4 --verify --json -p " PORT " %s", test,
		    east_address);
	program_finish(&server, 0);
	for (int i = 0; i < 2; i++, line = json_line(line)) {
		assert_json(line, "path", "\"tcp\"");
		assert_json(line, "device", "\"tcp-eth0\"");
		assert_json(line, "verified", "true");
	}
}

static void run_every_test(const char *east_address)
{
	static const char *const tests[] = { "tag_lat",	  "tag_bw",   "send_lat", "send_bw",
					     "write_lat", "write_bw", "read_lat", "read_bw" };

	for (size_t i = 0; i < sizeof(tests) / sizeof(tests[0]); i++)
		run_between_hosts(tests[i], east_address);
}

static void every_test_verifies_over_ipv4(void **state)
{
	lay_cable("eth0", "192.0.2.");
	run_every_test("192.0.2.2");
}

static void every_test_verifies_over_ipv6(void **state)
{
	lay_cable("eth0", "2001:db8::");
	run_every_test("2001:db8::2");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(every_test_verifies_over_ipv4),
		network_test(every_test_verifies_over_ipv6),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
