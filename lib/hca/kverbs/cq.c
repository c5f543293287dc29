// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion queues: reading the mapped ring, flushing broken QPs' slots, and sleeping. */
#include <sys/eventfd.h>

#include "hca/common/ib/status.h"
#include "hca/kverbs/kverbs.h"

static int set_up(struct shunt_hca_cq *cq, uint32_t depth)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_CQ };
	struct shunt_kverbs_cq_in in = { .depth = depth };
	struct shunt_kverbs_cq_out out = { 0 };
	int error;

	services->fd_begin();
	object.event_fd = cq->event_fd = services->fd_end(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (cq->event_fd < 0)
		return nic_fail(cq->event_fd, "cannot make a CQ's descriptor: %s",
				strerror(-cq->event_fd));
	error = services->broker->create(cq->hca->broker, &object, BLOB(in), BLOB(out),
					 &cq->handle);
	if (!error)
		error = hca_map(cq->hca, &out.area, &cq->shared);
	if (error)
		return error;
	cq->mapped_bytes = out.area.length;
	cq->entries = (struct shunt_kverbs_wc *)((char *)cq->shared + out.ring.start);
	cq->mask = out.ring.mask;
	return 0;
}

int cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result)
{
	struct shunt_hca_cq *cq = malloc(sizeof(*cq));
	int error;

	if (!cq)
		return nic_fail(-ENOMEM, "no memory for a CQ");
	*cq = (struct shunt_hca_cq){ .hca = hca };
	list_init(&cq->flushing);
	list_init(&cq->queues);
	error = set_up(cq, depth);
	if (error)
		cq_destroy(cq);
	else
		*result = cq;
	return error;
}

void cq_destroy(struct shunt_hca_cq *cq)
{
	services->broker->unmap(cq->hca->broker, cq->shared, cq->mapped_bytes);
	if (cq->handle)
		services->broker->destroy(cq->hca->broker, cq->handle);
	services->fd_close(cq->event_fd);
	free(cq);
}

/*
 * A revoked ring turns into a copy page by page, so a head that is read from the copy may count
 * entries that are not in theirs. The acquire pairs with the kernel's release of the entries.
 */
static __force_inline void read_head(struct shunt_hca_cq *cq)
{
	uint32_t head = load_acquire(&cq->shared->head);

	if (likely(READ_ONCE(cq->hca->bells->alive)))
		cq->head = head;
}

static __cold void answer_alert(struct shunt_hca_cq *cq)
{
	__atomic_exchange_n(&cq->shared->alerted, 0, __ATOMIC_ACQUIRE);
	cq->has_overrun = READ_ONCE(cq->shared->overrun);
	cq->knows_device_is_gone = hca_is_gone(cq->hca);
	cq_break_faulty_qps(cq);
}

/* The alert comes before the entry that failed, so a QP is stopped before that is polled. */
void cq_catch_up(struct shunt_hca_cq *cq)
{
	read_head(cq);
	if (unlikely(READ_ONCE(cq->shared->alerted) ||
		     (hca_is_gone(cq->hca) && !cq->knows_device_is_gone)))
		answer_alert(cq);
}

void cq_flush_later(struct ring *ring)
{
	struct shunt_hca_cq *cq = ring->queue.cq;

	read_head(cq);
	if (ring->queue.completed == ring->queue.posted || !list_empty(&ring->flushing))
		return;
	cq->flush_from = cq->head;
	list_add_tail(&ring->flushing, &cq->flushing);
	if (__atomic_exchange_n(&cq->shared->armed, 0, __ATOMIC_RELAXED))
		eventfd_write(cq->event_fd, 1);
}

static struct shunt_hca_work_qp *qp_of(const struct shunt_kverbs_wc *entry)
{
	return (struct shunt_hca_work_qp *)(uintptr_t)entry->cookie;
}

/* NULL if the request has completed already, as by a device's second flush of it. */
static __force_inline struct slot *complete_slot(const struct shunt_kverbs_wc *entry)
{
	struct shunt_hca_work_qp *qp = qp_of(entry);
	bool is_recv = entry->flags & SHUNT_KVERBS_WC_RECV;
	struct queue *queue = is_recv ? &qp->recvs.queue : &qp->sends.queue;

	if (is_recv && qp->srq)
		return &qp->srq->recvs.queue.slots[entry->number];
	if (unlikely(entry->number - queue->completed >= queue->posted - queue->completed))
		return NULL;
	queue->completed = entry->number + 1;
	return &queue->slots[entry->number & queue->mask];
}

