/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tracing: a program's events, and the library's, in a JSON file that Perfetto opens.
 *
 * These calls need no context. They are thread-safe, but not for signal handlers. While a trace is
 * open, a thread of Shunt's writes it ten times a second. A child of fork() starts with none open.
 */
#ifndef SHUNT_TRACE_H
#define SHUNT_TRACE_H

#include <shunt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Record the library's own events too, as the file that SHUNT_TRACE names does. */
#define SHUNT_TRACE_LIBRARY (1u << 0)

struct shunt_trace_attr {
	uint32_t size;
	uint32_t flags;
	/* The memory for events that have yet to be written (SHUNT_TRACE_BYTES). By default 64M. */
	uint64_t buffer_bytes;
};

/*
 * Opens the process's trace, or fails with -EBUSY if it has one. Processes that name the same
 * file share it, on one time line. An earlier run's trace is replaced; any other file that is not
 * empty gives -EEXIST. In `path`, %h stands for the host, %p for the process id, and %% for %.
 * A file that SHUNT_TRACE names is independent of this one, and gets the program's events too.
 */
SHUNT_API int shunt_trace_open(const char *path, const struct shunt_trace_attr *attr);

/* Records an event, if any trace is open. It never waits for the disk. */
SHUNT_API void shunt_trace_event(int64_t ident, int64_t parameter);

/*
 * Writes all threads' events. If any have been lost since the trace was opened, this says how many,
 * and fails: with -ENOBUFS if the buffer was full, or else with the file's error, such as -ENOSPC.
 * The first loss is also logged as a warning. With no trace open it does nothing.
 */
SHUNT_API int shunt_trace_flush(void);

/* Flushes, and closes what shunt_trace_open() opened whatever the result. exit() does so too. */
SHUNT_API int shunt_trace_close(void);

#ifdef __cplusplus
}
#endif

#endif
