// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: the send queue, from posting a request to completing it. */
#include <stdlib.h>

#include "hca/common/soft.h"

#define KNOWN_SEND_FLAGS \
	(SHUNT_SEND_SIGNALED | SHUNT_SEND_INLINE | SHUNT_SEND_FENCE | SHUNT_SEND_MORE)

enum step {
	STEP_MOVED,
	STEP_NO_ROOM,
	/* Only a message from the peer can change anything. */
	STEP_WAITS,
};

int soft_requester_init(struct soft_requester *requester, const struct shunt_hca_qp_attr *attr)
{
	uint64_t tail = max_u64(attr->max_send_sge * sizeof(struct shunt_sge), attr->max_inline);
	uint32_t capacity = soft_ring_capacity(attr->send_depth);

	requester->stride = align_up(sizeof(struct soft_send) + tail, CACHE_LINE);
	requester->ring = aligned_alloc(CACHE_LINE, (size_t)capacity * requester->stride);
	if (!requester->ring)
		return fail(-ENOMEM, "no memory for a send queue of depth %u", attr->send_depth);
	requester->mask = capacity - 1;
	requester->room = requester->depth = attr->send_depth;
	requester->max_sge = attr->max_send_sge;
	requester->max_inline = attr->max_inline;
	requester->forced_flags = attr->flags & SHUNT_QP_SIGNAL_ALL ? SHUNT_SEND_SIGNALED : 0;
	return 0;
}

static __force_inline struct soft_send *send_at(const struct soft_requester *requester,
						uint32_t index)
{
	return (struct soft_send *)(requester->ring +
				    (size_t)(index & requester->mask) * requester->stride);
}

static __force_inline void complete_oldest(struct soft_qp *qp, enum shunt_wc_status status)
{
	struct soft_requester *requester = &qp->requester;
	const struct soft_send *send = send_at(requester, requester->oldest++);
	struct shunt_wc wc = {
		.id = send->id,
		.length = send->length,
		.qp_user = qp->user,
		.status = status,
		.opcode = send->opcode,
	};

	requester->silent++;
	if (!status && !(send->flags & SHUNT_SEND_SIGNALED))
		return;
	soft_cq_push(qp->send_cq, (struct soft_cqe){ wc, qp, &requester->room, requester->silent });
	requester->silent = 0;
}

void soft_requester_flush(struct soft_qp *qp)
{
	struct soft_requester *requester = &qp->requester;

	while (requester->oldest != requester->end) {
		complete_oldest(qp, requester->blame);
		requester->blame = SHUNT_WC_FLUSHED;
	}
	requester->next = requester->end;
}

void soft_requester_finished(struct soft_qp *qp, uint32_t finished)
{
	struct soft_requester *requester = &qp->requester;

	if (unlikely(finished - requester->finished > requester->next - requester->oldest)) {
		soft_qp_protocol_error(qp, "it acknowledged more than was sent");
		return;
	}
	for (; requester->finished != finished; requester->finished++) {
		if (unlikely(soft_has_response(send_at(requester, requester->oldest)->opcode))) {
			soft_qp_protocol_error(qp, "it acknowledged a read without its data");
			return;
		}
		complete_oldest(qp, SHUNT_WC_SUCCESS);
	}
}

static __cold void break_on_local_key(struct soft_qp *qp)
{
	const struct soft_send *send = send_at(&qp->requester, qp->requester.oldest);

	soft_qp_break(qp, -EACCES, SHUNT_WC_LOCAL_PROTECTION,
		      "a scatter entry of request %llu has a wrong key, range or right",
		      (unsigned long long)send->id);
}

static void finish_read_if_whole(struct soft_qp *qp, const struct soft_send *send)
{
	struct soft_requester *requester = &qp->requester;

	if (requester->reading.done < send->length)
		return;
	requester->reading = (struct soft_cursor){ 0 };
	requester->reads_out--;
	requester->finished++;
	qp->tail_of = WIRE_NONE;
	complete_oldest(qp, SHUNT_WC_SUCCESS);
}

