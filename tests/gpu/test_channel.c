// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Channels from streams, graphs and the host: every kind of memory, size, start and wait. */
#include <stdlib.h>

#include "gpu/team.h"
#include "util/compiler.h"

#define GUARD_BYTES 64
#define GUARD_SEED 77
/* More than a link's cells hold. */
#define LONG_BYTES (9 * MIB + 3)

static const enum buffer_kind kinds[] = { BUFFER_CUDA_MALLOC, BUFFER_PINNED, BUFFER_MALLOC };

static void require_length(struct shunt_transfer *transfer, int result, uint64_t length)
{
	struct shunt_transfer_status status;

	must(shunt_transfer_result(transfer, &status) - result);
	require(status.result == result && status.length == length);
}

/* `shift` misaligns both buffers, each by its own amount. */
static void pass_round(struct team *team, const struct buffer *out, const struct buffer *in,
		       size_t length, size_t shift)
{
	struct ring ring = ring_create(team, 1, out->at + shift, in->at + 2 * shift, length, NULL);

	buffer_fill(out, shift, length, length + team->rank);
	buffer_fill(in, 2 * shift + length, GUARD_BYTES, GUARD_SEED);
	if (shift % 2) {
		must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
	} else {
		must(shunt_enqueue_start(&team->queue, ring.transfers, 2));
		must(shunt_enqueue_wait(&team->queue, ring.transfers, 2));
	}
	team_sync(team);
	require_length(ring.transfers[RING_SEND], 0, length);
	require_length(ring.transfers[RING_RECEIVE], 0, length);
	require(buffer_holds(in, 2 * shift, length, length + team->previous));
	require(buffer_holds(in, 2 * shift + length, GUARD_BYTES, GUARD_SEED));
	ring_free(&ring);
}

static void pass_every_size(struct team *team)
{
	static const size_t lengths[] = {
		0, 1, 8, 24, 25, 4097, 8193, 65536, 65537, 100001, 600000
	};
	static const size_t shifts[] = { 0, 1, 4, 16 };
	struct buffer outs[ARRAY_SIZE(kinds)], ins[ARRAY_SIZE(kinds)];
	/* These two ways copy as WAY_PROXY does, so a brief run gives them a third of the cases. */
	bool is_brief = team->way & (WAY_TCP | WAY_SLICED) && !driver_is_real && !test_is_long();
	size_t step = is_brief ? 3 : 1, turn = 0;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		outs[i] = buffer_create(NULL, kinds[i], LONG_BYTES + KIB);
		ins[i] = buffer_create(NULL, kinds[i], LONG_BYTES + KIB);
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(kinds); j++, turn++)
			for (size_t k = (i + j) % step; k < ARRAY_SIZE(lengths); k += step)
				pass_round(team, &outs[i], &ins[j], lengths[k],
					   shifts[(turn + k) % ARRAY_SIZE(shifts)]);
		pass_round(team, &outs[i], &ins[(i + team->rank) % ARRAY_SIZE(kinds)], LONG_BYTES,
			   i);
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		buffer_destroy(&outs[i]);
		buffer_destroy(&ins[i]);
	}
}

static void pass_other_gpu_memory(struct team *team)
{
	static const enum buffer_kind others[] = { BUFFER_VMM, BUFFER_POOL, BUFFER_MANAGED };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		struct buffer out = buffer_create(NULL, others[i], 3 * MIB);
		struct buffer in = buffer_create(NULL, others[i], 3 * MIB);

		pass_round(team, &out, &in, 3 * MIB - KIB, 0);
		buffer_destroy(&out);
		buffer_destroy(&in);
	}
}

static void pass_all_memory(struct team *team)
{
	pass_every_size(team);
	pass_other_gpu_memory(team);
}

static void every_kind_of_memory_meets_every_other(int rank, int socket)
{
	teams_run(2, WAYS_WITH_TCP, pass_all_memory, NULL);
}

enum place {
	ON_STREAM,
	CAPTURED,
	BUILT,
	ON_HOST,
	PLACES
};

typedef int enqueuer(struct shunt_queue *queue, struct shunt_transfer *const *transfers,
		     size_t count);

