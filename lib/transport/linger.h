/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Waiting, before a rail is destroyed, until it has delivered the sends that have completed. */
#ifndef TRANSPORT_LINGER_H
#define TRANSPORT_LINGER_H

#include "transport/worker.h"

/* The longest wait where the user has given no time, and the shortest where they have. */
#define LINGER_MS 2000

/* Makes progress until `deadline`, or for LINGER_MS. Returns whether nothing can be lost now. */
bool linger_for_peer(struct shunt_peer *peer, uint64_t deadline);

/* For a worker that is being destroyed: it drops what arrives, and fills no receive. */
void linger_for_worker(struct shunt_worker *worker);

#endif
