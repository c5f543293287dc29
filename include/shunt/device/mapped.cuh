/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The steps of a message on the mapped path. A group's leader takes them, and the group copies.
 *
 * A short message travels in its envelope, and an eager one in its slot. A longer one waits for the
 * receive's offer, and then goes straight to a buffer in a segment, or else through the link's
 * cells. The envelope always comes last.
 *
 * No fence follows the reading of an offer or a lap: only stores depend on those, and no store is
 * made before its condition is known.
 */
#ifndef SHUNT_DEVICE_MAPPED_CUH
#define SHUNT_DEVICE_MAPPED_CUH

#include <shunt/device/runs.cuh>

#define SHUNT_DEV_DIRECT_PIECE 131072
/* The most that one thread takes on, if it has the choice. */
#define SHUNT_DEV_THREAD_BYTES 4096

enum shunt_dev_sequel {
	SHUNT_DEV_THEN_SEND_ENVELOPE,
	SHUNT_DEV_THEN_COUNT_SENT,
	SHUNT_DEV_THEN_END_RECEIVE,
	SHUNT_DEV_THEN_END_CELL
};

/* A copy, which may be empty, and what the leader does after it. */
struct shunt_dev_task {
	struct shunt_dev_copy copy;
	enum shunt_dev_sequel sequel;
	/* The run that it has entered, and the cell that it holds; each may be NULL. */
	struct shunt_dev_state *state;
	struct shunt_dev_link *link;
	uint64_t cell;
	struct shunt_dev_words words;
	/* For a send, all that is to be moved. For a receive, its outcome. For the host, a run. */
	uint64_t total;
	/* What it has sent in copies before this one. */
	uint64_t sent;
};

/* The bytes of a message that its receive takes. Partitions go only if all fit exactly. */
SHUNT_DEV_INLINE uint64_t shunt_dev_taken(const struct shunt_kernel_transfer *t, uint64_t sent,
					  uint64_t room)
{
	return t->partitions && sent != room ? 0 : shunt_dev_min(sent, room);
}

/* Where the offered buffer is mapped here, or NULL. */
SHUNT_DEV_INLINE char *shunt_dev_offered(const struct shunt_kernel_transfer *t,
					 const struct shunt_dev_words *offer)
{
	const struct shunt_dev_part *parts =
		offer->b - 1 < SHUNT_DEV_SEGMENTS ? t->hub->segments[offer->b - 1] : NULL;

	if (!parts || !parts[t->rank].base ||
	    !shunt_dev_fits(offer->c, offer->a, parts[t->rank].length))
		return NULL;
	return parts[t->rank].base + offer->c;
}

SHUNT_DEV_INLINE bool shunt_dev_reserve_cell(struct shunt_dev_link *link, uint64_t *cell)
{
	do {
		*cell = shunt_dev_load(&link->reserved);
		if (shunt_dev_load(&link->in->laps_freed[*cell % SHUNT_DEV_CELLS]) <
		    *cell / SHUNT_DEV_CELLS)
			return false;
	} while (!shunt_dev_replace(&link->reserved, *cell, *cell + 1));
	return true;
}

/* Under the run's lock: makes the next neighbours that are ready the bytes to go. */
SHUNT_DEV_INLINE void shunt_dev_take_partitions(struct shunt_dev_state *state)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	uint32_t words = shunt_dev_mark_words(t), at = (uint32_t)state->scanned, first, count;
	uint64_t ready = 0, bytes = shunt_dev_partition_bytes(t);

	if ((int64_t)shunt_dev_load(&state->nr_ready) <= 0)
		return;
	for (uint32_t i = 0; i < words && !(ready = shunt_dev_load(&t->marks[at])); i++)
		at = at + 1 < words ? at + 1 : 0;
	if (!ready)
		return;
	first = shunt_dev_lowest_bit(ready);
	count = shunt_dev_lowest_bit(~(ready >> first));
	shunt_dev_and(&t->marks[at], ~(~0ull >> (64 - count) << first));
	shunt_dev_add(&state->nr_ready, 0 - (uint64_t)count);
	state->scanned = at;
	state->next = (at * 64 + first) * bytes;
	state->end = state->next + count * bytes;
}

