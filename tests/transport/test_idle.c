// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The shared memory that a peer on shm holds, while busy and once idle. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "transport/fixture.h"

#define IDLE_BYTES (120 * TEST_KIB)
#define STREAM_BYTES (4 * TEST_MIB)

static const struct shunt_context_attr only_shm = { sizeof(only_shm), .plugins = "shm" };

/* What is allocated of both rings, whichever end has touched it. */
static size_t ring_bytes(void)
{
	size_t page = sysconf(_SC_PAGESIZE), bytes = 0;
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *rest;
	unsigned char state;

	require(maps);
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t at = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

		for (; at < end && strstr(line, "shunt-ring"); at += page) {
			require(!mincore((void *)at, page, &state));
			bytes += state & 1 ? page : 0;
		}
	}
	fclose(maps);
	/* Both ends are in this process. */
	return bytes / 2;
}

static void exchange(struct pair *pair, size_t length)
{
	static char out[STREAM_BYTES], in[STREAM_BYTES];
	struct end *ends[] = { &pair->a, &pair->b };

	for (int i = 0; i < 2; i++) {
		struct shunt_request *send, *recv;

		pattern_fill(out, length, length + i);
		send = start_send(ends[i], out, length, 1);
		recv = start_recv(ends[!i], in, length, 1);
		assert_ok(pair_wait(pair, &recv, NULL));
		assert_ok(pair_wait(pair, &send, NULL));
		assert_true(pattern_matches(in, length, length + i));
	}
}

/* A stall of the machine ends a stream too, so one may not be enough. */
static void widen(struct pair *pair)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (ring_bytes() < 800 * TEST_KIB) {
		assert_true(test_now_ms() < deadline);
		exchange(pair, STREAM_BYTES);
	}
}

static void sleep_until_below(struct end *end, size_t bytes)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (ring_bytes() > bytes) {
		assert_true(test_now_ms() < deadline);
		shunt_worker_wait(end->worker, 20);
	}
}

static void one_long_message_leaves_little_behind(void **state)
{
	struct pair pair;

	pair_open(&pair, &only_shm);
	exchange(&pair, TEST_MIB);
	for (size_t length = 0; length <= EAGER_BYTES; length += 97)
		exchange(&pair, length);
	assert_in_range(ring_bytes(), 1, IDLE_BYTES);
	pair_close(&pair);
}

static void a_stream_gives_its_memory_back_and_keeps_unread_messages(void **state)
{
	struct pair pair;

	pair_open(&pair, &only_shm);
	for (int round = 0; round < 2; round++) {
		widen(&pair);
		pair_settle(&pair);
		for (int tag = 2; tag < 5; tag++)
			send_pattern(&pair.a, 1000, tag);
		sleep_until_below(&pair.a, 600 * TEST_KIB);
		sleep_until_below(&pair.b, IDLE_BYTES);
		for (int tag = 2; tag < 5; tag++)
			recv_pattern(&pair.b, 1000, tag);
	}
	exchange(&pair, TEST_MIB);
	assert_in_range(ring_bytes(), 1, IDLE_BYTES);
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_long_message_leaves_little_behind),
		cmocka_unit_test(a_stream_gives_its_memory_back_and_keeps_unread_messages),
	};

	return run_selected_tests(tests, argc, argv);
}
