// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The path through messages, which the target's worker carries out: sending parts, and answers. */
#include <stdlib.h>

#include "transport/rma/flow.h"

#define FRAGMENT_BYTES (32 * KIB)

/* A part that awaits its answer. */
struct part {
	/* NULL once it has been forgotten. */
	struct rma_op *op;
	/* Of a GET: the bytes that have yet to come. */
	struct rma_block block;
	/* enum wire_type */
	uint16_t type;
	bool wants_old;
};

struct rma_messages {
	uint32_t sent, answered;
	struct part parts[MAX_UNANSWERED_PARTS];
};

static int create_parts(struct rma_flow *flow)
{
	flow->messages = flow->messages ?: calloc(1, sizeof(*flow->messages));
	return flow->messages ? 0 : fail(-ENOMEM, "no memory for one-sided messages");
}

/* Room for a part, with its window filled in; or NULL. */
static void *reserve(struct rma_op *op, const struct shunt_remote *remote, uint64_t offset,
		     uint32_t length)
{
	struct rma_messages *messages = op->flow->messages;
	struct shunt_peer *peer = op->flow->peer;
	struct wire_part *part;

	/* Parts would keep the rail too full for the messages that wait. */
	if (messages->sent - messages->answered == MAX_UNANSWERED_PARTS ||
	    messages_are_queued(peer))
		return NULL;
	part = message_reserve(peer, length);
	if (part)
		*part = (struct wire_part){ .slot = remote->key.slot,
					    .secret = remote->key.secret,
					    .offset = offset };
	return part;
}

static void commit(struct part part, struct wire_part *message, uint32_t length)
{
	struct rma_flow *flow = part.op->flow;
	struct rma_messages *messages = flow->messages;

	message_commit(flow->peer, &message->header, part.type, length);
	/* So that a few cache lines serve while answers keep up. */
	if (messages->sent == messages->answered)
		messages->sent = messages->answered = 0;
	messages->parts[messages->sent++ % MAX_UNANSWERED_PARTS] = part;
	part.op->nr_parts++;
	part.op->has_sent_messages = true;
	flow->has_moved = true;
}

static int send_puts(struct rma_op *op)
{
	struct shunt_peer *peer = op->flow->peer;
	uint64_t most =
		min_u64(peer->rail.qp->max_message - sizeof(struct wire_part), FRAGMENT_BYTES);
	struct rma_block block;
	int result;

	while ((result = source_peek(op, &block)) > 0) {
		uint32_t length = min_u64(block.length, most);
		struct wire_part *put =
			reserve(op, op->remote, block.offset, sizeof(*put) + length);

		if (!put)
			return -EAGAIN;
		put->flags =
			op->has_sent_messages ? PART_CHAINED : PART_CHAINED | PART_STARTS_CHAIN;
		if (length <= COPY_INLINE_BYTES)
			copy_short(put + 1, block.local, length);
		else
			copy_to_other_core(&peer->tuner, put + 1, block.local, length);
		commit((struct part){ .op = op, .type = WIRE_PUT }, put, sizeof(*put) + length);
		source_consume(op, length);
	}
	return result;
}

static int send_gets(struct rma_op *op)
{
	struct rma_block *block = &op->block;

	while (rma_has_block(op)) {
		struct wire_get *get = reserve(op, op->remote, block->offset, sizeof(*get));
		struct part part = { .op = op, .block = *block, .type = WIRE_GET };
		uint32_t length = min_u64(block->length, MAX_GET_BYTES);

		if (!get)
			return -EAGAIN;
		get->length = length;
		part.block.length = length;
		commit(part, &get->part, sizeof(*get));
		block_advance(block, length);
	}
	return 0;
}

int messages_start(struct rma_op *op)
{
	return create_parts(op->flow) ?: op->kind == RMA_PUT ? send_puts(op) : send_gets(op);
}

