/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* cmocka, with the headers that it needs, and assertions that show Shunt's error text. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

#include <cmocka.h>
#include <shunt/base.h>

#define assert_result(call, expected) check_result((call), (expected), #call, __FILE__, __LINE__)
#define assert_ok(call) assert_result(call, 0)
#define assert_error_names(words) check_error_names((words), __FILE__, __LINE__)

/* For what later lines rely on: unlike cmocka's own, the analyser sees that it does not return. */
#define assert_present(pointer) check_result(!!(pointer), 1, #pointer, __FILE__, __LINE__)

static inline void check_result(long result, long expected, const char *call, const char *file,
				int line)
{
	if (result == expected)
		return;
	print_error("%s gave %ld, not %ld; the last error was: %s\n", call, result, expected,
		    shunt_last_error());
	_fail(file, line);
	abort();
}

static inline void check_error_names(const char *words, const char *file, int line)
{
	if (strstr(shunt_last_error(), words))
		return;
	print_error("the error \"%s\" does not say \"%s\"\n", shunt_last_error(), words);
	_fail(file, line);
}

/* Runs a program's tests; its first argument, if any, is a pattern that selects among them. */
#define run_selected_tests(tests, argc, argv)                   \
	(cmocka_set_test_filter((argc) > 1 ? (argv)[1] : NULL), \
	 cmocka_run_group_tests(tests, NULL, NULL))

#endif
