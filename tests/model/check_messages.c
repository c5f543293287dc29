// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The reference for tagged messages. Whenever they arrive, the outcome is this: taken in the order
 * of posting, each receive gets the first message from its source that fits and is left. Only the
 * source of a receive from any peer is Shunt's choice.
 */
#include <string.h>

#include "model/conductor.h"

enum fate {
	/* The send succeeded: no receive may pass it over. */
	FATE_SENT,
	/* It was cancelled, at either end: no receive may succeed with it. */
	FATE_VOID,
	/* Its connection broke first. */
	FATE_UNKNOWN,
	FATE_TAKEN,
	FATE_PASSED,
};

static enum fate fates[MAX_STEPS];
/* Of a receive its send, and the reverse. */
static const struct step *partners[MAX_STEPS];

struct end *source_of(const struct step *step)
{
	for_each_end(end)
		if (end->process == step->process && end->peer && end->peer == step->status.peer)
			return end->other;
	return NULL;
}

static bool is_described_by(const struct step *send, const struct step *recv)
{
	return time_of(send) < recv->ended_at && send->tag == recv->status.tag &&
	       send->length == recv->status.sent_length &&
	       (recv->kind == STEP_PROBE ||
		!memcmp(recv->bytes, send->bytes, lesser(send->length, recv->length)));
}

/* Whether it can have been withdrawn, or have failed a receive that is older than `recv`. */
static bool may_have_vanished(const struct step *send, const struct step *recv)
{
	if (send->cancelled_at < recv->ended_at)
		return true;
	for (const struct step *older = world->steps; older < recv; older++)
		if (older->kind == STEP_RECV && !has_succeeded(older) && fits(older, send))
			return true;
	return false;
}

static bool is_candidate(const struct step *send, const struct step *recv, const struct end *source)
{
	return fits(recv, send) && send->end == source && fates[time_of(send)] < FATE_TAKEN;
}

/* With nothing to tell them apart, the receive may as well have had the next that was sent. */
static void doubt_lookalike(const struct step *taken, const struct step *recv)
{
	for_each_step(send) {
		if (!is_candidate(send, recv, taken->end) || fates[time_of(send)] != FATE_SENT)
			continue;
		if (is_described_by(send, recv))
			fates[time_of(send)] = FATE_UNKNOWN;
		return;
	}
}

static const struct step *find_message(const struct step *recv)
{
	const struct end *source = source_of(recv);
	bool is_probe = recv->kind == STEP_PROBE;

	if (!source || (recv->end && recv->end->other != source))
		violation(recv, "its status names the wrong peer");
	for_each_step(send) {
		enum fate *fate = &fates[time_of(send)];

		if (!is_candidate(send, recv, source))
			continue;
		if ((*fate != FATE_VOID || is_probe) && is_described_by(send, recv))
			return send;
		if (*fate == FATE_SENT || !may_have_vanished(send, recv))
			violation(recv, "it should have had the tag, length and bytes of step %d",
				  time_of(send));
		if (!is_probe)
			*fate = FATE_PASSED;
	}
	violation(recv, "no such message is left");
}

static void check_statuses(const struct step *recv, const struct step *send)
{
	uint64_t length = lesser(send->length, recv->length);
	bool waits = send->length > EAGER_BYTES || send->flags & SHUNT_OP_NEVER_EAGER;

	if (recv->status.length != length ||
	    recv->result != (length < send->length ? -EMSGSIZE : 0))
		violation(recv, "its length or result is wrong for step %d", time_of(send));
	if (!waits || is_broken(send->end))
		return;
	if (send->ended_at <= time_of(recv))
		violation(send, "it completed before step %d was there to match it", time_of(recv));
	if (send->status.length != length || send->status.sent_length != send->length)
		violation(send, "its lengths are not those of step %d", time_of(recv));
}

/* The earliest time at which a receive can have ceased to wait for a message. */
static int earliest_exit(const struct step *recv)
{
	if (has_succeeded(recv))
		return time_of(partners[time_of(recv)]);
	for_each_step(send)
		if (fits(recv, send) && !has_succeeded(send))
			return lesser(time_of(send), recv->cancelled_at);
	return recv->cancelled_at;
}

static void check_receive(const struct step *recv)
{
	const struct step *send = find_message(recv);
	enum fate fate = fates[time_of(send)];

	fates[time_of(send)] = FATE_TAKEN;
	partners[time_of(send)] = recv;
	partners[time_of(recv)] = send;
	if (fate == FATE_UNKNOWN)
		doubt_lookalike(send, recv);
	check_statuses(recv, send);
	for (const struct step *older = world->steps; older < recv; older++)
		if (older->kind == STEP_RECV && fits(older, send) &&
		    earliest_exit(older) >= recv->ended_at)
			violation(recv, "it took step %d, which the older step %d was waiting for",
				  time_of(send), time_of(older));
}

/* A message has arrived if a later one had been received. */
static void check_empty_probe(const struct step *probe)
{
	for_each_step(send) {
		if (!fits(probe, send) || fates[time_of(send)] != FATE_SENT ||
		    send->end->other->closed_at < time_of(probe))
			continue;
		for (const struct step *later = send; later < probe; later++)
			if (later->kind == STEP_SEND && later->end == send->end &&
			    partners[time_of(later)] &&
			    partners[time_of(later)]->ended_at <= time_of(probe))
				violation(probe, "it missed step %d", time_of(send));
	}
}

/* Whether its receiver asked for all that was left before it closed. */
static bool must_be_received(const struct step *send)
{
	const struct end *receiver = send->end->other;

	if (!is_broken(receiver))
		return true;
	for_each_step(step)
		if (step->kind == STEP_STATUS && step->end == receiver)
			return !send->end->may_lose_sends;
	return false;
}

void check_messages(void)
{
	for_each_step(step) {
		partners[time_of(step)] = NULL;
		if (step->kind == STEP_SEND)
			fates[time_of(step)] = has_succeeded(step)  ? FATE_SENT :
					       ended_unbroken(step) ? FATE_VOID :
								      FATE_UNKNOWN;
	}
	for_each_step(step) {
		/* A process that has gone has not told of all its receives. */
		if (!is_alive(step->process))
			continue;
		if (step->kind == STEP_RECV && has_succeeded(step))
			check_receive(step);
		else if (step->kind == STEP_PROBE && step->result == 1)
			find_message(step);
		else if (step->kind == STEP_PROBE)
			check_empty_probe(step);
	}
	for_each_step(send)
		if (send->kind == STEP_SEND && fates[time_of(send)] == FATE_SENT &&
		    must_be_received(send))
			violation(send, "it completed, but could not be received");
}
