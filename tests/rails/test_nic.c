// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Striping and failover over RDMA, on the fakenic plug-in. Each device has keys of its own. */
#include <shunt/stat.h>
#include <unistd.h>

#include "rails/traffic.h"
#include "transport/pins.h"
#include "util/compiler.h"

/* Long enough to be read rather than copied, and no multiple of anything. */
#define LENGTH (300 * TEST_KIB + 3)

static struct fakenic_controls *nic;

static void open_ends(struct pair *pair, const char *at_a, const char *at_b)
{
	const struct shunt_context_attr attr = { sizeof(attr), .peer_timeout_s = 2 };

	setenv("FAKENIC_DEVICES", at_a, 1);
	end_open(&pair->a, &attr);
	setenv("FAKENIC_DEVICES", at_b, 1);
	end_open(&pair->b, &attr);
}

static void open_duet(struct duet *duet, const char *at_a, const char *at_b)
{
	open_ends(&duet->pair, at_a, at_b);
	pair_connect(&duet->pair);
	duet_begin(duet, LENGTH);
}

static int mend_nics(void **state)
{
	nic->cut = nic->break_one_in = 0;
	nic->break_from_length = 0;
	nic->is_out_of_retries = false;
	memset(nic->moved_bytes, 0, sizeof(nic->moved_bytes));
	count_warnings();
	return 0;
}

static void every_device_carries_a_share_whatever_the_other_end_has(void **state)
{
	static const char *const counts[][2] = { { "2", "2" }, { "1", "3" }, { "3", "2" } };

	for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
		struct shunt_path path = { .size = sizeof(path) };
		static char buffer[LENGTH];
		struct duet duet;

		open_duet(&duet, counts[i][0], counts[i][1]);
		assert_ok(duet_run(&duet, 4));
		assert_ok(shunt_path_query(duet.pair.a.peer, buffer, LENGTH, &path));
		assert_int_equal(path.nr_stripes, i ? 3 : 2);
		assert_int_equal(path.protocol, SHUNT_PROTOCOL_READ);
		assert_int_equal(path_to(duet.pair.a.peer).nr_stripes, 1);
		for (uint32_t j = 0; j < path.nr_stripes; j++)
			assert_true(path.rails[j].bytes >= 64 * TEST_KIB);
		duet_end(&duet);
	}
	assert_true(nic->moved_bytes[2] >= 64 * TEST_KIB);
	assert_int_equal(warnings_counted(), 0);
	assert_int_equal(nic->pinned_bytes, 0);
}

static void a_device_that_does_not_reach_holds_nothing_up(void **state)
{
	struct shunt_request *send, *recv;
	struct pair pair;

	nic->cut = 1u << 0;
	open_ends(&pair, "2", "2");
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	pair.b.peer = end_dial(&pair.b, &pair.a.address);
	send = start_send(&pair.a, NULL, 0, 1);
	recv = start_recv(&pair.b, NULL, 0, 1);
	assert_ok(pair_wait(&pair, &send, NULL));
	assert_ok(pair_wait(&pair, &recv, NULL));
	/* It has yet to give up. */
	assert_int_equal(count_rails(pair.a.peer, SHUNT_RAIL_CONNECTING), 1);
	assert_string_equal(path_to(pair.a.peer).device, "fakenic1");
	pair_close(&pair);
}

static void with_no_device_that_reaches_the_connection_fails(void **state)
{
	struct pair pair;

	nic->cut = 3;
	nic->is_out_of_retries = true;
	open_ends(&pair, "2", "2");
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	assert_true(pair_await_change(&pair, pair.a.peer, -EINPROGRESS) < 0);
	assert_error_names("no device reaches it");
	pair_close(&pair);
}

static uint32_t failures_in_snapshot(void)
{
	struct shunt_stat_peer peer = { .size = sizeof(peer) };
	struct shunt_snapshot *snapshot;
	uint32_t failures = 0;

	assert_ok(shunt_snapshot_create(getpid(), NULL, &snapshot));
	for (size_t i = 0; !shunt_snapshot_peer(snapshot, i, &peer); i++)
		for (uint64_t j = 0; j < peer.nr_rails; j++)
			failures += peer.rails[j].failures;
	shunt_snapshot_destroy(snapshot);
	return failures;
}

static void a_silent_rail_is_left_and_used_again_until_none_is_left(void **state)
{
	struct duet duet;
	uint64_t before;

	open_duet(&duet, "2", "2");
	assert_ok(duet_run(&duet, 1));
	duet_start(&duet, 2, 3);
	nic->cut = 1u << 0;
	assert_ok(duet_run(&duet, 0));
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 1);
	assert_int_equal(rails_on(duet.pair.a.peer, "fakenic0").failures, 1);
	assert_int_equal(failures_in_snapshot(), 2);
	assert_int_equal(warnings_counted(), 2);

	/* Offers that are under way fail now, rather than in seconds. */
	nic->is_out_of_retries = true;
	assert_ok(duet_run(&duet, 1));
	nic->cut = 0;
	duet_run_until(&duet, SHUNT_RAIL_DOWN, 0);
	before = nic->moved_bytes[0];
	assert_ok(duet_run(&duet, 3));
	assert_true(nic->moved_bytes[0] > before + 16 * TEST_KIB);

	nic->cut = 3;
	assert_true(duet_run(&duet, 1) < 0);
	assert_true(pair_await_change(&duet.pair, duet.pair.a.peer, 0) < 0);
	assert_error_names("none of its rails has worked");
	duet_end(&duet);
	assert_int_equal(nic->pinned_bytes, 0);
}

