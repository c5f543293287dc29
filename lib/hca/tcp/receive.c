// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a tcp QP receives: messages, the peer's requests to read, and the bytes of our reads. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "hca/tcp/tcp.h"
#include "util/copy.h"

/* What is taken beyond the current frame while bytes that have a place may follow. */
#define LOOK_AHEAD_BYTES 512
#define LEAN_FILLS 2
/* Bounds the time that one QP can take from a call. */
#define MAX_FILLS 4
/* For TCP_QUICKACK: an even value sends the ACK that is due, and goes on delaying later ones. */
#define ACK_ONCE 2
/*
 * Each ACK costs the sender of a burst a packet. So the next waits for this share of the time that
 * the burst has lasted, up to a limit, unless we are about to sleep.
 */
#define ACK_PAUSE_SHARE 4
#define LONGEST_ACK_PAUSE_NS (400 * NS_PER_US)

static uint32_t buffered(const struct tcp_receiver *rx)
{
	return rx->buffer.end - rx->buffer.start;
}

static const struct tcp_frame *first_frame(const struct tcp_receiver *rx)
{
	return (const struct tcp_frame *)(rx->buffer.data + rx->buffer.start);
}

static struct tcp_pending_read *oldest_read(struct tcp_receiver *rx)
{
	return &rx->reads[rx->first_read % TCP_MAX_READS];
}

static void end_read(struct tcp_qp *qp, struct tcp_pending_read *pending, int status)
{
	if (!pending->read)
		return;
	pending->read->status = status;
	pending->read = NULL;
	tcp_tell(qp);
}

static void retire_read(struct tcp_qp *qp, int status)
{
	struct tcp_receiver *rx = &qp->rx;

	end_read(qp, oldest_read(rx), status);
	qp->worker->room_has_returned |= rx->nr_reads == TCP_MAX_READS;
	rx->first_read++;
	rx->nr_reads--;
}

void tcp_fail_reads(struct tcp_qp *qp, int error)
{
	while (qp->rx.nr_reads)
		retire_read(qp, error);
}

void tcp_read_cancel(struct shunt_hca_qp *base, struct shunt_read *read)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	for (int i = 0; i < TCP_MAX_READS; i++)
		if (qp->rx.reads[i].read == read)
			end_read(qp, &qp->rx.reads[i], -ECANCELED);
}

/* Where the oldest read's next bytes go, until tcp_range_unlock(); NULL if they are dropped. */
static char *lock_destination(struct tcp_qp *qp, struct tcp_mr **mr)
{
	struct tcp_pending_read *pending = oldest_read(&qp->rx);
	struct shunt_read *read = pending->read;
	char *to;

	if (!read)
		return NULL;
	to = (char *)read->local + (read->length - pending->left);
	*mr = tcp_range_lock(qp->pd,
			     &(struct tcp_range){ read->lkey, (uintptr_t)to, pending->left },
			     SHUNT_ACCESS_LOCAL_WRITE);
	if (*mr)
		return to;
	end_read(qp, pending, -EACCES);
	return NULL;
}

static void count_data(struct tcp_qp *qp, uint32_t bytes)
{
	struct tcp_pending_read *pending = oldest_read(&qp->rx);

	qp->rx.data_left -= bytes;
	pending->left -= bytes;
	if (!pending->left)
		retire_read(qp, 0);
}

/* The kernel would store whatever has come, so such a read's bytes pass through the buffer. */
static bool wants_whole_words(struct tcp_receiver *rx)
{
	const struct shunt_read *read = oldest_read(rx)->read;

	return read && read->whole_words;
}

