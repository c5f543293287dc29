// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* lib/memory on a GPU: copies, uploads and fences. */
#include <stdlib.h>

#include "gpu/driver.h"
#include "gpu/runner.h"
#include "memory/gpu_queue.h"

static struct gpu_queue *queues;

static void start(void)
{
	memory_attach();
	gpu_select(0);
}

static struct gpu_queue *queue_for(const struct buffer *buffer)
{
	struct memory_place place;
	struct gpu_queue *queue;

	require(!memory_classify(buffer->at, buffer->length, &place));
	require(!gpu_queue_get(&queues, &place, &queue));
	return queue;
}

static int finish(struct gpu_queue *queue, uint64_t ticket)
{
	int result;

	while ((result = gpu_queue_test(queue, ticket)) == -EINPROGRESS)
		test_sleep_us(10);
	return result;
}

static void copy_many(void)
{
	const size_t count = 200, longest = 300 * KIB;
	struct buffer from = buffer_create(NULL, BUFFER_CUDA_MALLOC, count * longest);
	struct buffer to = buffer_create(NULL, BUFFER_CUDA_MALLOC, count * longest);
	struct gpu_queue *queue = queue_for(&to);
	uint64_t ticket = 0;
	size_t at = 0;

	buffer_fill(&from, 0, from.length, 1);
	/* More long copies than there are events, with short and empty ones between. */
	for (size_t i = 0; i < count; i++) {
		size_t length = i % 2 ? longest : i;

		require(!gpu_queue_copy(queue, to.at + at, from.at + at, length, &ticket));
		require(ticket == i + 1);
		at += length;
	}
	require(!finish(queue, ticket) && buffer_holds(&to, 0, at, 1) && !gpu_queue_test(queue, 1));
	require_error(gpu_queue_copy(queue, to.at + 1, from.at, to.length, &ticket), -EINVAL,
		      "cannot copy");
	gpu_queues_destroy(queues);
}

static void copies_finish_in_order(int rank, int socket)
{
	start();
	copy_many();
}

static void short_copies_of_any_alignment_are_exact(int rank, int socket)
{
	static const size_t lengths[] = { 1, 7, 8, 33, 1023, 1024, 1025, 8184, 8192, 8200 };
	struct buffer from, to;
	uint64_t ticket;

	start();
	memory_prepare_gpu(NULL);
	from = buffer_create(NULL, BUFFER_CUDA_MALLOC, 9000);
	to = buffer_create(NULL, BUFFER_CUDA_MALLOC, 9000);
	for (size_t i = 0; i < 4 * ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i / 4], source = i & 1 ? 4 : 0, target = i & 2 ? 9 : 8;

		buffer_fill(&from, source, length, i);
		buffer_fill(&to, target - 8, 8, 100);
		buffer_fill(&to, target + length, 8, 101);
		require(!gpu_queue_copy(queue_for(&to), to.at + target, from.at + source, length,
					&ticket));
		require(!finish(queue_for(&to), ticket) && buffer_holds(&to, target, length, i));
		require(buffer_holds(&to, target - 8, 8, 100));
		require(buffer_holds(&to, target + length, 8, 101));
	}
	/* Six lengths at every alignment, and two more when aligned. */
	require(driver_is_real || controls->launches() == 6 * 4 + 2);
}

static void copies_finish_in_order_with_the_kernel(int rank, int socket)
{
	start();
	memory_prepare_gpu(NULL);
	copy_many();
}

static void copies_finish_where_streams_cannot_store(int rank, int socket)
{
	start();
	controls->refuse_stores();
	copy_many();
}

static void uploads_land_in_allocations_that_touch(int rank, int socket)
{
	struct buffer buffers[4];
	struct gpu_queue *queue;
	char bytes[4096];
	uint64_t ticket;

	start();
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		buffers[i] = buffer_create(NULL, BUFFER_CUDA_MALLOC, sizeof(bytes));
	require(buffers[1].at == buffers[0].at + sizeof(bytes));
	queue = queue_for(&buffers[0]);
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		pattern_fill(bytes, sizeof(bytes), i);
		require(!gpu_queue_upload(queue, buffers[i].at, bytes, sizeof(bytes), &ticket));
	}
	require(!finish(queue, ticket));
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		require(!gpu_queue_test(queue, i + 1) &&
			buffer_holds(&buffers[i], 0, sizeof(bytes), i));
}

static void uploads_are_joined_and_bounded(int rank, int socket)
{
	const size_t length = 16 * MIB, piece = 8 * KIB;
	struct buffer from, to;
	struct gpu_queue *queue;
	uint64_t ticket = 0;
	bool filled = false;

	start();
	from = buffer_create(NULL, BUFFER_PINNED, length);
	to = buffer_create(NULL, BUFFER_CUDA_MALLOC, length);
	buffer_fill(&from, 0, length, 7);
	queue = queue_for(&to);
	controls->pause(true);
	for (size_t at = 0; at < length;) {
		int result = gpu_queue_upload(queue, to.at + at, from.at + at, piece, &ticket);

		require(!result || result == -EAGAIN);
		if (!result) {
			memset(from.at + at, 0, piece);
			at += piece;
		} else if (!filled) {
			require(gpu_queue_test(queue, 1) == -EINPROGRESS);
			controls->pause(false);
			filled = true;
		}
	}
	require(filled && !finish(queue, ticket) && buffer_holds(&to, 0, length, 7));
	require(controls->copies() <= length / GPU_UPLOAD_MAX_BYTES);
}

