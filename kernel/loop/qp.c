// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Queue pairs: their rings, linking by mutual consent, and telling a peer that its end has gone. */
#include <linux/random.h>

#include "loop.h"

#define RING_BYTES (RING_PAGES * PAGE_SIZE)
/* Of one user, for one QP. Turning each away wakes its owner, under qps_lock. */
#define MAX_SUITORS 4

static DEFINE_MUTEX(qps_lock);
static struct rb_root qps = RB_ROOT;

static int compare_address(const void *address, const struct rb_node *node)
{
	return memcmp(address, &rb_entry(node, struct loop_qp, node)->out.address,
		      sizeof(struct shunt_loop_address));
}

static int compare_qps(struct rb_node *a, const struct rb_node *b)
{
	return compare_address(&rb_entry(a, struct loop_qp, node)->out.address, b);
}

static void put_ring(struct page **ring)
{
	unsigned int i;

	for (i = 0; i < RING_PAGES && ring[i]; i++)
		put_page(ring[i]);
}

/* A message that is half read when the device goes must not turn into zeros. */
static int map_ring(struct shunt_object *obj, struct page **ring, struct shunt_loop_area *area)
{
	int err = shunt_map_pages(obj, ring, RING_PAGES, SHUNT_MAP_KEEP_CONTENTS, &area->offset);

	if (!err)
		area->length = RING_BYTES;
	return err;
}

static int create_send_ring(struct shunt_object *obj, struct loop_qp *qp)
{
	unsigned int i;
	int err = 0;

	for (i = 0; i < RING_PAGES && !err; i++) {
		qp->send_ring[i] = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!qp->send_ring[i])
			err = -ENOMEM;
	}
	if (!err)
		err = map_ring(obj, qp->send_ring, &qp->out.send_ring);
	if (err)
		put_ring(qp->send_ring);
	return err;
}

int loop_qp_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct loop_qp *qp = obj->data;
	struct shunt_loop_qp_in attr;
	void *queue;
	int err = shunt_blob_get(obj, in, &attr, sizeof(attr), sizeof(attr));

	if (err)
		return err;
	if (attr.slot >= SHUNT_LOOP_CQ_SLOTS || attr.reserved || obj->send_cq != obj->recv_cq)
		return shunt_refuse(obj, -EINVAL, "a QP takes one CQ, and a slot below %u, not %u",
				    SHUNT_LOOP_CQ_SLOTS, attr.slot);
	/* It may come to hold the peer's ring without ever mapping it. */
	err = shunt_charge(obj, SHUNT_CHARGE_QUEUE_BYTES, RING_BYTES);
	if (!err)
		err = shunt_map_alloc(obj, PAGE_SIZE, 0, &queue, &qp->out.queue.offset);
	if (!err)
		err = create_send_ring(obj, qp);
	if (err)
		return err;

	qp->out.queue.length = PAGE_SIZE;
	qp->queue = queue;
	qp->cq = obj->recv_cq;
	qp->pd = obj->pd->data;
	qp->slot = attr.slot;
	qp->user = obj->user;
	qp->state = SHUNT_LOOP_QP_ALIVE;
	WRITE_ONCE(qp->queue->state, qp->state);
	INIT_LIST_HEAD(&qp->suitors);
	INIT_LIST_HEAD(&qp->suitor_node);
	rwlock_init(&qp->lock);

	mutex_lock(&qps_lock);
	do {
		get_random_bytes(&qp->out.address, sizeof(qp->out.address));
	} while (rb_find_add(&qp->node, &qps, compare_qps));
	mutex_unlock(&qps_lock);
	return 0;
}

static void announce(struct loop_qp *qp, u32 state)
{
	qp->state |= state;
	/* Pairs with the owner's acquire: who sees "abandoned" sees all that the peer committed. */
	smp_store_release(&qp->queue->state, qp->state);
	loop_cq_mark(qp);
}

static void set_peer(struct loop_qp *qp, struct loop_qp *peer)
{
	write_lock(&qp->lock);
	qp->peer = peer;
	write_unlock(&qp->lock);
}

static void withdraw(struct loop_qp *qp)
{
	list_del_init(&qp->suitor_node);
	qp->named = NULL;
}

