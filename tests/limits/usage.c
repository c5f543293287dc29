// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What this process holds of the system's. */
#include "limits/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	require(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	/* The folder's own. */
	return count - 1;
}

size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;

	require(maps);
	for (int c; (c = getc_unlocked(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

static size_t read_bytes(const char *path, const char *name)
{
	FILE *status = fopen(path, "re");
	char line[256];

	require(status);
	do
		require(fgets(line, sizeof(line), status));
	while (strncmp(line, name, strlen(name)) != 0);
	fclose(status);
	return strtoull(line + strlen(name) + 1, NULL, 10) * TEST_KIB;
}

size_t status_bytes(const char *name)
{
	return read_bytes("/proc/self/status", name);
}

size_t resident_bytes(void)
{
	return read_bytes("/proc/self/smaps_rollup", "Rss");
}

rlim_t set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	require(!getrlimit(resource, &limit));
	require(!setrlimit(resource, &(struct rlimit){ value, limit.rlim_max }));
	return limit.rlim_cur;
}

rlim_t lift_limit(int resource)
{
	struct rlimit limit;

	require(!getrlimit(resource, &limit));
	return set_limit(resource, limit.rlim_max);
}
