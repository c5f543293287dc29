// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The places of transfers in a hub's tables, and taking them back once the GPU has let go. */
#include <stdlib.h>

#include "channel/transfer.h"

int places_create(struct shunt_hub *hub)
{
	size_t words = align_up(hub->max_transfers, 64) / 64;

	hub->transfers = calloc(hub->max_transfers, sizeof(struct shunt_transfer *));
	hub->places = calloc(words, sizeof(*hub->places));
	if (!hub->transfers || !hub->places)
		return fail(-ENOMEM, "out of memory for %u transfers", hub->max_transfers);
	if (hub->max_transfers % 64)
		hub->places[words - 1] = ~0ull << hub->max_transfers % 64;
	return 0;
}

void places_destroy(struct shunt_hub *hub)
{
	for (uint32_t i = 0; i < hub->places_used; i++) {
		struct shunt_transfer *transfer = hub->transfers[i];

		if (transfer && transfer->on_free)
			transfer->on_free(transfer->user);
		if (transfer)
			transfer_destroy(transfer);
	}
	free(hub->transfers);
	free(hub->places);
}

void graph_holds_put(void *arg)
{
	struct graph_holds *holds = arg;

	if (holds && !__atomic_sub_fetch(&holds->count, 1, __ATOMIC_ACQ_REL))
		free(holds);
}

void transfer_destroy(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;

	if (transfer->is_urgent)
		__atomic_sub_fetch(&hub->nr_urgent, 1, __ATOMIC_RELAXED);
	pool_put(&hub->pinned, transfer->staging);
	pool_put(&hub->pinned, transfer->arrivals);
	pool_put(&hub->on_gpu, transfer->marks);
	graph_holds_put(transfer->holds);
	pieces_free(transfer);
	free(transfer->run.marks);
	free(transfer->host_marks);
	free(transfer);
}

static void occupy(struct shunt_transfer *transfer, uint32_t index)
{
	struct shunt_kernel_transfer *device = &transfer->device;
	struct shunt_hub *hub = transfer->hub;
	struct shunt_dev_record *record = &hub->records[index];

	device->index = index;
	device->serial = ++hub->serial;
	device->record = record;
	device->state = &hub->device_copy.states[index];
	device->base = record->tally.ended;
	transfer->stream_waits = record->stream_waits;
	transfer->counted_runs = device->base;
	record->is_idle = 0;
	hub->places[index / 64] |= 1ull << index % 64;
	/* Pairs with the acquire in place_holder(). */
	store_release(&hub->transfers[index], transfer);
	if (index >= hub->places_used)
		WRITE_ONCE(hub->places_used, index + 1);
}

/* The lowest that is free, so that the GPU meets pending transfers about in their order. */
static bool try_taking(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;
	uint32_t words = align_up(hub->max_transfers, 64) / 64;
	bool has_room;

	pthread_mutex_lock(&hub->places_lock);
	while (hub->first_free < words && !~hub->places[hub->first_free])
		hub->first_free++;
	has_room = hub->first_free < words;
	if (has_room)
		occupy(transfer,
		       hub->first_free * 64 + __builtin_ctzll(~hub->places[hub->first_free]));
	pthread_mutex_unlock(&hub->places_lock);
	return has_room;
}

int place_take(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;

	if (try_taking(transfer))
		return 0;
	hub_lock(hub);
	places_reap(hub);
	hub_unlock(hub);
	if (try_taking(transfer))
		return 0;
	return fail(
		-ENOSPC,
		"the hub has %u transfers that are not freed, pending or in graphs, which is its "
		"max_transfers",
		hub->max_transfers);
}

struct shunt_transfer *place_holder(struct shunt_hub *hub, uint32_t index)
{
	return index < hub->max_transfers ? load_acquire(&hub->transfers[index]) : NULL;
}

static bool is_unused(const struct shunt_transfer *transfer)
{
	/* In this order: a graph's last launch has written its start before it lets go. */
	return (!transfer->holds || load_acquire(&transfer->holds->count) == 1) &&
	       load_acquire(&transfer->device.record->stream_waits) >= transfer->stream_waits &&
	       host_link_has_passed(transfer->hub, transfer->last_cell) &&
	       transfer_ended(transfer) >= transfer_last_run(transfer);
}

static void keep_lost_error(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;
	int64_t outcome = transfer_tally(transfer)->outcome;

	if (hub->lost_error || transfer->was_asked_for_result || transfer->on_awaited ||
	    transfer_ended(transfer) == transfer->device.base || outcome >= 0)
		return;
	hub->lost_error = transfer_report(transfer, outcome, NULL);
	hub->why_lost = error_copy();
	if (outcome == -EMSGSIZE)
		log_warn("%s", shunt_last_error());
}

static void reap(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub = transfer->hub;
	uint32_t index = transfer->device.index;

	list_del(&transfer->run.node);
	if (transfer_is(transfer, SHUNT_DEV_MAPPED))
		watch_mapped(transfer);
	keep_lost_error(transfer);
	if (transfer->on_free)
		transfer->on_free(transfer->user);
	pthread_mutex_lock(&hub->places_lock);
	WRITE_ONCE(hub->transfers[index], NULL);
	hub->places[index / 64] &= ~(1ull << index % 64);
	hub->first_free = min_u64(hub->first_free, index / 64);
	pthread_mutex_unlock(&hub->places_lock);
	transfer_destroy(transfer);
}

void places_reap(struct shunt_hub *hub)
{
	struct shunt_transfer *transfer, *next;
	struct list_head freed, unused;

	list_init(&freed);
	list_init(&unused);
	pthread_mutex_lock(&hub->places_lock);
	list_splice_tail_init(&hub->freed, &freed);
	pthread_mutex_unlock(&hub->places_lock);
	list_splice_tail_init(&freed, &hub->lingering);
	list_for_each_entry_safe(transfer, next, &hub->lingering, node)
		if (is_unused(transfer))
			list_move_tail(&transfer->node, &unused);
	/* Their last triggers must not be taken for those of the places' next holders. */
	if (!list_empty(&unused))
		triggers_read(hub);
	list_for_each_entry_safe(transfer, next, &unused, node)
		reap(transfer);
}
