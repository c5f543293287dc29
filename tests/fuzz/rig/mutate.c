// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Mutations that keep a script's steps whole. */
#include "fuzz/rig/mutate.h"

#include <string.h>

#include "fuzz/rig/tamper.h"
#include "support/support.h"
#include "util/compiler.h"

static uint64_t dice;

static uint64_t below(uint64_t limit)
{
	return (test_random(&dice) >> 8) % limit;
}

/* Mostly what means something as a type, an offset, a length or a request's id. */
static uint64_t likely_number(void)
{
	switch (below(8)) {
	case 0:
	case 1:
		return below(8);
	case 2:
		return below(32);
	case 3:
		return 4 * below(32);
	case 4:
		return (1ull << below(64)) + below(3) - 1;
	case 5:
		return -below(16);
	case 6:
		return below(3) << 32 | below(8);
	default:
		return test_random(&dice) >> below(64);
	}
}

static void change_field(struct step *step, uint64_t field)
{
	uint8_t *small[] = { &step->verb, &step->end, &step->how };

	if (field < ARRAY_SIZE(small))
		*small[field] = below(256);
	else if (field == 3)
		step->which = below(1u << below(9));
	else if (field == 4)
		step->where = likely_number();
	else
		step->value = likely_number();
}

/* Most bugs are a bound that is just missed: so, a small change to one of the next few parcels. */
static void make_near_miss(struct step *step, verb_fn *const *verbs, unsigned int nr_verbs)
{
	static const enum edit edits[] = { EDIT_GROW, EDIT_ADD_32, EDIT_ADD_64, EDIT_ADD_64 };
	static const int64_t changes[] = { 1, -1, 8, -8, 64 };

	for (unsigned int i = 0; i < nr_verbs; i++) {
		step->verb = below(nr_verbs);
		if (verbs[step->verb] == edit_cable || verbs[step->verb] == edit_socket)
			break;
	}
	step->which = below(2u << below(3));
	step->how = edits[below(ARRAY_SIZE(edits))];
	step->where = 4 * below(16u << below(2));
	step->value = changes[below(ARRAY_SIZE(changes))];
}

size_t mutate_script(verb_fn *const *verbs, unsigned int nr_verbs, uint8_t *bytes, size_t length,
		     size_t room, uint64_t seed)
{
	size_t most = min_u64(room / sizeof(struct step), MAX_STEPS);
	size_t count = min_u64(length / sizeof(struct step), most);
	struct step steps[MAX_STEPS + 1] = {}, *at;
	uint64_t choice;

	dice = seed;
	memcpy(steps, bytes, count * sizeof(*steps));
	at = &steps[below(count ?: 1)];
	choice = count ? below(10) : 0;
	if (choice < 4 && count < most) {
		memmove(at + 1, at, (steps + count++ - at) * sizeof(*at));
		if (choice == 3)
			at[1] = steps[below(count)];
		for (int field = 0; field < 6 && choice < 3; field++)
			change_field(at + 1, field);
		if (choice < 2)
			make_near_miss(at + 1, verbs, nr_verbs);
	} else if (choice < 5 && at != steps) {
		memmove(at, at + 1, (steps + --count - at) * sizeof(*at));
	} else if (choice < 6) {
		/* It knows the values that the library has compared with. */
		LLVMFuzzerMutate((uint8_t *)&at->value, sizeof(at->value), sizeof(at->value));
	} else {
		change_field(at, below(6));
	}
	memcpy(bytes, steps, count * sizeof(*steps));
	return count * sizeof(*steps);
}

size_t splice_inputs(const struct parent parents[2], size_t unit, uint8_t *out, size_t room,
		     uint64_t seed)
{
	size_t head, skipped, tail;

	dice = seed;
	head = min_u64(below(parents[0].length / unit + 1) * unit, room);
	skipped = below(parents[1].length / unit + 1) * unit;
	tail = min_u64(parents[1].length - skipped, room - head);
	memcpy(out, parents[0].bytes, head);
	memcpy(out + head, parents[1].bytes + skipped, tail);
	return head + tail;
}
