/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* As much of a set of ranks as an error has room to name. */
#ifndef JOB_RANK_SET_H
#define JOB_RANK_SET_H

#include "util/compiler.h"

#define RANK_SET_NAMED 8
#define RANK_SET_TEXT_BYTES 128

struct rank_set {
	uint32_t count;
	/* In rising order. */
	uint32_t lowest[RANK_SET_NAMED];
};

/* What is added must not be in the set yet. */
void rank_set_add(struct rank_set *set, uint32_t rank);
void rank_set_merge(struct rank_set *set, const struct rank_set *other);

/* "rank 3", or "ranks 1, 2 and 5". Returns `text`. */
const char *rank_set_format(const struct rank_set *set, char text[RANK_SET_TEXT_BYTES]);

#endif