static void *make_graph(struct team *team, enum place place, enqueuer *enqueue, struct ring *ring)
{
	struct shunt_queue queue;
	void *graph;

	if (place == CAPTURED) {
		require(!cu.cuStreamBeginCapture(team->stream, CUDA_CAPTURE_GLOBAL));
		must(enqueue(&team->queue, ring->transfers, 2));
		return team_end_capture(team);
	}
	if (place != BUILT)
		return NULL;
	require(!cu.cuGraphCreate(&graph, 0));
	shunt_cuda_in_graph(&queue, graph, NULL, 0);
	must(enqueue(&queue, &ring->transfers[RING_SEND], 1));
	must(enqueue(&queue, &ring->transfers[RING_RECEIVE], 1));
	return graph_finish(graph);
}

static void start_here_and_wait_there(struct team *team, enum place start, enum place wait,
				      const struct buffer *out, const struct buffer *in)
{
	struct ring ring = ring_create(team, 2, out->at, in->at, out->length, NULL);
	void *starts = make_graph(team, start, shunt_enqueue_start, &ring);
	void *waits = make_graph(team, wait, shunt_enqueue_wait, &ring);

	for (int round = 0; round < 3; round++) {
		buffer_fill(out, 0, out->length, 10 * round + team->rank);
		if (start == ON_HOST)
			must(shunt_transfer_start(ring.transfers, 2));
		else if (start == ON_STREAM)
			must(shunt_enqueue_start(&team->queue, ring.transfers, 2));
		else
			require(!cu.cuGraphLaunch(starts, team->stream));
		for (int i = 0; i < 2 && wait == ON_HOST; i++)
			must(shunt_transfer_wait(ring.transfers[i], TEST_TIMEOUT_MS / 4, NULL));
		if (wait == ON_STREAM)
			must(shunt_enqueue_wait(&team->queue, ring.transfers, 2));
		else if (wait != ON_HOST)
			require(!cu.cuGraphLaunch(waits, team->stream));
		if (wait != ON_HOST)
			team_sync(team);
		require(buffer_holds(in, 0, in->length, 10 * round + team->previous));
	}
	ring_free(&ring);
	team_sync(team);
	require(!starts || !cu.cuGraphExecDestroy(starts));
	require(!waits || !cu.cuGraphExecDestroy(waits));
}

static void note_free(void *is_freed)
{
	WRITE_ONCE(*(bool *)is_freed, true);
}

static struct gate make_gate(const struct team *team)
{
	struct gate gate = gate_create(true);

	gate.stream = team->stream;
	return gate;
}

/* The host has counted none of the graph's runs, which must not pass for the stream's. */
static void start_behind_a_graph(struct team *team)
{
	static bool is_freed;
	struct shunt_transfer_attr attr = { .size = sizeof(attr),
					    .on_free = note_free,
					    .user = &is_freed };
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 16);
	struct ring ring = ring_create(team, 2, buffer.at, buffer.at + 8, 8, &attr);
	struct shunt_transfer *receive = ring.transfers[RING_RECEIVE];
	void *graph = make_graph(team, CAPTURED, shunt_enqueue_run, &ring);
	struct gate before_graph = make_gate(team), before_start = make_gate(team);

	is_freed = false;
	/* A first launch may wait for the GPU, so it must not come behind a gate. */
	buffer_fill(&buffer, 0, 8, 0);
	require(!cu.cuGraphLaunch(graph, team->stream));
	team_sync(team);
	buffer_fill(&buffer, 0, 8, 1);
	gate_close(&before_graph);
	require(!cu.cuGraphLaunch(graph, team->stream));
	gate_close(&before_start);
	must(shunt_enqueue_start(&team->queue, ring.transfers, 2));
	shunt_transfer_destroy(ring.transfers[RING_SEND]);
	gate_open(&before_graph);
	while (memcmp(buffer.at + 8, buffer.at, 8) != 0)
		test_sleep_us(100);
	team_meet(team);
	/* CUDA does not promise that this returns while a stream stands still. */
	require(driver_is_real || !cu.cuGraphExecDestroy(graph));
	require_error(shunt_transfer_wait(receive, 30, NULL), -ETIMEDOUT, "not been started");
	require(shunt_transfer_result(receive, NULL) == -EINPROGRESS && !READ_ONCE(is_freed));
	require_error(shunt_transfer_start(&receive, 1), -EBUSY, "yet to end");
	pattern_fill(buffer.at, 8, 2);
	gate_open(&before_start);
	must(shunt_transfer_wait(receive, TEST_TIMEOUT_MS / 4, NULL));
	require(pattern_matches(buffer.at + 8, 8, 2));
	team_sync(team);
	require(!driver_is_real || !cu.cuGraphExecDestroy(graph));
	while (!READ_ONCE(is_freed))
		test_sleep_us(100);
	shunt_transfer_destroy(receive);
	buffer_destroy(&buffer);
}

