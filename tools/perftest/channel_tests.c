// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loops of stream_lat, graph_lat, kernel_lat and stream_bw. */
#include "channel_link.h"
#include "gpu.h"

/* One thread writes, reads or sends up to this much, and a block anything longer. */
#define THREAD_BYTES 256
/* A longer send is waited for before the receive starts, so that all blocks can work on it. */
#define JOINT_BYTES 4096
#define TRIPS_PER_GRAPH 100
/* A queue runs on after a failure, so a long loop looks for one this often. */
#define ITERS_PER_CHECK 1024

static bool touches(const struct run *run)
{
	return run->plan->data != DATA_IGNORED;
}

/* `work` is what it would do to data that is not ignored. */
static struct step describe_step(const struct run *run, uint32_t work, uint32_t slot)
{
	const struct channel_link *link = run->link;

	return (struct step){
		.log = link->log,
		.out = (uint64_t *)run->out.start,
		.in = (uint64_t *)buffer_slot(&run->in, slot),
		.size = run->size,
		.iters_per_lap = run->plan->iters_per_sample,
		.flags = (touches(run) ? work : 0) | (run->end == CLIENT ? STEP_LEADS : 0) |
			 (run->plan->data == DATA_VERIFIED ? STEP_VERIFIES : 0),
	};
}

static void enqueue_step(const struct run *run, struct step step)
{
	const struct channel_link *link = run->link;

	gpu_launch(link->stream, link->kernels[KERNEL_STEP],
		   touches(run) && run->size > THREAD_BYTES ? KERNEL_THREADS : 1, &step);
}

static void enqueue_transfers(const struct run *run, uint32_t first, uint32_t count)
{
	struct channel_link *link = run->link;

	must(shunt_enqueue_run(&link->queue, &link->transfers[first], count), "enqueue a transfer");
}

static void check_now_and_then(const struct run *run, uint64_t iter)
{
	const struct channel_link *link = run->link;

	if (iter % ITERS_PER_CHECK == ITERS_PER_CHECK - 1)
		must(shunt_hub_status(link->hub, SHUNT_ANY_RANK), "go on");
}

/* Each is a kernel, a send and a receive. The server's last receive comes first instead. */
static void enqueue_trips(const struct run *run, uint64_t count)
{
	if (run->end == SERVER)
		enqueue_transfers(run, RECEIVE, 1);
	for (uint64_t i = 0; i < count; i++) {
		bool receives = run->end == CLIENT || i + 1 < count;
		bool is_joint = receives && run->size <= JOINT_BYTES;

		enqueue_step(run, describe_step(run, STEP_READS | STEP_WRITES, 0));
		enqueue_transfers(run, SEND, is_joint ? 2 : 1);
		if (receives && !is_joint)
			enqueue_transfers(run, RECEIVE, 1);
		check_now_and_then(run, i);
	}
}

static void *capture_trips(const struct run *run, uint64_t count)
{
	const struct channel_link *link = run->link;

	gpu_capture_begin(link->stream);
	enqueue_trips(run, count);
	return gpu_capture_end(link->stream);
}

static void replay_trips(const struct run *run, uint64_t count)
{
	const struct channel_link *link = run->link;

	for (uint64_t i = 0; i < count / TRIPS_PER_GRAPH; i++) {
		gpu_graph_launch(link->long_graph, link->stream);
		check_now_and_then(run, i);
	}
	for (uint64_t i = 0; i < count % TRIPS_PER_GRAPH; i++)
		gpu_graph_launch(link->short_graph, link->stream);
}

/* No kernel follows the last reply, so the host takes in the last message at both ends. */
static void end_ping_pong(const struct run *run)
{
	channel_end_loop(run);
	buffer_consume(&run->in, 0, run->last - 1);
}

static void ping_pong_on_stream(const struct run *run)
{
	channel_begin_loop(run);
	enqueue_trips(run, run->last - run->first);
	end_ping_pong(run);
}

