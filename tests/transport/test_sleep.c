// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sleeping on the descriptor, and sharing cores: no wake-up is missed, and none is wasted. */
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "transport/fixture.h"

#define NR_PEERS 40

static int epoll_for(struct end *end)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	require(!epoll_ctl(epoll, EPOLL_CTL_ADD, shunt_worker_fd(end->worker), &event));
	return epoll;
}

/* The loop that the manual shows. A missed wake-up is a timeout. */
static int finish_by_epoll(struct end *end, int epoll, struct shunt_request *request)
{
	struct epoll_event event;
	int result;

	while ((result = shunt_test(&request, NULL)) == -EINPROGRESS)
		if (!shunt_worker_arm(end->worker))
			require(epoll_wait(epoll, &event, 1, TEST_TIMEOUT_MS) == 1);
	return result;
}

static void dawdle(uint64_t *seed)
{
	uint64_t dice = test_random(seed);

	if (dice % 256 == 0)
		test_sleep_us(dice >> 8 & 127);
	for (volatile uint64_t spins = dice >> 16 & 2047; spins; spins--)
		;
}

static void ping_pong_by_epoll(struct rank *rank)
{
	static char buffer[100 * TEST_KIB];
	uint64_t seed = (uint64_t)rank->number << 40, shared_seed = 0;
	struct end *end = &rank->end;
	int epoll = epoll_for(end);

	end->peer = rank->peers[!rank->number];
	for (size_t hop = 0; hop < 2 * test_count(30000, 1000000); hop++) {
		uint64_t dice = test_random(&shared_seed);
		size_t length = dice % 64 ? 8 : sizeof(buffer);
		/* A burst makes the receiver tell the sender to leave out its fence. */
		int burst = dice % 512 == 1 ? 1500 : 1;

		for (int i = 0; i < burst; i++) {
			bool sends = hop % 2 == (size_t)rank->number;

			if (i == burst - 1)
				dawdle(&seed);
			require(!finish_by_epoll(end, epoll,
						 sends ? start_send(end, buffer, length, hop) :
							 start_recv(end, buffer, length, hop)));
		}
	}
}

static void epoll_never_sleeps_through_a_message(void **state)
{
	run_ranks(2, ping_pong_by_epoll);
}

static bool becomes_readable(struct end *end, int timeout_ms)
{
	struct pollfd descriptor = { .fd = shunt_worker_fd(end->worker), .events = POLLIN };

	return poll(&descriptor, 1, timeout_ms) == 1;
}

static void arm_until_quiet(struct end *end)
{
	for (int i = 0; shunt_worker_arm(end->worker) || becomes_readable(end, 20); i++)
		assert_in_range(i, 0, 20);
}

static void completion_during_another_call_keeps_the_caller_awake(void **state)
{
	struct pair *pair = *state;
	uint64_t word;
	struct shunt_request *first = start_recv(&pair->b, &word, 8, 1);

	arm_until_quiet(&pair->b);
	assert_result(shunt_test(&first, NULL), -EINPROGRESS);
	send_pattern(&pair->a, 8, 1);
	while (!shunt_progress(pair->b.worker))
		;
	assert_result(shunt_worker_arm(pair->b.worker), -EBUSY);
	assert_ok(shunt_test(&first, NULL));
}

static void returning_room_and_credit_wake_a_blocked_sender(void **state)
{
	for (int small_limit = 0; small_limit < 2; small_limit++) {
		struct shunt_context_attr attr = { .unexpected_bytes =
							   small_limit * 64 * TEST_KIB };
		struct shunt_request *blocked = NULL;
		struct pair pair;
		uint64_t word = 0;
		int sent = 0;

		count_warnings();
		pair_open(&pair, &attr);
		/* A send may be pending only until the next progress, or the kernel's next packet.
		 */
		do {
			for (; !blocked; sent++)
				blocked = start_send(&pair.a, &word, sizeof(word), 1);
			if (shunt_test(&blocked, NULL))
				arm_until_quiet(&pair.a);
		} while (!shunt_test(&blocked, NULL));
		sent = of_twin(sent);
		for (int i = 0; i < sent - 1; i++)
			assert_ok(finish(start_recv(&pair.b, &word, sizeof(word), 1)));
		assert_true(becomes_readable(&pair.a, TEST_TIMEOUT_MS));
		assert_ok(finish(blocked));
		pair_close(&pair);
	}
}

