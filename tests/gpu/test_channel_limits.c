// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Channels at their limits, with bad input and with drivers, and as others see them. */
#include <dirent.h>
#include <malloc.h>
#include <sched.h>
#include <shunt/stat.h>
#include <shunt/trace.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/team.h"
#include "util/compiler.h"

#define FEW_TRANSFERS 100
#define WAIT_MS (TEST_TIMEOUT_MS / 4)

/* All receives are started, and then all sends, before anything is waited for. */
static void keep_order(struct team *team)
{
	size_t count = team_count(team, 200, 500, 10000);
	struct shunt_transfer **all = calloc(2 * count, sizeof(struct shunt_transfer *));
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8 * count);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8 * count);
	struct shunt_channel *to = team_channel(team, team->next, 1, 0);
	struct shunt_channel *from = team_channel(team, team->previous, 1, 0);

	require(all);
	buffer_fill(&out, 0, out.length, team->rank);
	for (size_t i = 0; i < count; i++)
		must(shunt_enqueue_recv(&team->queue, from, in.at + 8 * i, 8, &all[i]));
	for (size_t i = 0; i < count; i++)
		must(shunt_enqueue_send(&team->queue, to, out.at + 8 * i, 8, &all[count + i]));
	must(shunt_enqueue_wait(&team->queue, all, 2 * count));
	for (size_t i = 0; i < 2 * count; i++)
		shunt_transfer_destroy(all[i]);
	team_sync(team);
	require(buffer_holds(&in, 0, in.length, team->previous));
	buffer_destroy(&out);
	buffer_destroy(&in);
	free(all);
}

/* The channel and its staging memory are first used inside the capture. */
static void replay(struct team *team)
{
	size_t count = team_count(team, 50, 300, 10000);
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8);
	struct buffer all = buffer_create(NULL, BUFFER_CUDA_MALLOC, 16 * count);
	struct buffer big = buffer_create(NULL, BUFFER_CUDA_MALLOC, 10 * MIB);
	struct ring ring, unused;
	void *graph;

	buffer_fill(&all, 0, 8 * count, team->rank);
	require(!cu.cuStreamBeginCapture(team->stream, CUDA_CAPTURE_GLOBAL));
	ring = ring_create(team, 2, out.at, in.at, 8, NULL);
	unused = ring_create(team, 3, big.at, big.at, big.length, NULL);
	must(shunt_transfer_for_kernel(unused.transfers[0], &(struct shunt_kernel_transfer){}));
	must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
	ring_free(&ring);
	ring_free(&unused);
	graph = team_end_capture(team);
	for (size_t i = 0; i < count; i++) {
		uintptr_t at = (uintptr_t)all.at + 8 * i;

		require(!cu.cuMemcpyAsync((uintptr_t)out.at, at, 8, team->stream));
		require(!cu.cuGraphLaunch(graph, team->stream));
		require(!cu.cuMemcpyAsync(at + 8 * count, (uintptr_t)in.at, 8, team->stream));
	}
	require(!cu.cuGraphExecDestroy(graph));
	team_sync(team);
	require(buffer_holds(&all, 8 * count, 8 * count, team->previous));
	buffer_destroy(&out);
	buffer_destroy(&in);
	buffer_destroy(&all);
	buffer_destroy(&big);
}

/* Later tags have smaller slots, and the last none. */
static void use_up_tags(struct team *team)
{
	const size_t most = SHUNT_DEV_SLOT_BYTES + 1;
	struct buffer words = buffer_create(NULL, BUFFER_PINNED, 2 * most);
	struct shunt_channel_info info = { .size = sizeof(info) };

	for (uint64_t tag = 1000; tag < 1000 + SHUNT_DEV_CHANNELS + 2; tag++) {
		size_t length = most - tag % 2;
		struct ring ring = ring_create(team, tag, words.at, words.at + most, length, NULL);

		buffer_fill(&words, 0, length, tag + team->rank);
		must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
		ring_free(&ring);
		team_sync(team);
		require(buffer_holds(&words, most, length, tag + team->previous));
	}
	must(shunt_channel_query(team_channel(team, team->next, 5, 0), &info));
	require(info.path == SHUNT_CHANNEL_PATH_PROXY && strstr(info.why, "earlier tags"));
	must(shunt_channel_query(team_channel(team, team->next, 1000, 0), &info));
	require(info.path == SHUNT_CHANNEL_PATH_MAPPED);
	buffer_destroy(&words);
}

