// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages over work requests, on the fakenic plug-in: what they cost, and NICs that lack things.
 */
#include "transport/fixture.h"
#include "transport/pins.h"

#define NR_PEERS 48
#define IDLE_PEER_BYTES (48 * TEST_KIB)

static struct fakenic_controls *nic;

static void move(struct pair *pair, size_t length)
{
	static char from[LONG_BYTES], to[LONG_BYTES];
	static uint64_t seed;
	struct shunt_request *send, *recv;

	pattern_fill(from, length, ++seed);
	send = start_send(&pair->a, from, length, 1);
	recv = start_recv(&pair->b, to, length, 1);
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_true(pattern_matches(to, length, seed));
}

static void short_messages_go_inline_with_few_completions(void **state)
{
	const uint64_t count = 1000;
	struct fakenic_controls before = *nic;

	for (uint64_t i = 0; i < count; i++)
		move(*state, 8);
	assert_in_range(nic->inline_sends - before.inline_sends, count, count + 2);
	assert_in_range(nic->sends - before.sends, count, count + count / 8);
	assert_in_range(nic->signalled_sends - before.signalled_sends, 1, count / 8);
	/* Only for a larger window. */
	assert_in_range(nic->registrations - before.registrations, 0, 2);
}

static void nic_without_an_srq_or_inline_data_carries_all_sizes(void **state)
{
	for (int lacks = 1; lacks < 4; lacks++) {
		struct pair pair;

		nic->lacks_srq = lacks & 1;
		nic->lacks_inline = lacks & 2;
		pair_open(&pair, NULL);
		for (size_t length = 0; length < LONG_BYTES; length += length / 4 + 1)
			move(&pair, length);
		pair_close(&pair);
		assert_int_equal(nic->pinned_bytes, 0);
	}
	nic->lacks_srq = nic->lacks_inline = false;
}

/* How many sends complete while their receiver makes no progress. */
static int measure_window(struct pair *pair)
{
	struct shunt_request *blocked = NULL;
	uint64_t word = 0;
	int count = 0;

	pair_settle(pair);
	while (!(blocked = start_send(&pair->a, &word, sizeof(word), 1)))
		count++;
	for (int i = 0; i <= count; i++) {
		struct shunt_request *recv = start_recv(&pair->b, &word, sizeof(word), 1);

		assert_ok(pair_wait(pair, &recv, NULL));
	}
	assert_ok(pair_wait(pair, &blocked, NULL));
	return count;
}

static void join_hub(struct pair *pair, struct end *hub, struct end *spokes)
{
	*pair = (struct pair){ *spokes, *hub };
	pair->a.peer = end_dial(spokes, &hub->address);
	pair->b.peer = end_dial(hub, &spokes->address);
	assert_ok(pair_await_change(pair, pair->a.peer, -EINPROGRESS));
	assert_ok(pair_await_change(pair, pair->b.peer, -EINPROGRESS));
}

static void idle_peers_pin_little_and_give_their_share_to_a_busy_one(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	static struct pair pairs[NR_PEERS];
	static struct end spokes[NR_PEERS];
	struct end hub;

	end_open(&hub, NULL);
	assert_int_equal(nic->pinned_bytes, 0);
	for (int i = 0; i < NR_PEERS; i++) {
		end_open(&spokes[i], NULL);
		join_hub(&pairs[i], &hub, &spokes[i]);
		move(&pairs[i], 200 * TEST_KIB);
	}
	while (measure_window(&pairs[NR_PEERS - 1]) < 48) {
		for (int i = 0; i < NR_PEERS; i++)
			shunt_progress(spokes[i].worker);
		assert_true(test_now_ms() < deadline);
	}
	/* The hub makes no more progress, so it keeps all that it has pinned for them. */
	for (int i = 0; i < NR_PEERS; i++)
		end_close(&spokes[i]);
	assert_in_range(nic->pinned_bytes, 1, 2 * TEST_MIB + NR_PEERS * IDLE_PEER_BYTES);
	for (int i = 0; i < NR_PEERS; i++)
		shunt_peer_close(pairs[i].b.peer, 0);
	assert_int_equal(nic->pinned_bytes, 0);
	end_close(&hub);
}

static void nic_that_reaches_nobody_gives_way_to_tcp(void **state)
{
	struct shunt_context_attr attr = { .plugins = "fakenic,tcp" };
	struct shunt_path path = { .size = sizeof(path) };
	struct pair pair;

	count_warnings();
	nic->is_unplugged = true;
	pair_open(&pair, &attr);
	nic->is_unplugged = false;
	assert_ok(shunt_path_query(pair.a.peer, "", 1, &path));
	assert_string_equal(path.plugin, "tcp");
	assert_in_range(warnings_counted(), 1, 2);
	move(&pair, LONG_BYTES);
	assert_int_equal(nic->pinned_bytes, 0);
	pair_close(&pair);
}

static void a_cut_fabric_is_not_reported_as_the_death_of_the_peer(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *recv = start_recv(&pair->a, NULL, 0, 1);
	int result;

	pair_settle(pair);
	nic->is_unplugged = true;
	assert_ok(finish(start_send(&pair->a, NULL, 0, 1)));
	nic->is_out_of_retries = true;
	result = finish(recv);
	nic->is_unplugged = nic->is_out_of_retries = false;
	assert_result(result, -EHOSTUNREACH);
	assert_error_names("got no answer");
}

static void naming_only_a_nic_is_blamed_for_the_lack_of_a_link(void **state)
{
	struct shunt_context_attr attr = { .nics = "fakenic0" };
	struct shunt_address address;
	struct end here, gone;

	end_open(&here, &attr);
	end_open(&gone, &attr);
	address = gone.address;
	end_close(&gone);
	assert_result(shunt_connect(here.worker, &address, sizeof(address), &here.peer),
		      -ECONNREFUSED);
	assert_error_names("names no network interface");
	end_close(&here);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(short_messages_go_inline_with_few_completions),
		cmocka_unit_test(nic_without_an_srq_or_inline_data_carries_all_sizes),
		cmocka_unit_test(idle_peers_pin_little_and_give_their_share_to_a_busy_one),
		cmocka_unit_test(nic_that_reaches_nobody_gives_way_to_tcp),
		pair_test(a_cut_fabric_is_not_reported_as_the_death_of_the_peer),
		cmocka_unit_test(naming_only_a_nic_is_blamed_for_the_lack_of_a_link),
	};

	nic = fakenic_choose();
	return run_selected_tests(tests, argc, argv);
}
