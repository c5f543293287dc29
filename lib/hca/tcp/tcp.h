/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The tcp plug-in: framed messages and reads on one socket for each QP. */
#ifndef HCA_TCP_H
#define HCA_TCP_H

#include <errno.h>
#include <sys/epoll.h>

#include "hca/tcp/wire.h"
#include "util/clock.h"
#include "util/list.h"

/* Holds the longest frame even after most of another. */
#define TCP_BUFFER_BYTES (2 * (TCP_MAX_MESSAGE + sizeof(struct tcp_frame)))
#define TCP_SPARE_BUFFERS 4
/* Edges, because it is poll that reads the input, and `service` must quieten the descriptor. */
#define TCP_INPUT_EVENTS (EPOLLIN | EPOLLRDHUP | EPOLLET)
#define TCP_END_EVENTS (EPOLLRDHUP | EPOLLHUP | EPOLLERR)

struct shunt_hca {
	struct shunt_interface interface;
	const struct shunt_net_settings *settings;
};

struct tcp_socket {
	int fd;
	/* What epoll watches it for; 0 for a favourite that has left the set. */
	uint32_t events;
	void (*ready)(struct tcp_socket *socket, uint32_t events);
	struct shunt_hca_worker *worker;
	/* A lingering socket has sent its FIN. */
	bool has_shut;
	/* NULL for a listener, a stranger and the timer. */
	struct tcp_qp *qp;
	/* On its QP's candidates, or on one of the worker's lists. */
	struct list_head node;

	/* The rest serves the handshake. */
	uint64_t opened_at;
	/* Which of the peer's addresses we dialled; -1 if we accepted it. */
	int dialled;
	bool has_greeted, has_expired;
	uint32_t heard_bytes;
	struct tcp_greeting heard;
};

/* Bytes from `start` to `end` are in use. A QP holds no `data` while it has none. */
struct tcp_buffer {
	char *data;
	uint32_t start, end;
};

/* A read that we have asked for. */
struct tcp_pending_read {
	/* NULL once it has ended early; the rest of its bytes are dropped. */
	struct shunt_read *read;
	uint64_t left;
};

struct tcp_receiver {
	struct tcp_buffer buffer;
	/* What has yet to come of the data or tail frame that is under way. */
	uint32_t data_left, tail_left, padding_left;
	/* After a tail, this many receives take little, as another tail is likely. */
	uint32_t lean_fills;
	/* After `is_ending`, no further event comes: it stays readable until the end is read. */
	bool is_readable, is_ending;
	/* The socket was found empty a moment ago, so the next peek need not ask it. */
	bool just_drained;
	bool peer_in_burst, is_unacknowledged;
	/* The first is 0 until we have hurried an ACK in this burst. */
	uint64_t burst_began_at, next_ack_at;
	uint32_t first_read, nr_reads;
	struct tcp_pending_read reads[TCP_MAX_READS];
};

struct tcp_sender {
	/* Holds `gathered` bytes of committed frames, and then the reserved one. */
	char *staging;
	uint32_t gathered;
	bool is_gathering;
	/* The end of a frame that the kernel did not take whole. */
	struct tcp_buffer leftover;
	/* The kernel surely has this much room. */
	int64_t room;
	/* It waits for EPOLLOUT. */
	bool is_blocked;
	/* The socket takes no more, and what is committed is dropped. */
	bool is_dead;
	bool nagles;
	/* Frames since the worker was last idle, and that number at its last poll. */
	uint32_t streak, streak_at_poll;
	/* When the peer's host was first found to owe an answer, or 0. */
	uint64_t questioned_at;
	/* The same, for tcp_qp_silence(). */
	uint64_t rail_questioned_at;
	/* What is left of the peer's reads. */
	uint32_t first_response, nr_responses;
	struct tcp_range responses[TCP_MAX_READS];
};

