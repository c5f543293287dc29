// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Seeded choices, and the edits that turn valid bytes into nearly valid ones. */
#include "kfuzz/fuzz.h"

#define KERNEL_TEXT 0xffffffff81000000ull

static __thread uint64_t sequence;

void seed_thread(uint64_t seed)
{
	sequence = seed;
}

uint64_t below(uint64_t limit)
{
	return limit ? test_random(&sequence) % limit : 0;
}

bool one_in(unsigned int count)
{
	return !below(count);
}

static uint64_t edited(uint64_t value, unsigned int bits)
{
	switch (below(7)) {
	case 0:
		return value ^ 1ull << below(bits);
	case 1:
		return value + below(33) - 16;
	case 2:
		return (1ull << below(bits)) + below(3) - 1;
	case 3:
		return below(40);
	case 4:
		return -below(one_in(2) ? 3 : 2 * PAGE);
	case 5:
		return bits == 64 ? KERNEL_TEXT : 0;
	default:
		return test_random(&sequence);
	}
}

void damage(void *bytes, size_t length)
{
	static const size_t widths[] = { 1, 2, 4, 4, 8, 8 };

	if (!length)
		return;
	do {
		size_t width = widths[below(ARRAY_SIZE(widths))];
		uint64_t value = 0;
		uint8_t *field;

		if (width > length)
			width = 1;
		field = (uint8_t *)bytes + below(length / width) * width;
		memcpy(&value, field, width);
		value = edited(value, width * 8);
		memcpy(field, &value, width);
	} while (one_in(3));
}
