/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs tests, and then looks for anything that their processes have left in the kernel. */
#ifndef TESTS_TEARDOWN_AUDIT_H
#define TESTS_TEARDOWN_AUDIT_H

#include "guest/guest.h"
#include "util/compiler.h"

/*
 * Fails if a test does; if a pin, a kernel page or an object of rxe0 is left; or if the modules do
 * not unload afterwards. The broker itself warns of a charge that is left, and the debug kernel of
 * a slab object.
 */
#define run_audited_tests(tests, argc, argv) audit(tests, ARRAY_SIZE(tests), argc, argv)
int audit(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

#endif
