// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: executing the peer's requests, any of which may be hostile. */
#include "hca/common/soft.h"

/* Breaks the QP over the request in hand; the peer's completion will have `status`. */
#define refuse(qp, status, error, ...)                                   \
	do {                                                             \
		soft_qp_break(qp, error, SHUNT_WC_FLUSHED, __VA_ARGS__); \
		(qp)->responder.notice = WIRE_REFUSE;                    \
		(qp)->responder.refusal = (status);                      \
	} while (0)

static __cold void refuse_access(struct soft_qp *qp, uint64_t remote, uint64_t length)
{
	refuse(qp, SHUNT_WC_REMOTE_ACCESS, -EACCES,
	       "the peer has no key, or no right, for %llu bytes at %#llx",
	       (unsigned long long)length, (unsigned long long)remote);
}

/* As on InfiniBand, no bytes need no key. */
static __force_inline bool check_access(struct soft_qp *qp, uint64_t rkey, uint64_t remote,
					uint64_t length, uint32_t access)
{
	if (likely(soft_key_allows(&qp->device->keys, qp->pd, rkey, remote, length, access)) ||
	    !length)
		return true;
	refuse_access(qp, remote, length);
	return false;
}

static __cold void refuse_long_send(struct soft_qp *qp, uint64_t length)
{
	unsigned long long room = qp->responder.recv->length;

	soft_rq_complete(
		qp, (struct shunt_wc){ .status = SHUNT_WC_LOCAL_LENGTH, .opcode = SHUNT_WR_RECV });
	refuse(qp, SHUNT_WC_REMOTE_INVALID_REQUEST, -EMSGSIZE,
	       "a send of %llu bytes met a receive of %llu", (unsigned long long)length, room);
}

static __cold void refuse_bad_receive(struct soft_qp *qp)
{
	unsigned long long id = qp->responder.recv->id;

	soft_rq_complete(qp, (struct shunt_wc){ .status = SHUNT_WC_LOCAL_PROTECTION,
						.opcode = SHUNT_WR_RECV });
	refuse(qp, SHUNT_WC_REMOTE_OPERATION, -EACCES,
	       "a scatter entry of receive %llu has a wrong key, range or right", id);
}

/*
 * Returns false to leave the request where it is, for as long as the caller has yet to see the
 * completions that are now in its CQ. It will most likely post receives in their place, and that
 * is far cheaper than having the peer send everything again.
 */
static __noinline bool go_without_receive(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;
	const struct soft_cq *cq = qp->recv_cq;

	if (!responder->stalled)
		responder->stall_until = cq->taken + cq->count;
	responder->stalled =
		qp->device->polled == cq && (int32_t)(responder->stall_until - cq->taken) > 0;
	if (responder->stalled)
		return false;
	responder->dropping = true;
	responder->notice = WIRE_WAIT;
	list_add_tail(&responder->waiting, &responder->rq->waiters);
	return true;
}

static __force_inline bool claim_receive(struct soft_responder *responder)
{
	if (likely(!responder->recv))
		responder->recv = soft_rq_take(responder->rq);
	if (unlikely(!responder->recv))
		return false;
	responder->stalled = false;
	return true;
}

static __force_inline void executed(struct soft_responder *responder, struct wire_header header)
{
	responder->executed++;
	responder->ack_due |= header.flags & WIRE_ASK;
}

static __force_inline void take_short_send(struct soft_qp *qp, struct wire_header header,
					   const char *data, uint32_t length)
{
	struct soft_responder *responder = &qp->responder;
	struct soft_cursor cursor = { 0 };

	if (unlikely(length > responder->recv->length)) {
		refuse_long_send(qp, length);
	} else if (unlikely(!soft_scatter(responder->rq->pd, responder->recv->sges, &cursor, data,
					  length, 0))) {
		refuse_bad_receive(qp);
	} else {
		soft_rq_complete(qp,
				 (struct shunt_wc){ .length = length, .opcode = SHUNT_WR_RECV });
		executed(responder, header);
	}
}

static __force_inline void finish_transfer(struct soft_qp *qp)
{
	const struct wire_request *request = &qp->responder.request;
	uint8_t opcode = request->header.code;
	struct shunt_wc wc = {
		.length = request->length,
		.opcode = opcode == SHUNT_WR_WRITE_IMM ? SHUNT_WR_RECV_WRITE : SHUNT_WR_RECV,
	};

	if (opcode == SHUNT_WR_SEND_IMM || opcode == SHUNT_WR_WRITE_IMM) {
		wc.flags = SHUNT_WC_IMM;
		wc.imm = request->imm;
	}
	if (opcode != SHUNT_WR_WRITE)
		soft_rq_complete(qp, wc);
	executed(&qp->responder, request->header);
}

