// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Events in memory: each thread fills chunks from one pool, and one reader at a time drains them.
 *
 * A thread publishes an event by a release of its chunk's `used`, and leaves a chunk by a release
 * of its `next`. The reader acquires both. A thread's last chunk stays its own until it exits,
 * even while no trace is open, so closing a trace never races with an event.
 */
#include "util/trace_buffer.h"

#include <pthread.h>
#include <shunt/trace.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "util/log.h"
#include "util/trace_clock.h"

#define WORD_BYTES sizeof(uint64_t)
#define HEADER_WORDS (sizeof(struct trace_event) / WORD_BYTES)
#define CHUNK_WORDS ((TRACE_CHUNK_BYTES - CACHE_LINE) / WORD_BYTES)
/* The reader is nudged once this part of the pool is in use. */
#define NUDGE_PART 4

struct chunk {
	struct chunk *next;
	/* Words, and the events that found no room after them. */
	uint64_t used, lost;
	uint64_t words[CHUNK_WORDS];
};

struct producer {
	struct chunk *filling;
	struct producer *next;
	bool has_exited;
	/* The reader's place. */
	struct chunk *oldest;
	uint64_t read, lost_read;
	struct trace_thread thread;
};

bool trace_wants_program, trace_wants_library;

const struct trace_type trace_program_event = {
	"event", TRACE_INSTANT, { { "ident", TRACE_TITLE_NUMBER }, { "parameter", TRACE_SIGNED } }
};

static __thread struct producer *self;

/* Guards all below, and is held across fork(). New producers go to the front. */
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static struct producer *producers;
static struct chunk *spares;
/* The pool is the spares and the full chunks; each producer brings one more. */
static uint64_t nr_spares, nr_pooled;
static uint32_t nr_threads;
static void (*nudge_reader)(void);
static pthread_key_t exit_key;
static bool has_exit_key;
/* Of threads for which there was no memory at all. Atomic. */
static uint64_t lost_without_thread;

static void lock_pool(void)
{
	pthread_mutex_lock(&pool_lock);
}

static void unlock_pool(void)
{
	pthread_mutex_unlock(&pool_lock);
}

static void add_spare(struct chunk *chunk)
{
	chunk->next = spares;
	spares = chunk;
	WRITE_ONCE(nr_spares, nr_spares + 1);
}

/* Unlinks the producer at `link`, whose thread is gone. */
static void free_producer(struct producer **link)
{
	struct producer *producer = *link;

	*link = producer->next;
	while (producer->oldest->next) {
		struct chunk *chunk = producer->oldest;

		producer->oldest = chunk->next;
		add_spare(chunk);
	}
	free(producer->oldest);
	free(producer);
}

static void forget_threads_in_child(void)
{
	trace_wants_program = false;
	trace_wants_library = false;
	while (producers)
		free_producer(&producers);
	self = NULL;
	if (has_exit_key)
		pthread_setspecific(exit_key, NULL);
	lost_without_thread = 0;
	unlock_pool();
}

__attribute__((constructor(102))) static void watch_forks(void)
{
	pthread_atfork(lock_pool, unlock_pool, forget_threads_in_child);
}

/* After dlclose(), a thread's exit must not call this library. */
__attribute__((destructor)) static void stop_watching_exits(void)
{
	if (has_exit_key)
		pthread_key_delete(exit_key);
}

static void thread_exits(void *producer)
{
	self = NULL;
	store_release(&((struct producer *)producer)->has_exited, true);
}

static struct chunk *add_producer(void)
{
	struct producer *producer = calloc(1, sizeof(*producer));
	struct chunk *chunk = calloc(1, sizeof(*chunk));

	if (!producer || !chunk || pthread_setspecific(exit_key, producer)) {
		free(producer);
		free(chunk);
		__atomic_fetch_add(&lost_without_thread, 1, __ATOMIC_RELAXED);
		return NULL;
	}
	producer->filling = chunk;
	producer->oldest = chunk;
	producer->thread.tid = gettid();
	prctl(PR_GET_NAME, producer->thread.name);
	lock_pool();
	producer->thread.number = ++nr_threads;
	producer->next = producers;
	producers = producer;
	unlock_pool();
	self = producer;
	return chunk;
}

static struct chunk *take_spare(struct producer *producer)
{
	struct chunk *chunk;

	lock_pool();
	chunk = spares;
	if (chunk) {
		spares = chunk->next;
		WRITE_ONCE(nr_spares, nr_spares - 1);
		chunk->next = NULL;
		chunk->used = 0;
		chunk->lost = 0;
		store_release(&producer->filling->next, chunk);
		producer->filling = chunk;
		if (nr_pooled - nr_spares >= nr_pooled / NUDGE_PART)
			nudge_reader();
	}
	unlock_pool();
	return chunk;
}

/* An empty chunk, or NULL with the event counted as lost. */
static __noinline struct chunk *next_chunk(struct producer *producer)
{
	struct chunk *chunk;

	if (!producer)
		return add_producer();
	chunk = READ_ONCE(nr_spares) ? take_spare(producer) : NULL;
	if (!chunk)
		WRITE_ONCE(producer->filling->lost, producer->filling->lost + 1);
	return chunk;
}

