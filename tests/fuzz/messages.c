// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tagged messages, rendezvous and active messages: bare, and inside a NIC's credits and reads. */
#include "fuzz/rig/duet.h"
#include "transport/wire.h"

enum {
	LOCAL,
	FAR,
	NIC
};

static void prepare(void)
{
	duet_prepare(ON_LOCAL_CABLE);
	duet_prepare(ON_FAR_CABLE);
	duet_prepare(ON_NIC);
}

static void write_seeds(void)
{
	for (int kind = LOCAL; kind <= NIC; kind++) {
		for (enum memory_choice memory = IN_PRIVATE; memory <= IN_SHARED; memory++) {
			script_begin(.which = kind, .how = kind == FAR ? SHALLOW_CABLE : 0);
			script_add_two_sided(memory);
			script_save();
		}
	}
	/* Each message of one transfer, as each type. */
	for (int type = 0; type <= WIRE_AM_ANNOUNCE; type++) {
		script_begin(.which = LOCAL);
		script_add(edit_cable, .which = type % 3, .how = EDIT_SET_16, .value = type);
		script_add(receive_tagged, END_B, .how = type & 1, .where = 40000);
		script_add(send_tagged, END_A, .how = type & 1, .where = 40000);
		script_save();
	}
	/* And a word too long. */
	for (int nth = 0; nth < 4; nth++) {
		script_begin(.which = FAR);
		script_add(edit_cable, .which = nth, .how = EDIT_GROW, .value = 8);
		script_add(receive_tagged, END_B, .where = 9000);
		script_add(send_tagged, END_A, .where = 9000);
		script_save();
	}
	script_begin(.which = FAR);
	script_add(edit_cable, .how = EDIT_REPEAT, .value = 1100);
	script_add(send_tagged, END_A, .where = 8);
	script_save();
}

const struct target messages_target = {
	.name = "messages",
	.reaches = "tag_on_eager tag_on_announce tag_on_credit tag_on_withdraw send_on_fetch "
		   "send_on_finish recv_on_data share_on_offer help am_take_short am_on_eager "
		   "am_on_announce on_received read_work peer_violation",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, TWO_SIDED_VERBS, edit_cable, edit_cable,
				     edit_cable, edit_cable, NULL },
};
