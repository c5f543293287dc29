// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Open traces, and the thread that writes them. */
#include "util/trace.h"

#include <pthread.h>
#include <semaphore.h>
#include <shunt/trace.h>
#include <stdio.h>
#include <string.h>

#include "util/log.h"
#include "util/settings.h"
#include "util/sized.h"
#include "util/thread.h"
#include "util/trace_clock.h"
#include "util/trace_file.h"
#include "util/trace_json.h"

#define DEFAULT_PATH "shunt-trace.json"
#define DEFAULT_BUFFER_BYTES (64 * MIB)
#define MAX_BUFFER_BYTES (64 * GIB)
#define WRITE_EVERY_NS (100 * NS_PER_MS)
#define BATCH_BYTES (256 * KIB)

struct sink {
	bool is_open, wants_library;
	/* The other sink has the same file, and writes for both. */
	bool is_twin;
	struct trace_file file;
	/* Events that found the buffer full, and those that the file did not take. */
	uint64_t nr_dropped, nr_unwritten;
	/* After an error nothing more is written, so that the trace has no unmarked gap. */
	int error;
	char why[ERROR_TEXT_BYTES];
	size_t used, nr_batched;
	char batch[BATCH_BYTES + 3 * TRACE_JSON_MAX_BYTES];
};

/* Guards all below. The writer only tries it, and leaves it to callers that wait. */
static pthread_mutex_t trace_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int nr_callers;
static struct sink program_sink, setting_sink;
static struct sink *const sinks[] = { &program_sink, &setting_sink };
static unsigned int nr_contexts;
static struct trace_clock trace_clock;
static uint32_t process;
/* From the process's first job; the rank is -1 before that. */
static int job_rank = -1;
static int64_t job_correction_ns;
/* Grows when the sinks change, so that each thread is named again. */
static uint64_t edition;
static pthread_t writer;
static bool is_running, was_nudged;
static sem_t wake_writer;

static void enter(void)
{
	__atomic_fetch_add(&nr_callers, 1, __ATOMIC_RELAXED);
	pthread_mutex_lock(&trace_lock);
}

static int leave(int result)
{
	__atomic_fetch_sub(&nr_callers, 1, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&trace_lock);
	return result;
}

static bool is_written(const struct sink *sink)
{
	return sink->is_open && !sink->is_twin;
}

static void write_batch(struct sink *sink)
{
	if (sink->used && !sink->error) {
		sink->error = trace_file_append(&sink->file, sink->batch, sink->used, &nr_callers);
		if (sink->error) {
			snprintf(sink->why, sizeof(sink->why), "%s", shunt_last_error());
			log_warn("%s; later events are lost", sink->why);
		}
	}
	if (sink->error)
		sink->nr_unwritten += sink->nr_batched;
	sink->used = 0;
	sink->nr_batched = 0;
}

static void add_line(struct sink *sink, struct trace_thread *thread,
		     const struct trace_event *event)
{
	uint64_t origin_ns = sink->file.origin_s * NS_PER_S;
	uint64_t *named_in = &thread->named_in[sink == &setting_sink];
	char *at = sink->batch + sink->used;

	if (*named_in != edition)
		at = trace_json_thread(at, process, thread);
	*named_in = edition;
	at = trace_json_event(at, process, thread, event,
			      max_u64(thread->last_ns + job_correction_ns, origin_ns) - origin_ns);
	sink->used = at - sink->batch;
	if (sink->used >= BATCH_BYTES)
		write_batch(sink);
}

static void add_event(struct trace_thread *thread, const struct trace_event *event)
{
	bool is_wanted_by_all = event->type == &trace_program_event;

	/* Two passes scale ticks a little differently, which must not reorder a thread's events. */
	thread->last_ns = max_u64(thread->last_ns, trace_clock_ns(&trace_clock, event->ticks));
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++) {
		struct sink *sink = sinks[i];

		if (!is_written(sink) || !(is_wanted_by_all || sink->wants_library))
			continue;
		if (sink->error) {
			sink->nr_unwritten++;
		} else {
			sink->nr_batched++;
			add_line(sink, thread, event);
		}
	}
}