/* Lands the next data of the send or write in hand. */
static __force_inline void take_data(struct soft_qp *qp, const char *data, uint32_t length)
{
	struct soft_responder *responder = &qp->responder;
	const struct wire_request *request = &responder->request;

	if (unlikely(length > responder->left)) {
		soft_qp_protocol_error(qp, "it sent more data than its request announced");
		return;
	}
	if (request->header.code >= SHUNT_WR_WRITE) {
		uint64_t remote = request->remote + request->length - responder->left;

		/* All that is left: a range that is too long at its end changes no byte. */
		if (!check_access(qp, request->rkey, remote, responder->left,
				  SHUNT_ACCESS_REMOTE_WRITE))
			return;
		if (length)
			soft_land((void *)(uintptr_t)remote, data, length, request->length);
	} else if (!soft_scatter(responder->rq->pd, responder->recv->sges, &responder->cursor, data,
				 length, request->length)) {
		refuse_bad_receive(qp);
		return;
	}
	responder->left -= length;
	if (!responder->left)
		finish_transfer(qp);
}

int soft_responder_tail(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;
	const struct wire_request *request = &responder->request;
	uint64_t remote = request->remote + request->length - responder->left;
	int got = 0;

	if (!responder->left)
		return 0;
	if (request->header.code < SHUNT_WR_WRITE)
		got = soft_scatter_tail(qp, responder->rq->pd, responder->recv->sges,
					&responder->cursor, responder->left);
	else if (check_access(qp, request->rkey, remote, responder->left,
			      SHUNT_ACCESS_REMOTE_WRITE))
		got = qp->device->ops.take_tail(qp->link, (void *)(uintptr_t)remote,
						min_u64(responder->left, SOFT_TURN_BYTES));
	if (got == -EACCES)
		refuse_bad_receive(qp);
	if (got <= 0)
		return got;
	responder->left -= got;
	if (!responder->left)
		finish_transfer(qp);
	return got;
}

void soft_responder_more(struct soft_qp *qp, const char *data, uint32_t length)
{
	if (qp->responder.left)
		take_data(qp, data, length);
	else if (!qp->responder.dropping)
		soft_qp_protocol_error(qp, "it sent data outside a request");
}

