/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a worker, and each of its peers, keeps for one-sided transfers. Made on first use. */
#ifndef TRANSPORT_RMA_FLOW_H
#define TRANSPORT_RMA_FLOW_H

#include "transport/rma/op.h"
#include "transport/rma/rma.h"

/* How long RDMA trusts a token that it has read; see expose.c. */
#define PROOF_LIFE_NS (100 * NS_PER_MS)

struct rma_worker {
	/* Pending operations and flushes of any peer, the oldest first. */
	struct list_head ops, flushes;
	uint64_t last_number;
	/* Operations from rma_op_new(), for reuse. */
	struct list_head spare_ops;
	uint32_t nr_spare_ops;
	/* A batch's list of blocks, for reuse; from malloc(). */
	struct block_list *spare_list;
	/* The first error that the next flush must give of a peer that has been closed. */
	struct rma_failure {
		int error;
		char *why;
	} failure;
	/* This, or some flow's, may be set. */
	bool has_failures;
	/* Some peer's link had no room for an offer. */
	bool has_unsent_offers;
	struct list_head flows, remotes;
	/* The same remotes, by the tokens of their keys. */
	struct hash_table remotes_by_token;

	/* By slot. */
	struct shunt_window **windows;
	/* A stack, with room for all the slots. */
	uint32_t *free_slots;
	uint32_t nr_slots, nr_free_slots;
	struct token_page *token_pages;
	/* For each device, and the last for all bonds. */
	struct bounce_pool *bounce_pools[MAX_PORTS + 1];
};

struct rma_flow {
	/* See enum rma_state. */
	struct list_head queued;
	/* The coarse clock at which the peer was last seen alive; 0 once it is ending. */
	uint64_t alive_at;
	struct shunt_peer *peer;
	struct list_head landing, signals;
	/* Its pending operations and flushes, the oldest first. */
	struct list_head ops, flushes;
	/* Those that have left the queue, and that a later message could overtake. */
	uint64_t nr_unordered;
	/* Gets that go as messages, but that we make ourselves if the peer falls silent. */
	uint64_t nr_copyable;
	/* Since when its rx_sequence has stood at this; 0 if nobody has looked. */
	uint64_t silent_since;
	uint32_t silent_sequence;
	bool is_silent;
	struct rma_failure failure;
	struct list_head remotes, node;

	/* Each of these belongs to the file of its name. */
	struct rma_source *source;
	struct rma_messages *messages;
	struct rma_direct *direct;
	struct rma_mapping *mapping;
	struct rma_serve *serve;
	struct rma_offer *offer;
	/* Some staged bytes have moved, so a wait should not rest yet. */
	bool has_moved;
	/* Recalls that it has yet to answer. */
	uint64_t nr_recalls;
};

static inline bool flow_has_cap(const struct rma_flow *flow, uint64_t cap)
{
	return peer_has_cap(flow->peer, cap);
}

/* Lets the device send the messages between two calls together. Nothing may be read meanwhile. */
static inline void flow_gather(const struct rma_flow *flow, bool on)
{
	const struct rail *rail = &flow->peer->rail;

	if (rail->ops->gather)
		rail->ops->gather(rail->qp, on);
}

/* flow.c */

/* NULL, with the error text, if memory has run out. */
struct rma_worker *rma_worker_get(struct shunt_worker *worker);
struct rma_flow *flow_get(struct shunt_peer *peer);
/* Notices a death within a clock tick, even if the program makes no progress. */
void flow_check_pulse(struct rma_flow *flow);

/* op.c and queue.c */

/* Zeroed but for its class. NULL, with the error text, if memory has run out. */
struct rma_op *rma_op_new(struct shunt_worker *worker);
/* Completes an operation that has left the queue, or moves it on, if it waits for no part. */
void op_settle(struct rma_op *op);
/* What it waits for may have changed. */
void op_update_note(const struct rma_op *op);
/* Starts what the queue holds; the second also moves on what has landed. True if they did any. */
bool ops_start(struct rma_flow *flow);
bool ops_work(struct rma_flow *flow);
/* Takes it out of the queue, whether or not all of it has been issued. */
void op_dequeue(struct rma_op *op);
/* With no part left under way. */
void ops_fail_all(struct rma_flow *flow, int error);

