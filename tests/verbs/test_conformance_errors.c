// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Conformance: error completions, the flushes that follow them, and calls that are refused. */
#include <sys/mman.h>

#include "connectx/controls.h"
#include "verbs/fixture.h"

#define SMALL 64
/* Longer than any device sends in one piece. */
#define LARGE (300 * TEST_KIB)
#define FAULTY 1

/*
 * Soft-RoCE stops the QP at a bad scatter entry, as it should. But it does not tell such faults
 * apart, and it flushes the requests before the bad one. A NIC is held to the exact statuses.
 */
static bool blurs_local_faults(void)
{
	return strstr(tested->name, "rxe");
}

static void expect_fault(struct end *end, struct shunt_cq *cq, uint64_t id, uint32_t status)
{
	struct shunt_wc wc;

	if (status != SHUNT_WC_LOCAL_PROTECTION || !blurs_local_faults()) {
		expect_wc(end, cq, id, status);
		return;
	}
	wc = next_wc(end, cq);
	assert_int_equal(wc.id, id);
	assert_true(wc.status != SHUNT_WC_SUCCESS && wc.status != SHUNT_WC_PEER_GONE);
}

/* Request FAULTY must end in `status`, and all later work fail at both ends. */
static void expect_break(struct pair *pair, uint32_t status)
{
	struct end *a = &pair->a, *b = &pair->b;

	post_send(a, 2, 0, 0);
	post_recv(a, 3, 0, 0);
	expect_fault(a, a->send_cq, FAULTY, status);
	expect_wc(a, a->send_cq, 2, SHUNT_WC_FLUSHED);
	expect_wc(a, a->recv_cq, 3, SHUNT_WC_FLUSHED);
	assert_true(shunt_qp_status(a->qp) < 0);
	assert_error_names("broken");

	post_recv(b, 4, 0, 0);
	post_send(b, 5, 0, 0);
	assert_int_not_equal(next_wc(b, b->send_cq).status, SHUNT_WC_SUCCESS);
	expect_wc(b, b->recv_cq, 4, SHUNT_WC_FLUSHED);
	assert_true(shunt_qp_status(b->qp) < 0);
	pair_renew(pair, NULL);
}

/* The request must fail, and change no byte at either end. */
static void expect_refusal(struct pair *pair, uint32_t opcode, struct shunt_sge sge,
			   struct target target, uint32_t status)
{
	memset(pair->a.buffer.bytes, 0, LARGE + 2);
	post(pair->a.qp, opcode, FAULTY, sge, target);
	expect_break(pair, status);
	assert_true(bytes_all_equal(pair->a.buffer.bytes, LARGE + 2, 0));
	assert_true(bytes_all_equal(pair->b.buffer.bytes, LARGE + 2 * SMALL, UNTOUCHED));
}

/* Registers part of the end's buffer again. */
static struct region window(struct end *end, struct shunt_pd *pd, size_t length, uint32_t access)
{
	struct region region = { .bytes = end->buffer.bytes + SMALL, .length = length };

	assert_ok(shunt_mr_register(pd, region.bytes, length, access, &region.mr));
	region.lkey = shunt_mr_lkey(region.mr);
	region.rkey = shunt_mr_rkey(region.mr);
	return region;
}

