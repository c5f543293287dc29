// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Copies on a GPU, and how their end is seen.
 *
 * The quickest sign is a ticket stored to pinned memory. For the shortest copies one kernel does
 * both, if it has been loaded. Otherwise the stream stores it, which holds up the next copy for
 * two microseconds, as an event does not. So a long copy gets an event, and the rest share one
 * store, which is queued when someone first asks for them.
 */
#include "memory/gpu_queue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory/accelerator.h"
#include "util/clock.h"
#include "util/log.h"

#define LONG_COPY_BYTES (256 * KIB)
#define MARK_COUNT 64
#define SLAB_COUNT 8
#define SLAB_BYTES (2 * GPU_UPLOAD_MAX_BYTES)
#define TABLE_BYTES (GPU_TABLE_MAX_LINES * sizeof(struct gpu_copy))

/* An event that follows the copy with this ticket. */
struct mark {
	void *event;
	uint64_t ticket;
};

/* Pinned memory is kept for reuse, because freeing it waits for the user's kernels. */
struct pinned_block {
	struct pinned_block *next;
	void *address;
	size_t length;
	bool in_use;
};

/* Uploads wait in pinned slabs, which are filled in turn. */
struct uploads {
	char *slabs;
	/* The last ticket that reads each. */
	uint64_t slab_ticket[SLAB_COUNT];
	unsigned int slab;
	size_t slab_used;
	/* The joined uploads that have not started: the slab's last `length` bytes. */
	char *to;
	size_t length;
	uint64_t first_ticket;
	/* Where the allocation at `to` ends, or NULL until that is needed. */
	char *limit;
};

/*
 * Tables of copies wait in two pinned halves, which are filled in turn. Each is uploaded just ahead
 * of its kernel, whose threads would otherwise all wait for the bus.
 */
struct tables {
	struct gpu_copy *halves, *on_gpu;
	/* The last ticket that reads each. */
	uint64_t half_ticket[2];
	unsigned int half;
	uint32_t lines_used;
};

/* Tickets that have failed. */
struct failure {
	uint64_t first, last;
	int error;
	char text[ERROR_TEXT_BYTES];
};

struct gpu_queue {
	struct gpu_queue *next;
	struct memory_place place;
	void *stream;
	/* The last ticket given out, the last that an event or store follows, and the last done. */
	uint64_t issued, marked, done;
	/* What the stream stores to; NULL if it cannot. */
	uint64_t *word;
	/* When the stream was last asked whether it has failed, on the coarse clock. */
	uint64_t checked_at;
	unsigned int first_mark, mark_count;
	struct mark marks[MARK_COUNT];
	struct pinned_block *pinned;
	struct uploads uploads;
	struct tables tables;
	struct failure failure;
};

static struct memory_place pinned_place(const struct gpu_queue *queue)
{
	struct memory_place place = queue->place;

	place.kind = SHUNT_MEMORY_PINNED;
	return place;
}

static int pinned_alloc(struct gpu_queue *queue, size_t length, void **address)
{
	struct memory_place place = pinned_place(queue);
	struct pinned_block *block = queue->pinned;
	int error;

	while (block && (block->in_use || block->length != length))
		block = block->next;
	if (!block) {
		block = calloc(1, sizeof(*block));
		if (!block)
			return fail(-ENOMEM, "out of memory for a staging buffer's record");
		block->length = length;
		error = accelerator->alloc(&place, &block->length, &block->address);
		if (error) {
			free(block);
			return error;
		}
		block->next = queue->pinned;
		queue->pinned = block;
	}
	block->in_use = true;
	*address = block->address;
	return 0;
}

int gpu_staging_alloc(struct gpu_queue *queue, enum shunt_memory_kind kind, size_t length,
		      void **address)
{
	if (kind == SHUNT_MEMORY_PINNED)
		return pinned_alloc(queue, length, address);
	return memory_alloc(queue, kind, queue->place.gpu, length, address);
}

