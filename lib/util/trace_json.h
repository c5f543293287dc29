/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Events as lines of the Trace Event Format. Each call writes at `at`, and returns the new end. */
#ifndef UTIL_TRACE_JSON_H
#define UTIL_TRACE_JSON_H

#include "util/trace_buffer.h"

/* No call writes more. */
#define TRACE_JSON_MAX_BYTES (16 * KIB)

/* Stands for this process in a trace, where real ids of different hosts would collide. */
uint32_t trace_json_process_id(void);

/* If `job_rank` is negative, a launcher's variables tell the rank. */
char *trace_json_process(char *at, uint32_t process, int job_rank);
char *trace_json_thread(char *at, uint32_t process, const struct trace_thread *thread);
char *trace_json_event(char *at, uint32_t process, const struct trace_thread *thread,
		       const struct trace_event *event, uint64_t ns);

#endif
