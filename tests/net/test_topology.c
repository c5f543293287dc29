// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Which of four cables a transfer takes, on a made-up machine with two GPUs. */
#include <dlfcn.h>
#include <shunt/channel.h>
#include <shunt/stat.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "net/network.h"
#include "topo/machine.h"

#define NR_CABLES 4
#define LENGTH (2 * TEST_MIB)
#define ROUNDS 4
/* Room for keep-alives and the kernel's own packets, but not for any piece of a transfer. */
#define IDLE_BYTES (2 * TEST_KIB)

/* A bit for each cable. */
#define BESIDE_GPU(gpu) (3u << 2 * (gpu))
#define ALL_CABLES 15u

static const char *const cables[NR_CABLES] = { "rail0", "rail1", "rail2", "rail3" };
static char map[256];

/* Once for all the tests, because each cable takes a second to come up. */
static void lay_cables(void)
{
	network_setup(NULL);
	for (int i = 0; i < NR_CABLES; i++) {
		char prefix[16];

		sprintf(prefix, "10.0.%d.", i);
		lay_cable(cables[i], prefix);
	}
}

/* The file has the double's GPU 0 by its bus id; the map tells which is GPU 1. */
static struct shunt_context_attr lay_out_machines(void)
{
	int length = 0;

	machine_regular(2, 1, 1, 2);
	sprintf(part_of(PART_GPU, 0)->bus_id, "0000:10:00.0");
	sprintf(part_of(PART_GPU, 1)->bus_id, "0000:90:00.0");
	for (int i = 0; i < NR_CABLES; i++)
		length += sprintf(map + length, "%s=%s,", part_of(PART_NIC, i)->bus_id, cables[i]);
	sprintf(map + length, "0000:90:00.0=gpu1");
	count_warnings();
	return *CONTEXT(.plugins = "tcp", .topo_file = machine_file(), .topo_map = map);
}

static void open_pair(struct pair *pair, const struct shunt_context_attr *attr,
		      const char *nic_group)
{
	setenv("SHUNT_NIC_GROUP", nic_group, 1);
	pair_open_apart(pair, attr);
	unsetenv("SHUNT_NIC_GROUP");
	assert_ok(pair_dial(pair));
}

static void transfer(struct pair *pair, const struct buffer *from, const struct buffer *to,
		     int seed)
{
	struct shunt_request *send, *recv;

	buffer_fill(from, 0, LENGTH, seed);
	recv = start_recv(&pair->b, to->at, LENGTH, seed);
	send = start_send(&pair->a, from->at, LENGTH, seed);
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_true(buffer_holds(to, 0, LENGTH, seed));
}

/* The cables of those rails that are in that state. */
static unsigned int cables_of(const struct shunt_rail *rails, uint64_t count,
			      enum shunt_rail_state state)
{
	unsigned int found = 0;

	for (uint64_t i = 0; i < count; i++)
		for (int cable = 0; cable < NR_CABLES; cable++)
			if (rails[i].state == state && strstr(rails[i].device, cables[cable]))
				found |= 1u << cable;
	return found;
}

static unsigned int cables_in(struct end *end, enum shunt_rail_state state)
{
	struct shunt_path path = path_of(end);

	return cables_of(path.rails, path.nr_rails, state);
}

static bool has_settled(struct end *end, unsigned int expected)
{
	return cables_in(end, SHUNT_RAIL_ACTIVE) == expected &&
	       !cables_in(end, SHUNT_RAIL_CONNECTING);
}

/* By the kernel's counters at both ends, from the time that the rails are up. */
static void require_traffic_on(struct pair *pair, enum buffer_kind kind, unsigned int expected)
{
	struct buffer from = buffer_create(NULL, kind, LENGTH),
		      to = buffer_create(NULL, kind, LENGTH);
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS, before[NR_CABLES];

	transfer(pair, &from, &to, 0);
	while (!has_settled(&pair->a, expected) || !has_settled(&pair->b, expected))
		pair_turn(pair, deadline);
	pair_settle(pair);
	for (int i = 0; i < NR_CABLES; i++)
		before[i] = sent_through(west, cables[i]) + sent_through(east, cables[i]);
	for (int round = 1; round <= ROUNDS; round++)
		transfer(pair, &from, &to, round);
	for (int i = 0; i < NR_CABLES; i++) {
		uint64_t bytes =
			sent_through(west, cables[i]) + sent_through(east, cables[i]) - before[i];

		if (expected >> i & 1)
			assert_true(bytes > ROUNDS * LENGTH / 64);
		else
			assert_in_range(bytes, 0, IDLE_BYTES);
	}
	buffer_destroy(&from);
	buffer_destroy(&to);
}

