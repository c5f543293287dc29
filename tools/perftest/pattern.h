/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The bytes of a message, whether the CPU writes it or a kernel. */
#ifndef PERFTEST_PATTERN_H
#define PERFTEST_PATTERN_H

/* A message's words are these odd constants times its number and their index, added. */
#define PER_MESSAGE 0x9e3779b97f4a7c15ull
#define PER_WORD 0xd1342543de82ef95ull

#endif