/* More short sends than a channel holds, each in one launch with a receive that comes late. */
static void run_ahead(struct team *team)
{
	enum {
		COUNT = 3 * SHUNT_DEV_SLOTS
	};
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, (size_t)8 * COUNT);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, (size_t)8 * COUNT);
	struct shunt_channel *channel = team_channel(team, team->next, 4, 0);
	struct shunt_channel *back = team_channel(team, team->next, 6, 0);
	struct shunt_transfer *both[2];

	buffer_fill(&out, 0, out.length, 4);
	for (size_t i = 0; i < COUNT && !team->rank; i++) {
		must(shunt_send_create(channel, out.at + 8 * i, 8, NULL, &both[0]));
		must(shunt_recv_create(back, NULL, 0, NULL, &both[1]));
		must(shunt_enqueue_run(&team->queue, both, 2));
		shunt_transfer_destroy(both[0]);
		shunt_transfer_destroy(both[1]);
	}
	for (size_t i = 0; i < COUNT + SHUNT_DEV_SLOTS && team->rank; i++) {
		if (i < COUNT)
			must(shunt_enqueue_send(&team->queue, back, NULL, 0, NULL));
		if (i >= SHUNT_DEV_SLOTS)
			must(shunt_enqueue_recv(&team->queue, channel,
						in.at + 8 * (i - SHUNT_DEV_SLOTS), 8, NULL));
	}
	team_sync(team);
	must(shunt_hub_status(team->hub, SHUNT_ANY_RANK));
	require(!team->rank || buffer_holds(&in, 0, in.length, 4));
	buffer_destroy(&out);
	buffer_destroy(&in);
}

static void order_and_replay(struct team *team)
{
	keep_order(team);
	run_ahead(team);
	replay(team);
	if (team->way == WAY_MAPPED)
		use_up_tags(team);
}

static void order_holds_and_graphs_replay(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, order_and_replay, NULL);
}

