// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Batches on host memory, each checked against the same copies made with memcpy(). */
#include <shunt/batch.h>

#include "transport/fixture.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A buffer at end a and a window at end b, whose last word is for signals, and what each should
 * hold. */
struct stage {
	struct pair pair;
	size_t length;
	bool shared;
	char *ours, *theirs, *expected[2];
	uint64_t *word;
	struct shunt_window *window;
	struct shunt_remote *remote;
};

static void stage_open(struct stage *stage, size_t length, bool shared, uint32_t flags)
{
	struct shunt_window_attr attr = { sizeof(attr), flags };
	struct shunt_key key;

	*stage = (struct stage){ .length = length, .shared = shared };
	pair_open(&stage->pair, NULL);
	stage->ours = buffer_new(&stage->pair.a, length, false);
	stage->theirs = buffer_new(&stage->pair.b, length + sizeof(*stage->word), shared);
	stage->word = (uint64_t *)(stage->theirs + length);
	for (int i = 0; i < 2; i++) {
		stage->expected[i] = buffer_new(NULL, length, false);
		pattern_fill(stage->expected[i], length, i);
		pattern_fill(i ? stage->theirs : stage->ours, length, i);
	}
	assert_ok(shunt_window_create(stage->pair.b.worker, stage->theirs,
				      length + sizeof(*stage->word), &attr, &stage->window));
	assert_ok(shunt_window_key(stage->window, &key));
	assert_ok(shunt_remote_open(stage->pair.a.peer, &key, sizeof(key), &stage->remote));
}

static void stage_check(const struct stage *stage)
{
	assert_true(!memcmp(stage->ours, stage->expected[0], stage->length));
	assert_true(!memcmp(stage->theirs, stage->expected[1], stage->length));
}

static void stage_close(struct stage *stage)
{
	pair_close(&stage->pair);
	if (!stage->shared)
		free(stage->theirs);
	free(stage->ours);
	free(stage->expected[0]);
	free(stage->expected[1]);
}

static void expect(struct stage *stage, bool puts, size_t ours, size_t theirs, size_t length)
{
	char *at[] = { stage->expected[0] + ours, stage->expected[1] + theirs };

	memcpy(at[puts], at[!puts], length);
}

static int post(struct stage *stage, bool puts, uint64_t offset, const struct shunt_batch *batch,
		struct shunt_request **request)
{
	twins_meet();
	if (puts)
		return shunt_put_batch(stage->remote, offset, stage->ours, stage->length, batch,
				       NULL, request);
	return shunt_get_batch(stage->remote, offset, stage->ours, stage->length, batch, NULL,
			       request);
}

static int run(struct stage *stage, bool puts, uint64_t offset, const struct shunt_batch *batch)
{
	struct shunt_request *request;

	return post(stage, puts, offset, batch, &request) ?:
							    pair_wait(&stage->pair, &request, NULL);
}

static struct shunt_layout *row_of(size_t length, uint64_t count, uint64_t stride)
{
	struct shunt_layout *layout;

	assert_ok(shunt_layout_create_strided(length, &(struct shunt_stride){ count, stride }, 1,
					      &layout));
	return layout;
}

static void move_subsets(bool shared)
{
	const size_t slot = 96, tens = test_count(10000, 100000) ?: 1, total = 10 * tens;
	struct shunt_block *blocks = calloc(total, sizeof(*blocks));
	uint32_t *from = calloc(total, sizeof(*from)), *to = calloc(total, sizeof(*to));
	struct shunt_batch batch = { .size = sizeof(batch) };
	struct shunt_layout *layout;
	struct stage stage;

	/* Every tenth block has the same length. Some are empty, and some touch the next. */
	for (size_t i = 0; i < total; i++)
		blocks[i] = (struct shunt_block){ i * slot + i % 10 / 4,
						  i % 10 < 2 ? slot : i % 5 * 23 };
	assert_ok(shunt_layout_create(blocks, total, &layout));
	stage_open(&stage, total * slot, shared, 0);
	for (int round = 0; round < 4; round++) {
		uint64_t seed = (uint64_t)round << 32;

		batch = (struct shunt_batch){ .local = { layout, from }, .remote = { layout, to } };
		for (size_t i = 0; i < total; i++) {
			if (round >= 2 && test_random(&seed) % 16)
				continue;
			from[batch.count] = i;
			to[batch.count] = (i / 10 * 7919 + round) % tens * 10 + i % 10;
			expect(&stage, round % 2, blocks[i].offset,
			       blocks[to[batch.count++]].offset, blocks[i].length);
		}
		assert_ok(run(&stage, round % 2, 0, &batch));
		stage_check(&stage);
	}
	stage_close(&stage);
	shunt_layout_destroy(layout);
	free(blocks);
	free(from);
	free(to);
}

