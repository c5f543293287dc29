// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shared and local allocation, and stores and fetches. */
#include <pthread.h>

#include "ports1/contexts.h"

#define NR_BLOCKS 3000
#define NR_THREADS 4
#define NR_WORDS 2000

static void blocks_are_apart_aligned_and_used_again(void)
{
	static char *blocks[NR_BLOCKS];
	static size_t lengths[NR_BLOCKS];
	uint64_t seed = 1;
	char *large;

	for (int step = 0; step < 4 * NR_BLOCKS; step++) {
		int i = test_random(&seed) % NR_BLOCKS;

		require(!blocks[i] || pattern_matches(blocks[i], lengths[i], i));
		ok(ports1_SharedFree(blocks[i]));
		lengths[i] = test_random(&seed) % (2u << test_random(&seed) % 14);
		blocks[i] = ports1_SharedMalloc(lengths[i]);
		require(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
		pattern_fill(blocks[i], lengths[i], i);
	}
	for (int i = 0; i < NR_BLOCKS; i++)
		require(!blocks[i] || pattern_matches(blocks[i], lengths[i], i));
	large = ports1_SharedMalloc(65 * TEST_MIB);
	require(large);
	large[65 * TEST_MIB - 1] = 1;
	ok(ports1_SharedFree(large));
	require(ports1_SharedMalloc(66 * TEST_MIB) == large);
}

static void bad_allocations_and_frees_are_refused(void)
{
	char *shared = ports1_SharedMalloc(64), *local = ports1_LocalMalloc(0);

	require(shared && local);
	expect(!ports1_SharedMalloc(SIZE_MAX), true, "more than an address space");
	expect(ports1_SharedFree(local), -EINVAL, "did not come from");
	expect(ports1_SharedFree(shared + 16), -EINVAL, "did not come from");
	expect(ports1_SharedFree(shared + 64), -EINVAL, "free already");
	ok(ports1_SharedFree(shared));
	expect(ports1_SharedFree(shared), -EINVAL, "free already");
	require(ports1_SharedMalloc(64) != ports1_SharedMalloc(64));
	ports1_LocalFree(local);
}

static void stores_and_fetches_move_exactly_their_bytes(void)
{
	static const int lengths[] = { 0, 1, 8, 4097, 100000, 3 * TEST_MIB + 5 };

	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
		int length = lengths[i], handle = -1, result;
		char *own, *local = ports1_LocalMalloc(length + 1);
		GlobalPointer there = advanced(share_with_previous(length + 2, (void **)&own), 1);

		pattern_fill(local, length, rank);
		ok(ports1_StoreStart(there, local, length, &handle));
		ports_Wait(&handle);
		require(!handle);
		memset(local, 7, length + 1);
		ok(ports1_FetchStart(local, there, length, &handle));
		while (!(result = ports1_Probe(&handle)))
			sched_yield();
		require(result == 1 && !handle && ports1_Probe(&handle) == 1);
		require(pattern_matches(local, length, rank) && local[length] == 7);
		ok(ports1_Barrier());
		require(pattern_matches(own + 1, length, (rank + size - 1) % size));
		require(!own[0] && !own[length + 1]);
		ports1_LocalFree(local);
	}
}

static void a_barrier_completes_what_has_no_handle(void)
{
	static uint64_t out[NR_WORDS], in[NR_WORDS];
	uint64_t *own;
	GlobalPointer there = share_with_previous(sizeof(out), (void **)&own);

	pattern_fill(out, sizeof(out), rank);
	for (int i = 0; i < NR_WORDS; i++)
		ok(ports1_StoreStart(advanced(there, 8 * i), &out[i], 8, NULL));
	ok(ports1_Barrier());
	require(pattern_matches(own, sizeof(out), (rank + size - 1) % size));
	for (int i = 0; i < NR_WORDS; i++)
		ok(ports1_FetchStart(&in[i], advanced(there, 8 * i), 8, NULL));
	ok(ports1_Barrier());
	require(!memcmp(in, out, sizeof(out)));
}

