/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Log messages, and each thread's error text. */
#ifndef UTIL_LOG_H
#define UTIL_LOG_H

#include <errno.h>
#include <shunt/base.h>

#include "util/compiler.h"

#define ERROR_TEXT_BYTES 512

/* Applies SHUNT_LOG, unless shunt_log_set() has been called. Entry points call it. */
int log_configure(void);

void log_message(enum shunt_log_level level, const char *format, ...) __printf(2, 3);

#define log_warn(...) log_message(SHUNT_LOG_WARN, __VA_ARGS__)
#define log_info(...) log_message(SHUNT_LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_message(SHUNT_LOG_DEBUG, __VA_ARGS__)

/*
 * Sets the thread's error text and returns `error`. An argument may be shunt_last_error(). If
 * descriptors or memory have run out, the text gains the system's limit that is behind that.
 */
int error_set(int error, const char *format, ...) __printf(2, 3) __attribute__((cold));

/* error_set(), in a form that shows the compiler what it returns. */
#define fail(error, ...)                         \
	({                                       \
		int __error = (error);           \
		error_set(__error, __VA_ARGS__); \
		__error;                         \
	})

/* Describes a negative errno; with the system's limit that is behind it, and what to do. */
const char *error_describe(int error);

/* The error text, for the caller to free. If there is no memory it is logged, and this is NULL. */
char *error_copy(void);

/* The system is out of memory or descriptors, so the error says nothing of a peer or a file. */
static inline bool error_is_shortage(int error)
{
	return error == -ENOMEM || error == -ENOBUFS || error == -EMFILE || error == -ENFILE;
}

/* -errno after a failed call; the compiler can see that it is negative. */
static inline int error_from_errno(void)
{
	int error = -errno;

	return error < 0 ? error : -EIO;
}

/* Fails with -errno, and the text "<what>: <the errno's meaning>". */
#define fail_errno(what, ...)                                                       \
	({                                                                          \
		int __cause = error_from_errno();                                   \
		fail(__cause, what ": %s", ##__VA_ARGS__, error_describe(__cause)); \
	})

#endif