static size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[128];

	require(file && fgets(text, sizeof(text), file) && !fclose(file));
	return strtoul(strchr(text, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void count_free(void *count)
{
	__atomic_add_fetch((size_t *)count, 1, __ATOMIC_RELAXED);
}

static void await_frees(struct team *team, const size_t *freed, size_t count)
{
	while (READ_ONCE(*freed) < count) {
		must(shunt_hub_status(team->hub, SHUNT_ANY_RANK));
		test_sleep_us(100);
	}
}

static void exchange_often(struct team *team, const struct buffer *buffer, size_t count)
{
	size_t freed = 0, half = buffer->length / 2;
	struct shunt_transfer_attr attr = { .size = sizeof(attr),
					    .on_free = count_free,
					    .user = &freed };

	for (size_t i = 0; i < count; i++) {
		struct ring ring = ring_create(team, 1, buffer->at, buffer->at + half, half, &attr);

		must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
		ring_free(&ring);
		if (i % 4096 == 4095)
			team_sync(team);
	}
	team_sync(team);
	await_frees(team, &freed, 2 * count);
}

/* With two ranks, each exchange is four operations. */
static void leak_nothing(struct team *team)
{
	size_t count = team_count(team, 300, 2000, 250000), resident, heap;
	struct buffer small = buffer_create(NULL, BUFFER_CUDA_MALLOC, 16);
	struct buffer large = buffer_create(NULL, BUFFER_CUDA_MALLOC, 8 * MIB);

	exchange_often(team, &small, min_u64(count, 8192));
	exchange_often(team, &large, 3);
	resident = resident_bytes();
	heap = mallinfo2().uordblks;
	exchange_often(team, &small, count);
	/* The host runs ahead of the stream, yet these must share their staging memory. */
	exchange_often(team, &large, 12);
#ifndef __SANITIZE_ADDRESS__
	require(resident_bytes() < resident + 16 * MIB);
#endif
	require(resident && mallinfo2().uordblks < heap + 2 * MIB);
	buffer_destroy(&small);
	buffer_destroy(&large);
}

static void many_operations_leak_nothing(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, leak_nothing, NULL);
}

static void allow_few(struct shunt_hub_attr *attr)
{
	attr->max_transfers = FEW_TRANSFERS;
}

/* Graphs hold their transfers, whether or not they have ever run. */
static void run_out(struct team *team)
{
	struct shunt_channel *channel = team_channel(team, team->rank, 1, 0);
	size_t freed = 0;
	struct shunt_transfer_attr attr = { .size = sizeof(attr),
					    .on_free = count_free,
					    .user = &freed };
	struct shunt_transfer *transfer;
	struct shunt_queue queue;
	void *graph, *executable;

	require(!cu.cuGraphCreate(&graph, 0));
	shunt_cuda_in_graph(&queue, graph, NULL, 0);
	for (int i = 0; i < FEW_TRANSFERS; i++) {
		must(shunt_send_create(channel, NULL, 0, &attr, &transfer));
		must(shunt_enqueue_start(&queue, &transfer, 1));
		shunt_transfer_destroy(transfer);
	}
	executable = graph_finish(graph);
	test_sleep_us(20000);
	require_error(shunt_send_create(channel, NULL, 0, NULL, &transfer), -ENOSPC,
		      "max_transfers");
	require(!cu.cuGraphExecDestroy(executable));
	await_frees(team, &freed, FEW_TRANSFERS);
	must(shunt_send_create(channel, NULL, 0, NULL, &transfer));
	shunt_transfer_destroy(transfer);
}

static void refuse_bad_transfers(struct team *team)
{
	struct shunt_channel *plain = team_channel(team, team->next, 1, 0);
	struct shunt_channel *parted = team_channel(team, team->next, 1, SHUNT_CHANNEL_PARTITIONED);
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .partitions = 3 };
	struct shunt_transfer *twice[2];

	require_error(shunt_channel_open(team->hub, 2, 1, NULL, &plain), -EINVAL, "no rank 2");
	require_error(shunt_channel_open(team->hub, 0, ~0ull, NULL, &plain), -EINVAL, "TAG_MAX");
	require_error(shunt_send_create(NULL, buffer.at, 8, NULL, twice), -EINVAL, "NULL");
	require_error(shunt_send_create(plain, buffer.at, 1001, NULL, twice), -EFAULT,
		      "ends after");
	require_error(shunt_send_create(plain, buffer.at, 9, &attr, twice), -EINVAL, "PARTITIONED");
	require_error(shunt_send_create(parted, buffer.at, 10, &attr, twice), -EINVAL, "3 equal");
	attr.partitions = (1 << 24) + 1;
	require_error(shunt_send_create(parted, buffer.at, 0, &attr, twice), -EINVAL,
		      "most 16777216");
	attr.partitions = 3;
	must(shunt_send_create(parted, buffer.at, 9, &attr, twice));
	require_error(shunt_partition_ready(twice[0], 0, 1), -EINVAL, "not been started");
	require_error(shunt_partition_ready(twice[0], 2, 2), -EINVAL, "partition 3 is past");
	require_error(shunt_partition_arrived(twice[0], 0), -EINVAL, "receive's are tested");
	require_error(shunt_transfer_wait(twice[0], 1, NULL), -ETIMEDOUT, "not been started");
	twice[1] = twice[0];
	require_error(shunt_enqueue_start(&team->queue, twice, 2), -EINVAL, "twice");
	shunt_transfer_destroy(twice[0]);
	attr = (struct shunt_transfer_attr){ .size = sizeof(attr), .strides = { { 10, 111 } } };
	require_error(shunt_send_create(plain, buffer.at, 8, &attr, twice), -EFAULT, "not 1007");
	attr.strides[1] = (struct shunt_stride){ 1ull << 62, 8 };
	require_error(shunt_send_create(plain, buffer.at, 8, &attr, twice), -EINVAL,
		      "longer than any");
	must(shunt_send_create(plain, NULL, 8, NULL, twice));
	require_error(shunt_enqueue_run(&team->queue, twice, 1), -EINVAL, "only kernels");
	shunt_transfer_destroy(twice[0]);
	buffer_destroy(&buffer);
}

