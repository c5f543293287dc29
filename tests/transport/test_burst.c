// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Bursts of short sends, which a device may coalesce. */
#include "transport/fixture.h"

#define MAX_SENDS 3000
#define LONG_EVERY 701

static const size_t counts[] = { 1, 5, 33, 34, 100, 161, MAX_SENDS };

static uint64_t numbers[MAX_SENDS];
static struct shunt_request *requests[MAX_SENDS];

static void send_bursts_and_fall_silent(int socket, void *arg)
{
	size_t window = *(size_t *)arg;
	struct end end;

	end_join(&end, socket, NULL);
	for (size_t round = 0; round < sizeof(counts) / sizeof(counts[0]); round++) {
		for (size_t i = 0; i < counts[round] + window; i++) {
			if (i >= window)
				require(!finish(requests[i - window]));
			if (i >= counts[round])
				continue;
			numbers[i] = i;
			requests[i] = start_send(&end, &numbers[i], sizeof(numbers[i]), round);
		}
		require(meet(socket));
	}
	end_close(&end);
}

static void completed_sends_arrive_though_the_sender_calls_no_more(void **state)
{
	size_t windows[] = { 1, 32, MAX_SENDS };

	for (size_t i = 0; i < sizeof(windows) / sizeof(windows[0]); i++) {
		struct child child = child_start(send_bursts_and_fall_silent, &windows[i]);
		struct end end;

		end_join(&end, child.socket, NULL);
		for (size_t round = 0; round < sizeof(counts) / sizeof(counts[0]); round++) {
			for (uint64_t expected = 0, number; expected < counts[round]; expected++) {
				assert_ok(finish(start_recv(&end, &number, sizeof(number), round)));
				assert_int_equal(number, expected);
			}
			assert_true(meet(child.socket));
		}
		assert_ok(child_finish(&child));
		end_close(&end);
	}
}

static size_t length_of(size_t number)
{
	return number % LONG_EVERY == LONG_EVERY - 1 ? EAGER_BYTES + 1 : sizeof(numbers[0]);
}

static void long_sends_keep_their_place_in_a_burst(void **state)
{
	static uint64_t sent[MAX_SENDS + EAGER_BYTES], received[EAGER_BYTES];
	struct pair *pair = *state;

	for (size_t i = 0; i < MAX_SENDS; i++)
		sent[i] = i;
	for (size_t i = 0; i < MAX_SENDS; i++)
		requests[i] = start_send(&pair->a, &sent[i], length_of(i), 1);
	for (size_t i = 0; i < MAX_SENDS; i++) {
		struct shunt_request *recv = start_recv(&pair->b, received, sizeof(received), 1);
		struct shunt_status status;

		assert_ok(pair_wait(pair, &recv, &status));
		assert_int_equal(status.length, length_of(i));
		assert_int_equal(received[0], i);
		assert_ok(pair_wait(pair, &requests[i], NULL));
	}
}

static void a_send_after_a_pause_completes_at_once(void **state)
{
	struct pair *pair = *state;

	for (size_t i = 0; i < 50; i++)
		requests[i] = start_send(&pair->a, numbers, sizeof(numbers[0]), 1);
	for (size_t i = 0; i < 50; i++)
		assert_ok(pair_wait(pair, &requests[i], NULL));
	for (size_t i = 0; i < 50; i++) {
		pair_settle(pair);
		test_sleep_us(100);
		assert_null(start_send(&pair->a, numbers, sizeof(numbers[0]), 1));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(completed_sends_arrive_though_the_sender_calls_no_more),
		pair_test(long_sends_keep_their_place_in_a_burst),
		pair_test(a_send_after_a_pause_completes_at_once),
	};

	return run_selected_tests(tests, argc, argv);
}
