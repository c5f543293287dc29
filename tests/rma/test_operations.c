// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Puts, gets, atomics, signals, fences and flushes do what they say. */
#include <shunt/am.h>

#include "rma/fixture.h"

#define WORD sizeof(uint64_t)

static void move_both_ways(struct link_up *link, char *local, size_t offset, size_t length)
{
	char *theirs = link->target.bytes + offset;

	memset(theirs - 1, UNTOUCHED, length + 2);
	pattern_fill(local, length, length);
	assert_ok(pair_put(link, offset, local, length));
	assert_true(pattern_matches(theirs, length, length));
	assert_true(theirs[-1] == UNTOUCHED && theirs[length] == UNTOUCHED);

	pattern_fill(theirs, length, ~length);
	local[length] = UNTOUCHED;
	assert_ok(pair_get(link, offset, local, length));
	assert_true(pattern_matches(local, length, ~length) && local[length] == UNTOUCHED);
}

static void every_size_moves(void **state)
{
	static const size_t edges[] = {
		1, 8, 16, 32, 8 * TEST_KIB, 32 * TEST_KIB, 64 * TEST_KIB, 256 * TEST_KIB, TEST_MIB
	};
	struct link_up link = link_up(*state, TEST_MIB + 8, test_is_shared(), 0);

	for (int shared = 0; shared < 2; shared++) {
		char *local = buffer_new(&link.pair->a, TEST_MIB + 8, shared);

		for (size_t i = 0; i < 3 * (sizeof(edges) / sizeof(edges[0]) - test_in_guest());
		     i++)
			move_both_ways(&link, local + i % 5, i % 7, edges[i / 3] - 1 + i % 3);
		buffer_free(&link.pair->a, local, shared);
	}
	link_down(&link);
}

static void a_long_transfer_moves(void **state)
{
	size_t length = test_in_guest() ? 2 * TEST_MIB + 1 :
					  test_size(40 * TEST_MIB + 1, (2048 * TEST_MIB) + 100);
	struct link_up link = link_up(*state, length, test_is_shared(), 0);
	char *local = buffer_new(&link.pair->a, length + 1, false);

	move_both_ways(&link, local, 0, length);
	free(local);
	link_down(&link);
}

static void an_empty_window_takes_empty_operations(void **state)
{
	struct link_up link = link_up(*state, 0, test_is_shared(), 0);

	assert_ok(pair_put(&link, 0, NULL, 0));
	assert_ok(pair_get(&link, 0, NULL, 0));
	assert_result(pair_put(&link, 0, "", 1), -ERANGE);
	link_down(&link);
}

static void each_atomic_gives_the_old_value(void **state)
{
	static const struct {
		enum shunt_atomic_op op;
		uint64_t operand, compare, after;
	} steps[] = {
		{ SHUNT_ATOMIC_SWAP, UINT64_MAX - 1, 0, UINT64_MAX - 1 },
		{ SHUNT_ATOMIC_ADD, 7, 0, 5 },
		{ SHUNT_ATOMIC_COMPARE_SWAP, 9, 4, 5 },
		{ SHUNT_ATOMIC_COMPARE_SWAP, 0xff00ff00ff00, 5, 0xff00ff00ff00 },
		{ SHUNT_ATOMIC_AND, 0x0ff00ff00ff0, 0, 0x0f000f000f00 },
		{ SHUNT_ATOMIC_OR, 0xff0000000001, 0, 0xff000f000f01 },
		{ SHUNT_ATOMIC_XOR, 0x0f000f0000ff, 0, 0xf00000000ffe },
	};
	struct link_up link = link_up(*state, 3 * WORD, test_is_shared(), 0);
	uint64_t *word = target_word(&link.target, WORD);

	for (int fetches = 0; fetches < 2; fetches++) {
		for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++) {
			uint64_t before = *word, old = before + fetches;

			assert_ok(pair_atomic(&link, WORD, steps[i].op, steps[i].operand,
					      steps[i].compare, fetches ? &old : NULL));
			assert_true(old == before && *word == steps[i].after);
		}
	}
	assert_true(bytes_all_equal(word - 1, WORD, UNTOUCHED));
	assert_true(bytes_all_equal(word + 1, WORD, UNTOUCHED));
	link_down(&link);
}

