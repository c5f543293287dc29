// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Channels. On the proxy path one is only a tag. On the mapped path it has a place in the pair's
 * mailboxes, which the lower rank assigns for good, and tells the higher when that asks.
 */
#include <stdio.h>
#include <stdlib.h>

#include "channel/transfer.h"
#include "util/sized.h"

enum {
	HANDLER_QUESTION,
	HANDLER_TAGS
};

/* The header of both. The answer's payload is all the tags so far. */
struct question {
	uint64_t tag, from;
};

static struct mapped_rank *mapped_sender(struct shunt_hub *hub, const struct shunt_am *message)
{
	const struct question *question = message->header;

	if (message->header_length != sizeof(*question) || question->from >= (uint64_t)hub->size ||
	    !hub->members[question->from].link || member_peer(hub, question->from) != message->peer)
		return NULL;
	return &hub->mapped[hub->members[question->from].link];
}

/* Its place, -ENOSPC if it will never have one, or -EINPROGRESS if only the lower rank knows. */
static int find_tag(const struct shunt_hub *hub, struct mapped_rank *mapped, uint64_t tag)
{
	for (uint32_t i = 0; i < mapped->nr_tags; i++)
		if (mapped->tags[i] == tag)
			return i;
	if (mapped->nr_tags == SHUNT_DEV_CHANNELS)
		return -ENOSPC;
	if (hub->rank > mapped->rank)
		return -EINPROGRESS;
	mapped->tags[mapped->nr_tags] = tag;
	return mapped->nr_tags++;
}

static int tell(struct shunt_hub *hub, struct mapped_rank *mapped, unsigned int handler,
		uint64_t tag)
{
	const struct shunt_op_attr attr = { .size = sizeof(attr), .flags = SHUNT_OP_HOST_MEMORY };
	const struct question question = { tag, hub->rank };
	struct shunt_peer *peer = member_peer(hub, mapped->rank);
	size_t length = handler == HANDLER_TAGS ? mapped->nr_tags * sizeof(tag) : 0;

	return peer ? shunt_am_send(peer, handler, &question, sizeof(question), mapped->tags,
				    length, &attr, NULL) :
		      member_report(hub, mapped->rank);
}

static void on_question(void *arg, const struct shunt_am *message)
{
	struct mapped_rank *mapped = mapped_sender(arg, message);
	const struct question *question = message->header;

	if (mapped && find_tag(arg, mapped, question->tag) != -EINPROGRESS)
		tell(arg, mapped, HANDLER_TAGS, 0);
}

static void on_tags(void *arg, const struct shunt_am *message)
{
	struct mapped_rank *mapped = mapped_sender(arg, message);

	if (!mapped || !message->payload || message->length > sizeof(mapped->tags))
		return;
	memcpy(mapped->tags, message->payload, message->length);
	mapped->nr_tags = message->length / sizeof(mapped->tags[0]);
}

void channels_listen(struct shunt_hub *hub)
{
	shunt_am_set_handler(hub->worker, HANDLER_QUESTION, on_question, hub);
	shunt_am_set_handler(hub->worker, HANDLER_TAGS, on_tags, hub);
}

struct opening {
	struct shunt_channel *channel;
	bool has_asked;
};

static int try_opening(void *arg)
{
	struct opening *opening = arg;
	struct shunt_channel *channel = opening->channel;
	struct shunt_hub *hub = channel->hub;
	uint32_t link = hub->members[channel->rank].link;
	struct mapped_rank *mapped = &hub->mapped[link];
	int index;

	/* On the mapped path too, the proxies' connection is what tells of a death. */
	if (!member_peer(hub, channel->rank) || !link)
		return member_report(hub, channel->rank);
	index = find_tag(hub, mapped, channel->tag);
	if (index == -EINPROGRESS && !opening->has_asked) {
		opening->has_asked = true;
		return tell(hub, mapped, HANDLER_QUESTION, channel->tag) ?: -EINPROGRESS;
	}
	if (index == -ENOSPC && !mapped->was_warned) {
		mapped->was_warned = true;
		log_warn("channels with rank %d have had %d tags, and further ones take the slower "
			 "proxy; reuse tags",
			 channel->rank, SHUNT_DEV_CHANNELS);
	}
	if (index >= 0)
		channel->index = index;
	return index == -EINPROGRESS ? index : 0;
}

static int check_attr(const struct shunt_hub *hub, int rank, uint64_t tag,
		      const struct shunt_channel_attr *attr)
{
	const struct shunt_channel_driver *driver = attr->driver;
	struct shunt_channel_driver known;
	int error = sized_read(&known, driver, shunt_channel_driver);

	if (error)
		return error;
	if (attr->flags & ~SHUNT_CHANNEL_PARTITIONED)
		return fail(-EINVAL, "the channel's flags, %#x, include unknown ones", attr->flags);
	if (driver && (attr->flags || !known.start || !known.test || !known.cancel))
		return fail(-EINVAL, "a driver needs start, test and cancel, and a plain channel");
	if (!driver && tag > SHUNT_CHANNEL_TAG_MAX)
		return fail(-EINVAL, "the tag %#llx is past SHUNT_CHANNEL_TAG_MAX",
			    (unsigned long long)tag);
	return driver ? 0 : hub_check_rank(hub, rank);
}

