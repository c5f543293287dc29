// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The same seeded requests and CQEs go to the plug-in and to libmlx5, and the results must agree.
 */
#include "mlx5/rig.h"
#include "support/unit.h"
#include "util/compiler.h"

#define MAX_SGE 16
#define MAX_CHAIN 4
#define MAX_DEPTH 64
#define MAX_WQE_BYTES 512
#define BLOCK 64
#define SEGMENT 16
#define UNWRITTEN 0xa5

enum {
	OURS,
	THEIRS
};

/* A request that the NIC has yet to complete. */
struct pending {
	uint64_t id;
	uint32_t counters[2], length;
	uint8_t opcode, wqe_opcode;
	bool is_signalled;
};

struct run {
	const struct shape *shape;
	uint64_t random;
	struct ours ours;
	struct theirs theirs;
	struct rings *rings[2];
	/* Where the NIC will read next: in blocks, and in receive WQEs. */
	uint32_t block, next_receive[2];
	uint32_t nr_sends, nr_receives;
	struct pending sends[MAX_DEPTH], receives[MAX_DEPTH];
	/* What the run has met. */
	uint64_t wrapped_wqes, blueflames, plain_doorbells;
};

struct request {
	struct shunt_send_wr ours;
	struct ibv_send_wr theirs;
	struct shunt_sge our_sges[MAX_SGE];
	struct ibv_sge their_sges[MAX_SGE];
	uint32_t length;
};

static char payload[4096];

static uint32_t below(struct run *run, uint64_t limit)
{
	return test_random(&run->random) % limit;
}

static void run_open(struct run *run, const struct shape *shape)
{
	*run = (struct run){ .shape = shape,
			     .random = shape->depth,
			     .rings = { &run->ours.rings, &run->theirs.rings } };
	pattern_fill(payload, sizeof(payload), 1);
	ours_open(&run->ours, shape);
	theirs_open(&run->theirs, shape);
	assert_int_equal(run->ours.rings.cq.cqe_size, shape->cqe_bytes);
	assert_int_equal(run->ours.rings.qp.sq.wqe_cnt, run->theirs.rings.qp.sq.wqe_cnt);
	assert_int_equal(run->ours.rings.qp.bf.size, run->theirs.rings.qp.bf.size);
}

static void run_close(struct run *run)
{
	ours_close(&run->ours);
	theirs_close(&run->theirs);
}

/* Some entries are empty. Only inline data is ever read, so other addresses may be anything. */
static void make_list(struct run *run, struct request *request, uint32_t count, bool is_inline)
{
	request->length = 0;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t room = is_inline ? run->shape->max_inline - request->length : 1 << 24;
		uint32_t length = below(run, 1 + (below(run, 2) ? room : min_u64(room, 32)));
		uint64_t address = is_inline ?
					   (uintptr_t)payload + below(run, sizeof(payload) / 2) :
					   test_random(&run->random);
		uint32_t key = test_random(&run->random);

		request->our_sges[i] = (struct shunt_sge){ (void *)address, length, key };
		request->their_sges[i] = (struct ibv_sge){ address, length, key };
		request->length += length;
	}
}

static uint32_t list_length(struct run *run)
{
	return below(run, 2) ? 1 : below(run, run->shape->max_sge + 1);
}

static void translate_send(struct request *request)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	const struct shunt_send_wr *wr = &request->ours;
	struct ibv_send_wr *to = &request->theirs;

	*to = (struct ibv_send_wr){
		.wr_id = wr->id,
		.sg_list = request->their_sges,
		.num_sge = wr->nr_sges,
		.opcode = opcodes[wr->opcode],
		.send_flags = (wr->flags & SHUNT_SEND_SIGNALED ? IBV_SEND_SIGNALED : 0) |
			      (wr->flags & SHUNT_SEND_INLINE ? IBV_SEND_INLINE : 0) |
			      (wr->flags & SHUNT_SEND_FENCE ? IBV_SEND_FENCE : 0),
		.imm_data = htobe32(wr->imm),
		.wr.rdma = { wr->remote, wr->rkey },
	};
	if (wr->opcode == SHUNT_WR_FETCH_ADD)
		to->wr.atomic = (typeof(to->wr.atomic)){ wr->remote, wr->operand, 0, wr->rkey };
	if (wr->opcode == SHUNT_WR_COMPARE_SWAP)
		to->wr.atomic =
			(typeof(to->wr.atomic)){ wr->remote, wr->compare, wr->operand, wr->rkey };
}

