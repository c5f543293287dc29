// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * GPUDirect RDMA over the model ConnectX. The model finds the memory by the descriptor and offset
 * that it was given, and counts the bytes that it moves, so whatever else moved was staged.
 */
#include <inttypes.h>
#include <shunt/rma.h>
#include <shunt/verbs.h>
#include <stdio.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "gpu/transfer.h"
#include "util/compiler.h"

#define ALL_ACCESS                                                                         \
	(SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_REMOTE_READ | \
	 SHUNT_ACCESS_REMOTE_ATOMIC)
#define SLOT_BYTES (128 * KIB)

static const char *const kind_names[] = { "cuMemAlloc", "VMM", "shunt_alloc", "private VMM" };
static struct connectx_controls *nic;
static char doing[128];

#define check(condition) ((condition) ? (void)0 : explain(#condition, __LINE__))

static void explain(const char *condition, int line)
{
	const struct connectx_gpu_region *last = &nic->last_gpu_region;

	fprintf(stderr,
		"While %s, over %s, as %s:\n"
		"  the NIC has taken %" PRIu64 " GPU regions; the last has %" PRIu64
		" bytes at %#" PRIx64 ", at offset %#" PRIx64 " in a dma-buf of %" PRIu64
		" bytes at %#" PRIx64 "\n"
		"  it has read %" PRIu64 " and written %" PRIu64 " bytes of GPU memory\n",
		doing, gpu_test_network, nic->wants_peer_memory ? "peer memory" : "a dma-buf",
		nic->gpu_regions, last->length, last->iova, last->offset, last->exported_length,
		last->exported_at, nic->gpu_bytes_read, nic->gpu_bytes_written);
	require_failed(condition, __FILE__, line);
}

static void check_last_region_covers(const char *at, size_t length)
{
	const struct connectx_gpu_region *last = &nic->last_gpu_region;

	check(last->is_dmabuf == !nic->wants_peer_memory);
	check((uintptr_t)at >= last->iova &&
	      range_within((uintptr_t)at - last->iova, length, last->length));
	check(!last->is_dmabuf || last->exported_at + last->offset == last->iova);
}

/* Only the double can tell. */
static uint64_t copies_by_the_library(void)
{
	return controls ? controls->copies() : 0;
}

static void check_message(struct end *end, const struct buffer *buffer, size_t offset,
			  size_t length)
{
	uint64_t *moved = end->rank ? &nic->gpu_bytes_written : &nic->gpu_bytes_read;
	uint64_t before = *moved;

	snprintf(doing, sizeof(doing), "%s %zu bytes at %p + %zu, in %zu from %s",
		 end->rank ? "receiving" : "sending", length, buffer->at, offset, buffer->length,
		 kind_names[buffer->kind]);
	if (transfer(end, buffer, offset, length) != SHUNT_PROTOCOL_READ)
		explain(path_of(end, buffer).why, __LINE__);
	check(*moved - before == length);
}

static void check_messages(struct end *end, enum buffer_kind kind, size_t length)
{
	/* Small allocations share a page, so the second starts in the middle of one. */
	struct buffer neighbour = buffer_create(NULL, BUFFER_CUDA_MALLOC, 512);
	struct buffer buffer = buffer_create(end->context, kind, length);
	uint64_t regions = nic->gpu_regions;

	check_message(end, &buffer, 0, length);
	check_last_region_covers(buffer.at, length);
	/* A CQE could carry the first two. */
	check_message(end, &buffer, 1 + end->rank, 1);
	check_message(end, &buffer, length - 32, 32);
	check_message(end, &buffer, length / 4 + 3 * end->rank, length / 2 + 1);
	check(nic->gpu_regions == regions + 1);
	buffer_destroy(&buffer);
	buffer_destroy(&neighbour);
}

