// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* GPU transfers among other work: contexts, threads, streams, captures, cancels and failures. */
#include <pthread.h>
#include <shunt/cuda.h>
#include <signal.h>

#include "gpu/transfer.h"
#include "util/compiler.h"

static void transfer_new_buffer(struct end *end, enum buffer_kind kind)
{
	struct buffer buffer = buffer_create(end->context, kind, MIB);

	transfer(end, &buffer, 0, 8);
	transfer(end, &buffer, 0, MIB);
	buffer_destroy(&buffer);
}

static void cuda_starts_only_when_the_program_starts_it(int rank, int socket)
{
	struct end end = end_join(rank, socket, 0);
	unsigned int flags;
	int count, active;

	transfer_new_buffer(&end, BUFFER_MALLOC);
	transfer_new_buffer(&end, BUFFER_SHUNT_HOST);
	require(cu.cuDeviceGetCount(&count) == CUDA_NOT_INITIALISED);

	require(!cu.cuInit(0));
	transfer_new_buffer(&end, BUFFER_MALLOC);
	transfer_new_buffer(&end, BUFFER_SHUNT_HOST);
	require(!cu.cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);

	gpu_select(0);
	transfer_new_buffer(&end, BUFFER_CUDA_MALLOC);
	end_leave(&end);
}

static void a_host_only_rank_receives_from_a_gpu(int rank, int socket)
{
	struct end end = end_join(rank, socket, 0);
	int count;

	if (!rank)
		gpu_select(0);
	transfer_new_buffer(&end, rank ? BUFFER_MALLOC : BUFFER_CUDA_MALLOC);
	transfer_new_buffer(&end, rank ? BUFFER_SHUNT_HOST : BUFFER_VMM);
	require(!rank || cu.cuDeviceGetCount(&count) == CUDA_NOT_INITIALISED);
	end_leave(&end);
}

struct errand {
	struct end *end;
	struct buffer *buffer;
};

static void *transfer_without_a_context(void *arg)
{
	struct errand *errand = arg;
	void *context;

	transfer(errand->end, errand->buffer, 0, errand->buffer->length);
	require(!cu.cuCtxGetCurrent(&context) && !context);
	return NULL;
}

static void transfer_in_a_thread(struct end *end, struct buffer *buffer)
{
	struct errand errand = { end, buffer };
	pthread_t thread;

	require(!pthread_create(&thread, NULL, transfer_without_a_context, &errand));
	require(!pthread_join(thread, NULL));
}

static void a_new_thread_needs_no_context(int rank, int socket)
{
	on_every_route(rank, socket, MIB, transfer_in_a_thread);
}

enum wait_for {
	WAIT_STREAM,
	WAIT_DEFAULT_STREAM,
	WAIT_EVENT,
	WAIT_WAYS
};

/* Shuts a new gate, behind which `attr` then orders an operation. */
static struct gate order_behind_gate(enum wait_for way, struct shunt_op_attr *attr)
{
	struct gate gate = gate_create(way == WAIT_DEFAULT_STREAM);
	static void *event;

	gate_close(&gate);
	*attr = (struct shunt_op_attr){ .size = sizeof(*attr) };
	if (way != WAIT_EVENT) {
		shunt_cuda_after_stream(attr, gate.stream);
		return gate;
	}
	require(event || !cu.cuEventCreate(&event, CUDA_EVENT_NO_TIMING));
	require(!cu.cuEventRecord(event, gate.stream));
	shunt_cuda_after_event(attr, event);
	return gate;
}

/*
 * The late rank's stream writes its buffer once the gate opens: the message, on the sender, and
 * on the receiver something that the message must then replace.
 */
