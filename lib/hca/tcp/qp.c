// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A tcp QP's life: its start, its end, lingering after it, and noticing a silent host. */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hca/tcp/tcp.h"

/* From Linux 6.15. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif
#define RTO_MAX_LEAST_MS 1000
#define RTO_MAX_MOST_MS 120000

/* Looks at a socket with unacknowledged bytes, in one peer timeout. */
#define SILENCE_CHECKS 8
/* A worker's destruction waits for its lingering sockets until none has moved for this long. */
#define LINGER_NS (200 * NS_PER_MS)
#define DISCARD_BYTES ((size_t)16 * MIB)

static int create_qp(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd, bool is_rail,
		     struct shunt_hca_qp **created)
{
	int error = tcp_listen(worker, is_rail);
	struct tcp_qp *qp;

	if (error)
		return error;
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return services->fail(-ENOMEM, "no memory for a tcp QP");
	qp->is_rail = is_rail;
	qp->address = worker->doors[is_rail].address;
	error = services->random(&qp->address.id, sizeof(qp->address.id)) ?:
			services->random(qp->address.token, TCP_TOKEN_BYTES);
	if (error) {
		free(qp);
		return error;
	}
	qp->base.status = -EINPROGRESS;
	qp->base.max_message = TCP_MAX_MESSAGE;
	qp->worker = worker;
	qp->pd = pd;
	list_init(&qp->active);
	list_init(&qp->unconfirmed);
	list_init(&qp->candidates);
	list_add_tail(&qp->node, &worker->unconnected);
	*created = &qp->base;
	return 0;
}

int tcp_qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		  struct shunt_hca_qp **created)
{
	return create_qp(worker, pd, false, created);
}

int tcp_rail_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		    struct shunt_hca_qp **created)
{
	return create_qp(worker, pd, true, created);
}

void tcp_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address)
{
	*address = (struct shunt_qp_address){};
	memcpy(address, &to_tcp_qp(base)->address, sizeof(struct tcp_address));
}

static void connected_ready(struct tcp_socket *socket, uint32_t events)
{
	struct tcp_qp *qp = socket->qp;

	if (events & ~EPOLLOUT) {
		qp->rx.is_readable = true;
		qp->rx.is_ending |= events & TCP_END_EVENTS;
		qp->rx.just_drained = false;
	}
	if (events & ~EPOLLIN)
		tcp_unblock(qp);
	tcp_activate(qp);
}

static uint64_t silence_period(const struct shunt_hca_worker *worker)
{
	return worker->hca->settings->peer_timeout_s * NS_PER_S / SILENCE_CHECKS;
}

