// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Batches on GPU memory. Rank 0 puts and gets, and both ranks work out what they should then hold.
 */
#include <shunt/batch.h>
#include <shunt/cuda.h>
#include <stdlib.h>

#include "gpu/transfer.h"
#include "util/compiler.h"

/* The layout's blocks each lie in a slot, and block i is paired with another of its length. */
#define LENGTH_CYCLE 4

struct scene {
	struct end *end;
	struct buffer buffer;
	/* What each rank's buffer should hold. */
	char *expected[2];
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_block *blocks;
	struct shunt_layout *layout;
	uint32_t *partners, count;
};

/* The tests run again on plug-ins that stage. */
static bool maps_gpus(struct end *end)
{
	struct shunt_path path = { .size = sizeof(path) };

	require(!shunt_path_query(end->peer, NULL, 0, &path));
	return !strcmp(path.plugin, "shm");
}

static void describe_blocks(struct scene *scene, uint32_t count, size_t slot)
{
	const size_t shortfalls[LENGTH_CYCLE] = { 0, 16, 12, slot / 2 + 3 };
	const size_t shifts[LENGTH_CYCLE] = { 0, 16, 4, 1 };

	scene->count = count;
	scene->blocks = calloc(count, sizeof(*scene->blocks));
	scene->partners = calloc(count, sizeof(*scene->partners));
	require(scene->blocks && scene->partners);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t kind = i % LENGTH_CYCLE;

		scene->blocks[i] =
			(struct shunt_block){ i * slot + shifts[kind], slot - shortfalls[kind] };
		scene->partners[i] =
			(i / LENGTH_CYCLE * 7919 + 1) % (count / LENGTH_CYCLE) * LENGTH_CYCLE +
			kind;
	}
	require(!shunt_layout_create(scene->blocks, count, &scene->layout));
}

/* The buffers have a word for signals after the last slot. */
static struct scene scene_open(struct end *end, enum buffer_kind kind, uint32_t count, size_t slot)
{
	size_t length = count * slot + sizeof(uint64_t);
	struct scene scene = { .end = end, .buffer = buffer_create(end->context, kind, length) };
	struct shunt_key key;

	describe_blocks(&scene, count, slot);
	scene.buffer.length = length;
	buffer_fill(&scene.buffer, 0, length, end->rank);
	for (int rank = 0; rank < 2; rank++) {
		scene.expected[rank] = malloc(length);
		require(scene.expected[rank]);
		pattern_fill(scene.expected[rank], length, rank);
	}
	if (end->rank) {
		require(!shunt_window_create(end->worker, scene.buffer.at, length, NULL,
					     &scene.window));
		require(!shunt_window_key(scene.window, &key));
		require(tell(end->socket, &key, sizeof(key)));
	} else {
		require(hear(end->socket, &key, sizeof(key)));
		require(!shunt_remote_open(end->peer, &key, sizeof(key), &scene.remote));
	}
	end_meet(end);
	return scene;
}

static void scene_check(const struct scene *scene)
{
	const struct buffer *buffer = &scene->buffer;
	char *found = malloc(buffer->length);

	end_meet(scene->end);
	require(found && !cu.cuMemcpy((uintptr_t)found, (uintptr_t)buffer->at, buffer->length));
	require(!memcmp(found, scene->expected[scene->end->rank], buffer->length));
	free(found);
	end_meet(scene->end);
}

static void scene_close(struct scene *scene)
{
	if (scene->end->rank)
		require(!shunt_window_destroy(scene->window, TEST_TIMEOUT_MS));
	else
		shunt_remote_close(scene->remote);
	end_meet(scene->end);
	buffer_destroy(&scene->buffer);
	shunt_layout_destroy(scene->layout);
	free(scene->blocks);
	free(scene->partners);
	free(scene->expected[0]);
	free(scene->expected[1]);
}

/* Starts moving the first `count` pairs, then a signal. Returns NULL on rank 1. */
static struct shunt_request *start(struct scene *scene, bool puts, uint32_t count,
				   const struct shunt_op_attr *attr)
{
	const struct buffer *buffer = &scene->buffer;
	struct shunt_signal signal = { .offset = buffer->length - sizeof(uint64_t),
				       .value = count };
	struct shunt_batch batch = { .count = count,
				     .local.layout = scene->layout,
				     .remote = { scene->layout, scene->partners },
				     .signal = &signal };
	struct shunt_request *request = NULL;

	for (uint32_t i = 0; i < count; i++) {
		char *at[] = { scene->expected[0] + scene->blocks[i].offset,
			       scene->expected[1] + scene->blocks[scene->partners[i]].offset };

		memcpy(at[puts], at[!puts], scene->blocks[i].length);
	}
	memcpy(scene->expected[1] + signal.offset, &signal.value, sizeof(signal.value));
	if (!scene->end->rank && puts)
		require(!shunt_put_batch(scene->remote, 0, buffer->at, buffer->length, &batch, attr,
					 &request));
	else if (!scene->end->rank)
		require(!shunt_get_batch(scene->remote, 0, buffer->at, buffer->length, &batch, attr,
					 &request));
	return request;
}

