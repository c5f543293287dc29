// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The lock of a shared worker, sleeping without it, and the progress thread.
 *
 * Of the threads that sleep in a wait, one leads: it arms the descriptors and sleeps on them. The
 * others follow, each on a semaphore. Any other thread that has held the lock may have taken the
 * leader's wake-up, or made work for it, so it kicks the leader as it lets go.
 *
 * A kick takes a system call. So while the program keeps calling, the progress thread does not
 * lead, but only looks in now and then.
 */
#include "transport/threads.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "util/thread.h"

/* Tries for a lock before sleeping on it; a few microseconds. */
#define LOCK_SPINS 128
/* The time between the progress thread's looks doubles while they find nothing to do. */
#define SHORTEST_ABSENCE_NS (100 * NS_PER_US)
#define LONGEST_ABSENCE_NS (800 * NS_PER_US)

struct follower {
	struct list_head node;
	bool (*done)(void *arg);
	void *arg;
	sem_t wake;
};

struct sharing {
	/* Whoever holds the gate gets the lock next, so that a thread that polls starves none. */
	pthread_mutex_t lock, gate;
	/* Only these two are read without the lock. */
	bool is_wanted;
	pthread_t owner;

	unsigned int depth;
	struct shunt_worker *worker;
	/* Counts the program's calls. */
	uint64_t calls;
	unsigned int nr_waiters;
	bool has_leader, was_kicked;
	pthread_t leader;
	int kick_fd;
	struct list_head followers;

	/* Counts the times that the worker has had news. Each thread keeps the count that it saw.
	 */
	uintptr_t news;
	pthread_key_t news_seen;
	bool has_key;

	/* The program sleeps on `user_fd`, an epoll descriptor that holds `news_fd`. */
	int user_fd, news_fd;
	uintptr_t news_at_arm;
	uint64_t calls_at_arm;
	bool is_watched, was_signalled;

	pthread_t thread;
	bool has_thread, is_parked, is_stopping;
	sem_t thread_wake;
	uint64_t calls_seen;
};

static void lock_patiently(pthread_mutex_t *mutex)
{
	for (int i = 0; i < LOCK_SPINS; i++) {
		if (!pthread_mutex_trylock(mutex))
			return;
		cpu_relax();
	}
	pthread_mutex_lock(mutex);
}

static void acquire(struct sharing *sharing)
{
	if (READ_ONCE(sharing->is_wanted) || pthread_mutex_trylock(&sharing->lock)) {
		lock_patiently(&sharing->gate);
		WRITE_ONCE(sharing->is_wanted, true);
		lock_patiently(&sharing->lock);
		WRITE_ONCE(sharing->is_wanted, false);
		pthread_mutex_unlock(&sharing->gate);
	}
	WRITE_ONCE(sharing->owner, pthread_self());
}

static void count_news(struct sharing *sharing)
{
	sharing->news += sharing->worker->has_news;
	sharing->worker->has_news = false;
}

static void wake_follower(struct follower *follower)
{
	list_del_init(&follower->node);
	sem_post(&follower->wake);
}

bool sharing_has_thread(const struct sharing *sharing)
{
	return sharing->has_thread;
}

bool sharing_is_driven(const struct sharing *sharing)
{
	return sharing->has_thread || sharing->nr_waiters;
}

/* With nobody else to drive the worker, its watcher must arm it again after any other call. */
static bool watcher_must_wake(const struct sharing *sharing)
{
	return sharing->news != sharing->news_at_arm ||
	       (!sharing_is_driven(sharing) && sharing->calls != sharing->calls_at_arm);
}

static void release(struct sharing *sharing)
{
	struct follower *follower, *next;

	count_news(sharing);
	list_for_each_entry_safe(follower, next, &sharing->followers, node)
		if (follower->done(follower->arg))
			wake_follower(follower);
	if (sharing->is_watched && watcher_must_wake(sharing)) {
		sharing->is_watched = false;
		sharing->was_signalled = true;
		eventfd_write(sharing->news_fd, 1);
	}
	if (sharing->has_leader && !sharing->was_kicked &&
	    !pthread_equal(sharing->leader, sharing->owner)) {
		sharing->was_kicked = true;
		eventfd_write(sharing->kick_fd, 1);
	}
	WRITE_ONCE(sharing->owner, 0);
	pthread_mutex_unlock(&sharing->lock);
}

