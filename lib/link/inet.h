/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* IP addresses, interfaces and TCP sockets. struct shunt_inet_ops has most calls' contracts. */
#ifndef LINK_INET_H
#define LINK_INET_H

#include <shunt/plugin.h>
#include <sys/socket.h>

#include "util/compiler.h"

#define MAX_INTERFACES 64

/* interfaces.c */

bool ip_is_v4(const struct shunt_ip *ip);
bool ip_is_loopback(const struct shunt_ip *ip);
const char *ip_format(const struct shunt_ip *ip, char text[SHUNT_IP_TEXT_BYTES]);
/* False for another family. `port` may be NULL. */
bool ip_from_socket_address(const struct sockaddr *address, struct shunt_ip *ip, uint16_t *port);

bool interface_has_ip(const struct shunt_interface *interface, const struct shunt_ip *ip);
int inet_interfaces(const struct shunt_net_settings *settings, struct shunt_interface *interfaces,
		    int max);
/* Whether SHUNT_NICS names it, or one of its addresses, or nothing at all. */
bool inet_interface_is_chosen(const struct shunt_net_settings *settings, const char *name);

/* inet.c */

int inet_listen(const struct shunt_net_settings *settings, const struct shunt_ip *ip,
		uint16_t *port);
/* Picks a port that is free on all `ips`. One of those that cannot be bound gets -1 in `fds`. */
int inet_listen_on_each(const struct shunt_net_settings *settings, const struct shunt_ip *ips,
			int nr_ips, uint16_t *port, int *fds);
int inet_dial(const struct shunt_net_settings *settings, const struct shunt_ip *from,
	      const struct shunt_ip *to, uint16_t port);
int inet_accept(const struct shunt_net_settings *settings, int listener);

/* Also breaks the connection if what is sent goes unanswered, or unread, for the peer timeout. */
void inet_bound_silence(const struct shunt_net_settings *settings, int fd);
/* False if it is no IP socket. */
bool inet_socket_ips(int fd, struct shunt_ip *local, struct shunt_ip *peer);
/* The address from which this host would send to `to`; false if it has no route. Sends nothing. */
bool inet_route_source(const struct shunt_ip *to, struct shunt_ip *source);

extern const struct shunt_inet_ops inet_ops;

#endif
