/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A trace file: one JSON array, an event a line, to which many processes add. */
#ifndef UTIL_TRACE_FILE_H
#define UTIL_TRACE_FILE_H

#include <limits.h>

#include "util/compiler.h"

/* What trace_file_append() writes after the caller's lines, in the caller's buffer. */
#define TRACE_FILE_END "]\n"

struct trace_file {
	int fd;
	/* No other process names it, so it needs no lock. */
	bool is_private;
	/* The file's times count from this many seconds after 1970. */
	uint64_t origin_s;
	char path[PATH_MAX];
};

/* Waits for another process's lock are given up only while `*hurry` is not 0. */
int trace_file_open(struct trace_file *file, const char *pattern, const unsigned int *hurry);
void trace_file_close(struct trace_file *file);
bool trace_files_are_same(const struct trace_file *a, const struct trace_file *b);

/* Adds whole lines that each begin with a comma; on failure, none of them. */
int trace_file_append(struct trace_file *file, char *lines, size_t length,
		      const unsigned int *hurry);

#endif
