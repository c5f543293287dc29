// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The NCCL plug-in between containers, and between hosts that have several groups of NICs. */
#include <stdio.h>
#include <unistd.h>

#include "nccl/harness.h"
#include "net/network.h"
#include "topo/machine.h"

#define NR_CABLES 4

static char folder[] = "/tmp/shunt-folder-XXXXXX";
static int device;

static void send_from_west(int socket, void *arg)
{
	void *session = (host_enter(west), plugin_start());
	struct memory from = memory_create(sender_open(session, device, socket), SLICE_BYTES);

	pattern_fill(from.bytes, SLICE_BYTES, 1);
	require(!await_request(try_send(&from, 0, SLICE_BYTES), NULL));
	require(!calls->close_sender(from.connection));
	plugin_stop(session);
}

static void receive_in_east(void)
{
	struct child sender = child_start(send_from_west, NULL);
	void *session = (host_enter(east), plugin_start());
	struct memory to =
		memory_create(receiver_open(session, device, sender.socket), SLICE_BYTES);

	require(!await_request(try_receive(&to, 0, SLICE_BYTES), NULL));
	require(pattern_matches(to.bytes, SLICE_BYTES, 1) && !child_finish(&sender));
	require(!calls->close_receiver(to.connection));
	plugin_stop(session);
}

static void containers_share_memory_if_they_share_a_folder(void)
{
	receive_in_east();
	require(was_logged(NCCL_LEVEL_INFO, "over tcp") &&
		!was_logged(NCCL_LEVEL_INFO, "over shm"));
	require(!setenv("SHUNT_SOCKET_DIR", folder, 1));
	receive_in_east();
	require(was_logged(NCCL_LEVEL_INFO, "over shm"));
}

static uint64_t bytes_received(int cable)
{
	FILE *table = fopen("/proc/thread-self/net/dev", "re");
	char line[512], label[16], *found = NULL;

	require(table);
	sprintf(label, "cable%d:", cable);
	while (!found && fgets(line, sizeof(line), table))
		found = strstr(line, label);
	fclose(table);
	require(found);
	return strtoull(found + strlen(label), NULL, 10);
}

static uint64_t bytes_of_group(int group)
{
	return bytes_received(2 * group) + bytes_received(2 * group + 1);
}

static void each_group_is_a_device_that_uses_its_own_nics(void)
{
	static const char *const names[] = { "tcp-cable0,tcp-cable1", "tcp-cable2,tcp-cable3" };
	struct nccl_properties_v10 properties[2];
	void *session;

	machine_regular(2, 1, 1, 2);
	for (int i = 0; i < NR_CABLES; i++) {
		sprintf(part_of(PART_NIC, i)->interface, "cable%d", i);
		part_of(PART_NIC, i)->link_gbytes = 8;
	}
	require(!setenv("SHUNT_TOPO_FILE", machine_file(), 1));
	host_enter(east);
	session = plugin_start();
	require(plugin_devices() == 2);
	for (int i = 0; i < 2; i++) {
		require(!plugin_describe(i, &properties[i]) && properties[i].parts[0] == i);
		require(!strcmp(properties[i].name, names[i]));
		require(properties[i].speed_mbps == 2 * 64000);
	}
	require(properties[0].chip != properties[1].chip);
	plugin_stop(session);
	for (device = 0; device < 2; device++) {
		uint64_t own = bytes_of_group(device), other = bytes_of_group(!device);

		receive_in_east();
		require(bytes_of_group(device) - own > SLICE_BYTES);
		require(bytes_of_group(!device) - other < SLICE_BYTES / 16);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nccl_test(containers_share_memory_if_they_share_a_folder),
		nccl_test(each_group_is_a_device_that_uses_its_own_nics),
	};
	int failures;

	hosts_begin();
	require(mkdtemp(folder) && !network_setup(NULL));
	for (int i = 0; i < NR_CABLES; i++) {
		char name[16], prefix[16];

		sprintf(name, "cable%d", i);
		sprintf(prefix, "10.0.%d.", i);
		lay_cable(name, prefix);
	}
	failures = run_selected_tests(tests, argc, argv);
	rmdir(folder);
	return failures;
}
