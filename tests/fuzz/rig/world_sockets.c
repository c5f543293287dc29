// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The world's sockets: the fence around them, and tampering with what they send. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "util/compiler.h"

#define MAX_PASSED 3

static struct socket_facts {
	/* What its owner knows it by. Ports that were asked for are not really taken. */
	struct sockaddr_in name;
	in_port_t real_port;
	bool is_tcp, listens;
} sockets[WORLD_MAX_FDS];

/* The end of a write to `fd`. */
static struct {
	int fd;
	uint8_t *bytes;
	size_t length;
} held;

static int refuse(int error)
{
	errno = error;
	return -1;
}

static bool is_loopback(const struct sockaddr_in *address)
{
	return address->sin_family == AF_INET &&
	       ntohl(address->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* An abstract name gets our process id, and any other is refused. */
static int with_own_name(int fd, const void *address, socklen_t length, bool binds)
{
	struct sockaddr_un own = {};
	pid_t pid = getpid();

	if (length + sizeof(pid) > sizeof(own) ||
	    ((const struct sockaddr_un *)address)->sun_path[0])
		return refuse(ENOENT);
	memcpy(&own, address, length);
	memcpy((char *)&own + length, &pid, sizeof(pid));
	return (binds ? bind : connect)(fd, (struct sockaddr *)&own, length + sizeof(pid));
}

/* Among the listeners, and `own`, which may connect to itself. */
static const struct socket_facts *find(const struct sockaddr_in *name, int own)
{
	for (const struct socket_facts *at = sockets; at < sockets + WORLD_MAX_FDS; at++)
		if ((at->listens || at - sockets == own) && at->real_port &&
		    at->name.sin_port == name->sin_port &&
		    at->name.sin_addr.s_addr == name->sin_addr.s_addr)
			return at;
	return NULL;
}

int world_bind(int fd, const struct sockaddr *address, socklen_t length)
{
	const struct sockaddr_in *asked = (const struct sockaddr_in *)address;
	struct sockaddr_in real;

	if (address->sa_family == AF_UNIX)
		return with_own_name(fd, address, length, true);
	if (!is_loopback(asked))
		return refuse(EADDRNOTAVAIL);
	if (find(asked, -1))
		return refuse(EADDRINUSE);
	real = *asked;
	real.sin_port = 0;
	if (bind(fd, (struct sockaddr *)&real, length) ||
	    getsockname(fd, (struct sockaddr *)&real, &length))
		return -1;
	sockets[fd].name = asked->sin_port ? *asked : real;
	sockets[fd].real_port = real.sin_port;
	return 0;
}

int world_getsockname(int fd, struct sockaddr *name, socklen_t *length)
{
	int result = getsockname(fd, name, length);

	if (!result && sockets[fd].real_port)
		memcpy(name, &sockets[fd].name, *length);
	return result;
}

int world_listen(int fd, int backlog)
{
	sockets[fd].listens = true;
	return listen(fd, backlog);
}

static int option_of(int fd, int option)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) });
	return value;
}

int world_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	const struct sockaddr_in *asked = (const struct sockaddr_in *)address;
	const struct socket_facts *listener;
	struct sockaddr_in real;

	if (address->sa_family == AF_UNIX)
		return with_own_name(fd, address, length, false);
	if (!is_loopback(asked))
		return refuse(ENETUNREACH);
	/* It only asks for the route. */
	if (option_of(fd, SO_TYPE) == SOCK_DGRAM)
		return connect(fd, address, length);
	listener = find(asked, fd);
	if (!listener)
		return refuse(ECONNREFUSED);
	real = *asked;
	real.sin_port = listener->real_port;
	sockets[fd].is_tcp = true;
	return connect(fd, (struct sockaddr *)&real, length);
}

int world_getaddrinfo(const char *host, const char *service, const struct addrinfo *given,
		      struct addrinfo **found)
{
	struct addrinfo hints = *given;

	hints.ai_flags |= AI_NUMERICHOST;
	return getaddrinfo(host, service, &hints, found);
}

