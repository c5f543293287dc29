// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Conformance: sends, receives, the queues that hold them, and connecting. */
#include "verbs/fixture.h"

#define SLOT 64

static void sends_of_every_edge_size_arrive_whole(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	size_t size;

	for (size_t index = 0; next_edge_size(&index, &size);) {
		for (uint32_t opcode = SHUNT_WR_SEND; opcode <= SHUNT_WR_SEND_IMM; opcode++) {
			uint64_t id = 2 * index + opcode;
			struct shunt_wc wc;

			pattern_fill(a->buffer.bytes + 3, size, id);
			memset(b->buffer.bytes, UNTOUCHED, size + 2);
			post_recv(b, id, 1, size + index % 2);
			post(a->qp, opcode, id, region_sge(&a->buffer, 3, size), a->remote);

			wc = expect_received(b, id);
			assert_int_equal(wc.opcode, SHUNT_WR_RECV);
			assert_int_equal(wc.length, size);
			assert_ptr_equal(wc.qp_user, b);
			assert_int_equal(wc.flags, opcode == SHUNT_WR_SEND_IMM ? SHUNT_WC_IMM : 0);
			assert_true(opcode == SHUNT_WR_SEND || wc.imm == ~(uint32_t)id);
			assert_true(pattern_matches(b->buffer.bytes + 1, size, id));
			assert_int_equal(b->buffer.bytes[0], UNTOUCHED);
			assert_int_equal(b->buffer.bytes[size + 1], UNTOUCHED);

			wc = expect_sent(a, id);
			assert_int_equal(wc.opcode, opcode);
			assert_ptr_equal(wc.qp_user, a);
		}
	}
}

static void empty_work_needs_no_scatter_list(void **state)
{
	struct pair *pair = *state;
	struct shunt_send_wr send = { .id = 1, .flags = SHUNT_SEND_SIGNALED };
	struct shunt_recv_wr recv = { .id = 2 };

	assert_ok(shunt_post_recv(pair->b.qp, &recv, NULL));
	assert_ok(shunt_post_send(pair->a.qp, &send, NULL));
	assert_int_equal(expect_received(&pair->b, 2).length, 0);
	expect_sent(&pair->a, 1);
}

static void inline_data_is_copied_when_posted(void **state)
{
	struct shunt_qp_attr attr = { .max_inline = tested->max_inline };
	struct pair *pair = *state;
	char *data = test_malloc(tested->max_inline + 1);
	struct shunt_sge sges[2];
	struct shunt_send_wr wr = { .sges = sges,
				    .nr_sges = 2,
				    .flags = SHUNT_SEND_INLINE | SHUNT_SEND_SIGNALED };

	pair_renew(pair, &attr);
	for (size_t size = tested->max_inline; size; size /= 2) {
		sges[0] = (struct shunt_sge){ data, size / 3, 0 };
		sges[1] = (struct shunt_sge){ data + size / 3, size - size / 3, 0 };
		pattern_fill(data, size, size);
		assert_ok(shunt_post_send(pair->a.qp, &wr, NULL));
		memset(data, 0, size);
		/* With no receive yet, a device may have to send it a second time. */
		settle(&pair->a);
		post_recv(&pair->b, size, 0, size);
		assert_int_equal(expect_received(&pair->b, size).length, size);
		assert_true(pattern_matches(pair->b.buffer.bytes, size, size));
		expect_sent(&pair->a, 0);
	}
	sges[0] = (struct shunt_sge){ data, tested->max_inline, 0 };
	sges[1] = (struct shunt_sge){ data, 1, 0 };
	assert_result(shunt_post_send(pair->a.qp, &wr, NULL), -EMSGSIZE);
	assert_error_names("max_inline");
	test_free(data);
}

static void a_signalled_send_frees_the_silent_ones_before_it(void **state)
{
	enum {
		DEPTH = 8
	};
	struct shunt_qp_attr attr = { .send_depth = DEPTH };
	struct pair *pair = *state;
	struct shunt_send_wr wr = { 0 };

	pair_renew(pair, &attr);
	for (int round = 0; round < 5; round++) {
		for (wr.id = 0; wr.id < DEPTH; wr.id++) {
			wr.flags = wr.id == DEPTH - 1 ? SHUNT_SEND_SIGNALED : 0;
			post_recv(&pair->b, wr.id, 0, 0);
			assert_ok(shunt_post_send(pair->a.qp, &wr, NULL));
		}
		for (int i = 0; i < DEPTH; i++)
			expect_received(&pair->b, i);
		settle(&pair->a);
		assert_result(shunt_post_send(pair->a.qp, &wr, NULL), -EAGAIN);
		expect_sent(&pair->a, DEPTH - 1);
		assert_true(stays_empty(&pair->a, pair->a.send_cq));
	}
}

