// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A deadline, or a rank's death, releases whatever waits on the GPU. It is also C++, for nvcc. */
#include <signal.h>

#include "gpu/kernels.h"

#define DEADLINE_MS 300
#define RELEASE_MS 1000
#define BYTES (20 * TEST_MIB)
#define PENDING 1

enum waiter {
	STREAM,
	GRAPH,
	KERNEL_WAIT,
	SIGNAL_WAIT,
	ARRIVAL_POLL,
	WAITERS
};

struct arguments {
	enum waiter waiter;
	struct shunt_kernel_transfer transfer;
	struct shunt_kernel_segment segment;
	int64_t *result;
};

KERNEL(wait_for_rank_1)
{
	int64_t result = 0;

	if (given.waiter == KERNEL_WAIT)
		result = shunt_kernel_run(SHUNT_SCOPE_BLOCK, &given.transfer);
	else if (given.waiter == SIGNAL_WAIT)
		result = shunt_kernel_signal_wait(SHUNT_SCOPE_BLOCK, &given.segment, 1, 0, 1);
	while (given.waiter == ARRIVAL_POLL &&
	       !(result = shunt_kernel_partition_arrived(SHUNT_SCOPE_BLOCK, &given.transfer, 0)))
		shunt_dev_relax();
	*given.result = result;
}

struct waiters {
	struct buffer buffer, results;
	struct shunt_segment *segment;
	struct shunt_transfer *transfers[WAITERS];
	struct CUstream_st *streams[WAITERS];
	void *graph;
};

static void prepare(struct team *team, struct waiters *all)
{
	struct arguments nothing;

	memset(&nothing, 0, sizeof(nothing));
	all->buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	all->results = buffer_create(NULL, BUFFER_PINNED, WAITERS * sizeof(int64_t));
	require(!cu.cuMemsetD8Async((uintptr_t)all->buffer.at, 0, BYTES, team->stream));
	/* So that it is loaded before anything waits. */
	nothing.result = (int64_t *)all->results.at;
	launch(team->stream, wait_for_rank_1, 1, 1, nothing);
	team_sync(team);
	must(shunt_segment_create(team->hub, all->buffer.at, BYTES, TEST_TIMEOUT_MS,
				  &all->segment));
	for (int i = 0; i < WAITERS; i++) {
		struct shunt_channel *channel = team_channel(
			team, team->next, i, i == ARRIVAL_POLL ? SHUNT_CHANNEL_PARTITIONED : 0);
		struct shunt_transfer_attr attr;

		memset(&attr, 0, sizeof(attr));
		attr.partitions = i == ARRIVAL_POLL;
		if (i == GRAPH)
			must(shunt_send_create(channel, all->buffer.at, BYTES, &attr,
					       &all->transfers[i]));
		else
			must(shunt_recv_create(channel, all->buffer.at + 64 * i, 8, &attr,
					       &all->transfers[i]));
		require(!cu.cuStreamCreateWithPriority((void **)&all->streams[i],
						       CUDA_STREAM_NON_BLOCKING, 0));
		((int64_t *)all->results.at)[i] = PENDING;
	}
	require(!cu.cuStreamBeginCapture(team->stream, CUDA_CAPTURE_GLOBAL));
	must(shunt_enqueue_run(&team->queue, &all->transfers[GRAPH], 1));
	all->graph = team_end_capture(team);
	must(shunt_transfer_start(&all->transfers[ARRIVAL_POLL], 1));
}

static void begin_waiting(struct waiters *all, enum waiter waiter)
{
	struct shunt_queue queue;
	struct arguments given;

	given.waiter = waiter;
	given.result = (int64_t *)all->results.at + waiter;
	shunt_cuda_on_stream(&queue, all->streams[waiter]);
	if (waiter == STREAM) {
		must(shunt_enqueue_run(&queue, &all->transfers[waiter], 1));
	} else if (waiter == GRAPH) {
		require(!cu.cuGraphLaunch(all->graph, all->streams[waiter]));
	} else {
		must(shunt_transfer_for_kernel(all->transfers[waiter], &given.transfer));
		must(shunt_segment_for_kernel(all->segment, &given.segment));
		launch(all->streams[waiter], wait_for_rank_1, 1, 64, given);
	}
}

static void require_released(struct waiters *all, enum waiter waiter, int error, const char *words)
{
	require(!cu.cuStreamSynchronize(all->streams[waiter]));
	if (waiter != SIGNAL_WAIT)
		require_error(shunt_transfer_result(all->transfers[waiter], NULL), error, words);
	require(waiter <= GRAPH || ((int64_t *)all->results.at)[waiter] == error);
}

/* The GPU still works, and so does the hub, with the ranks that are left. */
static void require_usable(struct team *team, struct waiters *all)
{
	struct team alone = *team;
	struct ring ring;

	alone.next = alone.previous = team->rank;
	ring = ring_create(&alone, 9, all->buffer.at, all->buffer.at + BYTES / 2, BYTES / 2, NULL);
	buffer_fill(&all->buffer, 0, BYTES / 2, 9);
	must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
	team_sync(team);
	require(buffer_holds(&all->buffer, BYTES / 2, BYTES / 2, 9));
	ring_free(&ring);
}

static void finish(struct team *team, struct waiters *all)
{
	require(!cu.cuGraphExecDestroy(all->graph));
	shunt_hub_destroy(team->hub, DEADLINE_MS);
	team->hub = NULL;
	buffer_destroy(&all->buffer);
	buffer_destroy(&all->results);
}

