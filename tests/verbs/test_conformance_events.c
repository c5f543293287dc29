// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Conformance: event descriptors, waits with deadlines, and threads that share a device. */
#include <poll.h>
#include <pthread.h>

#include "verbs/fixture.h"

#define QUIET_MS 30
#define THREADS 3

static bool is_readable(struct shunt_cq *cq, int timeout_ms)
{
	struct pollfd event = { .fd = shunt_cq_fd(cq), .events = POLLIN };

	assert_true(event.fd >= 0);
	return poll(&event, 1, timeout_ms) == 1;
}

/* Arms an empty CQ; a few old events may come first, but not for ever. */
static void arm_until_quiet(struct shunt_cq *cq)
{
	int wake_ups = 0;

	while (shunt_cq_arm(cq) || is_readable(cq, QUIET_MS))
		assert_true(++wake_ups < 10);
}

static void a_wait_ends_at_its_deadline(void **state)
{
	struct shunt_cq *cq = ((struct pair *)*state)->a.recv_cq;
	uint64_t start = test_now_ms();
	struct shunt_wc wc;

	assert_result(shunt_cq_wait(cq, &wc, 1, 0), -ETIMEDOUT);
	assert_result(shunt_cq_wait(cq, &wc, 1, QUIET_MS), -ETIMEDOUT);
	assert_true(test_now_ms() - start >= QUIET_MS);
}

static void a_message_wakes_the_descriptor_and_idleness_does_not(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	for (int id = 0; id < 3; id++) {
		post_recv(b, id, 0, 8);
		arm_until_quiet(b->recv_cq);
		post_send(a, id, 0, 8);
		assert_true(is_readable(b->recv_cq, TEST_TIMEOUT_MS));
		assert_result(shunt_cq_arm(b->recv_cq), -EBUSY);
		expect_received(b, id);
		expect_sent(a, id);
	}
}

static void polling_does_not_disarm(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct shunt_wc wc;

	post_recv(b, 1, 0, 8);
	arm_until_quiet(b->recv_cq);
	/* Takes a wake-up that was meant for the sleeper, but brings it no completion. */
	post(a->qp, SHUNT_WR_WRITE, 2, region_sge(&a->buffer, 0, 8), a->remote);
	expect_sent(a, 2);
	assert_result(shunt_cq_poll(b->recv_cq, &wc, 1), 0);
	assert_true(stays_empty(b, b->send_cq));
	arm_until_quiet(b->send_cq);

	post_send(a, 3, 0, 8);
	assert_true(is_readable(b->recv_cq, TEST_TIMEOUT_MS));
	expect_received(b, 1);
}

static void a_completion_that_another_cq_s_poll_made_wakes_the_descriptor(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	post_recv(b, 1, 0, 8);
	arm_until_quiet(b->recv_cq);
	post_send(a, 2, 0, 8);
	expect_sent(a, 2);
	arm_until_quiet(b->send_cq);
	assert_true(is_readable(b->recv_cq, TEST_TIMEOUT_MS));
	expect_received(b, 1);
}

static void a_flush_wakes_the_descriptor(void **state)
{
	struct end *a = &((struct pair *)*state)->a;

	post_recv(a, 1, 0, 8);
	arm_until_quiet(a->recv_cq);
	assert_ok(shunt_qp_abort(a->qp));
	assert_true(is_readable(a->recv_cq, TEST_TIMEOUT_MS));
	expect_wc(a, a->recv_cq, 1, SHUNT_WC_FLUSHED);
	arm_until_quiet(a->recv_cq);
}

static void a_send_that_waits_for_a_receive_keeps_nobody_awake(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	post_send(a, 1, 0, BUFFER_BYTES);
	settle(a);
	arm_until_quiet(a->send_cq);
	arm_until_quiet(b->recv_cq);
	post_recv(b, 2, 0, BUFFER_BYTES);
	assert_true(is_readable(a->send_cq, TEST_TIMEOUT_MS));
	expect_sent(a, 1);
}

static void a_peer_that_goes_wakes_the_descriptor_once(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	post_send(a, 1, 0, 8);
	settle(a);
	arm_until_quiet(a->send_cq);
	assert_ok(shunt_qp_destroy(b->qp));
	b->qp = NULL;
	assert_true(is_readable(a->send_cq, TEST_TIMEOUT_MS));
	expect_wc(a, a->send_cq, 1, SHUNT_WC_PEER_GONE);
	arm_until_quiet(a->send_cq);
}

/* A thread with its own CQs and QP, on a device that it shares. */
struct player {
	pthread_t thread;
	struct end end;
	size_t index;
	bool serves;
};

static void *play(void *arg)
{
	struct player *player = arg;
	struct end *end = &player->end;
	const size_t most = BUFFER_BYTES / THREADS / 8, at = player->index * 8 * most;
	uint64_t seed = player->index;

	for (size_t round = 0; round < test_count(1500, 20000); round++) {
		size_t size = test_random(&seed) % (round % 50 ? 64 : most);
		struct region scratch = region_create(end, 1, 0);

		post_recv(end, round, at, most);
		if (!player->serves)
			require(expect_received(end, round).length == size);
		pattern_fill(end->buffer.bytes + at + most, size, round);
		post_send(end, round, at + most, size);
		if (player->serves)
			require(expect_received(end, round).length == size);
		require(pattern_matches(end->buffer.bytes + at, size, round));
		expect_sent(end, round);
		region_destroy(&scratch);
	}
	return NULL;
}

static void threads_sleep_on_their_own_cqs_of_one_device(void **state)
{
	struct player players[2 * THREADS];
	struct pair *pair = *state;

	for (size_t i = 0; i < ARRAY_SIZE(players); i++) {
		struct end *end = &players[i].end;

		players[i] = (struct player){ .index = i / 2, .serves = i % 2 };
		*end = i % 2 ? pair->a : pair->b;
		end->peer = NULL;
		assert_ok(shunt_cq_create(end->device, NULL, &end->send_cq));
		assert_ok(shunt_cq_create(end->device, NULL, &end->recv_cq));
		end->qp = end_create_qp(end, NULL);
		if (i % 2)
			join(end, end->qp, &players[i - 1].end, players[i - 1].end.qp);
	}
	for (size_t i = 0; i < ARRAY_SIZE(players); i++)
		assert_ok(pthread_create(&players[i].thread, NULL, play, &players[i]));
	for (size_t i = 0; i < ARRAY_SIZE(players); i++)
		assert_ok(pthread_join(players[i].thread, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(players); i++) {
		assert_ok(shunt_qp_destroy(players[i].end.qp));
		assert_ok(shunt_cq_destroy(players[i].end.send_cq));
		assert_ok(shunt_cq_destroy(players[i].end.recv_cq));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_wait_ends_at_its_deadline),
		pair_test(a_message_wakes_the_descriptor_and_idleness_does_not),
		pair_test(polling_does_not_disarm),
		pair_test(a_completion_that_another_cq_s_poll_made_wakes_the_descriptor),
		pair_test(a_flush_wakes_the_descriptor),
		pair_test(a_send_that_waits_for_a_receive_keeps_nobody_awake),
		pair_test(a_peer_that_goes_wakes_the_descriptor_once),
		pair_test(threads_sleep_on_their_own_cqs_of_one_device),
	};

	return run_on_each_device(tests, argc, argv);
}
