/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What devices have pinned, and the controls of the fakenic plug-in. It needs no cmocka. */
#ifndef TESTS_TRANSPORT_PINS_H
#define TESTS_TRANSPORT_PINS_H

#include "support/support.h"
#include "transport/fakenic/controls.h"

/* Makes fakenic the only plug-in of this process's new contexts. */
struct fakenic_controls *fakenic_choose(void);
bool uses_fakenic(void);

/* A model of a NIC reaches what is mapped now, not the pages that were registered. */
bool pins_are_only_counted(void);

/* By the kernel, or by a model of a NIC. */
uint64_t pinned_bytes(void);
/* For the rest of this process's life, and even for root. */
void limit_pinning(uint64_t bytes);

#endif
