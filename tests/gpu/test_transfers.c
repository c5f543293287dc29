// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tagged messages on every kind of GPU memory: contents, paths, and memory that is freed. */
#include <stdlib.h>
#include <sys/resource.h>

#include "gpu/transfer.h"
#include "util/compiler.h"

/* For a long message with a GPU at one end at least. */
static enum shunt_protocol expected_protocol(enum buffer_kind from, enum buffer_kind to)
{
	bool is_nic = gpu_test_network[0] && strcmp(gpu_test_network, "tcp") != 0;

	if (is_nic && kind_registrable(from) && kind_registrable(to))
		return SHUNT_PROTOCOL_READ;
	if (gpu_test_network[0] || !kind_on_gpu(from) || !kind_on_gpu(to))
		return SHUNT_PROTOCOL_HOST_STAGED;
	return kind_exportable(from) ? SHUNT_PROTOCOL_MAPPED : SHUNT_PROTOCOL_GPU_STAGED;
}

static void every_kind_reaches_every_kind(int rank, int socket)
{
	static const size_t lengths[] = { 0, 1, 5000, 300 * KIB + 3 };
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffers[BUFFER_KINDS];

	for (int kind = 0; kind < BUFFER_KINDS; kind++)
		buffers[kind] = buffer_create(end.context, kind, 2 * CHUNK_BYTES);
	for (int pair = 0; pair < BUFFER_KINDS * BUFFER_KINDS; pair++) {
		enum buffer_kind from = pair / BUFFER_KINDS, to = pair % BUFFER_KINDS;
		enum shunt_protocol protocol = SHUNT_PROTOCOL_EAGER;

		/* The longer ones cross a chunk's end, at different points in the two ranks. */
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
			protocol = transfer(&end, &buffers[rank ? to : from],
					    CHUNK_BYTES - (rank ? 4001 : 77), lengths[i]);
		if (kind_on_gpu(from) || kind_on_gpu(to))
			require(protocol == expected_protocol(from, to));
	}
	for (int kind = 0; kind < BUFFER_KINDS; kind++)
		buffer_destroy(&buffers[kind]);
	end_leave(&end);
}

static void sweep_sizes(struct end *end, struct buffer *buffer)
{
	for (size_t length = 1; length <= CHUNK_BYTES; length *= 2)
		for (size_t near = length - 1; near <= length + 1; near++)
			transfer(end, buffer, end->rank, near);
	transfer(end, buffer, 0, buffer->length);
}

static void every_size_arrives(int rank, int socket)
{
	on_every_route(rank, socket, test_size(37, 600) * MIB / 2 + 5, sweep_sizes);
}

/* Filling all of it would take minutes, so probes lie across the limits of 32-bit numbers. */
static void send_huge(struct end *end, struct buffer *buffer)
{
	const size_t probes[] = { 0, GIB, 2 * GIB - MIB / 2, 4 * GIB - MIB / 2,
				  buffer->length - MIB };
	struct shunt_status status;

	for (size_t i = 0; i < ARRAY_SIZE(probes); i++)
		transfer_prepare(end, buffer, probes[i], MIB, i);
	require(!request_finish(end_post(end, buffer->at, buffer->length, 1, NULL), &status));
	require(status.length == buffer->length);
	for (size_t i = 0; i < ARRAY_SIZE(probes); i++)
		require(buffer_holds(buffer, probes[i], MIB, i));
}

static void a_huge_message_arrives(int rank, int socket)
{
	on_every_route(rank, socket, 4 * GIB + 2 * MIB + 1, send_huge);
}

