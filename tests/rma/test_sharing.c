// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One-sided transfers beside other threads, other peers, and a limit on locked memory. */
#include <pthread.h>

#include "rma/fixture.h"
#include "transport/pins.h"

#define WORD sizeof(uint64_t)
#define THREADS 4
#define LANE_BYTES 1000

struct lane {
	struct end *end;
	struct shunt_remote *remote;
	uint64_t number, rounds;
};

static void *use_lane(void *arg)
{
	const struct lane *lane = arg;
	struct shunt_signal count = { sizeof(count), SHUNT_SIGNAL_ADD, NULL, 0, 1 };
	uint64_t offset = WORD + lane->number * LANE_BYTES;
	char out[LANE_BYTES], back[LANE_BYTES];

	for (uint64_t i = 0; i < lane->rounds; i++) {
		pattern_fill(out, LANE_BYTES, i * THREADS + lane->number);
		require(!shunt_put_signal(lane->remote, offset, out, LANE_BYTES, &count, NULL,
					  NULL));
		require(!shunt_rma_fence(lane->end->peer));
		require(!shunt_get(lane->remote, offset, back, LANE_BYTES, NULL, NULL));
		require(!flush_peer(lane->end) && !memcmp(out, back, LANE_BYTES));
	}
	return NULL;
}

static void open_with_flags(struct end *end, uint32_t flags)
{
	struct shunt_worker_attr attr = { .size = sizeof(attr), .flags = flags };

	end_open(end, NULL);
	assert_ok(shunt_worker_create(end->context, &attr, &end->worker));
	assert_ok(shunt_worker_address(end->worker, &end->address));
}

static void threads_share_a_remote(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		uint64_t rounds = test_count(200, 20000);
		struct lane lanes[THREADS];
		pthread_t threads[THREADS];
		struct link_up link;
		struct pair pair;

		open_with_flags(&pair.a, SHUNT_WORKER_SHARED);
		open_with_flags(&pair.b, SHUNT_WORKER_PROGRESS_THREAD);
		pair_connect(&pair);
		link = link_up(&pair, WORD + THREADS * LANE_BYTES, shared, 0);
		assert_ok(pair_put(&link, 0, &(uint64_t){ 0 }, WORD));
		for (int i = 0; i < THREADS; i++) {
			lanes[i] = (struct lane){ &pair.a, link.remote, i, rounds };
			assert_ok(pthread_create(&threads[i], NULL, use_lane, &lanes[i]));
		}
		assert_ok(shunt_signal_wait(pair.b.worker, target_word(&link.target, 0),
					    THREADS * rounds, 10 * TEST_TIMEOUT_MS));
		for (int i = 0; i < THREADS; i++)
			assert_ok(pthread_join(threads[i], NULL));
		assert_int_equal(*target_word(&link.target, 0), THREADS * rounds);
		link_down(&link);
		pair_close(&pair);
	}
}

static void a_silent_peer_holds_up_only_the_flush_of_all(void **state)
{
	struct link_up link = link_up(*state, WORD, false, 0);
	struct pair *pair = link.pair;
	struct shunt_request *all;
	struct shunt_remote *remote;
	struct shunt_peer *silent;
	struct target target;
	struct end third;

	end_open(&third, NULL);
	target = target_open(&third, WORD, false, 0);
	silent = end_dial(&pair->a, &third.address);
	assert_ok(shunt_remote_open(silent, &target.key, sizeof(target.key), &remote));
	assert_ok(shunt_put(remote, 0, "waiting", WORD, NULL, NULL));
	assert_ok(shunt_rma_fence(silent));
	assert_ok(shunt_put(link.remote, 0, "passing", WORD, NULL, NULL));
	assert_ok(shunt_rma_flush(pair->a.worker, SHUNT_ANY_PEER, &all));
	assert_ok(pair_flush(pair, pair->a.peer));
	assert_string_equal(link.target.bytes, "passing");
	assert_result(shunt_wait(&all, 1, NULL), -ETIMEDOUT);
	assert_error_names("put of 8 bytes waits for the peer to answer the connection");

	assert_result(shunt_peer_close(silent, 0), -ETIMEDOUT);
	assert_result(finish(all), -ECANCELED);
	assert_ok(pair_flush(pair, SHUNT_ANY_PEER));
	end_close(&third);
	assert_true(bytes_all_equal(target.bytes, WORD, UNTOUCHED));
	target_free(&third, &target);
	link_down(&link);
}

static void use_window_past_the_limit(int socket, void *arg)
{
	size_t length = 9 * TEST_MIB, moved = 300 * TEST_KIB;
	struct shunt_remote_info info;
	struct link_up link;
	struct pair pair;
	char *local;

	count_warnings();
	limit_pinning(8 * TEST_MIB);
	pair_open(&pair, NULL);
	link = link_up(&pair, length, false, 0);
	info = remote_info(link.remote);
	require(info.protocol == SHUNT_PROTOCOL_STREAM &&
		info.flags & SHUNT_REMOTE_PUTS_NEED_PROGRESS);
	require(!device_has_cap(SHUNT_CAP_PINS) || strstr(info.why, "could not register"));
	local = buffer_new(&pair.a, moved, false);
	pattern_fill(local, moved, 1);
	require(!pair_put(&link, length - moved, local, moved));
	memset(local, 0, moved);
	require(!pair_get(&link, length - moved, local, moved) && pattern_matches(local, moved, 1));
	free(local);
	link_down(&link);
	pair_close(&pair);
}

static void a_window_that_cannot_be_pinned_takes_messages(void **state)
{
	run_in_child(use_window_past_the_limit, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_window_that_cannot_be_pinned_takes_messages),
		cmocka_unit_test(threads_share_a_remote),
		pair_test(a_silent_peer_holds_up_only_the_flush_of_all),
	};

	return run_selected_tests(tests, argc, argv);
}
