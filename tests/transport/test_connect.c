// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Addresses, connecting and closing. */
#include <sys/resource.h>
#include <unistd.h>

#include "transport/fixture.h"

#define VERSION_BYTE 3

static char outgoing[LONG_BYTES], incoming[LONG_BYTES];

static void bad_addresses_are_refused_with_the_reason(void **state)
{
	struct pair *pair = *state;
	struct shunt_worker *worker = pair->a.worker;
	struct shunt_address address = pair->b.address;
	struct shunt_peer *peer = NULL;

	for (size_t length = 0; length < sizeof(address); length++) {
		assert_result(shunt_connect(worker, &address, length, &peer), -EINVAL);
		assert_error_names("truncated");
	}
	for (size_t i = VERSION_BYTE + 1; i < sizeof(address) - SHUNT_ADDRESS_SPARE_BYTES; i++) {
		address.bytes[i] ^= 0x10;
		assert_result(shunt_connect(worker, &address, sizeof(address), &peer), -EINVAL);
		assert_error_names("damaged");
		address.bytes[i] ^= 0x10;
	}
	address.bytes[VERSION_BYTE] = 9;
	assert_result(shunt_connect(worker, &address, sizeof(address), &peer), -EPROTONOSUPPORT);
	assert_error_names("wire version 9");
	assert_error_names("speaks version 1");
	assert_result(shunt_connect(worker, "localhost:1234", 15, &peer), -EINVAL);
	assert_error_names("not a Shunt address");
	assert_null(peer);
}

static void spare_bytes_of_an_address_are_the_programs(void **state)
{
	struct pair *pair = *state;
	struct shunt_address address = pair->b.address;
	uint8_t *spare = address.bytes + sizeof(address) - SHUNT_ADDRESS_SPARE_BYTES;

	assert_true(bytes_all_equal(spare, SHUNT_ADDRESS_SPARE_BYTES, 0));
	memset(spare, 0xa5, SHUNT_ADDRESS_SPARE_BYTES);
	assert_ptr_equal(end_dial(&pair->a, &address), pair->a.peer);
}

static void connecting_to_a_worker_that_has_gone_fails_at_once(void **state)
{
	struct shunt_address address;
	struct shunt_peer *peer;
	struct pair pair;
	int result;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	address = pair.b.address;
	end_close(&pair.b);
	twins_meet();
	host_enter(pair.a.host);
	result = shunt_connect(pair.a.worker, &address, sizeof(address), &peer);
	/* From another host the refusal takes a moment to come. */
	if (!result && test_spans_hosts())
		while ((result = shunt_peer_status(peer)) == -EINPROGRESS)
			assert_ok(shunt_worker_wait(pair.a.worker, TEST_TIMEOUT_MS));
	assert_result(result, -ECONNREFUSED);
	assert_error_names("nobody listens");
	assert_int_equal(end_stats(&pair.a).peers, 0);
	pair_close(&pair);
}

static void listener_learns_its_peer_from_a_message(void **state)
{
	struct shunt_request *send, *recv;
	struct shunt_status status;
	struct pair pair;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	send = start_send(&pair.a, "ping", 5, 1);
	recv = start_recv(&pair.b, incoming, 5, 1);
	assert_ok(pair_wait(&pair, &recv, &status));
	assert_ok(pair_wait(&pair, &send, NULL));
	assert_string_equal(incoming, "ping");
	assert_ptr_equal(end_dial(&pair.b, &pair.a.address), status.peer);
	pair.b.peer = status.peer;
	send_pattern(&pair.b, 10, 2);
	recv_pattern(&pair.a, 10, 2);
	pair_close(&pair);
}

static void crossed_connections_become_one_in_any_order(void **state)
{
	for (uint64_t round = 0; round < test_count(200, 5000); round++) {
		uint64_t seed = round << 32;
		struct shunt_request *sends[2], *recvs[2];
		struct pair pair;
		struct end *ends[] = { &pair.a, &pair.b };

		end_open(&pair.a, NULL);
		end_open(&pair.b, NULL);
		for (int i = 0; i < 2; i++) {
			ends[i]->peer = end_dial(ends[i], &ends[!i]->address);
			sends[i] = start_send(ends[i], outgoing, 8, 1);
			recvs[i] = start_recv(ends[i], incoming, 8, 1);
			for (uint64_t turns = test_random(&seed) % 4; turns; turns--) {
				struct end *next = ends[test_random(&seed) & 1];

				host_enter(next->host);
				shunt_worker_arm(next->worker);
			}
		}
		for (int i = 0; i < 2; i++) {
			assert_ok(pair_wait(&pair, &sends[i], NULL));
			assert_ok(pair_wait(&pair, &recvs[i], NULL));
			assert_int_equal(end_stats(ends[i]).peers, 1);
			assert_int_equal(end_stats(ends[i]).peer_failures, 0);
		}
		pair_close(&pair);
	}
}

