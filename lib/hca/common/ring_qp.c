// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Message QPs made of two rings: the data path, parking and waking.
 *
 * A consumer parks a ring that is idle, or all rings before it sleeps, and the producer then
 * rings a bell. No message is missed because each side stores, fences and then loads:
 *
 *	producer			consumer
 *	store the record's header	store watch = PARKED
 *	fence (A)			fence (B)
 *	load watch			load the record's header
 *
 * Fence A would stall the producer on every message. So a consumer that has been kept busy says
 * SPINNING, at which the producer leaves A out; to park such a ring, the consumer makes B a
 * membarrier(), which runs a fence on the producer's core.
 */
#include "hca/common/ring_qp.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Messages in a row that make a membarrier() worth its price. */
#define SPINNING_STREAK 512
/* Looks at empty rings between two searches for idle ones. */
#define SWEEP_CHECKS (1u << 16)
/* Polling this many costs less than their bells would. */
#define ALWAYS_ACTIVE 2

enum ring_watch {
	RING_WATCHED,
	RING_SPINNING,
	RING_PARKED,
	RING_WATCH_NEVER,
};

static struct ring_qp *to_ring_qp(struct shunt_hca_qp *base)
{
	return container_of(base, struct ring_qp, base);
}

static bool run_membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

void ring_set_init(struct ring_set *set, void (*ring_bell)(struct ring_qp *qp))
{
	*set = (struct ring_set){ .ring_bell = ring_bell };
	list_init(&set->active);
	list_init(&set->starved);
	set->has_membarrier = run_membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

void ring_qp_init(struct ring_qp *qp, struct ring_set *set, size_t ring_bytes)
{
	static const uint64_t no_news;

	*qp = (struct ring_qp){
		.base = { .status = -EINPROGRESS, .max_message = ring_max_message(ring_bytes) },
		/* An empty ring of one word, so that the data path need not ask for the status. */
		.rx = { .data = (const char *)&no_news },
		.unfenced_watch = set->has_membarrier ? RING_SPINNING : RING_WATCH_NEVER,
		.set = set,
		.ring_bytes = ring_bytes,
	};
	shuttle_init_unused(&qp->shuttle);
	list_init(&qp->active);
	list_init(&qp->starved);
}

static void activate(struct ring_qp *qp)
{
	if (!list_empty(&qp->active))
		return;
	list_add_tail(&qp->active, &qp->set->active);
	qp->set->nr_active++;
	/* It outlasts at least one sweep. */
	qp->streak_at_sweep = qp->streak - 1;
}

static void deactivate(struct ring_qp *qp)
{
	if (list_empty(&qp->active))
		return;
	list_del_init(&qp->active);
	qp->set->nr_active--;
}

void ring_qp_start(struct ring_qp *qp, void *tx_area, void *rx_area, int order)
{
	ring_producer_init(&qp->tx, tx_area, qp->ring_bytes);
	ring_consumer_init(&qp->rx, rx_area, qp->ring_bytes);
	if (order)
		shuttle_init(&qp->shuttle, order < 0 ? tx_area : rx_area, order < 0);
	qp->base.status = 0;
	qp->has_status_news = true;
	activate(qp);
}

void ring_qp_wake(struct ring_qp *qp)
{
	if (qp->base.status || !list_empty(&qp->active))
		return;
	WRITE_ONCE(qp->rx.control->watch, RING_WATCHED);
	activate(qp);
}

void ring_qp_end(struct ring_qp *qp, int error)
{
	if (qp->ending)
		return;
	qp->ending = error;
	qp->has_status_news = true;
	list_del_init(&qp->starved);
	activate(qp);
}

void ring_qp_destroy(struct ring_qp *qp)
{
	if (qp->tx.control) {
		WRITE_ONCE(qp->tx.control->closed, 1);
		/* Before our user changes a buffer; pairs with ring_qp_abandoned(). */
		smp_mb();
	}
	deactivate(qp);
	list_del(&qp->starved);
}

int ring_qp_abandoned(struct shunt_hca_qp *base)
{
	struct ring_qp *qp = to_ring_qp(base);

	/* After the caller's reads of the peer's buffer; pairs with ring_qp_destroy(). */
	smp_mb();
	return qp->ending || (qp->rx.control && READ_ONCE(qp->rx.control->closed));
}

static __noinline void ring_bell_if_parked(struct ring_qp *qp)
{
	uint32_t *watch = &qp->tx.control->watch, parked = RING_PARKED;

	/* Fence A. */
	smp_mb();
	if (READ_ONCE(*watch) == RING_PARKED &&
	    __atomic_compare_exchange_n(watch, &parked, RING_WATCHED, false, __ATOMIC_SEQ_CST,
					__ATOMIC_RELAXED))
		qp->set->ring_bell(qp);
}

static __noinline void *reserve_slowly(struct ring_qp *qp, uint32_t length)
{
	bool was_narrow = qp->tx.is_narrow;
	uint64_t head = qp->tx.head;
	void *room;

	if (qp->base.status || length > qp->base.max_message)
		return NULL;
	room = ring_reserve(&qp->tx, length);
	if (unlikely(was_narrow && !qp->tx.is_narrow))
		qp->set->widened(qp);
	if (!room && !qp->ending && (list_empty(&qp->starved) || qp->tx.head != head)) {
		list_move_tail(&qp->starved, &qp->set->starved);
		/* This or a lapsed reservation may have left a wrap, whose room must come back. */
		ring_bell_if_parked(qp);
	}
	return room;
}

void *ring_qp_reserve(struct shunt_hca_qp *base, uint32_t length)
{
	struct ring_qp *qp = to_ring_qp(base);

	if (shuttle_takes(&qp->shuttle, length))
		return shuttle_payload(&qp->shuttle);
	if (likely(ring_has_quick_room(&qp->tx, length)))
		return ring_reserved(&qp->tx);
	return reserve_slowly(qp, length);
}

void ring_qp_commit(struct shunt_hca_qp *base, uint32_t length)
{
	struct ring_qp *qp = to_ring_qp(base);

	if (shuttle_takes(&qp->shuttle, length)) {
		shuttle_commit(&qp->shuttle, qp->tx.head, length);
		/* With more peers the caller has others to send to, and polls each less often. */
		if (qp->set->nr_active <= ALWAYS_ACTIVE)
			shuttle_give_time();
	} else {
		ring_commit(&qp->tx, length);
	}
	/* What membarrier() turns into fence A. */
	barrier();
	if (unlikely(READ_ONCE(qp->tx.control->watch) != qp->unfenced_watch))
		ring_bell_if_parked(qp);
}

static __noinline void return_room(struct ring_qp *qp)
{
	struct ring_control *control = qp->rx.control;

	ring_return_room(&qp->rx);
	if (!qp->spinning && qp->streak >= SPINNING_STREAK && qp->set->has_membarrier &&
	    !list_empty(&qp->active)) {
		qp->spinning = true;
		WRITE_ONCE(control->watch, RING_SPINNING);
	}
	/* Pairs with the fence in room_has_returned(). */
	smp_mb();
	if (READ_ONCE(control->starved) &&
	    __atomic_exchange_n(&control->starved, 0, __ATOMIC_SEQ_CST))
		qp->set->ring_bell(qp);
}

/* Returns the length field of the ring's next record if that is neither short nor absent. */
static __force_inline uint32_t peek_short(struct ring_qp *qp, const void **message,
					  uint32_t *length)
{
	uint64_t on_ring = ring_next_length(&qp->rx);
	uint64_t on_shuttle = shuttle_length(&qp->shuttle, qp->rx.tail);

	*message = NULL;
	if (on_shuttle <= RING_LINE_MESSAGE) {
		qp->shuttle.is_peeked = true;
		*length = on_shuttle;
		*message = shuttle_payload(&qp->shuttle);
	} else if (on_ring <= RING_LINE_MESSAGE) {
		*length = on_ring;
		*message = ring_take(&qp->rx, on_ring);
	} else if (unlikely(on_ring <= RING_WRAP)) {
		return on_ring;
	}
	return 0;
}

static __noinline const void *peek_slowly(struct ring_qp *qp, uint32_t found, uint32_t *length)
{
	const void *message;

	if (qp->base.status)
		return NULL;
	if (found == RING_WRAP) {
		ring_follow_wrap(&qp->rx);
		return_room(qp);
		found = peek_short(qp, &message, length);
		if (!found)
			return message;
	}
	if (ring_record_is_sound(&qp->rx, found)) {
		*length = found;
		return ring_take(&qp->rx, found);
	}
	ring_qp_end(qp, -EPROTO);
	qp->base.status = -EPROTO;
	return NULL;
}

const void *ring_qp_peek(struct shunt_hca_qp *base, uint32_t *length)
{
	struct ring_qp *qp = to_ring_qp(base);
	const void *message;
	uint32_t other = peek_short(qp, &message, length);

	return likely(!other) ? message : peek_slowly(qp, other, length);
}

void ring_qp_release(struct shunt_hca_qp *base)
{
	struct ring_qp *qp = to_ring_qp(base);

	qp->streak++;
	if (qp->shuttle.is_peeked) {
		shuttle_release(&qp->shuttle);
		return;
	}
	ring_release(&qp->rx);
	if (unlikely(ring_owes_room(&qp->rx)))
		return_room(qp);
}

/* Fence B, for producers that have left fence A out. */
static void fence_producers(struct ring_set *set)
{
	struct timespec long_after_any_store = { .tv_nsec = 1000000 };

	if (set->has_membarrier && run_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED))
		return;
	/* A new seccomp filter has taken the call away. No ring will say SPINNING again. */
	set->has_membarrier = false;
	while (nanosleep(&long_after_any_store, &long_after_any_store) && errno == EINTR)
		;
}

