// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The shm plug-in's sockets: connecting QPs, and noticing that a peer has gone. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "hca/shm/shm.h"
#include "util/secret.h"

#define SHM_MAGIC 0x716d6873 /* "shmq" */
#define SHM_VERSION 1
/* Connections that have yet to say hello; the oldest makes way. */
#define MAX_STRANGERS 256
/* Bounds the time that a flood can take from one call. */
#define MAX_PACKETS 64
#define MAX_EVENTS 64
#define WAKE_UP_PATIENCE_MS 100

static int watch(struct shunt_hca_worker *worker, int fd, uint32_t events, void *socket)
{
	struct epoll_event event = { .events = events, .data.ptr = socket };

	if (!epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event))
		return 0;
	return services->fail(-errno, "cannot watch a socket: %m");
}

static void unwatch(struct shunt_hca_worker *worker, int fd)
{
	epoll_ctl(worker->epoll, EPOLL_CTL_DEL, fd, NULL);
}

static void close_socket(struct shunt_hca_worker *worker, struct shm_socket *socket)
{
	if (socket->fd < 0)
		return;
	/* Closing is not enough while a child that has yet to exec() holds a copy. */
	unwatch(worker, socket->fd);
	services->fd_close(socket->fd);
	socket->fd = -1;
}

static void unmap(void *address, size_t length)
{
	if (address)
		munmap(address, length);
}

static void forget_hello(struct shm_qp *qp)
{
	close_socket(qp->worker, &qp->accepted);
	unmap(qp->rx_area, SHM_AREA_BYTES);
	unmap(qp->peer_bells, SHM_BELL_BYTES);
	qp->rx_area = NULL;
	qp->peer_bells = NULL;
}

void shm_qp_disconnect(struct shm_qp *qp)
{
	list_del(&qp->connecting);
	forget_hello(qp);
	close_socket(qp->worker, &qp->dialled);
	unmap(qp->tx_area, SHM_AREA_BYTES);
}

static void end_qp(struct shm_qp *qp, int error)
{
	list_del_init(&qp->connecting);
	close_socket(qp->worker, &qp->dialled);
	close_socket(qp->worker, &qp->accepted);
	ring_qp_end(&qp->rings, error);
}

/*
 * The QP's status carries only a number, so the reason goes to the log. Its sockets stay open until
 * it is destroyed: the peer would take their end for our death, before our user could tell it why.
 */
static void give_up(struct shm_qp *qp, int error)
{
	services->log(SHUNT_LOG_WARN, "a shm QP cannot connect: %s", services->last_error());
	list_del_init(&qp->connecting);
	unwatch(qp->worker, qp->dialled.fd);
	unwatch(qp->worker, qp->accepted.fd);
	ring_qp_end(&qp->rings, error);
}

static bool same_token(const struct shm_address *a, const struct shm_address *b)
{
	return secrets_equal(a->token, b->token, SHM_TOKEN_BYTES);
}

static void start_if_ready(struct shm_qp *qp)
{
	int order, error = 0;

	if (list_empty(&qp->connecting) || !qp->rx_area)
		return;
	if (!same_token(&qp->hello.from, &qp->remote)) {
		forget_hello(qp);
		return;
	}
	/* The lower token's dial stays. A QP that is connected to itself keeps both ends. */
	order = memcmp(qp->address.token, qp->remote.token, SHM_TOKEN_BYTES);
	if (order < 0)
		close_socket(qp->worker, &qp->accepted);
	else
		error = watch(qp->worker, qp->accepted.fd, EPOLLIN, &qp->accepted);
	if (error) {
		give_up(qp, error);
		return;
	}
	if (order > 0)
		close_socket(qp->worker, &qp->dialled);
	list_del_init(&qp->connecting);
	ring_qp_start(&qp->rings, qp->tx_area, qp->rx_area, order);
	qp->rings.tx.is_narrow = true;
}

