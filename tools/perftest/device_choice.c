// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The device of a verbs test that was given no -d. */
#include "device_choice.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#include "control.h"

/* IPv4 as ::ffff:a.b.c.d; other families give zeros. */
static struct in6_addr ip_of(const struct sockaddr *address)
{
	struct in6_addr ip = {};

	if (address && address->sa_family == AF_INET6)
		ip = ((const struct sockaddr_in6 *)address)->sin6_addr;
	if (address && address->sa_family == AF_INET) {
		ip.s6_addr32[2] = htonl(0xffff);
		ip.s6_addr32[3] = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
	}
	return ip;
}

static bool same_ip(const void *first, const void *second)
{
	struct in6_addr a = ip_of(first), b = ip_of(second);

	return !memcmp(&a, &b, sizeof(a));
}

/* Names the interface by which the socket leaves this host; false if it does not. */
static bool find_interface(int socket, char name[IF_NAMESIZE])
{
	struct sockaddr_in6 own = {}, other = {};
	socklen_t own_length = sizeof(own), other_length = sizeof(other);
	struct ifaddrs *all;
	bool leaves = false;

	if (getsockname(socket, (struct sockaddr *)&own, &own_length) ||
	    getpeername(socket, (struct sockaddr *)&other, &other_length) ||
	    same_ip(&own, &other) || getifaddrs(&all))
		return false;
	for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
		if (same_ip(at->ifa_addr, &own)) {
			snprintf(name, IF_NAMESIZE, "%s", at->ifa_name);
			leaves = !(at->ifa_flags & IFF_LOOPBACK);
		}
		if (same_ip(at->ifa_addr, &other)) {
			leaves = false;
			break;
		}
	}
	freeifaddrs(all);
	return leaves;
}

const char *device_towards(const struct shunt_device_list *devices, int socket)
{
	const struct shunt_device_info *info;
	char interface[IF_NAMESIZE];

	if (!find_interface(socket, interface))
		return NULL;
	for (int i = 0; (info = shunt_device_list_get(devices, i)); i++)
		if ((info->caps & (SHUNT_CAP_CONNECTS | SHUNT_CAP_SAME_HOST)) ==
			    SHUNT_CAP_CONNECTS &&
		    (!info->interface[0] || !strcmp(info->interface, interface)))
			return info->name;
	fatal("the other end is behind %s, which has no device; name one of shunt_devinfo's with -d",
	      interface);
}
