/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A verbs-native plug-in for tests, with a NIC's habits: a send lands and a read is served while
 * the peer's process is stopped, and a peer that has gone just falls silent. It aborts where a NIC
 * would wait or overrun: at a send that finds no receive, and at a full CQ.
 *
 * Sends go to an inbox in shared memory. Reads use process_vm_readv().
 */
#ifndef TESTS_TRANSPORT_FAKENIC_H
#define TESTS_TRANSPORT_FAKENIC_H

#include <errno.h>
#include <shunt/plugin.h>

#include "transport/fakenic/controls.h"
#include "util/list.h"

#define MAX_INLINE 128
#define MAX_DEPTH 16384
#define MAX_SEND_BYTES (9 * KIB)
#define INBOX_SLOTS 128

extern const struct shunt_services *services;
extern __attribute__((visibility("default"))) struct fakenic_controls fakenic_controls;
extern const struct shunt_work_ops fakenic_work;

#define count_up(counter, by) __atomic_add_fetch(&fakenic_controls.counter, by, __ATOMIC_RELAXED)

#define insist(condition) ((condition) ? (void)0 : give_up(#condition))
__attribute__((noreturn)) void give_up(const char *rule);

/* A device, and also its PD. */
struct shunt_hca {
	int number;
};

/* Its keys are its address, at which a reader finds it. */
struct mr {
	struct shunt_hca_mr keys;
	struct shunt_hca_mr_attr attr;
	/* Where the CPU reaches its first byte, and for GPU memory the mapping that holds that. */
	char *view, *mapping;
	int device;
};

int pin(uint64_t bytes);
void unpin(uint64_t bytes);
/* NULL unless the registration allows it. */
char *mr_reach(const struct mr *mr, int device, uint64_t key, uint64_t address, uint64_t length,
	       uint32_t access);

#endif
