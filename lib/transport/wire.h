/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What peers say to each other: messages on a rail, and packets on the control link.
 *
 * A long message is announced, and moves once a receive has matched it:
 *
 *	sender				receiver
 *	ANNOUNCE		->
 *				<-	ASK	only if the buffer is not ready yet
 *	READY			->
 *				<-	FETCH	unless the receiver maps or reads the buffer
 *	DATA..., or PIECE...	->
 *				<-	PIECE_DONE...
 *				<-	FINISH	always the last word; completes the send
 */
#ifndef TRANSPORT_WIRE_H
#define TRANSPORT_WIRE_H

#include <shunt/plugin.h>
#include <shunt/rail.h>

#include "link/address.h"
#include "memory/memory.h"

#define EAGER_MAX_BYTES (8 * KIB)
#define MAX_PORTS 64
#define MAX_PLUGINS 8
/* PIECE messages that may await their PIECE_DONE. */
#define MAX_PIECES 8

enum wire_type {
	WIRE_EAGER,
	WIRE_ANNOUNCE,
	WIRE_CREDIT,
	WIRE_WITHDRAW,
	WIRE_ASK,
	WIRE_READY,
	WIRE_FETCH,
	WIRE_DATA,
	WIRE_PIECE,
	WIRE_PIECE_DONE,
	WIRE_SHARE,
	WIRE_HELPED,
	WIRE_ABORT,
	WIRE_FINISH,
	WIRE_AM,
	WIRE_AM_ANNOUNCE,
	WIRE_PUT,
	WIRE_GET,
	WIRE_WORD,
	WIRE_DONE,
	WIRE_RESULT,
	WIRE_GOT,
	WIRE_RECALL,
	WIRE_RECALLED,
	WIRE_NR_TYPES,
};

struct wire_header {
	uint16_t type;
	/* Of the rail: tells its messages from those of one that it replaced. */
	uint16_t epoch;
	/* Counts all messages to a peer. */
	uint32_t sequence;
};

/* A header as one word, which takes one store to write and one comparison to check. */
static inline uint64_t wire_header_word(enum wire_type type, uint16_t epoch, uint32_t sequence)
{
	return type | (uint64_t)epoch << 16 | (uint64_t)sequence << 32;
}

struct wire_eager {
	struct wire_header header;
	uint64_t tag;
};

/* The program's header follows, padded to whole words, and then the payload. */
struct wire_am {
	struct wire_header header;
	uint32_t id;
	uint32_t header_length;
};

/* How the receiver can get at an announced buffer, besides asking for DATA. */
enum wire_source {
	SOURCE_PRIVATE,
	/* The plug-in can read `offset` with `key`. */
	SOURCE_READABLE,
	/* All of it is at `offset` in region `key`. */
	SOURCE_HOST_REGION,
	SOURCE_GPU_REGION,
	/* A GPU that can map region `key` can fetch it as PIECE messages. */
	SOURCE_GPU_PIECES,
	/* The same, but the pieces are in a staging buffer. */
	SOURCE_GPU_STAGED,
	/* As SOURCE_READABLE. */
	SOURCE_GPU_READABLE,
	SOURCE_GPU_PRIVATE,
};

struct wire_offer {
	uint64_t send_id;
	uint64_t key;
	uint64_t offset;
	uint32_t source;
	/* The sender waits for GPU work. */
	uint32_t unready;
};

static inline bool offer_is_sound(const struct wire_offer *offer)
{
	return offer->send_id && offer->source <= SOURCE_GPU_PRIVATE;
}

/* As AM_ANNOUNCE, its tag is the handler's id, and the program's header follows. */
struct wire_announce {
	struct wire_header header;
	uint64_t tag;
	uint64_t length;
	struct wire_offer offer;
};

enum wire_outcome {
	OUTCOME_DONE,
	OUTCOME_CANCELLED,
	/* Strict mode refused to stage it. */
	OUTCOME_REFUSED,
	OUTCOME_FAILED,
	/* An active message found none; `recv_id` is the id that it named. */
	OUTCOME_NO_HANDLER,
};

