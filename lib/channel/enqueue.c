// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Putting starts and waits into streams and graphs.
 *
 * Short transfers take one launch of one block. Long ones get launches of many blocks around it,
 * and those never wait long for a peer: a GPU that is full of waiting blocks could not run the
 * kernels that they wait for.
 */
#include <shunt/cuda.h>
#include <stdlib.h>

#include "channel/kernel.h"
#include "channel/transfer.h"
#include "memory/accelerator.h"

#define STARTS (1u << 0)
#define WAITS (1u << 1)

/* From this length on, helpers are launched only once there is something to move. */
#define HUGE_BYTES (4 * MIB)
#define BLOCKS_PER_PROCESSOR 2
#define COPY_PARTS 2
#define START_PATIENCE_NS (10 * NS_PER_US)
#define WAIT_PATIENCE_NS (20 * NS_PER_MS)

enum launch_kind {
	LAUNCH_SETTLE,
	LAUNCH_PACK,
	LAUNCH_START,
	LAUNCH_PUSH,
	/* No launch, but the memory operations that come in this place. */
	LAUNCH_MEMOPS,
	LAUNCH_AWAIT,
	LAUNCH_COPY,
	LAUNCH_MOVE,
	LAUNCH_FINISH,
	NR_LAUNCHES
};

/* One call's work. */
struct order {
	struct shunt_hub *hub;
	struct shunt_transfer *const *transfers;
	size_t count;
	uint32_t what;
	void *stream;
	/* The graph that captures the stream, or NULL and the stream's id. */
	void *graph;
	uint64_t stream_id;
	/* Short transfers are then waited for last, in case they follow from the long ones. */
	bool has_wide_waits;
	/* The first block must then not wait for receives, which may follow from those sends. */
	bool has_huge_sends;
	uint64_t call;
};

static uint32_t blocks_for(const struct shunt_transfer *transfer)
{
	const struct shunt_hub *hub = transfer->hub;
	bool sends = transfer_is(transfer, SHUNT_DEV_SEND);
	bool may_go_direct = sends && transfer_is(transfer, SHUNT_DEV_MAPPED) &&
			     READ_ONCE(hub->nr_segments[SEGMENT_EXISTS]);
	uint64_t share = transfer_is(transfer, SHUNT_DEV_STRIDED) ? SHUNT_DEV_STRIDED_PIECE :
								    SHUNT_DEV_LEAST_PIECE;
	uint64_t length = transfer->device.length, most = LINGERING_BLOCKS;

	if (!transfer_is(transfer, SHUNT_DEV_MAPPED | SHUNT_DEV_STAGED) ||
	    length <= transfer->device.slot_bytes ||
	    (sends && transfer->device.partitions && !transfer_is(transfer, SHUNT_DEV_MAPPED)))
		return 1;
	if (may_go_direct)
		most = BLOCKS_PER_PROCESSOR * hub->processors;
	else if (transfer_is(transfer, SHUNT_DEV_MAPPED) &&
		 !transfer_is(transfer, SHUNT_DEV_STRIDED))
		most = min_u64(most, max_u64(length / SHUNT_DEV_CELL_BYTES, SHUNT_DEV_PIECES));
	return max_u64(min_u64(length / share, most), 1);
}

static bool is_huge_send(const struct shunt_transfer *transfer)
{
	return transfer_is(transfer, SHUNT_DEV_MAPPED) && transfer_is(transfer, SHUNT_DEV_SEND) &&
	       transfer->device.length >= HUGE_BYTES;
}

/* Between claiming and counting no launch may wait for a peer, so one must hold all the items. */
static bool may_claim(const struct order *order, const struct shunt_transfer *transfer)
{
	return order->call && order->count <= BATCH_ITEMS && is_huge_send(transfer) &&
	       !transfer_is(transfer, SHUNT_DEV_STRIDED | SHUNT_DEV_PAGEABLE) &&
	       !transfer->device.partitions;
}

