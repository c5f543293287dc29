// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making and ending a hub. */
#include <stdio.h>
#include <stdlib.h>

#include "channel/kernel.h"
#include "channel/transfer.h"
#include "memory/accelerator.h"
#include "transport/nearness.h"
#include "util/sized.h"

/* See image.S. It is empty if the build had no nvcc. */
extern const char channel_kernel_image[] __attribute__((visibility("hidden")));

int hub_check(const struct shunt_hub *hub)
{
	if (!hub)
		return fail(-EINVAL, "the hub is NULL");
	return hub->generation == fork_generation ? 0 : fail_inherited();
}

int hub_write_gpu(struct shunt_hub *hub, void *to, const void *from, size_t length)
{
	void *context = hub->gpu.context;
	struct block *block = NULL;
	int error;

	if (from) {
		error = pool_get(&hub->pinned, length, 0, &block);
		if (error)
			return error;
		memcpy(block->bytes, from, length);
		error = accelerator->stream_copy(context, hub->setup_stream, to, block->bytes,
						 length);
	} else {
		error = accelerator->stream_zero(context, hub->setup_stream, to, length);
	}
	if (!error)
		error = accelerator->stream_wait(context, hub->setup_stream);
	pool_put(&hub->pinned, block);
	return error;
}

static int choose_gpu(struct shunt_hub *hub, const struct shunt_hub_attr *attr)
{
	int error =
		hub->context->no_gpu ?
			fail(-ENODEV,
			     "a hub needs a GPU, which SHUNT_GPU=off or the context's flags refuse") :
			accelerator_require();
	struct memory_place pinned;

	if (!error && (attr->flags & SHUNT_HUB_GPU || !accelerator->current_place(&hub->gpu)))
		error = accelerator->open(attr->flags & SHUNT_HUB_GPU ? attr->gpu : 0, &hub->gpu);
	pinned = hub->gpu;
	pinned.kind = SHUNT_MEMORY_PINNED;
	pool_init(&hub->pinned, &pinned);
	pool_init(&hub->on_gpu, &hub->gpu);
	return error;
}

static int load_kernel(struct shunt_hub *hub)
{
	static const char *const names[NR_CHANNEL_KERNELS] = {
		[KERNEL_GENERAL] = KERNEL_NAME(general), [KERNEL_COPY] = KERNEL_NAME(copy),
		[KERNEL_MAPPED] = KERNEL_NAME(mapped),	 [KERNEL_PROXY] = KERNEL_NAME(proxy),
		[KERNEL_CLAIM] = KERNEL_NAME(claim),	 [KERNEL_COUNT] = KERNEL_NAME(count),
	};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names) && !error; i++)
		error = accelerator->kernel_load(hub->gpu.context, channel_kernel_image, names[i],
						 &hub->kernels[i]);
	if (error == -ENOMEM)
		return error;
	if (error && !channel_kernel_image[0])
		return fail(-ENOTSUP, "this Shunt has no channels: build it with nvcc on the PATH");
	if (error)
		return fail(error,
			    "%s; channels need a driver as new as the nvcc that built Shunt, and a "
			    "GPU that this nvcc supports",
			    shunt_last_error());
	hub->launches_early =
		accelerator->kernel_starts_early(hub->gpu.context, hub->kernels[KERNEL_COPY]);
	return 0;
}

static int carve_zeroed(struct shunt_hub *hub, struct pool *pool, size_t length, void *pointer)
{
	void *bytes;
	int error = pool_carve(pool, length, &bytes);

	if (error)
		return error;
	memcpy(pointer, &bytes, sizeof(bytes));
	if (pool == &hub->on_gpu)
		return hub_write_gpu(hub, bytes, NULL, length);
	memset(bytes, 0, length);
	return 0;
}

