// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Ranks that share a hub. */
#include "gpu/team.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/compiler.h"

#define MAX_RANKS 4
#define CARD_BYTES 1024
#define GPU_TIMEOUT_MS 15000
/* Zeroing the default number of records would take much of a brief test. */
#define BRIEF_TRANSFERS 4096
#define WAYS_SLICED (WAY_SLICED | WAY_SLICED_MAPPED)

/* Shared by the ranks. */
static struct {
	uint64_t meetings[MAX_RANKS];
	char cards[MAX_RANKS][CARD_BYTES];
} * table;

struct plan {
	int rank, ranks;
	unsigned int ways;
	void (*body)(struct team *team);
	void (*tune)(struct shunt_hub_attr *attr);
};

void must_succeed(int result, const char *call, const char *file, int line)
{
	if (!result)
		return;
	fprintf(stderr, "error %d: %s\n", result, shunt_last_error());
	require_failed(call, file, line);
}

void team_meet(const struct team *team)
{
	uint64_t meeting = __atomic_add_fetch(&table->meetings[team->rank], 1, __ATOMIC_ACQ_REL);

	for (int rank = 0; rank < team->size; rank++)
		while (load_acquire(&table->meetings[rank]) < meeting)
			test_sleep_us(50);
}

static int gather(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	const struct team *team = arg;

	require(length <= CARD_BYTES);
	memcpy(table->cards[team->rank], own, length);
	team_meet(team);
	for (int rank = 0; rank < team->size; rank++)
		memcpy((char *)all + rank * length, table->cards[rank], length);
	team_meet(team);
	return 0;
}

bool team_is_mapped(const struct team *team)
{
	return team->way & (WAY_MAPPED | WAY_SLICED_MAPPED);
}

size_t team_count(const struct team *team, size_t usual, size_t sliced, size_t full)
{
	if (!driver_is_real)
		return test_count(usual, team->way == WAY_MAPPED ? full : sliced);
	return team->way & WAYS_SLICED ? sliced : full;
}

void team_sync(const struct team *team)
{
	require(!cu.cuStreamSynchronize(team->stream));
}

static void check_path(const struct team *team)
{
	struct shunt_channel *channel = team_channel(team, team->next, SHUNT_CHANNEL_TAG_MAX, 0);
	struct shunt_channel_info info = { .size = sizeof(info) };
	const char *plugin = team->way == WAY_TCP ? "tcp" : gpu_test_network;

	do
		must(shunt_channel_query(channel, &info));
	while (!info.plugin[0] && !usleep(100));
	if (info.path !=
	    (team_is_mapped(team) ? SHUNT_CHANNEL_PATH_MAPPED : SHUNT_CHANNEL_PATH_PROXY))
		require_failed(info.why, __FILE__, __LINE__);
	require(!plugin[0] || !strcmp(info.plugin, plugin));
}

static void run_way(const struct plan *plan, unsigned int way)
{
	struct team team = { .rank = plan->rank, .size = plan->ranks, .way = way };
	struct shunt_context_attr context = { .size = sizeof(context) };
	struct shunt_job_attr job = { .size = sizeof(job),
				      .allgather = gather,
				      .allgather_arg = &team,
				      .rank = team.rank,
				      .ranks = team.size };
	struct shunt_hub_attr attr = { .size = sizeof(attr),
				       .job = &job,
				       .timeout_ms = GPU_TIMEOUT_MS };
	int result;

	team.next = (team.rank + 1) % team.size;
	team.previous = (team.rank + team.size - 1) % team.size;
	if (way == WAY_TCP) {
		context.plugins = "tcp";
		context.nics = "lo";
	}
	if (way & (WAY_PROXY | WAY_SLICED_MAPPED))
		attr.path = way == WAY_PROXY ? SHUNT_CHANNEL_PATH_PROXY : SHUNT_CHANNEL_PATH_MAPPED;
	if (!driver_is_real && !test_is_long())
		attr.max_transfers = BRIEF_TRANSFERS;
	if (plan->tune)
		plan->tune(&attr);
	if (controls)
		controls->set_mps(!(way & WAYS_SLICED));
	gpu_select(0);
	require(!cu.cuStreamCreateWithPriority((void **)&team.stream, CUDA_STREAM_NON_BLOCKING, 0));
	shunt_cuda_on_stream(&team.queue, team.stream);
	must(shunt_context_create(&context, &team.context));
	must(shunt_hub_create(team.context, &attr, TEST_TIMEOUT_MS, &team.hub));
	check_path(&team);
	team_meet(&team);
	plan->body(&team);
	result = shunt_hub_destroy(team.hub, team.farewell ? 200 : GPU_TIMEOUT_MS);
	if (team.farewell != 1)
		must(result - team.farewell);
	shunt_context_destroy(team.context);
	require(!cu.cuStreamDestroy(team.stream));
}