/* KERNEL_CLAIM and KERNEL_COUNT then come as a pair. */
static bool is_lone_claim(const struct order *order)
{
	const struct shunt_transfer *transfer = order->transfers[0];

	return order->count == 1 && order->what == (STARTS | WAITS) && may_claim(order, transfer) &&
	       !order->hub->avoids_spinning && !transfer->on_awaited &&
	       !transfer_is(transfer, SHUNT_DEV_TRACED);
}

/* Its sender's GPU does all the copying, so helpers would only delay the stream. */
static bool is_lone_direct_receive(const struct order *order, const struct shunt_transfer *transfer)
{
	const struct shunt_kernel_transfer *device = &transfer->device;

	return order->count == 1 && device->length >= HUGE_BYTES && !device->partitions &&
	       transfer_is(transfer, SHUNT_DEV_MAPPED) &&
	       !transfer_is(transfer, SHUNT_DEV_SEND | SHUNT_DEV_STRIDED) &&
	       segments_hold(order->hub, device->buffer, device->length);
}

static void plan_start(const struct order *order, const struct shunt_transfer *transfer,
		       uint32_t *steps)
{
	/* A later start must not overtake an earlier one, so all are in the same kind of launch. */
	bool joins_wait =
		order->what & WAITS && !order->hub->avoids_spinning && order->count <= BATCH_ITEMS;

	steps[joins_wait ? LAUNCH_AWAIT : LAUNCH_START] = STEP_START;
	if (blocks_for(transfer) == 1 || !transfer_is(transfer, SHUNT_DEV_SEND))
		return;
	if (!transfer_is(transfer, SHUNT_DEV_MAPPED)) {
		if (!transfer->only_stream || transfer->starts)
			steps[LAUNCH_SETTLE] = STEP_SETTLE;
		steps[LAUNCH_PACK] = STEP_PACK;
	} else if (!(order->what & WAITS) && !transfer->device.partitions) {
		steps[LAUNCH_PUSH] = STEP_HELP;
	}
}

static void plan_wait(const struct order *order, const struct shunt_transfer *transfer,
		      uint32_t *steps)
{
	bool is_mapped = transfer_is(transfer, SHUNT_DEV_MAPPED);

	steps[LAUNCH_MEMOPS] = order->hub->avoids_spinning;
	if (blocks_for(transfer) == 1 || (!is_mapped && transfer_is(transfer, SHUNT_DEV_SEND))) {
		steps[order->has_wide_waits ? LAUNCH_FINISH : LAUNCH_AWAIT] |= STEP_FINISH;
	} else if (is_lone_direct_receive(order, transfer)) {
		steps[LAUNCH_AWAIT] |= STEP_FINISH;
	} else if (is_mapped) {
		if (is_huge_send(transfer) ||
		    (transfer->device.length >= HUGE_BYTES && !order->has_huge_sends))
			steps[LAUNCH_AWAIT] |= STEP_AWAIT_BULK;
		steps[LAUNCH_MOVE] = STEP_HELP | STEP_FINISH;
		if (may_claim(order, transfer)) {
			steps[LAUNCH_AWAIT] |= STEP_CLAIM;
			steps[LAUNCH_COPY] = STEP_CLAIM;
			steps[LAUNCH_MOVE] |= STEP_COUNT_CLAIM;
		}
	} else {
		steps[LAUNCH_AWAIT] |= STEP_AWAIT_BULK;
		steps[LAUNCH_MOVE] = STEP_UNPACK;
		steps[LAUNCH_FINISH] = STEP_FINISH;
	}
}

static uint32_t steps_in(const struct order *order, const struct shunt_transfer *transfer,
			 enum launch_kind kind)
{
	uint32_t steps[NR_LAUNCHES] = {};

	if (order->what & STARTS)
		plan_start(order, transfer, steps);
	if (order->what & WAITS)
		plan_wait(order, transfer, steps);
	return steps[kind];
}

