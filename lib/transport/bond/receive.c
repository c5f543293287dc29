// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What a bond receives. The message whose turn it is stays in place on its rail. Any other frame
 * is taken off at once, because what has to come first may have been sent again behind it.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/bond/state.h"

/* A confirmation of its own is sent for this much; less waits for a message to carry it. */
#define CONFIRM_FRAMES 256
#define CONFIRM_BYTES (64 * KIB)
/* Bounds the time that frames which are not yet due can take from one call. */
#define MAX_SET_ASIDE 256
/* More than any rail holds. */
#define MAX_SAVED (1u << 20)

/* A frame at the head of a rail, with a private copy of its header. */
struct arrived {
	struct frame header;
	const void *bytes;
	uint32_t length;
};

static struct record *next_early(const struct bond_receiver *rx)
{
	return rx->early ? rx->early[rx->sequence % WINDOW_FRAMES] : NULL;
}

static bool is_broken(const struct bond *bond)
{
	return bond->peer->ending == -EPROTO || bond->peer->ending == -ENOMEM;
}

bool bond_has_arrivals(const struct bond *bond)
{
	return (bond->rx.readable || next_early(&bond->rx)) && !is_broken(bond);
}

/* False if there is none, or if it has ended the peer. */
static bool look_at(struct bond *bond, struct bond_rail *rail, struct arrived *arrived)
{
	const struct frame *frame = rail->ops->peek(rail->qp, &arrived->length);

	if (!frame)
		return false;
	if (unlikely(arrived->length < sizeof(*frame)))
		return !peer_violation(bond->peer, "a frame with no header");
	memcpy(&arrived->header, frame, sizeof(*frame));
	barrier();
	arrived->bytes = frame + 1;
	arrived->length -= sizeof(*frame);
	if (unlikely(arrived->header.kind > FRAME_CONFIRMATION))
		return !peer_violation(bond->peer, "a frame of an unknown kind");
	if (unlikely(!sender_take_confirmation(bond, rail, &arrived->header)))
		return !peer_violation(bond->peer, "a confirmation of what was never sent");
	return true;
}

static void take_off(struct bond *bond, struct bond_rail *rail, uint32_t striped_bytes)
{
	rail->ops->release(rail->qp);
	rail->received += striped_bytes;
	if (striped_bytes)
		peer_schedule(bond->peer);
}

static uint32_t striped_bytes_of(const struct arrived *arrived)
{
	return arrived->header.flags & FRAME_STRIPED ? arrived->length : 0;
}

static int keep_early(struct bond *bond, const struct arrived *arrived)
{
	struct bond_receiver *rx = &bond->rx;
	uint32_t sequence = arrived->header.sequence, ahead = sequence - rx->sequence;
	struct record *record;

	if (ahead > INT32_MAX ||
	    (ahead < WINDOW_FRAMES && rx->early && rx->early[sequence % WINDOW_FRAMES]))
		return 0;
	if (ahead >= WINDOW_FRAMES || rx->early_bytes + arrived->length > WINDOW_BYTES)
		return peer_violation(bond->peer, "a frame beyond its window");
	rx->early = rx->early ?: calloc(WINDOW_FRAMES, sizeof(struct record *));
	record = rx->early ? malloc(sizeof(*record) + arrived->length) : NULL;
	if (!record)
		return peer_end(bond->peer,
				fail(-ENOMEM, "no memory for a message that came early"));
	*record = (struct record){ .kind = arrived->header.kind, .length = arrived->length };
	memcpy(record->bytes, arrived->bytes, arrived->length);
	rx->early[sequence % WINDOW_FRAMES] = record;
	rx->early_bytes += arrived->length;
	return 0;
}

static void set_aside(struct bond *bond, struct bond_rail *rail, const struct arrived *arrived)
{
	if (arrived->header.kind != FRAME_CONFIRMATION)
		keep_early(bond, arrived);
	take_off(bond, rail, striped_bytes_of(arrived));
}

static void advance(struct bond *bond, uint32_t length)
{
	struct bond_receiver *rx = &bond->rx;

	rx->sequence++;
	rx->untold_bytes += length;
	if (++rx->untold_frames >= CONFIRM_FRAMES || rx->untold_bytes >= CONFIRM_BYTES)
		rx->must_confirm = true;
	if (rx->must_confirm || next_early(rx))
		peer_schedule(bond->peer);
}

static void drop_next_early(struct bond *bond)
{
	struct bond_receiver *rx = &bond->rx;
	struct record *record = next_early(rx);

	rx->early[rx->sequence % WINDOW_FRAMES] = NULL;
	rx->early_bytes -= record->length;
	advance(bond, record->length);
	free(record);
}

static struct bond_rail *rail_in_turn(struct bond *bond)
{
	struct bond_receiver *rx = &bond->rx;

	rx->turn = __builtin_ctz(rx->readable >> rx->turn << rx->turn ?: rx->readable);
	return &bond->rails[rx->turn];
}

const void *bond_peek(struct shunt_hca_qp *qp, uint32_t *length)
{
	struct bond *bond = bond_of(qp);
	struct bond_receiver *rx = &bond->rx;

	for (int i = 0; bond_has_arrivals(bond); i++) {
		struct record *early = next_early(rx);
		struct bond_rail *rail = early ? NULL : rail_in_turn(bond);
		struct arrived arrived;

		rx->source = rail;
		if (early && early->kind == FRAME_MESSAGE) {
			*length = early->length;
			peer_schedule(bond->peer);
			return early->bytes;
		}
		if (early) {
			keys_borrow(bond, early->bytes, early->length);
			drop_next_early(bond);
		} else if (i >= MAX_SET_ASIDE) {
			peer_schedule(bond->peer);
			break;
		} else if (!look_at(bond, rail, &arrived)) {
			rx->readable &= ~rail_bit(bond, rail);
		} else if (arrived.header.sequence != rx->sequence ||
			   arrived.header.kind == FRAME_CONFIRMATION) {
			set_aside(bond, rail, &arrived);
			rx->turn++;
		} else if (arrived.header.kind == FRAME_KEYS) {
			keys_borrow(bond, arrived.bytes, arrived.length);
			take_off(bond, rail, striped_bytes_of(&arrived));
			advance(bond, arrived.length);
		} else {
			rx->source_bytes = striped_bytes_of(&arrived);
			rx->source_length = *length = arrived.length;
			return arrived.bytes;
		}
	}
	return NULL;
}

void bond_release(struct shunt_hca_qp *qp)
{
	struct bond *bond = bond_of(qp);
	struct bond_receiver *rx = &bond->rx;

	if (!rx->source) {
		drop_next_early(bond);
		return;
	}
	take_off(bond, rx->source, rx->source_bytes);
	advance(bond, rx->source_length);
}

void receiver_leave_rail(struct bond *bond, struct bond_rail *rail)
{
	struct arrived arrived;

	/* A peek that follows a poll may not ask the device, so only a second miss is the end. */
	for (uint32_t i = 0, misses = 0; i < MAX_SAVED && misses < 2 && !is_broken(bond); i++) {
		misses = look_at(bond, rail, &arrived) ? 0 : misses + 1;
		if (!misses)
			set_aside(bond, rail, &arrived);
	}
	bond->rx.readable &= ~rail_bit(bond, rail);
}

void receiver_destroy(struct bond *bond)
{
	for (uint32_t i = 0; bond->rx.early && i < WINDOW_FRAMES; i++)
		free(bond->rx.early[i]);
	free(bond->rx.early);
	bond->rx = (struct bond_receiver){};
}
