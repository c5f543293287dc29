/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Requests: their states, their pool, and their completion. */
#ifndef TRANSPORT_REQUEST_H
#define TRANSPORT_REQUEST_H

#include <shunt/shunt.h>

#include "memory/gpu_queue.h"
#include "transport/registration.h"
#include "transport/wire.h"
#include "util/hash.h"

/* Each state names the list that holds the request. */
enum request_state {
	REQUEST_FREE,
	REQUEST_DONE,
	/* worker->landing: it has its result, and waits for its last GPU copy. */
	REQUEST_LANDING,

	/* peer->queued or peer->am.queued: not on the wire yet. */
	SEND_QUEUED,
	/* peer->waiting: for the receiver's next word. */
	SEND_ANNOUNCED,
	SEND_FINISHING,
	/* worker->deferred: matched, and waits for the user's GPU work. */
	SEND_FENCED,
	/* peer->streaming, peer->staging and peer->helping. */
	SEND_STREAMING,
	SEND_STAGING,
	SEND_HELPING,

	/* In the matcher. */
	RECV_POSTED,
	RECV_INDEXED,
	/* worker->deferred: matched, and waits for the user's GPU work or for room on the GPU. */
	RECV_DEFERRED,
	/* peer->waiting: for READY, and for PIECE. */
	RECV_ASKED,
	RECV_PIECES,
	/* peer->inflow: for DATA. */
	RECV_STREAMING,
	/* peer->copying: out of a mapping; then peer->sharing, for the sender's last chunk. */
	RECV_COPYING,
	RECV_SHARING,
	/* peer->unread: for its turn; then peer->reading, for the device. */
	RECV_UNREAD,
	RECV_READING,

	/* On no list: it stands for transfer.op. */
	REQUEST_ONE_SIDED,
	/* On a list of flushes: for the one-sided operations up to number `order`. */
	REQUEST_FLUSH,
};

/* What a request holds beyond its buffer. All zero while it is free or done. */
struct transfer {
	struct gpu_fence *fence;
	struct gpu_queue *queue;
	/* Of its last copy on that queue. */
	uint64_t ticket;
	struct memory_place place;
	/* An eager message that a receive cannot take yet. */
	struct unexpected *held;
	/* Set if, and only if, it is an active message. */
	struct am_extra *am;
	/* Ours on a send, and the sender's on a receive; send_id is 0 until there is one. */
	struct wire_offer offer;
	uint64_t recv_id;
	/* The bytes before `front` have moved, and so have those from `back` on. */
	uint64_t front, back;
	/* The buffer's registration or region, and the peer's buffer as mapped here. */
	struct lease lease;
	struct export *export;
	struct import *import;
	char *mapped;
	struct shunt_read read;
	struct rma_op *op;
	/* A copy that both ends share, and on a send the mapping that holds its claim. */
	struct claim *claim;
	struct import *board;
	uint32_t claim_ticket;
	/* A send, or a read, has asked to be cancelled. */
	bool withdrawn;
	/* A receive has copied out of a mapping. */
	bool read_senders_memory;
	bool between_gpus;
	/* SHUNT_OP_WHOLE_WORDS */
	bool whole_words;
};

struct shunt_request {
	struct hash_node node;
	struct shunt_peer *peer;
	uint64_t tag, mask;
	char *buffer;
	/* The buffer's until it is matched, and then the bytes to move. */
	uint64_t length;
	uint64_t sent_length;
	struct shunt_worker *worker;
	/* Tells whether `peer` still is the one that it was. */
	uint32_t peer_serial;
	int32_t result;
	uint8_t state;
	uint8_t protocol;
	bool is_send;
	/* It has a fence, a GPU buffer or a flag, so the CPU may not simply copy. */
	bool is_special;
	/* From observe_posted(): an enum op_kind, and the coarse clock. */
	uint8_t observed_as;
	uint64_t posted_at;
	/* Its place in the pool, and how often that has had an id. */
	uint32_t index, uses;
	/* A thread is in shunt_wait() for it. */
	bool is_awaited;
	/* Of an indexed receive: its shape or RECV_SHAPES, its age, and its source's list. */
	uint8_t shape;
	uint64_t order;
	struct list_head in_source;
	/* Why it failed, from malloc(); NULL if it did not. */
	char *why;
	struct transfer transfer;
};

