/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Fork safety. A child closes the library's descriptors at once, so that it cannot hide its
 * parent's death, and objects record the generation that made them, so that it cannot use them.
 */
#ifndef UTIL_FORK_H
#define UTIL_FORK_H

#include "util/compiler.h"

/* Grows by one in each child. */
extern unsigned int fork_generation __attribute__((visibility("hidden")));

/* Fails with -ECHILD and says why. */
int fail_inherited(void) __attribute__((cold));

/* Holds off fork() until fd_end() or fd_unlock(). */
void fd_begin(void);
/* Records a descriptor that was made since fd_begin(). Closes it if that fails. */
int fd_record(int fd);
void fd_unlock(void);
/* Records and returns what a system call returned, or returns its negative errno. */
int fd_end(int fd);

/* Makes a recorded descriptor: fd_open(socket(...)). The call must not block. */
#define fd_open(call) (fd_begin(), fd_end(call))

/* Ignores negative values. */
void fd_close(int fd);

/* fd_end() and fd_close() for a descriptor that another library closes. */
int fd_end_borrowed(int fd);
void fd_forget(int fd);

#endif