static struct shm_qp *find_greeted(struct shunt_hca_worker *worker, const struct shm_hello *hello)
{
	struct shm_qp *qp;

	if (hello->to.number >= worker->nr_slots)
		return NULL;
	qp = worker->qps[hello->to.number];
	if (!qp || !same_token(&hello->to, &qp->address) || qp->rx_area || qp->rings.ending)
		return NULL;
	return qp;
}

static int map_peer(struct shm_qp *qp, const int *fds)
{
	int error;

	if (fds[0] < 0 || fds[1] < 0)
		return services->fail(-EMFILE,
				      "the peer's descriptors did not arrive; raise `ulimit -n`");
	error = services->local->memory_map(fds[1], SHM_BELL_BYTES, (void **)&qp->peer_bells);
	return error ?: services->local->memory_map(fds[0], SHM_AREA_BYTES, &qp->rx_area);
}

static void drop_stranger(struct shunt_hca_worker *worker, struct shm_socket *stranger)
{
	close_socket(worker, stranger);
	list_del(&stranger->node);
	worker->nr_strangers--;
	free(stranger);
}

static void hear_stranger(struct shunt_hca_worker *worker, struct shm_socket *stranger)
{
	int fds[SHUNT_LOCAL_MAX_FDS], length, error;
	struct shm_hello hello;
	struct shm_qp *qp;

	length = services->local->recv(stranger->fd, &hello, sizeof(hello), fds);
	if (length == -EAGAIN)
		return;
	qp = length == sizeof(hello) ? find_greeted(worker, &hello) : NULL;
	if (qp) {
		unwatch(worker, stranger->fd);
		qp->accepted.fd = stranger->fd;
		stranger->fd = -1;
		qp->hello = hello;
		qp->peer_pid = services->local->peer_pid(qp->accepted.fd);
		error = map_peer(qp, fds);
		if (error)
			give_up(qp, error);
		else
			start_if_ready(qp);
	}
	for (int i = 0; i < SHUNT_LOCAL_MAX_FDS; i++)
		services->fd_close(fds[i]);
	drop_stranger(worker, stranger);
}

/* Its dialler may have taken our hello already, and would then never know. */
static void lose_hello(struct shunt_hca_worker *worker, int error)
{
	for (uint32_t number = 0; number < worker->nr_slots; number++) {
		struct shm_qp *qp = worker->qps[number];

		if (qp && !qp->rx_area && !qp->rings.ending)
			give_up(qp, error);
	}
}

static int accept_stranger(struct shunt_hca_worker *worker)
{
	int fd = services->local->accept(worker->listener), error;
	struct shm_socket *stranger;

	if (fd == -EAGAIN && worker->folder_listener >= 0)
		fd = services->local->accept(worker->folder_listener);
	if (fd < 0)
		return fd;
	stranger = calloc(1, sizeof(*stranger));
	error = stranger ? watch(worker, fd, EPOLLIN, stranger) :
			   services->fail(-ENOMEM, "no memory for a connection");
	if (error || !stranger) {
		services->fd_close(fd);
		free(stranger);
		lose_hello(worker, error);
		return error;
	}
	if (worker->nr_strangers == MAX_STRANGERS)
		drop_stranger(worker,
			      list_first_entry(&worker->strangers, struct shm_socket, node));
	stranger->fd = fd;
	list_add_tail(&stranger->node, &worker->strangers);
	worker->nr_strangers++;
	hear_stranger(worker, stranger);
	return 0;
}

/* Takes in every hello that has been sent so far. */
static void hear_all(struct shunt_hca_worker *worker)
{
	struct shm_socket *stranger, *next_stranger;
	struct shm_qp *qp, *next_qp;
	int error;

	list_for_each_entry_safe(stranger, next_stranger, &worker->strangers, node)
		hear_stranger(worker, stranger);
	do
		error = accept_stranger(worker);
	while (!error);
	/* The hello that we could not take may be any of theirs. */
	if (error != -EAGAIN)
		list_for_each_entry_safe(qp, next_qp, &worker->connecting, connecting)
			give_up(qp, error);
}