static void a_flush_stands_for_operations_with_no_request(void **state)
{
	size_t count = test_count(10000, 1000000);
	struct link_up link = link_up(*state, (count + 1) * WORD, test_is_shared(), 0);
	uint64_t *words = calloc(3 * count, WORD), *back = words + count, *olds = back + count;

	assert_present(words);
	pattern_fill(words, count * WORD, 1);
	*target_word(&link.target, count * WORD) = 0;
	for (size_t i = 0; i < count; i++)
		assert_ok(shunt_put(link.remote, i * WORD, &words[i], WORD, NULL, NULL));
	assert_ok(pair_flush(link.pair, link.pair->a.peer));
	assert_true(pattern_matches(link.target.bytes, count * WORD, 1));

	for (size_t i = 0; i < count; i++) {
		assert_ok(shunt_get(link.remote, i * WORD, &back[i], WORD, NULL, NULL));
		assert_ok(shunt_atomic(link.remote, count * WORD, SHUNT_ATOMIC_ADD, 1, 0, &olds[i],
				       NULL));
	}
	assert_ok(pair_flush(link.pair, SHUNT_ANY_PEER));
	assert_true(pattern_matches(back, count * WORD, 1));
	for (size_t i = 0; i < count; i++)
		assert_int_equal(olds[i], i);
	free(words);
	link_down(&link);
}

/* The long operation is slow, or takes another path than the short one that follows it. */
static void a_fence_orders_operations(void **state)
{
	size_t length = test_in_guest() ? 300 * TEST_KIB : LONG_BYTES, last = length - WORD;
	struct link_up link = link_up(*state, length, test_is_shared(), 0);
	struct link_up flag = link_up(*state, WORD, !test_is_shared(), 0);
	char *local = buffer_new(&link.pair->a, length, false);
	struct shunt_peer *peer = link.pair->a.peer;
	uint64_t one = 1, seen = 0;

	pattern_fill(local, length, 1);
	assert_ok(shunt_put(link.remote, 0, local, length, NULL, NULL));
	assert_ok(shunt_rma_fence(peer));
	assert_ok(shunt_get(link.remote, last, &seen, WORD, NULL, NULL));
	assert_ok(shunt_atomic(flag.remote, 0, SHUNT_ATOMIC_SWAP, 1, 0, NULL, NULL));
	while (*target_word(&flag.target, 0) != 1)
		assert_true(shunt_progress(link.pair->a.worker) >= 0 &&
			    shunt_progress(link.pair->b.worker) >= 0);
	assert_true(pattern_matches(link.target.bytes, length, 1));
	assert_ok(pair_flush(link.pair, peer));
	assert_memory_equal(&seen, local + last, WORD);

	memset(local, 0, length);
	assert_ok(shunt_get(link.remote, 0, local, length, NULL, NULL));
	assert_ok(shunt_rma_fence(peer));
	assert_ok(pair_put(&link, last, &one, WORD));
	assert_true(pattern_matches(local, length, 1));
	assert_memory_equal(link.target.bytes + last, &one, WORD);
	free(local);
	link_down(&flag);
	link_down(&link);
}

static void put_and_watch_signal(struct link_up *link, struct link_up *flag, char *local,
				 size_t length, uint32_t flags)
{
	uint64_t *word = target_word(&flag->target, 0), before = *word;
	struct shunt_signal signal = { sizeof(signal), flags, link == flag ? NULL : flag->remote, 0,
				       flags ? 3 : before + 3 };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	pattern_fill(local, length, before);
	assert_ok(shunt_put_signal(link->remote, WORD, local, length, &signal, NULL, NULL));
	while (__atomic_load_n(word, __ATOMIC_ACQUIRE) == before) {
		shunt_progress(link->pair->a.worker);
		if (__atomic_load_n(word, __ATOMIC_ACQUIRE) == before)
			shunt_progress(link->pair->b.worker);
		assert_true(test_now_ms() < deadline);
	}
	assert_true(pattern_matches(link->target.bytes + WORD, length, before));
	assert_ok(pair_flush(link->pair, SHUNT_ANY_PEER));
	assert_true(*word == before + 3);
}

