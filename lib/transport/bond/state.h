/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of a bond.
 *
 * Each message is numbered, and its sender keeps a copy until the peer has taken it. When a rail
 * fails, the copies of what it carried are sent over the others; the receiver drops what it has
 * had, and holds what is early. Reads and writes are cut into chunks, each of which is on one rail
 * at a time, and is repeated elsewhere only once that rail's QP has been destroyed.
 *
 * A rail is judged by its device's acknowledgements, never by the peer's answers, so a peer that
 * computes loses none.
 */
#ifndef TRANSPORT_BOND_STATE_H
#define TRANSPORT_BOND_STATE_H

#include "transport/bond/bond.h"
#include "transport/bond/frame.h"

/* How often a rail is asked about its silence, while something on it is unanswered. */
#define WATCH_NS (125 * NS_PER_MS)

enum rail_phase {
	RAIL_FREE,
	/* The leader awaits the other end's address. */
	RAIL_OFFERED,
	RAIL_CONNECTING,
	RAIL_UP,
	RAIL_DOWN,
};

enum direction {
	/* Messages and writes. */
	OUTWARD,
	INWARD,
};

/* One direction of a rail. Its speed counts only the time in which something was under way. */
struct meter {
	uint64_t queued, busy_since, used_at;
	/* Both decay. */
	uint64_t bytes, ns;
	/* 0 until enough has been measured. */
	uint64_t bytes_per_ms;
};

struct bond_rail {
	/* NULL while it is free or down. */
	struct shunt_hca_qp *qp;
	const struct shunt_message_ops *ops;
	struct port *port;
	enum rail_phase phase;
	/* Why bond_work() must abort it, or 0. */
	int fault;
	/* Counts the QPs that the leader has offered in this place. */
	uint32_t generation;
	/* The devices' places in their contexts. */
	uint8_t local, remote;
	bool was_up, peer_has_closed;
	/* That counts as a failure only once the peer turns out to be alive. */
	bool was_reset;
	uint32_t nr_failures;
	uint64_t retry_at, retry_pause;
	/* When it last came back, or 0. If it soon fails again, it rests while others work. */
	uint64_t returned_at, rests_until, rest;

	/* The bytes of striped frames on this QP, each way, and how many have been confirmed. */
	uint32_t sent, sent_confirmed, received, received_confirmed;
	/* What it is reading or writing, the oldest first. */
	struct list_head chunks;
	uint32_t nr_chunks;
	bool has_moved;
	struct meter meters[2];
	uint64_t total_bytes;

	/* The leader's offer, which bond_work() has yet to take up. */
	bool has_offer;
	struct packet_rail offer;
};

/* A copy of a frame that the peer may still need, or of one that has come early. */
struct record {
	/* Of a sent one: on the log, and on the backlog while no rail has it. */
	struct list_head in_log, in_backlog;
	struct bond_rail *rail;
	uint32_t sequence, kind, length;
	uint64_t bytes[];
};

struct bond_sender {
	uint32_t sequence;
	/* What the peer has yet to take, by rising sequence. */
	struct list_head log, backlog;
	uint32_t nr_logged;
	uint64_t logged_bytes;
	/* The reservation: its copy, its place on the rail, and its flags. */
	struct record *next;
	struct frame *frame;
	uint32_t flags;
};

struct bond_receiver {
	uint32_t sequence;
	/* Rails that may have a frame, a bit for each; and the one to ask first. */
	uint32_t readable, turn;
	/* Where the message that was last peeked lies, if on a rail; its length, and its striped
	 * bytes. */
	struct bond_rail *source;
	uint32_t source_length, source_bytes;
	/* By sequence, WINDOW_FRAMES of them; made on first use. */
	struct record **early;
	uint64_t early_bytes;
	/* What we have taken since we last said so. */
	uint32_t untold_frames, untold_bytes;
	bool must_confirm;
};