static void mix_places(struct team *team)
{
	static const size_t lengths[] = { 8, 200000 };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		enum buffer_kind kind = i % 2 ? BUFFER_MALLOC : BUFFER_CUDA_MALLOC;
		struct buffer out = buffer_create(NULL, kind, lengths[i / 2]);
		struct buffer in = buffer_create(NULL, kind, lengths[i / 2]);

		for (enum place start = 0; start < PLACES; start++)
			for (enum place wait = 0; wait < PLACES; wait++)
				start_here_and_wait_there(team, start, wait, &out, &in);
		buffer_destroy(&out);
		buffer_destroy(&in);
	}
	start_behind_a_graph(team);
}

static void any_start_meets_any_wait(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, mix_places, NULL);
}

/* A wait for what never starts holds the stream's start back, until the hub releases it. */
static void end_behind_a_graph(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 16);
	struct ring ring = ring_create(team, 2, buffer.at, buffer.at + 8, 8, NULL);
	struct ring idle = ring_create(team, 3, NULL, NULL, 0, NULL);
	void *graph = make_graph(team, CAPTURED, shunt_enqueue_run, &ring);
	struct gate gate = make_gate(team);

	gate_close(&gate);
	require(!cu.cuGraphLaunch(graph, team->stream) && !cu.cuGraphExecDestroy(graph));
	must(shunt_enqueue_wait(&team->queue, idle.transfers, 1));
	must(shunt_enqueue_start(&team->queue, ring.transfers, 2));
	gate_open(&gate);
	require_error(shunt_hub_destroy(team->hub, 100), -ETIMEDOUT, "tag 2 had not ended");
	team->hub = NULL;
	buffer_destroy(&buffer);
}

static void a_hub_that_ends_tells_of_a_queued_start(int rank, int socket)
{
	teams_run(1, WAY_MAPPED | WAY_PROXY, end_behind_a_graph, NULL);
}

static void receive_other_length(struct team *team, enum buffer_kind kind, size_t sent, size_t room)
{
	struct buffer out = buffer_create(NULL, kind, sent + 1);
	struct buffer in = buffer_create(NULL, kind, room + GUARD_BYTES);
	size_t kept = min_u64(sent, room);
	struct shunt_transfer *both[2];

	buffer_fill(&out, 0, sent, team->rank);
	buffer_fill(&in, kept, GUARD_BYTES, GUARD_SEED);
	must(shunt_enqueue_send(&team->queue, team_channel(team, team->next, 3, 0), out.at, sent,
				&both[0]));
	must(shunt_recv_create(team_channel(team, team->previous, 3, 0), in.at, room, NULL,
			       &both[1]));
	must(shunt_enqueue_run(&team->queue, &both[1], 1));
	must(shunt_enqueue_wait(&team->queue, both, 1));
	team_sync(team);
	require_length(both[0], 0, sent);
	require_length(both[1], sent > room ? -EMSGSIZE : 0, kept);
	require(sent <= room || strstr(shunt_last_error(), "longer than"));
	require(buffer_holds(&in, 0, kept, team->previous));
	require(buffer_holds(&in, kept, GUARD_BYTES, GUARD_SEED));
	shunt_transfer_destroy(both[0]);
	shunt_transfer_destroy(both[1]);
	buffer_destroy(&out);
	buffer_destroy(&in);
}

