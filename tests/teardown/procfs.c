// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding what a process has of /dev/shunt, as fuser and lsof do. */
#include "teardown/procfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/support.h"
#include "util/compiler.h"

#define DEVICE "/dev/shunt"
#define MAX_DESCRIPTORS 32

struct mappings broker_mappings_of(pid_t pid)
{
	struct mappings found = { 0 };
	char line[512], *rest;
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", pid);
	maps = fopen(line, "r");
	if (!maps)
		return found;
	/* START-END rw-s OFFSET ... */
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16);

		if (!strstr(line, DEVICE "\n"))
			continue;
		require(found.count < ARRAY_SIZE(found.each));
		found.each[found.count].start = (void *)start;
		found.each[found.count].length = strtoull(rest + 1, &rest, 16) - start;
		found.each[found.count++].offset = strtoll(rest + strlen(" rw-s"), NULL, 16);
	}
	fclose(maps);
	return found;
}

int broker_descriptor_of(pid_t pid)
{
	struct stat device, opened;
	char path[64];

	require(!stat(DEVICE, &device));
	for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
		snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
		if (!stat(path, &opened) && opened.st_rdev == device.st_rdev)
			return fd;
	}
	return -1;
}
