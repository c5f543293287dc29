// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Random sends, receives and probes. */
#include "model/moves.h"

/* More than the least limit of unexpected messages lets through. */
#define FLOOD_MESSAGES 320
#define CROWD_RECEIVES 48
/* Few, so that messages and receives compete; and in both halves of a tag. */
#define TAG_BITS (1ull << 63 | 1ull << 33 | 1)
#define ODD_TAG (1ull << 20)

static struct step *send_on(struct end *end, uint64_t length)
{
	struct step send = with_buffer(STEP_SEND, end, length);

	send.tag = random_below(UINT64_MAX) & TAG_BITS;
	send.flags = one_in(10) ? SHUNT_OP_NEVER_EAGER : 0;
	send.bytes = random_bytes();
	/* Its receive will need as much. */
	reserve_copy(length);
	return take(send);
}

/* Chooses a source and a mask that let the tag through. */
static void widen(struct step *step, uint64_t tag)
{
	const uint64_t bits = random_below(UINT64_MAX);
	const uint64_t masks[] = { SHUNT_MASK_ANY, bits, bits & TAG_BITS, bits | ~TAG_BITS };

	step->mask = one_in(2) ? SHUNT_MASK_EXACT : masks[random_below(count_of(masks))];
	step->tag = tag ^ (random_below(UINT64_MAX) & ~step->mask);
	step->end = one_in(3) ? NULL : step->end;
}

static void receive_on(struct end *end, uint64_t tag, uint64_t length)
{
	struct step recv = with_buffer(STEP_RECV, end, length);

	widen(&recv, tag);
	recv.flags = !recv.misalignment && one_in(6) ? SHUNT_OP_WHOLE_WORDS : 0;
	recv.bytes = reserve_copy(length);
	take(recv);
}

static void receive_like(const struct step *send)
{
	uint64_t length = send->length;

	if (one_in(8))
		length = one_in(2) && length ? length - 1 : random_below(length + 1);
	else if (one_in(3))
		length += random_below(100);
	receive_on(send->end->other, send->tag, length);
}

static bool can_be_received(const struct step *step)
{
	return step->kind == STEP_SEND && is_open(step->end->other);
}

void move_send(struct end *end)
{
	send_on(end, random_length());
}

void move_receive(struct end *end)
{
	const struct step *send = one_in(2) ? recent_step(can_be_received) : NULL;

	if (send)
		receive_like(send);
	else
		receive_on(end, random_below(UINT64_MAX) & TAG_BITS, random_length());
}

void move_probe(struct end *end)
{
	const struct step *send = recent_step(can_be_received);
	struct step probe = { STEP_PROBE, .end = send ? send->end->other : end };

	probe.process = probe.end->process;
	widen(&probe, send ? send->tag : 0);
	take(probe);
}

/* Takes a message part of its way, so that what comes next meets it there. */
void move_transfer(struct end *end)
{
	const struct step *send = send_on(end, random_long_length());

	if (is_open(end->other))
		receive_like(send);
	move_progress(end->other);
	if (one_in(4))
		move_cancel(end);
}

/* Receives with more masks than their index has room for, and first a message that fits none. */
void move_crowd(struct end *end)
{
	if (!is_open(end->other))
		return;
	for (int i = 0; i < CROWD_RECEIVES; i++)
		take((struct step){ STEP_RECV, end->process, one_in(4) ? NULL : end,
				    random_below(UINT64_MAX) & TAG_BITS,
				    one_in(3) ? SHUNT_MASK_EXACT :
						random_below(UINT64_MAX) | ODD_TAG,
				    .length = 64, .bytes = reserve_copy(64) });
	take((struct step){ STEP_SEND, end->other->process, end->other, ODD_TAG,
			    .bytes = random_bytes() });
	for (int i = 0; i < CROWD_RECEIVES; i++)
		send_on(end->other, random_below(64));
}

void move_flood(struct end *end)
{
	bool is_short = one_in(3);

	for (int i = is_short ? FLOOD_MESSAGES : FLOOD_MESSAGES / 4; i; i--)
		take((struct step){ STEP_SEND, end->process, end, random_below(2),
				    .length = random_below(is_short ? 48 : EAGER_BYTES + 1),
				    .bytes = random_bytes() });
	if (one_in(2))
		(one_in(2) ? move_close : move_end_process)(end);
}