/* One rank's mistake in a collective call is an error for all, and the hub goes on. */
static void refuse_bad_segment(struct team *team)
{
	struct shunt_segment *segment;
	uint64_t pageable;

	if (team->rank)
		require_error(shunt_segment_create(team->hub, &pageable, 8, WAIT_MS, &segment),
			      -EINVAL, "pageable");
	else
		require_error(shunt_segment_create(team->hub, NULL, 0, WAIT_MS, &segment),
			      -EREMOTEIO, "rank 1");
	must(shunt_segment_create(team->hub, NULL, 0, WAIT_MS, &segment));
}

/* refuse_bad_segment() has left one. */
static void run_out_of_segments(struct team *team)
{
	struct shunt_segment *segment;

	for (int i = 1; i < SHUNT_DEV_SEGMENTS; i++)
		must(shunt_segment_create(team->hub, NULL, 0, WAIT_MS, &segment));
	require_error(shunt_segment_create(team->hub, NULL, 0, WAIT_MS, &segment), -ENOSPC,
		      "at most 64 segments");
	must(shunt_segment_destroy(segment, WAIT_MS));
	must(shunt_segment_create(team->hub, NULL, 0, WAIT_MS, &segment));
}

static void lose_an_error(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 64);
	struct shunt_channel *self = team_channel(team, team->rank, 9, 0);
	struct shunt_transfer *receive;

	must(shunt_recv_create(self, buffer.at, 8, NULL, &receive));
	must(shunt_transfer_start(&receive, 1));
	require_error(shunt_transfer_start(&receive, 1), -EBUSY, "yet to end");
	must(shunt_enqueue_send(&team->queue, self, buffer.at + 8, 16, NULL));
	must(shunt_enqueue_wait(&team->queue, &receive, 1));
	shunt_transfer_destroy(receive);
	team_sync(team);
	require_error(shunt_hub_status(team->hub, SHUNT_ANY_RANK), -EMSGSIZE, "tag 9 is longer");
	must(shunt_hub_status(team->hub, team->rank));
	buffer_destroy(&buffer);
}

static void misuse(struct team *team)
{
	run_out(team);
	refuse_bad_transfers(team);
	refuse_bad_segment(team);
	run_out_of_segments(team);
	lose_an_error(team);
}

static void bad_input_and_running_out_are_errors(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, misuse, allow_few);
}

static void bad_settings_are_named(int rank, int socket)
{
	static const char *const settings[][2] = {
		{ "SHUNT_CHANNEL_PATH", "fast" },  { "SHUNT_CHANNEL_TIMEOUT", "0" },
		{ "SHUNT_CHANNEL_TIMEOUT", "5s" }, { "SHUNT_PROXY_CPU", "0,x" },
		{ "SHUNT_PROXY_CPU", "1023" },
	};
	struct shunt_context *context;
	struct shunt_hub *hub;

	must(shunt_context_create(NULL, &context));
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		require(!setenv(settings[i][0], settings[i][1], 1));
		require_error(shunt_hub_create(context, NULL, WAIT_MS, &hub), -EINVAL,
			      settings[i][0]);
		require(!unsetenv(settings[i][0]));
	}
	require_error(shunt_hub_create(context,
				       &(struct shunt_hub_attr){ .max_transfers = 1048513 },
				       WAIT_MS, &hub),
		      -EINVAL, "at most 1048512");
	shunt_context_destroy(context);
}

/* A driver that passes one message from its send to its receive. */
static struct {
	char bytes[100];
	size_t length;
	bool is_full;
	int cancels, told;
} box;

static int box_start(void *user, void *data, size_t length)
{
	*(void **)user = data;
	return length == 13 ? -EDOM : 0;
}

