// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Doorbells and BlueFlame. A store to a UAR page does not trap, so the engine looks at the
 * registers, and takes a doorbell by swapping its first word with zero.
 *
 * A doorbell may be overwritten before that. So one that is seen also stands for any other queue
 * on its page whose record has moved. A record that moves with no doorbell at all is a fault.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "connectx/model/model.h"

#define FIRST_REGISTER 0x800
#define WORD sizeof(uint64_t)
/* Longer than a thread can be kept waiting between its record and its doorbell. */
#define PATIENCE_TICKS 200

struct uar *uar_create(struct context *context)
{
	bool *unused = memchr(context->page_is_taken, false, MAX_UARS);
	size_t page = getpagesize();
	struct uar *uar;

	/* The file grows by what is used, since it counts against RLIMIT_FSIZE. */
	if (!unused || posix_fallocate(context->fd, (unused - context->page_is_taken) * page, page))
		return NULL;
	*unused = true;
	uar = object_create(context, KIND_UAR, sizeof(*uar));
	uar->page = context->pages + (unused - context->page_is_taken) * page;
	memset(uar->page, 0, UAR_BYTES);
	list_init(&uar->qps);
	for (int i = 0; i < REGISTERS_PER_UAR; i++)
		uar->halves[i][0].is_known = uar->halves[i][1].is_known = true;
	return uar;
}

static uint64_t take_word(void *place)
{
	uint64_t *word = place;

	/* Pairs with the fence that software puts between the record and the doorbell. */
	return load_acquire(word) ? __atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL) : 0;
}

static uint8_t *half_at(const struct uar *uar, int reg, int side)
{
	return uar->page + FIRST_REGISTER + (2 * reg + side) * HALF_BYTES;
}

static uint16_t recorded(const struct qp *qp)
{
	uint32_t value = read_record(&qp->record[MLX5_SND_DBR]);

	if (value > UINT16_MAX || (uint16_t)(value - qp->reported) > qp->send_blocks ||
	    (uint16_t)(value - qp->rung) > qp->send_blocks)
		fault("QP %#x: its record says %u blocks, but %u were rung, CQEs have freed %u, and the ring holds %u",
		      qp->number, value, qp->rung, qp->reported, qp->send_blocks);
	return value;
}

static bool is_unrung(const struct qp *qp)
{
	return qp->state >= IBV_QPS_RTS && recorded(qp) != qp->rung;
}

static void ring_up_to(struct qp *qp, uint16_t block)
{
	qp->rung = block;
	qp->unrung_ticks = 0;
	qp_make_busy(qp);
}

/* Notes in `half` what a BlueFlame copy must hold, unless the WQE may have left the ring. */
static void hear(struct uar *uar, struct half *half, uint64_t word)
{
	uint64_t value = be64toh(word), in_ring;
	uint16_t block = value >> 40, blocks = align_up(value & 0x3f, 4) / 4, ahead;
	struct qp *qp = qp_find(value >> 8 & 0xffffff), *other;

	if (!qp || qp->uar != uar)
		fault("doorbell %016" PRIx64 " names no QP that uses its page", value);
	if (qp->state < IBV_QPS_RTS)
		fault("QP %#x is rung before it is ready to send", qp->number);
	list_for_each_entry(other, &uar->qps, on_uar)
		if (other != qp && is_unrung(other))
			ring_up_to(other, recorded(other));
	half->qpn = 0;
	ahead = block - qp->rung;
	if (ahead >= MAX_DEPTH)
		return;
	if (ahead + blocks > (uint16_t)(recorded(qp) - qp->rung))
		fault("QP %#x: doorbell %016" PRIx64
		      " is ahead of the record, which says %u blocks",
		      qp->number, value, recorded(qp));
	wqe_copy(qp, block, &in_ring, WORD);
	if (word != in_ring || !blocks)
		fault("QP %#x: doorbell %016" PRIx64
		      " disagrees with the ring, which has %016" PRIx64,
		      qp->number, value, be64toh(in_ring));
	half->qpn = qp->number;
	half->wqe_bytes = (value & 0x3f) * SEGMENT_BYTES;
	wqe_copy(qp, block, half->wqe, min_u64(half->wqe_bytes, HALF_BYTES));
	ring_up_to(qp, block + blocks);
}

/* Once a doorbell is complete, the rest of its half is either as before, or a copy of the WQE. */
static void settle(struct uar *uar, int reg, int side)
{
	struct half *half = &uar->halves[reg][side];
	uint8_t now[HALF_BYTES], *live = half_at(uar, reg, side);
	bool is_stable;

	if (!half->is_open)
		return;
	memcpy(now, live, HALF_BYTES);
	/* The next doorbell here would have written its first word first. */
	smp_mb();
	is_stable = !load_acquire((uint64_t *)live);
	if (is_stable && half->is_known && half->qpn &&
	    memcmp(now + WORD, half->before + WORD, HALF_BYTES - WORD) != 0) {
		if (half->wqe_bytes > HALF_BYTES)
			fault("QP %#x: a WQE of %u bytes is too long for a BlueFlame copy",
			      half->qpn, half->wqe_bytes);
		for (uint32_t at = WORD; at < half->wqe_bytes; at++)
			if (now[at] != half->wqe[at])
				fault("QP %#x: a BlueFlame copy disagrees with the ring at byte %u: %#x, not %#x",
				      half->qpn, at, now[at], half->wqe[at]);
		connectx_controls.blueflame_copies_checked++;
	}
	memcpy(half->before, now, HALF_BYTES);
	half->is_known = is_stable;
	half->is_open = false;
}

