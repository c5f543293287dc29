// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The double's streams and events. One thread plays the GPUs, and runs streams behind the caller.
 */
#include <stdlib.h>
#include <string.h>

#include "cuda_double/double.h"
#include "util/clock.h"

/* Host memory that a stream waits on is looked at this often. */
#define POLL_NS (200 * NS_PER_US)
#define MAX_BLOCK_THREADS 1024

enum op_kind {
	OP_COPY,
	/* `value` lines of three words, at `from`: to, from and length. */
	OP_TABLE,
	/* On the word at `to`, whose old value goes to `from`. */
	OP_ATOMIC,
	OP_STORE,
	OP_WAIT_WORD,
	OP_WAIT_STREAM
};

struct op {
	struct list_head link;
	enum op_kind kind;
	uint64_t to, from, value;
	struct stream *other;
	uint64_t compare;
	uint32_t action;
};

/* Never freed, since events and other streams may still name one that has been destroyed. */
struct stream {
	struct list_head link, ops;
	struct context *context;
	uint64_t queued, done;
	bool destroyed;
};

/* A point in a stream. */
struct event {
	struct context *context;
	struct stream *stream;
	uint64_t position;
};

static struct list_head streams = { &streams, &streams };
static struct stream *default_streams[GPU_COUNT];
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool engine_started, is_paused, stores_refused;
static unsigned int copy_count, launch_count, pending;
static struct stream *captured;
static bool capture_broken;

static bool op_ready(const struct op *op)
{
	if (op->kind == OP_WAIT_WORD)
		return load_acquire((uint64_t *)op->to) >= op->value;
	return op->kind != OP_WAIT_STREAM || op->other->done >= op->value;
}

static void copy_or_fault(const struct stream *stream, uint64_t to, uint64_t from, size_t length)
{
	if (memory_reachable(stream->context, to, length, false) &&
	    memory_reachable(stream->context, from, length, false))
		memory_copy(to, from, length);
	else
		driver_fault = CUDA_FIRST_FAULT;
}

/* Last to first, since a GPU promises no order. */
static void run_table(const struct stream *stream, uint64_t table, uint64_t count)
{
	uint64_t line[3];

	if (!memory_reachable(stream->context, table, count * sizeof(line), false))
		driver_fault = CUDA_FIRST_FAULT;
	while (count-- && !driver_fault) {
		memory_copy((uintptr_t)line, table + count * sizeof(line), sizeof(line));
		copy_or_fault(stream, line[0], line[1], line[2]);
	}
}

/* Only this process's lock makes it atomic. */
static void run_atomic(const struct stream *stream, const struct op *op)
{
	uint64_t old, new;

	copy_or_fault(stream, op->from, op->to, sizeof(old));
	if (driver_fault || op->to % sizeof(old)) {
		driver_fault = CUDA_FIRST_FAULT;
		return;
	}
	memory_copy((uintptr_t)&old, op->to, sizeof(old));
	new = (uint64_t[]){ old + op->value, op->value,	      old == op->compare ? op->value : old,
			    old & op->value, old | op->value, old ^ op->value }[op->action];
	memory_copy(op->to, (uintptr_t) & new, sizeof(old));
}

static void run_op(const struct stream *stream, const struct op *op)
{
	if (op->kind == OP_STORE)
		store_release((uint64_t *)op->to, op->value);
	else if (op->kind == OP_COPY)
		copy_or_fault(stream, op->to, op->from, op->value);
	else if (op->kind == OP_TABLE)
		run_table(stream, op->from, op->value);
	else if (op->kind == OP_ATOMIC)
		run_atomic(stream, op);
}

static bool step_streams(void)
{
	struct stream *stream;
	bool moved = false;

	list_for_each_entry(stream, &streams, link) {
		struct op *op = list_first_entry(&stream->ops, struct op, link);

		if (is_paused || driver_fault || list_empty(&stream->ops) || !op_ready(op))
			continue;
		run_op(stream, op);
		list_del(&op->link);
		free(op);
		stream->done++;
		pending--;
		moved = true;
	}
	return moved;
}

static void *run_engine(void *unused)
{
	pthread_mutex_lock(&driver_lock);
	for (;;) {
		uint64_t wake = clock_ns() + POLL_NS;
		struct timespec until = { wake / NS_PER_S, wake % NS_PER_S };

		if (step_streams())
			pthread_cond_broadcast(&changed);
		else if (pending)
			pthread_cond_clockwait(&changed, &driver_lock, CLOCK_MONOTONIC, &until);
		else
			pthread_cond_wait(&changed, &driver_lock);
	}
	return NULL;
}

static struct stream *add_stream(void)
{
	struct stream *stream = calloc(1, sizeof(*stream));
	pthread_t engine;