/* Takes a cell, and the next bytes of partitions that are ready, at most `task->copy.length`. */
SHUNT_DEV_INLINE bool shunt_dev_claim_partitions(struct shunt_dev_state *state,
						 struct shunt_dev_task *task)
{
	bool is_claimed;

	if (shunt_dev_swap(&state->lock, 1))
		return false;
	shunt_dev_fence();
	if (state->next == state->end)
		shunt_dev_take_partitions(state);
	is_claimed = state->next < state->end && shunt_dev_reserve_cell(task->link, &task->cell);
	if (is_claimed) {
		task->copy.offset = state->next;
		task->copy.length = shunt_dev_min(task->copy.length, state->end - state->next);
		state->next += task->copy.length;
	}
	/* Releases the lock, and acquires the partitions from shunt_dev_mark_ready(). */
	shunt_dev_fence();
	shunt_dev_store(&state->lock, 0);
	return is_claimed;
}

/* Likewise the next bytes of a plain message, of which there may be none. */
SHUNT_DEV_INLINE void shunt_dev_claim_bytes(struct shunt_dev_task *task)
{
	task->copy.offset =
		shunt_dev_min(shunt_dev_add(&task->state->next, task->copy.length), task->total);
	task->copy.length = shunt_dev_min(task->copy.length, task->total - task->copy.offset);
}

/* A copy straight to the peer's buffer goes on to the next bytes, which saves fences. */
SHUNT_DEV_INLINE bool shunt_dev_extend(struct shunt_dev_task *task)
{
	if (task->sequel != SHUNT_DEV_THEN_COUNT_SENT || task->link)
		return false;
	task->sent += task->copy.length;
	task->copy.flat -= task->copy.offset;
	shunt_dev_claim_bytes(task);
	task->copy.flat += task->copy.offset;
	return task->copy.length;
}

SHUNT_DEV_INLINE uint64_t shunt_dev_piece_bytes(const struct shunt_kernel_transfer *t,
						uint64_t total, bool is_direct)
{
	const uint64_t unit = SHUNT_DEV_THREAD_BYTES;
	bool is_strided = t->flags & SHUNT_DEV_STRIDED;
	uint64_t pieces = is_direct || is_strided ? SHUNT_DEV_CELLS : SHUNT_DEV_PIECES;
	uint64_t bytes =
		shunt_dev_max((total / pieces + unit - 1) & ~(unit - 1),
			      is_strided ? SHUNT_DEV_STRIDED_PIECE : SHUNT_DEV_LEAST_PIECE);

	return shunt_dev_min(bytes, is_direct ? SHUNT_DEV_DIRECT_PIECE : SHUNT_DEV_CELL_BYTES);
}

SHUNT_DEV_INLINE bool shunt_dev_send_piece(struct shunt_dev_state *state,
					   const struct shunt_dev_words *offer, uint32_t threads,
					   struct shunt_dev_task *task)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	char *target = shunt_dev_offered(t, offer);
	uint64_t piece = shunt_dev_piece_bytes(t, task->total, target);

	shunt_dev_copy_of(t, NULL, 0, shunt_dev_min(piece, threads * SHUNT_DEV_THREAD_BYTES),
			  &task->copy);
	task->sequel = SHUNT_DEV_THEN_COUNT_SENT;
	task->sent = 0;
	if (!target || t->partitions)
		task->link = &t->hub->links[t->link];
	if (t->partitions) {
		if (!shunt_dev_claim_partitions(state, task))
			return false;
	} else {
		if (shunt_dev_load(&state->next) >= task->total ||
		    (task->link && !shunt_dev_reserve_cell(task->link, &task->cell)))
			return false;
		/* If others have taken the last bytes meanwhile, the cell goes empty. */
		shunt_dev_claim_bytes(task);
	}
	task->copy.flat = target ? target + task->copy.offset :
				   task->link->out_cells +
					   task->cell % SHUNT_DEV_CELLS * SHUNT_DEV_CELL_BYTES;
	task->words.kind = target ? SHUNT_DEV_CELL_WRITTEN : SHUNT_DEV_CELL_DATA;
	task->words.a = state->ticket << 32 | offer->kind;
	task->words.b = task->copy.offset;
	task->words.c = task->copy.length;
	return true;
}

