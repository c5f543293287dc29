/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What Shunt has taken in this process, and not given back. */
#ifndef TESTS_SHORTAGE_LEDGER_H
#define TESTS_SHORTAGE_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

enum resource {
	/* Memory, and what else libc returns a pointer to. */
	RESOURCE_BLOCKS,
	RESOURCE_THREADS,
	RESOURCE_GPU_OBJECTS,
	RESOURCE_NIC_OBJECTS,
	/* These two are only counted. */
	RESOURCE_MAPPED_PAGES,
	RESOURCE_DESCRIPTORS,
	NR_RESOURCES,
};

struct holdings {
	long counts[NR_RESOURCES];
};

/* These ignore a handle of 0, and the second one that it does not know. They keep errno. */
void ledger_add(enum resource resource, uintptr_t handle, void *caller);
void ledger_remove(enum resource resource, uintptr_t handle);
void ledger_count_pages(long change);

struct holdings ledger_holdings(void);
/* If not, it prints what is held, and who took it. */
bool ledger_is_within(const struct holdings *allowed);

#endif