void soft_requester_response(struct soft_qp *qp, const char *data, uint32_t length)
{
	struct soft_requester *requester = &qp->requester;
	const struct soft_send *send = send_at(requester, requester->oldest);

	if (!requester->reads_out || !soft_has_response(send->opcode) ||
	    length > send->length - requester->reading.done) {
		soft_qp_protocol_error(qp, "it sent data that no read asked for");
		return;
	}
	if (!soft_scatter(qp->pd, send->sges, &requester->reading, data, length, send->length)) {
		break_on_local_key(qp);
		return;
	}
	finish_read_if_whole(qp, send);
}

/* The tail's message has been checked, and has left the oldest read unfinished. */
int soft_requester_tail(struct soft_qp *qp)
{
	struct soft_requester *requester = &qp->requester;
	const struct soft_send *send = send_at(requester, requester->oldest);
	int got = soft_scatter_tail(qp, qp->pd, send->sges, &requester->reading,
				    send->length - requester->reading.done);

	if (got == -EACCES)
		break_on_local_key(qp);
	else
		finish_read_if_whole(qp, send);
	return got;
}

static __cold void break_on_refusal(struct soft_qp *qp, unsigned int status)
{
	if (status == SHUNT_WC_REMOTE_ACCESS)
		soft_qp_break(qp, -EREMOTEIO, status,
			      "the peer refused a request's remote key, range or right");
	else if (status == SHUNT_WC_REMOTE_INVALID_REQUEST)
		soft_qp_break(qp, -EREMOTEIO, status,
			      "a send was longer than the peer's receive, or an atomic misaligned");
	else if (status == SHUNT_WC_REMOTE_OPERATION)
		soft_qp_break(qp, -EREMOTEIO, status, "the peer could not use its own buffer");
	else
		soft_qp_protocol_error(qp, "it refused a request with an unknown status");
}

void soft_requester_notice(struct soft_qp *qp, struct wire_header header)
{
	struct soft_requester *requester = &qp->requester;

	if (header.type == WIRE_REFUSE) {
		break_on_refusal(qp, header.code);
	} else if (header.type != WIRE_WAIT && header.type != WIRE_RESUME) {
		soft_qp_protocol_error(qp, "a message has an unknown type");
	} else {
		requester->paused = header.type == WIRE_WAIT;
		requester->next = requester->oldest;
		requester->restart = WIRE_RESTART;
		requester->reads_out = 0;
		requester->sending = requester->reading = (struct soft_cursor){ 0 };
	}
}

/* For a request that may go on, or fail, only after all before it have completed. */
static enum step await_earlier(struct soft_qp *qp)
{
	struct soft_requester *requester = &qp->requester;

	if (!requester->asked)
		requester->asked = soft_qp_say(qp, WIRE_ACK, WIRE_ASK, 0);
	return requester->asked ? STEP_WAITS : STEP_NO_ROOM;
}

static __cold enum step fail_gather(struct soft_qp *qp)
{
	if (qp->requester.oldest != qp->requester.next)
		return await_earlier(qp);
	break_on_local_key(qp);
	return STEP_WAITS;
}

/* Moves the cursor only on success, as the failure is found anew once earlier requests are done. */
static __force_inline bool gather(struct soft_qp *qp, const struct soft_send *send, char *to,
				  uint32_t length)
{
	struct soft_cursor cursor = qp->requester.sending;

	if (send->flags & SHUNT_SEND_INLINE) {
		copy_bytes(to, send->sges, length);
		return true;
	}
	for (uint32_t step; length; length -= step, to += step) {
		char *from;

		step = length;
		if (!soft_cursor_step(qp->pd, send->sges, &cursor, 0, &from, &step))
			return false;
		copy_bytes(to, from, step);
	}
	qp->requester.sending = cursor;
	return true;
}

/* The flags of a request's first message. */
static __force_inline uint8_t start_request(struct soft_requester *requester,
					    const struct soft_send *send)
{
	uint8_t flags = requester->restart;

	requester->restart = 0;
	requester->asked = false;
	return send->flags & SHUNT_SEND_SIGNALED ? flags | WIRE_ASK : flags;
}

static __force_inline void end_request(struct soft_requester *requester,
				       const struct soft_send *send)
{
	requester->sending = (struct soft_cursor){ 0 };
	requester->asked = send->flags & SHUNT_SEND_SIGNALED;
	requester->next++;
}