struct tcp_qp {
	struct shunt_hca_qp base;
	struct shunt_hca_worker *worker;
	struct shunt_hca_pd *pd;
	/* NULL unless it is connected. */
	struct tcp_socket *socket;
	/* Poll has yet to tell of a new status, or of the end of a read. */
	bool has_news;
	/* We gave up on its host, so the end of the input is not the peer's doing. */
	bool fell_silent;
	/* Likewise if we had no memory for what we had to send. */
	bool lacked_memory;
	bool is_rail;
	struct list_head active, unconfirmed;
	/* On the worker's unconnected or lingering QPs, if it is one. */
	struct list_head node;
	struct tcp_receiver rx;
	struct tcp_sender tx;

	struct tcp_address address;
	/* Its magic is 0 until qp_connect. */
	struct tcp_address remote;
	/* The sockets of which the handshake will keep one. */
	struct list_head candidates;
	uint32_t nr_dialled;
	int dial_error;
};

/* Listening sockets, and what the addresses of the QPs that use them have in common. */
struct tcp_door {
	struct list_head listeners;
	struct tcp_address address;
};

struct shunt_hca_worker {
	const struct shunt_hca *hca;
	int epoll;
	/* The QPs that poll must visit. */
	struct list_head active;
	/* The QP that alone has had input of late, which poll reads without asking epoll. */
	struct tcp_qp *favourite;
	/* Since it became that, or the worker was last armed. */
	uint32_t favourite_inputs;
	struct tcp_qp *last_heard;
	uint32_t nr_connected, nr_blocked;
	uint32_t nr_polls, idle_polls;
	uint64_t looked_at;
	/* A reservation that failed may now succeed. */
	bool room_has_returned;
	uint32_t nr_spares;
	char *spares[TCP_SPARE_BUFFERS];

	/* QPs that have yet to connect, that were destroyed with bytes unsent, that await ACKs. */
	struct list_head unconnected, lingering, unconfirmed;
	/* Closed sockets are freed only when no event can point to them. */
	struct list_head strangers, closed;
	uint32_t nr_strangers;
	/* The second is for rails, which keep to the interface. */
	struct tcp_door doors[2];
	struct tcp_socket *timer;
	/* When handshakes and silent hosts are next looked at, and what the timer is set to. */
	uint64_t handshakes_at, silence_at, timer_at;
};

extern const struct shunt_services *services;

static inline struct tcp_qp *to_tcp_qp(struct shunt_hca_qp *base)
{
	return container_of(base, struct tcp_qp, base);
}

static inline void tcp_activate(struct tcp_qp *qp)
{
	if (list_empty(&qp->active))
		list_add_tail(&qp->active, &qp->worker->active);
}

static inline void tcp_tell(struct tcp_qp *qp)
{
	qp->has_news = true;
	tcp_activate(qp);
}

/* Whether the peer's kernel may be holding frames until we acknowledge those that came. */
static inline bool tcp_owes_ack(const struct tcp_qp *qp)
{
	return qp->rx.peer_in_burst && qp->rx.is_unacknowledged;
}

/* socket.c */

/* Takes `fd`, which may be an error, and watches it. */
int tcp_socket_open(struct shunt_hca_worker *worker, int fd, uint32_t events,
		    void (*ready)(struct tcp_socket *socket, uint32_t events),
		    struct tcp_socket **opened);
void tcp_socket_watch(struct tcp_socket *socket, uint32_t events);
void tcp_socket_close(struct tcp_socket *socket);
void tcp_sockets_close(struct list_head *sockets);
void tcp_sockets_free_closed(struct shunt_hca_worker *worker);
void tcp_socket_set(const struct tcp_socket *socket, int option, int value);
/* Returns 0 once `heard` is whole, -EAGAIN until then, or the reason to close the socket. */
int tcp_socket_hear(struct tcp_socket *socket);

/* worker.c */

int tcp_worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created);
void tcp_worker_destroy(struct shunt_hca_worker *worker);
int tcp_worker_fd(struct shunt_hca_worker *worker);
void tcp_service(struct shunt_hca_worker *worker);
int tcp_poll(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max);
int tcp_arm(struct shunt_hca_worker *worker);
/* These two keep track of the favourite. */
void tcp_note_input(struct tcp_qp *qp);
void tcp_forget_input(struct tcp_qp *qp);
int tcp_timer_create(struct shunt_hca_worker *worker);
/* After a change to `handshakes_at` or `silence_at`, or to the lists that they serve. */
void tcp_timer_update(struct shunt_hca_worker *worker);
/* TCP_BUFFER_BYTES, or NULL. */
char *tcp_buffer_get(struct shunt_hca_worker *worker);
void tcp_buffer_put(struct shunt_hca_worker *worker, char **data);

