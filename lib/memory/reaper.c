// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Closing GPU IPC mappings on a thread that lives only while there are some to close.
 *
 * The driver closes one only when the GPU has finished all its work. A peer decides when that is
 * due, so it would stall a worker at any time, and for good if the GPU was waiting for the worker.
 */
#include "memory/reaper.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "memory/accelerator.h"

struct chore {
	struct chore *next;
	void *context, *address;
};

/* Guards the rest. */
static pthread_mutex_t reaper_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t went_idle = PTHREAD_COND_INITIALIZER;
static struct chore *chores;
static pthread_t thread;
/* A thread that is no longer working takes no lock again, so it may be joined under this one. */
static bool working, joinable;

static void reset_in_child(void)
{
	pthread_mutex_init(&reaper_lock, NULL);
	pthread_cond_init(&went_idle, NULL);
	chores = NULL;
	working = false;
	joinable = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

static void *do_chores(void *unused)
{
	pthread_mutex_lock(&reaper_lock);
	while (chores) {
		struct chore *chore = chores;

		chores = chore->next;
		pthread_mutex_unlock(&reaper_lock);
		accelerator->unmap(chore->context, SHARE_GPU_HANDLE, chore->address, 0);
		free(chore);
		pthread_mutex_lock(&reaper_lock);
	}
	working = false;
	pthread_cond_broadcast(&went_idle);
	pthread_mutex_unlock(&reaper_lock);
	return NULL;
}

static void join_idle_thread(void)
{
	if (joinable)
		pthread_join(thread, NULL);
	joinable = false;
}

/* The program's signals are not for it. */
static bool start_thread(void)
{
	sigset_t all, before;

	join_idle_thread();
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	working = !pthread_create(&thread, NULL, do_chores, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	joinable = working;
	return working;
}

void reaper_unmap(void *context, void *address)
{
	struct chore *chore = malloc(sizeof(*chore));
	bool queued;

	pthread_mutex_lock(&reaper_lock);
	queued = chore && (working || start_thread());
	if (queued) {
		*chore = (struct chore){ chores, context, address };
		chores = chore;
	}
	pthread_mutex_unlock(&reaper_lock);
	if (queued)
		return;
	free(chore);
	accelerator->unmap(context, SHARE_GPU_HANDLE, address, 0);
}

void reaper_finish(void)
{
	pthread_mutex_lock(&reaper_lock);
	while (working)
		pthread_cond_wait(&went_idle, &reaper_lock);
	join_idle_thread();
	pthread_mutex_unlock(&reaper_lock);
}