/* Only at the leader. */
struct pairing {
	uint32_t counts[2];
	/* Ours, and the peer's. */
	struct wire_device devices[2][MAX_PORTS];
	/* For each of ours, bits for those of the peer's: that might reach it, and that did not. */
	uint64_t possible[MAX_PORTS], failed[MAX_PORTS];
	uint64_t forget_at, forget_pause;
};

struct bond {
	/* What peer->rail sees. */
	struct shunt_hca_qp qp;
	struct shunt_message_ops ops;
	struct port port;
	struct device device;
	struct shunt_peer *peer;

	/* Bits of `rails`: those that are up, and the nearest of those. */
	uint32_t up, active;
	/* Those that were half way to being given up when they were last asked. */
	uint32_t doubtful;
	/* It carries short messages. NULL if none is up. */
	struct bond_rail *first;
	struct bond_sender tx;
	struct bond_receiver rx;
	/* Reads and writes that have yet to end, and chunks that have lost their rail. */
	struct list_head reads, orphans;

	struct alarm alarm;
	/* bond_work() must look at the rails' states, and at what the alarm was set for. */
	bool has_changed, is_due;
	bool is_closing;
	/* When the rails are next asked about their silence; 0 if none owes an answer. */
	uint64_t watch_at;
	/* Since when no rail has been up, and why the last one failed. */
	uint64_t lost_at;
	char why[ERROR_TEXT_BYTES / 2];

	/* The devices that it may use, a bit for each. */
	uint64_t members;
	/* For each device, how many at its end are nearer. */
	uint8_t distances[MAX_PORTS], their_distances[MAX_PORTS];
	int gpu;
	bool has_heard_distances, must_tell_distances;
	uint64_t told_at;
	/* Until then, long transfers wait for the nearest rails; 0 if they do not. */
	uint64_t patient_until;
	bool has_waited_in_vain;
	struct pairing *pairing;

	/* The names under which we have lent keys, a bit for each; and what we have been lent. */
	uint64_t lent[MAX_LENT_KEYS / 64];
	struct rail_keys **borrowed;

	/* Those beyond it are free. */
	uint32_t nr_rails;
	struct bond_rail rails[SHUNT_MAX_RAILS];
};

static inline struct bond *bond_of(struct shunt_hca_qp *qp)
{
	return container_of(qp, struct bond, qp);
}

static inline uint32_t rail_bit(const struct bond *bond, const struct bond_rail *rail)
{
	return 1u << (rail - bond->rails);
}

#define for_each_rail(rail, bond) \
	for ((rail) = (bond)->rails; (rail) < (bond)->rails + (bond)->nr_rails; (rail)++)

#define for_each_rail_in(rail, bond, set)                                                         \
	for (uint32_t __left = (set); __left && ((rail) = &(bond)->rails[__builtin_ctz(__left)]); \
	     __left &= __left - 1)

/* Lower is nearer. Our own end counts first. */
static inline uint32_t pair_distance(const struct bond *bond, uint8_t local, uint8_t remote)
{
	return bond->distances[local] << 8 | bond->their_distances[remote];
}

/* bond.c */

/* If `at` is yet to come, the alarm is set for it. */
bool bond_time_has_come(struct bond *bond, uint64_t at, uint64_t now);
/* Has bond_work() look at the rails' states. */
void bond_note_change(struct bond *bond);
/* Follows a change in the rails that are up, or in their distances. */
void bond_choose_rails(struct bond *bond);
/* The distances have changed, so nearer rails may be on their way. */
void bond_be_patient(struct bond *bond);

/* rails.c */

/* For the leader: makes a QP for these devices in that place, and offers it. */
void rail_offer(struct bond *bond, struct bond_rail *rail, uint8_t local, uint8_t remote);
/* Follows the status of its QP, and destroys nothing. */
void rail_check(struct bond *bond, struct bond_rail *rail);
void rail_fault(struct bond *bond, struct bond_rail *rail, int error);
/* Destroys its QP, having saved what came on it, and gives its work to the others. */
void rail_abort(struct bond *bond, struct bond_rail *rail);
/* Aborts those that have failed, and takes up offers. */
void rails_settle(struct bond *bond);
/* Finds the silent ones, and tries again those that are down. */
void rails_watch(struct bond *bond, uint64_t now);
void rails_tell_distances(struct bond *bond);

