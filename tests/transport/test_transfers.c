// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Data arrives whole: at every size, in every kind of host memory, by every protocol. */
#include <stdio.h>

#include "transport/fixture.h"

#define GUARD 0x5a
#define SLACK 128
#define GIB (1024 * TEST_MIB)

/* Bit 0: the source is from shunt_alloc(). Bit 1: the destination is. */
#define MEMORY_MIXES 4

/* Where a protocol, a record's shape or a way of copying changes. */
static const size_t thresholds[] = { 1,
				     4,
				     8,
				     16,
				     32,
				     40,
				     TEST_KIB,
				     EAGER_BYTES,
				     16 * TEST_KIB,
				     32 * TEST_KIB,
				     256 * TEST_KIB,
				     512 * TEST_KIB,
				     TEST_MIB,
				     2 * TEST_MIB,
				     24 * TEST_MIB };

static void for_each_size(void (*visit)(void *arg, size_t length, int mix), void *arg)
{
	for (size_t i = 0; i < sizeof(thresholds) / sizeof(thresholds[0]); i++)
		for (size_t length = thresholds[i] - 1; length <= thresholds[i] + 1; length++)
			for (int mix = 0; mix < MEMORY_MIXES; mix++)
				if (length < test_briefly(4 * TEST_MIB, 300 * TEST_KIB) ||
				    test_is_long() ||
				    (!test_in_guest() && mix == (length & 1 ? 3 : 0)))
					visit(arg, length, mix);
}

static void send_one(void *end, size_t length, int mix)
{
	size_t offset = (length + mix) % 61;
	char *buffer = buffer_new(end, length + SLACK, mix & 1);

	pattern_fill(buffer + offset, length, length + mix);
	require(!finish(start_send(end, buffer + offset, length, length)));
	buffer_free(end, buffer, mix & 1);
}

static void recv_one(void *end, size_t length, int mix)
{
	size_t offset = (length * 7 + mix) % 59;
	char *buffer = buffer_new(end, length + SLACK, mix & 2);
	struct shunt_request *request;
	struct shunt_status status;

	memset(buffer, GUARD, length + SLACK);
	request = start_recv(end, buffer + offset, length + SLACK - offset, length);
	require(!shunt_wait(&request, 5 * TEST_TIMEOUT_MS, &status));
	require(status.length == length);
	require(pattern_matches(buffer + offset, length, length + mix));
	require(bytes_all_equal(buffer, offset, GUARD));
	require(bytes_all_equal(buffer + offset + length, SLACK - offset, GUARD));
	buffer_free(end, buffer, mix & 2);
}

static void for_each_huge_size(void (*visit)(void *arg, size_t length, int mix), void *arg)
{
	for (int mix = 0; mix < MEMORY_MIXES; mix += 3) {
		visit(arg, test_size(65 * TEST_MIB + 100, 2 * GIB + 100), mix);
		visit(arg, test_size(33 * TEST_MIB + 1, 4 * GIB + 1), mix);
	}
}

typedef void size_walk(void (*visit)(void *arg, size_t length, int mix), void *arg);

static void send_all(int socket, void *walk)
{
	struct end end;

	end_join(&end, socket, NULL);
	((size_walk *)walk)(send_one, &end);
	end_close(&end);
}

static void exchange(size_walk *walk)
{
	struct child sender = child_start(send_all, walk);
	struct end end;

	end_join(&end, sender.socket, NULL);
	walk(recv_one, &end);
	assert_ok(child_finish(&sender));
	end_close(&end);
}

static void every_threshold_arrives_exactly(void **state)
{
	exchange(for_each_size);
}

static void huge_messages_arrive_exactly(void **state)
{
	exchange(for_each_huge_size);
}

static void check_path(struct pair *pair, size_t length, bool shared, enum shunt_protocol expected)
{
	char *from = buffer_new(&pair->a, length, shared),
	     *to = buffer_new(&pair->b, length, shared);
	struct shunt_request *recv = start_recv(&pair->b, to, length, 1);
	struct shunt_request *send = start_send(&pair->a, from, length, 1);
	struct shunt_path path = { .size = sizeof(path) };
	struct shunt_status sent, received;

	assert_ok(shunt_path_query(pair->a.peer, from, length, &path));
	assert_ok(pair_wait(pair, &send, &sent));
	assert_ok(pair_wait(pair, &recv, &received));
	assert_int_equal(path.protocol, expected);
	assert_int_equal(sent.protocol, expected);
	assert_int_equal(received.protocol, expected);
	assert_true(path.plugin[0] && path.device[0] && path.why[0]);
	buffer_free(&pair->a, from, shared);
	buffer_free(&pair->b, to, shared);
}

static void path_query_tells_what_a_transfer_takes(void **state)
{
	enum shunt_protocol unmapped = device_reads() ? SHUNT_PROTOCOL_READ : SHUNT_PROTOCOL_STREAM;
	bool maps = device_has_cap(SHUNT_CAP_PEERS_MAY_MAP), pins = device_has_cap(SHUNT_CAP_PINS);

	check_path(*state, EAGER_BYTES, false, SHUNT_PROTOCOL_EAGER);
	check_path(*state, EAGER_BYTES + 1, false, pins ? SHUNT_PROTOCOL_STREAM : unmapped);
	check_path(*state, LONG_BYTES, false, unmapped);
	check_path(*state, LONG_BYTES, true, maps ? SHUNT_PROTOCOL_MAPPED : unmapped);
}

