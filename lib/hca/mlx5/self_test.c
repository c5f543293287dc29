// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The test that a device passes before its queues are written directly. Two QPs of the port send
 * to each other, one receiving by an SRQ. The queues are tiny, so that the rounds wrap them all.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "hca/mlx5/mlx5.h"
#include "util/clock.h"

#define DEADLINE_MS 3000
#define DEPTH 4
#define AREA_BYTES 64
#define SHORT_BYTES 8
/* A round's completions: a send's and a receive's for each message, and the read's. */
#define COMPLETIONS 5

/* Each request moves the start of `source` to the area of its name, which is also its id. */
enum area {
	SHORT_SEND,
	LONG_SEND,
	WRITE,
	READ,
	NR_AREAS
};

struct memory {
	uint8_t source[AREA_BYTES], areas[NR_AREAS][AREA_BYTES];
};

struct rig {
	struct memory *memory;
	struct shunt_hca_pd *pd;
	struct shunt_hca_mr *mr;
	struct shunt_hca_cq *cq;
	struct shunt_hca_srq *srq;
	/* The first has the SRQ. */
	struct shunt_hca_work_qp *qps[2];
	uint64_t deadline;
};

static int make_qp(struct rig *rig, int end)
{
	const struct shunt_hca_qp_attr attr = {
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.srq = end ? NULL : rig->srq,
		.send_depth = DEPTH,
		.recv_depth = DEPTH,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.max_inline = AREA_BYTES,
	};

	return direct_qp_create(rig->pd, &attr, &rig->qps[end]);
}

static int connect_qp(struct rig *rig, int end)
{
	struct shunt_qp_address address = {};

	qp_address(rig->qps[!end], &address);
	return qp_connect(rig->qps[end], &address);
}

static int set_up(struct rig *rig, struct shunt_hca *hca)
{
	const struct shunt_hca_mr_attr attr = {
		.address = rig->memory,
		.length = sizeof(*rig->memory),
		.access = SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE |
			  SHUNT_ACCESS_REMOTE_READ,
		.fd = -1,
	};
	int error = nic_pd_create(hca, &rig->pd);

	error = error ?: nic_mr_register(rig->pd, &attr, &rig->mr);
	error = error ?: direct_cq_create(hca, 4 * DEPTH - 1, &rig->cq);
	error = error ?: direct_srq_create(rig->pd, DEPTH - 1, 1, &rig->srq);
	return error			  ?:
		       make_qp(rig, 0)	  ?:
		       make_qp(rig, 1)	  ?:
		       connect_qp(rig, 0) ?:
					    connect_qp(rig, 1);
}

static void tear_down(struct rig *rig)
{
	for (int end = 0; end < 2; end++)
		if (rig->qps[end])
			direct_qp_destroy(rig->qps[end]);
	if (rig->srq)
		direct_srq_destroy(rig->srq);
	if (rig->cq)
		direct_cq_destroy(rig->cq);
	if (rig->mr)
		nic_mr_deregister(rig->mr);
	if (rig->pd)
		nic_pd_destroy(rig->pd);
	free(rig->memory);
}

static uint32_t length_of(uint64_t area)
{
	return area == SHORT_SEND ? SHORT_BYTES : AREA_BYTES;
}

static int post_receive(struct rig *rig, int end, enum area area)
{
	const struct shunt_sge sge = { rig->memory->areas[area], AREA_BYTES, rig->mr->lkey };
	const struct shunt_recv_wr wr = { .id = area, .sges = &sge, .nr_sges = 1 }, *bad;

	return end ? direct_post_recv(rig->qps[end], &wr, &bad) :
		     direct_post_srq_recv(rig->srq, &wr, &bad);
}

static int post_request(struct rig *rig, int end, enum area area, uint32_t opcode, uint32_t flags)
{
	uint8_t *from = rig->memory->source, *to = rig->memory->areas[area];
	const struct shunt_sge sge = { area == READ ? to : from, length_of(area), rig->mr->lkey };
	const struct shunt_send_wr wr = { .id = area,
					  .sges = &sge,
					  .nr_sges = 1,
					  .opcode = opcode,
					  .flags = flags,
					  .imm = from[0],
					  .remote = (uintptr_t)(area == READ ? from : to),
					  .rkey = rig->mr->rkey };
	const struct shunt_send_wr *bad;

	return direct_post_send(rig->qps[end], &wr, &bad);
}

