/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Channels: messages that a GPU's streams, graphs and kernels start and wait for, with no
 * synchronisation with the CPU.
 *
 * A hub joins one GPU of each rank. A channel is an ordered stream of messages between two ranks.
 * A transfer is a send or a receive on a channel; each start of it moves one message. All calls are
 * thread-safe, and all but the collective ones leave a stream capture whole. One thread at a time
 * uses a transfer.
 */
#ifndef SHUNT_CHANNEL_H
#define SHUNT_CHANNEL_H

#include <shunt/abi/channel.h>
#include <shunt/job.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_hub;
struct shunt_channel;
struct shunt_transfer;
struct shunt_segment;

/* Hubs */

enum shunt_channel_path {
	/* Mapped where that is possible, unless the ranks take turns on a GPU. */
	SHUNT_CHANNEL_PATH_AUTO,
	/* From GPU to GPU, with no CPU on the way. */
	SHUNT_CHANNEL_PATH_MAPPED,
	/* The GPU triggers a thread, which sends over any plug-in. */
	SHUNT_CHANNEL_PATH_PROXY,
};

/* `gpu` is set. By default the hub takes the thread's current CUDA context, or else GPU 0. */
#define SHUNT_HUB_GPU (1u << 0)
/* `proxy_cpu` is set (SHUNT_PROXY_CPU). By default the proxy runs where the caller may. */
#define SHUNT_HUB_PROXY_CPU (1u << 1)
/* Wait in kernels, even on a GPU that is time-sliced, and never by stream memory operations. */
#define SHUNT_HUB_NO_MEMOPS (1u << 2)

/* The default for `timeout_ms`. */
#define SHUNT_HUB_TIMEOUT_MS 600000

struct shunt_hub_attr {
	uint32_t size;
	uint32_t flags;
	/* How the ranks find each other, as for shunt_job_join(). */
	const struct shunt_job_attr *job;
	int32_t gpu;
	int32_t proxy_cpu;
	/* enum shunt_channel_path (SHUNT_CHANNEL_PATH) */
	uint32_t path;
	/* The longest that the GPU waits, or SHUNT_FOREVER (SHUNT_CHANNEL_TIMEOUT). */
	int32_t timeout_ms;
	/* The transfers that can exist at once; by default 32,768. */
	uint32_t max_transfers;
	uint32_t reserved;
};

/*
 * Creates a hub on a GPU of each rank. Every rank calls this. It loads Shunt's kernels, maps the
 * GPUs of the ranks on this host, and starts the proxy. It may wait for the work that the GPU
 * already has.
 */
SHUNT_API int shunt_hub_create(struct shunt_context *context, const struct shunt_hub_attr *attr,
			       int timeout_ms, struct shunt_hub **hub);

/*
 * Destroys a hub. Every rank calls this, before it destroys the context. It waits up to the timeout
 * for started transfers and for the other ranks, then releases what still waits with -ECANCELED,
 * and waits for the GPU. It frees the hub, its channels, transfers and segments, whatever the
 * result.
 */
SHUNT_API int shunt_hub_destroy(struct shunt_hub *hub, int timeout_ms);

/* Returns the caller's rank in a hub, from 0, or the number of ranks. */
SHUNT_API int shunt_hub_rank(const struct shunt_hub *hub);
SHUNT_API int shunt_hub_size(const struct shunt_hub *hub);

#define SHUNT_ANY_RANK (-1)

/*
 * Tells whether traffic with a rank has ended. It returns 0, or why it has: the rank died, or a
 * wait for it passed the hub's `timeout_ms`, which gives -ETIME. With SHUNT_ANY_RANK, the first
 * such failure, or else that of a transfer that was freed unasked.
 */
SHUNT_API int shunt_hub_status(struct shunt_hub *hub, int rank);

/*
 * Ends all traffic with `rank` for good, as a timeout does: what waits for it is released with
 * -ECONNABORTED, and both ranks' errors then give `why`.
 */
SHUNT_API int shunt_hub_abandon(struct shunt_hub *hub, int rank, const char *why);

/* Channels */

#define SHUNT_CHANNEL_TAG_MAX ((1ull << 62) - 1)

