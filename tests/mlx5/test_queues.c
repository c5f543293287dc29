// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the plug-in does to its rings where libmlx5 has nothing to compare it with. */
#include "connectx/controls.h"
#include "mlx5/rig.h"
#include "support/unit.h"
#include "util/compiler.h"

#define DEPTH 4

static const struct shape plain = { DEPTH, 1, 64, 64, .has_srq = false };
static const struct shape sharing = { DEPTH, 1, 64, 64, .has_srq = true };

static int post_send(struct shunt_qp *qp, uint64_t id, uint32_t flags)
{
	const struct shunt_sge sge = { &id, sizeof(id), 0 };
	const struct shunt_send_wr wr = {
		.id = id, .sges = &sge, .nr_sges = 1, .flags = flags | SHUNT_SEND_INLINE
	};

	return shunt_post_send(qp, &wr, NULL);
}

static int post_shared_receive(struct shunt_srq *srq, uint64_t id)
{
	return shunt_post_srq_recv(srq, &(struct shunt_recv_wr){ .id = id }, NULL);
}

static uint32_t blocks_rung(const struct rings *rings)
{
	return be32toh(rings->qp.dbrec[MLX5_SND_DBR]);
}

static void expect_completion(struct ours *ours, uint64_t id, enum shunt_wc_status status)
{
	struct shunt_wc wc;

	assert_result(shunt_cq_poll(ours->cq, &wc, 1), 1);
	assert_int_equal(wc.id, id);
	assert_int_equal(wc.status, status);
}

static void expect_nothing(struct ours *ours)
{
	assert_result(shunt_cq_poll(ours->cq, &(struct shunt_wc){}, 1), 0);
}

static void a_doorbell_waits_only_while_more_can_come(void **state)
{
	struct ours ours;

	ours_open(&ours, &plain);
	assert_ok(post_send(ours.qp, 0, SHUNT_SEND_MORE));
	assert_int_equal(blocks_rung(&ours.rings), 0);
	assert_ok(shunt_post_send(ours.qp, NULL, NULL));
	assert_int_equal(blocks_rung(&ours.rings), 1);
	for (int i = 1; i < DEPTH; i++)
		assert_ok(post_send(ours.qp, i, SHUNT_SEND_MORE | SHUNT_SEND_SIGNALED));
	assert_int_equal(blocks_rung(&ours.rings), 1);
	assert_result(post_send(ours.qp, DEPTH, SHUNT_SEND_MORE), -EAGAIN);
	assert_int_equal(blocks_rung(&ours.rings), DEPTH);
	ours_close(&ours);
}

static void a_broken_qp_rings_no_more(void **state)
{
	struct ours ours;

	ours_open(&ours, &plain);
	assert_ok(post_send(ours.qp, 1, 0) ?: post_send(ours.qp, 2, 0));
	assert_ok(shunt_qp_abort(ours.qp) ?: post_send(ours.qp, 3, 0));
	assert_int_equal(blocks_rung(&ours.rings), 0);
	for (int id = 1; id <= 3; id++)
		expect_completion(&ours, id, SHUNT_WC_FLUSHED);
	ours_close(&ours);
}

static void a_destroyed_qps_cqes_are_purged(void **state)
{
	struct rings rings;
	struct shunt_qp *qp;
	struct ours ours;

	ours_open(&ours, &sharing);
	qp = ours_add_qp(&ours, &sharing, &rings);
	for (uint32_t i = 0; i < DEPTH; i++)
		assert_ok(post_shared_receive(ours.srq, 10 + i));
	for (uint32_t i = 0; i < 2; i++) {
		assert_ok(post_send(qp, 20 + i, SHUNT_SEND_SIGNALED));
		write_cqe_about(&ours.rings, &rings,
				&(struct cqe_fields){ MLX5_CQE_REQ, .counter = i });
		write_cqe(&ours.rings,
			  &(struct cqe_fields){ MLX5_CQE_RESP_SEND, .counter = 2 * i });
		write_cqe_about(&ours.rings, &rings,
				&(struct cqe_fields){ MLX5_CQE_RESP_SEND, .counter = 2 * i + 1 });
	}
	expect_completion(&ours, 20, SHUNT_WC_SUCCESS);
	assert_ok(shunt_qp_destroy(qp));
	/* The SRQ has got the two receives back that the QP had used. */
	assert_ok(post_shared_receive(ours.srq, 0) ?: post_shared_receive(ours.srq, 0));
	assert_result(post_shared_receive(ours.srq, 0), -EAGAIN);
	expect_completion(&ours, 10, SHUNT_WC_SUCCESS);
	expect_completion(&ours, 12, SHUNT_WC_SUCCESS);
	expect_nothing(&ours);
	assert_int_equal(be32toh(ours.rings.cq.dbrec[0]), ours.rings.cqes_written);
	ours_close(&ours);
}

