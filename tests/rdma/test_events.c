// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Asynchronous events: each wakes a sleeper, and breaks just the QPs that it concerns. */
#include <poll.h>

#include "rdma/nic.h"

#define RECEIVE_ID 5

/* Leaves `nic.qp` connected, with a receive posted and its CQ armed. */
static void fall_asleep(void)
{
	const struct shunt_recv_wr wr = { .id = RECEIVE_ID };

	mock_set_gid(0, IBV_GID_TYPE_ROCE_V2, IPV4_GID);
	nic_open("", MOCK_DEVICE);
	assert_ok(nic_connect(nic.qp, IPV4_PEER, NULL));
	assert_ok(shunt_post_recv(nic.qp, &wr, NULL));
	assert_ok(shunt_cq_arm(nic.cq));
}

static void wake_by(struct ibv_async_event event, int arming_result)
{
	struct pollfd sleeper = { .fd = shunt_cq_fd(nic.cq), .events = POLLIN };

	assert_int_equal(poll(&sleeper, 1, 0), 0);
	mock_raise(event);
	assert_int_equal(poll(&sleeper, 1, 0), 1);
	assert_result(shunt_cq_arm(nic.cq), arming_result);
}

static void expect_flush(int status, const char *words)
{
	struct shunt_wc wc;

	assert_result(shunt_cq_wait(nic.cq, &wc, 1, TEST_TIMEOUT_MS), 1);
	assert_true(wc.id == RECEIVE_ID && wc.status == SHUNT_WC_FLUSHED);
	assert_result(shunt_qp_status(nic.qp), status);
	assert_error_names(words);
}

static void an_event_of_a_qp_flushes_it(void **state)
{
	static const struct {
		enum ibv_event_type type;
		const char *words;
	} cases[] = {
		{ IBV_EVENT_QP_FATAL, "catastrophic" },
		{ IBV_EVENT_QP_REQ_ERR, "invalid request" },
		{ IBV_EVENT_QP_ACCESS_ERR, "access violation" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		fall_asleep();
		wake_by((struct ibv_async_event){ { .qp = mock.last_qp }, cases[i].type }, -EBUSY);
		expect_flush(-EIO, cases[i].words);
	}
}

static void a_program_that_only_polls_learns_that_the_device_has_gone(void **state)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_wc wc;

	fall_asleep();
	mock_raise((struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL });
	while (!shunt_cq_poll(nic.cq, &wc, 1))
		assert_true(test_now_ms() < deadline);
	assert_int_equal(wc.status, SHUNT_WC_FLUSHED);
	assert_result(shunt_qp_status(nic.qp), -ENODEV);
	assert_error_names("removed");
}

static void an_overrun_ends_the_cq(void **state)
{
	struct shunt_wc wc;

	fall_asleep();
	wake_by((struct ibv_async_event){ { .cq = mock.last_cq }, IBV_EVENT_CQ_ERR }, -EBUSY);
	assert_result(shunt_qp_status(nic.qp), -EOVERFLOW);
	assert_result(shunt_cq_poll(nic.cq, &wc, 1), -EOVERFLOW);
}

static void a_failed_srq_breaks_only_its_own_qps(void **state)
{
	struct shunt_qp_attr attr = { .size = sizeof(attr) };
	struct shunt_qp *sharer;

	fall_asleep();
	attr.send_cq = nic.cq;
	assert_ok(shunt_srq_create(nic.pd, NULL, &attr.srq));
	assert_ok(shunt_qp_create(nic.pd, &attr, &sharer));
	assert_ok(nic_connect(sharer, IPV4_PEER, NULL));
	wake_by((struct ibv_async_event){ { .srq = mock.last_srq }, IBV_EVENT_SRQ_ERR }, 0);
	assert_result(shunt_qp_status(sharer), -EIO);
	assert_ok(shunt_qp_status(nic.qp));
	assert_ok(shunt_qp_destroy(sharer));
	assert_ok(shunt_srq_destroy(attr.srq));
}

/* Its retries may outlast the outage. */
static void a_port_that_goes_down_breaks_no_qp(void **state)
{
	struct shunt_port_info port = { .size = sizeof(port) };

	fall_asleep();
	mock.port.state = IBV_PORT_DOWN;
	wake_by((struct ibv_async_event){ { .port_num = 1 }, IBV_EVENT_PORT_ERR }, 0);
	assert_ok(shunt_port_query(nic.device, 0, &port));
	assert_int_equal(port.state, SHUNT_PORT_DOWN);
	assert_ok(shunt_qp_status(nic.qp));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		mock_test(an_event_of_a_qp_flushes_it),
		mock_test(a_program_that_only_polls_learns_that_the_device_has_gone),
		mock_test(an_overrun_ends_the_cq),
		mock_test(a_failed_srq_breaks_only_its_own_qps),
		mock_test(a_port_that_goes_down_breaks_no_qp),
	};

	return run_selected_tests(tests, argc, argv);
}
