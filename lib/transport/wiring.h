/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The exchange by which two ends agree on a device and connect its QPs.
 *
 * Reachability is proved by trying: the ends take the best plug-in that both have, and if its QPs
 * do not connect, each crosses its device off and they start again in the next epoch.
 */
#ifndef TRANSPORT_WIRING_H
#define TRANSPORT_WIRING_H

#include "transport/worker.h"

/* These fail only if the peer must end. */

/* For the end that has dialled. */
int wiring_say_hello(struct shunt_peer *peer);
int wiring_connect_self(struct shunt_peer *peer);
/* For PEER_RETRIES_WIRING. */
int wiring_retry(struct shunt_peer *peer);
/* HELLO, WELCOME, CONFIRM and NO_WAY, and those of a bond. */
int wiring_on_packet(struct shunt_peer *peer, union packet *packet, size_t length);

/* Follows the status of its QP. */
void wiring_check_rails(struct shunt_peer *peer);
void wiring_destroy_rails(struct shunt_peer *peer);

#endif
