/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The loop plug-in: the common rings, in memory that the loop driver maps into both ends.
 *
 * A worker is a CQ of the driver, which only its owner maps. Bells, connections and deaths all
 * arrive there as marks, so a polling worker learns of them with no system call.
 */
#ifndef HCA_LOOP_H
#define HCA_LOOP_H

#include <shunt/abi/loop.h>
#include <shunt/broker.h>

#include "hca/common/ring_qp.h"

struct shunt_hca_pd {
	struct shunt_broker *broker;
	uint32_t handle;
};

struct shunt_hca {
	/* Stays empty: it serves the QPs that were given no PD. */
	struct shunt_hca_pd keyless;
};

struct loop_qp {
	struct ring_qp rings;
	struct shunt_hca_worker *worker;
	struct shunt_loop_queue *queue;
	void *tx_area, *rx_area;
	struct shunt_loop_qp_out layout;
	uint32_t handle;
	uint32_t slot;
	/* How our address compares with the peer's. */
	int order;
	struct loop_qp *next_in_slot;
};

struct shunt_hca_worker {
	struct shunt_loop_cq *cq;
	struct ring_set set;
	struct shunt_hca *hca;
	struct shunt_broker *broker;
	struct shunt_loop_cq_out layout;
	uint32_t handle;
	int event_fd;
	/* What cq->alive read when we last acted on it. */
	uint32_t alive;
	/* Times that we set cq->armed, less the events read: each ends in at most one. */
	uint32_t arms;
	uint32_t requests;
	/* Slots are dealt in turn, and shared once there are more QPs than slots. */
	uint32_t qps_created;
	struct loop_qp *slots[SHUNT_LOOP_CQ_SLOTS];
};

extern const struct shunt_services *services;
extern const struct shunt_message_ops loop_messages;

static inline struct loop_qp *to_loop_qp(struct shunt_hca_qp *base)
{
	return container_of(base, struct loop_qp, rings.base);
}

/* qp.c */
int loop_map(struct shunt_broker *broker, const struct shunt_loop_area *area, void *pointer);
int loop_qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		   struct shunt_hca_qp **created);
void loop_qp_destroy(struct shunt_hca_qp *base);
void loop_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address);
int loop_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address);
int loop_qp_abandoned(struct shunt_hca_qp *base);
void loop_qp_ring_bell(struct ring_qp *rings);
void loop_qp_answer_mark(struct loop_qp *qp);
int loop_copy(struct shunt_hca_qp *base, const struct shunt_copy *copy);

#endif
