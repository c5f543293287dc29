/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A rank's worker, and the steps that scenarios share. All is undone when the scenario ends. */
#ifndef TESTS_SHORTAGE_END_H
#define TESTS_SHORTAGE_END_H

#include <shunt/rma.h>

#include "shortage/trial.h"

#define SHORT_BYTES 40
#define EAGER_BYTES (8 * TEST_KIB)
#define LONG_BYTES (300 * TEST_KIB + 5)

extern struct end {
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_peer *peer;
} end;

void end_open_context(void);
void end_open(uint32_t worker_flags);
/* Both ranks dial, and neither waits. */
void end_dial(void);
/* All that, with no shortage, up to a first message each way. Then the shortage begins. */
void end_join(void);
/* Serves the other rank until it is done too. */
void end_meet(void);

/* Zeroed; from shunt_alloc(), or else private. */
void *end_buffer(size_t length, bool shared);

void finish(struct shunt_request *request);
struct shunt_request *start_send(const void *buffer, size_t length, uint64_t tag);
struct shunt_request *start_recv(void *buffer, size_t length, uint64_t tag);
/* Each rank sends a pattern, and checks the other's. */
void trade_patterns(size_t length, bool shared);

/* The scenario that the others begin with. */
void connecting(void);

/* Opens a window on `memory`, and the other rank's as a remote. */
struct shunt_remote *trade_windows(void *memory, size_t length, struct shunt_window **window);

#endif
