// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Conformance: RDMA writes and reads, atomics, scatter lists, order, and very long messages. */
#include <sys/resource.h>
#include <unistd.h>

#include "verbs/fixture.h"

#define HALF (BUFFER_BYTES / 2)
#define MAX_PIECES 16

static void rdma_of_every_edge_size_moves_exactly_its_bytes(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct target target = region_target(&b->buffer, 1);
	size_t size;

	for (size_t index = 0; next_edge_size(&index, &size);) {
		for (uint32_t opcode = SHUNT_WR_WRITE; opcode <= SHUNT_WR_READ; opcode++) {
			char *from = opcode == SHUNT_WR_READ ? b->buffer.bytes : a->buffer.bytes;
			char *to = opcode == SHUNT_WR_READ ? a->buffer.bytes : b->buffer.bytes;
			uint64_t id = 8 * index + opcode;
			struct shunt_wc wc;

			pattern_fill(from + 1, size, id);
			memset(to, UNTOUCHED, size + 2);
			if (opcode == SHUNT_WR_WRITE_IMM)
				post_recv(b, id, 0, 1);
			post(a->qp, opcode, id, region_sge(&a->buffer, 1, size), target);
			if (opcode == SHUNT_WR_WRITE_IMM) {
				wc = expect_received(b, id);
				assert_true(pattern_matches(to + 1, size, id));
				assert_int_equal(wc.opcode, SHUNT_WR_RECV_WRITE);
				assert_int_equal(wc.length, size);
				assert_int_equal(wc.flags, SHUNT_WC_IMM);
				assert_int_equal(wc.imm, ~(uint32_t)id);
			}
			wc = expect_sent(a, id);
			assert_int_equal(wc.opcode, opcode);
			assert_true(opcode != SHUNT_WR_READ || wc.length == size);
			assert_true(pattern_matches(to + 1, size, id));
			assert_int_equal(to[0], UNTOUCHED);
			assert_int_equal(to[size + 1], UNTOUCHED);
		}
	}
	assert_true(stays_empty(b, b->recv_cq));
}

static void empty_rdma_needs_no_key(void **state)
{
	struct pair *pair = *state;

	post_recv(&pair->b, 0, 0, 0);
	for (uint32_t opcode = SHUNT_WR_WRITE; opcode <= SHUNT_WR_READ; opcode++) {
		post(pair->a.qp, opcode, opcode, (struct shunt_sge){ 0 }, (struct target){ 0 });
		expect_sent(&pair->a, opcode);
	}
	assert_int_equal(expect_received(&pair->b, 0).length, 0);
}

static void an_inline_write_needs_no_local_key(void **state)
{
	struct pair *pair = *state;
	char data[24];
	struct shunt_sge sge = { data, sizeof(data), 0 };
	struct shunt_send_wr wr = { .sges = &sge,
				    .nr_sges = 1,
				    .opcode = SHUNT_WR_WRITE,
				    .flags = SHUNT_SEND_INLINE | SHUNT_SEND_SIGNALED,
				    .remote = pair->a.remote.address,
				    .rkey = pair->a.remote.rkey };

	pattern_fill(data, sizeof(data), 1);
	assert_ok(shunt_post_send(pair->a.qp, &wr, NULL));
	memset(data, 0, sizeof(data));
	expect_sent(&pair->a, 0);
	assert_true(pattern_matches(pair->b.buffer.bytes, sizeof(data), 1));
}

/* Cuts `length` bytes into pieces, some empty, that lie backwards in the buffer, one byte apart. */
static void cut(struct shunt_sge *sges, uint32_t count, struct end *end, size_t length,
		uint64_t *seed)
{
	size_t at = length + count;

	memset(end->buffer.bytes, UNTOUCHED, at);
	for (uint32_t i = 0; i < count; i++) {
		size_t piece = test_random(seed) % 4 ? test_random(seed) % (length / 2 + 1) : 0;

		if (i == count - 1)
			piece = length;
		at -= piece + 1;
		length -= piece;
		sges[i] = region_sge(&end->buffer, at, piece);
	}
}

static void spread(const struct shunt_sge *sges, uint32_t count, const char *data)
{
	for (uint32_t i = 0; i < count; data += sges[i++].length)
		memcpy(sges[i].address, data, sges[i].length);
}

static void assert_spread(const struct shunt_sge *sges, uint32_t count, const char *data)
{
	for (uint32_t i = 0; i < count; data += sges[i++].length) {
		assert_int_equal(memcmp(sges[i].address, data, sges[i].length), 0);
		assert_int_equal(((char *)sges[i].address)[sges[i].length], UNTOUCHED);
	}
}