static void send_before_receiving(struct end *end, struct buffer *buffer)
{
	struct shunt_request *requests[100];
	const size_t slot = buffer->length / ARRAY_SIZE(requests);
	struct shunt_status status;

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		transfer_prepare(end, buffer, i * slot, slot >> i % 12, i);
	while (end->rank && !shunt_tag_probe(end->worker, end->peer, ARRAY_SIZE(requests) - 1,
					     SHUNT_MASK_EXACT, &status))
		test_sleep_us(50);
	/* The receives are posted last to first. */
	for (size_t n = 0; n < ARRAY_SIZE(requests); n++) {
		size_t i = end->rank ? ARRAY_SIZE(requests) - 1 - n : n;

		requests[i] = end_post(end, buffer->at + i * slot, slot >> i % 12, i, NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		require(!request_finish(requests[i], NULL) &&
			buffer_holds(buffer, i * slot, slot >> i % 12, i));
	end_meet(end);
}

static void unexpected_messages_are_received_in_any_order(int rank, int socket)
{
	on_every_route(rank, socket, 10 * MIB, send_before_receiving);
}

static void truncate_messages(struct end *end, struct buffer *buffer)
{
	const size_t cases[][2] = {
		{ 16, 8 }, { 16, 0 }, { 3 * MIB, 8 }, { 3 * MIB, 2 * MIB + 8 }
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		size_t sent = cases[i][0], room = cases[i][1], ours = cases[i][end->rank];
		struct shunt_status status;

		transfer_prepare(end, buffer, 0, ours, i);
		buffer_fill(buffer, ours, 8, UNTOUCHED_SEED);
		require(request_finish(end_post(end, buffer->at, ours, i, NULL), &status) ==
			(end->rank ? -EMSGSIZE : 0));
		require(!end->rank || (status.length == room && status.sent_length == sent));
		require(buffer_holds(buffer, 0, ours, i));
		require(buffer_holds(buffer, ours, 8, UNTOUCHED_SEED));
	}
}

static void truncation_is_reported(int rank, int socket)
{
	on_every_route(rank, socket, 4 * MIB, truncate_messages);
}

static void exchange(struct end *end, struct buffer *buffer)
{
	const size_t half = buffer->length / 2;
	struct shunt_request *send, *receive;

	buffer_fill(buffer, 0, half, end->rank);
	require(!shunt_tag_send(end->peer, buffer->at, half, 1, NULL, &send));
	require(!shunt_tag_recv(end->worker, SHUNT_ANY_PEER, buffer->at + half, half, 0,
				SHUNT_MASK_ANY, NULL, &receive));
	require(!request_finish(send, NULL) && !request_finish(receive, NULL));
	require(buffer_holds(buffer, half, half, !end->rank));
}

static void both_ends_send_at_once(int rank, int socket)
{
	on_every_route(rank, socket, 20 * MIB, exchange);
}

static void the_path_says_what_is_staged_and_why(int rank, int socket)
{
	static const char *const reasons[] = { [BUFFER_VMM_PRIVATE] = "POSIX_FILE_DESCRIPTOR",
					       [BUFFER_POOL] = "cudaMallocAsync",
					       [BUFFER_MANAGED] = "managed" };
	struct end end = end_join_on_gpu(rank, socket, 0);

	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, MIB);
		uint64_t staged = stats_of(&end).staged_transfers;
		struct shunt_path path = path_of(&end, &buffer);

		require(path.memory ==
			(kind == BUFFER_MANAGED ? SHUNT_MEMORY_MANAGED : SHUNT_MEMORY_DEVICE));
		require(kind_exportable(kind) || strstr(path.why, reasons[kind]));
		require(transfer(&end, &buffer, 0, MIB) == path.protocol);
		require(rank || stats_of(&end).staged_transfers == staged + !kind_exportable(kind));
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

/* Either end may be the strict one. */
static void strict_mode_refuses_to_stage(int rank, int socket)
{
	for (int strict_rank = 0; strict_rank < 2; strict_rank++) {
		struct end end = end_join_on_gpu(rank, socket,
						 rank == strict_rank ? SHUNT_CONTEXT_STRICT : 0);
		struct buffer plain = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);
		struct buffer pool = buffer_create(NULL, BUFFER_POOL, MIB);

		transfer_prepare(&end, &pool, 0, MIB, 1);
		require(request_finish(end_post(&end, pool.at, MIB, 1, NULL), NULL) == -ENOTSUP);
		require(strstr(shunt_last_error(), "SHUNT_STRICT"));
		require(!rank || buffer_holds(&pool, 0, MIB, UNTOUCHED_SEED));
		require(transfer(&end, &plain, 0, MIB) == SHUNT_PROTOCOL_MAPPED);
		end_leave(&end);
	}
}

static void bad_buffers_are_refused_when_posted(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, rank ? SHUNT_CONTEXT_NO_GPU : 0);
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8);
	struct shunt_alloc_attr device = { .memory = SHUNT_MEMORY_DEVICE };
	const char *words = rank ? "SHUNT_GPU" : "ends after 8 bytes";
	const int error = rank ? -ENOTSUP : -EFAULT;
	const size_t length = rank ? 8 : 9;
	struct shunt_request *request;
	void *address;

	require_error(shunt_tag_send(end.peer, buffer.at, length, 1, NULL, &request), error, words);
	require_error(shunt_tag_recv(end.worker, end.peer, buffer.at, length, 1, 0, NULL, &request),
		      error, words);
	if (rank) {
		require_error(shunt_alloc(end.context, 8, &device, &address), error, words);
		buffer = buffer_create(NULL, BUFFER_PINNED, 8);
	}
	transfer(&end, &buffer, 0, 8);
	end_leave(&end);
}