static bool do_atomic(struct soft_qp *qp, const char *data, uint32_t length, uint64_t *old_value)
{
	const struct wire_request *request = &qp->responder.request;
	const struct wire_atomic *operands = (const struct wire_atomic *)data;
	uint64_t *target = (uint64_t *)(uintptr_t)request->remote;

	if (length != sizeof(*operands) || request->length != sizeof(*target)) {
		soft_qp_protocol_error(qp, "an atomic has the wrong length");
		return false;
	}
	if (request->remote % sizeof(*target)) {
		refuse(qp, SHUNT_WC_REMOTE_INVALID_REQUEST, -EINVAL,
		       "the peer's atomic at %#llx is not aligned to 8 bytes",
		       (unsigned long long)request->remote);
		return false;
	}
	if (!check_access(qp, request->rkey, request->remote, sizeof(*target),
			  SHUNT_ACCESS_REMOTE_ATOMIC))
		return false;

	if (request->header.code == SHUNT_WR_FETCH_ADD) {
		*old_value =
			__atomic_fetch_add(target, READ_ONCE(operands->operand), __ATOMIC_SEQ_CST);
	} else {
		*old_value = READ_ONCE(operands->compare);
		__atomic_compare_exchange_n(target, old_value, READ_ONCE(operands->operand), false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	}
	return true;
}

/* Queues the response to a read or an atomic. */
static void take_question(struct soft_qp *qp, const char *data, uint32_t length)
{
	struct soft_responder *responder = &qp->responder;
	const struct wire_request *request = &responder->request;
	struct soft_response response = {
		.remote = request->remote,
		.rkey = request->rkey,
		.left = request->length,
		.number = responder->executed,
		.is_atomic = request->header.code != SHUNT_WR_READ,
	};

	if (responder->nr_responses == WIRE_MAX_READS) {
		soft_qp_protocol_error(qp, "it has too many reads outstanding");
		return;
	}
	if (response.is_atomic ? !do_atomic(qp, data, length, &response.old_value) :
				 !check_access(qp, response.rkey, response.remote, response.left,
					       SHUNT_ACCESS_REMOTE_READ))
		return;
	responder->responses[(responder->first_response + responder->nr_responses++) %
			     WIRE_MAX_READS] = response;
	executed(responder, request->header);
}

static __force_inline void read_request(struct wire_request *to, struct wire_header header,
					const struct wire_request *from)
{
	to->header = header;
	to->length = READ_ONCE(from->length);
	to->remote = READ_ONCE(from->remote);
	to->rkey = READ_ONCE(from->rkey);
	to->imm = READ_ONCE(from->imm);
}

static __noinline void take_request(struct soft_qp *qp, struct wire_header header,
				    const char *message, uint32_t length)
{
	struct soft_responder *responder = &qp->responder;
	struct wire_request *request = &responder->request;
	bool is_send = header.code <= SHUNT_WR_SEND_IMM;

	if (unlikely(length < sizeof(*request) || header.code > SHUNT_WR_COMPARE_SWAP)) {
		soft_qp_protocol_error(qp, "a request is cut short, or has an unknown opcode");
		return;
	}
	read_request(request, header, (const struct wire_request *)message);
	message += sizeof(*request);
	length -= sizeof(*request);

	if (qp->device->keyed && !is_send) {
		/* The device alone decides what the peer may touch. */
		if (header.code == SHUNT_WR_WRITE_IMM && !length)
			finish_transfer(qp);
		else
			refuse_access(qp, request->remote, request->length);
	} else if (soft_has_response(header.code)) {
		take_question(qp, message, length);
	} else if (is_send && request->length > responder->recv->length) {
		refuse_long_send(qp, request->length);
	} else {
		responder->left = request->length;
		responder->cursor = (struct soft_cursor){ 0 };
		take_data(qp, message, length);
	}
}

bool soft_responder_request(struct soft_qp *qp, struct wire_header header, const char *message,
			    uint32_t length)
{
	struct soft_responder *responder = &qp->responder;
	bool is_short = header.type == WIRE_SHORT_SEND;

	if (unlikely(responder->dropping)) {
		if (!(header.flags & WIRE_RESTART) || !responder->recv)
			return true;
		responder->dropping = false;
	}
	if (unlikely(responder->left)) {
		soft_qp_protocol_error(qp, "it began a request in the middle of another");
		return true;
	}
	if ((is_short || header.code <= SHUNT_WR_SEND_IMM || header.code == SHUNT_WR_WRITE_IMM) &&
	    !claim_receive(responder))
		return go_without_receive(qp);

	if (likely(is_short))
		take_short_send(qp, header, message + sizeof(header), length - sizeof(header));
	else
		take_request(qp, header, message, length);
	return true;
}

/* Sends the next message of the oldest response. Returns its data's length, or -EAGAIN. */
static int respond(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;
	struct soft_response *response = &responder->responses[responder->first_response];
	uint32_t length = min_u64(response->left, soft_fragment_bytes(qp, response->left));
	const void *data = (const void *)(uintptr_t)response->remote;
	bool in_tail = soft_uses_tails(qp, response->left);
	struct wire_header *message;

	if (response->is_atomic) {
		data = &response->old_value;
	} else if (!check_access(qp, response->rkey, response->remote, response->left,
				 SHUNT_ACCESS_REMOTE_READ)) {
		/* Deregistered since it was asked for: this is the request that fails. */
		responder->executed = response->number;
		responder->nr_responses = 0;
		return 0;
	}
	message = qp->device->ops.reserve(qp->link, sizeof(*message) + (in_tail ? 0 : length));
	if (!message)
		return -EAGAIN;
	*message = soft_header(qp, WIRE_RESPONSE, in_tail ? WIRE_TAIL : 0, 0);
	if (in_tail) {
		length = qp->device->ops.commit_with_tail(qp->link, sizeof(*message), data,
							  min_u64(response->left, SOFT_TURN_BYTES));
	} else {
		copy_bytes(message + 1, data, length);
		qp->device->ops.commit(qp->link, sizeof(*message) + length);
	}

	response->remote += length;
	response->left -= length;
	if (!response->left) {
		responder->first_response = (responder->first_response + 1) % WIRE_MAX_READS;
		responder->nr_responses--;
	}
	return length;
}

bool soft_responder_transmit(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;

	for (uint64_t bytes = 0; responder->nr_responses;) {
		int length;

		if (bytes >= SOFT_TURN_BYTES) {
			qp->device->unfinished = true;
			return false;
		}
		length = respond(qp);
		if (length < 0)
			return false;
		bytes += length;
	}
	if (responder->notice && !soft_qp_say(qp, responder->notice, 0, responder->refusal))
		return false;
	responder->notice = WIRE_NONE;
	return true;
}
