/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Message QPs made of two rings, for plug-ins that can share memory with the peer. The plug-in
 * supplies the memory and a bell; this supplies the data path, and polls only the busy QPs.
 */
#ifndef HCA_COMMON_RING_QP_H
#define HCA_COMMON_RING_QP_H

#include <shunt/plugin.h>

#include "hca/common/shuttle.h"
#include "util/list.h"

struct ring_qp;

/* One worker's QPs. */
struct ring_set {
	/* The QPs that are polled; the others are parked. */
	struct list_head active;
	unsigned int nr_active;
	unsigned int idle_checks;
	/* The QPs whose last reservation failed. */
	struct list_head starved;
	/* Makes the peer call ring_qp_wake() on its end, and wakes its worker if that is armed. */
	void (*ring_bell)(struct ring_qp *qp);
	/* Tells that a QP's `tx` has widened. Only a plug-in that makes rings narrow sets it. */
	void (*widened)(struct ring_qp *qp);
	bool has_membarrier;
};

struct ring_qp {
	struct shunt_hca_qp base;
	struct list_head active;
	struct ring_consumer rx;
	struct shuttle shuttle;
	/* Messages received since it was last parked. */
	uint32_t streak;
	/* The status has changed, or will once `rx` is empty, and poll has yet to say so. */
	bool has_status_news;
	/* The producer has been told that it may skip its fence. */
	bool spinning;
	struct ring_producer tx;
	/* The value of tx.control->watch at which we may skip ours. */
	uint32_t unfenced_watch;
	/* The status to take once `rx` is empty, or 0. */
	int32_t ending;
	uint32_t streak_at_sweep;
	struct list_head starved;
	struct ring_set *set;
	size_t ring_bytes;
};

void ring_set_init(struct ring_set *set, void (*ring_bell)(struct ring_qp *qp));

/* The message op `poll`, once the plug-in has passed its bells to ring_qp_wake(). */
int ring_set_poll(struct ring_set *set, struct shunt_hca_qp **ready, int max);

/*
 * The message op `arm`. After 0, all news rings a bell: the plug-in then marks itself armed,
 * fences, and looks at its bells once more.
 */
int ring_set_arm(struct ring_set *set);

/* Each direction has an area of RING_CONTROL_BYTES + `ring_bytes`; see ring_producer_init(). */
void ring_qp_init(struct ring_qp *qp, struct ring_set *set, size_t ring_bytes);
/*
 * Connects it. `order` is negative at one end and positive at the other, or 0 if they are the
 * same. The plug-in unmaps the areas after ring_qp_destroy().
 */
void ring_qp_start(struct ring_qp *qp, void *tx_area, void *rx_area, int order);
/* The peer has rung the bell. A spurious call does no harm. */
void ring_qp_wake(struct ring_qp *qp);
/* The peer has gone, or connecting has failed: the status follows the last message. */
void ring_qp_end(struct ring_qp *qp, int error);
void ring_qp_destroy(struct ring_qp *qp);

/* These are message ops as they stand. */
void *ring_qp_reserve(struct shunt_hca_qp *base, uint32_t length);
void ring_qp_commit(struct shunt_hca_qp *base, uint32_t length);
const void *ring_qp_peek(struct shunt_hca_qp *base, uint32_t *length);
void ring_qp_release(struct shunt_hca_qp *base);
int ring_qp_abandoned(struct shunt_hca_qp *base);

#endif
