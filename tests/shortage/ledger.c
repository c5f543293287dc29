// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What Shunt has taken in this process, and not given back. */
#include "shortage/ledger.h"

#include <dirent.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "support/support.h"

#define MAX_ENTRIES 16384

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry {
	enum resource resource;
	uintptr_t handle;
	void *caller;
} entries[MAX_ENTRIES];
static int nr_entries;
static long nr_pages;

void ledger_add(enum resource resource, uintptr_t handle, void *caller)
{
	if (!handle)
		return;
	pthread_mutex_lock(&lock);
	require(nr_entries < MAX_ENTRIES);
	entries[nr_entries++] = (struct entry){ resource, handle, caller };
	pthread_mutex_unlock(&lock);
}

void ledger_remove(enum resource resource, uintptr_t handle)
{
	pthread_mutex_lock(&lock);
	for (int i = nr_entries - 1; handle && i >= 0; i--) {
		if (entries[i].resource == resource && entries[i].handle == handle) {
			entries[i] = entries[--nr_entries];
			break;
		}
	}
	pthread_mutex_unlock(&lock);
}

void ledger_count_pages(long change)
{
	__atomic_fetch_add(&nr_pages, change, __ATOMIC_RELAXED);
}

struct holdings ledger_holdings(void)
{
	struct holdings held = {};
	DIR *descriptors = opendir("/proc/self/fd");

	require(descriptors);
	while (readdir(descriptors))
		held.counts[RESOURCE_DESCRIPTORS]++;
	closedir(descriptors);
	held.counts[RESOURCE_MAPPED_PAGES] = __atomic_load_n(&nr_pages, __ATOMIC_RELAXED);
	pthread_mutex_lock(&lock);
	for (int i = 0; i < nr_entries; i++)
		held.counts[entries[i].resource]++;
	pthread_mutex_unlock(&lock);
	return held;
}

bool ledger_is_within(const struct holdings *allowed)
{
	static const char *const names[] = { "blocks",	    "threads",	    "GPU objects",
					     "NIC objects", "mapped pages", "descriptors" };
	struct holdings held = ledger_holdings();
	bool is_within = true;

	for (enum resource resource = 0; resource < NR_RESOURCES; resource++) {
		if (held.counts[resource] <= allowed->counts[resource])
			continue;
		is_within = false;
		fprintf(stderr, "%ld %s are held, not %ld\n", held.counts[resource],
			names[resource], allowed->counts[resource]);
		for (int i = 0; i < nr_entries; i++)
			if (entries[i].resource == resource)
				backtrace_symbols_fd(&entries[i].caller, 1, STDERR_FILENO);
	}
	return is_within;
}
