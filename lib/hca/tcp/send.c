// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What a tcp QP sends: messages, requests to read, and the bytes that the peer reads.
 *
 * A committed message must travel even if its sender never calls again. So each is handed to the
 * kernel at once, or when the caller stops gathering, and a reservation succeeds only if the kernel
 * has room for it.
 *
 * The costly part is the packet, not the call. In a burst, Nagle's algorithm is turned on, and the
 * kernel gathers frames until the packet before them is acknowledged. Those frames are marked, and
 * so is the one before them, which tells the receiver not to leave its ACK to a timer.
 */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "hca/tcp/tcp.h"

/* Frames in a row that make a burst. */
#define BURST_FRAMES 4
/* The kernel's own bookkeeping for a write, and for its packets, counts against its buffer. */
#define WRITE_OVERHEAD KIB
#define PACKET_OVERHEAD_SHARE 8
#define MAX_CHUNK MIB
#define MIN_CHUNK (4 * KIB)
/* The room that the bytes of reads leave for messages. */
#define MESSAGE_ROOM (12 * KIB)

static int64_t charge(uint64_t bytes)
{
	return bytes + bytes / PACKET_OVERHEAD_SHARE + WRITE_OVERHEAD;
}

static void set_blocked(struct tcp_qp *qp, bool is_blocked)
{
	qp->worker->nr_blocked += is_blocked - qp->tx.is_blocked;
	qp->tx.is_blocked = is_blocked;
	tcp_socket_watch(qp->socket, TCP_INPUT_EVENTS | (is_blocked ? EPOLLOUT : 0));
}

static void drop_leftover(struct tcp_sender *tx)
{
	free(tx->leftover.data);
	tx->leftover = (struct tcp_buffer){};
}

/* The status changes later, when the input has been read to its end. */
void tcp_stop_sending(struct tcp_qp *qp)
{
	qp->worker->room_has_returned |= qp->tx.is_blocked;
	set_blocked(qp, false);
	drop_leftover(&qp->tx);
	qp->tx.nr_responses = 0;
	qp->tx.is_dead = true;
}

static void break_stream(struct tcp_qp *qp)
{
	/* A socket tells its error only once. */
	qp->fell_silent |= errno == ETIMEDOUT || errno == EHOSTUNREACH;
	if (errno == ENOMEM || errno == ENOBUFS) {
		qp->lacked_memory = true;
		services->log(SHUNT_LOG_WARN, "a tcp QP cannot send: %m");
	}
	shutdown(qp->socket->fd, SHUT_RDWR);
	tcp_stop_sending(qp);
}

/*
 * Blocks the QP unless there is room for `bytes`, or the socket is as empty as EPOLLOUT would wait
 * for: with a third of its buffer free.
 */
static __noinline bool find_room(struct tcp_qp *qp, uint64_t bytes)
{
	uint32_t memory[SK_MEMINFO_VARS] = { [SK_MEMINFO_SNDBUF] = INT32_MAX };
	socklen_t length = sizeof(memory);
	int64_t queued;

	if (qp->tx.is_blocked)
		return false;
	getsockopt(qp->socket->fd, SOL_SOCKET, SO_MEMINFO, memory, &length);
	queued = memory[SK_MEMINFO_WMEM_QUEUED];
	qp->tx.room = memory[SK_MEMINFO_SNDBUF] - queued;
	if (qp->tx.room >= charge(bytes) || qp->tx.room >= queued / 2 || qp->tx.is_dead)
		return true;
	set_blocked(qp, true);
	return false;
}

static bool has_room(struct tcp_qp *qp, uint64_t bytes)
{
	return likely(qp->tx.room >= charge(bytes)) || find_room(qp, bytes);
}

static __cold void keep_leftover(struct tcp_qp *qp, const struct iovec *parts, int nr_parts,
				 size_t bytes, size_t sent)
{
	struct tcp_buffer *leftover = &qp->tx.leftover;

	leftover->data = malloc(bytes - sent);
	if (!leftover->data) {
		break_stream(qp);
		return;
	}
	for (const struct iovec *part = parts; part < parts + nr_parts; part++) {
		size_t skipped = min_u64(sent, part->iov_len);

		memcpy(leftover->data + leftover->end, (char *)part->iov_base + skipped,
		       part->iov_len - skipped);
		leftover->end += part->iov_len - skipped;
		sent -= skipped;
	}
	qp->tx.room = 0;
	set_blocked(qp, true);
}

