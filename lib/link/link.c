// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One end of a control link. */
#include "link/link.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "link/local.h"
#include "util/fork.h"
#include "util/log.h"

void link_init(struct link *link, struct poller *poller, void (*readable)(struct poller_watch *))
{
	*link = (struct link){ .watch = { readable }, .poller = poller, .fd = -1, .send_fd = -1 };
}

int link_adopt(struct link *link, int fd)
{
	int error = poller_add(link->poller, fd, &link->watch);

	if (error) {
		fd_close(fd);
		return error;
	}
	link->fd = fd;
	link->send_fd = fd;
	link->peer_pid = local_peer_pid(fd);
	return 0;
}

int link_dial(struct link *link, const struct link_address *to, uint64_t from_id)
{
	struct link_greeting greeting = { .version = LINK_VERSION, .from_id = from_id };
	int fd = local_dial(to->socket_name), error;

	if (fd < 0)
		return fd;
	memcpy(greeting.secret, to->secret, sizeof(greeting.secret));
	error = local_send(fd, &greeting, sizeof(greeting), NULL, 0);
	if (error) {
		fd_close(fd);
		return error;
	}
	return link_adopt(link, fd);
}

int link_open_to_self(struct link *link)
{
	int ends[2], error;

	fd_begin();
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)) {
		error = fd_end(-1);
		return fail(error, "cannot create a socket pair: %s", error_describe(error));
	}
	ends[0] = fd_record(ends[0]);
	ends[1] = fd_end(ends[1]);
	if (ends[0] < 0 || ends[1] < 0) {
		fd_close(ends[0]);
		error = fail(-ENOMEM, "no memory for a socket pair");
	} else {
		error = link_adopt(link, ends[0]);
	}
	if (error)
		fd_close(ends[1]);
	else
		link->send_fd = ends[1];
	return error;
}

void link_close(struct link *link)
{
	if (link->fd < 0)
		return;
	poller_remove(link->poller, link->fd);
	if (link->send_fd != link->fd)
		fd_close(link->send_fd);
	fd_close(link->fd);
	link->fd = -1;
	link->send_fd = -1;
}

int link_send(struct link *link, const void *packet, size_t length, int fd)
{
	if (link->fd < 0)
		return fail(-ECONNRESET, "the other end has closed its socket");
	return local_send(link->send_fd, packet, length, &fd, fd >= 0);
}

int link_recv(struct link *link, void *packet, size_t length, int *fd)
{
	int fds[SHUNT_LOCAL_MAX_FDS], got = local_recv(link->fd, packet, length, fds);

	for (int i = 1; i < SHUNT_LOCAL_MAX_FDS; i++)
		fd_close(fds[i]);
	*fd = fds[0];
	return got;
}

bool socket_has_hung_up(int fd)
{
	struct pollfd socket = { .fd = fd, .events = POLLRDHUP };

	return poll(&socket, 1, 0) > 0;
}
