// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Topology files: our checks of them, and then hwloc, grouping and each writer on what passes. */
#include <shunt/topo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/rig/target.h"
#include "topo/machine.h"

static int file;
static char path[64];
static FILE *nowhere;

static void parse(const uint8_t *bytes, size_t length)
{
	struct shunt_topo_attr attr = { sizeof(attr), SHUNT_TOPO_OFFLINE, path };
	struct shunt_topo *topo;

	expect(!ftruncate(file, length) && pwrite(file, bytes, length, 0) == (ssize_t)length,
	       "the file cannot be written");
	if (checked(shunt_topo_create(&attr, &topo)))
		return;
	for (enum shunt_topo_format format = 0; format <= SHUNT_TOPO_SVG; format++)
		checked(shunt_topo_write(topo, format, nowhere));
	shunt_topo_destroy(topo);
}

static void prepare(void)
{
	/* Each of its plug-ins would be loaded for each input. This leaves it its own parser. */
	setenv("HWLOC_PLUGINS_PATH", "/dev/null", 0);
	setenv("HWLOC_HIDE_ERRORS", "2", 1);
	file = memfd_create("topology", MFD_CLOEXEC);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	nowhere = fopen("/dev/null", "we");
}

static void save_text(const char *text)
{
	seed_save(text, strlen(text));
}

static void write_seeds(void)
{
	static const char utf16[] = "\xff\xfe<\0a\0/\0>\0";

	machine_regular(1, 1, 1, 1);
	save_text(machine_xml());
	machine_begin(2);
	add_function(add_ethernet(add_host_bridge(0)), 1);
	flatten(add_gpu(add_host_bridge(1)), 3);
	save_text(machine_xml());
	save_text("<!-- --><topology><object type='Machine' cpuset='0x1' name='&#x41;&amp;'>"
		  "<![CDATA[]]><object type='NUMANode' os_index='0' cpuset='0x1' nodeset='0x1'>"
		  "<object type='PU' os_index='0' cpuset='0x1'/></object></object></topology>");
	seed_save(utf16, sizeof(utf16) - 1);
}

const struct target topology_target = {
	.name = "topology",
	.reaches =
		"convert_utf16 read_attribute check_object is_bitmap describe_nic describe_bridge",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.parse = parse,
	.max_length = 8192,
};
