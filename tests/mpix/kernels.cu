// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Partitions that kernels mark and test, on a real GPU. It is built as a program for MPI-ACX is:
 * with that header alone for CUDA, as relocatable device code, and with -lmpi before -lmpi-acx.
 */
#include <mpi-acx.h>
#include <stdio.h>
#include <unistd.h>

#define PARTS 64
#define PART_INTS 256
#define INTS (PARTS * PART_INTS)
#define ROUNDS 5
#define LIMIT_S 30

static int rank, ranks;
static const char *stage = "starting";

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call)
{
	if (!result)
		return;
	fprintf(stderr, "rank %d, %s: %s gave %d\n", rank, stage, call, result);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* The round, and a count of failures. */
struct tally {
	int round, wrong;
};

__device__ static int value_of(int sender, int round, int index)
{
	return (sender * ROUNDS + round) * INTS + index;
}

__global__ static void produce(int *out, MPIX_Prequest send, int sender, tally *counts)
{
	int index = blockIdx.x * PART_INTS + threadIdx.x;

	out[index] = value_of(sender, counts->round, index);
	__syncthreads();
	if (!threadIdx.x && MPIX_Pready(blockIdx.x, send))
		atomicAdd(&counts->wrong, 1);
}

/* Each thread polls a partition of its own, and must find it whole. */
__global__ static void consume(const volatile int *in, MPIX_Prequest receive, int sender,
			       tally *counts)
{
	int has_arrived = 0, wrong = 0;

	while (!has_arrived)
		wrong += MPIX_Parrived(receive, threadIdx.x, &has_arrived) != MPI_SUCCESS;
	for (int i = threadIdx.x * PART_INTS; i < (threadIdx.x + 1) * PART_INTS; i++)
		wrong += in[i] != value_of(sender, counts->round, i);
	atomicAdd(&counts->wrong, wrong);
	__syncthreads();
	if (!threadIdx.x)
		counts->round++;
}

static void pass_round(int *out, int *in, MPI_Comm comm, bool in_graph)
{
	const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	MPIX_Prequest send, receive;
	MPIX_Request requests[2];
	cudaGraphExec_t executable;
	cudaStream_t stream;
	cudaGraph_t graph;
	tally *counts, found;

	MUST(cudaStreamCreate(&stream));
	MUST(cudaMalloc(&counts, sizeof(*counts)));
	MUST(cudaMemsetAsync(counts, 0, sizeof(*counts), stream));
	MUST(MPIX_Psend_init(out, PARTS, PART_INTS, MPI_INT, next, 0, comm, MPI_INFO_NULL,
			     &requests[0]));
	MUST(MPIX_Precv_init(in, PARTS, PART_INTS, MPI_INT, previous, 0, comm, MPI_INFO_NULL,
			     &requests[1]));
	MUST(MPIX_Prequest_create(requests[0], &send));
	MUST(MPIX_Prequest_create(requests[1], &receive));
	if (in_graph)
		MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	for (int round = 0; round < (in_graph ? 1 : ROUNDS); round++) {
		MUST(in_graph ?
			     MPIX_Startall_enqueue(2, requests, MPIX_QUEUE_CUDA_STREAM, &stream) :
			     MPIX_Startall(2, requests));
		produce<<<PARTS, PART_INTS, 0, stream>>>(out, send, rank, counts);
		consume<<<1, PARTS, 0, stream>>>(in, receive, previous, counts);
		if (!in_graph)
			MUST(cudaStreamSynchronize(stream));
		MUST(in_graph ? MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE,
						     MPIX_QUEUE_CUDA_STREAM, &stream) :
				MPIX_Waitall(2, requests, MPI_STATUSES_IGNORE));
	}
	if (in_graph) {
		MUST(cudaStreamEndCapture(stream, &graph));
		MUST(cudaGraphInstantiateWithFlags(&executable, graph, 0));
		for (int round = 0; round < ROUNDS; round++)
			MUST(cudaGraphLaunch(executable, stream));
		MUST(cudaGraphExecDestroy(executable));
		MUST(cudaGraphDestroy(graph));
	}
	MUST(cudaMemcpy(&found, counts, sizeof(found), cudaMemcpyDeviceToHost));
	MUST(found.wrong);
	MUST(found.round - ROUNDS);
	MUST(MPIX_Prequest_free(&send) || MPIX_Prequest_free(&receive));
	MUST(MPIX_Request_free(&requests[0]) || MPIX_Request_free(&requests[1]));
	MUST(cudaFree(counts));
	MUST(cudaStreamDestroy(stream));
	if (!rank)
		printf("passed: %s\n", stage);
}

int main(int argc, char **argv)
{
	const int yes = 1;
	int level, *device, *pinned;
	cudaFuncAttributes unused;
	MPI_Comm ring;

	alarm(LIMIT_S);
	setlinebuf(stdout);
	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &yes, 0, &ring);
	MUST(cudaSetDevice(0));
	MUST(cudaFuncGetAttributes(&unused, produce) || cudaFuncGetAttributes(&unused, consume));
	MUST(cudaMalloc(&device, 2 * INTS * sizeof(int)));
	MUST(cudaMallocHost(&pinned, 2 * INTS * sizeof(int)));
	MUST(MPIX_Init());

	stage = "device memory, started and awaited by the host";
	pass_round(device, device + INTS, ring, false);
	stage = "pinned memory, started and awaited by the host";
	pass_round(pinned, pinned + INTS, ring, false);
	stage = "device memory, all in one graph";
	pass_round(device, device + INTS, ring, true);

	stage = "ending";
	MUST(MPIX_Finalize());
	MPI_Comm_free(&ring);
	MPI_Finalize();
	return 0;
}