static void receive_other_lengths(struct team *team)
{
	static const size_t lengths[] = { 0, 5, 16, 1000, 70000, 300000 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		for (size_t j = 0; j < ARRAY_SIZE(lengths); j++)
			receive_other_length(team, kinds[(i + j) % 2 * 2], lengths[i], lengths[j]);
}

/* The place of a packed byte, found by other means than the library's. */
static ptrdiff_t place_of(size_t offset, size_t block, const struct shunt_stride *strides)
{
	ptrdiff_t place = offset % block;

	offset /= block;
	for (int i = 0; i < SHUNT_MAX_STRIDES && strides[i].count; i++) {
		place += (ptrdiff_t)(offset % strides[i].count) * strides[i].stride;
		offset /= strides[i].count;
	}
	return place;
}

struct shape {
	size_t origin, block, length;
	struct shunt_stride strides[SHUNT_MAX_STRIDES];
};

#define FIELD_BYTES MIB

/* The message must land on the same places of the receiver's field, and nowhere else. */
static void pass_shape(struct team *team, enum buffer_kind kind, const struct shape *shape)
{
	struct buffer out = buffer_create(NULL, kind, FIELD_BYTES);
	struct buffer in = buffer_create(NULL, kind, FIELD_BYTES);
	struct shunt_transfer_attr attr = { .size = sizeof(attr) };
	char *sent = malloc(FIELD_BYTES), *expected = malloc(FIELD_BYTES);
	struct ring ring;

	require(sent && expected);
	memcpy(attr.strides, shape->strides, sizeof(attr.strides));
	ring = ring_create(team, 4, out.at + shape->origin, in.at + shape->origin, shape->block,
			   &attr);
	buffer_fill(&out, 0, FIELD_BYTES, team->rank);
	buffer_fill(&in, 0, FIELD_BYTES, GUARD_SEED);
	must(shunt_enqueue_run(&team->queue, ring.transfers, 2));
	team_sync(team);
	require_length(ring.transfers[RING_RECEIVE], 0, shape->length);
	pattern_fill(sent, FIELD_BYTES, team->previous);
	pattern_fill(expected, FIELD_BYTES, GUARD_SEED);
	for (size_t i = 0; i < shape->length; i++) {
		size_t at = shape->origin + place_of(i, shape->block, shape->strides);

		expected[at] = sent[at];
	}
	if (kind_on_gpu(kind))
		require(!cu.cuMemcpy((uintptr_t)sent, (uintptr_t)in.at, FIELD_BYTES));
	require(!memcmp(kind_on_gpu(kind) ? sent : in.at, expected, FIELD_BYTES));
	ring_free(&ring);
	buffer_destroy(&out);
	buffer_destroy(&in);
	free(sent);
	free(expected);
}

static void pass_shapes(struct team *team)
{
	static const struct shape shapes[] = {
		{ 0, 4, 12, { { 3, 12 } } },
		{ 8, 8, 80000, { { 100, 24 }, { 100, 4000 } } },
		{ 3, 5, 1050, { { 7, 11 }, { 1, 1 }, { 5, 100 }, { 6, 1000 } } },
		{ 900000, 400, 200000, { { 500, -1600 } } },
		{ 16, 16, 6400, { { 4, 16 }, { 100, 256 } } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		for (size_t j = 0; j < ARRAY_SIZE(shapes); j++)
			pass_shape(team, kinds[i], &shapes[j]);
}

static void pass_odd_buffers(struct team *team)
{
	receive_other_lengths(team);
	pass_shapes(team);
}

static void lengths_may_differ_and_buffers_be_strided(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, pass_odd_buffers, NULL);
}

static void send_to_self(struct team *team)
{
	struct team alone = *team;
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, LONG_BYTES + KIB);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, LONG_BYTES + KIB);

	alone.next = alone.previous = team->rank;
	pass_round(&alone, &out, &in, 8, 0);
	pass_round(&alone, &out, &in, LONG_BYTES, 0);
	buffer_destroy(&out);
	buffer_destroy(&in);
}