static void check_put_and_get(struct end *end)
{
	const size_t length = MIB + 5, half = 2 * MIB;
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 2 * half);
	uint64_t read = nic->gpu_bytes_read, written = nic->gpu_bytes_written;
	struct shunt_window *window = NULL;
	struct shunt_request *request;
	struct shunt_remote *remote;
	struct shunt_key key;

	snprintf(doing, sizeof(doing), "%s a put and a get", end->rank ? "serving" : "making");
	transfer_prepare(end, &buffer, 7, length, 1);
	if (end->rank) {
		check(!shunt_window_create(end->worker, buffer.at + 4, half, NULL, &window));
		check_last_region_covers(buffer.at + 4, half);
		check(!shunt_window_key(window, &key) && tell(end->socket, &key, sizeof(key)));
	} else {
		check(hear(end->socket, &key, sizeof(key)));
		check(!shunt_remote_open(end->peer, &key, sizeof(key), &remote));
		check(!shunt_put(remote, 3, buffer.at + 7, length, NULL, NULL));
		check(!shunt_rma_flush(end->worker, end->peer, &request) &&
		      !request_finish(request, NULL));
		check(!shunt_get(remote, 3, buffer.at + half, length, NULL, &request) &&
		      !request_finish(request, NULL));
		shunt_remote_close(remote);
	}
	end_meet(end);
	check(buffer_holds(&buffer, end->rank ? 7 : half, length, 1));
	/* The flush reads one byte back from the target. */
	check(nic->gpu_bytes_read - read == length + end->rank);
	check(nic->gpu_bytes_written - written == length);
	check(!shunt_window_destroy(window, TEST_TIMEOUT_MS));
	end_meet(end);
	buffer_destroy(&buffer);
}

static void check_transfers(int rank, int socket, bool as_peer_memory)
{
	struct end end = end_join_on_gpu(rank, socket, 0);

	nic->wants_peer_memory = as_peer_memory;
	check_put_and_get(&end);
	for (int kind = 0; kind <= BUFFER_VMM_PRIVATE; kind++)
		check_messages(&end, kind, CHUNK_BYTES + 64 * KIB);
	check_messages(&end, BUFFER_CUDA_MALLOC, 1000);
	check(!stats_of(&end).staged_transfers && !copies_by_the_library());
	end_leave(&end);
}

static void transfers_go_straight_between_dmabufs(int rank, int socket)
{
	check_transfers(rank, socket, false);
}

static void transfers_go_straight_between_peer_memory(int rank, int socket)
{
	check_transfers(rank, socket, true);
}

/* A QP that is connected to itself, and slots of GPU memory that start at an odd place. */
struct loop {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
	struct buffer buffer;
	struct shunt_mr *mr;
};

enum slot {
	SOURCE,
	SENT_SHORT,
	SENT_LONG,
	WRITTEN,
	READ_SHORT,
	READ_LONG,
	COUNTER,
	FETCHED,
	SLOTS
};

static size_t offset_of(enum slot slot)
{
	return 5000 + slot * SLOT_BYTES;
}

static struct loop loop_open(void)
{
	struct shunt_qp_attr attr = { .size = sizeof(attr), .flags = SHUNT_QP_SIGNAL_ALL };
	struct loop loop = { .buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 2 * MIB) };
	struct shunt_qp_address address;

	check(!shunt_device_open(NULL, CONNECTX_DEVICE, NULL, &loop.device));
	check(!strcmp(shunt_device_query(loop.device)->plugin, gpu_test_network));
	check(!shunt_pd_create(loop.device, &loop.pd) &&
	      !shunt_cq_create(loop.device, NULL, &loop.cq));
	attr.send_cq = attr.recv_cq = loop.cq;
	check(!shunt_qp_create(loop.pd, &attr, &loop.qp) &&
	      !shunt_qp_get_address(loop.qp, &address) && !shunt_qp_connect(loop.qp, &address));
	return loop;
}

static void loop_close(struct loop *loop)
{
	check(!shunt_mr_deregister(loop->mr) && !shunt_qp_destroy(loop->qp));
	check(!shunt_cq_destroy(loop->cq) && !shunt_pd_destroy(loop->pd));
	check(!shunt_device_close(loop->device));
	buffer_destroy(&loop->buffer);
}

