// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages on the byte stream: framing, coalescing, and its end. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "tcp/rig.h"

#define SHORT_BYTES 24
/* Fewer than the smallest default socket buffer takes. */
#define BURST 100

static char payload[TCP_MAX_MESSAGE];

static bool commit(struct rig *rig, uint32_t length, uint64_t seed)
{
	void *room = rig->ops->reserve(rig->qp, length);

	if (room) {
		pattern_fill(room, length, seed);
		rig->ops->commit(rig->qp, length);
	}
	return room;
}

/* Makes no call on the plug-in. */
static void hear_message(struct rig *rig, uint32_t length, uint64_t seed)
{
	struct timeval limit = { .tv_sec = TEST_TIMEOUT_MS / 1000 };
	struct tcp_frame frame;

	assert_ok(setsockopt(rig->socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)));
	assert_true(hear(rig->socket, &frame, sizeof(frame)));
	assert_int_equal(frame.type, TCP_FRAME_MESSAGE);
	assert_int_equal(frame.length, length);
	assert_true(hear(rig->socket, payload, tcp_frame_bytes(length) - sizeof(frame)));
	assert_true(pattern_matches(payload, length, seed));
}

static uint32_t packets_received(const struct rig *rig)
{
	struct tcp_info info = {};
	socklen_t length = sizeof(info);

	assert_ok(getsockopt(rig->socket, IPPROTO_TCP, TCP_INFO, &info, &length));
	return info.tcpi_data_segs_in;
}

static void each_address_of_loopback_carries_messages(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < rig->address.nr_ips; i++) {
		rig_renew(rig);
		rig_connect(rig, i);
		pattern_fill(payload, TCP_MAX_MESSAGE, i);
		assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, TCP_MAX_MESSAGE));
		rig_expect_message(rig, TCP_MAX_MESSAGE, i);
		assert_true(commit(rig, 5, i));
		hear_message(rig, 5, i);
	}
}

static void a_message_that_comes_byte_by_byte_shows_only_when_whole(void **state)
{
	struct {
		struct tcp_frame frame;
		char bytes[16];
	} whole = { { 13, TCP_FRAME_MESSAGE, 0 }, {} };
	struct rig *rig = *state;
	uint32_t length;

	pattern_fill(whole.bytes, 13, 1);
	for (size_t i = 0; i < sizeof(whole); i++) {
		assert_null(rig->ops->peek(rig->qp, &length));
		assert_true(rig_tell(rig, (char *)&whole + i, 1));
	}
	rig_expect_message(rig, 13, 1);
}

/* Whichever way the tail's bytes came, the message after them is whole and aligned. */
static void a_tail_is_taken_in_any_pieces_or_dropped(void **state)
{
	static const uint32_t pieces[] = { 0, 7, 4096, TCP_MAX_MESSAGE };
	static char taken[TCP_MAX_MESSAGE];
	const uint32_t length = 20001;
	struct rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++) {
		uint32_t done = 0;

		assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, NULL, 0));
		rig_expect_message(rig, 0, 0);
		pattern_fill(payload, length, i);
		assert_true(rig_tell_frame(rig, TCP_FRAME_TAIL, payload, length));
		pattern_fill(payload, 9, i);
		assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, 9));
		for (int got = pieces[i]; got; rig_turn(rig)) {
			got = rig->ops->take_tail(rig->qp, taken + done, pieces[i]);
			assert_true(got == -EAGAIN || (uint32_t)got <= pieces[i]);
			done += got > 0 ? got : 0;
		}
		assert_int_equal(done, pieces[i] ? length : 0);
		assert_true(pattern_matches(taken, done, i));
		rig_expect_message(rig, 9, i);
	}
}

static void a_message_that_is_cut_short_never_shows(void **state)
{
	struct tcp_frame frame = { 100, TCP_FRAME_MESSAGE, 0 };
	struct rig *rig = *state;

	pattern_fill(payload, 50, 1);
	assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, 50));
	assert_true(rig_tell(rig, &frame, sizeof(frame)) && rig_tell(rig, payload, 50));
	assert_ok(shutdown(rig->socket, SHUT_WR));
	rig_expect_message(rig, 50, 1);
	assert_result(rig_await_end(rig), -ECONNRESET);
}

