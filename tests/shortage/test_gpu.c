// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages of the host's and the GPU's resources, under transfers and channels, on the double. */
#include <shunt/batch.h>
#include <shunt/cuda.h>

#include "gpu/driver.h"
#include "shortage/end.h"
#include "shortage/job.h"

#define MAX_BUFFERS 16
#define PARTITIONS 4
#define CHANNEL_BYTES (100 * KIB)

static struct buffer buffers[MAX_BUFFERS];
static int nr_buffers;
static struct CUstream_st *stream;
static struct shunt_hub *hub;

static void set_flag(void *flag)
{
	store_release((bool *)flag, true);
}

/* The double lets go of what graphs held on a thread of its own, in order. */
static void await_destructors(void)
{
	bool has_run = false;
	void *last;

	require(!cu.cuUserObjectCreate(&last, &has_run, set_flag, 1, CUDA_OBJECT_NO_SYNC));
	require(!cu.cuUserObjectRelease(last, 1));
	while (!load_acquire(&has_run))
		test_sleep_us(100);
}

static void release_gpu(void *unused)
{
	require(!cu.cuStreamSynchronize(stream) && !cu.cuStreamDestroy(stream));
	await_destructors();
	while (nr_buffers--)
		if (buffers[nr_buffers].kind != BUFFER_SHUNT_DEVICE)
			buffer_destroy(&buffers[nr_buffers]);
	nr_buffers = 0;
}

/* It comes first, so that the buffers outlast the context. */
static void take_gpu(void)
{
	gpu_select(0);
	require(!cu.cuStreamCreateWithPriority((void **)&stream, CUDA_STREAM_NON_BLOCKING, 0));
	defer(release_gpu, NULL);
}

static struct buffer *new_buffer(enum buffer_kind kind, size_t length)
{
	struct shunt_alloc_attr attr = { .size = sizeof(attr), .memory = SHUNT_MEMORY_DEVICE };
	struct buffer buffer = { .kind = kind, .length = length };

	if (kind == BUFFER_SHUNT_DEVICE) {
		twice(shunt_alloc(end.context, length, &attr, (void **)&buffer.at));
		require(!cu.cuCtxGetCurrent(&buffer.gpu_context));
	} else {
		buffer = buffer_create(NULL, kind, length);
	}
	require(nr_buffers < MAX_BUFFERS);
	buffers[nr_buffers] = buffer;
	return &buffers[nr_buffers++];
}

static void send_between(enum buffer_kind from, enum buffer_kind to, size_t length)
{
	struct buffer *buffer = new_buffer(rank ? to : from, length);
	struct shunt_op_attr attr = { .size = sizeof(attr) };
	struct shunt_request *request;

	shunt_cuda_after_stream(&attr, stream);
	buffer_fill(buffer, 0, length, rank);
	if (rank)
		twice(shunt_tag_recv(end.worker, end.peer, buffer->at, length, 0, 0, &attr,
				     &request));
	else
		twice(shunt_tag_send(end.peer, buffer->at, length, 0, &attr, &request));
	finish(request);
	require(buffer_holds(buffer, 0, length, 0));
}

static void gpu_messages(void)
{
	take_gpu();
	end_join();
	send_between(BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, SHORT_BYTES);
	send_between(BUFFER_CUDA_MALLOC, BUFFER_VMM, LONG_BYTES);
	send_between(BUFFER_VMM, BUFFER_SHUNT_DEVICE, LONG_BYTES);
	send_between(BUFFER_SHUNT_DEVICE, BUFFER_MALLOC, LONG_BYTES);
	send_between(BUFFER_POOL, BUFFER_POOL, LONG_BYTES);
	send_between(BUFFER_MALLOC, BUFFER_CUDA_MALLOC, LONG_BYTES);
	end_meet();
}

static void destroy_layout(void *layout)
{
	shunt_layout_destroy(layout);
}

static void use_gpu_window(enum buffer_kind kind, const struct shunt_layout *layout)
{
	struct shunt_batch batch = { .size = sizeof(batch), .count = 8, .remote.layout = layout };
	struct buffer *memory = new_buffer(kind, LONG_BYTES);
	struct buffer *out = new_buffer(BUFFER_CUDA_MALLOC, LONG_BYTES);
	struct buffer *in = new_buffer(BUFFER_CUDA_MALLOC, LONG_BYTES);
	struct shunt_request *request;
	struct shunt_window *window;
	struct shunt_remote *remote = trade_windows(memory->at, LONG_BYTES, &window);
	uint64_t old, expected;

	buffer_fill(out, 0, LONG_BYTES, rank);
	twice(shunt_put(remote, 0, out->at, LONG_BYTES, NULL, &request));
	finish(request);
	twice(shunt_atomic(remote, 0, SHUNT_ATOMIC_ADD, 0, 0, &old, &request));
	finish(request);
	pattern_fill(&expected, sizeof(expected), rank);
	require(old == expected);
	twice(shunt_get_batch(remote, 0, in->at, LONG_BYTES, &batch, NULL, &request));
	finish(request);
	require(buffer_holds(in, 0, 8 * KIB, rank));
	end_meet();
	require(buffer_holds(memory, 0, LONG_BYTES, !rank));
	shunt_remote_close(remote);
	twice(shunt_window_destroy(window, PATIENCE_MS));
}

