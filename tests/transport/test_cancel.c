// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Deadlines and cancellation: what has completed is never touched again. */
#include <signal.h>
#include <sys/wait.h>

#include "connectx/controls.h"
#include "transport/fixture.h"

#define GUARD 0xc3

static char outgoing[LONG_BYTES], incoming[LONG_BYTES];

static void wait_times_out_and_says_what_it_waits_for(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *recv = start_recv(&pair->b, incoming, 8, 1);
	struct shunt_request *send = start_send(&pair->a, outgoing, LONG_BYTES, 2);
	uint64_t began = test_now_ms();

	assert_result(shunt_wait(&recv, 30, NULL), -ETIMEDOUT);
	assert_true(test_now_ms() - began >= 29);
	assert_error_names("a matching message");
	assert_result(shunt_wait(&send, 0, NULL), -ETIMEDOUT);
	assert_error_names("post a matching receive");
	twins_meet();
	send_pattern(&pair->a, 8, 1);
	assert_ok(shunt_wait(&recv, TEST_TIMEOUT_MS, NULL));
}

static void cancelled_receive_leaves_the_message_for_the_next(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *recv;

	memset(incoming, GUARD, 8);
	recv = start_recv(&pair->b, incoming, 8, 1);
	assert_ok(shunt_cancel(recv));
	assert_ok(shunt_cancel(recv));
	send_pattern(&pair->a, 8, 1);
	assert_result(pair_wait(pair, &recv, NULL), -ECANCELED);
	recv_pattern(&pair->b, 8, 1);
	assert_true(bytes_all_equal(incoming, 8, GUARD));
}

static void cancel_that_comes_too_late_changes_nothing(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *recv = start_recv(&pair->b, incoming, LONG_BYTES, 1), *send;

	pattern_fill(outgoing, LONG_BYTES, 1);
	send = start_send(&pair->a, outgoing, LONG_BYTES, 1);
	/* Its announcement is on the wire, and will find the receive first. */
	assert_ok(shunt_cancel(send));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_ok(shunt_cancel(recv));
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_true(pattern_matches(incoming, LONG_BYTES, 1));
}

static void send_that_was_delivered_is_not_cancelled(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *recv = start_recv(&pair->b, incoming, LONG_BYTES, 1);
	struct shunt_request *send = start_send(&pair->a, outgoing, LONG_BYTES, 1);
	int received;

	twins_meet();
	shunt_progress(pair->b.worker);
	shunt_progress(pair->a.worker);
	/* Where it may, the receiver reads the rest by itself. */
	received = shunt_wait(&recv, 200, NULL);
	twins_meet();
	assert_ok(shunt_cancel(send));
	received = of_twin(pair_wait_on(pair, &recv, received));
	assert_result(pair_wait(pair, &send, NULL), received);
}

static void cancelled_send_is_never_received(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *send = start_send(&pair->a, outgoing, LONG_BYTES, 1);

	pair_settle(pair);
	assert_result(shunt_tag_probe(pair->b.worker, pair->b.peer, 1, SHUNT_MASK_EXACT, NULL), 1);
	twins_meet();
	assert_ok(shunt_cancel(send));
	assert_result(shunt_wait(&send, 5, NULL), -ETIMEDOUT);
	assert_error_names("answer the cancellation");
	twins_meet();
	assert_result(pair_wait(pair, &send, NULL), -ECANCELED);
	assert_result(shunt_tag_probe(pair->b.worker, pair->b.peer, 1, SHUNT_MASK_EXACT, NULL), 0);
}

static void send_that_is_still_queued_cancels_at_once(void **state)
{
	struct shunt_request *send;
	struct pair pair;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	send = start_send(&pair.a, outgoing, 8, 1);
	assert_result(shunt_wait(&send, 1, NULL), -ETIMEDOUT);
	assert_error_names("answer the connection");
	assert_ok(shunt_cancel(send));
	assert_result(shunt_test(&send, NULL), -ECANCELED);
	pair_close(&pair);
}