static int box_test(void *user, size_t *length)
{
	void **end = user;

	if (!end[1] == !box.is_full)
		return -EINPROGRESS;
	if (end[1])
		memcpy(box.bytes, *end, box.length = *length);
	else
		memcpy(*end, box.bytes, *length = box.length);
	box.is_full = end[1];
	return 0;
}

static void box_cancel(void *user)
{
	box.cancels++;
}

static void box_awaited(void *user, const struct shunt_transfer_status *status)
{
	test_sleep_us(2000);
	box.told = status->length;
}

static void drive(struct team *team)
{
	static const struct shunt_channel_driver driver = { .start = box_start,
							    .test = box_test,
							    .cancel = box_cancel };
	/* The data that start gave, and whether it is a send. */
	static void *ends[2][2] = { { NULL, &box }, { NULL, NULL } };
	struct shunt_channel_attr driven = { .size = sizeof(driven), .driver = &driver };
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .user = ends[0] };
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 200);
	struct shunt_transfer *both[2], *refused;
	struct shunt_channel *channel;

	memset(&box, 0, sizeof(box));
	must(shunt_channel_open(team->hub, 0, 0, &driven, &channel));
	must(shunt_send_create(channel, buffer.at, 40, &attr, &both[0]));
	must(shunt_send_create(channel, buffer.at, 13, &attr, &refused));
	attr.user = ends[1];
	must(shunt_recv_create(channel, buffer.at + 100, 100, &attr, &both[1]));
	must(shunt_transfer_on_awaited(both[1], box_awaited));
	buffer_fill(&buffer, 0, 40, 1);
	must(shunt_enqueue_run(&team->queue, both, 2));
	team_sync(team);
	require(box.told == 40 && buffer_holds(&buffer, 100, 40, 1));
	must(shunt_enqueue_run(&team->queue, &refused, 1));
	team_sync(team);
	require_error(shunt_transfer_result(refused, NULL), -EDOM, "driver");
	buffer_destroy(&buffer);
	must(shunt_recv_create(channel, box.bytes, 100, &attr, &refused));
	must(shunt_enqueue_run(&team->queue, &refused, 1));
	/* Destroying the hub releases the stream. */
	must(shunt_hub_destroy(team->hub, 50) + ETIMEDOUT);
	team->hub = NULL;
	require(box.cancels == 1 && !cu.cuStreamQuery(team->stream));
}

static void a_driver_carries_messages(int rank, int socket)
{
	teams_run(1, WAY_MAPPED | WAY_SLICED_MAPPED, drive, NULL);
}

static struct shunt_snapshot *take_snapshot(void)
{
	struct shunt_snapshot *snapshot;

	must(shunt_snapshot_create(getpid(), NULL, &snapshot));
	return snapshot;
}

static uint64_t count_traffic(const char *kind)
{
	struct shunt_stat_traffic traffic = { .size = sizeof(traffic) };
	struct shunt_snapshot *snapshot = take_snapshot();
	uint64_t count = 0;

	for (size_t i = 0; !shunt_snapshot_traffic(snapshot, i, &traffic); i++)
		count += strcmp(traffic.kind, kind) ? 0 : traffic.count;
	shunt_snapshot_destroy(snapshot);
	return count;
}

static bool shows_receive(uint64_t tag)
{
	struct shunt_stat_operation operation = { .size = sizeof(operation) };
	struct shunt_snapshot *snapshot = take_snapshot();
	bool is_shown = false;

	for (size_t i = 0; !shunt_snapshot_operation(snapshot, i, &operation); i++)
		is_shown |= !strcmp(operation.kind, "triggered-receive") && operation.tag == tag &&
			    strstr(operation.waits_for, "its channel");
	shunt_snapshot_destroy(snapshot);
	return is_shown;
}

/* Between proxies, a piece is two messages. */
static void require_one_piece(struct team *team, const struct buffer *buffer)
{
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .partitions = 8 };
	struct ring ring = ring_create(team, 1, buffer->at, buffer->at + 64, 64, &attr);
	uint64_t before = count_traffic("send");

	must(shunt_transfer_start(ring.transfers, 2));
	must(shunt_partition_ready(ring.transfers[RING_SEND], 0, 8));
	for (int i = 0; i < 2; i++)
		must(shunt_transfer_wait(ring.transfers[i], WAIT_MS, NULL));
	require(count_traffic("send") == before + 2);
	ring_free(&ring);
}

