// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the guest's tests share: modules, kernel settings and counters. */
#include "guest/guest.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRACEFS "/sys/kernel/tracing"

void require_guest(void)
{
	if (test_in_guest() && getenv("SHUNT_TEST_MODULES") && !geteuid())
		return;
	fprintf(stderr, "this test runs only as root under tests/vm/run: use `make check-vm`\n");
	exit(1);
}

static bool load_with(const char *file, const char *parameters)
{
	char path[PATH_MAX];
	bool loaded;
	int fd;

	snprintf(path, sizeof(path), "%s/%s", getenv("SHUNT_TEST_MODULES"), file);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	loaded = fd >= 0 && (!syscall(SYS_finit_module, fd, parameters, 0) || errno == EEXIST);
	if (!loaded)
		perror(path);
	if (fd >= 0)
		close(fd);
	return loaded;
}

bool module_load(const char *file)
{
	return load_with(file, "");
}

/* The debug kernel has no zone for the device's default of 28 bits. */
bool edu_load(void)
{
	bool has_dma_zone = file_number("/proc/vmstat", "pgalloc_dma ") >= 0;

	return load_with("edu/driver/shunt_edu.ko", has_dma_zone ? "" : "dma_bits=32");
}

bool module_unload(const char *name)
{
	return !syscall(SYS_delete_module, name, O_NONBLOCK);
}

bool file_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text);

	if (fd >= 0)
		close(fd);
	return written;
}

long long file_number(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	long long number = -1;
	char line[256];

	if (!file)
		return -1;
	while (number < 0 && fgets(line, sizeof(line), file))
		if (!strncmp(line, label, strlen(label)))
			number = strtoll(line + strlen(label), NULL, 10);
	fclose(file);
	return number;
}

long long quota_set(const char *name, long long value)
{
	char path[128], text[32];
	long long old;

	snprintf(path, sizeof(path), "/sys/module/shunt/parameters/%s", name);
	snprintf(text, sizeof(text), "%lld", value);
	old = file_number(path, "");
	require(file_write(path, text));
	return old;
}

long long pinned_pages(void)
{
	/* Gathers what each CPU has counted. */
	require(file_write("/proc/sys/vm/stat_refresh", "1"));
	return file_number("/proc/vmstat", "nr_foll_pin_acquired") -
	       file_number("/proc/vmstat", "nr_foll_pin_released");
}

int syscall_counter_open(void)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT, .size = sizeof(attr) };
	int counter;

	require(!mount("tracefs", TRACEFS, "tracefs", 0, NULL) || errno == EBUSY);
	attr.config = file_number(TRACEFS "/events/raw_syscalls/sys_enter/id", "");
	counter = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	require(counter >= 0);

	/* A counter that counted nothing would pass every test. */
	syscalls_since(counter);
	for (int i = 0; i < 10; i++)
		syscall(SYS_getppid);
	require(syscalls_since(counter) == 10);
	return counter;
}

uint64_t syscalls_since(int counter)
{
	uint64_t count = 0;

	require(read(counter, &count, sizeof(count)) == sizeof(count));
	require(!ioctl(counter, PERF_EVENT_IOC_RESET, 0));
	return count - 1;
}

bool is_readable(int fd, int timeout_ms)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };

	return poll(&watch, 1, timeout_ms) == 1 && (watch.revents & POLLIN);
}

uint8_t *pages_filled(size_t length, uint8_t value)
{
	void *pages =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(pages != MAP_FAILED);
	return memset(pages, value, length);
}

int hold_faults(uint8_t *pages, size_t length)
{
	struct uffdio_register range = { .range = { (uintptr_t)pages, length },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_api api = { .api = UFFD_API };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);

	require(!madvise(pages, length, MADV_DONTNEED));
	require(!ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
	return fd;
}
