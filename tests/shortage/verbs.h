/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef TESTS_SHORTAGE_VERBS_H
#define TESTS_SHORTAGE_VERBS_H

/* A scenario for one rank: every object of the verbs layer, and a send, write and read. */
void verbs(void);

#endif
