/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Chooses the call that fails in a trial: the first, in any of its processes, that has not failed
 * in an earlier one. A call is known by its stack, so that threads and timing make the search miss
 * none.
 */
#ifndef TESTS_SHORTAGE_REFUSAL_H
#define TESTS_SHORTAGE_REFUSAL_H

#include <stdbool.h>

/* For the stand-ins. If it is to fail, this sets errno. */
bool is_refused(const char *call, int error);

enum refusal_mode {
	/* No call fails, but all count as having failed once. */
	REFUSE_NONE,
	REFUSE_ONCE,
	/* For a moment after it, so do all calls of its process that could give the same error. */
	REFUSE_FOR_A_WHILE,
};

/* In the test's process, before each trial. */
void refusal_prepare(enum refusal_mode mode);
/* Makes the calls that have failed eligible again. */
void refusals_forget(void);

/* In a trial's process: whether calls may fail there. */
void refusals_allow(int rank);
void refusals_stop(void);

/* Whether this trial has made any call that might have been chosen. */
bool refusal_has_seen_call(void);
/* The name of the call that has failed in this trial, or NULL. */
const char *refused_call(void);
bool refusal_is_named_in(const char *text);
/* Prints it with its stack. */
void refusal_show(void);

#endif