/* Puts half of the pairs, and gets all. */
static void put_and_get(struct scene *scene)
{
	require(!request_finish(start(scene, true, scene->count / 2, NULL), NULL));
	scene_check(scene);
	require(!request_finish(start(scene, false, scene->count, NULL), NULL));
	scene_check(scene);
}

static void blocks_move_between_all_kinds(int rank, int socket)
{
	static const enum buffer_kind kinds[] = { BUFFER_CUDA_MALLOC, BUFFER_VMM, BUFFER_POOL,
						  BUFFER_SHUNT_HOST, BUFFER_MALLOC };
	struct end end = end_join_on_gpu(rank, socket, 0);

	for (size_t pair = 0; pair < ARRAY_SIZE(kinds) * ARRAY_SIZE(kinds); pair++) {
		enum buffer_kind ours = kinds[pair / ARRAY_SIZE(kinds)];
		enum buffer_kind theirs = kinds[pair % ARRAY_SIZE(kinds)];
		/* A block lies across the end of the first chunk. */
		struct scene scene = scene_open(&end, rank ? theirs : ours, 24, 96 * KIB + 16);
		struct shunt_remote_info info = { .size = sizeof(info) };

		if (!rank && maps_gpus(&end) && kind_on_gpu(ours) && kind_exportable(theirs))
			require(!shunt_remote_query(scene.remote, scene.buffer.at, 1, &info) &&
				info.protocol == SHUNT_PROTOCOL_MAPPED);
		put_and_get(&scene);
		scene_close(&scene);
	}
	end_leave(&end);
}

static void move_many(int rank, int socket, uint32_t count, size_t slot, unsigned int nr_kernels)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	bool maps = maps_gpus(&end);
	struct scene scene = scene_open(&end, BUFFER_CUDA_MALLOC, maps ? count : 400, slot);

	put_and_get(&scene);
	/* The other copies are the kernels' tables, and the two signals. */
	if (!rank && maps && !driver_is_real)
		require(controls->launches() == nr_kernels &&
			controls->copies() == 2 * nr_kernels + 2);
	scene_close(&scene);
	end_leave(&end);
}

static void a_batch_of_100000_blocks_is_one_kernel(int rank, int socket)
{
	move_many(rank, socket, 100000, 64, 2);
}

static void a_batch_may_fill_several_tables(int rank, int socket)
{
	/* The get's 540,000 blocks take three, and the put's half as many take two. */
	move_many(rank, socket, 540000, 32, 5);
}

static void a_large_cache_moves(int rank, int socket)
{
	move_many(rank, socket, 16384, 32 * KIB, 2);
}

static void a_batch_waits_for_its_stream(int rank, int socket)
{
	struct end end = end_join_on_gpu(rank, socket, 0);
	struct scene scene = scene_open(&end, BUFFER_CUDA_MALLOC, 64, 4 * KIB);
	struct gate gate = gate_create(false);
	struct shunt_op_attr attr = {};
	struct shunt_request *request;

	if (!rank)
		gate_close(&gate);
	shunt_cuda_after_stream(&attr, gate.stream);
	request = start(&scene, true, scene.count, &attr);
	if (!rank)
		request_stays_pending(request);
	end_meet(&end);
	require(!rank || buffer_holds(&scene.buffer, 0, scene.buffer.length, 1));
	end_meet(&end);
	if (!rank)
		gate_open(&gate);
	require(!request_finish(request, NULL));
	scene_check(&scene);
	scene_close(&scene);
	end_leave(&end);
}

static void count_warning(void *count, enum shunt_log_level level, const char *message)
{
	*(int *)count += !!strstr(message, "cudaSetDevice");
}

static void without_its_kernel_a_batch_warns_once(int rank, int socket)
{
	struct end end = end_join(rank, socket, 0);
	static int nr_warnings;
	struct scene scene;

	gpu_select(0);
	shunt_log_set(SHUNT_LOG_WARN, count_warning, &nr_warnings);
	scene = scene_open(&end, BUFFER_CUDA_MALLOC, 64, 4 * KIB);
	put_and_get(&scene);
	require(nr_warnings == (!rank && maps_gpus(&end)));
	scene_close(&scene);
	end_leave(&end);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(blocks_move_between_all_kinds, TEST_PAIR),
		GPU_TEST(a_batch_of_100000_blocks_is_one_kernel, TEST_PAIR),
		GPU_TEST(a_batch_may_fill_several_tables, TEST_PAIR),
		GPU_TEST(a_large_cache_moves, TEST_PAIR | TEST_REAL_ONLY),
		GPU_TEST(a_batch_waits_for_its_stream, TEST_PAIR),
		GPU_TEST(without_its_kernel_a_batch_warns_once, TEST_PAIR),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
