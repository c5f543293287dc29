/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The library's own threads. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <pthread.h>

/*
 * The thread is born with every signal blocked, so that it takes none of the program's, and on
 * `cpu` unless that is negative. Returns 0 or a negative errno, and sets no error text.
 */
int thread_start(pthread_t *thread, void *(*function)(void *arg), void *arg, int cpu);

#endif
