/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the loop driver and its plug-in share: blobs, mapped queues and doorbells. */
#ifndef SHUNT_ABI_LOOP_H
#define SHUNT_ABI_LOOP_H

#include <linux/types.h>

#define SHUNT_LOOP_DRIVER "loop"
#define SHUNT_LOOP_REVISION 1

/* One direction of a QP. The kernel never reads it. */
#define SHUNT_LOOP_RING_BYTES (4096 + 65536)
#define SHUNT_LOOP_CQ_SLOTS 4096
#define SHUNT_LOOP_MAX_PIECES 32

struct shunt_loop_area {
	__aligned_u64 offset;
	__aligned_u64 length;
};

/* CQ, out. */
struct shunt_loop_cq_out {
	struct shunt_loop_area queue;
};

#define SHUNT_LOOP_REMOTE_WRITE 0x1U
#define SHUNT_LOOP_REMOTE_READ 0x2U
#define SHUNT_LOOP_REMOTE_ATOMIC 0x4U

/* MR, at creation. */
struct shunt_loop_mr_in {
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 rights;
	__u32 reserved;
};

/* MR, out. The key is random and never 0. */
struct shunt_loop_mr_out {
	__aligned_u64 key;
};

/* QP, at creation. Its two CQs must be the same. */
struct shunt_loop_qp_in {
	__u32 slot; /* the bit that marks it in the CQ */
	__u32 reserved;
};

/* Random. As a QP's ci_data_in it names the peer; two QPs are linked once each names the other. */
struct shunt_loop_address {
	__aligned_u64 words[2];
};

/* QP, out. */
struct shunt_loop_qp_out {
	struct shunt_loop_address address;
	struct shunt_loop_area queue;
	struct shunt_loop_area send_ring;
	struct shunt_loop_area receive_ring; /* empty until linked */
};

/*
 * The mapped CQ. The kernel sets a slot's bit in marks, then that word's bit in summary, and then
 * swaps armed with 0 and raises the event if it was set. The owner clears them in the other order.
 */
struct shunt_loop_cq {
	__aligned_u64 summary;
	__u32 armed;
	__u32 alive; /* reads 0 once revoked */
	__u8 padding[48];
	__aligned_u64 marks[SHUNT_LOOP_CQ_SLOTS / 64];
	/* The outcome of the last request. */
	__s32 status;
	__u32 completed; /* that request's sequence */
	__aligned_u64 old_value;
};

/* A QP's state. It is marked in its CQ on each change, and reads 0 once revoked. */
#define SHUNT_LOOP_QP_ALIVE 0x1U
#define SHUNT_LOOP_QP_LINKED 0x2U
#define SHUNT_LOOP_QP_ABANDONED 0x4U /* the peer has gone, or chose another */

enum shunt_loop_opcode {
	SHUNT_LOOP_READ,
	SHUNT_LOOP_WRITE,
	SHUNT_LOOP_FETCH_ADD,
	SHUNT_LOOP_COMPARE_SWAP,
};

struct shunt_loop_piece {
	__aligned_u64 address;
	__aligned_u64 length;
};

struct shunt_loop_request {
	__u32 sequence;
	__u16 opcode;
	__u16 nr_pieces; /* not used by atomics */
	__aligned_u64 remote;
	__aligned_u64 key;
	__aligned_u64 operand;
	__aligned_u64 compare;
};

/* The mapped work queue. Requests are synchronous, so it holds one. */
struct shunt_loop_queue {
	__u32 state;
	__u32 reserved;
	struct shunt_loop_request request;
	struct shunt_loop_piece pieces[SHUNT_LOOP_MAX_PIECES];
};

/* A QP's doorbells. */
enum shunt_loop_doorbell {
	SHUNT_LOOP_WAKE_PEER,
	SHUNT_LOOP_EXECUTE,
};

#endif
