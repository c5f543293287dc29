// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The socket over which the two ends agree on what to run, and tell each other why they gave up. */
#include "control.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/cli.h"
#include "stopwatch.h"

#define CONTROL_VERSION 3
#define GREETING_MS 2000
/* A script starts its server and its client together. */
#define SERVER_START_MS 2000
#define REDIAL_MS 20
#define REASON_BYTES 1024

struct greeting {
	char magic[16];
	/* Unequal also between machines of different byte order. */
	uint32_t version;
};

struct frame {
	/* The bytes are the reason why the sender gives up. */
	uint32_t is_failure;
	uint32_t length;
};

static const struct greeting greeting = { "shunt_perftest", CONTROL_VERSION };

static struct {
	int socket;
	enum end end;
	/* The server that we forked. */
	pid_t child;
	bool is_child;
	int timeout_ms;
	void (*idle)(void *arg);
	void *idle_arg;
} control = { .socket = -1, .timeout_ms = 10000 };

static const char *partner_name(void)
{
	return control.end == CLIENT ? "server" : "client";
}

static bool write_all(const void *data, size_t length, int flags)
{
	return send(control.socket, data, length, MSG_NOSIGNAL | flags) == (ssize_t)length;
}

static bool write_frame(bool is_failure, const void *data, size_t length)
{
	struct frame frame = { is_failure, length };

	return write_all(&frame, sizeof(frame), MSG_MORE) && write_all(data, length, 0);
}

static int read_all(void *data, size_t length, int timeout_ms)
{
	uint64_t deadline = now_ns() + timeout_ms * NS_PER_MS;
	struct pollfd readable = { .fd = control.socket, .events = POLLIN };

	for (size_t done = 0; done < length;) {
		ssize_t got =
			recv(control.socket, (char *)data + done, length - done, MSG_DONTWAIT);

		if (got > 0) {
			done += got;
			continue;
		}
		if (!got || errno != EAGAIN)
			return -ECONNRESET;
		if (now_ns() >= deadline)
			return -ETIMEDOUT;
		if (control.idle)
			control.idle(control.idle_arg);
		poll(&readable, 1, 1);
	}
	return 0;
}

/* A child leaves the printing to its parent. */
static void __attribute__((noreturn)) give_up(const char *who, const char *reason)
{
	if (!control.is_child)
		complain("%s%s", who, reason);
	if (control.child) {
		kill(control.child, SIGKILL);
		waitpid(control.child, NULL, 0);
	}
	fflush(stdout);
	_exit(EXIT_FAILURE);
}

/* Reads the rest of a frame, and gives up if the partner has. */
static bool skip_frame(const struct frame *frame)
{
	char reason[REASON_BYTES] = "";

	control.idle = NULL;
	if (frame->length >= sizeof(reason) || read_all(reason, frame->length, GREETING_MS))
		return false;
	if (frame->is_failure)
		give_up(control.end == CLIENT ? "the server failed: " : "the client failed: ",
			reason);
	return true;
}

void fatal(const char *format, ...)
{
	char reason[REASON_BYTES];
	struct frame frame;
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	if (control.socket >= 0) {
		while (!read_all(&frame, sizeof(frame), 0) && skip_frame(&frame))
			;
		write_frame(true, reason, strlen(reason));
	}
	give_up("", reason);
}

static void __attribute__((noreturn)) partner_lost(int error)
{
	if (error == -ETIMEDOUT)
		fatal("the %s has been silent for %d s; --timeout sets the limit", partner_name(),
		      control.timeout_ms / 1000);
	fatal("the %s has gone", partner_name());
}

void control_send(const void *data, size_t length)
{
	if (!write_frame(false, data, length))
		partner_lost(-ECONNRESET);
}

void control_receive(void *data, size_t length)
{
	struct frame frame;
	int error = read_all(&frame, sizeof(frame), control.timeout_ms);

	if (error)
		partner_lost(error);
	if (frame.is_failure || frame.length != length) {
		skip_frame(&frame);
		fatal("the %s sent %u bytes where %zu were due", partner_name(), frame.length,
		      length);
	}
	error = read_all(data, length, control.timeout_ms);
	if (error)
		partner_lost(error);
}

void control_exchange(const void *ours, void *theirs, size_t length)
{
	control_send(ours, length);
	control_receive(theirs, length);
}

void control_barrier(void)
{
	char token = 0;

	control_exchange(&token, &token, sizeof(token));
}

void control_check(void)
{
	struct pollfd closed = { .fd = control.socket, .events = POLLRDHUP };

	if (poll(&closed, 1, 0) > 0)
		partner_lost(-ECONNRESET);
}

int control_socket(void)
{
	return control.socket;
}

void control_set_timeout(int timeout_ms)
{
	control.timeout_ms = timeout_ms;
}

void control_set_idle(void (*idle)(void *arg), void *arg)
{
	control.idle = idle;
	control.idle_arg = arg;
}

