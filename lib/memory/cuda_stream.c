// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* CUDA's accelerator table: streams, events, and snapshots of the user's work. */
#include "memory/cuda.h"

/* The highest priority, so that a copy does not queue behind a long grid's blocks. */
static int create_stream(void **stream)
{
	int least, greatest, result = cuda.cuCtxGetStreamPriorityRange(&least, &greatest);

	return result ? result :
			cuda.cuStreamCreateWithPriority(stream, CUDA_STREAM_NON_BLOCKING, greatest);
}

static int test_result(int result)
{
	return result == CUDA_NOT_READY ? -EINPROGRESS : cuda_check(result, "the GPU has failed");
}

int cuda_stream_create(void *context, void **stream)
{
	return cuda_check(cuda_in(context, create_stream(stream)), "cannot create a CUDA stream");
}

void cuda_stream_destroy(void *context, void *stream)
{
	cuda_in(context, cuda.cuStreamDestroy(stream));
}

int cuda_stream_copy(void *context, void *stream, void *to, const void *from, size_t length)
{
	int result = cuda_in(context,
			     cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, stream));

	return cuda_check(result, "cannot copy %zu bytes from %p to %p", length, from, to);
}

int cuda_stream_store(void *context, void *stream, uint64_t *word, uint64_t value)
{
	int result = cuda_in(context, cuda.cuStreamWriteValue64(stream, (uintptr_t)word, value, 0));

	return cuda_check(result, "cannot store to host memory from a CUDA stream");
}

int cuda_stream_test(void *context, void *stream)
{
	return test_result(cuda_in(context, cuda.cuStreamQuery(stream)));
}

int cuda_stream_wait(void *context, void *stream)
{
	return test_result(cuda_in(context, cuda.cuStreamSynchronize(stream)));
}

int cuda_event_create(void *context, void **event)
{
	int result = cuda_in(context, cuda.cuEventCreate(event, CUDA_EVENT_NO_TIMING));

	return cuda_check(result, "cannot create a CUDA event");
}

void cuda_event_destroy(void *context, void *event)
{
	cuda_in(context, cuda.cuEventDestroy(event));
}

int cuda_event_record(void *context, void *event, void *stream)
{
	int result = cuda_in(context, cuda.cuEventRecord(event, stream));

	return cuda_check(result, "cannot record a CUDA event");
}

int cuda_event_test(void *context, void *event)
{
	return test_result(cuda_in(context, cuda.cuEventQuery(event)));
}

static int record_new_event(void *stream, void **event)
{
	void *made;
	int result = cuda.cuEventCreate(&made, CUDA_EVENT_NO_TIMING);

	if (result)
		return result;
	result = cuda.cuEventRecord(made, stream);
	if (result)
		cuda.cuEventDestroy(made);
	else
		*event = made;
	return result;
}

/* The user may record theirs again, so a stream of its own carries its present state to ours. */
static int copy_event(void *theirs, void **event)
{
	int result = cuda.cuEventQuery(theirs);
	void *stream;

	if (!result)
		*event = NULL;
	if (result != CUDA_NOT_READY)
		return result;
	result = create_stream(&stream);
	if (result)
		return result;
	result = cuda.cuStreamWaitEvent(stream, theirs, 0);
	if (!result)
		result = record_new_event(stream, event);
	cuda.cuStreamDestroy(stream);
	return result;
}

/* A stream can wait for an event of any context, so one that exists already will do. */
static void *any_live_context(void)
{
	int count = 0, active;
	unsigned int flags;
	void *context;

	cuda.cuDeviceGetCount(&count);
	for (int gpu = 0; gpu < count; gpu++)
		if (!cuda.cuDevicePrimaryCtxGetState(gpu, &flags, &active) && active &&
		    !cuda_primary_context(gpu, &context))
			return context;
	return NULL;
}

static int choose_context(void **context, void *stream_or_event, bool is_event)
{
	if (is_event && !stream_or_event)
		return fail(-EINVAL, "the CUDA event to wait for is NULL");
	if (!is_event && (uintptr_t)stream_or_event > CUDA_LAST_DEFAULT_STREAM)
		return cuda_check(cuda.cuStreamGetCtx(stream_or_event, context),
				  "cannot use CUDA stream %p", stream_or_event);
	if (!*context)
		cuda.cuCtxGetCurrent(context);
	if (!*context && is_event)
		*context = any_live_context();
	if (*context)
		return 0;
	return fail(-EINVAL, "neither the buffer nor this thread has a CUDA context in which to "
			     "wait; call cudaSetDevice() first");
}

static int snapshot_stream(void *context, void *stream, void **event)
{
	int capturing = 0;
	int result = cuda_in(context, cuda.cuStreamIsCapturing(stream, &capturing));

	if (!result && capturing)
		return fail(-EINVAL, "a transfer cannot wait for a stream that is being captured; "
				     "post it after the graph's launch");
	if (!result)
		result = cuda_in(context, record_new_event(stream, event));
	return cuda_check(result, "cannot wait for CUDA stream %p", stream);
}

int cuda_snapshot(void **context, void *stream_or_event, bool is_event, void **event)
{
	int error = choose_context(context, stream_or_event, is_event);

	if (error)
		return error;
	if (!is_event)
		return snapshot_stream(*context, stream_or_event, event);
	return cuda_check(cuda_in(*context, copy_event(stream_or_event, event)),
			  "cannot wait for CUDA event %p", stream_or_event);
}