/* For partitioned transfers. It never meets a plain channel with the same tag. */
#define SHUNT_CHANNEL_PARTITIONED (1u << 0)

struct shunt_transfer_status {
	/* 0, -EMSGSIZE for a receive that was too short, or as shunt_hub_status(). */
	int32_t result;
	uint32_t reserved;
	/* The bytes that were sent or received. */
	uint64_t length;
	uint64_t reserved2[2];
};

/*
 * Carries a channel's messages in place of Shunt. These run one at a time, mostly on the proxy's
 * thread, and must neither block nor call CUDA or the hub. `user` is the transfer's.
 */
struct shunt_channel_driver {
	uint32_t size;
	uint32_t reserved;
	/* `data` is packed host memory. Returns 0 or a negative errno. */
	int (*start)(void *user, void *data, size_t length);
	/* -EINPROGRESS, or the result. A receive sets `*length`, which comes in as the buffer's. */
	int (*test)(void *user, size_t *length);
	/* In place of further tests. On return, `data` is not touched again. */
	void (*cancel)(void *user);
};

struct shunt_channel_attr {
	uint32_t size;
	uint32_t flags;
	/* For a plain channel. It must outlive the hub; the rank and the tag are then unused. */
	const struct shunt_channel_driver *driver;
};

/*
 * Opens the channel that has this tag at both ends. Its messages, in each direction, meet receives
 * in the order in which both were started. This never waits for the other rank's program, which
 * may open its end at any time; the first use of a tag may ask that rank's proxy.
 */
SHUNT_API int shunt_channel_open(struct shunt_hub *hub, int rank, uint64_t tag,
				 const struct shunt_channel_attr *attr,
				 struct shunt_channel **channel);

/*
 * Frees a channel's handle. Its transfers stay valid, and its messages wait for the next to be
 * opened.
 */
SHUNT_API void shunt_channel_close(struct shunt_channel *channel);

struct shunt_channel_info {
	uint32_t size;
	/* SHUNT_CHANNEL_PATH_MAPPED or SHUNT_CHANNEL_PATH_PROXY, and why. */
	uint32_t path;
	/* The plug-in that the proxies use; empty until they have connected. */
	char plugin[SHUNT_NAME_MAX];
	char why[256];
	/*
	 * Names a receive with this rank and tag that has started and has yet to end, or is 0.
	 * Two queries give the same name only if it has been pending all the time in between.
	 */
	uint64_t pending_receive;
};

/* Tells which path a channel takes, and why. */
SHUNT_API int shunt_channel_query(struct shunt_channel *channel, struct shunt_channel_info *info);

/* Transfers */

struct shunt_transfer_attr {
	uint32_t size;
	/* On a partitioned channel: the number of equal parts. Only the totals must agree. */
	uint32_t partitions;
	/* The buffer is `length` bytes, repeated by each of these in turn up to a count of 0. */
	struct shunt_stride strides[SHUNT_MAX_STRIDES];
	/* Runs as a driver's functions do, once it is freed and nothing uses it any more. */
	void (*on_free)(void *user);
	void *user;
};

/*
 * Makes a transfer, and does not start it. The buffer is device, managed, pinned or pageable
 * memory. With NULL, kernels name it, and `length` is the most that they may.
 */
SHUNT_API int shunt_send_create(struct shunt_channel *channel, const void *buffer, size_t length,
				const struct shunt_transfer_attr *attr,
				struct shunt_transfer **transfer);
SHUNT_API int shunt_recv_create(struct shunt_channel *channel, void *buffer, size_t length,
				const struct shunt_transfer_attr *attr,
				struct shunt_transfer **transfer);

/*
 * Frees a transfer. This may be called at once: the transfer lasts until its enqueued starts and
 * waits have run, and the graphs that hold it are destroyed. Only the program's own kernels must
 * have finished with it. A receive that nothing waits for takes its message, but may never write it
 * to GPU memory.
 */
SHUNT_API void shunt_transfer_destroy(struct shunt_transfer *transfer);

/* A stream, or a place in a graph. Set it through <shunt/cuda.h>. */
struct shunt_queue {
	void *stream;
	void *graph;
	/* The node that the last call added. The next call's depends on it. */
	void *node;
	const void *after;
	size_t nr_after;
	uint64_t reserved[3];
};

