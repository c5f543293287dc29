// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Connecting tcp QPs.
 *
 * Both ends dial, so that each finds out if the other is unreachable or gone, and so that one
 * open direction is enough. Each greeting holds the token of its recipient, and so proves that its
 * sender was given the recipient's address:
 *
 *	1. The dialler greets.
 *	2. The listener greets back, once its QP has been told to connect to the dialler's.
 *	3. If the dialler is the chooser, it greets again.
 *
 * The chooser keeps the first socket on which it has been greeted, and answers on no other; the
 * other end keeps the one on which that answer comes.
 *
 * Only the kernel's part of a dial has a time limit, as the peer's process may be busy for long.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>

#include "hca/tcp/tcp.h"
#include "util/ip.h"
#include "util/secret.h"

/* The next address is dialled when the earlier ones have had this long. */
#define HANDSHAKE_TICK_NS (250 * NS_PER_MS)
/* Time for a SYN and two repeats. */
#define DIAL_NS (3500 * NS_PER_MS)
/* A greeting that is later than this may find its connection crowded out by newer ones. */
#define LATE_NS (5 * NS_PER_MS)
#define MAX_CANDIDATES (4 * SHUNT_INTERFACE_IPS)

static void candidate_ready(struct tcp_socket *socket, uint32_t events);

static bool is_chooser(const struct tcp_qp *qp)
{
	return qp->address.id < qp->remote.id;
}

static bool is_for(const struct tcp_greeting *greeting, const struct tcp_qp *qp)
{
	return greeting->to_id == qp->address.id &&
	       secrets_equal(greeting->to_token, qp->address.token, TCP_TOKEN_BYTES);
}

void tcp_expect_handshakes(struct shunt_hca_worker *worker)
{
	if (worker->handshakes_at == NEVER)
		worker->handshakes_at = clock_ns() + HANDSHAKE_TICK_NS;
	tcp_timer_update(worker);
}

/* -EAGAIN while a dial has yet to connect. */
static int greet(struct tcp_socket *socket)
{
	const struct tcp_qp *qp = socket->qp;
	struct tcp_greeting greeting = {
		TCP_MAGIC, TCP_VERSION, qp->remote.id, qp->address.id, {}
	};
	ssize_t sent;

	memcpy(greeting.to_token, qp->remote.token, TCP_TOKEN_BYTES);
	sent = send(socket->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
	if (sent != sizeof(greeting)) {
		int error = sent < 0 ? -errno : -ENOBUFS;

		/* The peer sees only a hang-up, and an accepted socket has nobody else to tell. */
		if (error == -ENOMEM || error == -ENOBUFS)
			services->log(SHUNT_LOG_WARN, "a tcp QP cannot greet its peer: %s",
				      strerror(-error));
		return error;
	}
	socket->has_greeted = true;
	tcp_socket_watch(socket, EPOLLIN);
	return 0;
}

/* Acts on a greeting with our token. */
static int answer(struct tcp_socket *socket)
{
	struct tcp_qp *qp = socket->qp;
	bool is_chosen = is_chooser(qp) || socket->has_greeted;
	int error = 0;

	if (socket->heard.from_id != qp->remote.id)
		return -ECONNREFUSED;
	if (is_chooser(qp) || !socket->has_greeted)
		error = greet(socket);
	if (!error && is_chosen)
		tcp_qp_start(qp, socket);
	return error;
}

static bool is_v4(const struct shunt_ip *ip)
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return !memcmp(ip->bytes, prefix, sizeof(prefix));
}

/* Of our addresses of the same family, the one most likely to share a subnet with `to`. */
static const struct shunt_ip *choose_source(const struct tcp_address *own,
					    const struct shunt_ip *to)
{
	const struct shunt_ip *best = NULL;

	for (const struct shunt_ip *ip = own->ips; ip < own->ips + own->nr_ips; ip++)
		if (is_v4(ip) == is_v4(to) &&
		    (!best || ip_common_bits(ip, to) > ip_common_bits(best, to)))
			best = ip;
	return best;
}