static void a_qp_can_signal_every_send(void **state)
{
	struct shunt_qp_attr attr = { .flags = SHUNT_QP_SIGNAL_ALL };
	struct shunt_send_wr wr = { .id = 7 };
	struct pair *pair = *state;

	pair_renew(pair, &attr);
	post_recv(&pair->b, 0, 0, 0);
	assert_ok(shunt_post_send(pair->a.qp, &wr, NULL));
	expect_sent(&pair->a, 7);
}

static void a_chain_is_posted_up_to_its_bad_request(void **state)
{
	struct shunt_qp_attr attr = { .flags = SHUNT_QP_SIGNAL_ALL, .recv_depth = 3 };
	struct shunt_send_wr sends[4];
	struct shunt_recv_wr recvs[4];
	const struct shunt_send_wr *bad_send = NULL;
	const struct shunt_recv_wr *bad_recv = NULL;
	struct pair *pair = *state;

	pair_renew(pair, &attr);
	for (int i = 0; i < 4; i++) {
		sends[i] = (struct shunt_send_wr){ .next = i < 3 ? &sends[i + 1] : NULL, .id = i };
		recvs[i] = (struct shunt_recv_wr){ .next = i < 3 ? &recvs[i + 1] : NULL, .id = i };
	}
	sends[2].opcode = SHUNT_WR_RECV;
	assert_result(shunt_post_recv(pair->b.qp, recvs, &bad_recv), -EAGAIN);
	assert_ptr_equal(bad_recv, &recvs[3]);
	assert_result(shunt_post_send(pair->a.qp, sends, &bad_send), -EINVAL);
	assert_ptr_equal(bad_send, &sends[2]);
	for (int i = 0; i < 2; i++) {
		expect_received(&pair->b, i);
		expect_sent(&pair->a, i);
	}
	assert_true(stays_empty(&pair->b, pair->b.recv_cq));
}

static void an_empty_chain_rings_a_deferred_doorbell(void **state)
{
	struct shunt_send_wr wr = { .id = 1, .flags = SHUNT_SEND_SIGNALED | SHUNT_SEND_MORE };
	struct pair *pair = *state;

	post_recv(&pair->b, 2, 0, 0);
	assert_ok(shunt_post_send(pair->a.qp, &wr, NULL));
	assert_ok(shunt_post_send(pair->a.qp, NULL, NULL));
	expect_received(&pair->b, 2);
	expect_sent(&pair->a, 1);
}

static void a_send_completes_with_no_more_calls_from_its_receiver(void **state)
{
	struct pair *pair = *state;

	post_recv(&pair->b, 1, 0, 8);
	post_send(&pair->a, 2, 0, 8);
	expect_received(&pair->b, 1);
	pair->a.peer = NULL;
	assert_int_equal(expect_sent(&pair->a, 2).opcode, SHUNT_WR_SEND);
}

static void a_waiting_send_blocks_nothing_in_the_other_direction(void **state)
{
	const size_t half = BUFFER_BYTES / 2;
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	pattern_fill(a->buffer.bytes, half, 1);
	post_send(a, 1, 0, half);
	post_send(a, 2, 0, 8);
	assert_true(stays_empty(a, a->send_cq));

	/* The acknowledgement and the response travel the way that the waiting sends do. */
	post_recv(a, 3, half, 8);
	post_send(b, 4, 0, 8);
	post(b->qp, SHUNT_WR_READ, 5, region_sge(&b->buffer, half, half), b->remote);
	expect_sent(b, 4);
	expect_sent(b, 5);
	expect_received(a, 3);
	assert_true(pattern_matches(b->buffer.bytes + half, half, 1));

	post_recv(b, 6, 0, half);
	assert_int_equal(expect_received(b, 6).length, half);
	assert_true(pattern_matches(b->buffer.bytes, half, 1));
	expect_sent(a, 1);
	assert_true(stays_empty(a, a->send_cq));
	post_recv(b, 7, 0, half);
	assert_int_equal(expect_received(b, 7).length, 8);
	expect_sent(a, 2);
}

