// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading the GPU's triggers, in the order in which it made them. */
#include "channel/cpu.h"
#include "channel/transfer.h"
#include "util/trace.h"

#include <shunt/device/notes.cuh>

static void trace_trigger(unsigned int kind, const struct shunt_transfer *transfer,
			  uint32_t argument)
{
	static const char *const names[] = { "start",	"ready", "landed", "end",
					     "awaited", "help",	 "watch",  "timeout" };
	static const struct trace_type type = { "trigger",
						TRACE_INSTANT,
						{ { "kind", TRACE_CONSTANT },
						  { "rank", TRACE_SIGNED },
						  { "tag", TRACE_HEX },
						  { "argument", TRACE_UNSIGNED } } };

	trace(&type, (uintptr_t)names[kind % ARRAY_SIZE(names)],
	      transfer ? (int64_t)transfer->device.rank : -1,
	      transfer ? transfer->tag & SHUNT_CHANNEL_TAG_MAX : 0, argument);
}

static void tell_program(struct shunt_transfer *transfer)
{
	struct shunt_dev_record *record = transfer->device.record;
	shunt_transfer_fn function = load_acquire(&transfer->on_awaited);
	int64_t failure = transfer->hub->failures[transfer->device.rank];
	struct shunt_transfer_status status;
	/* A wait that a failure has ended before the start leaves no count. */
	bool has_run = READ_ONCE(record->tally.awaited) == transfer_ended(transfer) &&
		       transfer_ended(transfer) > transfer->device.base;

	transfer_report(transfer,
			failure && !has_run ? failure : (int64_t)READ_ONCE(record->tally.outcome),
			&status);
	if (function)
		function(transfer->user, &status);
	store_release(&record->told_waits, record->told_waits + 1);
}

static void act_on_transfer(struct shunt_transfer *transfer, unsigned int kind, uint32_t partition)
{
	bool sends = transfer_is(transfer, SHUNT_DEV_SEND);
	bool has_partition = partition < transfer->device.partitions;

	if (kind == SHUNT_DEV_TRIGGER_START)
		run_start(transfer);
	else if (kind == SHUNT_DEV_TRIGGER_READY && sends && has_partition)
		run_mark_ready(transfer, partition, 1);
	else if (kind == SHUNT_DEV_TRIGGER_LANDED && !sends && has_partition)
		run_land(transfer, partition);
	else if (kind == SHUNT_DEV_TRIGGER_END)
		run_end_pageable(transfer);
	else if (kind == SHUNT_DEV_TRIGGER_AWAITED)
		tell_program(transfer);
}

static void act_on(struct shunt_hub *hub, uint64_t word)
{
	unsigned int kind = word >> SHUNT_DEV_KIND_SHIFT & 0xf;
	uint32_t index = (word & ((1ull << SHUNT_DEV_KIND_SHIFT) - 1)) >> SHUNT_DEV_INDEX_SHIFT;
	uint32_t argument = word & ((1u << SHUNT_DEV_INDEX_SHIFT) - 1);
	bool names_transfer = kind != SHUNT_DEV_TRIGGER_HELP && kind != SHUNT_DEV_TRIGGER_WATCH;
	struct shunt_transfer *transfer = names_transfer ? place_holder(hub, index) : NULL;
	bool is_any = argument > (uint32_t)hub->size;

	trace_trigger(kind, transfer, argument);
	if (kind == SHUNT_DEV_TRIGGER_HELP) {
		courier_call(hub);
	} else if (kind == SHUNT_DEV_TRIGGER_WATCH || kind == SHUNT_DEV_TRIGGER_TIMEOUT) {
		for (int rank = is_any ? 0 : argument;
		     rank < (is_any ? hub->size : (int)argument + 1); rank++) {
			if (kind == SHUNT_DEV_TRIGGER_WATCH)
				member_peer(hub, rank);
			else
				watch_timed_out(hub, rank, transfer);
		}
	} else if (transfer) {
		act_on_transfer(transfer, kind, argument);
	}
}

bool triggers_read(struct shunt_hub *hub)
{
	struct shunt_dev_board *board = hub->board;
	uint64_t first = hub->triggers_read;

	/* The GPU cannot get a whole ring ahead before we tell it where we are. */
	for (;;) {
		/* Pairs with the fence before shunt_dev_trigger(). */
		uint64_t word =
			load_acquire(&board->triggers[hub->triggers_read % SHUNT_DEV_TRIGGERS]);

		if (word >> SHUNT_DEV_STAMP_SHIFT != shunt_dev_trigger_stamp(hub->triggers_read))
			break;
		hub->triggers_read++;
		act_on(hub, word);
	}
	if (hub->triggers_read == first)
		return false;
	store_release(&board->triggers_read, hub->triggers_read);
	return true;
}