/* ASK, READY, FETCH, ABORT and FINISH. */
struct wire_step {
	struct wire_header header;
	uint64_t send_id;
	uint64_t recv_id;
	/* The bytes that the receiver wants, or took. */
	uint64_t length;
	/* enum shunt_protocol. FETCH asks for PIECE messages with MAPPED or GPU_STAGED. */
	uint16_t protocol;
	uint16_t outcome;
	/* The receiver's buffer is on a GPU. */
	uint32_t to_gpu;
};

/* CREDIT returns this many bytes, and PIECE_DONE this many pieces. HELPED only wakes. */
struct wire_count {
	struct wire_header header;
	uint64_t count;
};

struct wire_withdraw {
	struct wire_header header;
	uint64_t send_id;
	uint64_t tag;
};

/* Padded so that on a ring its payload starts a cache line. */
struct wire_data {
	struct wire_header header;
	uint64_t recv_id;
	uint64_t offset;
	uint64_t padding[4];
};

/* The next bytes of a GPU transfer lie in one of the sender's regions. */
struct wire_piece {
	struct wire_header header;
	uint64_t recv_id;
	uint64_t length;
	uint64_t region;
	uint64_t region_offset;
	uint64_t staged;
};

/* The sender may help to copy into the receiver's region; see share.c. */
struct wire_share {
	struct wire_header header;
	uint64_t send_id;
	uint64_t length;
	uint64_t region;
	uint64_t region_offset;
	uint64_t board;
	uint64_t ticket;
};

/*
 * One-sided operations that the target's worker carries out. Each PUT, GET or WORD is a part, and
 * parts are answered in order: by DONE, which counts several, by RESULT, or by GOT with a GET's
 * bytes. RECALL tells that a window is going, and RECALLED that no RDMA to it is left.
 */
#define MAX_UNANSWERED_PARTS 1024
#define MAX_GET_BYTES (256 * KIB)

enum part_flag {
	/* It is skipped if a part of its chain has failed. One chain ends where the next starts. */
	PART_CHAINED = 1u << 0,
	PART_STARTS_CHAIN = 1u << 1,
	PART_WANTS_OLD = 1u << 2,
};

/* A PUT, before its bytes. */
struct wire_part {
	struct wire_header header;
	uint32_t slot;
	uint16_t flags;
	/* Of a WORD: enum shunt_atomic_op, or WORD_STORE. */
	uint16_t action;
	uint64_t secret;
	uint64_t offset;
};

struct wire_get {
	struct wire_part part;
	uint64_t length;
};

struct wire_word {
	struct wire_part part;
	uint64_t operand, compare;
};

enum part_outcome {
	PART_DONE,
	PART_STALE,
	PART_OUT_OF_RANGE,
	PART_READ_ONLY,
	PART_FAILED,
};

struct wire_result {
	struct wire_header header;
	uint64_t outcome;
	uint64_t old;
};

struct wire_recall {
	struct wire_header header;
	uint64_t token;
};

union wire_message {
	struct wire_header header;
	struct wire_eager eager;
	struct wire_am am;
	struct wire_announce announce;
	struct wire_step step;
	struct wire_count count;
	struct wire_withdraw withdraw;
	struct wire_data data;
	struct wire_piece piece;
	struct wire_share share;
	struct wire_part part;
	struct wire_get get;
	struct wire_word word;
	struct wire_result result;
	struct wire_recall recall;
};

_Static_assert(sizeof(union wire_message) == 56, "each fits a cache line with the ring's header");

/*
 * On the link, the dialler sends HELLO, the listener picks a device in WELCOME, and the dialler
 * gives its own QP in CONFIRM. If the QPs do not connect, either says NO_WAY, and the dialler
 * starts again in the next epoch.
 *
 * If several pairs of devices might reach, WELCOME and CONFIRM give no QP but make a bond. Its ends
 * then tell their NEARNESS, and its rails come and go by OFFER, ANSWER and DOWN.
 */
