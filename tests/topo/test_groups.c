// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Grouping on whole, partial and odd machines. */
#include <sched.h>

#include "topo/machine.h"

static cpu_set_t pretended_cpus;

/* Takes libc's place, for the made-up machines have other CPUs than this one. */
SHUNT_API int sched_getaffinity(pid_t pid, size_t cpusetsize, cpu_set_t *cpuset)
{
	memcpy(cpuset, &pretended_cpus,
	       cpusetsize < sizeof(*cpuset) ? cpusetsize : sizeof(*cpuset));
	return 0;
}

/* The group of each part of that kind, in the order in which they were added; '-' for none. */
static const char *groups_of(const struct shunt_topo *topo, enum part_kind kind)
{
	static char text[MAX_PARTS];
	int count = 0;

	for (; kind == PART_GPU ? !!shunt_topo_gpu_get(topo, count) :
				  !!shunt_topo_nic_get(topo, count);
	     count++) {
		const struct part *part = part_of(kind, count);
		int group =
			kind == PART_GPU ? gpu_of(topo, part)->group : nic_of(topo, part)->group;

		text[count] = group < 0 ? '-' : '0' + group;
	}
	text[count] = 0;
	return text;
}

#define assert_groups(topo, nics, gpus)                               \
	({                                                            \
		assert_string_equal(groups_of(topo, PART_NIC), nics); \
		assert_string_equal(groups_of(topo, PART_GPU), gpus); \
	})

static const char *why_nic(const struct shunt_topo *topo, int nth)
{
	return nic_of(topo, part_of(PART_NIC, nth))->why;
}

static void each_of_8_gpus_gets_the_4_nics_beside_it(void **state)
{
	struct shunt_topo *topo;

	machine_regular(2, 4, 1, 4);
	topo = machine_topo();
	assert_groups(topo, "00001111222233334444555566667777", "01234567");
	assert_int_equal(shunt_topo_group_get(topo, 7)->speed_mbps, 4 * 128000);
	assert_string_equal(shunt_topo_group_get(topo, 7)->fabric, "InfiniBand");
	assert_null(shunt_topo_group_get(topo, 8));
	assert_null(shunt_topo_group_get(topo, -1));
	assert_int_equal(gpu_of(topo, part_of(PART_GPU, 4))->numa_node, 1);
	assert_holds(gpu_of(topo, part_of(PART_GPU, 4))->why,
		     part_of(PART_GPU, 4)->parent->parent->bus_id);
}

static void a_subset_of_gpus_keeps_its_nics(void **state)
{
	struct shunt_topo *topo;
	char without[128];

	machine_regular(2, 2, 1, 2);
	topo = machine_topo();
	sprintf(without, "%s, %s,%s", part_of(PART_GPU, 0)->bus_id, part_of(PART_GPU, 2)->bus_id,
		part_of(PART_GPU, 3)->bus_id);
	assert_result(shunt_topo_regroup(topo, without), 5);
	/* The socket that has no GPU left keeps NICs for its CPUs. */
	assert_groups(topo, "--001234", "-0--");
	assert_holds(why_nic(topo, 0), "no GPU claims it");
	assert_result(shunt_topo_nearest(topo, part_of(PART_GPU, 0)->bus_id), -ENOENT);

	assert_result(shunt_topo_regroup(topo, "mlx5_0,mlx5_9"), -ENOENT);
	assert_error_names("'mlx5_9'");
	assert_groups(topo, "--001234", "-0--");
	assert_result(shunt_topo_regroup(topo, NULL), 4);
	assert_groups(topo, "00112233", "0123");
}

static void a_gpu_whose_nics_are_gone_borrows_the_nearest(void **state)
{
	struct shunt_topo *topo;

	machine_regular(2, 2, 1, 2);
	topo = machine_topo();
	assert_result(shunt_topo_regroup(topo, "mlx5_0,mlx5_4,ib5"), 3);
	assert_groups(topo, "-011--22", "0122");
	assert_holds(gpu_of(topo, part_of(PART_GPU, 2))->why, "borrowed");
}

static void a_near_and_a_far_nic_share_no_group(void **state)
{
	struct part *near;

	machine_begin(2);
	add_nic(add_host_bridge(0));
	add_nic(add_host_bridge(1));
	near = add_switch(add_host_bridge(1));
	add_nic(near);
	add_gpu(near);
	assert_groups(machine_topo(), "0-1", "1");
}

