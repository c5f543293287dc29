// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* GPU memory on networks: staging for `tcp`, and registrations with a model of a GPUDirect NIC. */
#include <stdlib.h>

#include "gpu/transfer.h"
#include "transport/pins.h"
#include "util/compiler.h"

#define PIECE_BYTES (256 * KIB)
#define NR_PIECES 8

static struct end join_over_tcp(int rank, int socket, uint32_t flags)
{
	require(!setenv("SHUNT_PLUGINS", "tcp", 1) && !setenv("SHUNT_NICS", "lo", 1));
	return end_join_on_gpu(rank, socket, flags);
}

static void staging_for_tcp_is_reported(int rank, int socket)
{
	struct end end = join_over_tcp(rank, socket, 0);

	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, MIB);
		struct shunt_path path = path_of(&end, &buffer);

		require(!strcmp(path.plugin, "tcp") && strstr(path.why, "cannot register"));
		require(path.protocol == SHUNT_PROTOCOL_HOST_STAGED);
		require(transfer(&end, &buffer, 0, MIB) == path.protocol);
		require(stats_of(&end).staged_transfers == kind + 1u);
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

static void strict_mode_refuses_tcp_between_gpus(int rank, int socket)
{
	for (int strict_rank = 0; strict_rank < 2; strict_rank++) {
		struct end end =
			join_over_tcp(rank, socket, rank == strict_rank ? SHUNT_CONTEXT_STRICT : 0);
		struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);

		transfer_prepare(&end, &buffer, 0, MIB, 1);
		require_error(request_finish(end_post(&end, buffer.at, MIB, 1, NULL), NULL),
			      -ENOTSUP, "SHUNT_STRICT");
		require(!rank || buffer_holds(&buffer, 0, MIB, UNTOUCHED_SEED));
		end_leave(&end);
	}
}

/* With its GPU standing still, the sender asks for a window of pieces, and for no more. */
static void staging_is_pipelined_and_bounded(int rank, int socket)
{
	struct end end = join_over_tcp(rank, socket, 0);
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 4 * NR_PIECES * PIECE_BYTES);
	struct shunt_request *request;
	unsigned int before;

	transfer_prepare(&end, &buffer, 0, buffer.length, 1);
	before = controls->copies();
	controls->pause(!rank);
	request = end_post(&end, buffer.at, buffer.length, 1, NULL);
	while (!rank && controls->copies() == before)
		require(shunt_test(&request, NULL) == -EINPROGRESS);
	request_stays_pending(request);
	require(controls->copies() - before == (rank ? 0 : NR_PIECES));
	end_meet(&end);
	controls->pause(false);
	require(!request_finish(request, NULL) && buffer_holds(&buffer, 0, buffer.length, 1));
	end_leave(&end);
}

static void allocation_is_registered_once(int rank, int socket)
{
	const struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, 0);

	for (int kind = 0; kind_registrable(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, 3 * CHUNK_BYTES);
		uint64_t before = nic->gpu_registrations;

		require(transfer(&end, &buffer, 0, buffer.length) == SHUNT_PROTOCOL_READ);
		for (size_t i = 1; i < 4; i++)
			require(transfer(&end, &buffer, i * CHUNK_BYTES - 9, i < 3 ? 18 : 9) ==
				SHUNT_PROTOCOL_READ);
		require(nic->gpu_registrations == before + 1);
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

/* The model keeps the old pages, as a NIC does, so a stale registration shows in the data. */
static void new_memory_at_an_old_address_is_registered_afresh(int rank, int socket)
{
	static const size_t lengths[] = { 1000, 1000, 3000, 500, 3 * MIB, 3 * MIB, 6 * MIB };
	unsigned int reused = 0;
	struct buffer buffer;
	char *last = NULL;
	struct end end;

	fakenic_choose();
	end = end_join_on_gpu(rank, socket, 0);
	for (int kind = 0; kind_registrable(kind); kind++) {
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
			buffer = buffer_create(end.context, kind, lengths[i]);
			reused += buffer.at == last;
			last = buffer.at;
			require(transfer(&end, &buffer, 0, lengths[i]) == SHUNT_PROTOCOL_READ);
			buffer_destroy(&buffer);
		}
	}
	require(reused);
	buffer = buffer_create(NULL, BUFFER_VMM, 3 * CHUNK_BYTES);
	for (size_t turn = 0; turn < 4; turn++) {
		require(transfer(&end, &buffer, 0, buffer.length) == SHUNT_PROTOCOL_READ);
		buffer_replace_chunk(&buffer, turn % 3);
	}
	end_leave(&end);
}

static void freed_memory_is_let_go(int rank, int socket)
{
	const struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, 0);

	for (int kind = 0; kind_registrable(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, 2 * CHUNK_BYTES);

		transfer(&end, &buffer, 0, buffer.length);
		require(nic->gpu_bytes == buffer.length);
		buffer_destroy(&buffer);
		/* No more is sent: making progress must be enough. */
		while (nic->gpu_bytes)
			shunt_worker_wait(end.worker, 5);
	}
	end_leave(&end);
}

static void ranges_of_many_chunks_do_not_pile_up(int rank, int socket)
{
	const size_t chunks = 300;
	const struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffer = buffer_create(NULL, rank ? BUFFER_CUDA_MALLOC : BUFFER_VMM,
					     rank ? 16 : chunks * CHUNK_BYTES);

	for (size_t i = 1; i < chunks; i++)
		require(transfer(&end, &buffer, rank ? 0 : i * CHUNK_BYTES - 8, 16) ==
			SHUNT_PROTOCOL_READ);
	require(rank || nic->gpu_bytes == 256 * 2 * CHUNK_BYTES);
	end_leave(&end);
}

