/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of NCCL's network plug-in.
 *
 * NCCL opens a one-way connection for each channel to each rank, and may have thousands. They share
 * a few workers, the lanes, and a tag tells them apart. NCCL's own threads drive a lane, except
 * while long messages have to be copied: one thread is too slow for that, so each lane's takes
 * over.
 *
 * net.lock comes before a lane's lock.
 */
#ifndef NCCL_NET_H
#define NCCL_NET_H

#include <errno.h>
#include <pthread.h>
#include <shunt/am.h>
#include <shunt/devices.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "interface.h"

#define MAX_LANES 16
#define MAX_MESSAGE_BYTES ((size_t)1 << 30)
/* How long a close waits for a peer whose threads do not run. */
#define PATIENCE_MS 2000

enum role {
	SENDER,
	RECEIVER,
	LISTENER,
};

/* A NIC group. */
struct device {
	char *name;
	/* NULL if it has none. */
	const char *pci_path;
	/* 0 if unknown, which NCCL takes for 10 Gb/s. */
	int speed_mbps;
	/* Its NICs reach GPU memory, and its context has nothing that would need a CUDA copy. */
	bool is_direct;
	struct shunt_context *context;
	/* In that context; empty for the default. */
	char nic_group[12];
	unsigned int nr_lanes, next_lane;
	/* For senders and for receivers. They are made on first use, and go with the last user. */
	struct lane *lanes[2][MAX_LANES];
	unsigned int nr_users;
};

struct net {
	/* Guards the rest, the devices, and the sessions. */
	pthread_mutex_t lock;
	unsigned int nr_sessions;
	struct shunt_device_list *list;
	struct shunt_context *for_host, *for_gpus;
	struct device *devices;
	int nr_devices;
	/* Whether lanes' threads take long messages over. */
	bool threads_copy;
	LIST_HEAD(, pin) pins;
};

extern struct net net;

/* What one communicator has open. */
struct session {
	LIST_HEAD(, connection) connecting, open;
};

struct lane {
	struct device *device;
	/* Guards the worker, these lists, and what is on them. */
	pthread_mutex_t lock;
	struct shunt_worker *worker;
	struct shunt_address address;
	TAILQ_HEAD(, connection) connections;
	LIST_HEAD(, contact) contacts;
	/* Posted to the worker, oldest first. */
	TAILQ_HEAD(, transfer) pending;
	uint32_t last_id;
	uint64_t turn, nr_sends;
	/* Its thread sleeps on the worker's descriptor, and must hear of any other's call. */
	bool is_armed;

	/* A stack of transfers that have yet to be posted. */
	_Atomic(struct transfer *) submitted;
	/* Counts the times that NCCL's threads have held the lock. */
	atomic_uint calls;
	atomic_uint nr_waiting;
	atomic_bool wants_help, is_helping, is_stopping;
	pthread_t thread;
	int kick_fd;
};

/* A remote lane. It is kept for as long as it lives, since it may be opening another connection. */
struct contact {
	LIST_ENTRY(contact) in_lane;
	/* NULL once we have given up on it. */
	struct shunt_peer *peer;
	unsigned int nr_connections;
};

enum transfer_state {
	TRANSFER_FREE,
	TRANSFER_BUSY,
	TRANSFER_DONE,
};

/* While it is busy it belongs to whoever holds the lane's lock, and otherwise to NCCL. */
struct transfer {
	_Atomic enum transfer_state state;
	struct connection *connection;
	struct transfer *next_submitted;
	TAILQ_ENTRY(transfer) in_lane;
	/* Its place among the connection's messages. */
	uint64_t number;
	void *buffer;
	/* The buffer's, and in the end the message's. */
	size_t length;
	const struct region *region;
	struct shunt_request *request;
	int result;
	/* From malloc(), if it has failed. */
	char *why;
};

/* The last bytes of a handle; the rest is the address of the listener's lane. */
struct handle_tail {
	uint32_t listener;
	uint8_t lane;
	uint8_t is_direct;
	uint16_t version;
};