static int create_memory(struct shunt_hub *hub)
{
	struct shunt_dev_hub *device = &hub->device_copy;
	size_t count = hub->max_transfers, bitmap_bytes = align_up(count, 64) / 8;
	struct pool *pinned = &hub->pinned, *on_gpu = &hub->on_gpu;

	return carve_zeroed(hub, pinned, sizeof(*hub->board), &hub->board)		       ?:
		       carve_zeroed(hub, pinned, count * sizeof(*hub->records), &hub->records) ?:
		       pool_fill(pinned)						       ?:
		       carve_zeroed(hub, pinned, (hub->size + 2) * sizeof(uint64_t), &hub->failures) ?:
		       carve_zeroed(hub, on_gpu, count * sizeof(*device->states), &device->states) ?:
		       pool_fill(on_gpu)					   ?:
		       carve_zeroed(hub, on_gpu, bitmap_bytes, &device->active[0]) ?:
		       carve_zeroed(hub, on_gpu, bitmap_bytes, &device->active[1]) ?:
		       pool_carve(on_gpu, sizeof(*device), (void **)&hub->device);
}

/* All that needs no other rank. */
static int prepare(struct shunt_hub *hub)
{
	void **streams[] = { &hub->setup_stream, &hub->capture_stream, &hub->courier_stream };
	struct shunt_worker_attr attr = { .size = sizeof(attr) };
	char nic_group[SHUNT_NAME_MAX];
	int error = load_kernel(hub);

	for (size_t i = 0; i < ARRAY_SIZE(streams) && !error; i++)
		error = accelerator->stream_create(hub->gpu.context, streams[i]);
	if (error)
		return error;
	hub->members = calloc(hub->size + 1, sizeof(*hub->members));
	if (!hub->members)
		return fail(-ENOMEM, "out of memory for the records of %d ranks", hub->size);
	snprintf(nic_group, sizeof(nic_group), "gpu:%d", hub->gpu.gpu);
	if (nearness_is_automatic(hub->context))
		attr.nic_group = nic_group;
	return create_memory(hub)	  ?:
		       places_create(hub) ?:
					    shunt_worker_create(hub->context, &attr, &hub->worker);
}

static void describe_links(const struct shunt_hub *hub, struct shunt_dev_link *links)
{
	struct shunt_dev_board *board = hub->board;

	links[0] = (struct shunt_dev_link){ .in = &board->to_gpu,
					    .out = &board->to_proxy,
					    .in_cells = board->cells_to_gpu[0],
					    .out_cells = board->cells_to_proxy[0],
					    .cell_bytes = SHUNT_DEV_HOST_CELL_BYTES };
	for (uint32_t i = 1; i < hub->nr_links; i++) {
		const struct mapped_rank *mapped = &hub->mapped[i];

		links[i] = (struct shunt_dev_link){ .in = &mapped->ours->ring,
						    .out = &mapped->theirs->ring,
						    .in_cells = mapped->ours->cells[0],
						    .out_cells = mapped->theirs->cells[0],
						    .cell_bytes = SHUNT_DEV_CELL_BYTES };
	}
}

static int describe_to_gpu(struct shunt_hub *hub)
{
	struct shunt_dev_link *links = calloc(hub->nr_links, sizeof(*links));
	struct shunt_dev_hub *device = &hub->device_copy;
	size_t link_bytes = hub->nr_links * sizeof(*links);
	int error;

	if (!links)
		return fail(-ENOMEM, "out of memory for a hub's records");
	describe_links(hub, links);
	device->board = hub->board;
	device->records = hub->records;
	device->failures = hub->failures;
	device->timeout_ns = deadline_after(0, hub->timeout_ms);
	device->rank = hub->rank;
	device->ranks = hub->size;
	device->nr_links = hub->nr_links;
	device->nr_transfers = hub->max_transfers;
	error = pool_carve(&hub->on_gpu, link_bytes, (void **)&device->links) ?:
			hub_write_gpu(hub, device->links, links, link_bytes)  ?:
			hub_write_gpu(hub, hub->device, device, sizeof(*device));
	free(links);
	return error;
}