static void check_remote_faults(struct pair *pair, uint32_t opcode, size_t size, uint32_t right)
{
	const size_t step = opcode == SHUNT_WR_FETCH_ADD ? sizeof(uint64_t) : 1;
	struct shunt_sge sge = region_sge(&pair->a.buffer, 0, size);
	struct end *b = &pair->b;
	struct region allowed = window(b, b->pd, size, right);
	struct region one_short = window(b, b->pd, size - 1, right);
	struct region no_right = window(b, b->pd, size, ALL_ACCESS & ~right);
	struct region foreign, stale = window(b, b->pd, size, right);
	struct target faults[8], good = region_target(&allowed, 0);
	struct shunt_pd *other_pd;

	assert_ok(shunt_pd_create(b->device, &other_pd));
	assert_ok(shunt_mr_deregister(stale.mr));
	foreign = window(b, other_pd, size, right);
	faults[0] = (struct target){ good.address, good.rkey ^ 1ull << 30 };
	faults[1] = (struct target){ good.address, 0 };
	faults[2] = (struct target){ good.address - step, good.rkey };
	faults[3] = (struct target){ -(uint64_t)sizeof(uint64_t), good.rkey };
	faults[4] = region_target(&one_short, 0);
	faults[5] = region_target(&no_right, 0);
	faults[6] = region_target(&foreign, 0);
	faults[7] = region_target(&stale, 0);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		expect_refusal(pair, opcode, sge, faults[i], SHUNT_WC_REMOTE_ACCESS);

	post(pair->a.qp, opcode, 0, sge, good);
	expect_sent(&pair->a, 0);
	memset(allowed.bytes, UNTOUCHED, size);
	assert_ok(shunt_mr_deregister(allowed.mr) | shunt_mr_deregister(one_short.mr));
	assert_ok(shunt_mr_deregister(no_right.mr) | shunt_mr_deregister(foreign.mr));
	assert_ok(shunt_pd_destroy(other_pd));
}

static void a_write_with_a_bad_key_range_or_right_changes_nothing(void **state)
{
	check_remote_faults(*state, SHUNT_WR_WRITE, SMALL, SHUNT_ACCESS_REMOTE_WRITE);
	check_remote_faults(*state, SHUNT_WR_WRITE, LARGE, SHUNT_ACCESS_REMOTE_WRITE);
}

static void a_read_with_a_bad_key_range_or_right_brings_nothing(void **state)
{
	check_remote_faults(*state, SHUNT_WR_READ, LARGE, SHUNT_ACCESS_REMOTE_READ);
}

static void a_bad_or_misaligned_atomic_changes_nothing(void **state)
{
	struct pair *pair = *state;

	if (!(tested->caps & SHUNT_CAP_ATOMICS)) {
		print_message("The device has no atomics.\n");
		skip();
	}
	check_remote_faults(pair, SHUNT_WR_FETCH_ADD, 8, SHUNT_ACCESS_REMOTE_ATOMIC);
	expect_refusal(pair, SHUNT_WR_FETCH_ADD, region_sge(&pair->a.buffer, 0, 8),
		       region_target(&pair->b.buffer, 4), SHUNT_WC_REMOTE_INVALID_REQUEST);
}

static void a_bad_local_key_range_or_right_fails_the_request(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a;
	struct region read_only = window(a, a->pd, SMALL, 0);
	struct shunt_sge wrong_key = region_sge(&a->buffer, 0, SMALL);

	wrong_key.lkey ^= 1ull << 30;
	for (uint32_t opcode = SHUNT_WR_SEND; opcode <= SHUNT_WR_READ; opcode++) {
		expect_refusal(pair, opcode, wrong_key, a->remote, SHUNT_WC_LOCAL_PROTECTION);
		expect_refusal(pair, opcode, region_sge(&read_only, 0, SMALL + 1), a->remote,
			       SHUNT_WC_LOCAL_PROTECTION);
	}
	expect_refusal(pair, SHUNT_WR_READ, region_sge(&read_only, 0, SMALL), a->remote,
		       SHUNT_WC_LOCAL_PROTECTION);
	assert_ok(shunt_mr_deregister(read_only.mr));
}

