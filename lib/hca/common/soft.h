/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The objects of software verbs. lib/verbs makes one call at a time, so nothing here is locked. */
#ifndef HCA_COMMON_SOFT_H
#define HCA_COMMON_SOFT_H

#include "hca/common/soft_keys.h"
#include "hca/common/soft_verbs.h"
#include "hca/common/soft_wire.h"
#include "util/copy.h"
#include "util/list.h"
#include "util/log.h"

/* What one QP may move in one direction before the others, and the caller, get their turn. */
#define SOFT_TURN_BYTES MIB

#define SOFT_PEER_GONE_TEXT "the peer has died, or its QP is broken or destroyed"

struct soft_device {
	struct shunt_message_ops ops;
	struct shunt_hca_worker *worker;
	struct soft_keys keys;
	/* QPs that have something to send, but ran out of room or of their turn. */
	struct list_head pending;
	/* CQs whose user may be asleep. */
	struct list_head armed;
	/* The CQ that is being polled, if any. */
	struct soft_cq *polled;
	/* Coarse times: of the last `service`, and until which QPs that connect call for more. */
	uint64_t serviced_at, eager_until;
	unsigned int nr_connecting;
	bool keyed;
	/* A pending QP waits for no event, so nobody may sleep. */
	bool unfinished;
	/* A CQ has overrun, and its QPs are yet to be broken. */
	bool overrun;
	struct list_head qps;
	const struct shunt_plugin *plugin;
	struct shunt_hca *hca;
};

struct soft_pd {
	struct soft_device *device;
	/* The plug-in's, on a device with keyed copies. */
	struct shunt_hca_pd *keyed;
};

struct soft_cqe {
	struct shunt_wc wc;
	struct soft_qp *qp;
	/* As on hardware, a queue gets its places back only when their completion is polled. */
	uint32_t *room;
	uint32_t places;
};

struct soft_cq {
	struct soft_device *device;
	struct soft_cqe *entries;
	uint32_t first, count, depth, mask;
	/* Completions that have ever been polled. */
	uint32_t taken;
	bool overrun;
	/* `event_fd` is readable. */
	bool signalled;
	struct list_head armed;
	/* Made on first use. The epoll holds `event_fd` and the worker's descriptor. */
	int event_fd, epoll;
};

struct soft_recv {
	struct soft_recv *next;
	uint64_t id;
	uint64_t length;
	struct shunt_sge sges[];
};

/* A QP's own receive queue, or an SRQ. */
struct soft_rq {
	struct soft_recv *first, **last;
	struct soft_recv *spare;
	uint32_t room, depth, max_sge;
	struct soft_pd *pd;
	/* QPs whose peer waits for a receive. There are none while one is posted. */
	struct list_head waiters;
	void *memory;
};

/* A place in a scatter list. */
struct soft_cursor {
	uint64_t done;
	uint64_t in_sge;
	uint32_t sge;
};

struct soft_send {
	uint64_t id;
	uint64_t length;
	uint64_t remote;
	uint64_t rkey;
	struct wire_atomic atomic;
	uint32_t imm;
	uint8_t opcode;
	uint8_t flags;
	uint8_t nr_sges;
	/* Its keyed copy is done, and must not be repeated if the request is sent again. */
	bool copied;
	/* With SHUNT_SEND_INLINE, the data lies here instead. */
	struct shunt_sge sges[];
};

struct soft_requester {
	char *ring;
	uint32_t stride, mask;
	/* Requests from `oldest` to `next` are with the peer, and from there to `end` are not. */
	uint32_t oldest, next, end;
	uint32_t room;
	/* Requests that have succeeded without a completion since the last one. */
	uint32_t silent;
	/* The peer's count of finished requests, as last heard. */
	uint32_t finished;
	uint32_t reads_out;
	/* Flags that every request gets. */
	uint8_t forced_flags;
	/* WIRE_RESTART or 0, for the next request. */
	uint8_t restart;
	/* The peer will report on all that it has been sent. */
	bool asked;
	/* Between WIRE_WAIT and WIRE_RESUME. */
	bool paused;
	uint32_t depth, max_sge, max_inline;
	/* On a broken QP: the status of the next completion. */
	uint32_t blame;
	/* Within request `next`, and within the response to request `oldest`. */
	struct soft_cursor sending, reading;
};