static void any_subset_of_a_layout_moves(void **state)
{
	move_subsets(false);
	move_subsets(true);
}

static void grids_pack_and_unpack_at_either_end(void **state)
{
	const struct shunt_stride grid[] = { { 3, 100 }, { 5, 1000 }, { 1, 7 }, { 4, 9000 } };
	const size_t length = 40, offset = 13, count = 60;
	struct shunt_layout *layout;
	struct stage stage;

	assert_ok(shunt_layout_create_strided(length, grid, COUNT(grid), &layout));
	for (int way = 0; way < 8; way++) {
		bool puts = way & 1, is_ours = way & 2;
		struct shunt_batch batch = { .count = count };

		(is_ours ? &batch.local : &batch.remote)->layout = layout;
		stage_open(&stage, 64 * TEST_KIB, way & 4, 0);
		for (size_t i = 0; i < count; i++) {
			size_t at[] = { i * length,
					i % 3 * 100 + i / 3 % 5 * 1000 + i / 15 * 9000 };

			expect(&stage, puts, at[is_ours], offset + at[!is_ours], length);
		}
		assert_ok(run(&stage, puts, offset, &batch));
		stage_check(&stage);
		stage_close(&stage);
	}
	shunt_layout_destroy(layout);
}

/* The target acts the moment that it sees the signal: it reads after a put, and writes after a get.
 */
static void signal_after_blocks(bool puts, bool shared, uint32_t flags)
{
	const size_t length = 100 * TEST_KIB, count = test_briefly(test_count(40, 400), 2),
		     stride = length + 8;
	struct shunt_signal signal = { .flags = flags, .offset = count * stride, .value = 5 };
	struct shunt_layout *layout = row_of(length, count, stride);
	struct shunt_batch batch = { 0, 0, count, { layout, NULL }, { layout, NULL }, &signal };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_request *request;
	struct stage stage;

	stage_open(&stage, count * stride, shared, 0);
	for (size_t i = 0; i < count; i++)
		expect(&stage, puts, i * stride, i * stride, length);
	assert_ok(post(&stage, puts, 0, &batch, &request));
	shunt_layout_destroy(layout);
	while (!__atomic_load_n(stage.word, __ATOMIC_ACQUIRE)) {
		shunt_progress(stage.pair.a.worker);
		shunt_progress(stage.pair.b.worker);
		assert_true(test_now_ms() < deadline);
	}
	assert_true(!memcmp(stage.theirs, stage.expected[1], stage.length));
	memset(stage.theirs, 0, stage.length);
	memset(stage.expected[1], 0, stage.length);
	assert_ok(pair_wait(&stage.pair, &request, NULL));
	assert_int_equal(*stage.word, 5);
	stage_check(&stage);
	stage_close(&stage);
}

static void signal_never_overtakes_its_blocks(void **state)
{
	for (int way = 0; way < 8; way++)
		signal_after_blocks(way & 1, way & 2, way & 4 ? SHUNT_SIGNAL_ADD : 0);
}