static void run_rank(int socket, void *arg)
{
	static const char *const names[] = { "mapped", "proxy", "tcp", "sliced",
					     "sliced and mapped" };
	const struct plan *plan = arg;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		uint64_t began = test_now_ms();

		if (!(plan->ways & 1u << i))
			continue;
		run_way(plan, 1u << i);
		if (!plan->rank)
			printf("# %s: %llu ms\n", names[i],
			       (unsigned long long)(test_now_ms() - began));
		fflush(NULL);
	}
	gpu_test_check_leaks();
}

static void run_ranks(struct plan *plan, bool loses_rank)
{
	struct child ranks[MAX_RANKS] = {};

	table = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	require(table != MAP_FAILED && plan->ranks <= MAX_RANKS);
	fflush(NULL);
	for (plan->rank = 0; plan->rank < plan->ranks; plan->rank++)
		ranks[plan->rank] = child_start(run_rank, plan);
	/* The first to fail takes the others with it, rather than leave them waiting. */
	for (int left = plan->ranks; left; left--) {
		siginfo_t ended = {};
		int rank = 0;

		require(!waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT));
		while (rank < MAX_RANKS - 1 && ranks[rank].pid != ended.si_pid)
			rank++;
		require(child_finish(&ranks[rank]) ==
			(loses_rank && rank == plan->ranks - 1 ? 128 + SIGKILL : 0));
	}
	munmap(table, sizeof(*table));
}

void teams_run(int ranks, unsigned int ways, void (*body)(struct team *team),
	       void (*tune)(struct shunt_hub_attr *attr))
{
	struct plan plan = {
		.ranks = ranks, .ways = ways & ~TEAM_LOSES_RANK, .body = body, .tune = tune
	};
	unsigned int chosen;

	if (test_is_long() || driver_is_real)
		alarm(5 * TEST_TIMEOUT_MS / 1000);
	if (driver_is_real)
		plan.ways &= gpu_test_under_mps ? ~WAYS_SLICED : WAYS_SLICED;
	if (gpu_test_network[0])
		plan.ways &= WAY_PROXY | WAY_SLICED;
	chosen = plan.ways;
	require(chosen);
	if (!(ways & TEAM_LOSES_RANK))
		run_ranks(&plan, false);
	for (plan.ways = 1; ways & TEAM_LOSES_RANK && plan.ways <= chosen; plan.ways *= 2)
		if (plan.ways & chosen)
			run_ranks(&plan, true);
}

struct shunt_channel *team_channel(const struct team *team, int rank, uint64_t tag, uint32_t flags)
{
	struct shunt_channel_attr attr = { .size = sizeof(attr), .flags = flags };
	struct shunt_channel *channel = NULL;

	must(shunt_channel_open(team->hub, rank, tag, &attr, &channel));
	return channel;
}

struct ring ring_create(const struct team *team, uint64_t tag, const void *out, void *in,
			size_t length, const struct shunt_transfer_attr *attr)
{
	uint32_t flags = attr && attr->partitions ? SHUNT_CHANNEL_PARTITIONED : 0;
	struct shunt_channel *to = team_channel(team, team->next, tag, flags);
	struct shunt_channel *from = team_channel(team, team->previous, tag, flags);
	struct ring ring;

	must(shunt_send_create(to, out, length, attr, &ring.transfers[RING_SEND]));
	must(shunt_recv_create(from, in, length, attr, &ring.transfers[RING_RECEIVE]));
	shunt_channel_close(to);
	shunt_channel_close(from);
	return ring;
}

void ring_free(struct ring *ring)
{
	shunt_transfer_destroy(ring->transfers[RING_SEND]);
	shunt_transfer_destroy(ring->transfers[RING_RECEIVE]);
}

void *graph_finish(void *graph)
{
	void *executable;

	require(!cu.cuGraphInstantiateWithFlags(&executable, graph, 0) &&
		!cu.cuGraphDestroy(graph));
	return executable;
}

void *team_end_capture(const struct team *team)
{
	void *graph;

	require(!cu.cuStreamEndCapture(team->stream, &graph));
	return graph_finish(graph);
}
