// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The ping-pong of shunt_perftest's stream_lat as an MPI program has it. For two ranks:
 *
 *	mpi_pingpong mpi|mpi-acx ITERATIONS REPEATS
 *
 * Each repeat prints a line for each way: its name, and the mean microseconds one way.
 */
#include <mpi-acx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRIPS_PER_GRAPH 100
#define MUST(call) must((int)(call), #call)

static int rank;
static cudaStream_t stream;
static cudaGraphExec_t graph;
static uint64_t *out, *in, trips_made;

static void must(int result, const char *call)
{
	if (!result)
		return;
	fprintf(stderr, "rank %d: %s gave %d\n", rank, call, result);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static __global__ void reply(uint64_t *to, const uint64_t *from)
{
	*to = *from + 1;
}

static void trips_by_mpi(int count)
{
	for (int leg = rank; leg < rank + 2 * count; leg++) {
		if (leg % 2) {
			MUST(MPI_Recv(in, 1, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD,
				      MPI_STATUS_IGNORE));
			continue;
		}
		reply<<<1, 1, 0, stream>>>(out, in);
		MUST(cudaStreamSynchronize(stream));
		MUST(MPI_Send(out, 1, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD));
	}
}

static void trips_on_stream(int count)
{
	for (int leg = rank; leg < rank + 2 * count; leg++) {
		MPIX_Request request;

		if (leg % 2) {
			MUST(MPIX_Irecv_enqueue(in, 1, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD,
						&request, MPIX_QUEUE_CUDA_STREAM, &stream));
		} else {
			reply<<<1, 1, 0, stream>>>(out, in);
			MUST(MPIX_Isend_enqueue(out, 1, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD,
						&request, MPIX_QUEUE_CUDA_STREAM, &stream));
		}
		MUST(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE, MPIX_QUEUE_CUDA_STREAM,
				       &stream));
	}
}

static void trips_in_graph(int count)
{
	for (int i = 0; i < count / TRIPS_PER_GRAPH; i++)
		MUST(cudaGraphLaunch(graph, stream));
}

/* The first round warms up. */
static void measure(const char *name, void (*make_trips)(int count), int count, int repeats)
{
	for (int round = 0; round <= repeats; round++) {
		uint64_t arrived;

		MUST(MPI_Barrier(MPI_COMM_WORLD));
		double began = MPI_Wtime();

		make_trips(count);
		MUST(cudaStreamSynchronize(stream));
		double seconds = MPI_Wtime() - began;

		/* Every kernel, at either end, has added one. */
		trips_made += count;
		MUST(cudaMemcpy(&arrived, in, sizeof(arrived), cudaMemcpyDefault));
		MUST(arrived != 2 * trips_made - rank);
		if (round && !rank)
			printf("%s %.4f\n", name, seconds * 1e6 / count / 2);
	}
}

static void measure_mpi(int count, int repeats)
{
	MUST(cudaMallocHost(&out, sizeof(*out)) || cudaMallocHost(&in, sizeof(*in)));
	*in = 0;
	measure("mpi", trips_by_mpi, count, repeats);
}

static void measure_mpi_acx(int count, int repeats)
{
	cudaGraph_t captured;

	MUST(cudaMalloc(&out, sizeof(*out)) || cudaMalloc(&in, sizeof(*in)));
	MUST(cudaMemsetAsync(in, 0, sizeof(*in), stream));
	/* Loads the kernel before anything waits. */
	reply<<<1, 1, 0, stream>>>(out, in);
	MUST(cudaStreamSynchronize(stream));
	MUST(MPIX_Init());
	measure("stream", trips_on_stream, count, repeats);

	MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	trips_on_stream(TRIPS_PER_GRAPH);
	MUST(cudaStreamEndCapture(stream, &captured));
	MUST(cudaGraphInstantiateWithFlags(&graph, captured, 0));
	measure("graph", trips_in_graph, count, repeats);
	MUST(cudaGraphExecDestroy(graph) || cudaGraphDestroy(captured));
	MUST(MPIX_Finalize());
}

int main(int argc, char **argv)
{
	bool is_plain = argc == 4 && !strcmp(argv[1], "mpi");
	int count = argc == 4 ? atoi(argv[2]) : 0, repeats = argc == 4 ? atoi(argv[3]) : 0;
	int level, ranks;

	MPI_Init_thread(NULL, NULL, is_plain ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks != 2 || count < 1 || count % TRIPS_PER_GRAPH || repeats < 1 ||
	    (!is_plain && strcmp(argv[1], "mpi-acx"))) {
		fprintf(stderr,
			"Run two ranks, with: mpi or mpi-acx; a multiple of %d iterations; "
			"the repeats.\n",
			TRIPS_PER_GRAPH);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}
	MUST(cudaSetDevice(0));
	MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	(is_plain ? measure_mpi : measure_mpi_acx)(count, repeats);
	MPI_Finalize();
	return 0;
}
