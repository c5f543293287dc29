// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Workers that threads share, and the progress thread. It also runs under ThreadSanitizer. */
#include <poll.h>
#include <pthread.h>
#include <time.h>

#include "transport/fixture.h"

#define NR_THREADS 3

static void open_with_flags(struct end *end, uint32_t flags)
{
	struct shunt_worker_attr attr = { sizeof(attr), .flags = flags };

	*end = (struct end){};
	require(!shunt_context_create(NULL, &end->context));
	require(!shunt_worker_create(end->context, &attr, &end->worker));
	require(!shunt_worker_address(end->worker, &end->address));
}

static void open_pair(struct pair *pair, uint32_t a_flags, uint32_t b_flags)
{
	open_with_flags(&pair->a, a_flags);
	open_with_flags(&pair->b, b_flags);
	pair->a.peer = end_dial(&pair->a, &pair->b.address);
	pair->b.peer = end_dial(&pair->b, &pair->a.address);
	require(!pair_await_change(pair, pair->a.peer, -EINPROGRESS));
	require(!pair_await_change(pair, pair->b.peer, -EINPROGRESS));
}

struct player {
	pthread_t thread;
	struct end *end;
	uint64_t number;
	bool serves;
};

static void *play(void *arg)
{
	static const size_t lengths[] = { 8, 1000, 8, 40 * TEST_KIB };
	const struct player *player = arg;
	uint64_t seed = player->number << 1 | player->serves;

	for (uint64_t hop = 0; hop < test_briefly(test_count(600, 100000), 8); hop++) {
		size_t length = lengths[hop / 2 % 4];
		uint64_t tag = player->number << 32 | hop;

		/* Long enough for the other threads to fall asleep. */
		if (test_random(&seed) % 32 == 0)
			test_sleep_us(300);
		if (hop % 2 == player->serves)
			send_pattern(player->end, length, tag);
		else
			recv_pattern(player->end, length, tag);
	}
	return NULL;
}

static void play_in_threads(uint32_t flags)
{
	struct player players[2 * NR_THREADS];
	struct pair pair;

	open_pair(&pair, flags, flags);
	for (int i = 0; i < 2 * NR_THREADS; i++) {
		players[i] = (struct player){ 0, i % 2 ? &pair.a : &pair.b, i / 2, i % 2 };
		assert_ok(pthread_create(&players[i].thread, NULL, play, &players[i]));
	}
	for (int i = 0; i < 2 * NR_THREADS; i++)
		assert_ok(pthread_join(players[i].thread, NULL));
	assert_int_equal(end_stats(&pair.a).unexpected_messages, 0);
	pair_close(&pair);
}

static void threads_share_a_worker(void **state)
{
	play_in_threads(SHUNT_WORKER_SHARED);
}

static void threads_share_a_worker_with_its_progress_thread(void **state)
{
	play_in_threads(SHUNT_WORKER_PROGRESS_THREAD);
}

static void progress_thread_connects_and_receives_alone(void **state)
{
	struct shunt_request *request;
	struct end sender, sleeper;
	char *buffer;

	end_open(&sender, NULL);
	open_with_flags(&sleeper, SHUNT_WORKER_PROGRESS_THREAD);
	buffer = buffer_new(&sleeper, LONG_BYTES, false);
	request = start_recv(&sleeper, buffer, LONG_BYTES, 7);
	test_sleep_us(5000);
	sender.peer = end_dial(&sender, &sleeper.address);
	send_pattern(&sender, LONG_BYTES, 7);
	twins_meet();
	assert_ok(shunt_test(&request, NULL));
	assert_true(pattern_matches(buffer, LONG_BYTES, 7));
	free(buffer);
	end_close(&sender);
	end_close(&sleeper);
}

static uint64_t process_cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * 1000000ull + used.tv_nsec / 1000;
}

static void idle_progress_threads_use_under_one_percent(void **state)
{
	uint64_t idle_us = test_is_long() ? 10000000 : 500000, used_us;
	struct pair pair;

	open_pair(&pair, SHUNT_WORKER_PROGRESS_THREAD, SHUNT_WORKER_PROGRESS_THREAD);
	send_pattern(&pair.a, 8, 1);
	recv_pattern(&pair.b, 8, 1);
	/* On a slow machine the threads take a while to fall asleep. */
	for (int tries = 0; tries < 5; tries++) {
		used_us = process_cpu_us();
		test_sleep_us(idle_us);
		used_us = process_cpu_us() - used_us;
		if (used_us < idle_us / 100)
			break;
	}
	print_message("%llu us of CPU in %llu\n", (unsigned long long)used_us,
		      (unsigned long long)idle_us);
	assert_true(used_us < idle_us / 100);
	send_pattern(&pair.b, 8, 2);
	recv_pattern(&pair.a, 8, 2);
	pair_close(&pair);
}

