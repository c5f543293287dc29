// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: a QP's life, and the link that its requester and responder share. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "hca/common/soft.h"
#include "util/clock.h"

/* One acknowledgement covers up to this many messages. */
#define RECEIVE_BATCH 64
/* After this long, a QP whose peer has yet to connect costs pollers no more system calls. */
#define EAGER_CONNECT_NS (100 * NS_PER_MS)

bool soft_qp_say(struct soft_qp *qp, uint8_t type, uint8_t flags, uint8_t code)
{
	struct wire_header *header = qp->device->ops.reserve(qp->link, sizeof(*header));

	if (!header)
		return false;
	*header = soft_header(qp, type, flags, code);
	qp->device->ops.commit(qp->link, sizeof(*header));
	return true;
}

void soft_qp_close_link(struct soft_qp *qp)
{
	if (!qp->link)
		return;
	/* Lets the peer tell the requests that were executed from those that were not. */
	if (!qp->link->status)
		soft_qp_say(qp, WIRE_ACK, 0, 0);
	qp->device->ops.qp_destroy(qp->link);
	qp->link = NULL;
	list_del_init(&qp->pending);
}

static void set_status(struct soft_qp *qp, int status)
{
	qp->device->nr_connecting += (status == -EINPROGRESS) - (qp->status == -EINPROGRESS);
	qp->status = status;
}

void soft_qp_break(struct soft_qp *qp, int error, enum shunt_wc_status blame, const char *format,
		   ...)
{
	va_list args;

	if (qp->broken)
		return;
	va_start(args, format);
	vsnprintf(qp->why_broken, sizeof(qp->why_broken), format, args);
	va_end(args);
	log_info("a QP has broken: %s", qp->why_broken);

	qp->broken = true;
	set_status(qp, error);
	qp->requester.blame = blame;
	soft_requester_flush(qp);
	soft_rq_flush(qp);
}

void soft_qp_schedule(struct soft_qp *qp)
{
	list_move_tail(&qp->pending, &qp->device->pending);
	qp->device->unfinished = true;
}

static __noinline bool send_requests_together(struct soft_qp *qp)
{
	bool all_sent;

	qp->device->ops.gather(qp->link, true);
	all_sent = soft_requester_transmit(qp);
	qp->device->ops.gather(qp->link, false);
	return all_sent;
}

static __force_inline bool send_requests(struct soft_qp *qp)
{
	uint32_t waiting = qp->requester.end - qp->requester.next;

	if (qp->broken || !waiting)
		return true;
	if (unlikely(waiting > 1 && qp->device->ops.gather))
		return send_requests_together(qp);
	return soft_requester_transmit(qp);
}

/* A broken QP keeps its link only until it has told the peer which request it refused. */
static __force_inline bool is_silenced(const struct soft_qp *qp)
{
	return qp->broken && (qp->responder.notice != WIRE_REFUSE || !qp->link || qp->link->status);
}

static __noinline bool send_requests_and_responses(struct soft_qp *qp)
{
	bool all_sent = !qp->requests_first || send_requests(qp);

	if (!is_silenced(qp))
		all_sent &= soft_responder_transmit(qp);
	if (!qp->requests_first)
		all_sent &= send_requests(qp);
	qp->requests_first ^= !all_sent;
	return all_sent;
}

void soft_qp_transmit(struct soft_qp *qp)
{
	struct soft_responder *responder = &qp->responder;
	bool all_sent = true;

	if (unlikely(qp->status) && !qp->broken)
		return;
	if (unlikely(responder->nr_responses || responder->notice))
		all_sent = send_requests_and_responses(qp);
	else
		all_sent = send_requests(qp);

	if (unlikely(is_silenced(qp))) {
		soft_qp_close_link(qp);
		return;
	}
	if (responder->ack_due && !responder->nr_responses)
		all_sent &= soft_qp_say(qp, WIRE_ACK, 0, 0);
	if (unlikely(!all_sent))
		list_move_tail(&qp->pending, &qp->device->pending);
}

