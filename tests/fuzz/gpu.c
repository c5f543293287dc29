// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The same messages with buffers on the CUDA double: offers, pieces, staging, and waits for
 * streams.
 *
 * Packets are left alone, as the double would open the process that a handle names.
 */
#include "fuzz/rig/duet.h"
#include "transport/wire.h"

static void prepare(void)
{
	use_gpu();
	duet_prepare(ON_LOCAL_CABLE);
	duet_prepare(ON_FAR_CABLE);
}

static void write_seeds(void)
{
	for (int kind = 0; kind < 2; kind++) {
		for (enum memory_choice memory = IN_GPU; memory <= IN_GPU_PRIVATE; memory++) {
			script_begin(.which = kind);
			script_add_two_sided(memory);
			script_save();
			script_begin(.which = kind);
			script_add_one_sided(memory, kind ? IN_PRIVATE : IN_GPU);
			script_save();
		}
	}
	/* The sender seems to wait for its stream, and is asked. */
	script_begin(.which = 0);
	script_add(edit_cable, .how = EDIT_SET_32,
		   .where = offsetof(struct wire_announce, offer.unready), .value = 1);
	script_add(receive_tagged, END_B, AFTER_STREAM, IN_GPU, 100);
	script_add(send_tagged, END_A, AFTER_STREAM, IN_GPU, 100);
	script_add(take_turns, .which = 3);
	script_save();
}

const struct target gpu_target = {
	.name = "gpu",
	.reaches = "gpu_on_piece copy_piece gpu_on_piece_done accept_fetch send_on_ask upload "
		   "ask_gpu gpu_mapped_start",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, TWO_SIDED_VERBS, ONE_SIDED_VERBS, edit_cable,
				     edit_cable, edit_cable, edit_cable, edit_cable, edit_record,
				     NULL },
};