/* False if the kernel lacks the memory. A socket that is full or closed needs no byte. */
static bool send_wake_up(const struct shm_qp *qp)
{
	int socket = qp->dialled.fd >= 0 ? qp->dialled.fd : qp->accepted.fd;
	int error = socket < 0 ? 0 : services->local->send(socket, "", 1, NULL, 0);

	return !error || error == -EAGAIN || error == -ECONNRESET;
}

/* The timer needs our progress, and the caller may make no more. So a shortage is first sat out. */
void shm_wake_peer(struct shm_qp *qp)
{
	int patience_ms = qp->owes_wake_up ? 0 : WAKE_UP_PATIENCE_MS;

	qp->owes_wake_up = !send_wake_up(qp);
	for (; qp->owes_wake_up && patience_ms; patience_ms--) {
		usleep(1000);
		qp->owes_wake_up = !send_wake_up(qp);
	}
	if (qp->owes_wake_up)
		shm_start_timer(qp->worker);
}

static void on_timer(struct shunt_hca_worker *worker)
{
	shm_trim(worker);
	for (uint32_t number = 0; number < worker->nr_slots; number++)
		if (worker->qps[number] && worker->qps[number]->owes_wake_up)
			shm_wake_peer(worker->qps[number]);
}

static void hear_peer(struct shm_socket *socket)
{
	struct shm_qp *qp = socket->qp;
	int length = 0;
	char wake_up;

	for (int i = 0; i < MAX_PACKETS && length >= 0; i++)
		length = services->local->recv(socket->fd, &wake_up, 1, NULL);
	if (length >= 0 || length == -EAGAIN)
		return;
	/* A peer closes the spare socket only after it has sent its hello. */
	if (qp->rings.base.status == -EINPROGRESS)
		hear_all(qp->worker);
	if (socket->fd >= 0 && !qp->rings.ending)
		end_qp(qp, -ECONNRESET);
}

void shm_service(struct shunt_hca_worker *worker)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(worker->epoll, events, MAX_EVENTS, 0);
	bool has_strangers = false;

	/* Hearing one stranger can free another, so no pointer to one is kept. */
	for (int i = 0; i < count; i++) {
		struct shm_socket *socket = events[i].data.ptr;

		if (socket == &worker->timer) {
			on_timer(worker);
			events[i].data.ptr = NULL;
		} else if (!socket || !socket->qp) {
			has_strangers = true;
			events[i].data.ptr = NULL;
		}
	}
	if (has_strangers)
		hear_all(worker);
	for (int i = 0; i < count; i++) {
		struct shm_socket *socket = events[i].data.ptr;

		if (socket && socket->fd >= 0)
			hear_peer(socket);
	}
}

static int dial(struct shm_qp *qp, const struct shm_address *remote, int ring_fd)
{
	struct shm_hello hello = { *remote, qp->address, (uintptr_t)qp->address.token };
	int fds[] = { ring_fd, qp->worker->bells_fd };
	int fd = services->local->dial(qp->worker->settings, remote->listener);

	if (fd == -EAGAIN)
		return services->fail(fd, "the peer has net.core.somaxconn connections waiting");
	if (fd < 0)
		return fd;
	qp->dialled.fd = fd;
	/* Nothing may fail once the peer has our hello: it would take a hang-up for our death. */
	return watch(qp->worker, fd, EPOLLIN, &qp->dialled) ?:
		       services->local->send(fd, &hello, sizeof(hello), fds, ARRAY_SIZE(fds));
}

