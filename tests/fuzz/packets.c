// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A control link, from its greeting to its goodbye, on a Unix socket and on TCP: choosing a device,
 * regions and their descriptors, offers of windows, and replacing the link.
 */
#include "fuzz/rig/duet.h"
#include "transport/wire.h"

enum {
	LOCAL,
	FAR
};

static void prepare(void)
{
	duet_prepare(ON_LOCAL_CABLE);
	duet_prepare(ON_FAR_CABLE);
}

static void add_connection(void)
{
	script_add(send_tagged, END_A, .where = 8);
	script_add(take_turns, .which = 7);
}

static void write_seeds(void)
{
	for (int how = 0; how <= (int)(BOTH_DIAL | LINK_ON_TCP); how++) {
		script_begin(.which = FAR, .how = how | NOT_YET_UP);
		if (how & BOTH_DIAL)
			script_add(send_tagged, END_B | HOLD_BACK, .where = 8);
		add_connection();
		script_add(close_peer, END_A);
		add_connection();
		script_save();
	}
	/* WELCOME names no QP. */
	script_begin(.which = LOCAL, .how = NOT_YET_UP);
	script_add(edit_socket, .which = 2, .how = EDIT_ADD_64,
		   .where = offsetof(struct packet_welcome, address), .value = 1);
	add_connection();
	script_save();

	/* The link breaks, and is dialled again. */
	script_begin(.which = FAR, .how = LINK_ON_TCP);
	script_add(break_link, END_A);
	script_add(let_time_pass, .where = 500);
	add_connection();
	script_save();

	for (int edit = 0; edit < 3; edit++) {
		script_begin(.which = LOCAL);
		script_add(edit_socket, .which = edit ? edit : 200,
			   .how = edit == 1 ? EDIT_DESCRIPTORS : EDIT_ADD_64, .where = 41,
			   .value = 8);
		script_add(open_window, END_B, 0, IN_SHARED, 4000);
		script_add(change_word, END_A, 0, 1);
		script_add(put, END_A, 0, IN_PRIVATE, 4000);
		script_add(receive_tagged, END_B, .how = IN_SHARED, .where = 40000);
		script_add(send_tagged, END_A, .how = IN_SHARED, .where = 40000);
		script_add(close_window, END_B);
		script_save();
	}
}

const struct target packets_target = {
	.name = "packets",
	.reaches =
		"recv_frame on_hello on_welcome on_no_way on_goodbye import_add sealed_memfd_map "
		"rma_on_offer remote_attach relink_on_introduction relink_greeted",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, send_tagged, receive_tagged, open_window,
				     close_window, put, get, change_word, break_link, forge_packet,
				     edit_socket, edit_socket, edit_socket, edit_socket,
				     edit_record, NULL },
};