static void *send_now_and_then(void *end)
{
	for (uint64_t tag = 0; tag < test_briefly(100, 12); tag++) {
		test_sleep_us(tag % 4 * 300);
		send_pattern(end, tag % 2 ? 8 : 40 * TEST_KIB, tag);
	}
	return NULL;
}

static void receive_by_descriptor(uint32_t flags)
{
	static char buffer[40 * TEST_KIB];
	struct pollfd watch = { .events = POLLIN };
	struct pair pair;
	pthread_t sender;

	open_pair(&pair, SHUNT_WORKER_PROGRESS_THREAD, flags);
	watch.fd = shunt_worker_fd(pair.b.worker);
	assert_ok(pthread_create(&sender, NULL, send_now_and_then, &pair.a));
	for (uint64_t tag = 0; tag < test_briefly(100, 12); tag++) {
		struct shunt_request *request = start_recv(&pair.b, buffer, sizeof(buffer), tag);
		int result;

		while ((result = shunt_test(&request, NULL)) == -EINPROGRESS)
			if (!shunt_worker_arm(pair.b.worker))
				assert_int_equal(poll(&watch, 1, TEST_TIMEOUT_MS), 1);
		assert_ok(result);
		assert_true(pattern_matches(buffer, 8, tag));
	}
	assert_ok(pthread_join(sender, NULL));
	pair_close(&pair);
}

static void descriptor_misses_no_completion(void **state)
{
	receive_by_descriptor(SHUNT_WORKER_SHARED);
	receive_by_descriptor(SHUNT_WORKER_PROGRESS_THREAD);
}

static void *await_cancellation(void *request)
{
	require(finish(request) == -ECANCELED);
	return NULL;
}

static void cancel_wakes_sleeping_threads(void **state)
{
	struct shunt_request *requests[NR_THREADS];
	pthread_t threads[NR_THREADS];
	struct end end;
	char byte;

	open_with_flags(&end, SHUNT_WORKER_SHARED);
	for (int i = 0; i < NR_THREADS; i++) {
		requests[i] = start_recv(&end, &byte, 1, i);
		assert_ok(pthread_create(&threads[i], NULL, await_cancellation, requests[i]));
	}
	for (int i = 0; i < NR_THREADS; i++) {
		test_sleep_us(5000);
		assert_ok(shunt_cancel(requests[i]));
		assert_ok(pthread_join(threads[i], NULL));
	}
	end_close(&end);
}

static void use_inherited(int socket, void *arg)
{
	struct end *end = arg;

	require(shunt_progress(end->worker) == -ECHILD);
	require(shunt_peer_status(end->peer) == -ECHILD);
	shunt_worker_destroy(end->worker);
}

static void child_of_fork_does_not_wait_for_the_lock(void **state)
{
	struct pair pair;

	open_pair(&pair, SHUNT_WORKER_PROGRESS_THREAD, SHUNT_WORKER_PROGRESS_THREAD);
	run_in_child(use_inherited, &pair.a);
	send_pattern(&pair.a, 8, 1);
	recv_pattern(&pair.b, 8, 1);
	pair_close(&pair);
}

static void unknown_flags_are_refused(void **state)
{
	struct shunt_worker_attr attr = { sizeof(attr), .flags = 1u << 31 };
	struct shunt_worker *worker;
	struct end end;

	end_open(&end, NULL);
	assert_result(shunt_worker_create(end.context, &attr, &worker), -EINVAL);
	assert_error_names("flags");
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(threads_share_a_worker),
		cmocka_unit_test(threads_share_a_worker_with_its_progress_thread),
		cmocka_unit_test(progress_thread_connects_and_receives_alone),
		cmocka_unit_test(idle_progress_threads_use_under_one_percent),
		cmocka_unit_test(descriptor_misses_no_completion),
		cmocka_unit_test(cancel_wakes_sleeping_threads),
		cmocka_unit_test(child_of_fork_does_not_wait_for_the_lock),
		cmocka_unit_test(unknown_flags_are_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