/* Takes what the buffer holds of the data frame that is under way. */
static void take_data(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;
	uint32_t bytes = min_u64(rx->data_left, buffered(rx));

	if (bytes) {
		struct tcp_mr *mr;
		char *to = lock_destination(qp, &mr);

		if (to && wants_whole_words(rx)) {
			if (bytes < rx->data_left)
				bytes -= bytes % sizeof(uint64_t);
			copy_whole_words(to, first_frame(rx), bytes);
		} else if (to) {
			memcpy(to, first_frame(rx), bytes);
		}
		if (to)
			tcp_range_unlock(mr);
		rx->buffer.start += bytes;
		count_data(qp, bytes);
	}
	if (rx->data_left)
		return;
	bytes = min_u64(rx->padding_left, buffered(rx));
	rx->buffer.start += bytes;
	rx->padding_left -= bytes;
}

static bool is_sound(struct tcp_qp *qp, const struct tcp_frame *frame)
{
	struct tcp_receiver *rx = &qp->rx;

	switch (frame->type) {
	case TCP_FRAME_MESSAGE:
		return frame->length <= TCP_MAX_MESSAGE;
	case TCP_FRAME_READ:
		return frame->length == sizeof(struct tcp_range) &&
		       qp->tx.nr_responses < TCP_MAX_READS;
	case TCP_FRAME_DATA:
		return rx->nr_reads && frame->length <= oldest_read(rx)->left;
	case TCP_FRAME_REFUSAL:
		return rx->nr_reads && !frame->length;
	case TCP_FRAME_TAIL:
		/* A stream of empty ones would keep peek from ever returning. */
		return frame->length && frame->length <= INT32_MAX;
	default:
		return false;
	}
}

/* Handles a frame that is no message. A data or tail frame need not be whole. */
static void take_frame(struct tcp_qp *qp, const struct tcp_frame *frame)
{
	struct tcp_receiver *rx = &qp->rx;
	struct tcp_sender *tx = &qp->tx;

	rx->buffer.start += sizeof(*frame);
	if (frame->type == TCP_FRAME_DATA) {
		rx->data_left = frame->length;
		rx->padding_left = -frame->length % sizeof(uint64_t);
		count_data(qp, 0);
	} else if (frame->type == TCP_FRAME_TAIL) {
		rx->tail_left = frame->length;
		rx->padding_left = -frame->length % sizeof(uint64_t);
		rx->lean_fills = LEAN_FILLS;
	} else if (frame->type == TCP_FRAME_REFUSAL) {
		retire_read(qp, -EACCES);
	} else {
		rx->buffer.start += frame->length;
		if (!tx->is_dead)
			tx->responses[(tx->first_response + tx->nr_responses++) % TCP_MAX_READS] =
				*(const struct tcp_range *)(frame + 1);
		tcp_activate(qp);
	}
}

/* Works through the buffer, up to a tail. True if it now begins with a whole message. */
static bool parse(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;

	for (;;) {
		const struct tcp_frame *frame;

		if (unlikely(rx->tail_left))
			return false;
		if (unlikely(rx->data_left || rx->padding_left))
			take_data(qp);
		if (buffered(rx) < sizeof(*frame))
			return false;
		frame = first_frame(rx);
		if (unlikely(!is_sound(qp, frame))) {
			services->log(
				SHUNT_LOG_WARN,
				"a tcp peer broke the protocol with a frame of type %u and %u bytes",
				frame->type, frame->length);
			tcp_qp_end(qp, -EPROTO);
			return false;
		}
		rx->peer_in_burst = frame->flags & TCP_FRAME_IN_BURST;
		if (!rx->peer_in_burst)
			rx->burst_began_at = 0;
		if (frame->type != TCP_FRAME_DATA && frame->type != TCP_FRAME_TAIL &&
		    buffered(rx) < tcp_frame_bytes(frame->length))
			return false;
		if (likely(frame->type == TCP_FRAME_MESSAGE))
			return true;
		take_frame(qp, frame);
	}
}

