// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Active messages: contents, order, replies, fetches, refusals, and what a handler may not do. */
#include <shunt/am.h>

#include "transport/fixture.h"

enum {
	ASK,
	ANSWER,
	UNKNOWN = 200
};

struct inbox {
	struct shunt_worker *worker;
	uint64_t handled, fetched;
	/* Where payloads go. */
	char *buffer;
	struct shunt_request *request;
	struct shunt_am last;
};

static void await_count(struct pair *pair, const uint64_t *count, uint64_t value)
{
	uint64_t deadline = test_now_ms() + 5 * TEST_TIMEOUT_MS;

	while (*count < value)
		pair_turn(pair, deadline);
}

static int flush(struct pair *pair)
{
	struct shunt_request *request = NULL;
	int error = shunt_am_flush(pair->a.peer, &request);

	return pair_wait_on(pair, &request, error);
}

static void listen_with(struct end *end, unsigned int id, shunt_am_fn handler, struct inbox *inbox)
{
	inbox->worker = end->worker;
	require(!shunt_am_set_handler(end->worker, id, handler, inbox));
}

static void count(void *arg, const struct shunt_am *message)
{
	struct inbox *inbox = arg;

	inbox->last = *message;
	inbox->handled++;
}

static void check_and_fetch(void *arg, const struct shunt_am *message)
{
	struct inbox *inbox = arg;

	count(inbox, message);
	require(!((uintptr_t)message->header % 8) && !((uintptr_t)message->payload % 8));
	require(pattern_matches(message->header, message->header_length, message->length));
	require(!message->payload || pattern_matches(message->payload, message->length, 1));
	require(!shunt_am_fetch(message, inbox->buffer, message->length, NULL, &inbox->request));
}

static void send_one(struct pair *pair, struct inbox *inbox, const char *payload, size_t length,
		     size_t header_length)
{
	char header[SHUNT_AM_HEADER_MAX];
	struct shunt_request *request;
	struct shunt_status status;

	pattern_fill(header, header_length, length);
	memset(inbox->buffer, 0, length + 1);
	assert_ok(shunt_am_send(pair->a.peer, ASK, header, header_length, payload, length, NULL,
				&request));
	memset(header, 0, sizeof(header));
	await_count(pair, &inbox->handled, inbox->handled + 1);
	assert_ok(pair_wait(pair, &request, NULL));
	assert_ok(pair_wait(pair, &inbox->request, &status));
	assert_ptr_equal(inbox->last.peer, pair->b.peer);
	assert_int_equal(inbox->last.header_length, header_length);
	assert_int_equal(!!inbox->last.payload, header_length + length <= SHUNT_AM_EAGER_MAX);
	assert_int_equal(status.length, length);
	assert_true(pattern_matches(inbox->buffer, length, 1));
	assert_int_equal(inbox->buffer[length], 0);
}

static void every_size_arrives_whole(void **state)
{
	static const size_t headers[] = { 0, 1, 8, 13, SHUNT_AM_HEADER_MAX };
	struct pair *pair = *state;
	struct inbox inbox = {};

	listen_with(&pair->b, ASK, check_and_fetch, &inbox);
	for (int shared = 0; shared < 2; shared++) {
		char *payload = buffer_new(&pair->a, LONG_BYTES, shared);

		inbox.buffer = buffer_new(&pair->b, LONG_BYTES + 1, shared);
		pattern_fill(payload, LONG_BYTES, 1);
		for (size_t i = 0; i < sizeof(headers) / sizeof(headers[0]); i++) {
			const size_t edges[] = { 1, 32, 40, 256, SHUNT_AM_EAGER_MAX - headers[i] };

			for (size_t j = 0; j < 3 * sizeof(edges) / sizeof(edges[0]); j++)
				send_one(pair, &inbox, payload, edges[j / 3] + j % 3 - 1,
					 headers[i]);
		}
		send_one(pair, &inbox, payload, LONG_BYTES, 5);
		buffer_free(&pair->a, payload, shared);
		buffer_free(&pair->b, inbox.buffer, shared);
	}
}

