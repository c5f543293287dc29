// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_perftest as server and client on loopback, and when its partner is lost. */
#include <arpa/inet.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/json.h"
#include "tools/program.h"

/* The first size is soon over, even at a time slice for each message; the second moves 19 GB. */
#define ENDLESS "-s 0,32M -n 600 -w 0 --json"
#define INTO_THE_SECOND_SIZE_US 100000

static struct program server, client;

static int start_server(const char *flags)
{
	static const char announcement[] = "127.0.0.1 port ";
	const char *found;

	program_start(&server, PERFTEST " -b 127.0.0.1 -p 0 %s", flags);
	program_await_line(&server, &server.err);
	found = strstr(server.err.text, announcement);
	assert_present(found);
	return strtol(found + strlen(announcement), NULL, 10);
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
}

/* A port of our own on which nothing listens. Returns the socket that holds it. */
static int reserve_port(int *port)
{
	struct sockaddr_in address = loopback(0);
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	assert_ok(bind(fd, (struct sockaddr *)&address, length));
	assert_ok(getsockname(fd, (struct sockaddr *)&address, &length));
	*port = ntohs(address.sin_port);
	return fd;
}

static void serve_one_client(int port, const char *test)
{
	program_run(&client, 0,
		    PERFTEST " -t %s -s 8,64K -n 50 -w 5 --verify --json -p %d 127.0.0.1", test,
		    port);
	program_finish(&server, 0);
	assert_json(client.out.text, "bytes", "8");
	assert_json(json_line(client.out.text), "bytes", "65536");
	assert_json(json_line(client.out.text), "verified", "true");
	assert_string_equal(server.out.text, "");
}

static void the_client_names_the_test(void **state)
{
	serve_one_client(start_server(""), "tag_lat");
	serve_one_client(start_server(""), "read_bw");
}

static void a_stray_connection_does_not_use_up_the_server(void **state)
{
	static const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
	int port = start_server(""), fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = loopback(port);

	assert_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	assert_true(tell(fd, request, strlen(request)));
	serve_one_client(port, "tag_bw");
	assert_says(server.err, "dropped a connection");
	close(fd);
}

static void the_client_hears_why_the_server_failed(void **state)
{
	int port = start_server("-d nosuch0");

	program_run(&client, 1, PERFTEST " -t send_lat -p %d 127.0.0.1", port);
	program_finish(&server, 1);
	assert_says(client.err, "the server failed: ");
	assert_says(client.err, "nosuch0");
	assert_says(server.err, "nosuch0");
}

static void mistakes_about_the_server_are_named(void **state)
{
	int port, fd = reserve_port(&port);

	program_run(&client, 1, PERFTEST " -t tag_lat -p %d 127.0.0.1", port);
	assert_says(client.err, "cannot reach 127.0.0.1 port");
	program_run(&server, 1, PERFTEST " -b 127.0.0.1 -p %d", port);
	assert_says(server.err, "cannot listen on 127.0.0.1 port");
	program_run(&client, 2, PERFTEST " -t tag_lat --pair -p %d 127.0.0.1", port);
	assert_says(client.err, "not both");
	program_run(&server, 2, PERFTEST " -t tag_lat -b 127.0.0.1 -p %d", port);
	assert_says(server.err, "add the server's HOST, or --pair");
	close(fd);
}

static void await_the_second_size(void)
{
	program_await_line(&client, &client.out);
	test_sleep_us(INTO_THE_SECOND_SIZE_US);
}

/* With the longest timeout, only noticing the death ends the survivor in time. */
static void kill_midway(struct program *victim, struct program *survivor)
{
	static const char *const tests[] = { "tag_lat", "tag_bw", "send_bw", "write_bw",
					     "read_lat" };

	for (size_t i = 0; i < sizeof(tests) / sizeof(tests[0]); i++) {
		program_start(&client,
			      PERFTEST " -t %s " ENDLESS " --timeout 86400 -p %d 127.0.0.1",
			      tests[i], start_server(""));
		await_the_second_size();
		assert_ok(kill(victim->child.pid, SIGKILL));
		program_finish(victim, 128 + SIGKILL);
		program_finish(survivor, 1);
		assert_says(survivor->err, "shunt_perftest: ");
		assert_string_equal(json_line(client.out.text), "");
	}
}

static void a_killed_server_fails_the_client(void **state)
{
	kill_midway(&server, &client);
}

static void a_killed_client_fails_the_server(void **state)
{
	kill_midway(&client, &server);
}

static void a_stopped_server_times_out(void **state)
{
	int port = start_server("");

	assert_ok(kill(server.child.pid, SIGSTOP));
	program_run(&client, 1, PERFTEST " -t tag_lat --timeout 1 -p %d 127.0.0.1", port);
	assert_says(client.err, "does not answer");
	assert_ok(kill(server.child.pid, SIGKILL));
	program_finish(&server, 128 + SIGKILL);
}

/* The outputs end only when the child, which shares them, has ended too. */
static void a_killed_pair_leaves_no_process(void **state)
{
	program_start(&client, PERFTEST " -t tag_bw " ENDLESS " --pair");
	await_the_second_size();
	assert_ok(kill(client.child.pid, SIGKILL));
	program_finish(&client, 128 + SIGKILL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_client_names_the_test),
		cmocka_unit_test(a_stray_connection_does_not_use_up_the_server),
		cmocka_unit_test(the_client_hears_why_the_server_failed),
		cmocka_unit_test(mistakes_about_the_server_are_named),
		cmocka_unit_test(a_killed_server_fails_the_client),
		cmocka_unit_test(a_killed_client_fails_the_server),
		cmocka_unit_test(a_stopped_server_times_out),
		cmocka_unit_test(a_killed_pair_leaves_no_process),
	};

	return run_selected_tests(tests, argc, argv);
}
