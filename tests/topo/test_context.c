// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Topology in a context: when it is read, and that it never stands in the way. */
#include <dlfcn.h>
#include <shunt/shunt.h>

#include "topo/machine.h"

static char warning[1024];

static void keep_warning(void *arg, enum shunt_log_level level, const char *message)
{
	snprintf(warning, sizeof(warning), "%s", message);
}

static struct shunt_context *open_context(const char *file, const char *map)
{
	struct shunt_context_attr attr = { sizeof(attr), .plugins = "shm,tcp", .nics = "lo",
					   .topo_file = file, .topo_map = map };
	struct shunt_context *context;

	warning[0] = 0;
	assert_ok(shunt_context_create(&attr, &context));
	return context;
}

static const struct shunt_topo *topo_of(struct shunt_context *context)
{
	const struct shunt_topo *topo;

	assert_ok(shunt_context_topo(context, &topo));
	return topo;
}

static bool is_hwloc_loaded(void)
{
	return dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_NOLOAD);
}

/* It must come first. */
static void hwloc_is_loaded_only_on_demand(void **state)
{
	struct shunt_context *context = open_context(NULL, NULL);
	const struct shunt_topo_group *group;
	struct shunt_address address;
	struct shunt_worker *worker;
	struct shunt_peer *peer;

	assert_ok(shunt_worker_create(context, NULL, &worker));
	assert_ok(shunt_worker_address(worker, &address));
	assert_ok(shunt_connect(worker, &address, sizeof(address), &peer));
	assert_false(is_hwloc_loaded());

	group = shunt_topo_group_get(topo_of(context), 0);
	assert_true(is_hwloc_loaded());
	assert_present(group);
	assert_string_equal(group->devices, "tcp-lo");
	assert_string_equal(group->fabric, "loopback");
	assert_string_equal(group->pci_path, "");
	assert_null(shunt_topo_group_get(topo_of(context), 1));
	assert_result(shunt_topo_nearest(topo_of(context), NULL), 0);
	shunt_context_destroy(context);
}

static void only_nics_with_a_device_are_grouped(void **state)
{
	struct shunt_context *context;
	const struct shunt_topo *topo;
	char map[64];

	machine_regular(2, 1, 1, 2);
	sprintf(map, "%s = lo, %s=eth77", part_of(PART_NIC, 3)->bus_id,
		part_of(PART_NIC, 2)->bus_id);
	context = open_context(machine_file(), map);
	topo = topo_of(context);
	assert_string_equal(warning, "");
	assert_string_equal(nic_of(topo, part_of(PART_NIC, 3))->device, "tcp-lo");
	assert_int_equal(nic_of(topo, part_of(PART_NIC, 3))->group, 0);
	assert_int_equal(shunt_topo_group_get(topo, 0)->nr_nics, 1);
	assert_int_equal(shunt_topo_group_get(topo, 0)->nr_gpus, 2);
	assert_holds(nic_of(topo, part_of(PART_NIC, 0))->why, "SHUNT_NICS");
	shunt_context_destroy(context);

	/* With no map, by the names in the file. */
	sprintf(part_of(PART_NIC, 1)->interface, "lo");
	context = open_context(machine_file(), NULL);
	assert_int_equal(nic_of(topo_of(context), part_of(PART_NIC, 1))->group, 0);
	shunt_context_destroy(context);
}

static void a_bad_file_or_map_costs_only_a_warning(void **state)
{
	const char *file = (machine_regular(1, 1, 1, 2), machine_file());
	const char *const cases[][3] = {
		{ "/dev/null", NULL, "it is empty" },
		{ file, "eth0", "SHUNT_TOPO_MAP has 'eth0'" },
		{ file, "0000:77:00.0=lo", "0000:77:00.0, which is no NIC or GPU" },
		{ file, "0000:04:00.0=lo,0000:06:00.0=lo", "names lo twice" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct shunt_context *context = open_context(cases[i][0], cases[i][1]);

		assert_holds(warning, cases[i][2]);
		assert_string_equal(shunt_topo_group_get(topo_of(context), 0)->devices, "tcp-lo");
		shunt_context_destroy(context);
	}
}

static void a_worker_takes_only_known_preferences(void **state)
{
	static const char *const good[] = { "auto", "cpu", "ALL", "0", "7", "gpu:3" };
	static const char *const bad[] = { "gpu", "gpu:", "-1", "1x", "99999999999", "mlx5_0" };
	struct shunt_context *context = open_context(NULL, NULL);
	struct shunt_worker_attr attr = { .size = sizeof(attr) };
	struct shunt_worker *worker;

	for (size_t i = 0; i < sizeof(good) / sizeof(good[0]); i++) {
		attr.nic_group = good[i];
		assert_ok(shunt_worker_create(context, &attr, &worker));
		attr.nic_group = bad[i];
		assert_result(shunt_worker_create(context, &attr, &worker), -EINVAL);
		assert_error_names(bad[i]);
	}
	shunt_context_destroy(context);

	setenv("SHUNT_NIC_GROUP", "near", 1);
	context = open_context(NULL, NULL);
	unsetenv("SHUNT_NIC_GROUP");
	assert_result(shunt_worker_create(context, NULL, &worker), -EINVAL);
	assert_error_names("SHUNT_NIC_GROUP, or nic_group, is 'near'");
	attr.nic_group = "cpu";
	assert_ok(shunt_worker_create(context, &attr, &worker));
	shunt_context_destroy(context);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hwloc_is_loaded_only_on_demand),
		cmocka_unit_test(only_nics_with_a_device_are_grouped),
		cmocka_unit_test(a_bad_file_or_map_costs_only_a_warning),
		cmocka_unit_test(a_worker_takes_only_known_preferences),
	};

	shunt_log_set(SHUNT_LOG_WARN, keep_warning, NULL);
	return run_selected_tests(tests, argc, argv);
}
