// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer that breaks a bond's protocol is cut off, and harms nothing. It is played from inside. */
#include "rails/traffic.h"
#include "transport/pins.h"

/* The library has a fail() of its own. */
#undef fail
#include <sys/socket.h>

#include "transport/bond/state.h"
#include "transport/rma/remote.h"

/* Returns false if there is no room. */
static bool inject(struct shunt_peer *peer, struct frame header, const void *bytes, uint32_t length)
{
	struct bond_rail *rail = peer->bond->first;
	char *frame = rail ? rail->ops->reserve(rail->qp, length) : NULL;

	if (!frame)
		return false;
	memset(frame, 0, length);
	memcpy(frame, &header, min_u64(length, sizeof(header)));
	if (bytes)
		memcpy(frame + sizeof(header), bytes, length - sizeof(header));
	rail->ops->commit(rail->qp, length);
	return true;
}

static void require_cut_off(struct pair *pair, struct shunt_peer *peer, const char *words)
{
	assert_result(pair_await_change(pair, peer, 0), -EPROTO);
	assert_error_names(words);
	pair_close(pair);
}

static void malformed_frames_end_the_peer(void **state)
{
	static const struct frame_keys far_name = { .name = MAX_LENT_KEYS },
				       many = { .keys.count = 17 };
	static const struct {
		struct frame header;
		const void *bytes;
		uint32_t length;
		const char *words;
	} cases[] = {
		{ {}, NULL, 8, "no header" },
		{ { .kind = 3 }, NULL, 16, "unknown kind" },
		{ { .taken = 1 }, NULL, 16, "never sent" },
		{ { .received = 1 }, NULL, 16, "never sent" },
		{ { .sequence = WINDOW_FRAMES }, NULL, 16, "beyond its window" },
		{ { .kind = FRAME_KEYS }, NULL, 24, "malformed keys" },
		{ { .kind = FRAME_KEYS }, &far_name, 16 + sizeof(far_name), "malformed keys" },
		{ { .kind = FRAME_KEYS }, &many, 16 + sizeof(many), "malformed keys" },
	};
	struct pair pair;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		pair_open(&pair, NULL);
		assert_true(inject(pair.a.peer, cases[i].header, cases[i].bytes, cases[i].length));
		require_cut_off(&pair, pair.b.peer, cases[i].words);
	}
}

static void frames_that_never_come_due_hold_bounded_memory(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct frame header = { .sequence = 1 };
	struct pair pair;

	pair_open(&pair, NULL);
	while (!shunt_peer_status(pair.b.peer)) {
		header.sequence += inject(pair.a.peer, header, NULL, EAGER_BYTES);
		shunt_progress(pair.b.worker);
		assert_true(test_now_ms() < deadline);
	}
	assert_in_range(header.sequence, 1, WINDOW_BYTES / EAGER_BYTES + 200);
	require_cut_off(&pair, pair.b.peer, "beyond its window");
}

static void packets_about_rails_that_cannot_be_end_the_peer(void **state)
{
	static const struct {
		struct packet_rail packet;
		bool is_for_leader;
	} cases[] = {
		{ { PACKET_RAIL_DOWN, .place = SHUNT_MAX_RAILS }, true },
		{ { PACKET_RAIL_OFFER, .generation = 9 }, true },
		{ { PACKET_RAIL_OFFER, .generation = 9, .to_device = 2 }, false },
		{ { PACKET_RAIL_OFFER, .generation = 9, .to_device = 255 }, false },
		{ { PACKET_RAIL_OFFER, .generation = 9, .from_device = MAX_PORTS }, false },
		{ { .type = PACKET_RAIL_ANSWER }, false },
		{ { .type = PACKET_NEARNESS }, false },
	};
	struct pair pair;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		bool is_for_a;

		pair_open(&pair, NULL);
		is_for_a = !!pair.a.peer->bond->pairing == cases[i].is_for_leader;
		assert_true(send((is_for_a ? pair.b.peer : pair.a.peer)->link.fd, &cases[i].packet,
				 sizeof(cases[i].packet), 0) > 0);
		require_cut_off(&pair, is_for_a ? pair.a.peer : pair.b.peer, "broke the protocol");
	}
}

