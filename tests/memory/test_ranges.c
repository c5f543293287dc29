// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sets of address ranges, beside a search of them all. */
#include "support/unit.h"
#include "util/ranges.h"

#define RANGES 600

static bool count_range(struct range_node *range, void *count)
{
	++*(size_t *)count;
	return false;
}

/* Near either end of the address space, and of any size. */
static struct range_node random_range(uint64_t *seed)
{
	uint64_t start = test_random(seed) % 4096, length = test_random(seed) % 64;

	length = test_random(seed) % 8 ? length << test_random(seed) % 6 : length << 57;
	if (test_random(seed) % 2)
		start = INT64_MAX - length - start;
	return (struct range_node){ .start = start, .length = length };
}

static void a_search_meets_each_range_that_holds_it_once(void **state)
{
	static struct range_node ranges[RANGES];
	struct range_set set = {};
	uint64_t seed = 0;

	assert_ok(hash_init(&set.table));
	for (size_t step = 0; step < test_count(5000, 200000); step++) {
		struct range_node *range = &ranges[step % RANGES];
		struct range_node added = random_range(&seed), sought = random_range(&seed);
		size_t found = 0, expected = 0;

		if (step >= RANGES)
			range_del(&set, range);
		range_add(&set, range, added.start, added.length);
		for (size_t i = 0; i <= step && i < RANGES; i++)
			expected +=
				ranges[i].start <= sought.start &&
				ranges[i].start + ranges[i].length >= sought.start + sought.length;
		assert_null(range_find(&set, sought.start, sought.length, count_range, &found));
		assert_int_equal(found, expected);
	}
	hash_destroy(&set.table);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_search_meets_each_range_that_holds_it_once),
	};

	return run_selected_tests(tests, argc, argv);
}