static __cold void input_ended(struct tcp_qp *qp, int error)
{
	char text[SHUNT_IP_TEXT_BYTES];

	if (error && error != ECONNRESET && error != EPIPE)
		services->log(SHUNT_LOG_INFO, "the connection to %s has broken: %s%s",
			      services->inet->format(&qp->remote.ips[0], text), strerror(error),
			      error == ETIMEDOUT ? " (SHUNT_PEER_TIMEOUT)" : "");
	if (qp->fell_silent || error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
		tcp_qp_end(qp, -EHOSTUNREACH);
	else
		tcp_qp_end(qp, error == EFAULT || error == ENOMEM ? -error : -ECONNRESET);
}

/* Leaves space for a whole frame, at a place that keeps messages aligned. */
static bool prepare_buffer(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;
	struct tcp_buffer *buffer = &rx->buffer;
	uint32_t held = buffered(rx);

	if (!held) {
		buffer->start = buffer->end = -rx->padding_left % sizeof(uint64_t);
	} else if (buffer->start > TCP_BUFFER_BYTES / 2) {
		memmove(buffer->data, first_frame(rx), held);
		*buffer = (struct tcp_buffer){ buffer->data, 0, held };
	}
	if (!buffer->data)
		buffer->data = tcp_buffer_get(qp->worker);
	if (unlikely(!buffer->data))
		input_ended(qp, ENOMEM);
	return buffer->data;
}

static uint32_t bytes_to_buffer(const struct tcp_receiver *rx)
{
	uint32_t space = TCP_BUFFER_BYTES - rx->buffer.end, missing = 0;

	if (!rx->nr_reads && !rx->lean_fills)
		return space;
	if (buffered(rx) >= sizeof(struct tcp_frame))
		missing = tcp_frame_bytes(first_frame(rx)->length) - buffered(rx);
	return min_u64(space, missing + LOOK_AHEAD_BYTES);
}

/* Receives once: first into `direct`, and then into the buffer. Returns what the first has got. */
static size_t receive(struct tcp_qp *qp, struct iovec direct, uint32_t buffer_bytes)
{
	struct tcp_receiver *rx = &qp->rx;
	struct iovec parts[] = { direct, { rx->buffer.data + rx->buffer.end, buffer_bytes } };
	struct msghdr both = { .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) };
	ssize_t got = direct.iov_len ? recvmsg(qp->socket->fd, &both, 0) :
				       recv(qp->socket->fd, parts[1].iov_base, buffer_bytes, 0);
	size_t landed = min_u64(got, direct.iov_len);

	rx->is_readable = rx->is_ending || got == (ssize_t)(direct.iov_len + buffer_bytes);
	rx->just_drained = !rx->is_readable;
	if (got <= 0) {
		if (!got || errno != EAGAIN)
			input_ended(qp, got ? errno : 0);
		return 0;
	}
	tcp_note_input(qp);
	rx->is_unacknowledged = true;
	rx->lean_fills -= !landed && rx->lean_fills;
	rx->buffer.end += got - landed;
	return landed;
}

/* A read's bytes go straight into its destination, and all else into the buffer. */
static void fill(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;
	struct iovec direct = {};
	struct tcp_mr *mr;

	if (unlikely(!prepare_buffer(qp)))
		return;
	if (likely(!rx->data_left)) {
		receive(qp, direct, bytes_to_buffer(rx));
	} else if (wants_whole_words(rx)) {
		if (!buffered(rx))
			rx->buffer.start = rx->buffer.end = -(rx->data_left + rx->padding_left) % 8;
		receive(qp, direct,
			min_u64(rx->data_left + LOOK_AHEAD_BYTES,
				TCP_BUFFER_BYTES - rx->buffer.end));
	} else if ((direct.iov_base = lock_destination(qp, &mr))) {
		size_t landed;

		direct.iov_len = rx->data_left;
		landed = receive(qp, direct, LOOK_AHEAD_BYTES);
		tcp_range_unlock(mr);
		if (landed)
			count_data(qp, landed);
	} else {
		rx->buffer.start = rx->buffer.end = -(rx->data_left + rx->padding_left) % 8;
		receive(qp, direct, TCP_BUFFER_BYTES - rx->buffer.end);
	}
}