static __force_inline void write_request(struct soft_qp *qp, const struct soft_send *send,
					 uint8_t flags, void *message)
{
	*(struct wire_request *)message = (struct wire_request){
		.header = soft_header(qp, WIRE_REQUEST, flags, send->opcode),
		.length = send->length,
		.remote = send->remote,
		.rkey = send->rkey,
		.imm = send->imm,
	};
}

/* Sends the next message of a request that carries `total` bytes. */
static __force_inline enum step send_data(struct soft_qp *qp, const struct soft_send *send,
					  uint64_t total)
{
	struct soft_requester *requester = &qp->requester;
	uint64_t done = requester->sending.done;
	uint32_t length = min_u64(total - done, soft_fragment_bytes(qp, total));
	bool is_last = done + length == total;
	bool is_short = send->opcode == SHUNT_WR_SEND && length == total;
	uint32_t front =
		done || is_short ? sizeof(struct wire_header) : sizeof(struct wire_request);
	char *message = qp->device->ops.reserve(qp->link, front + length);

	if (unlikely(!message))
		return STEP_NO_ROOM;
	if (unlikely(!gather(qp, send, message + front, length)))
		return fail_gather(qp);
	if (is_short)
		*(struct wire_header *)message =
			soft_header(qp, WIRE_SHORT_SEND, start_request(requester, send), 0);
	else if (done)
		*(struct wire_header *)message = soft_header(qp, WIRE_MORE, 0, 0);
	else
		write_request(qp, send, start_request(requester, send), message);
	qp->device->ops.commit(qp->link, front + length);
	if (likely(is_last))
		end_request(requester, send);
	return STEP_MOVED;
}

/* Likewise, with the data in the message's tail. Adds its length to `bytes`. */
static __noinline enum step send_tail(struct soft_qp *qp, const struct soft_send *send,
				      uint64_t *bytes)
{
	struct soft_requester *requester = &qp->requester;
	struct soft_cursor ahead = requester->sending;
	uint32_t front = ahead.done ? sizeof(struct wire_header) : sizeof(struct wire_request);
	uint32_t length = SOFT_TURN_BYTES;
	char *message, *from;

	if (!soft_cursor_step(qp->pd, send->sges, &ahead, 0, &from, &length))
		return fail_gather(qp);
	message = qp->device->ops.reserve(qp->link, front);
	if (!message)
		return STEP_NO_ROOM;
	if (requester->sending.done)
		*(struct wire_header *)message = soft_header(qp, WIRE_MORE, WIRE_TAIL, 0);
	else
		write_request(qp, send, start_request(requester, send) | WIRE_TAIL, message);
	length = qp->device->ops.commit_with_tail(qp->link, front, from, length);
	soft_cursor_step(qp->pd, send->sges, &requester->sending, 0, &from, &length);
	*bytes += length;
	if (requester->sending.done == send->length)
		end_request(requester, send);
	return STEP_MOVED;
}

/* Sends a read or an atomic. Its response will be all the acknowledgement that it needs. */
static enum step send_question(struct soft_qp *qp, const struct soft_send *send)
{
	uint32_t operands = send->opcode == SHUNT_WR_READ ? 0 : sizeof(send->atomic);
	struct soft_requester *requester = &qp->requester;
	struct wire_request *message;

	if (requester->reads_out == WIRE_MAX_READS)
		return STEP_WAITS;
	message = qp->device->ops.reserve(qp->link, sizeof(*message) + operands);
	if (!message)
		return STEP_NO_ROOM;
	write_request(qp, send, start_request(requester, send) & ~WIRE_ASK, message);
	if (operands)
		memcpy(message + 1, &send->atomic, sizeof(send->atomic));
	qp->device->ops.commit(qp->link, sizeof(*message) + operands);
	requester->reads_out++;
	end_request(requester, send);
	return STEP_MOVED;
}

static __cold void break_on_copy(struct soft_qp *qp, int error)
{
	if (error == -EACCES)
		break_on_refusal(qp, SHUNT_WC_REMOTE_ACCESS);
	else if (error == -EINVAL)
		break_on_refusal(qp, SHUNT_WC_REMOTE_INVALID_REQUEST);
	else if (error == -ECONNRESET)
		soft_qp_break(qp, error, SHUNT_WC_PEER_GONE, SOFT_PEER_GONE_TEXT);
	else
		soft_qp_break(qp, error,
			      error == -EFAULT ? SHUNT_WC_REMOTE_OPERATION : SHUNT_WC_GENERAL,
			      "the device could not copy: %s", shunt_last_error());
}

