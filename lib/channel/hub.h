/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A hub, and the threads that work for it.
 *
 * The proxy never calls the GPU's driver, which another thread can hold up until the GPU's waits
 * end. The courier makes the one call that background work needs, and nothing that the GPU waits
 * for depends on it: every wait on the GPU does the courier's work too.
 *
 * `lock` comes before `places_lock`, and neither is held in a call to the driver.
 */
#ifndef CHANNEL_HUB_H
#define CHANNEL_HUB_H

#include <semaphore.h>
#include <shunt/channel.h>

#include "channel/kernel.h"
#include "channel/pool.h"
#include "transport/regions.h"

/* In tags on the proxies' wire, above the channel's own. */
#define TAG_PARTITIONED (1ull << 62)
#define TAG_PUTS (1ull << 63)

/* What the ranks tell each other when they make a hub. */
struct card {
	struct shunt_address proxy;
	uint8_t gpu_uuid[16];
	uint64_t machine;
	uint32_t revision, path;
	uint32_t reserved;
	uint32_t overlaps_processes;
};

/* What exchange_map() gives. */
struct swapped_memory {
	struct shunt_peer *peer;
	struct export *export;
	struct import *import;
	char *theirs;
	uint64_t their_length;
	bool is_ours_mapped;
	/* From malloc(): why one of the two is not mapped. */
	char *why;
};

/* A rank whose GPU is mapped here. Its place in `mapped` is that of its link on the GPU. */
struct mapped_rank {
	int rank;
	struct shunt_dev_mailbox *ours, *theirs;
	size_t allocated;
	struct swapped_memory swapped;
	/* Under `lock`: the tags of the mailboxes' channels. The lower rank assigns them. */
	uint64_t tags[SHUNT_DEV_CHANNELS];
	uint32_t nr_tags;
	bool was_warned;
};

struct member {
	/* Its place in `mapped`; 0 if it has none, for this reason from malloc(). */
	uint32_t link;
	char *why_not_mapped;
	/* Under `lock`: the proxy's peer, made on first use, and why it failed, from malloc(). */
	struct shunt_peer *peer;
	char *why_failed;
	struct list_head connected;
};

/* How a thread that polls has been faring. */
struct pace {
	uint64_t busy_at, no_yield_until;
};

enum segment_trait {
	SEGMENT_EXISTS,
	/* Some rank's part is reached by the proxies. */
	SEGMENT_USES_PROXY,
	/* A mapped rank puts into our part through its link's cells. */
	SEGMENT_TAKES_CELLS,
	NR_SEGMENT_TRAITS
};

struct put_message;

/* The proxy's end of link 0. */
struct host_link {
	/* Cells that it has written for the GPU, and read from it. */
	uint64_t posted, taken;
	struct list_head outgoing;
	unsigned int nr_outgoing;
	struct put_message *incoming;
};

struct shunt_hub {
	struct shunt_context *context;
	struct memory_place gpu;
	unsigned int generation;
	int processors, rank, size, proxy_cpu, timeout_ms;
	enum shunt_channel_path path;
	/* Streams and graphs wait by memory operations. */
	bool is_time_sliced, avoids_spinning;
	void *kernels[NR_CHANNEL_KERNELS];
	/* The kernels have what `is_early` of struct gpu_launch needs. */
	bool launches_early;
	/* Counts the calls that claim; any thread adds to it. */
	uint64_t nr_calls;
	struct pool pinned, on_gpu;
	/* On the GPU, and what was written there. */
	struct shunt_dev_hub *device, device_copy;
	struct shunt_dev_board *board;
	struct shunt_dev_record *records;
	uint64_t *failures;
	/* One for each rank, and then one that stands for the drivers. */
	struct member *members;
	struct mapped_rank *mapped;
	uint32_t nr_links;

	/* Held through each collective call, which alone uses these. */
	pthread_mutex_t collective_lock;
	struct shunt_worker *setup;
	struct shunt_job *job;
	struct card *cards;
	uint64_t nr_exchanges;
	void *setup_stream;
	struct shunt_segment *segments[SHUNT_DEV_SEGMENTS];
	/* Read by any thread: the counts of segments, by enum segment_trait. */
	uint32_t nr_segments[NR_SEGMENT_TRAITS];
	/* Likewise, as a hint: our part of each, if all mapped ranks write it directly. */
	struct {
		uintptr_t start, end;
	} direct_parts[SHUNT_DEV_SEGMENTS];

	/* Held while a node for a graph is captured. */
	pthread_mutex_t capture_lock;
	void *capture_stream;

	/* Guards these, and the `node` of a transfer that has been freed. */
	pthread_mutex_t places_lock;
	struct shunt_transfer **transfers;
	/* A bit for each place that is taken; no word before `first_free` has room. */
	uint64_t *places;
	uint32_t max_transfers, first_free, places_used, serial;
	struct list_head freed, channels;
	/* Read by any thread: transfers whose triggers hold up the GPU. */
	uint32_t nr_urgent;

	/* Guards the rest, and the runs of transfers. Take it by hub_lock(). */
	pthread_mutex_t lock;
	struct shunt_worker *worker;
	struct list_head running, connected;
	/* Transfers that have been freed, and that something still uses. */
	struct list_head lingering;
	uint64_t triggers_read, next_tick;
	unsigned int nr_lock_waiters;
	uint32_t next_scanned;
	struct host_link link;
	char *why_lost, *why_first_failed;
	int lost_error;
	bool is_closing, has_lost_gpu;

