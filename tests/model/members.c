// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Processes, their connections and their windows, as they come and go.
 *
 * The reference must know which handles belong together. So a process dials another only once it
 * has closed its last handle for it, and a connection is closed only once it is up or broken.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "model/conductor.h"
#include "model/rank.h"
#include "transport/pins.h"

/* A close that takes less has not given up on what its device holds. */
#define LINGER_MS 2000
#define LEAST_UNEXPECTED_BYTES (64 * TEST_KIB)

struct end *next_end(const struct end *end)
{
	if (end && end == end->link->ends)
		return end->other;
	for (struct link *link = end ? end->link + 1 : world->links;
	     link < world->links + MAX_LINKS; link++)
		if (link->is_used)
			return link->ends;
	return NULL;
}

static void tell_cables(struct process *process)
{
	if (uses_fakenic())
		take((struct step){ STEP_CABLES, process, .operand = random_below(UINT64_MAX),
				    .mask = world->cables.cut,
				    .length = world->cables.break_one_in });
}

void set_cables(struct cables cables)
{
	world->cables = cables;
	for (int i = 0; i < world->plan.nr_ranks; i++)
		tell_cables(world->ranks[i]);
}

void open_window(struct window *window)
{
	static const uint64_t lengths[] = { 40 * TEST_KIB, 300 * TEST_KIB, 600 * TEST_KIB,
					    1100 * TEST_KIB };
	struct process *owner = window->owner;
	uint64_t length =
		one_in(32) ? world->plan.longest : lengths[random_below(count_of(lengths))];

	free(window->shadow);
	*window = (struct window){
		.owner = owner,
		/* What a lasting rank holds must not vary by the test's own doing. */
		.length = lesser(is_lasting(owner) ? lengths[1] : length, world->plan.longest),
		.memory = is_lasting(owner) ? (enum memory)place_of(window) :
					      random_below(MEMORY_SLAB),
		.is_read_only = one_in(12),
		.revoked_at = NEVER,
	};
	window->shadow = malloc(window->length);
	require(window->shadow);
	memset(window->shadow, UNTOUCHED, window->length);
	take((struct step){ STEP_OPEN_WINDOW, owner, .window = window, .length = window->length,
			    .memory = window->memory });
	take((struct step){ STEP_STORE, owner, .window = window, .length = DATA_OFFSET,
			    .bytes = memset(reserve_copy(DATA_OFFSET), 0, DATA_OFFSET) });
	memset(window->shadow, 0, DATA_OFFSET);
}

void start_rank(int rank)
{
	struct process *process = world->processes;
	const struct step *start;

	while (process->is_used)
		require(++process < world->processes + MAX_PROCESSES);
	*process = (struct process){
		.is_used = true,
		.rank = rank,
		.worker_flags = one_in(8) ? SHUNT_WORKER_PROGRESS_THREAD : 0,
		.unexpected_bytes = one_in(2) ? LEAST_UNEXPECTED_BYTES : 0,
		.gone_at = NEVER,
	};
	process->child = child_start(rank_main, NULL);
	world->ranks[rank] = process;
	start = take((struct step){ STEP_START, process, .flags = process->worker_flags,
				    .length = process->unexpected_bytes });
	if (start->result)
		violation(start, "the rank cannot start");
	tell_cables(process);
	for (int i = 0; i < NR_WINDOWS; i++) {
		process->windows[i].owner = process;
		open_window(&process->windows[i]);
	}
}

void set_running(struct process *process, bool is_running)
{
	if (process->is_running != is_running)
		take((struct step){ is_running ? STEP_RUN : STEP_STALL, .process = process });
	process->is_running = is_running;
}

void wake_all(void)
{
	for (int i = 0; i < world->plan.nr_ranks; i++)
		if (world->ranks[i])
			set_running(world->ranks[i], true);
}

static struct end *create_link(struct process *first, struct process *second)
{
	struct link *link = world->links;

	while (link->is_used)
		require(++link < world->links + MAX_LINKS);
	*link = (struct link){ .is_used = true, .broken_at = NEVER };
	for (int i = 0; i < 2; i++)
		link->ends[i] = (struct end){ i ? second : first, link, &link->ends[!i],
					      .closed_at = NEVER };
	return link->ends;
}

void dial(struct process *process, struct process *other)
{
	struct end *undialled = NULL;

	for_each_end(end) {
		if (end->process != process || end->other->process != other)
			continue;
		if (is_open(end))
			return;
		if (!end->peer)
			undialled = end;
	}
	take((struct step){ STEP_DIAL, process, .end = undialled ?: create_link(process, other) });
}

static void break_link(struct link *link)
{
	link->broken_at = lesser(link->broken_at, world->now);
}

void close_end(struct end *end, int timeout_ms)
{
	const struct step *step;

	break_link(end->link);
	end->closed_at = world->now;
	step = take((struct step){ STEP_CLOSE, end->process, end, .operand = timeout_ms });
	end->may_lose_sends = step->result && step->took_ms >= LINGER_MS;
}

/* Once it has gone, a handle that another process has yet to ask for could not be had. */
static void introduce(struct process *process)
{
	for_each_end(end) {
		if (end->peer || end->other->process != process || !is_alive(end->process))
			continue;
		for_each_end(old)
			if (old->process == end->process && old->other->process == process &&
			    is_open(old))
				close_end(old, 0);
		dial(end->process, process);
	}
}

void end_process(struct process *process, bool by_kill)
{
	const struct step *last;
	int status;

	introduce(process);
	for_each_end(end)
		if (end->process == process)
			break_link(end->link);
	last = &world->steps[world->now];
	process->was_killed = by_kill;
	if (by_kill)
		kill_process(process);
	else
		take((struct step){ STEP_EXIT, .process = process });
	process->gone_at = time_of(last);
	world->ranks[process->rank] = NULL;
	status = child_finish(&process->child);
	process->child.pid = 0;
	if (status != (by_kill ? 128 + SIGKILL : 0))
		violation(last, "the rank has ended with status %d", status);
	for_each_end(end)
		if (end->process == process && end->closed_at == NEVER)
			end->may_lose_sends =
				!end->is_on_rings && (by_kill || last->took_ms >= LINGER_MS);
}

void forget_departed(void)
{
	for (struct link *link = world->links; link < world->links + MAX_LINKS; link++)
		link->is_used &= link->broken_at == NEVER;
	for (struct process *process = world->processes; process < world->processes + MAX_PROCESSES;
	     process++) {
		if (is_alive(process))
			continue;
		for (int i = 0; i < NR_WINDOWS; i++)
			free(process->windows[i].shadow);
		*process = (struct process){};
	}
}