static void full_window_evicts_and_then_stages(int rank, int socket)
{
	struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct buffer buffers[3], large = buffer_create(NULL, BUFFER_CUDA_MALLOC, 6 * MIB);

	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		buffers[i] = buffer_create(NULL, BUFFER_CUDA_MALLOC, 2 * MIB);
	for (int narrow_rank = 0; narrow_rank < 2; narrow_rank++) {
		nic->gpu_window = rank == narrow_rank ? 5 * MIB : 0;
		for (size_t i = 0; i < 2 * ARRAY_SIZE(buffers); i++)
			require(transfer(&end, &buffers[i % 3], 0, MIB) == SHUNT_PROTOCOL_READ);
		/* A part fits where its allocation does not. */
		require(transfer(&end, &large, 5, MIB) == SHUNT_PROTOCOL_READ);
		buffer_destroy(&large);
		large = buffer_create(NULL, BUFFER_CUDA_MALLOC, 6 * MIB);
		require(transfer(&end, &large, 0, large.length) == SHUNT_PROTOCOL_HOST_STAGED);
		require(rank || path_of(&end, &large).protocol == SHUNT_PROTOCOL_HOST_STAGED);
		buffer_destroy(&large);
		large = buffer_create(NULL, BUFFER_CUDA_MALLOC, 6 * MIB);
	}
	end_leave(&end);
}

static void users_registration_serves_every_part(int rank, int socket)
{
	const struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, SHUNT_CONTEXT_STRICT);
	struct buffer buffer = buffer_create(NULL, BUFFER_VMM, 3 * CHUNK_BYTES);
	struct shunt_registration *registration;

	require(!shunt_register(end.context, buffer.at, buffer.length, NULL, &registration));
	for (size_t offset = 0; offset < 2 * CHUNK_BYTES; offset += MIB + 1)
		require(transfer(&end, &buffer, offset, MIB) == SHUNT_PROTOCOL_READ);
	require(nic->gpu_registrations == 1);
	require(!shunt_deregister(end.context, registration) && !nic->gpu_bytes);
	end_leave(&end);
}

/* Of the double's GPUs, the first needs that and the third does not. */
static void what_a_nic_has_read_into_a_gpu_is_flushed(int rank, int socket)
{
	struct end end;

	fakenic_choose();
	end = end_join_on_gpu(rank, socket, 0);
	for (int gpu = 0; gpu <= 2; gpu += 2) {
		unsigned int before = controls->flushes();
		struct buffer buffer;

		gpu_select(gpu);
		buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);
		require(transfer(&end, &buffer, 0, MIB) == SHUNT_PROTOCOL_READ);
		require(controls->flushes() - before == (rank && !gpu));
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

static void a_gpu_that_cannot_be_flushed_is_staged(int rank, int socket)
{
	const struct fakenic_controls *nic = fakenic_choose();
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct shunt_registration *registration;
	struct buffer buffer;

	if (rank)
		controls->refuse_rdma();
	buffer = buffer_create(end.context, BUFFER_SHUNT_DEVICE, MIB);
	require(transfer(&end, &buffer, 0, MIB) == SHUNT_PROTOCOL_HOST_STAGED);
	if (rank) {
		require(strstr(path_of(&end, &buffer).why, "nor lets them be flushed"));
		require_error(shunt_register(end.context, buffer.at, MIB, NULL, &registration),
			      -EOPNOTSUPP, "nor lets them be flushed");
		require(!nic->gpu_registrations && !controls->flushes());
	}
	buffer_destroy(&buffer);
	/* The third orders a NIC's writes itself. */
	gpu_select(2);
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, MIB);
	require(transfer(&end, &buffer, 0, MIB) == SHUNT_PROTOCOL_READ);
	end_leave(&end);
}

static void both_rails_carry_what_is_read_and_what_is_staged(int rank, int socket)
{
	struct fakenic_controls *nic = fakenic_choose();
	struct end end;

	require(!setenv("FAKENIC_DEVICES", "2", 1));
	end = end_join_on_gpu(rank, socket, 0);
	for (int is_staged = 0; is_staged < 2; is_staged++) {
		struct buffer buffer;

		nic->gpu_window = is_staged;
		buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 6 * MIB);
		while (path_of(&end, &buffer).nr_stripes < 2)
			shunt_worker_wait(end.worker, 5);
		end_meet(&end);
		memset(nic->moved_bytes, 0, sizeof(nic->moved_bytes));
		require(transfer(&end, &buffer, 0, buffer.length) ==
			(is_staged ? SHUNT_PROTOCOL_HOST_STAGED : SHUNT_PROTOCOL_READ));
		/* The receiver reads, and the sender stages. */
		require(rank == is_staged ||
			min_u64(nic->moved_bytes[0], nic->moved_bytes[1]) >= 32 * KIB);
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(staging_for_tcp_is_reported, TEST_PAIR),
		GPU_TEST(strict_mode_refuses_tcp_between_gpus, TEST_PAIR),
		GPU_TEST(staging_is_pipelined_and_bounded, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(allocation_is_registered_once, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(new_memory_at_an_old_address_is_registered_afresh,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(freed_memory_is_let_go, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(ranges_of_many_chunks_do_not_pile_up, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(full_window_evicts_and_then_stages, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(users_registration_serves_every_part, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(what_a_nic_has_read_into_a_gpu_is_flushed, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_gpu_that_cannot_be_flushed_is_staged, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(both_rails_carry_what_is_read_and_what_is_staged,
			 TEST_PAIR | TEST_DOUBLE_ONLY),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