/* flush.c */

/* Keeps the failure of an operation that has no request for the flush that stands for it. */
void flushes_note_failure(const struct rma_op *op);
/* Completes those that wait for nothing more. */
void flushes_complete(struct rma_flow *flow);
/* Leaves the failure of a peer that is closed to a flush of all peers. */
void flushes_inherit(struct rma_flow *flow);

/*
 * The paths. Each start returns 0 once all has been issued, -EAGAIN to be called again, -EXDEV if
 * the rest must take another path, or the operation's error.
 */

/* source.c: local blocks as host memory. */

/* The next host bytes of a put: 1, 0 after the last, -EAGAIN or an error. */
int source_peek(struct rma_op *op, struct rma_block *block);
void source_consume(struct rma_op *op, uint64_t length);
/* Drops what was staged for the first operation of the queue. */
void source_reset(struct rma_flow *flow);
void source_destroy(struct rma_flow *flow);
/* Host memory of sink_limit() bytes, through which a get may pass on its way to a GPU. */
int sink_scratch(struct rma_op *op, char **scratch);
/* Takes at most sink_limit() bytes for a get, or gives -EAGAIN or an error. */
int sink_write(struct rma_op *op, char *to, const void *from, uint64_t length);

static inline uint64_t sink_limit(const struct rma_op *op)
{
	return op->queue ? GPU_UPLOAD_MAX_BYTES : UINT64_MAX;
}

/* One chunk of the operation, between host buffers. */
static inline void op_copy(const struct rma_op *op, void *to, const void *from, uint64_t length)
{
	if (op->length >= COPY_UNCACHED_BYTES)
		copy_uncached(to, from, length);
	else
		window_copy(to, from, length);
}

/* mapped.c */

/* Enters the gate of a remote that has one, or fails. */
int remote_enter(struct shunt_remote *remote);

int mapped_start(struct rma_op *op);
int mapped_start_word(struct rma_op *op);
int gpu_mapped_start(struct rma_op *op);
int gpu_mapped_start_word(struct rma_op *op);

/* copy.c */

int copy_start(struct rma_op *op);
int copy_start_word(struct rma_op *op);
/* Whether a get that could take this path should ask the target first. */
bool copy_can_wait(const struct rma_op *op);
/* Makes the copyable gets that a silent peer has left unanswered. Returns whether it did. */
bool copy_work(struct rma_flow *flow);
/* Learns whether the system lets us read the peer's private memory. */
void copy_probe(struct shunt_remote *remote);

/* direct.c */

/* Makes what the path needs, or tells why it cannot be taken. */
bool direct_is_ready(struct rma_flow *flow);
/* Registers the operation's local blocks, if that pays. */
void direct_lease(struct rma_op *op);
int direct_start(struct rma_op *op);
int direct_start_word(struct rma_op *op);
bool direct_work(struct rma_flow *flow);
bool direct_is_busy(const struct rma_flow *flow);
/* Once the rails have gone. */
void direct_destroy(struct rma_flow *flow);
void bounce_pools_destroy(struct shunt_worker *worker);

/* messages.c */

int messages_start(struct rma_op *op);
int messages_start_word(struct rma_op *op);
/* Drops the data that is still to come for a get. */
void messages_forget(struct rma_op *op);
/* The same for all copyable gets, as far as `copy` brings their data instead, or fails them. */
void messages_take_back(struct rma_flow *flow,
			int (*copy)(struct rma_op *op, struct rma_block *block));
void messages_destroy(struct rma_flow *flow);

/* mapping.c */

void mapping_destroy(struct rma_flow *flow);

/* serve.c */

bool serve_work(struct rma_flow *flow);
bool serve_is_busy(const struct rma_flow *flow);
void serve_destroy(struct rma_flow *flow);

#endif