static void closed_peer_can_be_connected_again(void **state)
{
	struct pair *pair = *state;

	for (uint64_t round = 0; round < test_briefly(100, 5); round++) {
		struct shunt_peer *old = pair->b.peer;
		struct shunt_request *send, *recv;
		struct shunt_status status;

		assert_ok(shunt_peer_close(pair->a.peer, SHUNT_FOREVER));
		assert_result(shunt_peer_status(pair->a.peer), -EBADF);
		pair->a.peer = end_dial(&pair->a, &pair->b.address);
		pair->b.peer = SHUNT_ANY_PEER;
		send = start_send(&pair->a, outgoing, 8, round);
		recv = start_recv(&pair->b, incoming, 8, round);
		assert_ok(pair_wait(pair, &recv, &status));
		assert_ok(pair_wait(pair, &send, NULL));
		assert_ptr_not_equal(status.peer, old);
		assert_result(pair_await_change(pair, old, 0), -ENOTCONN);
		assert_ok(shunt_peer_close(old, 0));
		pair->b.peer = status.peer;
	}
}

static void send_close_and_exit(int socket, void *length)
{
	struct end end;

	end_join(&end, socket, NULL);
	send_pattern(&end, 1, 1);
	send_pattern(&end, *(size_t *)length, 2);
	send_pattern(&end, EAGER_BYTES, 3);
	require(!shunt_peer_close(end.peer, SHUNT_FOREVER));
}

static void completed_sends_outlive_their_sender(void **state)
{
	size_t length = test_size(64 * TEST_MIB, 1024 * TEST_MIB);
	struct child sender = child_start(send_close_and_exit, &length);
	struct shunt_request *recv;
	struct end end;

	end_join(&end, sender.socket, NULL);
	recv_pattern(&end, length, 2);
	assert_ok(child_finish(&sender));
	while (!shunt_peer_status(end.peer))
		assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
	assert_result(shunt_peer_status(end.peer), -ENOTCONN);
	test_sleep_us(test_is_long() ? 1000000 : 20000);
	recv_pattern(&end, EAGER_BYTES, 3);
	recv_pattern(&end, 1, 1);
	assert_result(
		shunt_tag_recv(end.worker, end.peer, incoming, 1, 1, SHUNT_MASK_EXACT, NULL, &recv),
		-ENOTCONN);
	assert_error_names("closed the connection");
	assert_int_equal(end_stats(&end).peer_failures, 0);
	end_close(&end);
}

static void dial_send_and_exit(int socket, void *address)
{
	struct end end;

	end_open(&end, NULL);
	end.peer = end_dial(&end, address);
	require(tell(socket, &end.address, sizeof(end.address)));
	send_pattern(&end, 8, 1);
	end_close(&end);
}

static void late_connect_finds_the_messages_of_a_worker_that_has_gone(void **state)
{
	for (size_t round = 0; round < test_count(40, 1000); round++) {
		struct shunt_address theirs;
		struct child sender;
		struct end end;

		end_open(&end, NULL);
		sender = child_start(dial_send_and_exit, &end.address);
		assert_true(hear(sender.socket, &theirs, sizeof(theirs)));
		while (!end_stats(&end).unexpected_messages || end_stats(&end).peers)
			assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
		assert_ok(child_finish(&sender));
		end.peer = end_dial(&end, &theirs);
		recv_pattern(&end, 8, 1);
		end_close(&end);
	}
}

/* The close is all that waits for the transfers. */
static void exchange_and_close(struct rank *rank)
{
	struct shunt_request *send, *recv;
	struct end *end = &rank->end;

	end->peer = rank->peers[!rank->number];
	pattern_fill(outgoing, LONG_BYTES, rank->number);
	recv = start_recv(end, incoming, LONG_BYTES, 1);
	send = start_send(end, outgoing, LONG_BYTES, 1);
	require(!shunt_peer_close(end->peer, TEST_TIMEOUT_MS));
	require(!shunt_test(&send, NULL) && !shunt_test(&recv, NULL));
	require(pattern_matches(incoming, LONG_BYTES, !rank->number));
}