static void requests_before_a_faulty_one_still_succeed(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct shunt_sge good = region_sge(&a->buffer, 0, SMALL), bad = { good.address, SMALL, 0 };
	struct shunt_send_wr silent_send = { .id = 9 };

	pattern_fill(b->buffer.bytes, BUFFER_BYTES, 1);
	for (int remote = blurs_local_faults(); remote < 2; remote++) {
		memset(a->buffer.bytes, 0, BUFFER_BYTES);
		post_recv(b, 7, 0, 0);
		post(a->qp, SHUNT_WR_READ, 8, region_sge(&a->buffer, 0, BUFFER_BYTES), a->remote);
		assert_ok(shunt_post_send(a->qp, &silent_send, NULL));
		post(a->qp, SHUNT_WR_WRITE, FAULTY, remote ? good : bad,
		     remote ? (struct target){ 0 } : a->remote);
		expect_sent(a, 8);
		expect_received(b, 7);
		expect_break(pair, remote ? SHUNT_WC_REMOTE_ACCESS : SHUNT_WC_LOCAL_PROTECTION);
		assert_true(pattern_matches(a->buffer.bytes, BUFFER_BYTES, 1));
	}
}

static void a_bad_receive_fails_at_both_ends(void **state)
{
	static const size_t sizes[] = { 1, SMALL, LARGE };
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct region read_only = window(b, b->pd, LARGE, 0);

	memset(a->buffer.bytes, 0, LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		post_recv_sge(b->qp, 0, region_sge(&read_only, 0, sizes[i]));
		post_send(a, FAULTY, 0, sizes[i]);
		expect_fault(b, b->recv_cq, 0, SHUNT_WC_LOCAL_PROTECTION);
		expect_break(pair, SHUNT_WC_REMOTE_OPERATION);
		assert_true(bytes_all_equal(read_only.bytes, LARGE, UNTOUCHED));

		post_recv(b, 0, BUFFER_BYTES / 2, sizes[i] - 1);
		post_send(a, FAULTY, 0, sizes[i]);
		expect_wc(b, b->recv_cq, 0, SHUNT_WC_LOCAL_LENGTH);
		expect_break(pair, blurs_local_faults() ? SHUNT_WC_REMOTE_OPERATION :
							  SHUNT_WC_REMOTE_INVALID_REQUEST);
		assert_int_equal(b->buffer.bytes[BUFFER_BYTES / 2 + sizes[i] - 1], UNTOUCHED);
	}
	assert_ok(shunt_mr_deregister(read_only.mr));
}

enum cutoff {
	BY_DEREGISTERING,
	BY_ABORTING,
	BY_DESTROYING
};

/* Cuts off a stream of transfers into, or out of, the memory of `victim`, at the worst moment. */
static void cut_off(struct pair *pair, struct end *victim, uint32_t opcode, enum cutoff cutoff)
{
	enum {
		COUNT = 4,
		SIZE = BUFFER_BYTES - SMALL
	};
	struct region region = window(victim, victim->pd, SIZE, ALL_ACCESS);
	struct end *a = &pair->a, *b = &pair->b;
	struct shunt_sge sge = region_sge(victim == a ? &region : &a->buffer, 0, SIZE);
	struct target target = region_target(victim == b ? &region : &b->buffer, 0);
	uint32_t status = SHUNT_WC_SUCCESS;

	memset(victim->peer->buffer.bytes, 1, BUFFER_BYTES);
	for (int id = 0; id < COUNT; id++) {
		if (opcode == SHUNT_WR_SEND)
			post_recv_sge(b->qp, id,
				      region_sge(victim == b ? &region : &b->buffer, 0, SIZE));
		if (id < COUNT - 1)
			post(a->qp, opcode, id, sge, target);
	}
	shunt_qp_status(b->qp);
	shunt_qp_status(a->qp);

	if (cutoff == BY_DEREGISTERING) {
		assert_ok(shunt_mr_deregister(region.mr));
		region.mr = NULL;
	} else if (cutoff == BY_ABORTING) {
		assert_ok(shunt_qp_abort(victim->qp));
	} else {
		assert_ok(shunt_qp_destroy(victim->qp));
		victim->qp = NULL;
	}
	memset(region.bytes, 2, SIZE);
	post(a->qp, opcode, COUNT - 1, sge, target);
	for (int id = 0; id < COUNT; id++)
		status = next_wc(a, a->send_cq).status;
	settle(a);
	assert_int_not_equal(status, SHUNT_WC_SUCCESS);
	assert_true(bytes_all_equal(region.bytes, SIZE, 2));
	assert_null(memchr(victim->peer->buffer.bytes, 2, BUFFER_BYTES));
	assert_ok(shunt_mr_deregister(region.mr));
	memset(region.bytes, UNTOUCHED, SIZE);
	pair_renew(pair, NULL);
}

