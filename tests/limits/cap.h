/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Cases that run in a child process, under a cap on its memory. */
#ifndef TESTS_LIMITS_CAP_H
#define TESTS_LIMITS_CAP_H

#include "limits/usage.h"
#include "transport/fixture.h"

/* What a case may add to the process, unless it sets another cap. */
#define CAP_BYTES (64 * TEST_MIB)

/*
 * From now on the address space may grow by so much. Sanitizers do not survive that, so there
 * require_refusal() and the end of the case check what has been allocated instead.
 */
void cap_memory(size_t bytes);

void run_capped(void **state);
/* `body` takes no argument, and uses require(). */
#define capped_test(body)                                                               \
	{                                                                               \
		.name = #body, .test_func = run_capped, .initial_state = (void *)(body) \
	}

/* The call fails with `error`, and its text has each of the words. */
#define require_refusal(call, error, ...) \
	check_refusal((call), (error), (const char *[]){ __VA_ARGS__, NULL }, __FILE__, __LINE__)
void check_refusal(int result, int expected, const char *const *words, const char *file, int line);

/* A short and a long message go each way. */
void require_traffic(struct pair *pair);

#endif
