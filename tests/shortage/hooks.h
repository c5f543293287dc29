/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sends the calls that Shunt's libraries make to stand-ins, by rewriting their tables of imports.
 * Unlike a preloaded library, this leaves the test's own calls alone, and works under a sanitizer.
 */
#ifndef TESTS_SHORTAGE_HOOKS_H
#define TESTS_SHORTAGE_HOOKS_H

#include <stdbool.h>

struct hook {
	const char *name;
	void *stand_in;
};

#define HOOK(name) { #name, stand_in_##name },

/* Each ends with an empty one. */
extern const struct hook system_hooks[], clock_hooks[], gpu_hooks[], nic_hooks[];

/* The stand-in of that name, or NULL. */
void *hook_find(const struct hook *hooks, const char *name);

/* A file in the build's folder. The text lasts until the next call. */
const char *built(const char *name);

/* Loads such a library for good, so that every child has it at one address, and returns it. */
void *library_hook(const char *name);
bool is_in_hooked_library(const void *address);

/* Likewise for one test double. What it takes is counted, but nothing fails on its behalf. */
void library_spare(const char *name);
bool is_in_spared_library(const void *address);

#endif
