// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A trace file: one JSON array, an event a line, to which many processes add.
 *
 * Each addition overwrites the closing bracket and ends with a new one, so that the file is whole
 * between any two. Additions take turns by a lock on one byte, which also makes a network file
 * system refresh its cache. A shared lock on another byte shows that the file is in use.
 */
#include "util/trace_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/fork.h"
#include "util/log.h"

#define FIRST_LINE_START "[{\"name\":\"shunt_trace\",\"ph\":\"M\",\"pid\":0,\"args\":{\"origin_s\":"
#define END_BYTES (sizeof(TRACE_FILE_END) - 1)
#define TURN_BYTE 0
#define IN_USE_BYTE 1
#define TURN_TIMEOUT_S 10
#define S_PER_DAY 86400

static struct timespec loaded_at;

__attribute__((constructor)) static void note_load_time(void)
{
	clock_gettime(CLOCK_REALTIME, &loaded_at);
}

static int expand_path(struct trace_file *file, const char *pattern)
{
	size_t used = 0;

	file->is_private = false;
	for (const char *at = pattern; *at; at++) {
		char part[HOST_NAME_MAX + 1] = { *at };

		if (*at == '%' && *++at != '%') {
			if (*at == 'h')
				gethostname(part, sizeof(part) - 1);
			else if (*at == 'p')
				snprintf(part, sizeof(part), "%d", getpid());
			else
				return fail(
					-EINVAL,
					"in the trace's name, '%.200s', only h, p or %% may follow %%",
					pattern);
			file->is_private |= *at == 'p';
		}
		used += snprintf(file->path + used, sizeof(file->path) - used, "%s", part);
		if (used >= sizeof(file->path))
			return fail(-ENAMETOOLONG, "the trace's name is longer than %d bytes",
				    PATH_MAX - 1);
	}
	return 0;
}

/* -EAGAIN if another process's lock is in the way. */
static int set_lock(const struct trace_file *file, off_t byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	if (!fcntl(file->fd, F_OFD_SETLK, &lock))
		return 0;
	if (errno == EAGAIN || errno == EACCES)
		return -EAGAIN;
	if (file->is_private)
		return 0;
	return fail_errno(
		"cannot lock the trace %s, as sharing it needs (%%p in its name avoids that)",
		file->path);
}

static int take_turn(const struct trace_file *file, const unsigned int *hurry)
{
	struct timespec pause = { .tv_nsec = 50 * NS_PER_US };
	uint64_t deadline = NEVER;
	int error;

	while ((error = set_lock(file, TURN_BYTE, F_WRLCK)) == -EAGAIN) {
		if (deadline == NEVER && READ_ONCE(*hurry))
			deadline = clock_ns() + TURN_TIMEOUT_S * NS_PER_S;
		if (clock_ns() > deadline)
			return fail(
				-ETIMEDOUT,
				"another process, perhaps a stopped one, has kept the trace %s locked for %d s",
				file->path, TURN_TIMEOUT_S);
		nanosleep(&pause, NULL);
		pause.tv_nsec = min_u64(2 * pause.tv_nsec, 2 * NS_PER_MS);
	}
	return error;
}

