/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The loop driver's own structures.
 *
 * Locks, outermost first:
 *   qps_lock    who has named whom
 *   qp->lock    read: using qp->peer, and through it the peer's PD, CQ and work queue
 *   pd->lock    read: touching a region's pages
 * User memory is never faulted in under any of them, so no process can make another wait.
 */
#ifndef SHUNT_LOOP_PRIVATE_H
#define SHUNT_LOOP_PRIVATE_H

#include <linux/mm.h>
#include <linux/rbtree.h>
#include <linux/spinlock.h>
#include <shunt/abi/loop.h>
#include <shunt/driver.h>

#define RING_PAGES DIV_ROUND_UP(SHUNT_LOOP_RING_BYTES, PAGE_SIZE)

struct loop_pd {
	rwlock_t lock;
	struct rb_root regions;
};

struct loop_mr {
	struct rb_node node;
	u64 key;
	u64 address;
	u64 length;
	u32 rights;
	struct page **pages;
};

struct loop_cq {
	struct shunt_loop_cq *queue; /* shared with its owner */
	struct shunt_loop_cq_out out;
};

struct loop_qp {
	struct shunt_object *cq;
	struct loop_pd *pd;
	u32 slot;
	kuid_t user;
	struct shunt_loop_queue *queue; /* shared with its owner */
	struct shunt_loop_qp_out out;
	struct page *send_ring[RING_PAGES];

	/* Under qps_lock. */
	struct rb_node node;
	u32 state;
	struct loop_qp *named; /* until that QP answers or goes */
	struct list_head suitors; /* the QPs that have named this one */
	struct list_head suitor_node;
	struct page *receive_ring[RING_PAGES]; /* held here, so that it outlives the peer */

	rwlock_t lock;
	struct loop_qp *peer; /* changed under both locks */
};

/* cq.c */
int loop_cq_create(struct shunt_object *obj);
void loop_cq_mark(struct loop_qp *qp);
void loop_cq_complete(struct loop_qp *qp, u32 sequence, int status, u64 old_value);

/* mr.c */
int loop_mr_create(struct shunt_object *obj, const struct shunt_blob *in);
void loop_mr_destroy(struct shunt_object *obj);
struct loop_mr *loop_mr_check(struct loop_pd *pd, u64 key, u64 address, u64 length, u32 right);

/* qp.c */
int loop_qp_create(struct shunt_object *obj, const struct shunt_blob *in);
void loop_qp_destroy(struct shunt_object *obj);
int loop_qp_connect(struct shunt_object *obj, const struct shunt_blob *in);
int loop_qp_describe(struct shunt_object *obj, struct shunt_blob *out);
void loop_qp_wake_peer(struct loop_qp *qp);

/* copy.c */
void loop_execute(struct loop_qp *qp);

#endif