/* Returns false to leave the message where it is. */
static __force_inline bool take_message(struct soft_qp *qp, const char *message, uint32_t length)
{
	struct wire_header header;
	uint64_t word;

	if (unlikely(length < sizeof(header))) {
		soft_qp_protocol_error(qp, "a message is shorter than a header");
		return true;
	}
	word = READ_ONCE(*(const uint64_t *)message);
	memcpy(&header, &word, sizeof(header));
	if (unlikely(header.version != WIRE_VERSION)) {
		soft_qp_break(qp, -EPROTO, SHUNT_WC_GENERAL,
			      "the peer speaks version %u of software verbs, and we speak %u",
			      header.version, WIRE_VERSION);
		return true;
	}
	if (header.finished != qp->requester.finished) {
		soft_requester_finished(qp, header.finished);
		if (unlikely(qp->broken))
			return true;
	}

	if (unlikely(header.flags & WIRE_TAIL) && qp->device->ops.take_tail)
		qp->tail_of = header.type;
	if (likely(header.type == WIRE_SHORT_SEND || header.type == WIRE_REQUEST))
		return soft_responder_request(qp, header, message, length);
	if (header.type == WIRE_ACK)
		qp->responder.ack_due |= header.flags & WIRE_ASK;
	else if (header.type == WIRE_MORE)
		soft_responder_more(qp, message + sizeof(header), length - sizeof(header));
	else if (header.type == WIRE_RESPONSE)
		soft_requester_response(qp, message + sizeof(header), length - sizeof(header));
	else
		soft_requester_notice(qp, header);
	return true;
}

int soft_scatter_tail(struct soft_qp *qp, const struct soft_pd *pd, const struct shunt_sge *sges,
		      struct soft_cursor *cursor, uint64_t left)
{
	struct soft_cursor ahead = *cursor;
	uint32_t step = min_u64(left, SOFT_TURN_BYTES);
	char *to;
	int got;

	if (!soft_cursor_step(pd, sges, &ahead, SHUNT_ACCESS_LOCAL_WRITE, &to, &step))
		return -EACCES;
	got = qp->device->ops.take_tail(qp->link, to, step);
	step = got;
	if (got > 0)
		soft_cursor_step(pd, sges, cursor, SHUNT_ACCESS_LOCAL_WRITE, &to, &step);
	return got;
}

/* Returns false while more of it may come, which a peek would drop. */
static __noinline bool take_tail(struct soft_qp *qp, uint64_t *bytes)
{
	int got = 1;

	for (; got > 0 && qp->tail_of && !qp->broken; *bytes += got) {
		if (*bytes >= SOFT_TURN_BYTES)
			return false;
		got = qp->tail_of == WIRE_RESPONSE ? soft_requester_tail(qp) :
						     soft_responder_tail(qp);
		if (got < 0)
			return false;
	}
	qp->tail_of = WIRE_NONE;
	return true;
}

static __force_inline void receive(struct soft_qp *qp)
{
	const struct shunt_message_ops *ops = &qp->device->ops;
	struct shunt_hca_qp *link = qp->link;
	uint64_t bytes = 0;

	for (int i = 0; i < RECEIVE_BATCH && bytes < SOFT_TURN_BYTES; i++) {
		const char *message;
		uint32_t length;

		if (unlikely(qp->tail_of) && !take_tail(qp, &bytes))
			break;
		message = ops->peek(link, &length);
		if (!message || (likely(!qp->broken) && !take_message(qp, message, length)))
			break;
		ops->release(link);
		bytes += length;
	}
}

static __cold void link_failed(struct soft_qp *qp, int error)
{
	if (error == -ECONNRESET || error == -ENOTCONN)
		soft_qp_break(qp, -ECONNRESET, SHUNT_WC_PEER_GONE, SOFT_PEER_GONE_TEXT);
	else if (error == -EHOSTUNREACH)
		soft_qp_break(qp, error, SHUNT_WC_PEER_GONE, "the peer's host does not answer");
	else
		soft_qp_break(qp, error, SHUNT_WC_GENERAL, "its link has failed: %s",
			      error_describe(error));
}

void soft_qp_progress(struct soft_qp *qp)
{
	struct shunt_hca_qp *link = qp->link;

	if (likely(!link->status)) {
		if (unlikely(qp->status == -EINPROGRESS))
			set_status(qp, 0);
		receive(qp);
	}
	if (unlikely(link->status) && link->status != -EINPROGRESS)
		link_failed(qp, link->status);
	soft_qp_transmit(qp);
}

