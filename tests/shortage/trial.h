/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Runs a scenario over and over, in fresh processes, with another of Shunt's calls failing each
 * time.
 *
 * A scenario must go through, or meet errors that have texts, and no timeout. One of these texts,
 * or a warning, must name what was short. After an error the scenario is run again in the same
 * processes, and must then go through. At its end Shunt may hold no more than it does after a run
 * in which nothing failed.
 */
#ifndef TESTS_SHORTAGE_TRIAL_H
#define TESTS_SHORTAGE_TRIAL_H

#include <shunt/shunt.h>

#include "support/unit.h"
#include "util/compiler.h"

/* Only a hang lasts this long. */
#define PATIENCE_MS 30000

/* How a scenario is tried in a short run. A long one is thorough with all. */
enum effort {
	/* Calls fail once each. */
	EFFORT_USUAL,
	/* Also for a while; and after an error the scenario is run again. */
	EFFORT_THOROUGH,
	/* It is left out. */
	EFFORT_NONE,
	/* Its calls are another program's subject, so they fail in none of this one's scenarios. */
	EFFORT_ELSEWHERE,
};

struct scenario {
	const char *name;
	void (*body)(void);
	/* For SHUNT_PLUGINS. */
	const char *plugins;
	/* 1 or 2. */
	int ranks;
	enum effort effort;
	/* Another variable, as "NAME=VALUE". */
	char *setting;
};

#define SCENARIO(steps, label, ...)                            \
	{                                                      \
#steps "_" label, .body = (steps), __VA_ARGS__ \
	}
#define PAIR_ON(plugin, steps, effort) SCENARIO(steps, "on_" plugin, plugin, 2, effort)
#define ALONE_ON(plugin, steps, effort) SCENARIO(steps, "on_" plugin, plugin, 1, effort)
#define PAIR_ON_RAILS(steps, effort) \
	SCENARIO(steps, "on_rails", "fakenic", 2, effort, "FAKENIC_DEVICES=2")

/* Runs each as a case of cmocka's. A call that has failed in one does so in no other of a short
 * run. */
int scenarios_run(struct scenario *scenarios, size_t count, int argc, char **argv);

/* The rest is for a scenario's body. */

extern int rank;
/* Where errors are explained: shunt_last_error(), unless the program sets another. */
extern const char *(*error_text)(void);

/* Calls may fail from here on. What comes before is another scenario's subject. */
void shortage_begins(void);

/* Runs `undo` when the scenario ends or gives up, the last one first. */
void defer(void (*undo)(void *arg), void *arg);

/* Takes note of a text that neither Shunt's log nor checked() has seen. */
void note_report(const char *text);

void call_begins(void);
/* Checks the result if it is an error, and returns it. */
int call_ends(int result, const char *call, const char *file, int line);
void give_up(void) __attribute__((noreturn));

#define checked(call) (call_begins(), call_ends(call, #call, __FILE__, __LINE__))

/* Gives up if the call fails. */
#define once(call)                            \
	({                                    \
		int __result = checked(call); \
		if (__result < 0)             \
			give_up();            \
		__result;                     \
	})

/* For a call that leaves all as it was if it fails: it gets a second try. */
#define twice(call)                                 \
	({                                          \
		int __first = checked(call);        \
		__first < 0 ? once(call) : __first; \
	})

/* The next call may time out, but only because the other rank has gone without meeting it. */
void other_rank_may_never_come(void);

/*
 * Swaps bytes with the other rank, making progress meanwhile on `worker` unless that is NULL.
 * Returns false if that rank has given up.
 */
bool try_swap(struct shunt_worker *worker, const void *own, void *theirs, size_t length);
/* These give up too. */
void swap(struct shunt_worker *worker, const void *own, void *theirs, size_t length);
void meet_other_rank(struct shunt_worker *worker);

#endif