static void make_send(struct run *run, struct request *request, bool must_signal)
{
	uint32_t opcode = below(run, SHUNT_WR_COMPARE_SWAP + 1);
	bool is_atomic = opcode > SHUNT_WR_READ,
	     is_inline = opcode < SHUNT_WR_READ && below(run, 2);
	struct shunt_send_wr *wr = &request->ours;

	*wr = (struct shunt_send_wr){ .sges = request->our_sges, .opcode = opcode };
	wr->id = test_random(&run->random);
	wr->nr_sges = is_atomic ? 1 : list_length(run);
	wr->flags = is_inline ? SHUNT_SEND_INLINE : 0;
	wr->flags |= must_signal || below(run, 2) ? SHUNT_SEND_SIGNALED : 0;
	wr->flags |= below(run, 8) ? 0 : SHUNT_SEND_FENCE;
	wr->imm = test_random(&run->random);
	wr->remote = test_random(&run->random) >> 4 << (is_atomic ? 3 : 0);
	wr->rkey = (uint32_t)test_random(&run->random);
	wr->operand = test_random(&run->random);
	wr->compare = test_random(&run->random);
	make_list(run, request, wr->nr_sges, is_inline);
	if (is_atomic)
		request->length = request->our_sges[0].length = request->their_sges[0].length = 8;
	translate_send(request);
}

/* Each side's own QPN becomes 0, once it has been checked. */
static void clear_qpn(uint8_t *wqe, const struct rings *rings)
{
	assert_int_equal(wqe[4] << 16 | wqe[5] << 8 | wqe[6], rings->ibv_qp->qp_num);
	memset(wqe + 4, 0, 3);
}

static uint32_t wqe_bytes(const uint8_t *wqe)
{
	return (wqe[7] & 0x3f) * SEGMENT;
}

/* The padding is what follows inline data, and the compared value of a fetch-and-add. */
static void clear_padding(uint8_t *wqe, const struct request *request)
{
	uint32_t data = request->ours.opcode < SHUNT_WR_WRITE ? SEGMENT : 2 * SEGMENT;
	uint32_t end = wqe_bytes(wqe);

	if (request->ours.flags & SHUNT_SEND_INLINE && request->length)
		end = data + 4 + request->length;
	if (request->ours.opcode == SHUNT_WR_FETCH_ADD)
		memset(wqe + data + 8, 0, 8);
	memset(wqe + end, 0, MAX_WQE_BYTES - end);
}

static void read_wqe(const struct rings *rings, uint32_t block, uint8_t wqe[MAX_WQE_BYTES])
{
	const char *ring = rings->qp.sq.buf;

	for (size_t i = 0; i < MAX_WQE_BYTES / BLOCK; i++)
		memcpy(wqe + i * BLOCK, ring + (block + i) % rings->qp.sq.wqe_cnt * BLOCK, BLOCK);
}

static void compare_wqe(struct run *run, const struct request *request)
{
	uint32_t ring_blocks = run->ours.rings.qp.sq.wqe_cnt, blocks;
	uint8_t wqes[2][MAX_WQE_BYTES];

	for (int side = OURS; side <= THEIRS; side++) {
		read_wqe(run->rings[side], run->block, wqes[side]);
		clear_qpn(wqes[side], run->rings[side]);
		clear_padding(wqes[side], request);
	}
	if (memcmp(wqes[OURS], wqes[THEIRS], MAX_WQE_BYTES) != 0)
		assert_memory_equal(wqes[OURS], wqes[THEIRS], MAX_WQE_BYTES);
	run->sends[run->nr_sends++] = (struct pending){
		.id = request->ours.id,
		.counters = { run->block, run->block },
		.length = request->length,
		.opcode = request->ours.opcode,
		.wqe_opcode = wqes[THEIRS][3],
		.is_signalled = wqes[THEIRS][11] & MLX5_WQE_CTRL_CQ_UPDATE,
	};
	blocks = (wqe_bytes(wqes[THEIRS]) + BLOCK - 1) / BLOCK;
	run->wrapped_wqes += run->block % ring_blocks + blocks > ring_blocks;
	run->block += blocks;
}

