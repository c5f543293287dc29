/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The library's own events. An event is a few words in the calling thread's buffer; its type says
 * how the writer is to spell them, later and on another thread.
 */
#ifndef UTIL_TRACE_H
#define UTIL_TRACE_H

#include "util/compiler.h"

#define TRACE_MAX_ARGS 8
#define TRACE_MAX_TEXT_BYTES 512

enum trace_format {
	TRACE_END_OF_ARGS,
	TRACE_UNSIGNED,
	TRACE_SIGNED,
	TRACE_HEX,
	/* The address of a string constant in this library. */
	TRACE_CONSTANT,
	/* A constant that is the event's name, and a signed number that follows the name. */
	TRACE_TITLE,
	TRACE_TITLE_NUMBER,
	/* Pairs TRACE_START with TRACE_FINISH, within the process. */
	TRACE_ID,
	/* Only last: the text of trace_with_text(). */
	TRACE_TEXT,
};

/* The letters are those of the file format. */
enum trace_phase {
	TRACE_INSTANT = 'i',
	/* These nest, within a thread. */
	TRACE_BEGIN = 'B',
	TRACE_END = 'E',
	/* These may overlap. */
	TRACE_START = 'b',
	TRACE_FINISH = 'e',
};

struct trace_type {
	const char *name;
	enum trace_phase phase;
	struct trace_arg {
		const char *name;
		enum trace_format format;
	} args[TRACE_MAX_ARGS];
};

extern bool trace_wants_library __attribute__((visibility("hidden")));

static __force_inline bool tracing(void)
{
	return unlikely(READ_ONCE(trace_wants_library));
}

/* `text` is NULL unless the type has one. */
void trace_record(const struct trace_type *type, const uint64_t *args, size_t nr_args,
		  const char *text);

/* Takes a value for each of the type's arguments, and evaluates none unless a trace is open. */
#define trace_with_text(type, text, ...)                                              \
	do {                                                                          \
		if (tracing()) {                                                      \
			const uint64_t __args[] = { 0, ##__VA_ARGS__ };               \
			trace_record(type, __args + 1, ARRAY_SIZE(__args) - 1, text); \
		}                                                                     \
	} while (0)

#define trace(type, ...) trace_with_text(type, NULL, ##__VA_ARGS__)

/*
 * Names the process by its rank, and adds `correction_ns` to the time of day of all events that are
 * yet to be written, in any trace. Only the first call counts.
 */
void trace_set_place(int rank, int64_t correction_ns);
int64_t trace_correction_ns(void);

/* Each context holds the file that SHUNT_TRACE names, if it names one. */
int trace_attach(void);
void trace_detach(void);

#endif
