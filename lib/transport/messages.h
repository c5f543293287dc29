/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The active-message layer: typed, numbered messages on a peer's rails, each with a handler. */
#ifndef TRANSPORT_MESSAGES_H
#define TRANSPORT_MESSAGES_H

#include "transport/worker.h"

/* A message as its handler sees it. */
struct arrival {
	/* A private copy. */
	union wire_message fixed;
	/* Still in the peer's reach. */
	const void *payload;
	uint32_t length;
};

/* Returns 0, -EAGAIN to be called again later, or the error of a peer that it has ended. */
typedef int message_handler(struct shunt_peer *peer, const struct arrival *arrival);

/* Room for a message on a peer that is up, or NULL. */
static __force_inline void *message_reserve(struct shunt_peer *peer, uint32_t length)
{
	return peer->rail.ops->reserve(peer->rail.qp, length);
}

/* Fills in the header of the reserved message, and sends it. */
static __force_inline void message_commit(struct shunt_peer *peer, struct wire_header *header,
					  enum wire_type type, uint32_t length)
{
	struct rail *rail = &peer->rail;

	*(uint64_t *)header = wire_header_word(type, rail->epoch, peer->tx_sequence++);
	rail->ops->commit(rail->qp, length);
}

/* Sends a message that has no payload, unless the rail is full. */
bool message_try_send(struct shunt_peer *peer, const union wire_message *message);
/* The same, but it is queued if need be. Nothing goes to a peer that is ending. */
void message_send(struct shunt_peer *peer, const union wire_message *message);

static inline bool messages_are_queued(const struct shunt_peer *peer)
{
	return peer->control.first != peer->control.end;
}

/* Returns whether it sent any. */
bool messages_flush(struct shunt_peer *peer);

/* Gives its bond a turn, and handles what that brings to light. Returns whether there was any. */
bool messages_tend_bond(struct shunt_peer *peer);

/* Handles the last messages of a peer that is ending. False if one must be tried again. */
bool messages_drain(struct shunt_peer *peer);

#endif
