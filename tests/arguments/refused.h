/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef TESTS_ARGUMENTS_REFUSED_H
#define TESTS_ARGUMENTS_REFUSED_H

#include "support/unit.h"

#define UNKNOWN_FLAG (1u << 30)

#define assert_refused(call, words) (assert_result(call, -EINVAL), assert_error_names(words))

#endif
