/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the kverbs driver and its plug-in share: blobs, and the mapped queues that a kernel thread
 * serves. Heads, tails and the numbers of requests are running counts.
 */
#ifndef SHUNT_ABI_KVERBS_H
#define SHUNT_ABI_KVERBS_H

#include <linux/types.h>

#define SHUNT_KVERBS_DRIVER "kverbs"
#define SHUNT_KVERBS_REVISION 1

#define SHUNT_KVERBS_MAX_SGE 16
#define SHUNT_KVERBS_MAX_INLINE 256
#define SHUNT_KVERBS_MAX_GIDS 128
#define SHUNT_KVERBS_MAX_PKEYS 256
#define SHUNT_KVERBS_MARKS 4096

struct shunt_kverbs_area {
	__aligned_u64 offset;
	__aligned_u64 length;
};

struct shunt_kverbs_limits {
	__u32 qp_depth;
	__u32 cq_depth;
	__u32 srq_depth; /* 0 if there are no SRQs */
	__u32 sge;
	__u32 srq_sge;
	__u32 inline_bytes;
	__u32 message_bytes;
	__u8 reads_served; /* by one QP at once, with atomics */
	__u8 reads_issued;
	__u8 has_atomics;
	__u8 reserved;
};

struct shunt_kverbs_gid {
	__u8 raw[16];
	__u32 ifindex; /* 0 if it has no interface in the caller's network namespace */
	__u8 index;
	__u8 is_roce_v2;
	__u16 reserved;
};

/* The state and the active fields are in InfiniBand's codes. */
struct shunt_kverbs_port {
	__u8 state;
	__u8 active_mtu;
	__u8 active_width;
	__u8 is_roce;
	__u16 active_speed;
	__u16 lid;
	__u16 needs_global_route;
	__u16 gid_table_length;
	__u16 nr_gids; /* only entries that are in use are listed */
	__u16 nr_pkeys;
	struct shunt_kverbs_gid gids[SHUNT_KVERBS_MAX_GIDS];
	__u16 pkeys[SHUNT_KVERBS_MAX_PKEYS];
};

/* Context, out. The port is looked up anew each time. */
struct shunt_kverbs_context_out {
	struct shunt_kverbs_area bells;
	struct shunt_kverbs_limits limits;
	struct shunt_kverbs_port port;
};

/*
 * The context's mapped page. Having moved a head, the owner sets the queue's bit in marks, then
 * that word's bit in summary, and then swaps asleep with 0. If it was set, it rings the context's
 * doorbell, with 0. The kernel clears the bits in the other order.
 */
struct shunt_kverbs_bells {
	__u32 alive; /* reads 0 once revoked, which comes before that of any queue */
	__u8 padding[60];
	__aligned_u64 summary;
	__u32 asleep;
	__u32 reserved;
	__aligned_u64 marks[SHUNT_KVERBS_MARKS / 64];
};

#define SHUNT_KVERBS_LOCAL_WRITE 0x1U
#define SHUNT_KVERBS_REMOTE_WRITE 0x2U /* needs LOCAL_WRITE, as does REMOTE_ATOMIC */
#define SHUNT_KVERBS_REMOTE_READ 0x4U
#define SHUNT_KVERBS_REMOTE_ATOMIC 0x8U

/* MR, at creation. */
struct shunt_kverbs_mr_in {
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 rights;
	__u32 reserved;
};

/* MR, out. */
struct shunt_kverbs_mr_out {
	__u32 lkey;
	__u32 rkey;
};

/* Where a ring lies in its object's area. Entry N is at start + (N & mask) * stride. */
struct shunt_kverbs_ring {
	__u32 start;
	__u32 mask;
	__u32 stride;
	__u32 reserved;
};

/* CQ, at creation. */
struct shunt_kverbs_cq_in {
	__u32 depth;
	__u32 reserved;
};

/* CQ, out. Once revoked, the area keeps its contents. */
struct shunt_kverbs_cq_out {
	struct shunt_kverbs_area area;
	struct shunt_kverbs_ring ring;
};

/*
 * The start of a CQ's area. Having moved head or set alerted, the kernel swaps armed with 0, and
 * raises the event if it was set. The entries from tail to head are the owner's to rearrange.
 */