static void both_ends_may_close_at_once(void **state)
{
	for (size_t round = 0; round < test_count(10, 300); round++)
		run_ranks(2, exchange_and_close);
}

static void close_that_times_out_cancels_the_rest(void **state)
{
	struct pair *pair = *state;
	char *shared = buffer_new(&pair->a, LONG_BYTES, true);
	struct shunt_request *send = start_send(&pair->a, shared, LONG_BYTES, 1);
	struct shunt_request *recv = start_recv(&pair->a, incoming, 8, 2);
	struct shunt_status status;

	pair_settle(pair);
	assert_result(shunt_peer_close(pair->a.peer, 10), -ETIMEDOUT);
	assert_result(shunt_test(&send, &status), -ECANCELED);
	assert_null(status.peer);
	assert_result(shunt_test(&recv, NULL), -ECANCELED);

	/* The buffer is its owner's again, so what is copied from it now must not pass. */
	twins_meet();
	recv = start_recv(&pair->b, incoming, LONG_BYTES, 1);
	assert_true(pair_wait(pair, &recv, NULL) < 0);
}

static int connect_or_fail(struct pair *pair)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct end *a = &pair->a;
	int result;

	host_enter(a->host);
	result = shunt_connect(a->worker, &pair->b.address, sizeof(a->address), &a->peer);
	if (result)
		return result;
	while ((result = shunt_peer_status(a->peer)) == -EINPROGRESS)
		pair_turn(pair, deadline);
	return result;
}

static void connect_with_few_descriptors(int socket, void *arg)
{
	int failures = 0, result = -1;

	count_warnings();
	for (int spare = 0; !in_both_twins(!result); spare++) {
		struct rlimit before, few;
		struct pair pair;
		int lowest_free;

		end_open(&pair.a, NULL);
		end_open(&pair.b, NULL);
		lowest_free = dup(socket);
		close(lowest_free);
		require(!getrlimit(RLIMIT_NOFILE, &before));
		few = (struct rlimit){ lowest_free + spare, before.rlim_max };
		require(!setrlimit(RLIMIT_NOFILE, &few));
		twins_meet();
		result = connect_or_fail(&pair);
		require(!result || strstr(shunt_last_error(), "descriptors") ||
			strstr(shunt_last_error(), "Too many open files"));
		twins_meet_serving(&pair);
		require(!setrlimit(RLIMIT_NOFILE, &before));
		failures += result != 0;
		pair_close(&pair);
	}
	require(failures);
}

static void running_out_of_descriptors_is_an_error_at_every_step(void **state)
{
	run_in_child(connect_with_few_descriptors, NULL);
}

static void check_peers(struct rank *rank)
{
	for (int i = 0; i < rank->size; i++) {
		rank->end.peer = rank->peers[i];
		send_pattern(&rank->end, 8, rank->number);
	}
	for (int i = 0; i < rank->size; i++) {
		rank->end.peer = rank->peers[i];
		recv_pattern(&rank->end, 8, i);
	}
}

/* Their hellos hold more descriptors than one user may have in flight. */
static void connect_many_ranks_as_a_user(int socket, void *arg)
{
	struct rlimit few = { 128, 128 };
	/* Keeps the plug-ins loaded, in case that user cannot reach this folder. */
	struct shunt_device_list *list;

	require(!shunt_device_list_create(NULL, &list));
	become_ordinary_user();
	require(!setrlimit(RLIMIT_NOFILE, &few));
	run_ranks(test_in_guest() ? 4 : 24, check_peers);
}

static void many_ranks_connect_at_once_under_a_low_descriptor_limit(void **state)
{
	run_in_child(connect_many_ranks_as_a_user, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(bad_addresses_are_refused_with_the_reason),
		pair_test(spare_bytes_of_an_address_are_the_programs),
		cmocka_unit_test(connecting_to_a_worker_that_has_gone_fails_at_once),
		cmocka_unit_test(listener_learns_its_peer_from_a_message),
		cmocka_unit_test(crossed_connections_become_one_in_any_order),
		pair_test(closed_peer_can_be_connected_again),
		cmocka_unit_test(completed_sends_outlive_their_sender),
		cmocka_unit_test(late_connect_finds_the_messages_of_a_worker_that_has_gone),
		cmocka_unit_test(both_ends_may_close_at_once),
		pair_test(close_that_times_out_cancels_the_rest),
		cmocka_unit_test(many_ranks_connect_at_once_under_a_low_descriptor_limit),
		cmocka_unit_test(running_out_of_descriptors_is_an_error_at_every_step),
	};

	return run_selected_tests(tests, argc, argv);
}
