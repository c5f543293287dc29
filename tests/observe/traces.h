/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A folder for a test's traces, and a reader of them. */
#ifndef TESTS_OBSERVE_TRACES_H
#define TESTS_OBSERVE_TRACES_H

#include <shunt/trace.h>

#include "observe/snapshots.h"
#include "tools/json.h"

/* The folder is empty at first, and the path is that of a file in it. */
extern char trace_folder[], trace_path[];

int trace_setup(void **state);
int trace_teardown(void **state);
#define trace_test(test) cmocka_unit_test_setup_teardown(test, trace_setup, trace_teardown)

/* Asserts that the file is whole JSON, and makes it the one that the rest read. */
void read_trace(const char *path);

/*
 * The first event after `after`, which is NULL for the start, with this name and phase, and with
 * `words` in its line. NULL if there is none.
 */
const char *next_event(const char *after, const char *name, char phase, const char *words);
/* Asserts that there is one. */
const char *find_event(const char *name, char phase, const char *words);
size_t count_events(const char *name, char phase, const char *words);

static inline double event_arg(const char *event, const char *key)
{
	return json_number(json_value(event, "args"), key);
}

#endif