/* The target stops as soon as the blocks have been read, so that the signal is left on its way. */
static void end_get_before_signal(bool shared, uint32_t flags, bool cancels)
{
	struct shunt_signal signal = { .flags = flags, .offset = 128, .value = 5 };
	struct shunt_layout *layout = row_of(32, 2, 64);
	struct shunt_batch batch = { 0, 0, 2, { layout, NULL }, { layout, NULL }, &signal };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS, at_end;
	struct shunt_request *request;
	struct stage stage;
	int result;

	stage_open(&stage, 128, shared, 0);
	expect(&stage, false, 0, 0, 32);
	expect(&stage, false, 64, 64, 32);
	assert_ok(post(&stage, false, 0, &batch, &request));
	while (memcmp(stage.ours, stage.expected[0], stage.length) != 0) {
		shunt_progress(stage.pair.b.worker);
		shunt_progress(stage.pair.a.worker);
		assert_true(test_now_ms() < deadline);
	}
	if (cancels)
		assert_ok(shunt_cancel(request));
	result = shunt_wait(&request, 10, NULL);
	result = of_twin(pair_wait_on(&stage.pair, &request, result));
	at_end = *stage.word;
	assert_result(result, cancels && !at_end ? -ECANCELED : 0);
	assert_int_equal(at_end, result ? 0 : 5);
	pair_settle(&stage.pair);
	assert_int_equal(*stage.word, at_end);
	stage_close(&stage);
	shunt_layout_destroy(layout);
}

static void get_does_not_end_while_its_signal_is_on_its_way(void **state)
{
	for (int way = 0; way < 8; way++)
		end_get_before_signal(way & 1, way & 2 ? SHUNT_SIGNAL_ADD : 0, way & 4);
}

static void flush_stands_for_batches_with_no_request(void **state)
{
	struct shunt_signal signal = { .flags = SHUNT_SIGNAL_ADD, .offset = 6400, .value = 1 };
	struct shunt_layout *layout = row_of(32, 100, 64);
	uint32_t indices[2];
	struct shunt_batch batch = { 0, 0, 2, { layout, indices }, { layout, indices }, &signal };
	struct shunt_request *request;
	struct stage stage;

	stage_open(&stage, 6400, false, 0);
	for (size_t i = 0; i < 50; i++) {
		for (size_t j = 0; j < 2; j++) {
			indices[j] = j ? i : 99 - i;
			expect(&stage, true, indices[j] * 64ul, indices[j] * 64ul, 32);
		}
		assert_ok(post(&stage, true, 0, &batch, NULL));
	}
	batch.count = 0;
	assert_ok(post(&stage, true, 0, &batch, NULL));
	assert_ok(shunt_rma_flush(stage.pair.a.worker, stage.pair.a.peer, &request));
	assert_ok(pair_wait(&stage.pair, &request, NULL));
	assert_int_equal(*stage.word, 51);
	stage_check(&stage);
	stage_close(&stage);
	shunt_layout_destroy(layout);
}

static void one_bad_pair_stops_all(void **state)
{
	struct shunt_layout *fits = row_of(64, 16, 64), *beyond = row_of(64, 16, 70);
	struct shunt_layout *shorter = row_of(63, 16, 64);
	const uint32_t indices[] = { 0, 1, 16 };
	const struct shunt_signal misaligned = { .offset = 4 };
	const struct {
		struct shunt_batch batch;
		int error;
		const char *words;
	} cases[] = {
		{ { .count = 16, .local.layout = beyond }, -ERANGE, "local block of pair 14" },
		{ { .count = 16, .remote.layout = beyond }, -ERANGE, "remote block of pair 14" },
		{ { .count = 3, .remote = { fits, indices } }, -EINVAL, "remote index 16" },
		{ { .count = 17, .local.layout = fits }, -EINVAL, "only 16 blocks" },
		{ { .count = 1, .local.layout = fits, .remote.layout = shorter },
		  -EINVAL,
		  "of 63" },
		{ { .count = 1, .local.layout = fits, .remote.indices = indices },
		  -EINVAL,
		  "no remote layout" },
		{ { .count = 1 }, -EINVAL, "no layout" },
		{ { .count = -1, .local = { fits, indices } }, -EINVAL, "pairs" },
		{ { .count = 1, .local.layout = fits, .signal = &misaligned }, -EINVAL, "aligned" },
	};
	const struct shunt_batch good = { .count = 16, .local.layout = fits };
	struct stage stage;

	stage_open(&stage, 1024, true, 0);
	for (size_t i = 0; i < 2 * COUNT(cases); i++) {
		assert_result(run(&stage, i % 2, 0, &cases[i / 2].batch), cases[i / 2].error);
		assert_error_names(cases[i / 2].words);
	}
	assert_result(run(&stage, true, 9, &good), -ERANGE);
	assert_result(run(&stage, true, UINT64_MAX, &good), -ERANGE);
	assert_result(run(&stage, true, 0, NULL), -EINVAL);
	assert_result(shunt_put_batch(NULL, 0, stage.ours, 1024, &good, NULL, NULL), -EINVAL);
	assert_result(shunt_put_batch(stage.remote, 0, NULL, 1024, &good, NULL, NULL), -EINVAL);
	pair_settle(&stage.pair);
	stage_check(&stage);
	stage_close(&stage);

	stage_open(&stage, 1024, true, SHUNT_WINDOW_READ_ONLY);
	assert_result(run(&stage, true, 0, &good), -EACCES);
	stage_check(&stage);
	assert_ok(run(&stage, false, 0, &good));
	stage_close(&stage);
	shunt_layout_destroy(fits);
	shunt_layout_destroy(beyond);
	shunt_layout_destroy(shorter);
}

