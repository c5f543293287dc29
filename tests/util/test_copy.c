// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The copies that this CPU is given, around each threshold and at every alignment. */
#include "support/unit.h"
#include "util/copy.h"

#define MOST_BYTES (16 * 1024 + 1)
#define MARGIN (2 * CACHE_LINE)
#define UNTOUCHED 0xa5

static void copy_tuned(void *to, const void *from, size_t length)
{
	static struct copy_tuner tuner;

	copy_to_other_core(&tuner, to, from, length);
}

static void copy_any(void *to, const void *from, size_t length)
{
	copy_bytes(to, from, length);
}

static void check_copy(void (*copy)(void *, const void *, size_t), size_t length, size_t skew)
{
	static char target[MOST_BYTES + 2 * MARGIN] __aligned(CACHE_LINE), expected[sizeof(target)];
	static char source[MOST_BYTES + CACHE_LINE] __aligned(CACHE_LINE);
	char *from = source + skew * 7 % CACHE_LINE;
	size_t at = CACHE_LINE + skew;

	pattern_fill(from, length, length + skew);
	memset(target, UNTOUCHED, sizeof(target));
	memset(expected, UNTOUCHED, sizeof(expected));
	memcpy(expected + at, from, length);
	copy(target + at, from, length);
	assert_int_equal(memcmp(target, expected, sizeof(target)), 0);
}

static void each_copy_writes_its_bytes_and_no_others(void **state)
{
	static void (*const copies[])(void *, const void *, size_t) = {
		copy_any, copy_bulk, copy_uncached, copy_whole_words, copy_tuned,
	};
	static const size_t thresholds[] = { 1, 4, 8, 16, 32, 1024, 1152, MOST_BYTES - 1 };

	for (size_t way = 0; way < ARRAY_SIZE(copies); way++)
		for (size_t i = 0; i < 3 * ARRAY_SIZE(thresholds); i++)
			for (size_t skew = 0; skew < CACHE_LINE; skew++)
				check_copy(copies[way], thresholds[i / 3] + i % 3 - 1, skew);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_copy_writes_its_bytes_and_no_others),
	};

	return run_selected_tests(tests, argc, argv);
}