/* Has the plug-in do the oldest request's copy, or breaks the QP. */
static void copy_keyed(struct soft_qp *qp, struct soft_send *send)
{
	static const uint8_t opcodes[] = {
		[SHUNT_WR_WRITE] = SHUNT_COPY_WRITE,
		[SHUNT_WR_WRITE_IMM] = SHUNT_COPY_WRITE,
		[SHUNT_WR_READ] = SHUNT_COPY_READ,
		[SHUNT_WR_FETCH_ADD] = SHUNT_COPY_FETCH_ADD,
		[SHUNT_WR_COMPARE_SWAP] = SHUNT_COPY_COMPARE_SWAP,
	};
	uint32_t access = soft_has_response(send->opcode) ? SHUNT_ACCESS_LOCAL_WRITE : 0;
	struct shunt_copy_piece pieces[SOFT_MAX_SGE];
	struct shunt_copy copy = {
		.opcode = opcodes[send->opcode],
		.pieces = pieces,
		.remote = send->remote,
		.rkey = send->rkey,
		.operand = send->atomic.operand,
		.compare = send->atomic.compare,
	};
	int error;

	if (send->flags & SHUNT_SEND_INLINE)
		pieces[copy.nr_pieces++] = (struct shunt_copy_piece){ send->sges, send->length };
	for (const struct shunt_sge *sge = send->sges; sge < send->sges + send->nr_sges; sge++) {
		if (!soft_sge_allowed(qp->pd, sge, access)) {
			break_on_local_key(qp);
			return;
		}
		pieces[copy.nr_pieces++] = (struct shunt_copy_piece){ sge->address, sge->length };
	}
	/* With no bytes there is no key to check, but there must still be a peer. */
	if (send->length)
		error = qp->device->ops.copy(qp->link, &copy);
	else
		error = qp->device->ops.qp_abandoned(qp->link) ? -ECONNRESET : 0;
	if (error)
		break_on_copy(qp, error);
	send->copied = true;
}

/* A keyed copy bypasses the stream of messages, so it waits for that to drain. */
static __noinline enum step send_keyed(struct soft_qp *qp, struct soft_send *send)
{
	struct soft_requester *requester = &qp->requester;

	if (!send->copied) {
		if (requester->oldest != requester->next)
			return await_earlier(qp);
		copy_keyed(qp, send);
		if (qp->broken)
			return STEP_WAITS;
	}
	if (send->opcode == SHUNT_WR_WRITE_IMM)
		return send_data(qp, send, 0);
	requester->next++;
	complete_oldest(qp, SHUNT_WC_SUCCESS);
	return STEP_MOVED;
}

bool soft_requester_transmit(struct soft_qp *qp)
{
	struct soft_requester *requester = &qp->requester;
	uint64_t bytes = 0;

	if (unlikely(requester->paused))
		return true;
	do {
		struct soft_send *send = send_at(requester, requester->next);
		enum step step;

		if (unlikely(bytes >= SOFT_TURN_BYTES)) {
			qp->device->unfinished = true;
			return false;
		}
		if (unlikely(send->flags & SHUNT_SEND_FENCE) && requester->reads_out)
			return true;
		if (send->opcode > SHUNT_WR_SEND_IMM && qp->device->keyed) {
			/* The copy needs nobody else, so it never waits for another turn. */
			step = send_keyed(qp, send);
		} else if (soft_has_response(send->opcode)) {
			step = send_question(qp, send);
		} else if (soft_uses_tails(qp, send->length)) {
			step = send_tail(qp, send, &bytes);
		} else {
			step = send_data(qp, send, send->length);
			bytes += min_u64(send->length, soft_fragment_bytes(qp, send->length));
		}
		if (unlikely(step != STEP_MOVED))
			return step == STEP_WAITS;
	} while (requester->next != requester->end);
	return true;
}

