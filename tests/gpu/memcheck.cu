// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A ring, of any number of ranks, for memcheck.sh. The sanitizer runs a process's kernels one at a
 * time, so no kernel here waits for another of its own process.
 */
#include <err.h>
#include <shunt/device.cuh>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT_MS 60000
#define THREADS 64

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, shunt_last_error()) : (void)0)
#define CUDA(call) \
	((call) ? errx(1, "%s: %s", #call, cudaGetErrorString(cudaGetLastError())) : (void)0)

struct ring {
	shunt_kernel_transfer send, receive;
	shunt_kernel_segment segment;
	int rank, next, previous, round;
	/* Allocations of their own, so that a byte too many shows. */
	unsigned char *out, *in;
	size_t length;
	/* Pinned. */
	int *failed;
};

static shunt_hub *hub;
static cudaStream_t stream;
static shunt_queue queue;

static __global__ void fill(ring r)
{
	for (size_t at = shunt_dev_group_rank(SHUNT_SCOPE_BLOCK); at < r.length;
	     at += shunt_dev_group_size(SHUNT_SCOPE_BLOCK))
		r.out[at] = at % 251 + 16 * r.rank + r.round;
}

static __global__ void compare(ring r)
{
	for (size_t at = shunt_dev_group_rank(SHUNT_SCOPE_BLOCK); at < r.length;
	     at += shunt_dev_group_size(SHUNT_SCOPE_BLOCK))
		if (r.in[at] != (unsigned char)(at % 251 + 16 * r.previous + r.round))
			*r.failed = 1;
}

static __global__ void exchange(ring r)
{
	if (shunt_kernel_start(SHUNT_SCOPE_BLOCK, &r.send) ||
	    shunt_kernel_run(SHUNT_SCOPE_BLOCK, &r.receive) != (int64_t)r.length ||
	    shunt_kernel_wait(SHUNT_SCOPE_BLOCK, &r.send) != (int64_t)r.length)
		*r.failed = 1;
}

static __global__ void exchange_partitions(ring r)
{
	for (uint32_t i = 0; i < r.send.partitions; i++)
		if (shunt_kernel_partition_ready(SHUNT_SCOPE_BLOCK, &r.send, i))
			*r.failed = 1;
	if (shunt_kernel_partition_arrived(SHUNT_SCOPE_BLOCK, &r.receive, 0) < 0)
		*r.failed = 1;
}

/* The segment is a signal, and then `in`. */
static __global__ void put(ring r)
{
	if (shunt_kernel_put_signal(SHUNT_SCOPE_BLOCK, &r.segment, r.next, sizeof(uint64_t), r.out,
				    r.length, 0, 1, 0) ||
	    shunt_kernel_signal_wait(SHUNT_SCOPE_BLOCK, &r.segment, r.previous, 0, 1))
		*r.failed = 1;
}

static void launch(void (*kernel)(ring), const ring &r)
{
	kernel<<<1, THREADS, 0, stream>>>(r);
	CUDA(cudaPeekAtLastError());
}

/* Checks what has arrived, and fills `out` for the next round. */
static void end_round(ring &r, const char *how)
{
	launch(compare, r);
	r.round++;
	launch(fill, r);
	CUDA(cudaStreamSynchronize(stream));
	TRY(shunt_hub_status(hub, SHUNT_ANY_RANK));
	if (*r.failed)
		errx(1, "rank %d: %zu bytes %s failed, or came wrong", r.rank, r.length, how);
}

static void transfers_create(ring &r, uint32_t partitions, shunt_transfer **both)
{
	shunt_channel_attr kind = { sizeof(kind), partitions ? SHUNT_CHANNEL_PARTITIONED : 0 };
	shunt_transfer_attr attr = { sizeof(attr), partitions };
	shunt_channel *to, *from;

	TRY(shunt_channel_open(hub, r.next, 0, &kind, &to));
	TRY(shunt_channel_open(hub, r.previous, 0, &kind, &from));
	TRY(shunt_send_create(to, r.out, r.length, &attr, &both[0]));
	TRY(shunt_recv_create(from, r.in, r.length, &attr, &both[1]));
	TRY(shunt_transfer_for_kernel(both[0], &r.send));
	TRY(shunt_transfer_for_kernel(both[1], &r.receive));
	shunt_channel_close(to);
	shunt_channel_close(from);
}

static void send_plain(ring &r)
{
	cudaGraphExec_t executable;
	shunt_transfer *both[2];
	cudaGraph_t graph;

	transfers_create(r, 0, both);
	TRY(shunt_enqueue_run(&queue, both, 2));
	end_round(r, "from a stream");

	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	TRY(shunt_enqueue_start(&queue, both, 2));
	TRY(shunt_enqueue_wait(&queue, both, 2));
	CUDA(cudaStreamEndCapture(stream, &graph));
	CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
	CUDA(cudaGraphLaunch(executable, stream));
	end_round(r, "from a graph");
	CUDA(cudaGraphExecDestroy(executable));
	CUDA(cudaGraphDestroy(graph));

	launch(exchange, r);
	end_round(r, "from a kernel");
	shunt_transfer_destroy(both[0]);
	shunt_transfer_destroy(both[1]);
}

static void send_partitions(ring &r)
{
	shunt_transfer *both[2];

	transfers_create(r, 3, both);
	TRY(shunt_enqueue_start(&queue, both, 2));
	launch(exchange_partitions, r);
	TRY(shunt_enqueue_wait(&queue, both, 2));
	end_round(r, "in partitions");
	shunt_transfer_destroy(both[0]);
	shunt_transfer_destroy(both[1]);
}

static void send_to_segment(ring r)
{
	size_t bytes = sizeof(uint64_t) + r.length;
	shunt_segment *segment;
	unsigned char *memory;

	CUDA(cudaMalloc(&memory, bytes));
	CUDA(cudaMemsetAsync(memory, 0, bytes, stream));
	CUDA(cudaStreamSynchronize(stream));
	TRY(shunt_segment_create(hub, memory, bytes, TIMEOUT_MS, &segment));
	TRY(shunt_segment_for_kernel(segment, &r.segment));
	r.in = memory + sizeof(uint64_t);
	launch(put, r);
	end_round(r, "in a put");
	send_plain(r);
	TRY(shunt_segment_destroy(segment, TIMEOUT_MS));
	CUDA(cudaFree(memory));
}

static void print_path(const ring &r)
{
	shunt_channel_info info = { sizeof(info) };
	shunt_channel *channel;

	TRY(shunt_channel_open(hub, r.next, 0, NULL, &channel));
	TRY(shunt_channel_query(channel, &info));
	shunt_channel_close(channel);
	printf("verified; path to rank %d: %s\n", r.next,
	       info.path == SHUNT_CHANNEL_PATH_MAPPED ? "mapped" : "proxy");
}

int main(void)
{
	/* In an envelope, in a slot, and in pieces. Each has three equal partitions. */
	static const size_t lengths[] = { 9, 3003, 100005 };
	shunt_context *context;
	ring r = {};

	CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	CUDA(cudaMallocHost(&r.failed, sizeof(*r.failed)));
	*r.failed = 0;
	shunt_cuda_on_stream(&queue, stream);
	TRY(shunt_context_create(NULL, &context));
	TRY(shunt_hub_create(context, NULL, TIMEOUT_MS, &hub));
	r.rank = shunt_hub_rank(hub);
	r.next = (r.rank + 1) % shunt_hub_size(hub);
	r.previous = (r.rank + shunt_hub_size(hub) - 1) % shunt_hub_size(hub);
	for (size_t length : lengths) {
		r.length = length;
		CUDA(cudaMalloc(&r.out, length));
		CUDA(cudaMalloc(&r.in, length));
		launch(fill, r);
		send_plain(r);
		send_partitions(r);
		send_to_segment(r);
		CUDA(cudaFree(r.out));
		CUDA(cudaFree(r.in));
	}
	print_path(r);
	TRY(shunt_hub_destroy(hub, TIMEOUT_MS));
	shunt_context_destroy(context);
	CUDA(cudaFreeHost(r.failed));
	CUDA(cudaStreamDestroy(stream));
	return 0;
}