static size_t length_of(uint64_t number)
{
	return number % 97 == 5 ? 20 * TEST_KIB : number % 7 * 100;
}

static void answer_fetched(void *arg, const struct shunt_am *message)
{
	uint64_t number = *(const uint64_t *)message->header;
	struct inbox *inbox = arg;

	require(!message->result && message->length == length_of(number));
	require(pattern_matches(message->payload, message->length, number));
	if (message->id == ASK)
		require(!shunt_am_send(message->peer, ANSWER, &number, sizeof(number),
				       message->payload, message->length, NULL, NULL));
	free((void *)message->payload);
	inbox->fetched++;
}

static void fetch_and_answer(void *arg, const struct shunt_am *message)
{
	struct inbox *inbox = arg;

	require(message->id == ANSWER || *(const uint64_t *)message->header == inbox->handled);
	inbox->handled++;
	require(!shunt_am_fetch_then(message, malloc(message->length + 1), message->length, NULL,
				     answer_fetched, inbox));
}

/* Both ends post far more than a rail holds, and before they are connected. */
static void floods_keep_their_order_and_are_all_answered(void **state)
{
	uint64_t total = test_count(20000, 100000);
	static char payload[20 * TEST_KIB];
	struct inbox asked[2] = {}, answered[2] = {};
	struct pair pair;
	struct end *ends[] = { &pair.a, &pair.b };

	end_open(&pair.a, &(struct shunt_context_attr){ .unexpected_bytes = 256 * TEST_MIB });
	end_open(&pair.b, &(struct shunt_context_attr){ .unexpected_bytes = 256 * TEST_MIB });
	for (int i = 0; i < 2; i++) {
		listen_with(ends[i], ASK, fetch_and_answer, &asked[i]);
		listen_with(ends[i], ANSWER, fetch_and_answer, &answered[i]);
	}
	for (int i = 0; i < 2; i++) {
		ends[i]->peer = end_dial(ends[i], &ends[!i]->address);
		for (uint64_t number = 0; number < total; number++) {
			pattern_fill(payload, length_of(number), number);
			assert_ok(shunt_am_send(ends[i]->peer, ASK, &number, sizeof(number),
						payload, length_of(number), NULL, NULL));
		}
	}
	await_count(&pair, &answered[0].fetched, total);
	await_count(&pair, &answered[1].fetched, total);
	assert_ok(flush(&pair));
	assert_int_equal(asked[1].handled + answered[1].handled, 2 * total);
	pair_close(&pair);
}

static void unknown_handler_fails_the_sender_alone(void **state)
{
	static char payload[100 * TEST_KIB];
	struct shunt_request *request;
	struct pair *pair = *state;
	struct inbox inbox = {};

	count_warnings();
	listen_with(&pair->b, ASK, count, &inbox);
	assert_ok(shunt_am_send(pair->a.peer, UNKNOWN, NULL, 0, payload, 8, NULL, NULL));
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, NULL, 0, NULL, NULL));
	assert_result(flush(pair), -ENOENT);
	assert_error_names("no handler 200");
	assert_int_equal(inbox.handled, 1);
	assert_ok(flush(pair));

	assert_ok(shunt_am_set_handler(pair->b.worker, ASK, NULL, NULL));
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
				&request));
	assert_result(pair_wait(pair, &request, NULL), -ENOENT);
	assert_error_names("no handler 0");
	assert_result(flush(pair), -ENOENT);
	assert_int_equal(inbox.handled, 1);
	assert_int_equal(warnings_counted(), 1);
	assert_ok(shunt_peer_status(pair->a.peer));
	assert_ok(shunt_peer_status(pair->b.peer));
}

