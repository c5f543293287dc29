// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The descriptors that a tcp worker watches. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "hca/tcp/tcp.h"

int tcp_socket_open(struct shunt_hca_worker *worker, int fd, uint32_t events,
		    void (*ready)(struct tcp_socket *socket, uint32_t events),
		    struct tcp_socket **opened)
{
	struct tcp_socket *socket;
	int error;

	if (fd < 0)
		return fd;
	socket = malloc(sizeof(*socket));
	if (!socket || epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd,
				 &(struct epoll_event){ .events = events, .data.ptr = socket })) {
		error = errno == ENOSPC ? -ENOSPC : -ENOMEM;
		services->fail(error, "cannot watch a socket: %m");
		services->fd_close(fd);
		free(socket);
		return error;
	}
	*socket = (struct tcp_socket){
		.fd = fd,
		.events = events,
		.ready = ready,
		.worker = worker,
		.opened_at = clock_ns(),
		.dialled = -1,
	};
	list_init(&socket->node);
	*opened = socket;
	return 0;
}

void tcp_socket_watch(struct tcp_socket *socket, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = socket };
	int change = !events ? EPOLL_CTL_DEL : socket->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == socket->events)
		return;
	socket->events = events;
	if (!epoll_ctl(socket->worker->epoll, change, socket->fd, &event) ||
	    change != EPOLL_CTL_ADD)
		return;
	/* No event will ever come, so the QP reads on to an end. */
	services->log(SHUNT_LOG_WARN, "cannot watch a tcp QP's socket: %m");
	shutdown(socket->fd, SHUT_RDWR);
	socket->qp->rx.is_readable = socket->qp->rx.is_ending = true;
	tcp_activate(socket->qp);
}

void tcp_socket_close(struct tcp_socket *socket)
{
	/* A child that has yet to exec() may hold a copy, which would keep it in the set. */
	epoll_ctl(socket->worker->epoll, EPOLL_CTL_DEL, socket->fd, NULL);
	services->fd_close(socket->fd);
	socket->fd = -1;
	list_move_tail(&socket->node, &socket->worker->closed);
}

void tcp_sockets_close(struct list_head *sockets)
{
	struct tcp_socket *socket, *next;

	list_for_each_entry_safe(socket, next, sockets, node)
		tcp_socket_close(socket);
}

void tcp_sockets_free_closed(struct shunt_hca_worker *worker)
{
	struct tcp_socket *socket, *next;

	list_for_each_entry_safe(socket, next, &worker->closed, node)
		free(socket);
	list_init(&worker->closed);
}

void tcp_socket_set(const struct tcp_socket *socket, int option, int value)
{
	setsockopt(socket->fd, IPPROTO_TCP, option, &value, sizeof(value));
}

int tcp_socket_hear(struct tcp_socket *socket)
{
	struct tcp_greeting *heard = &socket->heard;
	/* No more than the greeting: frames may follow it. */
	ssize_t got = recv(socket->fd, (char *)heard + socket->heard_bytes,
			   sizeof(*heard) - socket->heard_bytes, 0);

	if (got <= 0)
		return got ? -errno : -ECONNRESET;
	socket->heard_bytes += got;
	if (socket->heard_bytes >= sizeof(heard->magic) && heard->magic != TCP_MAGIC)
		return -EPROTO;
	if (socket->heard_bytes < sizeof(*heard))
		return -EAGAIN;
	socket->heard_bytes = 0;
	return heard->version == TCP_VERSION ? 0 : -EPROTONOSUPPORT;
}