void tcp_acknowledge(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;
	uint64_t now;

	if (!tcp_owes_ack(qp))
		return;
	now = clock_ns();
	rx->is_unacknowledged = false;
	/* A sender that paused without polling has begun another burst. */
	if (!rx->burst_began_at || now > rx->next_ack_at + 4 * LONGEST_ACK_PAUSE_NS)
		rx->burst_began_at = now;
	rx->next_ack_at =
		now + min_u64((now - rx->burst_began_at) / ACK_PAUSE_SHARE, LONGEST_ACK_PAUSE_NS);
	tcp_socket_set(qp->socket, TCP_QUICKACK, ACK_ONCE);
	/* If none was due, that has left the kernel acknowledging each packet. */
	tcp_socket_set(qp->socket, TCP_QUICKACK, 0);
}

static bool find_message(struct tcp_qp *qp, int max_fills)
{
	for (int i = 0; !parse(qp); i++) {
		if (!qp->rx.is_readable || qp->rx.tail_left || i == max_fills)
			return false;
		fill(qp);
	}
	return true;
}

bool tcp_receive(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;

	rx->just_drained = false;
	if (find_message(qp, MAX_FILLS) || (rx->tail_left && (buffered(rx) || rx->is_readable)))
		return true;
	if (tcp_owes_ack(qp) && !rx->is_readable &&
	    (!rx->burst_began_at || clock_ns() >= rx->next_ack_at))
		tcp_acknowledge(qp);
	if (!buffered(rx))
		tcp_buffer_put(qp->worker, &rx->buffer.data);
	return false;
}

/* With NULL, the bytes are dropped. Returns their number. */
static uint32_t move_tail(struct tcp_qp *qp, void *to, uint32_t length)
{
	struct tcp_receiver *rx = &qp->rx;

	length = min_u64(length, rx->tail_left);
	if (buffered(rx)) {
		length = min_u64(length, buffered(rx));
		if (to)
			memcpy(to, first_frame(rx), length);
		rx->buffer.start += length;
	} else if (!rx->is_readable || !prepare_buffer(qp)) {
		return 0;
	} else if (to) {
		length = receive(qp, (struct iovec){ to, length },
				 length == rx->tail_left ? LOOK_AHEAD_BYTES : 0);
	} else {
		length = min_u64(length, TCP_BUFFER_BYTES);
		length = receive(qp, (struct iovec){ rx->buffer.data, length }, 0);
	}
	rx->tail_left -= length;
	return length;
}

int tcp_take_tail(struct shunt_hca_qp *base, void *to, uint32_t length)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	if (find_message(qp, MAX_FILLS))
		return 0;
	return qp->rx.tail_left ? (int)move_tail(qp, to, length) ?: -EAGAIN : -EAGAIN;
}

/* Whoever drains a QP without polling must still find all that the socket holds. */
static __noinline bool peek_at_socket(struct tcp_qp *qp)
{
	struct tcp_receiver *rx = &qp->rx;

	if (rx->tail_left) {
		move_tail(qp, NULL, rx->tail_left);
		return parse(qp);
	}
	if (!qp->socket || rx->just_drained) {
		rx->just_drained = false;
		return false;
	}
	rx->is_readable = true;
	tcp_activate(qp);
	return find_message(qp, rx->nr_reads ? MAX_FILLS : INT_MAX);
}

const void *tcp_peek(struct shunt_hca_qp *base, uint32_t *length)
{
	struct tcp_qp *qp = to_tcp_qp(base);

	if (!parse(qp) && !peek_at_socket(qp))
		return NULL;
	*length = first_frame(&qp->rx)->length;
	return first_frame(&qp->rx) + 1;
}

void tcp_release(struct shunt_hca_qp *base)
{
	struct tcp_receiver *rx = &to_tcp_qp(base)->rx;

	rx->buffer.start += tcp_frame_bytes(first_frame(rx)->length);
}
