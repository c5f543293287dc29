// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion events, which signal a CQ's eventfd, and asynchronous events, which are queued. */
#include <linux/export.h>
#include <linux/poll.h>

#include "broker.h"
#include "compat.h"

int broker_cq_attach(struct broker_object *cq, int fd)
{
	struct broker_file *file = cq->file;
	struct eventfd_ctx *eventfd;

	if (fd == -1)
		return 0;
	eventfd = eventfd_ctx_fdget(fd);
	if (IS_ERR(eventfd))
		return broker_refuse(file, PTR_ERR(eventfd), "descriptor %d is not an eventfd", fd);
	cq->eventfd = eventfd;
	mutex_lock(&file->cqs_lock);
	list_add(&cq->cq_node, &file->cqs);
	mutex_unlock(&file->cqs_lock);
	return 0;
}

void broker_cq_detach(struct broker_object *cq)
{
	if (!cq->eventfd)
		return;
	mutex_lock(&cq->file->cqs_lock);
	list_del(&cq->cq_node);
	mutex_unlock(&cq->file->cqs_lock);
	eventfd_ctx_put(cq->eventfd);
}

void shunt_cq_event(struct shunt_object *cq)
{
	struct eventfd_ctx *eventfd = to_broker_object(cq)->eventfd;

	if (eventfd)
		shunt_eventfd_signal(eventfd);
}
EXPORT_SYMBOL_GPL(shunt_cq_event);

/*
 * A worker sleeps on its CQ's descriptor alone, so every asynchronous event wakes it there too.
 * The user chooses how many CQs there are and how many watch each, so no spinlock may be held.
 */
static void wake_all(struct broker_file *file)
{
	struct broker_object *cq;

	wake_up_interruptible(&file->event_wait);
	mutex_lock(&file->cqs_lock);
	list_for_each_entry(cq, &file->cqs, cq_node) {
		shunt_eventfd_signal(cq->eventfd);
		cond_resched();
	}
	mutex_unlock(&file->cqs_lock);
}

static void wake_after_event(struct work_struct *work)
{
	wake_all(container_of(work, struct broker_file, event_work));
}

void broker_events_init(struct broker_file *file)
{
	spin_lock_init(&file->event_lock);
	INIT_KFIFO(file->events);
	init_waitqueue_head(&file->event_wait);
	mutex_init(&file->cqs_lock);
	INIT_LIST_HEAD(&file->cqs);
	INIT_WORK(&file->event_work, wake_after_event);
}

static void post(struct broker_file *file, u32 type, u32 handle, u32 detail)
{
	struct shunt_abi_event event = { .type = type, .handle = handle, .detail = detail };
	unsigned long flags;

	spin_lock_irqsave(&file->event_lock, flags);
	if (!kfifo_put(&file->events, event))
		file->events_dropped = true;
	spin_unlock_irqrestore(&file->event_lock, flags);
	queue_work(broker_workqueue, &file->event_work);
}

void shunt_object_event(struct shunt_object *pub, enum shunt_abi_event_type type, u32 detail)
{
	struct broker_object *obj = to_broker_object(pub);

	post(obj->file, type, obj->handle, detail);
}
EXPORT_SYMBOL_GPL(shunt_object_event);

void shunt_hca_event(struct shunt_hca *hca, enum shunt_abi_event_type type, u32 port)
{
	struct broker_file *file;
	unsigned long flags;

	spin_lock_irqsave(&hca->files_lock, flags);
	list_for_each_entry(file, &hca->files, hca_node)
		post(file, type, SHUNT_CONTEXT_HANDLE, port);
	spin_unlock_irqrestore(&hca->files_lock, flags);
}
EXPORT_SYMBOL_GPL(shunt_hca_event);

/* An owner that has closed the file, or exited, is not asleep on its CQs. */
void broker_event_gone(struct broker_file *file, bool removed)
{
	spin_lock_irq(&file->event_lock);
	file->gone = true;
	spin_unlock_irq(&file->event_lock);
	if (removed)
		wake_all(file);
	else
		wake_up_interruptible(&file->event_wait);
}

/* Once the device has gone, that is the answer to every later call. */
int broker_event_next(struct broker_file *file, struct shunt_abi_event *event)
{
	*event = (struct shunt_abi_event){};

	spin_lock_irq(&file->event_lock);
	if (!kfifo_get(&file->events, event)) {
		if (file->events_dropped)
			event->type = SHUNT_ABI_EVENT_OVERFLOW;
		else if (file->gone)
			event->type = SHUNT_ABI_EVENT_DEVICE_GONE;
		file->events_dropped = false;
	}
	spin_unlock_irq(&file->event_lock);
	return event->type ? 0 : -EAGAIN;
}

__poll_t broker_event_poll(struct broker_file *file)
{
	__poll_t ready = 0;

	spin_lock_irq(&file->event_lock);
	if (!kfifo_is_empty(&file->events) || file->events_dropped)
		ready = EPOLLIN | EPOLLRDNORM;
	if (file->gone)
		ready = EPOLLIN | EPOLLRDNORM | EPOLLHUP;
	spin_unlock_irq(&file->event_lock);
	return ready;
}