void sharing_lock(struct sharing *sharing)
{
	if (!pthread_equal(READ_ONCE(sharing->owner), pthread_self())) {
		acquire(sharing);
		sharing->calls++;
	}
	sharing->depth++;
}

void sharing_unlock(struct sharing *sharing)
{
	if (!--sharing->depth)
		release(sharing);
}

/* Lets go however deep the calls are nested, and returns what resume() takes. */
static unsigned int suspend(struct sharing *sharing)
{
	unsigned int depth = sharing->depth;

	sharing->depth = 0;
	release(sharing);
	return depth;
}

static void resume(struct sharing *sharing, unsigned int depth)
{
	acquire(sharing);
	sharing->depth = depth;
}

static void sleep_until(sem_t *wake, uint64_t deadline)
{
	struct timespec when = { deadline / NS_PER_S, deadline % NS_PER_S };

	if (deadline == NEVER)
		sem_wait(wake);
	else
		sem_clockwait(wake, CLOCK_MONOTONIC, &when);
}

void sharing_begin_wait(struct sharing *sharing)
{
	sharing->nr_waiters++;
}

void sharing_end_wait(struct sharing *sharing)
{
	sharing->nr_waiters--;
	/* A watcher that came during this wait has left the arming to it. */
	sharing->calls_at_arm = 0;
	if (!sharing->has_leader && !list_empty(&sharing->followers))
		wake_follower(list_first_entry(&sharing->followers, struct follower, node));
	if (sharing->is_parked && !sharing->nr_waiters) {
		sharing->is_parked = false;
		sem_post(&sharing->thread_wake);
	}
}

bool sharing_has_leader(const struct sharing *sharing)
{
	return sharing->has_leader;
}

void sharing_step_aside(struct sharing *sharing)
{
	if (READ_ONCE(sharing->is_wanted) || !list_empty(&sharing->followers) ||
	    sharing->is_watched)
		resume(sharing, suspend(sharing));
}

void sharing_yield(struct sharing *sharing)
{
	unsigned int depth = suspend(sharing);

	sched_yield();
	resume(sharing, depth);
}

void sharing_lead(struct sharing *sharing, int timeout_ms)
{
	struct poller *poller = &sharing->worker->poller;
	struct pollfd fds[] = { { poller->fd, POLLIN, 0 }, { sharing->kick_fd, POLLIN, 0 } };
	unsigned int depth;
	eventfd_t kicks;

	sharing->has_leader = true;
	sharing->leader = pthread_self();
	depth = suspend(sharing);
	poll(fds, ARRAY_SIZE(fds), timeout_ms);
	resume(sharing, depth);
	if (sharing->was_kicked)
		eventfd_read(sharing->kick_fd, &kicks);
	sharing->was_kicked = false;
	sharing->has_leader = false;
	if (fds[0].revents)
		poller_run(poller, 0);
}

void sharing_follow(struct sharing *sharing, bool (*done)(void *arg), void *arg, uint64_t deadline)
{
	struct follower follower = { .done = done, .arg = arg };
	unsigned int depth;

	sem_init(&follower.wake, 0, 0);
	list_add_tail(&follower.node, &sharing->followers);
	depth = suspend(sharing);
	sleep_until(&follower.wake, deadline);
	resume(sharing, depth);
	list_del(&follower.node);
	sem_destroy(&follower.wake);
}

struct news_reader {
	struct sharing *sharing;
	uintptr_t seen;
};

static bool has_unseen_news(void *arg)
{
	const struct news_reader *reader = arg;

	count_news(reader->sharing);
	return reader->sharing->news != reader->seen;
}

bool sharing_await_news(struct sharing *sharing, int timeout_ms)
{
	struct news_reader reader = { sharing, (uintptr_t)pthread_getspecific(sharing->news_seen) };

	if (!worker_wait_until(sharing->worker, has_unseen_news, &reader, timeout_ms))
		return false;
	/* Should this fail, the thread only hears the same news again. */
	pthread_setspecific(sharing->news_seen, (void *)sharing->news);
	return true;
}

int sharing_fd(const struct sharing *sharing)
{
	return sharing->user_fd;
}

int sharing_watch(struct sharing *sharing)
{
	eventfd_t signals;

	if (sharing->was_signalled)
		eventfd_read(sharing->news_fd, &signals);
	sharing->was_signalled = false;
	count_news(sharing);
	sharing->is_watched = sharing->news == sharing->news_at_arm;
	sharing->news_at_arm = sharing->news;
	sharing->calls_at_arm = sharing->calls;
	return sharing->is_watched ? 0 : -EBUSY;
}