static __cold uint32_t status_of(const struct shunt_kverbs_wc *entry, const struct slot *slot)
{
	uint32_t status = ib_wc_status_of(entry->status, slot->opcode == SHUNT_WR_RECV);

	if (!slot->verdict || (entry->status && status != SHUNT_WC_REMOTE_ACCESS))
		return status;
	qp_break(qp_of(entry), -EIO, "a request had an impossible remote address or key");
	return slot->verdict;
}

static __force_inline bool translate(const struct shunt_kverbs_wc *entry, struct shunt_wc *wc)
{
	struct slot *slot = complete_slot(entry);

	if (unlikely(!slot))
		return false;
	*wc = (struct shunt_wc){ .id = slot->id,
				 .length = slot->length,
				 .qp_user = qp_of(entry)->user,
				 .opcode = slot->opcode };
	if (unlikely(entry->status || slot->verdict)) {
		wc->status = status_of(entry, slot);
	} else if (slot->opcode == SHUNT_WR_RECV) {
		wc->length = entry->length;
		wc->imm = entry->imm;
		wc->flags = entry->flags & SHUNT_KVERBS_WC_IMM ? SHUNT_WC_IMM : 0;
		if (entry->flags & SHUNT_KVERBS_WC_WRITE)
			wc->opcode = SHUNT_WR_RECV_WRITE;
	}
	retire(slot);
	return true;
}

static __cold int flush(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	int count = 0;

	while (count < max && !list_empty(&cq->flushing)) {
		struct ring *ring = list_first_entry(&cq->flushing, struct ring, flushing);
		struct queue *queue = &ring->queue;

		if (queue->completed != queue->posted) {
			struct slot *slot = &queue->slots[queue->completed++ & queue->mask];

			wc[count++] = (struct shunt_wc){ .id = slot->id,
							 .qp_user = queue->qp->user,
							 .status = SHUNT_WC_FLUSHED,
							 .opcode = slot->opcode };
			retire(slot);
		}
		if (queue->completed == queue->posted)
			list_del_init(&ring->flushing);
	}
	return count;
}

static bool flush_is_due(const struct shunt_hca_cq *cq)
{
	return !list_empty(&cq->flushing) && (int32_t)(cq->tail - cq->flush_from) >= 0 &&
	       !cq->has_overrun;
}

int cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	uint32_t first = cq->tail;
	int count = 0;

	cq_catch_up(cq);
	while (count < max) {
		if (unlikely(flush_is_due(cq)))
			count += flush(cq, wc + count, max - count);
		else if (cq->tail != cq->head)
			count += translate(&cq->entries[cq->tail++ & cq->mask], wc + count);
		else
			break;
	}
	/* Pairs with the kernel's acquire, before it writes the entries again. */
	if (cq->tail != first)
		store_release(&cq->shared->tail, cq->tail);
	if (unlikely(cq->has_overrun) && !count)
		return nic_fail(-EOVERFLOW,
				"the CQ has overrun; make it as deep as all its queues together");
	return count;
}

/* The entries that stay move towards the head, which leaves the room where the kernel finds it. */
void cq_forget(struct shunt_hca_cq *cq, struct shunt_hca_work_qp *qp)
{
	uint32_t kept = cq->head;

	for (uint32_t at = cq->head; at != cq->tail;) {
		const struct shunt_kverbs_wc *entry = &cq->entries[--at & cq->mask];

		if (qp_of(entry) != qp)
			cq->entries[--kept & cq->mask] = *entry;
		else if (qp->srq && entry->flags & SHUNT_KVERBS_WC_RECV)
			retire(complete_slot(entry));
	}
	cq->flush_from = cq->head;
	cq->tail = kept;
	store_release(&cq->shared->tail, kept);
}

int cq_fd(struct shunt_hca_cq *cq)
{
	return cq->event_fd;
}

/* The device may have completed them all itself. */
static bool has_slots_to_flush(const struct shunt_hca_cq *cq)
{
	const struct ring *ring;

	list_for_each_entry(ring, &cq->flushing, flushing)
		if (ring->queue.completed != ring->queue.posted)
			return true;
	return false;
}

int cq_arm(struct shunt_hca_cq *cq)
{
	eventfd_t signals = 0;

	/* The device's events signal it too, and leave it armed. */
	eventfd_read(cq->event_fd, &signals);
	if (signals > !READ_ONCE(cq->shared->armed))
		hca_read_events(cq->hca);
	WRITE_ONCE(cq->shared->armed, 1);
	/* Pairs with the kernel's, between its news and its look at `armed`. */
	smp_mb();
	cq_catch_up(cq);
	return cq->tail != cq->head || has_slots_to_flush(cq) || cq->has_overrun ? -EBUSY : 0;
}
