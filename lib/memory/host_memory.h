/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Host memory that peers can map. */
#ifndef MEMORY_HOST_MEMORY_H
#define MEMORY_HOST_MEMORY_H

#include <stddef.h>

/* Returns the memory's descriptor, for fd_close(). `*length` is rounded up to pages. */
int host_memory_create(size_t *length, void **address);

/* Unmaps it and gives its pages back, whoever else maps it. The descriptor stays open. */
void host_memory_discard(int fd, void *address, size_t length);

#endif
