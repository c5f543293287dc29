// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer that breaks the protocol is cut off, and harms nothing. It is played from the inside. */
#include "transport/fixture.h"

/* The library has a fail() of its own. */
#undef fail
#include "transport/messages.h"

#define GUARD 0x3c
#define BUFFER_BYTES (100 * TEST_KIB)
#define NR_OPERATIONS 6
#define TURNS_PER_LOOK 32

/* Sends any words as the next message. Returns false if there is no room. */
static bool inject(struct shunt_peer *peer, enum wire_type type, const uint64_t *words,
		   uint32_t length)
{
	struct wire_header *header = message_reserve(peer, length);

	if (!header)
		return false;
	memcpy(header, words, length);
	message_commit(peer, header, type, length);
	return true;
}

static void wrong_secret_is_turned_away(void **state)
{
	struct pair pair;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	pair.b.worker->listener.address.secret[15] ^= 1;
	assert_ok(shunt_worker_address(pair.b.worker, &pair.b.address));
	pair.b.worker->listener.address.secret[15] ^= 1;
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	/* Over TCP the listener proves itself first, so it is the dialler that turns away. */
	assert_result(pair_await_change(&pair, pair.a.peer, -EINPROGRESS),
		      test_spans_hosts() ? -ENXIO : -ECONNRESET);
	assert_int_equal(end_stats(&pair.b).rejected_connections, !test_spans_hosts());
	assert_int_equal(end_stats(&pair.b).peers, 0);
	pair_close(&pair);
}

/* Repeats the messages, never reading an answer, until the victim has had enough. */
static void flood(const union wire_message *messages, const uint32_t *lengths, int count)
{
	struct shunt_context_attr attr = { .unexpected_bytes = 64 * TEST_KIB };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct pair pair;

	count_warnings();
	pair_open(&pair, &attr);
	for (int i = 0; !in_both_twins(shunt_peer_status(pair.b.peer));) {
		for (int turn = 0; turn < TURNS_PER_LOOK; turn++) {
			if (inject(pair.a.peer, messages[i].header.type,
				   (const uint64_t *)&messages[i], lengths[i]))
				i = (i + 1) % count;
			shunt_progress(pair.b.worker);
		}
		assert_true(test_now_ms() < deadline);
	}
	assert_result(shunt_peer_status(pair.b.peer), -EPROTO);
	assert_in_range(end_stats(&pair.b).unexpected_bytes, 0, attr.unexpected_bytes);
	pair_close(&pair);
}

static void peer_that_ignores_its_credit_is_cut_off(void **state)
{
	const union wire_message eager = { .eager.header.type = WIRE_EAGER };

	flood(&eager, (uint32_t[]){ sizeof(struct wire_eager) }, 1);
}

static void peer_that_never_reads_its_answers_is_cut_off(void **state)
{
	const union wire_message messages[] = {
		{ .announce = { .header.type = WIRE_ANNOUNCE, .offer.send_id = 1 } },
		{ .withdraw = { .header.type = WIRE_WITHDRAW, .send_id = 1 } },
	};

	flood(messages, (uint32_t[]){ sizeof(struct wire_announce), sizeof(struct wire_withdraw) },
	      2);
}

static void count_message(void *count, const struct shunt_am *message)
{
	++*(int *)count;
}

static void malformed_active_messages_reach_no_handler(void **state)
{
	static const struct {
		union wire_message message;
		uint32_t length;
	} cases[] = {
		{ { .am = { { WIRE_AM }, SHUNT_AM_HANDLERS, 0 } }, 24 },
		{ { .am = { { WIRE_AM }, 0, 9 } }, 25 },
		{ { .am = { { WIRE_AM }, 0, SHUNT_AM_HEADER_MAX + 8 } }, 1000 },
		{ { .am = { { WIRE_AM }, 0, UINT32_MAX } }, 1000 },
		{ { .announce = { { WIRE_AM_ANNOUNCE }, SHUNT_AM_HANDLERS, 1, { 1 } } }, 56 },
		{ { .announce = { { WIRE_AM_ANNOUNCE }, 0, UINT64_MAX, { 1 } } }, 56 },
		{ { .announce = { { WIRE_AM_ANNOUNCE }, 0, 1, { 1 } } }, 1000 },
	};
	uint64_t words[128] = {};
	struct pair pair;
	int handled = 0;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		pair_open(&pair, NULL);
		assert_ok(shunt_am_set_handler(pair.b.worker, 0, count_message, &handled));
		memcpy(words, &cases[i].message, sizeof(cases[i].message));
		assert_true(
			inject(pair.a.peer, cases[i].message.header.type, words, cases[i].length));
		assert_result(pair_await_change(&pair, pair.b.peer, 0), -EPROTO);
		assert_error_names("active message");
		pair_close(&pair);
	}
	assert_int_equal(handled, 0);
}

