// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The reference for one-sided operations. Those on data never race, so they are replayed on a
 * shadow of the window, in the order of posting. Atomics do race: for each word there must be an
 * order of them that gives all the values that were seen.
 */
#include <stdlib.h>
#include <string.h>

#include "model/conductor.h"

struct history {
	const struct step *atomics[MAX_ATOMICS_ON_WORD];
	int count;
	/* NULL if the owner has gone. */
	const uint64_t *last_value;
};

/* The time from which it can have no further effect. */
static int over_at(const struct step *step)
{
	if (!step->end || has_succeeded(step) || ended_unbroken(step))
		return step->ended_at;
	/* Closing a peer takes all windows back from it. */
	return step->end->other->closed_at == NEVER ? NEVER : step->end->other->closed_at + 1;
}

bool is_ordered(const struct step *earlier, const struct step *later)
{
	bool is_taken = later >= world->steps && later < world->steps + world->now;

	return over_at(earlier) <= (is_taken ? time_of(later) : world->now) ||
	       (earlier->end && earlier->end == later->end &&
		earlier->fences_before < later->fences_before);
}

uint64_t apply_atomic(const struct step *step, uint64_t word)
{
	switch (step->action) {
	case SHUNT_ATOMIC_ADD:
		return word + step->operand;
	case SHUNT_ATOMIC_SWAP:
		return step->operand;
	case SHUNT_ATOMIC_COMPARE_SWAP:
		return word == step->compare ? step->operand : word;
	case SHUNT_ATOMIC_AND:
		return word & step->operand;
	case SHUNT_ATOMIC_OR:
		return word | step->operand;
	default:
		return word ^ step->operand;
	}
}

/* Whether the window had been taken back before it was posted. */
static bool is_barred(const struct step *step)
{
	const struct process *owner = step->window->owner;
	int time = time_of(step);

	return step->refusal || step->window->revoked_at < time ||
	       step->end->other->closed_at < time || (owner->gone_at < time && !owner->was_killed);
}

static bool may_have_written(const struct step *step)
{
	return step->kind == STEP_PUT && !is_barred(step);
}

static bool was_offered(const struct step *read, uint64_t offset, uint8_t byte)
{
	for_each_step(put)
		if (put < read && put->window == read->window && may_have_written(put) &&
		    !has_succeeded(put) && offset - put->offset < put->length &&
		    put->bytes[offset - put->offset] == byte)
			return true;
	return false;
}

/* `doubts` marks bytes that a put which failed may have written. A read settles them. */
static void replay_read(const struct step *read, uint8_t *doubts)
{
	uint64_t start = read->offset ?: SIGNALS_OFFSET,
		 length = read->offset + read->length - start;
	const uint8_t *found = read->bytes + (start - read->offset);
	uint8_t *shadow = read->window->shadow + start;

	if (memcmp(found, shadow, length) != 0) {
		for (uint64_t i = 0; i < length; i++)
			if (found[i] != shadow[i] &&
			    !(doubts[start + i] && was_offered(read, start + i, found[i])))
				violation(read, "the byte at %llu is %#x, not %#x",
					  (unsigned long long)start + i, found[i], shadow[i]);
		memcpy(shadow, found, length);
	}
	memset(doubts + start, false, length);
}

static void replay_write(const struct step *write, uint8_t *doubts)
{
	const struct step *watch = write->signal_window ? write - 1 : NULL;
	bool was_seen = watch && has_succeeded(watch);

	if (watch && watch->ended_at != NEVER && !was_seen && has_succeeded(write))
		violation(write, "its signal was never seen");
	if (was_seen && ended_unbroken(write) && write->result && !write->other)
		violation(write, "its signal was sent, though it failed");
	if (has_succeeded(write) || was_seen) {
		memcpy(write->window->shadow + write->offset, write->bytes, write->length);
		memset(doubts + write->offset, false, write->length);
	} else if (may_have_written(write)) {
		memset(doubts + write->offset, true, write->length);
	}
	if (was_seen)
		replay_read(watch, doubts);
}

static bool may_come_next(const struct history *history, unsigned int left, int next)
{
	for (int i = 0; i < next; i++)
		if (left >> i & 1 && is_ordered(history->atomics[i], history->atomics[next]))
			return false;
	return true;
}

/* A search, depth first. An atomic that failed may be placed with its effect, or without. */
static bool has_order(const struct history *history, uint64_t first_value)
{
	struct prefix {
		/* A bit for each atomic that has yet to be placed. */
		unsigned int left;
		uint64_t word;
	} stack[2 * MAX_ATOMICS_ON_WORD * MAX_ATOMICS_ON_WORD];
	int depth = 1;

	stack[0] = (struct prefix){ (1u << history->count) - 1, first_value };
	while (depth) {
		const struct prefix at = stack[--depth];

		if (!at.left && (!history->last_value || at.word == *history->last_value))
			return true;
		for (int i = 0; i < history->count; i++) {
			const struct step *atomic = history->atomics[i];
			unsigned int rest = at.left & ~(1u << i);

			if (rest == at.left || !may_come_next(history, at.left, i))
				continue;
			if (!has_succeeded(atomic))
				stack[depth++] = (struct prefix){ rest, at.word };
			else if (atomic->bytes &&
				 memcmp(atomic->bytes, &at.word, sizeof(at.word)) != 0)
				continue;
			stack[depth++] = (struct prefix){ rest, apply_atomic(atomic, at.word) };
		}
	}
	return false;
}

static void check_word(struct window *window, uint64_t offset)
{
	uint64_t *word = (uint64_t *)(window->shadow + offset);
	struct history history = {};

	for_each_step(step) {
		if (step->window != window)
			continue;
		if (step->kind == STEP_LOAD && !step->offset)
			history.last_value = (uint64_t *)(step->bytes + offset);
		/* One that fails by itself, and not by its peer's end, has had no effect. */
		if (step->kind == STEP_ATOMIC && step->offset == offset && !is_barred(step) &&
		    (has_succeeded(step) || !ended_unbroken(step) || step->other))
			history.atomics[history.count++] = step;
	}
	if (!has_order(&history, *word))
		violation(history.count ? history.atomics[0] : NULL,
			  "no order of the atomics on word %llu of rank %d gives what was seen",
			  (unsigned long long)offset, window->owner->rank);
	*word = history.last_value ? *history.last_value : *word;
}

static void check_window(struct window *window)
{
	uint8_t *doubts = calloc(1, window->length);

	require(doubts);
	for_each_step(step) {
		if (step->window != window || step->refusal)
			continue;
		if (is_one_sided(step) && step->length && has_succeeded(step) && is_barred(step))
			violation(step, "it succeeded after the window was taken back");
		if (step->kind == STEP_PUT || step->kind == STEP_STORE)
			replay_write(step, doubts);
		else if ((step->kind == STEP_GET || step->kind == STEP_LOAD) && has_succeeded(step))
			replay_read(step, doubts);
	}
	free(doubts);
	for (int i = 0; i < NR_WORDS; i++)
		check_word(window, i * sizeof(uint64_t));
}

void check_windows(void)
{
	for (struct process *process = world->processes; process < world->processes + MAX_PROCESSES;
	     process++)
		for (int i = 0; i < NR_WINDOWS && process->is_used; i++)
			check_window(&process->windows[i]);
}
