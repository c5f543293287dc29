/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The ibverbs plug-in: work requests through libibverbs' own posting and polling calls.
 *
 * Each posted request has a slot, whose address is its id for the device. Slots give the exact
 * queue depths, and let a broken QP be flushed here: providers differ in what they flush.
 *
 * QPs that share a CQ or an SRQ, and those objects, have one owner at a time. Owners may run at
 * once: the device's lock guards what they share, and is off the data path. Whoever reads an event
 * only dooms the QP and alerts its CQs; its owner then stops and flushes it.
 */
#ifndef HCA_IBVERBS_H
#define HCA_IBVERBS_H

#include <pthread.h>

#include "hca/common/ibv/nic.h"
#include "util/list.h"

#define QP_BUCKETS 128

struct slot {
	union {
		uint64_t id;
		/* In an SRQ. */
		struct slot *next_free;
	};
	struct queue *queue;
	uint32_t length;
	/* enum shunt_opcode */
	uint8_t opcode;
	/* If not success, the request was faulty, and one that must fail went in its place. */
	uint8_t verdict;
};

struct queue {
	struct slot *slots;
	uint32_t mask, depth, max_sge;
	/* Running counts: posted >= completed >= polled. */
	uint32_t posted, completed, polled;
	/* Both are NULL in an SRQ, which uses `free` in place of the counts. */
	struct shunt_hca_work_qp *qp;
	struct shunt_hca_cq *cq;
	struct slot *free;
};

struct shunt_hca {
	struct nic nic;
	/* Recursive. Guards the port, the events, these lists, and each QP's fate. */
	pthread_mutex_t lock;
	struct list_head qps;
	/* QPs that are doomed and not yet flushed. */
	struct list_head failing;
};

/* A completion that the user has yet to poll, which frees its slot and those before it. */
struct completion {
	struct shunt_wc wc;
	struct slot *slot;
	struct shunt_hca_work_qp *qp;
};

struct shunt_hca_cq {
	struct shunt_hca *hca;
	struct ibv_cq *cq;
	/* A ring of completions that come before any that the device holds. */
	struct completion *backlog;
	uint32_t first, count, depth;
	/* Any thread sets these three. `alerted` says that one of its QPs may be failing. */
	bool overrun, alerted, woken;
	/* An overrun CQ is emptied once; what comes later may follow a gap. */
	bool closed;
	bool armed;
	uint64_t next_events_ns;
	struct ibv_comp_channel *channel;
	/* `epoll` watches the channel, the device's events, and the backlog's `wake`. */
	int epoll, wake;
	/* The QPs that receive here, by QPN. */
	struct list_head qps[QP_BUCKETS];
};

struct shunt_hca_srq {
	struct shunt_hca *hca;
	struct ibv_srq *srq;
	struct queue queue;
};

struct shunt_hca_work_qp {
	struct ibv_qp *qp;
	struct queue sends, recvs;
	void *user;
	struct shunt_hca *hca;
	uint32_t max_inline;
	bool signals_all;
	bool connected;
	/* The device no longer has any of its work. */
	bool broken;
	/* The device has stopped it of its own accord. */
	bool stopped_itself;
	/* Its fate. */
	bool doomed;
	/* The device will take no more receives from the SRQ for it. */
	bool left_srq;
	int error;
	const char *cause;
	struct shunt_hca_srq *srq;
	struct list_head by_number, on_device, failing;
	uint64_t next_query_ns;
	struct nic_endpoint own;
};

static inline void unlock_device(struct shunt_hca **hca)
{
	pthread_mutex_unlock(&(*hca)->lock);
}

/* Until the end of the block. */
#define lock_device(hca)                                                          \
	struct shunt_hca *locked __attribute__((cleanup(unlock_device))) = (hca); \
	pthread_mutex_lock(&locked->lock)

/* cq.c */
int cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result);
void cq_destroy(struct shunt_hca_cq *cq);
int cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max);
int cq_fd(struct shunt_hca_cq *cq);
int cq_arm(struct shunt_hca_cq *cq);
/* From any thread. */
void cq_wake(struct shunt_hca_cq *cq);
/* Moves all that the device holds to the backlog. */
void cq_drain(struct shunt_hca_cq *cq);
/* Completes the rest of a stopped QP's queue. */
void cq_flush(struct queue *queue);
void cq_forget(struct shunt_hca_cq *cq, const struct shunt_hca_work_qp *qp);

/* failure.c */
/* Only dooms it, for flush_failing(). The first cause that is not NULL stays. */
void qp_break(struct shunt_hca_work_qp *qp, int error, const char *cause);
void cq_overrun(struct shunt_hca_cq *cq);
/* Stops and flushes the doomed QPs of this CQ. */
void flush_failing(struct shunt_hca_cq *cq);
/* Leaves the device with no work of the QP's, and no completion of it. */
void qp_stop(struct shunt_hca_work_qp *qp);
/* Ends with flush_failing(). */
void check_events(struct shunt_hca_cq *cq);
int qp_status(struct shunt_hca_work_qp *qp);
int qp_abort(struct shunt_hca_work_qp *qp);

/* qp.c */
int qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
	      struct shunt_hca_work_qp **result);
void qp_destroy(struct shunt_hca_work_qp *qp);
void qp_address(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address);
int qp_connect(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address);
int srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
	       struct shunt_hca_srq **result);
void srq_destroy(struct shunt_hca_srq *srq);

/* post.c */
int post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
	      const struct shunt_send_wr **bad);
int post_recv(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
	      const struct shunt_recv_wr **bad);
int post_srq_recv(struct shunt_hca_srq *srq, const struct shunt_recv_wr *wr,
		  const struct shunt_recv_wr **bad);

static inline void srq_free_slot(struct slot *slot)
{
	slot->next_free = slot->queue->free;
	slot->queue->free = slot;
}

#endif
