// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Posts and completes signalled 8-byte sends, for callgrind to count what measured_*() execute.
 * Usage: send_cost shunt|libmlx5 inline|pointer locked|unlocked COUNT
 *
 * Both sides get the same request, and each send's CQE is written beforehand, outside the count.
 */
#include <stdlib.h>
#include <string.h>

#include "mlx5/rig.h"
#include "support/support.h"
#include "util/compiler.h"

static uint64_t message;

static __noinline bool measured_shunt(struct ours *ours, const struct shunt_send_wr *wr,
				      struct shunt_wc *wc)
{
	const struct shunt_send_wr *bad;

	return !shunt_post_send(ours->qp, wr, &bad) && shunt_cq_poll(ours->cq, wc, 1) == 1;
}

static __noinline bool measured_libmlx5(struct theirs *theirs, struct ibv_send_wr *wr,
					struct ibv_wc *wc)
{
	struct ibv_send_wr *bad;

	return !ibv_post_send(theirs->qp, wr, &bad) && ibv_poll_cq(theirs->cq, 1, wc) == 1;
}

static void foretell_completion(struct rings *rings, uint32_t number)
{
	write_cqe(rings, &(struct cqe_fields){ MLX5_CQE_REQ, MLX5_OPCODE_SEND, .counter = number });
}

/* The register holds the request only if BlueFlame has pushed all of it. */
static void check_last_send(const struct rings *rings, uint32_t count)
{
	const struct mlx5dv_qp *qp = &rings->qp;
	size_t last = count - 1;

	require(be32toh(qp->dbrec[MLX5_SND_DBR]) == (count & 0xffff));
	require(!memcmp((char *)qp->bf.reg + last % 2 * qp->bf.size,
			(char *)qp->sq.buf + last % qp->sq.wqe_cnt * qp->sq.stride, qp->sq.stride));
}

static void send_by_shunt(const struct shape *shape, bool is_inline, uint32_t count)
{
	const struct shunt_sge sge = { &message, sizeof(message), 1 };
	struct shunt_send_wr wr = { .sges = &sge, .nr_sges = 1, .opcode = SHUNT_WR_SEND };
	struct shunt_wc wc;
	struct ours ours;

	wr.flags = SHUNT_SEND_SIGNALED | (is_inline ? SHUNT_SEND_INLINE : 0);
	ours_open(&ours, shape);
	for (; wr.id < count; wr.id++) {
		foretell_completion(&ours.rings, wr.id);
		require(measured_shunt(&ours, &wr, &wc) && wc.id == wr.id && !wc.status);
	}
	check_last_send(&ours.rings, count);
	ours_close(&ours);
}

static void send_by_libmlx5(const struct shape *shape, bool is_inline, uint32_t count)
{
	struct ibv_sge sge = { (uintptr_t)&message, sizeof(message), 1 };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct theirs theirs;
	struct ibv_wc wc;

	wr.send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0);
	theirs_open(&theirs, shape);
	for (; wr.wr_id < count; wr.wr_id++) {
		foretell_completion(&theirs.rings, wr.wr_id);
		require(measured_libmlx5(&theirs, &wr, &wc) && wc.wr_id == wr.wr_id && !wc.status);
	}
	check_last_send(&theirs.rings, count);
	theirs_close(&theirs);
}

int main(int argc, char **argv)
{
	struct shape shape = { .depth = 64, .max_sge = 1, .max_inline = 64, .cqe_bytes = 64 };

	require(argc == 5);
	shape.is_unlocked = !strcmp(argv[3], "unlocked");
	(strcmp(argv[1], "shunt") ? send_by_libmlx5 : send_by_shunt)(
		&shape, !strcmp(argv[2], "inline"), strtoul(argv[4], NULL, 10));
	return 0;
}