static __cold int fail_request(const struct soft_requester *requester,
			       const struct shunt_send_wr *wr)
{
	if (wr->opcode > SHUNT_WR_COMPARE_SWAP)
		return fail(-EINVAL, "%u is not the opcode of a send request", wr->opcode);
	if (wr->flags & ~KNOWN_SEND_FLAGS)
		return fail(-EINVAL, "the request has the unknown flags %#x",
			    wr->flags & ~KNOWN_SEND_FLAGS);
	if (wr->nr_sges > requester->max_sge)
		return fail(-EINVAL, "the request has %u scatter entries, and max_send_sge is %u",
			    wr->nr_sges, requester->max_sge);
	if (wr->nr_sges && !wr->sges)
		return fail(-EINVAL, "the request's scatter list is NULL");
	return fail(-EAGAIN,
		    "the send queue holds its depth of %u; poll its CQ, and signal some requests",
		    requester->depth);
}

static __force_inline int copy_inline(const struct soft_requester *requester,
				      struct soft_send *send, const struct shunt_send_wr *wr)
{
	uint64_t length = 0;

	if (unlikely(soft_has_response(wr->opcode)))
		return fail(-EINVAL, "only sends and writes can be inline");
	for (const struct shunt_sge *sge = wr->sges; sge != wr->sges + wr->nr_sges; sge++) {
		if (unlikely(sge->length > requester->max_inline - length))
			return fail(-EMSGSIZE,
				    "the inline data is longer than max_inline, %u bytes",
				    requester->max_inline);
		copy_bytes((char *)send->sges + length, sge->address, sge->length);
		length += sge->length;
	}
	send->length = length;
	send->nr_sges = 0;
	return 0;
}

static __force_inline int copy_list(struct soft_send *send, const struct shunt_send_wr *wr)
{
	send->length = soft_sges_copy(send->sges, wr->sges, wr->nr_sges, &send->nr_sges);
	if (unlikely(send->length > SOFT_MAX_MESSAGE))
		return fail(-EMSGSIZE, "the request is longer than the device's limit, %llu bytes",
			    SOFT_MAX_MESSAGE);
	if (wr->opcode > SHUNT_WR_READ && (send->nr_sges != 1 || send->length != sizeof(uint64_t)))
		return fail(-EINVAL, "an atomic needs one scatter entry of 8 bytes");
	return 0;
}

static __force_inline int enqueue(struct soft_requester *requester, const struct shunt_send_wr *wr)
{
	struct soft_send *send = send_at(requester, requester->end);
	int error;

	if (unlikely(!requester->room || wr->opcode > SHUNT_WR_COMPARE_SWAP ||
		     (wr->flags & ~KNOWN_SEND_FLAGS) || wr->nr_sges > requester->max_sge ||
		     (wr->nr_sges && !wr->sges)))
		return fail_request(requester, wr);
	error = wr->flags & SHUNT_SEND_INLINE ? copy_inline(requester, send, wr) :
						copy_list(send, wr);
	if (unlikely(error))
		return error;
	send->id = wr->id;
	send->remote = wr->remote;
	send->rkey = wr->rkey;
	send->atomic = (struct wire_atomic){ wr->operand, wr->compare };
	send->imm = wr->imm;
	send->opcode = wr->opcode;
	send->flags = wr->flags | requester->forced_flags;
	send->copied = false;
	requester->room--;
	requester->end++;
	return 0;
}

/* SHUNT_SEND_MORE is worth waiting for only on a device that gathers. */
int soft_post_send(struct shunt_hca_work_qp *handle, const struct shunt_send_wr *wr,
		   const struct shunt_send_wr **bad)
{
	struct soft_qp *qp = (struct soft_qp *)handle;
	uint32_t flags = 0;
	int error = 0;

	for (; wr; wr = wr->next) {
		flags = wr->flags;
		error = enqueue(&qp->requester, wr);
		if (unlikely(error)) {
			*bad = wr;
			break;
		}
	}
	if (unlikely(qp->broken))
		soft_requester_flush(qp);
	else if (unlikely(flags & SHUNT_SEND_MORE) && qp->device->ops.gather && !error &&
		 !qp->status)
		soft_qp_schedule(qp);
	else
		soft_qp_transmit(qp);
	soft_device_settle(qp->device);
	return error;
}