static void fill_item(const struct order *order, const struct shunt_transfer *transfer,
		      struct item *item)
{
	item->transfer = transfer->device;
	item->flags = (blocks_for(transfer) > 1 ? ITEM_IS_WIDE : 0) |
		      (order->graph ? 0 : ITEM_ON_STREAM) |
		      (transfer->on_awaited ? ITEM_TELLS_PROXY : 0) |
		      (order->hub->avoids_spinning ? ITEM_AFTER_MEMOP : 0);
	item->least = 0;
	/* A wait that follows tells as much, but too late for a host that marks partitions. */
	if (item->steps & STEP_START && !order->graph && transfer_has_other_starters(transfer) &&
	    (!(order->what & WAITS) || transfer->device.partitions))
		item->flags |= ITEM_TELLS_START;
	if (order->what & STARTS)
		return;
	item->least = transfer->device.base + transfer->starts;
	if (transfer_counts_waits(transfer))
		item->flags |= ITEM_COUNTS;
}

/* Counts only what has been launched, so that a failure leaves no transfer in use for ever. */
static void count_launched(const struct order *order, const struct batch *batch)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		const struct item *item = &batch->items[i];
		struct shunt_transfer *transfer = order->hub->transfers[item->transfer.index];

		if (item->steps & STEP_START && order->graph)
			transfer->is_started_by_graph = true;
		else if (item->steps & STEP_START)
			WRITE_ONCE(transfer->starts, transfer->starts + 1);
		if (item->flags & ITEM_TELLS_START)
			transfer->told_start = ++transfer->stream_waits;
		if (item->steps & STEP_FINISH && !order->graph) {
			transfer->stream_waits++;
			transfer->ends_with_wait = true;
		}
	}
}

static enum channel_kernel_kind quick_kernel_for(const struct item *item)
{
	const struct shunt_kernel_transfer *transfer = &item->transfer;

	if (item->steps != (STEP_START | STEP_FINISH) || item->flags & ~ITEM_ON_STREAM ||
	    transfer->flags & (SHUNT_DEV_STRIDED | SHUNT_DEV_PAGEABLE | SHUNT_DEV_TRACED) ||
	    transfer->partitions || transfer->length > SHUNT_DEV_SHORT_BYTES)
		return KERNEL_GENERAL;
	return transfer->flags & SHUNT_DEV_MAPPED ? KERNEL_MAPPED : KERNEL_PROXY;
}

static enum channel_kernel_kind kernel_for(const struct order *order, enum launch_kind kind,
					   const struct batch *batch)
{
	const struct item *items = batch->items;

	if (is_lone_claim(order))
		return kind == LAUNCH_AWAIT ? KERNEL_CLAIM : KERNEL_COUNT;
	/* A receive polls, so it must come last. */
	if (batch->count == 1 ||
	    (batch->count == QUICK_ITEMS && items[0].transfer.flags & SHUNT_DEV_SEND &&
	     quick_kernel_for(&items[0]) == quick_kernel_for(&items[1])))
		return quick_kernel_for(items);
	return KERNEL_GENERAL;
}

static uint32_t blocks_in(enum launch_kind kind, const struct shunt_transfer *transfer,
			  uint32_t steps)
{
	if (kind == LAUNCH_COPY)
		return (transfer->device.length - 1) / COPY_BLOCK_BYTES + 1;
	if (steps & STEP_COUNT_CLAIM)
		return LINGERING_BLOCKS;
	return kind == LAUNCH_PACK || kind == LAUNCH_PUSH || kind == LAUNCH_MOVE ?
		       blocks_for(transfer) :
		       1;
}

/*
 * An early launch saves a microsecond or two. In a graph it would leave a kind of edge that older
 * drivers and calls refuse.
 */
static bool may_launch_early(const struct order *order)
{
	return order->hub->launches_early && !order->hub->avoids_spinning && !order->graph;
}

/*
 * A GPU starts no other kernel until it has started all of this one's blocks. So the copy goes in
 * parts, between which a receiver on the same GPU can start its next receive.
 */