struct soft_response {
	uint64_t remote;
	uint64_t rkey;
	uint64_t left;
	uint64_t old_value;
	/* The count of requests before it. */
	uint32_t number;
	bool is_atomic;
};

struct soft_responder {
	struct soft_rq *rq;
	/* Taken from `rq` for the request that is arriving, or that the peer will send again. */
	struct soft_recv *recv;
	uint32_t executed;
	uint32_t first_response, nr_responses;
	bool ack_due;
	/* Between a request that found no receive and WIRE_RESTART. */
	bool dropping;
	/* The oldest message stays unread until the receive CQ's `taken` reaches `stall_until`. */
	bool stalled;
	/* enum wire_type: what to say once the responses are out. */
	uint8_t notice;
	uint8_t refusal;
	uint32_t stall_until;
	/* The request whose data is arriving, of which `left` bytes are still to come. */
	uint64_t left;
	struct wire_request request;
	struct soft_cursor cursor;
	struct list_head waiting;
	struct soft_response responses[WIRE_MAX_READS];
};

struct soft_qp {
	struct soft_device *device;
	/* NULL once a broken QP has said its last. */
	struct shunt_hca_qp *link;
	struct soft_pd *pd;
	struct soft_cq *send_cq, *recv_cq;
	void *user;
	struct list_head pending;
	/* As shunt_qp_status() returns it. */
	int status;
	bool broken;
	/* Flips whenever the link is full, so that neither requests nor responses starve. */
	bool requests_first;
	/* The type of the last message, while its tail may still bring data; else WIRE_NONE. */
	uint8_t tail_of;
	struct soft_requester requester;
	struct soft_responder responder;
	struct soft_rq own_rq;
	struct list_head all;
	struct shunt_qp_address address;
	char why_broken[192];
};

/* The least power of two that holds `depth`. */
static inline uint32_t soft_ring_capacity(uint32_t depth)
{
	return depth > 1 ? 2u << (31 - __builtin_clz(depth - 1)) : 1;
}

/* Reads and atomics. */
static inline bool soft_has_response(uint32_t opcode)
{
	return opcode >= SHUNT_WR_READ;
}

/* soft_device.c */
void soft_device_progress(struct soft_device *device);
void soft_device_service(struct soft_device *device);
void soft_device_run_pending(struct soft_device *device);
void soft_device_settle_slowly(struct soft_device *device);

/* Ends every call that may have made a completion, or disarmed the worker. */
static inline void soft_device_settle(struct soft_device *device)
{
	if (unlikely(device->overrun || !list_empty(&device->armed)))
		soft_device_settle_slowly(device);
}

/* soft_cq.c */
int soft_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **created);
void soft_cq_destroy(struct shunt_hca_cq *handle);
int soft_cq_poll(struct shunt_hca_cq *handle, struct shunt_wc *wc, int max);
int soft_cq_fd(struct shunt_hca_cq *handle);
int soft_cq_arm(struct shunt_hca_cq *handle);
void soft_cq_signal(struct soft_cq *cq);
void soft_cq_purge(struct soft_cq *cq, const struct soft_qp *qp);

static __force_inline void soft_cq_push(struct soft_cq *cq, struct soft_cqe entry)
{
	if (unlikely(cq->count == cq->depth || cq->overrun)) {
		cq->overrun = cq->device->overrun = true;
		*entry.room += entry.places;
	} else {
		cq->entries[(cq->first + cq->count++) & cq->mask] = entry;
	}
	if (unlikely(!list_empty(&cq->armed)))
		soft_cq_signal(cq);
}

/* soft_rq.c */
int soft_rq_init(struct soft_rq *rq, struct soft_pd *pd, uint32_t depth, uint32_t max_sge);
void soft_rq_free(struct soft_rq *rq);
/* Takes the QP off its queue's waiters, and puts back a receive that it has not used. */
void soft_rq_leave(struct soft_qp *qp);
void soft_rq_flush(struct soft_qp *qp);
int soft_srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
		    struct shunt_hca_srq **created);