void tcp_qp_start(struct tcp_qp *qp, struct tcp_socket *socket)
{
	struct shunt_hca_worker *worker = qp->worker;
	uint64_t probe_ms = 2 * silence_period(worker) / NS_PER_MS;

	list_del_init(&socket->node);
	tcp_sockets_close(&qp->candidates);
	list_del_init(&qp->node);
	tcp_timer_update(worker);
	/* Probes of a full window would otherwise back off to one in two minutes. */
	tcp_socket_set(socket, TCP_RTO_MAX_MS,
		       min_u64(max_u64(probe_ms, RTO_MAX_LEAST_MS), RTO_MAX_MOST_MS));
	/* The system's limit would refuse frames for which a reservation has promised room. */
	tcp_socket_set(socket, TCP_NOTSENT_LOWAT, INT_MAX);
	/* Loopback has no congestion, and pacing, such as BBR's, only costs time there. */
	if (worker->hca->interface.is_loopback)
		setsockopt(socket->fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
	socket->qp = qp;
	socket->ready = connected_ready;
	tcp_socket_watch(socket, TCP_INPUT_EVENTS);
	qp->socket = socket;
	qp->base.status = 0;
	qp->rx.is_readable = true;
	worker->nr_connected++;
	worker->idle_polls = 0;
	tcp_tell(qp);
}

static void stop_receiving(struct tcp_qp *qp)
{
	tcp_forget_input(qp);
	tcp_buffer_put(qp->worker, &qp->rx.buffer.data);
	qp->rx = (struct tcp_receiver){};
}

static void close_sockets(struct tcp_qp *qp)
{
	tcp_sockets_close(&qp->candidates);
	if (qp->socket) {
		tcp_stop_sending(qp);
		tcp_socket_close(qp->socket);
		qp->socket = NULL;
		qp->worker->nr_connected--;
	}
	list_del_init(&qp->node);
	list_del_init(&qp->unconfirmed);
	tcp_timer_update(qp->worker);
}

void tcp_qp_end(struct tcp_qp *qp, int error)
{
	if (error == -ECONNRESET && qp->lacked_memory)
		error = -ENOMEM;
	tcp_fail_reads(qp, error);
	stop_receiving(qp);
	close_sockets(qp);
	qp->base.status = error;
	tcp_tell(qp);
}

/* The bytes that a reset would lose. Loopback loses no packet, so it need not wait for ACKs. */
static uint64_t unsent_bytes(const struct tcp_qp *qp)
{
	int queued = 0;

	if (!qp->socket || qp->tx.is_dead)
		return 0;
	ioctl(qp->socket->fd, qp->worker->hca->interface.is_loopback ? SIOCOUTQNSD : SIOCOUTQ,
	      &queued);
	return queued + qp->tx.leftover.end - qp->tx.leftover.start;
}

int tcp_qp_abandoned(struct shunt_hca_qp *base)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	if (!qp->socket)
		return base->status != -EINPROGRESS;
	return poll(&(struct pollfd){ qp->socket->fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

int tcp_qp_has_unsent(struct shunt_hca_qp *base)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	if (qp->socket)
		tcp_end_burst(qp);
	return unsent_bytes(qp) && !tcp_qp_abandoned(base);
}

/* False once the peer has closed its end. */
static bool discard_input(const struct tcp_qp *qp)
{
	/* With MSG_TRUNC, TCP stores nothing, which the checked forms of recv() do not know. */
	long got =
		syscall(SYS_recvfrom, qp->socket->fd, NULL, DISCARD_BYTES, MSG_TRUNC, NULL, NULL);

	return got > 0 || (got < 0 && errno == EAGAIN);
}

static void free_qp(struct tcp_qp *qp)
{
	close_sockets(qp);
	list_del(&qp->active);
	tcp_buffer_put(qp->worker, &qp->tx.staging);
	free(qp);
}

/*
 * Input that reaches a closed socket draws a reset, which drops all that the kernel has yet to
 * deliver. So a socket with such bytes stays open, and swallows input, until the peer closes too.
 */
static void lingering_ready(struct tcp_socket *socket, uint32_t events)
{
	struct tcp_qp *qp = socket->qp;

	if (events & ~EPOLLIN)
		tcp_unblock(qp);
	if (!discard_input(qp) || !unsent_bytes(qp) || tcp_qp_abandoned(&qp->base))
		free_qp(qp);
	else if (!qp->tx.leftover.data && !socket->has_shut)
		socket->has_shut = !shutdown(socket->fd, SHUT_WR);
}

void tcp_qp_abort(struct shunt_hca_qp *base)
{
	const struct linger reset = { .l_onoff = 1 };
	struct tcp_qp *qp = to_tcp_qp(base);

	if (qp->socket)
		setsockopt(qp->socket->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	tcp_qp_end(qp, -ECANCELED);
}

void tcp_qp_destroy(struct shunt_hca_qp *base)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	stop_receiving(qp);
	if (!qp->socket) {
		free_qp(qp);
		return;
	}
	tcp_end_burst(qp);
	qp->tx.nr_responses = 0;
	qp->socket->ready = lingering_ready;
	list_del_init(&qp->active);
	list_add_tail(&qp->node, &qp->worker->lingering);
	lingering_ready(qp->socket, 0);
}

void tcp_finish_lingering(struct shunt_hca_worker *worker)
{
	uint64_t least = UINT64_MAX, moved_at = clock_ns();
	struct tcp_qp *qp, *next;

	while (!list_empty(&worker->lingering) && clock_ns() - moved_at < LINGER_NS) {
		uint64_t unsent = 0;

		list_for_each_entry_safe(qp, next, &worker->lingering, node) {
			unsent += unsent_bytes(qp);
			lingering_ready(qp->socket, EPOLLOUT);
		}
		if (unsent < least)
			moved_at = clock_ns();
		least = unsent;
		/* No event tells of an ACK. */
		poll(NULL, 0, !list_empty(&worker->lingering));
	}
	/* The kernel goes on delivering, unless the peer sends more. */
	list_for_each_entry_safe(qp, next, &worker->lingering, node)
		free_qp(qp);
}

void tcp_expect_ack(struct tcp_qp *qp)
{
	struct shunt_hca_worker *worker = qp->worker;

	/* This host cannot fall silent. */
	if (worker->hca->interface.is_loopback)
		return;
	list_add_tail(&qp->unconfirmed, &worker->unconfirmed);
	if (worker->silence_at == NEVER) {
		worker->silence_at = clock_ns() + silence_period(worker);
		tcp_timer_update(worker);
	}
}

/*
 * Keep-alives guard only a socket with nothing to send, and TCP_USER_TIMEOUT would also break one
 * whose peer merely does not read. A live host answers both data and probes of its full window.
 */
static uint64_t question(const struct tcp_qp *qp, uint64_t now, uint8_t least_probes,
			 uint64_t *questioned_at)
{
	struct tcp_info info = {};
	socklen_t length = sizeof(info);
	uint64_t silence;

	getsockopt(qp->socket->fd, IPPROTO_TCP, TCP_INFO, &info, &length);
	silence = info.tcpi_last_ack_recv * NS_PER_MS;
	if (!info.tcpi_unacked && info.tcpi_probes < least_probes)
		*questioned_at = 0;
	else if (!*questioned_at || silence < now - *questioned_at)
		*questioned_at = now;
	return silence;
}

/* A host answers at most two probes a second, so one that goes unanswered says little. */
int64_t tcp_qp_silence(struct shunt_hca_qp *base)
{
	struct tcp_qp *qp = to_tcp_qp(base);
	uint64_t now = clock_ns(), *since = &qp->tx.rail_questioned_at;

	if (!unsent_bytes(qp)) {
		*since = 0;
		return -1;
	}
	question(qp, now, 2, since);
	return *since ? (int64_t)(now - *since) : 0;
}

static bool is_silent(struct tcp_qp *qp, uint64_t now)
{
	uint64_t period = silence_period(qp->worker);
	uint64_t silence = question(qp, now, 1, &qp->tx.questioned_at);

	return qp->tx.questioned_at && qp->tx.questioned_at != now &&
	       silence >= (SILENCE_CHECKS - 1) * period;
}

void tcp_check_silence(struct shunt_hca_worker *worker, uint64_t now)
{
	char text[SHUNT_IP_TEXT_BYTES];
	struct tcp_qp *qp, *next;

	worker->silence_at = now + silence_period(worker);
	list_for_each_entry_safe(qp, next, &worker->unconfirmed, unconfirmed) {
		if (!unsent_bytes(qp)) {
			qp->tx.questioned_at = 0;
			list_del_init(&qp->unconfirmed);
		} else if (is_silent(qp, now)) {
			services->log(
				SHUNT_LOG_INFO,
				"the host at %s has not answered within %u s (SHUNT_PEER_TIMEOUT)",
				services->inet->format(&qp->remote.ips[0], text),
				worker->hca->settings->peer_timeout_s);
			/* What has arrived is still read, and then the end. */
			qp->fell_silent = true;
			shutdown(qp->socket->fd, SHUT_RDWR);
			tcp_stop_sending(qp);
			list_del_init(&qp->unconfirmed);
		}
	}
}
