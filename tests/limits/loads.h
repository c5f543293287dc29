/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Work at a given scale, in steps, which checks its own results with require(). The suite runs it
 * for those checks, and `make bench` for the cost of each step.
 */
#ifndef TESTS_LIMITS_LOADS_H
#define TESTS_LIMITS_LOADS_H

#include <shunt/shunt.h>

#include "support/support.h"

#define FULL_PEERS 2560
#define FULL_OBJECTS 100000

struct meter {
	void (*begin)(void);
	/* Since begin(), this step was made so many times. */
	void (*end)(const char *step, size_t times);
	/* What each peer holds of something. */
	void (*holds)(const char *what, double amount);
};

void load_peers(const char *plugin, size_t count, const struct meter *meter);
void load_receives(const char *plugin, size_t count, const struct meter *meter);
/* For a plug-in that keeps registrations, as a NIC does. */
void load_registrations(const char *plugin, size_t count, const struct meter *meter);
void load_windows(const char *plugin, size_t count, const struct meter *meter);

/* A worker that is its own peer, so that one thread does all of both ends' work, and never rests.
 */
struct loner {
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_peer *self;
};

/* With no peer yet. */
void loner_create(struct loner *loner, const char *plugin);
void loner_open(struct loner *loner, const char *plugin);
/* Polls until it completes, and returns its result. */
int complete(struct shunt_request **request, struct shunt_status *status);

/* Zeroed; for free(). */
void *new_array(size_t count, size_t size);
/* The numbers below `count`, falling or in a seeded random order; for free(). */
size_t *reversed(size_t count);
size_t *shuffled(size_t count, uint64_t seed);

#endif