static void memory_is_left_alone_after_deregistration_abort_or_destruction(void **state)
{
	static const uint32_t opcodes[] = { SHUNT_WR_SEND, SHUNT_WR_WRITE, SHUNT_WR_READ };
	struct pair *pair = *state;

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		cut_off(pair, &pair->a, opcodes[i], BY_DEREGISTERING);
		cut_off(pair, &pair->a, opcodes[i], BY_ABORTING);
		cut_off(pair, &pair->b, opcodes[i], BY_DEREGISTERING);
		cut_off(pair, &pair->b, opcodes[i], BY_ABORTING);
		cut_off(pair, &pair->b, opcodes[i], BY_DESTROYING);
	}
}

static void abort_flushes_old_and_new_work_in_order(void **state)
{
	struct shunt_send_wr silent_send = { .id = 0 };
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;

	assert_ok(shunt_post_send(a->qp, &silent_send, NULL));
	post_send(a, 1, 0, SMALL);
	post_recv(a, 0, 0, SMALL);
	post_recv(a, 1, 0, SMALL);
	assert_ok(shunt_qp_abort(a->qp));
	assert_ok(shunt_qp_abort(a->qp));
	post_send(a, 2, 0, SMALL);
	post_recv(a, 2, 0, SMALL);
	for (int id = 0; id < 3; id++) {
		assert_ptr_equal(expect_wc(a, a->send_cq, id, SHUNT_WC_FLUSHED).qp_user, a);
		expect_wc(a, a->recv_cq, id, SHUNT_WC_FLUSHED);
	}
	assert_result(shunt_qp_status(a->qp), -ECANCELED);

	settle(b);
	post_send(b, 3, 0, SMALL);
	post_send(b, 4, 0, SMALL);
	expect_wc(b, b->send_cq, 3, SHUNT_WC_PEER_GONE);
	expect_wc(b, b->send_cq, 4, SHUNT_WC_FLUSHED);
	assert_result(shunt_qp_status(b->qp), -ECONNRESET);
}

static void destroying_a_qp_drops_only_its_own_completions(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a;
	struct shunt_qp *other = end_create_qp(a, NULL);

	assert_ok(shunt_qp_abort(a->qp) | shunt_qp_abort(other));
	for (int id = 0; id < 6; id++)
		post_recv_sge(id % 2 ? a->qp : other, id, region_sge(&a->buffer, 0, 0));
	assert_ok(shunt_qp_destroy(other));
	for (int id = 1; id < 6; id += 2)
		expect_wc(a, a->recv_cq, id, SHUNT_WC_FLUSHED);
	assert_true(stays_empty(a, a->recv_cq));
}

