/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A peer's control link: dialling, being dialled, its packets, and its end. */
#ifndef TRANSPORT_CONNECT_H
#define TRANSPORT_CONNECT_H

#include "transport/worker.h"

/* shunt_connect(), with the address unpacked. */
int connect_to(struct shunt_worker *worker, const struct link_address *address,
	       struct shunt_peer **connected);

/* Drops the IP addresses that we may not or cannot dial, and returns how many were our own. */
int connect_keep_routable(const struct shunt_context *context, struct link_address *address);

void connect_greeted(struct listener *listener, int fd, uint64_t from_id);
void connect_link_readable(struct poller_watch *watch);
/* Handles the packets that have come. */
void connect_read_link(struct shunt_peer *peer);
/* Ends a peer whose link has ended with `error`, and cannot be replaced. */
void connect_lose_link(struct shunt_peer *peer, int error);
/* If the other end has gone this does not fail: reading the link will tell why. */
int connect_send(struct shunt_peer *peer, const void *packet, size_t length);

void connect_enter_phase(struct shunt_peer *peer, enum peer_phase phase);
/* For a step that cannot be taken yet: connect_retry() tries it again. */
void connect_retry_later(struct shunt_peer *peer, enum peer_phase phase);
bool connect_must_retry(const struct shunt_peer *peer);
void connect_retry(struct shunt_peer *peer);

/* peer_end(), for a rail that has broken. If it is of a network, a goodbye may still amend the
 * reason. */
void connect_end_unless_goodbye(struct shunt_peer *peer, int error);
/* Whether a peer that is ending may have its last words still on their way. */
bool connect_expects_more(struct shunt_peer *peer);
/* Says goodbye, and closes the link. */
void connect_hang_up(struct shunt_peer *peer);

/* Makes a peer's text safe to print. */
const char *tame_text(char *text, size_t size);

/* lookup.c. Returns 1 if the user has given a secret or waived it, and 0 if not. */
int read_secret(const struct shunt_context *context, const struct shunt_secret_attr *given,
		uint8_t secret[LINK_SECRET_BYTES]);

int connect_fail_for_silence(const struct shunt_peer *peer);

#endif