static uint8_t *register_half(const struct run *run, int side, bool is_next)
{
	const struct mlx5dv_qp *qp = &run->rings[side]->qp;
	bool is_second = (run->blueflames + run->plain_doorbells + !is_next) % 2;

	return (uint8_t *)qp->bf.reg + (is_second ? qp->bf.size : 0);
}

/* Both must have written as much of the same half, and each the start of its own last WQE. */
static void compare_doorbells(struct run *run)
{
	uint32_t last = run->sends[run->nr_sends - 1].counters[OURS];
	uint32_t size = run->ours.rings.qp.bf.size, written;
	uint8_t wqe[MAX_WQE_BYTES];

	read_wqe(run->rings[THEIRS], last, wqe);
	written = bytes_all_equal(register_half(run, THEIRS, true) + 8, 8, UNWRITTEN) ?
			  8 :
			  align_up(wqe_bytes(wqe), BLOCK);
	for (int side = OURS; side <= THEIRS; side++) {
		const uint8_t *half = register_half(run, side, true);

		read_wqe(run->rings[side], last, wqe);
		assert_int_equal(be32toh(run->rings[side]->qp.dbrec[MLX5_SND_DBR]),
				 run->block & 0xffff);
		assert_true(!memcmp(half, wqe, written));
		assert_true(bytes_all_equal(half + written, size - written, UNWRITTEN));
		assert_true(bytes_all_equal(register_half(run, side, false), size, UNWRITTEN));
	}
	*(written > 8 ? &run->blueflames : &run->plain_doorbells) += 1;
}

/* The plug-in gets a batch either as a chain, or one by one with SHUNT_SEND_MORE. */
static uint32_t post_sends(struct run *run)
{
	uint32_t room = run->shape->depth - run->nr_sends;
	uint32_t count = min_u64(below(run, 2) ? 1 : 1 + below(run, MAX_CHAIN), room);
	struct request requests[MAX_CHAIN];
	bool is_chain = below(run, 2);
	struct ibv_send_wr *bad;

	for (int side = OURS; side <= THEIRS; side++)
		memset(run->rings[side]->qp.bf.reg, UNWRITTEN,
		       2 * (size_t)run->rings[side]->qp.bf.size);
	for (uint32_t i = 0; i < count; i++)
		make_send(run, &requests[i], i + 1 == room);
	for (uint32_t i = 0; i + 1 < count; i++) {
		requests[i].theirs.next = &requests[i + 1].theirs;
		requests[i].ours.next = is_chain ? &requests[i + 1].ours : NULL;
		requests[i].ours.flags |= is_chain ? 0 : SHUNT_SEND_MORE;
	}
	for (uint32_t i = 0; i < (is_chain ? 1 : count); i++)
		assert_ok(shunt_post_send(run->ours.qp, &requests[i].ours, NULL));
	assert_ok(ibv_post_send(run->theirs.qp, &requests[0].theirs, &bad));
	for (uint32_t i = 0; i < count; i++)
		compare_wqe(run, &requests[i]);
	compare_doorbells(run);
	return count;
}

/* Returns the scatter list. In an SRQ each side has its own order, which the links give. */
static const struct mlx5_wqe_data_seg *take_receive(struct run *run, int side, uint32_t *counter)
{
	const struct rings *rings = run->rings[side];
	const struct mlx5_wqe_srq_next_seg *link;

	*counter = run->next_receive[side]++;
	if (!run->shape->has_srq)
		return (void *)((char *)rings->qp.rq.buf +
				(size_t)(*counter % rings->qp.rq.wqe_cnt) * rings->qp.rq.stride);
	link = (void *)((char *)rings->srq.buf + (size_t)*counter * rings->srq.stride);
	run->next_receive[side] = be16toh(link->next_wqe_index);
	return (const void *)(link + 1);
}

