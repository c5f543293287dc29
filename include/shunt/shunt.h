/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The transport: tagged messages between workers, on host and GPU memory.
 *
 * A context is thread-safe. Unless its flags say otherwise, a worker, with its peers and requests,
 * belongs to one thread at a time, and moves data only inside calls on it. After fork() the child
 * may create contexts of its own; calls on inherited handles fail with -ECHILD and leave the parent
 * undisturbed.
 */
#ifndef SHUNT_SHUNT_H
#define SHUNT_SHUNT_H

#include <shunt/rail.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_context;
struct shunt_worker;
struct shunt_peer;
struct shunt_request;
struct shunt_registration;

/* Contexts */

/* Refuse GPU buffers with an error (SHUNT_GPU=off). */
#define SHUNT_CONTEXT_NO_GPU (1u << 0)
/* Fail a GPU-to-GPU transfer rather than stage it (SHUNT_STRICT=on). */
#define SHUNT_CONTEXT_STRICT (1u << 1)

/* A field that is set takes the place of its environment variable. */
struct shunt_context_attr {
	uint32_t size;
	uint32_t flags;
	/* The plug-ins to use, comma-separated (SHUNT_PLUGINS). */
	const char *plugins;
	/* Folders searched before Shunt's own, colon-separated (SHUNT_PLUGIN_PATH). */
	const char *plugin_path;
	/* The memory that one peer's unmatched messages may hold (SHUNT_UNEXPECTED_BYTES). */
	uint64_t unexpected_bytes;
	/* A folder through which containers on one host reach each other (SHUNT_SOCKET_DIR). */
	const char *socket_dir;
	/* Interfaces, their IP addresses, and RDMA devices to use, comma-separated (SHUNT_NICS). */
	const char *nics;
	/* The TCP ports to listen on, as "FIRST-LAST" (SHUNT_PORTS). By default any. */
	const char *ports;
	/* Options for RDMA devices, as "NAME=VALUE,..." (SHUNT_RDMA). */
	const char *rdma;
	/* A peer whose host is silent this long is dead (SHUNT_PEER_TIMEOUT). By default 30. */
	uint32_t peer_timeout_s;
	uint32_t reserved;
	/* hwloc XML that stands in for this machine's topology (SHUNT_TOPO_FILE). */
	const char *topo_file;
	/* What its devices are here, as "BUS_ID=NAME,..." (SHUNT_TOPO_MAP). */
	const char *topo_map;
};

/*
 * Creates a context: loads the plug-ins, and reads the settings from the environment. One is enough
 * for a process.
 */
SHUNT_API int shunt_context_create(const struct shunt_context_attr *attr,
				   struct shunt_context **context);

/* Destroys a context and its workers, and frees its memory. */
SHUNT_API void shunt_context_destroy(struct shunt_context *context);

/* Memory */

struct shunt_alloc_attr {
	uint32_t size;
	/* SHUNT_MEMORY_HOST or SHUNT_MEMORY_DEVICE. */
	uint32_t memory;
	/* For device memory: the GPU's ordinal in this process. */
	int32_t gpu;
	uint32_t reserved;
};

/*
 * Allocates memory that peers on this host can map, so that it moves in one copy. It is
 * page-aligned. Any other memory can be sent and received too. Host memory comes zeroed, and a
 * child of fork() shares it rather than gets a copy.
 */
SHUNT_API int shunt_alloc(struct shunt_context *context, size_t length,
			  const struct shunt_alloc_attr *attr, void **buffer);

/*
 * Frees what shunt_alloc() gave. Fails with -EBUSY while a window of <shunt/rma.h> is open on the
 * memory.
 */
SHUNT_API int shunt_free(struct shunt_context *context, void *buffer);

/* The memory is only sent from, and need not be writable. */
#define SHUNT_REGISTER_READ_ONLY (1u << 0)

struct shunt_register_attr {
	uint32_t size;
	uint32_t flags;
};

/*
 * Has devices pin a range of memory once, and not for each transfer. The memory must stay in place
 * until shunt_deregister(). Ranges may overlap. A peer that is sent a part of the range through
 * such a device can read all of it. Past RLIMIT_MEMLOCK this fails with -ENOMEM; the memory can be
 * sent and received all the same.
 */
SHUNT_API int shunt_register(struct shunt_context *context, void *address, size_t length,
			     const struct shunt_register_attr *attr,
			     struct shunt_registration **registration);

