// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The double's streams and events. Each stream has a thread, which runs it behind the caller. */
#include <stdlib.h>
#include <sys/prctl.h>

#include "cuda_double/double.h"
#include "util/clock.h"

/* A word that a stream waits on is looked at ever more rarely, between these. */
#define FIRST_POLL_NS (10 * NS_PER_US)
#define LAST_POLL_NS (200 * NS_PER_US)

/* A point in a stream. */
struct event {
	struct context *context;
	struct stream *stream;
	uint64_t position;
};

static struct list_head streams = { &streams, &streams };
static struct stream *default_streams[GPU_COUNT];
/* A stream has got where a thread awaits it, all are empty, or the GPU has faulted. */
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static bool is_paused;
static uint64_t pending, last_id;
/* Streams that wait for other streams. */
static unsigned int nr_followers;

static void wake_streams(void)
{
	struct stream *stream;

	list_for_each_entry(stream, &streams, link)
		pthread_cond_signal(&stream->woken);
}

static void stand_at(struct stream *stream, const struct op *op, uint64_t *poll_ns)
{
	if (op->kind == OP_WAIT_WORD) {
		uint64_t wake = clock_ns() + *poll_ns;
		struct timespec until = { wake / NS_PER_S, wake % NS_PER_S };

		*poll_ns = min_u64(2 * *poll_ns, LAST_POLL_NS);
		pthread_cond_clockwait(&stream->woken, &driver_lock, CLOCK_MONOTONIC, &until);
	} else {
		nr_followers++;
		pthread_cond_wait(&stream->woken, &driver_lock);
		nr_followers--;
	}
}

static void run_first(struct stream *stream, struct op *op)
{
	op_run(stream, op);
	op_free(op);
	stream->done++;
	pending--;
	if (nr_followers)
		wake_streams();
	if (!pending || stream->done == stream->awaited || driver_fault) {
		stream->awaited = 0;
		pthread_cond_broadcast(&progressed);
	}
}

static void *run_stream(void *arg)
{
	uint64_t poll_ns = FIRST_POLL_NS;
	struct stream *stream = arg;

	prctl(PR_SET_TIMERSLACK, NS_PER_US);
	pthread_mutex_lock(&driver_lock);
	while (!stream->destroyed || stream->done < stream->queued) {
		struct op *op = list_first_entry(&stream->ops, struct op, link);

		if (is_paused || driver_fault || stream->done == stream->queued) {
			pthread_cond_wait(&stream->woken, &driver_lock);
		} else if (op_ready(op)) {
			run_first(stream, op);
			poll_ns = FIRST_POLL_NS;
		} else {
			stand_at(stream, op, &poll_ns);
		}
	}
	pthread_mutex_unlock(&driver_lock);
	return NULL;
}

static struct stream *add_stream(void)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		abort();
	stream->context = current_context();
	stream->id = ++last_id;
	pthread_cond_init(&stream->woken, NULL);
	list_init(&stream->ops);
	list_add_tail(&stream->link, &streams);
	return stream;
}

struct stream *find_stream(void *handle)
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

int enqueue(void *handle, struct op op)
{
	struct stream *stream = find_stream(handle);
	pthread_t thread;

	if (stream->capture)
		return capture_add(stream->capture, &op);
	if (!stream->has_thread) {
		if (pthread_create(&thread, NULL, run_stream, stream))
			return CUDA_OUT_OF_MEMORY;
		pthread_detach(thread);
		stream->has_thread = true;
	}
	list_add_tail(&op_copy(&op)->link, &stream->ops);
	pending++;
	if (stream->queued++ == stream->done)
		pthread_cond_signal(&stream->woken);
	if (driver_fault)
		pthread_cond_broadcast(&progressed);
	return 0;
}

void streams_wait_all(void)
{
	while (pending && !driver_fault)
		pthread_cond_wait(&progressed, &driver_lock);
}

static void wake_and_unlock(void)
{
	wake_streams();
	pthread_cond_broadcast(&progressed);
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

void stream_give_to_nic(void *stream)
{
	((struct stream *)stream)->belongs_to_nic = true;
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
	pthread_cond_signal(&find_stream(stream)->woken);
	find_stream(stream)->destroyed = true;
	return 0;
}

int cuStreamGetCtx(void *stream, void **context)
{
	ENTER((uintptr_t)stream > CUDA_LAST_DEFAULT_STREAM ? NEEDS_INIT : NEEDS_CONTEXT);
	*context = find_stream(stream)->context;
	return 0;
}

int cuStreamGetId(void *stream, unsigned long long *id)
{
	ENTER((uintptr_t)stream > CUDA_LAST_DEFAULT_STREAM ? NEEDS_INIT : NEEDS_CONTEXT);
	*id = find_stream(stream)->id;
	return 0;
}

int cuStreamQuery(void *stream)
{
	ENTER(NEEDS_NO_CAPTURE);
	return capture_refuse(find_stream(stream))	     ?:
		       list_empty(&find_stream(stream)->ops) ? 0 :
							       CUDA_NOT_READY;
}

static int synchronise(struct stream *stream)
{
	uint64_t position = stream->queued;
	int result = capture_refuse(stream);

	while (!result && stream->done < position && !driver_fault) {
		stream->awaited = min_u64(stream->awaited ?: position, position);
		pthread_cond_wait(&progressed, &driver_lock);
	}
	return result ?: driver_fault;
}

int cuStreamSynchronize(void *stream)
{
	ENTER(NEEDS_NO_CAPTURE);
	return synchronise(find_stream(stream));
}

/* As in the driver, it breaks the context's captures, whatever their mode. */
int cuCtxSynchronize(void)
{
	struct stream *stream;
	int result = 0;

	ENTER(NEEDS_NO_CAPTURE);
	list_for_each_entry(stream, &streams, link)
		if (!result && stream->context == current_context())
			result = synchronise(stream);
	return result;
}

int cuStreamWaitEvent(void *stream, void *event, unsigned int flags)
{
	const struct event *point = event;
	struct op op = { .kind = OP_WAIT_STREAM };

	ENTER(NEEDS_CONTEXT);
	if (find_stream(stream)->capture)
		return capture_refuse(find_stream(stream));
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
	if (find_stream(stream)->capture)
		return capture_refuse(find_stream(stream));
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