static void gpu_windows(void)
{
	struct shunt_stride row = { 8, KIB };
	struct shunt_layout *layout;

	take_gpu();
	require(!shunt_layout_create_strided(KIB, &row, 1, &layout));
	defer(destroy_layout, layout);
	end_join();
	use_gpu_window(BUFFER_CUDA_MALLOC, layout);
	use_gpu_window(BUFFER_SHUNT_DEVICE, layout);
	use_gpu_window(BUFFER_POOL, layout);
	end_meet();
}

static void abandon_hub(void *unused)
{
	shunt_hub_destroy(hub, 0);
	hub = NULL;
}

static void destroy_graph(void *graph)
{
	require(!cu.cuGraphDestroy(graph));
}

static void run_in_graph(struct shunt_transfer **pair)
{
	struct shunt_queue queue;
	void *graph, *executable;

	require(!cu.cuGraphCreate(&graph, 0));
	defer(destroy_graph, graph);
	shunt_cuda_in_graph(&queue, graph, NULL, 0);
	twice(shunt_enqueue_run(&queue, pair, 2));
	require(!cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
	require(!cu.cuGraphLaunch(executable, stream) && !cu.cuGraphExecDestroy(executable));
}

enum place {
	ON_STREAM,
	IN_GRAPH,
	IN_PARTITIONS
};

static void trade_on_channel(enum place place, const struct buffer *out, const struct buffer *in)
{
	struct shunt_channel_attr attr = { .size = sizeof(attr) };
	struct shunt_transfer_attr parts = { .size = sizeof(parts) };
	struct shunt_transfer *pair[2];
	struct shunt_channel *channel;
	struct shunt_queue queue;

	attr.flags = place == IN_PARTITIONS ? SHUNT_CHANNEL_PARTITIONED : 0;
	parts.partitions = place == IN_PARTITIONS ? PARTITIONS : 0;
	buffer_fill(out, 0, out->length, 2 * place + rank);
	twice(shunt_channel_open(hub, !rank, place, &attr, &channel));
	twice(shunt_send_create(channel, out->at, out->length, &parts, &pair[0]));
	twice(shunt_recv_create(channel, in->at, in->length, &parts, &pair[1]));
	shunt_cuda_on_stream(&queue, stream);
	if (place == ON_STREAM) {
		twice(shunt_enqueue_run(&queue, pair, 2));
	} else if (place == IN_GRAPH) {
		run_in_graph(pair);
	} else {
		twice(shunt_transfer_start(pair, 2));
		once(shunt_partition_ready(pair[0], 0, PARTITIONS));
		for (int i = 0; i < 2; i++)
			once(shunt_transfer_wait(pair[i], PATIENCE_MS, NULL));
	}
	require(!cu.cuStreamSynchronize(stream));
	for (int i = 0; i < 2; i++) {
		once(shunt_transfer_result(pair[i], NULL));
		shunt_transfer_destroy(pair[i]);
	}
	require(buffer_holds(in, 0, in->length, 2 * place + !rank));
	shunt_channel_close(channel);
}

static void channels(void)
{
	struct shunt_job_attr job = job_by_allgather();
	struct shunt_hub_attr attr = {
		.size = sizeof(attr), .job = &job, .timeout_ms = PATIENCE_MS, .max_transfers = 64
	};
	struct shunt_segment *segment;
	struct buffer *out, *in;
	struct shunt_hub *ended;

	take_gpu();
	end_open_context();
	out = new_buffer(BUFFER_CUDA_MALLOC, CHANNEL_BYTES);
	in = new_buffer(BUFFER_CUDA_MALLOC, CHANNEL_BYTES);
	shortage_begins();
	defer(abandon_hub, NULL);
	other_rank_may_never_come();
	once(shunt_hub_create(end.context, &attr, PATIENCE_MS, &hub));
	require(shunt_hub_rank(hub) == rank && shunt_hub_size(hub) == 2);
	trade_on_channel(ON_STREAM, new_buffer(BUFFER_MALLOC, CHANNEL_BYTES), in);
	once(shunt_segment_create(hub, in->at, in->length, PATIENCE_MS, &segment));
	trade_on_channel(IN_GRAPH, out, in);
	trade_on_channel(IN_PARTITIONS, out, in);
	once(shunt_segment_destroy(segment, PATIENCE_MS));
	ended = hub;
	hub = NULL;
	once(shunt_hub_destroy(ended, PATIENCE_MS));
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		PAIR_ON("shm", connecting, EFFORT_ELSEWHERE),
		PAIR_ON("shm", job_from_allgather, EFFORT_ELSEWHERE),
		PAIR_ON("shm", gpu_messages, EFFORT_USUAL),
		PAIR_ON("tcp", gpu_messages, EFFORT_USUAL),
		PAIR_ON("fakenic", gpu_messages, EFFORT_USUAL),
		PAIR_ON("shm", gpu_windows, EFFORT_USUAL),
		PAIR_ON("tcp", gpu_windows, EFFORT_NONE),
		PAIR_ON("fakenic", gpu_windows, EFFORT_NONE),
		SCENARIO(channels, "through_the_proxy", "shm", 2, EFFORT_USUAL,
			 "CUDA_DOUBLE_MPS=0"),
		SCENARIO(channels, "mapped", "shm", 2, EFFORT_NONE, "CUDA_DOUBLE_MPS=1"),
	};

	require(driver_load());
	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