#define CHUNK_REQUESTS 128

struct request_pool {
	/* Chained by node.list.next. */
	struct list_head *free;
	struct shunt_request **chunks;
	uint32_t nr_chunks;
};

int request_pool_grow(struct request_pool *pool, struct shunt_worker *worker);
void request_pool_destroy(struct request_pool *pool);

/* The pool is not empty. */
static __force_inline struct shunt_request *request_pop(struct request_pool *pool)
{
	struct list_head *first = pool->free;

	pool->free = first->next;
	return container_of(first, struct shunt_request, node.list);
}

static __force_inline void request_push(struct request_pool *pool, struct shunt_request *request)
{
	request->state = REQUEST_FREE;
	request->node.list.next = pool->free;
	pool->free = &request->node.list;
}

/* What an operation's attributes and buffer come to. */
struct operation {
	struct memory_place place;
	void *after;
	uint32_t flags;
};

/* `own_flags` are those that only this kind of operation takes. */
int operation_check_with(struct shunt_worker *worker, const void *buffer, size_t length,
			 const struct shunt_op_attr *given, uint32_t own_flags,
			 struct operation *operation);

static inline int operation_check(struct shunt_worker *worker, const void *buffer, size_t length,
				  const struct shunt_op_attr *given, struct operation *operation)
{
	return operation_check_with(worker, buffer, length, given, 0, operation);
}

static inline bool operation_is_special(const struct operation *operation)
{
	return memory_on_gpu(&operation->place) || operation->flags & ~SHUNT_OP_HOST_MEMORY;
}

/* Whether the CPU may copy the buffer at once, as far as that can be told for next to nothing. */
static __force_inline bool operation_is_plain(const void *buffer, const struct shunt_op_attr *attr)
{
	if (unlikely(attr))
		return attr->flags == SHUNT_OP_HOST_MEMORY && attr->size == sizeof(*attr) && buffer;
	return likely(buffer) && !memory_may_be_gpu(buffer);
}

/* A request on no list, with its fence and GPU queue. */
int request_create(struct shunt_worker *worker, const struct operation *operation,
		   struct shunt_request **created);

/* A name for the wire, which stops working when the request completes. Never 0. */
uint64_t request_new_id(struct shunt_request *request);
/* NULL if the id is stale, or not that of such a transfer with this peer. */
struct shunt_request *request_by_id(struct shunt_peer *peer, uint64_t id, bool is_send);

static inline void request_move(struct shunt_request *request, enum request_state state,
				struct list_head *list)
{
	request->state = state;
	list_move_tail(&request->node.list, list);
}

/* Makes `error`, and the thread's error text, its result, unless it has failed already. */
void request_set_error(struct shunt_request *request, int error);
void request_clear_error(struct shunt_request *request);

/* Completes it, and releases its transfer. It is on a list, or on none but initialised. */
void request_complete(struct shunt_request *request);

/* Both of these. */
void request_fail(struct shunt_request *request, int error);

/* 0 once the user's GPU work is done, -EINPROGRESS before, or an error. */
int request_test_fence(struct shunt_request *request);

/*
 * snapshot.c calls this on a copy of another process's request, whose fields may be torn. It may
 * follow the pointers to the request's peer and worker, and no other.
 */
const char *request_waits_for(const struct shunt_request *request);

/* Fails with -ETIMEDOUT, and says what the request waits for. */
int request_timed_out(const struct shunt_request *request, int timeout_ms);

/* Moves a failed request's reason to the thread's error text, and clears its result. */
void request_report(struct shunt_request *request);

#endif
