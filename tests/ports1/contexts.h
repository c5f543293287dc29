/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Jobs of PORTS1 contexts in child processes. */
#ifndef TESTS_PORTS1_CONTEXTS_H
#define TESTS_PORTS1_CONTEXTS_H

#include <shunt/ports1.h>

#include "job/fixture.h"

#define MAX_CONTEXTS 8

/* For children: as assert_result(), with words that the error must have. */
#define expect(call, result, words) expect_at((call), (result), (words), #call, __FILE__, __LINE__)
#define ok(call) expect(call, 0, "")
void expect_at(int result, int expected, const char *words, const char *call, const char *file,
	       int line);

/* In a child: its rank, the job's size, and its socket to the test's process. */
extern int rank, size, to_test;

/* Each child runs ports1_Init() and `body`, and then ports1_Finalize() unless `body` has. */
void contexts_start(struct child *children, int count, void (*body)(void));
void contexts_finish(struct child *children, int count);
void contexts_run(int count, void (*body)(void));

/* Every rank calls it: allocates zeroed shared memory, and returns the next rank's. */
GlobalPointer share_with_previous(size_t length, void **own);
GlobalPointer advanced(GlobalPointer pointer, size_t bytes);

/* A cmocka test that runs a body in some contexts. */
struct job_case {
	int count;
	void (*body)(void);
};

void run_job_case(void **state);
#define in_contexts(count, body)                                                  \
	{                                                                         \
#body "_in_" #count, run_job_case, NULL, NULL, &(struct job_case) \
		{                                                                 \
			count, body                                               \
		}                                                                 \
	}

#endif