/* Waiting for the send first, only a wait that moves other transfers too can end. */
static void send_ahead(struct team *team, bool binds)
{
	size_t length = driver_is_real ? 256 * MIB : test_size(10 * MIB, 256 * MIB);
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, length);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, length);
	struct ring ring = ring_create(team, 5, out.at, in.at, length, NULL);
	struct shunt_segment *segment = NULL;

	if (binds)
		must(shunt_segment_create(team->hub, in.at, length, TEST_TIMEOUT_MS, &segment));
	buffer_fill(&out, 0, length, binds + team->rank);
	buffer_fill(&in, 0, length, team->rank + 9);
	/* On the double, faulting these pages in can take a busy host longer than a GPU may wait.
	 */
	team_meet(team);
	for (int i = 0; i < 2; i++)
		must(shunt_enqueue_start(&team->queue, &ring.transfers[i], 1));
	for (int i = 0; i < 2; i++)
		must(shunt_enqueue_wait(&team->queue, &ring.transfers[i], 1));
	team_sync(team);
	require_length(ring.transfers[RING_RECEIVE], 0, length);
	require(buffer_holds(&in, 0, length, binds + team->previous));
	ring_free(&ring);
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	buffer_destroy(&out);
	buffer_destroy(&in);
}

/* In one call, and with the receiver's end of the message both aligned and not. */
static void exchange_in_a_segment(struct team *team)
{
	struct buffer out = buffer_create(NULL, BUFFER_CUDA_MALLOC, LONG_BYTES + KIB);
	struct buffer in = buffer_create(NULL, BUFFER_CUDA_MALLOC, LONG_BYTES + KIB);
	struct shunt_segment *segment;

	must(shunt_segment_create(team->hub, in.at, in.length, TEST_TIMEOUT_MS, &segment));
	pass_round(team, &out, &in, LONG_BYTES, 1);
	pass_round(team, &out, &in, LONG_BYTES - 1, 16);
	/* A buffer outside the segment is still staged. */
	pass_round(team, &in, &out, LONG_BYTES - 2, 3);
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	buffer_destroy(&out);
	buffer_destroy(&in);
}

static void go_round_the_ring(struct team *team)
{
	send_ahead(team, false);
	if (team_is_mapped(team)) {
		send_ahead(team, true);
		exchange_in_a_segment(team);
	}
	send_to_self(team);
}

static void a_ring_sends_ahead_of_its_receives(int rank, int socket)
{
	teams_run(3, WAYS_WITH_TCP, go_round_the_ring, NULL);
}

/* The sender's program does nothing more until the receiver has it all. */
static void send_and_do_nothing(struct team *team)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, LONG_BYTES);
	struct shunt_channel *channel = team_channel(team, team->next, 6, 0);
	struct shunt_transfer *send = NULL;

	if (!team->rank) {
		buffer_fill(&buffer, 0, LONG_BYTES, 6);
		must(shunt_enqueue_send(&team->queue, channel, buffer.at, LONG_BYTES, &send));
		team_sync(team);
		require_error(shunt_transfer_wait(send, 0, NULL), -ETIMEDOUT, "the other end");
	}
	team_meet(team);
	if (team->rank) {
		must(shunt_enqueue_recv(&team->queue, channel, buffer.at, LONG_BYTES, NULL));
		team_sync(team);
		require(buffer_holds(&buffer, 0, LONG_BYTES, 6));
	}
	team_meet(team);
	if (send)
		must(shunt_transfer_wait(send, TEST_TIMEOUT_MS / 4, NULL));
	shunt_transfer_destroy(send);
	buffer_destroy(&buffer);
}

static void await_partition(struct shunt_transfer *receive, uint32_t partition)
{
	int result;

	while (!(result = shunt_partition_arrived(receive, partition)))
		test_sleep_us(20);
	must(result - 1);
}

/* `is_late` has the receive start only once the sender has given up polling for it. */
static void pass_alone(struct team *team, struct shunt_transfer *transfer, void *graph,
		       bool is_late)
{
	if (team->rank && !is_late) {
		must(shunt_enqueue_start(&team->queue, &transfer, 1));
		team_sync(team);
	}
	team_meet(team);
	if (team->rank && is_late)
		test_sleep_us(20000);
	if (graph)
		require(!cu.cuGraphLaunch(graph, team->stream));
	else if (!team->rank || is_late)
		must(shunt_enqueue_run(&team->queue, &transfer, 1));
	else
		must(shunt_enqueue_wait(&team->queue, &transfer, 1));
	team_sync(team);
}

