// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Host memory that peers can map. */
#include "memory/host_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/fork.h"
#include "util/log.h"
#include "util/memfd.h"

/* Pages are claimed in steps, since a signal undoes the step that it interrupts. */
#define CLAIM_STEP_BYTES (4 * MIB)

/* What the kernel could find without killing a process. */
static uint64_t available_bytes(void)
{
	FILE *file = fopen("/proc/meminfo", "re");
	uint64_t bytes = 0;
	char line[128];

	if (!file)
		return INT64_MAX;
	while (fgets(line, sizeof(line), file)) {
		char *value = strchr(line, ':');

		if (!value)
			continue;
		*value = '\0';
		if (!strcmp(line, "MemAvailable") || !strcmp(line, "SwapFree"))
			bytes += strtoull(value + 1, NULL, 10) * KIB;
	}
	fclose(file);
	return bytes ? bytes : INT64_MAX;
}

/* A shortage found here is an error. Found at the first touch, it would be SIGBUS. */
static int claim_pages(int fd, size_t length)
{
	for (size_t at = 0; at < length;) {
		size_t step = min_u64(length - at, CLAIM_STEP_BYTES);

		if (!fallocate(fd, 0, at, step))
			at += step;
		else if (errno == ENOSPC || errno == ENOMEM)
			return fail(-ENOMEM, "the host ran out of memory after %zu of %zu bytes",
				    at, length);
		else if (errno != EINTR)
			break; /* A sandbox may lack the call. */
	}
	return 0;
}

int host_memory_create(size_t *length, void **address)
{
	uint64_t available = *length > CLAIM_STEP_BYTES ? available_bytes() : INT64_MAX;
	size_t rounded = align_up(*length, sysconf(_SC_PAGESIZE));
	void *mapped;
	int fd, error;

	if (*length > available)
		return fail(-ENOMEM, "cannot allocate %zu bytes: the host has %llu available",
			    *length, (unsigned long long)available);
	fd = sealed_memfd_create("shunt-memory", rounded);
	if (fd < 0)
		return fd;
	/* Not sealed_memfd_map(): a child of fork() keeps this mapping. */
	mapped = mmap(NULL, rounded, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED) {
		error = fail_errno("cannot map %zu bytes of shared memory", rounded);
		fd_close(fd);
		return error;
	}
	error = claim_pages(fd, rounded);
	if (error) {
		munmap(mapped, rounded);
		fd_close(fd);
		return error;
	}
	*length = rounded;
	*address = mapped;
	return fd;
}

void host_memory_discard(int fd, void *address, size_t length)
{
	munmap(address, length);
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, length);
}
