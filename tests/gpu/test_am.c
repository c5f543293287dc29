// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Active messages whose payloads leave, or are fetched into, GPU memory. */
#include <shunt/am.h>
#include <shunt/cuda.h>

#include "gpu/transfer.h"
#include "util/compiler.h"

struct landing {
	struct buffer *buffer;
	uint64_t handled, fetched;
};

static void count_fetch(void *arg, const struct shunt_am *message)
{
	struct landing *landing = arg;

	require(!message->result);
	landing->fetched++;
}

/* The header is the offset to fetch to. */
static void fetch_to_offset(void *arg, const struct shunt_am *message)
{
	struct landing *landing = arg;

	landing->handled++;
	require(!shunt_am_fetch_then(message, landing->buffer->at + *(size_t *)message->header,
				     message->length, NULL, count_fetch, landing));
}

static struct shunt_request *send_to(struct end *end, const struct buffer *buffer, size_t offset,
				     size_t length, const struct shunt_op_attr *attr)
{
	struct shunt_request *request;

	require(!shunt_am_send(end->peer, 0, &offset, sizeof(offset), buffer->at, length, attr,
			       &request));
	return request;
}

static void await_count(struct end *end, const uint64_t *count, uint64_t value)
{
	while (*count < value)
		require(!shunt_worker_wait(end->worker, TEST_TIMEOUT_MS));
}

static void move_payload(struct end *end, struct landing *landing, size_t length)
{
	const size_t offset = 24, guard = 64;
	uint64_t fetched = landing->fetched;

	transfer_prepare(end, landing->buffer, end->rank ? offset : 0, length, length);
	buffer_fill(landing->buffer, offset + length, guard, UNTOUCHED_SEED);
	end_meet(end);
	if (end->rank) {
		await_count(end, &landing->fetched, fetched + 1);
		require(buffer_holds(landing->buffer, offset, length, length));
		require(buffer_holds(landing->buffer, offset + length, guard, UNTOUCHED_SEED));
	} else {
		require(!request_finish(send_to(end, landing->buffer, offset, length, NULL), NULL));
	}
}

static void payloads_move_between_all_kinds(int rank, int socket)
{
	static const enum buffer_kind kinds[] = { BUFFER_CUDA_MALLOC, BUFFER_POOL, BUFFER_MALLOC };
	static const size_t lengths[] = { 1, 5000, 3 * MIB + 3 };
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffers[ARRAY_SIZE(kinds)];
	const size_t count = ARRAY_SIZE(kinds);
	struct landing landing = {};

	require(!shunt_am_set_handler(end.worker, 0, fetch_to_offset, &landing));
	for (size_t i = 0; i < count; i++)
		buffers[i] = buffer_create(end.context, kinds[i], 4 * MIB);
	for (size_t pair = 0; pair < count * count; pair++) {
		landing.buffer = &buffers[rank ? pair % count : pair / count];
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
			move_payload(&end, &landing, lengths[i]);
	}
	require_error(shunt_am_send(end.peer, 0, NULL, 0, buffers[0].at, 8, NULL, NULL), -EINVAL,
		      "needs a request");
	for (size_t i = 0; i < count; i++)
		buffer_destroy(&buffers[i]);
	end_leave(&end);
}

static void payload_waits_for_its_stream(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffer = buffer_create(end.context, BUFFER_CUDA_MALLOC, MIB);
	struct landing landing = { .buffer = &buffer };

	require(!shunt_am_set_handler(end.worker, 0, fetch_to_offset, &landing));
	transfer_prepare(&end, &buffer, 0, MIB, 3);
	end_meet(&end);
	if (rank) {
		await_count(&end, &landing.handled, 1);
		end_meet(&end);
		require(!landing.fetched);
		require(meet(socket));
		await_count(&end, &landing.fetched, 1);
		require(buffer_holds(&buffer, 0, MIB, 3));
	} else {
		struct gate gate = gate_create(false);
		struct shunt_op_attr attr = {};
		struct shunt_request *request;

		gate_close(&gate);
		shunt_cuda_after_stream(&attr, gate.stream);
		request = send_to(&end, &buffer, 0, MIB, &attr);
		request_stays_pending(request);
		end_meet(&end);
		require(meet(socket));
		gate_open(&gate);
		require(!request_finish(request, NULL));
	}
	end_leave(&end);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(payloads_move_between_all_kinds, TEST_PAIR),
		GPU_TEST(payload_waits_for_its_stream, TEST_PAIR),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
