// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_rc_pingpong against itself, on devices that need no RDMA, and against bad partners. */
#include <netinet/in.h>
#include <unistd.h>

#include "tools/pingpong.h"
#include "util/compiler.h"

#define ON_SHM "SHUNT_PLUGINS=shm "
#define ON_TCP "SHUNT_PLUGINS=tcp "

static void it_plays_on_shm_and_on_tcp(void **state)
{
	play(ON_SHM PINGPONG_SERVER, ON_SHM PINGPONG, "-n 20", 0);
	assert_says(client.out,
		    "  local address:  LID 0x0000, QPN 0x000000, PSN 0x000000, GID ::\n");
	assert_says(client.out, "\n163840 bytes in ");
	assert_says(server.out, "\n20 iters in ");
	assert_says(client.err, "no RDMA device");
	play(ON_TCP PINGPONG_SERVER, ON_TCP PINGPONG, "-n 20 -s 100000 -r 1 -e -c --json", 0);
	assert_says(server.out, "{\"bytes\":4000000,\"iters\":20,");
	play(ON_SHM PINGPONG_SERVER, ON_SHM PINGPONG, "-n 20 -s 0 -e", 0);
}

static void a_check_finds_pages_without_marks(void **state)
{
	int port = start_server(ON_SHM PINGPONG_SERVER, "-n 1 -e -c");

	program_run(&client, 0, ON_SHM PINGPONG " -n 1 -e -p %d 127.0.0.1", port);
	program_finish(&server, 1);
	assert_says(server.out, "invalid data in page 0");
}

static void ends_that_disagree_both_fail(void **state)
{
	play(ON_SHM PINGPONG_SERVER " -s 8", ON_SHM PINGPONG " -s 9", "-e", 1);
	assert_says(server.err, "the same -s");
	play(ON_SHM PINGPONG_SERVER, ON_TCP PINGPONG, "-e", 1);
	assert_says(server.err, "cannot connect the QP");
}

static void a_bad_greeting_ends_the_server_with_the_reason(void **state)
{
	static const char *const cases[][2] = {
		{ "0000:00", "did not finish the handshake" },
		{ "0000:00001g:000000:00000000000000000000ffffc0000201", "malformed" },
		{ "0000:000011:000000:00000000000000000000000000000000", "needs -g" },
		{ "0000:000011:000000:00000000000000000000ffffc0000201", "only the partner has" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int port = start_server(ON_SHM PINGPONG_SERVER, "");
		struct sockaddr_in to = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
		int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

		assert_ok(connect(fd, (struct sockaddr *)&to, sizeof(to)));
		assert_true(tell(fd, cases[i][0], strlen(cases[i][0]) + 1));
		close(fd);
		program_finish(&server, 1);
		assert_says(server.err, cases[i][1]);
	}
}

static void mistakes_are_refused_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "-m 1500", "-m takes" },	{ "-n 0", "-n takes" },
		{ "-s -1", "-s takes" },	{ "-o", "on-demand paging" },
		{ "127.0.0.1 extra", "extra" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		program_run(&client, 2, PINGPONG_SERVER " %s", cases[i][0]);
		assert_says(client.err, cases[i][1]);
	}
	program_run(&client, 1, PINGPONG_SERVER " -d absent0");
	assert_says(client.err, "no device called absent0");
	program_run(&client, 0, PINGPONG " --help");
	assert_says(client.out, "Examples:");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_plays_on_shm_and_on_tcp),
		cmocka_unit_test(a_check_finds_pages_without_marks),
		cmocka_unit_test(ends_that_disagree_both_fail),
		cmocka_unit_test(a_bad_greeting_ends_the_server_with_the_reason),
		cmocka_unit_test(mistakes_are_refused_by_name),
	};

	return run_selected_tests(tests, argc, argv);
}
