// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Receives whose buffer is watched as it fills, and sends that are never eager. */
#include <pthread.h>
#include <sched.h>

#include "transport/fixture.h"

#define GUARD 0x5a
#define MOST_BYTES (3 * TEST_MIB / 2)

static const struct shunt_op_attr whole_words = { .size = sizeof(whole_words),
						  .flags = SHUNT_OP_WHOLE_WORDS };

/* Each byte differs from that of the round before, so a word that is written in parts shows. */
static uint64_t word_of(unsigned int round, size_t index)
{
	return (round % 255 * 0x0101010101010101ull) ^ (index * 0x9e3779b97f4a7c15ull);
}

struct watch {
	const volatile uint64_t *words;
	size_t count;
	unsigned int round;
};

/* As a kernel of NCCL's LL protocol does: it waits on each word in turn, and then trusts it. */
static void *watch_words(void *arg)
{
	const struct watch *watch = arg;

	for (size_t i = 0; i < watch->count; i++) {
		uint64_t word;

		for (int polls = 1; (word = watch->words[i]) == word_of(watch->round - 1, i);
		     polls++)
			if (polls % 4096 == 0)
				sched_yield();
		require(word == word_of(watch->round, i));
	}
	return NULL;
}

static struct shunt_request *start_watched(struct end *end, void *buffer, size_t length)
{
	struct shunt_request *request;

	assert_ok(shunt_tag_recv(end->worker, end->peer, buffer, length, 0, SHUNT_MASK_EXACT,
				 &whole_words, &request));
	return request;
}

static void send_watched(struct pair *pair, char *from, uint64_t *to, size_t length,
			 unsigned int round)
{
	struct watch watch = { to, length / sizeof(*to), round };
	struct shunt_request *send, *recv;
	struct shunt_status status;
	pthread_t watcher;

	for (size_t i = 0; i <= watch.count; i++) {
		uint64_t word = word_of(round, i);

		memcpy(from + i * sizeof(word), &word, sizeof(word));
		to[i] = word_of(round - 1, i);
	}
	memset((char *)to + length, GUARD, 64);
	assert_ok(pthread_create(&watcher, NULL, watch_words, &watch));
	send = start_send(&pair->a, from, length, 0);
	/* In every other round the message is there first. */
	if (round % 2)
		pair_settle(pair);
	recv = start_watched(&pair->b, to, length + 64);
	assert_ok(pair_wait(pair, &recv, &status));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_ok(pthread_join(watcher, NULL));
	assert_int_equal(status.length, length);
	assert_ok(memcmp(to, from, length));
	assert_true(bytes_all_equal((char *)to + length, 64, GUARD));
}

static void a_watcher_sees_only_whole_words(void **state)
{
	static const size_t lengths[] = { 0, 5, 24, 1029, EAGER_BYTES, 70003, MOST_BYTES };
	/* A NIC keeps words whole only from a buffer that is aligned too. */
	size_t unit = device_has_cap(SHUNT_CAP_PINS) ? sizeof(uint64_t) : 1;
	struct pair *pair = *state;
	unsigned int round = 0;

	for (int mix = 0; mix < 4; mix++) {
		char *from = buffer_new(&pair->a, MOST_BYTES + TEST_KIB, mix & 1);
		uint64_t *to = buffer_new(&pair->b, MOST_BYTES + TEST_KIB, mix & 2);

		for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++)
			for (size_t left = test_count(2, 100); left; left--, round++)
				send_watched(pair, from + round % 11 * unit, to + round % 9,
					     lengths[i], round + 1);
		buffer_free(&pair->a, from, mix & 1);
		buffer_free(&pair->b, to, mix & 2);
	}
}

static void the_kernel_never_fills_a_watched_buffer(void **state)
{
	char *from = malloc(LONG_BYTES), *to = malloc(LONG_BYTES);
	struct pair *pair = *state;
	struct shunt_request *send, *recv;

	pattern_fill(from, LONG_BYTES, 1);
	send = start_send(&pair->a, from, LONG_BYTES, 0);
	recv = start_watched(&pair->b, to, LONG_BYTES);
	/* Long enough for the sender to count as stalled. */
	for (int i = 0; i < 20; i++) {
		shunt_progress(pair->b.worker);
		test_sleep_us(200);
	}
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_int_equal(end_stats(&pair->b).copied_bytes, 0);
	assert_true(pattern_matches(to, LONG_BYTES, 1));
	free(from);
	free(to);
}

static void a_send_that_is_never_eager_waits_for_its_receive(void **state)
{
	struct shunt_op_attr attr = { .size = sizeof(attr), .flags = SHUNT_OP_NEVER_EAGER };
	struct shunt_request *send, *recv;
	uint64_t sent = 42, received = 0;
	struct pair *pair = *state;
	struct shunt_status status;

	assert_ok(shunt_tag_send(pair->a.peer, &sent, sizeof(sent), 0, &attr, &send));
	pair_settle(pair);
	assert_result(shunt_test(&send, NULL), -EINPROGRESS);
	recv = start_recv(&pair->b, &received, sizeof(received), 0);
	assert_ok(pair_wait(pair, &recv, &status));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_int_not_equal(status.protocol, SHUNT_PROTOCOL_EAGER);
	assert_int_equal(received, sent);
}

static void flags_that_cannot_be_kept_are_refused(void **state)
{
	struct shunt_request *request;
	struct pair *pair = *state;
	uint64_t words[2] = {};

	assert_result(shunt_tag_recv(pair->b.worker, pair->b.peer, (char *)words + 4, 8, 0,
				     SHUNT_MASK_EXACT, &whole_words, &request),
		      -EINVAL);
	assert_error_names("8-byte aligned");
	assert_result(shunt_tag_send(pair->a.peer, words, 8, 0, &whole_words, &request), -EINVAL);
	assert_error_names("flags");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_watcher_sees_only_whole_words),
		pair_test(the_kernel_never_fills_a_watched_buffer),
		pair_test(a_send_that_is_never_eager_waits_for_its_receive),
		pair_test(flags_that_cannot_be_kept_are_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
