// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loops of the send, write and read tests. */
#include "verbs_link.h"

/* Waits for the slot to be free, then sends or writes from it. */
static void transmit(const struct run *run, enum shunt_opcode opcode, uint32_t slot,
		     uint64_t message)
{
	verbs_await_sends(run->link, run->window - 1);
	buffer_produce(&run->out, slot, message);
	verbs_post(run, opcode, slot);
}

/* Takes a ping or a pong, and is ready for the next before the other end can send it. */
static void take_turn(const struct run *run, uint64_t message)
{
	verbs_await_receives(run->link, 0);
	buffer_consume(&run->in, 0, message);
	if (message + 1 < run->last)
		verbs_post_receive(run, 0);
}

static void ping(const struct run *run, enum shunt_opcode opcode)
{
	verbs_await_signal(run->link);
	verbs_post_receive(run, 0);
	stopwatch_start(run->watch);
	for (uint64_t message = run->first; message < run->last; message++) {
		transmit(run, opcode, 0, message);
		take_turn(run, message);
		stopwatch_tick(run->watch);
	}
	verbs_await_sends(run->link, 0);
	stopwatch_stop(run->watch);
}

static void pong(const struct run *run, enum shunt_opcode opcode)
{
	verbs_post_receive(run, 0);
	verbs_signal(run->link);
	for (uint64_t message = run->first; message < run->last; message++) {
		take_turn(run, message);
		transmit(run, opcode, 0, message);
		stopwatch_tick(run->watch);
	}
	verbs_await_sends(run->link, 0);
}

static void send_ping(const struct run *run)
{
	ping(run, SHUNT_WR_SEND);
}

static void send_pong(const struct run *run)
{
	pong(run, SHUNT_WR_SEND);
}

/* Watching the last byte instead would assume that it lands last, which no device promises. */
static void write_ping(const struct run *run)
{
	ping(run, SHUNT_WR_WRITE_IMM);
}

static void write_pong(const struct run *run)
{
	pong(run, SHUNT_WR_WRITE_IMM);
}

static void transmit_range(const struct run *run, enum shunt_opcode opcode, uint64_t first,
			   uint64_t last)
{
	uint32_t slot = 0;

	for (uint64_t message = first; message < last; message++) {
		transmit(run, opcode, slot, message);
		slot = next_slot(slot, run->window);
		stopwatch_tick(run->watch);
	}
}

/* Keeps a window of receives or reads posted, and takes in each as it completes. */
static void collect_range(const struct run *run, bool by_reading, uint64_t first, uint64_t last)
{
	uint32_t slot = 0, free_slot = 0;
	uint64_t posted = first;

	for (uint64_t message = first; message < last; message++) {
		for (; posted < last && posted < message + run->window; posted++) {
			if (by_reading)
				verbs_post(run, SHUNT_WR_READ, free_slot);
			else
				verbs_post_receive(run, free_slot);
			free_slot = next_slot(free_slot, run->window);
		}
		if (by_reading)
			verbs_await_sends(run->link, posted - message - 1);
		else
			verbs_await_receives(run->link, posted - message - 1);
		buffer_consume(&run->in, slot, message);
		slot = next_slot(slot, run->window);
		stopwatch_tick(run->watch);
	}
}

static void send_stream(const struct run *run)
{
	verbs_await_signal(run->link);
	stopwatch_start(run->watch);
	transmit_range(run, SHUNT_WR_SEND, run->first, run->last);
	verbs_await_sends(run->link, 0);
	verbs_await_signal(run->link);
	stopwatch_stop(run->watch);
}

static void receive_stream(const struct run *run)
{
	verbs_signal(run->link);
	collect_range(run, false, run->first, run->last);
	verbs_signal(run->link);
}

static void write_stream(const struct run *run)
{
	verbs_await_signal(run->link);
	stopwatch_start(run->watch);
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		transmit_range(run, SHUNT_WR_WRITE, first, batch_end(run, first));
		verbs_signal(run->link);
		verbs_await_signal(run->link);
	}
	stopwatch_stop(run->watch);
}

static void serve_writes(const struct run *run)
{
	verbs_signal(run->link);
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		verbs_serve_until_signal(run->link);
		consume_batch(run, first);
		verbs_signal(run->link);
	}
}

static void read_stream(const struct run *run)
{
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		verbs_await_signal(run->link);
		if (first == run->first)
			stopwatch_start(run->watch);
		collect_range(run, true, first, batch_end(run, first));
		if (batch_end(run, first) == run->last)
			stopwatch_stop(run->watch);
		verbs_signal(run->link);
	}
}

static void serve_reads(const struct run *run)
{
	for (uint64_t first = run->first; first < run->last; first = batch_end(run, first)) {
		produce_batch(run, first);
		verbs_signal(run->link);
		verbs_serve_until_signal(run->link);
	}
}

const struct test send_lat = {
	.name = "send_lat",
	.summary = "verbs sends, ping-pong; latency is one way",
	.layer = &verbs_layer,
	.pattern = PING_PONG,
	.loop = { send_ping, send_pong },
};

const struct test send_bw = {
	.name = "send_bw",
	.summary = "verbs sends, a window at a time",
	.layer = &verbs_layer,
	.pattern = STREAM,
	.loop = { send_stream, receive_stream },
};

const struct test write_lat = {
	.name = "write_lat",
	.summary = "RDMA writes with immediate data, ping-pong; latency is one way",
	.layer = &verbs_layer,
	.pattern = PING_PONG,
	.loop = { write_ping, write_pong },
};

const struct test write_bw = {
	.name = "write_bw",
	.summary = "RDMA writes, a window at a time",
	.layer = &verbs_layer,
	.pattern = STREAM,
	.loop = { write_stream, serve_writes },
};

const struct test read_lat = {
	.name = "read_lat",
	.summary = "RDMA reads, one by one; latency is there and back",
	.layer = &verbs_layer,
	.pattern = ONE_BY_ONE,
	.loop = { read_stream, serve_reads },
};

const struct test read_bw = {
	.name = "read_bw",
	.summary = "RDMA reads, a window at a time",
	.layer = &verbs_layer,
	.pattern = STREAM,
	.loop = { read_stream, serve_reads },
};
