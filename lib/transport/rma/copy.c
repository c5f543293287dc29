// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The path through the plug-in's `copy`, which is done when it returns. */
#include "transport/rendezvous.h"
#include "transport/rma/flow.h"

/* The most that the owner of a window with a gate has to wait for. */
#define CHUNK_BYTES (4 * MIB)

/* A device with no keys reads any address, so the gate is what stops us. */
static int run(struct shunt_remote *remote, struct shunt_copy *copy, uint64_t offset, void *local,
	       uint64_t length)
{
	struct shunt_peer *peer = remote->flow->peer;
	struct shunt_copy_piece piece = { local, length };
	bool is_keyed = peer_has_cap(peer, SHUNT_CAP_KEYED_COPY);
	int error = is_keyed ? 0 : remote_enter(remote);

	if (error)
		return error;
	copy->nr_pieces = 1;
	copy->pieces = &piece;
	copy->remote = remote->key.address + offset;
	copy->rkey = is_keyed ? remote_device_keys(remote)->rkey : 0;
	error = peer->rails[0].ops->copy(peer->rails[0].qp, copy);
	copy->pieces = NULL;
	if (!is_keyed)
		gate_leave(remote->gate);
	if (error == -EPERM && !is_keyed) {
		peer_note_refusal(peer);
		return -EXDEV;
	}
	return error == -EACCES ? remote_mark_stale(remote) : error;
}

static int put_blocks(struct rma_op *op)
{
	struct shunt_copy copy = { .opcode = SHUNT_COPY_WRITE };
	struct rma_block block;
	int result;

	while ((result = source_peek(op, &block)) > 0) {
		result = run(op->remote, &copy, block.offset, block.local, block.length);
		if (result)
			break;
		source_consume(op, block.length);
	}
	return result;
}

static int get_blocks(struct rma_op *op)
{
	struct shunt_copy copy = { .opcode = SHUNT_COPY_READ };
	struct rma_block *block = &op->block;
	char *scratch = NULL;
	int error = op->queue ? sink_scratch(op, &scratch) : 0;

	while (!error && rma_has_block(op)) {
		uint64_t length = min_u64(block->length, min_u64(CHUNK_BYTES, sink_limit(op)));

		error = run(op->remote, &copy, block->offset, scratch ?: block->local, length);
		if (!error && scratch)
			error = sink_write(op, block->local, scratch, length);
		if (!error)
			block_advance(block, length);
	}
	return error;
}

int copy_start(struct rma_op *op)
{
	return op->kind == RMA_PUT ? put_blocks(op) : get_blocks(op);
}

/* What the device lacks is a loop of compare-and-swap. */
static int change_word(const struct rma_word *word, uint64_t *old)
{
	struct shunt_copy copy = { .opcode = SHUNT_COPY_COMPARE_SWAP };
	int error;

	/* Signals mostly count up. */
	*old = word->action == WORD_STORE ? word->operand - 1 : 0;
	do {
		copy.compare = *old;
		copy.operand = *old;
		word_apply(&copy.operand, word->action, word->operand, 0);
		error = run(word->remote, &copy, word->offset, old, sizeof(*old));
	} while (!error && *old != copy.compare);
	return error;
}

int copy_start_word(struct rma_op *op)
{
	const struct rma_word *word = &op->word;
	struct shunt_copy copy = {
		.opcode = word->action == SHUNT_ATOMIC_ADD ? SHUNT_COPY_FETCH_ADD :
							     SHUNT_COPY_COMPARE_SWAP,
		.operand = word->operand,
		.compare = word->compare,
	};
	uint64_t old = 0;
	int error;

	if (word->action == SHUNT_ATOMIC_ADD || word->action == SHUNT_ATOMIC_COMPARE_SWAP)
		error = run(word->remote, &copy, word->offset, &old, sizeof(old));
	else
		error = change_word(word, &old);
	if (!error && word->old)
		*word->old = old;
	return error;
}

void copy_probe(struct shunt_remote *remote)
{
	char byte;

	if (!flow_has_cap(remote->flow, SHUNT_CAP_KEYED_COPY) && remote->key.length)
		run(remote, &(struct shunt_copy){ .opcode = SHUNT_COPY_READ }, 0, &byte, 1);
}