static void compare_receive(struct run *run, uint64_t id)
{
	const struct rings *ours = run->rings[OURS], *theirs = run->rings[THEIRS];
	struct pending *pending = &run->receives[run->nr_receives++];
	const struct mlx5_wqe_data_seg *our_list =
		take_receive(run, OURS, &pending->counters[OURS]);
	const struct mlx5_wqe_data_seg *list =
		take_receive(run, THEIRS, &pending->counters[THEIRS]);
	uint32_t room = run->shape->has_srq ? theirs->srq.stride - SEGMENT : theirs->qp.rq.stride;

	pending->id = id;
	for (uint32_t i = 0; i < room / SEGMENT; i++) {
		assert_memory_equal(&our_list[i], &list[i], SEGMENT);
		if (!list[i].byte_count)
			break;
	}
	if (run->shape->has_srq)
		assert_int_equal(be32toh(*ours->srq.dbrec), be32toh(*theirs->srq.dbrec));
	else
		assert_int_equal(ours->qp.dbrec[MLX5_RCV_DBR], theirs->qp.dbrec[MLX5_RCV_DBR]);
}

static void post_receive(struct run *run)
{
	struct request request;
	struct shunt_recv_wr ours = { .id = test_random(&run->random), .sges = request.our_sges };
	struct ibv_recv_wr theirs = { .wr_id = ours.id, .sg_list = request.their_sges }, *bad;

	ours.nr_sges = list_length(run);
	make_list(run, &request, ours.nr_sges, false);
	/* libmlx5 would put an empty entry in an SRQ, where it means 2 GiB. */
	for (uint32_t i = 0; i < ours.nr_sges; i++)
		if (request.their_sges[i].length || !run->shape->has_srq)
			request.their_sges[theirs.num_sge++] = request.their_sges[i];
	assert_ok(run->shape->has_srq ? shunt_post_srq_recv(run->ours.srq, &ours, NULL) :
					shunt_post_recv(run->ours.qp, &ours, NULL));
	assert_ok(run->shape->has_srq ? ibv_post_srq_recv(run->theirs.srq, &theirs, &bad) :
					ibv_post_recv(run->theirs.qp, &theirs, &bad));
	compare_receive(run, ours.id);
}

static void write_both(struct run *run, const struct pending *pending, struct cqe_fields fields)
{
	for (int side = OURS; side <= THEIRS; side++) {
		fields.counter = pending->counters[side];
		write_cqe(run->rings[side], &fields);
	}
}

static void drop(struct pending *list, uint32_t *count, uint32_t first, uint32_t end)
{
	memmove(list + first, list + end, (*count - end) * sizeof(*list));
	*count -= end - first;
}

/* These two return whether there was one to complete. */
static bool complete_send(struct run *run)
{
	for (uint32_t i = 0; i < run->nr_sends; i++) {
		const struct pending *send = &run->sends[i];

		if (!send->is_signalled)
			continue;
		write_both(run, send,
			   (struct cqe_fields){ MLX5_CQE_REQ, send->wqe_opcode,
						.length = send->length });
		drop(run->sends, &run->nr_sends, 0, i + 1);
		return true;
	}
	return false;
}

/* The QPs of an SRQ finish their receives in any order. */
static bool complete_receive(struct run *run)
{
	struct cqe_fields fields = { .opcode = MLX5_CQE_RESP_WR_IMM + below(run, 3) };
	uint32_t which;

	if (!run->nr_receives)
		return false;
	which = run->shape->has_srq ? below(run, run->nr_receives) : 0;
	fields.length = below(run, GIB);
	fields.imm = test_random(&run->random);
	write_both(run, &run->receives[which], fields);
	drop(run->receives, &run->nr_receives, which, which + 1);
	return true;
}

static void compare_completion(const struct shunt_wc *ours, const struct ibv_wc *theirs)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_SEND,
		IBV_WC_SEND,
		IBV_WC_RDMA_WRITE,
		IBV_WC_RDMA_WRITE,
		IBV_WC_RDMA_READ,
		IBV_WC_FETCH_ADD,
		IBV_WC_COMP_SWAP,
		[SHUNT_WR_RECV] = IBV_WC_RECV,
		IBV_WC_RECV_RDMA_WITH_IMM,
	};
	bool has_imm = theirs->opcode & IBV_WC_RECV && theirs->wc_flags & IBV_WC_WITH_IMM;

	assert_int_equal(ours->id, theirs->wr_id);
	assert_true(ours->status == SHUNT_WC_SUCCESS && theirs->status == IBV_WC_SUCCESS);
	assert_int_equal(opcodes[ours->opcode], theirs->opcode);
	if (ours->opcode >= SHUNT_WR_READ)
		assert_int_equal(ours->length, theirs->byte_len);
	assert_int_equal(ours->flags, has_imm ? SHUNT_WC_IMM : 0);
	assert_int_equal(ours->imm, has_imm ? be32toh(theirs->imm_data) : 0);
}

