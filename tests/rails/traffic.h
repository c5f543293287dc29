/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Traffic that notices anything lost, repeated, overtaken or changed. Both ends run the same
 * rounds: messages in order, a long one, a put with a signal, a get, an atomic, and two puts with a
 * fence between. It never blocks, so one thread can drive both ends.
 */
#ifndef TESTS_RAILS_TRAFFIC_H
#define TESTS_RAILS_TRAFFIC_H

#include <shunt/rma.h>

#include "transport/fixture.h"

struct traffic;

/* `length` is that of each long transfer. */
struct traffic *traffic_open(struct end *end, size_t length);
/* Makes progress once. Returns the number of rounds that this end has finished, or an error. */
long traffic_step(struct traffic *traffic);
/* No round begins beyond this many. */
void traffic_allow(struct traffic *traffic, long rounds);
/* Once its end has been closed. */
void traffic_free(struct traffic *traffic);

/* Both ends of a pair. */
struct duet {
	struct pair pair;
	struct traffic *a, *b;
	long rounds;
};

/* For a pair that is connected. */
void duet_begin(struct duet *duet, size_t length);
/* Lets `count` more rounds begin, and makes `steps` steps of them. */
void duet_start(struct duet *duet, long count, int steps);
/* Runs `count` more, and those that were started. Returns 0, or the error that stops `a`. */
int duet_run(struct duet *duet, long count);
/* Runs rounds until both ends have that many rails in that state. */
void duet_run_until(struct duet *duet, enum shunt_rail_state state, int count);
void duet_end(struct duet *duet);

/* Of the rails on that device. */
struct shunt_rail rails_on(struct shunt_peer *peer, const char *device);

#endif