void gpu_staging_free(struct gpu_queue *queue, enum shunt_memory_kind kind, void *address)
{
	if (kind != SHUNT_MEMORY_PINNED) {
		memory_free(queue, address);
		return;
	}
	for (struct pinned_block *block = queue->pinned; block; block = block->next)
		if (block->address == address)
			block->in_use = false;
}

static void destroy_queue(struct gpu_queue *queue)
{
	struct memory_place place = pinned_place(queue);

	if (queue->stream) {
		gpu_queue_drain(queue);
		accelerator->stream_destroy(place.context, queue->stream);
	}
	for (int i = 0; i < MARK_COUNT; i++)
		if (queue->marks[i].event)
			accelerator->event_destroy(place.context, queue->marks[i].event);
	while (queue->pinned) {
		struct pinned_block *block = queue->pinned;

		queue->pinned = block->next;
		accelerator->free(&place, block->address, block->length);
		free(block);
	}
	memory_free_all(queue);
	free(queue);
}

void gpu_queues_destroy(struct gpu_queue *queues)
{
	while (queues) {
		struct gpu_queue *next = queues->next;

		destroy_queue(queues);
		queues = next;
	}
}

static __cold int add_queue(struct gpu_queue **queues, const struct memory_place *place)
{
	struct gpu_queue *queue;
	void *word;
	int error;

	if (!place->context)
		return fail(-EINVAL, "host memory has no GPU queue");
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return fail(-ENOMEM, "out of memory for a GPU queue");
	queue->place = *place;
	error = accelerator->stream_create(place->context, &queue->stream);
	if (!error)
		error = pinned_alloc(queue, CACHE_LINE, &word);
	if (error) {
		destroy_queue(queue);
		return error;
	}
	queue->word = word;
	*queue->word = 0;
	queue->next = *queues;
	*queues = queue;
	return 0;
}

int gpu_queue_get(struct gpu_queue **queues, const struct memory_place *place,
		  struct gpu_queue **queue)
{
	struct gpu_queue *found = *queues;

	while (found && found->place.context != place->context)
		found = found->next;
	if (!found) {
		int error = add_queue(queues, place);

		if (error)
			return error;
		found = *queues;
	}
	*queue = found;
	return 0;
}

/* One range is kept, so a second failure also takes in the tickets between the two. */
static void fail_tickets(struct gpu_queue *queue, uint64_t first, uint64_t last, int error)
{
	struct failure *failure = &queue->failure;

	failure->first = failure->error ? min_u64(failure->first, first) : first;
	failure->last = max_u64(failure->last, last);
	failure->error = error;
	snprintf(failure->text, sizeof(failure->text), "%s", shunt_last_error());
}

/* Takes what the stream, or an event in it, said of the tickets up to `ticket`. */
static void settle(struct gpu_queue *queue, uint64_t ticket, int result)
{
	if (result == -EINPROGRESS)
		return;
	/* A GPU's fault ends its context, and all the work in it. */
	if (result) {
		ticket = queue->issued;
		fail_tickets(queue, queue->done + 1, ticket, result);
	}
	queue->done = max_u64(queue->done, ticket);
}

/* If this cannot be done, the store that short copies get will serve. */
static void add_mark(struct gpu_queue *queue)
{
	struct mark *mark = &queue->marks[(queue->first_mark + queue->mark_count) % MARK_COUNT];
	void *context = queue->place.context;

	if (queue->mark_count == MARK_COUNT ||
	    (!mark->event && accelerator->event_create(context, &mark->event)) ||
	    accelerator->event_record(context, mark->event, queue->stream))
		return;
	mark->ticket = queue->issued;
	queue->marked = queue->issued;
	queue->mark_count++;
}

static void poll_marks(struct gpu_queue *queue, uint64_t ticket)
{
	while (queue->mark_count) {
		struct mark *mark = &queue->marks[queue->first_mark];

		if (mark->ticket > queue->done && ticket > queue->done)
			settle(queue, mark->ticket,
			       accelerator->event_test(queue->place.context, mark->event));
		if (mark->ticket > queue->done)
			return;
		queue->first_mark = (queue->first_mark + 1) % MARK_COUNT;
		queue->mark_count--;
	}
}

