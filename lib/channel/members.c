// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A hub's ranks: which are mapped, the proxy's peers, and their failures. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "channel/hub.h"
#include "memory/accelerator.h"
#include "transport/observe.h"

/* The same in all the containers of a host, whatever their names. 0 if it is unknown. */
static uint64_t identify_machine(void)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	uint64_t hash = 0;
	char text[64];
	ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof(text));

	for (ssize_t i = 0; i < length; i++)
		hash = (hash + text[i]) * 0x9e3779b97f4a7c15ull;
	if (fd >= 0)
		close(fd);
	return hash;
}

static int write_card(struct shunt_hub *hub, struct card *card)
{
	struct shunt_gpu_info info = { .size = sizeof(info) };
	struct gpu_traits traits;
	int error = accelerator->query(hub->gpu.gpu, &info) ?:
			    accelerator->traits(hub->gpu.gpu, &traits);

	if (error)
		return error;
	hub->processors = traits.processors;
	card->overlaps_processes = traits.overlaps_processes;
	card->machine = identify_machine();
	card->revision = SHUNT_DEV_REVISION;
	card->path = hub->path;
	memcpy(card->gpu_uuid, info.uuid, sizeof(info.uuid));
	return shunt_worker_address(hub->worker, &card->proxy);
}

bool member_is_local(const struct shunt_hub *hub, int rank)
{
	return hub->cards[rank].machine == hub->cards[hub->rank].machine;
}

static bool takes_turns(const struct shunt_hub *hub, int rank)
{
	const struct card *card = &hub->cards[rank];

	for (int other = 0; other < hub->size && !card->overlaps_processes; other++)
		if (other != rank && hub->cards[other].machine == card->machine &&
		    !memcmp(hub->cards[other].gpu_uuid, card->gpu_uuid, sizeof(card->gpu_uuid)))
			return true;
	return false;
}

/* NULL if nothing in the cards is against it. Both ranks come to the same answer. */
static const char *why_not_try(const struct shunt_hub *hub, int rank)
{
	const int pair[] = { hub->rank, rank };

	if (!member_is_local(hub, rank))
		return "the rank is on another host";
	for (int i = 0; i < 2; i++) {
		const struct card *card = &hub->cards[pair[i]];

		if (card->path == SHUNT_CHANNEL_PATH_PROXY)
			return "SHUNT_CHANNEL_PATH, or the hub's path, is proxy";
		if (card->path == SHUNT_CHANNEL_PATH_AUTO && takes_turns(hub, pair[i]))
			return "ranks take turns on a GPU, where a kernel that waits would waste its "
			       "turn; run MPS, or give each rank a GPU";
	}
	return NULL;
}

static int make_mailbox(struct shunt_hub *hub, struct mapped_rank *mapped)
{
	size_t length = sizeof(*mapped->ours);
	int error = accelerator->alloc(&hub->gpu, &length, (void **)&mapped->ours);

	if (error)
		return error;
	mapped->allocated = length;
	return hub_write_gpu(hub, mapped->ours, NULL, length);
}

static void drop_mailbox(struct shunt_hub *hub, struct mapped_rank *mapped)
{
	exchange_unmap(&mapped->swapped);
	if (mapped->allocated)
		accelerator->free(&hub->gpu, mapped->ours, mapped->allocated);
	*mapped = (struct mapped_rank){};
}

static int swap_mailboxes(struct shunt_hub *hub, struct mapped_rank *mapped, uint64_t deadline)
{
	struct member *member = &hub->members[mapped->rank];
	struct swapped_memory *swapped = &mapped->swapped;
	uint32_t ours = 0, theirs;
	char why_not[ERROR_TEXT_BYTES];
	struct shunt_peer *peer;
	bool has_mailbox;
	/* The first swap brings the peer up. */
	int error = exchange_swap(hub, mapped->rank, &ours, &theirs, sizeof(ours), deadline) ?:
			    shunt_job_peer(hub->job, mapped->rank, &peer);

	if (error)
		return error;
	if (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP)) {
		error_set(0, "%s reaches the rank, and maps no memory",
			  peer_device(peer)->info->name);
		member->why_not_mapped = error_copy();
		return 0;
	}
	has_mailbox = !make_mailbox(hub, mapped);
	snprintf(why_not, sizeof(why_not), "%s", shunt_last_error());
	error = exchange_map(hub, mapped->rank, has_mailbox ? mapped->ours : NULL,
			     sizeof(*mapped->ours), why_not, deadline, swapped);
	if (error)
		return error;
	if (swapped->is_ours_mapped && swapped->their_length == sizeof(*mapped->ours)) {
		mapped->theirs = (struct shunt_dev_mailbox *)swapped->theirs;
		return 0;
	}
	member->why_not_mapped = strdup(swapped->why ?: "its mailbox has another size");
	log_warn("channels with rank %d take the proxy, since the GPUs cannot map each other: %s",
		 mapped->rank, member->why_not_mapped ?: "");
	return 0;
}

