// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* On a model of a NIC: GPU memory, pinning, and failover. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>

#include "gpu/driver.h"
#include "nccl/harness.h"
#include "topo/machine.h"
#include "transport/pins.h"

static struct fakenic_controls *choose_gpudirect(void)
{
	struct fakenic_controls *nic = fakenic_choose();

	require(!setenv("SHUNT_PLUGINS", "shm,fakenic,tcp", 1));
	require(driver_load() && gpu_select(1));
	return nic;
}

static void carry_between(struct link *link, enum buffer_kind from_kind, enum buffer_kind to_kind,
			  size_t length)
{
	struct buffer buffers[] = { buffer_create(NULL, from_kind, SLICE_BYTES),
				    buffer_create(NULL, to_kind, SLICE_BYTES) };
	struct memory ends[] = { { link->sender, buffers[0].at, NULL },
				 { link->receiver, buffers[1].at, NULL } };
	void *send, *flush = &flush;
	int received;

	for (int i = 0; i < 2; i++)
		require(!calls->register_memory(ends[i].connection, ends[i].bytes, SLICE_BYTES,
						kind_on_gpu(buffers[i].kind) ? NCCL_MEMORY_GPU :
									       NCCL_MEMORY_HOST,
						&ends[i].region));
	buffer_fill(&buffers[0], 0, SLICE_BYTES, length);
	/* While NCCL's kernel runs, no stream can be counted on. */
	controls->pause(true);
	send = try_send(&ends[0], 0, length);
	require(!await_request(try_receive(&ends[1], 0, SLICE_BYTES), &received));
	require(!await_request(send, NULL) && (size_t)received == length);
	require(!calls->flush(link->receiver, 1, (void **)&ends[1].bytes, &received,
			      &ends[1].region, &flush));
	require(!flush || !await_request(flush, NULL));
	controls->pause(false);
	require(!length || buffer_holds(&buffers[1], 0, length, length));
	for (int i = 0; i < 2; i++) {
		require(!calls->deregister_memory(ends[i].connection, ends[i].region));
		buffer_destroy(&buffers[i]);
	}
}

static void a_gpudirect_nic_moves_gpu_memory_with_no_copy_by_cuda(void)
{
	static const size_t lengths[] = { 0, 16, 4096, SLICE_BYTES };
	struct fakenic_controls *nic = choose_gpudirect();
	void *session = plugin_start();
	struct link link = link_open(session, 0);

	require(memory_kinds() == (NCCL_MEMORY_HOST | NCCL_MEMORY_GPU));
	for (int i = 0; i < 4; i++) {
		carry_between(&link, BUFFER_PINNED, BUFFER_VMM, lengths[i]);
		carry_between(&link, BUFFER_CUDA_MALLOC, BUFFER_CUDA_MALLOC, lengths[i]);
		carry_between(&link, BUFFER_VMM, BUFFER_PINNED, lengths[i]);
	}
	link_close(&link);
	plugin_stop(session);
	require(!nic->gpu_bytes && !warnings_logged());
}

static void gpu_memory_is_not_offered_unless_it_can_be_registered(void)
{
	struct fakenic_controls *nic = choose_gpudirect();

	for (int round = 0; round < 2; round++) {
		void *session;

		nic->gpu_window = round ? 0 : 1;
		require(!setenv("SHUNT_GPU", round ? "off" : "on", 1));
		session = plugin_start();
		require(memory_kinds() == NCCL_MEMORY_HOST);
		require(round ? was_logged(NCCL_LEVEL_INFO, "SHUNT_GPU=off") :
				was_logged(NCCL_LEVEL_WARN, "window is full"));
		require(warnings_logged() == 1);
		carry_and_stop(session);
	}
	require(was_logged(NCCL_LEVEL_INFO, "over shm"));
}

static void host_memory_over_the_limit_is_copied_with_a_warning(void)
{
	struct link link;
	void *session;

	fakenic_choose();
	limit_pinning(4 * SLICE_BYTES);
	require(!setenv("SHUNT_GPU", "off", 1));
	session = plugin_start();
	link = link_open(session, 0);
	link_carry(&link, 5 * SLICE_BYTES);
	require(was_logged(NCCL_LEVEL_WARN, "RLIMIT_MEMLOCK"));
	link_close(&link);
	plugin_stop(session);
}

