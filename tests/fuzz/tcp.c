// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tcp plug-in on loopback: QP addresses, greetings and frames, cut at any byte. */
#include <string.h>
#include <sys/socket.h>

#include "fuzz/rig/duet.h"
#include "hca/tcp/tcp.h"
#include "transport/peer.h"

#define MAX_FORGED_BYTES 4096

/* A frame of type `which` that claims `where` bytes. With an odd `how` they come, as `value`. */
static void forge_frame(const struct step *step)
{
	const struct shunt_peer *peer = end_of(step)->peer;
	struct tcp_qp *qp = peer && peer->rail.qp ? to_tcp_qp(peer->rail.qp) : NULL;
	struct {
		struct tcp_frame frame;
		uint8_t bytes[MAX_FORGED_BYTES];
	} forged = { { step->where, step->which % (TCP_FRAME_TAIL + 2), step->how >> 7 } };
	size_t length = step->how & 1 ? tcp_frame_bytes(step->where) : sizeof(forged.frame);

	if (!qp || !qp->socket)
		return;
	tamper_note();
	memset(forged.bytes, (uint8_t)step->value, sizeof(forged.bytes));
	send(qp->socket->fd, &forged, min_u64(length, sizeof(forged)), MSG_NOSIGNAL);
	duet_go_on(step);
}

static void prepare(void)
{
	duet_prepare(ON_TCP);
}

static void write_seeds(void)
{
	script_begin(.how = 0);
	script_add_two_sided(IN_PRIVATE);
	script_save();
	script_begin(.how = NOT_YET_UP);
	script_add(edit_socket, .which = 4, .how = EDIT_HOLD, .where = 9);
	script_add(send_tagged, END_A, .where = 8);
	script_add(take_turns, .which = 7);
	script_save();
	for (int type = TCP_FRAME_MESSAGE; type <= TCP_FRAME_TAIL; type++) {
		script_begin(.how = 0);
		script_add(receive_tagged, END_B, type & 1 ? SPECIALLY : 0, .where = 20000);
		script_add(send_tagged, END_A | HOLD_BACK, .where = 20000);
		script_add(take_turns, END_B | HOLD_BACK, 1);
		script_add(edit_socket, .how = EDIT_HOLD, .where = 13);
		script_add(forge_frame, END_A, type, 1,
			   type == TCP_FRAME_REFUSAL ? 0 : sizeof(struct tcp_range) + (type & 1));
		script_save();
	}
}

const struct target tcp_target = {
	.name = "tcp",
	.reaches = "tcp_qp_connect tcp_socket_hear tcp_adopt_greeted is_sound take_frame take_data "
		   "move_tail respond tcp_range_lock",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = duet_play,
	.verbs = (verb_fn *const[]){ DUET_VERBS, TWO_SIDED_VERBS, open_window, put, get,
				     forge_frame, forge_frame, edit_socket, edit_socket,
				     edit_socket, edit_socket, NULL },
};