static __force_inline bool has_message(const struct ring_qp *qp)
{
	return ring_next_length(&qp->rx) <= RING_WRAP ||
	       shuttle_length(&qp->shuttle, qp->rx.tail) <= RING_LINE_MESSAGE;
}

static bool is_idle(const struct ring_qp *qp)
{
	return !qp->has_status_news && qp->streak_at_sweep == qp->streak;
}

/* Parks the QPs that have had no message since their streak_at_sweep was set. */
static void park_idle(struct ring_set *set)
{
	bool any_spinning = false;
	struct ring_qp *qp, *next;

	list_for_each_entry(qp, &set->active, active) {
		if (!is_idle(qp))
			continue;
		any_spinning |= qp->spinning;
		qp->spinning = false;
		qp->streak = 0;
		qp->streak_at_sweep = 0;
		WRITE_ONCE(qp->rx.control->watch, RING_PARKED);
	}
	/* Fence B. */
	smp_mb();
	if (any_spinning)
		fence_producers(set);

	list_for_each_entry_safe(qp, next, &set->active, active) {
		if (is_idle(qp) && !has_message(qp))
			deactivate(qp);
		else if (is_idle(qp))
			WRITE_ONCE(qp->rx.control->watch, RING_WATCHED);
		qp->streak_at_sweep = qp->streak;
	}
	set->idle_checks = 0;
}

