/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Many workers in child processes, each of which sends back every word that it receives. */
#ifndef TESTS_LIMITS_CROWD_H
#define TESTS_LIMITS_CROWD_H

#include <shunt/shunt.h>

#include "support/support.h"

struct crowd {
	size_t nr_children;
	struct child *children;
	struct shunt_address *addresses;
};

void crowd_start(struct crowd *crowd, const char *plugin, size_t count);
void crowd_end(struct crowd *crowd);

/* Sleeps until the worker may have news. Unlike a wait it never spins, which would be measured. */
void doze(struct shunt_worker *worker);
/* Returns the peer's status, once that is no longer -EINPROGRESS. */
int await_status(struct shunt_worker *worker, struct shunt_peer *peer);
/* Sends a word to each of the crowd's workers, and requires them all back. NULLs are left out. */
void call_the_roll(struct shunt_worker *worker, struct shunt_peer **peers, size_t count);

#endif