void soft_srq_destroy(struct shunt_hca_srq *handle);
int soft_post_srq_recv(struct shunt_hca_srq *handle, const struct shunt_recv_wr *wr,
		       const struct shunt_recv_wr **bad);
int soft_post_recv(struct shunt_hca_work_qp *handle, const struct shunt_recv_wr *wr,
		   const struct shunt_recv_wr **bad);

static inline struct soft_recv *soft_rq_take(struct soft_rq *rq)
{
	struct soft_recv *recv = rq->first;

	if (recv) {
		rq->first = recv->next;
		if (!rq->first)
			rq->last = &rq->first;
	}
	return recv;
}

/* Completes the receive that the QP holds. */
static __force_inline void soft_rq_complete(struct soft_qp *qp, struct shunt_wc wc)
{
	struct soft_recv *recv = qp->responder.recv;
	struct soft_rq *rq = qp->responder.rq;

	wc.id = recv->id;
	wc.qp_user = qp->user;
	soft_cq_push(qp->recv_cq, (struct soft_cqe){ wc, qp, &rq->room, 1 });
	recv->next = rq->spare;
	rq->spare = recv;
	qp->responder.recv = NULL;
}

/* soft_qp.c */
int soft_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
		   struct shunt_hca_work_qp **created);
void soft_qp_destroy(struct shunt_hca_work_qp *handle);
void soft_qp_address(struct shunt_hca_work_qp *handle, struct shunt_qp_address *address);
int soft_qp_connect(struct shunt_hca_work_qp *handle, const struct shunt_qp_address *address);
int soft_qp_status(struct shunt_hca_work_qp *handle);
int soft_qp_abort(struct shunt_hca_work_qp *handle);
/* Receives, notices a change in the link's status, and transmits. */
void soft_qp_progress(struct soft_qp *qp);
/* Sends what it can. It may close the link, so no received message may be in hand. */
void soft_qp_transmit(struct soft_qp *qp);
/* Has the next progress call soft_qp_transmit(). */
void soft_qp_schedule(struct soft_qp *qp);
/* Sends a header alone; false if there is no room. */
bool soft_qp_say(struct soft_qp *qp, uint8_t type, uint8_t flags, uint8_t code);
/* Flushes all work; the oldest send request gets `blame`. The link closes on the next transmit. */
void soft_qp_break(struct soft_qp *qp, int error, enum shunt_wc_status blame, const char *format,
		   ...) __printf(4, 5) __cold;
void soft_qp_close_link(struct soft_qp *qp);
/*
 * Takes up to `left` bytes of a tail into a scatter list. Returns as take_tail does, or -EACCES for
 * a bad key.
 */
int soft_scatter_tail(struct soft_qp *qp, const struct soft_pd *pd, const struct shunt_sge *sges,
		      struct soft_cursor *cursor, uint64_t left);

#define soft_qp_protocol_error(qp, what) \
	soft_qp_break(qp, -EPROTO, SHUNT_WC_GENERAL, "the peer broke the protocol: %s", what)

/* The header of a message that is about to be committed. */
static __force_inline struct wire_header soft_header(struct soft_qp *qp, uint8_t type,
						     uint8_t flags, uint8_t code)
{
	struct soft_responder *responder = &qp->responder;
	struct wire_header header = { WIRE_VERSION, type, flags, code, responder->executed };

	if (unlikely(responder->nr_responses))
		header.finished = responder->responses[responder->first_response].number;
	else
		responder->ack_due = false;
	return header;
}

/*
 * The data in each message of a transfer of `length` bytes. Pieces let the two ends copy at the
 * same time, and longer ones cost less per byte.
 */
static inline uint32_t soft_fragment_bytes(const struct soft_qp *qp, uint64_t length)
{
	return min_u64(length <= 128 * KIB ? 16 * KIB : 64 * KIB,
		       qp->link->max_message - sizeof(struct wire_request));
}

