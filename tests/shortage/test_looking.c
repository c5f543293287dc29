// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages while a topology is read and written, a trace is kept, or a snapshot is taken. */
#include <limits.h>
#include <shunt/stat.h>
#include <shunt/trace.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shortage/end.h"
#include "topo/machine.h"

#define TEXT_BYTES (256 * TEST_KIB)
#define NR_FORMATS (SHUNT_TOPO_SVG + 1)

static const char *xml_file;
/* What the first run, in which nothing fails, has written in each format. */
static char (*expected_texts)[TEXT_BYTES];

static void destroy_topo(void *topo)
{
	shunt_topo_destroy(topo);
}

static int write_topo(const struct shunt_topo *topo, enum shunt_topo_format format)
{
	static char text[TEXT_BYTES];
	FILE *file = fmemopen(text, sizeof(text), "w");
	int error = shunt_topo_write(topo, format, file);

	require(!fclose(file));
	if (!error && !expected_texts[format][0])
		memcpy(expected_texts[format], text, strlen(text));
	require(error || !strcmp(text, expected_texts[format]));
	return error;
}

static void topology_of_a_file(void)
{
	struct shunt_topo_attr attr = { sizeof(attr), SHUNT_TOPO_OFFLINE, .file = xml_file };
	struct shunt_topo *topo;

	shortage_begins();
	twice(shunt_topo_create(&attr, &topo));
	defer(destroy_topo, topo);
	require(twice(shunt_topo_regroup(topo, "mlx5_0,mlx5_4,ib5")) == 3);
	require(twice(shunt_topo_nearest(topo, part_of(PART_GPU, 2)->bus_id)) == 2);
	for (int format = 0; format < NR_FORMATS; format++)
		twice(write_topo(topo, format));
}

static void topology_of_a_context(void)
{
	const struct shunt_topo *topo;

	end_open_context();
	shortage_begins();
	twice(shunt_context_topo(end.context, &topo));
	require(!strcmp(shunt_topo_group_get(topo, 0)->devices, "tcp-lo"));
	require(!twice(shunt_topo_nearest(topo, NULL)));
}

static void close_trace(void *path)
{
	shunt_trace_close();
	unlink(path);
}

static void tracing(void)
{
	struct shunt_trace_attr attr = { sizeof(attr), SHUNT_TRACE_LIBRARY, 256 * TEST_KIB };
	static char path[PATH_MAX], text[TEXT_BYTES];
	FILE *file;

	snprintf(path, sizeof(path), "%s/shunt-trace-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	require(!close(mkstemp(path)));
	defer(close_trace, path);
	end_join();
	twice(shunt_trace_open(path, &attr));
	shunt_trace_event(1, 987654321);
	trade_patterns(LONG_BYTES, false);
	end_meet();
	once(shunt_trace_close());
	require((file = fopen(path, "r")));
	text[fread(text, 1, sizeof(text) - 1, file)] = 0;
	require(!fclose(file) && strstr(text, "987654321"));
}

static void destroy_snapshot(void *snapshot)
{
	shunt_snapshot_destroy(snapshot);
}

static void snapshot(void)
{
	struct shunt_stat_operation operation = { .size = sizeof(operation) };
	struct shunt_stat_traffic traffic = { .size = sizeof(traffic) };
	struct shunt_snapshot *taken;

	end_open(0);
	end_dial();
	trade_patterns(SHORT_BYTES, false);
	start_recv(NULL, 0, 77);
	end_meet();
	shortage_begins();
	twice(shunt_snapshot_create(getpid(), NULL, &taken));
	defer(destroy_snapshot, taken);
	require(!shunt_snapshot_operation(taken, 0, &operation) && operation.tag == 77);
	require(!shunt_snapshot_traffic(taken, 1, &traffic) && traffic.bytes == SHORT_BYTES);
	meet_other_rank(NULL);
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		PAIR_ON("shm", connecting, EFFORT_ELSEWHERE),
#ifndef WITHOUT_HWLOC
		ALONE_ON("tcp", topology_of_a_file, EFFORT_USUAL),
#endif
		ALONE_ON("tcp", topology_of_a_context, EFFORT_USUAL),
		PAIR_ON("shm", tracing, EFFORT_USUAL),
		PAIR_ON("shm", snapshot, EFFORT_USUAL),
	};

	expected_texts = mmap(NULL, NR_FORMATS * TEXT_BYTES, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	require(expected_texts != MAP_FAILED);
	machine_regular(2, 2, 1, 2);
	xml_file = machine_file();
	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
