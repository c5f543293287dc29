// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Bad keys, ranges and arguments give their sender an error, and leave the target unharmed. */
#include <sys/mman.h>

#include "rma/fixture.h"

/* The library has a fail() of its own. */
#undef fail
#include "transport/rma/key.h"
#include "transport/rma/remote.h"
#include "util/siphash.h"

#define WORD sizeof(uint64_t)
#define WINDOW_BYTES (100 * TEST_KIB)

static char local[2 * WINDOW_BYTES];

/* Its memory is as it was, and both messages and a new window still work. */
static void assert_unharmed(struct link_up *link)
{
	struct link_up next = link_up(link->pair, WORD, link->target.shared, 0);

	assert_true(bytes_all_equal(link->target.bytes, link->target.length, UNTOUCHED));
	assert_ok(pair_put(&next, 0, "1234567", WORD));
	assert_string_equal(next.target.bytes, "1234567");
	assert_ok(shunt_peer_status(link->pair->a.peer));
	assert_ok(shunt_peer_status(link->pair->b.peer));
	link_down(&next);
}

static int put_with_signal(struct link_up *link, uint64_t offset, size_t length,
			   struct shunt_signal signal)
{
	struct shunt_request *request;

	signal.size = sizeof(signal);
	return shunt_put_signal(link->remote, offset, local, length, &signal, NULL, &request) ?:
		       pair_wait(link->pair, &request, NULL);
}

static void a_range_out_of_bounds_is_refused(void **state)
{
	struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
	static const uint64_t ranges[][2] = {
		{ 0, WINDOW_BYTES + 1 }, { WINDOW_BYTES, 1 }, { WINDOW_BYTES + 1, 0 },
		{ WINDOW_BYTES - 7, 8 }, { UINT64_MAX, 2 },   { -WORD, WORD },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		assert_result(pair_put(&link, ranges[i][0], local, ranges[i][1]), -ERANGE);
		assert_error_names("beyond the window's 102400");
		assert_result(pair_get(&link, ranges[i][0], local, ranges[i][1]), -ERANGE);
		assert_result(
			put_with_signal(&link, ranges[i][0], ranges[i][1], (struct shunt_signal){}),
			-ERANGE);
	}
	assert_result(pair_atomic(&link, WINDOW_BYTES, SHUNT_ATOMIC_ADD, 1, 0, NULL), -ERANGE);
	assert_result(put_with_signal(&link, 0, 8, (struct shunt_signal){ .offset = WINDOW_BYTES }),
		      -ERANGE);
	assert_unharmed(&link);
	link_down(&link);
}

static void a_read_only_window_is_only_read(void **state)
{
	struct link_up link =
		link_up(*state, WINDOW_BYTES, test_is_shared(), SHUNT_WINDOW_READ_ONLY);

	assert_true(remote_info(link.remote).flags & SHUNT_REMOTE_READ_ONLY);
	assert_result(pair_put(&link, 0, local, 8), -EACCES);
	assert_result(pair_atomic(&link, 0, SHUNT_ATOMIC_ADD, 0, 0, NULL), -EACCES);
	assert_result(put_with_signal(&link, 0, 0, (struct shunt_signal){}), -EACCES);
	assert_ok(pair_get(&link, 0, local, WINDOW_BYTES));
	assert_true(bytes_all_equal(local, WINDOW_BYTES, UNTOUCHED));
	memset(local, 0, WINDOW_BYTES);
	assert_unharmed(&link);
	link_down(&link);
}

/* Each starts from a new remote if `reopens`, since one failure teaches a remote for good. */
static void assert_all_stale(struct link_up *link, const struct shunt_key *key, bool reopens)
{
	for (int i = 0; i < 5; i++) {
		uint64_t old;
		int result;

		if (reopens) {
			shunt_remote_close(link->remote);
			link->remote = remote_of(&link->pair->a, key);
		}
		if (i < 2)
			result = pair_put(link, 0, local, i ? WINDOW_BYTES : WORD);
		else if (i == 2)
			result = pair_get(link, 0, local, WINDOW_BYTES);
		else if (i == 3)
			result = pair_atomic(link, 0, SHUNT_ATOMIC_SWAP, 0, 0, &old);
		else
			result = put_with_signal(link, 0, 0, (struct shunt_signal){});
		assert_result(result, -ESTALE);
		assert_error_names("destroyed");
	}
	assert_true(bytes_all_equal(local, WINDOW_BYTES, 0));
}