static void loop_run(struct loop *loop, uint32_t opcode, enum slot from, enum slot to,
		     size_t length)
{
	char *source = loop->buffer.at + offset_of(from), *target = loop->buffer.at + offset_of(to);
	bool fetches = opcode >= SHUNT_WR_READ, sends = opcode == SHUNT_WR_SEND;
	struct shunt_sge sge = { fetches ? target : source, length, shunt_mr_lkey(loop->mr) };
	struct shunt_sge landing = { target, length, sge.lkey };
	struct shunt_recv_wr recv = { .sges = &landing, .nr_sges = 1 };
	struct shunt_send_wr wr = { .sges = &sge,
				    .nr_sges = 1,
				    .opcode = opcode,
				    .remote = (uintptr_t)(fetches ? source : target),
				    .rkey = shunt_mr_rkey(loop->mr),
				    .operand = 5 };
	struct shunt_wc wc;

	snprintf(doing, sizeof(doing), "running opcode %u on %zu bytes, with two streams held",
		 opcode, length);
	check(!(sends && shunt_post_recv(loop->qp, &recv, NULL)));
	check(!shunt_post_send(loop->qp, &wr, NULL));
	for (int i = 0; i <= sends; i++) {
		check(shunt_cq_wait(loop->cq, &wc, 1, TEST_TIMEOUT_MS / 2) == 1);
		if (wc.status)
			explain(shunt_wc_status_name(wc.status), __LINE__);
	}
}

static uint64_t word_at(const struct loop *loop, enum slot slot)
{
	uint64_t word;

	check(!cu.cuMemcpy((uintptr_t)&word, (uintptr_t)loop->buffer.at + offset_of(slot),
			   sizeof(word)));
	return word;
}

static void run_verbs_behind(struct gate gates[2])
{
	const size_t small = 24, large = SLOT_BYTES - 3;
	struct loop loop = loop_open();
	char *start = loop.buffer.at + offset_of(SOURCE);
	uint64_t counter;

	buffer_fill(&loop.buffer, 0, loop.buffer.length, UNTOUCHED_SEED);
	buffer_fill(&loop.buffer, offset_of(SOURCE), large, 1);
	counter = word_at(&loop, COUNTER);
	snprintf(doing, sizeof(doing), "registering %llu bytes at %p", SLOTS * SLOT_BYTES, start);
	check(!shunt_mr_register(loop.pd, start, SLOTS * SLOT_BYTES, ALL_ACCESS, &loop.mr));
	check_last_region_covers(start, SLOTS * SLOT_BYTES);
	check(nic->last_gpu_region.length == SLOTS * SLOT_BYTES);

	gate_close(&gates[0]);
	gate_close(&gates[1]);
	loop_run(&loop, SHUNT_WR_SEND, SOURCE, SENT_SHORT, small);
	loop_run(&loop, SHUNT_WR_SEND, SOURCE, SENT_LONG, large);
	loop_run(&loop, SHUNT_WR_WRITE, SOURCE, WRITTEN, large);
	loop_run(&loop, SHUNT_WR_READ, SOURCE, READ_SHORT, small);
	loop_run(&loop, SHUNT_WR_READ, SOURCE, READ_LONG, large);
	loop_run(&loop, SHUNT_WR_FETCH_ADD, COUNTER, FETCHED, sizeof(counter));
	gate_open(&gates[0]);
	gate_open(&gates[1]);

	check(!shunt_mr_flush(loop.mr));
	for (enum slot slot = SENT_SHORT; slot <= READ_LONG; slot++)
		check(buffer_holds(&loop.buffer, offset_of(slot),
				   slot == SENT_SHORT || slot == READ_SHORT ? small : large, 1));
	check(word_at(&loop, FETCHED) == counter && word_at(&loop, COUNTER) == counter + 5);
	check(buffer_holds(&loop.buffer, 0, offset_of(SOURCE), UNTOUCHED_SEED));
	check(!nic->scattered_cqes && !copies_by_the_library());
	loop_close(&loop);
}

static void verbs_reach_a_gpu_whose_streams_stand_still(int rank, int socket)
{
	struct gate gates[2];

	gpu_select(0);
	gates[0] = gate_create(true);
	gates[1] = gate_create(false);
	for (int peer_memory = 0; peer_memory < 2; peer_memory++) {
		nic->wants_peer_memory = peer_memory;
		snprintf(doing, sizeof(doing), "opening the device");
		run_verbs_behind(gates);
	}
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(verbs_reach_a_gpu_whose_streams_stand_still, 0),
		GPU_TEST(transfers_go_straight_between_dmabufs, TEST_PAIR),
		GPU_TEST(transfers_go_straight_between_peer_memory, TEST_PAIR),
	};

	nic = connectx();
	require(nic);
	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