static void require_in_file(const char *path, const char *words)
{
	FILE *file = fopen(path, "re");
	char line[1024];
	bool is_found = false;

	require(file);
	while (!is_found && fgets(line, sizeof(line), file))
		is_found = strstr(line, words);
	require(!fclose(file) && is_found);
}

static void be_observed(struct team *team)
{
	struct shunt_trace_attr trace = { .size = sizeof(trace), .flags = SHUNT_TRACE_LIBRARY };
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 128);
	char path[] = "/tmp/shunt-channel-trace-XXXXXX";
	struct ring ring;

	require(!close(mkstemp(path)));
	must(shunt_trace_open(path, &trace));
	ring = ring_create(team, 0x77, buffer.at, buffer.at + 8, 8, NULL);
	must(shunt_enqueue_start(&team->queue, &ring.transfers[RING_RECEIVE], 1));
	while (!shows_receive(0x77))
		test_sleep_us(1000);
	team_meet(team);
	must(shunt_enqueue_run(&team->queue, &ring.transfers[RING_SEND], 1));
	for (int i = 0; i < 4; i++)
		must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
	team_sync(team);
	while (count_traffic("triggered-send") != 5 || count_traffic("triggered-receive") != 5)
		test_sleep_us(1000);
	must(shunt_trace_close());
	require_in_file(path, "\"trigger\"");
	require_in_file(path, "\"triggered-receive\"");
	require(!unlink(path));
	ring_free(&ring);
	if (!team_is_mapped(team))
		require_one_piece(team, &buffer);
	buffer_destroy(&buffer);
}

static void triggers_show_in_the_trace_and_in_snapshots(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, be_observed, NULL);
}

static int the_cpu;

static void share_one_core(struct shunt_hub_attr *attr)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(the_cpu, &cpus);
	require(!sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void set_proxy_cpu(struct shunt_hub_attr *attr)
{
	attr->flags |= SHUNT_HUB_PROXY_CPU;
	attr->proxy_cpu = the_cpu;
}

static bool proxy_is_bound(void)
{
	DIR *tasks = opendir("/proc/self/task");
	bool is_bound = false;

	require(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		char path[300], name[32] = "";
		cpu_set_t cpus;
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", task->d_name);
		file = fopen(path, "re");
		if (file && fgets(name, sizeof(name), file) && !strcmp(name, "shunt-proxy\n"))
			is_bound = !sched_getaffinity(strtol(task->d_name, NULL, 10), sizeof(cpus),
						      &cpus) &&
				   CPU_COUNT(&cpus) == 1 && CPU_ISSET(the_cpu, &cpus);
		require(!file || !fclose(file));
	}
	closedir(tasks);
	return is_bound;
}

static void run_bound(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_MALLOC, 16);

	buffer_fill(&buffer, 0, 8, team->rank);
	exchange_often(team, &buffer, 50);
	require(buffer_holds(&buffer, 8, 8, team->previous) && proxy_is_bound());
	buffer_destroy(&buffer);
}

static void the_proxy_shares_a_core_or_has_one_set(int rank, int socket)
{
	the_cpu = sched_getcpu();
	teams_run(2, WAYS_USUAL, run_bound, share_one_core);
	teams_run(1, WAY_MAPPED | WAY_SLICED_MAPPED, run_bound, set_proxy_cpu);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(order_holds_and_graphs_replay, 0),
		GPU_TEST(many_operations_leak_nothing, 0),
		GPU_TEST(bad_input_and_running_out_are_errors, 0),
		GPU_TEST(bad_settings_are_named, TEST_DOUBLE_ONLY),
		GPU_TEST(a_driver_carries_messages, 0),
		GPU_TEST(triggers_show_in_the_trace_and_in_snapshots, 0),
		GPU_TEST(the_proxy_shares_a_core_or_has_one_set, 0),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
