/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Control links: one for each peer, on a Unix socket if that reaches, and else on TCP. A link
 * carries packets, and on a Unix socket descriptors, and by its end tells that the peer has gone.
 */
#ifndef LINK_LINK_H
#define LINK_LINK_H

#include "link/address.h"
#include "link/poller.h"

#define LINK_MAX_PACKET 2048

struct link {
	struct poller_watch watch;
	struct poller *poller;
	/* -1 while it is closed. They differ only on a link to itself. */
	int fd, send_fd;
	/* 0 if we cannot know it. */
	int peer_pid;
	/* These stay after it is closed. */
	bool is_tcp;
	struct shunt_ip local_ip, peer_ip;
	/* On TCP, the packet that is coming in. */
	struct link_frame *frame;
};

void link_init(struct link *link, struct poller *poller, void (*readable)(struct poller_watch *));
/* -EAGAIN if the listener's backlog is full, and -ECONNREFUSED if no Unix socket reaches it. */
int link_dial_unix(struct link *link, const struct shunt_net_settings *settings,
		   const struct link_address *to, uint64_t from_id);
/* Takes a socket from a listener or a dial, and closes it on failure. */
int link_adopt(struct link *link, int fd);
/* Opens a link that receives what it sends. */
int link_open_to_self(struct link *link);
void link_close(struct link *link);

/* `fd` may be -1. -EAGAIN if the peer has yet to read earlier packets. */
int link_send(struct link *link, const void *packet, size_t length, int fd);
/*
 * A packet's length, -EAGAIN, -ECONNRESET at the end, or the error that broke it. The caller owns
 * `*fd`, which is -1 if none came.
 */
int link_recv(struct link *link, void *packet, size_t length, int *fd);

/* Whether the host at the other end of a link over TCP has yet to acknowledge a packet. */
bool link_has_unacknowledged(const struct link *link);

/* Says who is at the other end, as in "the peer in process 17". */
#define LINK_NAME_BYTES 80
const char *link_name_peer(const struct link *link, char name[LINK_NAME_BYTES]);

/* Whether the other end has closed, even if its packets are still to be read. */
bool socket_has_hung_up(int fd);

#endif