/* Arming a CQ that holds a CQE takes that the plug-in's other way, through its backlog. */
static void complete_some(struct run *run)
{
	struct shunt_wc ours[MAX_CHAIN];
	struct ibv_wc theirs[MAX_CHAIN];
	int count = 0, found = 0;

	for (uint32_t tries = 1 + below(run, MAX_CHAIN); tries; tries--)
		count += below(run, 2) ? complete_send(run) : complete_receive(run);
	if (count && !below(run, 16))
		assert_result(shunt_cq_arm(run->ours.cq), -EBUSY);
	assert_result(ibv_poll_cq(run->theirs.cq, MAX_CHAIN, theirs), count);
	while (found < count) {
		int more = shunt_cq_poll(run->ours.cq, ours + found, 1 + below(run, count - found));

		assert_true(more > 0);
		found += more;
	}
	assert_result(shunt_cq_poll(run->ours.cq, &(struct shunt_wc){}, 1), 0);
	for (int i = 0; i < count; i++) {
		assert_ptr_equal(ours[i].qp_user, &run->ours.rings);
		compare_completion(&ours[i], &theirs[i]);
	}
	assert_int_equal(run->ours.rings.cq.dbrec[0], run->theirs.rings.cq.dbrec[0]);
}

static void run_requests(struct run *run, const struct shape *shape, uint32_t nr_sends)
{
	run_open(run, shape);
	for (uint32_t posted = 0; posted < nr_sends;) {
		if (run->nr_sends < shape->depth)
			posted += post_sends(run);
		while (run->nr_receives < shape->depth && below(run, 3))
			post_receive(run);
		complete_some(run);
	}
	assert_true(run->wrapped_wqes && run->blueflames && run->plain_doorbells);
	run_close(run);
}

static void wqes_doorbells_and_completions_are_alike(void **state)
{
	static const struct shape shapes[] = {
		{ .depth = 64, .max_sge = 16, .max_inline = 256, .cqe_bytes = 64 },
		{ .depth = 5, .max_sge = 3, .max_inline = 88, .cqe_bytes = 128, .has_srq = true },
		{ .depth = 2,
		  .max_sge = 1,
		  .max_inline = 60,
		  .cqe_bytes = 128,
		  .signals_all = true },
		{ .depth = 31, .max_sge = 4, .max_inline = 16, .cqe_bytes = 64, .has_srq = true },
	};
	struct run run;

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		struct shape shape = shapes[i];

		/* So that libmlx5 too has a register of its own. */
		shape.is_unlocked = true;
		run_requests(&run, &shape, (i ? 30000 : 100000) * (test_is_long() ? 20 : 1));
		/* The first goes past the 16 bits of the counters. */
		assert_true(i || (run.block > 0x10000 && run.next_receive[OURS] > 0x10000));
	}
}

static void arming_is_alike(void **state)
{
	const struct shape shape = { .depth = 8, .max_sge = 1, .max_inline = 8, .cqe_bytes = 64 };
	struct run run;

	run_open(&run, &shape);
	for (int turn = 0; turn < 100; turn++) {
		assert_ok(shunt_cq_arm(run.ours.cq));
		assert_ok(ibv_req_notify_cq(run.theirs.cq, 0));
		assert_int_equal(run.ours.rings.cq.dbrec[1], run.theirs.rings.cq.dbrec[1]);
		for (int side = OURS; side <= THEIRS; side++) {
			const struct mlx5dv_cq *cq = &run.rings[side]->cq;
			const __be32 *words = (void *)((char *)cq->cq_uar + MLX5_CQ_DOORBELL);

			assert_true(words[0] == cq->dbrec[1] && be32toh(words[1]) == cq->cqn);
		}
		if (run.nr_receives < shape.depth)
			post_receive(&run);
		complete_some(&run);
	}
	assert_true(run.ours.rings.cqes_written > run.ours.rings.cq.cqe_cnt);
	run_close(&run);
}

