// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tcp plug-in against a peer, and strangers, that send what they like. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tcp/rig.h"

#define WINDOW 4096
#define UNTOUCHED 0x5a
#define INSIDE 0x11
/* More than a worker keeps. */
#define NR_STRANGERS 200

/* Only the middle third is ever registered. */
static char memory[3 * WINDOW], *const window = memory + WINDOW;
static char payload[2 * WINDOW];

static struct shunt_hca_mr *register_window(struct rig *rig, uint32_t access)
{
	struct shunt_hca_mr_attr attr = { window, WINDOW, access, SHUNT_MEMORY_HOST, -1, 0, 0 };
	struct shunt_hca_mr *mr;

	memset(memory, UNTOUCHED, sizeof(memory));
	memset(window, INSIDE, WINDOW);
	assert_ok(rig->plugin->mr_register(rig->pd, &attr, &mr));
	return mr;
}

static void assert_only_window_changed(void)
{
	assert_true(bytes_all_equal(memory, WINDOW, UNTOUCHED));
	assert_true(bytes_all_equal(window + WINDOW, WINDOW, UNTOUCHED));
}

static void start_read(struct rig *rig, const struct shunt_hca_mr *mr, struct shunt_read *read)
{
	*read = (struct shunt_read){ .local = window, .length = WINDOW, .lkey = mr->lkey };
	assert_ok(rig->ops->read_start(rig->qp, read));
}

static void a_malformed_frame_ends_the_qp_after_the_messages_before_it(void **state)
{
	static const struct tcp_frame frames[] = {
		{ 0, 0, 0 },
		{ 8, TCP_FRAME_TAIL + 1, 0 },
		{ 0, TCP_FRAME_TAIL, 0 },
		{ UINT32_MAX, TCP_FRAME_TAIL, 0 },
		{ TCP_MAX_MESSAGE + 1, TCP_FRAME_MESSAGE, 0 },
		{ UINT32_MAX, TCP_FRAME_MESSAGE, 0 },
		{ sizeof(struct tcp_range) - 1, TCP_FRAME_READ, 0 },
		{ UINT32_MAX, TCP_FRAME_READ, 0 },
		{ 8, TCP_FRAME_DATA, 0 },
		{ 0, TCP_FRAME_REFUSAL, 0 },
	};
	struct rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		pattern_fill(payload, 9, i);
		assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, 9));
		assert_true(rig_tell(rig, &frames[i], sizeof(frames[i])));
		rig_expect_message(rig, 9, i);
		assert_result(rig_await_end(rig), -EPROTO);
		rig_reconnect(rig);
	}
}

static struct tcp_frame ask(struct rig *rig, struct tcp_range range)
{
	struct tcp_frame answer;

	assert_true(rig_tell_frame(rig, TCP_FRAME_READ, &range, sizeof(range)));
	assert_true(rig_hear(rig, rig->socket, &answer, sizeof(answer)));
	return answer;
}