static void a_refused_upload_fails_its_ticket_alone(int rank, int socket)
{
	uint64_t before, bad, after;
	struct gpu_queue *queue;
	char bytes[200] = "";
	struct buffer to;

	start();
	to = buffer_create(NULL, BUFFER_CUDA_MALLOC, 100);
	queue = queue_for(&to);
	require(!gpu_queue_upload(queue, to.at, bytes, 100, &before));
	require(!gpu_queue_upload(queue, to.at, bytes, 200, &bad));
	require(!gpu_queue_upload(queue, to.at, bytes, 100, &after));
	require(!finish(queue, after) && !finish(queue, before));
	require_error(finish(queue, bad), -EINVAL, "cannot copy 200 bytes");
}

static void a_gpu_fault_fails_pending_copies(int rank, int socket)
{
	uint64_t done, pending;
	struct gpu_queue *queue;
	struct buffer buffer;

	start();
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 16);
	queue = queue_for(&buffer);
	require(!gpu_queue_copy(queue, buffer.at, buffer.at + 8, 8, &done) && !finish(queue, done));
	controls->pause(true);
	require(!gpu_queue_copy(queue, buffer.at, buffer.at + 8, 8, &pending));
	require(gpu_queue_test(queue, pending) == -EINPROGRESS);
	controls->fault();
	require_error(finish(queue, pending), -EIO, "illegal access");
	require(!gpu_queue_test(queue, done));
	gpu_queues_destroy(queues);
}

static void a_fence_outlasts_the_reuse_of_its_event(int rank, int socket)
{
	struct gpu_fence *fence;
	struct gate gate;
	void *event;

	start();
	gate = gate_create(false);
	gate_close(&gate);
	require(!cu.cuEventCreate(&event, CUDA_EVENT_NO_TIMING));
	require(!cu.cuEventRecord(event, gate.stream) && !cu.cuCtxSetCurrent(NULL));
	require_error(gpu_fence_create(NULL, NULL, false, &fence), -EINVAL, "cudaSetDevice");
	require_error(gpu_fence_create(NULL, NULL, true, &fence), -EINVAL, "NULL");
	require(!gpu_fence_create(NULL, event, true, &fence));
	gpu_select(0);
	require(!cu.cuEventRecord(event, NULL) && !cu.cuEventDestroy(event));
	test_sleep_us(20000);
	require(gpu_fence_test(fence) == -EINPROGRESS);
	gate_open(&gate);
	while (gpu_fence_test(fence) == -EINPROGRESS)
		test_sleep_us(100);
	require(!gpu_fence_test(fence));
	gpu_fence_destroy(fence);
}

/* Each line has a slot of its own. Runs the table, and does the same to `expected`. */
static uint64_t start_table(struct gpu_queue *queue, const struct buffer *buffers, char *expected,
			    const char *source, uint32_t count, uint64_t seed)
{
	const size_t slot = buffers[0].length / count / 16 * 16;
	uint64_t bytes = 0, ticket;
	struct gpu_copy *table;
	int error;

	while ((error = gpu_queue_reserve_table(queue, count, &table)) == -EAGAIN)
		test_sleep_us(10);
	require(!error);
	for (uint32_t i = 0; i < count; i++) {
		size_t unit = 1 << test_random(&seed) % 5,
		       length = test_random(&seed) % (slot - 15);
		size_t from =
			test_random(&seed) % count * slot + test_random(&seed) % 16 / unit * unit;
		size_t to = i * slot + test_random(&seed) % 16 / unit * unit;

		table[i] = (struct gpu_copy){ buffers[1].at + to, buffers[0].at + from, length };
		memcpy(expected + to, source + from, length);
		bytes += length;
	}
	require(!gpu_queue_copy_table(queue, count, bytes, &ticket));
	return ticket;
}

static void tables_of_any_alignment_are_exact(int rank, int socket)
{
	/* The long ones fill both halves, and wait for the first to be free again. */
	static const uint32_t counts[] = { 1, 140000, 300, 140000, 5000, 140000, 200 };
	const size_t length = 8 * MIB;
	char *source = malloc(length), *expected = malloc(length), *found = malloc(length);
	struct buffer buffers[2];
	struct gpu_queue *queue;
	struct gpu_copy *table;
	uint64_t ticket = 0;

	start();
	for (int i = 0; i < 2; i++) {
		buffers[i] = buffer_create(NULL, BUFFER_CUDA_MALLOC, length);
		buffer_fill(&buffers[i], 0, length, i);
		pattern_fill(i ? expected : source, length, i);
	}
	queue = queue_for(&buffers[1]);
	require_error(gpu_queue_reserve_table(queue, 1, &table), -ENOTSUP, "not loaded");
	memory_prepare_gpu(NULL);
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		ticket = start_table(queue, buffers, expected, source, counts[i], i << 32);
	require(!finish(queue, ticket));
	require(!cu.cuMemcpy((uintptr_t)found, (uintptr_t)buffers[1].at, length));
	require(!memcmp(found, expected, length));
	require(driver_is_real || controls->launches() == ARRAY_SIZE(counts));
	gpu_queues_destroy(queues);
	free(source);
	free(expected);
	free(found);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(copies_finish_in_order, 0),
		GPU_TEST(short_copies_of_any_alignment_are_exact, 0),
		GPU_TEST(copies_finish_in_order_with_the_kernel, 0),
		GPU_TEST(tables_of_any_alignment_are_exact, 0),
		GPU_TEST(copies_finish_where_streams_cannot_store, TEST_DOUBLE_ONLY),
		GPU_TEST(uploads_land_in_allocations_that_touch, 0),
		GPU_TEST(uploads_are_joined_and_bounded, TEST_DOUBLE_ONLY),
		GPU_TEST(a_refused_upload_fails_its_ticket_alone, 0),
		GPU_TEST(a_gpu_fault_fails_pending_copies, TEST_DOUBLE_ONLY),
		GPU_TEST(a_fence_outlasts_the_reuse_of_its_event, 0),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
