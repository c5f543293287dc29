// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The path through the plug-in's `copy`, which is done when it returns.
 *
 * A target that is making progress answers a get several times sooner than the system can read its
 * private memory. So such a get goes as messages, and is copied only if the target is silent.
 */
#include "transport/rendezvous.h"
#include "transport/rma/flow.h"

/* The most that the owner of a window with a gate has to wait for. */
#define CHUNK_BYTES (4 * MIB)
#define SILENT_AFTER_NS (20 * NS_PER_US)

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
	error = peer->rail.ops->copy(peer->rail.qp, copy);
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

/* A program whose gets all end at once makes no progress, so the rail is looked at too. */
static bool is_silent(const struct rma_flow *flow)
{
	const struct rail *rail = &flow->peer->rail;
	uint32_t length;

	return flow->is_silent && flow->silent_sequence == flow->peer->rx_sequence &&
	       !rail->ops->peek(rail->qp, &length);
}

bool copy_can_wait(const struct rma_op *op)
{
	return op->kind == RMA_GET && !op->queue && !flow_has_cap(op->flow, SHUNT_CAP_KEYED_COPY) &&
	       !is_silent(op->flow);
}

static int get_block(struct rma_op *op, struct rma_block *block)
{
	int error = run(op->remote, &(struct shunt_copy){ .opcode = SHUNT_COPY_READ },
			block->offset, block->local, block->length);

	if (!error)
		op->protocol = SHUNT_PROTOCOL_DIRECT;
	return error;
}

bool copy_work(struct rma_flow *flow)
{
	struct shunt_peer *peer = flow->peer;
	uint64_t now;

	if (!flow->nr_copyable || peer->refuses_reads || is_silent(flow))
		return false;
	peer->worker->must_poll = true;
	now = clock_ns();
	if (!flow->silent_since || flow->silent_sequence != peer->rx_sequence) {
		flow->silent_since = now;
		flow->silent_sequence = peer->rx_sequence;
	}
	flow->is_silent = now - flow->silent_since >= SILENT_AFTER_NS;
	if (flow->is_silent)
		messages_take_back(flow, get_block);
	return flow->is_silent;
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
