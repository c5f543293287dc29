// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A port's thread. Users take turns, and each user's contexts take turns at that user's, so more
 * processes or queues win no larger share. A turn is bounded. With no context to serve, it sleeps.
 */
#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/sched/stat.h>

#include "kverbs.h"

#define MIN_NAP_NS (50 * NSEC_PER_USEC)
#define MAX_NAP_NS NSEC_PER_MSEC

struct kverbs_poller {
	struct task_struct *thread;
	spinlock_t lock; /* guards the next four, and the users */
	struct list_head users;
	struct list_head turns; /* the users that have a context that is not parked */
	unsigned int nr_awake; /* such contexts */
	struct kverbs_context *serving;
	wait_queue_head_t turn_ended;
	struct kverbs_request batch[BATCH];
};

static unsigned int poll_us = 10000;
module_param(poll_us, uint, 0644);
MODULE_PARM_DESC(poll_us,
		 "Microseconds for which idle queues are polled before they need a doorbell");

bool kverbs_has_cooled(u64 since, u64 now)
{
	return now - since >= (u64)READ_ONCE(poll_us) * NSEC_PER_USEC;
}

void kverbs_poller_wake(struct kverbs_context *context)
{
	struct kverbs_poller *poller = context->port->poller;
	struct kverbs_user *user = context->user;
	unsigned long flags;

	spin_lock_irqsave(&poller->lock, flags);
	context->woken = true;
	if (list_empty(&context->turn_node)) {
		if (list_empty(&user->turns))
			list_add_tail(&user->turn_node, &poller->turns);
		list_add_tail(&context->turn_node, &user->turns);
		poller->nr_awake++;
	}
	spin_unlock_irqrestore(&poller->lock, flags);
	wake_up_process(poller->thread);
}

static void leave_turns(struct kverbs_poller *poller, struct kverbs_context *context)
{
	lockdep_assert_held(&poller->lock);
	if (list_empty(&context->turn_node))
		return;
	list_del_init(&context->turn_node);
	poller->nr_awake--;
	if (list_empty(&context->user->turns))
		list_del(&context->user->turn_node);
}

static struct kverbs_context *begin_turn(struct kverbs_poller *poller)
{
	struct kverbs_context *context = NULL;
	struct kverbs_user *user;

	spin_lock_irq(&poller->lock);
	user = list_first_entry_or_null(&poller->turns, struct kverbs_user, turn_node);
	if (user) {
		context = list_first_entry(&user->turns, struct kverbs_context, turn_node);
		list_move_tail(&user->turn_node, &poller->turns);
		list_move_tail(&context->turn_node, &user->turns);
		context->woken = false;
	}
	poller->serving = context;
	spin_unlock_irq(&poller->lock);
	return context;
}

/* Returns how many contexts still want turns. */
static unsigned int end_turn(struct kverbs_poller *poller, enum kverbs_turn turn)
{
	unsigned int nr_awake;

	spin_lock_irq(&poller->lock);
	if (turn == TURN_PARKED && !poller->serving->woken)
		leave_turns(poller, poller->serving);
	poller->serving = NULL;
	nr_awake = poller->nr_awake;
	/* A waiter joins the queue before it takes the lock to look. */
	if (waitqueue_active(&poller->turn_ended))
		wake_up_all(&poller->turn_ended);
	spin_unlock_irq(&poller->lock);
	return nr_awake;
}

static void sleep_until_woken(struct kverbs_poller *poller)
{
	/* Its barrier pairs with that in wake_up_process(). */
	set_current_state(TASK_IDLE);
	if (list_empty(&poller->turns) && !kthread_should_stop())
		schedule();
	__set_current_state(TASK_RUNNING);
}

/* Spinning must not keep the CPU from those whose work we are waiting for. */
static void wait_a_moment(u64 idle_ns)
{
	ktime_t nap = clamp_t(u64, idle_ns / 4, MIN_NAP_NS, MAX_NAP_NS);

	if (single_task_running()) {
		cpu_relax();
		return;
	}
	set_current_state(TASK_IDLE);
	schedule_hrtimeout(&nap, HRTIMER_MODE_REL);
}

static int serve(void *arg)
{
	struct kverbs_poller *poller = arg;
	unsigned int idle_turns = 0, nr_awake;
	u64 last_work_ns = 0;

	while (!kthread_should_stop()) {
		struct kverbs_context *context = begin_turn(poller);
		u64 now = ktime_get_ns();
		enum kverbs_turn turn;

		if (!context) {
			sleep_until_woken(poller);
			continue;
		}
		turn = kverbs_context_turn(context, poller->batch, now);
		nr_awake = end_turn(poller, turn);
		if (turn == TURN_WORKED) {
			last_work_ns = now;
			idle_turns = 0;
		} else if (turn == TURN_IDLE && ++idle_turns >= nr_awake) {
			wait_a_moment(now - last_work_ns);
			idle_turns = 0;
		}
		cond_resched();
	}
	return 0;
}

int kverbs_poller_join(struct kverbs_context *context, kuid_t uid)
{
	struct kverbs_user *user, *spare = kzalloc(sizeof(*spare), GFP_KERNEL);
	struct kverbs_poller *poller = context->port->poller;

	if (!spare)
		return -ENOMEM;
	spare->uid = uid;
	INIT_LIST_HEAD(&spare->turns);
	INIT_LIST_HEAD(&context->turn_node);

	spin_lock_irq(&poller->lock);
	list_for_each_entry(user, &poller->users, node) {
		if (uid_eq(user->uid, uid))
			goto found;
	}
	user = spare;
	spare = NULL;
	list_add(&user->node, &poller->users);
found:
	user->nr_contexts++;
	context->user = user;
	spin_unlock_irq(&poller->lock);
	kfree(spare);
	return 0;
}

void kverbs_poller_leave(struct kverbs_context *context)
{
	struct kverbs_poller *poller = context->port->poller;
	struct kverbs_user *user = context->user;

	spin_lock_irq(&poller->lock);
	leave_turns(poller, context);
	wait_event_lock_irq(poller->turn_ended, poller->serving != context, poller->lock);
	if (!--user->nr_contexts) {
		WARN_ON_ONCE(atomic_long_read(&user->device_bytes));
		list_del(&user->node);
		kfree(user);
	}
	spin_unlock_irq(&poller->lock);
}

struct kverbs_poller *kverbs_poller_start(const char *name)
{
	struct kverbs_poller *poller = kvzalloc(sizeof(*poller), GFP_KERNEL);
	struct task_struct *thread;

	if (!poller)
		return ERR_PTR(-ENOMEM);
	spin_lock_init(&poller->lock);
	INIT_LIST_HEAD(&poller->users);
	INIT_LIST_HEAD(&poller->turns);
	init_waitqueue_head(&poller->turn_ended);
	thread = kthread_run(serve, poller, "kverbs/%s", name);
	if (IS_ERR(thread)) {
		kvfree(poller);
		return ERR_CAST(thread);
	}
	poller->thread = thread;
	return poller;
}

void kverbs_poller_stop(struct kverbs_poller *poller)
{
	if (!poller)
		return;
	kthread_stop(poller->thread);
	kvfree(poller);
}
