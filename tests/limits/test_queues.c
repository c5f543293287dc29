// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Verbs queues that are too deep, deeper than memory allows, or full; and a full table of keys. */
#include <shunt/verbs.h>

#include "limits/cap.h"

#define DEPTH 4
#define MOST_REGISTRATIONS 4194304

static void queues_that_are_too_deep_or_full(void)
{
	struct shunt_cq_attr cq_attr = { .size = sizeof(cq_attr) };
	struct shunt_qp_attr attr = { .size = sizeof(attr), .flags = SHUNT_QP_SIGNAL_ALL };
	const struct shunt_send_wr send = { .opcode = SHUNT_WR_SEND };
	const struct shunt_recv_wr receive = {};
	const struct shunt_device_info *info;
	struct shunt_qp_address address;
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_qp *qp;
	struct shunt_wc wc;

	require(!shunt_device_open(NULL, "shm0", NULL, &device) && !shunt_pd_create(device, &pd));
	info = shunt_device_query(device);
	cq_attr.depth = info->max_cq_depth + 1;
	require_refusal(shunt_cq_create(device, &cq_attr, &attr.send_cq), -EINVAL, "4194304");
	cq_attr.depth--;
	if (!IS_SANITIZED)
		require_refusal(shunt_cq_create(device, &cq_attr, &attr.send_cq), -ENOMEM,
				"memory");
	require(!shunt_cq_create(device, NULL, &attr.send_cq));
	attr.send_depth = UINT32_MAX;
	require_refusal(shunt_qp_create(pd, &attr, &qp), -EINVAL, "send_depth", "131072");

	attr.send_depth = attr.recv_depth = DEPTH;
	require(!shunt_qp_create(pd, &attr, &qp));
	require(!shunt_qp_get_address(qp, &address) && !shunt_qp_connect(qp, &address));
	for (int i = 0; i < DEPTH; i++)
		require(!shunt_post_recv(qp, &receive, NULL));
	require_refusal(shunt_post_recv(qp, &receive, NULL), -EAGAIN, "depth of 4");
	for (int i = 0; i < DEPTH; i++)
		require(!shunt_post_send(qp, &send, NULL));
	require_refusal(shunt_post_send(qp, &send, NULL), -EAGAIN, "depth of 4");
	for (int i = 0; i < 2 * DEPTH; i++)
		require(shunt_cq_wait(attr.send_cq, &wc, 1, TEST_TIMEOUT_MS) == 1 && !wc.status);
	require(!shunt_qp_destroy(qp) && !shunt_cq_destroy(attr.send_cq));
	require(!shunt_pd_destroy(pd) && !shunt_device_close(device));
}

static void registrations_of_a_device(void)
{
	struct shunt_device *device;
	struct shunt_mr *mr, *extra;
	struct shunt_pd *pd;
	char byte = 0;

	cap_memory(16 * CAP_BYTES);
	require(!shunt_device_open(NULL, "shm0", NULL, &device) && !shunt_pd_create(device, &pd));
	for (int i = 0; i < MOST_REGISTRATIONS; i++)
		require(!shunt_mr_register(pd, &byte, 1, 0, &mr));
	require_refusal(shunt_mr_register(pd, &byte, 1, 0, &extra), -ENOSPC, "4194304");
	require(!shunt_mr_deregister(mr) && !shunt_mr_register(pd, &byte, 1, 0, &extra));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		capped_test(queues_that_are_too_deep_or_full),
	};
	const struct CMUnitTest long_tests[] = {
		capped_test(queues_that_are_too_deep_or_full),
		capped_test(registrations_of_a_device),
	};

	return test_is_long() ? run_selected_tests(long_tests, argc, argv) :
				run_selected_tests(tests, argc, argv);
}
