// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One-sided transfers on GPU memory. Rank 0 is the initiator, and rank 1 has the window. */
#include <shunt/cuda.h>
#include <shunt/devices.h>
#include <shunt/rma.h>
#include <signal.h>

#include "gpu/transfer.h"
#include "util/compiler.h"

#define WORD sizeof(uint64_t)
/* Of VMM memory, three chunks. */
#define BUFFER_BYTES (2 * CHUNK_BYTES + 4 * KIB)

/* Each rank's buffer, and the window on rank 1's. */
struct side {
	struct end *end;
	struct buffer buffer;
	struct shunt_window *window;
	struct shunt_remote *remote;
};

static bool peers_may_map(void)
{
	struct shunt_device_list *list;
	bool may;

	require(!shunt_device_list_create(NULL, &list));
	may = shunt_device_list_get(list, 0)->caps & SHUNT_CAP_PEERS_MAY_MAP;
	shunt_device_list_destroy(list);
	return may;
}

static struct side side_open(struct end *end, enum buffer_kind local, enum buffer_kind target,
			     size_t length)
{
	struct side side = { .end = end,
			     .buffer = buffer_create(end->context, end->rank ? target : local,
						     length) };
	struct shunt_key key;

	buffer_fill(&side.buffer, 0, length, end->rank ? UNTOUCHED_SEED : 1);
	if (end->rank) {
		require(!shunt_window_create(end->worker, side.buffer.at, length, NULL,
					     &side.window));
		require(!shunt_window_key(side.window, &key) &&
			tell(end->socket, &key, sizeof(key)));
	} else {
		require(hear(end->socket, &key, sizeof(key)));
		require(!shunt_remote_open(end->peer, &key, sizeof(key), &side.remote));
	}
	return side;
}

static void side_close(struct side *side)
{
	end_meet(side->end);
	shunt_remote_close(side->remote);
	require(!shunt_window_destroy(side->window, TEST_TIMEOUT_MS));
	end_meet(side->end);
	buffer_destroy(&side->buffer);
}

static struct shunt_remote_info info_of(const struct side *side)
{
	struct shunt_remote_info info = { .size = sizeof(info) };

	require(!shunt_remote_query(side->remote, side->buffer.at, side->buffer.length, &info));
	return info;
}

static int flush(struct end *end)
{
	struct shunt_request *request;

	return shunt_rma_flush(end->worker, end->peer, &request) ?: request_finish(request, NULL);
}

static uint64_t read_word(const struct buffer *buffer, size_t offset)
{
	uint64_t word;

	require(!cu.cuMemcpy((uintptr_t)&word, (uintptr_t)buffer->at + offset, sizeof(word)));
	return word;
}

static void put_then_get(struct side *side, size_t offset, size_t length)
{
	struct buffer *buffer = &side->buffer;
	struct end *end = side->end;

	buffer_fill(buffer, 0, offset, end->rank);
	buffer_fill(buffer, offset, length, end->rank ? UNTOUCHED_SEED : length);
	buffer_fill(buffer, offset + length, 1, end->rank);
	end_meet(end);
	require(end->rank ||
		(!shunt_put(side->remote, offset, buffer->at + offset, length, NULL, NULL) &&
		 !flush(end)));
	end_meet(end);
	require(buffer_holds(buffer, offset, length, length));
	if (end->rank)
		buffer_fill(buffer, offset, length, ~length);
	end_meet(end);
	require(end->rank ||
		(!shunt_get(side->remote, offset, buffer->at + offset, length, NULL, NULL) &&
		 !flush(end)));
	require(buffer_holds(buffer, offset, length, ~length));
	require(buffer_holds(buffer, 0, offset, end->rank));
	require(buffer_holds(buffer, offset + length, 1, end->rank));
	end_meet(end);
}

static void every_kind_reaches_every_window(int rank, int socket)
{
	static const enum buffer_kind locals[] = { BUFFER_CUDA_MALLOC, BUFFER_POOL, BUFFER_MALLOC };
	struct end end = end_join_on_gpu(rank, socket, 0);
	bool may_map = peers_may_map();

	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	for (size_t i = 0; i < BUFFER_KINDS * ARRAY_SIZE(locals); i++) {
		enum buffer_kind local = locals[i / BUFFER_KINDS], target = i % BUFFER_KINDS;
		size_t length = target == BUFFER_VMM || driver_is_real ? BUFFER_BYTES : 300 * KIB;
		struct side side = side_open(&end, local, target, length);
		bool is_mapped =
			kind_on_gpu(local) ? kind_exportable(target) : target == BUFFER_SHUNT_HOST;

		require(rank || (info_of(&side).protocol == SHUNT_PROTOCOL_MAPPED) ==
					(is_mapped && may_map));
		put_then_get(&side, 8, 8);
		put_then_get(&side, 3, length - 5);
		side_close(&side);
	}
	end_leave(&end);
}