static void turn_away_suitors(struct loop_qp *qp)
{
	struct loop_qp *suitor, *next;

	list_for_each_entry_safe(suitor, next, &qp->suitors, suitor_node) {
		withdraw(suitor);
		announce(suitor, SHUNT_LOOP_QP_ABANDONED);
	}
}

static void link_to(struct loop_qp *qp, struct loop_qp *peer)
{
	unsigned int i;

	for (i = 0; i < RING_PAGES; i++) {
		qp->receive_ring[i] = peer->send_ring[i];
		get_page(qp->receive_ring[i]);
	}
	set_peer(qp, peer);
	turn_away_suitors(qp);
}

static int wait_for(struct shunt_object *obj, struct loop_qp *peer)
{
	struct loop_qp *qp = obj->data, *suitor;
	unsigned int count = 0;

	list_for_each_entry(suitor, &peer->suitors, suitor_node)
		count += uid_eq(suitor->user, qp->user);
	if (count >= MAX_SUITORS)
		return shunt_refuse(obj, -EDQUOT,
				    "%u QPs of this user already wait for that one to name them",
				    count);
	qp->named = peer;
	list_add(&qp->suitor_node, &peer->suitors);
	return 0;
}

static int name_peer(struct shunt_object *obj, const struct shunt_loop_address *address)
{
	struct loop_qp *qp = obj->data;
	struct loop_qp *peer =
		rb_entry_safe(rb_find(address, &qps, compare_address), struct loop_qp, node);

	if (qp->named || qp->state != SHUNT_LOOP_QP_ALIVE)
		return shunt_refuse(obj, -EISCONN, "a QP connects only once: create another");
	if (!peer || peer->state != SHUNT_LOOP_QP_ALIVE)
		return shunt_refuse(
			obj, -ECONNREFUSED,
			"no QP on this host waits at that address: it is gone or taken");

	if (peer != qp && peer->named != qp)
		return wait_for(obj, peer);
	/* Both ends are whole before either hears of it, or its first wake-up could be lost. */
	withdraw(peer);
	link_to(qp, peer);
	if (peer != qp)
		link_to(peer, qp);
	announce(peer, SHUNT_LOOP_QP_LINKED);
	announce(qp, SHUNT_LOOP_QP_LINKED);
	return 0;
}

int loop_qp_connect(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct shunt_loop_address address;
	int err = shunt_blob_get(obj, in, &address, sizeof(address), sizeof(address));

	if (err)
		return err;
	mutex_lock(&qps_lock);
	err = name_peer(obj, &address);
	mutex_unlock(&qps_lock);
	return err;
}

int loop_qp_describe(struct shunt_object *obj, struct shunt_blob *out)
{
	struct loop_qp *qp = obj->data;
	bool linked;

	mutex_lock(&qps_lock);
	linked = qp->state & SHUNT_LOOP_QP_LINKED;
	mutex_unlock(&qps_lock);

	if (linked && !qp->out.receive_ring.length) {
		int err = map_ring(obj, qp->receive_ring, &qp->out.receive_ring);

		if (err)
			return err;
		shunt_charge(obj, SHUNT_CHARGE_QUEUE_BYTES, 0);
	}
	return shunt_blob_put(out, &qp->out, sizeof(qp->out), SHUNT_LOOP_REVISION);
}

void loop_qp_destroy(struct shunt_object *obj)
{
	struct loop_qp *qp = obj->data;

	mutex_lock(&qps_lock);
	rb_erase(&qp->node, &qps);
	withdraw(qp);
	turn_away_suitors(qp);
	if (qp->peer) {
		struct loop_qp *peer = qp->peer;

		/* This waits for the peer's doorbells to let go of us. */
		set_peer(peer, NULL);
		if (peer != qp)
			announce(peer, SHUNT_LOOP_QP_ABANDONED);
	}
	mutex_unlock(&qps_lock);
	put_ring(qp->send_ring);
	put_ring(qp->receive_ring);
}

void loop_qp_wake_peer(struct loop_qp *qp)
{
	read_lock(&qp->lock);
	if (qp->peer)
		loop_cq_mark(qp->peer);
	read_unlock(&qp->lock);
}
