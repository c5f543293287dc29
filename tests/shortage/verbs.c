// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A scenario for the verbs layer: two QPs of one device. */
#include "shortage/verbs.h"

#include <shunt/verbs.h>

#include "shortage/trial.h"

#define BYTES (100 * TEST_KIB)
#define ALL_ACCESS (SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_REMOTE_READ)

static struct rig {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_mr *mr;
	struct shunt_cq *cq;
	struct shunt_srq *srq;
	struct shunt_qp *qps[2];
} rig;

static char memory[2][BYTES];

/* No shortage may keep an object from being destroyed. */
static void close_rig(void *unused)
{
	require(!shunt_qp_destroy(rig.qps[0]) && !shunt_qp_destroy(rig.qps[1]));
	require(!shunt_srq_destroy(rig.srq) && !shunt_cq_destroy(rig.cq));
	require(!shunt_mr_deregister(rig.mr) && !shunt_pd_destroy(rig.pd));
	require(!shunt_device_close(rig.device));
	rig = (struct rig){};
}

static void open_rig(void)
{
	struct shunt_qp_attr attr = { .size = sizeof(attr), .flags = SHUNT_QP_SIGNAL_ALL };
	struct shunt_qp_address addresses[2];

	defer(close_rig, NULL);
	twice(shunt_device_open(NULL, NULL, NULL, &rig.device));
	twice(shunt_pd_create(rig.device, &rig.pd));
	twice(shunt_mr_register(rig.pd, memory, sizeof(memory), ALL_ACCESS, &rig.mr));
	twice(shunt_cq_create(rig.device, NULL, &rig.cq));
	twice(shunt_srq_create(rig.pd, NULL, &rig.srq));
	attr.send_cq = rig.cq;
	for (int i = 0; i < 2; i++) {
		attr.srq = i ? rig.srq : NULL;
		twice(shunt_qp_create(rig.pd, &attr, &rig.qps[i]));
		twice(shunt_qp_get_address(rig.qps[i], &addresses[i]));
	}
	for (int i = 0; i < 2; i++)
		once(shunt_qp_connect(rig.qps[i], &addresses[!i]));
}

static void complete_one(void)
{
	struct shunt_wc wc;

	once(shunt_cq_wait(rig.cq, &wc, 1, PATIENCE_MS));
	if (wc.status == SHUNT_WC_SUCCESS)
		return;
	checked(shunt_qp_status(rig.qps[1]));
	require(checked(shunt_qp_status(rig.qps[0])) < 0);
	give_up();
}

static void carry(enum shunt_opcode opcode)
{
	char *from = memory[opcode == SHUNT_WR_READ], *to = memory[opcode != SHUNT_WR_READ];
	struct shunt_sge near = { memory[0], BYTES, shunt_mr_lkey(rig.mr) };
	struct shunt_sge far = { memory[1], BYTES, near.lkey };
	struct shunt_recv_wr receive = { .sges = &far, .nr_sges = 1 };
	struct shunt_send_wr work = { .sges = &near,
				      .nr_sges = 1,
				      .opcode = opcode,
				      .remote = (uintptr_t)memory[1],
				      .rkey = shunt_mr_rkey(rig.mr) };

	pattern_fill(from, BYTES, opcode);
	if (opcode == SHUNT_WR_SEND)
		twice(shunt_post_srq_recv(rig.srq, &receive, NULL));
	twice(shunt_post_send(rig.qps[0], &work, NULL));
	complete_one();
	if (opcode == SHUNT_WR_SEND)
		complete_one();
	require(pattern_matches(to, BYTES, opcode));
}

void verbs(void)
{
	shortage_begins();
	open_rig();
	carry(SHUNT_WR_SEND);
	carry(SHUNT_WR_WRITE);
	carry(SHUNT_WR_READ);
}
