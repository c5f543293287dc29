/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Enough of a strict JSON reader to check the tools' output, which has no white space. */
#ifndef TESTS_TOOLS_JSON_H
#define TESTS_TOOLS_JSON_H

#include <stdbool.h>

/* Asserts that a value and a newline are at `text`, and returns what follows them. */
const char *json_line(const char *text);

/* These assert that the object at `object` has the member. */
const char *json_value(const char *object, const char *key);
double json_number(const char *object, const char *key);
/* Also that its value is spelt as `expected`. */
void assert_json(const char *object, const char *key, const char *expected);

#endif