static void scatter_lists_are_followed_in_order(void **state)
{
	uint32_t most = min_u64(tested->max_sge, MAX_PIECES);
	struct shunt_qp_attr attr = { .max_send_sge = most, .max_recv_sge = most };
	struct shunt_sge here[MAX_PIECES], there[MAX_PIECES];
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	char *data = test_malloc(HALF);
	uint64_t seed = 1;

	pair_renew(pair, &attr);
	for (size_t round = 0; round < test_count(400, 20000); round++) {
		size_t length = test_random(&seed) % (round % 4 ? 300 : 300 * TEST_KIB);
		struct shunt_recv_wr recv = { .sges = there,
					      .nr_sges = 1 + test_random(&seed) % most };
		struct shunt_send_wr wr = { .sges = here,
					    .nr_sges = 1 + test_random(&seed) % most,
					    .flags = SHUNT_SEND_SIGNALED,
					    .remote = a->remote.address,
					    .rkey = a->remote.rkey };

		pattern_fill(data, length, round);
		cut(here, wr.nr_sges, a, length, &seed);
		cut(there, recv.nr_sges, b, length, &seed);
		spread(here, wr.nr_sges, data);
		assert_ok(shunt_post_recv(b->qp, &recv, NULL));
		assert_ok(shunt_post_send(a->qp, &wr, NULL));
		assert_int_equal(expect_received(b, 0).length, length);
		expect_sent(a, 0);
		assert_spread(there, recv.nr_sges, data);

		wr.opcode = SHUNT_WR_WRITE;
		assert_ok(shunt_post_send(a->qp, &wr, NULL));
		expect_sent(a, 0);
		assert_true(pattern_matches(b->buffer.bytes, length, round));

		wr.opcode = SHUNT_WR_READ;
		cut(here, wr.nr_sges, a, length, &seed);
		assert_ok(shunt_post_send(a->qp, &wr, NULL));
		expect_sent(a, 0);
		assert_spread(here, wr.nr_sges, data);
	}
	test_free(data);
}

static uint64_t do_atomic(struct end *end, uint32_t opcode, uint64_t operand, uint64_t compare)
{
	struct shunt_sge sge = region_sge(&end->buffer, 0, sizeof(uint64_t));
	struct shunt_send_wr wr = { .sges = &sge,
				    .nr_sges = 1,
				    .opcode = opcode,
				    .flags = SHUNT_SEND_SIGNALED,
				    .remote = end->remote.address,
				    .rkey = end->remote.rkey,
				    .operand = operand,
				    .compare = compare };

	assert_ok(shunt_post_send(end->qp, &wr, NULL));
	assert_int_equal(expect_sent(end, 0).opcode, opcode);
	return *(uint64_t *)end->buffer.bytes;
}

static void atomics_return_the_old_value_in_all_64_bits(void **state)
{
	const uint64_t start = 0x01234567ffffffff, other = 0xfedcba9876543210;
	struct pair *pair = *state;
	uint64_t *word = (uint64_t *)pair->b.buffer.bytes;

	if (!(tested->caps & SHUNT_CAP_ATOMICS)) {
		print_message("The device has no atomics.\n");
		skip();
	}
	*word = start;
	assert_int_equal(do_atomic(&pair->a, SHUNT_WR_FETCH_ADD, 1, 0), start);
	assert_int_equal(do_atomic(&pair->a, SHUNT_WR_FETCH_ADD, -1ull, 0), start + 1);
	assert_int_equal(do_atomic(&pair->a, SHUNT_WR_COMPARE_SWAP, other, (uint32_t)start), start);
	assert_int_equal(*word, start);
	assert_int_equal(do_atomic(&pair->a, SHUNT_WR_COMPARE_SWAP, other, start), start);
	assert_int_equal(*word, other);
	assert_int_equal(pair->b.buffer.bytes[8], UNTOUCHED);
}

static void a_queue_full_of_reads_completes_in_order_at_both_ends(void **state)
{
	enum {
		COUNT = 256,
		SIZE = HALF / COUNT
	};
	struct pair *pair = *state;
	struct end *ends[] = { &pair->a, &pair->b };

	for (int e = 0; e < 2; e++)
		pattern_fill(ends[e]->buffer.bytes, HALF, e);
	for (int e = 0; e < 2; e++)
		for (size_t i = 0; i < COUNT; i++)
			post(ends[e]->qp, SHUNT_WR_READ, i,
			     region_sge(&ends[e]->buffer, HALF + i * SIZE, SIZE),
			     region_target(&ends[!e]->buffer, i * SIZE));
	for (int e = 0; e < 2; e++) {
		for (size_t i = 0; i < COUNT; i++)
			expect_sent(ends[e], i);
		assert_true(pattern_matches(ends[e]->buffer.bytes + HALF, HALF, !e));
	}
}

static void a_fence_holds_a_send_until_the_read_before_it_is_done(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct shunt_sge sge = region_sge(&a->buffer, 0, HALF);
	struct shunt_send_wr send = {
		.id = 2, .sges = &sge, .nr_sges = 1, .flags = SHUNT_SEND_FENCE | SHUNT_SEND_SIGNALED
	};
	struct shunt_send_wr read = { .next = &send,
				      .sges = &sge,
				      .nr_sges = 1,
				      .opcode = SHUNT_WR_READ,
				      .remote = a->remote.address,
				      .rkey = a->remote.rkey };

	pattern_fill(b->buffer.bytes, HALF, 1);
	post_recv(b, 1, HALF, HALF);
	assert_ok(shunt_post_send(a->qp, &read, NULL));
	expect_received(b, 1);
	expect_sent(a, 2);
	assert_true(pattern_matches(b->buffer.bytes + HALF, HALF, 1));
}

