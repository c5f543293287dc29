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

int sealed_memfd_create(const char *name, size_t length)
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
	if (ftruncate(fd, length) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
		error = fail_errno("cannot create %zu bytes of shared memory", length);
		fd_close(fd);
		return error;
	}
	return fd;
}

int sealed_memfd_map(int fd, size_t length, void **address)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;
	struct stat file;
	void *mapped;

	/* Memory that shrinks, or huge pages that run out, would raise SIGBUS. */
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &filesystem) ||
	    filesystem.f_type != TMPFS_MAGIC || fstat(fd, &file))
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
