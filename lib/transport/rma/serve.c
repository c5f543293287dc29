// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The target's side of the path through messages. Puts and words on host memory are done as they
 * come. Answers wait their turn, and look their window up again, so that none of them holds it.
 */
#include <stdlib.h>

#include "transport/observe.h"
#include "transport/rma/stage.h"
#include "transport/rma/window.h"

#define FRAGMENT_BYTES (32 * KIB)

struct answer {
	/* WIRE_DONE, WIRE_RESULT or WIRE_GOT. */
	uint8_t type;
	/* enum part_outcome */
	uint8_t outcome;
	/* Its GPU has yet to be asked. */
	bool needs_slot;
	uint16_t action;
	uint32_t slot;
	uint64_t secret, offset;
	/* The parts of a DONE, the bytes that are left of a GOT, or a RESULT's old value. */
	uint64_t value;
	uint64_t operand, compare;
	/* The GPU copy that it waits for, and the slot that this fills, if any. */
	struct gpu_queue *queue;
	uint64_t ticket;
	char *staged;
};

struct rma_serve {
	/* Those before `launched` need no slot, or have one. */
	uint32_t first, launched, end;
	bool chain_has_failed;
	struct rma_stage stage;
	struct answer answers[MAX_UNANSWERED_PARTS];
};

static struct answer *answer_at(struct rma_serve *serve, uint32_t number)
{
	return &serve->answers[number % MAX_UNANSWERED_PARTS];
}

/* Makes sure of room for one more answer. */
static int get_serve(struct shunt_peer *peer, struct rma_serve **found)
{
	struct rma_flow *flow = flow_get(peer);

	if (flow && !flow->serve)
		flow->serve = calloc(1, sizeof(*flow->serve));
	if (!flow || !flow->serve)
		return peer_end(peer,
				fail(-ENOMEM, "no memory to answer its one-sided operations"));
	if (flow->serve->end - flow->serve->first == MAX_UNANSWERED_PARTS)
		return peer_violation(peer, "too many one-sided operations at once");
	*found = flow->serve;
	return 0;
}

static bool is_plain_done(const struct answer *answer)
{
	return answer->type == WIRE_DONE && !answer->outcome && !answer->queue &&
	       !answer->needs_slot;
}

static int add_answer(struct shunt_peer *peer, const struct wire_part *part, enum op_kind kind,
		      uint64_t length, const struct answer *answer)
{
	struct rma_serve *serve = peer->rma->serve;
	struct answer *last = answer_at(serve, serve->end - 1);

	if (part->flags & PART_CHAINED)
		serve->chain_has_failed = answer->outcome;
	if (serve->first != serve->end && is_plain_done(last) && is_plain_done(answer))
		last->value++;
	else
		*answer_at(serve, serve->end++) = *answer;
	if (!answer->outcome)
		observe_done(peer, kind, SHUNT_PROTOCOL_STREAM, length, answer->offset);
	peer->rx_one_sided++;
	peer_schedule(peer);
	return 0;
}

/* The window that the part may use. Otherwise NULL, and the answer says why. */
static struct shunt_window *admit(struct shunt_peer *peer, const struct wire_part *part,
				  uint64_t length, struct answer *answer)
{
	struct shunt_window *window = window_find(peer->worker, part->slot, part->secret);

	if ((part->flags & (PART_CHAINED | PART_STARTS_CHAIN)) == PART_CHAINED &&
	    peer->rma->serve->chain_has_failed)
		answer->outcome = PART_FAILED;
	else if (!window)
		answer->outcome = PART_STALE;
	else if (!range_within(part->offset, length, window->key.length) ||
		 (part->header.type == WIRE_WORD && (window->key.address + part->offset) % length))
		answer->outcome = PART_OUT_OF_RANGE;
	else if (part->header.type != WIRE_GET && window->key.flags & KEY_READ_ONLY)
		answer->outcome = PART_READ_ONLY;
	answer->slot = part->slot;
	answer->secret = part->secret;
	answer->offset = part->offset;
	return answer->outcome ? NULL : window;
}

