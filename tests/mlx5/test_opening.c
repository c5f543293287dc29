// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* When the mlx5 plug-in is chosen, and its self-test on a model NIC that is made to misbehave. */
#include <shunt/shunt.h>
#include <stdio.h>

#include "connectx/controls.h"
#include "mlx5/rig.h"
#include "support/unit.h"
#include "util/compiler.h"

static char warnings[1024];
static unsigned int queues_taken_over;

static void keep_warning(void *arg, enum shunt_log_level level, const char *text)
{
	size_t used = strlen(warnings);

	snprintf(warnings + used, sizeof(warnings) - used, "%s\n", text);
}

static int behave(void **state)
{
	meddling = (struct meddling){};
	WRITE_ONCE(connectx()->passive, false);
	unsetenv("MLX5_QP_SIGNATURE");
	*warnings = 0;
	return 0;
}

static struct shunt_device_list *list_devices(const char *plugins, const char *rdma)
{
	const struct shunt_device_list_attr attr = {
		.size = sizeof(attr), .plugins = plugins, .nics = CONNECTX_DEVICE, .rdma = rdma
	};
	struct shunt_device_list *list;

	assert_ok(shunt_device_list_create(&attr, &list));
	return list;
}

static int open_model(const char *rdma, struct shunt_device **device)
{
	struct shunt_device_list *list = list_devices("mlx5", rdma);
	int error = shunt_device_open(list, CONNECTX_DEVICE, NULL, device);

	shunt_device_list_destroy(list);
	return error;
}

static void expect_driver(const char *plugins, const char *expected)
{
	struct shunt_device_list *list = list_devices(plugins, NULL);
	const struct shunt_device_info *info;
	int found = 0;

	for (int i = 0; (info = shunt_device_list_get(list, i)); i++) {
		if (strcmp(info->name, CONNECTX_DEVICE) != 0)
			continue;
		assert_string_equal(info->plugin, expected);
		assert_string_equal(info->wire, "ibverbs");
		found++;
	}
	assert_int_equal(found, 1);
	shunt_device_list_destroy(list);
}

static void it_drives_a_port_only_when_it_is_named(void **state)
{
	struct shunt_device_list *list;
	const char *plugin = "", *why;

	unsetenv("SHUNT_PLUGINS");
	expect_driver(NULL, "ibverbs");
	expect_driver("shm,ibverbs", "ibverbs");
	expect_driver("mlx5", "mlx5");
	expect_driver("ibverbs,mlx5", "mlx5");
	list = list_devices(NULL, NULL);
	for (int i = 0; strcmp(plugin, "mlx5") != 0; i++)
		assert_ok(shunt_device_list_skipped(list, i, &plugin, &why));
	assert_non_null(strstr(why, "only if SHUNT_PLUGINS names it"));
	shunt_device_list_destroy(list);
}

static void count_queue(struct mlx5dv_obj *object, uint64_t type)
{
	queues_taken_over++;
}

static void send_to_itself(struct shunt_pd *pd, struct shunt_qp_attr *attr)
{
	char buffer[16] = "hello";
	struct shunt_sge from = { buffer, 6, 0 }, to = { buffer + 8, 8, 0 };
	struct shunt_send_wr send = { .sges = &from, .nr_sges = 1 };
	struct shunt_recv_wr recv = { .id = 7, .sges = &to, .nr_sges = 1 };
	struct shunt_qp_address address;
	struct shunt_mr *mr;
	struct shunt_qp *qp;
	struct shunt_wc wc;

	assert_ok(shunt_mr_register(pd, buffer, sizeof(buffer), SHUNT_ACCESS_LOCAL_WRITE, &mr));
	from.lkey = to.lkey = shunt_mr_lkey(mr);
	assert_ok(shunt_qp_create(pd, attr, &qp));
	assert_ok(shunt_qp_get_address(qp, &address) ?: shunt_qp_connect(qp, &address));
	assert_ok(attr->srq ? shunt_post_srq_recv(attr->srq, &recv, NULL) :
			      shunt_post_recv(qp, &recv, NULL));
	assert_ok(shunt_post_send(qp, &send, NULL));
	assert_result(shunt_cq_wait(attr->send_cq, &wc, 1, TEST_TIMEOUT_MS), 1);
	assert_true(!wc.status && wc.id == recv.id && wc.length == from.length);
	assert_string_equal(buffer + 8, "hello");
	assert_ok(shunt_qp_destroy(qp) ?: shunt_mr_deregister(mr));
}

/* Closes the device. Returns whether the plug-in asked for any queue's layout. */
static bool carries_data_directly(struct shunt_device *device)
{
	struct shunt_qp_attr attr = { .size = sizeof(attr) };
	struct shunt_pd *pd;

	queues_taken_over = 0;
	meddling.alter = count_queue;
	assert_ok(shunt_pd_create(device, &pd) ?: shunt_cq_create(device, NULL, &attr.send_cq));
	send_to_itself(pd, &attr);
	assert_ok(shunt_srq_create(pd, NULL, &attr.srq));
	send_to_itself(pd, &attr);
	assert_ok(shunt_srq_destroy(attr.srq) ?: shunt_cq_destroy(attr.send_cq));
	assert_ok(shunt_pd_destroy(pd) ?: shunt_device_close(device));
	return queues_taken_over;
}

static void a_sound_device_is_driven_directly(void **state)
{
	struct shunt_device *device;

	for (int i = 0; i < 2; i++) {
		uint64_t before = connectx()->blueflame_copies_checked;

		meddling.refuses_thread_domains = i;
		assert_ok(open_model(NULL, &device));
		assert_string_equal(shunt_device_query(device)->plugin, "mlx5");
		assert_true(carries_data_directly(device));
		assert_string_equal(warnings, "");
		assert_true(!i || connectx()->blueflame_copies_checked == before);
	}
	assert_int_equal(connectx()->scattered_cqes, 0);
}

