// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The library's own events. */
#include <shunt/am.h>
#include <stdio.h>
#include <unistd.h>

#include "observe/traces.h"

#define RANKS 4
#define LAPS 5

static char out[LONG_BYTES], in[LONG_BYTES];

static void open_traced(struct pair *pair)
{
	setenv("SHUNT_TRACE", trace_path, 1);
	pair_open(pair, NULL);
}

/* Perfetto would show a slice with no end as lasting for ever. */
static void close_and_read(struct pair *pair)
{
	static const char *const spans[] = { "connect",	 "send",   "receive", "am-send",
					     "am-fetch", "atomic", "flush" };

	pair_close(pair);
	read_trace(trace_path);
	for (size_t i = 0; i < sizeof(spans) / sizeof(spans[0]); i++)
		assert_int_equal(count_events(spans[i], 'b', ""), count_events(spans[i], 'e', ""));
	assert_int_equal(count_events("wait", 'B', ""), count_events("wait", 'E', ""));
}

static void shows_connections_transfers_and_waits(void **state)
{
	struct shunt_request *sending, *receiving;
	struct pair pair;

	open_traced(&pair);
	assert_null(start_send(&pair.a, out, 8, 0x11));
	sending = start_send(&pair.a, out, LONG_BYTES, 0x22);
	receiving = start_recv(&pair.b, in, LONG_BYTES, 0x22);
	assert_ok(pair_wait(&pair, &receiving, NULL));
	assert_ok(pair_wait(&pair, &sending, NULL));
	receiving = start_recv(&pair.b, in, 8, 0x33);
	for (int i = 0; i < 5; i++)
		assert_result(shunt_wait(&receiving, 40, NULL), -ETIMEDOUT);
	assert_ok(shunt_cancel(receiving));
	start_recv(&pair.b, in, 8, 0x44);
	shunt_trace_event(1, 2);
	close_and_read(&pair);

	assert_int_equal(count_events("connect", 'e', "over shm0"), 2);
	assert_int_equal(count_events("disconnect", 'i', ""), 2);
	find_event("send", 'i', "\"bytes\":8,\"protocol\":\"eager\",\"tag\":\"0x11\"");
	find_event("unexpected", 'i', "\"tag\":\"0x11\"");
	find_event("send", 'e', "\"protocol\":\"stream\",\"tag\":\"0x22\"");
	find_event("receive", 'e', "\"protocol\":\"stream\",\"tag\":\"0x22\"");
	assert_true(find_event("announce", 'i', "\"from\"") < find_event("fetch", 'i', "\"to\""));
	assert_true(find_event("fetch", 'i', "\"to\"") < find_event("finish", 'i', "\"from\""));
	assert_int_equal(count_events("wait", 'E', "\"timed_out\":1"), 5);
	find_event("sleep", 'B', "");
	find_event("receive", 'e', "the receive was cancelled");
	find_event("event 1", 'i', "\"parameter\":2");
}

static void fetch(void *fetching, const struct shunt_am *message)
{
	if (!message->payload)
		assert_ok(shunt_am_fetch(message, in, sizeof(in), NULL, fetching));
}

static void shows_active_messages(void **state)
{
	struct shunt_request *sending, *fetching;
	struct pair pair;

	count_warnings();
	open_traced(&pair);
	assert_ok(shunt_am_set_handler(pair.b.worker, 7, fetch, &fetching));
	assert_ok(shunt_am_send(pair.a.peer, 7, NULL, 0, out, 24, NULL, NULL));
	assert_ok(shunt_am_send(pair.a.peer, 8, NULL, 0, out, 24, NULL, NULL));
	assert_ok(shunt_am_send(pair.a.peer, 7, NULL, 0, out, LONG_BYTES, NULL, &sending));
	assert_ok(pair_wait(&pair, &sending, NULL));
	close_and_read(&pair);

	find_event("am-send", 'i', "\"bytes\":24,\"protocol\":\"eager\",\"handler\":7");
	find_event("am-send", 'e', "\"protocol\":\"stream\",\"handler\":7");
	find_event("am-fetch", 'e', "\"protocol\":\"stream\",\"handler\":7");
	assert_int_equal(count_events("handler 7", 'B', ""), 2);
	assert_int_equal(count_events("", 'E', ""), 2);
	find_event("fallback", 'i', "\"kind\":\"no-handler\"");
}

static void shows_one_sided_operations(void **state)
{
	static uint64_t words[4];
	struct shunt_remote *mapped, *served;
	struct shunt_request *flushing;
	struct pair pair;

	open_traced(&pair);
	mapped = reach(&pair, buffer_new(&pair.b, 4096, true), 4096);
	served = reach(&pair, words, sizeof(words));
	assert_ok(shunt_put(mapped, 8, out, 24, NULL, NULL));
	assert_ok(shunt_atomic(served, 16, SHUNT_ATOMIC_ADD, 1, 0, NULL, NULL));
	assert_ok(shunt_rma_flush(pair.a.worker, pair.a.peer, &flushing));
	assert_ok(pair_wait(&pair, &flushing, NULL));
	assert_result(shunt_signal_wait(pair.b.worker, &words[2], 2, 1), -ETIMEDOUT);
	assert_ok(shunt_atomic(served, 24, SHUNT_ATOMIC_ADD, 1, 0, NULL, NULL));
	close_and_read(&pair);

	find_event("put", 'i', "\"bytes\":24,\"protocol\":\"mapped\",\"offset\":8");
	assert_true(find_event("served-word", 'i', "\"offset\":16") <
		    find_event("atomic", 'e', "\"offset\":16"));
	find_event("atomic", 'e', "\"error\":");
	find_event("flush", 'e', "");
	find_event("signal-wait", 'b', "\"value\":2");
}

