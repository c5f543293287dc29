/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kverbs driver's own structures.
 *
 * Linux's HCA drivers trust a kernel caller: a key may name all of memory, and inline data is read
 * through a kernel pointer. So each mapped entry is copied once, and only what post.c has built
 * from the checked copy reaches them.
 *
 * Locks, outermost first:
 *   context->lock       its rings, keys and CQs. The thread only ever tries it, so no user can make
 *                       it wait; user memory is never touched under it
 *   context->hot_lock   the list of CQs that are being polled; irq-safe
 *   poller->lock        who is waiting for a turn; irq-safe
 */
#ifndef SHUNT_KVERBS_PRIVATE_H
#define SHUNT_KVERBS_PRIVATE_H

#include <linux/completion.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>
#include <shunt/abi/kverbs.h>
#include <shunt/driver.h>

/* Requests in one call to the device's driver, and completions from one. */
#define BATCH 16
/* The first ring of an area starts here. */
#define RINGS_START 128

/* A work id is a number in its low half, and these. No user's id ever enters the kernel. */
#define ID_RECV BIT_ULL(32)
#define ID_POISONED BIT_ULL(33)

struct kverbs_poller;

/* What a driver is known to do right for a kernel caller. */
struct kverbs_driver {
	enum rdma_driver_id id;
	bool has_inline;
	bool has_atomics;
};

/* One port of an RDMA device: an HCA of the broker. */
struct kverbs_port {
	struct ib_device *device;
	u32 number;
	const struct kverbs_driver *driver;
	struct shunt_hca *hca;
	struct kverbs_poller *poller; /* NULL if the port is unusable */
	struct ib_event_handler events;
};

/* A user id on one port. All but the last field are under poller->lock. */
struct kverbs_user {
	struct list_head node;
	kuid_t uid;
	unsigned int nr_contexts;
	struct list_head turn_node;
	struct list_head turns; /* its contexts that are not parked */
	atomic_long_t device_bytes;
};

struct kverbs_context {
	struct kverbs_port *port;
	struct shunt_kverbs_limits limits;
	struct shunt_kverbs_area area;
	struct shunt_kverbs_bells *bells; /* shared with its owner */

	struct mutex lock; /* see the lock order */
	struct xarray queues;
	u32 index_limit; /* above the index of every queue */
	DECLARE_BITMAP(marks, SHUNT_KVERBS_MARKS); /* taken from the bells, and not yet served */
	u32 next_mark;
	u64 last_work_ns;
	bool parked;
	const struct ib_qp *dying_qp; /* it may have been freed, so it is only compared */
	struct ib_wc completions[BATCH]; /* too large for the stack */

	spinlock_t hot_lock; /* guards hot_cqs, and each CQ's hot_node and dying */
	struct list_head hot_cqs;

	/* Under poller->lock. */
	struct kverbs_user *user;
	struct list_head turn_node;
	bool woken;
};

struct kverbs_pd {
	struct ib_pd *pd;
	struct xarray keys; /* its user's MRs by lkey, and so never the device's DMA key */
	struct ib_mr *poison; /* never made valid: a request with its key must fail */
};

struct kverbs_mr {
	struct ib_mr *mr;
	u64 address;
	u64 length;
	bool writable;
};

struct kverbs_cq {
	struct shunt_object *obj;
	struct kverbs_context *context;
	struct ib_cq *cq;
	struct shunt_kverbs_cq_out out;
	struct shunt_kverbs_cq *shared;
	struct shunt_kverbs_wc *entries;
	unsigned long charged;
	u32 head;
	bool overrun; /* set from interrupts too */
	u64 last_work_ns;
	/* A hot CQ is polled; any other is armed, and its interrupt makes it hot. */
	struct list_head hot_node;
	bool dying;
};

struct kverbs_ring {
	const u32 *head; /* these two are shared with its owner */
	const void *entries;
	u32 mask;
	u32 stride;
	u32 depth;
	u32 max_sge;
	u32 taken;
	u32 completed;
};

/* A QP, or an SRQ, which uses only the fields before @qp. */
struct kverbs_queue {
	struct kverbs_context *context;
	struct kverbs_pd *pd;
	struct shunt_kverbs_queue_out out;
	struct shunt_kverbs_queue *shared;
	unsigned long charged;
	u32 index;
	atomic_t halted; /* nothing more is taken from its rings */
	struct kverbs_ring recvs;
	struct ib_srq *srq;