static void fail_on_gpu(struct answer *answer)
{
	log_warn("a peer's one-sided operation has failed: %s", shunt_last_error());
	answer->outcome = PART_FAILED;
}

/* Returns false if there is no room yet. */
static bool upload(struct shunt_window *window, const void *from, uint64_t length,
		   struct answer *answer)
{
	int error = gpu_queue_upload(window->queue, window->address + answer->offset, from, length,
				     &window->ticket);

	if (error == -EAGAIN) {
		window->worker->must_poll = true;
	} else if (error) {
		fail_on_gpu(answer);
	} else {
		answer->queue = window->queue;
		answer->ticket = window->ticket;
	}
	return error != -EAGAIN;
}

int rma_on_put(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_part *put = &arrival->fixed.part;
	struct answer answer = { .type = WIRE_DONE, .value = 1 };
	struct shunt_window *window;
	struct rma_serve *serve;
	int error = get_serve(peer, &serve);

	if (error)
		return error;
	window = admit(peer, put, arrival->length, &answer);
	if (window && !window->queue)
		window_copy(window->address + put->offset, arrival->payload, arrival->length);
	else if (window && !upload(window, arrival->payload, arrival->length, &answer))
		return -EAGAIN;
	return add_answer(peer, put, OP_SERVED_PUT, arrival->length, &answer);
}

int rma_on_get(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_get *get = &arrival->fixed.get;
	struct answer answer = { .type = WIRE_GOT, .value = get->length };
	struct shunt_window *window;
	struct rma_serve *serve;
	int error = get_serve(peer, &serve);

	if (error)
		return error;
	if (!get->length || get->length > MAX_GET_BYTES)
		return peer_violation(peer, "a get that is empty or too long");
	window = admit(peer, &get->part, get->length, &answer);
	answer.needs_slot = window && window->queue;
	return add_answer(peer, &get->part, OP_SERVED_GET, get->length, &answer);
}

int rma_on_word(struct shunt_peer *peer, const struct arrival *arrival)
{
	const struct wire_word *word = &arrival->fixed.word;
	bool wants_old = word->part.flags & PART_WANTS_OLD;
	struct answer answer = {
		.type = wants_old ? WIRE_RESULT : WIRE_DONE,
		.action = word->part.action,
		.value = 1,
		.operand = word->operand,
		.compare = word->compare,
	};
	struct shunt_window *window;
	struct rma_serve *serve;
	int error = get_serve(peer, &serve);

	if (error)
		return error;
	if (answer.action > WORD_STORE)
		return peer_violation(peer, "an unknown atomic");
	window = admit(peer, &word->part, sizeof(uint64_t), &answer);
	if (window && !window->queue) {
		uint64_t old = word_apply((uint64_t *)(window->address + answer.offset),
					  answer.action, answer.operand, answer.compare);

		answer.value = wants_old ? old : 1;
		peer->worker->has_news = true;
	} else if (window && answer.action == WORD_STORE) {
		if (!upload(window, &answer.operand, sizeof(uint64_t), &answer))
			return -EAGAIN;
	} else {
		answer.needs_slot = window;
	}
	return add_answer(peer, &word->part, OP_SERVED_WORD, sizeof(uint64_t), &answer);
}

static int ask_gpu(struct shunt_window *window, const struct answer *answer, char *slot)
{
	struct gpu_atomic atomic = { (uint64_t *)(window->address + answer->offset),
				     (uint64_t *)slot, answer->operand, answer->compare,
				     answer->action };

	if (answer->type == WIRE_GOT)
		return gpu_queue_download(window->queue, slot, window->address + answer->offset,
					  answer->value, &window->ticket);
	return gpu_queue_atomic(window->queue, &atomic, &window->ticket);
}

/* Returns false if there is no slot yet. */
static bool launch(struct shunt_worker *worker, struct rma_stage *stage, struct answer *answer)
{
	struct shunt_window *window = window_find(worker, answer->slot, answer->secret);
	char *slot;
	int error;

	if (!window) {
		answer->outcome = PART_STALE;
		return true;
	}
	error = stage_next(stage, window->queue, &slot);
	if (error == -EAGAIN)
		return false;
	if (error || ask_gpu(window, answer, slot)) {
		fail_on_gpu(answer);
		return true;
	}
	stage->taken++;
	answer->staged = slot;
	answer->queue = window->queue;
	answer->ticket = window->ticket;
	return true;
}

