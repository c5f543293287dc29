// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Listening and connecting by host and port, on loopback: secrets, and stray connections. */
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "link/handshake.h"
#include "transport/fixture.h"

#define PLACE_BYTES 64
#define SECRET(...) (&(struct shunt_secret_attr){ sizeof(struct shunt_secret_attr), __VA_ARGS__ })

enum {
	HELLO_TAG = 1,
	COUNT_TAG
};

struct server {
	const char *place;
	const struct shunt_secret_attr *secret;
	uint64_t delay_us;
	struct child child;
	int port;
};

/* Answers each client's message with the number of connections that it has dropped. */
static void serve(int socket, void *arg)
{
	struct server *server = arg;
	struct end end;

	test_sleep_us(server->delay_us);
	end_open_on(&end, host_of_end(1), NULL);
	server->port = shunt_listen(end.worker, server->place, server->secret);
	require(server->port > 0 && tell(socket, &server->port, sizeof(server->port)));
	for (;;) {
		struct shunt_request *request;
		struct shunt_status status;
		uint64_t rejected;

		end.peer = SHUNT_ANY_PEER;
		request = start_recv(&end, NULL, 0, HELLO_TAG);
		require(!shunt_wait(&request, -1, &status));
		end.peer = status.peer;
		rejected = end_stats(&end).rejected_connections;
		finish(start_send(&end, &rejected, sizeof(rejected), COUNT_TAG));
	}
}

static void server_start(struct server *server)
{
	server->child = child_start(serve, server);
	require(hear(server->child.socket, &server->port, sizeof(server->port)));
}

static int dial_port(struct end *end, const char *host, int port,
		     const struct shunt_secret_attr *secret, int timeout_ms)
{
	char place[PLACE_BYTES];

	snprintf(place, sizeof(place), "%s:%d", host, port);
	return shunt_connect_host(end->worker, place, secret, timeout_ms, &end->peer);
}

static uint64_t ask_for_rejections(struct end *end)
{
	uint64_t rejected;

	assert_ok(finish(start_send(end, NULL, 0, HELLO_TAG)));
	assert_ok(finish(start_recv(end, &rejected, sizeof(rejected), COUNT_TAG)));
	return rejected;
}

/* Returns the result of connecting; if that works, so must an exchange. */
static int visit(const struct server *server, const char *host,
		 const struct shunt_secret_attr *secret)
{
	struct end end;
	int result;

	end_open(&end, NULL);
	result = dial_port(&end, host, server->port, secret, TEST_TIMEOUT_MS);
	if (!result)
		ask_for_rejections(&end);
	end_close(&end);
	return result;
}

static void loopback_needs_no_secret(void **state)
{
	static const char *const hosts[][2] = { { "127.0.0.1:0", "127.0.0.1" },
						{ "localhost:0", "localhost" } };

	for (int i = 0; i < 2; i++) {
		struct server server = { .place = hosts[i][0] };

		server_start(&server);
		assert_ok(visit(&server, hosts[i][1], NULL));
		child_kill(&server.child);
	}
}

static void listening_beyond_loopback_needs_a_secret(void **state)
{
	static const char *const places[] = { ":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0" };
	struct pair *pair = *state;

	for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
		assert_result(shunt_listen(pair->a.worker, places[i], NULL), -EPERM);
		assert_error_names("SHUNT_SECRET_FILE");
	}
}

static void only_the_same_secret_connects(void **state)
{
	struct server server = { .place = "127.0.0.1:0",
				 .secret = SECRET(.secret = "open sesame") };

	server_start(&server);
	assert_result(visit(&server, "127.0.0.1", SECRET(.secret = "open barley")), -EACCES);
	assert_error_names("another secret");
	assert_result(visit(&server, "127.0.0.1", NULL), -EACCES);
	assert_result(visit(&server, "127.0.0.1", SECRET(.flags = SHUNT_SECRET_NONE)), -EACCES);
	assert_ok(visit(&server, "127.0.0.1", SECRET(.secret = "open sesame")));
	child_kill(&server.child);
}

static void replace_text(int fd, const char *text)
{
	assert_ok(ftruncate(fd, 0));
	assert_result(pwrite(fd, text, strlen(text), 0), strlen(text));
}