static void start_uploads(struct gpu_queue *queue)
{
	struct uploads *uploads = &queue->uploads;
	size_t length = uploads->length;
	const char *from;
	int error;

	if (!length)
		return;
	from = uploads->slabs + uploads->slab * SLAB_BYTES + uploads->slab_used - length;
	error = accelerator->stream_copy(queue->place.context, queue->stream, uploads->to, from,
					 length);
	uploads->length = 0;
	if (error)
		fail_tickets(queue, uploads->first_ticket, queue->issued, error);
	else if (length >= LONG_COPY_BYTES)
		add_mark(queue);
}

static int start_copy(struct gpu_queue *queue, void *to, const void *from, size_t length,
		      uint64_t *ticket)
{
	int error = 0;

	if (length)
		error = accelerator->stream_copy(queue->place.context, queue->stream, to, from,
						 length);
	if (error)
		return error;
	*ticket = ++queue->issued;
	if (length >= LONG_COPY_BYTES)
		add_mark(queue);
	return 0;
}

int gpu_queue_copy(struct gpu_queue *queue, void *to, const void *from, size_t length,
		   uint64_t *ticket)
{
	struct short_copy copy = { to, from, length, queue->word, queue->issued + 1 };

	start_uploads(queue);
	if (!queue->word ||
	    !accelerator->stream_copy_and_store(queue->place.context, queue->stream, &copy))
		return start_copy(queue, to, from, length, ticket);
	queue->marked = ++queue->issued;
	*ticket = queue->issued;
	return 0;
}

int gpu_queue_download(struct gpu_queue *queue, void *to, const void *from, size_t length,
		       uint64_t *ticket)
{
	start_uploads(queue);
	return start_copy(queue, to, from, length, ticket);
}

int gpu_queue_atomic(struct gpu_queue *queue, const struct gpu_atomic *atomic, uint64_t *ticket)
{
	int error;

	start_uploads(queue);
	error = accelerator->stream_atomic(queue->place.context, queue->stream, atomic);
	if (!error)
		*ticket = ++queue->issued;
	return error;
}

static void add_store(struct gpu_queue *queue)
{
	if (queue->word && accelerator->stream_store(queue->place.context, queue->stream,
						     queue->word, queue->issued)) {
		log_info("GPU %d is polled the slower way: %s", queue->place.gpu,
			 shunt_last_error());
		queue->word = NULL;
	}
	queue->marked = queue->issued;
	queue->checked_at = clock_coarse_ns();
}

static void poll_queue(struct gpu_queue *queue, uint64_t ticket)
{
	uint64_t now;

	if (ticket > queue->marked)
		add_store(queue);
	/* Pairs with the fence that the stream, or the kernel, puts before its store. */
	if (queue->word)
		settle(queue, load_acquire(queue->word), 0);
	poll_marks(queue, ticket);
	if (ticket <= queue->done)
		return;
	/* A stream that has failed stores nothing, so it is asked once a clock tick. */
	now = clock_coarse_ns();
	if (queue->word && now == queue->checked_at)
		return;
	queue->checked_at = now;
	settle(queue, queue->issued, accelerator->stream_test(queue->place.context, queue->stream));
}

int gpu_queue_test(struct gpu_queue *queue, uint64_t ticket)
{
	const struct failure *failure = &queue->failure;

	start_uploads(queue);
	if (ticket > queue->done)
		poll_queue(queue, ticket);
	if (ticket > queue->done)
		return -EINPROGRESS;
	if (unlikely(failure->error) && ticket >= failure->first && ticket <= failure->last)
		return fail(failure->error, "%s", failure->text);
	return 0;
}

void gpu_queue_drain(struct gpu_queue *queue)
{
	start_uploads(queue);
	if (queue->done < queue->issued)
		settle(queue, queue->issued,
		       accelerator->stream_wait(queue->place.context, queue->stream));
}