/* Naps double from 25 to 800 us, so 2 ms hold 5 only if they start short. A busy machine takes
 * tries. */
static void each_wait_for_a_signal_starts_with_short_naps(void **state)
{
	const struct shunt_trace_attr attr = { sizeof(attr), SHUNT_TRACE_LIBRARY, 64 * TEST_KIB };
	static const uint64_t word;
	struct pair pair;
	size_t nr_naps = 0;

	pair_open(&pair, NULL);
	for (uint64_t began = test_now_ms();
	     nr_naps < 5 && test_now_ms() < began + TEST_TIMEOUT_MS;) {
		assert_result(shunt_signal_wait(pair.a.worker, &word, 1, 10), -ETIMEDOUT);
		assert_ok(shunt_trace_open(trace_path, &attr));
		assert_result(shunt_signal_wait(pair.a.worker, &word, 1, 2), -ETIMEDOUT);
		assert_ok(shunt_trace_close());
		read_trace(trace_path);
		nr_naps = count_events("sleep", 'B', "");
		assert_ok(unlink(trace_path));
	}
	assert_true(nr_naps >= 5);
	pair_close(&pair);
}

/* A token goes round. Each hop has its own tag, and is marked before it is sent. */
static void pass_token(struct rank *rank)
{
	struct end *end = &rank->end;

	for (int hop = rank->number; hop < RANKS * LAPS; hop += RANKS) {
		end->peer = rank->peers[(hop + RANKS - 1) % RANKS];
		require(!hop || !finish(start_recv(end, in, 8, hop)));
		test_sleep_us(200);
		shunt_trace_event(hop, rank->number);
		end->peer = rank->peers[(hop + 1) % RANKS];
		require(hop + 1 == RANKS * LAPS || !finish(start_send(end, out, 8, hop + 1)));
	}
}

static void puts_all_ranks_on_one_time_line(void **state)
{
	double time = 0, process = 0;

	setenv("SHUNT_TRACE", trace_path, 1);
	run_ranks(RANKS, pass_token);
	read_trace(trace_path);
	assert_int_equal(count_events("process_name", 'M', ""), RANKS);
	for (int hop = 0; hop < RANKS * LAPS; hop++) {
		const char *event;
		char name[32];

		snprintf(name, sizeof(name), "event %d", hop);
		event = find_event(name, 'i', "");
		assert_true(json_number(event, "ts") > time + 100);
		assert_true(json_number(event, "pid") != process);
		time = json_number(event, "ts");
		process = json_number(event, "pid");
	}
}

static void a_programs_trace_gets_them_only_if_it_asks(void **state)
{
	struct shunt_trace_attr attr = { .size = sizeof(attr) };
	struct pair pair;

	pair_open(&pair, NULL);
	for (int asks = 0; asks < 2; asks++) {
		attr.flags = asks ? SHUNT_TRACE_LIBRARY : 0;
		assert_ok(shunt_trace_open(trace_path, &attr));
		assert_null(start_send(&pair.a, out, 8, 1));
		assert_ok(shunt_trace_close());
		read_trace(trace_path);
		assert_int_equal(count_events("send", 'i', ""), asks);
		assert_ok(unlink(trace_path));
	}
	pair_close(&pair);
}

static void a_bad_setting_fails_the_context(void **state)
{
	struct shunt_context *context;

	setenv("SHUNT_TRACE", trace_folder, 1);
	assert_result(shunt_context_create(NULL, &context), -EISDIR);
	assert_error_names("SHUNT_TRACE");
	setenv("SHUNT_TRACE", trace_path, 1);
	setenv("SHUNT_TRACE_BYTES", "lots", 1);
	assert_result(shunt_context_create(NULL, &context), -EINVAL);
	assert_error_names("SHUNT_TRACE_BYTES");
	setenv("SHUNT_TRACE", "off", 1);
	assert_ok(shunt_context_create(NULL, &context));
	shunt_context_destroy(context);
	assert_result(access(trace_path, F_OK), -1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		trace_test(shows_connections_transfers_and_waits),
		trace_test(shows_active_messages),
		trace_test(shows_one_sided_operations),
		trace_test(each_wait_for_a_signal_starts_with_short_naps),
		trace_test(puts_all_ranks_on_one_time_line),
		trace_test(a_programs_trace_gets_them_only_if_it_asks),
		trace_test(a_bad_setting_fails_the_context),
	};

	setenv("SHUNT_PLUGINS", "shm", 1);
	return run_selected_tests(tests, argc, argv);
}
