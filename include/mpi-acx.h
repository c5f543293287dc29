/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The MPI-ACX interface, over Shunt's channels: MPI messages that CUDA streams, graphs and kernels
 * start and wait for. Link with -lmpi-acx.
 *
 * Calls return MPI_SUCCESS, or print the cause and return an MPI error class. They are thread-safe,
 * but one thread at a time uses a request.
 */
#ifndef MPI_ACX_H
#define MPI_ACX_H

#include <mpi.h>
#include <shunt/abi/channel.h>
#include <stddef.h>

/* Programs count on getting these from here. Nothing below needs them. */
#ifndef MPIACX_WITHOUT_CUDA_HEADERS
#if __has_include(<cuda_runtime.h>)
#include <cuda.h>
#include <cuda_runtime.h>
#endif
#endif

#ifdef __CUDACC__
#include <shunt/device.cuh>
#endif

/* From version 4.1, MPICH has other calls by these names. */
#ifdef MPICH
#define MPIX_Isend_enqueue mpiacx_isend_enqueue
#define MPIX_Irecv_enqueue mpiacx_irecv_enqueue
#define MPIX_Wait_enqueue mpiacx_wait_enqueue
#define MPIX_Waitall_enqueue mpiacx_waitall_enqueue
#endif

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef void *MPIX_Request;
/* What kernels know a partitioned request by. */
typedef void *MPIX_Prequest;

#define MPIX_REQUEST_NULL NULL
#define MPIX_PREQUEST_NULL NULL

/* Values of `qtype`. */
enum {
	/* `queue` points to a cudaStream_t, which may be under capture. */
	MPIX_QUEUE_CUDA_STREAM,
	/* `queue` points to a cudaGraph_t, which is set to a new graph for the caller to destroy.
	 */
	MPIX_QUEUE_CUDA_GRAPH
};

/*
 * Starts or ends MPI-ACX. Every rank calls these: the first after cudaSetDevice(), with MPI at
 * MPI_THREAD_MULTIPLE.
 */
int MPIX_Init(void);
int MPIX_Finalize(void);

/* Starts a send or a receive when a stream or graph gets there. */
int MPIX_Isend_enqueue(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
		       MPI_Comm comm, MPIX_Request *request, int qtype, void *queue);
int MPIX_Irecv_enqueue(void *buf, int count, MPI_Datatype datatype, int source, int tag,
		       MPI_Comm comm, MPIX_Request *request, int qtype, void *queue);

/*
 * Waits for requests, in a queue or on the host. They become MPIX_REQUEST_NULL, except partitioned
 * ones. An enqueued wait fills in the statuses each time the queue passes it, so those must last as
 * long.
 */
int MPIX_Wait_enqueue(MPIX_Request *request, MPI_Status *status, int qtype, void *queue);
int MPIX_Waitall_enqueue(int count, MPIX_Request *requests, MPI_Status *statuses, int qtype,
			 void *queue);
int MPIX_Wait(MPIX_Request *request, MPI_Status *status);
int MPIX_Waitall(int count, MPIX_Request *requests, MPI_Status *statuses);

/*
 * Frees a request. What has been started or enqueued still happens, but only a wait makes a receive
 * whole.
 */
int MPIX_Request_free(MPIX_Request *request);

/*
 * Makes a partitioned request. `count` elements are one partition. Sends meet receives in the order
 * of these calls.
 */
int MPIX_Psend_init(const void *buf, int partitions, MPI_Count count, MPI_Datatype datatype,
		    int dest, int tag, MPI_Comm comm, MPI_Info info, MPIX_Request *request);
int MPIX_Precv_init(void *buf, int partitions, MPI_Count count, MPI_Datatype datatype, int source,
		    int tag, MPI_Comm comm, MPI_Info info, MPIX_Request *request);

/* Starts partitioned requests now. */
int MPIX_Start(MPIX_Request *request);
int MPIX_Startall(int count, MPIX_Request *requests);

/* Makes or frees what kernels know a partitioned request by. */
int MPIX_Prequest_create(MPIX_Request request, MPIX_Prequest *prequest);
int MPIX_Prequest_free(MPIX_Prequest *prequest);

/* Starts partitioned requests when a queue gets there. This goes beyond MPI-ACX. */
int MPIX_Start_enqueue(MPIX_Request *request, int qtype, void *queue);
int MPIX_Startall_enqueue(int count, MPIX_Request *requests, int qtype, void *queue);

/*
 * Returns the hub, for <shunt/channel.h>. Channel tags below 2^61 are the program's. This goes
 * beyond MPI-ACX.
 */
struct shunt_hub *mpiacx_hub(void);

/* These three are only for the two functions that follow them. */
struct mpiacx_prequest {
	struct shunt_kernel_transfer transfer;
	/* Its peer is MPI_PROC_NULL, or it has been freed. */
	int is_void;
};
int mpiacx_pready(int partition, void *request);
int mpiacx_parrived(void *request, int partition, int *flag);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__
#define MPIACX_INLINE __host__ __device__ inline
#else
#define MPIACX_INLINE static inline
#endif

/*
 * Lets a partition go. For `request`, the host passes the address of an MPIX_Request, and a kernel
 * an MPIX_Prequest.
 */
MPIACX_INLINE int MPIX_Pready(int partition, void *request)
{
#ifdef __CUDA_ARCH__
	const struct mpiacx_prequest *prequest = (const struct mpiacx_prequest *)request;

	if (!prequest->is_void &&
	    shunt_kernel_partition_ready(SHUNT_SCOPE_THREAD, &prequest->transfer, partition))
		return MPI_ERR_OTHER;
	return MPI_SUCCESS;
#else
	return mpiacx_pready(partition, request);
#endif
}

/*
 * Tests whether a partition has arrived. `request` is as for MPIX_Pready(). A failure sets `*flag`
 * too, so that a loop that polls it ends.
 */
MPIACX_INLINE int MPIX_Parrived(void *request, int partition, int *flag)
{
#ifdef __CUDA_ARCH__
	const struct mpiacx_prequest *prequest = (const struct mpiacx_prequest *)request;
	int result = 1;

	if (!prequest->is_void)
		result = shunt_kernel_partition_arrived(SHUNT_SCOPE_THREAD, &prequest->transfer,
							partition);
	*flag = result != 0;
	return result < 0 ? MPI_ERR_OTHER : MPI_SUCCESS;
#else
	return mpiacx_parrived(request, partition, flag);
#endif
}

#endif
