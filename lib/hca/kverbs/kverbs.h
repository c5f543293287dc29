/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kverbs plug-in: work requests in mapped rings, which a kernel thread posts to the NIC.
 *
 * A request's id stays here, in its slot; the kernel knows it by number. The kernel only tells that
 * a QP has a fault. Its owner then has it stopped, and flushes the slots that did not complete.
 *
 * QPs that share a CQ or an SRQ, and those objects, have one owner at a time. Owners may run at
 * once, but never two in a call that makes, connects or queries: only those touch the port.
 */
#ifndef HCA_KVERBS_H
#define HCA_KVERBS_H

#include <shunt/abi/kverbs.h>
#include <shunt/broker.h>

#include "hca/common/ib/calls.h"
#include "hca/common/ib/slots.h"

#define BLOB(variable) SHUNT_BROKER_BLOB(variable, SHUNT_KVERBS_REVISION)

struct shunt_hca {
	struct shunt_broker *broker;
	struct shunt_kverbs_bells *bells;
	/* Any thread sets it. */
	bool has_failed;
	struct ib_port port;
	/* As the kernel last described it. */
	struct shunt_kverbs_context_out described;
};

struct shunt_hca_pd {
	struct shunt_hca *hca;
	uint32_t handle;
};

struct shunt_hca_cq {
	struct shunt_hca *hca;
	struct shunt_kverbs_cq *shared;
	struct shunt_kverbs_wc *entries;
	uint32_t mask, head, tail;
	/* The rings that have slots to flush, once the entries before `flush_from` are out. */
	struct list_head flushing;
	uint32_t flush_from;
	bool has_overrun, knows_device_is_gone;
	struct list_head queues;
	uint32_t handle;
	int event_fd;
	size_t mapped_bytes;
};

/* A mapped ring of requests, and their slots. */
struct ring {
	struct queue queue;
	char *entries;
	uint32_t stride;
	uint32_t *head;
	struct list_head flushing;
};

/* The kernel's object behind a QP or an SRQ. */
struct mapped_queue {
	struct shunt_hca *hca;
	struct shunt_kverbs_queue *shared;
	struct shunt_kverbs_queue_out layout;
	uint32_t handle;
};

struct shunt_hca_srq {
	struct mapped_queue mapped;
	/* Its `posted` counts the ring's entries, and a slot's index is its tag. */
	struct ring recvs;
};

struct shunt_hca_work_qp {
	struct mapped_queue mapped;
	struct ring sends, recvs;
	struct shunt_hca_srq *srq;
	void *user;
	uint32_t max_inline;
	bool signals_all, connected;
	/* Once it is set, the device has none of the QP's work. */
	int error;
	const char *cause;
	uint64_t next_query_ns;
	struct nic_endpoint own;
};

static inline bool hca_is_gone(const struct shunt_hca *hca)
{
	return !READ_ONCE(hca->bells->alive) || READ_ONCE(hca->has_failed);
}

/* device.c */
int hca_query(int index, struct shunt_device_info *info);
int hca_open(const struct shunt_device_info *info, struct shunt_hca **result);
int hca_port_query(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info);
/* Brings `described` up to date. */
int hca_describe_again(struct shunt_hca *hca);
void hca_read_events(struct shunt_hca *hca);
int hca_map(struct shunt_hca *hca, const struct shunt_kverbs_area *area, void *pointer);

/* memory.c */
int pd_create(struct shunt_hca *hca, struct shunt_hca_pd **result);
void pd_destroy(struct shunt_hca_pd *pd);
int mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		struct shunt_hca_mr **result);
void mr_deregister(struct shunt_hca_mr *keys);

/* cq.c */
/* Looks for new entries, and breaks the QPs that have a fault. */
void cq_catch_up(struct shunt_hca_cq *cq);
/* Its QP has been stopped: the slots that are left will be flushed. */
void cq_flush_later(struct ring *ring);
/* Drops the completions of a QP that has been stopped. */
void cq_forget(struct shunt_hca_cq *cq, struct shunt_hca_work_qp *qp);

/* failure.c */
/* Stops it, unless it is broken already. Without a cause, it takes the one that the kernel gives.
 */
void qp_break(struct shunt_hca_work_qp *qp, int error, const char *cause);
void cq_break_faulty_qps(struct shunt_hca_cq *cq);

#endif