static void free_qp(struct soft_qp *qp)
{
	free(qp->requester.ring);
	soft_rq_free(&qp->own_rq);
	free(qp);
}

static int init_qp(struct soft_qp *qp, struct soft_pd *pd, const struct shunt_hca_qp_attr *attr)
{
	int error;

	qp->device = pd->device;
	qp->pd = pd;
	qp->send_cq = (struct soft_cq *)attr->send_cq;
	qp->recv_cq = (struct soft_cq *)attr->recv_cq;
	qp->user = attr->user;
	qp->status = -ENOTCONN;
	qp->responder.rq = attr->srq ? (struct soft_rq *)attr->srq : &qp->own_rq;
	list_init(&qp->pending);
	list_init(&qp->responder.waiting);

	if (qp->send_cq->overrun || qp->recv_cq->overrun)
		return fail(-EOVERFLOW, "the CQ has overrun; make a new, deeper one");
	error = soft_requester_init(&qp->requester, attr);
	if (!error && !attr->srq)
		error = soft_rq_init(&qp->own_rq, pd, attr->recv_depth, attr->max_recv_sge);
	return error ? error : qp->device->ops.qp_create(qp->device->worker, pd->keyed, &qp->link);
}

int soft_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
		   struct shunt_hca_work_qp **created)
{
	struct soft_qp *qp = calloc(1, sizeof(*qp));
	int error;

	if (!qp)
		return fail(-ENOMEM, "no memory for a QP");
	error = init_qp(qp, (struct soft_pd *)pd, attr);
	if (error) {
		free_qp(qp);
		return error;
	}
	qp->link->user = qp;
	qp->device->ops.qp_address(qp->link, &qp->address);
	list_add_tail(&qp->all, &qp->device->qps);
	*created = (struct shunt_hca_work_qp *)qp;
	return 0;
}

void soft_qp_destroy(struct shunt_hca_work_qp *handle)
{
	struct soft_qp *qp = (struct soft_qp *)handle;
	struct soft_device *device = qp->device;

	soft_qp_close_link(qp);
	set_status(qp, -ECANCELED);
	soft_rq_leave(qp);
	soft_cq_purge(qp->send_cq, qp);
	soft_cq_purge(qp->recv_cq, qp);
	list_del(&qp->all);
	free_qp(qp);
	soft_device_settle(device);
}

void soft_qp_address(struct shunt_hca_work_qp *handle, struct shunt_qp_address *address)
{
	*address = ((struct soft_qp *)handle)->address;
}

static int fail_broken(const struct soft_qp *qp)
{
	return fail(qp->status, "the QP is broken: %s", qp->why_broken);
}

int soft_qp_connect(struct shunt_hca_work_qp *handle, const struct shunt_qp_address *address)
{
	struct soft_qp *qp = (struct soft_qp *)handle;
	struct soft_device *device = qp->device;
	int error;

	if (qp->broken)
		return fail_broken(qp);
	error = device->ops.qp_connect(qp->link, address);
	if (error)
		return error;
	set_status(qp, -EINPROGRESS);
	device->eager_until = clock_coarse_ns() + EAGER_CONNECT_NS;
	soft_qp_progress(qp);
	soft_device_settle(device);
	return 0;
}

int soft_qp_status(struct shunt_hca_work_qp *handle)
{
	struct soft_qp *qp = (struct soft_qp *)handle;

	soft_device_progress(qp->device);
	soft_device_settle(qp->device);
	if (qp->status == -ENOTCONN)
		return fail(-ENOTCONN, "the QP has not been connected");
	return qp->broken ? fail_broken(qp) : qp->status;
}

int soft_qp_abort(struct shunt_hca_work_qp *handle)
{
	struct soft_qp *qp = (struct soft_qp *)handle;

	soft_qp_break(qp, -ECANCELED, SHUNT_WC_FLUSHED, "it was aborted");
	soft_qp_close_link(qp);
	soft_device_settle(qp->device);
	return 0;
}
