// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_kverbs over test doubles: drivers that it must refuse, and one that completes work late. */
#include "kverbs/raw/raw.h"
#include "util/compiler.h"

static void expect_refusal(const char *name, const char *words)
{
	struct shunt_broker *broker;

	assert_result(broker_ops.open(SHUNT_KVERBS_DRIVER, name, NULL, NULL, &broker), -EOPNOTSUPP);
	assert_error_names(words);
}

static void test_only_drivers_that_are_known_to_be_safe_are_opened(void **state)
{
	struct shunt_abi_hca hca;

	assert_true(module_load("shunt_kverbs.ko") && module_load("mock/shunt_mock_rdma.ko"));
	expect_refusal("mock_hns", "would register kernel memory");
	expect_refusal("mock_irdma", "crashes");
	expect_refusal("mock_mthca", "crashes");
	expect_refusal("mock_siw", "iWARP");
	expect_refusal("mock_qedr", "not known to be safe");
	expect_refusal("mock_mlx5", "no InfiniBand or RoCE verbs");
	assert_ok(broker_ops.find(SHUNT_KVERBS_DRIVER, 0, &hca));
	assert_string_equal(hca.name, "rxe0");
	assert_result(broker_ops.find(SHUNT_KVERBS_DRIVER, 1, &hca), -ENODEV);
	assert_error_names("mock_mlx5 is not used");
	assert_true(module_unload("shunt_mock_rdma"));
}

static void connect_to(struct raw_queue *qp, const struct raw_queue *peer)
{
	struct shunt_kverbs_qp_command command = raw_route_to_self(qp);

	command.peer_qpn = peer->layout.qpn;
	assert_ok(broker_ops.ci_data_in(qp->raw->broker, qp->handle, BLOB(command)));
}

/* The next completion must be that of this empty request. */
static void expect_only(struct raw_queue *qp, uint16_t opcode, uint64_t cookie)
{
	struct shunt_kverbs_wc wc;

	raw_add_send(qp, (struct raw_send){
				 .head = { .opcode = opcode, .flags = SHUNT_KVERBS_SIGNALED } });
	raw_tell(qp);
	wc = raw_next_wc(qp->raw);
	assert_int_equal(wc.cookie, cookie);
	assert_int_equal(wc.status, 0);
}

/* The plug-in would follow such a completion's cookie to a QP that it has freed. */
static void test_completions_of_a_stopped_or_destroyed_qp_are_dropped(void **state)
{
	struct shunt_kverbs_queue_in in = { .cookie = 1,
					    .send_depth = RAW_DEPTH,
					    .recv_depth = RAW_DEPTH,
					    .send_sge = 1,
					    .recv_sge = 1 };
	struct shunt_kverbs_qp_command stop = { .command = SHUNT_KVERBS_STOP };
	struct raw_queue late, peer, witness;
	struct raw raw;
	uint32_t head;

	assert_true(module_load("shunt_kverbs.ko") && module_load("mock/shunt_mock_late.ko"));
	raw_open(&raw);
	late = raw_queue_create(&raw, SHUNT_OBJECT_QP, in);
	in.cookie = 2;
	peer = raw_queue_create(&raw, SHUNT_OBJECT_QP, in);
	witness = raw_qp_to_self(&raw, 3);
	connect_to(&late, &peer);
	connect_to(&peer, &late);
	for (int i = 0; i < 2; i++)
		raw_add_recv(&late, (struct shunt_kverbs_recv){ .count = 1 },
			     raw_sge(&raw, 0, PAGE));
	expect_only(&late, SHUNT_KVERBS_WRITE, 1);

	assert_ok(broker_ops.ci_data_in(raw.broker, late.handle, BLOB(stop)));
	expect_only(&peer, SHUNT_KVERBS_SEND, 2);

	/* The other receive is flushed. */
	head = READ_ONCE(raw.cq->head);
	raw_queue_destroy(&late);
	expect_only(&witness, SHUNT_KVERBS_WRITE, 3);
	assert_int_equal(READ_ONCE(raw.cq->head), head + 1);

	raw_queue_destroy(&peer);
	raw_queue_destroy(&witness);
	raw_close(&raw);
	assert_true(module_unload("shunt_mock_late"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_drivers_that_are_known_to_be_safe_are_opened),
		cmocka_unit_test(test_completions_of_a_stopped_or_destroyed_qp_are_dropped),
	};

	return run_guest_tests(tests, argc, argv);
}
