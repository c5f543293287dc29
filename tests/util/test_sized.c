// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A size-tagged struct that has grown, between a library and callers of other releases. */
#include "support/unit.h"
#include "util/sized.h"

struct grown {
	uint32_t size, first, added, future;
};

/* The library knows `added`, which the first release lacked, but not `future`. */
static const struct sized_type library = { "grown", offsetof(struct grown, added),
					   offsetof(struct grown, future) };

static void an_older_callers_struct_is_not_overrun(void **state)
{
	for (uint32_t size = 0; size <= library.first_size; size += library.first_size) {
		struct grown theirs = { size, 1, 2, 3 }, ours = { 9, 9, 9, 9 };

		assert_ok(sized_read_as(&ours, &theirs, library));
		assert_memory_equal(&ours, (&(struct grown){ size, 1, 0, 9 }), sizeof(ours));
		assert_ok(sized_write_as(&theirs, &(struct grown){ 9, 4, 5, 6 }, library));
		assert_memory_equal(&theirs, (&(struct grown){ size, 4, 2, 3 }), sizeof(theirs));
	}
}

static void a_newer_caller_may_not_set_what_is_unknown(void **state)
{
	struct grown theirs = { sizeof(theirs), 1, 2, 3 }, ours = {};

	assert_result(sized_read_as(&ours, &theirs, library), -E2BIG);
	assert_ok(sized_write_as(&theirs, &(struct grown){ 9, 4, 5, 6 }, library));
	assert_memory_equal(&theirs, (&(struct grown){ sizeof(theirs), 4, 5, 0 }), sizeof(theirs));
	assert_ok(sized_read_as(&ours, &theirs, library));
	assert_int_equal(ours.added, 5);
}

static void a_size_that_no_release_had_is_refused(void **state)
{
	struct grown theirs = { .size = library.first_size - 1 }, ours = {};

	assert_result(sized_read_as(&ours, &theirs, library), -EINVAL);
	assert_result(sized_write_as(&theirs, &ours, library), -EINVAL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_older_callers_struct_is_not_overrun),
		cmocka_unit_test(a_newer_caller_may_not_set_what_is_unknown),
		cmocka_unit_test(a_size_that_no_release_had_is_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
