// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Communication from inside kernels. It is also C++, for nvcc. */
#include "gpu/kernels.h"

#define ROOM (300 * TEST_KIB)
#define PARTITIONS 1024
/* In a segment: two signals, and then the bytes. */
#define DATA_SIGNAL 0
#define ACK_SIGNAL 8
#define DATA_OFFSET 16

struct arguments {
	struct shunt_kernel_transfer send, receive;
	struct shunt_kernel_segment segment;
	enum shunt_scope scope;
	uint32_t rank, next, previous, first_round, rounds;
	unsigned char *out, *in;
	uint64_t length;
	/* Pinned: the line of a check that has failed. */
	uint64_t *failed;
};

#define check(condition) ((condition) ? (void)0 : (void)(*given.failed = __LINE__))

IN_KERNEL unsigned char byte_of(uint32_t rank, uint32_t round, uint64_t at)
{
	return (unsigned char)(rank * 101 + round * 7 + at + (at >> 8) * 13);
}

IN_KERNEL void fill(enum shunt_scope scope, unsigned char *bytes, uint64_t start, uint64_t end,
		    uint32_t rank, uint32_t round)
{
	for (uint64_t at = start + shunt_dev_group_rank(scope); at < end;
	     at += shunt_dev_group_size(scope))
		bytes[at] = byte_of(rank, round, at);
}

/* From the end, and by other threads than will write them, as that is where a race would show. */
IN_KERNEL bool holds(enum shunt_scope scope, const unsigned char *bytes, uint64_t start,
		     uint64_t end, uint32_t rank, uint32_t round)
{
	bool is_right = true;

	for (uint64_t back = 1 + shunt_dev_group_rank(scope); back <= end - start;
	     back += shunt_dev_group_size(scope))
		is_right &= bytes[end - back] == byte_of(rank, round, end - back);
	shunt_dev_group_sync(scope);
	return is_right;
}

/* Rank 0 sends first. Each round's message is a little shorter than the last. */
KERNEL(ping_pong)
{
	for (uint32_t round = 0; round < given.rounds; round++) {
		uint64_t length = given.length - (given.length ? round % 3 : 0);

		for (uint32_t turn = 0; turn < 2; turn++) {
			if (turn == given.rank) {
				fill(given.scope, given.out, 0, length, given.rank, round);
				check(shunt_kernel_send(given.scope, &given.send, given.out,
							length) == (int64_t)length);
				continue;
			}
			check(shunt_kernel_recv(given.scope, &given.receive, given.in,
						given.length) == (int64_t)length);
			check(holds(given.scope, given.in, 0, length, given.previous, round));
		}
	}
	check(shunt_kernel_send(given.scope, &given.send, given.out, ROOM + 1) == -EMSGSIZE);
	check(shunt_kernel_send(given.scope, &given.receive, given.out, 1) == -EINVAL);
	check(shunt_kernel_start(given.scope, &given.send) == -EINVAL);
}

/* Every rank sends first, which only a start that does not block allows. */
KERNEL(exchange)
{
	check(!shunt_kernel_set_buffer(&given.send, given.out, given.length));
	check(!shunt_kernel_set_buffer(&given.receive, given.in, given.length));
	fill(given.scope, given.out, 0, given.length, given.rank, 9);
	check(!shunt_kernel_start(given.scope, &given.send));
	check(!shunt_kernel_start(given.scope, &given.receive));
	check(shunt_kernel_wait(given.scope, &given.send) == (int64_t)given.length);
	check(shunt_kernel_wait(given.scope, &given.receive) == (int64_t)given.length);
	check(holds(given.scope, given.in, 0, given.length, given.previous, 9));
}

KERNEL(put_round_the_ring)
{
	const struct shunt_kernel_segment *segment = &given.segment;

	for (uint32_t round = given.first_round; round < given.first_round + given.rounds;
	     round++) {
		fill(given.scope, given.out, 0, given.length, given.rank, round);
		check(!shunt_kernel_put_signal(given.scope, segment, given.next, DATA_OFFSET,
					       given.out, given.length, DATA_SIGNAL, round + 1, 0));
		check(!shunt_kernel_signal_wait(given.scope, segment, given.previous, DATA_SIGNAL,
						round + 1));
		check(holds(given.scope, given.in + DATA_OFFSET, 0, given.length, given.previous,
			    round));
		check(!shunt_kernel_put_signal(given.scope, segment, given.previous, 0, NULL, 0,
					       ACK_SIGNAL, 1, SHUNT_SIGNAL_ADD));
		check(!shunt_kernel_signal_wait(given.scope, segment, SHUNT_ANY_RANK, ACK_SIGNAL,
						round + 1));
	}
	check(shunt_kernel_put_signal(given.scope, segment, 0, 1ull << 40, given.out, 1, 0, 0, 0) ==
	      -ERANGE);
	check(shunt_kernel_put_signal(given.scope, segment, 9, 0, given.out, 1, 0, 0, 0) ==
	      -EINVAL);
	check(shunt_kernel_signal_wait(given.scope, segment, 0, 4, 0) == -EINVAL);
}