static void transfer_behind_gate(struct end *end, struct buffer *buffer, size_t length,
				 int late_rank, enum wait_for way)
{
	struct buffer produced = buffer_create(NULL, BUFFER_PINNED, length);
	struct shunt_request *request;
	struct shunt_op_attr attr;
	struct gate gate;

	transfer_prepare(end, &produced, 0, length, way);
	if (end->rank != late_rank) {
		transfer_prepare(end, buffer, 0, length, way);
		request = end_post(end, buffer->at, length, 1, NULL);
		end_meet(end);
	} else {
		buffer_fill(buffer, 0, length, UNTOUCHED_SEED);
		gate = order_behind_gate(way, &attr);
		request = end_post(end, buffer->at, length, 1, &attr);
		end_meet(end);
		request_stays_pending(request);
		buffer_write_aside(buffer, &produced);
		gate_open(&gate);
	}
	require(!request_finish(request, NULL) && buffer_holds(buffer, 0, length, way));
	end_meet(end);
	buffer_destroy(&produced);
}

static void order_sends(struct end *end, struct buffer *buffer)
{
	for (int way = 0; way < WAIT_WAYS; way++)
		transfer_behind_gate(end, buffer, way % 2 ? buffer->length : 8, 0, way);
}

static void a_send_waits_for_a_stream_or_event(int rank, int socket)
{
	on_every_route(rank, socket, MIB, order_sends);
}

static void order_receives(struct end *end, struct buffer *buffer)
{
	for (int way = 0; way < WAIT_WAYS; way++)
		transfer_behind_gate(end, buffer, way % 2 ? buffer->length : 8, 1, way);
}

static void a_receive_waits_for_a_stream_or_event(int rank, int socket)
{
	on_every_route(rank, socket, MIB, order_receives);
}

static void an_empty_send_signals_the_end_of_a_stream(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct shunt_request *request;
	struct shunt_op_attr attr;
	struct gate gate;

	if (!rank)
		gate = order_behind_gate(WAIT_STREAM, &attr);
	request = end_post(&end, NULL, 0, 1, rank ? NULL : &attr);
	end_meet(&end);
	request_stays_pending(request);
	end_meet(&end);
	if (!rank)
		gate_open(&gate);
	require(!request_finish(request, NULL));
	end_leave(&end);
}

/* Two messages with one tag, of which the late rank's first operation waits for a stream. */
static void keep_order(struct end *end, struct buffer *buffer)
{
	for (int late_rank = 0; late_rank < 2; late_rank++) {
		const bool late = end->rank == late_rank;
		struct shunt_request *first, *second;
		struct shunt_op_attr attr;
		struct gate gate;

		transfer_prepare(end, buffer, 0, 8, 1);
		transfer_prepare(end, buffer, 8, 8, 2);
		if (late)
			gate = order_behind_gate(WAIT_STREAM, &attr);
		first = end_post(end, buffer->at, 8, 1, late ? &attr : NULL);
		second = end_post(end, buffer->at + 8, 8, 1, NULL);
		end_meet(end);
		if (late) {
			request_stays_pending(first);
			gate_open(&gate);
		}
		require(!request_finish(first, NULL) && !request_finish(second, NULL));
		require(buffer_holds(buffer, 0, 8, 1) && buffer_holds(buffer, 8, 8, 2));
	}
}

static void an_operation_that_waits_keeps_its_place(int rank, int socket)
{
	on_every_route(rank, socket, 16, keep_order);
}

/*
 * Rank 0 frees what rank 1 has mapped, and sends again, all while rank 1's GPU is busy. Memory from
 * cudaMalloc is left out, since the driver unmaps that only on an idle GPU.
 */
static void a_busy_gpu_does_not_hold_up_unmapping(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer kept = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);
	struct gate gate = gate_create(false);

	for (int kind = BUFFER_VMM; kind_exportable(kind); kind++) {
		struct buffer freed = rank ? kept : buffer_create(end.context, kind, 4 * MIB);

		transfer(&end, &freed, 0, MIB);
		transfer_prepare(&end, &kept, 0, MIB, kind);
		if (rank)
			gate_close(&gate);
		else
			buffer_destroy(&freed);
		for (int i = 0; i < 20; i++)
			shunt_worker_wait(end.worker, 2);
		end_meet(&end);
		require(!request_finish(end_post(&end, kept.at, MIB, 1, NULL), NULL));
		gate_open(&gate);
		require(buffer_holds(&kept, 0, MIB, kind));
	}
	end_leave(&end);
}

