// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The tcp plug-in's workers: polling, arming, the timer, and the buffers that QPs borrow.
 *
 * Poll learns of input from epoll. While one QP alone has had any, poll reads that socket straight
 * away, which saves a system call for each message; and until the next sleep that socket leaves the
 * epoll set, which saves each packet a wake-up call. When none has had any input for long, poll
 * asks only now and then, so that a worker's other devices do not pay for idle sockets.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "hca/tcp/tcp.h"

#define MAX_EVENTS 64
/* Beside a favourite, the other sockets are looked at once in this many polls. */
#define FAVOURITE_POLLS 8
/* Reads of a favourite, with no sleep between, that make two calls of epoll_ctl() worth while. */
#define UNWATCH_AFTER_INPUTS 16
/* After this many polls with no traffic, the sockets are looked at only every COLD_LOOK_NS. */
#define COLD_AFTER_POLLS 8192
#define COLD_LOOK_NS (5 * NS_PER_US)
#define COLD_CLOCK_POLLS 16

int tcp_worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created)
{
	struct shunt_hca_worker *worker = calloc(1, sizeof(*worker));
	int epoll;

	if (!worker)
		return services->fail(-ENOMEM, "no memory for a tcp worker");
	services->fd_begin();
	epoll = services->fd_end(epoll_create1(EPOLL_CLOEXEC));
	if (epoll < 0) {
		free(worker);
		return services->fail(epoll, "a tcp worker cannot create an epoll descriptor: %m%s",
				      epoll == -EMFILE ? "; raise `ulimit -n`" : "");
	}
	worker->hca = hca;
	worker->epoll = epoll;
	worker->handshakes_at = worker->silence_at = worker->timer_at = NEVER;
	list_init(&worker->active);
	list_init(&worker->unconnected);
	list_init(&worker->lingering);
	list_init(&worker->unconfirmed);
	list_init(&worker->doors[0].listeners);
	list_init(&worker->doors[1].listeners);
	list_init(&worker->strangers);
	list_init(&worker->closed);
	*created = worker;
	return 0;
}

void tcp_worker_destroy(struct shunt_hca_worker *worker)
{
	tcp_sockets_close(&worker->doors[0].listeners);
	tcp_sockets_close(&worker->doors[1].listeners);
	tcp_sockets_close(&worker->strangers);
	tcp_finish_lingering(worker);
	if (worker->timer)
		tcp_socket_close(worker->timer);
	tcp_sockets_free_closed(worker);
	services->fd_close(worker->epoll);
	while (worker->nr_spares)
		free(worker->spares[--worker->nr_spares]);
	free(worker);
}

int tcp_worker_fd(struct shunt_hca_worker *worker)
{
	return worker->epoll;
}

char *tcp_buffer_get(struct shunt_hca_worker *worker)
{
	return worker->nr_spares ? worker->spares[--worker->nr_spares] : malloc(TCP_BUFFER_BYTES);
}

void tcp_buffer_put(struct shunt_hca_worker *worker, char **data)
{
	if (*data && worker->nr_spares < TCP_SPARE_BUFFERS)
		worker->spares[worker->nr_spares++] = *data;
	else
		free(*data);
	*data = NULL;
}

