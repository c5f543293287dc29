/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Bonds: several rails to one peer, which stand in for one QP of one device. The protocols above
 * see a reliable, ordered stream of messages, and reads that end; which rail carried what, and
 * which have failed, is known only here. A peer that only one pair of devices can reach has none.
 */
#ifndef TRANSPORT_BOND_BOND_H
#define TRANSPORT_BOND_BOND_H

#include "transport/worker.h"

/* An opcode for a read of one byte, over every rail, once all earlier writes have ended. */
#define BOND_FLUSH 0x100

/* How a registration is made with each device: as by the call of the same name. */
enum bond_hold {
	BOND_LEASE_GET,
	BOND_LEASE_GET_KEPT,
	BOND_PIN_APART,
};

/* The devices among which one end may choose. */
struct bond_devices {
	const struct wire_device *list;
	uint32_t count;
};

/* pairing.c */

/* Whether more than one pair of them might reach, or only one that would not be tried first. */
bool bond_is_worthwhile(struct bond_devices own, struct bond_devices theirs);

/* bond.c */

/*
 * Sets peer->bond and peer->rail. The listener leads: it alone knows `theirs`, and picks the pairs.
 * The QP's status turns to 0 with the first rail, or to an error if none connects.
 */
int bond_create(struct shunt_peer *peer, struct bond_devices own, struct bond_devices theirs);
/* Destroys its rails. Its registrations may be dropped until bond_free(), which ignores NULL. */
void bond_close(struct bond *bond);
void bond_free(struct bond *bond);

/* A port has reported this QP of one of its rails. */
void bond_hear(struct bond *bond, struct shunt_hca_qp *qp);
/* Makes the next peek ask every rail, reported or not. */
void bond_hear_all(struct bond *bond);
/* It destroys QPs, so no port's report may be in hand. Returns whether it did anything. */
bool bond_work(struct bond *bond);
bool bond_has_work(const struct bond *bond);
/* Whether a peek may find what no port will report. */
bool bond_has_arrivals(const struct bond *bond);
/* What last went wrong with one of its rails. */
const char *bond_why(const struct bond *bond);
/* Whether no rail answers, and that is how the peer's death would look. */
bool bond_suspects_death(const struct bond *bond);

/* A long transfer of this buffer is about to start: rails near it are preferred from now on. */
void bond_follow(struct bond *bond, const struct memory_place *place);
/* Brings the peer's facts up to date. */
void bond_publish(struct bond *bond);

/* rails.c */

/* NEARNESS, RAIL_OFFER, RAIL_ANSWER and RAIL_DOWN. Fails only if the peer must end. */
int bond_on_packet(struct bond *bond, const union packet *packet, size_t length);
/* The link is a new one, and packets on the old one may have been lost. */
void bond_relinked(struct bond *bond);

/* keys.c. A bond's `lkey` is a struct bond_mr, and its `rkey` a struct rail_keys. */

int bond_register(struct bond *bond, const struct buffer *buffer, enum bond_hold hold,
		  struct shunt_hca_mr **created);
void bond_deregister(struct shunt_hca_mr *base);
bool bond_keeps(const struct shunt_hca_mr *base);
/* Sends the peer its keys, ahead of the next message, and gives their name. False if it cannot. */
bool bond_lend_keys(struct bond *bond, struct shunt_hca_mr *base, uint64_t *name);
/* The `rkey` for what the peer has lent under that name. */
uint64_t bond_borrowed_keys(const struct bond *bond, uint64_t name);
/* Whether they open the far device of any rail. */
bool bond_can_use(const struct bond *bond, const struct rail_keys *keys);

#endif