/* The driver finishes setting up a kernel, and may wait for the GPU, in its first launch. */
static int warm_up(struct shunt_hub *hub, bool may_use_memops)
{
	struct batch batch = { .hub = hub->device };
	struct gpu_launch launch = { .kernel = hub->kernels[KERNEL_GENERAL],
				     .parameter = &batch,
				     .blocks = 1,
				     .threads = KERNEL_THREADS };
	void *context = hub->gpu.context, *stream = hub->setup_stream;
	uint64_t *word = &hub->board->triggers_read;

	/* A wait that is no kernel could not keep the mapped path moving. */
	if (hub->is_time_sliced && hub->nr_links == 1 && may_use_memops) {
		hub->avoids_spinning = !accelerator->stream_store(context, stream, word, 0) &&
				       !accelerator->stream_await(context, stream, word, 0);
		if (!hub->avoids_spinning)
			log_warn("waits will use up this process's turns on the GPU: %s",
				 shunt_last_error());
	}
	return accelerator->stream_launch(context, stream, &launch) ?:
		       accelerator->stream_wait(context, stream);
}

static int start(struct shunt_hub *hub, const struct shunt_hub_attr *attr)
{
	int local_rank = 0;

	for (int rank = 0; rank < hub->rank; rank++)
		local_rank += member_is_local(hub, rank);
	channels_listen(hub);
	return hub_choose_cpu(hub, attr, local_rank)			  ?:
		       describe_to_gpu(hub)				  ?:
		       warm_up(hub, !(attr->flags & SHUNT_HUB_NO_MEMOPS)) ?:
		       host_link_open(hub)				  ?:
		       courier_start(hub)				  ?:
									    proxy_start(hub);
}

/* Keeps the thread's error text, and returns `result`. */
static int free_hub(struct shunt_hub *hub, int result)
{
	void *streams[] = { hub->setup_stream, hub->capture_stream, hub->courier_stream };
	char why[ERROR_TEXT_BYTES];

	snprintf(why, sizeof(why), "%s", shunt_last_error());
	proxy_stop(hub);
	courier_stop(hub);
	if (hub->job)
		shunt_job_leave(hub->job, 0);
	for (int i = 0; i < SHUNT_DEV_SEGMENTS; i++)
		if (hub->segments[i])
			segment_free(hub->segments[i]);
	members_unmap(hub);
	shunt_worker_destroy(hub->setup);
	shunt_worker_destroy(hub->worker);
	host_link_close(hub);
	places_destroy(hub);
	channels_free(hub);
	members_free(hub);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		if (streams[i])
			accelerator->stream_destroy(hub->gpu.context, streams[i]);
	pool_destroy(&hub->pinned);
	pool_destroy(&hub->on_gpu);
	free(hub->why_lost);
	free(hub);
	return result ? fail(result, "%s", why) : 0;
}

static struct shunt_hub *new_hub(struct shunt_context *context)
{
	struct shunt_hub *hub = calloc(1, sizeof(*hub));

	if (!hub)
		return NULL;
	hub->generation = fork_generation;
	hub->context = context;
	hub->wake_fd = -1;
	pthread_mutex_init(&hub->collective_lock, NULL);
	pthread_mutex_init(&hub->capture_lock, NULL);
	pthread_mutex_init(&hub->places_lock, NULL);
	pthread_mutex_init(&hub->lock, NULL);
	list_init(&hub->freed);
	list_init(&hub->lingering);
	list_init(&hub->channels);
	list_init(&hub->running);
	list_init(&hub->connected);
	list_init(&hub->link.outgoing);
	return hub;
}

int shunt_hub_create(struct shunt_context *context, const struct shunt_hub_attr *given,
		     int timeout_ms, struct shunt_hub **created)
{
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);
	struct shunt_hub_attr attr;
	struct shunt_hub *hub;
	int error = context_check(context) ?: sized_read(&attr, given, shunt_hub_attr);

	if (error)
		return error;
	if (!created)
		return fail(-EINVAL, "the place for the new hub is NULL");
	hub = new_hub(context);
	if (!hub)
		return fail(-ENOMEM, "no memory for a hub");
	error = shunt_worker_create(context, NULL, &hub->setup) ?:
			shunt_job_join(hub->setup, attr.job, timeout_ms, &hub->job);
	if (error)
		return free_hub(hub, error);
	hub->rank = shunt_job_rank(hub->job);
	hub->size = shunt_job_size(hub->job);
	/* From here on the others hear of this rank's failure, rather than time out. */
	error = members_meet(hub,
			     choose_gpu(hub, &attr)		  ?:
				     hub_read_options(hub, &attr) ?:
								    prepare(hub),
			     deadline);
	if (!error)
		error = exchange_agree(hub, start(hub, &attr), "start its hub", deadline);
	if (error)
		return free_hub(hub, error);
	*created = hub;
	return 0;
}

