// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Non-blocking TCP sockets. */
#include "link/inet.h"

#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "util/fork.h"
#include "util/log.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define MAX_KEEPALIVE_PROBES 5
/* The system picks a port that is free on one address, which may not be on the next. */
#define PORT_TRIES 16

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static socklen_t socket_address(const struct shunt_ip *ip, uint16_t port,
				union socket_address *address)
{
	memset(address, 0, sizeof(*address));
	if (ip_is_v4(ip)) {
		address->v4.sin_family = AF_INET;
		address->v4.sin_port = htons(port);
		memcpy(&address->v4.sin_addr, ip->bytes + 12, sizeof(address->v4.sin_addr));
		return sizeof(address->v4);
	}
	address->v6.sin6_family = AF_INET6;
	address->v6.sin6_port = htons(port);
	memcpy(&address->v6.sin6_addr, ip, sizeof(*ip));
	return sizeof(address->v6);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_socket(const struct shunt_ip *ip)
{
	int fd = fd_open(socket(ip_is_v4(ip) ? AF_INET : AF_INET6, SOCK_STREAM | SOCKET_FLAGS, 0));

	return fd < 0 ? fail(fd, "cannot create a TCP socket: %s", error_describe(fd)) : fd;
}

/* The kernel sends and answers the probes, so a peer that computes is not taken for dead. */
static void set_habits(const struct shunt_net_settings *settings, int fd)
{
	int probes = min_u64(settings->peer_timeout_s - 1, MAX_KEEPALIVE_PROBES);
	int interval = settings->peer_timeout_s / (probes + 1);

	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, settings->peer_timeout_s - probes * interval);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probes);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

static int listen_at(const struct shunt_ip *ip, uint16_t *port)
{
	union socket_address address;
	socklen_t length = socket_address(ip, *port, &address);
	char text[SHUNT_IP_TEXT_BYTES];
	int fd = open_socket(ip), error;
	struct shunt_ip bound;

	if (fd < 0)
		return fd;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (!ip_is_v4(ip))
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (bind(fd, &address.any, length) || listen(fd, INT_MAX) ||
	    getsockname(fd, &address.any, &length)) {
		error = fail_errno("cannot listen on port %u of %s", *port, ip_format(ip, text));
		fd_close(fd);
		return error;
	}
	ip_from_socket_address(&address.any, &bound, port);
	return fd;
}

static int listen_anywhere(const struct shunt_ip *ip, uint16_t *port)
{
	static const struct shunt_ip any_v6, any_v4 = { { [10] = 0xff, [11] = 0xff } };
	int fd = listen_at(ip ?: &any_v6, port);

	return !ip && fd == -EAFNOSUPPORT ? listen_at(&any_v4, port) : fd;
}

static int fail_for_want_of_a_port(const struct shunt_net_settings *settings)
{
	return fail(-EADDRINUSE, "all ports from %u to %u are in use; widen SHUNT_PORTS",
		    settings->first_port, settings->last_port);
}

int inet_listen(const struct shunt_net_settings *settings, const struct shunt_ip *ip,
		uint16_t *port)
{
	if (*port || !settings->first_port)
		return listen_anywhere(ip, port);
	for (uint32_t next = settings->first_port; next <= settings->last_port; next++) {
		uint16_t tried = next;
		int fd = listen_anywhere(ip, &tried);

		if (fd >= 0)
			*port = tried;
		if (fd != -EADDRINUSE)
			return fd;
	}
	return fail_for_want_of_a_port(settings);
}

static int listen_on_each_at(const struct shunt_ip *ips, int nr_ips, uint16_t *port, int *fds)
{
	int result = -EADDRNOTAVAIL;

	for (int i = 0; i < nr_ips; i++) {
		int fd = listen_at(&ips[i], port);

		fds[i] = fd < 0 ? -1 : fd;
		if (fd >= 0) {
			result = 0;
		} else if (fd == -EADDRNOTAVAIL) {
			/* It is tentative, or has gone since the interfaces were listed. */
			log_info("%s", shunt_last_error());
		} else {
			while (i--)
				fd_close(fds[i]);
			return fd;
		}
	}
	return result;
}

int inet_listen_on_each(const struct shunt_net_settings *settings, const struct shunt_ip *ips,
			int nr_ips, uint16_t *port, int *fds)
{
	int first = settings->first_port, error = -EADDRINUSE;
	int tries = first ? settings->last_port - first + 1 : PORT_TRIES;

	for (int i = 0; i < tries && error == -EADDRINUSE; i++) {
		*port = first ? first + i : 0;
		error = listen_on_each_at(ips, nr_ips, port, fds);
	}
	return first && error == -EADDRINUSE ? fail_for_want_of_a_port(settings) : error;
}

/* Before Linux 5.7 this takes CAP_NET_RAW; the routes then decide. */
static void confine(int fd, const char *interface)
{
	if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strlen(interface)))
		log_info("cannot keep a socket to %s: %s", interface, error_describe(-errno));
}

static int dial_through(const struct shunt_net_settings *settings, const char *interface,
			const struct shunt_ip *from, const struct shunt_ip *to, uint16_t port)
{
	union socket_address address;
	char text[SHUNT_IP_TEXT_BYTES];
	int fd = open_socket(to), error;

	if (fd < 0)
		return fd;
	set_habits(settings, fd);
	if (interface)
		confine(fd, interface);
	if (from)
		set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	if ((!from || !bind(fd, &address.any, socket_address(from, 0, &address))) &&
	    (!connect(fd, &address.any, socket_address(to, port, &address)) ||
	     errno == EINPROGRESS))
		return fd;
	error = fail_errno("cannot connect to port %u of %s", port, ip_format(to, text));
	fd_close(fd);
	return error;
}

int inet_dial(const struct shunt_net_settings *settings, const struct shunt_ip *from,
	      const struct shunt_ip *to, uint16_t port)
{
	return dial_through(settings, NULL, from, to, port);
}

int inet_accept(const struct shunt_net_settings *settings, int listener)
{
	int fd;

	do
		fd = fd_open(accept4(listener, NULL, NULL, SOCKET_FLAGS));
	while (fd == -ECONNABORTED);
	if (fd >= 0)
		set_habits(settings, fd);
	if (fd >= 0 || fd == -EAGAIN)
		return fd;
	return fail(fd, "cannot accept a connection: %s", error_describe(fd));
}

void inet_bound_silence(const struct shunt_net_settings *settings, int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, settings->peer_timeout_s * 1000);
}

bool inet_socket_ips(int fd, struct shunt_ip *local, struct shunt_ip *peer)
{
	union socket_address address = {};
	socklen_t length = sizeof(address);

	if (!getpeername(fd, &address.any, &length))
		ip_from_socket_address(&address.any, peer, NULL);
	length = sizeof(address);
	return !getsockname(fd, &address.any, &length) &&
	       ip_from_socket_address(&address.any, local, NULL);
}

bool inet_route_source(const struct shunt_ip *to, struct shunt_ip *source)
{
	union socket_address address;
	socklen_t length = socket_address(to, 1, &address);
	int fd = fd_open(socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	struct shunt_ip peer;
	bool found =
		fd >= 0 && !connect(fd, &address.any, length) && inet_socket_ips(fd, source, &peer);

	fd_close(fd);
	return found;
}

const struct shunt_inet_ops inet_ops = {
	.size = sizeof(struct shunt_inet_ops),
	.interfaces = inet_interfaces,
	.listen = inet_listen,
	.dial = inet_dial,
	.accept = inet_accept,
	.format = ip_format,
	.dial_through = dial_through,
	.confine = confine,
};