static void a_stale_key_is_refused(void **state)
{
	struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
	uint64_t word;

	assert_ok(pair_get(&link, 0, &word, WORD));
	link_revoke(&link);
	assert_all_stale(&link, NULL, false);
	assert_all_stale(&link, &link.target.key, true);
	/* The same memory, in the same slot. */
	assert_ok(shunt_window_create(link.pair->b.worker, link.target.bytes, WINDOW_BYTES, NULL,
				      &link.target.window));
	assert_all_stale(&link, &link.target.key, true);
	assert_unharmed(&link);
	link_down(&link);
}

/* It has used the key, and makes no progress from then until its next put. */
static void an_initiator_that_missed_the_end_is_refused(void **state)
{
	struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
	uint64_t word;

	assert_ok(pair_get(&link, 0, &word, WORD));
	assert_ok(shunt_window_destroy(link.target.window, TEST_TIMEOUT_MS));
	link.target.window = NULL;
	assert_all_stale(&link, NULL, false);
	assert_unharmed(&link);
	link_down(&link);
}

static void a_flush_gives_the_error_once(void **state)
{
	for (int any = 0; any < 2; any++) {
		struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
		struct shunt_peer *peer = any ? SHUNT_ANY_PEER : link.pair->a.peer;
		int posted;

		link_revoke(&link);
		shunt_remote_close(link.remote);
		link.remote = remote_of(&link.pair->a, &link.target.key);
		posted = shunt_put(link.remote, 0, local, WORD, NULL, NULL);
		if (any)
			pair_settle(link.pair);
		assert_result(posted ?: pair_flush(link.pair, peer), -ESTALE);
		assert_error_names("destroyed");
		assert_ok(pair_flush(link.pair, peer));
		link_down(&link);
	}
}

static void a_put_that_fails_sends_no_signal(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
		struct link_up flag = link_up(*state, WORD, shared, 0);
		struct shunt_signal signal = { .remote = flag.remote, .value = 1 };

		link_revoke(&link);
		for (int i = 0; i < 4; i++) {
			shunt_remote_close(link.remote);
			link.remote = remote_of(&link.pair->a, &link.target.key);
			signal.flags = i & 1 ? SHUNT_SIGNAL_ADD : 0;
			assert_result(put_with_signal(&link, 0, i & 2 ? WINDOW_BYTES : 8, signal),
				      -ESTALE);
		}
		pair_settle(link.pair);
		assert_unharmed(&flag);
		assert_ok(pair_put(&flag, 0, local, WORD));
		link_down(&flag);
		link_down(&link);
	}
}

static void a_damaged_key_does_not_open(void **state)
{
	struct link_up link = link_up(*state, WORD, false, 0);
	struct shunt_peer *peer = link.pair->a.peer;
	struct shunt_key key = link.target.key;
	struct shunt_remote *remote;

	for (size_t bit = 0; bit < 8 * sizeof(key); bit++) {
		key.bytes[bit / 8] ^= 1 << bit % 8;
		assert_result(shunt_remote_open(peer, &key, sizeof(key), &remote), -EINVAL);
		key = link.target.key;
	}
	assert_result(shunt_remote_open(peer, &key, sizeof(key) - 1, &remote), -EINVAL);
	assert_error_names("255 bytes");
	assert_result(shunt_remote_open(peer, NULL, sizeof(key), &remote), -EINVAL);
	assert_result(shunt_remote_open(peer, local, sizeof(key), &remote), -EINVAL);
	assert_error_names("not a key");
	assert_result(shunt_remote_open(link.pair->b.peer, &key, sizeof(key), &remote), -EINVAL);
	assert_error_names("another worker");
	link_down(&link);
}

/* Reopens the link with a key that passes every check at the initiator. */
static struct shunt_key forge(struct link_up *link, struct window_key *fields)
{
	struct shunt_key key;

	fields->token =
		siphash((uint8_t[SIPHASH_KEY_BYTES]){}, fields, offsetof(struct window_key, token));
	memcpy(&key, fields, sizeof(key));
	shunt_remote_close(link->remote);
	link->remote = remote_of(&link->pair->a, &key);
	return key;
}