static void lose_rank_1(struct team *team)
{
	struct waiters all;
	uint64_t killed_at;

	prepare(team, &all);
	for (int i = 0; i < WAITERS && !team->rank; i++)
		begin_waiting(&all, (enum waiter)i);
	test_sleep_us(50000);
	for (int i = 0; i < WAITERS && !team->rank; i++)
		require(cu.cuStreamQuery(all.streams[i]) == CUDA_NOT_READY);
	team_meet(team);
	if (team->rank)
		raise(SIGKILL);
	killed_at = test_now_ms();
	for (int i = 0; i < WAITERS; i++)
		require_released(&all, (enum waiter)i, -ECONNRESET, "rank 1");
	/* The double's machine may be busy with other tests. */
	require(!driver_is_real || test_now_ms() - killed_at < RELEASE_MS);
	require_error(shunt_hub_status(team->hub, 1), -ECONNRESET, "rank 1");
	require_usable(team, &all);
	finish(team, &all);
}

static void a_death_releases_streams_graphs_and_kernels(int rank, int socket)
{
	teams_run(2, WAYS_USUAL | WAY_SLICED_MAPPED | TEAM_LOSES_RANK, lose_rank_1, NULL);
}

static enum waiter late_waiter;

static void be_impatient(struct shunt_hub_attr *attr)
{
	attr->timeout_ms = DEADLINE_MS;
	late_waiter = (enum waiter)((late_waiter + 1) % ARRIVAL_POLL);
}

static void time_out(struct team *team)
{
	enum waiter waiter = team->way == WAY_SLICED ? STREAM : late_waiter;
	struct waiters all;

	prepare(team, &all);
	if (!team->rank) {
		uint64_t began = test_now_ms();

		begin_waiting(&all, waiter);
		require_released(&all, waiter, -ETIME, "SHUNT_CHANNEL_TIMEOUT");
		require(test_now_ms() - began >= DEADLINE_MS - 20);
		require_error(shunt_hub_status(team->hub, SHUNT_ANY_RANK), -ETIME, "rank 1");
	}
	/* The other rank hears why. */
	while (team->rank && !shunt_hub_status(team->hub, 0))
		test_sleep_us(1000);
	require(!team->rank || strstr(shunt_last_error(), "the GPU waited"));
	team_meet(team);
	finish(team, &all);
}

static void a_deadline_releases_them_and_says_why(int rank, int socket)
{
	teams_run(2, WAYS_WITH_TCP | WAY_SLICED_MAPPED, time_out, be_impatient);
}

static uint64_t name_pending(const struct team *team)
{
	struct shunt_channel_info info;

	info.size = sizeof(info);
	must(shunt_channel_query(team_channel(team, team->next, STREAM, 0), &info));
	return info.pending_receive;
}

/* Both ranks start their receives, and then meet. */
static uint64_t await_pending(struct team *team, struct waiters *all)
{
	uint64_t name;

	require(!name_pending(team));
	begin_waiting(all, STREAM);
	while (!(name = name_pending(team)))
		test_sleep_us(100);
	require(name_pending(team) == name);
	team_meet(team);
	return name;
}

static void abandon_rank_1(struct team *team)
{
	struct waiters all;
	uint64_t answered;

	prepare(team, &all);
	require_error(shunt_hub_abandon(team->hub, 2, "no use"), -EINVAL, "no rank 2");
	require_error(shunt_hub_abandon(team->hub, 1, NULL), -EINVAL, "NULL");
	answered = await_pending(team, &all);
	must(shunt_enqueue_send(&team->queue, team_channel(team, team->next, STREAM, 0), NULL, 0,
				NULL));
	require(!cu.cuStreamSynchronize(all.streams[STREAM]));
	team_sync(team);
	require(await_pending(team, &all) != answered);
	if (!team->rank)
		must(shunt_hub_abandon(team->hub, 1, "it is no use"));
	require_released(&all, STREAM, -ECONNABORTED, "it is no use");
	team_meet(team);
	finish(team, &all);
}

static void the_program_can_release_them(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, abandon_rank_1, NULL);
}

/* Rank 1 lives on, and learns of the fault when it next gives its GPU work. */
static void lose_rank_1s_gpu(struct team *team)
{
	struct waiters all;

	prepare(team, &all);
	if (!team->rank)
		begin_waiting(&all, STREAM);
	team_meet(team);
	if (team->rank) {
		controls->fault();
		require_error(
			shunt_transfer_start(&all.transfers[GRAPH], 1) ?:
				shunt_transfer_wait(all.transfers[GRAPH], TEST_TIMEOUT_MS, NULL),
			-EIO, "illegal access");
	} else {
		require_released(&all, STREAM, -ECONNABORTED, "illegal access");
		require_usable(team, &all);
	}
	team_meet(team);
	if (team->rank)
		raise(SIGKILL);
	finish(team, &all);
}

static void a_fault_on_another_ranks_gpu_releases_them(int rank, int socket)
{
	teams_run(2, WAY_MAPPED | TEAM_LOSES_RANK, lose_rank_1s_gpu, NULL);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(a_deadline_releases_them_and_says_why, 0),
		GPU_TEST(the_program_can_release_them, TEST_DOUBLE_ONLY),
		GPU_TEST(a_fault_on_another_ranks_gpu_releases_them, TEST_DOUBLE_ONLY),
		GPU_TEST(a_death_releases_streams_graphs_and_kernels, TEST_KILLS),
	};

	return gpu_tests_run(tests, sizeof(tests) / sizeof(tests[0]), argc, argv);
}
