/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Taking the cells that a link brings: pieces of messages, puts, and the host's requests. */
#ifndef SHUNT_DEVICE_CELLS_CUH
#define SHUNT_DEVICE_CELLS_CUH

#include <shunt/device/mapped.cuh>
#include <shunt/device/staging.cuh>

/* A piece that names no receive of this link's, as after a failure, is dropped. */
SHUNT_DEV_INLINE void shunt_dev_open_piece(struct shunt_dev_hub *hub, char *bytes,
					   struct shunt_dev_task *task)
{
	const struct shunt_dev_words *header = &task->words;
	const struct shunt_kernel_transfer *t;
	struct shunt_dev_state *state;

	if ((uint32_t)header->a >= hub->nr_transfers)
		return;
	state = &hub->states[(uint32_t)header->a];
	if (!shunt_dev_is_active(state) || !shunt_dev_enter(state))
		return;
	t = &state->transfer;
	if (t->flags & SHUNT_DEV_SEND || &hub->links[t->link] != task->link ||
	    (uint32_t)state->ticket != header->a >> 32 || !header->c ||
	    !shunt_dev_fits(header->b, header->c, t->length)) {
		shunt_dev_leave(state);
		return;
	}
	task->state = state;
	if (header->kind == SHUNT_DEV_CELL_DATA)
		shunt_dev_copy_of(t, bytes, header->b,
				  shunt_dev_min(header->c, task->link->cell_bytes), &task->copy);
}

SHUNT_DEV_INLINE void shunt_dev_count_arrivals(const struct shunt_kernel_transfer *t,
					       uint64_t offset, uint64_t end)
{
	uint64_t bytes = shunt_dev_partition_bytes(t);

	for (uint32_t i = (uint32_t)(offset / bytes); offset < end; i++) {
		uint64_t share = shunt_dev_min(end, (i + 1) * bytes) - offset;

		offset += share;
		if (shunt_dev_add(&t->marks[i], share) + share != bytes)
			continue;
		/* Others brought the rest of it. */
		if (share != bytes)
			shunt_dev_fence_system();
		if (t->flags & SHUNT_DEV_PAGEABLE)
			shunt_dev_trigger(t->hub, SHUNT_DEV_TRIGGER_LANDED, t->index, i);
		else
			shunt_dev_store(&t->arrivals[i].whole,
					shunt_dev_load(&t->state->tally.started));
	}
}

/* The bytes of our part of a segment that a put or a signal names, or NULL. */
SHUNT_DEV_INLINE char *shunt_dev_put_target(const struct shunt_dev_hub *hub,
					    const struct shunt_dev_words *header, uint64_t length)
{
	uint32_t index = (uint32_t)header->a;
	const struct shunt_dev_part *parts =
		index < SHUNT_DEV_SEGMENTS ? hub->segments[index] : NULL;

	if (!parts || !shunt_dev_fits(header->b, length, parts[hub->rank].length))
		return NULL;
	return parts[hub->rank].base + header->b;
}

SHUNT_DEV_INLINE void shunt_dev_signal(uint64_t *word, uint64_t value, bool adds)
{
	if (adds)
		shunt_dev_add_anywhere(word, value);
	else
		shunt_dev_store(word, value);
}

/* The host waits for its cell's end, or keeps the transfer until then. */
SHUNT_DEV_INLINE void shunt_dev_open_request(const struct shunt_kernel_transfer *t,
					     struct shunt_dev_task *task)
{
	const struct shunt_dev_words *header = &task->words;
	uint64_t bytes = t->partitions ? shunt_dev_partition_bytes(t) : t->length;
	uint64_t length = 0;

	task->total = header->kind >= SHUNT_DEV_CELL_UNPACK ? header->c : 0;
	if (header->kind == SHUNT_DEV_CELL_START && shunt_dev_packs_at_start(t)) {
		length = t->length;
	} else if (header->kind == SHUNT_DEV_CELL_READY && t->flags & SHUNT_DEV_STAGED) {
		length = header->c * bytes;
	} else if (header->kind == SHUNT_DEV_CELL_UNPACK) {
		if (!shunt_dev_is_unpacked(t, task->total))
			length = shunt_dev_received(t, shunt_dev_load(&t->record->tally.outcome));
		if (length && !shunt_dev_claim_unpacking(t, task->total, true))
			length = 0;
	} else if (header->kind == SHUNT_DEV_CELL_UNPACK_PARTITION &&
		   shunt_dev_claim_partition(t, (uint32_t)header->b, task->total) ==
			   SHUNT_DEV_OURS_TO_UNPACK) {
		length = bytes;
	}
	if (length)
		shunt_dev_copy_of(t, t->staging + header->b * bytes, header->b * bytes, length,
				  &task->copy);
}