static void a_signal_follows_its_data(void **state)
{
	size_t lengths[] = { 0, 8, 1000, test_in_guest() ? 300 * TEST_KIB : LONG_BYTES };
	struct link_up link = link_up(*state, WORD + lengths[3], test_is_shared(), 0);
	struct link_up flags[] = { link_up(*state, WORD, false, 0),
				   link_up(*state, WORD, true, 0) };
	char *local = buffer_new(&link.pair->a, lengths[3], false);

	for (int i = 0; i < 4 * 2 * 3; i++)
		put_and_watch_signal(&link, i / 8 == 2 ? &link : &flags[i / 8], local,
				     lengths[i % 4], i & 4 ? SHUNT_SIGNAL_ADD : 0);
	free(local);
	link_down(&flags[0]);
	link_down(&flags[1]);
	link_down(&link);
}

static void operations_may_be_posted_while_connecting(void **state)
{
	struct pair pair;
	struct link_up link = { .pair = &pair };
	struct shunt_remote_info info = { .size = sizeof(info) };

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	link.target = target_open(&pair.b, 100, test_is_shared(), 0);
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	link.remote = remote_of(&pair.a, &link.target.key);
	assert_result(shunt_remote_query(link.remote, NULL, 0, &info), -EINPROGRESS);
	assert_ok(pair_put(&link, 3, "early", 6));
	assert_string_equal(link.target.bytes + 3, "early");
	link_down(&link);
	pair_close(&pair);
}

static void a_worker_reaches_its_own_window(void **state)
{
	struct pair *pair = *state;
	struct end own = pair->b;
	struct link_up link = { pair, target_open(&own, 100, test_is_shared(), 0), NULL };
	char back[5];

	own.peer = end_dial(&own, &own.address);
	link.remote = remote_of(&own, &link.target.key);
	assert_ok(pair_put(&link, 95, "self", 5));
	assert_ok(pair_get(&link, 95, back, 5));
	assert_string_equal(back, "self");
	link_down(&link);
}

static void a_closed_remote_finishes_its_operations(void **state)
{
	struct link_up link = link_up(*state, 300 * TEST_KIB, test_is_shared(), 0);
	char *local = buffer_new(&link.pair->a, link.target.length, false);

	pattern_fill(local, link.target.length, 1);
	assert_ok(shunt_put(link.remote, 0, local, link.target.length, NULL, NULL));
	shunt_remote_close(link.remote);
	link.remote = NULL;
	assert_ok(pair_flush(link.pair, SHUNT_ANY_PEER));
	assert_true(pattern_matches(link.target.bytes, link.target.length, 1));
	free(local);
	link_down(&link);
}

/* More than a link holds offers for, and than a page holds gates. */
static void thousands_of_overlapping_windows_work(void **state)
{
	size_t count = test_in_guest() ? 40 : 1100;
	struct pair *pair = *state;
	uint64_t *words = buffer_new(&pair->b, (count + 1) * WORD, test_is_shared());
	struct link_up *links = calloc(count, sizeof(*links));

	assert_present(links);
	for (size_t i = 0; i < count; i++) {
		links[i].pair = pair;
		assert_ok(shunt_window_create(pair->b.worker, words + i, 2 * WORD, NULL,
					      &links[i].target.window));
		assert_ok(shunt_window_key(links[i].target.window, &links[i].target.key));
	}
	for (uint64_t i = count; i--;) {
		links[i].remote = remote_of(&pair->a, &links[i].target.key);
		assert_ok(pair_put(&links[i], WORD, &i, WORD));
		assert_int_equal(words[i + 1], i);
	}
	if (test_is_shared() && device_has_cap(SHUNT_CAP_PEERS_MAY_MAP)) {
		uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

		while (remote_info(links[count - 1].remote).protocol != SHUNT_PROTOCOL_MAPPED)
			assert_true(shunt_progress(pair->b.worker) >= 0 &&
				    test_now_ms() < deadline);
	}
	for (size_t i = 0; i < count; i++)
		link_revoke(&links[i]);
	free(links);
	buffer_free(&pair->b, words, test_is_shared());
}

