/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Events in memory: each thread fills chunks from one pool, and one reader at a time drains them.
 */
#ifndef UTIL_TRACE_BUFFER_H
#define UTIL_TRACE_BUFFER_H

#include "util/trace.h"

#define TRACE_CHUNK_BYTES (64 * KIB)

struct trace_event {
	uint64_t ticks;
	const struct trace_type *type;
	/* A text comes last, in place, and ends in a zero. */
	uint64_t args[];
};

/* A thread as the reader sees it. It outlives the thread until its events are drained. */
struct trace_thread {
	/* From 1, in the order of their first events. */
	uint32_t number;
	int tid;
	char name[16];
	/* These are the reader's to use. */
	uint64_t last_ns;
	uint64_t named_in[2];
};

struct trace_reader {
	void (*event)(struct trace_thread *thread, const struct trace_event *event);
	/* This many found no room after the thread's last event. `thread` is NULL if it had none.
	 */
	void (*lost)(struct trace_thread *thread, uint64_t count);
};

/* The type of shunt_trace_event()'s events. */
extern const struct trace_type trace_program_event;
extern bool trace_wants_program __attribute__((visibility("hidden")));

/* Grows the pool to this size. From then on `nudge` is called when the pool starts to run low. */
int trace_buffer_reserve(uint64_t bytes, void (*nudge)(void));
/* Frees all but the chunks that threads are filling. */
void trace_buffer_release(void);

/* Hands over each thread's events, up to this time. */
void trace_buffer_drain(uint64_t until_ticks, const struct trace_reader *reader);

#endif