static void add_loss(struct trace_thread *thread, uint64_t count)
{
	static const struct trace_type loss = { "events lost",
						TRACE_INSTANT,
						{ { "count", TRACE_UNSIGNED } } };
	union {
		struct trace_event event;
		uint64_t room[sizeof(struct trace_event) / sizeof(uint64_t) + 1];
	} mark = { .event.type = &loss };

	mark.event.args[0] = count;
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++) {
		struct sink *sink = sinks[i];

		if (!is_written(sink))
			continue;
		if (!sink->nr_dropped)
			log_warn(
				"events come faster than %s is written, and some are lost; raise SHUNT_TRACE_BYTES",
				sink->file.path);
		sink->nr_dropped += count;
		if (thread && !sink->error)
			add_line(sink, thread, &mark.event);
	}
}

static void write_events(void)
{
	static const struct trace_reader reader = { add_event, add_loss };

	trace_clock_advance(&trace_clock);
	trace_buffer_drain(trace_clock.now.ticks, &reader);
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++)
		if (is_written(sinks[i]))
			write_batch(sinks[i]);
}

static void nudge_writer(void)
{
	if (!__atomic_exchange_n(&was_nudged, true, __ATOMIC_RELAXED))
		sem_post(&wake_writer);
}

static void *keep_writing(void *unused)
{
	pthread_setname_np(pthread_self(), "shunt-trace");
	while (READ_ONCE(is_running)) {
		uint64_t due = clock_ns() + WRITE_EVERY_NS;

		sem_clockwait(&wake_writer, CLOCK_MONOTONIC,
			      &(struct timespec){ due / NS_PER_S, due % NS_PER_S });
		WRITE_ONCE(was_nudged, false);
		if (!READ_ONCE(nr_callers) && !pthread_mutex_trylock(&trace_lock)) {
			write_events();
			pthread_mutex_unlock(&trace_lock);
		}
	}
	return NULL;
}

static int start_writer(void)
{
	int error;

	trace_clock_start(&trace_clock);
	process = trace_json_process_id();
	WRITE_ONCE(is_running, true);
	error = thread_start(&writer, keep_writing, NULL, -1);
	if (!error)
		return 0;
	WRITE_ONCE(is_running, false);
	return fail(error, "cannot start the thread that writes the trace: %s",
		    error_describe(error));
}

/* Makes the rest agree with the sinks that are open now. */
static void sinks_changed(void)
{
	bool any = program_sink.is_open || setting_sink.is_open;

	edition++;
	program_sink.is_twin = program_sink.is_open && setting_sink.is_open &&
			       trace_files_are_same(&program_sink.file, &setting_sink.file);
	store_release(&trace_wants_program, any);
	store_release(&trace_wants_library,
		      setting_sink.is_open || (program_sink.is_open && program_sink.wants_library));
	if (any)
		return;
	if (is_running) {
		WRITE_ONCE(is_running, false);
		sem_post(&wake_writer);
		pthread_join(writer, NULL);
	}
	trace_buffer_release();
}

static int reserve_buffer(uint64_t given)
{
	uint64_t bytes = given ?: DEFAULT_BUFFER_BYTES;
	int error = given ? 0 : setting_bytes("SHUNT_TRACE_BYTES", &bytes);

	if (!error && (bytes < TRACE_CHUNK_BYTES || bytes > MAX_BUFFER_BYTES))
		return fail(-EINVAL, "%s is %llu; it must be from 64K to 64G",
			    given ? "buffer_bytes" : "SHUNT_TRACE_BYTES",
			    (unsigned long long)bytes);
	return error ?: trace_buffer_reserve(bytes, nudge_writer);
}

static int open_sink(struct sink *sink, const char *path, const struct shunt_trace_attr *attr)
{
	int error = log_configure() ?: reserve_buffer(attr->buffer_bytes);

	if (!error && !is_running)
		error = start_writer();
	if (!error)
		error = trace_file_open(&sink->file, path, &nr_callers);
	if (!error) {
		/* What came before is not for this file. */
		write_events();
		sink->is_open = true;
		sink->wants_library = attr->flags & SHUNT_TRACE_LIBRARY;
		sink->nr_dropped = 0;
		sink->nr_unwritten = 0;
		sink->error = 0;
		sink->nr_batched = 0;
		sink->used = trace_json_process(sink->batch, process, job_rank) - sink->batch;
	}
	sinks_changed();
	return error;
}