SHUNT_DEV_INLINE void shunt_dev_end_request(const struct shunt_kernel_transfer *t,
					    const struct shunt_dev_task *task)
{
	uint32_t kind = task->words.kind;
	uint32_t first = (uint32_t)task->words.b, count = (uint32_t)task->words.c;
	struct shunt_dev_run run;

	if (kind == SHUNT_DEV_CELL_START) {
		shunt_dev_begin(t, &run);
		shunt_dev_launch(t, run.number, run.ticket);
	} else if (kind == SHUNT_DEV_CELL_READY && t->flags & SHUNT_DEV_MAPPED) {
		shunt_dev_mark_ready(t, first, count);
	} else if (kind == SHUNT_DEV_CELL_READY) {
		for (uint32_t i = first; i < first + count; i++)
			shunt_dev_trigger(t->hub, SHUNT_DEV_TRIGGER_READY, t->index, i);
	} else if (task->copy.length && kind == SHUNT_DEV_CELL_UNPACK) {
		shunt_dev_note_unpacked(t, task->total);
	} else if (task->copy.length) {
		shunt_dev_store(&t->arrivals[first].whole, task->total);
	}
	shunt_dev_fence_system();
}

SHUNT_DEV_INLINE bool shunt_dev_is_request(const struct shunt_dev_hub *hub,
					   const struct shunt_dev_task *task)
{
	return task->words.kind >= SHUNT_DEV_CELL_START && task->link == hub->links;
}

/* The proxy's cells go one at a time, so that only the one who has a cell reads its header. */
SHUNT_DEV_INLINE bool shunt_dev_claim_cell(struct shunt_dev_hub *hub, struct shunt_dev_link *link,
					   uint64_t cell, struct shunt_dev_words *header)
{
	const struct shunt_dev_note *note = &link->in->headers[cell % SHUNT_DEV_CELLS];
	bool is_next = shunt_dev_load(&link->ended) == cell, is_hosts = link == hub->links;

	if (is_hosts ? !is_next || cell >= shunt_dev_load(&hub->cells_posted) :
		       !shunt_dev_read_note(note, shunt_dev_cell_stamp(cell), header) ||
			       (header->kind >= SHUNT_DEV_CELL_SIGNAL_SET && !is_next))
		return false;
	if (!shunt_dev_replace(&link->claimed, cell, cell + 1))
		return false;
	/* Pairs with the writer's fence, or the proxy's release. */
	shunt_dev_fence_system();
	if (is_hosts)
		shunt_dev_read_note(note, shunt_dev_cell_stamp(cell), header);
	return true;
}

SHUNT_DEV_SLOW bool shunt_dev_take_cell(struct shunt_dev_hub *hub, struct shunt_dev_link *link,
					struct shunt_dev_task *task)
{
	uint64_t cell = shunt_dev_load(&link->claimed);
	struct shunt_dev_words *header = &task->words;
	char *bytes = link->in_cells + cell % SHUNT_DEV_CELLS * link->cell_bytes;

	if (!shunt_dev_claim_cell(hub, link, cell, header))
		return false;
	task->sequel = SHUNT_DEV_THEN_END_CELL;
	task->state = NULL;
	task->link = link;
	task->cell = cell;
	task->copy.length = 0;
	if (header->kind <= SHUNT_DEV_CELL_WRITTEN) {
		shunt_dev_open_piece(hub, bytes, task);
	} else if (header->kind == SHUNT_DEV_CELL_PUT) {
		task->copy.buffer = shunt_dev_put_target(hub, header, header->c);
		task->copy.layout = NULL;
		task->copy.flat = bytes;
		task->copy.offset = 0;
		task->copy.unpacks = true;
		if (task->copy.buffer)
			task->copy.length = shunt_dev_min(header->c, link->cell_bytes);
	} else if (shunt_dev_is_request(hub, task)) {
		shunt_dev_open_request(&hub->records[header->a].transfer, task);
	}
	return true;
}

/* Returns true if that was the last of a message, and the task is now to end its receive. */
SHUNT_DEV_INLINE bool shunt_dev_end_cell(struct shunt_dev_hub *hub, struct shunt_dev_task *task)
{
	const struct shunt_dev_words *header = &task->words;
	struct shunt_dev_state *state = task->state;

	/* Before anyone hears of the bytes, or may overwrite the cell. */
	shunt_dev_fence_system();
	if (state) {
		if (state->transfer.partitions)
			shunt_dev_count_arrivals(&state->transfer, header->b,
						 header->b + header->c);
		shunt_dev_add(&state->moved, header->c);
	} else if (shunt_dev_is_request(hub, task)) {
		shunt_dev_end_request(&hub->records[header->a].transfer, task);
	} else if (header->kind >= SHUNT_DEV_CELL_SIGNAL_SET) {
		char *word = shunt_dev_put_target(hub, header, sizeof(uint64_t));

		if (word && !((uintptr_t)word % sizeof(uint64_t)))
			shunt_dev_signal((uint64_t *)word, header->c,
					 header->kind == SHUNT_DEV_CELL_SIGNAL_ADD);
		shunt_dev_fence();
	}
	shunt_dev_store(&task->link->out->laps_freed[task->cell % SHUNT_DEV_CELLS],
			task->cell / SHUNT_DEV_CELLS + 1);
	shunt_dev_add(&task->link->ended, 1);
	return state && shunt_dev_take_envelope(state, SHUNT_DEV_IN_BULK, task);
}

#endif
