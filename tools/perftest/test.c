// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The table of tests. */
#include "test.h"

#include <string.h>

const struct test *const tests[] = {
	&tag_lat, &tag_bw,     &batch_bw,  &put_lat,	&put_bw,    &get_lat,  &get_bw,
	&am_lat,  &am_bw,      &send_lat,  &send_bw,	&write_lat, &write_bw, &read_lat,
	&read_bw, &stream_lat, &graph_lat, &kernel_lat, &stream_bw, NULL,
};

const struct test *test_find(const char *name)
{
	for (const struct test *const *test = tests; *test; test++)
		if (!strcmp(name, (*test)->name))
			return *test;
	return NULL;
}