static const struct failure {
	uint8_t syndrome;
	enum ibv_wc_status theirs;
	enum shunt_wc_status of_send, of_receive;
} failures[] = {
	{ 0x01, IBV_WC_LOC_LEN_ERR, SHUNT_WC_LOCAL_LENGTH, SHUNT_WC_LOCAL_LENGTH },
	{ 0x02, IBV_WC_LOC_QP_OP_ERR, SHUNT_WC_GENERAL, SHUNT_WC_LOCAL_LENGTH },
	{ 0x04, IBV_WC_LOC_PROT_ERR, SHUNT_WC_LOCAL_PROTECTION, SHUNT_WC_LOCAL_PROTECTION },
	{ 0x05, IBV_WC_WR_FLUSH_ERR, SHUNT_WC_FLUSHED, SHUNT_WC_FLUSHED },
	{ 0x06, IBV_WC_MW_BIND_ERR, SHUNT_WC_GENERAL, SHUNT_WC_GENERAL },
	{ 0x10, IBV_WC_BAD_RESP_ERR, SHUNT_WC_GENERAL, SHUNT_WC_GENERAL },
	{ 0x11, IBV_WC_LOC_ACCESS_ERR, SHUNT_WC_REMOTE_ACCESS, SHUNT_WC_FLUSHED },
	{ 0x12, IBV_WC_REM_INV_REQ_ERR, SHUNT_WC_REMOTE_INVALID_REQUEST, SHUNT_WC_LOCAL_LENGTH },
	{ 0x13, IBV_WC_REM_ACCESS_ERR, SHUNT_WC_REMOTE_ACCESS, SHUNT_WC_FLUSHED },
	{ 0x14, IBV_WC_REM_OP_ERR, SHUNT_WC_REMOTE_OPERATION, SHUNT_WC_REMOTE_OPERATION },
	{ 0x15, IBV_WC_RETRY_EXC_ERR, SHUNT_WC_PEER_GONE, SHUNT_WC_PEER_GONE },
	{ 0x16, IBV_WC_RNR_RETRY_EXC_ERR, SHUNT_WC_PEER_GONE, SHUNT_WC_PEER_GONE },
	{ 0x22, IBV_WC_REM_ABORT_ERR, SHUNT_WC_GENERAL, SHUNT_WC_GENERAL },
	{ 0x7f, IBV_WC_GENERAL_ERR, SHUNT_WC_GENERAL, SHUNT_WC_GENERAL },
};

static void compare_failure(const struct failure *failure, bool is_send, bool has_srq)
{
	const struct shape shape = { 8, 2, 64, 64, has_srq, .is_unlocked = true };
	struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };
	struct shunt_wc ours;
	struct ibv_wc theirs;
	struct run run;

	run_open(&run, &shape);
	post_sends(&run);
	post_receive(&run);
	assert_ok(ibv_modify_qp(run.ours.rings.ibv_qp, &failed, IBV_QP_STATE));
	write_both(&run, is_send ? &run.sends[run.nr_sends - 1] : run.receives,
		   (struct cqe_fields){ is_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR,
					.syndrome = failure->syndrome });
	assert_result(shunt_cq_poll(run.ours.cq, &ours, 1), 1);
	assert_result(ibv_poll_cq(run.theirs.cq, 1, &theirs), 1);
	assert_int_equal(ours.id, theirs.wr_id);
	assert_int_equal(theirs.status, failure->theirs);
	assert_int_equal(ours.status, is_send ? failure->of_send : failure->of_receive);
	assert_true(shunt_qp_status(run.ours.qp) < 0);
	run_close(&run);
}

static void error_cqes_are_read_alike(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(failures); i++) {
		compare_failure(&failures[i], true, false);
		compare_failure(&failures[i], false, i % 2);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wqes_doorbells_and_completions_are_alike),
		cmocka_unit_test(arming_is_alike),
		cmocka_unit_test(error_cqes_are_read_alike),
	};

	return run_selected_tests(tests, argc, argv);
}
