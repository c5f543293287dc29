/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the conductor and the ranks share. The conductor never calls Shunt: it has a rank's process
 * carry out one step at a time, and hears when each has ended. A round is a few hundred random
 * steps, then steps that bring all to rest, and then the comparison with the reference.
 *
 * Time is counted in the round's steps: step N begins at time N, and what has been heard of by
 * then has a time of at most N.
 */
#ifndef TESTS_MODEL_WORLD_H
#define TESTS_MODEL_WORLD_H

#include <limits.h>
#include <shunt/rma.h>

#include "support/support.h"

#define NEVER INT_MAX
#define MAX_RANKS 8
#define MAX_STEPS 8192
/* These two count the ones that have gone during the round. */
#define MAX_PROCESSES (MAX_RANKS + 4)
#define MAX_LINKS 96
#define EAGER_BYTES (8 * TEST_KIB)
#define MAX_LENGTH (25 * TEST_MIB)

/* A window holds words for atomics, then words for signals, and then data. */
#define NR_WINDOWS 2
#define NR_WORDS 4
#define NR_SIGNALS 28
#define SIGNALS_OFFSET (NR_WORDS * sizeof(uint64_t))
#define DATA_OFFSET (SIGNALS_OFFSET + NR_SIGNALS * sizeof(uint64_t))

/* A rank's answer to a step. It also sends the number of each step that has ended. */
#define STEP_BEGUN (-1)

enum memory {
	MEMORY_PRIVATE,
	/* From a shunt_alloc() of its own. */
	MEMORY_SHARED,
	MEMORY_REGISTERED,
	/* Part of one that lasts. */
	MEMORY_SLAB,
	NR_MEMORIES,
};

struct window {
	struct process *owner;
	uint64_t length;
	enum memory memory;
	bool is_read_only;
	struct shunt_key key;
	int revoked_at, nr_signals;
	/* What the reference takes it to hold. In the conductor's memory. */
	uint8_t *shadow;
};

/* One life of a rank. */
struct process {
	bool is_used;
	int rank;
	struct child child;
	struct shunt_address address;
	uint32_t worker_flags;
	uint64_t unexpected_bytes;
	/* Otherwise it makes progress only in steps. */
	bool is_running;
	int gone_at;
	bool was_killed;
	struct window windows[NR_WINDOWS];
};

/* One end of a connection. The handles mean something only in its process. */
struct end {
	struct process *process;
	struct link *link;
	struct end *other;
	/* NULL until it has dialled. */
	struct shunt_peer *peer;
	struct shunt_remote *remotes[NR_WINDOWS];
	bool is_up;
	/* Its sends complete only once they are in memory that the peer has mapped. */
	bool is_on_rings;
	int closed_at, nr_fences;
	/* It went in a way that may lose its last completed sends. */
	bool may_lose_sends;
};

struct link {
	bool is_used;
	struct end ends[2];
	/* The first close, or death, at either end. */
	int broken_at;
};

enum step_kind {
	STEP_SEND,
	STEP_RECV,
	STEP_PROBE,
	STEP_PUT,
	STEP_GET,
	STEP_ATOMIC,
	STEP_FENCE,
	STEP_FLUSH,
	/* The owner reads or writes its window. */
	STEP_LOAD,
	STEP_STORE,
	/* A load as soon as the signal of the next step is seen, which it then clears. */
	STEP_WATCH,
	STEP_CANCEL,
	STEP_PROGRESS,
	STEP_COLLECT,
	STEP_RUN,
	STEP_STALL,
	STEP_START,
	/* It ends once the peer is connected. */
	STEP_DIAL,
	STEP_STATUS,
	STEP_CLOSE,
	STEP_EXIT,
	STEP_KILL,
	STEP_OPEN_WINDOW,
	STEP_REVOKE,
	STEP_OPEN_REMOTE,
	STEP_CLOSE_REMOTES,
	STEP_CABLES,
	/* Checks and frees the round's buffers. */
	STEP_SWEEP,
	STEP_MEASURE,
	NR_STEP_KINDS,
};

struct step {
	enum step_kind kind;
	struct process *process;
	/* NULL for any peer. */
	struct end *end;
	uint64_t tag, mask;
	uint32_t flags;

	/* The buffer: what it is filled from, or where it is copied once the step has ended. */
	uint64_t length;
	enum memory memory;
	unsigned int misalignment;
	uint8_t *bytes;

	struct window *window, *signal_window;
	uint64_t offset, signal_offset, operand, compare;
	enum shunt_atomic_op action;
	bool has_no_request;
	/* The error that its arguments must give. */
	int refusal;
	int fences_before;
	/* The step that it cancels; or the flush that has ended it. */
	struct step *other;

	/* From the rank. */
	int result;
	struct shunt_status status;
	uint64_t took_ms;
	char why[192];

	int cancelled_at, ended_at;
};

/* The faults of fakenic. */
struct cables {
	uint32_t cut, break_one_in;
	bool is_silent;
};

enum gauge {
	GAUGE_HEAP,
	GAUGE_RESIDENT,
	GAUGE_MAPPINGS,
	GAUGE_DESCRIPTORS,
	NR_GAUGES,
};

struct plan {
	uint64_t seed;
	int nr_ranks;
	/* The first so many are never ended, nor are the connections between them. */
	int nr_lasting;
	/* NULL leaves a rank's to the environment. */
	const char *plugins[MAX_RANKS];
	uint64_t longest;
};

struct world {
	struct plan plan;
	uint64_t nr_rounds, earlier_steps;
	struct process processes[MAX_PROCESSES], *ranks[MAX_RANKS];
	struct link links[MAX_LINKS];
	struct cables cables;
	uint64_t gauges[NR_GAUGES];
	int now;
	struct step steps[MAX_STEPS];
	/* Random bytes, of which all data is some part. */
	uint8_t noise[MAX_LENGTH + 64 * TEST_KIB];
	uint64_t used_bytes;
	uint8_t copies[10 * MAX_LENGTH];
};

extern struct world *world;

#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#define for_each_step(each) \
	for (struct step * (each) = world->steps; (each) < world->steps + world->now; (each)++)

static inline int time_of(const struct step *step)
{
	return step - world->steps;
}

static inline int place_of(const struct window *window)
{
	return window - window->owner->windows;
}

static inline bool is_one_sided(const struct step *step)
{
	return step->kind == STEP_PUT || step->kind == STEP_GET || step->kind == STEP_ATOMIC;
}

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

#endif
