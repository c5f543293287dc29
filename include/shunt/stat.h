/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Snapshots of a process's workers, as shunt_stat prints them.
 *
 * The process takes no part, so it may be blocked or stopped. One that runs is not paused either:
 * each record is then of a slightly different moment. Texts are for people, and may change.
 */
#ifndef SHUNT_STAT_H
#define SHUNT_STAT_H

#include <shunt/rail.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHUNT_STAT_TEXT_BYTES 256

struct shunt_snapshot;

struct shunt_snapshot_attr {
	uint32_t size;
	/* Keep only this many pending operations, the oldest. By default all. */
	uint32_t max_operations;
};

/*
 * Takes a snapshot of a process's workers. Fails with -EACCES unless the caller owns the process or
 * is root, with -ESRCH if there is no such process, with -ENODATA if it has no worker, and with
 * -EPROTO if its Shunt is not this one.
 */
SHUNT_API int shunt_snapshot_create(int pid, const struct shunt_snapshot_attr *attr,
				    struct shunt_snapshot **snapshot);

/* Frees a snapshot. */
SHUNT_API void shunt_snapshot_destroy(struct shunt_snapshot *snapshot);

/* A thread is waiting in a call on the worker. */
#define SHUNT_STAT_WAITING (1u << 0)
/* Some peers or operations are missing: the process could not get a descriptor for them. */
#define SHUNT_STAT_INCOMPLETE (1u << 1)
#define SHUNT_STAT_PROGRESS_THREAD (1u << 2)

struct shunt_stat_worker {
	uint32_t size;
	uint32_t flags;
	uint64_t worker;
	/* What its peers know it by. */
	uint64_t id;
	/* How long the wait has lasted; with none, the time since the last call that made progress.
	 */
	uint64_t for_ns;
	/* Operations that are pending, and those that have completed but await a test or a wait. */
	uint64_t pending, uncollected;
	uint64_t unexpected_messages, unexpected_bytes;
	uint64_t rejected_connections, peer_failures;
	/* The active-message handler that is running, or -1. */
	int32_t handler;
	uint32_t reserved;
};

struct shunt_stat_peer {
	uint32_t size;
	/* As shunt_peer_status() would return it. */
	int32_t status;
	uint64_t worker, peer;
	/* Of the worker at the other end. */
	uint64_t id;
	/* Its rank in the job, or -1; and its process on this host, or 0. */
	int32_t rank, pid;
	uint64_t pending;
	/* Its messages that wait for a receive, and the first of them. */
	uint64_t unexpected_messages, oldest_unexpected_tag;
	/* Its IP address, if that is how it was reached. */
	char host[64];
	/* Empty until it is connected. */
	char plugin[SHUNT_NAME_MAX], device[SHUNT_NAME_MAX];
	/* Why it is gone, or why no better device reaches it. */
	char why[SHUNT_STAT_TEXT_BYTES];
	/* None unless it may have several. */
	uint64_t nr_rails;
	struct shunt_rail rails[SHUNT_MAX_RAILS];
};

/* The operations of one kind that have succeeded with one peer by one protocol. */
struct shunt_stat_traffic {
	uint32_t size;
	/* enum shunt_protocol */
	uint32_t protocol;
	uint64_t worker, peer;
	uint64_t count, bytes;
	char kind[SHUNT_NAME_MAX];
};

/* The times that a worker has taken one kind of slower way, and the last of them. */
struct shunt_stat_fallback {
	uint32_t size;
	uint32_t reserved;
	uint64_t worker, peer;
	uint64_t count, age_ns;
	char kind[SHUNT_NAME_MAX];
	char why[SHUNT_STAT_TEXT_BYTES];
};

/* A thread is waiting for this very operation. */
#define SHUNT_STAT_AWAITED (1u << 0)
/* Which of the fields so named apply. */
#define SHUNT_STAT_HAS_TAG (1u << 1)
#define SHUNT_STAT_HAS_HANDLER (1u << 2)
#define SHUNT_STAT_HAS_OFFSET (1u << 3)
#define SHUNT_STAT_HAS_VALUE (1u << 4)

struct shunt_stat_operation {
	uint32_t size;
	uint32_t flags;
	/* `peer` is 0 for any. */
	uint64_t worker, peer;
	/* To within a scheduler tick; that of a receive may count from the worker's last progress.
	 */
	uint64_t age_ns;
	uint64_t bytes;
	uint64_t tag, mask, handler, offset, value;
	char kind[SHUNT_NAME_MAX];
	char waits_for[SHUNT_STAT_TEXT_BYTES];
};

/*
 * Reads a record of a snapshot. `index` counts from 0, and gives -ENOENT past the last. Traffic is
 * ordered by peer, and operations come oldest first. In the records, `worker` and `peer` are
 * numbers from 1, unique in the process as in its trace.
 */
SHUNT_API int shunt_snapshot_worker(const struct shunt_snapshot *snapshot, size_t index,
				    struct shunt_stat_worker *worker);
SHUNT_API int shunt_snapshot_peer(const struct shunt_snapshot *snapshot, size_t index,
				  struct shunt_stat_peer *peer);
SHUNT_API int shunt_snapshot_traffic(const struct shunt_snapshot *snapshot, size_t index,
				     struct shunt_stat_traffic *traffic);
SHUNT_API int shunt_snapshot_fallback(const struct shunt_snapshot *snapshot, size_t index,
				      struct shunt_stat_fallback *fallback);
SHUNT_API int shunt_snapshot_operation(const struct shunt_snapshot *snapshot, size_t index,
				       struct shunt_stat_operation *operation);

#ifdef __cplusplus
}
#endif

#endif
