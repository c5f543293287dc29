// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The shm plug-in's hello, and all memory that peers share: rings, bells, claims and gates. */
#include "fuzz/rig/duet.h"
#include "fuzz/rig/world.h"
#include "hca/shm/shm.h"
#include "transport/peer.h"

/* Edits shared mapping number `which`. */
static void scribble(const struct step *step)
{
	size_t length;
	char *mapping = world_shared_mapping(step->which, &length);

	if (mapping)
		edit_in_place(mapping, min_u64(length, RING_CONTROL_BYTES + RING_NARROW_BYTES),
			      step);
	duet_go_on(step);
}

/*
 * In the ring that this end writes, with the stamp that is due: a header with the length `value`,
 * `where` lines after the head. With an odd `how`, it is the shuttle's.
 */
static void forge_header(const struct step *step)
{
	const struct shunt_peer *peer = end_of(step)->peer;
	struct ring_qp *qp = peer && peer->rail.qp ? &to_shm_qp(peer->rail.qp)->rings : NULL;
	uint64_t position;

	if (!qp || !qp->tx.data)
		return;
	tamper_note();
	position = qp->tx.head + (step->how & 1 ? 0 : step->where * (uint64_t)CACHE_LINE);
	*(step->how & 1 ? qp->shuttle.line : ring_line(qp->tx.data, qp->tx.mask, position)) =
		ring_stamp(position) | (step->value & RING_WRAP);
	qp->set->ring_bell(qp);
	duet_go_on(step);
}

static void prepare(void)
{
	duet_prepare(ON_SHM);
}

static void write_seeds(void)
{
	static const uint32_t lengths[] = { RING_WRAP, RING_WRAP - 1, 8 };

	for (enum memory_choice memory = IN_PRIVATE; memory <= IN_SHARED; memory++) {
		script_begin(.how = 0);
		script_add_two_sided(memory);
		script_add(take_turns, END_B, .how = 1);
		script_add(send_tagged, END_A, .where = 8);
		script_save();
	}
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		script_begin(.how = i ? 0 : NOT_YET_UP);
		script_add(open_window, END_B, 0, IN_SHARED, 4000);
		script_add(take_turns, .which = 4);
		script_add(put, END_A, 0, IN_PRIVATE, 4000);
		script_add(scribble, END_A, i, EDIT_SET_64, offsetof(struct ring_control, tail),
			   -1);
		script_add(forge_header, END_A, .value = lengths[i]);
		script_add(send_tagged, END_B, .where = 8000);
		script_save();
	}
}

const struct target shm_target = {
	.name = "shm",
	.reaches = "shm_qp_connect find_greeted map_peer peek_slowly ring_record_is_sound "
		   "ring_make_room answer_bells_and_poll claim_chunk gate_is_in_use",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, TWO_SIDED_VERBS, open_window, close_window, put,
				     get, scribble, scribble, scribble, forge_header, forge_header,
				     edit_socket, NULL },
};