static int make_upload_room(struct gpu_queue *queue, size_t length)
{
	struct uploads *uploads = &queue->uploads;
	unsigned int next = (uploads->slab + 1) % SLAB_COUNT;

	if (!uploads->slabs)
		return pinned_alloc(queue, SLAB_COUNT * SLAB_BYTES, (void **)&uploads->slabs);
	if (length <= SLAB_BYTES - uploads->slab_used)
		return 0;
	if (gpu_queue_test(queue, uploads->slab_ticket[next]) == -EINPROGRESS)
		return -EAGAIN;
	uploads->slab = next;
	uploads->slab_used = 0;
	return 0;
}

/* The driver refuses one copy into two allocations, even if they touch. */
static bool joins_uploads(struct uploads *uploads, char *to, size_t length)
{
	struct gpu_allocation allocation;

	if (!uploads->length || to != uploads->to + uploads->length)
		return false;
	if (!uploads->limit && !accelerator->inspect(uploads->to, &allocation) && allocation.base)
		uploads->limit = allocation.base + allocation.length;
	return (uintptr_t)to + length <= (uintptr_t)uploads->limit;
}

int gpu_queue_upload(struct gpu_queue *queue, void *to, const void *from, size_t length,
		     uint64_t *ticket)
{
	struct uploads *uploads = &queue->uploads;
	int error;

	if (length > GPU_UPLOAD_MAX_BYTES)
		return fail(-EMSGSIZE, "an upload of %zu bytes passes the limit of %llu", length,
			    GPU_UPLOAD_MAX_BYTES);
	if (!length)
		return gpu_queue_download(queue, to, from, 0, ticket);
	error = make_upload_room(queue, length);
	if (error)
		return error;
	if (!joins_uploads(uploads, to, length)) {
		start_uploads(queue);
		uploads->to = to;
		uploads->first_ticket = queue->issued + 1;
		uploads->limit = NULL;
	}
	memcpy(uploads->slabs + uploads->slab * SLAB_BYTES + uploads->slab_used, from, length);
	uploads->slab_used += length;
	uploads->length += length;
	uploads->slab_ticket[uploads->slab] = ++queue->issued;
	*ticket = queue->issued;
	return 0;
}

static struct gpu_copy *next_table(const struct tables *tables)
{
	return tables->halves + tables->half * GPU_TABLE_MAX_LINES + tables->lines_used;
}

int gpu_queue_reserve_table(struct gpu_queue *queue, uint32_t count, struct gpu_copy **table)
{
	struct tables *tables = &queue->tables;
	int error = 0;

	if (!accelerator->has_kernels(queue->place.context))
		return fail(-ENOTSUP, "Shunt's kernels are not loaded on GPU %d", queue->place.gpu);
	if (!tables->halves)
		error = pinned_alloc(queue, 2 * TABLE_BYTES, (void **)&tables->halves);
	if (!error && !tables->on_gpu)
		error = gpu_staging_alloc(queue, SHUNT_MEMORY_DEVICE, TABLE_BYTES,
					  (void **)&tables->on_gpu);
	if (error)
		return error;
	/* Starting over whenever the GPU has caught up keeps the table in the CPU's cache. */
	if (tables->half_ticket[tables->half] <= queue->done)
		tables->lines_used = 0;
	if (count > GPU_TABLE_MAX_LINES - tables->lines_used) {
		if (gpu_queue_test(queue, tables->half_ticket[!tables->half]) == -EINPROGRESS)
			return -EAGAIN;
		tables->half = !tables->half;
		tables->lines_used = 0;
	}
	*table = next_table(tables);
	return 0;
}

int gpu_queue_copy_table(struct gpu_queue *queue, uint32_t count, uint64_t bytes, uint64_t *ticket)
{
	struct tables *tables = &queue->tables;
	void *context = queue->place.context;
	int error;

	start_uploads(queue);
	error = accelerator->stream_copy(context, queue->stream, tables->on_gpu, next_table(tables),
					 count * sizeof(struct gpu_copy));
	if (error)
		return error;
	tables->lines_used += count;
	tables->half_ticket[tables->half] = ++queue->issued;
	error = accelerator->stream_copy_table(context, queue->stream, tables->on_gpu, count,
					       bytes);
	if (error)
		return error;
	*ticket = queue->issued;
	if (bytes >= LONG_COPY_BYTES)
		add_mark(queue);
	return 0;
}
