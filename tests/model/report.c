// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a run prints: the steps before a violation, and how much it has done. */
#include <stdio.h>

#include "model/conductor.h"
#include "support/unit.h"

#define STEPS_SHOWN 400

static const char *const kind_names[NR_STEP_KINDS] = {
	[STEP_SEND] = "send",
	[STEP_RECV] = "receive",
	[STEP_PROBE] = "probe",
	[STEP_PUT] = "put",
	[STEP_GET] = "get",
	[STEP_ATOMIC] = "atomic",
	[STEP_FENCE] = "fence",
	[STEP_FLUSH] = "flush",
	[STEP_LOAD] = "load",
	[STEP_STORE] = "store",
	[STEP_WATCH] = "watch",
	[STEP_CANCEL] = "cancel",
	[STEP_PROGRESS] = "progress",
	[STEP_COLLECT] = "collect",
	[STEP_RUN] = "run",
	[STEP_STALL] = "stall",
	[STEP_START] = "start",
	[STEP_DIAL] = "dial",
	[STEP_STATUS] = "status",
	[STEP_CLOSE] = "close",
	[STEP_EXIT] = "exit",
	[STEP_KILL] = "kill",
	[STEP_OPEN_WINDOW] = "open-window",
	[STEP_REVOKE] = "revoke",
	[STEP_OPEN_REMOTE] = "open-remote",
	[STEP_CLOSE_REMOTES] = "close-remotes",
	[STEP_CABLES] = "cables",
	[STEP_SWEEP] = "sweep",
	[STEP_MEASURE] = "measure",
};

static uint64_t nr_taken[NR_STEP_KINDS], nr_succeeded[NR_STEP_KINDS];
static uint64_t nr_by_protocol[SHUNT_PROTOCOL_DIRECT + 1], nr_truncated, nr_aborted, moved_bytes;

static void print_arguments(const struct step *step)
{
	static const char *const memories[] = { "private", "shared", "registered", "slab" };

	if (step->end)
		printf(" link %d to rank %d", (int)(step->end->link - world->links),
		       step->end->other->process->rank);
	if (step->kind <= STEP_PROBE)
		printf(" tag %#llx", (unsigned long long)step->tag);
	if (step->mask)
		printf(" mask %#llx", (unsigned long long)step->mask);
	if (step->window)
		printf(" window %d at %llu", place_of(step->window),
		       (unsigned long long)step->offset);
	if (step->bytes || step->length)
		printf(" length %llu %s", (unsigned long long)step->length, memories[step->memory]);
	if (step->flags)
		printf(" flags %#x", step->flags);
	if (step->signal_window)
		printf(" signal in %d at %llu", place_of(step->signal_window),
		       (unsigned long long)step->signal_offset);
	if (step->has_no_request)
		printf(" no request");
	if (step->other)
		printf(" step %d", time_of(step->other));
}

static void print_step(const struct step *step)
{
	printf("%5d rank %d %s", time_of(step), step->process->rank, kind_names[step->kind]);
	print_arguments(step);
	if (step->ended_at == NEVER)
		printf(": has not ended");
	else if (step->result || step->ended_at > time_of(step) + 1)
		printf(": %d at %d", step->result, step->ended_at);
	if (step->status.peer && step->kind != STEP_SEND && step->kind <= STEP_PROBE)
		printf(", tag %#llx length %llu", (unsigned long long)step->status.tag,
		       (unsigned long long)step->status.sent_length);
	if (step->status.protocol)
		printf(", %s", shunt_protocol_name(step->status.protocol));
	printf(step->result < 0 && step->result != -EMSGSIZE ? " (%s)\n" : "\n", step->why);
}

void violation(const struct step *step, const char *format, ...)
{
	int last = lesser(step ? time_of(step) + STEPS_SHOWN / 2 : NEVER, world->now);
	va_list arguments;

	for (int i = last - lesser(last, STEPS_SHOWN); i < last; i++)
		print_step(&world->steps[i]);
	printf("With SHUNT_MODEL_SEED=%llu, in round %llu, after %llu steps: ",
	       (unsigned long long)world->plan.seed, (unsigned long long)world->nr_rounds,
	       (unsigned long long)world->earlier_steps + world->now);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf("\n");
	if (step)
		print_step(step);
	fflush(stdout);
	fail();
	abort();
}

void tally_round(void)
{
	for_each_step(step) {
		nr_taken[step->kind]++;
		nr_succeeded[step->kind] +=
			step->kind == STEP_PROBE ? step->result > 0 : has_succeeded(step);
		if (has_succeeded(step) && is_one_sided(step))
			moved_bytes += step->length;
		if (step->kind != STEP_RECV)
			continue;
		nr_truncated += step->result == -EMSGSIZE;
		nr_aborted += !has_succeeded(step) && step->status.protocol;
		nr_by_protocol[step->status.protocol] += has_succeeded(step);
		moved_bytes += has_succeeded(step) ? step->status.length : 0;
	}
}

uint64_t tally_of(enum step_kind kind)
{
	return nr_succeeded[kind];
}

void print_tallies(void)
{
	static const enum step_kind shown[] = { STEP_SEND,   STEP_RECV,	  STEP_PROBE, STEP_PUT,
						STEP_GET,    STEP_ATOMIC, STEP_WATCH, STEP_FLUSH,
						STEP_CANCEL, STEP_REVOKE, STEP_CLOSE, STEP_EXIT,
						STEP_KILL,   STEP_CABLES };

	printf("%llu steps moved %llu MiB. Succeeded, of taken:",
	       (unsigned long long)world->earlier_steps,
	       (unsigned long long)moved_bytes / TEST_MIB);
	for (size_t i = 0; i < count_of(shown); i++)
		printf(" %s %llu/%llu", kind_names[shown[i]],
		       (unsigned long long)nr_succeeded[shown[i]],
		       (unsigned long long)nr_taken[shown[i]]);
	printf("\nReceives: %llu truncated, %llu failed in mid-transfer",
	       (unsigned long long)nr_truncated, (unsigned long long)nr_aborted);
	for (size_t i = 0; i < count_of(nr_by_protocol); i++)
		if (nr_by_protocol[i])
			printf(", %llu %s", (unsigned long long)nr_by_protocol[i],
			       shunt_protocol_name(i));
	printf("\n");
}
