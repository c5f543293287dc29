// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer that breaks the one-sided protocol harms nothing. It is played from the inside. */
#include "rma/fixture.h"

/* The library has a fail() of its own. */
#undef fail
#include "transport/messages.h"
#include "transport/rma/window.h"

#define WINDOW_BYTES 4096
#define NR_GETS 3

static bool inject(struct shunt_peer *peer, const union wire_message *message, uint32_t length)
{
	struct wire_header *header = message_reserve(peer, length);

	if (!header)
		return false;
	memset(header, 0, length);
	memcpy(header, message, min_u64(length, sizeof(*message)));
	message_commit(peer, header, message->header.type, length);
	return true;
}

static struct wire_part part_of(const struct target *target, enum wire_type type)
{
	struct window_key key;

	memcpy(&key, &target->key, sizeof(key));
	return (struct wire_part){ .header.type = type, .slot = key.slot, .secret = key.secret };
}

static void a_peer_that_asks_and_never_reads_is_cut_off(void **state)
{
	struct pair *pair = *state;
	struct target target = target_open(&pair->b, MAX_GET_BYTES, false, 0);
	union wire_message get = { .get = { part_of(&target, WIRE_GET), MAX_GET_BYTES } };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (!shunt_peer_status(pair->b.peer)) {
		inject(pair->a.peer, &get, sizeof(get.get));
		shunt_progress(pair->b.worker);
		assert_true(test_now_ms() < deadline);
	}
	assert_result(shunt_peer_status(pair->b.peer), -EPROTO);
	assert_error_names("too many one-sided operations");
	assert_ok(shunt_window_destroy(target.window, 0));
	target_free(&pair->b, &target);
}

static void a_window_that_is_offered_askew_is_not_mapped(void **state)
{
	struct link_up link;
	struct pair pair;
	uint64_t old;

	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	link = (struct link_up){ &pair, target_open(&pair.b, WINDOW_BYTES, true, 0), NULL };
	link.target.window->address++;
	pair_connect(&pair);
	pair_settle(&pair);
	link.target.window->address--;
	link.remote = remote_of(&pair.a, &link.target.key);
	assert_int_not_equal(remote_info(link.remote).protocol, SHUNT_PROTOCOL_MAPPED);
	assert_ok(pair_atomic(&link, 8, SHUNT_ATOMIC_SWAP, 7, 0, &old));
	assert_int_equal(*target_word(&link.target, 8), 7);
	link_down(&link);
	pair_close(&pair);
}

static uint64_t likely_number(uint64_t *seed)
{
	uint64_t dice = test_random(seed);

	return (uint64_t[]){ dice >> 61, WINDOW_BYTES - 12 + (dice >> 60), -(dice >> 60),
			     dice }[dice % 4];
}

static void inject_random(struct shunt_peer *peer, const struct target *target, uint64_t *seed)
{
	/* Of each type from WIRE_PUT on, with a payload where it has one. */
	static const uint32_t lengths[] = { 40, 40, 48, 16, 24, 12, 16, 16 };
	uint64_t dice = test_random(seed),
		 kind = dice % (dice & 1u << 20 ? 3 : ARRAY_SIZE(lengths));
	union wire_message message = { .word = { part_of(target, WIRE_PUT + kind),
						 likely_number(seed), 0 } };

	message.part.offset = likely_number(seed);
	message.part.flags = dice >> 8 & 7;
	message.part.action = (dice >> 16) % 7;
	if (kind >= 3)
		message.count.count = likely_number(seed);
	inject(peer, &message, lengths[kind]);
}

/* The victim has a window, and gets of its own whose answers it awaits. */
static void suffer_random_messages(uint64_t seed)
{
	char buffers[NR_GETS][WINDOW_BYTES + 1];
	struct shunt_request *gets[NR_GETS];
	struct target window, theirs;
	struct shunt_remote *remote;
	struct pair pair;

	pair_open(&pair, NULL);
	window = target_open(&pair.b, WINDOW_BYTES, false, 0);
	theirs = target_open(&pair.a, WINDOW_BYTES, false, 0);
	remote = remote_of(&pair.b, &theirs.key);
	pair.b.peer->refuses_reads = true;
	memset(buffers, UNTOUCHED, sizeof(buffers));
	for (int i = 0; i < NR_GETS; i++)
		assert_ok(shunt_get(remote, 0, buffers[i], 1 + 4 * i, NULL, &gets[i]));
	for (int i = 0; i < 30 && !shunt_peer_status(pair.b.peer); i++) {
		inject_random(pair.a.peer, &window, &seed);
		shunt_progress(pair.b.worker);
	}
	assert_ok(shunt_peer_close(pair.b.peer, 0) == -EBUSY);
	for (int i = 0; i < NR_GETS; i++) {
		assert_int_not_equal(finish(gets[i]), -ETIMEDOUT);
		assert_true(
			bytes_all_equal(&buffers[i][1 + 4 * i], WINDOW_BYTES - 4 * i, UNTOUCHED));
	}
	assert_ok(shunt_window_destroy(window.window, 0));
	target_free(&pair.b, &window);
	pair_close(&pair);
	target_free(&pair.a, &theirs);
}

static void random_messages_stay_within_windows_and_buffers(void **state)
{
	count_warnings();
	for (uint64_t round = 0; round < test_count(100, 10000); round++)
		suffer_random_messages(round << 32);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_peer_that_asks_and_never_reads_is_cut_off),
		cmocka_unit_test(a_window_that_is_offered_askew_is_not_mapped),
		cmocka_unit_test(random_messages_stay_within_windows_and_buffers),
	};

	return run_selected_tests(tests, argc, argv);
}
