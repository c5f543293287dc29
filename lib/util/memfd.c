// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shared memory that needs no /dev/shm, leaves nothing behind, and cannot shrink under us. */
#include "util/memfd.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/fork.h"
#include "util/log.h"

static int create(const char *name, size_t length, int seals)
{
	struct rlimit limit;
	int fd, error;

	/* ftruncate() would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < length)
		return fail(
			-EFBIG,
			"%zu bytes of shared memory pass the file size limit of %llu; raise `ulimit -f`",
			length, (unsigned long long)limit.rlim_cur);
	fd = fd_open(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0)
		return fail(fd, "cannot create %zu bytes of shared memory: %s", length,
			    error_describe(fd));
	if (ftruncate(fd, length) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | seals)) {
		error = fail_errno("cannot create %zu bytes of shared memory", length);
		fd_close(fd);
		return error;
	}
	return fd;
}

int sealed_memfd_create(const char *name, size_t length)
{
	return create(name, length, F_SEAL_SEAL);
}

int published_memfd_create(const char *name, size_t length, void **address)
{
	int fd = create(name, length, 0), error;
	void *mapped;

	if (fd < 0)
		return fd;
	mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED) {
		error = fail_errno("cannot map %zu bytes of shared memory", length);
		fd_close(fd);
		return error;
	}
	fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL);
	*address = mapped;
	return fd;
}

/* Memory that shrinks, or huge pages that run out, would raise SIGBUS. */
static bool is_safe_to_map(int fd, struct stat *file)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstatfs(fd, &filesystem) &&
	       filesystem.f_type == TMPFS_MAGIC && !fstat(fd, file);
}

size_t sealed_memfd_size(int fd)
{
	struct stat file;

	return is_safe_to_map(fd, &file) ? file.st_size : 0;
}

int sealed_memfd_map(int fd, size_t length, void **address)
{
	struct stat file;
	void *mapped;

	if (!is_safe_to_map(fd, &file))
		return fail(-EPROTO, "the peer's shared memory is not a sealed memfd");
	if ((uint64_t)file.st_size < length)
		return fail(-EPROTO, "the peer's shared memory has %lld bytes, not %zu",
			    (long long)file.st_size, length);
	mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED)
		return fail_errno("cannot map %zu bytes of shared memory", length);
	madvise(mapped, length, MADV_DONTFORK);
	*address = mapped;
	return 0;
}