static void write_frame(struct tcp_qp *qp, struct iovec *parts, int nr_parts, size_t bytes)
{
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = nr_parts };
	int fd = qp->socket->fd;
	ssize_t sent;

	if (unlikely(qp->tx.is_dead))
		return;
	sent = nr_parts == 1 ? send(fd, parts->iov_base, bytes, MSG_NOSIGNAL) :
			       sendmsg(fd, &message, MSG_NOSIGNAL);
	qp->tx.room -= charge(bytes);
	qp->worker->idle_polls = 0;
	if (unlikely(sent < 0 && errno != EAGAIN)) {
		break_stream(qp);
		return;
	}
	if (list_empty(&qp->unconfirmed))
		tcp_expect_ack(qp);
	if (unlikely(sent != (ssize_t)bytes))
		keep_leftover(qp, parts, nr_parts, bytes, sent < 0 ? 0 : sent);
}

void tcp_unblock(struct tcp_qp *qp)
{
	struct tcp_buffer *leftover = &qp->tx.leftover;

	if (leftover->data) {
		ssize_t sent = send(qp->socket->fd, leftover->data + leftover->start,
				    leftover->end - leftover->start, MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN)
			break_stream(qp);
		if (sent > 0)
			leftover->start += sent;
		if (leftover->start < leftover->end)
			return;
		drop_leftover(&qp->tx);
	}
	qp->worker->room_has_returned |= qp->tx.is_blocked;
	qp->worker->idle_polls = 0;
	set_blocked(qp, false);
}

static void begin_burst(struct tcp_qp *qp)
{
	int unsent = 1;

	/* The marked frame must be on its way, or nobody would hurry the ACK that frees it. */
	ioctl(qp->socket->fd, SIOCOUTQNSD, &unsent);
	if (unsent || qp->tx.leftover.data)
		return;
	tcp_socket_set(qp->socket, TCP_NODELAY, 0);
	qp->tx.nagles = true;
}

void tcp_end_burst(struct tcp_qp *qp)
{
	/* This also sends what the kernel has gathered. */
	if (qp->tx.nagles)
		tcp_socket_set(qp->socket, TCP_NODELAY, 1);
	qp->tx.nagles = false;
	qp->tx.streak = qp->tx.streak_at_poll = 0;
}

static bool next_write_is_in_burst(const struct tcp_sender *tx)
{
	return tx->streak + 1 >= BURST_FRAMES || tx->nagles;
}

/* The payload follows `frame`, with space for the padding. Returns the bytes of it all. */
static uint32_t seal_frame(const struct tcp_qp *qp, struct tcp_frame *frame, uint16_t type,
			   uint32_t length)
{
	uint32_t bytes = tcp_frame_bytes(length);

	*frame = (struct tcp_frame){ length, type,
				     next_write_is_in_burst(&qp->tx) ? TCP_FRAME_IN_BURST : 0 };
	memset((char *)(frame + 1) + length, 0, bytes - sizeof(*frame) - length);
	return bytes;
}

static void send_frames(struct tcp_qp *qp, void *frames, uint32_t bytes)
{
	bool in_burst = next_write_is_in_burst(&qp->tx);

	qp->tx.streak++;
	write_frame(qp, &(struct iovec){ frames, bytes }, 1, bytes);
	if (in_burst && !qp->tx.nagles)
		begin_burst(qp);
	tcp_activate(qp);
}

static void send_gathered(struct tcp_qp *qp)
{
	if (qp->tx.gathered)
		send_frames(qp, qp->tx.staging, qp->tx.gathered);
	qp->tx.gathered = 0;
}

void *tcp_reserve(struct shunt_hca_qp *base, uint32_t length)
{
	struct tcp_qp *qp = to_tcp_qp(base);
	struct tcp_sender *tx = &qp->tx;
	uint64_t together = tx->gathered + tcp_frame_bytes(length);

	if (base->status || length > TCP_MAX_MESSAGE)
		return NULL;
	/* Frames are gathered only while the kernel is sure to take them all. */
	if (together > TCP_BUFFER_BYTES || charge(together) > tx->room) {
		send_gathered(qp);
		if (!has_room(qp, tcp_frame_bytes(length)))
			return NULL;
	}
	if (!tx->staging)
		tx->staging = tcp_buffer_get(qp->worker);
	if (likely(tx->staging))
		return tx->staging + tx->gathered + sizeof(struct tcp_frame);
	break_stream(qp);
	return NULL;
}

static void add_message(struct tcp_qp *qp, uint32_t length)
{
	struct tcp_sender *tx = &qp->tx;

	tx->gathered += seal_frame(qp, (struct tcp_frame *)(tx->staging + tx->gathered),
				   TCP_FRAME_MESSAGE, length);
}

