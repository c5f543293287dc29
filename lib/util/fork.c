// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Fork safety: the set of descriptors that a child closes. */
#include "util/fork.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"

unsigned int fork_generation;

/* Guards `owned`, and is held across fork(). */
static pthread_mutex_t fd_lock = PTHREAD_MUTEX_INITIALIZER;
static bool *owned;
static size_t owned_size;

void fd_begin(void)
{
	pthread_mutex_lock(&fd_lock);
}

void fd_unlock(void)
{
	pthread_mutex_unlock(&fd_lock);
}

static void close_all_in_child(void)
{
	for (size_t fd = 0; fd < owned_size; fd++) {
		if (owned[fd])
			close(fd);
		owned[fd] = false;
	}
	fork_generation++;
	fd_unlock();
}

/* Before the other constructors, so that fork() takes this innermost lock last. */
__attribute__((constructor(101))) static void watch_forks(void)
{
	pthread_atfork(fd_begin, fd_unlock, close_all_in_child);
}

__attribute__((destructor)) static void forget_descriptors(void)
{
	fd_begin();
	free(owned);
	owned = NULL;
	owned_size = 0;
	fd_unlock();
}

int fail_inherited(void)
{
	return fail(-ECHILD, "this handle was inherited over fork(); a child must make its own");
}

static int record(int fd)
{
	if ((size_t)fd >= owned_size) {
		size_t size = 2 * (size_t)fd + 64;
		bool *grown = realloc(owned, size);

		if (!grown)
			return -ENOMEM;
		memset(grown + owned_size, 0, size - owned_size);
		owned = grown;
		owned_size = size;
	}
	owned[fd] = true;
	return 0;
}

int fd_record(int fd)
{
	if (!record(fd))
		return fd;
	close(fd);
	return -ENOMEM;
}

int fd_end_borrowed(int fd)
{
	int error = fd < 0 ? 0 : record(fd);

	fd_unlock();
	return error;
}

void fd_forget(int fd)
{
	fd_begin();
	if ((size_t)fd < owned_size)
		owned[fd] = false;
	fd_unlock();
}

int fd_end(int fd)
{
	fd = fd < 0 ? error_from_errno() : fd_record(fd);
	fd_unlock();
	return fd;
}

void fd_close(int fd)
{
	if (fd < 0)
		return;
	fd_begin();
	if ((size_t)fd < owned_size)
		owned[fd] = false;
	close(fd);
	fd_unlock();
}
