// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A context, and one turn of the thread at it: which queues have work, and when to stop looking. */
#include "kverbs.h"

/* In one turn. A mark stands for one queue, or for a few once there are more queues than marks. */
#define MARKS_PER_TURN 2

int kverbs_context_create(struct shunt_object *obj)
{
	struct kverbs_context *context = obj->data;
	void *bells;
	int err;

	context->port = obj->hca_data;
	context->area.length = PAGE_SIZE;
	err = kverbs_port_limits(obj, &context->limits);
	if (!err)
		err = shunt_map_alloc(obj, PAGE_SIZE, 0, &bells, &context->area.offset);
	if (err)
		return err;
	context->bells = bells;
	context->bells->alive = 1;
	context->bells->asleep = 1;
	context->parked = true;
	mutex_init(&context->lock);
	xa_init_flags(&context->queues, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	spin_lock_init(&context->hot_lock);
	INIT_LIST_HEAD(&context->hot_cqs);
	return kverbs_poller_join(context, obj->user);
}

void kverbs_context_destroy(struct kverbs_context *context)
{
	kverbs_poller_leave(context);
	xa_destroy(&context->queues);
	mutex_destroy(&context->lock);
}

static void take_marks(struct kverbs_context *context)
{
	struct shunt_kverbs_bells *bells = context->bells;
	unsigned long summary;
	unsigned int word;

	if (!READ_ONCE(bells->summary))
		return;
	/* These are full barriers, and pair with the owner's setting of the bits. */
	summary = xchg(&bells->summary, 0);
	for_each_set_bit(word, &summary, ARRAY_SIZE(bells->marks))
		context->marks[word] |= xchg(&bells->marks[word], 0);
}

static bool serve_next_mark(struct kverbs_context *context, struct kverbs_request *batch)
{
	u32 mark = find_next_bit(context->marks, SHUNT_KVERBS_MARKS, context->next_mark);
	bool has_more = false;
	u32 index;

	if (mark == SHUNT_KVERBS_MARKS)
		mark = find_first_bit(context->marks, SHUNT_KVERBS_MARKS);
	if (mark == SHUNT_KVERBS_MARKS)
		return false;
	for (index = mark; index < context->index_limit; index += SHUNT_KVERBS_MARKS) {
		struct kverbs_queue *queue = xa_load(&context->queues, index);

		if (queue)
			has_more |= kverbs_queue_post(queue, batch);
	}
	if (!has_more)
		__clear_bit(mark, context->marks);
	context->next_mark = mark + 1;
	return true;
}

static bool try_to_park(struct kverbs_context *context)
{
	/* Its barrier pairs with the owner's, between setting the summary and reading this. */
	smp_store_mb(context->bells->asleep, 1);
	context->parked = true;
	return !READ_ONCE(context->bells->summary);
}

enum kverbs_turn kverbs_context_turn(struct kverbs_context *context, struct kverbs_request *batch,
				     u64 now)
{
	enum kverbs_turn turn = TURN_IDLE;
	int marks = 0;

	if (!mutex_trylock(&context->lock))
		return TURN_IDLE;
	if (context->parked) {
		WRITE_ONCE(context->bells->asleep, 0);
		context->parked = false;
	}
	take_marks(context);
	while (marks < MARKS_PER_TURN && serve_next_mark(context, batch))
		marks++;
	if (kverbs_cqs_poll(context, now) || marks) {
		context->last_work_ns = now;
		turn = TURN_WORKED;
	} else if (kverbs_has_cooled(context->last_work_ns, now) && list_empty(&context->hot_cqs) &&
		   try_to_park(context)) {
		/* Whoever makes a CQ hot from now on wakes the context too. */
		turn = TURN_PARKED;
	}
	mutex_unlock(&context->lock);
	return turn;
}
