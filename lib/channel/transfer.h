/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Transfers, as the host keeps them. */
#ifndef CHANNEL_TRANSFER_H
#define CHANNEL_TRANSFER_H

#include "channel/hub.h"

/* Counts the graphs that hold a transfer, plus one for the transfer. It may outlive the hub. */
struct graph_holds {
	unsigned int count;
};

/* The proxy's part in a run; all under the hub's lock. */
struct run {
	/* On hub->running while the proxy has a part in it. */
	struct list_head node;
	uint64_t number, length;
	struct shunt_request *request;
	/* For partitions: those that are ready and have not gone, or the bytes that each has. */
	uint64_t *marks;
	uint32_t nr_ready;
	/* The bytes that have been announced, and the pieces that are under way. */
	uint64_t announced;
	struct list_head pieces;
	struct piece *next_piece;
	bool has_turn, has_announced_all, is_mismatched;
	int error;
};

struct shunt_transfer {
	struct shunt_hub *hub;
	struct shunt_kernel_transfer device;
	uint64_t tag;
	const struct shunt_channel_driver *driver;
	shunt_transfer_fn on_awaited;
	void (*on_free)(void *user);
	void *user;
	/* The program's. If the proxy copies, it is between this and `staging`. */
	char *buffer;
	bool proxy_copies, is_strided, is_prepared, is_urgent;
	struct block *staging, *marks, *arrivals;

	/* These belong to the thread that uses it, and then to whoever reaps it. */
	uint64_t starts, stream_waits;
	/* What `stream_waits` came to with the last start that counts as one: ITEM_TELLS_START. */
	uint64_t told_start;
	/* The stream that has had all its uses, or 0; and whether the last was a wait. */
	uint64_t only_stream;
	bool ends_with_wait, is_started_by_graph, has_handle, was_asked_for_result, is_listed;
	struct graph_holds *holds;
	/* The partitions that the host has marked, or has asked to be unpacked, in that run. */
	uint64_t *host_marks, host_marks_run;
	/* On hub->freed, and then on hub->lingering. */
	struct list_head node;

	/* Under the hub's lock. */
	struct run run;
	/* The count of the host link's cells, up to the last that names it. */
	uint64_t last_cell;
	struct op_note *note;
	uint64_t counted_runs, awaited_since, awaited_run;
};

static inline bool transfer_is(const struct shunt_transfer *transfer, uint32_t flag)
{
	return transfer->device.flags & flag;
}

static inline struct shunt_dev_tally *transfer_tally(const struct shunt_transfer *transfer)
{
	return &transfer->device.record->tally;
}

/* Pairs with the fence before the GPU's store. */
static inline uint64_t transfer_ended(const struct shunt_transfer *transfer)
{
	return load_acquire(&transfer_tally(transfer)->ended);
}

static inline uint64_t transfer_next_to_end(const struct shunt_transfer *transfer)
{
	return transfer_ended(transfer) + 1;
}

/* The last run that is known to have started, or to be about to. */
static inline uint64_t transfer_last_run(const struct shunt_transfer *transfer)
{
	return max_u64(
		max_u64(load_acquire(&transfer_tally(transfer)->started), transfer_ended(transfer)),
		transfer->device.base + READ_ONCE(transfer->starts));
}

/* Graphs and kernels start it without the host's knowing, so `starts` can fall short. */
static inline bool transfer_has_other_starters(const struct shunt_transfer *transfer)
{
	return transfer->is_started_by_graph || transfer->has_handle;
}

/* For such a transfer: transfer_last_run() may miss a start that a stream has yet to get to. */
static inline bool transfer_start_is_queued(const struct shunt_transfer *transfer)
{
	/* Pairs with the fence in tell_start(). */
	return transfer->told_start &&
	       load_acquire(&transfer->device.record->stream_waits) < transfer->told_start;
}

/* Whether a wait is for one more run than the last wait was. */
static inline bool transfer_counts_waits(const struct shunt_transfer *transfer)
{
	return transfer->is_started_by_graph || !transfer->starts;
}