static void a_get_by_a_nic_is_flushed_once(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, 4 * KIB);
	bool is_by_nic = !rank && info_of(&side).protocol == SHUNT_PROTOCOL_DIRECT;

	put_then_get(&side, 8, KIB);
	require(controls->flushes() == is_by_nic);
	side_close(&side);
	end_leave(&end);
}

static void a_gpu_that_cannot_be_flushed_is_staged(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side;

	controls->refuse_rdma();
	side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, 4 * KIB);
	require(rank || info_of(&side).protocol != SHUNT_PROTOCOL_DIRECT);
	put_then_get(&side, 8, KIB);
	side_close(&side);
	end_leave(&end);
}

static void a_mapped_window_needs_nothing_of_its_target(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, SHUNT_CONTEXT_STRICT);

	for (enum buffer_kind kind = 0; kind_exportable(kind); kind++) {
		struct side side = side_open(&end, BUFFER_CUDA_MALLOC, kind, BUFFER_BYTES);
		struct shunt_signal signal = { sizeof(signal), 0, NULL, BUFFER_BYTES - WORD, 42 };
		size_t length = signal.offset;

		if (!rank) {
			require(info_of(&side).flags == SHUNT_REMOTE_ATOMICS_NEED_PROGRESS);
			require(!shunt_put_signal(side.remote, 0, side.buffer.at, length, &signal,
						  NULL, NULL));
			require(!flush(&end));
			buffer_fill(&side.buffer, 0, length, UNTOUCHED_SEED);
			require(!shunt_get(side.remote, 0, side.buffer.at, BUFFER_BYTES, NULL,
					   NULL));
			require(!flush(&end) && !stats_of(&end).staged_transfers);
		}
		/* Unlike end_meet(), this makes no progress. */
		require(meet(socket));
		require(buffer_holds(&side.buffer, 0, length, 1) &&
			read_word(&side.buffer, length) == 42);
		side_close(&side);
	}
	end_leave(&end);
}

static void atomics_change_a_word_on_the_gpu(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, 2 * WORD);
	/* Each holds the operand, the value to compare with, and the old value. */
	static const uint64_t steps[][3] = {
		[SHUNT_ATOMIC_ADD] = { 1ull << 40, 0, 100 },
		[SHUNT_ATOMIC_SWAP] = { 6, 0, (1ull << 40) + 100 },
		[SHUNT_ATOMIC_COMPARE_SWAP] = { 0xfc, 6, 6 },
		[SHUNT_ATOMIC_AND] = { 0x3f, 0, 0xfc },
		[SHUNT_ATOMIC_OR] = { 0x105, 0, 0x3c },
		[SHUNT_ATOMIC_XOR] = { 0xff, 0, 0x13d },
	};
	uint64_t olds[ARRAY_SIZE(steps)], zero = 0;

	if (!rank) {
		require(!shunt_put(side.remote, WORD, &zero, WORD, NULL, NULL) &&
			!shunt_rma_fence(end.peer));
		for (int i = 0; i < 100; i++)
			require(!shunt_atomic(side.remote, WORD, SHUNT_ATOMIC_ADD, 1, 0, NULL,
					      NULL));
		for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
			require(!shunt_rma_fence(end.peer) &&
				!shunt_atomic(side.remote, WORD, i, steps[i][0], steps[i][1],
					      &olds[i], NULL));
		require(!shunt_atomic(side.remote, WORD, SHUNT_ATOMIC_COMPARE_SWAP, 1, 2, NULL,
				      NULL));
		require(!flush(&end));
		for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
			require(olds[i] == steps[i][2]);
		require_error(shunt_atomic(side.remote, 0, SHUNT_ATOMIC_ADD, 1, 0,
					   (uint64_t *)side.buffer.at, NULL),
			      -EINVAL, "host memory");
	}
	end_meet(&end);
	require(!rank || (read_word(&side.buffer, WORD) == 0x1c2 &&
			  buffer_holds(&side.buffer, 0, WORD, UNTOUCHED_SEED)));
	require_error(shunt_signal_wait(end.worker, (uint64_t *)side.buffer.at, 1, 0), -EINVAL,
		      "host memory");
	side_close(&side);
	end_leave(&end);
}

