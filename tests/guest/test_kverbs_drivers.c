// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Devices whose drivers shunt_kverbs does not trust are listed with the reason, and never opened.
 */
#include <shunt/abi/kverbs.h>

#include "broker/client.h"
#include "guest/guest.h"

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
	expect_refusal("mock_qedr", "not known to be safe");
	expect_refusal("mock_mlx5", "no InfiniBand or RoCE verbs");
	assert_ok(broker_ops.find(SHUNT_KVERBS_DRIVER, 0, &hca));
	assert_string_equal(hca.name, "rxe0");
	assert_result(broker_ops.find(SHUNT_KVERBS_DRIVER, 1, &hca), -ENODEV);
	assert_error_names("mock_mlx5 is not used");
	assert_true(module_unload("shunt_mock_rdma"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_drivers_that_are_known_to_be_safe_are_opened),
	};

	return run_guest_tests(tests, argc, argv);
}