static void receive_finishes_while_its_sender_computes(void **state)
{
	/* As on tcp, which makes no such promise. */
	bool sender_serves_reads =
		device_reads() && device_has_cap(SHUNT_CAP_NEEDS_TARGET_PROGRESS);
	struct pair *pair = *state;

	for (int mix = 0; mix < MEMORY_MIXES; mix++) {
		char *from = buffer_new(&pair->a, LONG_BYTES, mix & 1);
		char *to = buffer_new(&pair->b, LONG_BYTES, mix & 2);
		struct shunt_request *send, *recv;

		pattern_fill(from, LONG_BYTES, mix);
		send = start_send(&pair->a, from, LONG_BYTES, 1);
		recv = start_recv(&pair->b, to, LONG_BYTES, 1);
		/* The sender makes one turn's progress, so that both ways bring a part. */
		shunt_progress(pair->b.worker);
		shunt_progress(pair->a.worker);
		assert_ok(sender_serves_reads ? pair_wait(pair, &recv, NULL) : finish(recv));
		assert_true(pattern_matches(to, LONG_BYTES, mix));
		assert_ok(finish(send));
		buffer_free(&pair->a, from, mix & 1);
		buffer_free(&pair->b, to, mix & 2);
	}
	assert_true(device_reads() || end_stats(&pair->b).copied_bytes > 0);
}

static void worker_sends_to_itself(void **state)
{
	struct end end;

	end_open(&end, NULL);
	end.peer = end_dial(&end, &end.address);
	for (int mix = 0; mix < MEMORY_MIXES; mix++) {
		char *from = buffer_new(&end, LONG_BYTES, mix & 1);
		char *to = buffer_new(&end, LONG_BYTES, mix & 2);
		struct shunt_request *send;

		pattern_fill(from, LONG_BYTES, mix);
		send = start_send(&end, from, LONG_BYTES, 1);
		assert_ok(finish(start_recv(&end, to, LONG_BYTES, 1)));
		assert_ok(finish(send));
		assert_true(pattern_matches(to, LONG_BYTES, mix));
		buffer_free(&end, from, mix & 1);
		buffer_free(&end, to, mix & 2);
	}
	assert_ok(shunt_peer_close(end.peer, SHUNT_FOREVER));
	end_close(&end);
}

#define WINDOW 300
#define SLOT_BYTES (40 * TEST_KIB)

/* More at once than there are claims, and in both directions. */
static void exchange_windows(struct rank *rank)
{
	static struct shunt_request *sends[WINDOW], *recvs[WINDOW];
	size_t count = test_briefly(WINDOW, 40);
	struct end *end = &rank->end;

	end->peer = rank->peers[!rank->number];
	for (size_t round = 0; round < test_briefly(test_count(6, 200) + 1, 1); round++) {
		bool shared = round & 1;
		char *out = buffer_new(end, count * SLOT_BYTES, shared);
		char *in = buffer_new(end, count * SLOT_BYTES, shared);

		pattern_fill(out, count * SLOT_BYTES, 2 * round + rank->number);
		for (size_t i = 0; i < count; i++) {
			recvs[i] = start_recv(end, in + i * SLOT_BYTES, SLOT_BYTES, 0);
			sends[i] = start_send(end, out + i * SLOT_BYTES, SLOT_BYTES, 0);
		}
		for (size_t i = 0; i < count; i++)
			require(!finish(recvs[i]) && !finish(sends[i]));
		require(pattern_matches(in, count * SLOT_BYTES, 2 * round + !rank->number));
		buffer_free(end, out, shared);
		buffer_free(end, in, shared);
	}
}

static void many_transfers_cross_at_once(void **state)
{
	run_ranks(2, exchange_windows);
}

static int count_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	int count = 0;

	require(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/memfd:") != NULL;
	fclose(maps);
	return count;
}

static void send_fresh_buffers(int socket, void *count)
{
	struct end end;

	end_join(&end, socket, NULL);
	for (size_t i = 0; i < *(size_t *)count; i++)
		send_one(&end, 64 * TEST_KIB, 1);
	recv_pattern(&end, 1, 1);
	end_close(&end);
}

static void peer_unmaps_what_has_been_freed(void **state)
{
	size_t count = test_count(600, 5000);
	struct child sender = child_start(send_fresh_buffers, &count);
	struct end end;
	int before;

	end_join(&end, sender.socket, NULL);
	before = count_shared_mappings();
	for (size_t i = 0; i < count; i++)
		recv_one(&end, 64 * TEST_KIB, 1);
	assert_in_range(count_shared_mappings(), before, before + 4);
	send_pattern(&end, 1, 1);
	assert_ok(child_finish(&sender));
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_threshold_arrives_exactly),
		cmocka_unit_test(huge_messages_arrive_exactly),
		pair_test(path_query_tells_what_a_transfer_takes),
		pair_test(receive_finishes_while_its_sender_computes),
		cmocka_unit_test(worker_sends_to_itself),
		cmocka_unit_test(many_transfers_cross_at_once),
		cmocka_unit_test(peer_unmaps_what_has_been_freed),
	};

	return run_selected_tests(tests, argc, argv);
}