/*
 * Ends a registration. Fails with -EBUSY while a device uses the registration for a pending
 * transfer.
 */
SHUNT_API int shunt_deregister(struct shunt_context *context,
			       struct shunt_registration *registration);

struct shunt_gpu_info {
	uint32_t size;
	uint32_t reserved;
	char name[128];
	char bus_id[SHUNT_NAME_MAX];
	uint8_t uuid[16];
	uint64_t memory_bytes;
};

/*
 * Describes a GPU, by its ordinal. Past the last one it fails with -ENODEV, and the error says why
 * if there is none. This initialises the GPU driver, which does not survive fork().
 */
SHUNT_API int shunt_gpu_query(int gpu, struct shunt_gpu_info *info);

/* Workers */

/* Any number of threads may use the worker, its peers and its requests at once, under a lock. */
#define SHUNT_WORKER_SHARED (1u << 0)
/* The same, and a thread of Shunt's makes progress whenever the program does not. */
#define SHUNT_WORKER_PROGRESS_THREAD (1u << 1)

struct shunt_worker_attr {
	uint32_t size;
	uint32_t flags;
	/*
	 * The NICs that it prefers (SHUNT_NIC_GROUP): "gpu:N", those beside GPU N; "cpu", those
	 * nearest this thread's CPUs; "N", group N of shunt_context_topo(); or "all". The default,
	 * "auto", is this thread's current CUDA device if it has one, and otherwise "cpu".
	 */
	const char *nic_group;
};

/*
 * Creates a worker: one thread's queues, and an address for peers to connect to. If the thread has
 * a current CUDA context, this loads small kernels into it, which waits for the work that the
 * context holds.
 */
SHUNT_API int shunt_worker_create(struct shunt_context *context,
				  const struct shunt_worker_attr *attr,
				  struct shunt_worker **worker);

/*
 * Frees the worker, its peers and its requests, abandoning those that are pending. Sends that
 * have completed can still be received: a device that still holds some gets 2 s to deliver them.
 * A peer that has stopped in the middle of writing a buffer from shunt_alloc() may finish its chunk
 * later: free such a buffer rather than reuse it.
 */
SHUNT_API void shunt_worker_destroy(struct shunt_worker *worker);

/* Does the work that is ready, without blocking. Returns a positive number if there was any. */
SHUNT_API int shunt_progress(struct shunt_worker *worker);

/*
 * Makes progress until something has happened, or fails with -ETIMEDOUT. That is, since this call
 * last returned, a request has completed, a message or a peer has come, or a peer has failed. On a
 * shared worker each thread hears of everything.
 */
SHUNT_API int shunt_worker_wait(struct shunt_worker *worker, int timeout_ms);

/*
 * Returns a descriptor for one thread's poll() or epoll. It becomes readable only after
 * shunt_worker_arm(), and stays the worker's.
 */
SHUNT_API int shunt_worker_fd(struct shunt_worker *worker);

/*
 * Prepares to sleep on shunt_worker_fd(). Call it last. Returns 0 if it is safe to sleep, and
 * -EBUSY if something has happened since the last call: test your requests, then call it again.
 */
SHUNT_API int shunt_worker_arm(struct shunt_worker *worker);

struct shunt_worker_stats {
	uint32_t size;
	uint32_t peers;
	/* Messages that wait for a receive, and the memory that they hold. */
	uint64_t unexpected_messages;
	uint64_t unexpected_bytes;
	/* Times that sends began to wait because a receiver's unexpected limit was reached. */
	uint64_t backpressure_stalls;
	/* Bytes read straight out of a sender that was not making progress. */
	uint64_t copied_bytes;
	/* Peers out of which the system would not let us read. */
	uint64_t copy_refusals;
	/* GPU-to-GPU transfers that went through a staging buffer. */
	uint64_t staged_transfers;
	/* Connections dropped before they had proved the address's secret. */
	uint64_t rejected_connections;
	uint64_t peer_failures;
};

/* Reads a worker's counters. */
SHUNT_API int shunt_worker_query(struct shunt_worker *worker, struct shunt_worker_stats *stats);

/* Peers */

#define SHUNT_ADDRESS_BYTES 128
/* An address's last bytes are zero, and ignored: the program may pass its own in them. */
#define SHUNT_ADDRESS_SPARE_BYTES 8

