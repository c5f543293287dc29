/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The messages of software verbs, in host byte order.
 *
 * Each end of a QP is both a requester and a responder, and the two share one ordered stream of
 * messages in each direction. So that neither blocks the other, no message waits in the stream:
 *
 * - Requests are numbered by their order. Every header counts those that its sender has finished.
 * - A read or an atomic is finished by its response. At most WIRE_MAX_READS await theirs.
 * - A responder with no receive for a request says WIRE_WAIT and drops all requests from there on.
 *   Once it has set a receive aside it says WIRE_RESUME, and the requester sends them again.
 *
 * WIRE_WAIT, WIRE_RESUME and WIRE_REFUSE follow all earlier responses, and so are about the oldest
 * request that their header leaves unfinished.
 */
#ifndef HCA_COMMON_SOFT_WIRE_H
#define HCA_COMMON_SOFT_WIRE_H

#include <stdint.h>

#define WIRE_VERSION 1
#define WIRE_MAX_READS 32

enum wire_type {
	WIRE_NONE,
	/* A whole SHUNT_WR_SEND: the header, then the data. */
	WIRE_SHORT_SEND,
	/* struct wire_request, then the first of the data, or struct wire_atomic. */
	WIRE_REQUEST,
	/* The header, then more of the last request's data. */
	WIRE_MORE,
	/* The header, then the next data for the oldest read or atomic. */
	WIRE_RESPONSE,
	/* The rest are a header alone. */
	WIRE_ACK,
	WIRE_WAIT,
	WIRE_RESUME,
	/* The responder's QP has broken. */
	WIRE_REFUSE,
};

/* Asks for a header in return, once this request and all before it are finished. */
#define WIRE_ASK (1u << 0)
/* The first request after a WIRE_RESUME. */
#define WIRE_RESTART (1u << 1)
/* Its data is not in the message, but in the message's tail. */
#define WIRE_TAIL (1u << 2)

struct wire_header {
	uint8_t version;
	uint8_t type;
	uint8_t flags;
	/* enum shunt_opcode in WIRE_REQUEST, enum shunt_wc_status in WIRE_REFUSE. */
	uint8_t code;
	uint32_t finished;
};

/* On a device with keyed copies, SHUNT_WR_WRITE_IMM brings no data: that has landed already. */
struct wire_request {
	struct wire_header header;
	uint64_t length;
	uint64_t remote;
	uint64_t rkey;
	uint32_t imm;
	uint32_t reserved;
};

struct wire_atomic {
	uint64_t operand;
	uint64_t compare;
};

#endif