struct seat {
	int rank, socket;
};

static int gather(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	const struct seat *seat = arg;

	memcpy((char *)all + seat->rank * length, own, length);
	require(tell(seat->socket, own, length));
	require(hear(seat->socket, (char *)all + !seat->rank * length, length));
	return 0;
}

static bool has_a_peer_on(unsigned int expected)
{
	struct shunt_stat_peer peer = { .size = sizeof(peer) };
	struct shunt_snapshot *snapshot;
	bool found = false;

	require(!shunt_snapshot_create(getpid(), NULL, &snapshot));
	for (size_t i = 0; !shunt_snapshot_peer(snapshot, i, &peer); i++)
		found |= cables_of(peer.rails, peer.nr_rails, SHUNT_RAIL_ACTIVE) == expected;
	shunt_snapshot_destroy(snapshot);
	return found;
}

/* GPU 0 is current, and no buffer is sent, so only the hub can have asked for GPU 1's NICs. */
static void run_hub(struct seat seat, const struct shunt_context_attr *context_attr)
{
	struct shunt_job_attr job = { sizeof(job), .allgather = gather, .allgather_arg = &seat,
				      .rank = seat.rank, .ranks = 2 };
	struct shunt_hub_attr attr = { sizeof(attr), SHUNT_HUB_GPU, &job, .gpu = 1,
				       .path = SHUNT_CHANNEL_PATH_PROXY };
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_context *context;
	struct shunt_channel *channel;
	struct shunt_hub *hub;

	host_enter(seat.rank ? east : west);
	gpu_select(0);
	require(!shunt_context_create(context_attr, &context));
	require(!shunt_hub_create(context, &attr, TEST_TIMEOUT_MS, &hub));
	require(!shunt_channel_open(hub, !seat.rank, 0, NULL, &channel));
	while (!has_a_peer_on(BESIDE_GPU(1))) {
		require(test_now_ms() < deadline);
		test_sleep_us(5000);
	}
	require(meet(seat.socket));
	require(!shunt_hub_destroy(hub, TEST_TIMEOUT_MS));
	shunt_context_destroy(context);
}

static void run_second_rank(int socket, void *attr)
{
	run_hub((struct seat){ 1, socket }, attr);
}

static void run_both_ranks(int socket, void *attr)
{
	struct child second = child_start(run_second_rank, attr);

	run_hub((struct seat){ 0, second.socket }, attr);
	require(!child_finish(&second));
}

/* It forks, so it must come before this process starts CUDA. */
static void a_hub_uses_the_nics_of_its_gpu(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();

	run_in_child(run_both_ranks, &attr);
	setenv("SHUNT_NIC_GROUP", "AUTO", 1);
	run_in_child(run_both_ranks, &attr);
	unsetenv("SHUNT_NIC_GROUP");
}

/* It must come before any test that selects a GPU. */
static void naming_a_gpu_makes_no_context_on_it(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();
	unsigned int flags;
	struct pair pair;
	int is_active;

	open_pair(&pair, &attr, "gpu:1");
	require_traffic_on(&pair, BUFFER_MALLOC, BESIDE_GPU(1));
	assert_ok(cu.cuDevicePrimaryCtxGetState(1, &flags, &is_active));
	assert_false(is_active);
	pair_close(&pair);
}

static void a_worker_uses_the_nics_of_its_current_gpu(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();

	for (int gpu = 0; gpu < 2; gpu++) {
		struct pair pair;

		gpu_select(gpu);
		open_pair(&pair, &attr, "");
		require_traffic_on(&pair, BUFFER_MALLOC, BESIDE_GPU(gpu));
		require_traffic_on(&pair, BUFFER_CUDA_MALLOC, BESIDE_GPU(gpu));
		pair_close(&pair);
	}
	assert_int_equal(warnings_counted(), 0);
}