/* Names a worker, and holds the secret that lets others connect to it. Copy it as bytes. */
struct shunt_address {
	uint8_t bytes[SHUNT_ADDRESS_BYTES];
};

/*
 * Gives the address by which others connect to a worker. It holds a secret: pass it only to those
 * who may.
 */
SHUNT_API int shunt_worker_address(struct shunt_worker *worker, struct shunt_address *address);

/*
 * Starts connecting to the worker at `address`, and returns at once: operations may be posted
 * straight away. One end, or both, may connect. A remote worker has one handle, whichever end
 * connected and however often.
 */
SHUNT_API int shunt_connect(struct shunt_worker *worker, const void *address, size_t length,
			    struct shunt_peer **peer);

/* Let anyone who reaches the port connect. */
#define SHUNT_SECRET_NONE (1u << 0)

/* What both ends of a connection by host and port must know. */
struct shunt_secret_attr {
	uint32_t size;
	uint32_t flags;
	const char *secret;
	/* A file that holds it instead (SHUNT_SECRET_FILE). */
	const char *secret_file;
};

/*
 * Has a worker take connections at a host and port too. `host_port` is "HOST:PORT", "[IPV6]:PORT",
 * or ":PORT" for all addresses. Returns the port, which the system picks if PORT is 0. Beyond
 * loopback it needs a secret, or SHUNT_SECRET_NONE.
 */
SHUNT_API int shunt_listen(struct shunt_worker *worker, const char *host_port,
			   const struct shunt_secret_attr *attr);

/*
 * Connects to a worker that has called shunt_listen(). It asks for that worker's address, then does
 * as shunt_connect(). Until that worker answers, or is there at all, this makes progress and waits,
 * up to the timeout. The peer may still be connecting when it returns.
 */
SHUNT_API int shunt_connect_host(struct shunt_worker *worker, const char *host_port,
				 const struct shunt_secret_attr *attr, int timeout_ms,
				 struct shunt_peer **peer);

/*
 * Tells the state of a connection: 0 when connected, -EINPROGRESS while connecting, -ENOTCONN once
 * the peer has closed, -ECONNRESET if it died, -EHOSTUNREACH if its host fell silent, or the error
 * that broke the connection.
 */
SHUNT_API int shunt_peer_status(struct shunt_peer *peer);

/*
 * Closes a peer, and frees the handle. It first waits up to `timeout_ms` for transfers with the
 * peer to finish. The peer can still receive every send that completed. Requests that remain
 * complete with -ECANCELED; if transfers were among them the result is -ETIMEDOUT, and the peer is
 * closed all the same. Only with -EBUSY does the handle stay valid: the peer has stopped in the
 * middle of writing a buffer from shunt_alloc(), so try again once it runs or dies. A device that
 * still holds completed sends gets at least 2 s to deliver them, or else the result is -ETIMEDOUT
 * too.
 */
SHUNT_API int shunt_peer_close(struct shunt_peer *peer, int timeout_ms);

/* Paths */

enum shunt_protocol {
	/* Sent at once, with its header. */
	SHUNT_PROTOCOL_EAGER,
	/* Sent in fragments once it is matched. */
	SHUNT_PROTOCOL_STREAM,
	/* Copied once, through a mapping of the peer's buffer. */
	SHUNT_PROTOCOL_MAPPED,
	/* Copied through a staging buffer on the sender's GPU. */
	SHUNT_PROTOCOL_GPU_STAGED,
	/* Copied out of or into a GPU through host memory. */
	SHUNT_PROTOCOL_HOST_STAGED,
	/* Read by the receiver's device, from one registered buffer straight into the other. */
	SHUNT_PROTOCOL_READ,
	/* One-sided: moved by the device or the kernel, with no help from the target. */
	SHUNT_PROTOCOL_DIRECT,
};

/* Names a protocol, for people. */
SHUNT_API const char *shunt_protocol_name(enum shunt_protocol protocol);

struct shunt_path {
	uint32_t size;
	/* enum shunt_protocol */
	uint32_t protocol;
	/* enum shunt_memory_kind */
	uint32_t memory;
	/* How many rails it would be split over. */
	uint32_t nr_stripes;
	char plugin[SHUNT_NAME_MAX];
	/* That of the rail which carries short messages. */
	char device[SHUNT_NAME_MAX];
	char why[256];
	/* All the peer's rails, whatever their state. */
	uint64_t nr_rails;
	struct shunt_rail rails[SHUNT_MAX_RAILS];
};