static bool was_called(void *arg)
{
	const struct sharing *sharing = arg;

	return sharing->calls != sharing->calls_seen;
}

static void stay_away(struct sharing *sharing, uint64_t deadline)
{
	unsigned int depth;

	sharing->calls_seen = sharing->calls;
	depth = suspend(sharing);
	sleep_until(&sharing->thread_wake, deadline);
	resume(sharing, depth);
}

static bool look_in(struct sharing *sharing)
{
	if (sharing->nr_waiters)
		return false;
	worker_tick(sharing->worker);
	return worker_poll(sharing->worker);
}

static void *make_progress(void *arg)
{
	struct sharing *sharing = arg;
	uint64_t absence = SHORTEST_ABSENCE_NS;

	pthread_setname_np(pthread_self(), "shunt-progress");
	resume(sharing, 1);
	while (!sharing->is_stopping) {
		if (sharing->has_leader) {
			sharing->is_parked = true;
			stay_away(sharing, NEVER);
			absence = SHORTEST_ABSENCE_NS;
		} else if (sharing->nr_waiters || was_called(sharing)) {
			if (look_in(sharing))
				absence = SHORTEST_ABSENCE_NS;
			stay_away(sharing, clock_ns() + absence);
			absence = min_u64(2 * absence, LONGEST_ABSENCE_NS);
		} else {
			worker_wait_until(sharing->worker, was_called, sharing, SHUNT_FOREVER);
			absence = SHORTEST_ABSENCE_NS;
		}
	}
	suspend(sharing);
	return NULL;
}

static int start_thread(struct sharing *sharing)
{
	int error;

	sharing_lock(sharing);
	error = thread_start(&sharing->thread, make_progress, sharing, -1);
	sharing->has_thread = !error;
	sharing_unlock(sharing);
	return error ? fail(error, "cannot start a progress thread: %s", error_describe(error)) : 0;
}

static int watch_from_user_fd(struct sharing *sharing, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (epoll_ctl(sharing->user_fd, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("cannot add a descriptor to epoll");
	return 0;
}

static int open_descriptors(struct sharing *sharing)
{
	int *fds[] = { &sharing->kick_fd, &sharing->news_fd, &sharing->user_fd };

	sharing->kick_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	sharing->news_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	sharing->user_fd = fd_open(epoll_create1(EPOLL_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (*fds[i] < 0)
			return fail(*fds[i], "cannot create a shared worker's descriptors: %s",
				    error_describe(*fds[i]));
	return watch_from_user_fd(sharing, sharing->news_fd);
}

int sharing_create(struct shunt_worker *worker, bool with_thread)
{
	struct sharing *sharing = calloc(1, sizeof(*sharing));
	int error;

	if (!sharing)
		return fail(-ENOMEM, "no memory for a worker");
	pthread_mutex_init(&sharing->lock, NULL);
	pthread_mutex_init(&sharing->gate, NULL);
	sem_init(&sharing->thread_wake, 0, 0);
	list_init(&sharing->followers);
	sharing->worker = worker;
	worker->sharing = sharing;
	/* Generations only grow. */
	worker->plain_generation = worker->generation - 1;

	error = open_descriptors(sharing);
	if (error)
		return error;
	error = -pthread_key_create(&sharing->news_seen, NULL);
	if (error)
		return fail(error,
			    "the process has no thread-specific key left for a shared worker");
	sharing->has_key = true;
	return with_thread ? start_thread(sharing) : watch_from_user_fd(sharing, worker->poller.fd);
}

void sharing_destroy(struct shunt_worker *worker)
{
	struct sharing *sharing = worker->sharing;

	if (!sharing)
		return;
	if (sharing->has_thread) {
		sharing_lock(sharing);
		sharing->is_stopping = true;
		sem_post(&sharing->thread_wake);
		sharing_unlock(sharing);
		pthread_join(sharing->thread, NULL);
	}
	if (sharing->has_key)
		pthread_key_delete(sharing->news_seen);
	fd_close(sharing->user_fd);
	fd_close(sharing->news_fd);
	fd_close(sharing->kick_fd);
	sem_destroy(&sharing->thread_wake);
	pthread_mutex_destroy(&sharing->gate);
	pthread_mutex_destroy(&sharing->lock);
	free(sharing);
	worker->sharing = NULL;
}
