// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The reference for results: each error must have a cause among the steps before it. */
#include "model/conductor.h"

/* Whether a close or a death, before `time`, may give this error at that end. */
static bool break_explains(const struct end *end, int error, int time)
{
	const struct end *other = end->other;
	bool has_gone = other->process->gone_at < time, was_killed = other->process->was_killed;

	if (end->closed_at < time && error == -ECANCELED)
		return true;
	if (other->closed_at < time || (has_gone && !was_killed))
		return error == -ENOTCONN || (!(end->is_up && other->is_up) &&
					      (error == -ECONNRESET || error == -ECONNREFUSED));
	/* A process that dies may lose its device's listener a moment before its link. */
	return has_gone && (error == -ECONNRESET ||
			    (!end->is_up && (error == -ECONNREFUSED || error == -ENETUNREACH)));
}

/* Whether the other end, before `time`, gave up a transfer that it had matched. */
static bool was_given_up(const struct step *step, int time)
{
	return step->cancelled_at < time && !has_succeeded(step);
}

static bool send_may_fail(const struct step *send)
{
	const struct end *other = send->end->other;

	if (send->result != -ECANCELED)
		return false;
	if (other->closed_at < send->ended_at || other->process->gone_at < send->ended_at)
		return true;
	for_each_step(recv)
		if (recv->kind == STEP_RECV && fits(recv, send) &&
		    was_given_up(recv, send->ended_at))
			return true;
	return false;
}

static bool recv_may_fail(const struct step *recv)
{
	for_each_step(send) {
		if (!fits(recv, send) || has_succeeded(send))
			continue;
		if (recv->result == -ECANCELED && was_given_up(send, recv->ended_at))
			return true;
		if (break_explains(send->end->other, recv->result, recv->ended_at))
			return true;
		/* The sender closed while its buffer was being copied. */
		if (recv->result == -ECONNRESET && send->end->link->broken_at < recv->ended_at)
			return true;
	}
	return false;
}

static bool was_revoked(const struct window *window, int time)
{
	return window && window->revoked_at < time;
}

static bool may_fail(const struct step *step)
{
	int error = step->result, time = step->ended_at;

	if (error == step->refusal || (error == -ECANCELED && step->cancelled_at < time) ||
	    (step->end && break_explains(step->end, error, time)))
		return true;
	switch (step->kind) {
	case STEP_SEND:
		return step->end && send_may_fail(step);
	case STEP_RECV:
		return recv_may_fail(step);
	case STEP_CLOSE:
		return error == -ETIMEDOUT;
	default:
		return error == -ESTALE && is_one_sided(step) &&
		       (was_revoked(step->window, time) || was_revoked(step->signal_window, time));
	}
}

/* It has the error of one of the operations that it has ended. */
static bool flush_may_fail(const struct step *flush)
{
	for_each_step(step)
		if (is_one_sided(step) && step->other == flush && may_fail(step))
			return true;
	return false;
}

void check_results(void)
{
	for_each_step(step) {
		if (step->ended_at == NEVER ||
		    (is_one_sided(step) && step->other && !step->refusal))
			continue;
		if (step->refusal && (!step->result || step->other))
			violation(step, "it was not refused with %d", step->refusal);
		if (step->kind == STEP_STATUS && !step->result)
			violation(step, "the peer has gone, but is said to be connected");
		if (has_succeeded(step) || (step->kind == STEP_PROBE && step->result == 1))
			continue;
		if (!(step->kind == STEP_FLUSH ? flush_may_fail(step) : may_fail(step)))
			violation(step, "nothing explains its error");
	}
}
