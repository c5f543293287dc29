// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* CUDA calls that wait for the GPU, or hold up other threads, while the GPU waits for a peer. */
#include <dlfcn.h>
#include <stdlib.h>

#include "gpu/team.h"

#define BYTES (20 * TEST_MIB)
#define QUEUED_KERNELS 5000
#define STREAMS 64
#define LATE_US 100000

/* In stalls_unused.cu: launches a kernel that has never run, of which there are a few. */
void launch_unused_kernel(cudaStream_t stream);

enum stall {
	FULL_QUEUE,
	DEFAULT_STREAM_COPY,
	FREE,
	MANY_STREAMS,
	FIRST_LAUNCH,
	FIRST_CUBLAS_CALL,
	STALLS
};

static __global__ void do_nothing(void)
{
}

static void call_cublas(float *vector)
{
	int (*create)(void **), (*scale)(void *, int, const float *, float *, int);
	void *library = dlopen("libcublas.so", RTLD_NOW), *handle;
	const float factor = 1;

	require(library);
	*(void **)&create = dlsym(library, "cublasCreate_v2");
	*(void **)&scale = dlsym(library, "cublasSscal_v2");
	require(!create(&handle) && !scale(handle, 1, &factor, vector, 1));
}

static void cause(enum stall stall, cudaStream_t waiting, const cudaStream_t *others, float *spare)
{
	float word;

	for (int i = 0; stall == FULL_QUEUE && i < QUEUED_KERNELS; i++)
		do_nothing<<<1, 1, 0, waiting>>>();
	for (int i = 0; stall == MANY_STREAMS && i < STREAMS; i++)
		do_nothing<<<1, 1, 0, others[i]>>>();
	if (stall == DEFAULT_STREAM_COPY)
		require(!cudaMemcpy(&word, spare, sizeof(word), cudaMemcpyDeviceToHost));
	else if (stall == FREE)
		require(!cudaFree(spare));
	else if (stall == FIRST_LAUNCH)
		launch_unused_kernel(waiting);
	else if (stall == FIRST_CUBLAS_CALL)
		call_cublas(spare);
}

/* Rank 0 has a send and a receive under way, and is stuck, before rank 1 does anything. */
static void stall_in_turn(struct team *team)
{
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	cudaStream_t waiting, others[STREAMS];
	struct shunt_queue queue;

	/* The default stream waits for this one. */
	require(!cudaStreamCreate(&waiting));
	shunt_cuda_on_stream(&queue, waiting);
	for (int i = 0; i < STREAMS; i++)
		require(!cudaStreamCreateWithFlags(&others[i], cudaStreamNonBlocking));
	do_nothing<<<1, 1>>>();
	for (int stall = 0; stall < STALLS; stall++) {
		struct ring ring = ring_create(team, 1, out.at, in.at, BYTES - stall, NULL);
		float *spare;

		require(!cudaMalloc(&spare, sizeof(*spare)));
		buffer_fill(&out, 0, BYTES, stall + team->rank);
		team_meet(team);
		if (team->rank)
			test_sleep_us(LATE_US);
		must(shunt_enqueue_run(&queue, ring.transfers, 2));
		if (!team->rank)
			cause((enum stall)stall, waiting, others, spare);
		require(!cudaDeviceSynchronize());
		must(shunt_transfer_result(ring.transfers[RING_RECEIVE], NULL));
		require(buffer_holds(&in, 0, BYTES - stall, stall + team->previous));
		ring_free(&ring);
	}
}

/* A channel's first use, and memory to stage it in, must not wait for what is enqueued. */
static void enqueue_behind_a_wait(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 6 * BYTES);
	struct shunt_transfer *send;

	buffer_fill(&buffer, 0, buffer.length, team->rank);
	if (team->rank)
		team_meet(team);
	must((team->rank ?
		      shunt_enqueue_send(&team->queue, team_channel(team, 0, 2, 0), NULL, 0, NULL) :
		      shunt_enqueue_recv(&team->queue, team_channel(team, 1, 2, 0), NULL, 0,
					 NULL)));
	if (team->rank) {
		must(shunt_enqueue_recv(&team->queue, team_channel(team, 0, 3, 0), buffer.at,
					buffer.length, NULL));
	} else {
		must(shunt_enqueue_send(&team->queue, team_channel(team, 1, 3, 0), buffer.at,
					buffer.length, &send));
		must(shunt_enqueue_wait(&team->queue, &send, 1));
		shunt_transfer_destroy(send);
		team_meet(team);
	}
	team_sync(team);
	must(shunt_hub_status(team->hub, SHUNT_ANY_RANK));
	require(buffer_holds(&buffer, 0, buffer.length, 0));
}

static void stall_and_enqueue(struct team *team)
{
	stall_in_turn(team);
	enqueue_behind_a_wait(team);
}

static void a_stalled_process_still_communicates(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, stall_and_enqueue, NULL);
}

static void so_does_one_with_a_single_connection(int rank, int socket)
{
	require(!setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1));
	teams_run(2, WAYS_USUAL, stall_and_enqueue, NULL);
}

static void be_impatient(struct shunt_hub_attr *attr)
{
	attr->timeout_ms = 500;
	require(!setenv("CUDA_MODULE_LOADING", "LAZY", 1));
}