	if (!stream || (!engine_started && pthread_create(&engine, NULL, run_engine, NULL)))
		abort();
	engine_started = true;
	stream->context = current_context();
	list_init(&stream->ops);
	list_add_tail(&stream->link, &streams);
	return stream;
}

static struct stream *find_stream(void *handle)
{
	struct stream *stream = handle, **fallback;

	if ((uintptr_t)handle > CUDA_LAST_DEFAULT_STREAM) {
		if (stream->destroyed)
			abort();
		return stream;
	}
	fallback = &default_streams[current_context()->ordinal];
	if (!*fallback)
		*fallback = add_stream();
	return *fallback;
}

static int enqueue(void *handle, struct op op)
{
	struct stream *stream = find_stream(handle);
	struct op *copy = malloc(sizeof(*copy));

	if (!copy)
		return CUDA_OUT_OF_MEMORY;
	*copy = op;
	list_add_tail(&copy->link, &stream->ops);
	stream->queued++;
	pending++;
	pthread_cond_broadcast(&changed);
	return 0;
}

void streams_wait_all(void)
{
	while (pending && !driver_fault)
		pthread_cond_wait(&changed, &driver_lock);
}

static void wake_and_unlock(void)
{
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&driver_lock);
}

void streams_pause(bool paused)
{
	pthread_mutex_lock(&driver_lock);
	is_paused = paused;
	wake_and_unlock();
}

void streams_fault(void)
{
	pthread_mutex_lock(&driver_lock);
	driver_fault = CUDA_FIRST_FAULT;
	wake_and_unlock();
}

void streams_refuse_stores(void)
{
	WRITE_ONCE(stores_refused, true);
}

unsigned int streams_copies(void)
{
	return READ_ONCE(copy_count);
}

unsigned int streams_launches(void)
{
	return READ_ONCE(launch_count);
}

int cuStreamCreateWithPriority(void **stream, unsigned int flags, int priority)
{
	ENTER(NEEDS_CONTEXT);
	*stream = add_stream();
	return 0;
}

int cuStreamDestroy_v2(void *stream)
{
	ENTER(NEEDS_CONTEXT);
	find_stream(stream)->destroyed = true;
	return 0;
}

int cuStreamGetCtx(void *stream, void **context)
{
	ENTER((uintptr_t)stream > CUDA_LAST_DEFAULT_STREAM ? NEEDS_INIT : NEEDS_CONTEXT);
	*context = find_stream(stream)->context;
	return 0;
}

int cuStreamQuery(void *stream)
{
	ENTER(NEEDS_NO_CAPTURE);
	return list_empty(&find_stream(stream)->ops) ? 0 : CUDA_NOT_READY;
}

int cuStreamSynchronize(void *stream)
{
	ENTER(NEEDS_NO_CAPTURE);
	while (!list_empty(&find_stream(stream)->ops) && !driver_fault)
		pthread_cond_wait(&changed, &driver_lock);
	return driver_fault;
}

/* The driver takes pageable memory too, but then it blocks. */
int cuMemcpyAsync(uint64_t to, uint64_t from, size_t length, void *stream)
{
	const struct context *context;

	ENTER(NEEDS_CONTEXT);
	context = find_stream(stream)->context;
	if (!memory_reachable(context, to, length, false) ||
	    !memory_reachable(context, from, length, false))
		return CUDA_INVALID_VALUE;
	WRITE_ONCE(copy_count, copy_count + 1);
	return enqueue(stream,
		       (struct op){ .kind = OP_COPY, .to = to, .from = from, .value = length });
}

static int enqueue_on_word(void *stream, enum op_kind kind, uint64_t at, uint64_t value)
{
	const struct range *range;

	ENTER(NEEDS_CONTEXT);
	range = range_at(&ranges, at);
	if (!range || range->kind != RANGE_PINNED)
		return CUDA_INVALID_VALUE;
	return enqueue(stream, (struct op){ .kind = kind, .to = at, .value = value });
}

int cuStreamWriteValue64_v2(void *stream, uint64_t at, uint64_t value, unsigned int how)
{
	return READ_ONCE(stores_refused) ? CUDA_NOT_SUPPORTED :
					   enqueue_on_word(stream, OP_STORE, at, value);
}

int cuStreamWaitValue64_v2(void *stream, uint64_t at, uint64_t value, unsigned int how)
{
	return enqueue_on_word(stream, OP_WAIT_WORD, at, value);
}

int cuLibraryLoadData(void **library, const void *code, int *jit_options, void **jit_values,
		      unsigned int jit_count, int *options, void **values, unsigned int count)
{
	*library = (void *)code;
	return 0;
}

