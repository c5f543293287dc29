// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Which receive gets which message: tags, masks, sources, order, probes and truncation. */
#include "transport/fixture.h"

#define GUARD 0xa5

static struct shunt_request *post(struct end *end, struct shunt_peer *from, uint64_t *word,
				  uint64_t tag, uint64_t mask)
{
	struct shunt_request *request;

	assert_ok(
		shunt_tag_recv(end->worker, from, word, sizeof(*word), tag, mask, NULL, &request));
	return request;
}

static void send_word(struct end *end, uint64_t word, uint64_t tag)
{
	assert_ok(finish(start_send(end, &word, sizeof(word), tag)));
}

static void status_describes_the_message(void **state)
{
	struct pair *pair = *state;
	struct shunt_status status;
	uint64_t word = 0;
	struct shunt_request *request = post(&pair->b, SHUNT_ANY_PEER, &word, 0, SHUNT_MASK_ANY);

	assert_result(shunt_test(&request, &status), -EINPROGRESS);
	send_word(&pair->a, 42, UINT64_MAX - 1);
	assert_ok(pair_wait(pair, &request, &status));
	assert_null(request);
	assert_int_equal(word, 42);
	assert_ptr_equal(status.peer, pair->b.peer);
	assert_int_equal(status.tag, UINT64_MAX - 1);
	assert_int_equal(status.length, sizeof(word));
	assert_int_equal(status.sent_length, sizeof(word));
	assert_int_equal(status.protocol, SHUNT_PROTOCOL_EAGER);
}

static void oldest_receive_of_any_kind_wins(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *requests[4];
	uint64_t words[4];

	for (int first = 0; first < 4; first++) {
		for (int i = 0; i < 4; i++) {
			int kind = (first + i) % 4;

			requests[i] = post(&pair->b, kind & 1 ? pair->b.peer : SHUNT_ANY_PEER,
					   &words[i], 0x17, kind & 2 ? 0xf : SHUNT_MASK_EXACT);
		}
		for (int i = 0; i < 4; i++)
			send_word(&pair->a, i, 0x17);
		for (int i = 0; i < 4; i++) {
			assert_ok(pair_wait(pair, &requests[i], NULL));
			assert_int_equal(words[i], i);
		}
	}
}

static void receive_takes_only_its_source(void **state)
{
	struct pair *pair = *state;
	struct end self = pair->b;
	uint64_t from_a = 0, from_self = 0, seven = 7;
	struct shunt_request *recv_a = post(&pair->b, pair->b.peer, &from_a, 1, SHUNT_MASK_ANY);
	struct shunt_request *recv_self, *send;

	self.peer = end_dial(&self, &self.address);
	send = start_send(&self, &seven, sizeof(seven), 1);
	assert_ok(pair_wait(pair, &send, NULL));
	pair_settle(pair);
	assert_result(shunt_test(&recv_a, NULL), -EINPROGRESS);
	send_word(&pair->a, 8, 1);
	recv_self = post(&self, self.peer, &from_self, 1, SHUNT_MASK_EXACT);
	assert_ok(pair_wait(pair, &recv_a, NULL));
	assert_ok(pair_wait(pair, &recv_self, NULL));
	assert_int_equal(from_a, 8);
	assert_int_equal(from_self, 7);
}

static void probe_shows_a_message_and_leaves_it(void **state)
{
	static char message[LONG_BYTES];
	struct pair *pair = *state;
	struct shunt_worker *worker = pair->b.worker;
	struct shunt_request *send, *recv;
	struct shunt_status status;

	assert_result(shunt_tag_probe(worker, SHUNT_ANY_PEER, 0, SHUNT_MASK_ANY, &status), 0);
	send = start_send(&pair->a, message, sizeof(message), 0x120);
	send_word(&pair->a, 1, 0x121);
	pair_settle(pair);
	assert_result(shunt_tag_probe(worker, pair->b.peer, 0x122, SHUNT_MASK_EXACT, &status), 0);
	for (int i = 0; i < 2; i++) {
		assert_result(shunt_tag_probe(worker, SHUNT_ANY_PEER, 0x100, 0xf00, &status), 1);
		assert_ptr_equal(status.peer, pair->b.peer);
		assert_int_equal(status.tag, 0x120);
		assert_int_equal(status.length, sizeof(message));
	}
	recv = start_recv(&pair->b, NULL, 0, 0x120);
	assert_result(pair_wait(pair, &recv, NULL), -EMSGSIZE);
	assert_ok(pair_wait(pair, &send, NULL));
	assert_result(shunt_tag_probe(worker, SHUNT_ANY_PEER, 0x100, 0xf00, &status), 1);
	assert_int_equal(status.tag, 0x121);
}