static void cancel_in_mid_transfer_fails_both_ends(void **state)
{
	struct pair *pair = *state;

	for (int by_sender = 0; by_sender < 2; by_sender++) {
		struct shunt_request *send = start_send(&pair->a, outgoing, LONG_BYTES, 1), *recv;
		int result;

		pair_settle(pair);
		recv = start_recv(&pair->b, incoming, LONG_BYTES, 1);
		assert_result(shunt_test(&send, NULL), -EINPROGRESS);
		twins_meet();
		assert_ok(shunt_cancel(by_sender ? send : recv));
		twins_meet();
		result = pair_wait(pair, &recv, NULL);
		/* A read may have finished before the word from its sender comes. */
		assert_true(result == -ECANCELED || (!result && by_sender && device_reads()));
		memset(incoming, GUARD, LONG_BYTES);
		result = of_twin(result);
		assert_result(pair_wait(pair, &send, NULL), result);
		pair_settle(pair);
		assert_true(bytes_all_equal(incoming, LONG_BYTES, GUARD));
	}
	send_pattern(&pair->a, 100, 2);
	recv_pattern(&pair->b, 100, 2);
}

struct stream {
	size_t length;
	bool shared;
};

static void send_until_closed(int socket, void *arg)
{
	const struct stream *stream = arg;
	struct shunt_request *send;
	struct end end;
	char *buffer;

	end_join(&end, socket, NULL);
	buffer = buffer_new(&end, stream->length, stream->shared);
	while (!shunt_tag_send(end.peer, buffer, stream->length, 1, NULL, &send))
		finish(send);
	buffer_free(&end, buffer, stream->shared);
	end_close(&end);
}

/* Returns whether the cancellation had to wait for the stopped sender. */
static bool stop_and_cancel(struct end *end, pid_t sender, char *buffer, size_t length)
{
	/* A NIC needs time to finish its reads, but not the peer. The model's stops with that. */
	int patience_ms = device_reads() && !connectx() ? TEST_TIMEOUT_MS : 5;
	struct shunt_request *recv;
	bool was_busy;
	int result;

	while (!shunt_tag_probe(end->worker, end->peer, 1, SHUNT_MASK_EXACT, NULL))
		assert_ok(shunt_worker_wait(end->worker, TEST_TIMEOUT_MS));
	recv = start_recv(end, buffer, length, 1);
	test_sleep_us(300);
	assert_ok(kill(sender, SIGSTOP));
	assert_result(waitpid(sender, NULL, WUNTRACED), sender);
	twins_meet();
	assert_ok(shunt_cancel(recv));
	result = shunt_wait(&recv, patience_ms, NULL);
	was_busy = result == -ETIMEDOUT;
	if (was_busy) {
		assert_error_names(connectx() ? "the device to read" : "finish writing the buffer");
		assert_ok(kill(sender, SIGCONT));
		result = finish(recv);
	}
	assert_result(result, -ECANCELED);
	memset(buffer, GUARD, length);
	assert_ok(kill(sender, SIGCONT));
	return was_busy;
}

static void nothing_lands_after_cancel_when_a_stopped_peer_resumes(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		struct stream stream = { 16 * TEST_MIB, shared };
		struct child sender = child_start(send_until_closed, &stream);
		struct end end;
		char *buffer;

		end_join(&end, sender.socket, NULL);
		buffer = buffer_new(&end, stream.length, shared);
		for (size_t i = 0; i < test_count(10, 200); i++) {
			bool was_busy = stop_and_cancel(&end, sender.pid, buffer, stream.length);

			/* Only memory that the sender maps can make a cancellation wait. */
			assert_true(shared || connectx() || !was_busy);
			/* Its next message shows that it is past the last one. */
			while (!shunt_tag_probe(end.worker, end.peer, 1, SHUNT_MASK_EXACT, NULL))
				assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
			assert_true(bytes_all_equal(buffer, stream.length, GUARD));
		}
		buffer_free(&end, buffer, shared);
		end_close(&end);
		assert_ok(child_finish(&sender));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(wait_times_out_and_says_what_it_waits_for),
		pair_test(cancelled_receive_leaves_the_message_for_the_next),
		pair_test(cancel_that_comes_too_late_changes_nothing),
		pair_test(send_that_was_delivered_is_not_cancelled),
		pair_test(cancelled_send_is_never_received),
		cmocka_unit_test(send_that_is_still_queued_cancels_at_once),
		pair_test(cancel_in_mid_transfer_fails_both_ends),
		cmocka_unit_test(nothing_lands_after_cancel_when_a_stopped_peer_resumes),
	};

	return run_selected_tests(tests, argc, argv);
}
