/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* For tests of the model itself: a QP of plain libibverbs that is connected to itself. */
#ifndef TESTS_CONNECTX_LOOP_H
#define TESTS_CONNECTX_LOOP_H

#include <infiniband/mlx5dv.h>

#include "connectx/controls.h"
#include "support/unit.h"

#define LOOP_DEPTH 16
#define LOOP_BYTES 4096
/* Sends start at 0, and receives here. */
#define LANDING (LOOP_BYTES / 2)

struct loop_attr {
	uint32_t cqe_bytes, cq_depth;
	bool has_thread_domain;
	uint8_t rnr_retry;
	/* Added to the receiving side's first PSN. */
	uint32_t psn_error;
};

struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd, *domain;
	struct ibv_td *td;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct connectx_rings rings;
	char bytes[LOOP_BYTES] __attribute__((aligned(8)));
};

void loop_open(struct loop *loop, struct loop_attr attr);
void loop_close(struct loop *loop);
void loop_recv(struct loop *loop, uint32_t length);
/* Signalled. RDMA goes to LANDING. */
void loop_post(struct loop *loop, enum ibv_wr_opcode opcode, uint32_t length, unsigned int flags);
/* Waits for the next completion, which must have this status. */
struct ibv_wc loop_expect(struct loop *loop, enum ibv_wc_status status);

#endif