void tcp_commit(struct shunt_hca_qp *base, uint32_t length)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	add_message(qp, length);
	if (!qp->tx.is_gathering)
		tcp_gather(base, false);
}

void tcp_gather(struct shunt_hca_qp *base, int on)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	qp->tx.is_gathering = on;
	if (on)
		return;
	send_gathered(qp);
	tcp_buffer_put(qp->worker, &qp->tx.staging);
}

int tcp_read_start(struct shunt_hca_qp *base, struct shunt_read *read)
{
	struct tcp_qp *qp = to_tcp_qp(base);
	struct tcp_receiver *rx = &qp->rx;
	struct {
		struct tcp_frame frame;
		struct tcp_range range;
	} request = { .range = { read->rkey, read->remote, read->length } };

	if (base->status)
		return services->fail(-ECONNRESET, "the QP is not connected");
	if (rx->nr_reads == TCP_MAX_READS || !has_room(qp, sizeof(request)))
		return -EAGAIN;
	read->status = -EINPROGRESS;
	rx->reads[(rx->first_read + rx->nr_reads++) % TCP_MAX_READS] =
		(struct tcp_pending_read){ read, read->length };
	send_frames(qp, &request,
		    seal_frame(qp, &request.frame, TCP_FRAME_READ, sizeof(request.range)));
	return 0;
}

static bool has_room_for_bulk(struct tcp_qp *qp, uint64_t length)
{
	return has_room(qp, min_u64(length, MAX_CHUNK) + MESSAGE_ROOM);
}

/* Sends what is gathered, and a frame of as many of the bytes as fit. Returns their number. */
static uint32_t send_bulk(struct tcp_qp *qp, uint16_t type, const void *bytes, uint64_t length)
{
	static const uint64_t padding;
	struct tcp_sender *tx = &qp->tx;
	int64_t fits =
		tx->room - tx->room / PACKET_OVERHEAD_SHARE - (int64_t)MESSAGE_ROOM - tx->gathered;
	uint32_t chunk = fits < (int64_t)MIN_CHUNK ? MIN_CHUNK : min_u64(fits, MAX_CHUNK);
	/* Only the last frame may end inside a word. */
	struct tcp_frame frame = { min_u64(length, chunk - chunk % sizeof(padding)), type, 0 };
	struct iovec parts[] = { { tx->staging, tx->gathered },
				 { &frame, sizeof(frame) },
				 { (void *)bytes, frame.length },
				 { (void *)&padding, -frame.length % sizeof(padding) } };
	int first = !tx->gathered;

	tcp_end_burst(qp);
	write_frame(qp, parts + first, ARRAY_SIZE(parts) - first,
		    tx->gathered + tcp_frame_bytes(frame.length));
	tx->gathered = 0;
	return frame.length;
}

uint32_t tcp_commit_with_tail(struct shunt_hca_qp *base, uint32_t length, const void *tail,
			      uint32_t tail_length)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	add_message(qp, length);
	/* Only to learn how much there is: the reservation is a promise. */
	has_room_for_bulk(qp, tail_length);
	tail_length = send_bulk(qp, TCP_FRAME_TAIL, tail, tail_length);
	tcp_buffer_put(qp->worker, &qp->tx.staging);
	return tail_length;
}

/* Sends the next chunk of the peer's oldest read, straight from the registered memory. */
static void respond(struct tcp_qp *qp)
{
	struct tcp_sender *tx = &qp->tx;
	struct tcp_range *range = &tx->responses[tx->first_response % TCP_MAX_READS];
	struct tcp_mr *mr;

	if (!has_room_for_bulk(qp, range->length))
		return;
	mr = tcp_range_lock(qp->pd, range, SHUNT_ACCESS_REMOTE_READ);
	if (mr) {
		uint32_t sent = send_bulk(qp, TCP_FRAME_DATA, (void *)(uintptr_t)range->start,
					  range->length);

		tcp_range_unlock(mr);
		range->start += sent;
		range->length -= sent;
	} else {
		send_bulk(qp, TCP_FRAME_REFUSAL, "", 0);
		range->length = 0;
	}
	/* A socket that has failed has dropped them all. */
	if (!range->length && tx->nr_responses) {
		tx->first_response++;
		tx->nr_responses--;
	}
}

bool tcp_transmit(struct tcp_qp *qp)
{
	struct tcp_sender *tx = &qp->tx;

	if (tx->streak == tx->streak_at_poll)
		tcp_end_burst(qp);
	tx->streak_at_poll = tx->streak;
	if (tx->nr_responses)
		respond(qp);
	return tx->streak || (tx->nr_responses && !tx->is_blocked);
}
