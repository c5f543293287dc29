/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding what a process has of /dev/shunt, as fuser and lsof do. */
#ifndef TESTS_TEARDOWN_PROCFS_H
#define TESTS_TEARDOWN_PROCFS_H

#include <stddef.h>
#include <sys/types.h>

struct mappings {
	size_t count;
	struct {
		void *start;
		size_t length;
		off_t offset;
	} each[16];
};

/* A process that has gone has no mappings, and the descriptor -1. */
struct mappings broker_mappings_of(pid_t pid);
int broker_descriptor_of(pid_t pid);

#endif