static int launch_copy(const struct order *order, struct batch *batch, uint32_t blocks)
{
	struct shunt_hub *hub = order->hub;
	struct gpu_launch launch = { .kernel = hub->kernels[KERNEL_COPY],
				     .parameter = batch,
				     .threads = KERNEL_THREADS,
				     .is_early = may_launch_early(order) };
	uint32_t part = launch.is_early ? (blocks - 1) / COPY_PARTS + 1 : blocks;
	int error = 0;

	for (; batch->blocks_done < blocks && !error; batch->blocks_done += part) {
		launch.blocks = min_u64(part, blocks - batch->blocks_done) * batch->count;
		error = accelerator->stream_launch(hub->gpu.context, order->stream, &launch);
	}
	return error;
}

static int launch_batch(const struct order *order, enum launch_kind kind, struct batch *batch,
			uint32_t blocks)
{
	struct shunt_hub *hub = order->hub;
	struct gpu_launch launch = { .parameter = batch,
				     .blocks = blocks,
				     .threads = KERNEL_THREADS };
	int error;

	batch->blocks_done = 0;
	if (kind == LAUNCH_COPY)
		return launch_copy(order, batch, blocks);
	launch.kernel = hub->kernels[kernel_for(order, kind, batch)];
	/* Early blocks wait on the GPU, where many would crowd out what they wait for. */
	launch.is_early = may_launch_early(order) && blocks <= LINGERING_BLOCKS;
	error = accelerator->stream_launch(hub->gpu.context, order->stream, &launch);
	if (!error)
		count_launched(order, batch);
	return error;
}

static int launch_all(const struct order *order, enum launch_kind kind)
{
	struct batch batch;
	uint32_t blocks = 1;
	int error = 0;

	batch.hub = order->hub->device;
	batch.patience_ns = kind == LAUNCH_PUSH ? START_PATIENCE_NS : WAIT_PATIENCE_NS;
	batch.call = order->call;
	batch.count = 0;
	for (size_t i = 0; i < order->count && !error; i++) {
		const struct shunt_transfer *transfer = order->transfers[i];
		struct item *item = &batch.items[batch.count];

		item->steps = steps_in(order, transfer, kind);
		if (item->steps) {
			fill_item(order, transfer, item);
			blocks = max_u64(blocks, blocks_in(kind, transfer, item->steps));
			batch.count++;
		}
		if (!batch.count || (batch.count < BATCH_ITEMS && i + 1 < order->count))
			continue;
		error = launch_batch(order, kind, &batch, blocks);
		batch.count = 0;
		blocks = 1;
	}
	return error;
}

/* These only spare the kernel that follows from spinning; it still does the real wait. */
static int enqueue_memops(const struct order *order)
{
	void *context = order->hub->gpu.context;
	int error = 0;

	for (size_t i = 0; i < order->count && !error; i++) {
		struct shunt_dev_record *record = order->transfers[i]->device.record;

		if (steps_in(order, order->transfers[i], LAUNCH_MEMOPS))
			error = accelerator->stream_store(context, order->stream, &record->is_awaited, 1) ?:
					accelerator->stream_await(context, order->stream,
								  &record->is_idle, 1);
	}
	return error;
}

static int hold_in_graph(struct shunt_transfer *transfer, void *graph)
{
	if (!transfer->holds) {
		transfer->holds = malloc(sizeof(*transfer->holds));
		if (!transfer->holds)
			return fail(-ENOMEM, "no memory to put a transfer in a graph");
		transfer->holds->count = 1;
	}
	__atomic_add_fetch(&transfer->holds->count, 1, __ATOMIC_RELAXED);
	return accelerator->graph_hold(transfer->hub->gpu.context, graph, graph_holds_put,
				       transfer->holds);
}