/* Whether a transfer of `length` bytes travels in tails, which the device copies in place. */
static inline bool soft_uses_tails(const struct soft_qp *qp, uint64_t length)
{
	return unlikely(length > 16 * KIB) && qp->device->ops.commit_with_tail;
}

/* soft_requester.c */
/* This and soft_responder_tail() take the next data of a tail, and return as take_tail does. */
int soft_requester_tail(struct soft_qp *qp);
int soft_requester_init(struct soft_requester *requester, const struct shunt_hca_qp_attr *attr);
int soft_post_send(struct shunt_hca_work_qp *handle, const struct shunt_send_wr *wr,
		   const struct shunt_send_wr **bad);
/* This and soft_responder_transmit() return false if they ran out of room or of their turn. */
bool soft_requester_transmit(struct soft_qp *qp);
void soft_requester_finished(struct soft_qp *qp, uint32_t finished);
void soft_requester_response(struct soft_qp *qp, const char *data, uint32_t length);
void soft_requester_notice(struct soft_qp *qp, struct wire_header header);
void soft_requester_flush(struct soft_qp *qp);

/* soft_responder.c */
/* Returns false to leave the message where it is. */
bool soft_responder_request(struct soft_qp *qp, struct wire_header header, const char *message,
			    uint32_t length);
int soft_responder_tail(struct soft_qp *qp);
void soft_responder_more(struct soft_qp *qp, const char *data, uint32_t length);
bool soft_responder_transmit(struct soft_qp *qp);

/* Copies a scatter list, without its empty entries. Returns the sum of lengths, up to a ceiling. */
static __force_inline uint64_t soft_sges_copy(struct shunt_sge *to, const struct shunt_sge *from,
					      uint32_t count, uint8_t *kept)
{
	uint64_t length = 0;
	uint8_t used = 0;

	for (uint32_t i = 0; i < count; i++) {
		if (unlikely(!from[i].length))
			continue;
		to[used++] = from[i];
		length += min_u64(from[i].length, SOFT_MAX_MESSAGE + 1);
	}
	*kept = used;
	return length;
}

static __force_inline bool soft_sge_allowed(const struct soft_pd *pd, const struct shunt_sge *sge,
					    uint32_t access)
{
	return soft_key_allows(&pd->device->keys, pd, sge->lkey, (uintptr_t)sge->address,
			       sge->length, access);
}

/* Copies one piece of a transfer of `total` bytes to its final place. */
static __force_inline void soft_land(void *to, const void *from, size_t length, uint64_t total)
{
	if (unlikely(total >= COPY_UNCACHED_BYTES))
		copy_uncached(to, from, length);
	else
		copy_bytes(to, from, length);
}

/*
 * Steps over up to `*length` bytes within one entry, and sets `*length` to their number. Returns
 * false if the entry's key does not allow it. Checking at every step is what makes deregistration
 * take effect at once.
 */
static __force_inline bool soft_cursor_step(const struct soft_pd *pd, const struct shunt_sge *sges,
					    struct soft_cursor *cursor, uint32_t access,
					    char **bytes, uint32_t *length)
{
	const struct shunt_sge *sge = &sges[cursor->sge];

	if (unlikely(!soft_sge_allowed(pd, sge, access)))
		return false;
	*bytes = (char *)sge->address + cursor->in_sge;
	*length = min_u64(*length, sge->length - cursor->in_sge);
	cursor->done += *length;
	cursor->in_sge += *length;
	if (cursor->in_sge == sge->length) {
		cursor->in_sge = 0;
		cursor->sge++;
	}
	return true;
}

/* The list has room for `length` more bytes of a transfer of `total`. False for a bad key. */
static __force_inline bool soft_scatter(const struct soft_pd *pd, const struct shunt_sge *sges,
					struct soft_cursor *cursor, const char *data,
					uint32_t length, uint64_t total)
{
	for (uint32_t step; length; length -= step, data += step) {
		char *to;

		step = length;
		if (!soft_cursor_step(pd, sges, cursor, SHUNT_ACCESS_LOCAL_WRITE, &to, &step))
			return false;
		soft_land(to, data, step, total);
	}
	return true;
}

#endif