	/* These need no lock. */
	pthread_t proxy, courier;
	bool has_proxy, has_courier, is_stopping, proxy_is_wanted, proxy_dozes, courier_is_called;
	int wake_fd;
	sem_t courier_bell;
	void *courier_stream;
};

struct shunt_channel {
	struct shunt_hub *hub;
	/* For a driver's channel, the hub's size. */
	int rank;
	/* As on the wire. */
	uint64_t tag;
	/* Its place in the mailboxes, or -1. */
	int index;
	const struct shunt_channel_driver *driver;
	struct list_head node;
};

/* hub.c */

/* Fails if the hub is NULL or inherited. */
int hub_check(const struct shunt_hub *hub);
int hub_check_rank(const struct shunt_hub *hub, int rank);
/* Writes GPU memory, or with NULL zeroes it, and waits for that. For collective calls. */
int hub_write_gpu(struct shunt_hub *hub, void *to, const void *from, size_t length);

/* options.c */

int hub_read_options(struct shunt_hub *hub, const struct shunt_hub_attr *attr);
/* The proxy's CPU, for the rank's place among those on its host. */
int hub_choose_cpu(struct shunt_hub *hub, const struct shunt_hub_attr *attr, int local_rank);

/* exchange.c: collective calls' messages. The ranks make the same calls in the same order. */

int exchange_gather(struct shunt_hub *hub, const void *own, void *all, size_t length,
		    uint64_t deadline);
/* Gives every rank the first error of any. `error` is the caller's, with its text. */
int exchange_agree(struct shunt_hub *hub, int error, const char *what, uint64_t deadline);
/* Only `rank` makes the matching call. */
int exchange_swap(struct shunt_hub *hub, int rank, const void *ours, void *theirs, size_t length,
		  uint64_t deadline);

/* Offers GPU memory to `rank`, and maps what that offers. With NULL, `why_not` says why not. */
int exchange_map(struct shunt_hub *hub, int rank, void *ours, size_t length, const char *why_not,
		 uint64_t deadline, struct swapped_memory *swapped);
void exchange_unmap(struct swapped_memory *swapped);

/* members.c */

/* Swaps cards and mailboxes. `error` is what this rank has met so far. */
int members_meet(struct shunt_hub *hub, int error, uint64_t deadline);
/* Before the hub's workers go. */
void members_unmap(struct shunt_hub *hub);
void members_free(struct shunt_hub *hub);
bool member_is_local(const struct shunt_hub *hub, int rank);

/* The rest of this file's calls need the lock. */

/* The proxy's peer. NULL if the rank has failed, and for the drivers. */
struct shunt_peer *member_peer(struct shunt_hub *hub, int rank);
/* Ends all traffic with it, for the reason in the thread's error text. */
void member_fail(struct shunt_hub *hub, int rank, int error);
/* 0, or fails with the rank's error and its text. */
int member_report(struct shunt_hub *hub, int rank);
/* Notices the ranks that have gone. */
void members_check(struct shunt_hub *hub);

/* channel.c */

int channel_check(const struct shunt_channel *channel);
void channels_listen(struct shunt_hub *hub);
void channels_free(struct shunt_hub *hub);

/* segment.c */

/* For a hub that ends: this rank's share of shunt_segment_destroy(). */
void segment_free(struct shunt_segment *segment);
/* Whether mapped ranks write this memory themselves. A wrong answer costs only speed. */
bool segments_hold(const struct shunt_hub *hub, const void *address, size_t length);

/* proxy.c */

int proxy_start(struct shunt_hub *hub);
void proxy_stop(struct shunt_hub *hub);
/* The proxy lets go of the lock for whoever waits here. */
void hub_lock(struct shunt_hub *hub);
void hub_unlock(struct shunt_hub *hub);
/* Under the lock: does what the proxy has to do. Returns whether there was anything. */
bool proxy_work(struct shunt_hub *hub);
/* A trigger is about to come. */
void proxy_rouse(struct shunt_hub *hub);
/*
 * Does the proxy's work until `done`, which it calls under the lock, gives anything but
 * -EINPROGRESS, or until the deadline. Returns what `done` last gave.
 */
int hub_wait(struct shunt_hub *hub, int (*done)(void *arg), void *arg, uint64_t deadline);

/* triggers.c, under the lock */

bool triggers_read(struct shunt_hub *hub);

/* courier.c */

int courier_start(struct shunt_hub *hub);
void courier_stop(struct shunt_hub *hub);
/* Has a kernel look for work soon. It never blocks. */
void courier_call(struct shunt_hub *hub);

/* host_link.c, under the lock */

int host_link_open(struct shunt_hub *hub);
void host_link_close(struct shunt_hub *hub);
bool host_link_has_room(const struct shunt_hub *hub);
/* Asks the GPU for something. False if the link is full. */
bool host_link_ask(struct shunt_hub *hub, const struct shunt_dev_words *request);
/* Whether the GPU has finished with the first `count` cells that were posted. */
bool host_link_has_passed(const struct shunt_hub *hub, uint64_t count);
/* Carries puts between the link and the other proxies. */
bool host_link_work(struct shunt_hub *hub);
void host_link_tick(struct shunt_hub *hub, uint64_t now);
/* Whether all that the GPU has put has left. */
bool host_link_is_quiet(const struct shunt_hub *hub);

/* A link or a driver may time out, which must not pass for a transfer that is still pending. */
static inline int64_t final_outcome(int64_t outcome)
{
	return outcome == -ETIMEDOUT ? -ETIME : outcome;
}

#endif
