// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The handshake of ibv_rc_pingpong. Each end sends "LID:QPN:PSN:GID" in hexadecimal digits, the
 * client first, and the client ends with "done". Each text includes its NUL.
 *
 * On other devices the digits are all zero, which no RDMA QP's are, and Shunt's address follows.
 */
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "rc_pingpong/pingpong.h"

#define ADDRESS_BYTES (4 + 1 + 6 + 1 + 6 + 1 + 32 + 1)

static const char done[] = "done";

static int listen_at(int fd, const struct addrinfo *address)
{
	const int on = 1;

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	return bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, 1);
}

/* Connected in the client, and listening in the server. */
static int open_socket(const struct options *options)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
					.ai_flags = options->server ? 0 : AI_PASSIVE };
	const char *host = options->server ?: options->bind;
	struct addrinfo *found;
	int error, fd = -1;
	char port[8];

	snprintf(port, sizeof(port), "%u", (uint16_t)options->port);
	error = getaddrinfo(host, port, &hints, &found);
	if (error)
		give_up("cannot look up %s: %s", host ?: "this host", gai_strerror(error));
	for (const struct addrinfo *at = found; at && fd < 0; at = at->ai_next) {
		fd = socket(at->ai_family, at->ai_socktype | SOCK_CLOEXEC, at->ai_protocol);
		if (fd >= 0 && !(options->server ? connect(fd, at->ai_addr, at->ai_addrlen) :
						   listen_at(fd, at)))
			break;
		error = errno;
		if (fd >= 0)
			close(fd);
		fd = -1;
	}
	freeaddrinfo(found);
	if (fd < 0)
		give_up("cannot %s %s port %s: %s", options->server ? "connect to" : "listen on",
			host ?: "TCP", port, strerror(error));
	return fd;
}

int meet_partner(const struct options *options)
{
	const struct timeval patience = { .tv_sec = PATIENCE_S };
	int fd = open_socket(options);

	if (!options->server) {
		int listener = fd;

		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0)
			give_up("cannot accept a client: %s", strerror(errno));
		close(listener);
	}
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	return fd;
}

static void send_text(int socket, const void *text, size_t size)
{
	if (send(socket, text, size, MSG_NOSIGNAL) != (ssize_t)size)
		give_up("cannot write to the partner: %s", strerror(errno));
}

static void receive_text(int socket, void *text, size_t size)
{
	ssize_t count = recv(socket, text, size, MSG_WAITALL);

	if (count != (ssize_t)size)
		give_up("the partner did not finish the handshake: %s",
			count < 0 ? strerror(errno) : "it closed the connection, or fell silent");
}

void send_endpoint(int socket, const struct endpoint *endpoint)
{
	const struct shunt_ib_address *address = &endpoint->ib;
	char text[2 * ADDRESS_BYTES], *end = text;

	end += sprintf(end, "%04x:%06x:%06x:", address->lid, address->qpn, address->psn);
	for (size_t i = 0; i < sizeof(address->gid); i++)
		end += sprintf(end, "%02x", address->gid[i]);
	send_text(socket, text, ADDRESS_BYTES);
	if (!is_rdma(endpoint))
		send_text(socket, &endpoint->address, sizeof(endpoint->address));
}

/* Takes so many digits, and then `after` unless it is EOF. */
static uint32_t take_hex(const char **text, int digits, int after)
{
	char field[8] = "";

	memcpy(field, *text, digits);
	*text += digits;
	if (strspn(field, "0123456789abcdefABCDEF") != (size_t)digits ||
	    (after != EOF && *(*text)++ != after))
		give_up("the partner's address is malformed; is it a ping-pong program?");
	return strtoul(field, NULL, 16);
}

static struct shunt_ib_address receive_ib_address(int socket)
{
	struct shunt_ib_address address = { .size = sizeof(address) };
	char text[ADDRESS_BYTES];
	const char *rest = text;

	receive_text(socket, text, sizeof(text));
	address.lid = take_hex(&rest, 4, ':');
	address.qpn = take_hex(&rest, 6, ':');
	address.psn = take_hex(&rest, 6, ':');
	for (size_t i = 0; i < sizeof(address.gid); i++)
		address.gid[i] = take_hex(&rest, 2, EOF);
	return address;
}

struct endpoint receive_endpoint(int socket)
{
	struct endpoint endpoint = { .ib = receive_ib_address(socket) };

	if (!is_rdma(&endpoint))
		receive_text(socket, &endpoint.address, sizeof(endpoint.address));
	else if (shunt_ib_address_build(&endpoint.ib, &endpoint.address))
		give_up("%s; on RoCE, ibv_rc_pingpong needs -g", shunt_last_error());
	return endpoint;
}

void send_done(int socket)
{
	send_text(socket, done, sizeof(done));
}

void receive_done(int socket)
{
	char text[sizeof(done)];

	receive_text(socket, text, sizeof(text));
}
