// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The NCCL file, and shunt_topo. */
#include <unistd.h>

#include "tools/json.h"
#include "tools/program.h"
#include "topo/machine.h"

#define TOPO "bin/shunt_topo"

static const char *nccl_text(void)
{
	return topo_text(machine_topo(), SHUNT_TOPO_NCCL);
}

static void nccl_gets_upstream_ports_gpus_and_leaders(void **state)
{
	struct part *outer;

	machine_begin(2);
	outer = add_switch(add_host_bridge(1));
	for (int i = 0; i < 4; i++)
		add_nic(outer);
	add_ethernet(outer);
	add_gpu(add_switch(outer));
	flatten(add_gpu(add_host_bridge(-1)), 9);
	assert_string_equal(
		nccl_text(),
		"<system version=\"1\">\n"
		"  <cpu numaid=\"0\">\n"
		"    <pci busid=\"0000:00:09.0\"/>\n"
		"  </cpu>\n"
		"  <cpu numaid=\"1\">\n"
		"    <pci busid=\"0000:02:00.0\" class=\"0x060400\">\n"
		"      <pci busid=\"0000:04:00.0\" link_speed=\"32.0 GT/s PCIe\" link_width=\"16\"/>\n"
		"      <pci busid=\"0000:0e:00.0\" class=\"0x060400\">\n"
		"        <pci busid=\"0000:10:00.0\"/>\n"
		"      </pci>\n"
		"    </pci>\n"
		"  </cpu>\n"
		"</system>\n");
}

static void a_link_is_scaled_to_its_group(void **state)
{
	machine_regular(1, 1, 1, 1);
	assert_holds(nccl_text(), "link_speed=\"8.0 GT/s PCIe\" link_width=\"16\"");
	/* Two ports of a card share its link. */
	add_function(part_of(PART_NIC, 0), 1);
	assert_int_equal(shunt_topo_group_get(machine_topo(), 0)->nr_nics, 2);
	assert_holds(nccl_text(), "link_speed=\"8.0 GT/s PCIe\" link_width=\"16\"");

	machine_regular(1, 1, 1, 3);
	assert_holds(nccl_text(), "link_speed=\"32.0 GT/s PCIe\" link_width=\"12\"");
	/* The GPU's own link is the limit, unless it has only trained down. */
	part_of(PART_GPU, 0)->link_gbytes = 31.507692;
	assert_holds(nccl_text(), "link_speed=\"16.0 GT/s PCIe\" link_width=\"16\"");
	part_of(PART_GPU, 0)->link_gbytes = 2;
	assert_holds(nccl_text(), "link_speed=\"32.0 GT/s PCIe\" link_width=\"12\"");
	part_of(PART_NIC, 1)->link_gbytes = 0;
	assert_null(strstr(nccl_text(), "link_"));
}

static void a_machine_too_large_for_nccl_leaves_the_old_file(void **state)
{
	char path[] = "/tmp/shunt-topo-XXXXXX", old[4] = "";
	int fd = mkstemp(path);
	struct program program;

	assert_int_equal(write(fd, "old", 3), 3);
	machine_regular(2, 1, 26, 26);
	program_run(&program, 1, TOPO " -i %s --nccl %s", machine_file(), path);
	assert_says(program.err, "NCCL would need 265 elements");
	assert_int_equal(pread(fd, old, 3, 0), 3);
	assert_string_equal(old, "old");

	machine_regular(1, 1, 1, 1);
	program_run(&program, 0, TOPO " -i %s --nccl %s --json", machine_file(), path);
	assert_int_equal(lseek(fd, 0, SEEK_END), strlen(nccl_text()));
	close(fd);
	unlink(path);
}

static void the_tool_prints_json(void **state)
{
	struct program program;

	machine_regular(1, 1, 2, 3);
	add_ethernet(add_host_bridge(0));
	program_run(&program, 0, TOPO " -i %s --json --without mlx5_2", machine_file());
	assert_string_equal(json_line(program.out.text), "");
	assert_says(program.out,
		    "{\"groups\":[{\"nics\":[\"0000:04:00.0\"],\"gpus\":[\"0000:0a:00.0\"]");
	assert_says(
		program.out,
		"\"unused\":[{\"busid\":\"0000:08:00.0\",\"why\":\"it was left out on request\"");
	assert_says(program.out,
		    "{\"busid\":\"0000:0e:00.0\",\"why\":\"it is Ethernet without RDMA");
}

static void the_tool_prints_a_tree_and_reasons(void **state)
{
	struct program program;

	machine_regular(2, 1, 1, 1);
	program_run(&program, 0, TOPO " -i %s", machine_file());
	assert_says(program.out,
		    "+- socket 0, NUMA node 0\n"
		    "|  `- switch 0000:02:00.0\n"
		    "|     +- NIC 0000:04:00.0 mlx5_0 (InfiniBand, PCIe 128 Gbit/s): group 0\n"
		    "|     `- GPU 0000:06:00.0 NVIDIA 2330: group 0\n");
	assert_says(program.out, "0000:0c:00.0  -- [sw] group 1: they share switch 0000:08:00.0\n");
	program_run(&program, 0, TOPO " -i %s --svg -", machine_file());
	assert_string_equal(program.out.text, topo_text(machine_topo(), SHUNT_TOPO_SVG));
}

static void the_tool_fails_with_a_cause(void **state)
{
	const char *file = (machine_regular(1, 1, 1, 1), machine_file());
	struct program program;

	program_run(&program, 1, TOPO " -i %s --svg /dev/full", file);
	assert_says(program.err, "cannot write /dev/full: No space left");
	program_run(&program, 2, TOPO " -i %s --nccl %s", file, file);
	assert_says(program.err, "would be overwritten");
	program_run(&program, 2, TOPO " --json --svg -");
	assert_says(program.err, "standard output");
	program_run(&program, 1, TOPO " -i /dev/null --json");
	assert_says(program.err, "it is empty");
	assert_int_equal(program.out.length, 0);
	program_run(&program, 0, TOPO " --help");
	assert_says(program.out, "Examples:");
}

static void without_hwloc_the_machine_is_flat(void **state)
{
	struct program program;

	program_run(&program, 0, "SHUNT_NICS=lo LD_LIBRARY_PATH=%s/tests/no-hwloc " TOPO " --json",
		    build_folder());
	assert_says(program.out, "{\"groups\":[{\"nics\":[\"lo\"]");
	assert_says(program.out, "taken to be flat: hwloc 2 is not installed");
	machine_regular(1, 1, 1, 1);
	program_run(&program, 1, "LD_LIBRARY_PATH=%s/tests/no-hwloc " TOPO " -i %s", build_folder(),
		    machine_file());
	assert_says(program.err, "hwloc 2 is not installed");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nccl_gets_upstream_ports_gpus_and_leaders),
		cmocka_unit_test(a_link_is_scaled_to_its_group),
		cmocka_unit_test(a_machine_too_large_for_nccl_leaves_the_old_file),
		cmocka_unit_test(the_tool_prints_json),
		cmocka_unit_test(the_tool_prints_a_tree_and_reasons),
		cmocka_unit_test(the_tool_fails_with_a_cause),
		cmocka_unit_test(without_hwloc_the_machine_is_flat),
	};

	return run_selected_tests(tests, argc, argv);
}