	struct ib_qp *qp;
	struct kverbs_ring sends;
	struct kverbs_cq *send_cq;
	struct kverbs_cq *recv_cq;
	struct kverbs_queue *its_srq;
	u64 cookie;
	u32 max_inline;
	bool connected;
	bool has_error; /* one of its completions failed, and was no flush */
	bool stopped; /* its owner expects no more completions; set under context->lock */
	struct completion left_srq;
};

/* A request while it is checked and posted. The thread has BATCH of them. */
struct kverbs_request {
	union {
		struct ib_send_wr send;
		struct ib_rdma_wr rdma;
		struct ib_atomic_wr atomic;
		struct ib_recv_wr recv;
	};
	struct ib_sge sges[SHUNT_KVERBS_MAX_SGE];
	u8 inline_data[SHUNT_KVERBS_MAX_INLINE];
};

enum kverbs_turn {
	TURN_WORKED,
	TURN_IDLE,
	TURN_PARKED, /* it needs no turn until it is woken */
};

static inline struct kverbs_context *context_of(struct shunt_object *obj)
{
	return obj->context->data;
}

/* poller.c */
struct kverbs_poller *kverbs_poller_start(const char *name);
void kverbs_poller_stop(struct kverbs_poller *poller);
int kverbs_poller_join(struct kverbs_context *context, kuid_t uid);
/* Nothing may wake it any more. On return the thread has let go of it. */
void kverbs_poller_leave(struct kverbs_context *context);
/* From any context. */
void kverbs_poller_wake(struct kverbs_context *context);
/* Whether something that last had work at @since need no longer be polled. */
bool kverbs_has_cooled(u64 since, u64 now);

/* context.c */
int kverbs_context_create(struct shunt_object *obj);
void kverbs_context_destroy(struct kverbs_context *context);
enum kverbs_turn kverbs_context_turn(struct kverbs_context *context, struct kverbs_request *batch,
				     u64 now);

/* budget.c. The costs are of depths and widths that have been checked. */
unsigned long kverbs_cq_cost(u32 depth);
unsigned long kverbs_queue_cost(const struct shunt_kverbs_queue_in *attr);
/* Sets *@charged only on success. */
int kverbs_charge(struct shunt_object *obj, unsigned long bytes, unsigned long *charged);
void kverbs_uncharge(struct kverbs_context *context, unsigned long charged);

/* port.c */
int kverbs_port_limits(struct shunt_object *obj, struct shunt_kverbs_limits *limits);
int kverbs_port_describe(struct shunt_object *obj, struct shunt_kverbs_port *out);

/* memory.c */
int kverbs_pd_create(struct shunt_object *obj);
void kverbs_pd_destroy(struct kverbs_pd *pd);
int kverbs_mr_create(struct shunt_object *obj, const struct shunt_blob *in);
void kverbs_mr_destroy(struct shunt_object *obj);
bool kverbs_pd_allows(struct kverbs_pd *pd, const struct ib_sge *sge, bool writing);

/* cq.c */
int kverbs_cq_create(struct shunt_object *obj, const struct shunt_blob *in);
void kverbs_cq_destroy(struct kverbs_cq *cq);
/* From any context. */
void kverbs_cq_alert(struct kverbs_cq *cq);
/* Under context->lock, these two. The first gives some of the hot CQs a turn. */
bool kverbs_cqs_poll(struct kverbs_context *context, u64 now);
void kverbs_cq_drain(struct kverbs_cq *cq);

/* queue.c */
int kverbs_queue_create(struct shunt_object *obj, const struct shunt_blob *in);
void kverbs_queue_destroy(struct kverbs_queue *queue);
/* From any context. Only the first counts. */
void kverbs_queue_fault(struct kverbs_queue *queue, enum shunt_kverbs_fault fault);

/* qp_state.c */
int kverbs_qp_prepare(struct shunt_object *obj, u32 pkey_index);
int kverbs_qp_command(struct shunt_object *obj, const struct shunt_blob *in);
void kverbs_qp_look_for_failure(struct kverbs_queue *queue);
void kverbs_qp_reset(struct kverbs_queue *queue);
/* None of its completions is left in the device's CQs. */
void kverbs_qp_destroy(struct kverbs_queue *queue);

/* post.c. Under context->lock: posts a batch from each ring, and tells if more may be waiting. */
bool kverbs_queue_post(struct kverbs_queue *queue, struct kverbs_request *batch);

#endif