void tcp_timer_update(struct shunt_hca_worker *worker)
{
	struct itimerspec when = {};
	uint64_t at;

	if (list_empty(&worker->unconnected) && list_empty(&worker->strangers))
		worker->handshakes_at = NEVER;
	if (list_empty(&worker->unconfirmed))
		worker->silence_at = NEVER;
	at = min_u64(worker->handshakes_at, worker->silence_at);
	if (at == worker->timer_at)
		return;
	worker->timer_at = at;
	if (at != NEVER)
		when.it_value = (struct timespec){ at / NS_PER_S, at % NS_PER_S };
	timerfd_settime(worker->timer->fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void timer_ready(struct tcp_socket *timer, uint32_t events)
{
	struct shunt_hca_worker *worker = timer->worker;
	uint64_t now = clock_ns();

	if (now >= worker->handshakes_at) {
		worker->handshakes_at = NEVER;
		tcp_expire_strangers(worker, now);
		tcp_check_handshakes(worker, now);
	}
	if (now >= worker->silence_at)
		tcp_check_silence(worker, now);
	/* Setting it anew is what makes it unreadable. */
	worker->timer_at = 0;
	tcp_timer_update(worker);
}

int tcp_timer_create(struct shunt_hca_worker *worker)
{
	int fd;

	services->fd_begin();
	fd = services->fd_end(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (fd < 0)
		return services->fail(fd, "a tcp worker cannot create a timer: %m%s",
				      fd == -EMFILE ? "; raise `ulimit -n`" : "");
	return tcp_socket_open(worker, fd, EPOLLIN, timer_ready, &worker->timer);
}

void tcp_service(struct shunt_hca_worker *worker)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(worker->epoll, events, MAX_EVENTS, 0);

	for (int i = 0; i < count; i++) {
		struct tcp_socket *socket = events[i].data.ptr;

		if (socket->fd >= 0)
			socket->ready(socket, events[i].events);
	}
	tcp_sockets_free_closed(worker);
}

static bool is_time_to_look(struct shunt_hca_worker *worker)
{
	uint64_t now;

	if (worker->nr_polls % COLD_CLOCK_POLLS)
		return false;
	now = clock_ns();
	if (now - worker->looked_at < COLD_LOOK_NS)
		return false;
	worker->looked_at = now;
	return true;
}

static void watch_favourite(struct shunt_hca_worker *worker)
{
	if (worker->favourite && !worker->favourite->socket->events)
		tcp_socket_watch(worker->favourite->socket, TCP_INPUT_EVENTS);
	worker->favourite_inputs = 0;
}

void tcp_note_input(struct tcp_qp *qp)
{
	struct shunt_hca_worker *worker = qp->worker;

	if (worker->favourite == qp) {
		worker->favourite_inputs++;
	} else {
		watch_favourite(worker);
		worker->favourite = worker->last_heard == qp ? qp : NULL;
	}
	worker->last_heard = qp;
	worker->idle_polls = 0;
}

void tcp_forget_input(struct tcp_qp *qp)
{
	struct shunt_hca_worker *worker = qp->worker;

	if (worker->favourite == qp) {
		watch_favourite(worker);
		worker->favourite = NULL;
	}
	if (worker->last_heard == qp)
		worker->last_heard = NULL;
}

static void look_for_input(struct shunt_hca_worker *worker)
{
	struct tcp_qp *favourite = worker->favourite;
	bool has_others;

	worker->nr_polls++;
	if (worker->idle_polls >= COLD_AFTER_POLLS) {
		watch_favourite(worker);
		if (is_time_to_look(worker))
			tcp_service(worker);
		return;
	}
	worker->idle_polls++;
	if (!favourite) {
		tcp_service(worker);
		return;
	}
	if (worker->favourite_inputs >= UNWATCH_AFTER_INPUTS && !favourite->tx.is_blocked)
		tcp_socket_watch(favourite->socket, 0);
	favourite->rx.is_readable = true;
	tcp_activate(favourite);
	has_others = worker->nr_connected > 1 || !list_empty(&worker->unconnected);
	if (worker->nr_blocked || (has_others && !(worker->nr_polls % FAVOURITE_POLLS)))
		tcp_service(worker);
}

/* Returns whether the caller should hear of the QP, which stays active if it has more to do. */
static bool take_turn(struct tcp_qp *qp)
{
	bool has_message = qp->socket && tcp_receive(qp);
	bool has_more = qp->socket && (tcp_transmit(qp) || qp->rx.is_readable || tcp_owes_ack(qp));
	bool is_ready = has_message || qp->has_news;

	qp->has_news = false;
	if (!has_message && !has_more)
		list_del_init(&qp->active);
	return is_ready;
}

int tcp_poll(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max)
{
	struct tcp_qp *qp, *next;
	int found = 0;

	look_for_input(worker);
	list_for_each_entry_safe(qp, next, &worker->active, active) {
		if (found == max) {
			/* The next call begins with those that this one did not reach. */
			list_move_tail(&worker->active, &qp->active);
			break;
		}
		if (take_turn(qp))
			ready[found++] = &qp->base;
	}
	return found;
}

int tcp_arm(struct shunt_hca_worker *worker)
{
	bool is_busy = worker->room_has_returned;
	struct tcp_qp *qp, *next;

	worker->room_has_returned = false;
	watch_favourite(worker);
	list_for_each_entry_safe(qp, next, &worker->active, active) {
		if (qp->socket) {
			tcp_end_burst(qp);
			tcp_acknowledge(qp);
		}
		if (take_turn(qp))
			tcp_tell(qp);
	}
	return is_busy || !list_empty(&worker->active) ? -EBUSY : 0;
}
