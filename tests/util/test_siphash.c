// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The keyed hash that handshakes rest on is SipHash-2-4, by its authors' published values. */
#include "support/unit.h"
#include "util/siphash.h"

static void it_gives_the_published_values(void **state)
{
	uint8_t counting[SIPHASH_KEY_BYTES];

	for (size_t i = 0; i < sizeof(counting); i++)
		counting[i] = i;
	assert_int_equal(siphash(counting, counting, 0), 0x726fdb47dd0e0e31);
	assert_int_equal(siphash(counting, counting, 8), 0x93f5f5799a932462);
	assert_int_equal(siphash(counting, counting, 15), 0xa129ca6149be45e5);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_gives_the_published_values),
	};

	return run_selected_tests(tests, argc, argv);
}