int messages_start_word(struct rma_op *op)
{
	const struct rma_word *word = &op->word;
	int error = create_parts(op->flow);
	struct wire_word *message;

	if (error)
		return error;
	message = reserve(op, word->remote, word->offset, sizeof(*message));
	if (!message)
		return -EAGAIN;
	/* Only the head of the queue gets here with parts unanswered, so the chain is its own. */
	message->part.flags = (op->nr_parts ? PART_CHAINED : 0) | (word->old ? PART_WANTS_OLD : 0);
	message->part.action = word->action;
	message->operand = word->operand;
	message->compare = word->compare;
	commit((struct part){ .op = op, .type = WIRE_WORD, .wants_old = word->old }, &message->part,
	       sizeof(*message));
	return 0;
}

void messages_forget(struct rma_op *op)
{
	struct rma_messages *messages = op->flow->messages;

	if (!op->has_sent_messages)
		return;
	for (uint32_t i = messages->answered; i != messages->sent; i++) {
		struct part *part = &messages->parts[i % MAX_UNANSWERED_PARTS];

		if (part->op == op && part->type == WIRE_GET) {
			part->op = NULL;
			op->nr_parts--;
		}
	}
}

void messages_take_back(struct rma_flow *flow,
			int (*copy)(struct rma_op *op, struct rma_block *block))
{
	struct rma_messages *messages = flow->messages;

	for (uint32_t i = messages ? messages->answered : 0; messages && i != messages->sent; i++) {
		struct part *part = &messages->parts[i % MAX_UNANSWERED_PARTS];
		struct rma_op *op = part->op;
		int error;

		if (!op || !op->is_copyable || part->type != WIRE_GET)
			continue;
		error = op->result ?: copy(op, &part->block);
		if (error == -EXDEV)
			return;
		if (error)
			rma_set_error(op, error);
		part->op = NULL;
		rma_part_done(op);
	}
}

void messages_destroy(struct rma_flow *flow)
{
	free(flow->messages);
	flow->messages = NULL;
}

static struct part *oldest_part(struct shunt_peer *peer)
{
	struct rma_messages *messages = peer->rma ? peer->rma->messages : NULL;

	if (!messages || messages->sent == messages->answered)
		return NULL;
	return &messages->parts[messages->answered % MAX_UNANSWERED_PARTS];
}

static void retire(struct shunt_peer *peer, const struct part *part)
{
	peer->rma->messages->answered++;
	if (part->op)
		rma_part_done(part->op);
}

int rma_on_done(struct shunt_peer *peer, const struct arrival *arrival)
{
	for (uint64_t i = 0; i < arrival->fixed.count.count; i++) {
		const struct part *part = oldest_part(peer);

		if (!part || part->type == WIRE_GET || part->wants_old)
			return peer_violation(peer, "an answer to no put");
		retire(peer, part);
	}
	return 0;
}

static int explain(struct shunt_remote *remote, uint64_t outcome)
{
	switch (outcome) {
	case PART_STALE:
		remote->error = -ESTALE;
		return remote_report(remote);
	case PART_OUT_OF_RANGE:
		return fail(-ERANGE, "the target finds the range beyond its window, or misaligned");
	case PART_READ_ONLY:
		return fail(-EACCES, "the target's window is read-only");
	default:
		return fail(-EREMOTEIO, "the operation failed at the target, whose log says why");
	}
}

int rma_on_result(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_result *result = &arrival->fixed.result;
	const struct part *part = oldest_part(peer);
	struct rma_op *op;

	if (!part || (result->outcome == PART_DONE && !part->wants_old))
		return peer_violation(peer, "a result that nothing asked for");
	op = part->op;
	if (op && result->outcome == PART_DONE)
		*op->word.old = result->old;
	else if (op)
		rma_set_error(op, explain(part->type == WIRE_WORD ? op->word_remote : op->remote,
					  result->outcome));
	retire(peer, part);
	return 0;
}

int rma_on_data(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct part *part = oldest_part(peer);
	int error = 0;

	if (!part || part->type != WIRE_GET || !arrival->length ||
	    arrival->length > part->block.length)
		return peer_violation(peer, "bytes that no get asked for");
	if (part->op && !part->op->result)
		error = sink_write(part->op, part->block.local, arrival->payload, arrival->length);
	if (error == -EAGAIN)
		return error;
	if (error)
		rma_set_error(part->op, error);
	block_advance(&part->block, arrival->length);
	if (!part->block.length)
		retire(peer, part);
	return 0;
}