static int try_mapping(struct shunt_hub *hub, int rank, uint64_t deadline)
{
	struct mapped_rank *mapped = &hub->mapped[hub->nr_links];
	struct member *member = &hub->members[rank];
	int error;

	mapped->rank = rank;
	if (rank == hub->rank) {
		error = make_mailbox(hub, mapped);
		mapped->theirs = mapped->ours;
	} else {
		error = swap_mailboxes(hub, mapped, deadline);
	}
	if (error || !mapped->theirs)
		drop_mailbox(hub, mapped);
	else
		member->link = hub->nr_links++;
	return error;
}

/* Each rank takes its partners in rising order, so no two wait for each other. */
static int map_members(struct shunt_hub *hub, uint64_t deadline)
{
	int error = 0, nr_local = 0;

	for (int rank = 0; rank < hub->size; rank++)
		nr_local += member_is_local(hub, rank);
	hub->mapped = calloc(nr_local + 1, sizeof(*hub->mapped));
	if (!hub->mapped)
		return fail(-ENOMEM, "out of memory for the records of %d ranks", nr_local);
	hub->nr_links = 1;
	for (int rank = 0; rank < hub->size && !error; rank++) {
		const char *why = why_not_try(hub, rank);
		struct member *member = &hub->members[rank];

		if (why)
			member->why_not_mapped = strdup(why);
		else
			error = try_mapping(hub, rank, deadline);
		if (!error && !member->link && member_is_local(hub, rank))
			log_info("channels with rank %d take the proxy: %s", rank,
				 member->why_not_mapped ?: "");
	}
	return error;
}

int members_meet(struct shunt_hub *hub, int error, uint64_t deadline)
{
	struct card card = {};

	hub->cards = calloc(hub->size, sizeof(*hub->cards));
	if (!error && !hub->cards)
		error = fail(-ENOMEM, "out of memory for the records of %d ranks", hub->size);
	error = exchange_agree(hub, error ?: write_card(hub, &card), "make its hub", deadline);
	if (!error)
		error = exchange_gather(hub, &card, hub->cards, sizeof(card), deadline);
	for (int rank = 0; !error && rank < hub->size; rank++)
		if (hub->cards[rank].revision != SHUNT_DEV_REVISION)
			error = fail(-EPROTO, "rank %d has channels of revision %u, and we have %u",
				     rank, hub->cards[rank].revision, SHUNT_DEV_REVISION);
	if (error)
		return error;
	hub->is_time_sliced = takes_turns(hub, hub->rank);
	return map_members(hub, deadline);
}

void members_unmap(struct shunt_hub *hub)
{
	for (uint32_t link = 1; link < hub->nr_links; link++)
		drop_mailbox(hub, &hub->mapped[link]);
}

void members_free(struct shunt_hub *hub)
{
	for (int rank = 0; hub->members && rank <= hub->size; rank++) {
		free(hub->members[rank].why_not_mapped);
		free(hub->members[rank].why_failed);
	}
	free(hub->members);
	free(hub->mapped);
	free(hub->cards);
	free(hub->why_first_failed);
}

struct shunt_peer *member_peer(struct shunt_hub *hub, int rank)
{
	struct member *member = &hub->members[rank];
	int error;

	if (rank == hub->size || hub->failures[rank])
		return NULL;
	if (member->peer)
		return member->peer;
	error = shunt_connect(hub->worker, &hub->cards[rank].proxy, SHUNT_ADDRESS_BYTES,
			      &member->peer);
	if (error) {
		member_fail(hub, rank, fail(error, "rank %d: %s", rank, shunt_last_error()));
		return NULL;
	}
	observe_peer_rank(member->peer, rank);
	list_add_tail(&member->connected, &hub->connected);
	return member->peer;
}

void member_fail(struct shunt_hub *hub, int rank, int error)
{
	struct member *member = &hub->members[rank];
	uint64_t *any = &hub->failures[hub->size + 1];

	if (hub->failures[rank])
		return;
	error = final_outcome(error);
	member->why_failed = error_copy();
	if (!hub->is_closing)
		log_warn("%s", shunt_last_error());
	if (!*any)
		hub->why_first_failed = error_copy();
	/* The GPU looks at these from the last to the first. */
	store_release(&hub->failures[rank], error);
	store_release(any, *any ?: (uint64_t)error);
	store_release(&hub->board->has_failure, 1);
	if (member->peer) {
		list_del(&member->connected);
		/* That ends its requests, and gives the rank the reason. */
		if (member->peer->phase < PEER_GONE)
			peer_end(member->peer, error);
	}
	hub->next_tick = 0;
}

int member_report(struct shunt_hub *hub, int rank)
{
	int error = hub->failures[rank];
	const char *why = rank > hub->size ? hub->why_first_failed : hub->members[rank].why_failed;

	return error ? fail(error, "%s", why ?: error_describe(error)) : 0;
}

static void member_check(struct shunt_hub *hub, int rank)
{
	struct shunt_peer *peer = hub->members[rank].peer;
	int status = peer ? shunt_peer_status(peer) : 0;

	if (status && status != -EINPROGRESS)
		member_fail(hub, rank,
			    fail(status, "channels with rank %d have ended: %s", rank,
				 shunt_last_error()));
}

void members_check(struct shunt_hub *hub)
{
	struct member *member, *next;

	list_for_each_entry_safe(member, next, &hub->connected, connected)
		member_check(hub, member - hub->members);
}