static __force_inline void record(const struct trace_type *type, const uint64_t *args,
				  size_t nr_args, const char *text)
{
	size_t length = text ? strnlen(text, TRACE_MAX_TEXT_BYTES) : 0;
	size_t words = HEADER_WORDS + nr_args + (text ? length / WORD_BYTES + 1 : 0);
	struct producer *producer = self;
	struct chunk *chunk = likely(producer) ? producer->filling : NULL;
	struct trace_event *event;

	if (unlikely(!chunk || chunk->used + words > CHUNK_WORDS)) {
		chunk = next_chunk(producer);
		if (!chunk)
			return;
	}
	event = (struct trace_event *)&chunk->words[chunk->used];
	event->ticks = trace_ticks();
	event->type = type;
	for (size_t i = 0; i < nr_args; i++)
		event->args[i] = args[i];
	if (text)
		*(char *)mempcpy(&event->args[nr_args], text, length) = 0;
	store_release(&chunk->used, chunk->used + words);
}

void trace_record(const struct trace_type *type, const uint64_t *args, size_t nr_args,
		  const char *text)
{
	/* Pairs with the release that opens a trace, after `exit_key` is made. */
	if (load_acquire(&trace_wants_library))
		record(type, args, nr_args, text);
}

void shunt_trace_event(int64_t ident, int64_t parameter)
{
	if (load_acquire(&trace_wants_program))
		record(&trace_program_event, (const uint64_t[]){ ident, parameter }, 2, NULL);
}

int trace_buffer_reserve(uint64_t bytes, void (*nudge)(void))
{
	if (!has_exit_key && pthread_key_create(&exit_key, thread_exits))
		return fail(-EAGAIN, "cannot trace: the process has no thread-specific key left");
	has_exit_key = true;
	while (nr_pooled < bytes / TRACE_CHUNK_BYTES) {
		struct chunk *chunk = malloc(sizeof(*chunk));

		if (!chunk)
			return fail(-ENOMEM, "no memory for a trace buffer of %llu bytes",
				    (unsigned long long)bytes);
		/* Now, so that no event waits for a page fault. */
		explicit_bzero(chunk, sizeof(*chunk));
		lock_pool();
		add_spare(chunk);
		nr_pooled++;
		nudge_reader = nudge;
		unlock_pool();
	}
	return 0;
}

void trace_buffer_release(void)
{
	lock_pool();
	while (spares) {
		struct chunk *chunk = spares;

		spares = chunk->next;
		free(chunk);
		nr_pooled--;
	}
	WRITE_ONCE(nr_spares, 0);
	unlock_pool();
}

static size_t event_words(const struct trace_event *event)
{
	const struct trace_arg *args = event->type->args;
	size_t count = 0;

	for (; count < TRACE_MAX_ARGS && args[count].format; count++)
		if (args[count].format == TRACE_TEXT)
			return HEADER_WORDS + count +
			       strlen((const char *)&event->args[count]) / WORD_BYTES + 1;
	return HEADER_WORDS + count;
}

/* Returns whether it reached the end of what the oldest chunk holds. */
static bool drain_chunk(struct producer *producer, uint64_t until_ticks,
			const struct trace_reader *reader)
{
	const struct chunk *chunk = producer->oldest;
	uint64_t used = load_acquire(&chunk->used), at = producer->read, lost;

	while (at < used) {
		const struct trace_event *event = (const struct trace_event *)&chunk->words[at];

		if (event->ticks > until_ticks)
			break;
		reader->event(&producer->thread, event);
		at += event_words(event);
	}
	producer->read = at;
	if (at < used)
		return false;
	lost = READ_ONCE(chunk->lost);
	if (lost != producer->lost_read)
		reader->lost(&producer->thread, lost - producer->lost_read);
	producer->lost_read = lost;
	return true;
}

/* Returns whether it reached the end of what the thread has recorded. */
static bool drain_producer(struct producer *producer, uint64_t until_ticks,
			   const struct trace_reader *reader)
{
	for (;;) {
		struct chunk *chunk = producer->oldest, *next = load_acquire(&chunk->next);

		if (!drain_chunk(producer, until_ticks, reader))
			return false;
		if (!next)
			return true;
		producer->read = 0;
		producer->lost_read = 0;
		lock_pool();
		producer->oldest = next;
		add_spare(chunk);
		unlock_pool();
	}
}

static void remove_producer(struct producer *producer)
{
	struct producer **link = &producers;

	lock_pool();
	while (*link != producer)
		link = &(*link)->next;
	free_producer(link);
	unlock_pool();
}

void trace_buffer_drain(uint64_t until_ticks, const struct trace_reader *reader)
{
	uint64_t lost = __atomic_exchange_n(&lost_without_thread, 0, __ATOMIC_RELAXED);
	struct producer *producer, *next;

	if (lost)
		reader->lost(NULL, lost);
	lock_pool();
	producer = producers;
	unlock_pool();
	for (; producer; producer = next) {
		bool has_exited = load_acquire(&producer->has_exited);

		next = producer->next;
		if (drain_producer(producer, until_ticks, reader) && has_exited)
			remove_producer(producer);
	}
}
