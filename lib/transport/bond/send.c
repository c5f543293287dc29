// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a bond sends: messages, each with a copy until the peer has taken it, and confirmations. */
#include <stdlib.h>
#include <string.h>

#include "transport/bond/state.h"

/* Only the fragments of long transfers are longer than this. */
#define SHORT_BYTES (EAGER_MAX_BYTES + 24)
/* Behind so much that the peer has yet to take, messages of this length are striped too. */
#define DEEP_QUEUE_BYTES (256 * KIB)
#define WORTH_STRIPING_BYTES KIB

static bool window_has_room(const struct bond_sender *tx, uint32_t length)
{
	return tx->nr_logged < WINDOW_FRAMES && tx->logged_bytes + length <= WINDOW_BYTES;
}

static struct frame *reserve_on(struct bond_rail *rail, uint32_t length)
{
	if (unlikely(!rail || rail->qp->status || rail->fault))
		return NULL;
	return rail->ops->reserve(rail->qp, sizeof(struct frame) + length);
}

/* Chooses the record's rail, and reserves its frame there. */
static bool reserve(struct bond *bond, struct record *record)
{
	struct bond_sender *tx = &bond->tx;
	uint32_t length = record->length;
	struct bond_rail *rail = bond->first;

	tx->flags = 0;
	if (unlikely(length > SHORT_BYTES && bond->patient_until))
		return false;
	if (bond->active & (bond->active - 1) &&
	    (length > SHORT_BYTES ||
	     (length >= WORTH_STRIPING_BYTES && tx->logged_bytes >= DEEP_QUEUE_BYTES))) {
		rail = pace_choose(bond, bond->active, OUTWARD,
				   &(struct piece){ .whole = length, .left = length });
		tx->flags = FRAME_STRIPED;
	}
	tx->frame = reserve_on(rail, length);
	record->rail = tx->frame ? rail : NULL;
	return tx->frame;
}

static void commit_on(struct bond *bond, struct bond_rail *rail, struct frame *frame,
		      uint32_t length)
{
	struct bond_receiver *rx = &bond->rx;

	frame->taken = rx->sequence;
	frame->received = rail->received_confirmed = rail->received;
	rx->untold_frames = rx->untold_bytes = 0;
	rx->must_confirm = false;
	rail->ops->commit(rail->qp, sizeof(*frame) + length);
	rails_expect_answer(bond);
}

static void commit(struct bond *bond, const struct record *record)
{
	struct bond_sender *tx = &bond->tx;
	struct bond_rail *rail = record->rail;

	*tx->frame = (struct frame){ record->kind, tx->flags, record->sequence, 0, 0 };
	if (tx->flags & FRAME_STRIPED) {
		rail->sent += record->length;
		meter_start(&rail->meters[OUTWARD], record->length);
	}
	rail->total_bytes += record->length;
	commit_on(bond, rail, tx->frame, record->length);
}

static struct record *create_record(struct bond *bond, enum frame_kind kind, uint32_t length)
{
	struct record *record = malloc(sizeof(*record) + length);

	if (likely(record))
		*record = (struct record){ .kind = kind, .length = length };
	else
		peer_end(bond->peer, fail(-ENOMEM, "no memory to keep a message for it"));
	return record;
}

static void add_to_log(struct bond_sender *tx, struct record *record, const void *bytes)
{
	memcpy(record->bytes, bytes, record->length);
	record->sequence = tx->sequence++;
	list_init(&record->in_backlog);
	list_add_tail(&record->in_log, &tx->log);
	tx->nr_logged++;
	tx->logged_bytes += record->length;
}

void *bond_reserve(struct shunt_hca_qp *qp, uint32_t length)
{
	struct bond *bond = bond_of(qp);
	struct bond_sender *tx = &bond->tx;

	if (unlikely(!list_empty(&tx->backlog) || !window_has_room(tx, length)))
		return NULL;
	if (!tx->next || tx->next->length != length) {
		free(tx->next);
		tx->next = create_record(bond, FRAME_MESSAGE, length);
	}
	return tx->next && reserve(bond, tx->next) ? tx->frame + 1 : NULL;
}

