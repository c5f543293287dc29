// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What keeps long queues quick gives the answers that a search in order would. */
#include "limits/loads.h"
#include "transport/fixture.h"

/* The library has one of its own. */
#undef fail
#include "transport/worker.h"

#define MOST_WAITING 600
/* More than the matcher has shapes, or indexes, for. */
#define MASKS 24
#define TAG_BITS 0xffffu

/* A receive, or a message, that waits. */
struct waiting {
	struct shunt_peer *source;
	uint64_t tag, mask, number;
	uint64_t *word;
	struct shunt_request *request;
};

struct queue {
	size_t count;
	struct waiting each[MOST_WAITING];
};

struct model {
	/* End `a` receives, from `b` and from itself. */
	struct pair pair;
	struct shunt_peer *self;
	struct queue receives, messages;
	uint64_t seed, sent, masks[MASKS];
	bool has_had_all_indexes, has_had_shapeless;
};

static uint64_t draw(struct model *model, uint64_t below)
{
	return test_random(&model->seed) % below;
}

static struct waiting take_out(struct queue *queue, size_t at)
{
	struct waiting taken = queue->each[at];

	memmove(&queue->each[at], &queue->each[at + 1], (--queue->count - at) * sizeof(taken));
	return taken;
}

static bool takes(const struct waiting *receive, const struct waiting *message)
{
	return !((receive->tag ^ message->tag) & receive->mask) &&
	       (!receive->source || receive->source == message->source);
}

static void expect_match(struct model *model, struct waiting receive, struct waiting message)
{
	assert_ok(pair_wait(&model->pair, &receive.request, NULL));
	assert_int_equal(*receive.word, message.number);
	free(receive.word);
}

static void send_any(struct model *model)
{
	struct pair *pair = &model->pair;
	bool is_own = draw(model, 2);
	struct waiting message = { is_own ? model->self : pair->a.peer, draw(model, TAG_BITS),
				   .number = ++model->sent };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	if (model->receives.count && draw(model, 2))
		message.tag = model->receives.each[draw(model, model->receives.count)].tag;
	assert_ok(shunt_tag_send(is_own ? model->self : pair->b.peer, &message.number,
				 sizeof(uint64_t), message.tag, NULL, &message.request));
	assert_ok(pair_wait(pair, &message.request, NULL));
	for (size_t i = 0; i < model->receives.count; i++) {
		if (takes(&model->receives.each[i], &message)) {
			expect_match(model, take_out(&model->receives, i), message);
			return;
		}
	}
	model->messages.each[model->messages.count++] = message;
	while (end_stats(&pair->a).unexpected_messages < model->messages.count)
		pair_turn(pair, deadline);
}

static void post_any(struct model *model, unsigned int nr_masks)
{
	struct shunt_peer *sources[] = { SHUNT_ANY_PEER, model->self, model->pair.a.peer };
	struct waiting receive = { sources[draw(model, 3)], draw(model, TAG_BITS),
				   model->masks[draw(model, nr_masks)],
				   .word = new_array(1, sizeof(uint64_t)) };

	if (model->messages.count && draw(model, 2))
		receive.tag = model->messages.each[draw(model, model->messages.count)].tag;
	assert_ok(shunt_tag_recv(model->pair.a.worker, receive.source, receive.word,
				 sizeof(uint64_t), receive.tag, receive.mask, NULL,
				 &receive.request));
	for (size_t i = 0; i < model->messages.count; i++) {
		if (takes(&receive, &model->messages.each[i])) {
			expect_match(model, receive, take_out(&model->messages, i));
			return;
		}
	}
	model->receives.each[model->receives.count++] = receive;
}

static void cancel_any(struct model *model)
{
	struct waiting receive = take_out(&model->receives, draw(model, model->receives.count));

	assert_ok(shunt_cancel(receive.request));
	assert_result(shunt_test(&receive.request, NULL), -ECANCELED);
	free(receive.word);
}

/* Leans towards queues of this length, so that they grow long and then drain. */
static void run_phase(struct model *model, size_t length, unsigned int nr_masks)
{
	const struct matcher *matcher = &model->pair.a.worker->matcher;

	for (int step = 0; step < 4000; step++) {
		if (model->receives.count > length)
			cancel_any(model);
		else if (model->messages.count <= length && draw(model, 2))
			send_any(model);
		else
			post_any(model, nr_masks);
		model->has_had_all_indexes |= matcher->indexes.next_replaced > 0;
		model->has_had_shapeless |= !list_empty(&matcher->shapeless);
	}
}

static void long_queues_with_many_masks_match_as_a_simple_model_does(void **state)
{
	static struct model model = { .masks = { SHUNT_MASK_EXACT } };

	pair_open(&model.pair, NULL);
	model.self = end_dial(&model.pair.a, &model.pair.a.address);
	for (int i = 1; i < MASKS; i++)
		model.masks[i] = TAG_BITS & ~(1u << i % 16 | 1u << draw(&model, 16));
	for (size_t round = 0; round < test_count(3, 60); round++) {
		run_phase(&model, MOST_WAITING - 1, round % 3 ? MASKS : 3);
		run_phase(&model, 4, MASKS);
		assert_int_equal(model.pair.a.worker->matcher.indexes.count, 0);
	}
	assert_true(model.has_had_all_indexes && model.has_had_shapeless);
	run_phase(&model, MOST_WAITING - 1, 3);
	pair_close(&model.pair);
	while (model.receives.count)
		free(take_out(&model.receives, 0).word);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(long_queues_with_many_masks_match_as_a_simple_model_does),
	};

	return run_selected_tests(tests, argc, argv);
}