/*
 * Tells how `buffer` would reach memory of the same kind at a connected peer, and why. That a
 * peer cannot map a GPU is learnt from the first transfer; a status tells what each one took.
 * Until the peer is connected this gives -EINPROGRESS.
 */
SHUNT_API int shunt_path_query(struct shunt_peer *peer, const void *buffer, size_t length,
			       struct shunt_path *path);

/* Tagged messages */

/* Masks. A message matches a receive if (message tag ^ receive tag) & mask is 0. */
#define SHUNT_MASK_EXACT UINT64_MAX
#define SHUNT_MASK_ANY 0
#define SHUNT_ANY_PEER ((struct shunt_peer *)0)

/* The buffer is known to be host memory, which saves asking the GPU driver. */
#define SHUNT_OP_HOST_MEMORY (1u << 0)
/* `after` is a GPU stream or event. Set these through <shunt/cuda.h>. */
#define SHUNT_OP_AFTER_STREAM (1u << 1)
#define SHUNT_OP_AFTER_EVENT (1u << 2)
/*
 * For a tagged receive whose buffer is watched as it fills: each 8-byte word goes from its old
 * value to the message's in one step. The buffer must be 8-byte aligned, and where a NIC or a GPU
 * does the copying, the sender's too.
 */
#define SHUNT_OP_WHOLE_WORDS (1u << 3)
/* For a tagged send: however short, it moves only once it is matched, as a long one does. */
#define SHUNT_OP_NEVER_EAGER (1u << 4)

struct shunt_op_attr {
	uint32_t size;
	uint32_t flags;
	void *after;
};

struct shunt_status {
	/* The other end; NULL if there was none, or if it has been closed. */
	struct shunt_peer *peer;
	uint64_t tag;
	/* The bytes that were moved, and the bytes that were sent: they differ on truncation. */
	uint64_t length;
	uint64_t sent_length;
	/* enum shunt_protocol */
	uint32_t protocol;
	uint32_t reserved[3];
};

/*
 * Starts a send. The buffer may be reused once `*request` completes. A send that completes at
 * once sets `*request` to NULL, which shunt_test() and shunt_wait() take for success.
 */
SHUNT_API int shunt_tag_send(struct shunt_peer *peer, const void *buffer, size_t length,
			     uint64_t tag, const struct shunt_op_attr *attr,
			     struct shunt_request **request);

/*
 * Starts a receive from `peer`, or from SHUNT_ANY_PEER. A peer's messages are matched in the
 * order sent, each by the oldest receive that fits. A longer message fills the buffer and
 * completes the receive with -EMSGSIZE.
 */
SHUNT_API int shunt_tag_recv(struct shunt_worker *worker, struct shunt_peer *peer, void *buffer,
			     size_t length, uint64_t tag, uint64_t mask,
			     const struct shunt_op_attr *attr, struct shunt_request **request);

/*
 * Looks for a message without receiving it. Makes progress, then returns 1 and describes the
 * message that such a receive would take, or returns 0. If `peer` is gone and has left no such
 * message, fails with its status.
 */
SHUNT_API int shunt_tag_probe(struct shunt_worker *worker, struct shunt_peer *peer, uint64_t tag,
			      uint64_t mask, struct shunt_status *status);

/* Requests */

/*
 * Tests whether a request has completed. Returns -EINPROGRESS, after making progress, while the
 * request is pending. Otherwise frees it, sets `*request` to NULL, fills `status` (which may be
 * NULL), and returns the operation's result.
 */
SHUNT_API int shunt_test(struct shunt_request **request, struct shunt_status *status);

/*
 * Waits for a request. It does as shunt_test(), but spins briefly and then sleeps until the request
 * completes. On -ETIMEDOUT it is still pending, and the error says what it waits for.
 */
SHUNT_API int shunt_wait(struct shunt_request **request, int timeout_ms,
			 struct shunt_status *status);

/*
 * Asks for a request to end early; test or wait for it as usual. Its result is -ECANCELED, or
 * the usual one if it was too late. Once it has completed, its buffer is not touched again.
 * Cancelling a transfer that is under way fails it at both ends.
 */
SHUNT_API int shunt_cancel(struct shunt_request *request);

#ifdef __cplusplus
}
#endif

#endif