/* On the double, the GPUs stand still meanwhile, and the signal must not come. */
static void put_and_watch_signal(struct side *data, struct side *flag, uint32_t flags,
				 uint64_t seed)
{
	uint64_t before = data->end->rank ? read_word(&flag->buffer, 0) : 0;
	struct shunt_signal signal = { sizeof(signal), flags, flag->remote, 0, seed };
	struct end *end = data->end;
	size_t length = data->buffer.length;

	if (!end->rank)
		buffer_fill(&data->buffer, 0, length, seed);
	end_meet(end);
	if (controls && !kind_on_gpu(flag->buffer.kind))
		controls->pause(true);
	require(end->rank ||
		!shunt_put_signal(data->remote, 0, data->buffer.at, length, &signal, NULL, NULL));
	if (controls && !kind_on_gpu(flag->buffer.kind)) {
		end_meet(end);
		for (int i = 0; i < 50; i++)
			shunt_worker_wait(end->worker, 0);
		require(!end->rank || !kind_on_gpu(data->buffer.kind) || !peers_may_map() ||
			*(uint64_t *)flag->buffer.at == before);
		end_meet(end);
		controls->pause(false);
	}
	while (end->rank && read_word(&flag->buffer, 0) == before)
		shunt_worker_wait(end->worker, 1);
	require(end->rank ? buffer_holds(&data->buffer, 0, length, seed) : !flush(end));
	require(!end->rank || read_word(&flag->buffer, 0) == (flags ? before + seed : seed));
}

static void a_signal_follows_gpu_data(int rank, int socket)
{
	static const enum buffer_kind routes[][2] = {
		{ BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC },
		{ BUFFER_CUDA_MALLOC, BUFFER_POOL },
		{ BUFFER_CUDA_MALLOC, BUFFER_SHUNT_HOST },
		{ BUFFER_MALLOC, BUFFER_CUDA_MALLOC },
	};
	static const enum buffer_kind flag_kinds[] = { BUFFER_CUDA_MALLOC, BUFFER_SHUNT_HOST,
						       BUFFER_MALLOC };

	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(routes) * ARRAY_SIZE(flag_kinds); i++) {
		/* A new pair has no old buffer to unmap, which would wait for the paused GPU. */
		struct end end = end_join_on_gpu(rank, socket, 0);
		enum buffer_kind kind = flag_kinds[i / ARRAY_SIZE(routes)];
		const enum buffer_kind *route = routes[i % ARRAY_SIZE(routes)];
		struct side data =
			side_open(&end, route[0], route[1], driver_is_real ? 64 * MIB : 300 * KIB);
		struct side flag = side_open(&end, kind, kind, WORD);

		put_and_watch_signal(&data, &flag, 0, 2);
		put_and_watch_signal(&data, &flag, SHUNT_SIGNAL_ADD, 3);
		side_close(&flag);
		side_close(&data);
		end_leave(&end);
	}
}

static void a_put_waits_for_its_stream(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, MIB);
	struct buffer produced = buffer_create(NULL, BUFFER_PINNED, MIB);
	struct shunt_op_attr attr = { .size = sizeof(attr) };
	struct shunt_request *put, *cancelled;

	if (!rank) {
		struct gate gate = gate_create(false);

		buffer_fill(&produced, 0, MIB, 7);
		info_of(&side);
		gate_close(&gate);
		shunt_cuda_after_stream(&attr, gate.stream);
		require(!shunt_put(side.remote, 0, side.buffer.at, MIB, &attr, &put));
		require(!shunt_put(side.remote, 1, side.buffer.at, 8, &attr, &cancelled));
		request_stays_pending(put);
		require(strstr(shunt_last_error(), "GPU work"));
		require(!shunt_cancel(cancelled) && request_finish(cancelled, NULL) == -ECANCELED);
		buffer_write_aside(&side.buffer, &produced);
		gate_open(&gate);
		require(!request_finish(put, NULL));
	}
	end_meet(&end);
	require(buffer_holds(&side.buffer, 0, MIB, 7));
	side_close(&side);
	end_leave(&end);
}

static void staging_is_counted_or_refused(int rank, int socket)
{
	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	for (int strict = 0; strict < 2; strict++) {
		struct end end = end_join_on_gpu(rank, socket, strict ? SHUNT_CONTEXT_STRICT : 0);
		struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_MANAGED, KIB);

		if (!rank) {
			int result = shunt_put(side.remote, 0, side.buffer.at, KIB, NULL, NULL) ?:
					     flush(&end);

			require(result == (strict ? -ENOTSUP : 0));
			require(!strict || strstr(shunt_last_error(), "SHUNT_STRICT"));
			require(stats_of(&end).staged_transfers == !strict);
			require(info_of(&side).protocol == SHUNT_PROTOCOL_HOST_STAGED);
		}
		end_meet(&end);
		require(!rank || buffer_holds(&side.buffer, 0, KIB, strict ? UNTOUCHED_SEED : 1));
		side_close(&side);
		end_leave(&end);
	}
}