static void a_lagging_receiver_gets_each_send_once_and_in_order(void **state)
{
	enum {
		WINDOW = 128,
		STRIDE = BUFFER_BYTES / WINDOW
	};
	uint64_t total = test_count(20000, 1000000), seed = 1;
	uint64_t posted = 0, sent = 0, offered = 0, received = 0;
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	while (sent < total) {
		uint64_t burst = 1 + test_random(&seed) % 8;

		for (; posted < total && posted - sent < WINDOW; posted++) {
			size_t at = posted % WINDOW * STRIDE;
			size_t size = test_random(&seed) % (posted % 64 ? 100 : STRIDE);

			pattern_fill(a->buffer.bytes + at, size, posted);
			post_send(a, posted, at, size);
		}
		for (; burst && offered < total; burst--, offered++)
			post_recv(b, offered, offered % WINDOW * STRIDE, STRIDE);
		for (; received < offered; received++) {
			size_t size = expect_received(b, received).length;

			assert_true(pattern_matches(b->buffer.bytes + received % WINDOW * STRIDE,
						    size, received));
		}
		for (; sent < received; sent++)
			expect_sent(a, sent);
		shunt_qp_status(b->qp);
	}
	assert_true(stays_empty(b, b->recv_cq));
}

static void post_shared(struct shunt_srq *srq, struct end *end, uint64_t id)
{
	struct shunt_sge sge = region_sge(&end->buffer, id * SLOT, SLOT);
	struct shunt_recv_wr wr = { .id = id, .sges = &sge, .nr_sges = 1 };

	assert_ok(shunt_post_srq_recv(srq, &wr, NULL));
}

#define SHARERS 4

struct sharing {
	struct shunt_srq *srq;
	struct shunt_qp *senders[SHARERS], *receivers[SHARERS];
};

/* A receiver's `user` is its place in `receivers`. */
static void share(struct pair *pair, struct sharing *sharing)
{
	assert_ok(shunt_srq_create(pair->b.pd, NULL, &sharing->srq));
	for (int i = 0; i < SHARERS; i++) {
		struct shunt_qp_attr attr = { .srq = sharing->srq, .user = &sharing->receivers[i] };

		sharing->senders[i] = end_create_qp(&pair->a, NULL);
		sharing->receivers[i] = end_create_qp(&pair->b, &attr);
		join(&pair->a, sharing->senders[i], &pair->b, sharing->receivers[i]);
		assert_ok(status_after(&pair->a, sharing->senders[i], -EINPROGRESS));
	}
}

static void unshare_all(struct sharing *sharing)
{
	assert_result(shunt_srq_destroy(sharing->srq), -EBUSY);
	for (int i = 0; i < SHARERS; i++) {
		assert_ok(shunt_qp_destroy(sharing->senders[i]));
		assert_ok(shunt_qp_destroy(sharing->receivers[i]));
	}
	assert_ok(shunt_srq_destroy(sharing->srq));
}

static void an_srq_serves_its_qps_one_receive_at_a_time(void **state)
{
	enum {
		EACH = 10
	};
	struct shunt_recv_wr empty = { 0 };
	int arrived[SHARERS] = { 0 };
	struct pair *pair = *state;
	struct sharing sharing;

	share(pair, &sharing);
	assert_result(shunt_post_recv(sharing.receivers[0], &empty, NULL), -EINVAL);
	for (size_t id = 0; id < (size_t)SHARERS * EACH; id++) {
		pattern_fill(pair->a.buffer.bytes + id * SLOT, SLOT, id);
		post(sharing.senders[id / EACH], SHUNT_WR_SEND, id,
		     region_sge(&pair->a.buffer, id * SLOT, SLOT), pair->a.remote);
	}
	assert_true(stays_empty(&pair->a, pair->a.send_cq));
	for (size_t id = 0; id < (size_t)SHARERS * EACH; id++) {
		ptrdiff_t from;

		post_shared(sharing.srq, &pair->b, id);
		from = (struct shunt_qp **)expect_received(&pair->b, id).qp_user -
		       sharing.receivers;
		assert_in_range(from, 0, SHARERS - 1);
		assert_true(pattern_matches(pair->b.buffer.bytes + id * SLOT, SLOT,
					    from * EACH + arrived[from]++));
		assert_int_equal(next_wc(&pair->a, pair->a.send_cq).status, SHUNT_WC_SUCCESS);
	}
	unshare_all(&sharing);
}

