/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Ordering transfers behind CUDA work.
 *
 * Without these, a buffer must be ready when its operation is posted. Either way, any kernel
 * launched after a receive has completed sees its data.
 */
#ifndef SHUNT_CUDA_H
#define SHUNT_CUDA_H

#include <shunt/shunt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What cudaStream_t and CUstream, and cudaEvent_t and CUevent, point to. */
struct CUstream_st;
struct CUevent_st;

/*
 * An operation posted with `attr` touches its buffer only after the work that `stream` holds at
 * the time of posting. Posting does not block. NULL is the legacy default stream.
 */
SHUNT_API void shunt_cuda_after_stream(struct shunt_op_attr *attr, struct CUstream_st *stream);

/* Likewise for what `event` has recorded by the time of posting. It may then be reused. */
SHUNT_API void shunt_cuda_after_event(struct shunt_op_attr *attr, struct CUevent_st *event);

#ifdef __cplusplus
}
#endif

#endif