static void transfer_during_capture(struct end *end, struct buffer *buffer)
{
	struct gate gate = gate_create(false);
	struct shunt_op_attr attr = { .size = sizeof(attr) };
	struct shunt_request *request;
	void *graph;

	transfer_prepare(end, buffer, 0, buffer->length, 1);
	require(!cu.cuStreamBeginCapture(gate.stream, CUDA_CAPTURE_GLOBAL));
	shunt_cuda_after_stream(&attr, gate.stream);
	require_error(shunt_tag_send(end->peer, buffer->at, 8, 2, &attr, &request), -EINVAL,
		      "captured");
	require(!request_finish(end_post(end, buffer->at, buffer->length, 1, NULL), NULL));
	require(!cu.cuStreamEndCapture(gate.stream, &graph) && !cu.cuGraphDestroy(graph));
	require(buffer_holds(buffer, 0, buffer->length, 1));
}

static void a_first_transfer_leaves_a_capture_whole(int rank, int socket)
{
	on_every_route(rank, socket, MIB, transfer_during_capture);
}

static void cancel_unmatched(struct end *end, struct buffer *buffer)
{
	struct shunt_op_attr attr;
	struct gate gate = order_behind_gate(WAIT_STREAM, &attr);
	struct shunt_request *requests[] = {
		end_post(end, buffer->at, buffer->length, end->rank, NULL),
		end_post(end, buffer->at, buffer->length, end->rank, &attr),
	};

	end_meet(end);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		require(!shunt_cancel(requests[i]) &&
			request_finish(requests[i], NULL) == -ECANCELED);
	gate_open(&gate);
	transfer(end, buffer, 0, buffer->length);
}

static void an_unmatched_operation_is_cancelled(int rank, int socket)
{
	on_every_route(rank, socket, MIB, cancel_unmatched);
}

/* The GPUs stand still while one rank cancels, so copies are queued but have not run. */
static void cancel_under_way(struct end *end, struct buffer *buffer)
{
	for (int canceller = 0; canceller < 2; canceller++) {
		struct shunt_request *request;
		int result, theirs;

		transfer_prepare(end, buffer, 0, buffer->length, 1);
		controls->pause(true);
		request = end_post(end, buffer->at, buffer->length, 1, NULL);
		end_meet(end);
		request_stays_pending(request);
		end_meet(end);
		require(end->rank != canceller || !shunt_cancel(request));
		end_meet(end);
		result = shunt_wait(&request, 10, NULL);
		if (result == -ETIMEDOUT) {
			controls->pause(false);
			result = request_finish(request, NULL);
		}
		require(!result || result == -ECANCELED);
		require(result || buffer_holds(buffer, 0, buffer->length, 1));
		buffer_fill(buffer, 0, buffer->length, 2 + end->rank);
		controls->pause(false);
		end_meet(end);
		require(tell(end->socket, &result, sizeof(result)));
		require(hear(end->socket, &theirs, sizeof(theirs)) && theirs == result);
		test_sleep_us(10000);
		require(buffer_holds(buffer, 0, buffer->length, 2 + end->rank));
	}
	transfer(end, buffer, 0, 8);
}

static void nothing_lands_after_a_cancel(int rank, int socket)
{
	on_every_route(rank, socket, 10 * MIB, cancel_under_way);
}

static void a_worker_is_destroyed_in_mid_transfer(int rank, int socket)
{
	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct end end = end_join_on_gpu(rank, socket, 0);
		struct buffer buffer = buffer_create(end.context, kind, 8 * MIB);
		struct shunt_request *request = end_post(&end, buffer.at, buffer.length, 1, NULL);

		end_meet(&end);
		if (rank == kind % 2)
			shunt_worker_destroy(end.worker);
		else
			require(request_finish(request, NULL) != -ETIMEDOUT);
		require(meet(socket));
		buffer_fill(&buffer, 0, 8, 1);
		buffer_destroy(&buffer);
		shunt_context_destroy(end.context);
	}
}

