// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion channels and asynchronous events. Both kinds of event start with a 64-bit cookie. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "connectx/model/model.h"

struct channel *channel_open(struct context *context)
{
	struct channel *channel;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	fcntl(ends[1], F_SETFL, O_NONBLOCK);
	channel = allocate(sizeof(*channel));
	channel->context = context;
	channel->read_fd = fd_adopt(ends[0], FD_CHANNEL, channel);
	channel->write_fd = fd_adopt(ends[1], FD_PRIVATE, NULL);
	list_add_tail(&channel->link, &context->channels);
	return channel;
}

void channel_close(struct channel *channel)
{
	struct context *context = channel->context;
	struct cq *cq;

	for_each_object(cq, context, KIND_CQ) if (cq->channel == channel) cq->channel = NULL;
	if (context->events == channel)
		context->events = NULL;
	fd_close(channel->write_fd);
	list_del(&channel->link);
	free(channel);
}

void channel_write(struct channel *channel, const void *event, size_t bytes)
{
	if (channel && write(channel->write_fd, event, bytes) != (ssize_t)bytes)
		fault("cannot queue an event, as if thousands were unread: %s", strerror(errno));
}

uint32_t channel_retract(struct channel *channel, uint64_t cookie, size_t event_bytes)
{
	uint64_t event[sizeof(struct ib_uverbs_async_event_desc) / sizeof(uint64_t)];
	uint32_t count = 0;
	int unread = 0;

	if (!channel || ioctl(channel->read_fd, FIONREAD, &unread))
		return 0;
	for (; unread > 0 && read(channel->read_fd, event, event_bytes) > 0;
	     unread -= event_bytes) {
		if (event[0] == cookie)
			count++;
		else
			channel_write(channel, event, event_bytes);
	}
	return count;
}

void raise_event(struct object *object, enum ibv_event_type type)
{
	struct ib_uverbs_async_event_desc event = { .element = object->cookie, .event_type = type };

	cqs_publish();
	object->events++;
	channel_write(object->context->events, &event, sizeof(event));
}

void raise_port_event(int type)
{
	struct ib_uverbs_async_event_desc event = { .element = 1, .event_type = type };
	struct context *context;

	list_for_each_entry(context, &model->contexts, link)
		channel_write(context->events, &event, sizeof(event));
}
