// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Fast senders and slow receivers: bounded memory, back-pressure, and no deadlock. */
#include <malloc.h>
#include <time.h>

#include "transport/fixture.h"

#define DEFAULT_LIMIT (64 * TEST_MIB)
#define SMALL_LIMIT (64 * TEST_KIB)

static size_t heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

static void flood(int socket, void *count)
{
	bool has_told = false;
	struct end end;

	end_join(&end, socket, NULL);
	for (uint64_t i = 0; i < *(size_t *)count; i++) {
		struct shunt_request *send = start_send(&end, &i, sizeof(i), 1);

		while (shunt_wait(&send, 10, NULL) == -ETIMEDOUT) {
			if (!has_told && strstr(shunt_last_error(), "SHUNT_UNEXPECTED_BYTES"))
				has_told = tell(socket, "", 1);
		}
	}
	require(has_told && end_stats(&end).backpressure_stalls);
	end_close(&end);
}

static void flood_is_held_back_while_other_peers_go_on(void **state)
{
	struct shunt_context_attr attr = { .unexpected_bytes = test_briefly(
						   test_device_is_slow() ? TEST_MIB : 0,
						   4 * SMALL_LIMIT) };
	size_t count = test_count(500000, 10000000), limit = attr.unexpected_bytes ?: DEFAULT_LIMIT;
	struct child sender = child_start(flood, &count);
	struct shunt_request *send, *recv;
	struct pair others;
	struct end end;
	size_t before;
	uint64_t word;

	count_warnings();
	end_join(&end, sender.socket, &attr);
	before = heap_bytes();
	while (!warnings_counted())
		assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
	assert_true(hear(sender.socket, &word, 1));
	assert_in_range(end_stats(&end).unexpected_bytes, limit / 2, limit);
	assert_in_range(heap_bytes() - before, 0, limit);
	recv = start_recv(&end, &word, sizeof(word), 2);
	assert_result(shunt_wait(&recv, 1, NULL), -ETIMEDOUT);
	assert_error_names("raise SHUNT_UNEXPECTED_BYTES");

	others.a = end;
	end_open(&others.b, NULL);
	others.a.peer = end_dial(&others.a, &others.b.address);
	others.b.peer = end_dial(&others.b, &others.a.address);
	send = start_send(&others.b, &count, sizeof(count), 1);
	recv = start_recv(&others.a, &word, sizeof(word), 1);
	assert_ok(pair_wait(&others, &recv, NULL));
	assert_ok(pair_wait(&others, &send, NULL));
	assert_int_equal(word, count);
	end_close(&others.b);

	for (uint64_t i = 0; i < count; i++) {
		require(!finish(start_recv(&end, &word, sizeof(word), 1)));
		require(word == i);
	}
	assert_int_equal(warnings_counted(), 1);
	assert_ok(child_finish(&sender));
	end_close(&end);
}

static double cpu_seconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* Returns the CPU time that it took. */
static double receive_in_reverse(size_t count, size_t length, bool post_all_first)
{
	struct shunt_request **requests = calloc(2 * count, sizeof(struct shunt_request *));
	struct shunt_request **sends = requests, **recvs = requests + count;
	char *out = malloc(count + length), *in = malloc(post_all_first ? count * length : length);
	double began = cpu_seconds();
	struct pair pair;

	require(requests && out && in);
	pair_open(&pair, NULL);
	pattern_fill(out, count + length, 1);
	for (size_t i = count; post_all_first && i--;)
		recvs[i] = start_recv(&pair.b, in + i * length, length, i);
	for (size_t i = 0; i < count; i++)
		sends[i] = start_send(&pair.a, out + i, length, i);
	for (size_t i = count; i--;) {
		if (!post_all_first)
			recvs[i] = start_recv(&pair.b, in, length, i);
		require(!pair_wait(&pair, &recvs[i], NULL));
		require(!memcmp(in + (post_all_first ? i * length : 0), out + i, length));
	}
	for (size_t i = 0; i < count; i++)
		require(!pair_wait(&pair, &sends[i], NULL));
	pair_close(&pair);
	free(requests);
	free(out);
	free(in);
	return cpu_seconds() - began;
}