static void the_query_tells_the_path(void **state)
{
	struct link_up link = link_up(*state, 1000, test_is_shared(), 0);
	struct shunt_remote_info info = remote_info(link.remote);
	uint32_t needs = SHUNT_REMOTE_TRANSFERS_NEED_PROGRESS | SHUNT_REMOTE_ATOMICS_NEED_PROGRESS;
	enum shunt_protocol protocol = SHUNT_PROTOCOL_STREAM;

	if (device_has_cap(SHUNT_CAP_PEERS_MAY_MAP) && test_is_shared()) {
		protocol = SHUNT_PROTOCOL_MAPPED;
		needs = 0;
	} else if (!device_has_cap(SHUNT_CAP_NEEDS_TARGET_PROGRESS)) {
		protocol = SHUNT_PROTOCOL_DIRECT;
		needs = device_has_rdma() ? SHUNT_REMOTE_ATOMICS_NEED_PROGRESS : 0;
		if (path_to(link.pair->a.peer).nr_rails > 1)
			needs |= SHUNT_REMOTE_PUTS_NEED_PROGRESS;
	} else if (device_has_cap(SHUNT_CAP_PLAIN_READ)) {
		needs &= ~SHUNT_REMOTE_GETS_NEED_PROGRESS;
		assert_non_null(strstr(info.why, "shunt_alloc()"));
	}
	assert_int_equal(info.flags, needs);
	assert_int_equal(info.protocol, protocol);
	assert_true(info.address == (uintptr_t)link.target.bytes && info.length == 1000);
	assert_true(info.memory == SHUNT_MEMORY_HOST && info.why[0]);
	link_down(&link);
}

/* More than the rail, or the count of unanswered parts, has room for. */
static void gets_finish_when_the_target_falls_silent(void **state)
{
	size_t count = test_in_guest() ? 100 : 3000, length = 300 * TEST_KIB;
	struct link_up link = link_up(*state, length, test_is_shared(), 0);
	char *local = buffer_new(&link.pair->a, length, false);
	bool is_needed = remote_info(link.remote).flags & SHUNT_REMOTE_GETS_NEED_PROGRESS;

	for (uint64_t round = 0; round < 3; round++) {
		pattern_fill(link.target.bytes, length, round);
		assert_ok(shunt_get(link.remote, count, local + count, length - count, NULL, NULL));
		shunt_progress(link.pair->b.worker);
		for (size_t i = 0; i < count; i++)
			assert_ok(shunt_get(link.remote, i, local + i, 1, NULL, NULL));
		assert_ok(is_needed ? pair_flush(link.pair, SHUNT_ANY_PEER) :
				      flush_peer(&link.pair->a));
		assert_true(pattern_matches(local, length, round));
		/* Its late answers go nowhere. */
		memset(local, 0, length);
		pair_settle(link.pair);
		assert_true(bytes_all_equal(local, length, 0));
	}
	free(local);
	link_down(&link);
}

static void put_from_handler(void *arg, const struct shunt_am *message)
{
	struct link_up *link = arg;
	uint64_t never = 0;

	assert_ok(shunt_put(link->remote, 0, "handled", 8, NULL, NULL));
	assert_result(shunt_signal_wait(link->pair->a.worker, &never, 1, 1000), -EDEADLK);
}

static void a_handler_may_put_but_not_wait(void **state)
{
	struct link_up link = link_up(*state, 8, test_is_shared(), 0);
	struct shunt_request *request;

	assert_ok(shunt_am_set_handler(link.pair->a.worker, 0, put_from_handler, &link));
	assert_ok(shunt_am_send(link.pair->b.peer, 0, NULL, 0, NULL, 0, NULL, NULL));
	assert_ok(shunt_am_flush(link.pair->b.peer, &request));
	assert_ok(pair_wait(link.pair, &request, NULL));
	assert_ok(pair_flush(link.pair, SHUNT_ANY_PEER));
	assert_string_equal(link.target.bytes, "handled");
	link_down(&link);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_both_memories(every_size_moves),
		on_both_memories(a_long_transfer_moves),
		on_both_memories(an_empty_window_takes_empty_operations),
		on_both_memories(each_atomic_gives_the_old_value),
		on_both_memories(a_flush_stands_for_operations_with_no_request),
		on_both_memories(a_fence_orders_operations),
		on_both_memories(a_signal_follows_its_data),
		on_both_memories(operations_may_be_posted_while_connecting),
		on_both_memories(a_worker_reaches_its_own_window),
		on_both_memories(a_closed_remote_finishes_its_operations),
		on_both_memories(thousands_of_overlapping_windows_work),
		on_both_memories(the_query_tells_the_path),
		on_both_memories(gets_finish_when_the_target_falls_silent),
		on_both_memories(a_handler_may_put_but_not_wait),
	};

	return run_selected_tests(tests, argc, argv);
}