static inline bool transfer_has_staging(const struct shunt_transfer *transfer)
{
	return transfer->proxy_copies || transfer_is(transfer, SHUNT_DEV_STAGED);
}

static inline uint64_t transfer_partition_bytes(const struct shunt_transfer *transfer)
{
	return transfer->device.length / transfer->device.partitions;
}

/* transfer.c */

int transfer_check(const struct shunt_transfer *transfer);
/* Checks transfers that the host or a queue is to start or wait for together. */
int transfers_check(struct shunt_transfer *const *transfers, size_t count);
/*
 * Before each use. `stream` is the id of the stream that is given a start or a wait, or else 0;
 * the first use gives it its staging memory.
 */
int transfer_use(struct shunt_transfer *transfer, uint64_t stream, bool starts);
/* Under the lock: fills `status`, and fails with the text of an outcome that is an error. */
int transfer_report(struct shunt_transfer *transfer, int64_t outcome,
		    struct shunt_transfer_status *status);
/* Under the lock: copies part of the message between the program's buffer and the staging. */
void transfer_copy(struct shunt_transfer *transfer, uint64_t offset, uint64_t length);

/* places.c */

int places_create(struct shunt_hub *hub);
/* Frees every transfer. */
void places_destroy(struct shunt_hub *hub);
/* Gives it a place, and the addresses and counts that go with that. */
int place_take(struct shunt_transfer *transfer);
/* The rest need the lock, without which a transfer that has been freed may vanish. */
struct shunt_transfer *place_holder(struct shunt_hub *hub, uint32_t index);
/* Frees the freed transfers that nothing uses any more. */
void places_reap(struct shunt_hub *hub);
void transfer_destroy(struct shunt_transfer *transfer);
void graph_holds_put(void *arg);

/* run.c, under the lock: the proxy's part in a run, on either path. */

void run_start(struct shunt_transfer *transfer);
void run_mark_ready(struct shunt_transfer *transfer, uint32_t first, uint32_t count);
/* Takes the first neighbours that are ready, and copies them if that is the proxy's job. */
bool run_take_ready(struct shunt_transfer *transfer, uint32_t *first, uint32_t *count);
/* A partition has reached the staging memory, or the buffer if there is none. */
void run_land(struct shunt_transfer *transfer, uint32_t partition);
void run_end(struct shunt_transfer *transfer, int64_t outcome);
/* For a pageable receive whose bytes the GPU has left in the staging memory. */
void run_end_pageable(struct shunt_transfer *transfer);
/* Returns whether it did anything. It may end the run. */
bool run_work(struct shunt_transfer *transfer);
/* Where the proxy path sends from, or receives to. */
char *run_bytes(const struct shunt_transfer *transfer);
/* A message in the transfer's direction, and its result or -EINPROGRESS. */
int run_post(struct shunt_transfer *transfer, void *bytes, size_t length,
	     struct shunt_request **request);
int run_test(struct shunt_request **request, uint64_t *length);
/* Turns a message's error, with its text, into the run's outcome. */
int run_explain(struct shunt_transfer *transfer, int error);

/* pieces.c, under the lock: partitions on the proxy path. */

void pieces_start(struct shunt_transfer *transfer);
void pieces_free(struct shunt_transfer *transfer);
bool pieces_work(struct shunt_transfer *transfer);

/* watch.c, under the lock: what the proxy learns by looking, and tells shunt_stat. */

void watch_started(struct shunt_transfer *transfer);
void watch_ended(struct shunt_transfer *transfer, int64_t outcome);
/* For the mapped path. Returns whether a run is pending. */
bool watch_mapped(struct shunt_transfer *transfer);
/* Looks at some transfers, for deadlines and for work that nothing is doing. */
void watch_transfers(struct shunt_hub *hub, uint64_t now);
/* A wait for `rank` has passed its deadline. `transfer` is NULL for a signal or a put. */
void watch_timed_out(struct shunt_hub *hub, int rank, const struct shunt_transfer *transfer);

#endif
