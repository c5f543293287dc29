/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shared memory that needs no /dev/shm, leaves nothing behind, and cannot shrink under us. */
#ifndef UTIL_MEMFD_H
#define UTIL_MEMFD_H

#include <stddef.h>

/* Returns a descriptor for fd_close(). */
int sealed_memfd_create(const char *name, size_t length);

/* Maps a descriptor that may have come from a hostile peer. A child does not inherit it. */
int sealed_memfd_map(int fd, size_t length, void **address);

/*
 * Makes one and maps it. Others who come by the descriptor can only read it, from Linux 5.1 on.
 * A child inherits the mapping.
 */
int published_memfd_create(const char *name, size_t length, void **address);

/* The size of a memfd that cannot shrink; 0 for anything else. */
size_t sealed_memfd_size(int fd);

#endif