int shunt_channel_open(struct shunt_hub *hub, int rank, uint64_t tag,
		       const struct shunt_channel_attr *given, struct shunt_channel **opened)
{
	struct shunt_channel_attr attr;
	struct shunt_channel *channel;
	int error = hub_check(hub)					 ?:
			    sized_read(&attr, given, shunt_channel_attr) ?:
			    check_attr(hub, rank, tag, &attr);

	if (error)
		return error;
	if (!opened)
		return fail(-EINVAL, "the place for the new channel is NULL");
	channel = malloc(sizeof(*channel));
	if (!channel)
		return fail(-ENOMEM, "no memory for a channel");
	*channel = (struct shunt_channel){
		.hub = hub, .rank = hub->size, .index = -1, .driver = attr.driver
	};
	if (!attr.driver) {
		channel->rank = rank;
		channel->tag = tag | (attr.flags & SHUNT_CHANNEL_PARTITIONED ? TAG_PARTITIONED : 0);
	}
	error = hub_wait(hub, try_opening, &(struct opening){ .channel = channel },
			 deadline_after(clock_ns(), hub->timeout_ms));
	if (error == -EINPROGRESS)
		error = fail(
			-ETIMEDOUT,
			"the proxy of rank %d has not answered for %d ms; is its process stopped?",
			rank, hub->timeout_ms);
	if (error) {
		free(channel);
		return error;
	}
	pthread_mutex_lock(&hub->places_lock);
	list_add_tail(&channel->node, &hub->channels);
	pthread_mutex_unlock(&hub->places_lock);
	*opened = channel;
	return 0;
}

void shunt_channel_close(struct shunt_channel *channel)
{
	if (!channel || hub_check(channel->hub))
		return;
	pthread_mutex_lock(&channel->hub->places_lock);
	list_del(&channel->node);
	pthread_mutex_unlock(&channel->hub->places_lock);
	free(channel);
}

void channels_free(struct shunt_hub *hub)
{
	while (!list_empty(&hub->channels))
		shunt_channel_close(list_first_entry(&hub->channels, struct shunt_channel, node));
}

int channel_check(const struct shunt_channel *channel)
{
	return channel ? hub_check(channel->hub) : fail(-EINVAL, "the channel is NULL");
}

static const char *explain_path(const struct shunt_channel *channel)
{
	const struct member *member = &channel->hub->members[channel->rank];

	if (channel->driver)
		return "the program's driver carries it";
	if (channel->index >= 0)
		return "the GPUs map each other";
	return member->link	      ? "earlier tags have all the places in the mailboxes" :
	       member->why_not_mapped ?:
					"";
}

static bool receives_on(const struct shunt_transfer *transfer, const struct shunt_channel *channel)
{
	return !transfer_is(transfer, SHUNT_DEV_SEND) &&
	       transfer->device.rank == (uint32_t)channel->rank && transfer->tag == channel->tag &&
	       transfer->driver == channel->driver;
}

/* The run of the oldest transfer, so that later ones do not hide one that is stuck. */
static uint64_t name_pending_receive(const struct shunt_channel *channel)
{
	uint64_t least = 0;

	for (uint32_t i = 0; i < READ_ONCE(channel->hub->places_used); i++) {
		const struct shunt_transfer *transfer = place_holder(channel->hub, i);
		uint64_t run, name;

		if (!transfer || !receives_on(transfer, channel))
			continue;
		run = READ_ONCE(transfer_tally(transfer)->started);
		name = (uint64_t)transfer->device.serial << 32 | (uint32_t)run;
		if (run > transfer_ended(transfer) && (!least || name < least))
			least = name;
	}
	return least;
}

int shunt_channel_query(struct shunt_channel *channel, struct shunt_channel_info *info)
{
	struct shunt_channel_info ours = {};
	const struct shunt_peer *peer;
	int error = channel_check(channel);

	if (error)
		return error;
	ours.path = channel->index < 0 ? SHUNT_CHANNEL_PATH_PROXY : SHUNT_CHANNEL_PATH_MAPPED;
	snprintf(ours.why, sizeof(ours.why), "%s", explain_path(channel));
	hub_lock(channel->hub);
	peer = channel->hub->members[channel->rank].peer;
	if (peer)
		memcpy(ours.plugin, peer->facts.plugin, sizeof(ours.plugin));
	ours.pending_receive = name_pending_receive(channel);
	hub_unlock(channel->hub);
	return sized_write(info, &ours, shunt_channel_info);
}
