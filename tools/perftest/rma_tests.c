// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loops of the put and get tests. */
#include <errno.h>

#include "rma_link.h"

/* The partner's death would not end a wait for a word. */
#define CHECK_EVERY_MS 100

/*
 * One word of host memory is its own signal: it holds the message's number. Anything else needs a
 * signal behind it, since no path promises that a put's last byte lands last.
 */
static bool is_own_signal(const struct run *run)
{
	return run->size == sizeof(uint64_t) && run->plan->data == DATA_IGNORED &&
	       run->plan->memory != MEMORY_CUDA;
}

static inline void put_and_signal(const struct run *run, bool as_one_word, uint64_t message)
{
	struct rma_link *link = run->link;
	struct shunt_request **request = &link->transport.requests[0];

	transport_finish(&link->transport, 0, "put");
	if (as_one_word) {
		*(uint64_t *)run->out.start = message;
		must(shunt_put(link->in.theirs, 0, run->out.start, run->size, NULL, request),
		     "put");
	} else {
		struct shunt_signal signal = { .size = sizeof(signal),
					       .remote = link->signal.theirs,
					       .value = message };

		buffer_produce(&run->out, 0, message);
		must(shunt_put_signal(link->in.theirs, 0, run->out.start, run->size, &signal, NULL,
				      request),
		     "put");
	}
}

static inline void await_put(const struct run *run, bool as_one_word, uint64_t message)
{
	const struct rma_link *link = run->link;
	const uint64_t *word = as_one_word ? (const uint64_t *)run->in.start : link->signal_word;
	int result, left_ms = link->transport.timeout_ms;

	while ((result = shunt_signal_wait(link->transport.worker, word, message,
					   CHECK_EVERY_MS)) == -ETIMEDOUT &&
	       (left_ms -= CHECK_EVERY_MS) > 0)
		control_check();
	must(result, "wait for a put");
	buffer_consume(&run->in, 0, message);
}

static void ping(const struct run *run)
{
	bool as_one_word = is_own_signal(run);

	transport_await_signal(run->link);
	stopwatch_start(run->watch);
	for (uint64_t message = run->first; message < run->last; message++) {
		put_and_signal(run, as_one_word, message);
		await_put(run, as_one_word, message);
		stopwatch_tick(run->watch);
	}
	transport_finish(run->link, 0, "put");
	stopwatch_stop(run->watch);
}

static void pong(const struct run *run)
{
	bool as_one_word = is_own_signal(run);

	transport_signal(run->link);
	for (uint64_t message = run->first; message < run->last; message++) {
		await_put(run, as_one_word, message);
		put_and_signal(run, as_one_word, message);
		stopwatch_tick(run->watch);
	}
	transport_finish(run->link, 0, "put");
}

static inline void start_put(const struct run *run, uint32_t slot, uint64_t message)
{
	struct rma_link *link = run->link;

	transport_finish(&link->transport, slot, "put");
	buffer_produce(&run->out, slot, message);
	must(shunt_put(link->in.theirs, slot * run->in.stride, buffer_slot(&run->out, slot),
		       run->size, NULL, &link->transport.requests[slot]),
	     "put");
}

static void put_stream(const struct run *run)
{
	transport_await_signal(run->link);
	stopwatch_start(run->watch);
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		transport_stream(run, start_put, first, batch_end(run, first), "put");
		transport_signal(run->link);
		transport_await_signal(run->link);
	}
	stopwatch_stop(run->watch);
}

static void serve_puts(const struct run *run)
{
	transport_signal(run->link);
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		transport_serve_until_signal(run->link);
		consume_batch(run, first);
		transport_signal(run->link);
	}
}

static inline void start_get(const struct run *run, uint32_t slot, uint64_t message)
{
	struct rma_link *link = run->link;

	transport_finish(&link->transport, slot, "get");
	must(shunt_get(link->out.theirs, slot * run->out.stride, buffer_slot(&run->in, slot),
		       run->size, NULL, &link->transport.requests[slot]),
	     "get");
	if (run->window == 1)
		transport_finish(&link->transport, slot, "get");
}

static void get_stream(const struct run *run)
{
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		transport_await_signal(run->link);
		if (first == run->first)
			stopwatch_start(run->watch);
		transport_stream(run, start_get, first, batch_end(run, first), "get");
		consume_batch(run, first);
		if (batch_end(run, first) == run->last)
			stopwatch_stop(run->watch);
		transport_signal(run->link);
	}
}

static void serve_gets(const struct run *run)
{
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		produce_batch(run, first);
		transport_signal(run->link);
		transport_serve_until_signal(run->link);
	}
}

const struct test put_lat = {
	.name = "put_lat",
	.summary = "puts that the target waits for, ping-pong; latency is one way",
	.layer = &rma_layer,
	.pattern = PING_PONG,
	.objection = transport_objection,
	.loop = { ping, pong },
};

const struct test put_bw = {
	.name = "put_bw",
	.summary = "puts, a window at a time",
	.layer = &rma_layer,
	.pattern = STREAM,
	.objection = transport_objection,
	.loop = { put_stream, serve_puts },
};

const struct test get_lat = {
	.name = "get_lat",
	.summary = "gets, one by one; latency is there and back",
	.layer = &rma_layer,
	.pattern = ONE_BY_ONE,
	.objection = transport_objection,
	.loop = { get_stream, serve_gets },
};

const struct test get_bw = {
	.name = "get_bw",
	.summary = "gets, a window at a time",
	.layer = &rma_layer,
	.pattern = STREAM,
	.objection = transport_objection,
	.loop = { get_stream, serve_gets },
};