static int write_at(const struct trace_file *file, const char *bytes, size_t length, off_t offset)
{
	struct rlimit limit;

	/* The write would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && offset + length > limit.rlim_cur)
		return fail(
			-EFBIG,
			"the trace %s has reached the file size limit of %llu; raise `ulimit -f`",
			file->path, (unsigned long long)limit.rlim_cur);
	while (length) {
		ssize_t written = pwrite(file->fd, bytes, length, offset);

		if (written < 0 && errno == EINTR)
			continue;
		if (written <= 0)
			return fail_errno("cannot write the trace %s", file->path);
		bytes += written;
		length -= written;
		offset += written;
	}
	return 0;
}

static int cut_at(const struct trace_file *file, off_t size)
{
	return ftruncate(file->fd, size) ? fail_errno("cannot shorten the trace %s", file->path) :
					   0;
}

static int start_afresh(const struct trace_file *file)
{
	char text[128];
	int length = snprintf(text, sizeof(text), FIRST_LINE_START "%" PRIu64 "}}\n" TRACE_FILE_END,
			      file->origin_s);

	return cut_at(file, 0) ?: write_at(file, text, length, 0);
}

/* Near enough for a double to hold nanoseconds, and the same in files from other hosts. */
static uint64_t start_of_month_s(void)
{
	time_t now = time(NULL);
	struct tm date;

	gmtime_r(&now, &date);
	return (now / S_PER_DAY - (date.tm_mday - 1)) * S_PER_DAY;
}

/* A process of this run may have come and gone already, but not before this one began. */
static bool is_from_earlier_run(const struct trace_file *file, const struct stat *status)
{
	const struct timespec *written = &status->st_mtim;

	if (written->tv_sec != loaded_at.tv_sec ? written->tv_sec > loaded_at.tv_sec :
						  written->tv_nsec >= loaded_at.tv_nsec)
		return false;
	return !set_lock(file, IN_USE_BYTE, F_WRLCK);
}

static int join(struct trace_file *file)
{
	const size_t known = strlen(FIRST_LINE_START);
	char first[128] = "";
	struct stat status;

	if (fstat(file->fd, &status) || pread(file->fd, first, sizeof(first) - 1, 0) < 0)
		return fail_errno("cannot read the trace %s", file->path);
	if (status.st_size && strncmp(first, FIRST_LINE_START, known) != 0)
		return fail(-EEXIST,
			    "%s is not a trace of Shunt's; remove it, or name another file",
			    file->path);
	if (status.st_size && !is_from_earlier_run(file, &status)) {
		file->origin_s = strtoull(first + known, NULL, 10);
		return 0;
	}
	file->origin_s = start_of_month_s();
	return start_afresh(file);
}

static int check_regular(const struct trace_file *file)
{
	struct stat status;

	if (fstat(file->fd, &status) || !S_ISREG(status.st_mode))
		return fail(-EINVAL, "the trace %s must be a regular file", file->path);
	return 0;
}

int trace_file_open(struct trace_file *file, const char *pattern, const unsigned int *hurry)
{
	int error = expand_path(file, pattern);

	if (error)
		return error;
	file->fd = fd_open(
		open(file->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666));
	if (file->fd < 0)
		return fail(file->fd, "cannot open the trace %s: %s", file->path,
			    error_describe(file->fd));
	error = check_regular(file) ?: take_turn(file, hurry) ?: join(file);
	if (error) {
		trace_file_close(file);
		return error;
	}
	set_lock(file, IN_USE_BYTE, F_RDLCK);
	set_lock(file, TURN_BYTE, F_UNLCK);
	return 0;
}

void trace_file_close(struct trace_file *file)
{
	fd_close(file->fd);
	file->fd = -1;
}

bool trace_files_are_same(const struct trace_file *a, const struct trace_file *b)
{
	struct stat first, second;

	return !fstat(a->fd, &first) && !fstat(b->fd, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* Where the last whole event ends, or 0. A writer that was killed may have left part of one. */
static off_t find_end(const struct trace_file *file, off_t size)
{
	char tail[512];

	while (size > 1) {
		size_t length = min_u64(size, sizeof(tail));

		if (pread(file->fd, tail, length, size - length) != (ssize_t)length)
			return fail_errno("cannot read the trace %s", file->path);
		for (; length > 1; length--, size--)
			if (tail[length - 1] == '\n' && tail[length - 2] == '}')
				return size;
	}
	return 0;
}

static int append(const struct trace_file *file, const char *lines, size_t length)
{
	struct stat status;
	off_t end;
	int error;

	if (fstat(file->fd, &status))
		return fail_errno("cannot read the trace %s", file->path);
	end = find_end(file, status.st_size);
	if (end < 0)
		return end;
	if (!end)
		return fail(-ESTALE, "the trace %s was emptied while it was open", file->path);
	error = status.st_size > end + (off_t)END_BYTES ? cut_at(file, end) : 0;
	error = error ?: write_at(file, lines, length, end);
	if (error && !ftruncate(file->fd, min_u64(status.st_size, end + END_BYTES)))
		write_at(file, TRACE_FILE_END, END_BYTES, end);
	return error;
}

int trace_file_append(struct trace_file *file, char *lines, size_t length,
		      const unsigned int *hurry)
{
	int error = take_turn(file, hurry);

	if (error)
		return error;
	memcpy(lines + length, TRACE_FILE_END, END_BYTES);
	error = append(file, lines, length + END_BYTES);
	set_lock(file, TURN_BYTE, F_UNLCK);
	return error;
}