/* The first NIC fails between two messages, so the second is offered before anyone knows. */
static void carry_across_a_cut(struct fakenic_controls *nic, int nr_devices)
{
	void *session = plugin_start();
	struct link link = link_open(session, 0);
	uint64_t before;

	require(plugin_devices() == nr_devices);
	/* Once the nearest rail is up, another device's NIC carries nothing. */
	do {
		before = nic->moved_bytes[1];
		carry_between(&link, BUFFER_VMM, BUFFER_VMM, SLICE_BYTES);
		keep_trying();
	} while (nr_devices > 1 && nic->moved_bytes[1] - before > SLICE_BYTES / 16);
	before = nic->moved_bytes[1];
	nic->is_out_of_retries = true;
	nic->cut = 1u << 0;
	carry_between(&link, BUFFER_VMM, BUFFER_VMM, SLICE_BYTES);
	require(nic->moved_bytes[1] - before >= SLICE_BYTES);
	carry_between(&link, BUFFER_PINNED, BUFFER_VMM, 16);
	link_carry(&link, SLICE_BYTES);
	link_close(&link);
	plugin_stop(session);
	require(!nic->gpu_bytes && !warnings_logged());
}

static void a_device_outlives_one_of_its_nics(void)
{
	require(!setenv("FAKENIC_DEVICES", "2", 1));
	carry_across_a_cut(choose_gpudirect(), 1);
}

static struct fakenic_controls *choose_two_groups(void)
{
	struct fakenic_controls *nic = choose_gpudirect();
	char map[64];

	machine_regular(2, 1, 1, 1);
	sprintf(map, "%s=fakenic0,%s=fakenic1", part_of(PART_NIC, 0)->bus_id,
		part_of(PART_NIC, 1)->bus_id);
	require(!setenv("SHUNT_TOPO_FILE", machine_file(), 1) && !setenv("SHUNT_TOPO_MAP", map, 1));
	require(!setenv("FAKENIC_DEVICES", "2", 1));
	require(!setenv("SHUNT_NICS", "lo,fakenic0,fakenic1", 1));
	nic->lacks_interface = true;
	return nic;
}

static void another_device_stands_in_for_a_lone_nic(void)
{
	carry_across_a_cut(choose_two_groups(), 2);
}

/* The first NIC poses as one of this machine's PCI devices, if it has any. */
static void a_device_has_the_pci_path_of_its_nic(void)
{
	struct fakenic_controls *nic = choose_two_groups();
	struct nccl_properties_v10 first, second;
	char expected[PATH_MAX] = "";
	glob_t found;
	void *session;

	if (!glob("/sys/bus/pci/devices/*", 0, NULL, &found)) {
		require(realpath(found.gl_pathv[0], expected));
		snprintf(nic->bus_id, sizeof(nic->bus_id), "%s", strrchr(expected, '/') + 1);
		globfree(&found);
	}
	session = plugin_start();
	require(!plugin_describe(0, &first) && !plugin_describe(1, &second));
	require(!strcmp(first.name, "fakenic0") && !strcmp(first.pci_path ?: "", expected));
	require(!second.pci_path);
	plugin_stop(session);
}

/* The transport takes any registration that covers a buffer, so the send may hold either. */
static void a_buffer_is_deregistered_while_one_that_overlaps_it_is_sent(void)
{
	struct fakenic_controls *nic = choose_gpudirect();
	void *session = plugin_start(), *inner, *send;
	struct link link = link_open(session, 0), other = link_open(session, 0);
	struct memory from = memory_create(link.sender, 2 * SLICE_BYTES);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);
	uint64_t pinned = nic->pinned_bytes;

	require(!calls->register_memory(other.sender, from.bytes + SLICE_BYTES, SLICE_BYTES,
					NCCL_MEMORY_HOST, &inner));
	pattern_fill(from.bytes + SLICE_BYTES, SLICE_BYTES, 1);
	send = try_send(&from, SLICE_BYTES, SLICE_BYTES);
	require(!calls->deregister_memory(other.sender, inner));
	require(!await_request(try_receive(&to, 0, SLICE_BYTES), NULL));
	require(!await_request(send, NULL) && pattern_matches(to.bytes, SLICE_BYTES, 1));
	/* Neither pin may outlive the memory. */
	memory_destroy(&from, 2 * SLICE_BYTES);
	require(nic->pinned_bytes <= pinned - 2 * SLICE_BYTES);
	link_close(&link);
	link_close(&other);
	plugin_stop(session);
	require(!warnings_logged());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nccl_test(a_gpudirect_nic_moves_gpu_memory_with_no_copy_by_cuda),
		nccl_test(gpu_memory_is_not_offered_unless_it_can_be_registered),
		nccl_test(host_memory_over_the_limit_is_copied_with_a_warning),
		nccl_test(a_device_outlives_one_of_its_nics),
		nccl_test(another_device_stands_in_for_a_lone_nic),
		nccl_test(a_device_has_the_pci_path_of_its_nic),
		nccl_test(a_buffer_is_deregistered_while_one_that_overlaps_it_is_sent),
	};

	return run_selected_tests(tests, argc, argv);
}
