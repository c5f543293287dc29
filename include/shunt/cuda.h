/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * CUDA's streams, events and graphs: ordering operations behind them, and channels' queues.
 *
 * Without the first two calls, a buffer must be ready when its operation is posted. Either way, any
 * kernel launched after a receive has completed sees its data.
 */
#ifndef SHUNT_CUDA_H
#define SHUNT_CUDA_H

#include <shunt/channel.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What cudaStream_t and CUstream point to, and so on. */
struct CUstream_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphNode_st;

/*
 * Orders operations behind a CUDA stream. An operation posted with `attr` touches its buffer only
 * after the work that `stream` holds at the time of posting. Posting does not block. NULL is the
 * legacy default stream.
 */
SHUNT_API void shunt_cuda_after_stream(struct shunt_op_attr *attr, struct CUstream_st *stream);

/*
 * Orders operations behind a CUDA event. One posted with `attr` touches its buffer only after what
 * `event` has recorded by the time of posting. The event may then be reused.
 */
SHUNT_API void shunt_cuda_after_event(struct shunt_op_attr *attr, struct CUevent_st *event);

/* Makes `queue` stand for a stream of the hub's GPU, which may be under capture. */
SHUNT_API void shunt_cuda_on_stream(struct shunt_queue *queue, struct CUstream_st *stream);

/*
 * Makes `queue` stand for a place in a graph. Each call on it adds one node, `queue->node`. The
 * first depends on the nodes in `after`, which must last until then.
 */
SHUNT_API void shunt_cuda_in_graph(struct shunt_queue *queue, struct CUgraph_st *graph,
				   struct CUgraphNode_st *const *after, size_t nr_after);

#ifdef __cplusplus
}
#endif

#endif