static void a_forged_key_is_refused(void **state)
{
	struct link_up link = link_up(*state, WINDOW_BYTES, test_is_shared(), 0);
	struct link_up fixed = link_up(*state, WORD, test_is_shared(), SHUNT_WINDOW_READ_ONLY);
	struct window_key fields;
	struct shunt_key key;

	memcpy(&fields, &link.target.key, sizeof(fields));
	fields.secret ^= 1;
	fields.devices[0].rkey ^= 1;
	key = forge(&link, &fields);
	assert_all_stale(&link, &key, true);

	/* The holder of a true key, reaching for more. */
	memcpy(&fields, &link.target.key, sizeof(fields));
	fields.length += MARGIN_BYTES;
	for (int i = 0; i < 3; i++) {
		int result;

		forge(&link, &fields);
		result = i == 0 ? pair_put(&link, WINDOW_BYTES - 1, local, 2) :
			 i == 1 ? pair_get(&link, WINDOW_BYTES, local, 1) :
				  pair_atomic(&link, WINDOW_BYTES, SHUNT_ATOMIC_ADD, 1, 0, NULL);
		assert_true(result == -ERANGE || result == -ESTALE);
	}
	memcpy(&fields, &fixed.target.key, sizeof(fields));
	fields.flags &= ~KEY_READ_ONLY;
	forge(&fixed, &fields);
	assert_int_not_equal(pair_put(&fixed, 0, local, WORD), 0);
	assert_unharmed(&link);
	assert_unharmed(&fixed);
	link_down(&fixed);
	link_down(&link);
}