static void the_peer_reads_only_what_its_key_covers(void **state)
{
	struct rig *rig = *state;
	struct shunt_hca_mr *mr = register_window(rig, SHUNT_ACCESS_REMOTE_READ);
	struct shunt_hca_mr *local = register_window(rig, SHUNT_ACCESS_LOCAL_WRITE);
	uint64_t key = mr->rkey, start = (uintptr_t)window;
	const struct tcp_range allowed = { key, start + 8, WINDOW - 8 }, refused[] = {
		{ key ^ 1ull << 63, start, 8 }, { 0, start, 8 },
		{ local->rkey, start, 8 },	{ key, start - 1, 8 },
		{ key, start, WINDOW + 1 },	{ key, start + WINDOW, 1 },
		{ key, start + 8, UINT64_MAX }, { key, UINT64_MAX, start + 8 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_int_equal(ask(rig, refused[i]).type, TCP_FRAME_REFUSAL);
	assert_int_equal(ask(rig, allowed).length, allowed.length);
	assert_true(rig_hear(rig, rig->socket, payload, allowed.length));
	assert_true(bytes_all_equal(payload, allowed.length, INSIDE));
	rig->plugin->mr_deregister(mr);
	assert_int_equal(ask(rig, allowed).type, TCP_FRAME_REFUSAL);
	rig->plugin->mr_deregister(local);
}

static void the_peer_cannot_queue_reads_without_end(void **state)
{
	struct {
		struct tcp_frame frame;
		struct tcp_range range;
	} requests[TCP_MAX_READS + 1] = {};
	struct rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		requests[i].frame =
			(struct tcp_frame){ sizeof(struct tcp_range), TCP_FRAME_READ, 0 };
	assert_true(rig_tell(rig, requests, sizeof(requests)));
	assert_result(rig_await_end(rig), -EPROTO);
}

static void an_answer_cannot_bring_more_than_was_asked_for(void **state)
{
	struct rig *rig = *state;
	struct shunt_hca_mr *mr = register_window(rig, SHUNT_ACCESS_LOCAL_WRITE);
	struct shunt_read read;

	memset(payload, 0, sizeof(payload));
	start_read(rig, mr, &read);
	assert_true(rig_tell_frame(rig, TCP_FRAME_DATA, payload, WINDOW - 3));
	rig_tell_frame(rig, TCP_FRAME_DATA, payload, 4);
	assert_result(rig_await_end(rig), -EPROTO);
	assert_result(read.status, -EPROTO);
	assert_true(bytes_all_equal(window + WINDOW - 3, 3, INSIDE));
	assert_only_window_changed();
	rig->plugin->mr_deregister(mr);
}

static void nothing_lands_after_a_cancel_or_a_deregistration(void **state)
{
	const struct tcp_frame frame = { WINDOW, TCP_FRAME_DATA, 0 };
	const size_t early = 1001;
	struct rig *rig = *state;

	for (int cancels = 0; cancels < 2; cancels++) {
		struct shunt_hca_mr *mr = register_window(rig, SHUNT_ACCESS_LOCAL_WRITE);
		struct shunt_read read;

		memset(payload, 0, sizeof(payload));
		start_read(rig, mr, &read);
		assert_true(rig_tell(rig, &frame, sizeof(frame)) && rig_tell(rig, payload, early));
		if (cancels)
			rig->ops->read_cancel(rig->qp, &read);
		else
			rig->plugin->mr_deregister(mr);
		assert_true(rig_tell(rig, payload, WINDOW - early));
		pattern_fill(payload, 9, 1);
		assert_true(rig_tell_frame(rig, TCP_FRAME_MESSAGE, payload, 9));
		rig_expect_message(rig, 9, 1);
		assert_result(read.status, cancels ? -ECANCELED : -EACCES);
		assert_true(bytes_all_equal(window + early, WINDOW - early, INSIDE));
		if (cancels)
			rig->plugin->mr_deregister(mr);
	}
}

/* Mostly sound, so that a connection gets far; and in two parts, so that frames are split. */
static void tell_made_up_frame(struct rig *rig, const struct shunt_hca_mr *mr, uint64_t *seed)
{
	uint64_t dice = test_random(seed);
	struct tcp_frame frame = { test_random(seed) % 1500, 1 + dice % 3, dice >> 16 };
	struct tcp_range range = { mr->rkey, (uintptr_t)memory + test_random(seed) % sizeof(memory),
				   test_random(seed) % WINDOW };
	size_t bytes, first;

	if (frame.type == TCP_FRAME_READ)
		frame.length = sizeof(range);
	if (!(dice >> 32 & 15))
		frame = (struct tcp_frame){ 0, TCP_FRAME_REFUSAL, 0 };
	else if (!(dice >> 36 & 7))
		frame.type = TCP_FRAME_TAIL;
	bytes = tcp_frame_bytes(frame.length);
	pattern_fill(payload, bytes, dice);
	memcpy(payload, &frame, sizeof(frame));
	memcpy(payload + sizeof(frame), &range, sizeof(range));
	if (!(dice >> 40 & 31))
		payload[test_random(seed) % sizeof(frame)] ^= 1 << (dice >> 48 & 7);
	first = test_random(seed) % bytes;
	if (rig_tell(rig, payload, first))
		rig_tell(rig, payload + first, bytes - first);
}

static void made_up_frames_touch_only_what_the_keys_allow(void **state)
{
	struct rig *rig = *state;
	struct shunt_hca_mr *mr =
		register_window(rig, SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_READ);
	size_t nr_messages = 0, nr_broken = 0;
	struct shunt_read reads[4];
	uint64_t seed = 0;
	uint32_t length;

	for (size_t round = 0; round < test_count(300, 10000); round++) {
		for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
			start_read(rig, mr, &reads[i]);
		for (int i = 0; i < 40 && !rig->qp->status; i++) {
			tell_made_up_frame(rig, mr, &seed);
			if (i % 2)
				rig->ops->take_tail(rig->qp, window + WINDOW - 99, 99);
			for (; rig->ops->peek(rig->qp, &length); nr_messages++)
				rig->ops->release(rig->qp);
			if (!(test_random(&seed) % 16))
				rig->ops->read_cancel(rig->qp, &reads[i % ARRAY_SIZE(reads)]);
		}
		nr_broken += rig->qp->status == -EPROTO;
		assert_only_window_changed();
		rig_reconnect(rig);
	}
	assert_true(nr_messages && nr_broken);
	rig->plugin->mr_deregister(mr);
}

static void a_stranger_without_the_token_is_told_nothing(void **state)
{
	struct rig *rig = *state;

	rig_renew(rig);
	for (size_t i = 0; i < sizeof(struct tcp_greeting); i++) {
		struct tcp_greeting greeting = { TCP_MAGIC, TCP_VERSION, rig->address.id, 1, {} };
		char bytes[sizeof(greeting)];
		int fd;

		if (i - offsetof(struct tcp_greeting, from_id) < sizeof(greeting.from_id))
			continue;
		memcpy(greeting.to_token, rig->address.token, TCP_TOKEN_BYTES);
		memcpy(bytes, &greeting, sizeof(bytes));
		bytes[i] ^= 1;
		fd = rig_dial(rig);
		assert_true(tell(fd, bytes, sizeof(bytes)));
		assert_false(rig_hear(rig, fd, payload, 1));
		close(fd);
	}
	assert_result(rig->qp->status, -EINPROGRESS);
	rig_connect(rig, 0);
}

static void silent_strangers_make_way(void **state)
{
	struct rig *rig = *state;
	int strangers[NR_STRANGERS];

	rig_renew(rig);
	for (int i = 0; i < NR_STRANGERS; i++) {
		strangers[i] = rig_dial(rig);
		rig_turn(rig);
	}
	assert_false(rig_hear(rig, strangers[0], payload, 1));
	rig_connect(rig, 0);
	for (int i = 0; i < NR_STRANGERS; i++)
		close(strangers[i]);
}

static void a_dial_that_was_crowded_out_before_it_greeted_is_made_again(void **state)
{
	struct sockaddr_storage place = {};
	socklen_t length = sizeof(place);
	struct shunt_qp_address address;
	struct rig *rig = *state;
	int listener, fillers[2];

	rig_renew(rig);
	listener = rig_listen(rig, 0, &address);
	assert_ok(getsockname(listener, (struct sockaddr *)&place, &length));
	/* With the backlog full, the call is over before the dial, as on a real network. */
	for (int i = 0; i < 2; i++) {
		fillers[i] = socket(place.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		assert_ok(connect(fillers[i], (struct sockaddr *)&place, length));
	}
	assert_ok(rig->ops->qp_connect(rig->qp, &address));
	for (int i = 0; i < 3; i++)
		assert_ok(close(accept(listener, NULL, NULL)));
	while (!poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, 10)) {
		rig_turn(rig);
		assert_result(rig->qp->status, -EINPROGRESS);
	}
	rig_answer(rig, listener);
	close(fillers[0]);
	close(fillers[1]);
}

static void a_made_up_address_is_refused(void **state)
{
	static const struct {
		struct tcp_address address;
		int error;
	} cases[] = {
		{ { .magic = 0, .version = TCP_VERSION, .nr_ips = 1 }, -EINVAL },
		{ { .magic = TCP_MAGIC, .version = TCP_VERSION + 1 }, -EPROTONOSUPPORT },
		{ { .magic = TCP_MAGIC, .version = TCP_VERSION, .nr_ips = 0 }, -EINVAL },
		{ { .magic = TCP_MAGIC, .version = TCP_VERSION, .nr_ips = 255 }, -EINVAL },
	};
	struct shunt_qp_address address = {};
	struct rig *rig = *state;

	rig_renew(rig);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(&address, &cases[i].address, sizeof(cases[i].address));
		assert_result(rig->ops->qp_connect(rig->qp, &address), cases[i].error);
	}
	rig_connect(rig, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_malformed_frame_ends_the_qp_after_the_messages_before_it),
		rig_test(the_peer_reads_only_what_its_key_covers),
		rig_test(the_peer_cannot_queue_reads_without_end),
		rig_test(an_answer_cannot_bring_more_than_was_asked_for),
		rig_test(nothing_lands_after_a_cancel_or_a_deregistration),
		rig_test(made_up_frames_touch_only_what_the_keys_allow),
		rig_test(a_stranger_without_the_token_is_told_nothing),
		rig_test(silent_strangers_make_way),
		rig_test(a_dial_that_was_crowded_out_before_it_greeted_is_made_again),
		rig_test(a_made_up_address_is_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