/* A sender, a receiver or a listener. */
struct connection {
	enum role role;
	struct lane *lane;
	TAILQ_ENTRY(connection) in_lane;
	/* A receiver has no session, but a listener, until it is accepted. */
	struct session *session;
	LIST_ENTRY(connection) in_session;
	struct connection *listener;
	struct contact *contact;
	/* Given by a listener's or sender's lane, and never 0. A receiver has its sender's. */
	uint32_t id;
	/* What a sender connects to. */
	struct shunt_address handle;
	bool is_open;
	/* The other end has closed, after so many messages. */
	bool is_hung_up;
	uint64_t last_count;
	/* The number of the first transfer that has failed, or UINT64_MAX. */
	uint64_t first_failed;
	/* A CPU copies its messages. */
	bool is_copied;
	bool may_reach_gpu, was_warned_of_staging;
	/* The lane's last turn in which its oldest transfer was still pending. */
	uint64_t stalled_in_turn;
	LIST_HEAD(, region) regions;
	/* Only the thread that sends or receives uses this count. */
	uint64_t nr_submitted;
	struct transfer transfers[NCCL_MAX_REQUESTS];
};

#define TAG_ID_MASK (UINT64_MAX << 32)

/* With its number in the tag, a message cannot take the place of one that was cancelled. */
static inline uint64_t tag_of(uint32_t id, uint64_t number)
{
	return (uint64_t)id << 32 | (uint32_t)number;
}

/* What one call to register memory gives. */
struct region {
	LIST_ENTRY(region) in_connection;
	/* NULL for host memory that could not be registered. */
	struct pin *pin;
	bool is_on_gpu;
};

/* log.c */

void log_use(nccl_logger *logger);
void log_at(enum nccl_level level, const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
/* For a negative errno. */
nccl_result result_of(int error);

#define inform(...) log_at(NCCL_LEVEL_INFO, __FILE__, __LINE__, __VA_ARGS__)
#define warn(...) log_at(NCCL_LEVEL_WARN, __FILE__, __LINE__, __VA_ARGS__)
#define fail(error, ...) (warn(__VA_ARGS__), result_of(error))

/* devices.c. The first two are called under net.lock. */

nccl_result devices_open(void);
void devices_close(void);
nccl_result devices_count(int *count);
nccl_result device_find(int index, struct device **device);
nccl_result device_describe(int index, struct nccl_properties_v10 *properties);
/* Whether a CPU copies what goes through the Shunt device of this name. */
bool device_is_software(const char *name);

/* lane.c */

nccl_result lane_create(struct device *device, struct lane **created);
void lane_destroy(struct lane *lane);
void lane_enter(struct lane *lane);
/* Fails if another thread drives the lane, which then sees to what has been submitted. */
bool lane_try_enter(struct lane *lane);
void lane_leave(struct lane *lane);
/* Has the lane's thread drive it, until nobody has asked for a while. */
void lane_ask_for_help(struct lane *lane);

/* connection.c */

int connections_listen_for_peers(struct lane *lane);
nccl_result connection_listen(struct session *session, int device, void *handle, void **created);
nccl_result connection_connect(struct session *session, int device, void *handle, void **connected);
nccl_result connection_accept(void *accepting, void **accepted, void **offload);
nccl_result connection_close(void *closed);

/* memory.c */

nccl_result region_create(void *owner, void *address, size_t length, int kind, void **created);
nccl_result region_destroy(void *owner, void *destroyed);

/* transfer.c */

nccl_result transfer_send(void *sender, void *buffer, size_t length, int tag, void *region,
			  void *profile, void **request);
nccl_result transfer_receive(void *receiver, int count, void **buffers, size_t *lengths, int *tags,
			     void **regions, void **profiles, void **request);
nccl_result transfer_flush(void *receiver, int count, void **buffers, int *lengths, void **regions,
			   void **request);
nccl_result transfer_test(void *request, int *is_done, int *lengths);

/* The rest are called under the lane's lock. */

/* Posts, makes progress and collects, and returns whether there was work. */
bool transfers_drive(struct lane *lane);
/* Cancels those that the other end, which has closed, will never match. */
void transfers_cancel_orphans(struct connection *connection);
/* Ends those in `region`, or with NULL all. Afterwards their buffers are not touched. */
void transfers_abandon(struct connection *connection, const struct region *region);

#endif
