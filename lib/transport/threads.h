/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Workers that threads share, and the progress thread.
 *
 * Such a worker fails worker_is_usable(), so it never takes a fast path, and every slow path begins
 * with a guard. A plain worker has no `sharing`, and its guards do nothing.
 */
#ifndef TRANSPORT_THREADS_H
#define TRANSPORT_THREADS_H

#include "transport/worker.h"

/* For a worker whose flags ask for it. sharing_destroy() undoes it, even if it fails. */
int sharing_create(struct shunt_worker *worker, bool with_thread);
/* Stops the progress thread. The worker is the caller's alone from then on. */
void sharing_destroy(struct shunt_worker *worker);

/* Needs no lock: it never changes. */
bool sharing_has_thread(const struct sharing *sharing);

/* Recursive, for the calls that a handler makes. */
void sharing_lock(struct sharing *sharing);
void sharing_unlock(struct sharing *sharing);

static __force_inline struct sharing *guard_begin(const struct shunt_worker *worker)
{
	/* In a child of fork() the lock may be held for ever. */
	if (likely(!worker || !worker->sharing) || worker->generation != fork_generation)
		return NULL;
	sharing_lock(worker->sharing);
	return worker->sharing;
}

static __force_inline void guard_end(struct sharing **held)
{
	if (unlikely(*held))
		sharing_unlock(*held);
}

/* Holds a shared worker's lock to the end of the scope. The argument may be NULL or inherited. */
#define guard_worker(worker) \
	struct sharing *__held __attribute__((cleanup(guard_end), unused)) = guard_begin(worker)
#define guard_peer(peer) guard_worker((peer) ? (peer)->worker : NULL)

/* The rest is for wait.c, which holds the lock. */

/* These two bracket a wait, during which the caller sees to the worker's progress. */
void sharing_begin_wait(struct sharing *sharing);
void sharing_end_wait(struct sharing *sharing);
/* Whether some thread sleeps on the worker's descriptors, and so has armed them. */
bool sharing_has_leader(const struct sharing *sharing);

/* The next four let go of the lock meanwhile. This one only if another thread wants it. */
void sharing_step_aside(struct sharing *sharing);
void sharing_yield(struct sharing *sharing);
/* Sleeps on the descriptors, which are armed. */
void sharing_lead(struct sharing *sharing, int timeout_ms);
/* Sleeps until `done`, the deadline, or the leader's wait is over. */
void sharing_follow(struct sharing *sharing, bool (*done)(void *arg), void *arg, uint64_t deadline);

/* Whether anything has happened since the calling thread last took the news. */
bool sharing_await_news(struct sharing *sharing, int timeout_ms);

/* The descriptor of shunt_worker_fd(). */
int sharing_fd(const struct sharing *sharing);
/* Whether some thread other than the caller sees to progress. */
bool sharing_is_driven(const struct sharing *sharing);
/* The end of shunt_worker_arm(): 0, or -EBUSY if there is news. */
int sharing_watch(struct sharing *sharing);

#endif