void world_flush(void)
{
	if (held.bytes)
		send(held.fd, held.bytes, held.length, MSG_DONTWAIT | MSG_NOSIGNAL);
	free(held.bytes);
	held.bytes = NULL;
}

int world_close(int fd)
{
	const struct linger reset = { .l_onoff = 1 };

	expect(fd >= 0 && fd < WORLD_MAX_FDS, "a descriptor is out of range");
	if (held.fd == fd)
		world_flush();
	/* The end that closes last resets, or else TIME_WAIT would soon hold all the host's ports.
	 */
	if (sockets[fd].is_tcp && poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, 0) > 0)
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	sockets[fd] = (struct socket_facts){};
	world_forget_timer(fd);
	expect(!close(fd), "a descriptor is closed twice");
	return 0;
}

unsigned int world_count_descriptors(void)
{
	static struct pollfd fds[WORLD_MAX_FDS / 4];
	unsigned int count = 0;

	for (size_t fd = 0; fd < ARRAY_SIZE(fds); fd++)
		fds[fd].fd = fd;
	poll(fds, ARRAY_SIZE(fds), 0);
	for (size_t fd = 0; fd < ARRAY_SIZE(fds); fd++)
		count += !(fds[fd].revents & POLLNVAL);
	return count;
}

/* No memory at all; or memory that is short, can shrink, or cannot be written. */
static int make_bad_descriptor(uint64_t kind)
{
	static const int seals[] = { 0, F_SEAL_SHRINK, F_SEAL_SHRINK | F_SEAL_WRITE };
	int fd = kind % 4 == 3 ? eventfd(0, 0) : memfd_create("bad", MFD_ALLOW_SEALING);

	if (kind % 4 != 3 && !ftruncate(fd, kind / 4 % (2 * MIB)))
		fcntl(fd, F_ADD_SEALS, seals[kind % 4]);
	return fd;
}

static void send_packet(int fd, const struct msghdr *given, const struct parcel *parcel)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(MAX_PASSED * sizeof(int))];
	} control = {};
	struct iovec piece = { parcel->bytes, parcel->length };
	struct msghdr message = *given;
	int bad = -1;

	message.msg_iov = &piece;
	message.msg_iovlen = 1;
	if (parcel->has_bad_descriptors) {
		size_t count = parcel->nr_descriptors % (MAX_PASSED + 1);

		bad = make_bad_descriptor(parcel->descriptor_kind);
		control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
						   .cmsg_level = SOL_SOCKET,
						   .cmsg_type = SCM_RIGHTS };
		for (size_t i = 0; i < count; i++)
			memcpy(CMSG_DATA(&control.header) + i * sizeof(int), &bad, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0;
	}
	sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (bad >= 0)
		close(bad);
}

static void send_stream(int fd, const struct parcel *parcel)
{
	size_t first = parcel->length - parcel->held_back;

	world_flush();
	send(fd, parcel->bytes, first, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (!parcel->held_back)
		return;
	held.fd = fd;
	held.length = parcel->held_back;
	held.bytes = memcpy(malloc(held.length), parcel->bytes + first, held.length);
}

ssize_t world_sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct parcel parcel = parcel_gather(message->msg_iov, message->msg_iovlen);
	ssize_t sent = parcel.length;

	sockets[fd].is_tcp = sockets[fd].is_tcp || option_of(fd, SO_DOMAIN) == AF_INET;
	if (held.fd == fd)
		world_flush();
	if (!tamper(MEDIUM_SOCKET, &parcel)) {
		free(parcel.bytes);
		return sendmsg(fd, message, flags);
	}
	for (unsigned int i = 0; i < parcel.copies; i++) {
		if (sockets[fd].is_tcp)
			send_stream(fd, &parcel);
		else
			send_packet(fd, message, &parcel);
	}
	if (parcel.breaks)
		shutdown(fd, SHUT_RDWR);
	free(parcel.bytes);
	return sent;
}

ssize_t world_send(int fd, const void *bytes, size_t length, int flags)
{
	struct iovec piece = { (void *)bytes, length };

	return world_sendmsg(fd, &(struct msghdr){ .msg_iov = &piece, .msg_iovlen = 1 }, flags);
}
