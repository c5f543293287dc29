// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A bond of three NICs: its frames, its keys and its rails' packets, with rails that fail. */
#include <string.h>

#include "fuzz/rig/duet.h"
#include "transport/bond/state.h"

/* On rail `which`: a frame of the kind `how`, `where` ahead of its turn, that holds `value`. */
static void forge_frame(const struct step *step)
{
	const struct shunt_peer *peer = end_of(step)->peer;
	struct bond *bond = peer ? peer->bond : NULL;
	struct bond_rail *rail = bond ? &bond->rails[step->which % 3] : NULL;
	struct {
		struct frame frame;
		struct frame_keys keys;
	} forged = { .keys = { (uint16_t)step->value, { step->value >> 16 } } };
	void *room;

	if (!rail || !rail->qp || rail->qp->status)
		return;
	tamper_note();
	forged.frame =
		(struct frame){ step->how % 4, step->how / 4, bond->tx.sequence + step->where,
				bond->rx.sequence, rail->received_confirmed };
	room = rail->ops->reserve(rail->qp, sizeof(forged));
	if (room) {
		memcpy(room, &forged, sizeof(forged));
		rail->ops->commit(rail->qp, sizeof(forged));
	}
	duet_go_on(step);
}

static void prepare(void)
{
	duet_prepare(ON_THREE_NICS);
}

static void write_seeds(void)
{
	static const enum edit failures[] = { EDIT_BREAK, EDIT_HOLD };

	script_begin(.how = LINK_ON_TCP);
	script_add_two_sided(IN_PRIVATE);
	script_save();
	script_begin(.how = 0);
	script_add_one_sided(IN_PRIVATE, IN_PRIVATE);
	script_save();
	for (int i = 0; i < 4; i++) {
		script_begin(.how = i < 2 ? LINK_ON_TCP : NOT_YET_UP);
		script_add(receive_tagged, END_B, .where = 130000);
		script_add(edit_cable, .which = 3 * i, .how = failures[i % 2]);
		script_add(send_tagged, END_A, .where = 130000);
		script_add(send_tagged, END_A, .where = 8);
		script_add(let_time_pass, .where = 2000);
		script_add(break_link, END_A);
		script_add(let_time_pass, .where = 2000);
		script_save();
	}
	script_begin(.how = 0);
	script_add(forge_frame, END_A, 1, FRAME_KEYS, 1, 1 << 16);
	script_add(send_tagged, END_A, .where = 8);
	script_add(forge_packet, END_A, PACKET_RAIL_DOWN, EDIT_SET_32, 8, 1);
	script_add(take_turns, .which = 3);
	script_save();
}

const struct target rails_target = {
	.name = "rails",
	.reaches =
		"bond_peek keep_early keys_borrow sender_take_confirmation on_rail_packet on_down "
		"take_offer pairing_fill receiver_leave_rail bond_relinked",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, TWO_SIDED_VERBS, open_window, close_window, put,
				     get, put_with_signal, change_word, move_batch, fence_and_flush,
				     break_link, forge_packet, forge_frame, edit_cable, edit_cable,
				     edit_cable, edit_socket, edit_socket, NULL },
};