/* Software takes turns with the halves, so a doorbell in one says that the other is complete. */
static bool take_register(struct uar *uar, int reg)
{
	struct half *halves = uar->halves[reg];
	int count = 0, last = 0;

	for (int side = 0, empty = 0; empty < 2; side = !side) {
		uint64_t word = take_word(half_at(uar, reg, side));

		empty = word ? 0 : empty + 1;
		if (!word)
			continue;
		halves[side].is_known &= !halves[side].is_open;
		halves[side].is_open = true;
		hear(uar, &halves[side], word);
		last = side;
		count++;
	}
	if (count == 1)
		settle(uar, reg, !last);
	else if (count)
		halves[0].is_known = halves[1].is_known = false;
	return count;
}

/* The engine marks a record as taken, or it could not tell a first arming from none. */
static bool take_armings(struct uar *uar)
{
	uint64_t value = be64toh(take_word(uar->page + MLX5_CQ_DOORBELL));
	struct context *context = uar->object.context;
	struct cq *rung, *cq;

	if (!value)
		return false;
	rung = object_find(context, KIND_CQ, value);
	if (!rung || rung->uar != uar)
		fault("doorbell %016" PRIx64 " names no CQ that uses its page", value);
	for_each_object(cq, context, KIND_CQ)
	{
		if (READ_ONCE(cq->record[1]) == ARMING_TAKEN)
			continue;
		cq->last_arming = be32toh(
			__atomic_exchange_n(&cq->record[1], ARMING_TAKEN, __ATOMIC_ACQ_REL));
		cq->unrung_ticks = 0;
		cq_arm(cq, cq->last_arming);
	}
	context->odd_arming = value >> 32 == rung->last_arming ? 0 : value;
	context->odd_arming_ticks = 0;
	return true;
}

bool doorbells_take(struct context *context)
{
	struct uar *uar;
	bool any = false;

	if (connectx_controls.passive)
		return false;
	for_each_object(uar, context, KIND_UAR)
	{
		any |= take_armings(uar);
		for (int reg = 0; reg < REGISTERS_PER_UAR; reg++)
			any |= take_register(uar, reg);
	}
	return any;
}

static void fault_unrung_qp(const struct qp *qp)
{
	fault("QP %#x: its record says %u blocks, but no doorbell rang beyond %u", qp->number,
	      recorded(qp), qp->rung);
}

static void fault_unrung_cq(const struct cq *cq)
{
	fault("CQ %u: its record was armed with %#x, but no doorbell rang", cq->object.handle,
	      read_record(&cq->record[1]));
}

static void fault_odd_arming(const struct context *context)
{
	fault("CQ doorbell %016" PRIx64 " disagrees with its record", context->odd_arming);
}

void doorbells_finish_qp(struct qp *qp)
{
	if (connectx_controls.passive || !qp->uar)
		return;
	if (doorbells_take(qp->object.context))
		wire_wake();
	if (is_unrung(qp))
		fault_unrung_qp(qp);
	for (int reg = 0; reg < REGISTERS_PER_UAR; reg++)
		for (int side = 0; side < 2; side++)
			if (qp->uar->halves[reg][side].qpn == qp->number)
				settle(qp->uar, reg, side);
}

void doorbells_finish_cq(struct cq *cq)
{
	struct context *context = cq->object.context;

	if (connectx_controls.passive || !cq->uar)
		return;
	if (doorbells_take(context))
		wire_wake();
	if (cq->record[1] != ARMING_TAKEN)
		fault_unrung_cq(cq);
	if ((uint32_t)context->odd_arming == cq->object.handle)
		fault_odd_arming(context);
}

void doorbells_tick(struct context *context)
{
	struct qp *qp;
	struct cq *cq;

	for_each_object(qp, context, KIND_QP) if (qp->uar && is_unrung(qp) &&
						  ++qp->unrung_ticks > PATIENCE_TICKS)
		fault_unrung_qp(qp);
	for_each_object(cq, context, KIND_CQ) if (READ_ONCE(cq->record[1]) != ARMING_TAKEN &&
						  ++cq->unrung_ticks > PATIENCE_TICKS)
		fault_unrung_cq(cq);
	if (context->odd_arming && ++context->odd_arming_ticks > PATIENCE_TICKS)
		fault_odd_arming(context);
}
