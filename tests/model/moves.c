// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The random part of a round: choosing moves, and those that end things or let time pass. */
#include "model/moves.h"

#include "transport/pins.h"

#define ROUND_BYTES (24 * TEST_MIB)
/*
 * In requests. At 13, the messages that are sent again ahead of a chunk now and then break 17 rails
 * before its turn, and it rightly gives -EIO.
 */
#define SHORTEST_RAIL_LIFE 40

/* What is left for this round. */
static int closes_left, ends_left;
static bool has_faulty_cables;

uint64_t random_length(void)
{
	static const uint64_t bytes[] = { 0, 8, 32, 40, 56, 72, 88, 256, 512, 1024, 8192, 8192 };
	static const uint64_t kib[] = { 8, 16, 32, 32, 64, 128, 256, 256 };
	static const uint64_t rare_kib[] = { 512, 512, 1024, 1024, 1024, 2048, 4096 };
	static const uint64_t rarest_mib[] = { 8, 24 };
	uint64_t length, reach = one_in(2) ? 1 : 48;

	if (!one_in(3))
		length = bytes[random_below(count_of(bytes))];
	else if (!one_in(12))
		length = kib[random_below(count_of(kib))] * TEST_KIB;
	else if (!one_in(32))
		length = rare_kib[random_below(count_of(rare_kib))] * TEST_KIB;
	else
		length = rarest_mib[random_below(count_of(rarest_mib))] * TEST_MIB;
	while (length + reach > world->plan.longest)
		length /= 2;
	if (one_in(8))
		return random_below(length + 1);
	length += random_below(2 * reach + 1);
	return length - lesser(length, reach);
}

uint64_t random_long_length(void)
{
	uint64_t length = random_length();

	while (length <= EAGER_BYTES && one_in(2))
		length = random_length();
	return length;
}

uint8_t *random_bytes(void)
{
	return world->noise + random_below(sizeof(world->noise) - MAX_LENGTH);
}

static struct process *random_process(void)
{
	return world->ranks[random_below(world->plan.nr_ranks)];
}

struct step *recent_step(bool (*passes)(const struct step *step))
{
	struct step *found = NULL;

	for (int i = world->now - 1; i >= 0 && (!found || !one_in(3)); i--) {
		while (i >= 0 && !passes(&world->steps[i]))
			i--;
		found = i >= 0 ? &world->steps[i] : found;
	}
	return found;
}

bool is_on_open_end(const struct step *step)
{
	return step->end && is_open(step->end);
}

/* Often one that is busy. NULL if none is open. */
static struct end *random_end(void)
{
	const struct step *recent = one_in(2) ? recent_step(is_on_open_end) : NULL;
	struct end *chosen = NULL;
	int count = 0;

	if (recent)
		return is_open(recent->end->other) && one_in(3) ? recent->end->other : recent->end;
	for_each_end(end)
		if (is_open(end) && one_in(++count))
			chosen = end;
	return chosen;
}

struct step with_buffer(enum step_kind kind, struct end *end, uint64_t length)
{
	struct step step = { kind, end->process, end, .length = length };

	step.memory = one_in(3) ? MEMORY_PRIVATE : random_below(NR_MEMORIES);
	step.misalignment = one_in(2) ? 0 : random_below(8);
	return step;
}

void move_progress(struct end *end)
{
	for (uint64_t turns = 1 + random_below(3); turns--; end = end->other)
		if (is_alive(end->process) && !end->process->is_running)
			take((struct step){ one_in(4) ? STEP_COLLECT : STEP_PROGRESS,
					    .process = end->process });
}

static bool can_be_cancelled(const struct step *step)
{
	return is_pending(step) && !step->has_no_request &&
	       (step->kind == STEP_SEND || step->kind == STEP_RECV || is_one_sided(step));
}

void move_cancel(struct end *end)
{
	struct step *victim = recent_step(can_be_cancelled);

	if (victim)
		cancel(victim);
}

/* RDMA may break its connection if the initiator takes over a second to hear of this. */
static void move_revoke(struct end *end)
{
	struct window *window = random_window(end);

	if (has_faulty_cables || !is_alive(window->owner) || window->revoked_at != NEVER)
		return;
	wake_all();
	window->revoked_at = world->now;
	take((struct step){ STEP_REVOKE, window->owner, .window = window });
}

static void move_toggle(struct end *end)
{
	set_running(end->process, one_in(3));
}

void move_close(struct end *end)
{
	if (!is_broken(end)) {
		if (!closes_left || !end->is_up || !end->other->is_up ||
		    (is_lasting(end->process) && is_lasting(end->other->process)))
			return;
		closes_left--;
		/* A close waits for seconds if its peer takes nothing. */
		if (one_in(2) || has_faulty_cables)
			set_running(end->other->process, true);
	}
	close_end(end, one_in(2) ? 0 : 2);
}

void move_end_process(struct end *end)
{
	struct process *process = end->process;
	bool by_kill = !one_in(4);

	if (!ends_left || is_lasting(process))
		return;
	ends_left--;
	if (!by_kill)
		wake_all();
	else if (one_in(2))
		set_running(process, true);
	end_process(process, by_kill);
	start_rank(process->rank);
}

static void move_cables(struct end *end)
{
	struct cables cables = {};

	if (!has_faulty_cables)
		return;
	if (one_in(2))
		cables.break_one_in = SHORTEST_RAIL_LIFE + random_below(100);
	else
		cables.cut = 1u << random_below(setting("FAKENIC_DEVICES", 1));
	/* It takes a second to notice. */
	cables.is_silent = cables.cut && one_in(8);
	set_cables(cables);
}

static const struct move {
	move_maker *make;
	unsigned int weight;
} moves[] = {
	{ move_send, 110 },	   { move_receive, 110 }, { move_transfer, 110 },
	{ move_probe, 40 },	   { move_flood, 1 },	  { move_crowd, 2 },
	{ move_cancel, 50 },	   { move_access, 100 },  { move_revisit, 100 },
	{ move_atomic, 70 },	   { move_fence, 15 },	  { move_flush, 30 },
	{ move_close_remotes, 5 }, { move_revoke, 4 },	  { move_progress, 120 },
	{ move_toggle, 40 },	   { move_close, 15 },	  { move_end_process, 10 },
	{ move_cables, 15 },
};

static const struct move *random_move(void)
{
	const struct move *move;
	uint64_t total = 0;

	for (move = moves; move < moves + count_of(moves); move++)
		total += move->weight;
	total = random_below(total);
	for (move = moves; total >= move->weight; move++)
		total -= move->weight;
	return move;
}

static bool all_links_are_up(void)
{
	for_each_end(end)
		if (!end->is_up)
			return false;
	return next_end(NULL);
}

void make_random_moves(void)
{
	int last = world->now + 50 + random_below(300);

	closes_left = one_in(2) ? 0 : 4;
	ends_left = one_in(2) ? 0 : 1 + one_in(4);
	/* A connection that is being made has no rail to fall back on. */
	has_faulty_cables = uses_fakenic() && setting("FAKENIC_DEVICES", 1) > 1 &&
			    all_links_are_up() && one_in(2);
	move_cables(NULL);
	for (int i = 0; i < world->plan.nr_ranks; i++)
		set_running(world->ranks[i], one_in(3));
	while (world->now < last && world->used_bytes < ROUND_BYTES) {
		struct process *process = random_process(), *other = random_process();
		struct end *end;

		if (process != other && !has_faulty_cables && one_in(2))
			dial(process, other);
		end = random_end();
		if (end)
			random_move()->make(end);
		else if (has_faulty_cables)
			return;
	}
}
