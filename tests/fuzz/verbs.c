// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Software verbs, on a cable and on tcp, whose tails they use. Each end registers blocks of its own
 * with different rights: none may be read or written past its end, or against its rights, and each
 * work request completes once, in order.
 */
#include <errno.h>
#include <shunt/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/cable/cable.h"
#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "hca/common/soft_wire.h"
#include "util/clock.h"

#define BLOCK_BYTES (96 * KIB)
#define UNTOUCHED 0xc3
#define DEPTH 16
#define MAX_HANDSHAKE_TURNS 100
/* In a step's `end`: no turn follows. */
#define HOLD_BACK 2

enum block {
	OPEN,
	READABLE,
	LOCAL_ONLY,
	NR_BLOCKS
};
enum queue {
	SENDS,
	RECEIVES
};

static struct side {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
	char *blocks[NR_BLOCKS];
	struct shunt_mr *mrs[NR_BLOCKS];
	uint64_t rkeys[NR_BLOCKS];
	/* Ids count the posts to a queue, above a bit that tells which. */
	uint64_t posted[2], completed[2];
} sides[2];

static struct shunt_device_list *devices;
static char untouched[BLOCK_BYTES];

static void reap(struct side *side)
{
	struct shunt_wc wc[2 * DEPTH];
	int count = checked(shunt_cq_poll(side->cq, wc, ARRAY_SIZE(wc)));

	for (int i = 0; i < count; i++) {
		expect(wc[i].id / 2 == side->completed[wc[i].id % 2]++,
		       "a request completes twice, or out of turn");
		expect(wc[i].status <= SHUNT_WC_GENERAL, "a completion has an unknown status");
	}
}

static void take_turn(const struct step *step)
{
	for (int i = 0; i < 2 && !(step->end & HOLD_BACK); i++) {
		world_pass_time(2 * NS_PER_MS);
		reap(&sides[(step->end ^ i ^ 1) & 1]);
		world_flush();
	}
}

/* Two entries, of which the second ends where the block does. */
static void scatter(const struct side *side, enum block block, uint64_t length,
		    struct shunt_sge sges[2])
{
	uint64_t lkey = side->mrs[block] ? shunt_mr_lkey(side->mrs[block]) : 0;
	uint64_t first = length > sizeof(uint64_t) ? length / 3 : 0;

	sges[0] = (struct shunt_sge){ side->blocks[block], first, lkey };
	sges[1] = (struct shunt_sge){ side->blocks[block] + BLOCK_BYTES - (length - first),
				      length - first, lkey };
}

/* The opcode `how`, on `where` bytes, that end `value` before the end of the peer's block. */
static void post_send(const struct step *step)
{
	struct side *side = &sides[step->end & 1], *other = &sides[~step->end & 1];
	uint32_t opcode = step->how % (SHUNT_WR_COMPARE_SWAP + 1);
	uint64_t length = opcode > SHUNT_WR_READ ? sizeof(uint64_t) : step->where % BLOCK_BYTES;
	enum block far = step->which % NR_BLOCKS;
	struct shunt_sge sges[2];
	struct shunt_send_wr wr = {
		.id = 2 * side->posted[SENDS] + SENDS,
		.sges = sges + (opcode > SHUNT_WR_READ),
		.nr_sges = 2 - (opcode > SHUNT_WR_READ),
		.opcode = opcode,
		.flags = SHUNT_SEND_SIGNALED | (step->which & SHUNT_SEND_FENCE),
		.remote = (uintptr_t)other->blocks[far] + BLOCK_BYTES - length - step->value,
		.rkey = other->rkeys[far],
	};

	scatter(side, opcode >= SHUNT_WR_READ ? OPEN : LOCAL_ONLY, length, sges);
	side->posted[SENDS] += !checked(shunt_post_send(side->qp, &wr, NULL));
	take_turn(step);
}

static void post_receive(const struct step *step)
{
	struct side *side = &sides[step->end & 1];
	struct shunt_sge sges[2];
	struct shunt_recv_wr wr = { NULL, 2 * side->posted[RECEIVES] + RECEIVES, sges, 2 };

	scatter(side, OPEN, step->where % BLOCK_BYTES, sges);
	side->posted[RECEIVES] += !checked(shunt_post_recv(side->qp, &wr, NULL));
	take_turn(step);
}

static void free_block(struct side *side, enum block block)
{
	if (!side->mrs[block])
		return;
	expect(block == OPEN || !memcmp(side->blocks[block], untouched, BLOCK_BYTES),
	       "memory has been written against its rights");
	expect(!shunt_mr_deregister(side->mrs[block]), "memory cannot be deregistered");
	side->mrs[block] = NULL;
	free(side->blocks[block]);
}