static void sending_to_a_closed_peer_raises_no_signal(void **state)
{
	struct rig *rig = *state;

	close(rig->socket);
	rig->socket = -1;
	for (int i = 0; i < BURST; i++)
		commit(rig, SHORT_BYTES, i);
	assert_result(rig_await_end(rig), -ECONNRESET);
}

/* The peer here does nothing to hurry its ACKs, and reads only after the kernel has filled up. */
static void all_that_is_committed_arrives_with_no_further_call(void **state)
{
	static const uint32_t lengths[] = { SHORT_BYTES, 1000, 8 * KIB + 16 };
	struct rig *rig = *state;

	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		uint32_t length = lengths[i / 2], count = 0;

		rig_reconnect(rig);
		rig->ops->gather(rig->qp, i % 2);
		while (count < 10000 && commit(rig, length, count))
			count++;
		rig->ops->gather(rig->qp, false);
		assert_true(count > 0);
		for (uint32_t number = 0; number < count; number++)
			hear_message(rig, length, number);
	}
}

static void gathered_messages_share_a_packet(void **state)
{
	struct rig *rig = *state;
	uint32_t before = packets_received(rig);

	rig->ops->gather(rig->qp, true);
	for (int i = 0; i < BURST; i++)
		assert_true(commit(rig, SHORT_BYTES, i));
	rig->ops->gather(rig->qp, false);
	for (int i = 0; i < BURST; i++)
		hear_message(rig, SHORT_BYTES, i);
	/* A slow machine may have had time to repeat it. */
	assert_in_range(packets_received(rig) - before, 1, 5);
}

static void a_watched_read_that_comes_byte_by_byte_lands_word_by_word(void **state)
{
	uint64_t words[4] = {};
	struct shunt_hca_mr_attr attr = { .address = words,
					  .length = sizeof(words),
					  .access = SHUNT_ACCESS_LOCAL_WRITE,
					  .fd = -1 };
	struct shunt_read read = { .local = words, .length = sizeof(words) - 3, .whole_words = 1 };
	struct tcp_frame frame = { read.length, TCP_FRAME_DATA, 0 };
	struct rig *rig = *state;
	struct shunt_hca_mr *mr;

	assert_ok(rig->plugin->mr_register(rig->pd, &attr, &mr));
	read.lkey = mr->lkey;
	assert_ok(rig->ops->read_start(rig->qp, &read));
	assert_true(rig_tell(rig, &frame, sizeof(frame)));
	for (size_t sent = 1; sent <= sizeof(words); sent++) {
		size_t landed = sent < read.length ? sent / 8 * 8 : read.length;

		assert_true(rig_tell(rig, "\xff", 1));
		do
			rig_turn(rig);
		while (!bytes_all_equal(words, landed, 0xff));
		assert_true(bytes_all_equal((char *)words + landed, sizeof(words) - landed, 0));
	}
	assert_ok(read.status);
	pattern_fill(payload, SHORT_BYTES, 1);
	assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, SHORT_BYTES));
	rig_expect_message(rig, SHORT_BYTES, 1);
	rig->plugin->mr_deregister(mr);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_address_of_loopback_carries_messages),
		rig_test(a_message_that_comes_byte_by_byte_shows_only_when_whole),
		rig_test(a_watched_read_that_comes_byte_by_byte_lands_word_by_word),
		rig_test(a_tail_is_taken_in_any_pieces_or_dropped),
		rig_test(a_message_that_is_cut_short_never_shows),
		rig_test(sending_to_a_closed_peer_raises_no_signal),
		rig_test(all_that_is_committed_arrives_with_no_further_call),
		rig_test(gathered_messages_share_a_packet),
	};

	return run_selected_tests(tests, argc, argv);
}
