/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Control links: one for each peer. A link proves the listener's secret, carries packets and
 * descriptors, and by its end tells that the peer has gone.
 */
#ifndef LINK_LINK_H
#define LINK_LINK_H

#include "link/address.h"
#include "link/poller.h"
#include "util/list.h"

/* The dialler's first packet. */
struct link_greeting {
	uint32_t version;
	uint32_t reserved;
	uint64_t from_id;
	uint8_t secret[LINK_SECRET_BYTES];
};

struct link {
	struct poller_watch watch;
	struct poller *poller;
	/* -1 while it is closed. They differ only on a link to itself. */
	int fd, send_fd;
	/* 0 if we cannot know it. */
	int peer_pid;
};

void link_init(struct link *link, struct poller *poller, void (*readable)(struct poller_watch *));
/* -EAGAIN if the listener's backlog is full. */
int link_dial(struct link *link, const struct link_address *to, uint64_t from_id);
/* Takes a socket from a listener, and closes it on failure. */
int link_adopt(struct link *link, int fd);
/* Opens a link that receives what it sends. */
int link_open_to_self(struct link *link);
void link_close(struct link *link);

/* `fd` may be -1. -EAGAIN if the peer has yet to read earlier packets. */
int link_send(struct link *link, const void *packet, size_t length, int fd);
/* A packet's length, -EAGAIN, or -ECONNRESET. The caller owns `*fd`, which is -1 if none came. */
int link_recv(struct link *link, void *packet, size_t length, int *fd);

/* Whether the other end has closed, even if its packets are still to be read. */
bool socket_has_hung_up(int fd);

struct listener {
	struct poller_watch watch;
	struct poller *poller;
	struct link_address address;
	int fd;
	/* Given up to accept, and drop, a connection when no other descriptor is left. */
	int spare_fd;
	/* Connections that have yet to greet us, oldest first. */
	struct list_head strangers;
	unsigned int nr_strangers;
	uint64_t rejected;
	/* Takes the socket of one who knows the secret. */
	void (*greeted)(struct listener *listener, int fd, uint64_t from_id);
};

int listener_open(struct listener *listener, struct poller *poller,
		  void (*greeted)(struct listener *listener, int fd, uint64_t from_id));
/* Does nothing to a listener that is all zero. */
void listener_close(struct listener *listener);
/* Handles every greeting that has been sent so far. */
void listener_hear_all(struct listener *listener);

#endif