static void bad_layouts_are_refused(void **state)
{
	const struct shunt_stride many[] = { { 1 << 16, 1 }, { 1 << 16, 1 } };
	const struct shunt_block blocks[] = { { 0, 1 }, { 8, -4 } };
	struct shunt_layout *layout;

	assert_result(shunt_layout_create(blocks, 2, &layout), -EINVAL);
	assert_error_names("block 1");
	assert_result(shunt_layout_create(NULL, 1, &layout), -EINVAL);
	assert_result(shunt_layout_create(blocks, -1, &layout), -EINVAL);
	assert_result(shunt_layout_create(blocks, 1, NULL), -EINVAL);
	assert_result(shunt_layout_create_strided(1, many, 2, &layout), -EINVAL);
	assert_error_names("at most");
	assert_result(shunt_layout_create_strided(1, many, 0, &layout), -EINVAL);
	assert_result(shunt_layout_create_strided(1, many, 5, &layout), -EINVAL);
	assert_result(shunt_layout_create_strided(-1, many, 1, &layout), -EINVAL);
	assert_result(shunt_layout_create_strided(1, &(struct shunt_stride){ 2, -8 }, 1, &layout),
		      -EINVAL);
	assert_error_names("negative");
}

static void destroyed_window_and_dead_peer_fail_a_batch(void **state)
{
	struct shunt_layout *layout = row_of(1000, 1000, 1024);
	const struct shunt_batch batch = { .count = 1000, .remote.layout = layout };
	struct stage stage;

	count_warnings();
	for (int way = 0; way < 4; way++) {
		stage_open(&stage, TEST_MIB, way & 1, 0);
		while (shunt_window_destroy(stage.window, 0) == -EBUSY)
			shunt_progress(stage.pair.a.worker);
		twins_meet_serving(&stage.pair);
		assert_result(run(&stage, way & 2, 0, &batch), -ESTALE);
		stage_check(&stage);
		end_close(&stage.pair.b);
		assert_true(pair_await_change(&stage.pair, stage.pair.a.peer, 0) < 0);
		assert_true(run(&stage, way & 2, 0, &batch) < 0);
		stage_close(&stage);
	}
	shunt_layout_destroy(layout);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_subset_of_a_layout_moves),
		cmocka_unit_test(grids_pack_and_unpack_at_either_end),
		cmocka_unit_test(signal_never_overtakes_its_blocks),
		cmocka_unit_test(get_does_not_end_while_its_signal_is_on_its_way),
		cmocka_unit_test(flush_stands_for_batches_with_no_request),
		cmocka_unit_test(one_bad_pair_stops_all),
		cmocka_unit_test(bad_layouts_are_refused),
		cmocka_unit_test(destroyed_window_and_dead_peer_fail_a_batch),
	};

	return run_selected_tests(tests, argc, argv);
}
