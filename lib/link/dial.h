/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Dialling a listener over TCP: all its IP addresses at once, and the best that proves itself. */
#ifndef LINK_DIAL_H
#define LINK_DIAL_H

#include "link/handshake.h"
#include "link/poller.h"

struct dial;

struct dial_result {
	/* A socket that has been proved both ways, or an error, with the thread's error text. */
	int fd;
	/* As dial_was_refused(). */
	bool was_refused;
	struct shunt_ip ip;
	/* What a look-up has found. */
	uint8_t address[LINK_ADDRESS_BYTES];
};

/* The dial has been freed by the time that this is called. It takes the socket. */
typedef void dial_done_fn(void *arg, const struct dial_result *result);

/* With the id LOOKUP_ID, it asks whoever listens there, with that secret, for its address. */
int dial_start(struct poller *poller, const struct shunt_net_settings *settings,
	       const struct link_address *to, uint64_t from_id, dial_done_fn *done, void *arg,
	       struct dial **started);
/* Whether some host has taken the connection, so that only its process is waited for. */
bool dial_has_connected(const struct dial *dial);
/* Whether some host has answered that this listener is not there. */
bool dial_was_refused(const struct dial *dial);
/* Ignores NULL. */
void dial_cancel(struct dial *dial);

#endif
