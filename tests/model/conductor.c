// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Giving steps to the ranks, and hearing of their ends. */
#include "model/conductor.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct world *world;
static uint64_t random_state;
static bool has_begun;

uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	uint64_t value;
	char *end;

	if (!text || !*text)
		return otherwise;
	errno = 0;
	value = strtoull(text, &end, 10);
	if (*end || errno || *text == '-') {
		fprintf(stderr, "%s is '%s', not a whole number\n", name, text);
		exit(2);
	}
	return value;
}

void world_create(const struct plan *plan)
{
	world = mmap(NULL, sizeof(*world), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	require(world != MAP_FAILED);
	world->plan = *plan;
	pattern_fill(world->noise, plan->longest + sizeof(world->noise) - MAX_LENGTH, plan->seed);
	random_state = plan->seed << 40;
}

int world_teardown(void **state)
{
	for (struct process *process = world->processes; process < world->processes + MAX_PROCESSES;
	     process++) {
		if (process->child.pid)
			child_kill(&process->child);
		for (int i = 0; i < NR_WINDOWS; i++)
			free(process->windows[i].shadow);
	}
	munmap(world, sizeof(*world));
	world = NULL;
	return 0;
}

uint64_t random_below(uint64_t bound)
{
	return test_random(&random_state) % bound;
}

uint8_t *reserve_copy(uint64_t length)
{
	uint8_t *copy = world->copies + world->used_bytes;

	world->used_bytes += (length + 7) / 8 * 8;
	require(world->used_bytes <= sizeof(world->copies));
	return copy;
}

static void note_end(const struct process *process, int number)
{
	struct step *step = &world->steps[number];

	if (number >= world->now || step->process != process || step->ended_at != NEVER)
		violation(NULL, "rank %d reports the end of step %d, which it has not pending",
			  process->rank, number);
	step->ended_at = world->now;
	if (step->kind == STEP_DIAL)
		step->end->is_up = !step->result;
}

/* Returns false once the process has gone. */
static bool hear_reports(const struct process *process)
{
	int reports[256];
	ssize_t length = recv(process->child.socket, reports, sizeof(reports), 0);

	for (ssize_t i = 0; i < length / (ssize_t)sizeof(reports[0]); i++) {
		if (reports[i] == STEP_BEGUN)
			has_begun = true;
		else
			note_end(process, reports[i]);
	}
	return length > 0;
}

bool listen_for(int timeout_ms)
{
	struct pollfd sockets[MAX_RANKS];
	int count = world->plan.nr_ranks;

	for (int i = 0; i < count; i++) {
		const struct process *process = world->ranks[i];

		sockets[i] = (struct pollfd){ process ? process->child.socket : -1, POLLIN, 0 };
	}
	if (poll(sockets, count, timeout_ms) <= 0)
		return false;
	for (int i = 0; i < count; i++) {
		struct process *process = world->ranks[i];
		int status;

		if (!process || !sockets[i].revents || hear_reports(process))
			continue;
		status = child_finish(&process->child);
		process->child.pid = 0;
		violation(NULL, "rank %d has ended, with status %d", i, status);
	}
	return true;
}

static struct step *append(const struct step *given)
{
	struct step *step = &world->steps[world->now];

	require(world->now < MAX_STEPS);
	*step = *given;
	step->cancelled_at = step->ended_at = NEVER;
	world->now++;
	random_state = (world->plan.seed << 40) + (world->nr_rounds << 24) + (world->now << 10);
	return step;
}

struct step *take(struct step given)
{
	struct step *step = append(&given);
	int number = time_of(step);

	has_begun = false;
	tell(step->process->child.socket, &number, sizeof(number));
	while (!has_begun)
		if (!listen_for(2 * TEST_TIMEOUT_MS))
			violation(step, "its call does not return");
	return step;
}

void kill_process(struct process *process)
{
	struct step *step = append(&(struct step){ .kind = STEP_KILL, .process = process });

	kill(process->child.pid, SIGKILL);
	while (hear_reports(process))
		;
	step->ended_at = world->now;
}

void cancel(struct step *victim)
{
	victim->cancelled_at = lesser(victim->cancelled_at, world->now);
	take((struct step){ STEP_CANCEL, victim->process, .other = victim });
}