static void closed_peer_wakes_once_and_then_all_is_quiet(void **state)
{
	struct pair *pair = *state;
	uint64_t word;
	struct shunt_request *recv = start_recv(&pair->a, &word, 8, 1);

	arm_until_quiet(&pair->a);
	/* Rails are watched for a moment after their last traffic. */
	for (int i = 0; i < 4 && path_to(pair->a.peer).nr_rails > 1; i++) {
		becomes_readable(&pair->a, 200);
		arm_until_quiet(&pair->a);
	}
	assert_false(becomes_readable(&pair->a, 200));
	end_close(&pair->b);
	assert_true(becomes_readable(&pair->a, TEST_TIMEOUT_MS));
	assert_result(finish(recv), -ENOTCONN);
	arm_until_quiet(&pair->a);
	assert_false(becomes_readable(&pair->a, 200));
}

/* A guest's CPU clock runs on while its emulator waits for a core, so it proves nothing there. */
static uint64_t cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * 1000000ull + used.tv_nsec / 1000;
}

static void idle_wait_takes_under_a_hundredth_of_a_core(void **state)
{
	int idle_ms = test_is_long() ? 10000 : 1000;
	struct pair *pair = *state;
	uint64_t word, began = cpu_us();
	struct shunt_request *recv = start_recv(&pair->a, &word, 8, 1);

	assert_result(shunt_wait(&recv, idle_ms, NULL), -ETIMEDOUT);
	assert_true(test_in_guest() || cpu_us() - began < idle_ms * 10u);
}

static int nr_cores;

static void keep_to_cores(int count)
{
	cpu_set_t allowed, kept;

	CPU_ZERO(&kept);
	require(!sched_getaffinity(0, sizeof(allowed), &allowed));
	for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&kept) < count; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			CPU_SET(cpu, &kept);
	require(!sched_setaffinity(0, sizeof(kept), &kept));
}

/* A rank that spun out its time slice would spend milliseconds on each hop. */
static void pass_a_token(struct rank *rank)
{
	struct end from = rank->end, to = rank->end;
	size_t laps = test_count(2000, 50000);
	uint64_t began;

	keep_to_cores(nr_cores);
	from.peer = rank->peers[(rank->number + rank->size - 1) % rank->size];
	to.peer = rank->peers[(rank->number + 1) % rank->size];
	began = cpu_us();
	for (size_t lap = 0; lap < laps; lap++) {
		if (rank->number)
			recv_pattern(&from, 8, lap);
		send_pattern(&to, 8, lap);
		if (!rank->number)
			recv_pattern(&from, 8, lap);
	}
	require(test_in_guest() || cpu_us() - began < laps * 1000);
}

static void ranks_that_share_cores_give_them_up(void **state)
{
	nr_cores = 1;
	run_ranks(2, pass_a_token);
	nr_cores = 2;
	run_ranks(8, pass_a_token);
}

/* Enough polls in between that the idle ones are parked, and must ring to be heard. */
static void idle_peers_are_heard_when_they_speak(void **state)
{
	static struct pair pairs[NR_PEERS];
	size_t nr_peers = test_briefly(NR_PEERS, 10);
	uint64_t seed = 0;
	struct end hub;

	require(nr_peers);
	end_open(&hub, NULL);
	for (struct pair *pair = pairs; pair < pairs + nr_peers; pair++) {
		pair->a = hub;
		end_open(&pair->b, NULL);
		pair->a.peer = end_dial(&hub, &pair->b.address);
		pair->b.peer = end_dial(&pair->b, &hub.address);
		assert_ok(pair_await_change(pair, pair->a.peer, -EINPROGRESS));
		assert_ok(pair_await_change(pair, pair->b.peer, -EINPROGRESS));
	}
	for (size_t round = 0; round < test_count(200, 5000); round++) {
		struct pair *pair = &pairs[test_random(&seed) % nr_peers];
		struct shunt_request *recv;
		uint64_t word;

		for (uint64_t polls = test_random(&seed) % test_briefly(20000, 2000); polls;
		     polls--)
			shunt_progress(hub.worker);
		send_pattern(&pair->b, 8, round);
		recv = start_recv(&pair->a, &word, 8, round);
		assert_ok(pair_wait(pair, &recv, NULL));
		assert_true(pattern_matches(&word, 8, round));
	}
	for (size_t i = 0; i < nr_peers; i++)
		end_close(&pairs[i].b);
	end_close(&hub);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(epoll_never_sleeps_through_a_message),
		pair_test(completion_during_another_call_keeps_the_caller_awake),
		cmocka_unit_test(returning_room_and_credit_wake_a_blocked_sender),
		pair_test(closed_peer_wakes_once_and_then_all_is_quiet),
		pair_test(idle_wait_takes_under_a_hundredth_of_a_core),
		cmocka_unit_test(ranks_that_share_cores_give_them_up),
		cmocka_unit_test(idle_peers_are_heard_when_they_speak),
	};

	return run_selected_tests(tests, argc, argv);
}