static void ping_pong_in_graphs(const struct run *run)
{
	struct channel_link *link = run->link;

	if (!link->long_graph) {
		link->long_graph = capture_trips(run, TRIPS_PER_GRAPH);
		link->short_graph = capture_trips(run, 1);
	}
	channel_begin_loop(run);
	replay_trips(run, run->last - run->first);
	end_ping_pong(run);
}

static void ping_pong_in_kernel(const struct run *run)
{
	const struct channel_link *link = run->link;
	struct loop loop = { .step = describe_step(run, STEP_READS | STEP_WRITES, 0),
			     .iters = run->last - run->first };

	must(shunt_transfer_for_kernel(link->transfers[SEND], &loop.send), "give a kernel a send");
	must(shunt_transfer_for_kernel(link->transfers[RECEIVE], &loop.receive),
	     "give a kernel a receive");
	channel_begin_loop(run);
	if (run->size <= THREAD_BYTES)
		gpu_launch(link->stream, link->kernels[KERNEL_THREAD_LOOP], 1, &loop);
	else
		gpu_launch(link->stream, link->kernels[KERNEL_BLOCK_LOOP], KERNEL_THREADS, &loop);
	end_ping_pong(run);
}

static void send_stream(const struct run *run)
{
	struct step step = describe_step(run, STEP_WRITES, 0);
	/* With no data to write, a kernel is needed only to read the clock. */
	uint32_t iters_per_step = touches(run) ? 1 : step.iters_per_lap;

	step.iters_per_lap /= iters_per_step;
	channel_begin_loop(run);
	for (uint64_t i = 0; i < run->last - run->first; i++) {
		if (i % iters_per_step == 0)
			enqueue_step(run, step);
		enqueue_transfers(run, SEND, 1);
		check_now_and_then(run, i);
	}
	enqueue_transfers(run, RECEIVE, 1);
	channel_end_loop(run);
}

static void receive_stream(const struct run *run)
{
	struct channel_link *link = run->link;
	struct shunt_transfer **receives = &link->transfers[RECEIVE];
	uint64_t iters = run->last - run->first;
	uint32_t slot = 0;

	channel_begin_loop(run);
	must(shunt_enqueue_start(&link->queue, receives, iters < run->window ? iters : run->window),
	     "enqueue a receive");
	for (uint64_t i = 0; i < iters; i++) {
		slot = i ? next_slot(slot, run->window) : 0;
		must(shunt_enqueue_wait(&link->queue, &receives[slot], 1), "enqueue a wait");
		if (touches(run))
			enqueue_step(run, describe_step(run, STEP_READS, slot));
		if (i + run->window < iters)
			must(shunt_enqueue_start(&link->queue, &receives[slot], 1),
			     "enqueue a receive");
		check_now_and_then(run, i);
	}
	enqueue_transfers(run, SEND, 1);
	channel_end_loop(run);
	buffer_consume(&run->in, slot, run->last - 1);
}

const struct test stream_lat = {
	.name = "stream_lat",
	.summary = "a channel, ping-pong from a CUDA stream; latency is one way",
	.layer = &channel_layer,
	.pattern = PING_PONG,
	.objection = channel_objection,
	.loop = { ping_pong_on_stream, ping_pong_on_stream },
};

const struct test graph_lat = {
	.name = "graph_lat",
	.summary = "likewise from a CUDA graph",
	.layer = &channel_layer,
	.pattern = PING_PONG,
	.objection = channel_objection,
	.loop = { ping_pong_in_graphs, ping_pong_in_graphs },
};

const struct test kernel_lat = {
	.name = "kernel_lat",
	.summary = "likewise inside one kernel",
	.layer = &channel_layer,
	.pattern = PING_PONG,
	.objection = channel_objection,
	.loop = { ping_pong_in_kernel, ping_pong_in_kernel },
};

const struct test stream_bw = {
	.name = "stream_bw",
	.summary = "a channel, sends one after another from a CUDA stream",
	.layer = &channel_layer,
	.pattern = STREAM,
	.objection = channel_objection,
	.loop = { send_stream, receive_stream },
};