static void fail_one_gpu(int rank, int socket, enum buffer_kind kind, int faulty_rank)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffer = buffer_create(NULL, kind, MIB);
	struct shunt_request *request;

	transfer(&end, &buffer, 0, MIB);
	controls->pause(rank == faulty_rank);
	request = end_post(&end, buffer.at, MIB, 1, NULL);
	request_stays_pending(request);
	end_meet(&end);
	if (rank == faulty_rank)
		controls->fault();
	require(request_finish(request, NULL) == (rank == faulty_rank ? -EIO : -EREMOTEIO));
	require(rank != faulty_rank || strstr(shunt_last_error(), "illegal access"));
	transfer_new_buffer(&end, BUFFER_MALLOC);
	end_leave(&end);
}

static void a_fault_of_the_receivers_gpu_fails_both_ends(int rank, int socket)
{
	fail_one_gpu(rank, socket, BUFFER_CUDA_MALLOC, 1);
}

static void a_fault_of_the_senders_gpu_fails_both_ends(int rank, int socket)
{
	fail_one_gpu(rank, socket, BUFFER_POOL, 0);
}

/* Rank 1 dies with its memory mapped here, a message on offer, and one of ours unread. */
static void a_killed_peer_fails_its_transfers(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct shunt_request *sends[BUFFER_PINNED], *receive;
	struct buffer buffers[BUFFER_PINNED];
	struct shunt_op_attr attr;
	struct gate gate;

	for (int kind = 0; kind_on_gpu(kind); kind++) {
		buffers[kind] = buffer_create(end.context, kind, MIB);
		for (int turn = 0; turn < 2; turn++) {
			transfer(&end, &buffers[kind], 0, MIB);
			end.rank = !end.rank;
		}
		require(!shunt_tag_send(end.peer, buffers[kind].at, MIB, kind, NULL, &sends[kind]));
	}
	/* The failures must not wait for a GPU that is busy. */
	if (!rank)
		gate = order_behind_gate(WAIT_STREAM, &attr);
	end_meet(&end);
	if (rank)
		raise(SIGKILL);
	for (int kind = 0; kind_on_gpu(kind); kind++)
		require(request_finish(sends[kind], NULL) == -ECONNRESET);
	gate_open(&gate);
	if (!shunt_tag_recv(end.worker, end.peer, buffers[0].at, MIB, 0, 0, NULL, &receive))
		require(request_finish(receive, NULL) == -ECONNRESET);
	buffer_fill(&buffers[0], 0, MIB, 1);
	require(buffer_holds(&buffers[0], 0, MIB, 1));
	shunt_context_destroy(end.context);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(cuda_starts_only_when_the_program_starts_it, TEST_PAIR),
		GPU_TEST(a_host_only_rank_receives_from_a_gpu, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(a_new_thread_needs_no_context, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(a_send_waits_for_a_stream_or_event, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(a_receive_waits_for_a_stream_or_event, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(an_empty_send_signals_the_end_of_a_stream, TEST_PAIR),
		GPU_TEST(an_operation_that_waits_keeps_its_place, TEST_PAIR),
		GPU_TEST(a_busy_gpu_does_not_hold_up_unmapping, TEST_PAIR),
		GPU_TEST(a_first_transfer_leaves_a_capture_whole, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(an_unmatched_operation_is_cancelled, TEST_PAIR),
		GPU_TEST(nothing_lands_after_a_cancel, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_worker_is_destroyed_in_mid_transfer, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(a_fault_of_the_receivers_gpu_fails_both_ends,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_fault_of_the_senders_gpu_fails_both_ends, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_killed_peer_fails_its_transfers,
			 TEST_PAIR | TEST_KILLS | TEST_ON_NETWORKS),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
