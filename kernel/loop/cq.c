// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The mapped CQ. Nothing read from it can do more than raise its owner's own event. */
#include "loop.h"

int loop_cq_create(struct shunt_object *obj)
{
	struct loop_cq *cq = obj->data;
	void *queue;
	int err = shunt_map_alloc(obj, PAGE_SIZE, 0, &queue, &cq->out.queue.offset);

	if (err)
		return err;
	cq->out.queue.length = PAGE_SIZE;
	cq->queue = queue;
	WRITE_ONCE(cq->queue->alive, 1);
	return 0;
}

static struct shunt_loop_cq *queue_of(struct loop_qp *qp)
{
	struct loop_cq *cq = qp->cq->data;

	return cq->queue;
}

void loop_cq_mark(struct loop_qp *qp)
{
	struct shunt_loop_cq *queue = queue_of(qp);
	unsigned int word = qp->slot / 64;

	/* Each is a full barrier; the last pairs with the one between the owner's arm and look. */
	atomic64_fetch_or(BIT_ULL(qp->slot % 64), (atomic64_t *)&queue->marks[word]);
	atomic64_fetch_or(BIT_ULL(word), (atomic64_t *)&queue->summary);
	if (READ_ONCE(queue->armed) && xchg(&queue->armed, 0))
		shunt_cq_event(qp->cq);
}

/* The thread that reads this is the one in the doorbell, so it needs no barrier and no event. */
void loop_cq_complete(struct loop_qp *qp, u32 sequence, int status, u64 old_value)
{
	struct shunt_loop_cq *queue = queue_of(qp);

	WRITE_ONCE(queue->status, status);
	WRITE_ONCE(queue->old_value, old_value);
	WRITE_ONCE(queue->completed, sequence);
}
