/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The queues of a plug-in on libibverbs. Posting and polling here go through libibverbs' own calls;
 * a plug-in that knows the device's layout puts its own in their place, and keeps the rest.
 *
 * Each posted request has a slot, whose address is its id for the device. Slots give the exact
 * queue depths, and let a broken QP be flushed here: providers differ in what they flush.
 *
 * QPs that share a CQ or an SRQ, and those objects, have one owner at a time. Owners may run at
 * once: the device's lock guards what they share, and is off the data path. Whoever reads an event
 * only dooms the QP and alerts its CQs; its owner then stops and flushes it.
 */
#ifndef HCA_IBV_QUEUES_H
#define HCA_IBV_QUEUES_H

#include <pthread.h>

#include "hca/common/ib/calls.h"
#include "hca/common/ib/slots.h"
#include "hca/common/ibv/nic.h"

#define QP_BUCKETS 128

/* Of a plug-in's objects, which start with those below. */
struct object_sizes {
	size_t hca, cq, srq, qp;
};

struct shunt_hca {
	struct nic nic;
	/* Recursive. Guards the port, the events, these lists, and each QP's fate. */
	pthread_mutex_t lock;
	struct list_head qps;
	/* QPs that are doomed and not yet flushed. */
	struct list_head failing;
	struct object_sizes sizes;
	/* What a NIC leaves in a CQE for the CPU to copy cannot reach GPU memory. */
	bool bans_data_in_cqes;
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
	/* As ibv_poll_cq(), and as ibv_req_notify_cq() for any completion. */
	int (*take)(struct shunt_hca_cq *cq, int max, struct ibv_wc *found);
	int (*notify)(struct shunt_hca_cq *cq);
	/* A ring of completions that come before any that the device holds. */
	struct completion *backlog;
	uint32_t first, count, depth;
	/* Any thread sets these three. `alerted` says that one of its QPs may be failing. */
	bool overrun, alerted, woken;
	/* An overrun CQ is emptied once; what comes later may follow a gap. */
	bool closed;
	bool armed;
	/* How many events the channel has given. */
	uint32_t notifications;
	uint64_t next_events_ns;
	struct ibv_comp_channel *channel;
	/* `epoll` watches the channel, the device's events, and the backlog's `wake`. */
	int epoll, wake;
	/* The queues that complete here, by QPN. */
	struct list_head queues[QP_BUCKETS];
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
	struct list_head on_device, failing;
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

/* hca.c */
int hca_open(const struct shunt_device_info *info, const struct object_sizes *sizes,
	     struct shunt_hca **result);

/* cq.c */
/* Reads the device's events, now and then. */
void cq_found_nothing(struct shunt_hca_cq *cq);
/* From any thread. */
void cq_wake(struct shunt_hca_cq *cq);
/* Moves all that the device holds to the backlog. */
void cq_drain(struct shunt_hca_cq *cq);
/* Completes the rest of a stopped QP's queue. */
void cq_flush(struct queue *queue);
void cq_forget(struct shunt_hca_cq *cq, const struct shunt_hca_work_qp *qp);

static inline struct shunt_hca_work_qp *cq_find_qp(struct shunt_hca_cq *cq, uint32_t number)
{
	struct queue *queue;

	list_for_each_entry(queue, &cq->queues[number % QP_BUCKETS], by_number)
		if (queue->qp->own.address.qpn == number)
			return queue->qp;
	return NULL;
}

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

/* qp.c */
/* `domain` is the PD itself, or a parent domain of it. */
int qp_create_in(struct ibv_pd *domain, const struct shunt_hca_qp_attr *attr,
		 struct shunt_hca_work_qp **result);

/* cqe_data.c */
/* As ibv_create_qp(), but a ConnectX will put even the shortest message in its buffer. */
struct ibv_qp *create_qp_without_data_in_cqes(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);

#endif