/* Something has been sent that a device must acknowledge. */
static inline void rails_expect_answer(struct bond *bond)
{
	if (likely(bond->watch_at))
		return;
	bond->watch_at = clock_ns() + WATCH_NS;
	alarm_set(&bond->alarm, bond->watch_at);
}

/* pairing.c */

/* NULL if memory has run out. */
struct pairing *pairing_create(struct bond_devices own, struct bond_devices theirs);
/* Offers a rail to each of the nearest devices that lacks one. */
void pairing_fill(struct bond *bond);
void pairing_cross_off(struct pairing *pairing, const struct bond_rail *rail);
/* Now and then forgets which pairs have failed, and returns whether it did. */
bool pairing_forgive(struct pairing *pairing, uint64_t now);

/* pace.c */

void meter_start(struct meter *meter, uint64_t bytes);
void meter_finish(struct meter *meter, uint64_t bytes);
/* The nearest of a set of rails. */
uint32_t rails_nearest(const struct bond *bond, uint32_t set);

struct piece {
	/* The bytes of the transfer, and those of them that are still to go. */
	uint64_t whole, left;
	/* The result: at most `left`, and all of it unless `may_split`. */
	uint64_t length;
	bool may_split;
	/* It is no message, which a full rail holds back by itself. */
	bool is_chunk;
};

/* Of `set`, the rail that would finish the piece first; NULL if that one has enough for now. */
struct bond_rail *pace_choose(struct bond *bond, uint32_t set, enum direction direction,
			      struct piece *piece);

/* send.c */

void *bond_reserve(struct shunt_hca_qp *qp, uint32_t length);
void bond_commit(struct shunt_hca_qp *qp, uint32_t length);
void bond_gather(struct shunt_hca_qp *qp, int on);
/* Sends a frame that is no message, now or later. False if the window is full. */
bool sender_post(struct bond *bond, enum frame_kind kind, const void *bytes, uint32_t length);
/* Sends a frame that only confirms, unless the rail is full. */
bool sender_confirm(struct bond *bond, struct bond_rail *rail);
/* Sends the backlog, and the confirmations that are due. Returns whether it sent any. */
bool sender_work(struct bond *bond);
bool sender_has_work(const struct bond *bond);
/* False if the frame confirms what was never sent. */
bool sender_take_confirmation(struct bond *bond, struct bond_rail *rail, const struct frame *frame);
void sender_leave_rail(struct bond *bond, struct bond_rail *rail);
void sender_destroy(struct bond *bond);

/* receive.c */

const void *bond_peek(struct shunt_hca_qp *qp, uint32_t *length);
void bond_release(struct shunt_hca_qp *qp);
void receiver_leave_rail(struct bond *bond, struct bond_rail *rail);
void receiver_destroy(struct bond *bond);

/* reads.c */

int bond_read_start(struct shunt_hca_qp *qp, struct shunt_read *read);
void bond_read_cancel(struct shunt_hca_qp *qp, struct shunt_read *read);
bool reads_work(struct bond *bond);
/* Once its QP has been destroyed. */
void reads_leave_rail(struct bond *bond, struct bond_rail *rail);
/* The peer has destroyed its end too, so no write can land from it. */
void reads_rail_is_closed(struct bond *bond, const struct bond_rail *rail, uint32_t generation);
void reads_destroy(struct bond *bond);

/* keys.c */

/* The rails on which the read may run, as far as is known without registering anything. */
uint32_t keys_rails_for(const struct bond *bond, const struct shunt_read *read);
/* Gives `chunk` the read's keys for one of those. False if its device refuses the buffer. */
bool keys_translate(const struct shunt_read *read, const struct bond_rail *rail,
		    struct shunt_read *chunk);
/* For FRAME_KEYS. Fails if it has ended the peer. */
int keys_borrow(struct bond *bond, const void *bytes, uint32_t length);
void keys_destroy(struct bond *bond);

#endif
