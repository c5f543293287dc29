/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Accepting control links, and dropping connections that do not know the secret. */
#ifndef LINK_LISTENER_H
#define LINK_LISTENER_H

#include "link/address.h"
#include "link/poller.h"
#include "util/list.h"

/* Connections in the middle of their handshake, oldest first. */
struct stranger_queue {
	struct list_head list;
	unsigned int count;
};

struct listener {
	struct poller *poller;
	const struct shunt_net_settings *settings;
	struct link_address address;
	/* Its listening sockets. */
	struct list_head doors;
	/* Given up to accept, and drop, a connection when no other descriptor is left. */
	int spare_fd;
	/* Those that have yet to name this listener, and those that owe their proof. */
	struct stranger_queue silent, challenged;
	uint64_t rejected;
	/* Doors at which connections wait for descriptors or memory. */
	unsigned int nr_stuck;
	/* Takes the socket of one who knows the secret. */
	void (*greeted)(struct listener *listener, int fd, uint64_t from_id);
	/* Both may be NULL. For those who name relink_id(): their secret or NULL, and their socket.
	 */
	const uint8_t *(*relink_secret)(struct listener *listener, uint64_t from_id);
	void (*relinked)(struct listener *listener, int fd, uint64_t from_id);
};

/* Listens on Unix sockets. listener_close() undoes it, even if it fails. */
int listener_open(struct listener *listener, struct poller *poller,
		  const struct shunt_net_settings *settings,
		  void (*greeted)(struct listener *listener, int fd, uint64_t from_id));
/* Listens on TCP as well, and puts the best of the interfaces' IP addresses in its address. */
int listener_add_interfaces(struct listener *listener, const struct shunt_interface *interfaces,
			    int nr_interfaces);
/* Gives its address to those who ask at this port, and know this secret. `ip` may be NULL. */
int listener_add_lookup(struct listener *listener, const struct shunt_ip *ip, uint16_t *port,
			const uint8_t secret[LINK_SECRET_BYTES]);
/* Does nothing to a listener that is all zero. */
void listener_close(struct listener *listener);

/* Drops connections that have been silent for long, and takes those that had to wait. */
void listener_expire(struct listener *listener);
/* The longest that its owner may sleep before it calls that, or 0 for any time. */
uint64_t listener_longest_sleep_ns(const struct listener *listener);

#endif
