/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The conductor's parts: taking steps, choosing them, settling a round, and judging it. */
#ifndef TESTS_MODEL_CONDUCTOR_H
#define TESTS_MODEL_CONDUCTOR_H

#include <errno.h>

#include "model/world.h"

/* The search for an order of a word's atomics may try every one. */
#define MAX_ATOMICS_ON_WORD 7

/* conductor.c */

/* The number in a variable of the environment. */
uint64_t setting(const char *name, uint64_t otherwise);
void world_create(const struct plan *plan);
/* For cmocka. It ends whichever processes are left. */
int world_teardown(void **state);
/* Each step has a sequence of its own, so that timing changes few of the later choices. */
uint64_t random_below(uint64_t bound);
/* Returns once its process has begun it. */
struct step *take(struct step given);
void cancel(struct step *victim);
/* Takes note of steps that end within the time. Returns whether any did. */
bool listen_for(int timeout_ms);
void kill_process(struct process *process);
/* Room, until the round ends, for what a rank has read. */
uint8_t *reserve_copy(uint64_t length);

/* report.c */

/* Shows the round's last steps, and fails the test. */
void violation(const struct step *step, const char *format, ...)
	__attribute__((noreturn, format(printf, 2, 3)));
void tally_round(void);
/* The steps of that kind that have succeeded. */
uint64_t tally_of(enum step_kind kind);
void print_tallies(void);

/* members.c */

void start_rank(int rank);
void end_process(struct process *process, bool by_kill);
void set_running(struct process *process, bool is_running);
void wake_all(void);
/* Gives `process` a handle for `other`, unless it has one that it has not closed. */
void dial(struct process *process, struct process *other);
void close_end(struct end *end, int timeout_ms);
void open_window(struct window *window);
void set_cables(struct cables cables);
/* Forgets what has gone during the round. */
void forget_departed(void);

/* moves.c */

void make_random_moves(void);

/* round.c */

void start_all(void);
void play_round(void (*make_moves)(void));
/* Each rank destroys its context, and must then exit with 0. */
void end_all(void);

/* The reference: check_results.c, check_messages.c and check_windows.c */

void check_results(void);
void check_messages(void);
void check_windows(void);
/* Whether the earlier of two steps on a window is sure to take effect first. */
bool is_ordered(const struct step *earlier, const struct step *later);
uint64_t apply_atomic(const struct step *step, uint64_t word);
/* The sender's end of the message that a receive or a probe reports; NULL if it is unknown yet. */
struct end *source_of(const struct step *step);

#define for_each_end(each) \
	for (struct end * (each) = next_end(NULL); (each); (each) = next_end(each))

struct end *next_end(const struct end *end);

static inline bool one_in(uint64_t count)
{
	return !random_below(count);
}

static inline bool is_alive(const struct process *process)
{
	return process->gone_at == NEVER;
}

static inline bool is_lasting(const struct process *process)
{
	return process->rank < world->plan.nr_lasting;
}

static inline bool is_open(const struct end *end)
{
	return end->peer && end->closed_at == NEVER && is_alive(end->process);
}

static inline bool is_broken(const struct end *end)
{
	return end->link->broken_at != NEVER;
}

static inline bool is_pending(const struct step *step)
{
	return step->ended_at == NEVER && is_alive(step->process);
}

static inline bool has_succeeded(const struct step *step)
{
	return step->ended_at != NEVER &&
	       (!step->result || (step->kind == STEP_RECV && step->result == -EMSGSIZE));
}

/* Whether its connection was still whole when it ended. */
static inline bool ended_unbroken(const struct step *step)
{
	return step->ended_at != NEVER && step->ended_at <= step->end->link->broken_at;
}

/* Whether a receive or a probe may take the message. */
static inline bool fits(const struct step *recv, const struct step *send)
{
	return send->kind == STEP_SEND && send->end->other->process == recv->process &&
	       (!recv->end || recv->end == send->end->other) &&
	       !((recv->tag ^ send->tag) & recv->mask);
}

#endif
