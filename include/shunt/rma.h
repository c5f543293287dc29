/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * One-sided transfers: puts, gets, atomics and signals, on host and GPU memory.
 *
 * The target opens a window on its memory, and hands out the window's key. An initiator opens the
 * key as a remote, and names bytes by their offset in the window. Both belong to a worker.
 *
 * An operation completes once it has taken effect at the target, and its request is NULL if it did
 * so at once. If `request` itself is NULL, the next shunt_rma_flush() stands for it: keep its
 * buffers until then. Operations with a peer start in the order posted, but may take effect in any
 * order.
 */
#ifndef SHUNT_RMA_H
#define SHUNT_RMA_H

#include <shunt/shunt.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_window;
struct shunt_remote;

/* Windows */

/* Peers may only get. */
#define SHUNT_WINDOW_READ_ONLY (1u << 0)

struct shunt_window_attr {
	uint32_t size;
	uint32_t flags;
};

/*
 * Opens host or GPU memory to the peers that have its key. Those are any of the worker's, present
 * and future. The memory must stay in place until the window is destroyed. Windows may overlap.
 */
SHUNT_API int shunt_window_create(struct shunt_worker *worker, void *address, size_t length,
				  const struct shunt_window_attr *attr,
				  struct shunt_window **window);

/*
 * Revokes a window's key. It makes progress for up to `timeout_ms` while a peer is in the middle of
 * an access. After 0 the handle is freed, and nothing touches the memory. After -EBUSY something
 * still may: keep the memory, and call this again.
 */
SHUNT_API int shunt_window_destroy(struct shunt_window *window, int timeout_ms);

#define SHUNT_KEY_BYTES 256

/* Names a window, and holds its secret. The same for every peer; copy it as bytes. */
struct shunt_key {
	uint8_t bytes[SHUNT_KEY_BYTES];
};

/* Gives the key that peers open a window by. */
SHUNT_API int shunt_window_key(struct shunt_window *window, struct shunt_key *key);

/* Remotes */

/*
 * Opens a key that the worker at `peer` has made, without waiting for it. A key that is damaged,
 * or another worker's, gives -EINVAL. Once the window is destroyed, operations give -ESTALE.
 */
SHUNT_API int shunt_remote_open(struct shunt_peer *peer, const void *key, size_t length,
				struct shunt_remote **remote);

/* Frees a remote. Pending operations go on. A remote outlives its peer, but not its worker. */
SHUNT_API void shunt_remote_close(struct shunt_remote *remote);

/* These complete only while the target's worker makes progress, as its progress thread does. */
#define SHUNT_REMOTE_PUTS_NEED_PROGRESS (1u << 0)
#define SHUNT_REMOTE_GETS_NEED_PROGRESS (1u << 1)
#define SHUNT_REMOTE_ATOMICS_NEED_PROGRESS (1u << 2)
#define SHUNT_REMOTE_TRANSFERS_NEED_PROGRESS \
	(SHUNT_REMOTE_PUTS_NEED_PROGRESS | SHUNT_REMOTE_GETS_NEED_PROGRESS)
#define SHUNT_REMOTE_READ_ONLY (1u << 3)

struct shunt_remote_info {
	uint32_t size;
	uint32_t flags;
	/* The window, as its own process sees it. */
	uint64_t address;
	uint64_t length;
	/* enum shunt_memory_kind */
	uint32_t memory;
	/* enum shunt_protocol: how puts travel, or gets if it is read-only, and why. */
	uint32_t protocol;
	char why[256];
};

/*
 * Describes the window, and the path between it and `buffer`; NULL stands for host memory. A
 * signal that sets counts as a put, and one that adds as an atomic. Until the peer is connected
 * this gives -EINPROGRESS.
 */
SHUNT_API int shunt_remote_query(struct shunt_remote *remote, const void *buffer, size_t length,
				 struct shunt_remote_info *info);

/* Operations. A range beyond the window gives -ERANGE, and a write to a read-only one -EACCES. */

/* Starts copying a buffer into a peer's window. */
SHUNT_API int shunt_put(struct shunt_remote *remote, uint64_t offset, const void *buffer,
			size_t length, const struct shunt_op_attr *attr,
			struct shunt_request **request);

/* Starts copying from a peer's window into a buffer. */
SHUNT_API int shunt_get(struct shunt_remote *remote, uint64_t offset, void *buffer, size_t length,
			const struct shunt_op_attr *attr, struct shunt_request **request);

enum shunt_atomic_op {
	SHUNT_ATOMIC_ADD,
	SHUNT_ATOMIC_SWAP,
	/* Stores the operand if the word equals `compare`. */
	SHUNT_ATOMIC_COMPARE_SWAP,
	SHUNT_ATOMIC_AND,
	SHUNT_ATOMIC_OR,
	SHUNT_ATOMIC_XOR,
};

/*
 * Changes an aligned 64-bit word in a peer's window. That is atomic with respect to all such calls,
 * whatever their paths. `old` is NULL, or host memory that holds the word's former value once the
 * operation completes.
 */
SHUNT_API int shunt_atomic(struct shunt_remote *remote, uint64_t offset, enum shunt_atomic_op op,
			   uint64_t operand, uint64_t compare, uint64_t *old,
			   struct shunt_request **request);

/* Add the value to the word atomically, rather than store it. */
#define SHUNT_SIGNAL_ADD (1u << 0)

/* An aligned 64-bit word at the target. */
struct shunt_signal {
	uint32_t size;
	uint32_t flags;
	/* Another window of the same peer; by default that of the data. */
	struct shunt_remote *remote;
	uint64_t offset;
	uint64_t value;
};

/*
 * Starts a put that a signal follows. Whoever sees the signal sees all the data. If the put fails
 * there is none.
 */
SHUNT_API int shunt_put_signal(struct shunt_remote *remote, uint64_t offset, const void *buffer,
			       size_t length, const struct shunt_signal *signal,
			       const struct shunt_op_attr *attr, struct shunt_request **request);

/*
 * Waits for a signal, at its target. It makes progress until a word of host memory is at least
 * `value`, or fails with -ETIMEDOUT.
 */
SHUNT_API int shunt_signal_wait(struct shunt_worker *worker, const uint64_t *word, uint64_t value,
				int timeout_ms);

/*
 * Orders a peer's operations. Those posted so far take effect before any later one. It does not
 * wait.
 */
SHUNT_API int shunt_rma_fence(struct shunt_peer *peer);

/*
 * Starts waiting for the operations posted so far. The request completes once all those to `peer`,
 * or with SHUNT_ANY_PEER to any, have. It gives the first error, since the last flush, of those
 * that were posted with no request.
 */
SHUNT_API int shunt_rma_flush(struct shunt_worker *worker, struct shunt_peer *peer,
			      struct shunt_request **request);

#ifdef __cplusplus
}
#endif

#endif
