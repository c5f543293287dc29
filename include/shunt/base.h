/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What every layer of Shunt shares: versions, errors, logging and kinds of memory.
 *
 * Calls return 0 or a count on success, and a negative errno on failure. Outputs are set only on
 * success, and destroying NULL does nothing. A struct that begins with `size` may grow at its end:
 * zero it and set `size` to its sizeof. Zero is the default for every field, and a NULL attribute
 * pointer means all defaults. A `size` of 0 stands for the fields of release 1.0. Setting one that
 * the running library does not know gives -E2BIG. Reserved fields must be zero. Speeds named
 * `_mbps` are in Mbit/s.
 */
#ifndef SHUNT_BASE_H
#define SHUNT_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHUNT_VERSION_MAJOR 1
#define SHUNT_VERSION_MINOR 0
#define SHUNT_VERSION_PATCH 0

#define SHUNT_API __attribute__((visibility("default")))

/* Timeouts are milliseconds; this one never expires. */
#define SHUNT_FOREVER (-1)

#define SHUNT_NAME_MAX 32

enum shunt_log_level {
	SHUNT_LOG_OFF,
	SHUNT_LOG_ERROR,
	SHUNT_LOG_WARN,
	SHUNT_LOG_INFO,
	SHUNT_LOG_DEBUG,
};

enum shunt_memory_kind {
	SHUNT_MEMORY_HOST,
	/* Host memory that a GPU driver has pinned. */
	SHUNT_MEMORY_PINNED,
	SHUNT_MEMORY_DEVICE,
	SHUNT_MEMORY_MANAGED,
};

#define SHUNT_MAX_STRIDES 4

/* One dimension of a grid of blocks. */
struct shunt_stride {
	uint64_t count;
	/* The bytes from the start of one to the start of the next. */
	int64_t stride;
};

/* Returns the version of the library that is running, as "MAJOR.MINOR.PATCH". */
SHUNT_API const char *shunt_version(void);

/*
 * Tells why the calling thread's last failed call failed. The text lasts until the thread's next
 * call into Shunt.
 */
SHUNT_API const char *shunt_last_error(void);

typedef void (*shunt_log_fn)(void *arg, enum shunt_log_level level, const char *message);

/*
 * Sets the process's log level in place of SHUNT_LOG. Messages go to `handler`, which must not
 * call Shunt, or to stderr if it is NULL.
 */
SHUNT_API void shunt_log_set(enum shunt_log_level level, shunt_log_fn handler, void *arg);

#ifdef __cplusplus
}
#endif

#endif