static void set_option(int fd, int level, int option, int value)
{
	setsockopt(fd, level, option, &value, sizeof(value));
}

/* Makes `fd` the control socket if a shunt_perftest is at its other end, or else closes it. */
static bool greet(int fd, int timeout_ms)
{
	struct greeting theirs;

	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 2);
	control.socket = fd;
	if (!write_all(&greeting, sizeof(greeting), 0) ||
	    read_all(&theirs, sizeof(theirs), timeout_ms) ||
	    memcmp(theirs.magic, greeting.magic, sizeof(theirs.magic)) != 0) {
		control.socket = -1;
		close(fd);
		return false;
	}
	if (theirs.version != greeting.version)
		fatal("the %s speaks version %u of the set-up protocol, and we speak %u",
		      partner_name(), theirs.version, greeting.version);
	return true;
}

static struct addrinfo *resolve(const char *host, uint16_t port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE }, *found;
	char service[8];
	int error;

	snprintf(service, sizeof(service), "%u", port);
	error = getaddrinfo(host, service, &hints, &found);
	if (error)
		fatal("cannot resolve '%s': %s", host, gai_strerror(error));
	return found;
}

static int listen_at(int fd, const struct addrinfo *address)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->ai_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, 8);
}

static int dial(int fd, const struct addrinfo *address)
{
	struct timeval limit = { .tv_sec = control.timeout_ms / 1000 };

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	return connect(fd, address->ai_addr, address->ai_addrlen);
}

/* A socket for the first of the host's addresses on which `attempt` works, or a negative errno. */
static int open_socket(const char *host, uint16_t port,
		       int (*attempt)(int fd, const struct addrinfo *address))
{
	struct addrinfo *found = resolve(host, port);
	int result = -EADDRNOTAVAIL;

	for (const struct addrinfo *at = found; at && result < 0; at = at->ai_next) {
		int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

		result = fd < 0 || attempt(fd, at) ? -errno : fd;
		if (fd >= 0 && result < 0)
			close(fd);
	}
	freeaddrinfo(found);
	return result;
}

static void announce(int listener)
{
	struct sockaddr_storage bound;
	socklen_t length = sizeof(bound);
	char host[NI_MAXHOST], port[NI_MAXSERV];

	if (getsockname(listener, (struct sockaddr *)&bound, &length) ||
	    getnameinfo((struct sockaddr *)&bound, length, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV))
		fatal("cannot tell which port we listen on");
	complain("waiting for a client on %s port %s", host, port);
}

void control_serve(const char *address, uint16_t port)
{
	int listener = open_socket(address ? address : "::", port, listen_at);

	control.end = SERVER;
	if (listener < 0 && !address)
		listener = open_socket("0.0.0.0", port, listen_at);
	if (listener < 0)
		fatal("cannot listen on %s port %u: %s; choose another with -b or -p",
		      address ? address : "every address,", port, strerror(-listener));
	announce(listener);
	while (control.socket < 0) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd < 0 && errno != ECONNABORTED)
			fatal("cannot accept a client: %s", strerror(errno));
		if (fd >= 0 && !greet(fd, GREETING_MS))
			complain("dropped a connection that was not from shunt_perftest");
	}
	close(listener);
}

void control_connect(const char *host, uint16_t port, int timeout_ms)
{
	uint64_t deadline = now_ns() + SERVER_START_MS * NS_PER_MS;
	int fd;

	control.timeout_ms = timeout_ms;
	while ((fd = open_socket(host, port, dial)) == -ECONNREFUSED && now_ns() < deadline)
		poll(NULL, 0, REDIAL_MS);
	if (fd < 0)
		fatal("cannot reach %s port %u: %s; start `shunt_perftest -p %u` there", host, port,
		      strerror(fd == -EINPROGRESS ? ETIMEDOUT : -fd), port);
	if (!greet(fd, timeout_ms))
		fatal("what listens on %s port %u does not answer as shunt_perftest", host, port);
}

enum end control_fork(void)
{
	int ends[2];
	pid_t child;

	/* If it was inherited as ignored, the child's status would be lost. */
	signal(SIGCHLD, SIG_DFL);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		fatal("cannot make a socket pair: %s", strerror(errno));
	child = fork();
	if (child < 0)
		fatal("cannot start the server: %s", strerror(errno));
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	control.end = child ? CLIENT : SERVER;
	control.child = child;
	control.is_child = !child;
	control.socket = ends[control.end];
	close(ends[!control.end]);
	return control.end;
}

void control_close(void)
{
	pid_t child = control.child;
	int status = 0;

	close(control.socket);
	control.socket = -1;
	control.child = 0;
	if (child && (waitpid(child, &status, 0) != child || status))
		fatal("the server ended with %s %d", WIFSIGNALED(status) ? "signal" : "status",
		      WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}