static void bad_arguments_are_named(void **state)
{
	struct link_up link = link_up(*state, 64, test_is_shared(), 0);
	struct shunt_worker *worker = link.pair->a.worker;
	struct shunt_window_attr attr = { .size = sizeof(attr), .flags = 1u << 9 };
	char *hole = mmap(NULL, 3 * WINDOW_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct shunt_request *request;
	struct shunt_window *window;
	uint64_t words[2] = {};

	assert_result(pair_atomic(&link, 4, SHUNT_ATOMIC_ADD, 1, 0, NULL), -EINVAL);
	assert_error_names("not aligned");
	assert_result(put_with_signal(&link, 0, 8, (struct shunt_signal){ .offset = 4 }), -EINVAL);
	assert_result(put_with_signal(&link, 0, 8, (struct shunt_signal){ .flags = 2 }), -EINVAL);
	assert_result(shunt_put_signal(link.remote, 0, local, 8, NULL, NULL, NULL), -EINVAL);
	assert_result(pair_atomic(&link, 0, SHUNT_ATOMIC_XOR + 1, 1, 0, NULL), -EINVAL);
	assert_result(pair_put(&link, 0, NULL, 8), -EINVAL);
	assert_result(pair_get(&link, 0, local, -1), -EINVAL);
	assert_result(shunt_put(NULL, 0, local, 8, NULL, NULL), -EINVAL);
	assert_result(shunt_rma_flush(worker, link.pair->b.peer, &request), -EINVAL);
	assert_result(shunt_rma_flush(worker, NULL, NULL), -EINVAL);
	assert_result(shunt_rma_fence(NULL), -EINVAL);
	assert_result(shunt_signal_wait(worker, NULL, 1, 0), -EINVAL);
	assert_result(shunt_signal_wait(worker, words, 7, 1), -ETIMEDOUT);
	assert_error_names("is 0, not yet 7");

	assert_result(shunt_window_create(worker, NULL, 8, NULL, &window), -EINVAL);
	assert_result(shunt_window_create(worker, local, -1, NULL, &window), -EINVAL);
	assert_result(shunt_window_create(worker, local, 8, &attr, &window), -EINVAL);
	assert_result(shunt_window_create(worker, hole + 1, 9, NULL, &window), -EFAULT);
	assert_error_names("not writable");
	attr.flags = SHUNT_WINDOW_READ_ONLY;
	assert_ok(shunt_window_create(worker, hole, 9, &attr, &window));
	while (shunt_window_destroy(window, 0) == -EBUSY)
		shunt_progress(link.pair->b.worker);
	if (test_is_shared())
		assert_result(shunt_free(link.pair->b.context, link.target.bytes - MARGIN_BYTES),
			      -EBUSY);
	assert_ok(munmap(hole, 3 * WINDOW_BYTES));
	assert_result(shunt_window_create(worker, hole, 3 * WINDOW_BYTES, NULL, &window), -EFAULT);
	assert_unharmed(&link);
	link_down(&link);
}

/* A close shuts the gates of mapped windows first, and may say goodbye much later. */
static void a_closing_peer_is_not_taken_for_a_destroyed_window(void **state)
{
	struct pair *pair = *state;
	struct link_up link = link_up(pair, 64, true, 0);
	struct gate *gate;

	assert_ok(pair_put(&link, 0, "", 1));
	gate = link.remote->gate;
	if (gate) {
		/* As if another access had stopped half-way. */
		gate->uses++;
		assert_result(shunt_peer_close(pair->b.peer, 0), -EBUSY);
		gate->uses--;
	} else {
		assert_ok(shunt_peer_close(pair->b.peer, TEST_TIMEOUT_MS));
		pair_await_change(pair, pair->a.peer, 0);
	}
	for (int i = 0; i < 2; i++) {
		assert_result(pair_put(&link, 0, "", 1), -ENOTCONN);
		assert_error_names("the connection");
	}
	link_down(&link);
}

static void nor_is_one_that_has_closed_by_each_get_that_was_waiting(void **state)
{
	struct pair *pair = *state;
	struct link_up link = link_up(pair, 64, false, 0);
	struct shunt_request *gets[3];

	assert_ok(pair_get(&link, 0, local, 1));
	pair_settle(pair);
	for (size_t i = 0; i < ARRAY_SIZE(gets); i++)
		assert_ok(shunt_get(link.remote, 0, local + i, 1, NULL, &gets[i]));
	assert_ok(shunt_peer_close(pair->b.peer, 0));
	test_sleep_us(100);
	for (size_t i = 0; i < ARRAY_SIZE(gets); i++) {
		int result = pair_wait(pair, &gets[i], NULL);

		assert_int_equal(result ?: -ENOTCONN, -ENOTCONN);
	}
	link_down(&link);
}

static void a_remote_outlives_its_peer(void **state)
{
	struct link_up link = link_up(*state, WORD, test_is_shared(), 0);
	struct pair *pair = link.pair;

	assert_ok(pair_get(&link, 0, local, 1));
	memset(local, 0, WORD);
	pair_settle(pair);
	assert_ok(shunt_peer_close(pair->b.peer, TEST_TIMEOUT_MS));
	assert_result(pair_await_change(pair, pair->a.peer, 0), -ENOTCONN);
	assert_result(pair_put(&link, 0, local, WORD), -ENOTCONN);
	assert_ok(shunt_peer_close(pair->a.peer, 0));
	assert_result(pair_put(&link, 0, local, WORD), -ENOTCONN);
	assert_error_names("closed");
	assert_true(bytes_all_equal(link.target.bytes, WORD, UNTOUCHED));

	/* The key is good for a new connection. */
	pair->a.peer = end_dial(&pair->a, &pair->b.address);
	link.remote = remote_of(&pair->a, &link.target.key);
	assert_ok(pair_put(&link, 0, local, WORD));
	assert_true(bytes_all_equal(link.target.bytes, WORD, 0));
	link_down(&link);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_both_memories(a_range_out_of_bounds_is_refused),
		on_both_memories(a_read_only_window_is_only_read),
		on_both_memories(a_stale_key_is_refused),
		on_both_memories(an_initiator_that_missed_the_end_is_refused),
		on_both_memories(a_flush_gives_the_error_once),
		on_both_memories(a_put_that_fails_sends_no_signal),
		pair_test(a_damaged_key_does_not_open),
		on_both_memories(a_forged_key_is_refused),
		on_both_memories(bad_arguments_are_named),
		pair_test(a_closing_peer_is_not_taken_for_a_destroyed_window),
		pair_test(nor_is_one_that_has_closed_by_each_get_that_was_waiting),
		on_both_memories(a_remote_outlives_its_peer),
	};

	return run_selected_tests(tests, argc, argv);
}
