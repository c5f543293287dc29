/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What names a listener, and its form as bytes. */
#ifndef LINK_ADDRESS_H
#define LINK_ADDRESS_H

#include <shunt/plugin.h>

#include "util/siphash.h"

#define LINK_ADDRESS_BYTES 128
/* At its end, and left to the program. */
#define LINK_SPARE_BYTES 8
#define LINK_SECRET_BYTES SIPHASH_KEY_BYTES
#define LINK_MAX_IPS 16

/* Of addresses, handshakes and all that follows them. */
#define LINK_VERSION 1

struct link_address {
	uint64_t id;
	uint8_t secret[LINK_SECRET_BYTES];
	uint8_t socket_name[SHUNT_LOCAL_NAME_BYTES];
	uint16_t port;
	/* The best first. Loopback is not among them: where it reaches, the Unix socket does. */
	uint16_t nr_ips;
	struct shunt_ip ips[LINK_MAX_IPS];
};

/* Adds the IP address if it still fits the packed form, and returns whether it did. */
bool link_address_add_ip(struct link_address *address, const struct shunt_ip *ip);

void link_address_pack(const struct link_address *address, uint8_t bytes[LINK_ADDRESS_BYTES]);
int link_address_unpack(const void *bytes, size_t length, struct link_address *address);

#endif