static void replay_alone(struct team *team, const struct buffer *buffer, size_t sent, size_t room)
{
	struct shunt_channel *channel = team_channel(team, !team->rank, 9, 0);
	size_t kept = min_u64(sent, room);
	struct shunt_transfer *transfer;
	void *graph = NULL;

	must(team->rank ? shunt_recv_create(channel, buffer->at, room, NULL, &transfer) :
			  shunt_send_create(channel, buffer->at, sent, NULL, &transfer));
	for (int round = 0; round < 5; round++) {
		if (round == 2 && !team->rank) {
			require(!cu.cuStreamBeginCapture(team->stream, CUDA_CAPTURE_GLOBAL));
			must(shunt_enqueue_run(&team->queue, &transfer, 1));
			graph = team_end_capture(team);
		}
		if (!team->rank)
			buffer_fill(buffer, 0, sent, round);
		else
			buffer_fill(buffer, kept, GUARD_BYTES, GUARD_SEED);
		pass_alone(team, transfer, graph, round % 2);
		require_length(transfer, team->rank && sent > room ? -EMSGSIZE : 0,
			       team->rank ? kept : sent);
		require(buffer_holds(buffer, 0, kept, round));
		require(!team->rank || buffer_holds(buffer, kept, GUARD_BYTES, GUARD_SEED));
	}
	require(!graph || !cu.cuGraphExecDestroy(graph));
	shunt_transfer_destroy(transfer);
}

/* The second run of each finds its first still pending. */
static void run_behind_a_start(struct team *team, const struct buffer *buffer, size_t length)
{
	struct shunt_channel *channel = team_channel(team, !team->rank, 10, 0);
	struct shunt_transfer *transfer;

	buffer_fill(buffer, 0, length, team->rank);
	must(team->rank ? shunt_recv_create(channel, buffer->at, length, NULL, &transfer) :
			  shunt_send_create(channel, buffer->at, length, NULL, &transfer));
	for (int late = 0; late < 2; late++) {
		team_meet(team);
		if (team->rank == late)
			test_sleep_us(20000);
		must(shunt_enqueue_start(&team->queue, &transfer, 1));
		must(shunt_enqueue_run(&team->queue, &transfer, 1));
		team_sync(team);
		require_length(transfer, 0, length);
		require(buffer_holds(buffer, 0, length, 0));
	}
	shunt_transfer_destroy(transfer);
}

static void take_quick_ways(struct team *team)
{
	const size_t length = 4 * MIB + 24;
	struct buffer bound = buffer_create(NULL, BUFFER_CUDA_MALLOC, length + KIB);
	struct buffer unbound = buffer_create(NULL, BUFFER_CUDA_MALLOC, length + KIB);
	struct shunt_segment *segment;

	must(shunt_segment_create(team->hub, bound.at, bound.length, TEST_TIMEOUT_MS, &segment));
	replay_alone(team, &bound, 13, 24);
	replay_alone(team, &bound, 24, 8);
	run_behind_a_start(team, &bound, 16);
	if (team_is_mapped(team)) {
		replay_alone(team, &bound, length, length + 8);
		replay_alone(team, &bound, length, length - 8);
		replay_alone(team, &unbound, length, length);
		run_behind_a_start(team, &bound, length);
	}
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	buffer_destroy(&bound);
	buffer_destroy(&unbound);
}

static void a_lone_transfer_meets_an_early_or_a_late_partner(int rank, int socket)
{
	teams_run(2, WAYS_USUAL, take_quick_ways, NULL);
}