/* Returns the milliseconds from before the second device's failure until after its return. */
static uint64_t fail_and_return(struct duet *duet)
{
	uint64_t start = test_now_ms();

	nic->cut = 1u << 1;
	duet_run_until(duet, SHUNT_RAIL_DOWN, 1);
	nic->cut = 0;
	duet_run_until(duet, SHUNT_RAIL_ACTIVE, 2);
	return test_now_ms() - start;
}

static void a_rail_that_fails_again_at_once_rests(void **state)
{
	struct duet duet;

	/* With two at the other end as well, the device would try a new partner meanwhile. */
	open_duet(&duet, "2", "1");
	nic->is_out_of_retries = true;
	fail_and_return(&duet);
	assert_true(fail_and_return(&duet) >= 1000);
	assert_int_equal(rails_on(duet.pair.a.peer, "fakenic1").failures, 2);
	duet_end(&duet);
}

static void seeded_breaks_lose_and_repeat_nothing(void **state)
{
	for (uint64_t seed = 1; seed <= test_count(2, 20); seed++) {
		const char *count = seed % 2 ? "4" : "2";
		struct duet duet;

		open_duet(&duet, count, "3");
		nic->seed = seed;
		nic->breaks = 0;
		nic->break_one_in = 150;
		while (nic->breaks < 25)
			assert_ok(duet_run(&duet, 1));
		nic->break_one_in = 0;
		assert_ok(duet_run(&duet, 1));
		duet_end(&duet);
	}
}

static void a_get_that_breaks_every_rail_fails_alone(void **state)
{
	static char exposed[LENGTH], all[LENGTH], few[8][8];
	struct shunt_request *culprit, *bystanders[ARRAY_SIZE(few)];
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;
	struct pair pair;

	open_ends(&pair, "2", "2");
	pair_connect(&pair);
	memcpy(exposed, "unhurt", sizeof("unhurt"));
	assert_ok(shunt_window_create(pair.b.worker, exposed, LENGTH, NULL, &window));
	assert_ok(shunt_window_key(window, &key));
	assert_ok(shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	assert_ok(shunt_get(remote, 0, all, LENGTH, NULL, &culprit));
	assert_ok(pair_wait(&pair, &culprit, NULL));

	nic->break_from_length = 4 * TEST_KIB;
	assert_ok(shunt_get(remote, 0, all, LENGTH, NULL, &culprit));
	for (size_t i = 0; i < ARRAY_SIZE(few); i++)
		assert_ok(shunt_get(remote, 0, few[i], sizeof(few[i]), NULL, &bystanders[i]));
	assert_result(pair_wait(&pair, &culprit, NULL), -EIO);
	for (size_t i = 0; i < ARRAY_SIZE(few); i++) {
		assert_ok(pair_wait(&pair, &bystanders[i], NULL));
		assert_string_equal(few[i], "unhurt");
	}
	pair_close(&pair);
}

static void a_close_delivers_what_a_cut_rail_has_lost(void **state)
{
	char first[SHUNT_NAME_MAX], text[8] = "";
	struct pair pair;

	open_ends(&pair, "2", "2");
	pair_connect(&pair);
	memcpy(first, path_to(pair.a.peer).device, sizeof(first));
	nic->cut = 1u << (first[strlen("fakenic")] - '0');
	assert_null(start_send(&pair.a, "goodbye", 8, 1));
	end_close(&pair.a);
	assert_ok(finish(start_recv(&pair.b, text, sizeof(text), 1)));
	assert_string_equal(text, "goodbye");
	pair_close(&pair);
}

static void a_close_ends_when_the_last_rail_is_given_up_during_it(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct pair pair;

	open_ends(&pair, "2", "2");
	pair_connect(&pair);
	nic->cut = 3;
	nic->is_out_of_retries = true;
	assert_null(start_send(&pair.a, "lost", 5, 1));
	while (count_rails(pair.a.peer, SHUNT_RAIL_ACTIVE))
		pair_turn(&pair, deadline);
	/* Most of the peer timeout. */
	test_sleep_us(1500000);
	pair_close(&pair);
	assert_int_equal(nic->pinned_bytes, 0);
}

#define nic_test(test) cmocka_unit_test_setup(test, mend_nics)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nic_test(every_device_carries_a_share_whatever_the_other_end_has),
		nic_test(a_device_that_does_not_reach_holds_nothing_up),
		nic_test(with_no_device_that_reaches_the_connection_fails),
		nic_test(a_silent_rail_is_left_and_used_again_until_none_is_left),
		nic_test(a_rail_that_fails_again_at_once_rests),
		nic_test(seeded_breaks_lose_and_repeat_nothing),
		nic_test(a_get_that_breaks_every_rail_fails_alone),
		nic_test(a_close_delivers_what_a_cut_rail_has_lost),
		nic_test(a_close_ends_when_the_last_rail_is_given_up_during_it),
	};

	nic = fakenic_choose();
	return run_selected_tests(tests, argc, argv);
}