static void deregister(const struct step *step)
{
	free_block(&sides[step->end & 1], step->which % NR_BLOCKS);
	take_turn(step);
}

static void open_side(struct side *side, const char *device)
{
	static const uint32_t rights[NR_BLOCKS] = {
		[OPEN] = SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE |
			 SHUNT_ACCESS_REMOTE_READ | SHUNT_ACCESS_REMOTE_ATOMIC,
		[READABLE] = SHUNT_ACCESS_REMOTE_READ,
	};
	struct shunt_qp_attr attr = { sizeof(attr), .send_depth = DEPTH, .recv_depth = DEPTH };

	*side = (struct side){};
	expect(!shunt_device_open(devices, device, NULL, &side->device) &&
		       !shunt_pd_create(side->device, &side->pd) &&
		       !shunt_cq_create(side->device, &(struct shunt_cq_attr){ 8, 2 * DEPTH },
					&side->cq),
	       "no CQ can be made");
	attr.send_cq = side->cq;
	expect(!shunt_qp_create(side->pd, &attr, &side->qp), "no QP can be made");
	for (enum block block = 0; block < NR_BLOCKS; block++) {
		side->blocks[block] = memset(malloc(BLOCK_BYTES), UNTOUCHED, BLOCK_BYTES);
		expect(!shunt_mr_register(side->pd, side->blocks[block], BLOCK_BYTES, rights[block],
					  &side->mrs[block]),
		       "memory cannot be registered");
		side->rkeys[block] = shunt_mr_rkey(side->mrs[block]);
	}
}

static void close_side(struct side *side)
{
	shunt_qp_abort(side->qp);
	reap(side);
	expect(!memcmp(side->posted, side->completed, sizeof(side->posted)), "a request is lost");
	for (enum block block = 0; block < NR_BLOCKS; block++)
		free_block(side, block);
	expect(!shunt_qp_destroy(side->qp) && !shunt_cq_destroy(side->cq) &&
		       !shunt_pd_destroy(side->pd) && !shunt_device_close(side->device),
	       "a queue stays in use");
}

static void begin(int kind)
{
	struct shunt_qp_address address;

	for (int i = 0; i < 2; i++)
		open_side(&sides[i], kind ? "tcp-lo" : "cable0");
	for (int i = 0; i < 2; i++)
		expect(!shunt_qp_get_address(sides[!i].qp, &address) &&
			       !shunt_qp_connect(sides[i].qp, &address),
		       "a QP cannot connect");
	for (int i = 0; shunt_qp_status(sides[0].qp) | shunt_qp_status(sides[1].qp); i++) {
		expect(i < MAX_HANDSHAKE_TURNS, "honest ends do not connect");
		world_pass_time(2 * NS_PER_MS);
	}
}

static void play(const struct step *choices)
{
	cable_settings.depth = choices->how & 1 ? 2 : 256;
	begin(choices->which & 1);
	script_play();
	for (int i = 0; i < 3; i++)
		take_turn(&(struct step){});
	tamper_stop();
	close_side(&sides[0]);
	close_side(&sides[1]);
}

static void prepare(void)
{
	struct shunt_device_list_attr attr = { .size = sizeof(attr),
					       .plugins = "cable,tcp",
					       .nics = "lo,cable0" };

	memset(untouched, UNTOUCHED, sizeof(untouched));
	cable_settings.nr_devices = 1;
	expect(!shunt_device_list_create(&attr, &devices), "there are no devices");
}

static void write_seeds(void)
{
	for (int kind = 0; kind < 2; kind++) {
		for (uint32_t length = 40; length < BLOCK_BYTES; length *= 2000) {
			script_begin(.which = kind, .how = 1);
			for (uint32_t opcode = 0; opcode <= SHUNT_WR_COMPARE_SWAP; opcode++) {
				script_add(post_send, 0, OPEN, opcode, length);
				script_add(post_receive, 1, .where = length);
			}
			script_add(take_turn, 0);
			script_add(post_send, 1, READABLE, SHUNT_WR_WRITE, length);
			script_save();
		}
		script_begin(.which = kind);
		script_add(kind ? edit_socket : edit_cable, .which = 1, .how = EDIT_SET_8,
			   .where = 8 * kind + 1, .value = WIRE_MORE);
		script_add(post_send, 0, READABLE, SHUNT_WR_READ, 100);
		script_save();
	}
}

const struct target verbs_target = {
	.name = "verbs",
	.reaches =
		"take_request take_question do_atomic soft_responder_more soft_responder_tail "
		"soft_requester_response soft_requester_tail soft_requester_notice refuse_access",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ post_send, post_send, post_receive, take_turn, deregister,
				     edit_cable, edit_cable, edit_socket, edit_socket, NULL },
};
