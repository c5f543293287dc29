// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Transfers between kernels, as a program on the CUDA runtime makes them. */
#include <cuda_runtime.h>
#include <shunt/cuda.h>

#include "gpu/pair.h"

#define SLOW_CYCLES 400000000ll
#define WORDS (4u << 20)

static __global__ void dawdle(long long cycles)
{
	for (long long start = clock64(); clock64() - start < cycles;)
		;
}

static __global__ void produce(unsigned int *words, unsigned int count, unsigned int seed)
{
	for (unsigned int i = threadIdx.x; i < count; i += blockDim.x)
		words[i] = i * 2654435761u + seed;
}

static __global__ void count_wrong(const unsigned int *words, unsigned int count, unsigned int seed,
				   unsigned int *wrong)
{
	for (unsigned int i = threadIdx.x; i < count; i += blockDim.x)
		if (words[i] != i * 2654435761u + seed)
			atomicAdd(wrong, 1);
}

enum allocator {
	PLAIN,
	POOL,
	MANAGED,
	PINNED,
	ALLOCATORS
};

struct rig {
	struct end end;
	cudaStream_t stream;
	cudaEvent_t event;
	unsigned int *words[ALLOCATORS];
	unsigned int *wrong;
};

/* Only a worker that is created after CUDA has started gets Shunt's own kernel. */
static struct rig rig_create(int rank, int socket, bool cuda_first)
{
	const size_t bytes = WORDS * sizeof(unsigned int);
	struct rig rig = {};

	require(!cuda_first || !cudaSetDevice(0));
	rig.end = end_join(rank, socket, 0);
	require(!cudaSetDevice(0) &&
		!cudaStreamCreateWithFlags(&rig.stream, cudaStreamNonBlocking));
	require(!cudaEventCreate(&rig.event) && !cudaMalloc(&rig.wrong, sizeof(*rig.wrong)));
	require(!cudaMalloc(&rig.words[PLAIN], bytes));
	require(!cudaMallocAsync(&rig.words[POOL], bytes, rig.stream));
	require(!cudaMallocManaged(&rig.words[MANAGED], bytes));
	require(!cudaMallocHost(&rig.words[PINNED], bytes));
	require(!cudaMemset(rig.wrong, 0, sizeof(*rig.wrong)) && !cudaDeviceSynchronize());
	/* A kernel's first launch waits for those that are running. */
	produce<<<1, 1>>>(NULL, 0, 0);
	count_wrong<<<1, 1>>>(NULL, 0, 0, NULL);
	require(!cudaDeviceSynchronize());
	return rig;
}

static void rig_finish(struct rig *rig)
{
	unsigned int wrong = 1;

	require(!cudaDeviceSynchronize() && !cudaGetLastError());
	require(!cudaMemcpy(&wrong, rig->wrong, sizeof(wrong), cudaMemcpyDeviceToHost) && !wrong);
	end_leave(&rig->end);
}

/* On the slow rank, a long kernel runs before the one that writes the buffer. */
static void transfer_between_kernels(int rank, int socket, int slow_rank)
{
	struct rig rig = rig_create(rank, socket, false);

	for (unsigned int round = 0; round < 2 * ALLOCATORS; round++) {
		unsigned int *words = rig.words[round / 2], count = round % 2 ? WORDS : 2;
		struct shunt_op_attr attr = {};
		struct shunt_request *request;

		end_meet(&rig.end);
		if (rank == slow_rank)
			dawdle<<<1, 1, 0, rig.stream>>>(SLOW_CYCLES);
		produce<<<1, 1024, 0, rig.stream>>>(words, count, rank ? ~round : round);
		require(!cudaEventRecord(rig.event, rig.stream));
		if (round % 3)
			shunt_cuda_after_stream(&attr, rig.stream);
		else
			shunt_cuda_after_event(&attr, rig.event);
		request = end_post(&rig.end, words, count * sizeof(*words), round, &attr);
		/* Posting has not waited for the kernel. */
		require(rank != slow_rank || cudaEventQuery(rig.event) == cudaErrorNotReady);
		require(!request_finish(request, NULL));
		count_wrong<<<1, 1024, 0, rig.stream>>>(words, count, round, rig.wrong);
	}
	rig_finish(&rig);
}

static void a_send_follows_a_slow_producer(int rank, int socket)
{
	transfer_between_kernels(rank, socket, 0);
}

static void a_receive_follows_a_slow_user_of_its_buffer(int rank, int socket)
{
	transfer_between_kernels(rank, socket, 1);
}

static void the_next_kernel_always_sees_the_data(int rank, int socket)
{
	struct rig rig = rig_create(rank, socket, true);
	struct shunt_op_attr attr = {};

	shunt_cuda_after_stream(&attr, rig.stream);
	for (unsigned int round = 0; round < 1000; round++) {
		unsigned int *words = rig.words[(rank ? round : round / ALLOCATORS) % ALLOCATORS];
		unsigned int count = 1u << round % 19;

		if (!rank)
			produce<<<1, 1024, 0, rig.stream>>>(words, count, round);
		require(!request_finish(end_post(&rig.end, words, count * sizeof(*words), 1, &attr),
					NULL));
		count_wrong<<<1, 1024, 0, rig.stream>>>(words, count, round, rig.wrong);
	}
	rig_finish(&rig);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(a_send_follows_a_slow_producer, TEST_PAIR | TEST_REAL_ONLY),
		GPU_TEST(a_receive_follows_a_slow_user_of_its_buffer, TEST_PAIR | TEST_REAL_ONLY),
		GPU_TEST(the_next_kernel_always_sees_the_data, TEST_PAIR | TEST_REAL_ONLY),
	};

	return gpu_tests_run(tests, sizeof(tests) / sizeof(tests[0]), argc, argv);
}
