/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the tcp plug-in's two ends tell each other, in host byte order. */
#ifndef HCA_TCP_WIRE_H
#define HCA_TCP_WIRE_H

#include <shunt/plugin.h>

#include "util/compiler.h"

#define TCP_MAGIC 0x71706374 /* "tcpq" */
#define TCP_VERSION 1
#define TCP_TOKEN_BYTES 16

#define TCP_MAX_MESSAGE (64 * KIB + 64)
/* Reads in flight on a QP, in each direction. */
#define TCP_MAX_READS 16

struct tcp_address {
	uint32_t magic;
	uint8_t version;
	uint8_t nr_ips;
	uint16_t port;
	/* Random. The end with the lower one chooses the socket. */
	uint64_t id;
	/* Known only to those who were given the address. */
	uint8_t token[TCP_TOKEN_BYTES];
	struct shunt_ip ips[SHUNT_INTERFACE_IPS];
};

/* Opens a dial, and later answers one; see connect.c. */
struct tcp_greeting {
	uint32_t magic;
	uint32_t version;
	uint64_t to_id, from_id;
	uint8_t to_token[TCP_TOKEN_BYTES];
};

enum tcp_frame_type {
	TCP_FRAME_MESSAGE = 1,
	/* Holds a struct tcp_range, and asks for those bytes. */
	TCP_FRAME_READ,
	/* The next bytes of the oldest read. */
	TCP_FRAME_DATA,
	/* Empty. Ends the oldest read: its key does not, or does no longer, cover it. */
	TCP_FRAME_REFUSAL,
	/* Bytes that belong to the message before, and that its receiver places. */
	TCP_FRAME_TAIL,
};

/* The sender's kernel may hold what follows until this frame is acknowledged; see send.c. */
#define TCP_FRAME_IN_BURST 1

/* `length` bytes follow, and then padding to a multiple of 8. */
struct tcp_frame {
	uint32_t length;
	uint16_t type;
	uint16_t flags;
};

struct tcp_range {
	uint64_t key, start, length;
};

static inline uint64_t tcp_frame_bytes(uint32_t length)
{
	return sizeof(struct tcp_frame) + align_up(length, sizeof(uint64_t));
}

#endif
