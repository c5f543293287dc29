// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Stand-ins for the calls of libc that take memory, descriptors, threads or room in the kernel. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <iconv.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "shortage/stand_in.h"

/* More than any handshake has. */
#define PART_BYTES 1001

#define ALLOCATES(name, ...) TAKES(RESOURCE_BLOCKS, name, ENOMEM, __VA_ARGS__)
#define OPENS(name, ...) MAY_FAIL(name, EMFILE, -1, __VA_ARGS__)

typedef int comparison(const void *a, const void *b);

/* clang-format off */
ALLOCATES(malloc, (size_t size), (size))
ALLOCATES(calloc, (size_t count, size_t size), (count, size))
ALLOCATES(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATES(strdup, (const char *text), (text))
ALLOCATES(strndup, (const char *text, size_t length), (text, length))
ALLOCATES(open_memstream, (char **text, size_t *length), (text, length))
GIVES_BACK(RESOURCE_BLOCKS, void, free, (void *handle), (handle))
MAY_FAIL(tsearch, ENOMEM, NULL, (const void *key, void **root, comparison *compare),
	 (key, root, compare))
MAY_FAIL(realpath, ENOMEM, (char *)NULL, (const char *path, char *to), (path, to))
MAY_FAIL(iconv_open, ENOMEM, (iconv_t)-1, (const char *to, const char *from), (to, from))

TAKES(RESOURCE_BLOCKS, fopen, EMFILE, (const char *path, const char *mode), (path, mode))
GIVES_BACK(RESOURCE_BLOCKS, int, fclose, (FILE *handle), (handle))
TAKES(RESOURCE_BLOCKS, opendir, EMFILE, (const char *path), (path))
GIVES_BACK(RESOURCE_BLOCKS, int, closedir, (DIR *handle), (handle))
TAKES_INTO(RESOURCE_BLOCKS, *list, getifaddrs, EMFILE, -1, (struct ifaddrs **list), (list))
GIVES_BACK(RESOURCE_BLOCKS, void, freeifaddrs, (struct ifaddrs *handle), (handle))
TAKES_INTO(RESOURCE_BLOCKS, *list, getaddrinfo, ENOMEM, EAI_MEMORY,
	   (const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **list),
	   (host, port, hints, list))
GIVES_BACK(RESOURCE_BLOCKS, void, freeaddrinfo, (struct addrinfo *handle), (handle))
MAY_FAIL(scandir, EMFILE, -1,
	 (const char *path, struct dirent ***list, int (*filter)(const struct dirent *),
	  int (*order)(const struct dirent **, const struct dirent **)),
	 (path, list, filter, order))
MAY_FAIL(glob, ENOMEM, GLOB_NOSPACE,
	 (const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found),
	 (pattern, flags, on_error, found))

OPENS(open, (const char *path, int flags, mode_t mode), (path, flags, mode))
OPENS(openat, (int folder, const char *path, int flags, mode_t mode), (folder, path, flags, mode))
OPENS(memfd_create, (const char *name, unsigned int flags), (name, flags))
OPENS(eventfd, (unsigned int value, int flags), (value, flags))
OPENS(timerfd_create, (int clock, int flags), (clock, flags))
OPENS(epoll_create1, (int flags), (flags))
OPENS(socket, (int family, int type, int protocol), (family, type, protocol))
OPENS(socketpair, (int family, int type, int protocol, int *ends), (family, type, protocol, ends))
OPENS(accept4, (int fd, struct sockaddr *from, socklen_t *length, int flags),
      (fd, from, length, flags))

MAY_FAIL(bind, ENOMEM, -1, (int fd, const struct sockaddr *at, socklen_t length), (fd, at, length))
MAY_FAIL(listen, ENOMEM, -1, (int fd, int backlog), (fd, backlog))
MAY_FAIL(connect, ENOMEM, -1, (int fd, const struct sockaddr *to, socklen_t length), (fd, to, length))
MAY_FAIL(ftruncate, ENOMEM, -1, (int fd, off_t length), (fd, length))
MAY_FAIL(process_vm_readv, ENOMEM, (ssize_t)-1,
	 (pid_t pid, const struct iovec *to, unsigned long nr_to, const struct iovec *from,
	  unsigned long nr_from, unsigned long flags),
	 (pid, to, nr_to, from, nr_from, flags))

TAKES_INTO(RESOURCE_THREADS, *thread, pthread_create, EAGAIN, EAGAIN,
	   (pthread_t *thread, const pthread_attr_t *attr, void *(*body)(void *), void *arg),
	   (thread, attr, body, arg))
GIVES_BACK(RESOURCE_THREADS, int, pthread_join, (pthread_t handle, void **result), (handle, result))
MAY_FAIL(pthread_key_create, EAGAIN, EAGAIN, (pthread_key_t *key, void (*end)(void *)), (key, end))
MAY_FAIL(pthread_setspecific, ENOMEM, ENOMEM, (pthread_key_t key, const void *value), (key, value))
MAY_FAIL(pthread_getattr_np, ENOMEM, ENOMEM, (pthread_t thread, pthread_attr_t *attr), (thread, attr))
/* clang-format on */

static void *resize(void *old, size_t count, size_t size, void *caller)
{
	void *block;

	if (is_refused("realloc", ENOMEM))
		return NULL;
	note_given_back(RESOURCE_BLOCKS, old);
	block = reallocarray(old, count, size);
	ledger_add(RESOURCE_BLOCKS, (uintptr_t)block, caller);
	return block;
}

static void *stand_in_realloc(void *old, size_t size)
{
	return resize(old, 1, size, __builtin_return_address(0));
}

static void *stand_in_reallocarray(void *old, size_t count, size_t size)
{
	return resize(old, count, size, __builtin_return_address(0));
}

static int stand_in_asprintf(char **text, const char *format, ...)
{
	va_list args;
	int length;

	if (is_refused("asprintf", ENOMEM)) {
		/* It is undefined, so let a use of it crash. */
		*text = (char *)1;
		return -1;
	}
	va_start(args, format);
	length = vasprintf(text, format, args);
	va_end(args);
	if (length >= 0)
		note_taken(RESOURCE_BLOCKS, *text);
	return length;
}

static long pages(size_t length)
{
	return (length + getpagesize() - 1) / getpagesize();
}

static void *stand_in_mmap(void *at, size_t length, int access, int flags, int fd, off_t offset)
{
	void *mapped = is_refused("mmap", ENOMEM) ? MAP_FAILED :
						    mmap(at, length, access, flags, fd, offset);

	if (mapped != MAP_FAILED && !(flags & MAP_FIXED))
		ledger_count_pages(pages(length));
	return mapped;
}

static int stand_in_munmap(void *at, size_t length)
{
	int result = munmap(at, length);

	if (!result)
		ledger_count_pages(-pages(length));
	return result;
}

/* Only a new watch takes memory. */
static int stand_in_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
	if (operation == EPOLL_CTL_ADD && is_refused("epoll_ctl", ENOMEM))
		return -1;
	return epoll_ctl(epoll, operation, fd, event);
}