static void an_srq_keeps_its_receives_when_qps_break_or_go(void **state)
{
	struct pair *pair = *state;
	struct sharing sharing;

	share(pair, &sharing);
	for (int i = 0; i < 3; i++) {
		post(sharing.senders[i], SHUNT_WR_SEND, i, region_sge(&pair->a.buffer, 0, 8),
		     pair->a.remote);
		settle(&pair->a);
	}
	/* A software device has set this receive aside for the first QP that waits. */
	if (tested->caps & (SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_KEYED_COPY))
		post_shared(sharing.srq, &pair->b, 0);
	assert_ok(shunt_qp_abort(sharing.receivers[0]));
	assert_ok(shunt_qp_destroy(sharing.receivers[1]));
	sharing.receivers[1] = NULL;
	if (!(tested->caps & (SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_KEYED_COPY)))
		post_shared(sharing.srq, &pair->b, 0);
	assert_ptr_equal(expect_received(&pair->b, 0).qp_user, &sharing.receivers[2]);
	assert_true(stays_empty(&pair->b, pair->b.recv_cq));
	unshare_all(&sharing);
}

static void work_may_be_posted_before_the_peer_has_connected(void **state)
{
	struct pair *pair = *state;
	struct shunt_qp *early = end_create_qp(&pair->a, NULL),
			*late = end_create_qp(&pair->b, NULL);
	struct shunt_qp_address address;

	assert_result(shunt_qp_status(early), -ENOTCONN);
	post_recv_sge(late, 1, region_sge(&pair->b.buffer, 0, SLOT));
	assert_ok(shunt_qp_get_address(late, &address));
	host_enter(pair->a.host);
	assert_ok(shunt_qp_connect(early, &address));
	assert_result(shunt_qp_connect(early, &address), -EISCONN);
	pattern_fill(pair->a.buffer.bytes, SLOT, 1);
	post(early, SHUNT_WR_SEND, 2, region_sge(&pair->a.buffer, 0, SLOT), pair->a.remote);
	assert_true(stays_empty(&pair->a, pair->a.send_cq));

	assert_ok(shunt_qp_get_address(early, &address));
	host_enter(pair->b.host);
	assert_ok(shunt_qp_connect(late, &address));
	expect_received(&pair->b, 1);
	expect_sent(&pair->a, 2);
	assert_true(pattern_matches(pair->b.buffer.bytes, SLOT, 1));
	assert_ok(shunt_qp_status(early));
	assert_ok(shunt_qp_destroy(early));
	assert_ok(shunt_qp_destroy(late));
}

static void a_qp_connects_to_itself_and_completes_on_one_cq(void **state)
{
	const size_t half = BUFFER_BYTES / 2;
	struct pair *pair = *state;
	struct end *a = &pair->a;
	struct shunt_qp_attr attr = { .send_cq = a->send_cq };
	struct shunt_qp *qp = end_create_qp(a, &attr);
	struct shunt_qp_address address;
	uint64_t ids = 0;

	assert_ok(shunt_qp_get_address(qp, &address));
	assert_ok(shunt_qp_connect(qp, &address));
	pattern_fill(a->buffer.bytes, half, 1);
	post_recv_sge(qp, 1, region_sge(&a->buffer, half, half));
	post(qp, SHUNT_WR_SEND, 2, region_sge(&a->buffer, 0, half), a->remote);
	for (int i = 0; i < 2; i++) {
		struct shunt_wc wc = next_wc(a, a->send_cq);

		assert_int_equal(wc.status, SHUNT_WC_SUCCESS);
		ids |= wc.id;
	}
	assert_int_equal(ids, 3);
	assert_true(pattern_matches(a->buffer.bytes + half, half, 1));
	assert_ok(shunt_qp_destroy(qp));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(sends_of_every_edge_size_arrive_whole),
		pair_test(empty_work_needs_no_scatter_list),
		pair_test(inline_data_is_copied_when_posted),
		pair_test(a_signalled_send_frees_the_silent_ones_before_it),
		pair_test(a_qp_can_signal_every_send),
		pair_test(a_chain_is_posted_up_to_its_bad_request),
		pair_test(an_empty_chain_rings_a_deferred_doorbell),
		pair_test(a_send_completes_with_no_more_calls_from_its_receiver),
		pair_test(a_waiting_send_blocks_nothing_in_the_other_direction),
		pair_test(a_lagging_receiver_gets_each_send_once_and_in_order),
		pair_test(an_srq_serves_its_qps_one_receive_at_a_time),
		pair_test(an_srq_keeps_its_receives_when_qps_break_or_go),
		pair_test(work_may_be_posted_before_the_peer_has_connected),
		pair_test(a_qp_connects_to_itself_and_completes_on_one_cq),
	};

	return run_on_each_device(tests, argc, argv);
}