static void payload_that_is_left_does_not_move(void **state)
{
	static char payload[100 * TEST_KIB];
	struct shunt_request *request;
	struct shunt_status status;
	struct pair *pair = *state;
	struct inbox inbox = {};

	listen_with(&pair->b, ASK, count, &inbox);
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
				&request));
	assert_result(shunt_wait(&request, 1, NULL), -ETIMEDOUT);
	assert_error_names("run its handlers");
	twins_meet();
	assert_ok(pair_wait(pair, &request, &status));
	assert_int_equal(status.length, 0);
	assert_int_equal(inbox.last.length, sizeof(payload));
	assert_result(shunt_am_fetch(&inbox.last, payload, sizeof(payload), NULL, &request),
		      -EINVAL);
	assert_error_names("only a handler");
}

static void try_everything(void *arg, const struct shunt_am *message)
{
	struct shunt_request *request, *fetch;
	struct inbox *inbox = arg;
	uint64_t handled = ++inbox->handled;
	static char bytes[400];

	require(!shunt_tag_recv(inbox->worker, message->peer, bytes, 1, 99, SHUNT_MASK_EXACT, NULL,
				&request));
	require(shunt_test(&request, NULL) == -EINPROGRESS);
	require(shunt_wait(&request, SHUNT_FOREVER, NULL) == -EDEADLK);
	require(shunt_worker_wait(inbox->worker, SHUNT_FOREVER) == -EDEADLK);
	require(shunt_worker_arm(inbox->worker) == -EDEADLK);
	require(shunt_peer_close(message->peer, 0) == -EDEADLK);
	require(!shunt_progress(inbox->worker));
	require(!shunt_cancel(request) && finish(request) == -ECANCELED);

	require(shunt_am_fetch(message, bytes, message->length - 1, NULL, &fetch) == -EMSGSIZE);
	require(!shunt_am_fetch(message, bytes, sizeof(bytes), NULL, &fetch) && !finish(fetch));
	require(shunt_am_fetch(message, bytes, sizeof(bytes), NULL, &fetch) == -EALREADY);
	require(!shunt_tag_send(message->peer, bytes, 8, handled, NULL, &request) && !request);
	require(inbox->handled == handled);
}

static void handler_may_post_but_not_wait(void **state)
{
	struct pair *pair = *state;
	struct inbox inbox = {};
	char payload[400];

	pattern_fill(payload, sizeof(payload), 1);
	listen_with(&pair->b, ASK, try_everything, &inbox);
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, payload, 8, NULL, NULL));
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL, NULL));
	assert_ok(flush(pair));
	assert_int_equal(inbox.handled, 2);
	recv_pattern(&pair->a, 8, 1);
}

static void bad_arguments_are_named(void **state)
{
	struct pair *pair = *state;
	struct shunt_peer *peer = pair->a.peer;
	char byte = 0;

	assert_result(shunt_am_set_handler(pair->a.worker, SHUNT_AM_HANDLERS, count, NULL),
		      -EINVAL);
	assert_result(shunt_am_set_handler(NULL, 0, count, NULL), -EINVAL);
	assert_result(shunt_am_send(NULL, 0, NULL, 0, NULL, 0, NULL, NULL), -EINVAL);
	assert_result(shunt_am_send(peer, SHUNT_AM_HANDLERS, NULL, 0, NULL, 0, NULL, NULL),
		      -EINVAL);
	assert_error_names("id is 256");
	assert_result(shunt_am_send(peer, 0, &byte, SHUNT_AM_HEADER_MAX + 1, NULL, 0, NULL, NULL),
		      -EMSGSIZE);
	assert_result(shunt_am_send(peer, 0, NULL, 1, NULL, 0, NULL, NULL), -EINVAL);
	assert_result(shunt_am_send(peer, 0, NULL, 0, NULL, 1, NULL, NULL), -EINVAL);
	assert_result(shunt_am_send(peer, 0, &byte, 1, &byte, -1, NULL, NULL), -EINVAL);
	assert_result(shunt_am_flush(peer, NULL), -EINVAL);
	assert_result(shunt_am_fetch(NULL, &byte, 1, NULL, NULL), -EINVAL);
	assert_ok(flush(pair));
}