static void new_memory_at_an_old_address_is_sent(int rank, int socket)
{
	static const size_t lengths[] = { 1000, 1000, 3000, 500, 3 * MIB, 3 * MIB, 6 * MIB };
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer neighbour = buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	unsigned int reused = 0;
	struct buffer buffer;
	char *last = NULL;

	transfer(&end, &neighbour, 0, 1000);
	for (int kind = 0; kind_exportable(kind); kind++) {
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
			buffer = buffer_create(end.context, kind, lengths[i]);
			reused += buffer.at == last;
			last = buffer.at;
			require(transfer(&end, &buffer, 0, lengths[i]) == SHUNT_PROTOCOL_MAPPED);
			buffer_destroy(&buffer);
		}
	}
	require(reused);
	transfer(&end, &neighbour, 0, 1000);

	buffer = buffer_create(NULL, BUFFER_VMM, 3 * CHUNK_BYTES);
	for (size_t chunk = 0; chunk < 3; chunk++) {
		transfer(&end, &buffer, 0, buffer.length);
		buffer_replace_chunk(&buffer, chunk);
	}
	end_leave(&end);
}

static void short_messages_take_one_mapping_and_one_kernel(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer plain = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);
	struct buffer chunks = buffer_create(NULL, BUFFER_VMM, 2 * CHUNK_BYTES);

	for (int i = 0; i < 5; i++) {
		transfer(&end, &plain, i, 8);
		transfer(&end, &chunks, CHUNK_BYTES - 4, 8);
	}
	require(controls->imports() == (rank ? 3 : 0) && controls->copies() == (rank ? 15 : 0));
	require(controls->launches() == controls->copies());
	end_leave(&end);
}

static void a_peer_lets_go_of_freed_memory(int rank, int socket)
{
	const size_t length = driver_is_real ? 256 * MIB : 16 * MIB;
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer kept = buffer_create(NULL, BUFFER_CUDA_MALLOC, length);

	transfer(&end, &kept, 0, length);
	for (int kind = 0; kind_exportable(kind); kind++) {
		size_t before = gpu_unused_bytes();
		struct buffer freed = kept;

		end_meet(&end);
		if (!rank)
			freed = buffer_create(end.context, kind, length);
		transfer(&end, &freed, 0, length);
		if (!rank)
			buffer_destroy(&freed);
		end_meet(&end);
		/* No more is sent: making progress must be enough. */
		while (gpu_unused_bytes() + length / 4 < before)
			shunt_worker_wait(end.worker, 5);
		end_meet(&end);
	}
	end_leave(&end);
}

static void more_chunks_than_descriptors_are_sent(int rank, int socket)
{
	const size_t chunks = 150;
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffer = buffer_create(NULL, rank ? BUFFER_CUDA_MALLOC : BUFFER_VMM,
					     rank ? 16 : chunks * CHUNK_BYTES);
	/* The double has a descriptor of its own for each chunk. */
	struct rlimit limit = { 280, 280 };

	require(!setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t i = 1; i < 2 * chunks; i++)
		require(transfer(&end, &buffer, rank ? 0 : (i % (chunks - 1) + 1) * CHUNK_BYTES - 8,
				 16) == SHUNT_PROTOCOL_MAPPED);
	end_leave(&end);
}

static void send_within_process(struct shunt_worker *from, struct shunt_worker *to,
				struct buffer *source, struct buffer *target,
				enum shunt_protocol protocol)
{
	struct shunt_request *send, *receive;
	struct shunt_status status = {};
	int sent = -EINPROGRESS, received = -EINPROGRESS;
	struct shunt_address address;
	struct shunt_peer *peer;

	buffer_fill(source, 0, source->length, source->kind);
	buffer_fill(target, 0, target->length, UNTOUCHED_SEED);
	require(!shunt_worker_address(to, &address));
	require(!shunt_connect(from, &address, sizeof(address), &peer));
	require(!shunt_tag_send(peer, source->at, source->length, 1, NULL, &send));
	require(!shunt_tag_recv(to, SHUNT_ANY_PEER, target->at, target->length, 0, 0, NULL,
				&receive));
	while (sent == -EINPROGRESS || received == -EINPROGRESS) {
		if (sent == -EINPROGRESS)
			sent = shunt_test(&send, NULL);
		if (received == -EINPROGRESS)
			received = shunt_test(&receive, &status);
		test_sleep_us(10);
	}
	require(!sent && !received && status.protocol == protocol);
	require(buffer_holds(target, 0, target->length, source->kind));
}

/* From GPU 0, to the sending worker itself and to another. */
static void send_to_own_gpu(int gpu, bool reachable)
{
	struct shunt_worker *workers[2];
	struct shunt_context *context;
	struct buffer target;

	require(!shunt_context_create(NULL, &context));
	for (int i = 0; i < 2; i++)
		require(!shunt_worker_create(context, NULL, &workers[i]));
	gpu_select(gpu);
	target = buffer_create(NULL, BUFFER_CUDA_MALLOC, CHUNK_BYTES + 9);
	gpu_select(0);
	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct buffer source = buffer_create(context, kind, target.length);
		enum shunt_protocol direct =
			kind_exportable(kind) ? SHUNT_PROTOCOL_MAPPED : SHUNT_PROTOCOL_GPU_STAGED;

		for (int i = 0; i < 2; i++)
			send_within_process(workers[0], workers[i], &source, &target,
					    reachable ? direct : SHUNT_PROTOCOL_HOST_STAGED);
		buffer_destroy(&source);
	}
	shunt_context_destroy(context);
}

