/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Peers: their rails, their queues, and their life from the first packet to the close. */
#ifndef TRANSPORT_PEER_H
#define TRANSPORT_PEER_H

#include "link/link.h"
#include "transport/burst.h"
#include "transport/context.h"
#include "transport/facts.h"
#include "util/copy.h"
#include "util/hash.h"
#include "util/log.h"

/* A device as one worker uses it. `hca` is NULL until its first rail. */
struct port {
	const struct shunt_message_ops *ops;
	struct shunt_hca_worker *hca;
	unsigned int nr_rails;
	const struct device *device;
	struct poller_watch watch;
};

/* The QP to a peer, or the bond that stands in for one. */
struct rail {
	/* NULL before the handshake has picked a device, and after the peer has gone. */
	struct shunt_hca_qp *qp;
	const struct shunt_message_ops *ops;
	uint16_t epoch;
	/* The place of the other end's device in its context. */
	uint16_t remote_device;
	struct port *port;
};

enum peer_phase {
	/* Over TCP; or the listener's backlog was full. */
	PEER_DIALLING,
	PEER_AWAITS_HELLO,
	PEER_AWAITS_WELCOME,
	PEER_AWAITS_CONFIRM,
	/* The plug-in could not start connecting yet. */
	PEER_RETRIES_WIRING,
	/* The QPs are connecting. */
	PEER_WIRING,
	PEER_UP,
	PEER_GONE,
	/* Kept for reuse, so that completed requests may still point here. */
	PEER_CLOSED,
};

/* Control messages that found the rail full. */
struct control_queue {
	union wire_message *messages;
	size_t first, end, capacity;
};

/* See am.h. */
struct am_traffic {
	/* The coarse clock at which the peer was last seen up; 0 if it is not now. */
	uint64_t alive_at;
	/* Sends that are not on the wire yet, and the number that await their FINISH. */
	struct list_head queued;
	uint64_t nr_announced;
	/* What the sends with no request hold. */
	uint64_t copied_bytes;
	/* The first of its messages since its last flush that found no handler. */
	uint32_t refused_id;
	bool has_refused, was_warned;
};

struct shunt_peer {
	struct shunt_worker *worker;
	struct rail rail;
	/* The coarse clock at which it was last seen up with nothing queued; 0 if it is not now. */
	uint64_t open_at;
	uint32_t tx_sequence, rx_sequence;
	uint32_t serial;
	/* The part of rx_sequence that gives the user no handle. */
	uint32_t rx_one_sided;
	/* What our messages may still take of its unexpected limit. */
	uint64_t tx_credit;
	/* What its messages have given back of ours since we last told it. */
	uint64_t rx_credit;
	uint64_t unexpected_bytes;
	/* As shunt_peer_status() returns it. */
	int32_t status;
	enum peer_phase phase;

	/* Mixed into the keys of its receives and messages. */
	uint64_t salt;
	/* It is gone, with this status, but its last messages are still to be read. */
	int32_t ending;
	/* Its whole limit. */
	uint64_t tx_limit;
	/* Announced sends, and matched receives of announced messages. */
	uint64_t nr_transfers;
	struct am_traffic am;
	/* Its messages, and the indexed receives that name it. */
	struct list_head unexpected, indexed;
	struct control_queue control;
	/* See enum request_state. */
	struct list_head queued, waiting, streaming, staging, helping, inflow, copying, sharing;
	struct list_head unread, reading;
	unsigned int nr_reads;
	/* On worker->busy while peer_work() has something to do. */
	struct list_head busy;
	/* When rx_sequence was last seen to change, and to what. */
	uint64_t heard_at;
	uint32_t heard_sequence;
	struct copy_tuner tuner;
	struct burst burst;

	/* Made on first use. */
	struct regions *regions;
	struct board *board;
	struct gpu_outflow *gpu_outflow;
	struct gpu_inflow *gpu_inflow;
	struct rma_flow *rma;

	/* The user has, or may get, this handle. */
	bool is_known;
	bool is_stalled, refuses_reads, cannot_map_our_gpu;
	/* As of the last transfer that it could have read. */
	bool cannot_register_host, cannot_register_gpu;
	bool was_warned_of_limit, was_warned_of_staging;
	/* Bit N is set if device N did not reach it; and why not, from malloc(). */
	uint64_t failed_devices;
	char *why_not_better;
	bool is_dialler;
	/* While it is ending: what may still come, and until when. */
	bool may_say_goodbye, has_said_goodbye;
	uint32_t last_sequence;
	uint64_t expects_until;
	struct dial *dial;
	/* Its dial of us, which lost to ours, or -1. */
	int crossed_fd;
	struct link link;
	struct link_address address;
	struct shunt_qp_address remote_qp;
	/* NULL unless it may have several rails; and whether it had a bond that did not connect. */
	struct bond *bond;
	bool bonds_have_failed;
	/* See relink.h. The last is made on first use. */
	bool may_relink;
	uint8_t relink_secret[LINK_SECRET_BYTES];
	struct relink *relink;
	/* By address.id: in worker->peers_by_id if is_listed, and then in departed_by_id. */
	struct hash_node by_id;
	bool is_listed;
	/* On worker->peers while it is listed, then on departed_peers, then on closed_peers. */
	struct list_head node;
	/* Why it is gone, from malloc(). */
	char *why;
	struct peer_facts facts;
};

static inline const struct device *peer_device(const struct shunt_peer *peer)
{
	return peer->rail.port->device;
}

static inline bool peer_has_cap(const struct shunt_peer *peer, uint64_t cap)
{
	return peer_device(peer)->caps & cap;
}

int peer_create(struct shunt_worker *worker, uint64_t id, struct shunt_peer **created);
struct shunt_peer *peer_find(struct shunt_worker *worker, uint64_t id);
/* The handle of a worker that has gone, if it has left messages to receive. */
struct shunt_peer *peer_find_departed(struct shunt_worker *worker, uint64_t id);
/* Lets a new connection from the same worker be a new peer. */
void peer_unlist(struct shunt_peer *peer);

/* Fails if the handle is NULL, inherited or closed. */
int peer_check(const struct shunt_peer *peer);
/* Fails with the status of a peer that is ending or gone. */
int peer_report(const struct shunt_peer *peer);

/* Has peer_work() called from the next progress on. */
void peer_schedule(struct shunt_peer *peer);
/* Returns whether it did anything. It may free the peer. */
bool peer_work(struct shunt_peer *peer);

/*
 * The peer has gone, or must go, for the reason in the thread's error text. Nothing is torn down
 * before the next peer_work(), so this is safe in any handler. Returns `error`.
 */
int peer_end(struct shunt_peer *peer, int error);
/* The same, for a peer that has broken the protocol. */
int peer_violation(struct shunt_peer *peer, const char *what);

/* Frees a peer that the user never got, and keeps the thread's error text. */
void peer_discard(struct shunt_peer *peer);
/* Closes it now. With `force`, even if it is in the middle of writing our memory. */
int peer_close(struct shunt_peer *peer, bool force);

#endif