static void rdma_does_not_overtake_a_send_that_waits(void **state)
{
	struct shunt_send_wr silent_send = { 0 };
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	pattern_fill(a->buffer.bytes, 64, 1);
	assert_ok(shunt_post_send(a->qp, &silent_send, NULL));
	post(a->qp, SHUNT_WR_WRITE, 1, region_sge(&a->buffer, 0, 64), a->remote);
	post(a->qp, SHUNT_WR_READ, 2, region_sge(&a->buffer, 64, 64), a->remote);
	assert_true(stays_empty(a, a->send_cq));
	assert_true(bytes_all_equal(b->buffer.bytes, 64, UNTOUCHED));

	post_recv(b, 3, 0, 0);
	expect_sent(a, 1);
	expect_sent(a, 2);
	expect_received(b, 3);
	assert_true(pattern_matches(a->buffer.bytes + 64, 64, 1));
}

static void a_write_with_immediate_data_waits_for_a_receive(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	pattern_fill(a->buffer.bytes, HALF, 1);
	post(a->qp, SHUNT_WR_WRITE_IMM, 1, region_sge(&a->buffer, 0, HALF), a->remote);
	assert_true(stays_empty(a, a->send_cq));
	post_recv(b, 2, 0, 0);
	assert_int_equal(expect_received(b, 2).length, HALF);
	assert_true(pattern_matches(b->buffer.bytes, HALF, 1));
	expect_sent(a, 1);
}

static void rdma_needs_the_target_only_if_the_device_says_so(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a;

	if (!(tested->caps & SHUNT_CAP_NEEDS_TARGET_PROGRESS))
		a->peer = NULL;
	pattern_fill(a->buffer.bytes, HALF, 1);
	post(a->qp, SHUNT_WR_WRITE, 1, region_sge(&a->buffer, 0, HALF), a->remote);
	post(a->qp, SHUNT_WR_READ, 2, region_sge(&a->buffer, HALF, HALF), a->remote);
	expect_sent(a, 1);
	expect_sent(a, 2);
	assert_true(pattern_matches(a->buffer.bytes + HALF, HALF, 1));
}

/* What each of two more regions may take, if the device pins them. */
static size_t lockable_bytes(void)
{
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (!geteuid() || (tested->caps & SHUNT_CAP_NEEDS_TARGET_PROGRESS))
		return SIZE_MAX;
	return limit.rlim_cur / 8;
}

static void move_long_message(struct pair *pair, size_t size)
{
	struct region here = region_create(&pair->a, size, ALL_ACCESS);
	struct region there = region_create(&pair->b, size, ALL_ACCESS);
	struct shunt_sge whole = region_sge(&here, 0, size);

	pattern_fill(here.bytes, size, 1);
	post_recv_sge(pair->b.qp, 1, region_sge(&there, 0, size));
	post(pair->a.qp, SHUNT_WR_SEND, 1, whole, pair->a.remote);
	assert_int_equal(expect_received(&pair->b, 1).length, size);
	expect_sent(&pair->a, 1);
	assert_true(pattern_matches(there.bytes, size, 1));

	pattern_fill(there.bytes, size, 2);
	post(pair->a.qp, SHUNT_WR_READ, 2, whole, region_target(&there, 0));
	assert_int_equal(expect_sent(&pair->a, 2).length, size);
	memset(there.bytes, 0, size);
	post(pair->a.qp, SHUNT_WR_WRITE, 3, whole, region_target(&there, 0));
	expect_sent(&pair->a, 3);
	assert_true(pattern_matches(there.bytes, size, 2));
	region_destroy(&here);
	region_destroy(&there);
}

static void long_messages_keep_their_64_bit_lengths(void **state)
{
	const size_t sizes[] = { test_size(24 * TEST_MIB - 1, (1ull << 31) + 100),
				 test_size(24 * TEST_MIB + 1, (1ull << 32) + 1) };

	for (size_t i = test_in_guest(); i < ARRAY_SIZE(sizes); i++)
		move_long_message(
			*state, min_u64(sizes[i], min_u64(lockable_bytes(), tested->max_message)));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(rdma_of_every_edge_size_moves_exactly_its_bytes),
		pair_test(empty_rdma_needs_no_key),
		pair_test(an_inline_write_needs_no_local_key),
		pair_test(scatter_lists_are_followed_in_order),
		pair_test(atomics_return_the_old_value_in_all_64_bits),
		pair_test(a_queue_full_of_reads_completes_in_order_at_both_ends),
		pair_test(a_fence_holds_a_send_until_the_read_before_it_is_done),
		pair_test(rdma_does_not_overtake_a_send_that_waits),
		pair_test(a_write_with_immediate_data_waits_for_a_receive),
		pair_test(rdma_needs_the_target_only_if_the_device_says_so),
		pair_test(long_messages_keep_their_64_bit_lengths),
	};

	return run_on_each_device(tests, argc, argv);
}
