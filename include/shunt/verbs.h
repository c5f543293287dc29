/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Verbs: registered memory, reliable queue pairs and completion queues, on any device.
 *
 * Calls are thread-safe unless the device was opened with SHUNT_DEVICE_NO_LOCK. Destroying an
 * object that others use fails with -EBUSY, and destroying NULL does nothing. In a child of fork()
 * calls on inherited handles fail with -ECHILD and leave the parent undisturbed.
 *
 * A software device moves data only inside calls on it, and polling any of its CQs advances all
 * of its QPs. A send therefore completes only once the receiver has polled.
 */
#ifndef SHUNT_VERBS_H
#define SHUNT_VERBS_H

#include <shunt/devices.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_device;
struct shunt_pd;
struct shunt_mr;
struct shunt_cq;
struct shunt_srq;
struct shunt_qp;

/* Devices */

/* The caller lets one thread at a time use the device and its objects. */
#define SHUNT_DEVICE_NO_LOCK (1u << 0)

struct shunt_device_attr {
	uint32_t size;
	uint32_t flags;
};

/*
 * Opens a device. With NULL for `name`, it is the first that has SHUNT_CAP_CONNECTS. `list` may be
 * destroyed afterwards; with NULL, the default list is searched.
 */
SHUNT_API int shunt_device_open(struct shunt_device_list *list, const char *name,
				const struct shunt_device_attr *attr, struct shunt_device **device);

/* Closes a device, once its objects have been destroyed. */
SHUNT_API int shunt_device_close(struct shunt_device *device);

/* Describes an open device, which owns the result. */
SHUNT_API const struct shunt_device_info *shunt_device_query(const struct shunt_device *device);

enum shunt_port_state {
	SHUNT_PORT_DOWN,
	SHUNT_PORT_ACTIVE,
};

struct shunt_port_info {
	uint32_t size;
	/* enum shunt_port_state */
	uint32_t state;
	/* Both are 0 where they do not apply. */
	uint32_t speed_mbps;
	uint32_t mtu;
};

/* Describes a port. Ports are numbered from 0. */
SHUNT_API int shunt_port_query(struct shunt_device *device, uint32_t port,
			       struct shunt_port_info *info);

/* Protection domains and memory regions */

/*
 * Creates or destroys a protection domain. A key works only on the QPs and SRQs of the PD in which
 * it was registered.
 */
SHUNT_API int shunt_pd_create(struct shunt_device *device, struct shunt_pd **pd);
SHUNT_API int shunt_pd_destroy(struct shunt_pd *pd);

/* Local reading is always allowed. Remote writes and atomics imply local writing. */
#define SHUNT_ACCESS_LOCAL_WRITE (1u << 0)
#define SHUNT_ACCESS_REMOTE_WRITE (1u << 1)
#define SHUNT_ACCESS_REMOTE_READ (1u << 2)
#define SHUNT_ACCESS_REMOTE_ATOMIC (1u << 3)

/*
 * Registers memory with a device. It must stay mapped while it is registered. Peers name it by its
 * address here.
 */
SHUNT_API int shunt_mr_register(struct shunt_pd *pd, void *address, size_t length, uint32_t access,
				struct shunt_mr **mr);

/*
 * Ends a region's registration. Nothing lands in the memory afterwards: work that still uses its
 * keys fails.
 */
SHUNT_API int shunt_mr_deregister(struct shunt_mr *mr);

/*
 * Makes what a device has written visible to the GPU. Call it once work has completed into GPU
 * memory, before letting the GPU read that. It does nothing without SHUNT_CAP_GPU_FLUSH, for other
 * memory, or for a GPU that orders a NIC's writes itself. -EOPNOTSUPP says that the GPU has no
 * flush: only work launched from now on sees the data.
 */
SHUNT_API int shunt_mr_flush(struct shunt_mr *mr);

/* Returns a region's key: the one for local work requests, or the one for peers. */
SHUNT_API uint64_t shunt_mr_lkey(const struct shunt_mr *mr);
SHUNT_API uint64_t shunt_mr_rkey(const struct shunt_mr *mr);

/* Work requests. They are copied when posted; the buffers are in use until they complete. */

struct shunt_sge {
	void *address;
	uint64_t length;
	uint64_t lkey;
};

enum shunt_opcode {
	SHUNT_WR_SEND,
	SHUNT_WR_SEND_IMM,
	SHUNT_WR_WRITE,
	/* Also consumes a receive at the peer, but none of its bytes. */
	SHUNT_WR_WRITE_IMM,
	SHUNT_WR_READ,
	/* These two act on an aligned uint64_t, and put its old value in one entry of 8 bytes. */
	SHUNT_WR_FETCH_ADD,
	SHUNT_WR_COMPARE_SWAP,
	/* In completions only: a receive, consumed by a send or by SHUNT_WR_WRITE_IMM. */
	SHUNT_WR_RECV = 128,
	SHUNT_WR_RECV_WRITE,
};