static void check_truncation(struct pair *pair, size_t length, bool shared, bool expected)
{
	size_t room = length / 2;
	char *from = buffer_new(&pair->a, length, shared),
	     *to = buffer_new(&pair->b, length, shared);
	struct shunt_request *send, *recv = NULL;
	struct shunt_status status;

	pattern_fill(from, length, 3);
	memset(to, GUARD, length);
	if (expected)
		recv = start_recv(&pair->b, to, room, 3);
	send = start_send(&pair->a, from, length, 3);
	pair_settle(pair);
	recv = recv ?: start_recv(&pair->b, to, room, 3);
	assert_result(pair_wait(pair, &recv, &status), -EMSGSIZE);
	assert_error_names("but the buffer only");
	assert_int_equal(status.length, room);
	assert_int_equal(status.sent_length, length);
	assert_true(pattern_matches(to, room, 3));
	assert_true(bytes_all_equal(to + room, length - room, GUARD));
	assert_ok(pair_wait(pair, &send, NULL));
	buffer_free(&pair->a, from, shared);
	buffer_free(&pair->b, to, shared);
}

static void truncation_fills_the_buffer_and_is_reported(void **state)
{
	const size_t lengths[] = { 1, 9, 1000, EAGER_BYTES + 1,
				   test_briefly(LONG_BYTES, TEST_MIB / 2) };

	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++)
		for (int variant = 0; variant < 4; variant++)
			check_truncation(*state, lengths[i], variant & 1, variant & 2);
}

#define MODEL_OPERATIONS 400

/* A send or a receive, and what the plainest reading of the rules matches it with. */
struct modelled {
	bool is_send;
	int partner;
	uint64_t tag, mask;
	size_t length;
	char *buffer;
	struct shunt_request *request;
};

static void model_match(struct modelled *operations, int newest)
{
	struct modelled *new = &operations[newest];

	new->partner = -1;
	for (int i = 0; i < newest && new->partner < 0; i++) {
		struct modelled *old = &operations[i];
		uint64_t mask = new->is_send ? old->mask : new->mask;

		if (old->partner < 0 && old->is_send != new->is_send &&
		    !((old->tag ^ new->tag) & mask)) {
			old->partner = newest;
			new->partner = i;
		}
	}
}

static void model_post(struct pair *pair, struct modelled *operation, int number, uint64_t *seed)
{
	static const size_t lengths[] = { 0, 8, 33, 2000, EAGER_BYTES + 1, 70000 };
	static const uint64_t masks[] = { SHUNT_MASK_EXACT, SHUNT_MASK_EXACT, 0x6, SHUNT_MASK_ANY };

	operation->is_send = test_random(seed) & 1;
	operation->tag = test_random(seed) % 8;
	operation->mask = masks[test_random(seed) % 4];
	operation->length = operation->is_send ? lengths[test_random(seed) % 6] : 70000;
	operation->buffer = buffer_new(&pair->a, operation->length, false);
	if (operation->is_send) {
		pattern_fill(operation->buffer, operation->length, number);
		operation->request =
			start_send(&pair->a, operation->buffer, operation->length, operation->tag);
	} else {
		assert_ok(shunt_tag_recv(pair->b.worker,
					 test_random(seed) & 1 ? pair->b.peer : SHUNT_ANY_PEER,
					 operation->buffer, operation->length, operation->tag,
					 operation->mask, NULL, &operation->request));
	}
}

static void model_check(struct pair *pair, struct modelled *operations, struct modelled *operation)
{
	struct shunt_status status;

	if (operation->partner < 0) {
		/* Only an eager send has completed with no partner. */
		int expected =
			operation->is_send && operation->length <= EAGER_BYTES ? 0 : -ECANCELED;

		assert_ok(shunt_cancel(operation->request));
		assert_result(pair_wait(pair, &operation->request, NULL), expected);
		return;
	}
	assert_ok(pair_wait(pair, &operation->request, &status));
	if (operation->is_send)
		return;
	assert_int_equal(status.tag, operations[operation->partner].tag);
	assert_int_equal(status.length, operations[operation->partner].length);
	assert_true(pattern_matches(operation->buffer, status.length, operation->partner));
}

/* With one source, the pairs do not depend on when messages arrive. */
static void random_operations_match_as_a_simple_model_does(void **state)
{
	static struct modelled operations[MODEL_OPERATIONS];
	int count = (int)test_briefly(MODEL_OPERATIONS, 60);

	for (uint64_t round = 0; round < test_count(20, 1000); round++) {
		uint64_t seed = round << 32;
		struct pair pair;

		pair_open(&pair, NULL);
		for (int i = 0; i < count; i++) {
			model_post(&pair, &operations[i], i, &seed);
			model_match(operations, i);
			if (test_random(&seed) % (round % 16 + 1) == 0)
				shunt_progress(test_random(&seed) & 1 ? pair.a.worker :
									pair.b.worker);
		}
		pair_settle(&pair);
		for (int i = 0; i < count; i++)
			model_check(&pair, operations, &operations[i]);
		pair_close(&pair);
		for (int i = 0; i < count; i++)
			free(operations[i].buffer);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(status_describes_the_message),
		pair_test(oldest_receive_of_any_kind_wins),
		pair_test(receive_takes_only_its_source),
		pair_test(probe_shows_a_message_and_leaves_it),
		pair_test(truncation_fills_the_buffer_and_is_reported),
		cmocka_unit_test(random_operations_match_as_a_simple_model_does),
	};

	return run_selected_tests(tests, argc, argv);
}