static void a_secret_file_may_come_from_any_editor(void **state)
{
	static const char *const texts[] = { "open sesame", "open sesame\n", "open sesame\r\n",
					     "\xef\xbb\xbfopen sesame\r\n\r\n" };
	struct server server = { .place = "127.0.0.1:0",
				 .secret = SECRET(.secret = "open sesame") };
	char path[] = "/tmp/shunt-secret-XXXXXX";
	int fd = mkstemp(path);

	server_start(&server);
	for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
		replace_text(fd, texts[i]);
		assert_ok(visit(&server, "127.0.0.1", SECRET(.secret_file = path)));
	}
	setenv("SHUNT_SECRET_FILE", path, 1);
	assert_ok(visit(&server, "127.0.0.1", NULL));
	unsetenv("SHUNT_SECRET_FILE");

	replace_text(fd, " \n");
	assert_result(visit(&server, "127.0.0.1", SECRET(.secret_file = path)), -EINVAL);
	assert_error_names(path);
	unlink(path);
	assert_result(visit(&server, "127.0.0.1", SECRET(.secret_file = path)), -ENOENT);
	assert_error_names(path);
	close(fd);
	child_kill(&server.child);
}

static void bad_places_are_refused_with_the_reason(void **state)
{
	static const char *const places[] = { NULL,	      "",
					      "localhost",    "localhost:",
					      "localhost:-1", "localhost:65536",
					      "localhost:8x", "::1:80" };
	struct end *end = &((struct pair *)*state)->a;
	char place[PLACE_BYTES];
	struct shunt_peer *peer;

	for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
		assert_result(shunt_listen(end->worker, places[i], NULL), -EINVAL);
		assert_error_names("is not HOST:PORT");
		assert_result(shunt_connect_host(end->worker, places[i], NULL, 0, &peer), -EINVAL);
	}
	assert_result(shunt_connect_host(end->worker, "127.0.0.1:0", NULL, 0, &peer), -EINVAL);
	assert_error_names("lacks a host or a port");
	assert_result(shunt_listen(end->worker, "127.0.0.1:0",
				   SECRET(.flags = SHUNT_SECRET_NONE, .secret = "both")),
		      -EINVAL);
	snprintf(place, sizeof(place), "127.0.0.1:%d",
		 shunt_listen(end->worker, "127.0.0.1:0", NULL));
	assert_result(shunt_listen(end->worker, place, NULL), -EADDRINUSE);
	assert_error_names("cannot listen on port");
}

static struct sockaddr_in loopback_port(int port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

/* Keeps a port from others, while a worker may still listen on it. */
static int reserve_port(int *port)
{
	struct sockaddr_in address = loopback_port(0);
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	assert_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	assert_ok(bind(fd, (struct sockaddr *)&address, length));
	assert_ok(getsockname(fd, (struct sockaddr *)&address, &length));
	*port = ntohs(address.sin_port);
	return fd;
}

static void a_client_waits_for_its_server_up_to_the_timeout(void **state)
{
	char place[PLACE_BYTES];
	struct server server = { place, .delay_us = 200000 };
	struct end end;
	int reserved;

	end_open(&end, NULL);
	reserved = reserve_port(&server.port);
	assert_result(dial_port(&end, "127.0.0.1", server.port, NULL, 100), -ETIMEDOUT);
	assert_error_names("refused");

	snprintf(place, sizeof(place), "127.0.0.1:%d", server.port);
	server.child = child_start(serve, &server);
	assert_ok(dial_port(&end, "127.0.0.1", server.port, NULL, TEST_TIMEOUT_MS));
	assert_int_equal(ask_for_rejections(&end), 0);
	child_kill(&server.child);

	/* Nor does a listener that never answers hold it for longer. */
	assert_ok(listen(reserved, 1));
	assert_result(dial_port(&end, "127.0.0.1", server.port, NULL, 100), -ETIMEDOUT);
	close(reserved);
	end_close(&end);
}

struct hasty_server {
	struct server server;
	int listener;
};

/* As a listener does whose other clients crowd this one out, or that is being restarted. */
static void hang_up_once_then_serve(int socket, void *arg)
{
	struct hasty_server *hasty = arg;
	int fd = accept(hasty->listener, NULL, NULL);
	struct challenge challenge = {};
	struct greeting greeting;

	require(hear(fd, &greeting, sizeof(greeting)) && tell(fd, &challenge, sizeof(challenge)));
	require(!shutdown(hasty->listener, SHUT_RD) && !close(fd));
	serve(socket, &hasty->server);
}

static void a_hang_up_after_the_challenge_is_not_blamed_on_the_secret(void **state)
{
	char place[PLACE_BYTES];
	struct hasty_server hasty = { .server.place = place };

	hasty.listener = reserve_port(&hasty.server.port);
	assert_ok(listen(hasty.listener, 1));
	snprintf(place, sizeof(place), "127.0.0.1:%d", hasty.server.port);
	hasty.server.child = child_start(hang_up_once_then_serve, &hasty);
	assert_ok(visit(&hasty.server, "127.0.0.1", NULL));
	child_kill(&hasty.server.child);
	close(hasty.listener);
}

static int stray(const struct server *server, const char *says)
{
	struct sockaddr_in address = loopback_port(server->port);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	assert_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	assert_true(tell(fd, says, strlen(says)));
	return fd;
}

static bool is_dropped(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, timeout_ms) == 1;
}