/*
 * Asks for a completion on success too. A request holds its place in the send queue until its own
 * completion, or a later request's, has been polled.
 */
#define SHUNT_SEND_SIGNALED (1u << 0)
/* For sends and writes: the data is copied when posted, and needs no key. Not on a GPU. */
#define SHUNT_SEND_INLINE (1u << 1)
/* Starts only once earlier reads and atomics have completed. */
#define SHUNT_SEND_FENCE (1u << 2)
/* On the last request of a chain: the doorbell may wait for a post that lacks this flag. */
#define SHUNT_SEND_MORE (1u << 3)

struct shunt_send_wr {
	const struct shunt_send_wr *next;
	uint64_t id;
	const struct shunt_sge *sges;
	uint32_t nr_sges;
	/* enum shunt_opcode */
	uint32_t opcode;
	uint32_t flags;
	/* In host byte order. */
	uint32_t imm;
	uint64_t remote;
	uint64_t rkey;
	/* What to add, or to swap in if the target equals `compare`. */
	uint64_t operand;
	uint64_t compare;
};

struct shunt_recv_wr {
	const struct shunt_recv_wr *next;
	uint64_t id;
	const struct shunt_sge *sges;
	uint32_t nr_sges;
	uint32_t reserved;
};

/* Completion queues */

/* Anything but success breaks the QP, and the rest of its work is flushed. */
enum shunt_wc_status {
	SHUNT_WC_SUCCESS,
	SHUNT_WC_FLUSHED,
	/* The message is longer than the receive. */
	SHUNT_WC_LOCAL_LENGTH,
	/* A scatter entry's key, range or right is wrong. */
	SHUNT_WC_LOCAL_PROTECTION,
	/* The remote key, range or right is wrong. */
	SHUNT_WC_REMOTE_ACCESS,
	/* The peer's receive is too short, or an atomic is misaligned. */
	SHUNT_WC_REMOTE_INVALID_REQUEST,
	/* The peer could not use its own receive. */
	SHUNT_WC_REMOTE_OPERATION,
	/* The peer died, or its QP is broken or destroyed. The request may have been executed. */
	SHUNT_WC_PEER_GONE,
	/* The device failed, or the peer broke the protocol. */
	SHUNT_WC_GENERAL,
};

/* Names a completion's status, for people. */
SHUNT_API const char *shunt_wc_status_name(enum shunt_wc_status status);

/* `imm` is valid. */
#define SHUNT_WC_IMM (1u << 0)

/* After a failure only `id`, `qp_user` and `status` are valid. */
struct shunt_wc {
	uint64_t id;
	/* The bytes that were received, read, or written by SHUNT_WR_RECV_WRITE. */
	uint64_t length;
	/* `user` of the QP's attributes. */
	void *qp_user;
	/* enum shunt_wc_status */
	uint32_t status;
	/* enum shunt_opcode */
	uint32_t opcode;
	uint32_t flags;
	uint32_t imm;
};

struct shunt_cq_attr {
	uint32_t size;
	/* At least the sum of the depths of the queues that complete here. By default 1024. */
	uint32_t depth;
};

/* Creates or destroys a completion queue. */
SHUNT_API int shunt_cq_create(struct shunt_device *device, const struct shunt_cq_attr *attr,
			      struct shunt_cq **cq);
SHUNT_API int shunt_cq_destroy(struct shunt_cq *cq);

/*
 * Takes up to `max` completions and returns their number, without blocking. A CQ that has overrun
 * breaks its QPs, and ends in -EOVERFLOW.
 */
SHUNT_API int shunt_cq_poll(struct shunt_cq *cq, struct shunt_wc *wc, int max);

/*
 * Waits for completions. It does as shunt_cq_poll(), but spins briefly, then sleeps until it has
 * one, or fails with -ETIMEDOUT.
 */
SHUNT_API int shunt_cq_wait(struct shunt_cq *cq, struct shunt_wc *wc, int max, int timeout_ms);

/* Returns a descriptor for poll() or epoll. It stays the CQ's: neither read nor close it. */
SHUNT_API int shunt_cq_fd(struct shunt_cq *cq);

/*
 * Prepares to sleep on shunt_cq_fd(), and clears it. After 0 it is safe to sleep: the next
 * completion, or work for a software device, makes it readable. After -EBUSY or a wake-up, poll and
 * arm again.
 */
SHUNT_API int shunt_cq_arm(struct shunt_cq *cq);

/* Shared receive queues */

struct shunt_srq_attr {
	uint32_t size;
	/* By default 256 and 4. */
	uint32_t depth;
	uint32_t max_sge;
	uint32_t reserved;
};

/* Creates or destroys a receive queue that QPs can share. */
SHUNT_API int shunt_srq_create(struct shunt_pd *pd, const struct shunt_srq_attr *attr,
			       struct shunt_srq **srq);
