/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of messages over work requests.
 *
 * A message is one send, into one of the receiver's buffers. A QP's window is the number of those
 * that are kept for it, and its peer sends only against credits for them. So a send never waits
 * for the receiving process, and no peer can take another's share of the SRQ.
 *
 * Credits return in the immediate data of any send, or in a note: a send with no payload, which
 * costs a credit too. The last credit is only for a note that returns half a window, so the two
 * ends cannot both run out. Every QP has the smallest window; one whose peer runs short borrows
 * more, and when there is none to lend the longest-silent borrower is asked for its loan.
 */
#ifndef HCA_COMMON_WR_H
#define HCA_COMMON_WR_H

#include <pthread.h>

#include "hca/common/wr_messages.h"
#include "util/list.h"
#include "util/log.h"

#define WR_BUFFER_BYTES (8 * KIB + 64)
#define WR_CHUNK_BUFFERS 16
/* With the smallest headers of common NICs, this much fits a work request of 128 bytes. */
#define WR_INLINE_BYTES 88
#define WR_SEND_DEPTH 64

#define WR_MIN_WINDOW 4
#define WR_MAX_WINDOW 64

/* Set in the ids of the send queue, above which is their number. A receive's id is its buffer. */
#define WR_ID_SENT 1u

enum wr_flag {
	WR_NOTE = 1u << 0,
	/* The sender has no credit for another message. */
	WR_STARVED = 1u << 1,
	/* Asks for the credits beyond the smallest window. */
	WR_RECALL = 1u << 2,
};

struct wr_device {
	const struct shunt_plugin *plugin;
	const struct shunt_device_info *info;
	struct shunt_work_ops work;
	struct shunt_hca *hca;
	struct wr_reclaimer reclaimer;
	/* Held to make, connect, abort and destroy queues. Their data paths need none. */
	pthread_mutex_t lock;
};

struct wr_buffer {
	/* On pool->free_sends, qp->sending or qp->arrivals; on none while it is posted. */
	struct list_head link;
	char *bytes;
	uint64_t lkey;
	/* A send's number in its queue, or an arrival's length. */
	uint64_t value;
};

struct wr_chunk {
	struct list_head link;
	struct shunt_hca_mr *mr;
	struct wr_buffer buffers[WR_CHUNK_BUFFERS];
};

/* All that a worker pins. It exists from its first QP to its last. */
struct wr_pool {
	struct shunt_hca_pd *pd;
	struct shunt_hca_cq *cq;
	/* Without one, each QP has a chunk of its own for a fixed window. */
	struct shunt_hca_srq *srq;
	struct list_head chunks, free_sends;
	uint32_t nr_sends, max_sends;
	/* The SRQ's buffers, the sum of the windows, and how much of that is on loan. */
	uint32_t nr_receives, promised, lent;
	uint32_t max_receives, max_lent;
	/* Signalled requests that have yet to be polled, and what the CQ has room for. */
	uint32_t nr_signalled, max_signalled;
	/* QPs with more than the smallest window, the longest-silent first. */
	struct list_head borrowers;
	uint64_t recalled_at;
	int timer;
};

struct wr_worker {
	struct wr_device *device;
	struct wr_pool pool;
	/* All QPs, those that `poll` reports, and those whose greeting awaits its completion. */
	struct list_head qps, ready, greeting;
	/* Those whose note or read waits for room in a queue. */
	struct list_head held_up;
	/* A `reserve` has failed since `arm` last said so, and something has come free since. */
	bool is_blocked, has_room;
	uint32_t max_inline;
	int epoll;
	uint64_t inline_bytes[WR_INLINE_BYTES / sizeof(uint64_t)];
};

struct wr_qp {
	struct shunt_hca_qp base;
	struct wr_worker *worker;
	struct shunt_hca_work_qp *qp;
	struct list_head arrivals, sending;
	/* Requests are numbered from 1: the last of all, and the last of each kind. */
	uint64_t posted, completed, last_signalled, last_message;
	uint32_t nr_signalled, nr_sending;