KERNEL(mark_partitions)
{
	for_each_item(i, given.scope, given.send.partitions) {
		fill(given.scope, given.out, i * given.length, (i + 1) * given.length, given.rank,
		     given.first_round);
		check(!shunt_kernel_partition_ready(given.scope, &given.send, i));
	}
}

KERNEL(await_partitions)
{
	for_each_item(i, given.scope, given.receive.partitions) {
		int result;

		while (!(result = shunt_kernel_partition_arrived(given.scope, &given.receive, i)))
			shunt_dev_relax();
		check(result == 1);
		check(holds(given.scope, given.in, i * given.length, (i + 1) * given.length,
			    given.previous, given.first_round));
	}
}

struct stage {
	struct buffer out, in, failed;
	struct arguments given;
};

static struct stage stage_create(const struct team *team, enum buffer_kind kind, size_t length)
{
	struct stage stage;

	memset(&stage, 0, sizeof(stage));
	stage.out = buffer_create(NULL, kind, length);
	stage.in = buffer_create(NULL, kind, length);
	stage.failed = buffer_create(NULL, BUFFER_PINNED, sizeof(uint64_t));
	stage.given.rank = team->rank;
	stage.given.next = team->next;
	stage.given.previous = team->previous;
	stage.given.out = (unsigned char *)stage.out.at;
	stage.given.in = (unsigned char *)stage.in.at;
	stage.given.failed = (uint64_t *)stage.failed.at;
	*stage.given.failed = 0;
	return stage;
}

static void stage_check(const struct team *team, const struct stage *stage)
{
	team_sync(team);
	if (*stage->given.failed)
		require_failed("a kernel's check", __FILE__, (int)*stage->given.failed);
}

static void stage_destroy(struct stage *stage)
{
	buffer_destroy(&stage->out);
	buffer_destroy(&stage->in);
	buffer_destroy(&stage->failed);
}

static void give_handles(const struct ring *ring, struct arguments *given)
{
	must(shunt_transfer_for_kernel(ring->transfers[RING_SEND], &given->send));
	must(shunt_transfer_for_kernel(ring->transfers[RING_RECEIVE], &given->receive));
}

static const struct {
	enum shunt_scope scope;
	unsigned int threads;
	size_t longest;
} groups[] = { { SHUNT_SCOPE_THREAD, 1, 5000 },
	       { SHUNT_SCOPE_WARP, 32, 70000 },
	       { SHUNT_SCOPE_BLOCK, 1024, ROOM } };

#define NR_GROUPS (sizeof(groups) / sizeof(groups[0]))

static void send_from_kernels(struct team *team, enum buffer_kind kind)
{
	struct stage stage = stage_create(team, kind, ROOM);
	struct ring ring = ring_create(team, 1, NULL, NULL, ROOM, NULL);

	give_handles(&ring, &stage.given);
	for (size_t i = 0; i < NR_GROUPS; i++) {
		const size_t lengths[] = { 0, 8, 25, 4097, groups[i].longest };

		stage.given.scope = groups[i].scope;
		stage.given.rounds = team_count(team, 4, 3, 100);
		for (size_t j = 0; j < sizeof(lengths) / sizeof(lengths[0]); j++) {
			stage.given.length = lengths[j];
			launch(team->stream, ping_pong, 1, groups[i].threads, stage.given);
		}
		launch(team->stream, exchange, 1, groups[i].threads, stage.given);
		stage_check(team, &stage);
	}
	ring_free(&ring);
	stage_destroy(&stage);
}