static const struct shunt_context_attr small_limit = { .unexpected_bytes = 64 * TEST_KIB };

static void copies_are_bounded(void **state)
{
	static char payload[4 * TEST_KIB];
	struct inbox inbox = {};
	struct pair pair;
	uint64_t sent = 0;
	int error;

	pair_open(&pair, &small_limit);
	listen_with(&pair.b, ASK, count, &inbox);
	while (!(error = shunt_am_send(pair.a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
				       NULL)))
		assert_true(++sent < 100000);
	assert_result(error, -ENOBUFS);
	assert_error_names("SHUNT_UNEXPECTED_BYTES");
	sent = of_twin(sent);
	assert_ok(flush(&pair));
	assert_int_equal(inbox.handled, sent);
	assert_ok(shunt_am_send(pair.a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL, NULL));
	pair_close(&pair);
}

/* There are also more of them than the target would queue answers for. */
static void tagged_messages_at_their_limit_hold_up_none(void **state)
{
	static char payload[SHUNT_AM_EAGER_MAX + 1];
	uint64_t total = test_count(10000, 100000);
	struct shunt_request *request;
	struct inbox inbox = {};
	struct pair pair;

	count_warnings();
	pair_open(&pair, &small_limit);
	listen_with(&pair.b, ASK, count, &inbox);
	for (int i = 0; i < 1000; i++)
		start_send(&pair.a, payload, 8, i);
	for (uint64_t i = 0; i < total; i++) {
		assert_ok(shunt_am_send(pair.a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
					&request));
		shunt_progress(pair.b.worker);
	}
	assert_ok(flush(&pair));
	assert_int_equal(inbox.handled, total);
	pair_close(&pair);
}

static void note_end_of_fetch(void *arg, const struct shunt_am *message)
{
	struct inbox *inbox = arg;

	inbox->last = *message;
	inbox->fetched++;
}

static void start_fetching(void *arg, const struct shunt_am *message)
{
	struct inbox *inbox = arg;

	inbox->handled++;
	require(!shunt_am_fetch_then(message, inbox->buffer, message->length, NULL,
				     note_end_of_fetch, inbox));
}

/* Leaves the fetch under way, with its sender making no more progress. */
static void begin_long_fetch(struct pair *pair, struct inbox *inbox)
{
	static char payload[16 * TEST_MIB], buffer[sizeof(payload)];
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_request *request;

	pair_open(pair, NULL);
	*inbox = (struct inbox){ .buffer = buffer };
	listen_with(&pair->b, ASK, start_fetching, inbox);
	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
				&request));
	while (!inbox->handled) {
		shunt_progress(pair->a.worker);
		shunt_progress(pair->b.worker);
		assert_true(test_now_ms() < deadline);
	}
}

static void fetch_that_is_cut_short_reports_once(void **state)
{
	struct inbox inbox;
	struct pair pair;

	count_warnings();
	begin_long_fetch(&pair, &inbox);
	end_close(&pair.a);
	await_count(&pair, &inbox.fetched, 1);
	assert_ptr_equal(inbox.last.payload, inbox.buffer);
	/* A device that reads may have had it all by then. */
	assert_true(inbox.last.result < 0 || device_has_cap(SHUNT_CAP_ASYNC_READ));
	end_close(&pair.b);
	assert_int_equal(inbox.fetched, 1);

	begin_long_fetch(&pair, &inbox);
	end_close(&pair.b);
	assert_int_equal(inbox.fetched, 1);
	assert_int_equal(inbox.last.result, -ECANCELED);
	assert_null(inbox.last.peer);
	assert_true(flush(&pair) < 0);
	end_close(&pair.a);
}