static void a_process_sends_to_itself(int rank, int socket)
{
	send_to_own_gpu(0, true);
}

static void one_thread_drives_two_gpus(int rank, int socket)
{
	send_to_own_gpu(1, true);
	send_to_own_gpu(2, false);
}

/* Each rank uses the first GPU of its list. `why` is NULL if they can map each other's. */
static void send_between_gpus(int rank, int socket, const char *visible, const char *why)
{
	struct end end;

	setenv("CUDA_VISIBLE_DEVICES", visible, 1);
	end = end_join_on_gpu(rank, socket, 0);
	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, CHUNK_BYTES + 9);
		enum shunt_protocol protocol = transfer(&end, &buffer, 0, buffer.length);
		struct shunt_path path = path_of(&end, &buffer);

		require((protocol == SHUNT_PROTOCOL_HOST_STAGED) == !!why);
		require(rank || (path.protocol == protocol && (!why || strstr(path.why, why))));
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

static void every_rank_calls_its_own_gpu_0(int rank, int socket)
{
	send_between_gpus(rank, socket, rank ? "1,0" : "0,1", NULL);
}

static void an_invisible_gpu_is_reached_through_the_host(int rank, int socket)
{
	send_between_gpus(rank, socket, rank ? "1" : "0", "cannot see the GPU");
}

static void a_gpu_without_peer_access_is_reached_through_the_host(int rank, int socket)
{
	send_between_gpus(rank, socket, rank ? "2,0" : "0,2", "no peer access");
}

/* That one pair of GPUs has no peer access says nothing of the next. */
static void each_pair_of_gpus_gets_its_own_path(int rank, int socket)
{
	struct end end = end_join(rank, socket, 0);
	struct buffer buffers[3];

	for (int gpu = 0; gpu < 3; gpu++) {
		gpu_select(gpu);
		buffers[gpu] = buffer_create(NULL, BUFFER_CUDA_MALLOC, 4096);
	}
	for (int pair = 0; pair < 18; pair++) {
		int from = 2 - pair / 3 % 3, to = pair % 3;

		require(transfer(&end, &buffers[rank ? to : from], 0, 4096) ==
			((from == 2) == (to == 2) ? SHUNT_PROTOCOL_MAPPED :
						    SHUNT_PROTOCOL_HOST_STAGED));
	}
	end_leave(&end);
}

static void strict_mode_refuses_an_unreachable_gpu(int rank, int socket)
{
	struct end end = end_join(rank, socket, SHUNT_CONTEXT_STRICT);
	struct buffer buffer;

	gpu_select(2 * rank);
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8);
	for (int i = 0; i < 2; i++)
		require_error(request_finish(end_post(&end, buffer.at, 8, 1, NULL), NULL), -ENOTSUP,
			      rank ? "no peer access" : "SHUNT_STRICT");
	end_leave(&end);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(every_kind_reaches_every_kind, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(every_size_arrives, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(a_huge_message_arrives, TEST_PAIR | TEST_REAL_ONLY | TEST_ON_NETWORKS),
		GPU_TEST(unexpected_messages_are_received_in_any_order,
			 TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(truncation_is_reported, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(both_ends_send_at_once, TEST_PAIR | TEST_ON_NETWORKS),
		GPU_TEST(the_path_says_what_is_staged_and_why, TEST_PAIR),
		GPU_TEST(strict_mode_refuses_to_stage, TEST_PAIR),
		GPU_TEST(bad_buffers_are_refused_when_posted, TEST_PAIR),
		GPU_TEST(new_memory_at_an_old_address_is_sent, TEST_PAIR),
		GPU_TEST(short_messages_take_one_mapping_and_one_kernel,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_peer_lets_go_of_freed_memory, TEST_PAIR),
		GPU_TEST(more_chunks_than_descriptors_are_sent, TEST_PAIR),
		GPU_TEST(a_process_sends_to_itself, 0),
		GPU_TEST(one_thread_drives_two_gpus, TEST_DOUBLE_ONLY),
		GPU_TEST(every_rank_calls_its_own_gpu_0, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(an_invisible_gpu_is_reached_through_the_host,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_gpu_without_peer_access_is_reached_through_the_host,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(each_pair_of_gpus_gets_its_own_path, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(strict_mode_refuses_an_unreachable_gpu, TEST_PAIR | TEST_DOUBLE_ONLY),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