static int check_settled(void *arg)
{
	struct shunt_hub *hub = arg;

	for (uint32_t i = 0; i < READ_ONCE(hub->places_used); i++) {
		const struct shunt_transfer *transfer = place_holder(hub, i);

		if (!transfer || hub->has_lost_gpu ||
		    (!transfer_start_is_queued(transfer) &&
		     transfer_ended(transfer) >= transfer_last_run(transfer)))
			continue;
		if (transfer_is(transfer, SHUNT_DEV_MAPPED))
			courier_call(hub);
		return fail(-EINPROGRESS, "a %s rank %u with tag %llu had not ended",
			    transfer_is(transfer, SHUNT_DEV_SEND) ? "send to" : "receive from",
			    transfer->device.rank,
			    (unsigned long long)(transfer->tag & SHUNT_CHANNEL_TAG_MAX));
	}
	return host_link_is_quiet(hub) ? 0 : fail(-EINPROGRESS, "a kernel's put had not left");
}

/* Afterwards nothing on the GPU waits for us, or uses our memory. */
static void release_all(struct shunt_hub *hub)
{
	hub_lock(hub);
	for (int rank = 0; rank <= hub->size; rank++)
		member_fail(hub, rank, fail(-ECANCELED, "the hub was destroyed"));
	hub_unlock(hub);
	proxy_rouse(hub);
	courier_stop(hub);
	accelerator->drain(hub->gpu.context);
	/* Drivers get their cancels. */
	hub_lock(hub);
	proxy_work(hub);
	hub_unlock(hub);
}

int shunt_hub_destroy(struct shunt_hub *hub, int timeout_ms)
{
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);
	char why[ERROR_TEXT_BYTES];
	int error = hub ? hub_check(hub) : 0, left;

	if (!hub || error)
		return error;
	if (hub_wait(hub, check_settled, hub, deadline))
		error = fail(-ETIMEDOUT, "the hub was destroyed while %s", shunt_last_error());
	snprintf(why, sizeof(why), "%s", shunt_last_error());
	hub_lock(hub);
	hub->is_closing = true;
	hub_unlock(hub);
	left = shunt_job_leave(hub->job, deadline_timeout_ms(clock_ns(), deadline));
	hub->job = NULL;
	if (!error)
		snprintf(why, sizeof(why), "%s", shunt_last_error());
	release_all(hub);
	return free_hub(hub, error || left ? fail(error ?: left, "%s", why) : 0);
}

int shunt_hub_rank(const struct shunt_hub *hub)
{
	return hub_check(hub) ?: hub->rank;
}

int shunt_hub_size(const struct shunt_hub *hub)
{
	return hub_check(hub) ?: hub->size;
}

int hub_check_rank(const struct shunt_hub *hub, int rank)
{
	if (rank < 0 || rank >= hub->size)
		return fail(-EINVAL, "there is no rank %d: the hub has %d", rank, hub->size);
	return 0;
}

int shunt_hub_status(struct shunt_hub *hub, int rank)
{
	int error = hub_check(hub) ?: rank == SHUNT_ANY_RANK ? 0 : hub_check_rank(hub, rank);

	if (error)
		return error;
	hub_lock(hub);
	places_reap(hub);
	error = member_report(hub, rank == SHUNT_ANY_RANK ? hub->size + 1 : rank);
	if (!error && rank == SHUNT_ANY_RANK && hub->lost_error)
		error = fail(hub->lost_error, "%s", hub->why_lost ?: "a transfer failed");
	hub_unlock(hub);
	return error;
}

int shunt_hub_abandon(struct shunt_hub *hub, int rank, const char *why)
{
	int error = hub_check(hub) ?: hub_check_rank(hub, rank);

	if (error)
		return error;
	if (!why)
		return fail(-EINVAL, "the reason is NULL");
	hub_lock(hub);
	member_fail(hub, rank, fail(-ECONNABORTED, "%s", why));
	hub_unlock(hub);
	proxy_rouse(hub);
	return 0;
}