struct shunt_kverbs_cq {
	__u32 head;
	__u32 alerted; /* it has overrun, or one of its QPs has a fault; the owner clears it */
	__u32 overrun; /* no more entries will come */
	__u8 padding[52];
	__u32 tail;
	__u32 armed;
};

#define SHUNT_KVERBS_WC_RECV 0x1U
#define SHUNT_KVERBS_WC_IMM 0x2U
#define SHUNT_KVERBS_WC_WRITE 0x4U /* the receive was consumed by a write */

struct shunt_kverbs_wc {
	__aligned_u64 cookie; /* the QP's */
	__u32 number; /* the request's, or a shared receive's tag */
	__u32 length;
	__u32 imm;
	__u16 status; /* as in enum ib_wc_status */
	__u16 flags;
};

/* QP or SRQ, at creation. An SRQ sets only the two recv fields, and a QP that has one neither. */
struct shunt_kverbs_queue_in {
	__aligned_u64 cookie;
	__u32 send_depth;
	__u32 recv_depth;
	__u32 send_sge;
	__u32 recv_sge;
	__u32 inline_bytes;
	__u32 pkey_index;
};

/* QP or SRQ, out. Asking for it also makes the kernel look whether the device has stopped a QP. */
struct shunt_kverbs_queue_out {
	struct shunt_kverbs_area area;
	struct shunt_kverbs_ring sends;
	struct shunt_kverbs_ring recvs;
	__u32 mark;
	__u32 qpn;
};

/* After any of these the kernel takes no more from the rings. The owner must then stop a QP. */
enum shunt_kverbs_fault {
	SHUNT_KVERBS_FAULT_DEVICE = 1, /* the device has stopped it */
	SHUNT_KVERBS_FAULT_MALFORMED, /* a head or an entry broke the rules of this file */
	SHUNT_KVERBS_FAULT_REFUSED, /* the device's driver would not take a request */
};

/* The start of a QP's or an SRQ's area. At most its depth of requests may be incomplete. */
struct shunt_kverbs_queue {
	__u32 send_head;
	__u32 recv_head;
	__u8 padding[56];
	__u32 fault;
	__u32 first_error; /* the status of the first completion that failed and was no flush */
	__u32 error_was_recv;
};

/* One that is outside its PD's MRs, or their rights, makes the request fail when its turn comes. */
struct shunt_kverbs_sge {
	__aligned_u64 address;
	__u32 length;
	__u32 lkey;
};

enum shunt_kverbs_opcode {
	SHUNT_KVERBS_SEND,
	SHUNT_KVERBS_SEND_IMM,
	SHUNT_KVERBS_WRITE,
	SHUNT_KVERBS_WRITE_IMM,
	SHUNT_KVERBS_READ,
	SHUNT_KVERBS_FETCH_ADD,
	SHUNT_KVERBS_COMPARE_SWAP,
};

#define SHUNT_KVERBS_SIGNALED 0x1U
#define SHUNT_KVERBS_INLINE 0x2U
#define SHUNT_KVERBS_FENCE 0x4U

/* Followed by count scatter entries, or if it is inline, by count bytes. */
struct shunt_kverbs_send {
	__u16 opcode;
	__u16 flags;
	__u32 count;
	__u32 imm;
	__u32 rkey;
	__aligned_u64 remote;
	__aligned_u64 operand;
	__aligned_u64 compare;
};

/* Followed by count scatter entries. */
struct shunt_kverbs_recv {
	__u32 tag; /* in an SRQ only: less than its depth */
	__u32 count;
};

enum shunt_kverbs_command {
	SHUNT_KVERBS_CONNECT = 1,
	/* Nothing lands afterwards, and no more of its completions enter the CQs. */
	SHUNT_KVERBS_STOP,
};

/* QP, in. Only CONNECT reads the rest, which is in InfiniBand's codes. */
struct shunt_kverbs_qp_command {
	__u32 command;
	__u32 peer_qpn;
	__u32 own_psn;
	__u32 peer_psn;
	__u8 peer_gid[16];
	__u16 peer_lid;
	__u8 is_global;
	__u8 gid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	__u8 service_level;
	__u8 mtu;
	__u8 timeout;
	__u8 retries;
	__u8 rnr_timer;
	__u8 rnr_retries;
	__u8 reads_issued;
	__u8 reserved[3];
};

#endif