static void a_cq_that_overruns_says_so_and_breaks_only_its_qps(void **state)
{
	struct shunt_cq_attr cq_attr = { .size = sizeof(cq_attr), .depth = 4 };
	struct shunt_qp_attr attr = { 0 };
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct shunt_qp *qp, *other = end_create_qp(b, NULL);
	struct shunt_wc wc;
	uint64_t id = 0;
	int result;

	if (connectx())
		connectx()->expects_overrun = true;
	assert_ok(shunt_cq_create(a->device, &cq_attr, &attr.send_cq));
	qp = end_create_qp(a, &attr);
	join(a, qp, &pair->b, other);
	assert_ok(status_after(a, qp, -EINPROGRESS));
	for (int i = 0; i < 200; i++)
		post(qp, SHUNT_WR_WRITE, i, region_sge(&a->buffer, 0, 8), a->remote);
	assert_result(status_after(a, qp, 0), -EOVERFLOW);
	while ((result = shunt_cq_poll(attr.send_cq, &wc, 1)) == 1)
		assert_int_equal(wc.id, id++);
	assert_result(result, -EOVERFLOW);
	assert_error_names("overrun");
	assert_result(shunt_cq_wait(attr.send_cq, &wc, 1, TEST_TIMEOUT_MS), -EOVERFLOW);

	post(a->qp, SHUNT_WR_WRITE, 0, region_sge(&a->buffer, 0, 8), a->remote);
	expect_sent(a, 0);
	assert_ok(shunt_qp_destroy(qp) | shunt_qp_destroy(other));
	assert_ok(shunt_cq_destroy(attr.send_cq));
	if (connectx())
		connectx()->expects_overrun = false;
}

static void objects_in_use_are_not_destroyed(void **state)
{
	struct pair *pair = *state;
	struct end *a = &pair->a;

	assert_result(shunt_device_close(a->device), -EBUSY);
	assert_result(shunt_pd_destroy(a->pd), -EBUSY);
	assert_result(shunt_cq_destroy(a->send_cq), -EBUSY);
	assert_result(shunt_cq_destroy(a->recv_cq), -EBUSY);
	assert_ok(shunt_qp_destroy(a->qp));
	a->qp = NULL;
	assert_result(shunt_pd_destroy(a->pd), -EBUSY);
}

static void bad_attributes_are_refused_by_name(void **state)
{
	struct shunt_cq_attr cq_attr = { sizeof(cq_attr), tested->max_cq_depth + 1 };
	struct shunt_port_info port = { .size = sizeof(port) };
	struct pair *pair = *state;
	struct shunt_cq *own = pair->a.send_cq, *cq = NULL;
	const struct {
		struct shunt_qp_attr attr;
		const char *words;
	} cases[] = {
		{ { .send_cq = NULL }, "send_cq" },
		{ { .send_cq = pair->b.send_cq }, "same open device" },
		{ { .send_cq = own, .size = 8 }, "size" },
		{ { .send_cq = own, .flags = 1u << 31 }, "flags" },
		{ { .send_cq = own, .send_depth = tested->max_qp_depth + 1 }, "send_depth" },
		{ { .send_cq = own, .recv_depth = UINT32_MAX }, "recv_depth" },
		{ { .send_cq = own, .max_send_sge = tested->max_sge + 1 }, "max_send_sge" },
		{ { .send_cq = own, .max_inline = tested->max_inline + 1 }, "max_inline" },
		{ { .send_cq = own, .port = tested->ports }, "port" },
	};
	struct shunt_qp *qp = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_result(shunt_qp_create(pair->a.pd, &cases[i].attr, &qp), -EINVAL);
		assert_error_names(cases[i].words);
	}
	assert_result(shunt_cq_create(pair->a.device, &cq_attr, &cq), -EINVAL);
	assert_true(!qp && !cq);
	assert_result(shunt_port_query(pair->a.device, tested->ports, &port), -EINVAL);
	assert_ok(shunt_port_query(pair->a.device, 0, &port));
	assert_int_equal(port.state, SHUNT_PORT_ACTIVE);
}