/* Mostly values that mean something to the victim: ids, tags, lengths and offsets. */
static uint64_t likely_word(uint64_t *seed)
{
	uint64_t dice = test_random(seed), value = dice >> 8;

	switch (dice % 8) {
	case 0:
	case 1:
		return 1ull << 32 | value % (2 * NR_OPERATIONS);
	case 2:
	case 3:
		return 0;
	case 4:
		return value % 8;
	case 5:
		return BUFFER_BYTES - 1 + value % 3;
	case 6:
		return -(value % 3);
	default:
		return value;
	}
}

static void inject_random(struct shunt_peer *peer, uint64_t *seed)
{
	/* Of each type, in order. */
	static const uint32_t lengths[] = {
		24, 48, 16, 24, 40, 40, 40, 256, 48, 16, 56, 16, 40, 40
	};
	enum wire_type type = test_random(seed) % ARRAY_SIZE(lengths);
	uint32_t length = test_random(seed) % 32 ? lengths[type] : 8 + test_random(seed) % 200;
	uint64_t words[32];

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = likely_word(seed);
	inject(peer, type, words, length);
}

static void suffer_random_messages(uint64_t seed)
{
	struct shunt_request *requests[2 * NR_OPERATIONS];
	size_t span = BUFFER_BYTES + CACHE_LINE;
	bool shared = seed >> 32 & 1;
	struct pair pair;
	char *buffers;

	pair_open(&pair, NULL);
	buffers = buffer_new(&pair.b, NR_OPERATIONS * span, shared);
	memset(buffers, GUARD, NR_OPERATIONS * span);
	for (size_t i = 0; i < NR_OPERATIONS; i++) {
		requests[2 * i] = start_recv(&pair.b, buffers + i * span, BUFFER_BYTES, i);
		requests[2 * i + 1] = start_send(&pair.b, buffers + i * span, BUFFER_BYTES, i);
		/* Some are real transfers, caught half way. */
		if (i & 1)
			start_send(&pair.a, buffers, BUFFER_BYTES, i);
	}
	for (int i = 0; i < 40 && !in_both_twins(shunt_peer_status(pair.b.peer)); i++) {
		inject_random(pair.a.peer, &seed);
		shunt_progress(pair.b.worker);
	}
	end_close(&pair.a);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		assert_int_not_equal(finish(requests[i]), -ETIMEDOUT);
	for (size_t i = 0; i < NR_OPERATIONS; i++)
		assert_true(bytes_all_equal(buffers + i * span + BUFFER_BYTES, CACHE_LINE, GUARD));
	buffer_free(&pair.b, buffers, shared);
	end_close(&pair.b);
}

static void random_messages_end_in_errors_and_stay_within_the_buffers(void **state)
{
	count_warnings();
	for (uint64_t round = 0; round < test_count(500, 5000); round++)
		suffer_random_messages(round << 32);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wrong_secret_is_turned_away),
		cmocka_unit_test(peer_that_ignores_its_credit_is_cut_off),
		cmocka_unit_test(peer_that_never_reads_its_answers_is_cut_off),
		cmocka_unit_test(malformed_active_messages_reach_no_handler),
		cmocka_unit_test(random_messages_end_in_errors_and_stay_within_the_buffers),
	};

	return run_selected_tests(tests, argc, argv);
}
