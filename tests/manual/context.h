/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the fragments in the docs take for granted. */
#include <err.h>
#include <errno.h>
#include <shunt/am.h>
#include <shunt/batch.h>
#include <shunt/cuda.h>
#include <shunt/ports1.h>
#include <shunt/topo.h>
#include <shunt/verbs.h>
#include <stdio.h>
#include <sys/epoll.h>

enum {
	BYTES,
	DONE,
	FAILED,
	NR_PAGES,
	PAGE_BYTES,
	PHASE_SOLVE,
	STORE
};

extern struct shunt_context *context;
extern struct shunt_worker *worker;
extern struct shunt_address mine, theirs;
extern struct shunt_peer *peer;
extern struct shunt_request *request, *sending, *receiving;
extern struct shunt_status status;
extern struct shunt_job *job;
extern struct shunt_window *window;
extern struct shunt_remote *remote;
extern struct shunt_key key;
extern struct shunt_cq *cq;
extern struct shunt_wc wc[16];
extern struct epoll_event event;

extern void *buffer, *cache, *copy, *data, *memory, *pages;
extern char *pool;
extern uint32_t *our_block_table, *their_block_table;
extern uint64_t page;
extern size_t cache_bytes, data_length, nr_pages, pool_bytes;
extern int count, epoll, iteration, result;

void handle(struct shunt_wc *completions, int nr_completions);

#ifdef __CUDACC__
#include <shunt/device.cuh>

/* Both the host and kernels name these. */
#define SHARED static __managed__
/* The math library has a function of this name. */
#define round round_number

extern struct shunt_hub *hub;
extern struct shunt_channel *channel;
extern struct shunt_transfer *halo[2];
extern struct shunt_queue queue;
extern cudaStream_t stream;
extern int blocks, gpu, neighbour, steps, threads;
SHARED int left, right;
SHARED uint64_t round, signal_offset;

__global__ void edges(void *to);
__global__ void interior(void);
__global__ void produce(void *to);
__global__ void consume(const void *from);
static __device__ void compute(void *to)
{
}
#else
#define SHARED extern

extern struct shunt_signal signal;
#endif

SHARED void *in, *out;
SHARED size_t length, offset;
extern uint64_t tag;
extern int next;

#ifdef WITH_MPI
#include <mpi-acx.h>

extern MPI_Comm comm;
extern MPIX_Request requests[2];
extern char **argv;
extern int argc, last, level, n;
#endif
