// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The model's strictness: a driver's mistakes, made by hand, must each end the process by name. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "connectx/loop.h"
#include "util/compiler.h"

#define WQE_BYTES 48

static struct loop loop;
static uint8_t wqe[64] __aligned(16);

/* A signalled write of 8 bytes. */
static void compose(void)
{
	struct mlx5_wqe_raddr_seg *remote = (void *)(wqe + 16);

	mlx5dv_set_ctrl_seg((void *)wqe, 0, MLX5_OPCODE_RDMA_WRITE, 0, loop.qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, WQE_BYTES / 16, 0, 0);
	remote->raddr = htobe64((uintptr_t)loop.bytes + LANDING);
	remote->rkey = htobe32(loop.mr->rkey);
	mlx5dv_set_data_seg((void *)(remote + 1), 8, loop.mr->lkey, (uintptr_t)loop.bytes);
}

static void record(uint32_t blocks)
{
	memcpy(loop.rings.sends, wqe, sizeof(wqe));
	store_release(&loop.rings.record[MLX5_SND_DBR], htobe32(blocks));
}

static void ring(size_t bytes)
{
	uint64_t *target = (uint64_t *)(loop.rings.page + 0x800);

	for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
		store_release(&target[i], ((uint64_t *)wqe)[i]);
}

struct mistake {
	const char *words;
	void (*make)(const struct mistake *mistake);
	/* Bits to flip in a byte of the WQE, or in the word that arms the CQ. */
	uint32_t at, bits;
};

static void spoil_wqe(const struct mistake *mistake)
{
	wqe[mistake->at] ^= mistake->bits;
	record(1);
	ring(8);
	loop_expect(&loop, IBV_WC_SUCCESS);
}

static void spoil_doorbell(const struct mistake *mistake)
{
	record(1);
	wqe[mistake->at] ^= mistake->bits;
	ring(sizeof(wqe));
}

static void cut_copy_short(const struct mistake *mistake)
{
	record(1);
	ring(WQE_BYTES - 8);
}

static void misrecord(const struct mistake *mistake)
{
	record(mistake->at);
	ring(8);
}

static void forget_doorbell(const struct mistake *mistake)
{
	record(1);
}

static void spoil_receive(const struct mistake *mistake)
{
	loop_recv(&loop, 8);
	memset(loop.rings.recvs, 0, sizeof(uint32_t));
	loop_post(&loop, IBV_WR_SEND, 8, 0);
	loop_expect(&loop, IBV_WC_SUCCESS);
}

static struct mlx5dv_cq export_cq(void)
{
	struct mlx5dv_cq cq = {};

	require(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { loop.cq, &cq } }, MLX5DV_OBJ_CQ));
	return cq;
}

/* Sets the record to `bits`, and rings with `at` flipped in that, or not at all. */
static void arm(const struct mistake *mistake)
{
	struct mlx5dv_cq cq = export_cq();

	store_release(&cq.dbrec[1], htobe32(mistake->bits));
	if (mistake->at != UINT32_MAX)
		store_release((__be64 *)((char *)cq.cq_uar + MLX5_CQ_DOORBELL),
			      htobe64((uint64_t)(mistake->bits ^ mistake->at) << 32 | cq.cqn));
}

static void keep_consumer_index(const struct mistake *mistake)
{
	store_release(&export_cq().dbrec[0], htobe32(mistake->at));
	for (int i = 0; i < 5; i++)
		loop_post(&loop, IBV_WR_RDMA_WRITE, 8, 0);
	test_sleep_us(TEST_TIMEOUT_MS * 1000ull);
}

static void commit(int socket, void *arg)
{
	const struct mistake *mistake = arg;

	require(!setrlimit(RLIMIT_CORE, &(struct rlimit){}) && dup2(socket, STDERR_FILENO) >= 0);
	loop_open(&loop, (struct loop_attr){ .cq_depth = 3 });
	compose();
	mistake->make(mistake);
	loop_close(&loop);
}

/* With no `words`, the child must end well. */
static void expect(const struct mistake *mistakes, size_t count)
{
	for (const struct mistake *mistake = mistakes; mistake < mistakes + count; mistake++) {
		struct child child = child_start(commit, (void *)mistake);
		char said[1024] = "";

		hear(child.socket, said, sizeof(said) - 1);
		if (child_finish(&child) != (mistake->words ? 128 + SIGABRT : 0) ||
		    !strstr(said, mistake->words ?: ""))
			fail_msg("expected \"%s\", but got \"%s\"", mistake->words ?: "", said);
	}
}

static void malformed_wqes_are_named(void **state)
{
	static const struct mistake mistakes[] = {
		{ NULL, spoil_wqe, 0, 0 },
		{ "opcode modifier", spoil_wqe, 0, 1 },
		{ "opcode is unknown", spoil_wqe, 3, 0x70 },
		{ "too short for its opcode", spoil_wqe, 7, 2 },
		{ "reserved bits", spoil_wqe, 9, 1 },
		{ "reserved bits", spoil_wqe, 11, 1 },
		{ "reserved word", spoil_wqe, 31, 1 },
		{ "length 0", spoil_wqe, 35, 8 },
		{ "length 0", spoil_wqe, 7, 7 },
		{ "one data segment of 8 bytes", spoil_wqe, 3, 0x08 ^ MLX5_OPCODE_ATOMIC_FA },
		{ "segment of length 0", spoil_receive, 0, 0 },
	};

	expect(mistakes, ARRAY_SIZE(mistakes));
}

static void doorbells_must_agree_with_the_ring_and_the_record(void **state)
{
	static const struct mistake mistakes[] = {
		{ NULL, spoil_doorbell, 0, 0 },
		{ "disagrees with the ring, which has", spoil_doorbell, 3, 1 },
		{ "names no QP", spoil_doorbell, 6, 0x80 },
		{ "BlueFlame copy disagrees with the ring at byte 40", spoil_doorbell, 40, 1 },
		{ "BlueFlame copy disagrees", cut_copy_short, 0, 0 },
		{ "ahead of the record", misrecord, 0, 0 },
		{ "no doorbell rang beyond 1", misrecord, 2, 0 },
		{ "the ring holds", misrecord, 1000, 0 },
		{ "no doorbell rang beyond 0", forget_doorbell, 0, 0 },
	};

	expect(mistakes, ARRAY_SIZE(mistakes));
}

static void cqs_must_be_armed_and_emptied_rightly(void **state)
{
	static const struct mistake mistakes[] = {
		{ NULL, arm, 0, 0 },
		{ "sequence number 1 after 0 events", arm, 0, 1 << 28 },
		{ "reserved bits", arm, 0, 1 << 25 },
		{ "only 0 CQEs were written", arm, 0, 1 },
		{ "disagrees with its record", arm, 1, 0 },
		{ "no doorbell rang", arm, UINT32_MAX, 0 },
		{ "has overrun", keep_consumer_index, 0, 0 },
		{ "only 0 CQEs were written", keep_consumer_index, 1, 0 },
	};

	expect(mistakes, ARRAY_SIZE(mistakes));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(malformed_wqes_are_named),
		cmocka_unit_test(doorbells_must_agree_with_the_ring_and_the_record),
		cmocka_unit_test(cqs_must_be_armed_and_emptied_rightly),
	};

	return run_selected_tests(tests, argc, argv);
}
