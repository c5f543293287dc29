/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The insides of libmpi-acx. Unless they say otherwise, its functions return MPI error classes. */
#ifndef MPIX_ACX_H
#define MPIX_ACX_H

#define MPIACX_WITHOUT_CUDA_HEADERS

#include <mpi-acx.h>
#include <pthread.h>
#include <shunt/cuda.h>
#include <stdbool.h>

#define USE_MPI_SETTING "SHUNT_MPIX_USE_MPI"

/* loader.c */

#define SHUNT_CALLS(X)         \
	X(last_error)          \
	X(context_create)      \
	X(context_destroy)     \
	X(hub_create)          \
	X(hub_destroy)         \
	X(hub_status)          \
	X(hub_abandon)         \
	X(channel_open)        \
	X(channel_close)       \
	X(channel_query)       \
	X(send_create)         \
	X(recv_create)         \
	X(transfer_destroy)    \
	X(transfer_on_awaited) \
	X(transfer_start)      \
	X(transfer_wait)       \
	X(transfer_for_kernel) \
	X(partition_ready)     \
	X(partition_arrived)   \
	X(enqueue_start)       \
	X(enqueue_wait)        \
	X(cuda_on_stream)      \
	X(cuda_in_graph)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name. */
#define SHUNT_POINTER(name) __typeof__(shunt_##name) *name;

extern struct shunt_calls {
	SHUNT_CALLS(SHUNT_POINTER)
} shunt;

int load_libshunt(void);

/* gpu.c. It opens the GPU that a new hub would take. */

int gpu_open(void);
void gpu_close(void);
int graph_create(struct CUgraph_st **graph);
void graph_destroy(struct CUgraph_st *graph);
int prequest_take(struct mpiacx_prequest **prequest);
/* Calls no CUDA. */
void prequest_give_back(struct mpiacx_prequest *prequest);

/* errors.c */

/* Names the thread's public call, for its errors. */
extern __thread const char *current_call;

void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define fail(class, ...) (report(__VA_ARGS__), (class))
int class_of_errno(int error);
/* For the result of a call into Shunt. */
int check_shunt(int error);
/* For the result of a transfer, which Shunt has just given this thread. */
const char *describe_result(int result);

/* runtime.c */

enum carrier {
	CARRIER_SHUNT,
	/* MPI carries all but partitioned requests. */
	CARRIER_MPI,
	/* Likewise, and the hub has only this rank. */
	CARRIER_MPI_LOCAL,
	CARRIER_INVALID
};

extern struct runtime {
	struct shunt_context *context;
	struct shunt_hub *hub;
	enum carrier carrier;
	/* Our own duplicate of MPI_COMM_WORLD, except with CARRIER_MPI_LOCAL. */
	MPI_Comm world;
	int rank, max_tag;
	/* SHUNT_CHANNEL_TIMEOUT, or 0 for never. */
	long timeout_s;
} runtime;

enum carrier carrier_from_setting(void);
/* Opens a public call. */
int enter(const char *call);

/* communicators.c */

/* What we attach to a communicator. It lasts until that and all requests on it are gone. */
struct communicator {
	/* The same in all its members, and in no other communicator; 0 if unknown. */
	uint64_t identity;
	uint64_t duplicates;
	unsigned int references;
	bool is_freed;
	/* Those that sends and receives can name. */
	int nr_peers;
	/* A search tree of struct series, which routes.c locks. */
	void *series;
};

/* Set while this thread makes a communicator that must not count as a duplicate. */
extern __thread bool copies_are_off;

uint64_t hash_pair(uint64_t first, uint64_t second);
/* The record of `comm`, with a reference; NULL if memory has run out. */
struct communicator *communicator_get(MPI_Comm comm);
void communicator_put(struct communicator *communicator);
/* All members call it, on a new communicator. It lies within `parent`, unless that is null. */
void communicator_identify(MPI_Comm comm, MPI_Comm parent);
/* MPI_UNDEFINED if the peer is not in MPI_COMM_WORLD. */
int world_rank_of(MPI_Comm comm, int peer);

/* datatypes.c */

struct layout {
	/* `block` bytes at `offset`, repeated by each of the strides in turn. */
	int64_t offset;
	uint64_t block;
	int depth;
	struct shunt_stride strides[SHUNT_MAX_STRIDES];
	/* What it is made of, if that is one type with no padding; else MPI_PACKED. */
	MPI_Datatype element;
};

int layout_of(MPI_Datatype datatype, MPI_Count count, struct layout *layout);
uint64_t layout_bytes(const struct layout *layout);

/* requests.c */

/* One side of a message, as the program gave it. */
struct message {
	void *buffer;
	MPI_Count count;
	MPI_Datatype datatype;
	int peer, tag;
	MPI_Comm comm;
	bool is_send;
	/* 0 unless it is partitioned. `count` is then that of one partition. */
	int partitions;
};

/* What an MPIX_Request points to. Its transfer, if it has one, frees it. */
struct request {
	uint64_t magic;
	struct message message;
	struct communicator *communicator;
	/* NULL for MPI_PROC_NULL. */
	struct shunt_transfer *transfer;
	/* Its peer in the hub, or MPI_UNDEFINED if MPI carries it. */
	int hub_rank;
	uint64_t bytes;
	/* The envelope of its last message. */
	int source, tag;
	/* Where enqueued waits report, or MPI_STATUS_IGNORE. */
	MPI_Status *status;

	/* If partitioned: started by the host and not yet waited for; ever given to a queue. */
	bool is_active, is_enqueued;
	struct mpiacx_prequest *prequest;

	/* While MPI carries it. */
	MPI_Datatype element;
	int elements;
	MPI_Request carried;
};

/* Opens a public call that makes a request. */
int request_begin(const char *call, MPIX_Request *handle);
int request_create(const struct message *message, MPIX_Request *handle);
void request_free(MPIX_Request *handle);
/* Opens a public call on an array of handles. Null ones pass, unless they must be partitioned. */
int requests_check(const char *call, int count, const MPIX_Request *handles,
		   bool must_be_partitioned);
/* Takes a handle or the address of one: MPI-ACX's header and its manual differ, and both compile.
 */
MPIX_Request handle_behind(void *either);
/* Lists the transfers of checked handles. The caller frees the list. */
int transfers_of(int count, const MPIX_Request *handles, struct shunt_transfer ***list,
		 size_t *length);
/* With no request, or none with a transfer, it fills in an empty status. */
void status_fill(MPI_Status *status, const struct request *request,
		 const struct shunt_transfer_status *end);
/* For the result of its transfer. */
int request_check_end(const struct request *request, int result);

/* Either way of ignoring statuses, or NULL, gives MPI_STATUS_IGNORE. */
MPI_Status *status_at(MPI_Status *statuses, int index);

/* A partitioned request that is known to have no run pending. */
static inline bool request_is_idle(const struct request *request)
{
	return request->message.partitions && !request->is_active && !request->is_enqueued;
}

/* routes.c */

/* Gives `request` its transfer, on the channel that its envelope leads to. */
int route_transfer(struct request *request, void *buffer, size_t length,
		   const struct shunt_transfer_attr *attr);
void routes_forget(void);

/* mpi_driver.c */

extern const struct shunt_channel_driver mpi_driver;

/* watcher.c */

void watcher_start(void);
/* Every rank calls this. */
void watcher_stop(void);
void watcher_note_use(int rank, uint64_t channel_tag, const struct message *message);

#endif
