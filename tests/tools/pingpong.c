// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Running the two ends of shunt_rc_pingpong, or of ibv_rc_pingpong, on loopback. */
#include "tools/pingpong.h"

#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

struct program server, client;

/* Connecting would use up the server, which takes one client. */
static bool is_listening(int port)
{
	FILE *sockets = fopen("/proc/net/tcp", "re");
	char line[256], wanted[32];
	bool found = false;

	assert_present(sockets);
	snprintf(wanted, sizeof(wanted), ":%04X 00000000:0000 0A ", port);
	while (!found && fgets(line, sizeof(line), sockets))
		found = strstr(line, wanted);
	fclose(sockets);
	return found;
}

int start_server(const char *command, const char *flags)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1, port;
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	socklen_t size = sizeof(address);

	/* Keeps others from being given the port, and yet lets the server bind to it. */
	assert_ok(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	assert_ok(bind(holder, (struct sockaddr *)&address, size));
	assert_ok(getsockname(holder, (struct sockaddr *)&address, &size));
	port = ntohs(address.sin_port);
	program_start(&server, "%s -p %d %s", command, port, flags);
	while (!is_listening(port)) {
		if (test_now_ms() > deadline) {
			program_finish(&server, 0);
			fail();
		}
		test_sleep_us(test_in_guest() ? 50000 : 2000);
	}
	close(holder);
	return port;
}

void play(const char *server_command, const char *client_command, const char *flags, int status)
{
	int port = start_server(server_command, flags);

	program_run(&client, status, "%s -p %d %s 127.0.0.1", client_command, port, flags);
	program_finish(&server, status);
}
