// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Keeping a child of fork() from holding its parent's device open.
 *
 * QPs live until the last reference to their context's file has gone. A child that kept one would
 * leave a dead parent's QPs answering. Both descriptors and mappings are references.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hca/common/ibv/nic.h"

static unsigned int open_contexts;

/* `line` is the start of one from /proc/self/maps. */
static void unmap_if_device(char *line)
{
	uintptr_t start, end;

	if (!strstr(line, " /dev/infiniband/uverbs"))
		return;
	start = strtoull(line, &line, 16);
	end = strtoull(line + 1, NULL, 16);
	munmap((void *)start, end - start);
}

/* Providers map queues and doorbells where only the kernel can tell us. This takes no lock. */
static void unmap_devices_in_child(void)
{
	char chunk[4096], line[160];
	int saved = errno, fd;
	size_t used = 0;
	ssize_t count;

	if (!open_contexts)
		return;
	open_contexts = 0;
	fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	while (fd >= 0 && (count = read(fd, chunk, sizeof(chunk))) > 0) {
		for (ssize_t i = 0; i < count; i++) {
			if (chunk[i] == '\n') {
				line[used] = 0;
				unmap_if_device(line);
				used = 0;
			} else if (used < sizeof(line) - 1) {
				line[used++] = chunk[i];
			}
		}
	}
	if (fd >= 0)
		close(fd);
	errno = saved;
}

/* Unloading the plug-in removes the handler. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, unmap_devices_in_child);
}

/* As `fd_end`, for a descriptor that libibverbs will close, and that stays open if this fails. */
static bool end_borrowed(int fd)
{
	int error = fd < 0 ? nic_errno() : 0;

	error = services->fd_end_borrowed(fd) ?: error;
	errno = -error;
	return !error;
}

static bool stop_blocking(int fd)
{
	return !fcntl(fd, F_SETFL, O_NONBLOCK);
}

struct ibv_context *nic_context_open(struct ibv_device *device)
{
	struct ibv_context *context;
	bool usable;
	int saved;

	services->fd_begin();
	context = ibv_open_device(device);
	if (context)
		__atomic_add_fetch(&open_contexts, 1, __ATOMIC_RELAXED);
	usable = end_borrowed(context ? context->cmd_fd : -1);
	if (!context)
		return NULL;
	services->fd_begin();
	if (end_borrowed(context->async_fd) && usable && stop_blocking(context->async_fd))
		return context;
	saved = errno ?: ENOMEM;
	nic_context_close(context);
	errno = saved;
	return NULL;
}

void nic_context_close(struct ibv_context *context)
{
	services->fd_forget(context->async_fd);
	services->fd_forget(context->cmd_fd);
	ibv_close_device(context);
	__atomic_sub_fetch(&open_contexts, 1, __ATOMIC_RELAXED);
}

struct ibv_comp_channel *nic_channel_open(struct ibv_context *context)
{
	struct ibv_comp_channel *channel;
	bool usable;
	int saved;

	services->fd_begin();
	channel = ibv_create_comp_channel(context);
	usable = end_borrowed(channel ? channel->fd : -1);
	if (!channel || (usable && stop_blocking(channel->fd)))
		return channel;
	saved = errno;
	nic_channel_close(channel);
	errno = saved;
	return NULL;
}

void nic_channel_close(struct ibv_comp_channel *channel)
{
	services->fd_forget(channel->fd);
	ibv_destroy_comp_channel(channel);
}