/* Keys that fit no rail stand for those of rails that have all failed since. */
static void a_long_message_whose_keys_fit_no_rail_is_streamed(void **state)
{
	static char out[LONG_BYTES], in[LONG_BYTES];
	struct shunt_request *send, *recv;
	struct shunt_status status;
	struct pair pair;

	pair_open(&pair, NULL);
	pattern_fill(out, LONG_BYTES, 1);
	send = start_send(&pair.a, out, LONG_BYTES, 1);
	pair_settle(&pair);
	pair.b.peer->bond->borrowed[0]->count = 0;
	recv = start_recv(&pair.b, in, LONG_BYTES, 1);
	assert_ok(pair_wait(&pair, &recv, &status));
	assert_ok(pair_wait(&pair, &send, NULL));
	assert_int_equal(status.protocol, SHUNT_PROTOCOL_STREAM);
	assert_true(pattern_matches(in, LONG_BYTES, 1));
	pair_close(&pair);
}

static uint64_t word;

/* Opens b's `word` at a, and gives a's keys for it. */
static struct shunt_remote *open_word(struct pair *pair, struct key_device *keys)
{
	struct shunt_remote_info info = { .size = sizeof(info) };
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;

	pair_open(pair, NULL);
	assert_ok(shunt_window_create(pair->b.worker, &word, sizeof(word), NULL, &window));
	assert_ok(shunt_window_key(window, &key));
	assert_ok(shunt_remote_open(pair->a.peer, &key, sizeof(key), &remote));
	assert_ok(shunt_remote_query(remote, NULL, 0, &info));
	memcpy(keys, remote->bond_keys, sizeof(*keys));
	return remote;
}

static int put_word(struct pair *pair, struct shunt_remote *remote, uint64_t value)
{
	struct shunt_request *put;

	return shunt_put(remote, 0, &value, sizeof(value), NULL, &put) ?:
									 pair_wait(pair, &put, NULL);
}

/* Likewise, and the rails fail while the key is being proved. */
static void a_window_outlives_the_loss_of_its_rails(void **state)
{
	struct key_device keys;
	struct pair pair;
	struct shunt_remote *remote = open_word(&pair, &keys);
	struct rail_keys *token = (void *)(uintptr_t)keys.token_rkey;

	token->count = 0;
	assert_result(put_word(&pair, remote, 1), -EHOSTUNREACH);
	token->count = remote->key.nr_devices;
	assert_ok(put_word(&pair, remote, 2));
	assert_int_equal(word, 2);
	pair_close(&pair);
}

/* As if the window had gone while a chunk waited for a rail. */
static void a_key_that_is_refused_breaks_one_rail_only(void **state)
{
	struct key_device keys;
	struct pair pair;
	struct shunt_remote *remote = open_word(&pair, &keys);

	*(struct rail_keys *)(uintptr_t)keys.rkey = *(struct rail_keys *)(uintptr_t)keys.token_rkey;
	assert_result(put_word(&pair, remote, 3), -EACCES);
	assert_int_equal(rails_on(pair.a.peer, "fakenic0").failures +
				 rails_on(pair.a.peer, "fakenic1").failures,
			 1);
	assert_ok(shunt_peer_status(pair.a.peer));
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(malformed_frames_end_the_peer),
		cmocka_unit_test(frames_that_never_come_due_hold_bounded_memory),
		cmocka_unit_test(packets_about_rails_that_cannot_be_end_the_peer),
		cmocka_unit_test(a_long_message_whose_keys_fit_no_rail_is_streamed),
		cmocka_unit_test(a_window_outlives_the_loss_of_its_rails),
		cmocka_unit_test(a_key_that_is_refused_breaks_one_rail_only),
	};

	fakenic_choose();
	setenv("FAKENIC_DEVICES", "2", 1);
	return run_selected_tests(tests, argc, argv);
}