static void await_rejections(struct end *client, uint64_t count)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (ask_for_rejections(client) < count && test_now_ms() < deadline)
		test_sleep_us(10000);
	assert_int_equal(ask_for_rejections(client), count);
}

static void stray_connections_are_dropped_and_counted(void **state)
{
	const struct shunt_secret_attr *secret = SECRET(.secret = "this job");
	struct server server = { .place = "127.0.0.1:0", .secret = secret };
	struct linger at_once = { .l_onoff = 1 };
	int silent, half, browser, reset;
	struct end client;

	server_start(&server);
	end_open(&client, NULL);
	silent = stray(&server, "");
	half = stray(&server, "Shunt-L\n\1");
	browser = stray(&server, "GET /metrics HTTP/1.1\r\n");
	reset = stray(&server, "");
	assert_ok(setsockopt(reset, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	close(reset);

	/* A real peer does not wait for the two that have yet to speak. */
	assert_ok(dial_port(&client, "127.0.0.1", server.port, secret, TEST_TIMEOUT_MS));
	await_rejections(&client, 2);
	assert_true(is_dropped(browser, TEST_TIMEOUT_MS));
	assert_result(visit(&server, "127.0.0.1", SECRET(.secret = "another job")), -EACCES);
	await_rejections(&client, 3);
	if (test_is_long()) {
		await_rejections(&client, 5);
		assert_true(is_dropped(silent, TEST_TIMEOUT_MS) &&
			    is_dropped(half, TEST_TIMEOUT_MS));
	}
	close(silent);
	close(half);
	await_rejections(&client, 5);
	close(browser);
	end_close(&client);
	child_kill(&server.child);
}

static void a_crowd_of_silent_connections_makes_way_for_a_peer(void **state)
{
	struct server server = { .place = "127.0.0.1:0" };
	int crowd[300];

	server_start(&server);
	for (size_t i = 0; i < sizeof(crowd) / sizeof(crowd[0]); i++)
		crowd[i] = stray(&server, "");
	assert_ok(visit(&server, "127.0.0.1", NULL));
	assert_true(is_dropped(crowd[0], TEST_TIMEOUT_MS));
	for (size_t i = 0; i < sizeof(crowd) / sizeof(crowd[0]); i++)
		close(crowd[i]);
	child_kill(&server.child);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(loopback_needs_no_secret),
		pair_test(listening_beyond_loopback_needs_a_secret),
		cmocka_unit_test(only_the_same_secret_connects),
		cmocka_unit_test(a_secret_file_may_come_from_any_editor),
		pair_test(bad_places_are_refused_with_the_reason),
		cmocka_unit_test(a_client_waits_for_its_server_up_to_the_timeout),
		cmocka_unit_test(a_hang_up_after_the_challenge_is_not_blamed_on_the_secret),
		cmocka_unit_test(stray_connections_are_dropped_and_counted),
		cmocka_unit_test(a_crowd_of_silent_connections_makes_way_for_a_peer),
	};

	unsetenv("SHUNT_SECRET_FILE");
	return run_selected_tests(tests, argc, argv);
}