int cuLibraryGetKernel(void **kernel, void *library, const char *name)
{
	*kernel = strstr(library, name);
	return *kernel ? 0 : CUDA_INVALID_VALUE;
}

int cuKernelGetFunction(void **function, void *kernel)
{
	ENTER(NEEDS_CONTEXT);
	if (!current_context()->has_kernel)
		streams_wait_all();
	current_context()->has_kernel = true;
	*function = kernel;
	return 0;
}

/* copy_and_store(to, from, word, value, unit), with a thread for each unit. */
static int launch_short_copy(void *stream, unsigned int threads, void **arguments)
{
	const uint64_t *to = arguments[0], *from = arguments[1], *word = arguments[2];
	const uint64_t *value = arguments[3], unit = *(uint32_t *)arguments[4];
	struct op copy = { .kind = OP_COPY, .to = *to, .from = *from, .value = threads * unit };
	struct op store = { .kind = OP_STORE, .to = *word, .value = *value };

	if ((*to | *from) % unit)
		driver_fault = CUDA_FIRST_FAULT;
	return enqueue(stream, copy) ?: enqueue(stream, store);
}

/* atomic_word(word, old, operand, compare, action) */
static int launch_atomic(void *stream, void **arguments)
{
	return enqueue(stream, (struct op){ .kind = OP_ATOMIC,
					    .to = *(uint64_t *)arguments[0],
					    .from = *(uint64_t *)arguments[1],
					    .value = *(uint64_t *)arguments[2],
					    .compare = *(uint64_t *)arguments[3],
					    .action = *(uint32_t *)arguments[4] });
}

/* Every kernel is Shunt's, and its handle is its name in the PTX. */
int cuLaunchKernel(void *kernel, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
		   unsigned int block_x, unsigned int block_y, unsigned int block_z,
		   unsigned int shared_bytes, void *stream, void **arguments, void **extra)
{
	static const char table_kernel[] = "shunt_copy_table",
			  atomic_kernel[] = "shunt_atomic_word";

	ENTER(NEEDS_CONTEXT);
	/* The driver would load it now, and block. */
	if (!current_context()->has_kernel)
		abort();
	if (!grid_x || !block_x || block_x > MAX_BLOCK_THREADS)
		return CUDA_INVALID_VALUE;
	WRITE_ONCE(copy_count, copy_count + 1);
	WRITE_ONCE(launch_count, launch_count + 1);
	if (!strncmp(kernel, atomic_kernel, strlen(atomic_kernel)))
		return launch_atomic(stream, arguments);
	if (strncmp(kernel, table_kernel, strlen(table_kernel)) != 0)
		return launch_short_copy(stream, block_x, arguments);
	return enqueue(stream, (struct op){ .kind = OP_TABLE,
					    .from = *(uint64_t *)arguments[0],
					    .value = grid_x });
}

int cuStreamWaitEvent(void *stream, void *event, unsigned int flags)
{
	const struct event *point = event;
	struct op op = { .kind = OP_WAIT_STREAM };

	ENTER(NEEDS_CONTEXT);
	op.other = point->stream;
	op.value = point->position;
	return op.other ? enqueue(stream, op) : 0;
}

int cuEventCreate(void **event, unsigned int flags)
{
	struct event *point;

	ENTER(NEEDS_CONTEXT);
	point = calloc(1, sizeof(*point));
	if (!point)
		return CUDA_OUT_OF_MEMORY;
	point->context = current_context();
	*event = point;
	return 0;
}

int cuEventDestroy_v2(void *event)
{
	free(event);
	return 0;
}

int cuEventRecord(void *event, void *stream)
{
	struct event *point = event;

	ENTER(NEEDS_CONTEXT);
	if (point->context != find_stream(stream)->context)
		return CUDA_INVALID_HANDLE;
	point->stream = find_stream(stream);
	point->position = point->stream->queued;
	return 0;
}

int cuEventQuery(void *event)
{
	const struct event *point = event;

	ENTER(NEEDS_NO_CAPTURE);
	return !point->stream || point->stream->done >= point->position ? 0 : CUDA_NOT_READY;
}

/* A capture records nothing. It only notices the calls that would break it. */
bool capture_break(void)
{
	capture_broken |= !!captured;
	return captured;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
	ENTER(NEEDS_CONTEXT);
	captured = find_stream(stream);
	capture_broken = false;
	return 0;
}

int cuStreamIsCapturing(void *stream, int *capturing)
{
	ENTER(NEEDS_CONTEXT);
	*capturing = captured == find_stream(stream);
	return 0;
}

int cuStreamEndCapture(void *stream, void **graph)
{
	ENTER(NEEDS_CONTEXT);
	captured = NULL;
	*graph = NULL;
	return capture_broken ? CUDA_CAPTURE_BROKEN : 0;
}