static void a_cqe_of_no_request_is_dropped(void **state)
{
	struct ibv_qp stranger = {};
	struct ours ours;

	ours_open(&ours, &sharing);
	stranger.qp_num = ours.rings.ibv_qp->qp_num + 1;
	write_cqe_about(&ours.rings, &(struct rings){ .ibv_qp = &stranger },
			&(struct cqe_fields){});
	write_cqe(&ours.rings, &(struct cqe_fields){ MLX5_CQE_REQ, .counter = 9 });
	write_cqe(&ours.rings, &(struct cqe_fields){ MLX5_CQE_RESP_SEND, .counter = 0xffff });
	write_cqe(&ours.rings, &(struct cqe_fields){ .opcode = MLX5_CQE_RESIZE_CQ });
	expect_nothing(&ours);
	assert_ok(post_send(ours.qp, 5, SHUNT_SEND_SIGNALED));
	write_cqe(&ours.rings, &(struct cqe_fields){ MLX5_CQE_REQ, .counter = 0 });
	expect_completion(&ours, 5, SHUNT_WC_SUCCESS);
	ours_close(&ours);
}

static void data_in_a_cqe_is_switched_off_and_never_trusted(void **state)
{
	struct connectx_rings seen;
	struct ours ours;

	ours_open(&ours, &plain);
	connectx()->rings(ours.rings.ibv_qp->qp_num, &seen);
	assert_false(seen.scatters_to_cqe);
	assert_ok(shunt_post_recv(ours.qp, &(struct shunt_recv_wr){ .id = 3 }, NULL));
	write_cqe(&ours.rings,
		  &(struct cqe_fields){ MLX5_CQE_RESP_SEND, .flags = MLX5_INLINE_SCATTER_32 });
	expect_completion(&ours, 3, SHUNT_WC_GENERAL);
	ours_close(&ours);
}

static const uint8_t *half_at(const struct rings *rings, size_t turn)
{
	return (uint8_t *)rings->qp.bf.reg + turn % 2 * rings->qp.bf.size;
}

static void the_qps_of_a_cq_take_turns_on_one_register(void **state)
{
	struct rings second;
	struct shunt_qp *qp;
	struct ours ours;

	ours_open(&ours, &plain);
	qp = ours_add_qp(&ours, &plain, &second);
	assert_ptr_equal(second.qp.bf.reg, ours.rings.qp.bf.reg);
	for (size_t turn = 0; turn < 6; turn++) {
		const struct rings *rings = turn % 2 ? &second : &ours.rings;

		assert_ok(post_send(turn % 2 ? qp : ours.qp, turn, 0));
		assert_memory_equal(half_at(rings, turn), (char *)rings->qp.sq.buf + turn / 2 * 64,
				    64);
	}
	assert_ok(shunt_qp_destroy(qp));
	ours_close(&ours);
}

static void expect_plain_doorbells(void)
{
	struct ours ours;

	ours_open(&ours, &plain);
	for (size_t turn = 0; turn < DEPTH; turn++) {
		assert_ok(post_send(ours.qp, turn, 0));
		assert_memory_equal(half_at(&ours.rings, 0),
				    (char *)ours.rings.qp.sq.buf + turn * 64, 8);
		assert_true(bytes_all_equal(half_at(&ours.rings, 0) + 8, 56, 0));
	}
	ours_close(&ours);
}

static void a_shared_register_gets_only_plain_doorbells(void **state)
{
	meddling.refuses_thread_domains = true;
	expect_plain_doorbells();
	meddling.refuses_thread_domains = false;
	setenv("MLX5_SHUT_UP_BF", "1", 1);
	expect_plain_doorbells();
	unsetenv("MLX5_SHUT_UP_BF");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_doorbell_waits_only_while_more_can_come),
		cmocka_unit_test(a_broken_qp_rings_no_more),
		cmocka_unit_test(a_destroyed_qps_cqes_are_purged),
		cmocka_unit_test(a_cqe_of_no_request_is_dropped),
		cmocka_unit_test(data_in_a_cqe_is_switched_off_and_never_trusted),
		cmocka_unit_test(the_qps_of_a_cq_take_turns_on_one_register),
		cmocka_unit_test(a_shared_register_gets_only_plain_doorbells),
	};

	return run_selected_tests(tests, argc, argv);
}
