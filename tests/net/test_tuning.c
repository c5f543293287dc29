// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Hosts whose administrators have tuned TCP. */
#include <stdio.h>

#include "net/network.h"

#define MESSAGE_BYTES 1000

static void tune(int host, const char *path, int value)
{
	FILE *file;

	host_enter(host);
	file = fopen(path, "we");
	if (!file && errno == EROFS) {
		print_message("This container has /proc/sys read-only.\n");
		skip();
	}
	assert_present(file);
	fprintf(file, "%d\n", value);
	assert_ok(fclose(file));
}

static void a_low_limit_on_unsent_bytes_strands_no_completed_send(void **state)
{
	static char out[MESSAGE_BYTES];
	struct shunt_request *send;
	struct pair pair;
	size_t completed = 0;

	lay_cable("eth0", "192.0.2.");
	tune(west, "/proc/sys/net/ipv4/tcp_notsent_lowat", 4096);
	pair_open_apart(&pair, NULL);
	assert_ok(pair_dial(&pair));
	pattern_fill(out, sizeof(out), 1);
	host_enter(west);
	for (;; completed++) {
		send = start_send(&pair.a, out, sizeof(out), 1);
		if (shunt_wait(&send, 300, NULL))
			break;
	}
	assert_present(send);
	host_enter(east);
	while (completed--) {
		struct shunt_request *recv = start_recv(&pair.b, out, sizeof(out), 1);

		assert_ok(shunt_wait(&recv, TEST_TIMEOUT_MS, NULL));
	}
	assert_true(pattern_matches(out, sizeof(out), 1));
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(a_low_limit_on_unsent_bytes_strands_no_completed_send),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
