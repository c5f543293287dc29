/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Unix packet sockets with descriptor passing. struct shunt_local_ops has each call's contract. */
#ifndef LINK_LOCAL_H
#define LINK_LOCAL_H

#include <shunt/plugin.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The socket of that name in `folder`, or the abstract one if it is NULL. Returns the length. */
socklen_t local_address(const char *folder, const uint8_t *name, struct sockaddr_un *address);
int local_listen_at(const struct sockaddr_un *address, socklen_t length);

int local_listen(uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
int local_listen_in_folder(const struct shunt_net_settings *settings,
			   const uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
void local_unlisten_in_folder(const struct shunt_net_settings *settings,
			      const uint8_t name[SHUNT_LOCAL_NAME_BYTES], int fd);
int local_dial(const struct shunt_net_settings *settings,
	       const uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
int local_accept(int listener);
int local_send(int socket, const void *data, size_t length, const int *fds, int nr_fds);
int local_recv(int socket, void *data, size_t length, int fds[SHUNT_LOCAL_MAX_FDS]);
int local_peer_pid(int socket);

extern const struct shunt_local_ops local_ops;

#endif