static int enqueue_on_stream(struct order *order)
{
	bool needs_id = false;
	int error;

	for (size_t i = 0; i < order->count; i++)
		needs_id |= transfer_has_staging(order->transfers[i]);
	error = accelerator->stream_identify(order->hub->gpu.context, order->stream, &order->graph,
					     needs_id ? &order->stream_id : NULL);
	for (size_t i = 0; i < order->count && !error; i++) {
		struct shunt_transfer *transfer = order->transfers[i];

		error = transfer_use(transfer, order->graph ? 0 : order->stream_id,
				     order->what & STARTS);
		if (!error && order->graph)
			error = hold_in_graph(transfer, order->graph);
		if (blocks_for(transfer) > 1 && transfer_is(transfer, SHUNT_DEV_MAPPED))
			order->has_wide_waits = true;
		order->has_huge_sends |= is_huge_send(transfer);
	}
	if (order->has_huge_sends && READ_ONCE(order->hub->nr_segments[SEGMENT_EXISTS]))
		order->call = __atomic_add_fetch(&order->hub->nr_calls, 1, __ATOMIC_RELAXED);
	for (int kind = 0; kind < NR_LAUNCHES && !error; kind++)
		error = kind == LAUNCH_MEMOPS ? enqueue_memops(order) : launch_all(order, kind);
	return error;
}

static int enqueue_in_graph(struct shunt_queue *queue, struct order *order)
{
	struct shunt_hub *hub = order->hub;
	void *last = queue->node, *added;
	int error;

	order->stream = hub->capture_stream;
	pthread_mutex_lock(&hub->capture_lock);
	error = accelerator->capture_begin(hub->gpu.context, order->stream);
	if (!error) {
		error = enqueue_on_stream(order);
		error = accelerator->capture_end(hub->gpu.context, order->stream, error ? NULL : queue->graph, last ? &last : queue->after, last ? 1 : queue->nr_after, &added) ?:
				error;
	}
	pthread_mutex_unlock(&hub->capture_lock);
	if (!error)
		queue->node = added;
	return error;
}

static int enqueue(struct shunt_queue *queue, struct shunt_transfer *const *transfers, size_t count,
		   uint32_t what)
{
	struct order order = { .transfers = transfers, .count = count, .what = what };
	int error = queue ? transfers_check(transfers, count) : fail(-EINVAL, "the queue is NULL");

	if (error || !count)
		return error;
	order.hub = transfers[0]->hub;
	order.stream = queue->stream;
	return queue->graph ? enqueue_in_graph(queue, &order) : enqueue_on_stream(&order);
}

int shunt_enqueue_start(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
			size_t count)
{
	return enqueue(queue, transfers, count, STARTS);
}

int shunt_enqueue_wait(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
		       size_t count)
{
	return enqueue(queue, transfers, count, WAITS);
}

int shunt_enqueue_run(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
		      size_t count)
{
	return enqueue(queue, transfers, count, STARTS | WAITS);
}

static int enqueue_new(struct shunt_queue *queue, struct shunt_transfer *transfer,
		       struct shunt_transfer **kept)
{
	int error = enqueue(queue, &transfer, 1, kept ? STARTS : STARTS | WAITS);

	if (error || !kept)
		shunt_transfer_destroy(transfer);
	else
		*kept = transfer;
	return error;
}

int shunt_enqueue_send(struct shunt_queue *queue, struct shunt_channel *channel, const void *buffer,
		       size_t length, struct shunt_transfer **transfer)
{
	struct shunt_transfer *made;

	return shunt_send_create(channel, buffer, length, NULL, &made) ?:
		       enqueue_new(queue, made, transfer);
}

int shunt_enqueue_recv(struct shunt_queue *queue, struct shunt_channel *channel, void *buffer,
		       size_t length, struct shunt_transfer **transfer)
{
	struct shunt_transfer *made;

	return shunt_recv_create(channel, buffer, length, NULL, &made) ?:
		       enqueue_new(queue, made, transfer);
}

void shunt_cuda_on_stream(struct shunt_queue *queue, struct CUstream_st *stream)
{
	*queue = (struct shunt_queue){ .stream = stream };
}

void shunt_cuda_in_graph(struct shunt_queue *queue, struct CUgraph_st *graph,
			 struct CUgraphNode_st *const *after, size_t nr_after)
{
	*queue = (struct shunt_queue){ .graph = graph, .after = after, .nr_after = nr_after };
}