enum packet_type {
	PACKET_HELLO,
	PACKET_WELCOME,
	PACKET_CONFIRM,
	PACKET_NO_WAY,
	PACKET_GOODBYE,
	PACKET_MAP,
	PACKET_UNMAP,
	PACKET_OFFER,
	PACKET_WAY_BACK,
	PACKET_NEARNESS,
	PACKET_RAIL_OFFER,
	PACKET_RAIL_ANSWER,
	PACKET_RAIL_DOWN,
};

enum wire_device_flag {
	DEVICE_HAS_IP = 1u << 0,
	/* It reaches by other means, and its address is only a hint. */
	DEVICE_NEEDS_NO_IP = 1u << 1,
	DEVICE_CARRIES_LINK = 1u << 2,
};

/* A device that could be one of several rails. */
struct wire_device {
	/* Its place in its context, and that of its plug-in in the hello. */
	uint8_t number, plugin;
	uint8_t flags, prefix_bits;
	struct shunt_ip ip;
};

struct packet_hello {
	uint32_t type, epoch;
	uint64_t nr_plugins;
	char plugins[MAX_PLUGINS][SHUNT_NAME_MAX];
};

/* A HELLO ends after as many devices as its sender has. */
struct packet_full_hello {
	struct packet_hello hello;
	struct wire_device devices[MAX_PORTS];
};

/* WELCOME and CONFIRM. */
struct packet_welcome {
	uint32_t type, epoch;
	/* What the sender lets the other end's unmatched messages hold. */
	uint64_t credit;
	/* An index into the hello's plug-ins. */
	uint32_t plugin;
	uint16_t is_bond;
	/* The place of the rail's device in the sender's context. */
	uint16_t device;
	struct shunt_qp_address address;
};

/* Before the first HELLO on TCP; see relink.h. */
struct packet_way_back {
	uint32_t type;
	uint16_t port, nr_ips;
	uint8_t nonce[LINK_SECRET_BYTES];
	struct shunt_ip ips[LINK_MAX_IPS];
};

/* For each of the sender's devices, how many of them are nearer. */
struct packet_nearness {
	uint32_t type, epoch;
	uint8_t distances[MAX_PORTS];
};

struct packet_rail {
	uint32_t type, epoch;
	uint32_t generation;
	/* Among the bond's rails. */
	uint16_t place;
	uint8_t from_device, to_device;
	struct shunt_qp_address address;
};

/* Added to a device's number: its key is used only when no rail to the other devices is up. */
#define KEY_IS_SPARE 0x80

/* A buffer's keys for several of its owner's devices. */
struct rail_keys {
	uint64_t count;
	uint8_t devices[SHUNT_MAX_RAILS];
	uint64_t keys[SHUNT_MAX_RAILS];
};

struct packet_no_way {
	uint32_t type, epoch;
	char why[248];
};

struct packet_goodbye {
	uint32_t type;
	/* What its next message would have had. */
	uint32_t sequence;
	/* Empty after an orderly close. */
	char why[504];
};

/* MAP, with the region's descriptor if it has one, and UNMAP. */
struct packet_region {
	uint32_t type;
	uint32_t reserved;
	struct memory_handle handle;
};

/* A window's gate, and where its next `length` bytes are; none if it cannot be mapped. */
struct packet_offer {
	uint32_t type;
	uint32_t slot;
	uint64_t token;
	uint64_t gate_region, gate_offset;
	uint64_t region, region_offset, length;
	uint64_t has_membarrier;
};

union packet {
	struct {
		uint32_t type, epoch;
	};
	struct packet_no_way no_way;
	struct packet_full_hello full_hello;
	struct packet_welcome welcome;
	struct packet_way_back way_back;
	struct packet_nearness nearness;
	struct packet_rail rail;
	struct packet_goodbye goodbye;
	struct packet_region region;
	struct packet_offer offer;
};

#endif
