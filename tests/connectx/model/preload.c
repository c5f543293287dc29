// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The calls to libc that the model takes over: those by which libibverbs reaches the kernel. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "connectx/model/model.h"

/* As tests/connectx/make-sysfs has them. */
#define NODE_PATH "/dev/infiniband/uverbs900"
#define NODE_NUMBER makedev(231, 900)

/* The definition that ours hides. */
#define NEXT(name)                                                 \
	({                                                         \
		static __typeof__(name) *next;                     \
		if (!READ_ONCE(next))                              \
			WRITE_ONCE(next, dlsym(RTLD_NEXT, #name)); \
		READ_ONCE(next);                                   \
	})

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */

static int result_of(int error)
{
	if (error >= 0)
		return error;
	errno = -error;
	return -1;
}

static void describe_node(struct stat *file)
{
	*file = (struct stat){ .st_mode = S_IFCHR | 0666, .st_rdev = NODE_NUMBER };
}

/* Without RDMA netlink, libibverbs looks in sysfs, and so sees none of the host's own devices. */
EXPORTED int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return result_of(-EPROTONOSUPPORT);
	return NEXT(socket)(domain, type, protocol);
}

EXPORTED int stat(const char *path, struct stat *file)
{
	if (strcmp(path, NODE_PATH) != 0)
		return NEXT(stat)(path, file);
	describe_node(file);
	return 0;
}

EXPORTED int fstat(int fd, struct stat *file)
{
	if (!fd_owner(fd, FD_DEVICE))
		return NEXT(fstat)(fd, file);
	describe_node(file);
	return 0;
}

EXPORTED int open(const char *path, int flags, ...)
{
	mode_t mode = 0;
	va_list args;
	int fd;

	va_start(args, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	if (strcmp(path, NODE_PATH) != 0)
		return NEXT(open)(path, flags, mode);
	model_lock();
	fd = context_open();
	model_unlock();
	return result_of(fd);
}

/* The same calls, in a libibverbs that was built for large files. */
EXPORTED int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORTED int stat64(const char *path, struct stat64 *file)
{
	return stat(path, (struct stat *)file);
}

EXPORTED int fstat64(int fd, struct stat64 *file)
{
	return fstat(fd, (struct stat *)file);
}

EXPORTED int close(int fd)
{
	struct context *context = fd_owner(fd, FD_DEVICE);
	struct channel *channel = fd_owner(fd, FD_CHANNEL);

	if (context || channel) {
		model_lock();
		fd_adopt(fd, FD_OTHER, NULL);
		if (context)
			context_close(context);
		else
			channel_close(channel);
		model_unlock();
	}
	return NEXT(close)(fd);
}

EXPORTED int ioctl(int fd, unsigned long request, ...)
{
	struct context *context = fd_owner(fd, FD_DEVICE);
	va_list args;
	void *arg;
	int error;

	va_start(args, request);
	arg = va_arg(args, void *);
	va_end(args);
	if (!context)
		return NEXT(ioctl)(fd, request, arg);
	model_lock();
	error = serve_ioctl(context, request, arg);
	model_unlock();
	return result_of(error);
}

/*
 * Nothing but the CUDA driver can tell what memory a dma-buf stands for, so the model listens in
 * on the call that makes one. RTLD_NEXT and RTLD_DEFAULT depend on who asks, so they must leave by
 * a tail call: the model is always built with -O2.
 */
EXPORTED void *dlsym(void *library, const char *name)
{
	static __typeof__(dlsym) *next;

	if (!READ_ONCE(next))
		WRITE_ONCE(next, dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
	if (library == RTLD_NEXT || library == RTLD_DEFAULT)
		return READ_ONCE(next)(library, name);
	return gpu_watch_symbol(library, name, READ_ONCE(next));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* AddressSanitizer wants to be the first library, but loses nothing here: we pass every call on. */
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