/* BlueFlame with one block and with two, then one doorbell for an unsignalled write and a read. */
static int post_round(struct rig *rig, int end)
{
	const uint32_t copied = SHUNT_SEND_SIGNALED | SHUNT_SEND_INLINE;
	int error = post_receive(rig, !end, SHORT_SEND) ?: post_receive(rig, !end, LONG_SEND);

	error = error ?: post_request(rig, end, SHORT_SEND, SHUNT_WR_SEND_IMM, copied);
	error = error ?: post_request(rig, end, LONG_SEND, SHUNT_WR_SEND_IMM, copied);
	error = error ?: post_request(rig, end, WRITE, SHUNT_WR_WRITE, SHUNT_SEND_MORE);
	return error ?: post_request(rig, end, READ, SHUNT_WR_READ, SHUNT_SEND_SIGNALED);
}

static int await_event(struct rig *rig)
{
	struct pollfd event = { .fd = cq_fd(rig->cq), .events = POLLIN };
	struct shunt_wc wc;

	for (uint64_t now; (now = clock_ns()) < rig->deadline;)
		if (poll(&event, 1, deadline_timeout_ms(now, rig->deadline)) > 0)
			return 0;
	return nic_fail(-ETIMEDOUT, "%s within %d ms",
			direct_cq_poll(rig->cq, &wc, 1) ? "an armed CQ raised no event" :
							  "a request did not complete",
			DEADLINE_MS);
}

static int check_completion(const struct rig *rig, const struct shunt_wc *wc)
{
	if (wc->status)
		return nic_fail(-EIO, "a request failed: %s",
				rig->qps[0]->cause	   ?:
					rig->qps[1]->cause ?:
							     "it was flushed");
	if (wc->id == WRITE || wc->length != length_of(wc->id) ||
	    (wc->opcode == SHUNT_WR_RECV && wc->imm != rig->memory->source[0]))
		return nic_fail(-EIO, "a completion does not match its request");
	return 0;
}

static int reap_round(struct rig *rig)
{
	for (int left = COMPLETIONS; left;) {
		struct shunt_wc wc;
		int result = direct_cq_poll(rig->cq, &wc, 1);

		if (result > 0) {
			left--;
			result = check_completion(rig, &wc);
		} else if (!result) {
			result = cq_arm(rig->cq) ?: await_event(rig);
		}
		if (result && result != -EBUSY)
			return result;
	}
	return 0;
}

static int run_round(struct rig *rig, int round)
{
	static const char *const names[] = { "a short send", "a send", "a write", "a read" };
	struct memory *memory = rig->memory;
	int error;

	for (int i = 0; i < AREA_BYTES; i++)
		memory->source[i] = 1 + round + 3 * i;
	/* Each round has its own time, as a busy host may hold up any. It starts with a sleep. */
	rig->deadline = deadline_after(clock_ns(), DEADLINE_MS);
	error = cq_arm(rig->cq)			   ?:
			post_round(rig, round % 2) ?:
			await_event(rig)	   ?:
						     reap_round(rig);
	for (int area = 0; !error && area < NR_AREAS; area++)
		if (memcmp(memory->areas[area], memory->source, length_of(area)) != 0)
			error = nic_fail(-EIO, "%s delivered the wrong bytes", names[area]);
	return error;
}

/* The send rings are the last to. */
static bool have_wrapped(const struct rig *rig)
{
	const struct direct_qp *second = direct_qp_of(rig->qps[1]);

	return second->blocks > second->block_mask + 1;
}

int self_test(struct shunt_hca *hca)
{
	struct rig rig = { .memory = calloc(1, sizeof(*rig.memory)) };
	int error = rig.memory ? set_up(&rig, hca) : nic_fail(-ENOMEM, "no memory for it");

	for (int round = 0; !error && !have_wrapped(&rig); round++)
		error = run_round(&rig, round);
	tear_down(&rig);
	return error;
}