void bond_commit(struct shunt_hca_qp *qp, uint32_t length)
{
	struct bond *bond = bond_of(qp);
	struct bond_sender *tx = &bond->tx;

	add_to_log(tx, tx->next, tx->frame + 1);
	commit(bond, tx->next);
	tx->next = NULL;
}

void bond_gather(struct shunt_hca_qp *qp, int on)
{
	struct bond *bond = bond_of(qp);
	struct bond_rail *rail;

	for_each_rail_in(rail, bond, bond->up) if (rail->ops->gather)
		rail->ops->gather(rail->qp, on);
}

static bool send_backlog(struct bond *bond)
{
	struct record *record, *next;
	bool sent = false;

	list_for_each_entry_safe(record, next, &bond->tx.backlog, in_backlog) {
		if (!reserve(bond, record))
			break;
		memcpy(bond->tx.frame + 1, record->bytes, record->length);
		commit(bond, record);
		list_del_init(&record->in_backlog);
		sent = true;
	}
	return sent;
}

bool sender_post(struct bond *bond, enum frame_kind kind, const void *bytes, uint32_t length)
{
	struct bond_sender *tx = &bond->tx;
	struct record *record =
		window_has_room(tx, length) ? create_record(bond, kind, length) : NULL;

	if (!record)
		return false;
	add_to_log(tx, record, bytes);
	list_add_tail(&record->in_backlog, &tx->backlog);
	send_backlog(bond);
	if (!list_empty(&tx->backlog))
		peer_schedule(bond->peer);
	return true;
}

bool sender_confirm(struct bond *bond, struct bond_rail *rail)
{
	struct frame *frame = reserve_on(rail, 0);

	if (!frame)
		return false;
	*frame = (struct frame){ .kind = FRAME_CONFIRMATION };
	commit_on(bond, rail, frame, 0);
	return true;
}

bool sender_work(struct bond *bond)
{
	bool sent = send_backlog(bond);
	struct bond_rail *rail;

	for_each_rail_in(rail, bond, bond->up) if (rail->received != rail->received_confirmed)
		sent |= sender_confirm(bond, rail);
	return (bond->rx.must_confirm && sender_confirm(bond, bond->first)) || sent;
}

bool sender_has_work(const struct bond *bond)
{
	const struct bond_rail *rail;

	for_each_rail_in(rail, bond,
			 bond->up) if (rail->received != rail->received_confirmed) return true;
	return bond->rx.must_confirm || !list_empty(&bond->tx.backlog);
}

static void drop_oldest(struct bond_sender *tx)
{
	struct record *record = list_first_entry(&tx->log, struct record, in_log);

	list_del(&record->in_log);
	list_del(&record->in_backlog);
	tx->nr_logged--;
	tx->logged_bytes -= record->length;
	free(record);
}

bool sender_take_confirmation(struct bond *bond, struct bond_rail *rail, const struct frame *frame)
{
	struct bond_sender *tx = &bond->tx;
	uint32_t untaken = tx->sequence - frame->taken;
	uint32_t arrived = frame->received - rail->sent_confirmed;

	if (untaken > INT32_MAX || arrived > rail->sent - rail->sent_confirmed)
		return false;
	while (tx->nr_logged > untaken)
		drop_oldest(tx);
	rail->sent_confirmed += arrived;
	if (arrived)
		meter_finish(&rail->meters[OUTWARD], arrived);
	return true;
}

void sender_leave_rail(struct bond *bond, struct bond_rail *rail)
{
	struct record *record;

	list_for_each_entry(record, &bond->tx.log, in_log) {
		if (record->rail == rail)
			record->rail = NULL;
		if (!record->rail)
			list_move_tail(&record->in_backlog, &bond->tx.backlog);
	}
	rail->sent = rail->sent_confirmed = rail->received = rail->received_confirmed = 0;
	/* Our last confirmation may have been lost with it. */
	bond->rx.must_confirm |= rail->phase == RAIL_UP;
}

void sender_destroy(struct bond *bond)
{
	while (bond->tx.nr_logged)
		drop_oldest(&bond->tx);
	free(bond->tx.next);
	bond->tx.next = NULL;
}