static void *store_and_fetch(void *arg)
{
	GlobalPointer there = *(GlobalPointer *)arg;

	for (uint64_t word = 1, back; word <= 100; word++) {
		void *block = ports1_SharedMalloc(word * 10);
		int handle;

		ok(ports1_StoreStart(there, &word, 8, &handle) ?: ports1_Wait(&handle));
		ok(ports1_FetchStart(&back, there, 8, &handle) ?: ports1_Wait(&handle));
		require(back == word && block && !ports1_SharedFree(block));
	}
	return NULL;
}

static void threads_work_at_once(void)
{
	GlobalPointer words[NR_THREADS];
	pthread_t threads[NR_THREADS];
	void *own;

	for (int i = 0; i < NR_THREADS; i++)
		words[i] = share_with_previous(8, &own);
	for (int i = 0; i < NR_THREADS; i++)
		require(!pthread_create(&threads[i], NULL, store_and_fetch, &words[i]));
	for (int i = 0; i < NR_THREADS; i++)
		require(!pthread_join(threads[i], NULL));
}

static void only_shared_memory_can_be_reached(void)
{
	static char unshared[8] = "kept", buffer[TEST_MIB];
	char *own;
	GlobalPointer there = share_with_previous(8, (void **)&own), wrong = there;
	int handle = -1;

	/* The contexts are children of one process, so the address is the same in all. */
	wrong.P = unshared;
	expect(ports1_StoreStart(wrong, "lost", 4, &handle), -EFAULT, "ports1_SharedMalloc()");
	wrong.P = NULL;
	expect(ports1_FetchStart(buffer, wrong, 8, NULL), -EFAULT, "ports1_SharedMalloc()");
	expect(ports1_StoreStart(there, buffer, sizeof(buffer), &handle), -EFAULT, "past the end");
	expect(ports1_StoreStart(there, buffer, -1, &handle), -EINVAL, "negative");
	expect(ports1_FetchStart(NULL, there, 8, &handle), -EINVAL, "NULL");
	wrong.O.nodenumber = 1;
	expect(ports1_StoreStart(wrong, buffer, 8, &handle), -EINVAL, "no node 1");
	require(handle == -1);
	ok(ports1_StoreStart(there, "good", 5, NULL) ?: ports1_Barrier());
	require(!strcmp(own, "good") && !strcmp(unshared, "kept"));
}

/* Rank 1 is in read() from before rank 0's first use of its memory until after the last. */
static void use_or_sleep(void)
{
	char *own, back[4] = "";
	GlobalPointer there = share_with_previous(4, (void **)&own);
	int handle;

	require(meet(to_test));
	if (!rank) {
		ok(ports1_StoreStart(there, "abc", 4, &handle) ?: ports1_Wait(&handle));
		ok(ports1_FetchStart(back, there, 4, &handle) ?: ports1_Wait(&handle));
	}
	require(meet(to_test));
	ok(ports1_Barrier());
	require(!strcmp(rank ? own : back, "abc"));
}

static void transfers_complete_while_the_owner_sleeps(void **state)
{
	static const int turns[] = { 1, 0, 0, 1 };
	struct child children[2];

	contexts_start(children, 2, use_or_sleep);
	for (int i = 0; i < 4; i++)
		assert_true(meet(children[turns[i]].socket));
	contexts_finish(children, 2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		in_contexts(1, blocks_are_apart_aligned_and_used_again),
		in_contexts(1, bad_allocations_and_frees_are_refused),
		in_contexts(1, stores_and_fetches_move_exactly_their_bytes),
		in_contexts(3, stores_and_fetches_move_exactly_their_bytes),
		in_contexts(3, a_barrier_completes_what_has_no_handle),
		in_contexts(2, threads_work_at_once),
		in_contexts(2, only_shared_memory_can_be_reached),
		cmocka_unit_test(transfers_complete_while_the_owner_sleeps),
	};

	return run_selected_tests(tests, argc, argv);
}
