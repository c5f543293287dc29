/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Contexts on the devices that the fuzzer has. They last from one input to the next. */
#ifndef TESTS_FUZZ_CONTEXTS_H
#define TESTS_FUZZ_CONTEXTS_H

#include <shunt/shunt.h>

enum medium_kind {
	/* A cable whose peers may map each other's memory, as on shm. */
	ON_LOCAL_CABLE,
	/* One that may lead to another host, and only carries messages. */
	ON_FAR_CABLE,
	/* A NIC made of software verbs on a cable, and three of them. */
	ON_NIC,
	ON_THREE_NICS,
	ON_SHM,
	ON_TCP,
};

/* So that a few messages reach the limit. */
#define UNEXPECTED_BYTES (64 * 1024)

struct shunt_context *context_on(enum medium_kind kind);

/* Has contexts that the library makes by itself take the cable. */
void choose_cable_by_environment(uint64_t caps);

/* gpu_double.c */

/* Loads the CUDA double, for the contexts that are made from now on. */
void use_gpu(void);
char *pinned_alloc(size_t length);

#endif
