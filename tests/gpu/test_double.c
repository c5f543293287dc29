// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The double's own kernels and graphs, on which the tests of channels rest. */
#include <unistd.h>

#include "gpu/driver.h"
#include "gpu/runner.h"
#include "util/compiler.h"

struct step {
	uint64_t *word;
	uint64_t digit;
};

static void append_digit(void *arg)
{
	const struct step *step = arg;

	*step->word = *step->word * 10 + step->digit;
}

static void spin_until_set(void *arg)
{
	while (!__atomic_load_n(((struct step *)arg)->word, __ATOMIC_ACQUIRE))
		usleep(100);
}

static void set_word(void *word)
{
	__atomic_store_n((uint64_t *)word, 1, __ATOMIC_RELEASE);
}

static void *new_stream(void)
{
	void *stream;

	gpu_select(0);
	require(!cu.cuStreamCreateWithPriority(&stream, CUDA_STREAM_NON_BLOCKING, 0));
	return stream;
}

static void *capture_step(void *stream, struct step step)
{
	void *graph;

	require(!cu.cuStreamBeginCapture(stream, CUDA_CAPTURE_RELAXED));
	require(!controls->launch(stream, append_digit, &step, sizeof(step)));
	require(!cu.cuStreamEndCapture(stream, &graph));
	return graph;
}

static void a_kernel_that_spins_holds_up_only_its_stream(int rank, int socket)
{
	void *first = new_stream(), *second = new_stream();
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8);
	struct step step = { .word = (uint64_t *)buffer.at };

	require(!controls->launch(first, spin_until_set, &step, sizeof(step)));
	require(cu.cuStreamQuery(first) == CUDA_NOT_READY);
	require(!cu.cuStreamWriteValue64(second, (uintptr_t)buffer.at, 7, 0));
	require(!cu.cuCtxSynchronize() && *step.word == 7);
}

static void an_object_outlives_the_launches_of_its_graph(int rank, int socket)
{
	void *stream = new_stream(), *graph, *executable, *object, *nodes[2];
	static uint64_t word, is_released;
	struct step released = { .word = &is_released };

	require(!cu.cuGraphCreate(&graph, 0));
	require(!cu.cuUserObjectCreate(&object, &is_released, set_word, 1, CUDA_OBJECT_NO_SYNC));
	for (int i = 0; i < 2; i++) {
		void *child = capture_step(stream, (struct step){ &word, i + 1 });

		require(!cu.cuGraphRetainUserObject(child, object, 1, i ? CUDA_OBJECT_MOVE : 0));
		require(!cu.cuGraphAddChildGraphNode(&nodes[i], graph, nodes, i, child));
		require(!cu.cuGraphDestroy(child));
	}
	require(!cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
	controls->pause(true);
	require(!cu.cuGraphLaunch(executable, stream) && !cu.cuGraphLaunch(executable, NULL));
	require(!cu.cuGraphDestroy(graph) && !cu.cuGraphExecDestroy(executable));
	usleep(10000);
	require(!word && !__atomic_load_n(&is_released, __ATOMIC_ACQUIRE));
	controls->pause(false);
	spin_until_set(&released);
	require(word == 1212);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(a_kernel_that_spins_holds_up_only_its_stream, TEST_DOUBLE_ONLY),
		GPU_TEST(an_object_outlives_the_launches_of_its_graph, TEST_DOUBLE_ONLY),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