static void a_destroyed_window_is_not_touched(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);

	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	for (int i = 0; i < 2; i++) {
		struct side side =
			side_open(&end, BUFFER_CUDA_MALLOC, i ? BUFFER_POOL : BUFFER_VMM, MIB);

		put_then_get(&side, 0, 8);
		require(!shunt_window_destroy(side.window, TEST_TIMEOUT_MS));
		side.window = NULL;
		buffer_fill(&side.buffer, 0, MIB, rank);
		end_meet(&end);
		require(rank || (shunt_put(side.remote, 0, side.buffer.at, MIB, NULL, NULL) ?:
					 flush(&end)) == -ESTALE);
		end_meet(&end);
		require(buffer_holds(&side.buffer, 0, MIB, rank));
		side_close(&side);
	}
	end_leave(&end);
}

static void a_mapped_copy_keeps_its_window_busy(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, MIB);

	if (!rank) {
		controls->pause(true);
		require(!shunt_put(side.remote, 0, side.buffer.at, MIB, NULL, NULL));
	}
	end_meet(&end);
	require(!rank || shunt_window_destroy(side.window, 10) == -EBUSY);
	end_meet(&end);
	controls->pause(false);
	require(rank ? !shunt_window_destroy(side.window, TEST_TIMEOUT_MS) : !flush(&end));
	side.window = NULL;
	require(buffer_holds(&side.buffer, 0, MIB, 1));
	side_close(&side);
	end_leave(&end);
}

static void a_mapped_gpu_without_peer_access_is_staged(int rank, int socket)
{
	struct end end = end_join(rank, socket, 0);
	struct side side;

	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	gpu_select(2 * rank);
	side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, 3 * MIB);
	require(rank || strstr(info_of(&side).why, "no peer access"));
	put_then_get(&side, 1, 3 * MIB - 2);
	side_close(&side);
	end_leave(&end);
}

static void a_dead_target_fails_puts_and_spares_the_gpu(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct side side = side_open(&end, BUFFER_CUDA_MALLOC, BUFFER_SHUNT_DEVICE, MIB);
	int result = 0;

	put_then_get(&side, 0, KIB);
	if (rank)
		raise(SIGKILL);
	while (!result)
		result = shunt_put(side.remote, 0, side.buffer.at, MIB, NULL, NULL) ?: flush(&end);
	require(result == -ECONNRESET);
	buffer_fill(&side.buffer, 0, MIB, 5);
	require(buffer_holds(&side.buffer, 0, MIB, 5));
	shunt_context_destroy(end.context);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(every_kind_reaches_every_window, TEST_PAIR),
		GPU_TEST(a_get_by_a_nic_is_flushed_once, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_gpu_that_cannot_be_flushed_is_staged, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(atomics_change_a_word_on_the_gpu, TEST_PAIR),
		GPU_TEST(a_signal_follows_gpu_data, TEST_PAIR),
		GPU_TEST(a_put_waits_for_its_stream, TEST_PAIR),
		GPU_TEST(staging_is_counted_or_refused, TEST_PAIR),
		GPU_TEST(a_destroyed_window_is_not_touched, TEST_PAIR),
		GPU_TEST(a_dead_target_fails_puts_and_spares_the_gpu, TEST_PAIR | TEST_KILLS),
	};
	static const struct gpu_test mapped_tests[] = {
		GPU_TEST(a_mapped_window_needs_nothing_of_its_target, TEST_PAIR),
		GPU_TEST(a_mapped_copy_keeps_its_window_busy, TEST_PAIR | TEST_DOUBLE_ONLY),
		GPU_TEST(a_mapped_gpu_without_peer_access_is_staged, TEST_PAIR | TEST_DOUBLE_ONLY),
	};
	struct gpu_test all[ARRAY_SIZE(mapped_tests) + ARRAY_SIZE(tests)];
	size_t first = peers_may_map() ? 0 : ARRAY_SIZE(mapped_tests);

	memcpy(all, mapped_tests, sizeof(mapped_tests));
	memcpy(all + ARRAY_SIZE(mapped_tests), tests, sizeof(tests));
	return gpu_tests_run(all + first, ARRAY_SIZE(all) - first, argc, argv);
}