SHUNT_DEV_INLINE bool shunt_dev_step_send(struct shunt_dev_state *state, uint32_t threads,
					  struct shunt_dev_task *task)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	struct shunt_dev_slot *slot = shunt_dev_slot_of(t->ours, state->ticket);
	uint32_t lap = shunt_dev_lap(state->ticket);
	struct shunt_dev_words offer;

	if (t->flags & SHUNT_DEV_PAGEABLE && !t->partitions) {
		if (!shunt_dev_load(&state->nr_ready))
			return false;
		/* Pairs with the fence in shunt_dev_mark_ready(). */
		shunt_dev_fence();
	}
	task->total = t->length;
	if (shunt_dev_needs_offer(t)) {
		if (!shunt_dev_read_note(&slot->offer, lap + 1, &offer))
			return false;
		task->total = shunt_dev_taken(t, t->length, offer.a);
		if (task->total > (t->partitions ? 0 : t->slot_bytes))
			return shunt_dev_send_piece(state, &offer, threads, task);
	} else if (!shunt_dev_has_stamp(&t->ours->send_laps[state->ticket % SHUNT_DEV_SLOTS],
					lap)) {
		return false;
	}
	shunt_dev_copy_of(t, shunt_dev_payload_of(t, state->ticket), 0, task->total, &task->copy);
	task->sequel = SHUNT_DEV_THEN_SEND_ENVELOPE;
	return !shunt_dev_swap(&state->lock, 1);
}

/* The caller has fenced the system since the last of the bytes was written. */
SHUNT_DEV_INLINE void shunt_dev_send_envelope(struct shunt_dev_state *state, uint32_t kind,
					      uint64_t in_cells)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	struct shunt_dev_words envelope = { kind, t->length, in_cells, 0 };

	shunt_dev_write_note(&shunt_dev_slot_of(t->theirs, state->ticket)->envelope,
			     shunt_dev_lap(state->ticket) + 1, &envelope);
	shunt_dev_end(state, t->length);
}

SHUNT_DEV_INLINE void shunt_dev_count_sent(struct shunt_dev_task *task)
{
	uint64_t sent = task->sent + task->copy.length;

	shunt_dev_fence_system();
	if (task->link)
		shunt_dev_write_note(&task->link->out->headers[task->cell % SHUNT_DEV_CELLS],
				     shunt_dev_cell_stamp(task->cell), &task->words);
	if (!sent ||
	    (sent != task->total && shunt_dev_add(&task->state->moved, sent) + sent != task->total))
		return;
	/* What others wrote in cells, their own headers tell of. */
	if (sent != task->total && !task->link)
		shunt_dev_fence_system();
	shunt_dev_send_envelope(task->state, SHUNT_DEV_IN_BULK, task->link ? task->total : 0);
}

/* Once the slot's last receive has ended, so that the offer also says that the slot is free. */
SHUNT_DEV_INLINE bool shunt_dev_make_offer(struct shunt_dev_state *state)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	struct shunt_dev_slot *slot = shunt_dev_slot_of(t->ours, state->ticket);
	struct shunt_dev_words offer = { t->index, t->length, 0, 0 };
	uint32_t lap = shunt_dev_lap(state->ticket);

	if (shunt_dev_load(&state->is_offered))
		return true;
	if (!shunt_dev_has_stamp(&t->ours->receive_laps[state->ticket % SHUNT_DEV_SLOTS], lap) ||
	    shunt_dev_swap(&state->is_offered, 1))
		return false;
	offer.b = shunt_dev_find_segment(t, &offer.c);
	/* The sender may write the buffer from now on. */
	if (offer.b)
		shunt_dev_fence_system();
	shunt_dev_write_note(&shunt_dev_slot_of(t->theirs, state->ticket)->offer, lap + 1, &offer);
	shunt_dev_set_cue(state, slot->envelope.words, lap + 1);
	/* Before the slot's next offer. */
	shunt_dev_fence();
	return true;
}

