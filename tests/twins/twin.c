// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The TCP connection between each process or thread and its twin. */
#include "twins/twin.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The first guest, 192.0.2.1, listens. A program's port is below those that the kernel picks. */
#define FIRST_GUEST 0xc0000201
#define FIRST_PORT 10000
#define NR_PORTS 20000
#define PATIENCE_MS (3 * TEST_TIMEOUT_MS)
#define PAUSE_MS 2

struct note {
	char step[48];
	char data[256];
};

static bool is_first, is_child;
static __thread int channel;

WRAP(child_start);
WRAP(child_finish);
WRAP(child_kill);
WRAP(hear);
WRAP(kill);
WRAP(meet);
WRAP(pthread_create);

static struct sockaddr_in address_of(uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(FIRST_GUEST) }, { 0 } };
}

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

static int open_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	require(fd >= 0 && !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	require(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	return fd;
}

/* Fills in a port that is 0. */
static int listen_at(uint16_t *port)
{
	struct sockaddr_in address = address_of(*port);
	socklen_t size = sizeof(address);
	int fd = open_socket();

	require(!bind(fd, (struct sockaddr *)&address, size) && !listen(fd, 1));
	require(!getsockname(fd, (struct sockaddr *)&address, &size));
	*port = ntohs(address.sin_port);
	return fd;
}

static int accept_twin(int listener)
{
	int fd;

	require(is_readable(listener, PATIENCE_MS));
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	require(fd >= 0);
	close(listener);
	return fd;
}

static int dial_twin(uint16_t port)
{
	uint64_t deadline = test_now_ms() + PATIENCE_MS;
	struct sockaddr_in address = address_of(port);

	for (;;) {
		int fd = open_socket();

		if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
			return fd;
		close(fd);
		require(test_now_ms() < deadline);
		test_sleep_us(100000);
	}
}

/* Several programs may run at once, so each has a port by its name. */
__attribute__((constructor)) static void find_twin(void)
{
	const char *number = getenv("SHUNT_TEST_TWIN");
	uint32_t hash = 0;
	uint16_t port;

	if (!number) {
		fprintf(stderr, "This program runs under tests/vm/run --twins.\n");
		_exit(1);
	}
	for (const char *c = program_invocation_short_name; *c; c++)
		hash = hash * 31 + *c;
	port = FIRST_PORT + hash % NR_PORTS;
	is_first = !strcmp(number, "1");
	channel = is_first ? accept_twin(listen_at(&port)) : dial_twin(port);
}

void twin_pause(void)
{
	test_sleep_us(1000 * PAUSE_MS);
}

void twin_exchange(const char *step, void *data, size_t length, void (*meanwhile)(void *),
		   void *arg)
{
	uint64_t deadline = test_now_ms() + PATIENCE_MS;
	struct note own = {}, theirs;
	bool twin_lives;

	require(length <= sizeof(own.data));
	snprintf(own.step, sizeof(own.step), "%s", step);
	if (length)
		memcpy(own.data, data, length);
	tell(channel, &own, sizeof(own));
	while (!is_readable(channel, meanwhile ? PAUSE_MS : TEST_TIMEOUT_MS)) {
		require(test_now_ms() < deadline);
		if (meanwhile)
			meanwhile(arg);
	}
	twin_lives = real_hear(channel, &theirs, sizeof(theirs));
	/* Its twin may have been killed a moment before it is itself. */
	if (!twin_lives && is_child)
		test_sleep_us(1000ull * TEST_TIMEOUT_MS);
	require(twin_lives);
	if (strcmp(own.step, theirs.step) != 0) {
		fprintf(stderr, "this guest is in %s, and its twin in %s\n", own.step, theirs.step);
		_exit(1);
	}
	if (length)
		memcpy(data, theirs.data, length);
}

/* For a process or thread that both twins are about to start. */
static int open_channel(void)
{
	uint16_t port = 0;
	int listener = is_first ? listen_at(&port) : -1;

	twin_swap(&port);
	return is_first ? accept_twin(listener) : dial_twin(port);
}

struct start {
	int channel;
	void (*child)(int socket, void *arg);
	void *(*thread)(void *arg);
	void *arg;
};

static void run_child(int socket, void *arg)
{
	const struct start *start = arg;

	close(channel);
	channel = start->channel;
	is_child = true;
	start->child(socket, start->arg);
}

struct child twin_child_start(void (*body)(int socket, void *arg), void *arg)
{
	struct start start = { open_channel(), .child = body, .arg = arg };
	struct child child = real_child_start(run_child, &start);

	close(start.channel);
	return child;
}

static void *run_thread(void *arg)
{
	struct start start = *(struct start *)arg;
	void *result;

	free(arg);
	channel = start.channel;
	result = start.thread(start.arg);
	close(channel);
	return result;
}

int twin_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*body)(void *),
			void *arg)
{
	struct start *start = malloc(sizeof(*start));

	require(start);
	*start = (struct start){ open_channel(), .thread = body, .arg = arg };
	return real_pthread_create(thread, attr, run_thread, start);
}

/* What a process learns of its child, or does to it, must hold for the twin's child: its peer. */

int twin_child_finish(struct child *child)
{
	int status = real_child_finish(child);

	twin_await();
	return status;
}

/* The original meets the twin in its kill(). */
void twin_child_kill(struct child *child)
{
	real_child_kill(child);
	twin_await();
}

bool twin_hear(int socket, void *data, size_t length)
{
	if (!real_hear(socket, data, length))
		return false;
	twin_await();
	return true;
}

bool twin_meet(int socket)
{
	if (!real_meet(socket))
		return false;
	twin_await();
	return true;
}

int twin_kill(pid_t pid, int number)
{
	twin_await();
	return real_kill(pid, number);
}