int shm_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address)
{
	struct shm_qp *qp = to_shm_qp(base);
	struct shm_address remote;
	int ring_fd, error;

	memcpy(&remote, address, sizeof(remote));
	if (remote.magic != SHM_MAGIC)
		return services->fail(-EINVAL, "this is not the address of a shm QP");
	if (remote.version != SHM_VERSION)
		return services->fail(-EPROTONOSUPPORT,
				      "the peer's shm plug-in speaks version %u, and ours %u",
				      remote.version, SHM_VERSION);
	if (qp->remote.magic)
		return services->fail(-EISCONN, "this QP has been connected already");
	if (qp->rings.ending)
		return services->fail(qp->rings.ending, "the peer's hello could not be taken: %s",
				      strerror(-qp->rings.ending));

	ring_fd = services->local->memory_create("shunt-ring", SHM_AREA_BYTES);
	if (ring_fd < 0)
		return ring_fd;
	error = services->local->memory_map(ring_fd, SHM_AREA_BYTES, &qp->tx_area);
	if (!error)
		error = dial(qp, &remote, ring_fd);
	services->fd_close(ring_fd);
	if (error) {
		close_socket(qp->worker, &qp->dialled);
		unmap(qp->tx_area, SHM_AREA_BYTES);
		qp->tx_area = NULL;
		return error;
	}
	qp->remote = remote;
	list_add_tail(&qp->connecting, &qp->worker->connecting);
	start_if_ready(qp);
	/* The listener is edge-triggered, and a failed accept may have left a hello behind. */
	hear_all(qp->worker);
	return 0;
}

int shm_address_init(struct shm_qp *qp, uint32_t number)
{
	qp->address.magic = SHM_MAGIC;
	qp->address.version = SHM_VERSION;
	qp->address.number = number;
	memcpy(qp->address.listener, qp->worker->name, SHUNT_LOCAL_NAME_BYTES);
	return services->random(qp->address.token, SHM_TOKEN_BYTES);
}

/* Edge-triggered, so that a connection that we cannot accept does not keep us awake. */
static int watch_listener(struct shunt_hca_worker *worker, int fd)
{
	return fd < 0 ? fd : watch(worker, fd, EPOLLIN | EPOLLET, NULL);
}

/* For a descriptor that services->fd_end() has returned. */
static int check_created(int fd, const char *what)
{
	if (fd == -EMFILE)
		return services->fail(-EMFILE, "out of descriptors; raise `ulimit -n`");
	return fd < 0 ? services->fail(fd, "cannot create %s: %m", what) : 0;
}

static int create_timer(struct shunt_hca_worker *worker)
{
	services->fd_begin();
	worker->timer.fd =
		services->fd_end(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	return check_created(worker->timer.fd, "a timer") ?:
		       watch(worker, worker->timer.fd, EPOLLIN, &worker->timer);
}

/* shm_stop_listening() undoes it, even if it fails. */
int shm_listen(struct shunt_hca_worker *worker)
{
	int error;

	list_init(&worker->strangers);
	list_init(&worker->connecting);
	worker->listener = -1;
	worker->folder_listener = -1;
	worker->timer.fd = -1;
	services->fd_begin();
	worker->epoll = services->fd_end(epoll_create1(EPOLL_CLOEXEC));
	error = check_created(worker->epoll, "an epoll descriptor") ?: create_timer(worker);
	if (error)
		return error;
	worker->listener = services->local->listen(worker->name);
	error = watch_listener(worker, worker->listener);
	if (error || !worker->settings->socket_dir[0])
		return error;
	worker->folder_listener = services->local->listen_in_folder(worker->settings, worker->name);
	return watch_listener(worker, worker->folder_listener);
}

void shm_stop_listening(struct shunt_hca_worker *worker)
{
	struct shm_socket *stranger, *next;

	list_for_each_entry_safe(stranger, next, &worker->strangers, node)
		drop_stranger(worker, stranger);
	services->fd_close(worker->listener);
	services->local->unlisten_in_folder(worker->settings, worker->name,
					    worker->folder_listener);
	services->fd_close(worker->timer.fd);
	services->fd_close(worker->epoll);
}