/* Under memory pressure, TCP takes only a part of what its buffer has room for. */
static bool is_cut_short(int fd, size_t length)
{
	int type = 0;

	return length > PART_BYTES &&
	       !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	       type == SOCK_STREAM && is_refused("a part of send", ENOMEM);
}

static ssize_t stand_in_send(int fd, const void *bytes, size_t length, int flags)
{
	if (is_refused("send", ENOBUFS))
		return -1;
	return send(fd, bytes, is_cut_short(fd, length) ? PART_BYTES : length, flags);
}

static ssize_t stand_in_sendmsg(int fd, const struct msghdr *message, int flags)
{
	const struct iovec *first = message->msg_iov, *last = first + message->msg_iovlen - 1;

	/* A user may have only so many descriptors in flight. */
	if (message->msg_controllen ? is_refused("sendmsg", ETOOMANYREFS) :
				      is_refused("sendmsg", ENOBUFS))
		return -1;
	if (is_cut_short(fd, last->iov_len))
		return send(fd, first->iov_base, (first->iov_len + 1) / 2, flags);
	return sendmsg(fd, message, flags);
}

/* The kernel drops the descriptors that a process has no room for, and delivers the rest. */
static ssize_t stand_in_recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t length = recvmsg(fd, message, flags);
	struct cmsghdr *part = length < 0 ? NULL : CMSG_FIRSTHDR(message);

	if (!part || part->cmsg_type != SCM_RIGHTS || !is_refused("recvmsg", EMFILE))
		return length;
	for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < part->cmsg_len; i++)
		close(((int *)CMSG_DATA(part))[i]);
	message->msg_controllen = 0;
	message->msg_flags |= MSG_CTRUNC;
	return length;
}

/* A program with GPU memory has the driver loaded, and opening that again takes nothing. */
static void *stand_in_dlopen(const char *path, int flags)
{
	if (flags & RTLD_NOLOAD || strstr(path, "libcuda") || !is_refused("dlopen", EMFILE))
		return dlopen(path, flags);
	/* For dlerror(). */
	return dlopen("/dev/null/Too many open files", flags);
}

static void *stand_in_dlsym(void *library, const char *name)
{
	/* Where the test has not loaded the double, Shunt may have found a real driver. */
	return (controls ? hook_find(gpu_hooks, name) : NULL) ?: dlsym(library, name);
}

/* clang-format off */
const struct hook system_hooks[] = {
	HOOK(malloc) HOOK(calloc) HOOK(aligned_alloc) HOOK(realloc) HOOK(reallocarray) HOOK(strdup)
	HOOK(strndup) HOOK(asprintf) HOOK(open_memstream) HOOK(free) HOOK(tsearch) HOOK(realpath)
	HOOK(iconv_open) HOOK(mmap) HOOK(munmap) HOOK(ftruncate) HOOK(process_vm_readv)
	HOOK(fopen) HOOK(fclose) HOOK(opendir) HOOK(closedir) HOOK(scandir) HOOK(glob)
	HOOK(getifaddrs) HOOK(freeifaddrs) HOOK(getaddrinfo) HOOK(freeaddrinfo)
	HOOK(open) HOOK(openat) HOOK(memfd_create) HOOK(eventfd) HOOK(timerfd_create)
	HOOK(epoll_create1) HOOK(epoll_ctl) HOOK(socket) HOOK(socketpair) HOOK(accept4) HOOK(bind)
	HOOK(listen) HOOK(connect) HOOK(send) HOOK(sendmsg) HOOK(recvmsg)
	HOOK(pthread_create) HOOK(pthread_join) HOOK(pthread_key_create) HOOK(pthread_setspecific)
	HOOK(pthread_getattr_np) HOOK(dlopen) HOOK(dlsym)
	{}
};
/* clang-format on */