/* listener.c */

int tcp_listen(struct shunt_hca_worker *worker, bool for_rails);
/* Takes in every greeting that has come so far. */
void tcp_hear_strangers(struct shunt_hca_worker *worker);
void tcp_expire_strangers(struct shunt_hca_worker *worker, uint64_t now);

/* connect.c */

int tcp_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address);
/* Takes a socket on which a greeting has been heard; false if that is for none of our QPs. */
bool tcp_adopt_greeted(struct tcp_socket *socket);
/* Has the timer look at the handshakes in a while. */
void tcp_expect_handshakes(struct shunt_hca_worker *worker);
void tcp_check_handshakes(struct shunt_hca_worker *worker, uint64_t now);

/* qp.c */

int tcp_qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		  struct shunt_hca_qp **created);
int tcp_rail_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		    struct shunt_hca_qp **created);
int64_t tcp_qp_silence(struct shunt_hca_qp *base);
void tcp_qp_abort(struct shunt_hca_qp *base);
void tcp_qp_destroy(struct shunt_hca_qp *base);
void tcp_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address);
int tcp_qp_abandoned(struct shunt_hca_qp *base);
int tcp_qp_has_unsent(struct shunt_hca_qp *base);
void tcp_qp_start(struct tcp_qp *qp, struct tcp_socket *socket);
/* Closes its sockets, fails its reads, and sets its status. */
void tcp_qp_end(struct tcp_qp *qp, int error);
/* Has the timer see to it that the peer's host acknowledges what was just sent. */
void tcp_expect_ack(struct tcp_qp *qp);
void tcp_check_silence(struct shunt_hca_worker *worker, uint64_t now);
void tcp_finish_lingering(struct shunt_hca_worker *worker);

/* send.c */

void *tcp_reserve(struct shunt_hca_qp *base, uint32_t length);
void tcp_commit(struct shunt_hca_qp *base, uint32_t length);
uint32_t tcp_commit_with_tail(struct shunt_hca_qp *base, uint32_t length, const void *tail,
			      uint32_t tail_length);
void tcp_gather(struct shunt_hca_qp *base, int on);
int tcp_read_start(struct shunt_hca_qp *base, struct shunt_read *read);
/* Poll's turn for a connected QP. True if it needs another. */
bool tcp_transmit(struct tcp_qp *qp);
void tcp_end_burst(struct tcp_qp *qp);
/* The socket has become writable, or has failed. */
void tcp_unblock(struct tcp_qp *qp);
void tcp_stop_sending(struct tcp_qp *qp);

/* receive.c */

const void *tcp_peek(struct shunt_hca_qp *base, uint32_t *length);
void tcp_release(struct shunt_hca_qp *base);
int tcp_take_tail(struct shunt_hca_qp *base, void *to, uint32_t length);
void tcp_read_cancel(struct shunt_hca_qp *base, struct shunt_read *read);
/* Poll's turn for a connected QP, which it may end. True if a message or a tail waits. */
bool tcp_receive(struct tcp_qp *qp);
void tcp_acknowledge(struct tcp_qp *qp);
void tcp_fail_reads(struct tcp_qp *qp, int error);

/* keys.c */

int tcp_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created);
void tcp_pd_destroy(struct shunt_hca_pd *pd);
int tcp_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		    struct shunt_hca_mr **created);
void tcp_mr_deregister(struct shunt_hca_mr *base);
/* The range's registration, which stays until tcp_range_unlock(), or NULL. `pd` may be NULL. */
struct tcp_mr *tcp_range_lock(struct shunt_hca_pd *pd, const struct tcp_range *range,
			      uint32_t access);
void tcp_range_unlock(struct tcp_mr *mr);

#endif
