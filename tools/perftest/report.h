/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Printing a size's figures, as a row of a table or a line of JSON. */
#ifndef PERFTEST_REPORT_H
#define PERFTEST_REPORT_H

#include "test.h"

/* Of the loop that has just run. The first row brings the table's heading. */
void report(const struct run *run, bool json, bool is_first);

#endif