static void uneven_shares_go_to_the_first_groups(void **state)
{
	machine_regular(1, 1, 2, 3);
	assert_groups(machine_topo(), "001", "01");
	machine_regular(1, 1, 3, 8);
	assert_groups(machine_topo(), "00011122", "012");
}

static void more_gpus_than_nics_are_spread_evenly(void **state)
{
	machine_regular(2, 1, 5, 2);
	assert_groups(machine_topo(), "0123", "0101023232");
}

static void a_flat_machine_says_so(void **state)
{
	struct part *bus;

	machine_begin(2);
	bus = add_host_bridge(-1);
	for (int i = 0; i < 6; i++)
		flatten(i < 4 ? add_gpu(bus) : add_nic(bus), 8 + i)->link_gbytes = 0;
	assert_groups(machine_topo(), "01", "0101");
	assert_holds(topo_text(machine_topo(), SHUNT_TOPO_TABLE), "shows no locality");
	machine_regular(1, 1, 2, 2);
	assert_null(strstr(topo_text(machine_topo(), SHUNT_TOPO_TABLE), "locality"));
}

static void a_machine_may_lack_gpus_or_nics(void **state)
{
	struct shunt_topo *topo;

	machine_regular(2, 1, 0, 2);
	assert_groups(machine_topo(), "0123", "");
	machine_regular(2, 1, 2, 0);
	topo = machine_topo();
	assert_groups(topo, "", "----");
	assert_holds(shunt_topo_gpu_get(topo, 0)->why, "no NIC");
	assert_result(shunt_topo_nearest(topo, part_of(PART_GPU, 0)->bus_id), -ENODEV);
	assert_result(shunt_topo_nearest(topo, NULL), -ENODEV);
	machine_begin(1);
	assert_groups(machine_topo(), "", "");
}

static void a_port_that_is_down_is_left_out_if_another_is_as_near(void **state)
{
	struct shunt_topo *topo;

	machine_regular(1, 2, 1, 2);
	part_of(PART_NIC, 0)->is_down = true;
	part_of(PART_NIC, 2)->is_down = true;
	part_of(PART_NIC, 3)->is_down = true;
	topo = machine_topo();
	assert_groups(topo, "-011", "01");
	assert_string_equal(why_nic(topo, 0), "its port is down");
	assert_holds(why_nic(topo, 2), "was down");
}

static void a_numa_node_may_have_no_memory(void **state)
{
	machine_regular(2, 1, 1, 2);
	part_of(PART_SOCKET, 1)->has_no_memory = true;
	assert_groups(machine_topo(), "0011", "01");
	assert_int_equal(gpu_of(machine_topo(), part_of(PART_GPU, 1))->numa_node, 1);
}

static void unlike_nics_are_left_out_with_a_reason(void **state)
{
	struct part *beside, *roce, *slow, *virtual;
	struct shunt_topo *topo;

	machine_regular(1, 1, 2, 4);
	beside = part_of(PART_GPU, 0)->parent->parent;
	add_ethernet(beside);
	roce = add_nic(beside);
	roce->is_infiniband = false;
	slow = add_nic(beside);
	slow->type = "0207 [15b3:1003]";
	slow->link_gbytes = 3.938462;
	virtual = add_function(part_of(PART_NIC, 0), 9);
	virtual->type = "0207 [15b3:101e]";
	/* Of the same model, so only trained down for now. */
	part_of(PART_NIC, 3)->link_gbytes = 2;
	topo = machine_topo();
	assert_groups(topo, "0011----", "01");
	assert_holds(why_nic(topo, 4), "Ethernet without RDMA");
	assert_holds(why_nic(topo, 5), "it is RoCE");
	assert_holds(why_nic(topo, 6), "it is slow");
	assert_holds(why_nic(topo, 7), "virtual function");
}

static void efa_and_slingshot_are_grouped_but_not_driven(void **state)
{
	static const char *const kinds[][2] = {
		{ "0200 [1d0f:efa2]", "EFA NICs are grouped, but no plug-in" },
		{ "0200 [17db:0501]", "Slingshot NICs are grouped, but no plug-in" }
	};

	for (int i = 0; i < 2; i++) {
		struct part *beside;

		machine_regular(1, 1, 1, 1);
		beside = part_of(PART_GPU, 0)->parent->parent;
		add_ethernet(beside)->type = kinds[i][0];
		add_ethernet(beside)->type = kinds[i][0];
		part_of(PART_NIC, 0)->link_gbytes = 3.938462;
		assert_groups(machine_topo(), "-00", "0");
		assert_holds(topo_text(machine_topo(), SHUNT_TOPO_TABLE), kinds[i][1]);
	}
}

