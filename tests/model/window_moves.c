// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Random one-sided operations. */
#include <string.h>

#include "model/moves.h"

static bool is_write(const struct step *step)
{
	return step->kind == STEP_PUT || step->kind == STEP_STORE;
}

static bool has_range(const struct step *step)
{
	return step->window && step->bytes && step->offset >= DATA_OFFSET && !step->refusal;
}

/* The reference knows the outcome only of accesses that are ordered, or that commute. */
static bool would_race(const struct step *next)
{
	for_each_step(step)
		if (has_range(step) && step->window == next->window &&
		    (is_write(step) || is_write(next)) &&
		    step->offset < next->offset + next->length &&
		    next->offset < step->offset + step->length && !is_ordered(step, next))
			return true;
	return false;
}

void move_fence(struct end *end)
{
	end->nr_fences += !take((struct step){ STEP_FENCE, end->process, .end = end })->result;
}

static void open_remote(struct end *end, struct window *window)
{
	if (!end->remotes[place_of(window)])
		take((struct step){ STEP_OPEN_REMOTE, end->process, end, .window = window });
}

/* Returns false if the peer has gone, so that its window cannot be opened. */
static bool aim(struct step *step, struct window *window)
{
	open_remote(step->end, window);
	step->window = window;
	step->has_no_request = one_in(4);
	step->fences_before = step->end->nr_fences;
	step->refusal = window->is_read_only && step->kind != STEP_GET ? -EACCES : 0;
	return step->end->remotes[place_of(window)];
}

struct window *random_window(const struct end *end)
{
	return &end->other->process->windows[random_below(NR_WINDOWS)];
}

/* The owner will look at the put's range when it sees the signal. Returns false if it cannot. */
static bool add_signal(struct step *put)
{
	struct window *window = random_window(put->end);
	struct step watch;

	if (put->refusal || !is_alive(window->owner) || window->is_read_only ||
	    window->nr_signals == NR_SIGNALS)
		return false;
	open_remote(put->end, window);
	if (!put->end->remotes[place_of(window)])
		return false;
	put->signal_window = window;
	put->signal_offset = SIGNALS_OFFSET + window->nr_signals++ * sizeof(uint64_t);
	put->operand = random_below(UINT64_MAX) | 1;
	put->flags = one_in(2) ? SHUNT_SIGNAL_ADD : 0;
	watch = *put;
	watch.kind = STEP_WATCH;
	watch.process = window->owner;
	watch.end = NULL;
	watch.has_no_request = false;
	watch.bytes = reserve_copy(put->length);
	take(watch);
	return true;
}

static void access_range(struct end *end, struct window *window, uint64_t offset, uint64_t length)
{
	struct step step = with_buffer(one_in(3) ? STEP_GET : STEP_PUT, end, length);

	step.offset = offset;
	if (!aim(&step, window))
		return;
	if (one_in(50)) {
		step.offset = window->length - length + 1;
		step.refusal = -ERANGE;
	}
	if (would_race(&step)) {
		move_fence(end);
		step.fences_before = end->nr_fences;
	}
	if (would_race(&step))
		return;
	step.bytes = step.kind == STEP_PUT ? random_bytes() : reserve_copy(length);
	/* A signal with no data stands for what was put before its fence. */
	if (step.kind == STEP_PUT && one_in(2) && add_signal(&step) && one_in(3))
		step.length = 0;
	take(step);
}

/* The same bytes again, or the last of them: by their initiator, another, or their owner. */
void move_revisit(struct end *end)
{
	const struct step *last = recent_step(has_range);
	struct step step;

	if (!last)
		return;
	step = (struct step){ one_in(4) ? STEP_STORE : STEP_LOAD, last->window->owner,
			      .window = last->window };
	step.length = one_in(2) ? last->length : lesser(last->length, 1 + random_below(64));
	step.offset = last->offset + last->length - step.length;
	if (end->other->process != step.process)
		end = is_on_open_end(last) && !one_in(3) ? last->end : NULL;
	if (end) {
		access_range(end, step.window, step.offset, step.length);
	} else if (is_alive(step.process) && !would_race(&step)) {
		step.bytes = step.kind == STEP_STORE ? random_bytes() : reserve_copy(step.length);
		take(step);
	}
}

void move_access(struct end *end)
{
	struct window *window = random_window(end);
	uint64_t room = window->length - DATA_OFFSET, length = lesser(random_long_length(), room);

	access_range(end, window, DATA_OFFSET + random_below(room - length + 1), length);
	if (one_in(8))
		move_cancel(end);
	if (one_in(3))
		move_revisit(end);
}

void move_atomic(struct end *end)
{
	struct step atomic = { STEP_ATOMIC, end->process, end, .length = sizeof(uint64_t) };
	int count = 0;

	if (!aim(&atomic, random_window(end)))
		return;
	atomic.offset = random_below(1 + random_below(NR_WORDS)) * sizeof(uint64_t);
	/* A guess at the word, so that comparisons often succeed. */
	memcpy(&atomic.compare, atomic.window->shadow + atomic.offset, sizeof(uint64_t));
	for_each_step(step) {
		if (step->kind != STEP_ATOMIC || step->window != atomic.window ||
		    step->offset != atomic.offset)
			continue;
		atomic.compare = apply_atomic(step, atomic.compare);
		count++;
	}
	atomic.action = random_below(SHUNT_ATOMIC_XOR + 1);
	atomic.operand = random_below(UINT64_MAX);
	atomic.bytes = one_in(4) ? NULL : reserve_copy(sizeof(uint64_t));
	if (count < MAX_ATOMICS_ON_WORD)
		take(atomic);
}

/* One at a time, or an error could come from either. */
void move_flush(struct end *end)
{
	for_each_step(step)
		if (step->kind == STEP_FLUSH && step->process == end->process && is_pending(step))
			return;
	take((struct step){ STEP_FLUSH, end->process, .end = one_in(3) ? NULL : end });
}

void move_close_remotes(struct end *end)
{
	take((struct step){ STEP_CLOSE_REMOTES, end->process, .end = end });
}
