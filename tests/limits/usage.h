/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What this process holds of the system's, and limits on that. */
#ifndef TESTS_LIMITS_USAGE_H
#define TESTS_LIMITS_USAGE_H

#include <sys/resource.h>

#include "support/support.h"

/* They need room for themselves, and for what they keep of freed memory. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

size_t count_descriptors(void);
size_t count_mappings(void);
/* Of a line of /proc/self/status, such as "VmSize". */
size_t status_bytes(const char *name);
/* Exactly, which VmRSS is not. */
size_t resident_bytes(void);

/* Sets the soft limit, and returns the one before. */
rlim_t set_limit(int resource, rlim_t value);
/* The same, to the hard limit. */
rlim_t lift_limit(int resource);

#endif
