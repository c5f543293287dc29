// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A round: after its random moves, every message is received, and every step comes to its end. */
#include "model/conductor.h"

/* Longer than it takes to give up a silent rail. */
#define FAULT_PATIENCE_MS 1500

static bool cables_are_faulty(void)
{
	return world->cables.cut || world->cables.break_one_in;
}

/* Listens until no step is awaited. The faults may have left no rail, and are then mended. */
static void await(bool (*is_awaited)(const struct step *step))
{
	for_each_step(step) {
		while (is_awaited(step)) {
			if (listen_for(cables_are_faulty() ? FAULT_PATIENCE_MS : TEST_TIMEOUT_MS))
				continue;
			if (!cables_are_faulty())
				violation(step, "it is never completed, or never received");
			set_cables((struct cables){});
		}
	}
}

static bool is_receipt_from(const struct step *step, const struct end *sender)
{
	return step->kind == STEP_RECV && has_succeeded(step) && source_of(step) == sender;
}

/* Posts a receive for each message that may be left. Which are left is only a guess. */
static void receive_rest(struct end *end)
{
	bool is_accounted[MAX_STEPS] = {};
	int before = world->now;

	for (const struct step *send = world->steps; send < world->steps + before; send++) {
		bool is_left = true;

		if (send->kind != STEP_SEND || send->end != end->other ||
		    (send->result && ended_unbroken(send)))
			continue;
		for (int i = 0; i < before && is_left; i++) {
			const struct step *recv = &world->steps[i];

			if (is_accounted[i] || !is_receipt_from(recv, send->end) ||
			    recv->status.tag != send->tag ||
			    recv->status.sent_length != send->length)
				continue;
			is_accounted[i] = true;
			is_left = false;
		}
		if (is_left)
			take((struct step){ STEP_RECV, end->process, end, .length = send->length,
					    .bytes = reserve_copy(send->length) });
	}
}

static bool is_pending_on_broken_link(const struct step *step)
{
	return is_pending(step) && step->end && is_broken(step->end) && !step->has_no_request;
}

static void settle_broken_links(void)
{
	for_each_end(end) {
		if (!is_broken(end) || !is_open(end))
			continue;
		receive_rest(end);
		/* No message is left for it, so it ends when the peer is found to have gone. */
		take((struct step){ STEP_RECV, end->process, end, .bytes = reserve_copy(0) });
	}
	await(is_pending_on_broken_link);
	for_each_end(end) {
		if (!is_broken(end) || !is_open(end))
			continue;
		take((struct step){ STEP_STATUS, end->process, .end = end });
		close_end(end, 0);
	}
}

static bool is_pending_flush(const struct step *step)
{
	return step->kind == STEP_FLUSH && is_pending(step);
}

static bool must_end_by_itself(const struct step *step)
{
	return is_pending(step) && step->kind != STEP_WATCH &&
	       (step->kind != STEP_RECV || step->cancelled_at != NEVER);
}

static bool is_last_of_unreceived(const struct step *last)
{
	int balance = 0;

	if (last->kind != STEP_SEND || is_broken(last->end))
		return false;
	for_each_step(step) {
		if (step->kind == STEP_SEND && step->end == last->end && step > last)
			return false;
		balance += step->kind == STEP_SEND && step->end == last->end && has_succeeded(step);
		balance -= is_receipt_from(step, last->end);
	}
	return balance > 0;
}

static void settle_whole_links(void)
{
	for_each_end(end)
		if (!is_broken(end))
			dial(end->process, end->other->process);
	for_each_end(end)
		if (!is_broken(end))
			receive_rest(end);
	await(is_pending_flush);
	for (int i = 0; i < world->plan.nr_ranks; i++)
		take((struct step){ STEP_FLUSH, .process = world->ranks[i] });
	await(must_end_by_itself);
	await(is_last_of_unreceived);
	for_each_step(step)
		if (is_pending(step))
			cancel(step);
	await(is_pending);
}

static bool was_used(const struct window *window)
{
	for_each_step(step)
		if (step->window == window || step->signal_window == window)
			return true;
	return false;
}

static void inspect(struct process *process)
{
	for (struct window *window = process->windows; window < process->windows + NR_WINDOWS;
	     window++)
		if (was_used(window))
			take((struct step){ STEP_LOAD, process, .window = window,
					    .length = window->length,
					    .bytes = reserve_copy(window->length) });
	take((struct step){ STEP_SWEEP, .process = process });
}

static void close_stale_remotes(struct end *end)
{
	for (int i = 0; i < NR_WINDOWS; i++) {
		struct window *window = &end->other->process->windows[i];

		if (end->remotes[i] && is_alive(end->process) &&
		    (is_broken(end) || window->revoked_at != NEVER))
			take((struct step){ STEP_CLOSE_REMOTES, end->process, end,
					    .window = window });
	}
}

static void begin_next_round(void)
{
	forget_departed();
	world->earlier_steps += world->now;
	world->nr_rounds++;
	world->now = 0;
	world->used_bytes = 0;
	for (int i = 0; i < world->plan.nr_ranks; i++) {
		for (int j = 0; j < NR_WINDOWS; j++) {
			struct window *window = &world->ranks[i]->windows[j];

			window->nr_signals = 0;
			if (window->revoked_at != NEVER)
				open_window(window);
		}
	}
}

void play_round(void (*make_moves)(void))
{
	make_moves();
	wake_all();
	settle_broken_links();
	settle_whole_links();
	if (cables_are_faulty())
		set_cables((struct cables){});
	for_each_end(end)
		close_stale_remotes(end);
	for (int i = 0; i < world->plan.nr_ranks; i++)
		inspect(world->ranks[i]);
	check_results();
	check_messages();
	check_windows();
	tally_round();
	begin_next_round();
}

void start_all(void)
{
	for (int i = 0; i < world->plan.nr_ranks; i++)
		start_rank(i);
}

void end_all(void)
{
	for (int i = 0; i < world->plan.nr_ranks; i++)
		end_process(world->ranks[i], false);
}