	/* What we may send, and will give up with the next send. */
	uint32_t credits, surrendered;
	/* Of the window: what the peer holds as far as we know, and what is ready to go back. */
	uint32_t window, granted, owed;
	bool must_recall;

	/* Chained through `for_plugin`; `unposted` is the first with more to ask for. */
	struct shunt_read *reads, *last_read, *unposted;
	/* The numbers of the read requests in the send queue. */
	uint64_t parts[16];
	uint32_t first_part, nr_parts;

	/* It becomes the status once the arrivals have been released. */
	int error;
	bool has_news, was_polled;
	bool gave_address, has_greeted;
	uint64_t greeting_deadline;
	/* When wr_silence() first found `completed` at this, with more to come; or 0. */
	uint64_t questioned_at, completed_then;
	struct wr_chunk *own_chunk;
	struct list_head in_worker, in_ready, in_greeting, in_borrowers, in_held_up;
};

static inline struct wr_qp *wr_qp_of(struct shunt_hca_qp *base)
{
	return container_of(base, struct wr_qp, base);
}

static inline const struct shunt_work_ops *wr_work(const struct wr_worker *worker)
{
	return &worker->device->work;
}

/* Makes a call that the device's other workers must not make at the same time. */
#define wr_locked(worker, call)                                \
	do {                                                   \
		pthread_mutex_lock(&(worker)->device->lock);   \
		call;                                          \
		pthread_mutex_unlock(&(worker)->device->lock); \
	} while (0)

/* wr_pool.c */

int wr_pool_create(struct wr_worker *worker, struct shunt_hca_pd *pd);
void wr_pool_destroy(struct wr_worker *worker);
/* Gives a new QP its window, and takes it back. */
int wr_window_open(struct wr_qp *qp);
void wr_window_close(struct wr_qp *qp);
/* For a QP whose peer has run short, and one whose peer has given up credits. */
void wr_window_grow(struct wr_qp *qp);
void wr_window_shrink(struct wr_qp *qp, uint32_t count);
void wr_repost(struct wr_qp *qp, struct wr_buffer *buffer);
/* Whether `free_sends` has a buffer, or could be given one. */
bool wr_has_send_buffer(struct wr_worker *worker);

/* wr_qp.c */

int wr_qp_create(struct shunt_hca_worker *handle, struct shunt_hca_pd *pd,
		 struct shunt_hca_qp **created);
void wr_qp_destroy(struct shunt_hca_qp *base);
void wr_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address);
int wr_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address);
/* Nothing lands afterwards, and its reads end. */
void wr_qp_break(struct wr_qp *qp, int error, const char *why);
void wr_qp_fail_by(struct wr_qp *qp, const struct shunt_wc *wc);
void wr_greeting_done(struct wr_qp *qp);
void wr_greetings_expire(struct wr_worker *worker);

/* wr_data.c */

void wr_tell_news(struct wr_qp *qp);
/* Sends a note if one is due, and the parts of reads that there is room for. */
void wr_catch_up(struct wr_qp *qp);
/* Handles the completions that have come, and returns whether there were any. */
bool wr_reap(struct wr_worker *worker);
void wr_end_reads(struct wr_qp *qp);
void wr_greet(struct wr_qp *qp);

void *wr_reserve(struct shunt_hca_qp *base, uint32_t length);
void wr_commit(struct shunt_hca_qp *base, uint32_t length);
const void *wr_peek(struct shunt_hca_qp *base, uint32_t *length);
void wr_release(struct shunt_hca_qp *base);
int wr_read_start(struct shunt_hca_qp *base, struct shunt_read *read);
void wr_read_cancel(struct shunt_hca_qp *base, struct shunt_read *read);
int wr_has_unsent(struct shunt_hca_qp *base);
int64_t wr_silence(struct shunt_hca_qp *base);

#endif