static void put_from_kernels(struct team *team, enum buffer_kind kind)
{
	/* The last is more than the proxy's link holds. */
	const size_t lengths[] = { 8, 70001, 3 * TEST_MIB };
	struct stage stage = stage_create(team, kind, lengths[2] + DATA_OFFSET);
	struct shunt_segment *segment;

	require(!cu.cuMemsetD8Async((uintptr_t)stage.in.at, 0, DATA_OFFSET, team->stream));
	team_sync(team);
	must(shunt_segment_create(team->hub, stage.in.at, stage.in.length, TEST_TIMEOUT_MS,
				  &segment));
	must(shunt_segment_for_kernel(segment, &stage.given.segment));
	for (size_t i = 0; i < NR_GROUPS; i++) {
		stage.given.scope = groups[i].scope;
		stage.given.length = lengths[i];
		stage.given.rounds =
			i ? team_count(team, 1, 2, 10) : team_count(team, 20, 10, 2000);
		launch(team->stream, put_round_the_ring, 1, groups[i].threads, stage.given);
		stage.given.first_round += stage.given.rounds;
	}
	stage_check(team, &stage);
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	stage_destroy(&stage);
}

static void send_and_put(struct team *team)
{
	send_from_kernels(team, BUFFER_CUDA_MALLOC);
	send_from_kernels(team, BUFFER_PINNED);
	put_from_kernels(team, BUFFER_CUDA_MALLOC);
	put_from_kernels(team, BUFFER_PINNED);
}

static void kernels_send_receive_and_put(int rank, int socket)
{
	teams_run(2, WAYS_WITH_TCP, send_and_put, NULL);
}

struct partitioning {
	enum shunt_scope scope;
	uint32_t partitions, bytes, blocks, threads;
	bool binds;
};

/* Even rounds start and wait on the host, and odd ones are all one graph. */
static void pass_partitions(struct team *team, enum buffer_kind kind,
			    const struct partitioning *how)
{
	struct stage stage = stage_create(team, kind, (size_t)how->partitions * how->bytes);
	struct shunt_segment *segment = NULL;
	struct shunt_transfer_attr attr;
	struct ring ring;

	memset(&attr, 0, sizeof(attr));
	attr.partitions = how->partitions;
	if (how->binds)
		must(shunt_segment_create(team->hub, stage.in.at, stage.in.length, TEST_TIMEOUT_MS,
					  &segment));
	ring = ring_create(team, 2, stage.out.at, stage.in.at, stage.in.length, &attr);
	give_handles(&ring, &stage.given);
	stage.given.scope = how->scope;
	stage.given.length = how->bytes;
	for (uint32_t round = 0; round < team_count(team, 2, 2, 10); round++) {
		void *graph;

		stage.given.first_round = round;
		if (round % 2) {
			require(!cu.cuStreamBeginCapture(team->stream, CUDA_CAPTURE_GLOBAL));
			must(shunt_enqueue_start(&team->queue, ring.transfers, 2));
		} else {
			must(shunt_transfer_start(ring.transfers, 2));
		}
		launch(team->stream, mark_partitions, how->blocks, how->threads, stage.given);
		launch(team->stream, await_partitions, how->blocks, how->threads, stage.given);
		if (round % 2) {
			must(shunt_enqueue_wait(&team->queue, ring.transfers, 2));
			graph = team_end_capture(team);
			require(!cu.cuGraphLaunch(graph, team->stream) &&
				!cu.cuGraphExecDestroy(graph));
		}
		for (int i = 0; i < 2 && round % 2 == 0; i++)
			must(shunt_transfer_wait(ring.transfers[i], TEST_TIMEOUT_MS / 4, NULL));
		stage_check(team, &stage);
	}
	ring_free(&ring);
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	stage_destroy(&stage);
}

static void mark_and_test(struct team *team)
{
	static const struct partitioning ways[] = {
		{ SHUNT_SCOPE_THREAD, PARTITIONS, 12, 1, PARTITIONS, false },
		{ SHUNT_SCOPE_WARP, 24, 5000, 3, 128, true },
		{ SHUNT_SCOPE_BLOCK, 6, 400000, 6, 256, false },
		{ SHUNT_SCOPE_THREAD, 4, 20000, 1, 4, false },
	};

	for (size_t i = 0; i < sizeof(ways) / sizeof(ways[0]); i++) {
		pass_partitions(team, BUFFER_CUDA_MALLOC, &ways[i]);
		pass_partitions(team, BUFFER_PINNED, &ways[i]);
	}
}

static void partitions_are_whole_when_kernels_see_them(int rank, int socket)
{
	teams_run(2, WAYS_WITH_TCP, mark_and_test, NULL);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(kernels_send_receive_and_put, 0),
		GPU_TEST(partitions_are_whole_when_kernels_see_them, 0),
	};

	return gpu_tests_run(tests, sizeof(tests) / sizeof(tests[0]), argc, argv);
}
