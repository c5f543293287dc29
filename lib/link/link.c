// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One end of a control link. */
#include "link/link.h"

#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "link/handshake.h"
#include "link/inet.h"
#include "link/local.h"
#include "util/fork.h"
#include "util/log.h"

/* A packet on TCP. */
struct link_frame {
	size_t got;
	uint32_t length;
	char packet[LINK_MAX_PACKET];
};

void link_init(struct link *link, struct poller *poller, void (*readable)(struct poller_watch *))
{
	*link = (struct link){ .watch = { readable }, .poller = poller, .fd = -1, .send_fd = -1 };
}

int link_adopt(struct link *link, int fd)
{
	int error;

	link->is_tcp = inet_socket_ips(fd, &link->local_ip, &link->peer_ip);
	if (link->is_tcp)
		link->frame = calloc(1, sizeof(*link->frame));
	error = link->is_tcp && !link->frame ? fail(-ENOMEM, "no memory for a link") :
					       poller_add(link->poller, fd, &link->watch);
	if (error) {
		free(link->frame);
		link->frame = NULL;
		fd_close(fd);
		return error;
	}
	link->fd = fd;
	link->send_fd = fd;
	link->peer_pid = link->is_tcp ? 0 : local_peer_pid(fd);
	return 0;
}

int link_dial_unix(struct link *link, const struct shunt_net_settings *settings,
		   const struct link_address *to, uint64_t from_id)
{
	struct greeting greeting = greeting_make(from_id, to->id);
	int fd = local_dial(settings, to->socket_name), error;

	if (fd < 0)
		return fd;
	memcpy(greeting.bytes, to->secret, sizeof(greeting.bytes));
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
	free(link->frame);
	link->frame = NULL;
	link->fd = -1;
	link->send_fd = -1;
}

static int send_frame(struct link *link, const void *packet, size_t length)
{
	struct link_frame frame = { .length = length };

	memcpy(frame.packet, packet, length);
	/* Whatever has broken it, reading will tell. */
	if (stream_write(link->fd, &frame.length, sizeof(frame.length) + length))
		return fail(-ECONNRESET, "the connection is broken");
	return 0;
}

static int recv_frame(struct link *link, void *packet, size_t length)
{
	struct link_frame *frame = link->frame;
	int error = stream_read(link->fd, &frame->length, sizeof(frame->length), &frame->got);

	if (error)
		return error;
	if (frame->length > min_u64(length, LINK_MAX_PACKET))
		return -EPROTO;
	error = stream_read(link->fd, &frame->length, sizeof(frame->length) + frame->length,
			    &frame->got);
	if (error)
		return error;
	memcpy(packet, frame->packet, frame->length);
	frame->got = 0;
	return frame->length;
}

int link_send(struct link *link, const void *packet, size_t length, int fd)
{
	if (link->fd < 0)
		return fail(-ECONNRESET, "the other end has closed its socket");
	if (link->is_tcp)
		return send_frame(link, packet, length);
	return local_send(link->send_fd, packet, length, &fd, fd >= 0);
}

int link_recv(struct link *link, void *packet, size_t length, int *fd)
{
	int fds[SHUNT_LOCAL_MAX_FDS], got;

	*fd = -1;
	if (link->is_tcp)
		return recv_frame(link, packet, length);
	got = local_recv(link->fd, packet, length, fds);
	for (int i = 1; i < SHUNT_LOCAL_MAX_FDS; i++)
		fd_close(fds[i]);
	*fd = fds[0];
	return got;
}

bool link_has_unacknowledged(const struct link *link)
{
	int queued;

	return !ioctl(link->fd, SIOCOUTQ, &queued) && queued;
}

const char *link_name_peer(const struct link *link, char name[LINK_NAME_BYTES])
{
	char ip[SHUNT_IP_TEXT_BYTES];

	if (link->is_tcp)
		snprintf(name, LINK_NAME_BYTES, "the peer at %s", ip_format(&link->peer_ip, ip));
	else if (link->peer_pid)
		snprintf(name, LINK_NAME_BYTES, "the peer in process %d", link->peer_pid);
	else
		snprintf(name, LINK_NAME_BYTES, "the peer");
	return name;
}

bool socket_has_hung_up(int fd)
{
	struct pollfd socket = { .fd = fd, .events = POLLRDHUP };

	return poll(&socket, 1, 0) > 0;
}
