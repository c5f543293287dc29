// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* An open device, and the handles and lifetimes of its objects. */
#include <sys/mman.h>

#include "connectx/model/model.h"

/* Handle 1 would give the key that ends a scatter list. */
#define FIRST_HANDLE 2

static size_t pages_bytes(void)
{
	return (size_t)MAX_UARS * getpagesize();
}

int context_open(void)
{
	int fd = memfd_create("connectx-uars", MFD_CLOEXEC), error;
	struct context *context;
	void *pages;

	if (fd < 0)
		return -errno;
	pages = mmap(NULL, pages_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (pages == MAP_FAILED) {
		error = -errno;
		close(fd);
		return error;
	}
	context = allocate(sizeof(*context));
	context->fd = fd;
	context->pages = pages;
	for (int kind = 0; kind < KINDS; kind++)
		list_init(&context->objects[kind]);
	list_init(&context->channels);
	list_add_tail(&context->link, &model->contexts);
	return fd_adopt(fd, FD_DEVICE, context);
}

void context_close(struct context *context)
{
	struct ib_uverbs_destroy_cq_resp ignored;
	struct channel *channel, *next_channel;
	struct object *object, *next;

	for (int kind = KINDS; kind--;)
		list_for_each_entry_safe(object, next, &context->objects[kind], link)
			object_destroy(object, &ignored);
	list_for_each_entry_safe(channel, next_channel, &context->channels, link) {
		fd_adopt(channel->read_fd, FD_OTHER, NULL);
		channel_close(channel);
	}
	munmap(context->pages, pages_bytes());
	list_del(&context->link);
	free(context);
	if (list_empty(&model->contexts)) {
		engine_stop();
		wire_close();
	}
}

void *object_create(struct context *context, enum kind kind, size_t bytes)
{
	struct object *object = allocate(bytes);
	uint32_t tries = 0, handle = model->last_handle;

	do {
		handle = max_u64((handle + 1) % MAX_OBJECTS, FIRST_HANDLE);
		if (++tries > MAX_OBJECTS)
			fault("a process may have only %d objects", MAX_OBJECTS);
	} while (model->objects[handle]);
	*object = (struct object){ .kind = kind, .handle = handle, .context = context };
	list_add_tail(&object->link, &context->objects[kind]);
	model->objects[handle] = object;
	model->last_handle = handle;
	return object;
}

void *object_find(const struct context *context, enum kind kind, uint32_t handle)
{
	struct object *object = handle < MAX_OBJECTS ? model->objects[handle] : NULL;

	if (!object || object->kind != kind || (context && object->context != context))
		return NULL;
	return object;
}

static void release_uar(struct uar *uar)
{
	struct context *context = uar->object.context;
	struct cq *cq;
	struct qp *qp;

	/* libmlx5 gives up its pages before it closes a device, whatever is left on that. */
	for_each_object(cq, context, KIND_CQ) if (cq->uar == uar) cq->uar = NULL;
	list_for_each_entry(qp, &uar->qps, on_uar)
		qp->uar = NULL;
	list_del(&uar->qps);
	context->page_is_taken[(uar->page - context->pages) / getpagesize()] = false;
}

static uint32_t release_cq(struct cq *cq)
{
	uint32_t unread;

	doorbells_finish_cq(cq);
	if (!cq->channel)
		return 0;
	unread = channel_retract(cq->channel, cq->object.cookie,
				 sizeof(struct ib_uverbs_comp_event_desc));
	return cq->notifications - unread;
}

int object_destroy(struct object *object, struct ib_uverbs_destroy_cq_resp *events_read)
{
	if (object->users)
		return -EBUSY;
	if (object->kind == KIND_UAR)
		release_uar((struct uar *)object);
	else if (object->kind == KIND_MR)
		((struct mr *)object)->pd->users--;
	else if (object->kind == KIND_CQ)
		events_read->comp_events_reported = release_cq((struct cq *)object);
	else if (object->kind == KIND_SRQ)
		((struct srq *)object)->pd->users--;
	else if (object->kind == KIND_QP)
		qp_release((struct qp *)object);
	if (object->events)
		object->events -= channel_retract(object->context->events, object->cookie,
						  sizeof(struct ib_uverbs_async_event_desc));
	events_read->async_events_reported = object->events;
	connectx_controls.pinned_bytes -= object->pinned_bytes;
	model->objects[object->handle] = NULL;
	list_del(&object->link);
	free(object);
	return 0;
}