static void gpus_are_told_from_consoles_and_integrated_graphics(void **state)
{
	static const struct {
		const char *type, *bridge;
		int slot;
		bool is_gpu;
	} cases[] = {
		{ "0300 [10de:2684]", .is_gpu = true },
		{ "0380 [1002:7408]", .is_gpu = true },
		{ "1200 [1002:74a1]", .is_gpu = true },
		{ "0380 [8086:0bd6]", .is_gpu = true },
		{ "0380 [8086:0bd6]", .slot = 7, .is_gpu = true },
		{ .type = "0300 [1a03:2000]" },
		{ .type = "0300 [1002:515e]" },
		{ .type = "0680 [10de:22a3]" },
		{ "0300 [1002:164e]", .bridge = "0000:00:08.1" },
		{ "0300 [8086:4680]", .slot = 2 },
		{ "1200 [8086:7d1d]", .slot = 11 },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct part *device;

		machine_begin(1);
		device = add_gpu(add_host_bridge(0));
		device->type = cases[i].type;
		if (cases[i].bridge)
			sprintf(device->parent->bus_id, "%s", cases[i].bridge);
		if (cases[i].slot)
			flatten(device, cases[i].slot);
		assert_int_equal(!!shunt_topo_gpu_get(machine_topo(), 0), cases[i].is_gpu);
	}
}

static int group_for_cpus(const struct shunt_topo *topo, int first, int count)
{
	CPU_ZERO(&pretended_cpus);
	while (count--)
		CPU_SET(first + count, &pretended_cpus);
	return shunt_topo_nearest(topo, NULL);
}

static void cpus_take_turns_at_the_groups_nearest_them(void **state)
{
	struct shunt_topo *topo;

	machine_regular(2, 2, 1, 2);
	topo = machine_topo();
	for (int rank = 0; rank < 4; rank++)
		assert_result(group_for_cpus(topo, 2 * rank, 2), rank);
	for (int cpu = 0; cpu < 2 * CPUS_PER_SOCKET; cpu++)
		assert_result(group_for_cpus(topo, cpu, 1), cpu / CPUS_PER_SOCKET * 2 + cpu % 2);
	assert_result(group_for_cpus(topo, 0, 2 * CPUS_PER_SOCKET), 0);
	/* CPUs that the machine lacks are near nothing in particular. */
	assert_in_range(group_for_cpus(topo, 900, 4), 0, 3);
	assert_result(shunt_topo_regroup(topo, "ib0,ib1,ib2,ib3"), 2);
	assert_result(group_for_cpus(topo, 1, 1), 1);
}

static void a_bus_id_may_be_spelt_as_cuda_does(void **state)
{
	struct shunt_topo *topo;

	machine_regular(1, 2, 1, 1);
	sprintf(part_of(PART_GPU, 1)->bus_id, "0000:ab:00.0");
	topo = machine_topo();
	assert_result(shunt_topo_nearest(topo, "00000000:AB:00.0"), 1);
	assert_result(shunt_topo_nearest(topo, "ab:00.0"), 1);
	assert_result(shunt_topo_nearest(topo, "0001:ab:00.0"), -ENOENT);
	assert_result(shunt_topo_nearest(topo, ""), -ENOENT);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_of_8_gpus_gets_the_4_nics_beside_it),
		cmocka_unit_test(a_subset_of_gpus_keeps_its_nics),
		cmocka_unit_test(a_gpu_whose_nics_are_gone_borrows_the_nearest),
		cmocka_unit_test(a_near_and_a_far_nic_share_no_group),
		cmocka_unit_test(uneven_shares_go_to_the_first_groups),
		cmocka_unit_test(more_gpus_than_nics_are_spread_evenly),
		cmocka_unit_test(a_flat_machine_says_so),
		cmocka_unit_test(a_machine_may_lack_gpus_or_nics),
		cmocka_unit_test(a_port_that_is_down_is_left_out_if_another_is_as_near),
		cmocka_unit_test(a_numa_node_may_have_no_memory),
		cmocka_unit_test(unlike_nics_are_left_out_with_a_reason),
		cmocka_unit_test(efa_and_slingshot_are_grouped_but_not_driven),
		cmocka_unit_test(gpus_are_told_from_consoles_and_integrated_graphics),
		cmocka_unit_test(cpus_take_turns_at_the_groups_nearest_them),
		cmocka_unit_test(a_bus_id_may_be_spelt_as_cuda_does),
	};

	return run_selected_tests(tests, argc, argv);
}