/* Makes ending the receive a task, if all has come under an envelope of at least that kind. */
SHUNT_DEV_INLINE bool shunt_dev_take_envelope(struct shunt_dev_state *state, uint32_t least_kind,
					      struct shunt_dev_task *task)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	char *payload = shunt_dev_payload_of(t, state->ticket);
	struct shunt_dev_words envelope;
	uint64_t sent, taken;

	if (!shunt_dev_read_note(&shunt_dev_slot_of(t->ours, state->ticket)->envelope,
				 shunt_dev_lap(state->ticket) + 1, &envelope) ||
	    envelope.kind < least_kind ||
	    (envelope.kind == SHUNT_DEV_IN_BULK && shunt_dev_load(&state->moved) < envelope.b) ||
	    shunt_dev_swap(&state->lock, 1))
		return false;
	sent = envelope.kind <= SHUNT_DEV_SHORT_BYTES ? envelope.kind : envelope.a;
	taken = shunt_dev_taken(t, sent, t->length);
	if (envelope.kind <= SHUNT_DEV_SHORT_BYTES) {
		((uint64_t *)payload)[0] = envelope.a;
		((uint64_t *)payload)[1] = envelope.b;
		((uint64_t *)payload)[2] = envelope.c;
	} else if (envelope.kind != SHUNT_DEV_IN_BULK) {
		shunt_dev_fence_system();
	}
	shunt_dev_copy_of(t, payload, 0,
			  envelope.kind == SHUNT_DEV_IN_BULK ? 0 :
							       shunt_dev_min(taken, t->slot_bytes),
			  &task->copy);
	task->total =
		taken == sent && (!t->partitions || sent == t->length) ? sent : (uint64_t)-EMSGSIZE;
	task->sequel = SHUNT_DEV_THEN_END_RECEIVE;
	return true;
}

/* Whether the link has brought a cell that has yet to end. */
SHUNT_DEV_INLINE bool shunt_dev_has_cells(const struct shunt_dev_link *link)
{
	uint64_t cell = shunt_dev_load(&link->claimed);
	struct shunt_dev_words header;

	return shunt_dev_load(&link->ended) != cell ||
	       shunt_dev_read_note(&link->in->headers[cell % SHUNT_DEV_CELLS],
				   shunt_dev_cell_stamp(cell), &header);
}

/*
 * Looks for a task in a run, if that is active. With `may_fail`, it ends a run that has nothing
 * more to take from a rank that has failed.
 */
SHUNT_DEV_SLOW bool shunt_dev_step(struct shunt_dev_state *state, uint32_t threads, bool may_fail,
				   struct shunt_dev_task *task)
{
	const struct shunt_kernel_transfer *t = &state->transfer;
	uint64_t failure = 0;

	if (!(may_fail ? shunt_dev_is_active(state) : shunt_dev_is_cued(state)) ||
	    !shunt_dev_enter(state))
		return false;
	if (may_fail && !shunt_dev_has_cells(&t->hub->links[t->link]))
		failure = shunt_dev_load(&t->hub->failures[t->rank]);
	task->state = state;
	task->link = NULL;
	if (t->flags & SHUNT_DEV_SEND ?
		    !failure && shunt_dev_step_send(state, threads, task) :
		    shunt_dev_make_offer(state) && shunt_dev_take_envelope(state, 0, task))
		return true;
	if (failure && (t->flags & SHUNT_DEV_SEND || !shunt_dev_load(&state->lock)))
		shunt_dev_end(state, (int64_t)failure);
	shunt_dev_leave(state);
	return false;
}

/* Lets partitions of a send go, or all of a plain one from pageable memory. */
SHUNT_DEV_INLINE void shunt_dev_mark_ready(const struct shunt_kernel_transfer *t, uint32_t first,
					   uint32_t count)
{
	shunt_dev_fence();
	for (uint32_t i = first; t->partitions && i < first + count; i++)
		shunt_dev_or(&t->marks[i / 64], 1ull << i % 64);
	if (t->partitions)
		shunt_dev_fence();
	shunt_dev_add(&t->state->nr_ready, count);
}

#endif