/* The receiver has half as many, so one of its own arrives with two of the sender's. */
static void pass_partitions(struct team *team, enum buffer_kind kind, size_t bytes, bool binds)
{
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .partitions = 140 };
	struct buffer out = buffer_create(NULL, kind, 140 * bytes + 1);
	struct buffer in = buffer_create(NULL, kind, 140 * bytes + 1);
	struct shunt_segment *segment = NULL;
	struct ring ring;

	if (binds)
		must(shunt_segment_create(team->hub, in.at, in.length, TEST_TIMEOUT_MS, &segment));
	must(shunt_send_create(team_channel(team, team->next, 7, SHUNT_CHANNEL_PARTITIONED), out.at,
			       140 * bytes, &attr, &ring.transfers[0]));
	attr.partitions = 70;
	must(shunt_recv_create(team_channel(team, team->previous, 7, SHUNT_CHANNEL_PARTITIONED),
			       in.at, 140 * bytes, &attr, &ring.transfers[1]));
	for (int round = 0; round < 4; round++) {
		struct shunt_transfer *send = ring.transfers[0], *receive = ring.transfers[1];

		must(round % 2 ? shunt_enqueue_start(&team->queue, ring.transfers, 2) :
				 shunt_transfer_start(ring.transfers, 2));
		buffer_fill(&out, 0, 2 * bytes, round + team->rank);
		must(shunt_partition_ready(send, 1, 1));
		require(!bytes || !shunt_partition_arrived(receive, 0));
		team_meet(team);
		must(shunt_partition_ready(send, 0, 1));
		require_error(shunt_partition_ready(send, 1, 1), -EALREADY, "partition 1");
		await_partition(receive, 0);
		require(buffer_holds(&in, 0, 2 * bytes, round + team->previous));
		/* It is the program's now, and the wait must not write it again. */
		buffer_fill(&in, 0, 2 * bytes, GUARD_SEED);
		buffer_fill(&out, 2 * bytes, 138 * bytes, round + team->rank);
		must(shunt_partition_ready(send, 100, 40));
		must(shunt_partition_ready(send, 2, 98));
		for (int i = 0; i < 2 && round < 2; i++)
			must(shunt_transfer_wait(ring.transfers[i], TEST_TIMEOUT_MS / 4, NULL));
		if (round >= 2)
			must(shunt_enqueue_wait(&team->queue, ring.transfers, 2));
		team_sync(team);
		require(shunt_partition_arrived(receive, 69) == 1);
		require(buffer_holds(&in, 0, 2 * bytes, GUARD_SEED));
		require(buffer_holds(&in, 2 * bytes, 138 * bytes, round + team->previous));
	}
	ring_free(&ring);
	must(shunt_segment_destroy(segment, TEST_TIMEOUT_MS));
	buffer_destroy(&out);
	buffer_destroy(&in);
}

static void refuse_other_total(struct team *team)
{
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .partitions = 2 };
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 1000);
	struct shunt_channel *channel =
		team_channel(team, team->next, 8, SHUNT_CHANNEL_PARTITIONED);
	struct shunt_transfer *transfer;

	buffer_fill(&buffer, 0, 1000, team->rank);
	must(team->rank ? shunt_recv_create(channel, buffer.at, 1000, &attr, &transfer) :
			  shunt_send_create(channel, buffer.at, 500, &attr, &transfer));
	must(shunt_transfer_start(&transfer, 1));
	if (!team->rank)
		must(shunt_partition_ready(transfer, 0, 2));
	must(shunt_transfer_wait(transfer, TEST_TIMEOUT_MS / 4, NULL) +
	     (team->rank ? EMSGSIZE : 0));
	require(buffer_holds(&buffer, 0, 1000, team->rank));
	shunt_transfer_destroy(transfer);
	buffer_destroy(&buffer);
}

static void work_from_the_host(struct team *team)
{
	send_and_do_nothing(team);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		pass_partitions(team, kinds[i], i ? 4 : 5000, false);
	pass_partitions(team, BUFFER_CUDA_MALLOC, 1000, true);
	pass_partitions(team, BUFFER_CUDA_MALLOC, 0, false);
	refuse_other_total(team);
}

static void sends_move_unaided_and_partitions_arrive_whole(int rank, int socket)
{
	teams_run(2, WAYS_WITH_TCP, work_from_the_host, NULL);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(every_kind_of_memory_meets_every_other, 0),
		GPU_TEST(any_start_meets_any_wait, 0),
		GPU_TEST(a_hub_that_ends_tells_of_a_queued_start, TEST_DOUBLE_ONLY),
		GPU_TEST(lengths_may_differ_and_buffers_be_strided, 0),
		GPU_TEST(a_ring_sends_ahead_of_its_receives, 0),
		GPU_TEST(a_lone_transfer_meets_an_early_or_a_late_partner, 0),
		GPU_TEST(sends_move_unaided_and_partitions_arrive_whole, 0),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