static void bad_requests_and_addresses_leave_the_qp_usable(void **state)
{
	struct pair *pair = *state;
	struct shunt_qp *qp = pair->a.qp, *fresh = end_create_qp(&pair->a, NULL);
	struct shunt_sge sge = region_sge(&pair->a.buffer, 0, 4);
	struct shunt_sge huge[] = { { sge.address, UINT64_MAX, sge.lkey }, sge };
	const struct shunt_send_wr invalid[] = {
		{ .flags = 1u << 31 },
		{ .sges = &sge, .nr_sges = tested->max_sge + 1 },
		{ .sges = NULL, .nr_sges = 1 },
		{ .sges = &sge, .nr_sges = 1, .opcode = SHUNT_WR_READ, .flags = SHUNT_SEND_INLINE },
		{ .sges = &sge, .nr_sges = 1, .opcode = SHUNT_WR_FETCH_ADD },
	};
	struct shunt_send_wr too_long = { .sges = huge, .nr_sges = 2 };
	struct shunt_recv_wr too_many = { .sges = &sge, .nr_sges = tested->max_sge + 1 };
	struct shunt_qp_address nowhere = { 0 };
	struct shunt_wc wc;

	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
		assert_result(shunt_post_send(qp, &invalid[i], NULL), -EINVAL);
	assert_result(shunt_post_send(qp, &too_long, NULL), -EMSGSIZE);
	assert_result(shunt_post_recv(qp, &too_many, NULL), -EINVAL);
	assert_result(shunt_post_send(NULL, invalid, NULL), -EINVAL);
	assert_result(shunt_cq_poll(pair->a.send_cq, &wc, 0), -EINVAL);
	post(qp, SHUNT_WR_WRITE, 0, sge, pair->a.remote);
	expect_sent(&pair->a, 0);

	assert_result(shunt_qp_connect(fresh, &nowhere), -EINVAL);
	assert_result(shunt_qp_status(fresh), -ENOTCONN);
	assert_ok(shunt_qp_destroy(fresh));
}

static void memory_that_cannot_be_used_is_refused_at_registration(void **state)
{
	const size_t page = 64 * TEST_KIB;
	char *memory = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct shunt_pd *pd = ((struct pair *)*state)->a.pd;
	struct shunt_mr *mr = NULL;

	assert_ok(munmap(memory + page, page));
	assert_result(shunt_mr_register(pd, memory, page + 1, SHUNT_ACCESS_REMOTE_READ, &mr),
		      -EFAULT);
	assert_result(shunt_mr_register(pd, NULL, 1, ALL_ACCESS, &mr), -EFAULT);
	assert_result(shunt_mr_register(pd, memory, SIZE_MAX, 0, &mr), -EINVAL);
	assert_result(shunt_mr_register(pd, memory, 1, 1u << 31, &mr), -EINVAL);
	/* Older kernels cannot tell a software device that memory is read-only. */
	if (!madvise(memory, 0, MADV_POPULATE_READ))
		assert_result(shunt_mr_register(pd, memory, 1, SHUNT_ACCESS_REMOTE_WRITE, &mr),
			      -EFAULT);
	assert_null(mr);
	assert_ok(shunt_mr_register(pd, memory, page, 0, &mr));
	assert_ok(shunt_mr_deregister(mr));
	assert_ok(munmap(memory, page));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_write_with_a_bad_key_range_or_right_changes_nothing),
		pair_test(a_read_with_a_bad_key_range_or_right_brings_nothing),
		pair_test(a_bad_or_misaligned_atomic_changes_nothing),
		pair_test(a_bad_local_key_range_or_right_fails_the_request),
		pair_test(requests_before_a_faulty_one_still_succeed),
		pair_test(a_bad_receive_fails_at_both_ends),
		pair_test(memory_is_left_alone_after_deregistration_abort_or_destruction),
		pair_test(abort_flushes_old_and_new_work_in_order),
		pair_test(destroying_a_qp_drops_only_its_own_completions),
		pair_test(a_cq_that_overruns_says_so_and_breaks_only_its_qps),
		pair_test(objects_in_use_are_not_destroyed),
		pair_test(bad_attributes_are_refused_by_name),
		pair_test(bad_requests_and_addresses_leave_the_qp_usable),
		pair_test(memory_that_cannot_be_used_is_refused_at_registration),
	};

	return run_on_each_device(tests, argc, argv);
}
