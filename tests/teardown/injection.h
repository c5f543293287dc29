/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Making the debug kernel's allocations fail: the slab's and the page allocator's. */
#ifndef TESTS_TEARDOWN_INJECTION_H
#define TESTS_TEARDOWN_INJECTION_H

#include <stdbool.h>
#include <stddef.h>

/* A call, in one of our modules, of a function that allocates. */
struct site {
	char module[16];
	char section[32];
	unsigned long offset;
	char callee[64];
};

/* Read from the built modules. Returns how many there are. */
size_t allocation_sites(struct site *sites, size_t room);

/* Only allocations that are made below some module's code can fail from now on. */
void injection_begin(void);
/* The calling thread's `nth` such allocation fails, counting from 1. */
void fail_nth(unsigned int nth);
/* Calls that off, and tells whether it had come. */
bool nth_has_failed(void);

/* The next few allocations below the site fail, in any process, until site_has_failed(). */
void fail_at(const struct site *site);
bool site_has_failed(void);

#endif
