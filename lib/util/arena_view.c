// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding and mapping a process's arenas, through /proc. */
#include "util/arena_view.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/fork.h"
#include "util/log.h"
#include "util/memfd.h"

#define ARENA_LINK "/memfd:" ARENA_NAME " (deleted)"

struct viewed_segment {
	const struct arena_header *header;
	size_t size;
};

/* From then on it has no descriptors either, or they seem to be root's. */
static bool has_lost_its_memory(int pid)
{
	char path[64], sizes[2] = "";
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	fd = fd_open(open(path, O_RDONLY | O_CLOEXEC));
	if (fd >= 0 && read(fd, sizes, 1) < 0)
		sizes[0] = '0';
	fd_close(fd);
	return sizes[0] == '0';
}

static int fail_to_look(int error, int pid)
{
	if (has_lost_its_memory(pid))
		return fail(-ESRCH, "process %d has exited, or is a thread of the kernel", pid);
	if (kill(pid, 0) && errno == ESRCH)
		return fail(-ESRCH, "there is no process %d", pid);
	if (error == -EACCES || error == -EPERM)
		return fail(
			-EACCES,
			"process %d is another user's, or has cleared PR_SET_DUMPABLE; only its owner, or root, may look",
			pid);
	return fail(error, "cannot read /proc/%d/fd: %s", pid, error_describe(error));
}

/* 1 if the link leads to an arena, 0 if it does not or has gone, or an error. */
static int leads_to_arena(int folder, const char *name)
{
	char target[sizeof(ARENA_LINK) + 1] = "";

	if (readlinkat(folder, name, target, sizeof(target) - 1) < 0)
		return errno == EACCES || errno == EPERM ? -EACCES : 0;
	return !strcmp(target, ARENA_LINK);
}

/* The number may have passed to a device or a pipe meanwhile, which an open() would disturb. */
static int open_segment(int folder, const char *name)
{
	int place = fd_open(openat(folder, name, O_PATH | O_CLOEXEC)), fd = -ENOENT;
	char path[64];

	if (place < 0)
		return place;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", place);
	if (leads_to_arena(AT_FDCWD, path) > 0)
		fd = fd_open(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
	fd_close(place);
	return fd;
}

/* A segment that is still being made is passed over. */
static int add_segment(struct arena_view *view, int fd)
{
	struct viewed_segment *segments;
	size_t size = sealed_memfd_size(fd);
	struct arena_header *header;

	if (size < sizeof(*header))
		return 0;
	segments = reallocarray(view->segments, view->nr_segments + 1, sizeof(*segments));
	if (!segments)
		return -ENOMEM;
	view->segments = segments;
	/* Private, since older kernels refuse to share a sealed file even for reading. */
	header = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (header == MAP_FAILED)
		return error_from_errno();
	if (load_acquire(&header->magic) == ARENA_MAGIC)
		segments[view->nr_segments++] = (struct viewed_segment){ header, size };
	else
		munmap(header, size);
	return 0;
}

static int add_segments(struct arena_view *view, DIR *folder)
{
	const struct dirent *entry;

	while ((entry = readdir(folder))) {
		int result = leads_to_arena(dirfd(folder), entry->d_name), fd;

		if (result > 0) {
			fd = open_segment(dirfd(folder), entry->d_name);
			result = fd < 0 ? fd : add_segment(view, fd);
			fd_close(fd);
		}
		if (result && result != -ENOENT)
			return result;
	}
	return 0;
}

static int check_layouts(const struct arena_view *view, int pid, uint64_t layout)
{
	for (size_t i = 0; i < view->nr_segments; i++)
		if (view->segments[i].header->layout != layout)
			return fail(
				-EPROTO,
				"process %d runs another version of Shunt than this one, %s; use the shunt_stat that came with its libshunt",
				pid, shunt_version());
	return 0;
}

int arena_view_open(struct arena_view *view, int pid, uint64_t layout)
{
	char path[64];
	DIR *folder;
	int error;

	*view = (struct arena_view){};
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	folder = opendir(path);
	if (!folder)
		return fail_to_look(error_from_errno(), pid);
	error = add_segments(view, folder);
	closedir(folder);
	if (!view->nr_segments && has_lost_its_memory(pid))
		error = -ESRCH;
	error = error ? fail_to_look(error, pid) : check_layouts(view, pid, layout);
	if (error)
		arena_view_close(view);
	return error;
}

void arena_view_close(struct arena_view *view)
{
	for (size_t i = 0; i < view->nr_segments; i++)
		munmap((void *)view->segments[i].header, view->segments[i].size);
	free(view->segments);
	*view = (struct arena_view){};
}

static bool next_in_segment(const struct viewed_segment *segment, struct arena_cursor *cursor,
			    uint64_t kind, size_t bytes)
{
	uint64_t used = min_u64(load_acquire(&segment->header->used), segment->size);

	cursor->offset = cursor->offset ?: sizeof(struct arena_header);
	while (range_within(cursor->offset, sizeof(struct arena_block), used)) {
		const struct arena_block *block =
			(const void *)((const char *)segment->header + cursor->offset);
		uint64_t start = cursor->offset + sizeof(*block), length = READ_ONCE(block->bytes);

		/* No block is empty. Walking a hole would have us allocate its pages. */
		if (!length || !range_within(start, length, used))
			break;
		cursor->offset = start + align_up(length, CACHE_LINE);
		if (block->kind == kind && length == bytes) {
			cursor->content = block + 1;
			cursor->address = segment->header->base + start;
			return true;
		}
	}
	return false;
}

bool arena_view_next(const struct arena_view *view, struct arena_cursor *cursor, uint64_t kind,
		     size_t bytes)
{
	for (; cursor->segment < view->nr_segments; cursor->segment++, cursor->offset = 0)
		if (next_in_segment(&view->segments[cursor->segment], cursor, kind, bytes))
			return true;
	return false;
}