/*
 * Starts transfers of one hub, in order, when the queue gets there. That holds up neither the
 * caller nor the queue, unless one's previous run has yet to end.
 */
SHUNT_API int shunt_enqueue_start(struct shunt_queue *queue,
				  struct shunt_transfer *const *transfers, size_t count);

/*
 * Holds up the queue until the transfers have ended, wherever they were started: their buffers are
 * then the program's again. A failure releases it too. The wait covers every start that has been
 * enqueued on a stream or has run. If graphs start it, or only kernels do, it also covers one more
 * than the last wait did.
 */
SHUNT_API int shunt_enqueue_wait(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
				 size_t count);

/* Enqueues a start and a wait, in one step, which is quicker. */
SHUNT_API int shunt_enqueue_run(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
				size_t count);

/*
 * Makes a transfer and starts it. If `transfer` is NULL, also waits for it and frees it, and
 * shunt_hub_status() tells of a failure.
 */
SHUNT_API int shunt_enqueue_send(struct shunt_queue *queue, struct shunt_channel *channel,
				 const void *buffer, size_t length,
				 struct shunt_transfer **transfer);
SHUNT_API int shunt_enqueue_recv(struct shunt_queue *queue, struct shunt_channel *channel,
				 void *buffer, size_t length, struct shunt_transfer **transfer);

/* Starts transfers now. Gives -EBUSY, and starts none, if one's previous run has yet to end. */
SHUNT_API int shunt_transfer_start(struct shunt_transfer *const *transfers, size_t count);

/*
 * Waits for a transfer on the calling thread. It covers the runs that shunt_enqueue_wait() would.
 * Returns the transfer's result, or -ETIMEDOUT if it is still pending after the timeout, which
 * may be 0. `status` may be NULL.
 */
SHUNT_API int shunt_transfer_wait(struct shunt_transfer *transfer, int timeout_ms,
				  struct shunt_transfer_status *status);

/*
 * Tells how a transfer's last run ended, or gives -EINPROGRESS. Use it once the stream that waited
 * has been synchronised with.
 */
SHUNT_API int shunt_transfer_result(struct shunt_transfer *transfer,
				    struct shunt_transfer_status *status);

typedef void (*shunt_transfer_fn)(void *user, const struct shunt_transfer_status *status);

/*
 * Has a function run before each wait releases its queue. That holds for waits enqueued from now
 * on. The proxy runs `fn` as it does a driver's functions, which costs each wait a trip to the CPU.
 */
SHUNT_API int shunt_transfer_on_awaited(struct shunt_transfer *transfer, shunt_transfer_fn fn);

/* Lets `count` partitions of a started send go. Each is marked once in a run. */
SHUNT_API int shunt_partition_ready(struct shunt_transfer *transfer, uint32_t first,
				    uint32_t count);

/*
 * Tests a partition of a started receive. Returns 1 if it is whole in its buffer, and 0 if not yet.
 */
SHUNT_API int shunt_partition_arrived(struct shunt_transfer *transfer, uint32_t partition);

/* Fills in what a kernel passes to <shunt/device.cuh>. Copy it as bytes, as in a parameter. */
SHUNT_API int shunt_transfer_for_kernel(struct shunt_transfer *transfer,
					struct shunt_kernel_transfer *handle);

/* Segments */

/*
 * Binds memory of all ranks together. Every rank calls this, with device or pinned memory of its
 * own, or none. Mapped ranks then write receive buffers within it in one copy, and kernels can put
 * into it.
 */
SHUNT_API int shunt_segment_create(struct shunt_hub *hub, void *address, size_t length,
				   int timeout_ms, struct shunt_segment **segment);

/*
 * Destroys a segment. Every rank calls this, once nothing uses it. It may wait for the GPU, and
 * frees the segment whatever the result.
 */
SHUNT_API int shunt_segment_destroy(struct shunt_segment *segment, int timeout_ms);

/* Fills in what a kernel knows a segment by. Copy it as bytes, as in a parameter. */
SHUNT_API int shunt_segment_for_kernel(struct shunt_segment *segment,
				       struct shunt_kernel_segment *handle);

#ifdef __cplusplus
}
#endif

#endif