static void sender_that_never_polls_hears_that_its_peer_has_gone(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct pair *pair = *state;

	assert_ok(shunt_am_send(pair->a.peer, ASK, NULL, 0, NULL, 0, NULL, NULL));
	end_close(&pair->b);
	while (!shunt_am_send(pair->a.peer, ASK, NULL, 0, NULL, 0, NULL, NULL)) {
		assert_true(test_now_ms() < deadline);
		test_sleep_us(1000);
	}
	assert_error_names("the peer");
}

static void echo(void *arg, const struct shunt_am *message)
{
	require(!shunt_am_send(message->peer, ANSWER, NULL, 0, message->payload, message->length,
			       NULL, NULL));
}

static void serve_asleep(int socket, void *arg)
{
	struct shunt_worker_attr attr = { sizeof(attr), .flags = SHUNT_WORKER_PROGRESS_THREAD };
	struct end end = {};

	require(!shunt_context_create(NULL, &end.context));
	require(!shunt_worker_create(end.context, &attr, &end.worker));
	require(!shunt_am_set_handler(end.worker, ASK, echo, NULL));
	require(!shunt_worker_address(end.worker, &end.address));
	require(tell(socket, &end.address, sizeof(end.address)));
	require(meet(socket));
	end_close(&end);
}

static void progress_thread_answers_for_a_sleeping_program(void **state)
{
	struct child child = child_start(serve_asleep, NULL);
	struct shunt_address address;
	struct inbox inbox = {};
	struct end end;

	end_open(&end, NULL);
	listen_with(&end, ANSWER, count, &inbox);
	assert_true(hear(child.socket, &address, sizeof(address)));
	end.peer = end_dial(&end, &address);
	for (uint64_t i = 0; i < test_count(1000, 100000); i++) {
		assert_ok(shunt_am_send(end.peer, ASK, NULL, 0, &i, sizeof(i), NULL, NULL));
		while (inbox.handled == i)
			assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
		assert_int_equal(inbox.last.length, sizeof(i));
	}
	assert_true(meet(child.socket));
	assert_ok(child_finish(&child));
	end_close(&end);
}

static void send_and_close(int socket, void *arg)
{
	static char payload[SHUNT_AM_EAGER_MAX];
	struct end end;

	end_open(&end, NULL);
	end.peer = end_dial(&end, arg);
	for (int i = 0; i < 200; i++)
		require(!shunt_am_send(end.peer, ASK, NULL, 0, payload, sizeof(payload), NULL,
				       NULL));
	require(!shunt_peer_close(end.peer, TEST_TIMEOUT_MS));
}

static void close_delivers_what_was_copied(void **state)
{
	struct inbox inbox = {};
	struct child child;
	struct end end;

	end_open(&end, NULL);
	listen_with(&end, ASK, count, &inbox);
	child = child_start(send_and_close, &end.address);
	while (!inbox.handled || !shunt_peer_status(inbox.last.peer))
		assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
	assert_int_equal(inbox.handled, 200);
	assert_ok(child_finish(&child));
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(every_size_arrives_whole),
		cmocka_unit_test(floods_keep_their_order_and_are_all_answered),
		pair_test(unknown_handler_fails_the_sender_alone),
		pair_test(payload_that_is_left_does_not_move),
		pair_test(handler_may_post_but_not_wait),
		pair_test(bad_arguments_are_named),
		cmocka_unit_test(copies_are_bounded),
		cmocka_unit_test(tagged_messages_at_their_limit_hold_up_none),
		cmocka_unit_test(fetch_that_is_cut_short_reports_once),
		pair_test(sender_that_never_polls_hears_that_its_peer_has_gone),
		cmocka_unit_test(progress_thread_answers_for_a_sleeping_program),
		cmocka_unit_test(close_delivers_what_was_copied),
	};

	return run_selected_tests(tests, argc, argv);
}
