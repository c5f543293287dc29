/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef TESTS_TOOLS_FAULTY_SPOIL_H
#define TESTS_TOOLS_FAULTY_SPOIL_H

#include <stdint.h>

/* Flips a bit of byte SPOIL_BYTE, if this is message number SPOIL_MESSAGE. */
void spoil(char *data, uint64_t message);

#endif
