/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Running a test program between two guests, though it was written for one.
 *
 * Both guests run the same program, so each process and thread has a twin in the other. Whoever
 * asks for its own address or key is given its twin's. So A here connects to B there, and A there
 * to B here: every connection crosses the cable, and what the test finds at its own B is the work
 * of the other guest's A. Twins wait for each other wherever the test relies on an order.
 *
 * The linker's --wrap puts these functions in the way of the program's calls. Where that is not
 * enough, a test of the transport says so itself: see twins_meet() in transport/fixture.h.
 */
#ifndef TESTS_TWINS_TWIN_H
#define TESTS_TWINS_TWIN_H

#include "support/support.h"

/* The program's calls of NAME go to twin_NAME, which reaches the original as real_NAME. */
#define WRAP(name)                                                \
	extern typeof(name) real_##name __asm__("__real_" #name); \
	extern typeof(name) twin_##name __asm__("__wrap_" #name)

/*
 * Gives `data` to the twin, and replaces it with the twin's. The twin must be at the same `step`.
 * While it waits it calls `meanwhile`, unless that is NULL.
 */
void twin_exchange(const char *step, void *data, size_t length, void (*meanwhile)(void *),
		   void *arg);

#define twin_swap(object) twin_exchange(__func__, object, sizeof(*(object)), NULL, NULL)
#define twin_await() twin_exchange(__func__, NULL, 0, NULL, NULL)

/* For one who polls in vain: the other guest may need the host's core. */
void twin_pause(void);

#endif
