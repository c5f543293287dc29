/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shunt cannot tell a rank that will never come from a late one. This skips the wait for it. */
#ifndef TESTS_SHORTAGE_CLOCK_H
#define TESTS_SHORTAGE_CLOCK_H

#include <stdbool.h>

/* Once `*when` is set, a sleep of this thread that nothing ends moves Shunt's clock far ahead. */
void clock_may_skip(const bool *when);
/* Ends that, and tells whether it happened. */
bool clock_has_skipped(void);

#endif
