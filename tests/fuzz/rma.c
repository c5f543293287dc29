// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Packed keys, and the messages of one-sided operations and batches. */
#include "fuzz/rig/duet.h"
#include "transport/rma/key.h"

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
			script_add_one_sided(memory, memory);
			script_save();
		}
		script_begin(.which = kind);
		script_add(edit_record, .how = EDIT_ADD_64,
			   .where = offsetof(struct window_key, length), .value = 8);
		script_add(open_window, END_B, 0, IN_PRIVATE, 64);
		script_add(edit_cable, .which = 2, .how = EDIT_ADD_64, .where = 8, .value = 1);
		script_add(put, END_A, 0, IN_PRIVATE, 72);
		script_add(get, END_A, 0, IN_PRIVATE, 72);
		script_save();
	}
	/* Each message of a put and a get, a word too long. */
	for (int nth = 0; nth < 4; nth++) {
		script_begin(.which = FAR);
		script_add(open_window, END_B, 0, IN_PRIVATE, 64);
		script_add(edit_cable, .which = nth, .how = EDIT_GROW, .value = 8);
		script_add(put, END_A, 0, IN_PRIVATE, 64);
		script_add(get, END_A, 0, IN_PRIVATE, 64);
		script_save();
	}
}

const struct target rma_target = {
	.name = "rma",
	.reaches = "key_unpack rma_on_put rma_on_get rma_on_word rma_on_done rma_on_result "
		   "rma_on_data rma_on_recall rma_on_recalled end_proof remote_attach",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, ONE_SIDED_VERBS, edit_cable, edit_cable,
				     edit_cable, edit_cable, edit_record, NULL },
};
