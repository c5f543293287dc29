/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Replacing a control link that has broken, while the peer lives on.
 *
 * Either end dials again, and proves a secret that belongs to this connection alone. A process that
 * has died is told from a broken path at once, because its host refuses that dial.
 */
#ifndef TRANSPORT_RELINK_H
#define TRANSPORT_RELINK_H

#include "transport/worker.h"

/* For the end that has dialled over TCP: tells the other how to dial back. */
int relink_introduce(struct shunt_peer *peer);
int relink_on_introduction(struct shunt_peer *peer, const struct packet_way_back *packet);

/* A packet has been sent that matters now: if it is not acknowledged soon, we dial again. */
void relink_expect_answer(struct shunt_peer *peer);
/* The link has ended with `error`. Returns false if there is nothing to try. */
bool relink_begin(struct shunt_peer *peer, int error);
void relink_destroy(struct shunt_peer *peer);

/* For struct listener. */
const uint8_t *relink_secret_of(struct listener *listener, uint64_t from_id);
void relink_greeted(struct listener *listener, int fd, uint64_t from_id);

#endif
