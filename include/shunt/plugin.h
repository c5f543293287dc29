/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The interface between Shunt and its plug-ins.
 *
 * The plug-in NAME is the file shunt-NAME.so, and exports one symbol: `shunt_plugin`. It does not
 * link to libshunt, but gets the lower layers through a table, and never calls CUDA. It offers
 * messages in place or verbs work requests, whichever is native to it.
 *
 * Calls that fail return a negative errno, after giving the reason to `fail`. Calls on a device,
 * PD or MR may come from any thread; a worker and its QPs belong to one thread at a time.
 */
#ifndef SHUNT_PLUGIN_H
#define SHUNT_PLUGIN_H

#include <shunt/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if old plug-ins can no longer work; tables grow at their ends. */
#define SHUNT_PLUGIN_ABI 1

#define SHUNT_LOCAL_NAME_BYTES 16
#define SHUNT_LOCAL_MAX_FDS 2
#define SHUNT_SOCKET_DIR_BYTES 68

struct shunt_broker_ops;

/* Non-blocking packet sockets and shared memory between processes on one host. */
struct shunt_local_ops {
	/* The sizeof this table. */
	uint32_t size;
	uint32_t reserved;

	/* Each returns a descriptor for `fd_close`. `listen` picks the name. */
	int (*listen)(uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
	/* If the user has named a socket folder: listens there too, under the same name. */
	int (*listen_in_folder)(const struct shunt_net_settings *settings,
				const uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
	/* Closes that listener, and removes its file. Ignores a negative `fd`. */
	void (*unlisten_in_folder)(const struct shunt_net_settings *settings,
				   const uint8_t name[SHUNT_LOCAL_NAME_BYTES], int fd);
	/* Tries both places. -EAGAIN if the listener's backlog is full. */
	int (*dial)(const struct shunt_net_settings *settings,
		    const uint8_t name[SHUNT_LOCAL_NAME_BYTES]);
	/* -EAGAIN if nobody waits. */
	int (*accept)(int listener);
	/* Sends one whole packet, or fails, with -EAGAIN if there is no room. */
	int (*send)(int socket, const void *data, size_t length, const int *fds, int nr_fds);
	/*
	 * Returns a packet's length, -EAGAIN if there is none, or -ECONNRESET at the end. The
	 * caller owns `fds`; those that did not come are -1. With NULL, any that come are closed.
	 */
	int (*recv)(int socket, void *data, size_t length, int fds[SHUNT_LOCAL_MAX_FDS]);
	/* The other end's process id as we see it; 0 if it is hidden from us or another user's. */
	int (*peer_pid)(int socket);
	/* Returns the descriptor of zeroed memory that cannot shrink. */
	int (*memory_create)(const char *name, size_t length);
	/* Maps such memory, having checked its seals and length. A child does not inherit it. */
	int (*memory_map)(int fd, size_t length, void **address);
};

/* The user's choices, from the attributes or the environment. */
struct shunt_net_settings {
	/* Empty if unset. Shunt itself leaves out the devices that `nics` does not name. */
	char nics[1024];
	char rdma[256];
	char socket_dir[SHUNT_SOCKET_DIR_BYTES];
	/* Both are 0 for any port. */
	uint16_t first_port, last_port;
	uint32_t peer_timeout_s;
};

/* IPv6, or IPv4 as ::ffff:a.b.c.d. */
struct shunt_ip {
	uint8_t bytes[16];
};

#define SHUNT_INTERFACE_IPS 4
#define SHUNT_IP_TEXT_BYTES 46

struct shunt_interface {
	char name[SHUNT_NAME_MAX];
	char bus_id[SHUNT_NAME_MAX];
	uint32_t speed_mbps;
	uint32_t is_loopback;
	/* IPv4 first. A link-local IPv6 address is never among them. */
	uint32_t nr_ips;
	struct shunt_ip ips[SHUNT_INTERFACE_IPS];
	/* How many leading bits of each, out of 128, are its subnet's. */
	uint8_t prefix_bits[SHUNT_INTERFACE_IPS];
};

/*
 * Non-blocking TCP sockets, for `fd_close`. Connected ones have TCP_NODELAY, and keep-alives that
 * break an idle connection once the other host has been silent for `peer_timeout_s`.
 */
struct shunt_inet_ops {
	/* The sizeof this table. */
	uint32_t size;
	uint32_t reserved;

	/* The chosen interfaces that are up and have an address, loopback last: their number. */
	int (*interfaces)(const struct shunt_net_settings *settings,
			  struct shunt_interface *interfaces, int max);
	/* On every address if `ip` is NULL, and on a port of the user's range if `*port` is 0. */
	int (*listen)(const struct shunt_net_settings *settings, const struct shunt_ip *ip,
		      uint16_t *port);
	/* The socket turns writable once it has connected or failed. `from` may be NULL. */
	int (*dial)(const struct shunt_net_settings *settings, const struct shunt_ip *from,
		    const struct shunt_ip *to, uint16_t port);
	/* -EAGAIN if nobody waits. */
	int (*accept)(const struct shunt_net_settings *settings, int listener);
	/* Returns `text`. */
	const char *(*format)(const struct shunt_ip *ip, char text[SHUNT_IP_TEXT_BYTES]);
	/* As `dial`, but its packets leave and come by that interface only, whatever the routes
	 * say. */
	int (*dial_through)(const struct shunt_net_settings *settings, const char *interface,
			    const struct shunt_ip *from, const struct shunt_ip *to, uint16_t port);
	/* The same for a listener, and all that it accepts. */
	void (*confine)(int listener, const char *interface);
};

struct shunt_services {
	uint32_t size;
	uint32_t reserved;
	void (*log)(enum shunt_log_level level, const char *format, ...)
		__attribute__((format(printf, 2, 3)));
	/* Sets the thread's error text and returns `error`. An argument may be the old text. */
	int (*fail)(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
	const char *(*last_error)(void);
	int (*random)(void *bytes, size_t length);
	/*
	 * Descriptors made between `fd_begin` and `fd_end` are closed in a child of fork(), so that
	 * it cannot hide its parent's death. `fd_end` takes what the system call returned, and
	 * returns that descriptor or a negative errno.
	 */
	void (*fd_begin)(void);
	int (*fd_end)(int fd);
	void (*fd_close)(int fd);
	const struct shunt_local_ops *local;
	const struct shunt_broker_ops *broker;
	const struct shunt_inet_ops *inet;
	/*
	 * For a descriptor that another library will close: like `fd_end`, but it returns 0 or
	 * -ENOMEM, ignores -1, and never closes. Call `fd_forget` before that library does.
	 */
	int (*fd_end_borrowed)(int fd);
	void (*fd_forget)(int fd);
};

/* The plug-in defines these. */
struct shunt_hca;
struct shunt_hca_pd;
struct shunt_hca_worker;
struct shunt_hca_cq;
struct shunt_hca_srq;
struct shunt_hca_work_qp;

struct shunt_hca_mr_attr {
	void *address;
	uint64_t length;
	uint32_t access;
	/* enum shunt_memory_kind */
	uint32_t kind;
	/* A descriptor that holds the memory from `offset` on, or -1. It stays the caller's. */
	int32_t fd;
	uint32_t reserved;
	uint64_t offset;
};

/* The plug-in embeds this in its registration. */
struct shunt_hca_mr {
	uint64_t lkey;
	uint64_t rkey;
};

/* The plug-in embeds this in each of its message QPs. */
struct shunt_hca_qp {
	/* The caller's own. */
	void *user;
	/*
	 * -EINPROGRESS until connected, then 0. It turns to -ECONNRESET once the peer has gone and
	 * all that it committed has been released, and to another error if the QP breaks.
	 */
	int32_t status;
	/* The longest message; at least 8 KiB + 64. */
	uint32_t max_message;
};

enum shunt_copy_opcode {
	SHUNT_COPY_READ,
	SHUNT_COPY_WRITE,
	/* These two put the old value in the 8 bytes at `local`. */
	SHUNT_COPY_FETCH_ADD,
	SHUNT_COPY_COMPARE_SWAP,
};

struct shunt_copy_piece {
	void *local;
	uint64_t length;
};

/* One range of the peer's memory, gathered from or scattered to the caller's pieces. */
struct shunt_copy {
	uint32_t opcode;
	uint32_t nr_pieces;
	const struct shunt_copy_piece *pieces;
	uint64_t remote;
	uint64_t rkey;
	/* What to add, or to swap in if the target equals `compare`. */
	uint64_t operand;
	uint64_t compare;
};

/* A read of the peer's registered memory into ours. It stays in place while it is pending. */
struct shunt_read {
	void *local;
	uint64_t length;
	uint64_t lkey;
	uint64_t remote;
	uint64_t rkey;
	/* -EINPROGRESS; then 0, or an error after which the QP may be broken. */
	int32_t status;
	/* With SHUNT_CAP_ASYNC_WRITE, SHUNT_COPY_WRITE sends the bytes the other way. */
	uint32_t opcode;
	uint64_t for_plugin[4];
	/* `local` is 8-byte aligned and watched: no word of it may be written in parts. */
	uint64_t whole_words;
};

/*
 * Messages in place: reliable, ordered, 8-byte aligned. A received message lies in memory that a
 * hostile peer can still change, so read each field once.
 */
struct shunt_message_ops {
	/* The sizeof this table. */
	uint32_t size;
	uint32_t reserved;

	int (*worker_create)(struct shunt_hca *hca, struct shunt_hca_worker **worker);
	/* Its QPs are destroyed first. */
	void (*worker_destroy)(struct shunt_hca_worker *worker);
	/* Readable when `service` has work. It stays the plug-in's. */
	int (*worker_fd)(struct shunt_hca_worker *worker);
	/*
	 * Handles connections, deaths and wake-ups, which takes system calls. Call it when the
	 * descriptor is readable; a caller that never sleeps looks every few milliseconds.
	 */
	void (*service)(struct shunt_hca_worker *worker);
	/*
	 * Stores up to `max` distinct QPs that have a message, or whose status has changed, and
	 * returns their number. An idle QP costs nothing.
	 */
	int (*poll)(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max);
	/*
	 * Returns -EBUSY if `poll` would find something, or if a failed `reserve` would now
	 * succeed. Otherwise returns 0, and the descriptor becomes readable when one of those comes
	 * true.
	 */
	int (*arm)(struct shunt_hca_worker *worker);

	/* The peer's keyed copies reach the registrations of `pd`, which may be NULL. */
	int (*qp_create)(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
			 struct shunt_hca_qp **qp);
	/* Nothing lands afterwards. The peer can still read what was committed. */
	void (*qp_destroy)(struct shunt_hca_qp *qp);
	void (*qp_address)(struct shunt_hca_qp *qp, struct shunt_qp_address *address);
	/* Each end calls it, without blocking; after -EAGAIN, again later. It may name itself. */
	int (*qp_connect)(struct shunt_hca_qp *qp, const struct shunt_qp_address *address);
	/* Nonzero from the moment that the peer destroys its end, even with messages left. */
	int (*qp_abandoned)(struct shunt_hca_qp *qp);

	/*
	 * On a QP whose status is 0: room for one message, or NULL if there is none yet. `commit`
	 * sends it, with the same length. A reservation lapses at any other call on the QP.
	 */
	void *(*reserve)(struct shunt_hca_qp *qp, uint32_t length);
	void (*commit)(struct shunt_hca_qp *qp, uint32_t length);
	/* The oldest message, or NULL. It stays there until `release`. */
	const void *(*peek)(struct shunt_hca_qp *qp, uint32_t *length);
	void (*release)(struct shunt_hca_qp *qp);

	/*
	 * With SHUNT_CAP_KEYED_COPY or SHUNT_CAP_PLAIN_READ: done when it returns, with no help
	 * from the peer. Fails with -EACCES for a bad key, range or right, -EINVAL for a misaligned
	 * atomic, -EFAULT for bad memory, -EPERM if the system forbids it, and -ECONNRESET if the
	 * peer is gone.
	 */
	int (*copy)(struct shunt_hca_qp *qp, const struct shunt_copy *copy);

	/*
	 * With SHUNT_CAP_ASYNC_READ: starts a read of any length, or gives -EAGAIN, which clears as
	 * a failed `reserve` does. A QP's reads end in order, inside `poll`, `peek` or `release`,
	 * and `poll` and `arm` count an end as news of the QP. `qp_destroy` drops those that are
	 * pending.
	 */
	int (*read_start)(struct shunt_hca_qp *qp, struct shunt_read *read);
	/* Ends it soon, whatever the peer's process does; with -ECANCELED unless it was complete.
	 */
	void (*read_cancel)(struct shunt_hca_qp *qp, struct shunt_read *read);

	/*
	 * NULL if a committed message needs nothing more of this end. Otherwise nonzero while
	 * `qp_destroy` might lose one; `poll` moves them on.
	 */
	int (*qp_has_unsent)(struct shunt_hca_qp *qp);

	/*
	 * NULL unless messages are much cheaper together. What is committed after a call with 1 may
	 * be held until the call with 0, before which the QP is only asked to send.
	 */
	void (*gather)(struct shunt_hca_qp *qp, int on);

	/*
	 * Both NULL unless they save a copy. The first is `commit`, and sends after the message as
	 * many bytes of `tail` as it returns: at least one. Once that message is released, the
	 * second stores up to `length` of them, and returns their number, 0 if the next message
	 * follows, or -EAGAIN until `poll` tells of more. `peek` drops what has not been taken.
	 */
	uint32_t (*commit_with_tail)(struct shunt_hca_qp *qp, uint32_t length, const void *tail,
				     uint32_t tail_length);
	int (*take_tail)(struct shunt_hca_qp *qp, void *to, uint32_t length);

	/* The rest serve QPs that are one of several rails to a peer, and each may be NULL. */

	/* As `qp_create`, if a QP of that might send through another device than its own. */
	int (*rail_create)(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
			   struct shunt_hca_qp **qp);
	/*
	 * For how many nanoseconds the peer's device has owed an acknowledgement, whatever its
	 * process does; negative if all has been acknowledged. It counts from an earlier call.
	 */
	int64_t (*qp_silence)(struct shunt_hca_qp *qp);
	/* Precedes `qp_destroy` if what has yet to be delivered should be dropped. */
	void (*qp_abort)(struct shunt_hca_qp *qp);
};

/* struct shunt_qp_attr, with the plug-in's own objects. Only `srq` may be NULL. */
struct shunt_hca_qp_attr {
	struct shunt_hca_cq *send_cq;
	struct shunt_hca_cq *recv_cq;
	struct shunt_hca_srq *srq;
	void *user;
	uint32_t flags;
	uint32_t send_depth;
	uint32_t recv_depth;
	uint32_t max_send_sge;
	uint32_t max_recv_sge;
	uint32_t max_inline;
	uint32_t port;
	uint32_t reserved;
};

/*
 * Verbs work requests. Each call has the contract of its namesake in <shunt/verbs.h>. Shunt fills
 * in the attributes' defaults, checks them against the device's limits, destroys no object that is
 * in use, and makes one call at a time on an open device, so the plug-in needs no lock. Work
 * requests come straight from the user, unchecked; `bad` is never NULL.
 */
struct shunt_work_ops {
	/* The sizeof this table. */
	uint32_t size;
	uint32_t reserved;

	int (*cq_create)(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **cq);
	void (*cq_destroy)(struct shunt_hca_cq *cq);
	/* `max` is positive. */
	int (*cq_poll)(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max);
	int (*cq_fd)(struct shunt_hca_cq *cq);
	/* Consumes old events, asks for a new one, then gives -EBUSY if a completion waits. */
	int (*cq_arm)(struct shunt_hca_cq *cq);

	int (*qp_create)(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
			 struct shunt_hca_work_qp **qp);
	void (*qp_destroy)(struct shunt_hca_work_qp *qp);
	/* Rings once for the chain, which may be NULL; it need not after SHUNT_SEND_MORE. */
	int (*post_send)(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
			 const struct shunt_send_wr **bad);

	/* Without SHUNT_CAP_CONNECTS any of these five may be NULL; QPs are then born ready. */
	int (*post_recv)(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
			 const struct shunt_recv_wr **bad);
	void (*qp_address)(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address);
	/* Not called again once it has succeeded. */
	int (*qp_connect)(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address);
	int (*qp_status)(struct shunt_hca_work_qp *qp);
	int (*qp_abort)(struct shunt_hca_work_qp *qp);

	/* All three, or none. */
	int (*srq_create)(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
			  struct shunt_hca_srq **srq);
	void (*srq_destroy)(struct shunt_hca_srq *srq);
	int (*post_srq_recv)(struct shunt_hca_srq *srq, const struct shunt_recv_wr *wr,
			     const struct shunt_recv_wr **bad);

	/* NULL if the ports are always active. */
	int (*port_query)(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info);
};

/* It is used only if SHUNT_PLUGINS names it. */
#define SHUNT_PLUGIN_ON_REQUEST (1u << 0)

struct shunt_plugin {
	/* SHUNT_PLUGIN_ABI. These two fields come first in every version. */
	uint32_t abi;
	uint32_t size;
	const char *name;

	/* Called after each dlopen(), before the rest. The table outlives the plug-in. */
	int (*load)(const struct shunt_services *services);
	/* Fills the zeroed `info` for device number `index`, or fails: -ENODEV past the last. */
	int (*query)(int index, struct shunt_device_info *info);
	int (*open)(const struct shunt_device_info *info, struct shunt_hca **hca);
	void (*close)(struct shunt_hca *hca);

	/* May be NULL in a message plug-in with neither KEYED_COPY nor ASYNC_READ. */
	int (*pd_create)(struct shunt_hca *hca, struct shunt_hca_pd **pd);
	void (*pd_destroy)(struct shunt_hca_pd *pd);
	int (*mr_register)(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			   struct shunt_hca_mr **mr);
	/* Nothing lands afterwards. */
	void (*mr_deregister)(struct shunt_hca_mr *mr);

	/* One of these is set. */
	const struct shunt_message_ops *messages;
	const struct shunt_work_ops *work;

	uint32_t flags;
	uint32_t reserved;

	/* Optional. The plug-in whose data path an open device has fallen back to, or NULL. */
	const char *(*fallback)(struct shunt_hca *hca);
};

SHUNT_API extern const struct shunt_plugin shunt_plugin;

#ifdef __cplusplus
}
#endif

#endif