static void a_buffer_takes_the_nics_of_its_own_gpu(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();
	struct pair pair;

	open_pair(&pair, &attr, "gpu:0");
	for (int turn = 1; turn <= 3; turn++) {
		gpu_select(turn % 2);
		require_traffic_on(&pair, BUFFER_CUDA_MALLOC, BESIDE_GPU(turn % 2));
	}
	pair_close(&pair);
}

static void a_named_group_holds_for_every_buffer(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();
	struct pair pair;

	gpu_select(0);
	open_pair(&pair, &attr, "1");
	require_traffic_on(&pair, BUFFER_CUDA_MALLOC, BESIDE_GPU(1));
	pair_close(&pair);
	open_pair(&pair, &attr, "all");
	require_traffic_on(&pair, BUFFER_CUDA_MALLOC, ALL_CABLES);
	pair_close(&pair);
}

static void a_worker_falls_back_on_its_cpus(void **state)
{
	static const char *const choices[] = { "cpu", "gpu:2", "gpu:9", "7" };
	struct shunt_context_attr attr = lay_out_machines();
	int group = shunt_topo_nearest(machine_topo(), NULL);

	attr.topo_file = machine_file();
	for (int i = 0; i < 4; i++) {
		struct pair pair;

		count_warnings();
		open_pair(&pair, &attr, choices[i]);
		require_traffic_on(&pair, BUFFER_MALLOC, BESIDE_GPU(!!group));
		assert_int_equal(warnings_counted(), i ? 2 : 0);
		pair_close(&pair);
	}
}

/* It must come last. */
static void a_far_nic_does_not_stand_in_for_one_that_is_down(void **state)
{
	struct shunt_context_attr attr = lay_out_machines();
	struct pair pair;

	host_ip(west, "link set rail2 down");
	host_await_interface(east, "rail2", false);
	open_pair(&pair, &attr, "gpu:1");
	require_traffic_on(&pair, BUFFER_MALLOC, 1u << 3);
	pair_close(&pair);
}

/* rail0 is a PCI NIC, and rail1 lies on a bond that lies on another. */
static void pretend_sysfs(void)
{
	static const char *const folders[] = { "fffe:7b:00.0", "fffe:7c:00.0", "rail0",
					       "port1",	       "bond0",	       "rail1" };

	require(enter_own_mounts() && !mount("none", "/sys/class/net", "tmpfs", 0, NULL));
	require(!chdir("/sys/class/net"));
	for (size_t i = 0; i < sizeof(folders) / sizeof(folders[0]); i++)
		require(!mkdir(folders[i], 0755));
	require(!symlink("../fffe:7b:00.0", "rail0/device") &&
		!symlink("../fffe:7c:00.0", "port1/device"));
	require(!symlink("../port1", "bond0/lower_port1") &&
		!symlink("../bond0", "rail1/lower_bond0"));
}

static void use_two_pci_nics(int socket, void *arg)
{
	const struct shunt_topo *topo;
	struct pair pair;

	pretend_sysfs();
	end_open_on(&pair.a, west, CONTEXT(.plugins = "shm,tcp"));
	end_open_on(&pair.b, west, CONTEXT(.plugins = "shm,tcp"));
	pair_connect(&pair);
	pair_exchange(&pair);
	require(!dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_NOLOAD));

	require(!shunt_context_topo(pair.a.context, &topo));
	require(strstr(topo_text(topo, SHUNT_TOPO_TREE), "NIC fffe:7c:00.0 rail1"));
	pair_close(&pair);
}

/* It must come before anything has loaded hwloc. */
static void peers_on_one_host_need_no_topology(void **state)
{
	run_in_child(use_two_pci_nics, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(peers_on_one_host_need_no_topology),
		cmocka_unit_test(a_hub_uses_the_nics_of_its_gpu),
		cmocka_unit_test(naming_a_gpu_makes_no_context_on_it),
		cmocka_unit_test(a_worker_uses_the_nics_of_its_current_gpu),
		cmocka_unit_test(a_buffer_takes_the_nics_of_its_own_gpu),
		cmocka_unit_test(a_named_group_holds_for_every_buffer),
		cmocka_unit_test(a_worker_falls_back_on_its_cpus),
		cmocka_unit_test(a_far_nic_does_not_stand_in_for_one_that_is_down),
	};

	hosts_begin();
	lay_cables();
	require(driver_load());
	return run_selected_tests(tests, argc, argv);
}