static void note_failure(struct tcp_qp *qp, int dialled, int error)
{
	char text[SHUNT_IP_TEXT_BYTES];

	services->log(SHUNT_LOG_DEBUG, "found no peer at port %u of %s: %s", qp->remote.port,
		      services->inet->format(&qp->remote.ips[dialled], text), strerror(-error));
	if (!qp->dial_error || error != -EAFNOSUPPORT)
		qp->dial_error = error;
}

static bool dial(struct tcp_qp *qp, int index)
{
	const struct shunt_ip *to = &qp->remote.ips[index], *from = choose_source(&qp->address, to);
	const struct shunt_hca *hca = qp->worker->hca;
	struct tcp_socket *socket;
	int fd = from ? services->inet->dial_through(hca->settings,
						     qp->is_rail ? hca->interface.name : NULL, from,
						     to, qp->remote.port) :
			-EAFNOSUPPORT;
	int error =
		tcp_socket_open(qp->worker, fd, EPOLLOUT | EPOLLRDHUP, candidate_ready, &socket);

	if (!error) {
		socket->qp = qp;
		socket->dialled = index;
		list_add_tail(&socket->node, &qp->candidates);
		error = greet(socket);
		if (!error || error == -EAGAIN)
			return true;
		tcp_socket_close(socket);
	}
	note_failure(qp, index, error);
	return false;
}

static void dial_next(struct tcp_qp *qp)
{
	while (qp->nr_dialled < qp->remote.nr_ips && !dial(qp, qp->nr_dialled++))
		;
	tcp_expect_handshakes(qp->worker);
}

static bool is_stranded(const struct tcp_qp *qp)
{
	return qp->base.status == -EINPROGRESS && qp->remote.magic && list_empty(&qp->candidates);
}

/* Moves on to the next address if no socket is left, and gives up if no address is. */
static void carry_on(struct tcp_qp *qp)
{
	char text[SHUNT_IP_TEXT_BYTES];
	int error;

	if (is_stranded(qp))
		dial_next(qp);
	if (is_stranded(qp))
		tcp_hear_strangers(qp->worker);
	if (!is_stranded(qp))
		return;
	error = qp->dial_error;
	services->log(SHUNT_LOG_INFO, "a QP on %s cannot reach its peer at port %u of %s%s: %s",
		      qp->worker->hca->interface.name, qp->remote.port,
		      services->inet->format(&qp->remote.ips[0], text),
		      qp->remote.nr_ips > 1 ? " or its other addresses" : "", strerror(-error));
	if (error == -ECONNREFUSED || error == -EPIPE || !error)
		error = -ECONNRESET;
	else if (error == -ETIMEDOUT || error == -EINVAL || error == -EAFNOSUPPORT)
		error = -EHOSTUNREACH;
	tcp_qp_end(qp, error);
}

static void drop_candidate(struct tcp_socket *socket, int error)
{
	if (socket->dialled >= 0)
		note_failure(socket->qp, socket->dialled, error);
	tcp_socket_close(socket);
}

static int finish_dial(struct tcp_socket *socket, uint32_t events)
{
	bool is_late = clock_ns() - socket->opened_at > LATE_NS;

	if (socket->has_expired)
		return -ETIMEDOUT;
	/* We were away for so long that the listener took us for a stray. */
	if (is_late && (events & (EPOLLRDHUP | EPOLLERR)) == EPOLLRDHUP) {
		dial(socket->qp, socket->dialled);
		return -ECONNRESET;
	}
	return greet(socket);
}

static void candidate_ready(struct tcp_socket *socket, uint32_t events)
{
	struct tcp_qp *qp = socket->qp;
	int error;

	if (socket->dialled >= 0 && !socket->has_greeted) {
		error = finish_dial(socket, events);
	} else {
		error = tcp_socket_hear(socket);
		if (!error)
			error = socket->has_greeted && is_for(&socket->heard, qp) ? answer(socket) :
										    -EPROTO;
	}
	if (!error || error == -EAGAIN)
		return;
	drop_candidate(socket, error);
	carry_on(qp);
}

static int count_candidates(const struct tcp_qp *qp)
{
	int count = 0;

	for (const struct list_head *at = qp->candidates.next; at != &qp->candidates; at = at->next)
		count++;
	return count;
}