static void take_status_news(struct ring_qp *qp, bool is_readable)
{
	if (!qp->ending) {
		qp->has_status_news = false;
	} else if (qp->base.status || !is_readable) {
		qp->base.status = qp->ending;
		qp->has_status_news = false;
		deactivate(qp);
	}
}

static __noinline int poll_all(struct ring_set *set, struct shunt_hca_qp **ready, int max)
{
	struct ring_qp *qp, *next;
	int found = 0;

	list_for_each_entry_safe(qp, next, &set->active, active) {
		bool is_readable = has_message(qp);

		if (!is_readable && !qp->has_status_news)
			continue;
		if (found == max) {
			/* Starts here next time, so that no QP starves. */
			list_move_tail(&set->active, &qp->active);
			break;
		}
		if (qp->has_status_news)
			take_status_news(qp, is_readable);
		ready[found++] = &qp->base;
	}
	if (set->nr_active > ALWAYS_ACTIVE) {
		set->idle_checks += set->nr_active - min_u64(found, set->nr_active);
		if (set->idle_checks >= SWEEP_CHECKS)
			park_idle(set);
	}
	return found;
}

int ring_set_poll(struct ring_set *set, struct shunt_hca_qp **ready, int max)
{
	struct ring_qp *only = list_first_entry(&set->active, struct ring_qp, active);

	if (set->nr_active != 1 || unlikely(only->has_status_news))
		return poll_all(set, ready, max);
	ready[0] = &only->base;
	return has_message(only);
}

static bool room_has_returned(struct ring_qp *qp)
{
	WRITE_ONCE(qp->tx.control->starved, 1);
	/* Pairs with the fence in return_room(). */
	smp_mb();
	return READ_ONCE(qp->tx.control->tail) != qp->tx.tail;
}

int ring_set_arm(struct ring_set *set)
{
	struct ring_qp *qp, *next;
	int result = 0;

	list_for_each_entry_safe(qp, next, &set->starved, starved) {
		if (room_has_returned(qp)) {
			list_del_init(&qp->starved);
			result = -EBUSY;
		}
	}
	if (result)
		return result;
	list_for_each_entry(qp, &set->active, active)
		qp->streak_at_sweep = qp->streak;
	park_idle(set);
	return set->nr_active ? -EBUSY : 0;
}
