// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Unix packet sockets with descriptor passing. */
#include "link/local.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/fork.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/secret.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(SHUNT_LOCAL_MAX_FDS * sizeof(int))];
};

static int open_socket(void)
{
	int fd = fd_open(socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0));

	return fd < 0 ? fail(fd, "cannot create a Unix socket: %s", error_describe(fd)) : fd;
}

int local_listen_at(const struct sockaddr_un *address, socklen_t length)
{
	int fd = open_socket(), error;

	if (fd < 0 || (!bind(fd, (const struct sockaddr *)address, length) && !listen(fd, INT_MAX)))
		return fd;
	error = fail_errno("cannot listen on a Unix socket");
	fd_close(fd);
	return error;
}

int local_listen(uint8_t name[SHUNT_LOCAL_NAME_BYTES])
{
	struct sockaddr_un address;

	return random_bytes(name, SHUNT_LOCAL_NAME_BYTES) ?:
		       local_listen_at(&address, local_address(NULL, name, &address));
}

static bool connects(int fd, const char *folder, const uint8_t *name)
{
	struct sockaddr_un address;

	return !connect(fd, (struct sockaddr *)&address, local_address(folder, name, &address));
}

int local_dial(const struct shunt_net_settings *settings,
	       const uint8_t name[SHUNT_LOCAL_NAME_BYTES])
{
	const char *folder = settings->socket_dir;
	int fd = open_socket(), error;

	if (fd < 0 || connects(fd, NULL, name) ||
	    (errno == ECONNREFUSED && *folder && connects(fd, folder, name)))
		return fd;
	if (errno == ECONNREFUSED || errno == ENOENT)
		error = fail(
			-ECONNREFUSED,
			"nobody listens at this address: its owner has gone, or is on a host or in a container that neither SHUNT_SOCKET_DIR nor a network reaches (see SHUNT_NICS and SHUNT_PLUGINS at both ends)");
	else
		error = fail_errno("cannot connect to a Unix socket");
	fd_close(fd);
	return error;
}

int local_accept(int listener)
{
	int fd = fd_open(accept4(listener, NULL, NULL, SOCKET_FLAGS));

	if (fd >= 0 || fd == -EAGAIN)
		return fd;
	return fail(fd, "cannot accept a connection: %s", error_describe(fd));
}

int local_send(int socket, const void *data, size_t length, const int *fds, int nr_fds)
{
	struct iovec piece = { (void *)data, length };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	union control control = {};

	if (nr_fds) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(nr_fds * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds, nr_fds * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(nr_fds * sizeof(int));
	}
	if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	if (errno == EAGAIN)
		return -EAGAIN;
	if (errno == EPIPE || errno == ECONNRESET)
		return fail(-ECONNRESET, "the other end has closed its socket");
	if (errno == ETOOMANYREFS)
		return fail(
			-EAGAIN,
			"this user has `ulimit -n` descriptors in flight until peers take theirs");
	return fail_errno("cannot send on a Unix socket");
}

/* Called under fd_begin(). */
static void take_descriptors(struct msghdr *message, int *fds)
{
	struct cmsghdr *header = CMSG_FIRSTHDR(message);
	size_t count;

	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return;
	count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(header), count * sizeof(int));
	for (size_t i = 0; i < count; i++)
		if (fd_record(fds[i]) < 0)
			fds[i] = -1;
}

int local_recv(int socket, void *data, size_t length, int fds[SHUNT_LOCAL_MAX_FDS])
{
	struct iovec piece = { data, length };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	union control control;
	int got;

	if (fds) {
		for (int i = 0; i < SHUNT_LOCAL_MAX_FDS; i++)
			fds[i] = -1;
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
		fd_begin();
	}
	/* A peer that left our packets unread causes one reset, ahead of the packets it sent. */
	do
		got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	while (got < 0 && errno == ECONNRESET);
	if (got < 0)
		got = error_from_errno();
	else if (fds)
		take_descriptors(&message, fds);
	if (fds)
		fd_unlock();

	if (got > 0 || got == -EAGAIN)
		return got;
	if (got)
		return fail(got, "cannot receive on a Unix socket: %s", error_describe(got));
	/* The end, or an empty packet, which no peer sends. */
	for (int i = 0; fds && i < SHUNT_LOCAL_MAX_FDS; i++) {
		fd_close(fds[i]);
		fds[i] = -1;
	}
	return -ECONNRESET;
}

int local_peer_pid(int socket)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid())
		return 0;
	return peer.pid;
}

const struct shunt_local_ops local_ops = {
	.size = sizeof(struct shunt_local_ops),
	.listen = local_listen,
	.listen_in_folder = local_listen_in_folder,
	.unlisten_in_folder = local_unlisten_in_folder,
	.dial = local_dial,
	.accept = local_accept,
	.send = local_send,
	.recv = local_recv,
	.peer_pid = local_peer_pid,
	.memory_create = sealed_memfd_create,
	.memory_map = sealed_memfd_map,
};
