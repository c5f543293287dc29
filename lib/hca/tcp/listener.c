// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A tcp worker's listening sockets, and the strangers that have yet to greet one of its QPs. */
#include <net/if.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "hca/tcp/tcp.h"

/* Beyond this many, the oldest makes way. */
#define MAX_STRANGERS 128
#define STRANGER_NS (5 * NS_PER_S)
/* Bounds the time that a flood can take from one call. */
#define MAX_ACCEPTS 256
/* Ports to try for one that is free on all of the interface's addresses. */
#define PORT_TRIES 8

static void drop_stranger(struct tcp_socket *stranger, const char *why)
{
	services->log(SHUNT_LOG_DEBUG, "dropped a connection to %s: %s",
		      stranger->worker->hca->interface.name, why);
	stranger->worker->nr_strangers--;
	tcp_socket_close(stranger);
}

static void stranger_ready(struct tcp_socket *stranger, uint32_t events)
{
	struct shunt_hca_worker *worker = stranger->worker;
	int error = tcp_socket_hear(stranger);

	if (error == -EAGAIN)
		return;
	if (error)
		drop_stranger(stranger, strerror(-error));
	else if (tcp_adopt_greeted(stranger))
		worker->nr_strangers--;
	else
		drop_stranger(stranger, "it greets no QP that awaits it");
	tcp_timer_update(worker);
}

static int accept_stranger(struct tcp_socket *listener)
{
	struct shunt_hca_worker *worker = listener->worker;
	struct tcp_socket *stranger;
	int fd = services->inet->accept(worker->hca->settings, listener->fd);
	int error = tcp_socket_open(worker, fd, EPOLLIN, stranger_ready, &stranger);

	if (error && fd >= 0)
		services->log(SHUNT_LOG_WARN, "turned a tcp QP away: %s", services->last_error());
	if (error)
		return error;
	list_add_tail(&stranger->node, &worker->strangers);
	worker->nr_strangers++;
	stranger_ready(stranger, 0);
	return 0;
}

/* The oldest has a last chance to be heard. */
static void dismiss_oldest(struct shunt_hca_worker *worker, const char *why)
{
	struct tcp_socket *oldest = list_first_entry(&worker->strangers, struct tcp_socket, node);

	stranger_ready(oldest, 0);
	if (oldest->fd >= 0 && !oldest->qp)
		drop_stranger(oldest, why);
}

static void listener_ready(struct tcp_socket *listener, uint32_t events)
{
	struct shunt_hca_worker *worker = listener->worker;
	int error = 0;

	for (int i = 0; i < MAX_ACCEPTS && !error; i++) {
		error = accept_stranger(listener);
		if (worker->nr_strangers > MAX_STRANGERS ||
		    (error == -EMFILE && worker->nr_strangers)) {
			dismiss_oldest(worker, "it makes way for a newer one");
			error = 0;
		}
	}
	/* A connection that we cannot accept must not keep us awake; the timer tries again. */
	tcp_socket_watch(listener, error && error != -EAGAIN ? EPOLLIN | EPOLLET : EPOLLIN);
	if (worker->nr_strangers || error != -EAGAIN)
		tcp_expect_handshakes(worker);
}

void tcp_hear_strangers(struct shunt_hca_worker *worker)
{
	struct tcp_socket *socket, *next;

	list_for_each_entry_safe(socket, next, &worker->strangers, node)
		stranger_ready(socket, 0);
	for (size_t i = 0; i < ARRAY_SIZE(worker->doors); i++)
		list_for_each_entry(socket, &worker->doors[i].listeners, node)
			listener_ready(socket, 0);
}

void tcp_expire_strangers(struct shunt_hca_worker *worker, uint64_t now)
{
	while (worker->nr_strangers &&
	       list_first_entry(&worker->strangers, struct tcp_socket, node)->opened_at +
			       STRANGER_NS <=
		       now)
		dismiss_oldest(worker, "it has not greeted us in time");
	tcp_hear_strangers(worker);
}

/* Returns the last failure, though other addresses may have worked. */
static int listen_on_all(struct shunt_hca_worker *worker, bool for_rails)
{
	const struct shunt_interface *interface = &worker->hca->interface;
	struct tcp_door *door = &worker->doors[for_rails];
	struct tcp_address *address = &door->address;
	int result = 0;

	*address = (struct tcp_address){ .magic = TCP_MAGIC, .version = TCP_VERSION };
	for (uint32_t i = 0; i < interface->nr_ips; i++) {
		struct tcp_socket *listener;
		uint16_t port = address->port;
		int fd = services->inet->listen(worker->hca->settings, &interface->ips[i], &port);
		int error = tcp_socket_open(worker, fd, EPOLLIN, listener_ready, &listener);

		if (error) {
			services->log(SHUNT_LOG_INFO, "%s", services->last_error());
			result = error;
			continue;
		}
		if (for_rails)
			services->inet->confine(fd, interface->name);
		list_add_tail(&listener->node, &door->listeners);
		address->port = port;
		address->ips[address->nr_ips++] = interface->ips[i];
	}
	return result;
}

/* A socket is bound to an interface's index, and one that is made anew has another. */
static bool has_lost_interface(const struct tcp_door *door)
{
	const struct tcp_socket *first =
		list_first_entry(&door->listeners, struct tcp_socket, node);
	char name[IF_NAMESIZE];
	socklen_t length = sizeof(name);

	return getsockopt(first->fd, SOL_SOCKET, SO_BINDTODEVICE, name, &length) && errno == ENODEV;
}

int tcp_listen(struct shunt_hca_worker *worker, bool for_rails)
{
	struct tcp_door *door = &worker->doors[for_rails];
	int error = worker->timer ? 0 : tcp_timer_create(worker);

	if (error || (door->address.nr_ips && !(for_rails && has_lost_interface(door))))
		return error;
	for (int i = 0; i < PORT_TRIES; i++) {
		tcp_sockets_close(&door->listeners);
		error = listen_on_all(worker, for_rails);
		/* A range would give the same port again. */
		if (error != -EADDRINUSE || worker->hca->settings->first_port)
			break;
	}
	return door->address.nr_ips ? 0 : error;
}
