// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Jacobi's method on a periodic 3-D grid, of which each rank has a block. An iteration, with its
 * halo exchanges, is one CUDA graph, and the CPU does nothing but replay it. At the end each rank
 * solves the whole grid alone, and checks that its block has the same bits.
 *
 *	nvcc jacobi.cu -lshunt -o jacobi
 *	mpiexec -n 8 jacobi [EDGE [ITERATIONS]]
 *	torchrun --standalone --nproc-per-node 8 --no-python jacobi [EDGE [ITERATIONS]]
 */
#include <err.h>
#include <shunt/cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include <initializer_list>

#define TIMEOUT_MS 60000
#define THREADS 256
#define FACES 6

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, shunt_last_error()) : (void)0)
#define CUDA(call) \
	((call) ? errx(1, "%s: %s", #call, cudaGetErrorString(cudaGetLastError())) : (void)0)

/* Cells of a block, whose own are numbered from 0. Its halo is at -1, and at its size. */
struct box {
	int first[3], size[3];
};

struct block {
	/* Where it lies in the grid. */
	int origin[3], size[3];
	/* By face: below and above in x, then in y, then in z. */
	int neighbours[FACES];
	/* Each sweep reads one of these, and writes the other. */
	double *values[2];
};

static __host__ __device__ size_t at(const block &b, int x, int y, int z)
{
	return ((size_t)(z + 1) * (b.size[1] + 2) + y + 1) * (b.size[0] + 2) + x + 1;
}

static __host__ __device__ size_t volume(const box &cells)
{
	return (size_t)cells.size[0] * cells.size[1] * cells.size[2];
}

/* All but the outermost `depth` layers. A depth of -1 takes in the halo. */
static box inside(const block &b, int depth)
{
	return { { depth, depth, depth },
		 { b.size[0] - 2 * depth, b.size[1] - 2 * depth, b.size[2] - 2 * depth } };
}

/* The block's own layer at a face, or with a depth of -1 the halo there. */
static box layer(const block &b, int face, int depth)
{
	box cells = inside(b, 0);
	int axis = face / 2;

	cells.first[axis] = face % 2 ? b.size[axis] - 1 - depth : depth;
	cells.size[axis] = 1;
	return cells;
}

/* Finds this thread's cell, if it has one. */
static __device__ bool locate(const box &cells, int *x, int *y, int *z)
{
	size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;

	*x = cells.first[0] + i % cells.size[0];
	*y = cells.first[1] + i / cells.size[0] % cells.size[1];
	*z = cells.first[2] + i / cells.size[0] / cells.size[1];
	return i < volume(cells);
}

static unsigned int grid_for(const box &cells)
{
	return (volume(cells) + THREADS - 1) / THREADS;
}

/* For 0.01 u - laplacian(u) = f. The source has no symmetry that could hide a wrong halo. */
static __global__ void relax(block b, box cells, int from)
{
	const double *u = b.values[from];
	int x, y, z;

	if (!locate(cells, &x, &y, &z))
		return;
	int f = (37 * (b.origin[0] + x) + 211 * (b.origin[1] + y) + 503 * (b.origin[2] + z)) % 1009;
	double sum = u[at(b, x - 1, y, z)] + u[at(b, x + 1, y, z)] + u[at(b, x, y - 1, z)] +
		     u[at(b, x, y + 1, z)] + u[at(b, x, y, z - 1)] + u[at(b, x, y, z + 1)];

	b.values[!from][at(b, x, y, z)] = (f + sum) / 6.01;
}

static void enqueue_relax(const block &b, const box &cells, int from, cudaStream_t stream)
{
	relax<<<grid_for(cells), THREADS, 0, stream>>>(b, cells, from);
	CUDA(cudaPeekAtLastError());
}

/* Cuts a cube into a block for each rank, as near to cubes as the factors of `ranks` allow. */
static block block_create(int edge, int rank, int ranks, cudaStream_t stream)
{
	int parts[3] = { 1, 1, 1 };
	block b;

	for (int factor = ranks, left = ranks; left > 1; factor--) {
		bool is_prime = true;

		for (int divisor = 2; divisor * divisor <= factor; divisor++)
			is_prime &= factor % divisor != 0;
		for (; is_prime && left % factor == 0; left /= factor) {
			int axis = parts[1] < parts[0];

			parts[parts[2] < parts[axis] ? 2 : axis] *= factor;
		}
	}
	for (int axis = 0, step = 1; axis < 3; step *= parts[axis++]) {
		int count = parts[axis], place = rank / step % count;

		if (edge < 3 * count)
			errx(2, "%d ranks need an edge of at least %d", ranks, 3 * count);
		b.origin[axis] = edge * place / count;
		b.size[axis] = edge * (place + 1) / count - b.origin[axis];
		b.neighbours[2 * axis] = rank + ((place + count - 1) % count - place) * step;
		b.neighbours[2 * axis + 1] = rank + ((place + 1) % count - place) * step;
	}
	for (double *&values : b.values) {
		size_t bytes = volume(inside(b, -1)) * sizeof(double);

		CUDA(cudaMalloc(&values, bytes));
		CUDA(cudaMemsetAsync(values, 0, bytes, stream));
	}
	return b;
}

/*
 * The send of a face's layer, or the receive of its halo. The tag is the face by which the message
 * leaves its sender, so the two stay apart where one rank is the neighbour on both sides.
 */
static shunt_transfer *face_transfer(shunt_hub *hub, const block &b, double *values, int face,
				     bool sends)
{
	box cells = layer(b, face, sends ? 0 : -1);
	double *first = &values[at(b, cells.first[0], cells.first[1], cells.first[2])];
	size_t row_bytes = cells.size[0] * sizeof(double);
	shunt_transfer_attr attr = { sizeof(attr) };
	shunt_transfer *transfer;
	shunt_channel *channel;

	/* A row along x, repeated along y and then along z. Shunt does the packing. */
	attr.strides[0].count = cells.size[1];
	attr.strides[0].stride = (at(b, 0, 1, 0) - at(b, 0, 0, 0)) * sizeof(double);
	attr.strides[1].count = cells.size[2];
	attr.strides[1].stride = (at(b, 0, 0, 1) - at(b, 0, 0, 0)) * sizeof(double);
	TRY(shunt_channel_open(hub, b.neighbours[face], sends ? face : face ^ 1, NULL, &channel));
	if (sends)
		TRY(shunt_send_create(channel, first, row_bytes, &attr, &transfer));
	else
		TRY(shunt_recv_create(channel, first, row_bytes, &attr, &transfer));
	shunt_channel_close(channel);
	return transfer;
}

/* An iteration is two sweeps, so that the values end in the array where they began. */
static cudaGraphExec_t capture_iteration(shunt_hub *hub, const block &b, cudaStream_t stream)
{
	shunt_transfer *halos[2][2 * FACES];
	cudaGraphExec_t iteration;
	cudaGraph_t graph;
	shunt_queue queue;

	for (int from = 0; from < 2; from++)
		for (int i = 0; i < 2 * FACES; i++)
			halos[from][i] =
				face_transfer(hub, b, b.values[from], i % FACES, i >= FACES);

	shunt_cuda_on_stream(&queue, stream);
	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	for (int from = 0; from < 2; from++) {
		TRY(shunt_enqueue_start(&queue, halos[from], 2 * FACES));
		/* The interior needs no halo, so it is done while the faces travel. */
		enqueue_relax(b, inside(b, 1), from, stream);
		TRY(shunt_enqueue_wait(&queue, halos[from], 2 * FACES));
		for (int face = 0; face < FACES; face++)
			enqueue_relax(b, layer(b, face, 0), from, stream);
	}
	CUDA(cudaStreamEndCapture(stream, &graph));
	CUDA(cudaGraphInstantiateWithFlags(&iteration, graph, 0));
	CUDA(cudaGraphDestroy(graph));

	/* They last as long as a graph holds them. */
	for (int from = 0; from < 2; from++)
		for (shunt_transfer *transfer : halos[from])
			shunt_transfer_destroy(transfer);
	return iteration;
}

static void solve(shunt_hub *hub, const block &b, int iterations, cudaStream_t stream)
{
	cudaGraphExec_t iteration = capture_iteration(hub, b, stream);

	for (int i = 0; i < iterations; i++)
		CUDA(cudaGraphLaunch(iteration, stream));
	CUDA(cudaStreamSynchronize(stream));
	/* A neighbour's death releases the graph too, so ask. */
	TRY(shunt_hub_status(hub, SHUNT_ANY_RANK));
	CUDA(cudaGraphExecDestroy(iteration));
}

/* The rest checks the result. A single rank fills its halo from its own far side, with no Shunt. */

static __global__ void wrap(block b, box halo, int from)
{
	int x, y, z, edge = b.size[0];

	if (locate(halo, &x, &y, &z))
		b.values[from][at(b, x, y, z)] =
			b.values[from]
				[at(b, (x + edge) % edge, (y + edge) % edge, (z + edge) % edge)];
}

static void solve_alone(const block &whole, int iterations, cudaStream_t stream)
{
	for (int sweep = 0; sweep < 2 * iterations; sweep++) {
		for (int face = 0; face < FACES; face++) {
			box halo = layer(whole, face, -1);

			wrap<<<grid_for(halo), THREADS, 0, stream>>>(whole, halo, sweep % 2);
		}
		enqueue_relax(whole, inside(whole, 0), sweep % 2, stream);
	}
}

static __global__ void count_differences(block b, box cells, block whole, unsigned long long *count)
{
	int x, y, z;

	if (locate(cells, &x, &y, &z) &&
	    b.values[0][at(b, x, y, z)] !=
		    whole.values[0][at(whole, b.origin[0] + x, b.origin[1] + y, b.origin[2] + z)])
		atomicAdd(count, 1);
}

static unsigned long long check(const block &b, int edge, int iterations, cudaStream_t stream)
{
	block whole = block_create(edge, 0, 1, stream);
	unsigned long long *count, differences;
	box cells = inside(b, 0);

	CUDA(cudaMallocHost(&count, sizeof(*count)));
	*count = 0;
	solve_alone(whole, iterations, stream);
	count_differences<<<grid_for(cells), THREADS, 0, stream>>>(b, cells, whole, count);
	CUDA(cudaPeekAtLastError());
	CUDA(cudaStreamSynchronize(stream));
	differences = *count;
	CUDA(cudaFreeHost(count));
	for (double *values : whole.values)
		CUDA(cudaFree(values));
	return differences;
}

static void report(shunt_hub *hub, const block &b)
{
	shunt_channel_info info = { sizeof(info) };
	shunt_channel *channel;

	TRY(shunt_channel_open(hub, b.neighbours[0], 0, NULL, &channel));
	TRY(shunt_channel_query(channel, &info));
	shunt_channel_close(channel);
	printf("rank %d of %d: %dx%dx%d cells verified; path to rank %d: %s%s\n",
	       shunt_hub_rank(hub), shunt_hub_size(hub), b.size[0], b.size[1], b.size[2],
	       b.neighbours[0], info.path == SHUNT_CHANNEL_PATH_MAPPED ? "mapped" : "proxy over ",
	       info.path == SHUNT_CHANNEL_PATH_MAPPED ? "" : info.plugin);
}

/* The ranks of a host take its GPUs in turn. */
static void choose_gpu(void)
{
	int gpus, gpu = 0;

	CUDA(cudaGetDeviceCount(&gpus));
	for (const char *name : { "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK" })
		if (getenv(name))
			gpu = atoi(getenv(name)) % gpus;
	CUDA(cudaSetDevice(gpu));
}

static int number(const char *text, long most, const char *what)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (*end || value < 1 || value > most)
		errx(2, "%s is '%s'; give a number from 1 to %ld", what, text, most);
	return value;
}

int main(int argc, char **argv)
{
	int edge = argc > 1 ? number(argv[1], 4096, "the edge") : 128;
	int iterations = argc > 2 ? number(argv[2], 1000000000, "the count of iterations") : 100;
	shunt_context *context;
	cudaStream_t stream;
	shunt_hub *hub;

	if (argc > 3)
		errx(2, "the arguments are the cells along an edge, and the count of iterations");
	choose_gpu();
	CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	TRY(shunt_context_create(NULL, &context));
	/* It takes the current GPU, and the ranks of whichever launcher has started us. */
	TRY(shunt_hub_create(context, NULL, TIMEOUT_MS, &hub));

	block b = block_create(edge, shunt_hub_rank(hub), shunt_hub_size(hub), stream);

	solve(hub, b, iterations, stream);
	if (unsigned long long wrong = check(b, edge, iterations, stream))
		errx(1, "rank %d: %llu of %zu cells differ from a single rank's",
		     shunt_hub_rank(hub), wrong, volume(inside(b, 0)));
	report(hub, b);

	TRY(shunt_hub_destroy(hub, TIMEOUT_MS));
	shunt_context_destroy(context);
	for (double *values : b.values)
		CUDA(cudaFree(values));
	CUDA(cudaStreamDestroy(stream));
	return 0;
}
