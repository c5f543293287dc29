// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Telling apart the limits that the kernel reports with one errno. */
#include "util/shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static unsigned long long soft_limit(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

/* The size of the address space, or 0 if it cannot be read. */
static unsigned long long count_pages(void)
{
	int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	char text[32] = "";
	ssize_t length;

	if (fd < 0)
		return 0;
	length = read(fd, text, sizeof(text) - 1);
	close(fd);
	return length > 0 ? strtoull(text, NULL, 10) : 0;
}

/* Counting them would take long. A shared page joins no neighbour, so it takes one of its own. */
static bool is_out_of_mappings(unsigned long long space)
{
	size_t page = sysconf(_SC_PAGESIZE);
	void *probe =
		mmap(NULL, page, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	unsigned long long pages;

	if (probe != MAP_FAILED) {
		munmap(probe, page);
		return false;
	}
	if (errno != ENOMEM)
		return false;
	if (space == RLIM_INFINITY)
		return true;
	pages = count_pages();
	return pages && pages < space / page;
}

static int explain_memory(char *text, size_t size)
{
	unsigned long long space = soft_limit(RLIMIT_AS), data = soft_limit(RLIMIT_DATA);

	if (is_out_of_mappings(space))
		return snprintf(text, size,
				"the process can map no more memory; raise vm.max_map_count");
	if (space == RLIM_INFINITY && data == RLIM_INFINITY)
		return 0;
	return snprintf(text, size, "the process may have %llu KiB of %s; raise `ulimit -%c`",
			(unsigned long long)(min_u64(space, data) / KIB),
			space <= data ? "virtual memory" : "private memory",
			space <= data ? 'v' : 'd');
}

bool shortage_explain(int error, char *text, size_t size)
{
	int saved = errno, length = 0;

	if (error == -ENOMEM)
		length = explain_memory(text, size);
	else if (error == -EMFILE)
		length = snprintf(text, size, "all %llu descriptors are in use; raise `ulimit -n`",
				  soft_limit(RLIMIT_NOFILE));
	else if (error == -ENFILE)
		length = snprintf(text, size, "the host is out of descriptors; raise fs.file-max");
	errno = saved;
	return length > 0;
}

bool shortage_is_explained(const char *text)
{
	return strstr(text, "ulimit -") || strstr(text, "RLIMIT_") ||
	       strstr(text, "vm.max_map_count") || strstr(text, "fs.file-max");
}