/* Both ranks wait, and then load a kernel, before they enqueue their sends. */
static void close_a_cycle(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 16);
	struct ring ring = ring_create(team, 1, buffer.at, buffer.at + 8, 8, NULL);
	int result;

	buffer_fill(&buffer, 0, 8, team->rank);
	must(shunt_enqueue_run(&team->queue, &ring.transfers[RING_RECEIVE], 1));
	launch_unused_kernel(team->stream);
	must(shunt_enqueue_start(&team->queue, &ring.transfers[RING_SEND], 1));
	team_sync(team);
	result = shunt_transfer_result(ring.transfers[RING_RECEIVE], NULL);
	/* The rank that is released second may get the first's message after all, or its news. */
	require(result || buffer_holds(&buffer, 8, 8, !team->rank));
	while (!result && !(result = shunt_hub_status(team->hub, !team->rank)))
		test_sleep_us(1000);
	require(result == -ETIME || result == -ECONNABORTED);
	require(strstr(shunt_last_error(), "the GPU waited 500 ms"));
	require(result != -ETIME || strstr(shunt_last_error(), "CUDA_MODULE_LOADING=EAGER"));
	team->farewell = 1;
}

static void a_deadline_breaks_a_cycle_and_explains(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, close_a_cycle, be_impatient);
}

/* It lets the next kernel begin at once, and adds 1 to each word only after a while. */
static __global__ void add_late(uint32_t *words, size_t count)
{
#if __CUDA_ARCH__ >= 900
	asm volatile("griddepcontrol.launch_dependents;");
	asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
	__nanosleep(LATE_US);
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
	     i += gridDim.x * blockDim.x)
		words[i]++;
}

static void launch_early(cudaStream_t stream, unsigned int blocks, char *words, size_t length)
{
	cudaLaunchAttribute early = {};
	cudaLaunchConfig_t launch = { blocks, 256, 0, stream, &early, 1 };
	cudaFuncAttributes kernel;

	require(!cudaFuncGetAttributes(&kernel, add_late));
	early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
	early.val.programmaticStreamSerializationAllowed = kernel.ptxVersion >= 90;
	require(!cudaLaunchKernelEx(&launch, add_late, (uint32_t *)words,
				    length / sizeof(uint32_t)));
}

/* Rank 0's kernels before and after each send change its buffer. The later one fills the GPU. */
static void send_among_early_kernels(struct team *team)
{
	struct buffer bound = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	struct buffer loose = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	struct shunt_channel *channel = team_channel(team, team->next, 1, 0);
	static uint32_t got[BYTES / sizeof(uint32_t)];
	struct shunt_segment *segment;

	must(shunt_segment_create(team->hub, bound.at, BYTES, TEST_TIMEOUT_MS, &segment));
	for (int round = 0; round < 8; round++) {
		char *at = round & 1 ? loose.at : bound.at;
		size_t length = round & 2 ? BYTES : 8;

		require(!cudaMemsetAsync(at, 0, length, team->stream));
		if (team->rank) {
			must(shunt_enqueue_recv(&team->queue, channel, at, length, NULL));
		} else {
			launch_early(team->stream, 64, at, length);
			must(shunt_enqueue_send(&team->queue, channel, at, length, NULL));
			launch_early(team->stream, 4096, at, length);
		}
		team_sync(team);
		must(shunt_hub_status(team->hub, SHUNT_ANY_RANK));
		require(!cudaMemcpy(got, at, length, cudaMemcpyDeviceToHost));
		for (size_t i = 0; i < length / sizeof(got[0]); i++)
			require(got[i] == (team->rank ? 1 : 2));
	}
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
}

static void kernels_that_begin_early_keep_their_order(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, send_among_early_kernels, NULL);
}

/* A kernel would spin through this process's turns on the GPU. */
static void look_at_a_wait(struct team *team)
{
	struct ring ring = ring_create(team, 1, NULL, NULL, 0, NULL);
	cudaGraphNode_t root;
	cudaGraphNodeType type;
	cudaGraph_t graph;
	size_t count = 1;

	require(!cudaStreamBeginCapture(team->stream, cudaStreamCaptureModeGlobal));
	must(shunt_enqueue_wait(&team->queue, &ring.transfers[RING_RECEIVE], 1));
	require(!cudaStreamEndCapture(team->stream, &graph));
	require(!cudaGraphGetRootNodes(graph, &root, &count) && count == 1);
	/* The runtime has no name for a memory operation's node, and may fail. */
	require((!cudaGraphNodeGetType(root, &type) && type == cudaGraphNodeTypeKernel) ==
		(team->way != WAY_SLICED));
	cudaGetLastError();
	require(!cudaGraphDestroy(graph));
	ring_free(&ring);
}

static void only_a_time_sliced_gpu_waits_with_no_kernel(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, look_at_a_wait, NULL);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(a_stalled_process_still_communicates, TEST_REAL_ONLY),
		GPU_TEST(so_does_one_with_a_single_connection, TEST_REAL_ONLY),
		GPU_TEST(a_deadline_breaks_a_cycle_and_explains, TEST_REAL_ONLY),
		GPU_TEST(kernels_that_begin_early_keep_their_order, TEST_REAL_ONLY),
		GPU_TEST(only_a_time_sliced_gpu_waits_with_no_kernel, TEST_REAL_ONLY),
	};

	return gpu_tests_run(tests, sizeof(tests) / sizeof(tests[0]), argc, argv);
}