bool tcp_adopt_greeted(struct tcp_socket *socket)
{
	struct tcp_qp *qp;

	list_for_each_entry(qp, &socket->worker->unconnected, node) {
		if (!is_for(&socket->heard, qp))
			continue;
		if (count_candidates(qp) >= MAX_CANDIDATES)
			return false;
		socket->qp = qp;
		socket->ready = candidate_ready;
		list_move_tail(&socket->node, &qp->candidates);
		return !qp->remote.magic || !answer(socket);
	}
	return false;
}

/* Dials the next address, and makes epoll report the dials whose time is up. */
static void check_handshake(struct tcp_qp *qp, uint64_t now)
{
	struct tcp_socket *socket;

	if (qp->nr_dialled < qp->remote.nr_ips)
		dial_next(qp);
	list_for_each_entry(socket, &qp->candidates, node) {
		struct pollfd state = { socket->fd, POLLOUT, 0 };

		if (socket->dialled < 0 || socket->has_greeted)
			continue;
		if (now < socket->opened_at + DIAL_NS || poll(&state, 1, 0)) {
			tcp_expect_handshakes(qp->worker);
		} else {
			socket->has_expired = true;
			shutdown(socket->fd, SHUT_RDWR);
		}
	}
}

void tcp_check_handshakes(struct shunt_hca_worker *worker, uint64_t now)
{
	struct tcp_qp *qp;

	list_for_each_entry(qp, &worker->unconnected, node)
		check_handshake(qp, now);
}

/* A socket that dials its own port is connected to itself, and no other can come between. */
static int connect_to_self(struct tcp_qp *qp)
{
	struct shunt_hca_worker *worker = qp->worker;
	struct sockaddr_in6 own = {};
	struct sockaddr *address = (struct sockaddr *)&own;
	socklen_t length = sizeof(own);
	struct tcp_socket *looped;
	int fd, error;

	getsockname(list_first_entry(&worker->doors[qp->is_rail].listeners, struct tcp_socket, node)
			    ->fd,
		    address, &length);
	/* Both families have it at the same place. */
	own.sin6_port = 0;
	services->fd_begin();
	fd = services->fd_end(
		socket(own.sin6_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	if (fd < 0 || bind(fd, address, length) || getsockname(fd, address, &length) ||
	    (connect(fd, address, length) && errno != EINPROGRESS)) {
		error = services->fail(fd < 0 ? fd : -errno, "cannot connect a QP to itself: %m");
		services->fd_close(fd);
		return error;
	}
	error = tcp_socket_open(worker, fd, EPOLLIN, NULL, &looped);
	if (error)
		return error;
	tcp_socket_set(looped, TCP_NODELAY, 1);
	qp->remote = qp->address;
	tcp_qp_start(qp, looped);
	return 0;
}

static void answer_early_greetings(struct tcp_qp *qp)
{
	struct tcp_socket *socket, *next;

	list_for_each_entry_safe(socket, next, &qp->candidates, node) {
		if (answer(socket))
			tcp_socket_close(socket);
		else if (qp->socket)
			return;
	}
}

int tcp_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address)
{
	struct tcp_qp *qp = to_tcp_qp(base);
	struct tcp_address remote;

	memcpy(&remote, address, sizeof(remote));
	if (remote.magic == TCP_MAGIC && remote.version != TCP_VERSION)
		return services->fail(-EPROTONOSUPPORT,
				      "the peer's tcp plug-in speaks version %u, and ours %u",
				      remote.version, TCP_VERSION);
	if (remote.magic != TCP_MAGIC || !remote.nr_ips || remote.nr_ips > SHUNT_INTERFACE_IPS)
		return services->fail(-EINVAL, "this is not the address of a tcp QP");
	if (qp->remote.magic)
		return services->fail(-EISCONN, "this QP has been connected already");
	if (!memcmp(&remote, &qp->address, sizeof(remote)))
		return connect_to_self(qp);
	tcp_hear_strangers(qp->worker);
	qp->remote = remote;
	answer_early_greetings(qp);
	carry_on(qp);
	return 0;
}
