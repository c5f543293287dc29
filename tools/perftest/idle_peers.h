/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* For --idle-peers: workers in the server that the client's worker uses once, and then keeps. */
#ifndef PERFTEST_IDLE_PEERS_H
#define PERFTEST_IDLE_PEERS_H

#include "test.h"

/*
 * Both ends call it; the server's new workers go with its context. Returns, at the client, the
 * memory that the process has gained for each peer.
 */
uint64_t idle_peers_add(const struct run *run, struct shunt_worker *worker);

#endif