/* The model can register GPU memory. */
static void ibverbs_too_keeps_data_out_of_cqes(void **state)
{
	struct shunt_device_list *list = list_devices("ibverbs", NULL);
	uint64_t before = connectx()->scattered_cqes;
	struct shunt_device *device;

	assert_ok(shunt_device_open(list, CONNECTX_DEVICE, NULL, &device));
	shunt_device_list_destroy(list);
	assert_false(carries_data_directly(device));
	assert_int_equal(connectx()->scattered_cqes, before);
}

static struct shunt_device *open_with_notice(const char *why)
{
	struct shunt_device *device;

	assert_ok(open_model(NULL, &device));
	if (!strstr(warnings, CONNECTX_DEVICE " falls back to ibverbs") || !strstr(warnings, why))
		fail_msg("the warnings do not say '%s': %s", why, warnings);
	assert_string_equal(shunt_device_query(device)->plugin, "ibverbs");
	return device;
}

static void expect_fallback(const char *why)
{
	struct shunt_device *device = open_with_notice(why);

	behave(NULL);
	assert_false(carries_data_directly(device));
}

static void a_failed_request_makes_it_fall_back(void **state)
{
	meddling.dropped_access = IBV_ACCESS_REMOTE_READ;
	expect_fallback("a request failed: remote access error");
}

static void data_that_lands_elsewhere_makes_it_fall_back(void **state)
{
	static __aligned(64 * KIB) char elsewhere[128 * KIB];

	meddling.other_memory = elsewhere;
	expect_fallback("delivered the wrong bytes");
}

static void go_silent(struct mlx5dv_obj *object, uint64_t type)
{
	WRITE_ONCE(connectx()->passive, true);
}

static void a_silent_device_makes_it_fall_back(void **state)
{
	meddling.alter = go_silent;
	assert_ok(shunt_device_close(open_with_notice("a request did not complete")));
}

static uint64_t spoiled_type;

static void spoil_layout(struct mlx5dv_obj *object, uint64_t type)
{
	if (type != spoiled_type)
		return;
	if (type == MLX5DV_OBJ_CQ)
		object->cq.out->cqe_size = 256;
	else if (type == MLX5DV_OBJ_SRQ)
		object->srq.out->tail--;
	else
		object->qp.out->sq.stride = 128;
}

static void an_unknown_layout_makes_it_fall_back(void **state)
{
	static const uint64_t types[] = { MLX5DV_OBJ_CQ, MLX5DV_OBJ_SRQ, MLX5DV_OBJ_QP };
	static const char *const texts[] = { "laid out a CQ", "laid out an SRQ", "laid out a QP" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		spoiled_type = types[i];
		meddling.alter = spoil_layout;
		expect_fallback(texts[i]);
	}
	setenv("MLX5_QP_SIGNATURE", "1", 1);
	expect_fallback("MLX5_QP_SIGNATURE is set");
}

static void expect_path_over(const char *plugin)
{
	const struct shunt_context_attr attr = { .size = sizeof(attr),
						 .plugins = "mlx5",
						 .nics = CONNECTX_DEVICE ",lo" };
	struct shunt_path path = { .size = sizeof(path) };
	struct shunt_worker *workers[2];
	struct shunt_context *context;
	struct shunt_peer *peers[2];
	struct shunt_address address;

	assert_ok(shunt_context_create(&attr, &context));
	for (int i = 0; i < 2; i++)
		assert_ok(shunt_worker_create(context, NULL, &workers[i]));
	for (int i = 0; i < 2; i++) {
		assert_ok(shunt_worker_address(workers[!i], &address));
		assert_ok(shunt_connect(workers[i], &address, sizeof(address), &peers[i]));
	}
	for (int i = 0; shunt_peer_status(peers[0]) == -EINPROGRESS; i = !i)
		shunt_worker_wait(workers[i], 1);
	assert_ok(shunt_path_query(peers[0], "", 1, &path));
	assert_string_equal(path.plugin, plugin);
	shunt_context_destroy(context);
}

static void a_path_names_the_plugin_that_really_runs(void **state)
{
	expect_path_over("mlx5");
	setenv("MLX5_QP_SIGNATURE", "1", 1);
	expect_path_over("ibverbs");
}

static void falling_back_can_be_forbidden(void **state)
{
	struct shunt_device *device;

	meddling.dropped_access = IBV_ACCESS_REMOTE_WRITE;
	assert_result(open_model("fallback=0", &device), -EIO);
	assert_error_names("fallback=0: a request failed: remote access error");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(it_drives_a_port_only_when_it_is_named, behave),
		cmocka_unit_test_setup(a_sound_device_is_driven_directly, behave),
		cmocka_unit_test_setup(ibverbs_too_keeps_data_out_of_cqes, behave),
		cmocka_unit_test_setup(a_failed_request_makes_it_fall_back, behave),
		cmocka_unit_test_setup(data_that_lands_elsewhere_makes_it_fall_back, behave),
		cmocka_unit_test_setup(a_silent_device_makes_it_fall_back, behave),
		cmocka_unit_test_setup(an_unknown_layout_makes_it_fall_back, behave),
		cmocka_unit_test_setup(a_path_names_the_plugin_that_really_runs, behave),
		cmocka_unit_test_setup(falling_back_can_be_forbidden, behave),
	};

	shunt_log_set(SHUNT_LOG_WARN, keep_warning, NULL);
	return run_selected_tests(tests, argc, argv);
}