static void launch_ahead(struct shunt_worker *worker, struct rma_serve *serve)
{
	for (; serve->launched != serve->end; serve->launched++) {
		struct answer *answer = answer_at(serve, serve->launched);

		if (answer->needs_slot && !launch(worker, &serve->stage, answer))
			break;
	}
}

/* Returns whether all has gone, or the get has failed. */
static bool send_bytes(struct shunt_peer *peer, struct answer *answer)
{
	struct shunt_window *window = window_find(peer->worker, answer->slot, answer->secret);
	uint64_t most =
		min_u64(peer->rail.qp->max_message - sizeof(struct wire_header), FRAGMENT_BYTES);

	if (!window && !answer->staged) {
		answer->outcome = PART_STALE;
		return true;
	}
	while (answer->value && !messages_are_queued(peer)) {
		const char *from = answer->staged ?: window->address + answer->offset;
		uint32_t length = min_u64(answer->value, most);
		struct wire_header *got = message_reserve(peer, sizeof(*got) + length);

		if (!got)
			break;
		if (length <= COPY_INLINE_BYTES)
			window_copy(got + 1, from, length);
		else
			copy_to_other_core(&peer->tuner, got + 1, from, length);
		message_commit(peer, got, WIRE_GOT, sizeof(*got) + length);
		answer->value -= length;
		answer->offset += length;
		if (answer->staged)
			answer->staged += length;
	}
	return !answer->value;
}

static bool has_landed(struct shunt_worker *worker, struct answer *answer)
{
	int result = answer->queue ? gpu_queue_test(answer->queue, answer->ticket) : 0;

	if (result == -EINPROGRESS)
		worker->must_poll = true;
	else if (result && !answer->outcome)
		fail_on_gpu(answer);
	return result != -EINPROGRESS;
}

/* Returns whether it has gone. */
static bool send_answer(struct shunt_peer *peer, struct answer *answer)
{
	union wire_message message;

	if (!has_landed(peer->worker, answer) ||
	    (answer->type == WIRE_GOT && !answer->outcome && !send_bytes(peer, answer)))
		return false;
	if (answer->outcome)
		message.result =
			(struct wire_result){ { .type = WIRE_RESULT }, answer->outcome, 0 };
	else if (answer->type == WIRE_DONE)
		message.count = (struct wire_count){ { .type = WIRE_DONE }, answer->value };
	else if (answer->type == WIRE_RESULT)
		message.result = (struct wire_result){
			{ .type = WIRE_RESULT },
			PART_DONE,
			answer->staged ? *(uint64_t *)answer->staged : answer->value,
		};
	else
		return true;
	message_send(peer, &message);
	return true;
}

bool serve_work(struct rma_flow *flow)
{
	struct rma_serve *serve = flow->serve;
	struct shunt_peer *peer = flow->peer;
	uint32_t sequence = peer->tx_sequence;

	while (serve && serve->first != serve->end && !peer->ending) {
		struct answer *answer = answer_at(serve, serve->first);

		launch_ahead(peer->worker, serve);
		if (!send_answer(peer, answer))
			break;
		serve->stage.freed += answer->staged != NULL;
		/* So that a few cache lines serve while answers keep up. */
		if (++serve->first == serve->end)
			serve->first = serve->launched = serve->end = 0;
	}
	return sequence != peer->tx_sequence;
}

bool serve_is_busy(const struct rma_flow *flow)
{
	return flow->serve && flow->serve->first != flow->serve->end;
}

void serve_destroy(struct rma_flow *flow)
{
	struct rma_serve *serve = flow->serve;

	if (!serve)
		return;
	/* An upload starts only once it is tested. */
	for (uint32_t i = serve->first; i != serve->end; i++)
		has_landed(flow->peer->worker, answer_at(serve, i));
	stage_destroy(&serve->stage);
	free(serve);
	flow->serve = NULL;
}