SHUNT_API int shunt_srq_destroy(struct shunt_srq *srq);

/* Queue pairs */

/* Every send request is SHUNT_SEND_SIGNALED. */
#define SHUNT_QP_SIGNAL_ALL (1u << 0)

/* A default that exceeds the device's limit is cut down to it. */
struct shunt_qp_attr {
	uint32_t size;
	uint32_t flags;
	/* Required. */
	struct shunt_cq *send_cq;
	/* By default `send_cq`. */
	struct shunt_cq *recv_cq;
	/* Takes the place of the QP's own receive queue. */
	struct shunt_srq *srq;
	void *user;
	/* By default 256 each. */
	uint32_t send_depth;
	uint32_t recv_depth;
	/* By default 4 each. */
	uint32_t max_send_sge;
	uint32_t max_recv_sge;
	/* By default 64. */
	uint32_t max_inline;
	uint32_t port;
};

/* Creates a reliable queue pair, which is not yet connected. */
SHUNT_API int shunt_qp_create(struct shunt_pd *pd, const struct shunt_qp_attr *attr,
			      struct shunt_qp **qp);

/* Destroys a QP. That drops its pending work, and its completions that have not been polled. */
SHUNT_API int shunt_qp_destroy(struct shunt_qp *qp);

#define SHUNT_QP_ADDRESS_BYTES 96

/* Names a QP, and may hold the secret that lets another connect to it. Copy it as bytes. */
struct shunt_qp_address {
	uint8_t bytes[SHUNT_QP_ADDRESS_BYTES];
};

/* Gives the address that the other end passes to shunt_qp_connect(). */
SHUNT_API int shunt_qp_get_address(struct shunt_qp *qp, struct shunt_qp_address *address);

enum shunt_ib_link {
	SHUNT_IB_LINK_UNKNOWN,
	SHUNT_IB_LINK_INFINIBAND,
	SHUNT_IB_LINK_ETHERNET,
};

/*
 * What the address of a QP on InfiniBand or RoCE says, whichever plug-in made it: enough to connect
 * to a program that does not use Shunt. Numbers are in host byte order.
 */
struct shunt_ib_address {
	uint32_t size;
	uint32_t qpn;
	/* Of the first packet that the QP sends. */
	uint32_t psn;
	/* InfiniBand needs the LID, and RoCE the GID. The other may be zero. */
	uint16_t lid;
	/* A connection takes the smaller of its ends' MTUs. 0 leaves it to the other end. */
	uint16_t mtu;
	uint8_t gid[16];
	/* enum shunt_ib_link */
	uint8_t link;
	/* How many reads and atomics the QP serves at once. By default 1. */
	uint8_t max_reads;
	uint8_t reserved[6];
};

/*
 * Converts the address of a QP on InfiniBand or RoCE. Reading that of any other kind fails with
 * -EINVAL.
 */
SHUNT_API int shunt_ib_address_read(const struct shunt_qp_address *address,
				    struct shunt_ib_address *ib);
SHUNT_API int shunt_ib_address_build(const struct shunt_ib_address *ib,
				     struct shunt_qp_address *address);

/*
 * Connects a QP. Each end calls this once, with the other's address, or a QP with its own. It does
 * not block, and sends may be posted straight away. Receives may be posted even before.
 */
SHUNT_API int shunt_qp_connect(struct shunt_qp *qp, const struct shunt_qp_address *address);

/*
 * Tells the state of a QP. Makes progress, then returns -ENOTCONN before shunt_qp_connect(),
 * -EINPROGRESS while connecting, or 0. A broken QP gives -ECANCELED after shunt_qp_abort(),
 * -ECONNRESET if the peer is gone, or another error; shunt_last_error() then tells what broke it.
 */
SHUNT_API int shunt_qp_status(struct shunt_qp *qp);

/* Breaks the QP for good: nothing lands afterwards, and all its work, even new, is flushed. */
SHUNT_API int shunt_qp_abort(struct shunt_qp *qp);

/*
 * Posting. Each call takes a chain, in order. If it fails, the requests before `*bad` were posted
 * and the rest were not; `bad` may be NULL. -EAGAIN means that the queue is full: poll, and retry.
 */

/*
 * Posts sends, RDMA and atomics. It rings the doorbell once; with a NULL chain, that is all it
 * does.
 */
SHUNT_API int shunt_post_send(struct shunt_qp *qp, const struct shunt_send_wr *wr,
			      const struct shunt_send_wr **bad);

/* Posts receives. A send that finds no receive waits for one, and so does the work behind it. */
SHUNT_API int shunt_post_recv(struct shunt_qp *qp, const struct shunt_recv_wr *wr,
			      const struct shunt_recv_wr **bad);
SHUNT_API int shunt_post_srq_recv(struct shunt_srq *srq, const struct shunt_recv_wr *wr,
				  const struct shunt_recv_wr **bad);

#ifdef __cplusplus
}
#endif

#endif