static void reverse_order_finishes_in_near_linear_time(void **state)
{
	/* Between guests, each wait is a round trip. */
	size_t if_slow = test_spans_hosts() ? 4000 : 20000;
	size_t count = test_count(test_device_is_slow() ? if_slow : 100000, 100000);

	for (int variant = 0; variant < 4; variant++) {
		/* 100,000 of the longer kinds are far more than the limit could hold. */
		size_t length = (size_t[]){ 8, 8, 4000, 20000 }[variant];
		double tenth = receive_in_reverse(count / 10, length, variant == 1);
		double whole = receive_in_reverse(count, length, variant == 1);

		/* Linear is 10, with room for cache misses; a search of the queue would be 100. */
		assert_true(whole < 40 * tenth + 0.2);
	}
}

static void transfers_go_both_ways_past_a_full_limit(void **state)
{
	static char outgoing[LONG_BYTES], incoming[LONG_BYTES];
	struct shunt_context_attr attr = { .unexpected_bytes = SMALL_LIMIT };
	struct shunt_request *sends[1000], *send, *recv;
	size_t count = test_briefly(1000, 40), step = 13000 / count;
	struct pair pair;

	count_warnings();
	pair_open(&pair, &attr);
	for (size_t i = 0; i < count; i++)
		sends[i] = start_send(&pair.a, outgoing, i * step, i);
	pair_settle(&pair);
	assert_result(shunt_test(&sends[count - 1], NULL), -EINPROGRESS);
	assert_in_range(end_stats(&pair.b).unexpected_bytes, 1, SMALL_LIMIT);

	/* The steps of this one travel from the peer that is held back. */
	pattern_fill(outgoing, LONG_BYTES, 1);
	send = start_send(&pair.b, outgoing, LONG_BYTES, 1);
	recv = start_recv(&pair.a, incoming, LONG_BYTES, 1);
	assert_ok(pair_wait(&pair, &send, NULL));
	assert_ok(pair_wait(&pair, &recv, NULL));
	assert_true(pattern_matches(incoming, LONG_BYTES, 1));

	for (size_t i = 0; i < count; i++) {
		recv = start_recv(&pair.b, incoming, i * step, i);
		assert_ok(pair_wait(&pair, &recv, NULL));
		assert_ok(pair_wait(&pair, &sends[i], NULL));
	}
	assert_int_equal(end_stats(&pair.b).unexpected_bytes, 0);
	pair_close(&pair);
}

/* However little room the unmatched messages leave, the messages behind them get through. */
static void last_of_the_credit_keeps_coming_back(void **state)
{
	struct shunt_context_attr attr = { .unexpected_bytes = SMALL_LIMIT };
	struct shunt_request *send, *recv;
	uint64_t word = 0;
	struct pair pair;

	count_warnings();
	pair_open(&pair, &attr);
	for (uint64_t sent = 1; end_stats(&pair.b).unexpected_bytes < SMALL_LIMIT - 2 * 256;
	     sent++) {
		send = start_send(&pair.a, &word, sizeof(word), 1);
		assert_ok(pair_wait(&pair, &send, NULL));
		while (end_stats(&pair.b).unexpected_messages < sent)
			assert_ok(shunt_worker_wait(pair.b.worker, TEST_TIMEOUT_MS));
	}
	for (size_t i = 0; i < test_briefly(100, 20); i++) {
		recv = start_recv(&pair.b, &word, sizeof(word), 2);
		send = start_send(&pair.a, &word, sizeof(word), 2);
		assert_ok(pair_wait(&pair, &send, NULL));
		assert_ok(pair_wait(&pair, &recv, NULL));
	}
	pair_close(&pair);
}

static void sender_that_never_waits_still_gets_its_credit(void **state)
{
	static char message[4000];
	struct shunt_context_attr attr = { .unexpected_bytes = 4 * SMALL_LIMIT };
	struct pair pair;

	pair_open(&pair, &attr);
	for (size_t i = 0; i < test_briefly(1000, 150); i++) {
		struct shunt_request *send = start_send(&pair.a, message, sizeof(message), 1);

		/* No receive is posted, so this ends only if the message went eagerly. */
		assert_ok(shunt_wait(&send, TEST_TIMEOUT_MS, NULL));
		assert_ok(finish(start_recv(&pair.b, message, sizeof(message), 1)));
		let_the_device_work();
	}
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flood_is_held_back_while_other_peers_go_on),
		cmocka_unit_test(reverse_order_finishes_in_near_linear_time),
		cmocka_unit_test(transfers_go_both_ways_past_a_full_limit),
		cmocka_unit_test(sender_that_never_waits_still_gets_its_credit),
		cmocka_unit_test(last_of_the_credit_keeps_coming_back),
	};

	return run_selected_tests(tests, argc, argv);
}