static int report_losses(const struct sink *sink)
{
	if (!sink->is_open)
		return 0;
	if (sink->error)
		return fail(sink->error, "%llu events were lost: %s",
			    (unsigned long long)(sink->nr_unwritten + sink->nr_dropped), sink->why);
	if (sink->nr_dropped)
		return fail(
			-ENOBUFS,
			"%llu events were lost to %s, since the buffer was full, or a new thread had no memory; raise SHUNT_TRACE_BYTES",
			(unsigned long long)sink->nr_dropped, sink->file.path);
	return 0;
}

static int close_sink(struct sink *sink)
{
	int error;

	if (!sink->is_open)
		return 0;
	write_events();
	error = report_losses(sink->is_twin ? &setting_sink : sink);
	trace_file_close(&sink->file);
	sink->is_open = false;
	sinks_changed();
	return error;
}

/* For when there is no caller to tell. */
static void close_and_warn(struct sink *sink)
{
	if (close_sink(sink))
		log_warn("%s", shunt_last_error());
}

int shunt_trace_open(const char *path, const struct shunt_trace_attr *given)
{
	struct shunt_trace_attr attr;
	int error = sized_read(&attr, given, shunt_trace_attr);

	if (error)
		return error;
	if (!path || !*path)
		return fail(-EINVAL, "the trace's name is NULL or empty");
	if (attr.flags & ~SHUNT_TRACE_LIBRARY)
		return fail(-EINVAL, "the trace's flags, %#x, include unknown ones", attr.flags);
	enter();
	if (program_sink.is_open)
		return leave(fail(-EBUSY, "the trace %s is open; close it first",
				  program_sink.file.path));
	return leave(open_sink(&program_sink, path, &attr));
}

int shunt_trace_flush(void)
{
	enter();
	if (is_running)
		write_events();
	return leave(report_losses(&program_sink) ?: report_losses(&setting_sink));
}

int shunt_trace_close(void)
{
	enter();
	return leave(close_sink(&program_sink));
}

void trace_set_place(int rank, int64_t correction_ns)
{
	enter();
	if (job_rank >= 0) {
		leave(0);
		return;
	}
	job_rank = rank;
	job_correction_ns = correction_ns;
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++) {
		struct sink *sink = sinks[i];

		if (is_written(sink))
			sink->used = trace_json_process(sink->batch + sink->used, process, rank) -
				     sink->batch;
	}
	leave(0);
}

int64_t trace_correction_ns(void)
{
	int64_t correction_ns;

	enter();
	correction_ns = job_correction_ns;
	leave(0);
	return correction_ns;
}

/* NULL if the setting asks for no trace. It may be a switch, too. */
static const char *path_in_setting(void)
{
	const char *text = setting_text("SHUNT_TRACE");
	int is_on = text ? switch_value(text) : 0;

	if (is_on < 0)
		return text;
	return is_on ? DEFAULT_PATH : NULL;
}

int trace_attach(void)
{
	const struct shunt_trace_attr attr = { .flags = SHUNT_TRACE_LIBRARY };
	const char *path = path_in_setting();
	int error;

	enter();
	error = path && !setting_sink.is_open ? open_sink(&setting_sink, path, &attr) : 0;
	if (error)
		return leave(fail(error, "SHUNT_TRACE: %s", shunt_last_error()));
	nr_contexts++;
	return leave(0);
}

void trace_detach(void)
{
	enter();
	if (!--nr_contexts)
		close_and_warn(&setting_sink);
	leave(0);
}

/* The child has neither the writer nor the files. */
static void reset_in_child(void)
{
	pthread_mutex_init(&trace_lock, NULL);
	sem_init(&wake_writer, 0, 0);
	nr_callers = 0;
	nr_contexts = 0;
	job_rank = -1;
	is_running = false;
	was_nudged = false;
	program_sink.is_open = false;
	setting_sink.is_open = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	sem_init(&wake_writer, 0, 0);
	pthread_atfork(NULL, NULL, reset_in_child);
}

__attribute__((destructor)) static void close_at_exit(void)
{
	if (!READ_ONCE(is_running))
		return;
	enter();
	close_and_warn(&program_sink);
	close_and_warn(&setting_sink);
	leave(0);
}
