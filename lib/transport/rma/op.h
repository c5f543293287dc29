/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * One-sided operations, as their initiator sees them.
 *
 * An operation moves any number of blocks, and then may change one word. It waits in its peer's
 * queue for its turn, is cut into parts that each take a path, and completes after its last part
 * and its last GPU copy. Fences, flushes, cancels and the peer's end treat all classes alike.
 */
#ifndef TRANSPORT_RMA_OP_H
#define TRANSPORT_RMA_OP_H

#include "transport/request.h"
#include "transport/rma/remote.h"
#include "transport/rma/word.h"

/* Its owner has checked that it lies in the window. */
struct rma_block {
	char *local;
	uint64_t offset, length;
};

struct rma_word {
	/* NULL if there is no word, or if it has been started. */
	struct shunt_remote *remote;
	uint64_t offset, operand, compare;
	uint64_t *old;
	/* enum shunt_atomic_op, or WORD_STORE. */
	uint32_t action;
};

struct rma_op;

struct rma_class {
	/* NULL if `block` is the only one. Otherwise gives the next, or false after the last. */
	bool (*next_block)(struct rma_op *op, struct rma_block *block);
	/*
	 * May be NULL. Called in place of any next_block() if both sides are GPU memory and the
	 * window is mapped: puts all the copies on `op->queue`, and sets `op->ticket`. Returns 0,
	 * an error, -EAGAIN to be called again, or -ENOTSUP to have them made one by one.
	 */
	int (*copy_on_gpu)(struct rma_op *op, const struct remote_view *view);
	/* The operation has ended, with `op->result`, and its memory is its owner's again. */
	void (*release)(struct rma_op *op);
};

enum rma_state {
	/* flow->queued; only the first may have started. */
	RMA_QUEUED,
	/* On no list: it waits for its parts. */
	RMA_STARTED,
	/* flow->landing: it waits for its ticket. */
	RMA_LANDING,
	/* flow->signals: its blocks have landed, and its word is next. */
	RMA_SIGNALLING,
	/* It has ended inside rma_post(). */
	RMA_ENDED,
};

struct rma_op {
	/* The owner zeroes the struct, and sets these. */
	const struct rma_class *class;
	struct shunt_remote *remote;
	enum rma_kind kind;
	/* What is left of the current block. With next_block() it may start empty. */
	struct rma_block block;
	/* The bytes of all blocks, and a range of one kind of memory that holds them. */
	uint64_t length;
	char *span;
	uint64_t span_length;
	struct rma_word word;

	/* rma_post() sets the rest; only a fence, which has no remote, comes with its flow. */
	struct memory_place place;
	/* NULL unless the local blocks are on a GPU. */
	struct gpu_queue *queue;
	uint64_t ticket;
	int32_t result;
	/* enum rma_state; and of its blocks, enum rma_path and enum shunt_protocol. */
	uint8_t state, path, protocol;
	bool is_posting, has_begun, has_taken_all, has_issued_blocks;
	bool has_changed_path, has_sent_messages;
	/* It counts in flow->nr_unordered, and in flow->nr_copyable. */
	bool is_unordered, is_copyable;
	uint32_t nr_parts;
	/* Counts the worker's operations. */
	uint64_t number;
	struct rma_flow *flow;
	struct list_head node, in_flow, in_worker;
	struct shunt_request *request;
	/* For shunt_stat and the trace, once it has outlasted rma_post(). */
	struct op_note *note;
	/* The word's remote, which the operation holds to its end. */
	struct shunt_remote *word_remote;
	struct gpu_fence *fence;
	struct lease lease;
	/* Entered until the ticket is done: that of the blocks, and that of the word. */
	struct gate *gates[2];
	/* Why it failed, from malloc(). */
	char *why;
};

/* Fails if the handle is NULL or inherited, if its peer has gone, or if it is known to be stale. */
int rma_check_remote(struct shunt_remote *remote);
/* Fails with -ERANGE or -EACCES. */
int rma_check_range(const struct shunt_remote *remote, enum rma_kind kind, uint64_t offset,
		    uint64_t length);
/* Checks a signal that follows a put to `remote`, and makes a word of it. */
int rma_check_signal(struct shunt_remote *remote, const struct shunt_signal *given,
		     struct rma_word *word);

/*
 * Starts an operation, under the worker's guard and after rma_check_remote(). `operation` comes
 * from operation_check() on the span, and `handle` is as in shunt_put(). Whatever the result,
 * release() is called once: before this returns, unless the operation is still pending.
 */
int rma_post(struct rma_op *op, const struct operation *operation, struct shunt_request **handle);

/* For the paths. */

/* Makes `error`, and the thread's error text, its result, unless it has failed already. */
void rma_set_error(struct rma_op *op, int error);
/* One of its parts has ended. This may complete it. */
void rma_part_done(struct rma_op *op);
/* Makes sure that `op->block` is not empty, or returns false. */
bool rma_has_block(struct rma_op *op);

static inline void block_advance(struct rma_block *block, uint64_t length)
{
	block->local += length;
	block->offset += length;
	block->length -= length;
}

#endif
